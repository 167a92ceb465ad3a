"""What an augmentation promises, a function for each promise."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from paddlecnn.registry.augmentations import LoadedAugmentation, load_augmentation
from paddlecnn.testing.subjects import CheckFailed, Subject

SHAPES = (64, 64, 3), (64, 64, 1), (20, 48, 3), (48, 20, 1)
"""Colour and grey, square and not: the user chooses the network's input."""
DRAWS = 64
THREADS = 4


def keeps_the_shape_and_type(subject: Subject) -> None:
    augmentation = load_augmentation(subject.source)
    for seed in range(DRAWS):
        _augmented(augmentation, seed)  # This refuses any other shape or type.


def changes_some_images(subject: Subject) -> None:
    augmentation = load_augmentation(subject.source)
    if all(np.array_equal(_augmented(augmentation, seed), _image(seed)) for seed in range(DRAWS)):
        raise CheckFailed(f"It returned all {DRAWS} images unchanged.")


def depends_only_on_its_arguments(subject: Subject) -> None:
    """The same images and seeds give the same results in another order, on several threads."""
    augmentation = load_augmentation(subject.source)
    first = [_augmented(augmentation, seed) for seed in range(DRAWS)]
    with ThreadPoolExecutor(THREADS) as threads:
        second = list(threads.map(lambda seed: _augmented(augmentation, seed), range(DRAWS)[::-1]))
    if not all(map(np.array_equal, first, reversed(second))):
        raise CheckFailed(
            "The same image and generator gave two different results, so a run could not be "
            "repeated or resumed exactly. Draw only from `random`, and keep no state between calls."
        )


AUGMENTATION_CHECKS = keeps_the_shape_and_type, changes_some_images, depends_only_on_its_arguments


def _image(seed: int) -> NDArray[np.uint8]:
    return np.random.default_rng([seed, 1]).integers(0, 256, SHAPES[seed % len(SHAPES)], np.uint8)


def _augmented(augmentation: LoadedAugmentation, seed: int) -> NDArray[np.uint8]:
    return augmentation(_image(seed), np.random.default_rng(seed)).copy()
