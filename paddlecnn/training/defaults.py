"""Chooses what the user leaves out: the network, its size, its input and the validation split."""

import math
import shutil
from contextlib import suppress
from importlib import metadata

from msgspec.structs import replace

from paddlecnn.backend.runtime.installation import GPU_WHEEL
from paddlecnn.backend.runtime.settings import vector_instructions
from paddlecnn.data.appearance import Appearance
from paddlecnn.data.dataset import Dataset
from paddlecnn.data.image_set import Notify
from paddlecnn.data.prepare import LEAST_VALIDATION, SHARE
from paddlecnn.graph.graph import Graph
from paddlecnn.graph.ops import ShapeError
from paddlecnn.registry.models import InputShape, LoadedModel, load_model
from paddlecnn.system import usable_cores
from paddlecnn.training.config import TrainOptions

PHOTO_MODEL, SMALL_IMAGE_MODEL = "convnext-tiny", "speednet"
SMALL_SIDE = 64
MANY_IMAGES = 10_000
"""With so many small images, training from scratch is about as accurate, and much quicker."""
SPEEDNET_SIDES = 20, 32
SPEEDNET_EPOCHS = {"large": 6, "small": 2}
"""The epochs after which each size passes the next smaller one."""

STRIDE = 32
"""Pretrained networks shrink an image by this much, so their input is a multiple of it."""
LEAST_PRETRAINED_SIDE = 64
FEATURES_OVERHEAD_SECONDS = 9
"""Starting, decoding, fitting the head and writing the model."""
SPEED_PER_CORE = {"AVX-512": 8e10, "AVX2": 4e10, None: 2e10}
"""The multiplications a second of a large network's forward pass."""
GPU_SPEEDUP = 20
LEAST_CALIBRATION_IMAGES = 20


def choose_model(
    dataset: Dataset, looks: Appearance | None, options: TrainOptions, notify: Notify
) -> TrainOptions:
    """The options, with a network for this data."""
    count, small = _training_count(dataset, options), bool(looks and max(looks.size) <= SMALL_SIDE)
    if small and not (options.pretrained or options.fine_tune):
        reason = None
        if count >= MANY_IMAGES:
            reason = "there are many small images, which it learns quickly from scratch"
        elif not _fits_time(load_model(PHOTO_MODEL), LEAST_PRETRAINED_SIDE, dataset, options):
            reason = "the images are small, and --time is too short for a pretrained network"
        if reason and looks:
            notify(f"Choosing {SMALL_IMAGE_MODEL}, because {reason}.")
            side = min(max(*looks.size, SPEEDNET_SIDES[0]), SPEEDNET_SIDES[1])
            shape = options.input or (3 if looks.has_colour else 1, side, side)
            return replace(options, model=SMALL_IMAGE_MODEL, input=shape)
    notify(
        f"Choosing {PHOTO_MODEL} with ImageNet-22k weights, because a pretrained network learns "
        f"the most from {count:,} images."
    )
    return replace(options, model=PHOTO_MODEL, pretrained=options.pretrained or True)


def size_to_time(
    model: LoadedModel, shape: InputShape, dataset: Dataset, options: TrainOptions, notify: Notify
) -> LoadedModel:
    """speednet in the size that learns the most within --time, unless the user has sized it."""
    sized = options.model_options or options.pretrained  # Given weights fit only one size.
    if model.name != SMALL_IMAGE_MODEL or not options.time or sized:
        return model
    speedup = forward_speed(options, _may_use_gpu(options)) / (2 * SPEED_PER_CORE["AVX-512"])

    def epochs_in_time(size: str) -> float:
        graph = load_model(model.name, {"size": size}).build(shape, len(dataset.classes))
        seconds = max((options.time or 0) - 3, 0)  # Start-up and the test take the rest.
        return seconds * speedup * guessed_speed(graph) / _training_count(dataset, options)

    size = next((s for s, least in SPEEDNET_EPOCHS.items() if epochs_in_time(s) >= least), "micro")
    notify(f"Choosing -M size={size}, which learns the most within --time.")
    return load_model(model.name, {"size": size})


def choose_input(
    model: LoadedModel, dataset: Dataset, looks: Appearance | None, pretrained: bool
) -> InputShape:
    """The model's native size in the data's channels, except for small images in a large model.

    Those keep their size, since enlarging them adds work and no detail. Pretrained filters look for
    larger features, so for them the side is the geometric mean of the images' own and 256.
    """
    _, *native = model.info.input
    if not looks:
        return model.info.input
    channels, side = 3 if looks.has_colour else 1, looks.longest_side
    if pretrained:
        side = STRIDE * math.ceil(math.sqrt(max(looks.size) * 256) / STRIDE)
    model_is_larger = min(native) > max(side, SMALL_SIDE)
    if model_is_larger and (pretrained or side <= 2 * SMALL_SIDE):
        with suppress(ShapeError):
            return model.build((channels, side, side), len(dataset.classes)).input
    return channels, native[0], native[1]


def shrink_to_time(
    model: LoadedModel, shape: InputShape, dataset: Dataset, options: TrainOptions, notify: Notify
) -> InputShape:
    """A smaller input for a pretrained network, if its features would not be ready in time."""
    channels, side, _ = shape
    with suppress(ShapeError):  # The network may need its native size.
        while side - STRIDE >= LEAST_PRETRAINED_SIDE and not _fits_time(
            model, side, dataset, options
        ):
            model.build((channels, side - STRIDE, side - STRIDE), len(dataset.classes))
            side -= STRIDE
    if side == shape[1]:
        return shape
    notify(f"Choosing an input of {side} pixels, so that the run fits within --time.")
    return channels, side, side


def choose_validation(dataset: Dataset, options: TrainOptions) -> float | None:
    """The share to set aside, as `prepare` takes it."""
    own = dataset.splits.get("validation") and dataset.splits.get("test")
    if options.validation is not None or options.patience or own or options.init:
        return options.validation
    if options.pretrained:  # Cross-validation takes its place.
        return 0
    # Too few to choose an epoch by are still enough to calibrate by.
    count = len(dataset.splits["train"])
    few = 5 * LEAST_CALIBRATION_IMAGES <= count <= LEAST_VALIDATION / SHARE / (1 - SHARE)
    if few and options.recipe == "auto" and not options.limit:
        return max(SHARE, LEAST_CALIBRATION_IMAGES / count)
    return None


def forward_speed(options: TrainOptions, on_gpu: bool) -> float:
    """A guess at the multiplications a second, for choices that come before any can be measured."""
    if on_gpu:
        return GPU_SPEEDUP * 2 * SPEED_PER_CORE["AVX-512"]
    return (options.threads or usable_cores()) * SPEED_PER_CORE[vector_instructions()]


def guessed_speed(graph: Graph) -> float:
    """Images a second on a small CPU, for use until the speed is measured."""
    work = sum(graph.multiplications(n) + 50 * math.prod(graph.shapes[n.name]) for n in graph.nodes)
    return 1e11 / max(work, 1e6)


def _fits_time(model: LoadedModel, side: int, dataset: Dataset, options: TrainOptions) -> bool:
    if not options.time:
        return True
    share = _training_count(dataset, options) / len(dataset.splits["train"])
    images = share * sum(map(len, dataset.splits.values()))
    work = images * model.build((3, side, side), len(dataset.classes)).total_multiplications
    seconds = work / forward_speed(options, _may_use_gpu(options))
    return seconds + FEATURES_OVERHEAD_SECONDS <= options.time


def _training_count(dataset: Dataset, options: TrainOptions) -> int:
    count = len(dataset.splits["train"])
    return min(count, options.limit or count)


def _may_use_gpu(options: TrainOptions) -> bool:
    """A guess, since only Paddle can tell, and it is still starting in the worker."""
    if options.place == "auto":
        return bool(shutil.which("nvidia-smi")) and any(metadata.distributions(name=GPU_WHEEL))
    return options.place != "cpu"
