"""Chooses a run's augmentation from its options, and makes the batches that apply it."""

from collections.abc import Sequence
from functools import partial

from paddlecnn.data.augmentation import Augmentation
from paddlecnn.data.batches import Batches, Batching
from paddlecnn.data.prepare import PreparedData
from paddlecnn.errors import UsageError
from paddlecnn.registry.augmentations import AugmentationArgument, Packed, pack
from paddlecnn.registry.loading import is_installed_name
from paddlecnn.training.config import TrainOptions
from paddlecnn.training.job import Job

FINE_TUNING_CROP = 0.8
"""Such a crop cuts at most a ninth from each side, which leaves the subject in the image."""
LEAST_CROPPED_SIDE = 64
"""Resampling a smaller image loses too much of its detail."""


def choose_augmentation(
    options: TrainOptions, data: PreparedData, strength: str, fine_tuning: bool = False
) -> Augmentation:
    """The augmentation of this strength. Whatever could change a label needs its own option."""
    side = min(data.preprocessing.input[1:])
    mirror = options.mirror
    if mirror is None:
        mirror = data.mirror and options.augment != "none"
    cropped = fine_tuning and strength != "none" and side >= LEAST_CROPPED_SIDE
    return Augmentation(
        mirror=mirror,
        shift={"none": 0, "light": round(side / 16), "strong": round(side / 8)}[strength],
        # What may not be flipped may be a letter, and one erased stroke can change a letter.
        erase=side * 3 // 8 if strength == "strong" and mirror else 0,
        flip_vertical=bool(options.flip_vertical),
        crop=options.crop or (FINE_TUNING_CROP if cropped else 1.0),
        rotate=options.rotate or 0.0,
        colour=options.colour or 0.0,
        mixup=options.mixup or 0.0,
        plugins=options.augmentations,
    )


def is_asked_for(options: TrainOptions) -> bool:
    """Whether the user asked for an augmentation by its own option."""
    amounts = options.flip_vertical, options.rotate, options.colour, options.mixup
    return any(amounts) or (options.crop or 1) < 1 or bool(options.augmentations)


def pack_augmentations(
    given: Sequence[AugmentationArgument], options: TrainOptions
) -> tuple[Packed, ...]:
    """The given augmentations. A resumed run that is given none loads those that it recorded."""
    if not given and (own := [n for n in options.augmentations if not is_installed_name(n)]):
        raise UsageError(
            f"This run began with your own augmentation {own[0]}, and a checkpoint holds no code. "
            "To resume it, give the same --augmentation again, or `augmentations` in Python."
        )
    return tuple(map(pack, given or options.augmentations))


def training_batches(job: Job, batching: Batching) -> Batches:
    transforms = [packed.load() for packed in job.augmentations]
    targets = partial(job.task.targets, classes=len(job.data.classes))
    return Batches(job.data.train, batching, job.options.seed, transforms, targets)
