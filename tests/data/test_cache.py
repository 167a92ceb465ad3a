import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from data.makers import TINY, class_folders, encoded, noise, prepared, tree, write

from paddlecnn.data import cache
from paddlecnn.data.images.decoding import Preprocessing, decode
from paddlecnn.errors import PaddleCNNError


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))
    return class_folders(tmp_path / "photos", a=20, b=20)


@pytest.fixture
def decoded(monkeypatch):
    """The sources that the cache has had to decode."""
    sources, real = [], cache.decode_row
    monkeypatch.setattr(cache, "decode_row", lambda s, p: sources.append(s) or real(s, p))
    return sources


def check_pixels(data):
    """Training sees exactly what a prediction on the same file would."""
    for part in (data.train, data.test):
        expected = [decode(part.source(i), data.preprocessing) for i in range(len(part))]
        for images in (part, pickle.loads(pickle.dumps(part))):
            np.testing.assert_array_equal(images.take(range(len(part))), expected)


def test_only_new_and_changed_files_are_decoded_again(photos, decoded):
    prepared(photos)
    check_pixels(prepared(photos)[0])
    assert len(decoded) == 40
    write(photos / "a/3.png", encoded(noise("changed", (9, 9, 3))))
    tree(photos, "b/new.png")
    (photos / "a/0.png").unlink()
    check_pixels(prepared(photos)[0])
    assert len(decoded) == 42


def test_the_same_folder_by_another_path_is_not_decoded_again(photos, decoded, monkeypatch):
    prepared(photos)
    monkeypatch.chdir(photos / "a")
    prepared("..")
    assert len(decoded) == 40


def test_each_preprocessing_has_its_own_pixels(photos):
    for fit in ("stretch", "pad", "crop"):
        for shape in ((1, 4, 6), (1, 6, 4), (3, 4, 2), (1, 4, 6)):  # All of 24 bytes.
            check_pixels(prepared(photos, Preprocessing(shape, fit))[0])


def test_a_worker_is_sent_a_path_not_pixels(photos):
    train = prepared(photos, Preprocessing((3, 64, 64)))[0].train
    train.take([0])
    assert len(pickle.dumps(train)) < 64 * 64


def test_runs_that_start_together_decode_once(photos, decoded):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(prepared, [photos] * 4))
    assert len(decoded) == 40
    for data, _ in runs:
        check_pixels(data)


@pytest.mark.parametrize("suffix", [".pixels", ".npy"])
def test_a_damaged_entry_is_made_again(photos, tmp_path, suffix):
    prepared(photos)
    (file,) = tmp_path.glob(f"cache/images/*{suffix}")
    file.write_bytes(file.read_bytes()[:200])
    check_pixels(prepared(photos)[0])


def test_outdated_entries_go_and_the_rest_can_be_cleared(photos, tmp_path):
    prepared(photos)
    for file in tmp_path.glob("cache/images/*"):
        os.utime(file, (0, 0))
    prepared(tree(photos, "a/new.png"))
    assert len(list(tmp_path.glob("cache/images/*.pixels"))) == 1
    assert cache.clear() > 41 * 3 * 8 * 8
    assert cache.clear() == 0
    for folder in ("pictures", "features"):
        write(tmp_path / "cache" / folder / "entry", "12345")
    assert cache.clear() == 10


@pytest.mark.parametrize("fault", ["too small", "fills up", "is a file"])
def test_images_are_streamed_when_the_cache_will_not_take_them(
    photos, tmp_path, monkeypatch, fault
):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "too small":
        usage = shutil.disk_usage(tmp_path)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    elif fault == "fills up":
        monkeypatch.setattr(os, "fsync", full)
    else:
        write(tmp_path / "cache", "")
    write(photos / "a/empty.png", "")
    data, said = prepared(photos)
    assert "decoded for every batch" in said and len(data.train) + len(data.test) == 40
    assert not list(tmp_path.glob("cache/images/*-*"))
    check_pixels(data)


def test_a_few_bad_files_are_listed_and_many_stop_the_run(photos):
    write(photos / "a/cut.jpg", encoded(noise("cut", (64, 64, 3)), "jpeg")[:-500])
    for _ in ("decoding", "from the cache"):
        data, said = prepared(photos)
        assert "a/cut.jpg: image file is truncated" in said
        assert len(data.train) + len(data.test) == 40
    for number in range(5):
        write(photos / f"b/{number}.png", "")
    with pytest.raises(PaddleCNNError, match="6 of the 41 train images cannot be read"):
        prepared(photos)


def test_a_file_that_becomes_readable_is_taken_up(photos, monkeypatch):
    write(photos / "a/old.bmp", encoded(noise("old"), "bmp"))
    with monkeypatch.context() as patch:
        patch.setattr("paddlecnn.data.images.formats.FORMATS", ("PNG",))
        assert "old.bmp" in prepared(photos)[1]
    assert "old.bmp" not in prepared(photos)[1]


def test_depth_is_settled_once_for_the_set(tmp_path):
    for name, value in (("train/a/1", 4095), ("train/b/1", 257), ("test/b/1", 128)):
        write(tmp_path / f"{name}.png", encoded(np.full((8, 8), value, np.uint16)))
    data, said = prepared(tmp_path, TINY)
    assert data.preprocessing.depth == 12 and "12-bit" in said
    assert data.train.take([0, 1])[:, 0, 0, 0].tolist() == [255, 16]
    assert data.test.take([0])[0, 0, 0, 0] == 8
