"""Files that earlier versions wrote, under each Paddle. tools/freeze_formats.py adds to them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from training.tiny import train_here

import paddlecnn

FROZEN = sorted((Path(__file__).parent.parent / "formats").glob("model*"))


@pytest.fixture(params=FROZEN, ids=lambda folder: folder.name)
def frozen(request):
    return request.param, dict(np.load(request.param / "expected.npz"))


def test_both_paddles_are_represented():
    assert {folder.name.partition("paddle")[2][0] for folder in FROZEN} == {"2", "3"}


def test_the_model_gives_its_recorded_probabilities(frozen):
    folder, arrays = frozen
    found = paddlecnn.load(folder / "model", place="cpu").probabilities(arrays["x_test"][:, None])
    np.testing.assert_allclose(found, arrays["probabilities"], atol=1e-5)


def test_the_checkpoint_resumes_to_that_model(frozen, tmp_path):
    folder, arrays = frozen
    data = {split: (arrays[f"x_{split}"], arrays[f"y_{split}"]) for split in ("train", "test")}
    outcome = train_here(shutil.copytree(folder / "unfinished", tmp_path / "out"), data)
    np.testing.assert_allclose(outcome.test.probabilities, arrays["probabilities"], atol=1e-3)
