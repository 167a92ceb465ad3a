import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from data.makers import ROUNDS, class_folders, encoded, noise, prepared, tree, write

from paddlecnn.data import locations
from paddlecnn.data.heldout import held_out
from paddlecnn.data.record import DataRecord
from paddlecnn.data.splits import choose, folds, group_names
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plugin import Dataset, Sample, dataset_from_arrays
from paddlecnn.registry.datasets import find_reader, open_dataset


def arrays(**counts):
    """Sorted by class, with three images of the first class to one of the second."""
    labels = {split: np.arange(count) >= count * 0.75 for split, count in counts.items()}
    return dataset_from_arrays({s: (noise(s, (len(y), 8, 8, 3)), y) for s, y in labels.items()})


def scored(spec, data):
    said = []
    dataset = spec if isinstance(spec, Dataset) else open_dataset(spec)
    record = msgspec.json.decode(msgspec.json.encode(data.record), type=DataRecord)
    held = held_out(dataset, record, data.classes, data.preprocessing, said.append)
    return held.images, " ".join(said + held.caveats)


def test_a_split_is_seeded_stratified_and_blind_to_order(tmp_path):
    dataset = open_dataset(class_folders(tmp_path, a=60, b=30, c=10))
    backwards = replace(dataset, splits={"train": dataset.splits["train"][::-1]})
    data, said = prepared(dataset)
    assert np.bincount(data.test.labels).tolist() == [6, 3, 1]
    assert sorted(prepared(backwards)[0].test.ids) == sorted(data.test.ids)
    assert prepared(dataset, seed=1)[0].test.ids != data.test.ids
    assert "class folders, with 3 classes" in said and "90 train, 10 test (set aside)" in said
    assert not data.mirror


def test_groups_are_never_divided_and_every_class_is_on_both_sides():
    random = np.random.default_rng(0)
    for _ in range(ROUNDS):
        count = int(random.integers(2, 60))
        groups, pure = random.integers(0, count, count), random.random() < 0.5
        labels = groups % 4 if pure else random.integers(0, 4, count)
        names = group_names(random.integers(0, 1 << 62, count).astype(np.uint64), groups)
        aside = choose(names, labels, max(4, count // 4), 0, leave_one=True, every_class=True)
        assert not set(groups[aside]) & set(groups[~aside])
        assert set(labels[~aside]) == set(labels)
        if pure:
            assert set(labels[aside]) == {c for c in labels if len(set(groups[labels == c])) > 1}


def test_folds_are_stratified_whole_groups_in_any_order():
    random = np.random.default_rng(0)
    for seed in range(20):
        groups = np.repeat(np.arange(60), random.integers(1, 5, 60))
        labels, order = groups % 3, random.permutation(len(groups))
        fold = folds(labels, groups, 5, seed)
        assert len(set(zip(groups, fold, strict=True))) == 60
        assert all(np.ptp(np.bincount(fold[labels == c], minlength=5)) <= 2 for c in range(3))
        np.testing.assert_array_equal(folds(labels[order], groups[order], 5, seed), fold[order])
        assert (folds(labels, groups, 5, seed + 1) != fold).any()


def test_a_readers_groups_stay_together():
    samples = [Sample(noise(str(i)), i % 2, str(i), f"patient {i // 10}") for i in range(100)]
    data, _ = prepared(Dataset(["a", "b"], {"train": samples}))
    assert (len(data.test), len(set(data.test.groups))) == (10, 1)


def test_copied_files_land_on_one_side(tmp_path):
    for copy in range(3):
        class_folders(tmp_path / str(copy), a=20, b=20)
        for name in "ab":
            shutil.move(
                tmp_path / str(copy) / name,
                write(tmp_path / "all" / name / "x", "").parent / str(copy),
            )
    data, _ = prepared(tmp_path / "all", validation=0.2)
    seen = [
        {p.tobytes() for p in part.take(slice(None))}
        for part in (data.train, data.validation, data.test)
    ]
    assert [len(part) for part in seen] == [29, 7, 4]
    assert len(set.union(*seen)) == 40


def test_vehicle_license_has_no_copy_across_its_split(reference):
    data, _ = prepared(reference("vehicle-license"))
    train, test = (
        {Path(part.source(i)).read_bytes() for i in range(len(part))}
        for part in (data.train, data.test)
    )
    assert (len(data.classes), len(data.test), len(set(data.test.labels))) == (65, 1642, 65)
    assert not train & test


def test_a_leak_in_the_users_own_splits_is_reported(tmp_path):
    class_folders(tmp_path / "train", a=3, b=3)
    class_folders(tmp_path / "test", a=1, b=4)
    assert "4 of the 5 test images are copies" in prepared(tmp_path)[1]


@pytest.mark.parametrize(
    ("counts", "options", "expected"),
    [
        ({"train": 500}, {}, (450, 0, 50)),
        ({"train": 2000}, {}, (1620, 180, 200)),
        ({"train": 12000, "test": 80}, {}, (11000, 1000, 80)),
        ({"train": 2000, "test": 80}, {"validation": 0}, (2000, 0, 80)),
        ({"train": 100, "test": 80}, {"validation": 0.2}, (80, 20, 80)),
        ({"train": 100, "validation": 40}, {}, (100, 0, 40)),
        ({"train": 100, "validation": 40, "test": 80}, {}, (100, 40, 80)),
        ({"train": 400, "validation": 40, "test": 80}, {"limit": 100}, (100, 10, 20)),
        ({"train": 4000, "test": 800}, {"limit": 1800}, (1800, 200, 360)),
        ({"train": 4000}, {"limit": 180}, (180, 0, 20)),
        ({"train": 100}, {"limit": 95}, (90, 0, 10)),
        ({"train": 100, "test": 80}, {"limit": 5000}, (100, 0, 80)),
    ],
)
def test_split_sizes(counts, options, expected):
    data, _ = prepared(arrays(**counts), **options)
    assert (len(data.train), len(data.validation or ()), len(data.test)) == expected
    assert data.train.labels.mean() == pytest.approx(0.25, abs=0.015)


def test_a_class_with_one_image_is_trained_on(tmp_path):
    data, _ = prepared(class_folders(tmp_path, a=1, b=3))
    assert (np.bincount(data.train.labels).tolist(), data.test.labels.tolist()) == ([1, 2], [1])


def test_too_few_images_to_test(tmp_path):
    with pytest.raises(PaddleCNNError, match="No image can be set aside"):
        prepared(class_folders(tmp_path, a=1, b=1))


def test_a_label_outside_the_classes_names_its_sample():
    with pytest.raises(PaddleCNNError, match="gave odd the label 2"):
        prepared(Dataset(["a", "b"], {"train": [Sample(noise("a"), 2, "odd")]}))


def test_the_fingerprint_follows_content_not_place(tmp_path):
    def fingerprint(folder):
        record = prepared(tmp_path / folder)[0].record
        assert tmp_path.name not in msgspec.json.encode(record).decode()
        return record.fingerprint

    class_folders(tmp_path / "one", a=5, b=5)
    class_folders(tmp_path / "two", a=5, b=5)
    assert fingerprint("one") == fingerprint("two")
    write(tmp_path / "two/a/0.png", encoded(noise("other")))
    assert fingerprint("one") != fingerprint("two")


@pytest.mark.parametrize("limit", [None, 20])
def test_eval_finds_the_test_images_after_renaming_and_additions(tmp_path, limit):
    data, _ = prepared(class_folders(tmp_path, b=30, c=30), limit=limit)
    for path in list(tmp_path.glob("*/*")):
        path.rename(path.with_name(f"new {path.name}"))
    tree(tmp_path, "a/later.png", "b/later.png")
    images, _ = scored(tmp_path, data)
    np.testing.assert_array_equal(images.take(slice(None)), data.test.take(slice(None)))
    assert images.labels.tolist() == data.test.labels.tolist()


@pytest.mark.parametrize(
    ("counts", "limit"),
    [({"train": 3000}, None), ({"train": 3000}, 1500), ({"train": 3000, "validation": 100}, None)],
)
def test_eval_scores_what_the_run_tested_on(counts, limit):
    data, _ = prepared(arrays(**counts), limit=limit)
    assert scored(arrays(**counts), data)[0].ids == data.test.ids


def test_eval_scores_the_whole_test_split_after_a_limited_run():
    data, _ = prepared(arrays(train=400, test=100), limit=40)
    assert (len(data.test), len(scored(arrays(train=400, test=100), data)[0])) == (10, 100)


def test_eval_scores_all_of_new_data_by_the_models_classes(tmp_path):
    data, _ = prepared(class_folders(tmp_path / "old", a=5, b=5, c=5))
    tree(tmp_path / "new", "b/x.png", "c/y.png")
    assert scored(tmp_path / "new", data)[0].labels.tolist() == [1, 2]
    with pytest.raises(PaddleCNNError, match="images of 'zebra'"):
        scored(tree(tmp_path / "new", "zebra/z.png"), data)


def test_eval_refuses_the_training_images():
    data, _ = prepared(arrays(train=3000, test=100))
    with pytest.raises(PaddleCNNError, match="trained on about 100%"):
        scored(arrays(train=3000), data)


def test_a_place_is_recalled_from_any_folder(tmp_path, monkeypatch):
    record = prepared(class_folders(tmp_path / "pets", p=4, q=3))[0].record
    assert locations.recall(record) is None
    monkeypatch.chdir(tmp_path)
    for spec in ("pets", "folders:pets"):
        locations.remember(record, find_reader(spec).spec)
        assert locations.recall(record) == f"folders:{tmp_path / 'pets'}"
