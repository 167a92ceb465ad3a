"""Awkward little sets, taken all the way through training and prediction."""

import json

import numpy as np
import pytest
from data.makers import class_folders, encoded, noise, write
from fastapi.testclient import TestClient
from PIL import Image
from training.tiny import splits, tiny, train_here

import paddlecnn
from paddlecnn.registry.datasets import open_dataset
from paddlecnn.serving.admission import Admission, Limits
from paddlecnn.serving.server import create_app


@pytest.mark.parametrize("count", [2, 5, 17])
@pytest.mark.parametrize("lowering", ["tuned", "plain"])
def test_fewer_images_than_a_batch_or_one_more(tmp_path, count, lowering):
    data = splits(train=count, test=1, classes=2)
    outcome = train_here(tmp_path, data, epochs=2, batch_size=16, lowering=lowering)
    assert all(np.isfinite(value).all() for value in outcome.weights.values())
    assert outcome.test.probabilities.sum(axis=1) == pytest.approx([1])


@pytest.mark.parametrize("rare", [1, 2, 7])
def test_a_rare_class(tmp_path, rare):
    photos = class_folders(tmp_path / "photos", common=60, rare=rare)
    outcome = train_here(tmp_path / "out", photos, epochs=1, validation=0.1)
    assert outcome.test.labels.sum() == min(rare - 1, 1)
    assert 0 <= outcome.test.balanced_accuracy <= 1


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that wrote into its own data, as `train --data .` does, tested on varied files."""
    photos = class_folders(tmp_path_factory.mktemp("photos"), a=9, b=9)
    turned = Image.Exif()
    turned[0x0112] = 6
    files = {
        "a/turned.jpg": encoded(noise("large", (150, 200, 3)), "jpeg", exif=turned),
        "a/clear.png": encoded(noise("clear", (9, 20, 4))),
        "b/deep.png": encoded(noise("deep", (12, 12)).astype(np.uint16) * 200),
    }
    for name, content in files.items():
        write(photos / "test" / name, content)
    result = paddlecnn.train(
        tiny, photos, out=photos / "runs/first", epochs=2, fit="pad", threads=1, listener=None
    )
    return photos, result


def test_a_model_directory_is_not_a_class(trained):
    photos, result = trained
    assert (result.model_dir / "curves.png").exists()
    assert open_dataset(photos).classes == ["a", "b"]


def test_train_eval_infer_and_serve_give_the_same_probabilities(run, trained):
    photos, result = trained
    folder, expected = result.model_dir, result.evaluation.probabilities
    assert np.ptp(expected[:, 0]) > 1e-3  # The answers depend on the images.

    rows = run("eval", folder, "--top", 5, "--csv", photos / "scores.csv", "--json")
    assert json.loads(rows.stdout)["top_k_accuracy"] == 1
    scored = np.genfromtxt(photos / "scores.csv", delimiter=",", skip_header=1, usecols=3)
    assert scored == pytest.approx(expected.max(axis=1), abs=1e-5)

    lines = run("infer", folder, photos / "test", "--top", 5, "--json").stdout.splitlines()
    inferred = list(map(json.loads, lines))
    with TestClient(create_app(result.model, Admission(Limits(1_000_000)), print)) as client:
        files = ((photos / line["path"]).read_bytes() for line in inferred)
        served = [client.post("/predict?top=5", content=file).json() for file in files]
    for answers in (inferred, served):
        for answer, (a, b) in zip(answers, expected, strict=True):
            found = {guess["label"]: guess["probability"] for guess in answer["top"]}
            assert found == pytest.approx({"a": a, "b": b}, abs=1e-5)
