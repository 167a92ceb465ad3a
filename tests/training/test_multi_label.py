"""A multi-label model, from training through every command. Metrics are scikit-learn's."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from inference.browsing import browser, page  # noqa: F401
from PIL import Image
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from training.tiny import MODEL, assert_same_weights, labelled_images, train_here

import paddlecnn
from paddlecnn.multi_label import choose_threshold
from paddlecnn.tasks import MULTI_LABEL, sigmoid
from paddlecnn.training.calibration import calibrate, calibrate_each_class
from paddlecnn.training.events import Stopped

NAMES = np.array(["=top", "middle", "under"])


def tagged_images(count, seed=0):
    """Noise, with a bright row for each class that is there. The last one is faint."""
    random = np.random.default_rng(seed)
    tags = random.random((count, 3)) < [0.5, 0.35, 0.2]
    images = random.integers(0, 120, (count, 8, 8), np.uint8)
    images[:, 1:6:2] += tags[:, :, None] * np.uint8([[130], [130], [50]])
    return images, tags


def arrays():
    return {"train": tagged_images(150, 3), "test": tagged_images(50, 4)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("tagged")
    for seed, (split, count) in enumerate([("train", 240), ("test", 60)]):
        (root / split).mkdir()
        rows = ["image,labels"]
        for number, (image, tags) in enumerate(zip(*tagged_images(count, seed), strict=True)):
            Image.fromarray(image).save(root / split / f"{number}.png")
            rows.append(f"{split}/{number}.png,{' '.join(NAMES[tags])}")
        (root / f"{split}.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="module")
def result(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("tagged model")
    return paddlecnn.train(MODEL, data, out=out, epochs=10, threads=1, augment="none")


@pytest.mark.parametrize("seed", range(5))
def test_metrics_are_those_of_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth = random.random((80, 6)) < [0.9, 0.5, 0.3, 0.1, 0.1, 0]
    scores = np.float32((0.3 * truth + 0.7 * random.random(truth.shape)).round(1 + seed % 2))
    task = MULTI_LABEL.with_thresholds(random.uniform(0.3, 0.7, 6).tolist())
    found, named = task.evaluate("abcdef", truth, scores), scores >= task.thresholds
    area = metrics.average_precision_score(truth[:, :5], scores[:, :5])
    assert found.mean_average_precision == pytest.approx(area)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, named))
    assert found.hamming_loss == pytest.approx(metrics.hamming_loss(truth, named))
    macro = metrics.f1_score(truth[:, :5], named[:, :5], average="macro")
    assert found.macro_f1 == pytest.approx(macro)
    for average, ours in ((None, found.per_class), ("micro", [found.micro])):
        *theirs, _ = metrics.precision_recall_fscore_support(
            truth, named, average=average, zero_division=0
        )
        figures = [(score.precision, score.recall, score.f1) for score in ours]
        np.testing.assert_allclose(np.squeeze(figures).T, theirs)


def test_a_rare_class_keeps_a_threshold_near_one_half():
    def threshold(count):
        scores = np.float32([0.3] * count + [0.1] * 1000)
        return choose_threshold(scores, scores > 0.2)

    assert threshold(0) == 0.5
    assert 0.45 < threshold(2) < 0.5
    assert 0.1 < threshold(500) < 0.3


@pytest.mark.parametrize(("may_shift", "shift"), [(True, -3), (False, 0)])
def test_calibration_is_a_logistic_regression(may_shift, shift):
    random = np.random.default_rng(0)
    logits = random.normal(0, 5, (2000, 4)).astype("f4")
    truth = random.random(logits.shape) < sigmoid(logits / 2 + shift)
    found = calibrate(MULTI_LABEL, logits[None], truth, may_shift=may_shift)
    peer = LogisticRegression(C=1e6, fit_intercept=may_shift)
    peer.fit(logits.reshape(-1, 1), truth.ravel())
    expected = 1 / peer.coef_.item(), np.ravel(peer.intercept_)[0]
    assert (found.temperature, found.shift) == pytest.approx(expected, rel=0.02)


def test_a_class_whose_logits_are_too_low_is_raised():
    random = np.random.default_rng(0)
    true_logits = random.normal(0, 3, (3000, 2)).astype("f4")
    truth = random.random(true_logits.shape) < sigmoid(true_logits)
    logits = true_logits * np.float32([1, 0.5]) - np.float32([0, 2])
    found = calibrate_each_class(MULTI_LABEL, logits, truth)(logits)
    np.testing.assert_allclose(sigmoid(found), sigmoid(true_logits), atol=0.05)


def test_the_server_and_its_page_name_the_labels(result, data, page):  # noqa: F811
    sizes = result.evaluation.predicted.sum(axis=1).tolist()
    paths = [data / "test" / f"{sizes.index(size)}.png" for size in (2, 0)]
    command = [sys.executable, "-m", "paddlecnn", "serve", result.model_dir, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().split()[-1])
            page.set_input_files("#file", paths)
            page.wait_for_function("document.querySelectorAll('.status[hidden]').length == 2")
        finally:
            server.terminate()
    labels = result.model.predict(paths[0]).labels
    expected = [f"Labels: {', '.join(labels)}", "No class reaches its threshold."]
    assert page.locator(".labels").all_inner_texts() == expected
    assert page.locator(".chosen .name").all_inner_texts() == labels


def test_eval_repeats_the_figures_of_the_run(result, run, tmp_path):
    assert result.mean_average_precision > 0.9
    assert set(result.model.record.thresholds) != {0.5}
    files = "--csv", tmp_path / "all.csv", "--report", tmp_path / "report.html"
    figures = json.loads(run("eval", result.model_dir, "--json", *files).stdout)
    assert figures["mean_average_precision"] == pytest.approx(result.mean_average_precision)
    assert (figures["accuracy"], figures["count"]) == (result.test_accuracy, 60)
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        assert (
            sum(r["truth"] == r["labels"] for r in csv.DictReader(file)) / 60 == figures["accuracy"]
        )
    area = f"{result.mean_average_precision:.3f}"
    for folder in (tmp_path, result.model_dir):
        assert f"{area}</strong><b>Mean average" in (folder / "report.html").read_text("utf-8")
    assert area in run("eval", result.model_dir).stdout
    assert area in run("runs", result.model_dir).stdout


def test_infer_names_and_sorts_by_every_label(result, data, run, tmp_path):
    paths = [data / "test" / f"{number}.png" for number in range(60)]
    expected = [set(NAMES[row]) for row in result.evaluation.predicted]
    assert {0, 1, 2} <= set(map(len, expected))
    files = "--sort", tmp_path / "sorted", "--csv", tmp_path / "all.csv"
    printed = run("infer", result.model_dir, *paths, "--json", "--top", 1, *files).stdout
    answers = list(map(json.loads, printed.splitlines()))
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for path, answer, row, labels in zip(paths, answers, rows, expected, strict=True):
        assert set(answer["labels"]) == labels <= {guess["label"] for guess in answer["top"]}
        assert row["labels"].lstrip("'") == "|".join(answer["labels"])
        folders = {copy.parent.name for copy in tmp_path.glob(f"sorted/*/{path.name}")}
        assert folders == ({"_unsure"} if answer["unsure"] else labels or {"_no_labels"})
    assert sum(answer["unsure"] for answer in answers) < 15
    assert ": no labels" in run("infer", result.model_dir, paths[expected.index(set())]).stdout
    run("explain", result.model_dir, paths[0], "--label", "under", "--out", tmp_path / "heat")


def test_the_saved_program_and_the_exports_end_in_a_sigmoid(result, run, tmp_path):
    images = tagged_images(60, 1)[0][:, None]
    saved = result.model.engine.saved(images)
    np.testing.assert_allclose(saved, result.evaluation.probabilities, atol=1e-4)
    for target in ("onnx", "pdmodel"):  # An export is kept only if it agrees with the model.
        run("export", result.model_dir, "--to", target, "--out", tmp_path / target)
        settings = json.loads((tmp_path / target / "settings.json").read_text())
        assert tuple(settings["thresholds"]) == result.model.record.thresholds
    refusal = run("export", result.model_dir, "--to", "paddlex", "--out", tmp_path / "x", status=1)
    assert "thresholds" in refusal.stderr


def test_thresholds_may_be_edited_but_not_dropped(result, data, tmp_path):
    folder = shutil.copytree(result.model_dir, tmp_path / "copy")
    record = json.loads((folder / "model.json").read_text("utf-8"))
    (folder / "model.json").write_text(json.dumps(record | {"thresholds": [0, 0, 0]}))
    assert len(paddlecnn.load(folder).predict(data / "test/0.png").labels) == 3
    (folder / "model.json").write_text(json.dumps(record | {"thresholds": [0.5]}))
    with pytest.raises(paddlecnn.PaddleCNNError, match="1 thresholds, and needs 3"):
        paddlecnn.load(folder)


def test_a_head_on_frozen_features_takes_thresholds_from_cross_validation(result, tmp_path):
    trained = train_here(tmp_path, arrays(), None, init=result.model_dir, fine_tune="head")
    assert min(trained.cv_score, trained.test.mean_average_precision) > 0.9
    assert trained.test.calibration_error < 0.08
    assert set(trained.task.thresholds) != {0.5}


def test_init_may_change_the_task(result, tmp_path):
    data = {"train": labelled_images(90), "test": labelled_images(30, 1)}
    trained = train_here(tmp_path, data, None, init=result.model_dir, fine_tune="head")
    assert (trained.task.name, trained.task.thresholds) == ("single-label", ())


def test_a_stopped_fine_tuning_resumes_to_the_same_model(result, tmp_path):
    options = {"init": result.model_dir, "fine_tune": "all", "epochs": 2, "mixup": 0.2}
    whole = train_here(tmp_path / "whole", arrays(), None, **options)
    with pytest.raises(Stopped, match="after step"):
        train_here(tmp_path / "parts", arrays(), None, stop_after=6, **options)
    resumed = train_here(tmp_path / "parts", arrays(), None)
    assert_same_weights(resumed.weights, whole.weights)
    assert resumed.task == whole.task
