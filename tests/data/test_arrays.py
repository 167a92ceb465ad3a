"""CIFAR, IDX and NumPy files, arrays in Python, and the glyphs."""

import gzip
import os
import pickle
import zipfile

import numpy as np
import pytest
from data.makers import (
    CIFAR_ROWS,
    IDX_IMAGES,
    cifar10_files,
    folder_of,
    idx_bytes,
    idx_files,
    noise,
    prepared,
    tar_bytes,
    write,
)

from paddlecnn.data.images.decoding import Preprocessing, decode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plugin import dataset_from_arrays
from paddlecnn.readers import glyphs, idx
from paddlecnn.registry.datasets import open_dataset

IMAGES = noise("images", (6, 8, 8, 3))
LABELS = np.array([1, 0, 1, 0, 2, 2])


def names(dataset, split="train"):
    return [dataset.classes[sample.label] for sample in dataset.splits[split]]


def check_cifar10(dataset):
    assert (dataset.layout, dataset.classes, dataset.mirror) == ("CIFAR-10", ["ship", "cat"], True)
    assert (names(dataset), names(dataset, "test")) == (["cat", "ship"] * 5, ["cat", "ship"])
    # A row is 1,024 red bytes, then green, then blue.
    assert dataset.splits["train"][9].source[0, 1].tolist() == CIFAR_ROWS[1, 1::1024].tolist()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("form", ["folder", "tar.gz", "zip"])
def test_cifar10_in_every_form(tmp_path, binary, form):
    files, path = cifar10_files(binary), tmp_path / f"download.{form}"
    if form == "folder":
        folder_of(path / "batches", files)
    elif form == "tar.gz":
        write(path, tar_bytes(files, "batches/"))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(f"batches/{name}", content)
    check_cifar10(open_dataset(path))


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_cifar_pickled_again_by_python_3(tmp_path, protocol):
    files = cifar10_files(protocol=protocol)
    files["data_batch_1"] = pickle.dumps({"data": CIFAR_ROWS, "labels": np.array([1, 0])}, protocol)
    batch = {"data": np.asfortranarray(CIFAR_ROWS), "labels": list(np.int32([1, 0]))}
    files["data_batch_5"] = pickle.dumps(batch, protocol)
    check_cifar10(open_dataset(folder_of(tmp_path, files)))


@pytest.mark.parametrize("binary", [False, True])
def test_cifar100_has_fine_and_coarse_labels(tmp_path, monkeypatch, binary):
    if binary:
        records = np.column_stack([np.uint8([0, 1]), np.uint8([2, 0]), CIFAR_ROWS]).tobytes()
        files = {"train.bin": records, "test.bin": records}
        files |= {"fine_label_names.txt": "a\nb\nc\n", "coarse_label_names.txt": "x\ny\n"}
    else:
        batch = pickle.dumps({"data": CIFAR_ROWS, "fine_labels": [2, 0], "coarse_labels": [0, 1]})
        meta = {"fine_label_names": ["a", "b", "c"], "coarse_label_names": ["x", "y"]}
        files = {"train": batch, "test": batch, "meta": pickle.dumps(meta)}
    folder_of(tmp_path / ("cifar-100-binary" if binary else "cifar-100-python"), files)
    monkeypatch.setenv("PADDLECNN_DATA", str(tmp_path))
    assert names(open_dataset("cifar100")) == ["c", "a"]
    assert names(open_dataset("cifar100", {"labels": "coarse"}), "test") == ["x", "y"]


def test_a_pickle_cannot_run_anything(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for value in (Trap(), np.array([Trap()], object)):
        folder_of(tmp_path, cifar10_files() | {"data_batch_1": pickle.dumps({"data": value})})
        with pytest.raises(PaddleCNNError, match="only arrays are admitted"):
            open_dataset(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_both_versions_of_the_real_cifar10_agree(reference):
    python, binary = (open_dataset(reference(f"cifar-10-batches-{end}")) for end in ("py", "bin"))
    assert python.classes == binary.classes
    for split, count in (("train", 5000), ("test", 1000)):
        assert np.bincount(python.splits[split].labels).tolist() == [count] * 10
        assert np.array_equal(python.splits[split].labels, binary.splits[split].labels)
        assert np.array_equal(python.splits[split].images, binary.splits[split].images)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_idx_gzipped_or_not(tmp_path, suffix, pack):
    folder_of(tmp_path / "raw", {name + suffix: pack(data) for name, data in idx_files().items()})
    dataset = open_dataset(tmp_path)
    assert (names(dataset, "test"), dataset.mirror) == (["0", "1", "2"], False)
    np.testing.assert_array_equal(dataset.splits["train"][4].source[..., 0], IDX_IMAGES["train"][4])


def test_a_missing_idx_file_is_named(tmp_path):
    (folder_of(tmp_path, idx_files()) / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(PaddleCNNError, match="no t10k-labels-idx1-ubyte"):
        open_dataset(tmp_path)


def test_fashion_mnist_is_not_taken_for_mnist(tmp_path, monkeypatch):
    labels = np.uint8([9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9])
    write(tmp_path / "mnist/train-labels-idx1-ubyte", idx_bytes(labels))
    write(tmp_path / "mnist/train-images-idx3-ubyte", idx_bytes(noise("x", (12, 4, 4))))
    monkeypatch.setenv("PADDLECNN_DATA", str(tmp_path))
    assert names(open_dataset(tmp_path / "mnist"))[0] == "Ankle boot"
    with pytest.raises(PaddleCNNError, match="holds Fashion-MNIST, not MNIST"):
        open_dataset("mnist")


def test_the_real_mnist(reference):
    dataset = open_dataset(reference("mnist"))
    assert (dataset.layout, dataset.mirror, len(dataset.splits["test"])) == ("MNIST", False, 10_000)


@pytest.mark.skipif(not idx.DEBIAN_FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist():
    dataset = open_dataset("fashion-mnist")
    assert (dataset.classes[1], dataset.mirror) == ("Trouser", True)
    assert np.bincount(dataset.splits["train"].labels).tolist() == [6000] * 10


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("x", "y"), [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
def test_npz(tmp_path, save, x, y):
    arrays = {x.format("train"): IMAGES, y.format("train"): LABELS, "classes": ["c", "b", "a"]}
    save(tmp_path / "a.npz", **arrays, **{x.format("test"): IMAGES[:1], y.format("test"): [[1]]})
    dataset = open_dataset(tmp_path / "a.npz")
    assert (names(dataset), names(dataset, "test")) == (list("bcbcaa"), ["b"])
    np.testing.assert_array_equal(dataset.splits["train"][5].source, IMAGES[5])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES}, "has the arrays arr_0, but needs x_train"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "only numbers and strings"),
        ({"x": IMAGES, "y": LABELS[:5]}, "6 images need a label each"),
        ({"x": IMAGES.reshape(6, -1), "y": LABELS}, r"shape \(192,\)"),
        ({"x": IMAGES / 128 - 1, "y": LABELS}, "must run from 0"),
        ({"x": IMAGES, "y": LABELS / 2}, "whole numbers"),
        ({"x": IMAGES, "y": LABELS, "classes": ["a", "b"]}, "there are 2 class names"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, "images of '3'"),
    ],
)
def test_npz_faults(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(PaddleCNNError, match=message):
        open_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("images", [IMAGES.transpose(0, 3, 1, 2), IMAGES / 255, list(IMAGES * 1.0)])
@pytest.mark.parametrize("labels", [LABELS + 1, np.eye(3)[LABELS], list("babacc")])
def test_arrays_in_the_forms_that_people_keep(images, labels):
    samples = dataset_from_arrays((images, labels)).splits["train"]
    assert [sample.label for sample in samples] == LABELS.tolist()
    np.testing.assert_array_equal([sample.source for sample in samples], IMAGES)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 8, 8), (1, 12, 12), (3, 64, 64)])
@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0]], ids=["colour", "grey"])
def test_arrays_are_adapted_as_single_images_are(images, shape):
    dataset = dataset_from_arrays({"train": (images, LABELS), "test": (images[:2], LABELS[:2])})
    data, _ = prepared(dataset, Preprocessing(shape))
    expected = [decode(images[row], Preprocessing(shape)) for row in (4, 1)]
    for image_set in (data.train, pickle.loads(pickle.dumps(data.train))):
        np.testing.assert_array_equal(image_set.take([4, 1]), expected)


def test_glyphs_follow_their_seed_and_hold_fonts_out():
    first, again, other = (open_dataset("glyphs", {"copies": 1, "seed": s}) for s in (0, 0, 1))
    assert np.array_equal(first.splits["train"].images, again.splits["train"].images)
    assert not np.array_equal(first.splits["train"].images, other.splits["train"].images)
    assert not set(glyphs.TRAIN_FONTS) & set(glyphs.TEST_FONTS)
    assert "synthetic" in first.layout and not first.mirror
    assert np.ptp(first.splits["test"].images, axis=(1, 2, 3)).min() > 100  # None is blank.
