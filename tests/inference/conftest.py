import subprocess
import sys
import tempfile

import numpy as np
import pytest
from inference.browsing import browser, page  # noqa: F401
from inference.networks import untrained
from inference.shapes import CLASSES, draw_shapes, shape_finder
from PIL import Image

import paddlecnn


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Class folders with a train and a test split."""
    root = tmp_path_factory.mktemp("形状 data")
    for seed, (split, count) in enumerate([("train", 600), ("test", 60)]):
        images, labels, _ = draw_shapes(count, seed)
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = root / split / CLASSES[label] / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return root


@pytest.fixture(scope="session")
def training(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "模型 é"
    return paddlecnn.train(shape_finder, shapes, out=out, epochs=3, place="cpu")


@pytest.fixture(scope="session")
def trained(training):
    return training.model_dir


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    """An untrained model whose class names are awkward in a CSV file, a page or a terminal."""
    classes = ("=1+1", "<b>猫</b>", "$x$ [red]\x1b[2J")
    return untrained(tmp_path_factory.mktemp("models") / "untrained", classes=classes)


@pytest.fixture
def photos(tmp_path):
    folder, random = tmp_path / "photos", np.random.default_rng(0)
    (folder / "inner").mkdir(parents=True)
    for name in ("1.png", "2.jpg", "10.png", "inner/照片 é.png"):
        coarse = Image.fromarray(random.integers(256, size=(3, 4, 3), dtype="u1"))
        coarse.resize((64, 48)).save(folder / name)
    (folder / "notes.txt").write_text("not an image")
    return folder


@pytest.fixture(scope="session")
def server(model_dir):
    """The address of a real `paddlecnn serve`, which must log no traceback."""
    arguments = ["serve", model_dir, "--port", "0", "--max-upload", "0.1"]
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "paddlecnn", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            try:
                yield process.stdout.readline().split()[-1].decode()
            finally:
                process.terminate()
        log.seek(0)
        assert b"Traceback" not in log.read()
