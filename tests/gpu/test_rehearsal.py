"""The steps that are taken before a run, and the threads that feed a card."""

from types import SimpleNamespace

import numpy as np
import pytest
from training.tiny import splits, train_here

from paddlecnn.data.augmentation import Augmentation
from paddlecnn.data.batches import Batches, Batching
from paddlecnn.data.parallel import prefetched
from paddlecnn.training.events import Stopped
from paddlecnn.training.rehearsal import Rehearsal


def planned_batch_size(out, **options):
    notes = []
    with pytest.raises(Stopped):
        train_here(out, splits(train=300), stop_after=1, tell=notes.append, **options)
    recipe = next(note for note in notes if str(note).startswith("Recipe"))
    return int(recipe.partition("batch size ")[2].partition(";")[0])


def test_only_a_run_with_a_time_limit_follows_the_measured_speed(tmp_path, monkeypatch):
    measure, speeds, pretended = Rehearsal.images_per_second, [], iter([1, 1e6])

    def pretend(self, batch_size):
        speeds.append(measure(self, batch_size))
        return next(pretended)

    monkeypatch.setattr(Rehearsal, "images_per_second", pretend)
    planned_batch_size(tmp_path / "untimed")
    assert not speeds
    assert [planned_batch_size(tmp_path / name, time="10m") for name in "ab"] == [16, 256]
    assert all(speed > 0 for speed in speeds)


def test_batches_from_many_threads_are_those_from_one():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 3, 16, 16), np.uint8)

    class Images(SimpleNamespace):
        def __len__(self):
            return len(pixels)

    images = Images(take=lambda rows: pixels[rows], labels=np.arange(20), truth=np.arange(20))
    one, many = (Batches(images, Batching(8, Augmentation(True, 2, 4)), 0) for _ in range(2))
    for step, (found, labels) in enumerate(prefetched(many.__getitem__, range(60), 9, 8)):
        assert np.array_equal(found, one[step][0]) and np.array_equal(labels, one[step][1])
