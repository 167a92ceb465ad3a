"""The peers' side of the benchmark: `python bench_peer.py JOB ARGUMENT...` prints one number.

Each job is what a careful PyTorch user would write: channels last, fused Adam, folded batch norms.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

TRAINING_SECONDS = 3


def shape_of(input: str) -> tuple[int, ...]:
    return tuple(map(int, input.split("x")))


def median_seconds(call: Callable[[], object], seconds: float = 2) -> float:
    """The median time of a call, after two that warm it up."""
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times[2:]))


def random_images(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, np.ndarray]:
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    return images, np.arange(count) % 10


def new_network(model: str, shape: tuple[int, ...], images: np.ndarray, **options: object):
    from torch_peer import Network

    from paddlecnn.graph.weights import initial_weights
    from paddlecnn.registry.models import load_model

    graph = load_model(model, options).build(shape, 10).normalized([0.47], [0.25])
    return Network(graph, initial_weights(graph, 0, images[:1000]))


def saved_network(folder: str):
    from torch_peer import Network

    from paddlecnn.graph.rewrites import fold_batch_norms
    from paddlecnn.store.model_dir import read_model

    record, weights = read_model(Path(folder))
    return Network(*fold_batch_norms(record.network, weights)).eval()


def train(model: str, input: str, batch_size: str, steps: str, device: str) -> float:
    """Images a second, from shuffled uint8 arrays to updated weights."""
    import torch
    from torch_peer import as_input

    shape, size = shape_of(input), int(batch_size)
    images, labels = random_images(shape, size * int(steps))
    network = new_network(model, shape, images).to(device)
    optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], fused=True)
    torch.backends.cudnn.benchmark = True
    scaler = torch.amp.GradScaler(enabled=device == "cuda")
    batches = np.random.default_rng(0).permutation(len(images)).reshape(-1, size)
    for index, rows in enumerate(batches):
        if index == 4:
            start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device, enabled=device == "cuda"):
            logits = network(as_input(images[rows], device))
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels[rows]).to(device))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if index > 5 and time.perf_counter() > start + TRAINING_SECONDS:
            break
    loss.item()
    return (index - 3) * size / (time.perf_counter() - start)


def classify_torch(folder: str, count: str) -> float:
    """Images a second, for so many float32 images, at the best of several batch sizes."""
    import torch

    network = saved_network(folder)
    images = torch.rand(int(count), *network.graph.input)

    def classify(size: int) -> None:
        for batch in images.split(size):
            network(batch.contiguous(memory_format=torch.channels_last)).softmax(1)

    with torch.inference_mode():
        return _best_speed(classify, len(images))


def classify_onnx(file: str, count: str) -> float:
    import onnxruntime

    from paddlecnn.system import usable_cores

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(file, options)
    shape = session.get_inputs()[0].shape[1:]
    images = np.random.default_rng(0).random((int(count), *shape), np.float32)

    def classify(size: int) -> None:
        for start in range(0, len(images), size):
            session.run(None, {"images": images[start : start + size]})

    return _best_speed(classify, len(images))


def _best_speed(classify: Callable[[int], None], count: int) -> float:
    sizes = {min(size, count) for size in (8, 64, 256)}
    return max(count / median_seconds(lambda s=size: classify(s), 0.7) for size in sizes)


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
        return torch.cat([network(as_input(batch)) for batch in batches])


def infer(folder: str, photos: str) -> float:
    paths = sorted(Path(photos).rglob("*.jpg")) or [Path(photos)]
    best = outputs_for_photos(saved_network(folder), paths).softmax(1).max(1)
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


def speednet(size: str, epochs: str, batch_size: str) -> float:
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
        torch.nn.functional.cross_entropy(
            network(as_input(images)),
            torch.from_numpy(labels),
            label_smoothing=0.2,
            reduction="sum",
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
    with torch.inference_mode():
        parts = (data.test.take(slice(start, start + 250)) for start in range(0, 10_000, 250))
        guesses = torch.cat([network(as_input(part)).argmax(1) for part in parts])
    return float((guesses.numpy() == data.test.labels).mean())


JOBS = [train, classify_torch, classify_onnx, infer, frozen_head, speednet]

if __name__ == "__main__":
    print({job.__name__: job for job in JOBS}[sys.argv[1]](*sys.argv[2:]))
