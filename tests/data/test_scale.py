"""Pixels keep their meaning: one scale for a set, visible bands, colour, and a sound cache."""

import gc
import io
import pickle
import shutil

import numpy as np
import pytest
import tifffile
from data.makers import TINY, class_folders, encoded, noise, prepared, write

from paddlecnn.data import cache
from paddlecnn.data.appearance import appearance
from paddlecnn.data.from_arrays import dataset_from_arrays
from paddlecnn.data.images.decoding import Preprocessing, decode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.registry.datasets import open_dataset

IMAGE = noise("bands")


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def middles(images):
    return images.take(range(len(images)))[:, 0, 4, 4].tolist()


@pytest.mark.parametrize(
    ("dtype", "corner", "levels", "window", "expected"),
    [
        ("f4", (1.0, 1.02), (0.8, 0.2), (0, 1), [204, 51]),
        ("f8", (255, 0), (204, 1), (0, 255), [204, 1]),
        ("f4", (4000, 0), (2000, 1000), (0, 4000), [128, 64]),
        ("i2", (-1000, -1000), (700, 20), (-1000, 700), [255, 153]),
        ("i1", (-100, -100), (100, 0), (-100, 100), [255, 128]),
        ("f4", (np.nan, -3e38), (0.8, 0.2), (0, 1), [204, 51]),
    ],
)
def test_one_scale_serves_the_whole_set(tmp_path, dtype, corner, levels, window, expected):
    for name, first, level in zip("ab", corner, levels, strict=True):
        values = np.full((8, 8), level, dtype)
        values[0, 0] = first
        for split in ("train", "test"):
            write(tmp_path / split / name / "1.tif", tiff(values))
    data, _ = prepared(tmp_path)
    assert data.preprocessing.window == window
    assert middles(data.train) == middles(data.test) == expected
    assert decode(tmp_path / "test/b/1.tif", data.preprocessing)[0, 4, 4] == expected[1]


@pytest.mark.parametrize("stray", [1.001, 1.2, -0.01, 900])
def test_a_stray_value_does_not_darken_an_array(stray):
    images = np.full((4, 20, 20), 0.8)
    images[0, 0, 0] = stray
    assert decode(images[0], TINY)[0, 4, 4] == 204
    assert dataset_from_arrays((images, [0, 1, 0, 1])).splits["train"].images[1, 0, 4, 4] == 204


def test_arrays_keep_the_training_scale_in_every_split_and_in_prediction():
    bright, dark = noise("x", (2, 8, 8)).astype("f4"), np.ones((2, 8, 8), "f4")
    data, _ = prepared(dataset_from_arrays({"train": (bright, [0, 1]), "test": (dark, [0, 1])}))
    assert middles(data.test) == [1, 1]
    assert decode(dark[0], data.preprocessing).max() == 1
    np.testing.assert_array_equal(decode(bright[0] / 255, data.preprocessing)[0], bright[0])


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "rgb", "extrasamples": [kind], "byteorder": order, "compression": method}
        for kind in (0, 1, 2)
        for order, method in (("<", None), (">", None), ("<", "zlib"))
    ]
    + [{"photometric": "minisblack", "planarconfig": "contig"}],
)
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_fourth_band_is_not_transparency(options, dtype):
    white = {"u1": 255, "u2": 4095, "f4": 1}[dtype]
    bands = np.dstack([IMAGE, noise("infrared", (8, 8)) // 2]) / 255 * white
    file = tiff((bands if white == 1 else np.rint(bands)).astype(dtype), **options)
    np.testing.assert_array_equal(decode(file, TINY).transpose(1, 2, 0), IMAGE)


@pytest.mark.parametrize(("photometric", "count"), [("minisblack", 13), ("rgb", 3), ("rgb", 4)])
def test_bands_that_are_stored_one_after_another(photometric, count):
    bands = np.resize(IMAGE.transpose(2, 0, 1), (count, 8, 8)) * np.uint16(257)
    file = tiff(bands, photometric=photometric, planarconfig="separate")
    np.testing.assert_array_equal(decode(file, TINY).transpose(1, 2, 0), IMAGE)


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_white_shapes_on_a_clear_ground_stay_visible(format):
    shape = np.eye(8, dtype=np.uint8) * 255
    file = encoded(np.dstack([np.full((8, 8, 3), 255, np.uint8), shape]), format)
    np.testing.assert_array_equal(decode(file, TINY)[0], shape)


def test_a_blank_set_is_refused(tmp_path):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        write(tmp_path / f"{name}.png", encoded(np.zeros((8, 8, 4), np.uint8)))
    with pytest.raises(PaddleCNNError, match="All 4 training images are blank"):
        prepared(tmp_path)


def test_colour_is_kept_if_any_class_has_it(tmp_path):
    grey = encoded(np.dstack([noise("grey", (6, 10))] * 3))
    for number in range(200):
        write(tmp_path / "ac"[number % 2] / f"{number}.png", grey)
    assert not appearance(open_dataset(tmp_path)).has_colour
    found = appearance(open_dataset(class_folders(tmp_path, b=1)))
    assert (found.has_colour, found.size) == (True, (10, 6))


def test_damage_inside_the_cache_is_noticed_and_no_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))
    photos = class_folders(tmp_path / "photos", a=10, b=10)
    before = prepared(photos)[0].train
    expected = before.take(slice(None))
    with before.pixels.path.open("r+b") as file:
        file.write(bytes(expected.size // 2))
    data, said = prepared(photos)
    assert "damaged" in said and data.train.pixels.path != before.pixels.path
    np.testing.assert_array_equal(data.train.take(slice(None)), expected)


def test_clearing_the_cache_leaves_what_a_run_is_using(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))
    archive = shutil.make_archive(tmp_path / "a", "zip", class_folders(tmp_path / "a", a=9, b=9))
    train = prepared(archive, Preprocessing((3, 4, 4)))[0].train
    sent_to_a_worker = pickle.dumps(train)
    cli("data", "clear-cache")
    expected = decode(train.source(0), Preprocessing((3, 4, 4)))
    np.testing.assert_array_equal(pickle.loads(sent_to_a_worker).take([0])[0], expected)
    del train
    gc.collect()
    assert cache.clear() > 0


def test_a_plugin_that_imports_fluid_is_told_where_its_calls_went(run, tmp_path):
    file = write(tmp_path / "old.py", "import paddle.fluid as fluid\n")
    said = " ".join(run("summary", f"{file}:net", status=1).stderr.split())
    assert "Paddle 2.6 removed" in said and "docs/tutorials.md" in said
