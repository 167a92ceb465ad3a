"""A model knows its training images again: in `eval`, through `--init`, and on resuming."""

import msgspec
import numpy as np
import pytest
from data.makers import encoded, noise, prepared, write
from data.test_groups import scene
from PIL import Image

from paddlecnn.data import memory
from paddlecnn.data.heldout import held_out
from paddlecnn.data.record import DataRecord
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plugin import Dataset, Sample, dataset_from_arrays
from paddlecnn.registry.datasets import open_dataset

VERSION_1 = ("reader", "options", "fingerprint", "counts", "held_out")


def photos(root, numbers):
    for i in numbers:
        write(root / "ab"[i % 2] / f"{i}.jpg", encoded(scene(str(i)), "jpeg"))
    return root


def save_again(root):
    for path in root.rglob("*.jpg"):
        write(path, encoded(Image.open(path).resize((40, 40)), "jpeg", quality=80))


def scored(data, spec, record=None, **options):
    record = msgspec.json.decode(msgspec.json.encode(record or data.record), type=DataRecord)
    dataset = spec if isinstance(spec, Dataset) else open_dataset(spec)
    return held_out(dataset, record, data.classes, data.preprocessing, print, **options)


def version_1(data):
    trained = memory.packed(np.sort(data.train.hashes)[:1024])
    return DataRecord(**{name: getattr(data.record, name) for name in VERSION_1}, trained=trained)


def test_eval_finds_the_test_images_after_every_file_is_saved_again(tmp_path):
    data, _ = prepared(photos(tmp_path, range(80)))
    save_again(tmp_path)
    held = scored(data, tmp_path)
    assert held.images.ids == data.test.ids and held.is_clean.all() and not held.caveats
    for name in data.test.ids:
        (tmp_path / name).unlink()
    with pytest.raises(PaddleCNNError, match="trained on about 100%"):
        scored(data, tmp_path)


def test_a_version_1_model_finds_its_test_images_or_refuses(tmp_path):
    data, _ = prepared(photos(tmp_path, range(40)))
    assert scored(data, tmp_path, version_1(data), same_place=True).images.ids == data.test.ids
    save_again(tmp_path)
    with pytest.raises(PaddleCNNError, match="files have changed"):
        scored(data, tmp_path, version_1(data), same_place=True)


def test_eval_marks_training_images_in_a_test_split(tmp_path):
    data, _ = prepared(photos(tmp_path / "old", range(40)))
    photos(tmp_path / "new" / "train", range(100, 104))
    save_again(photos(tmp_path / "new" / "test", range(20, 60)))
    held = scored(data, tmp_path / "new")
    leaked = {name.removeprefix("test/") for name in held.images.subset(~held.is_clean).ids}
    assert leaked == {name for name in data.train.ids if int(name[2:-4]) >= 20}
    assert f"{len(leaked)} of the 40 images were in the training set" in held.caveats[0]


def test_eval_repeats_the_runs_groups_and_caveats(tmp_path):
    photos(tmp_path / "train", range(20))
    photos(tmp_path / "test", range(30, 36))
    for copy in "12":
        write(tmp_path / "test" / "a" / f"patient1_{copy}.png", encoded(noise(copy)))
    write(tmp_path / "train" / "a" / "patient1_3.png", encoded(noise("3")))
    data, _ = prepared(tmp_path)
    held = scored(data, tmp_path)
    assert held.caveats == data.caveats and (~held.is_clean).sum() == 2
    assert held.images.groups.tolist() == data.test.groups.tolist()


def test_eval_names_a_class_that_was_added_since(tmp_path):
    data, _ = prepared(photos(tmp_path, range(20)))
    write(tmp_path / "zebra" / "1.png", encoded(noise("zebra")))
    assert "does not know 'zebra'" in scored(data, tmp_path).caveats[0]


def test_a_child_tests_on_nothing_that_an_ancestor_trained_on(tmp_path):
    parent, _ = prepared(photos(tmp_path / "all", range(80)))
    middle, _ = prepared(photos(tmp_path / "other", range(200, 240)), parent=parent.record)
    with pytest.raises(PaddleCNNError, match="trained on about 90%"):
        scored(middle, tmp_path / "all")
    save_again(photos(tmp_path / "all", range(80, 88)))
    child, _ = prepared(tmp_path / "all", parent=middle.record, seed=3)
    assert not set(child.test.ids) & set(parent.train.ids) and child.test_is_clean.all()
    assert set(child.train.subset(child.train_seen_by_parent).ids) == set(parent.train.ids)
    new = [name for name in child.train.ids if int(name[2:-4]) >= 80]
    assert len(new) >= 4 and len(child.test) >= 6

    again, _ = prepared(tmp_path / "all", resumed=child.record, seed=3)
    assert again.record == child.record
    assert again.train_seen_by_parent.tolist() == child.train_seen_by_parent.tolist()


def test_past_its_limit_a_record_keeps_a_sample_and_still_refuses(monkeypatch):
    monkeypatch.setattr(memory, "MOST_SIGNATURES", 300)
    images, labels = noise("many", (2000, 8, 8)), np.arange(2000) % 2
    data, _ = prepared(dataset_from_arrays((images, labels)))
    assert len(data.record.memory.known) == 300 and not data.record.seen.is_whole
    darker = (images[data.train.rows] // 2, data.train.labels)
    with pytest.raises(PaddleCNNError, match=r"trained on about (9\d|100)%"):
        scored(data, dataset_from_arrays(darker))
    held = scored(data, dataset_from_arrays({"train": darker, "test": darker}))
    assert "remembers only a sample" in held.caveats[0]
    child, _ = prepared(dataset_from_arrays((images // 2, labels)), parent=data.record, seed=1)
    assert set(child.test.rows) <= set(data.test.rows) and child.train_seen_by_parent.mean() > 0.98


def test_a_large_version_1_parent_casts_doubt_only_on_the_split_that_it_knows():
    train, test = ((noise(name, (1500, 8, 8)), np.arange(1500) % 2) for name in "ab")
    parent = version_1(
        prepared(dataset_from_arrays({"train": train, "test": test}), validation=0)[0]
    )
    same, _ = prepared(dataset_from_arrays({"train": train, "test": test}), parent=parent)
    assert same.train_seen_by_parent.all() and "--init" not in "".join(same.caveats)
    swapped, _ = prepared(dataset_from_arrays({"train": test, "test": train}), parent=parent)
    assert "All 1,500 test images may have been" in swapped.caveats[-1]


def test_a_version_1_checkpoint_gets_its_own_splits_again():
    """The fingerprint is the one that the release of format version 1 gives for this data."""
    images = noise("first", (150, 8, 8, 3))
    images = np.concatenate([images, images[:20], images // 2])
    samples = [
        Sample(image, i % 5 // 2, f"{i}", f"g{i // 9}" if i > 270 else None)
        for i, image in enumerate(images)
    ]
    dataset = Dataset(["a", "b", "c"], {"train": samples})
    data, _ = prepared(dataset, validation=0.2, resumed=DataRecord())
    assert data.record.fingerprint == "ebcb73666a2ae941ed69acf45703ffe7"
    assert "close relatives" in data.caveats[0]
    assert prepared(dataset, validation=0.2, resumed=data.record)[0].record == data.record
    assert prepared(dataset, validation=0.2)[0].record.fingerprint != data.record.fingerprint
