"""A model marks images that are unlike its training images, or too close to call."""

import json

import numpy as np
import pytest
from training.tiny import labelled_images, splits, tiny

import paddlecnn
from paddlecnn.unsure import UnsureRule, held_out_similarities


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("unsure")
    options = {"epochs": 6, "augment": "none", "threads": 1, "listener": None}
    return paddlecnn.train(tiny, splits(train=400, validation=200), out=out, **options).model_dir


def test_strangers_are_marked_and_few_of_its_own_images_are(folder):
    model, (own, _) = paddlecnn.load(folder), labelled_images(300, 9)
    strangers = np.kron(np.random.default_rng(0).integers(0, 2, (50, 1, 4)), np.full((8, 2), 255))
    shares = [
        np.mean([p.unsure for p in model.predict(list(np.uint8(x)))]) for x in (own, strangers)
    ]
    assert shares[0] < 0.1 and shares[1] > 0.8
    assert model.predict(np.uint8(strangers[0])).label in model.classes


def test_a_close_second_is_too_close_to_call():
    probabilities = np.float32([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6], [0.05, 0.05, 0.9]])
    assert UnsureRule().judge(None, probabilities, None) == [True, False, False]


def test_copies_of_an_image_do_not_make_it_look_familiar():
    features = np.float32([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 2]])
    labels, groups = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1, 2, 3])
    np.testing.assert_allclose(held_out_similarities(features, labels, groups), [0, 0, 0, 1, 1])


def test_class_means_of_another_size_are_refused(folder, tmp_path):
    record = json.loads((folder / "model.json").read_text())
    record["unsure"]["class_means"] = "AAAA"
    (tmp_path / "model.json").write_text(json.dumps(record))
    with pytest.raises(paddlecnn.PaddleCNNError, match="class means are not those"):
        paddlecnn.load(tmp_path)
