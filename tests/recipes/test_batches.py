import numpy as np
import pytest

from paddlecnn.data.augmentation import Augmentation
from paddlecnn.data.batches import Batches, Batching
from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.parallel import prefetched


def images_of(labels):
    """Random images that carry their own row number in the centre of the first channel."""
    rows = np.arange(len(labels))
    pixels = np.random.default_rng(0).integers(0, 100, (len(labels), 3, 9, 9), np.uint8)
    pixels[:, 0] = rows[:, None, None]
    return ImageSet(pixels, (), rows, np.asarray(labels), rows.astype("u8"))


def epoch_of(batches, epoch=0):
    steps = range(epoch * batches.steps_per_epoch, (epoch + 1) * batches.steps_per_epoch)
    return [batches[step] for step in steps]


def rows_of(epoch):
    return np.concatenate([images[:, 0, 4, 4] for images, _ in epoch])


@pytest.mark.parametrize(
    ("count", "sizes"), [(20, [8, 8, 4]), (17, [8, 9]), (16, [8, 8]), (2, [2])]
)
def test_an_epoch_shows_each_image_once_and_never_alone(count, sizes):
    epoch = epoch_of(Batches(images_of(np.arange(count) % 2), Batching(8, fill=False), 0))
    assert [len(labels) for _, labels in epoch] == sizes
    assert sorted(rows_of(epoch)) == list(range(count))
    assert (np.concatenate([labels for _, labels in epoch]) == rows_of(epoch) % 2).all()


def test_a_filled_epoch_has_equal_batches():
    epoch = epoch_of(Batches(images_of(np.arange(20) % 2), Batching(8), 0))
    assert [len(labels) for _, labels in epoch] == [8, 8, 8]
    assert set(rows_of(epoch)) == set(range(20))


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    images, batching = images_of(np.arange(30) % 3), Batching(8, Augmentation(True, 2, 3))
    before = images.pixels.copy()
    in_order = list(prefetched(Batches(images, batching, 1).__getitem__, range(10)))
    for step in (9, 2, 5):
        np.testing.assert_array_equal(Batches(images, batching, 1)[step][0], in_order[step][0])
        assert not np.array_equal(Batches(images, batching, 2)[step][0], in_order[step][0])
    np.testing.assert_array_equal(images.pixels, before)


def test_two_epochs_show_both_sides_of_every_image():
    image_set = images_of(np.arange(16) % 2)
    batches = Batches(image_set, Batching(16, Augmentation(mirror=True)), 0)
    first, second = (
        images[np.argsort(images[:, 0, 0, 0])] for images, _ in (batches[0], batches[1])
    )
    np.testing.assert_array_equal(first, second[..., ::-1])
    assert 0 < (first == image_set.pixels).all(axis=(1, 2, 3)).sum() < 16


def test_shifts_reach_their_limit_in_each_direction():
    image_set = images_of(np.arange(200) % 2)
    image_set.pixels[:, 1, 4, 4] = 255
    images, _ = Batches(image_set, Batching(200, Augmentation(shift=1)), 0)[0]
    places = {tuple(np.argwhere(image[1] == 255)[0]) for image in images}
    assert places == {(row, column) for row in (3, 4, 5) for column in (3, 4, 5)}


def test_balancing_draws_classes_equally_and_reaches_every_image():
    batches = Batches(images_of([0] * 95 + [2] * 5), Batching(10, balance=True), 0)
    labels = np.concatenate([labels for _, labels in epoch_of(batches)])
    assert np.bincount(labels).tolist() == [50, 0, 50]
    assert len({row for epoch in range(12) for row in rows_of(epoch_of(batches, epoch))}) == 100
