"""Runs from given weights, on awkward data and from awkward first models."""

import numpy as np
import pytest
from training.test_finetune import CORNERS, corners, deep, given, own_cache, rows, run  # noqa: F401
from training.test_given_weights import job_for, normalized_logits, own_model
from training.tiny import assert_same_weights, labelled_images, splits, train_here

from paddlecnn.data.from_arrays import dataset_from_arrays
from paddlecnn.graph.builder import build_graph
from paddlecnn.graph.readout import section_ends
from paddlecnn.training import checkpoint, finetune, frozen, head
from paddlecnn.training.calibration import NOT_CALIBRATED
from paddlecnn.training.events import Stopped
from paddlecnn.training.ridge import Ridge
from paddlecnn.training.writing import finish_model

# ruff: noqa: F811


def test_the_ridge_is_exact_for_many_weighted_images():
    random = np.random.default_rng(0)
    labels = (random.random(50_000) < 0.1).astype(int)
    x = random.standard_normal((len(labels), 8), np.float32) / 3
    x += np.float32(0.2) * labels[:, None]
    y, importance = np.eye(2, dtype="f")[labels], np.array([0.55, 5], "f")[labels]
    wide = np.hstack([x, np.full((len(x), 1), 3.0)])
    expected = np.linalg.solve(
        wide.T * importance @ wide + 0.003 * np.eye(9), wide.T * importance @ y
    )
    ridge = Ridge(x, y, importance)
    weight, bias = ridge.solve(0.003)
    np.testing.assert_allclose(x @ weight.T + bias, wide @ expected, atol=1e-3)
    groups, wanted = np.arange(len(x)) // 3, random.random(len(x)) < 0.1
    every = ridge.held_out(0.003, groups)
    np.testing.assert_allclose(every, wide @ expected, atol=0.01)
    np.testing.assert_allclose(ridge.held_out(0.003, groups, wanted), every[wanted], atol=1e-6)


def test_the_last_stages_are_the_last_third_whatever_the_head_reads(run, tmp_path):
    with pytest.raises(Stopped, match="after step"):
        run("out", CORNERS, fine_tune="last", stop_after=20)
    saved = checkpoint.read_checkpoint(tmp_path / "out")
    assert "inner" in saved.position.features
    assert saved.plan.frozen[-1] == section_ends(build_graph(deep, (1, 8, 8), 2))[-2]


@pytest.mark.parametrize(
    "sizes", [{"train": 8}, {"train": 30}, {"train": 100, "validation": 4}], ids=str
)
def test_no_step_is_taken_without_enough_images_to_judge_it(run, sizes):
    data = {name: corners(count, count) for name, count in (sizes | {"test": 20}).items()}
    trained = run("out", data)
    assert run.said("too few images to check") and trained.choices["fine-tune"] == "head"


def test_a_step_trains_on_every_class_and_on_most_of_the_images():
    images, _ = labelled_images(140)
    singles = np.concatenate([np.arange(120) % 2, np.arange(2, 22)])
    data = job_for(
        deep, {"train": (images, singles), "test": (images[:4], singles[:4])}, validation=0
    ).data
    held = finetune.held_out_rows(data, 0)
    assert held.sum() >= 20 and set(data.train.labels[~held]) == set(range(22))

    copies = np.concatenate([images[:60], images[:1].repeat(80, 0)])
    labels = np.concatenate([np.arange(60) % 2, np.zeros(80, int)])
    data = job_for(deep, {"train": (copies, labels), "test": corners(4, 0)}, validation=0).data
    assert 10 <= finetune.held_out_rows(data, 0).sum() <= 40


def finished(folder, data, network, **options):
    """A model directory as `train` writes it, but for the reports and the inference files."""
    trained = train_here(folder, data, network, **options)
    finish_model(folder, job_for(network, data, **options), trained)
    return trained


def test_init_keeps_the_head_when_the_classes_are_in_another_order(tmp_path):
    parent = finished(tmp_path / "parent", splits(300), deep, epochs=1)
    few = {name: (images, 2 - labels) for name, (images, labels) in splits(6).items()}
    dataset = dataset_from_arrays(few)
    dataset.classes.reverse()
    job = job_for(None, dataset, init=tmp_path / "parent")
    assert job.data.classes == ["2", "1", "0"] and job.own_head_images > 200
    expected = parent.weights["head.weight"][::-1] / parent.temperature
    np.testing.assert_allclose(job.weights["head.weight"], expected, rtol=1e-6)


def test_a_head_remembers_the_images_of_all_its_runs(given, run, tmp_path):
    finished(
        tmp_path / "0", CORNERS, deep, pretrained=tmp_path / "given.safetensors", fine_tune="head"
    )
    for number in (1, 2):
        few = CORNERS | {"train": corners(12, 10 + number)}
        finished(tmp_path / str(number), few, None, init=tmp_path / str(number - 1))
    assert job_for(None, CORNERS, init=tmp_path / "2").own_head_images == 500 + 12 + 12


def test_init_keeps_a_head_that_is_not_linear(tmp_path):
    source = own_model(tmp_path / "source", normalized_logits, splits())
    few = splits() | {"train": labelled_images(12, 8)}
    child = train_here(tmp_path / "out", few, None, init=source, epochs=1)
    assert child.graph == job_for(None, few, init=source).graph


def test_a_class_with_one_image_does_not_spoil_the_calibration(run):
    data = {"train": labelled_images(120, classes=2), "test": labelled_images(60, 9, classes=2)}
    third = labelled_images(3, 5)
    data["train"] = tuple(
        np.concatenate([a, b[2:]]) for a, b in zip(data["train"], third, strict=True)
    )
    trained = run("out", data)
    assert trained.cross_validation.count == 120 and trained.test.accuracy > 0.95
    assert np.median(trained.test.probabilities.max(axis=1)) > 0.95


def test_one_image_for_each_class_gives_no_cross_validated_figure(run):
    trained = run("out", {"train": labelled_images(2, 0, 2), "test": labelled_images(20, 1, 2)})
    assert trained.cross_validation is None and NOT_CALIBRATED in trained.caveats
    assert np.ptp(trained.test.probabilities) > 0.2


def test_choices_that_are_judged_on_a_sample_still_cross_validate_every_image(run, monkeypatch):
    monkeypatch.setattr(head, "MOST_JUDGED_VALUES", 0)
    monkeypatch.setattr(head, "LEAST_JUDGED_IMAGES", 40)
    estimate = run("out", rows()).cross_validation
    assert estimate.count == 120 and estimate.value > 0.9


@pytest.mark.parametrize("options", [{"fine_tune": "head"}, {"epochs": 1, "lr": 1e-7}], ids=str)
def test_a_run_that_is_stopped_among_the_test_images_resumes(run, tmp_path, options):
    # 3 checks come among the training images' features, and then 6 steps if there are any.
    with pytest.raises(Stopped, match="computed their features"):
        run("broken", rows(), stop_after=10 if "epochs" in options else 4, **options)
    assert run.said("The head reads") and run.said("dropped") == ("epochs" in options)
    resumed, whole = train_here(tmp_path / "broken", rows()), run("whole", rows(), **options)
    assert resumed.graph == whole.graph and resumed.cross_validation == whole.cross_validation
    assert_same_weights(resumed.weights, whole.weights)


def test_no_step_follows_a_head_that_lacked_time_for_some_images(run, monkeypatch):
    monkeypatch.setattr(frozen, "FITTING_SECONDS_PER_IMAGE", 1e6)
    trained = run("out", CORNERS, time=1e5, epochs=1)
    assert "only 64 of the 500" in trained.caveats[-1] and trained.choices["fine-tune"] == "head"
