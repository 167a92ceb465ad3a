import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from paddlecnn.data.augmentation import Augmentation, _recoloured, _rotated_crop, augment
from paddlecnn.data.batches import Batches, Batching
from paddlecnn.data.image_set import ImageSet
from paddlecnn.registry.augmentations import load_augmentation
from paddlecnn.tasks import SINGLE_LABEL

EVERYTHING = Augmentation(True, 2, 3, flip_vertical=True, crop=0.5, rotate=180, colour=0.4, mixup=1)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def batches_of(pixels, augmentation, size=8, seed=0, transforms=()):
    rows = np.arange(len(pixels))
    images = ImageSet(pixels, (), rows, rows % 3, rows.astype("u8"))
    targets = partial(SINGLE_LABEL.targets, classes=3)
    return Batches(images, Batching(size, augmentation), seed, transforms, targets)


def variations(image, **changes):
    copies = np.repeat(image[None], 200, axis=0)
    return augment(copies, Augmentation(**changes), np.zeros(200, bool), np.random.default_rng(0))


def test_flips_shifts_and_erasing_draw_what_version_1_checkpoints_expect():
    batches = batches_of(noise(20, 3, 16, 16), Augmentation(True, 2, 6))
    drawn = b"".join(batches[step][0].tobytes() for step in range(7))
    assert hashlib.sha256(drawn).hexdigest()[:16] == "bed5672f95cb7aea"


@pytest.mark.parametrize("shape", [(3, 24, 24), (1, 9, 40), (3, 31, 2), (1, 1, 7)])
def test_a_batch_depends_on_the_seed_and_the_step_alone_on_any_thread(shape):
    pixels, transforms = noise(20, *shape), [load_augmentation("noise")]
    make = partial(batches_of, pixels, EVERYTHING, transforms=transforms)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(make().__getitem__, range(12)))
    for step in (11, 0, 5):
        np.testing.assert_equal(make()[step], together[step])
        assert not np.array_equal(make(seed=1)[step][0], together[step][0])
    np.testing.assert_array_equal(pixels, noise(20, *shape))


def test_about_half_of_the_images_are_flipped_vertically():
    image = noise(3, 5, 6)
    varied = variations(image, flip_vertical=True)
    same, flipped = ((varied == x).all(axis=(1, 2, 3)).sum() for x in (image, image[:, ::-1]))
    assert same + flipped == 200 and 70 < flipped < 130


@pytest.mark.parametrize("rotate", [0, 1e-6])
def test_a_crop_keeps_the_aspect_ratio_and_at_least_its_share_of_the_area(rotate):
    rows, columns = np.mgrid[:100, :200]
    ramps = np.stack([2 * rows, columns, columns]).astype(np.uint8)
    spans = np.ptp(variations(ramps, crop=0.25, rotate=rotate), axis=(2, 3))[:, :2] / (198, 199)
    np.testing.assert_allclose(spans[:, 0], spans[:, 1], atol=0.02)
    assert 0.24 < spans.prod(axis=1).min() < 0.3 and spans.prod(axis=1).max() > 0.95


def test_rotations_reach_their_limit_in_each_direction_and_leave_no_empty_corner():
    image = np.full((1, 41, 61), 100, np.uint8)
    image[0, 19:22, 47:50] = 255
    varied = variations(image, rotate=30)
    spots = np.array([np.argwhere(each[0] > 200).mean(axis=0) for each in varied]) - (20, 30)
    angles = np.degrees(np.arctan2(*spots.T))
    assert -32 < angles.min() < -27 and 27 < angles.max() < 32
    np.testing.assert_allclose(np.hypot(*spots.T), 18, atol=0.7)
    assert variations(image, rotate=180, crop=0.5).min() >= 99


def test_a_quarter_turn_moves_whole_pixels():
    image = noise(1, 8, 8)
    turned = np.asarray(_rotated_crop(image, (0, 0, 8, 8), 90))
    np.testing.assert_allclose(turned.astype(int), np.rot90(image[0]), atol=1)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_colour_changes_are_those_of_pillows_enhancers(mode):
    image = expected = Image.fromarray(noise(16, 16, 3) // 2 + 50).convert(mode)
    found = _recoloured(image, np.mean(image.convert("L")), 0.8, 1.2, 0.7)
    for enhancer, factor in ("Color", 0.7), ("Contrast", 1.2), ("Brightness", 0.8):
        expected = getattr(ImageEnhance, enhancer)(expected).enhance(factor)
    np.testing.assert_allclose(np.asarray(found, int), np.asarray(expected, int), atol=2)


def test_mixup_blends_the_targets_as_it_blends_the_pixels():
    shades = np.array([0, 100, 255], np.uint8)
    pixels = np.tile(shades, 20)[:, None, None, None] + np.zeros((60, 3, 4, 4), np.uint8)
    images, targets = batches_of(pixels, Augmentation(mixup=1), size=60)[0]
    np.testing.assert_allclose(targets.sum(axis=1), 1)
    np.testing.assert_allclose(images[:, 1, 2, 3], targets @ shades, atol=0.5)
    assert targets.dtype == np.float32 and (targets.max(axis=1) < 0.9).sum() > 20
