"""The peers' side of the benchmark: `python bench_peer.py JOB ARGUMENT...` prints its result.

Each job is what a careful user of that tool would write. In PyTorch, that means channels last,
fused Adam and folded batch norms.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

TRAINING_SECONDS = 3


def shape_of(input: str) -> tuple[int, ...]:
    return tuple(map(int, input.split("x")))


def median_seconds(call: Callable[[], object], seconds: float) -> float:
    """The median time of at least three calls, after one that warms it up."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def precisions() -> list[str]:
    """float32, and bfloat16 if the processor has instructions for it."""
    cpuinfo = Path("/proc/cpuinfo")
    native = cpuinfo.exists() and "bf16" in cpuinfo.read_text()
    return ["float32", "bfloat16"] if native else ["float32"]


def random_images(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, np.ndarray]:
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    return images, np.arange(count) % 10


def new_network(model: str, shape: tuple[int, ...], images: np.ndarray, **options: object):
    from torch_peer import Network

    from paddlecnn.graph.weights import initial_weights
    from paddlecnn.registry.models import load_model

    graph = load_model(model, options).build(shape, 10).normalized([0.47], [0.25])
    return Network(graph, initial_weights(graph, 0, images[:1000]))


def saved_network(folder: str, precision: str):
    import torch
    from torch_peer import Network

    from paddlecnn.graph.rewrites import fold_batch_norms
    from paddlecnn.store.model_dir import read_model

    record, weights = read_model(Path(folder))
    return Network(*fold_batch_norms(record.network, weights)).eval().to(getattr(torch, precision))


def autocast(precision: str, device: str = "cpu"):
    import torch

    if precision == "float32":
        return nullcontext()
    return torch.autocast(device, getattr(torch, precision))


def train(
    model: str, input: str, batch_size: str, steps: str, device: str, precision: str
) -> float:
    """Images a second, from shuffled uint8 arrays to updated weights."""
    import torch
    from torch_peer import as_input

    shape, size = shape_of(input), int(batch_size)
    images, labels = random_images(shape, size * int(steps))
    network = new_network(model, shape, images).to(device)
    optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], fused=True)
    torch.backends.cudnn.benchmark = True
    scaler = torch.amp.GradScaler(enabled=precision == "float16")
    batches = np.random.default_rng(0).permutation(len(images)).reshape(-1, size)
    for index, rows in enumerate(batches):
        if index == 4:
            start = time.perf_counter()
        optimizer.zero_grad()
        with autocast(precision, device):
            logits = network(as_input(images[rows], device)).float()
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels[rows]).to(device))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if index > 5 and time.perf_counter() > start + TRAINING_SECONDS:
            break
    loss.item()
    return (index - 3) * size / (time.perf_counter() - start)


def prediction_speeds(
    prepare: Callable[[np.ndarray, str], list[Callable[[], object]]],
    shape: tuple[int, ...],
    count: str,
    seconds: str,
    precisions: list[str],
) -> str:
    """Images a second for one float32 image and for `count` of them, as JSON.

    `prepare` takes images and a precision, and gives ways to classify them. The best one counts.
    """
    images = np.random.default_rng(0).random((int(count), *shape), np.float32)

    def best(images: np.ndarray, precision: str) -> float:
        ways = prepare(images, precision)
        return len(images) / min(median_seconds(way, float(seconds)) for way in ways)

    bulk = {precision: best(images, precision) for precision in precisions}
    return json.dumps({"one": best(images[:1], "float32"), **bulk})


def batchings(images: np.ndarray) -> list[list[np.ndarray]]:
    """The images in small batches, and in larger ones."""
    sizes = (2, 8) if images.shape[-1] > 64 else (16, 128)
    return [np.split(images, len(images) // size) for size in {min(s, len(images)) for s in sizes}]


def predict_torch(folder: str, count: str, seconds: str) -> str:
    import torch

    networks = {precision: saved_network(folder, precision) for precision in precisions()}

    def classify(precision: str, batches: list[np.ndarray]) -> None:
        for batch in map(torch.from_numpy, batches):
            images = batch.to(getattr(torch, precision), memory_format=torch.channels_last)
            networks[precision](images).float().softmax(1)

    def prepare(images: np.ndarray, precision: str) -> list:
        return [partial(classify, precision, batches) for batches in batchings(images)]

    with torch.inference_mode():
        shape = networks["float32"].graph.input
        return prediction_speeds(prepare, shape, count, seconds, precisions())


def predict_onnxruntime(file: str, count: str, seconds: str) -> str:
    """onnxruntime has no bfloat16 convolutions for x86 processors."""
    import onnxruntime

    from paddlecnn.system import usable_cores

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file, options)

    def classify(batches: list[np.ndarray]) -> None:
        for batch in batches:
            session.run(None, {"images": batch})

    def prepare(images: np.ndarray, _: str) -> list:
        return [partial(classify, batches) for batches in batchings(images)]

    shape = session.get_inputs()[0].shape[1:]
    return prediction_speeds(prepare, shape, count, seconds, ["float32"])


def predict_openvino(file: str, count: str, seconds: str) -> str:
    """Small batches in a stream on each core, or larger ones on all cores; shapes are static."""
    sys.modules["openvino_telemetry"] = None  # Its import would report to Intel.
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    shape = [side.get_length() for side in list(model.input().partial_shape)[1:]]

    def compiled(batch: np.ndarray, precision: str, hint: str):
        model.reshape(batch.shape)
        name = {"float32": "f32", "bfloat16": "bf16"}[precision]
        settings = {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": name}
        return core.compile_model(model, "CPU", settings)

    def in_streams(queue, batches: list[np.ndarray]) -> None:
        for batch in batches:
            queue.start_async(batch, share_inputs=True)
        queue.wait_all()

    def in_turn(request, batches: list[np.ndarray]) -> None:
        for batch in batches:
            request.infer(batch, share_inputs=True)

    def prepare(images: np.ndarray, precision: str) -> list:
        large = min(batchings(images), key=len)
        request = compiled(large[0], precision, "LATENCY").create_infer_request()
        ways = [partial(in_turn, request, large)]
        if len(images) > 1:
            small = np.split(images, 8 * len(large))
            queue = openvino.AsyncInferQueue(compiled(small[0], precision, "THROUGHPUT"))
            ways.append(partial(in_streams, queue, small))
        return ways

    return prediction_speeds(prepare, shape, count, seconds, precisions())


def photo_batches(paths: list[Path], side: int):
    """uint8 NCHW batches from a DataLoader, which decodes JPEGs at reduced scale as we do."""
    import torch
    from PIL import Image

    from paddlecnn.system import usable_cores

    def read(batch: list[Path]) -> np.ndarray:
        images = []
        for path in batch:
            with Image.open(path) as image:
                image.draft("RGB", (3 * side, 3 * side))
                images.append(image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC))
        return np.stack(images).transpose(0, 3, 1, 2)

    workers = usable_cores() if len(paths) > 1 else 0
    size = 16 if side > 64 else 128
    return torch.utils.data.DataLoader(paths, size, num_workers=workers, collate_fn=read)


def outputs_for_photos(network, paths: list[Path]):
    import torch
    from torch_peer import as_input

    with torch.no_grad():
        batches = photo_batches(paths, network.graph.input[1])
        dtype = next(network.parameters()).dtype
        return torch.cat([network(as_input(batch).to(dtype)).float() for batch in batches])


def infer(folder: str, photos: str, precision: str) -> float:
    paths = sorted(Path(photos).rglob("*.jpg")) or [Path(photos)]
    best = outputs_for_photos(saved_network(folder, precision), paths).softmax(1).max(1)
    for line in zip(paths, best.indices.tolist(), best.values.tolist(), strict=True):
        print(*line)
    return len(paths)


def frozen_head(model: str, photos: str) -> float:
    """The test accuracy of a linear head on frozen features of dogs-vs-cats."""
    import torch
    from torch_peer import Network

    from paddlecnn.graph.rewrites import fold_batch_norms
    from paddlecnn.registry.models import load_model
    from paddlecnn.store.pretrained import load_pretrained

    loaded = load_model(model)
    declared, graph = loaded.info.pretrained, loaded.build(loaded.info.input, 2)
    weights = load_pretrained(declared, None, graph)
    body = graph.up_to(graph.head.inputs[0]).normalized(declared.mean, declared.deviation)
    network = Network(*fold_batch_norms(body, weights)).eval()

    def features(split: str):
        paths = sorted(Path(photos, split).glob("*.jpg"))
        labels = torch.tensor([int(path.name.startswith("dog")) for path in paths])
        return outputs_for_photos(network, paths), labels

    (x, y), (test_x, test_y) = features("train_data"), features("test_data")
    head = torch.nn.Linear(x.shape[1], 2)
    optimizer = torch.optim.Adam(head.parameters(), 0.01, weight_decay=1e-3, fused=True)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(x), y).backward()
        optimizer.step()
    return (head(test_x).argmax(1) == test_y).float().mean().item()


def speednet(size: str, epochs: str, batch_size: str, precision: str) -> float:
    """The CIFAR-10 test accuracy of airbench's kind of recipe."""
    import torch
    from torch_peer import as_input

    from paddlecnn.data.augmentation import Augmentation
    from paddlecnn.data.batches import Batches, Batching
    from paddlecnn.data.images.decoding import Preprocessing
    from paddlecnn.data.prepare import prepare
    from paddlecnn.registry.datasets import open_dataset

    data = prepare(open_dataset("cifar10"), Preprocessing((3, 32, 32)), validation=0)
    augmentation = Augmentation(mirror=True, shift=2 * (int(epochs) > 2))
    batches = Batches(data.train, Batching(int(batch_size), augmentation), seed=0)
    network = new_network("speednet", (3, 32, 32), data.train.take(slice(1000)), size=size)
    trained = {name: p for name, p in network.named.items() if p.requires_grad}
    filters = {p: torch.zeros_like(p) for p in trained.values() if p.ndim == 4}
    biases = [p for p in trained.values() if p.ndim == 1]
    groups = [{"params": biases, "lr": 0.053}, {"params": [trained["head.weight"]], "lr": 0.67}]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)
    steps = int(epochs) * batches.steps_per_epoch
    schedule = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: 1 - step / steps)
    for step in range(steps):
        images, labels = batches[step]
        network.zero_grad()
        with autocast(precision):
            logits = network(as_input(images)).float()
        torch.nn.functional.cross_entropy(
            logits, torch.from_numpy(labels), label_smoothing=0.2, reduction="sum"
        ).backward()
        sgd.step()
        schedule.step()
        with torch.no_grad():
            for weight, velocity in filters.items():
                x = weight.grad.add(velocity.mul_(0.6).add_(weight.grad), alpha=0.6).flatten(1)
                x /= x.norm()
                for _ in range(3):
                    gram = x @ x.T
                    x = torch.addmm(
                        x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
                    )
                weight.mul_(len(weight) ** 0.5 / weight.norm())
                weight.sub_(x.view(weight.shape), alpha=0.12 * (1 - step / steps))
    network.eval()
    with torch.inference_mode(), autocast(precision):
        parts = (data.test.take(slice(start, start + 250)) for start in range(0, 10_000, 250))
        guesses = torch.cat([network(as_input(part)).argmax(1) for part in parts])
    return float((guesses.numpy() == data.test.labels).mean())


JOBS = [train, predict_torch, predict_onnxruntime, predict_openvino, infer, frozen_head, speednet]

if __name__ == "__main__":
    print({job.__name__: job for job in JOBS}[sys.argv[1]](*sys.argv[2:]))
