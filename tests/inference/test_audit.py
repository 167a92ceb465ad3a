"""`data audit`: its ranking, its outputs, and its page through to training again."""

import csv
import json
import shutil

import numpy as np
import pytest
from inference.browsing import at_each_width, boxes, loaded_images
from inference.shapes import shape_finder
from PIL import Image

import paddlecnn
from paddlecnn.data.suspects import audit_labels
from paddlecnn.plugin import dataset_from_arrays
from paddlecnn.registry.datasets import open_dataset
from paddlecnn.reports.audit import write_audit_page


def audit_of(dataset, probabilities, outliers=(), groups=None):
    places = [(name, n) for name, samples in dataset.splits.items() for n in range(len(samples))]
    rows = np.arange(len(places))
    scores = np.isin(rows, outliers).astype("f4")
    groups = rows if groups is None else np.array(groups)
    return audit_labels(dataset, places, np.float32(probabilities), scores, groups)


@pytest.fixture
def small_audit():
    dataset = dataset_from_arrays((np.zeros((7, 8, 8), "u1"), list("aaabbbb")))
    first = np.array([0.9, 0.4, 0.8, 0.99, 0.1, 0.3, 0.5])
    return audit_of(dataset, np.c_[first, 1 - first], [2], [0, 1, 2, 2, 4, 4, 6])


def test_suspects_are_ranked_worst_first(small_audit):
    found = [(s.row, s.label, s.suggested, s.outlier) for s in small_audit.suspects]
    assert found == [(3, "b", "a", False), (1, "a", "b", False), (2, "a", "a", True)]
    assert [s.score for s in small_audit.suspects] == pytest.approx([0.99, 0.6, 0.2])
    assert small_audit.suspects[0].look_alike == small_audit.images[2].id
    assert small_audit.look_alikes == [[2, 3], [4, 5]]


def test_the_command_finds_a_wrong_label_and_a_copy(run, reference, tmp_path, monkeypatch):
    reference("timm/mobilenetv3_small_100.lamb_in1k")
    monkeypatch.setattr("paddlecnn.training.cross_validate.PHOTO_MODEL", "mobilenetv3-small")
    data = tmp_path / "data"
    for folder in sorted(reference("transfer/steel/train").iterdir())[:2]:
        (data / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:14]:
            shutil.copy(file, data / folder.name)
    first, second = sorted(data.iterdir())
    moved, original = sorted(first.iterdir())[:2]
    moved.rename(second / "moved.jpg")
    with Image.open(original) as image:
        image.save(second / "copy.jpg", quality=80)
    outputs = ("--csv", tmp_path / "suspects.csv", "--report", tmp_path / "audit.html")
    output = run("data", "audit", data, *outputs, "--json").stdout
    lines = [json.loads(line) for line in output.splitlines()]
    worst = {line["path"]: line for line in lines[:2]}
    assert worst.keys() == {f"{second.name}/moved.jpg", f"{second.name}/copy.jpg"}
    assert {(s["label"], s["suggested"]) for s in worst.values()} == {(second.name, first.name)}
    assert worst[f"{second.name}/copy.jpg"]["look_alike"] == f"{first.name}/{original.name}"
    rows = csv.DictReader((tmp_path / "suspects.csv").read_text("utf-8-sig").splitlines())
    assert [row["path"] for row in rows] == [line["path"] for line in lines]
    assert "moved.jpg" in (tmp_path / "audit.html").read_text("utf-8")
    assert "exists" in run("data", "audit", data, *outputs, status=1).stderr


def test_a_page_of_arrays_shows_them_and_offers_no_table(page, small_audit, tmp_path):
    write_audit_page(tmp_path / "audit.html", "arrays", small_audit)
    page.goto((tmp_path / "audit.html").as_uri())
    sections = ("#doubted img", "#outliers img", "#look-alikes img")
    assert [loaded_images(page, section) for section in sections] == [2, 1, 4]
    assert page.is_visible("#no-table") and page.locator("button, input").count() == 0


def test_labels_that_are_corrected_on_the_page_are_trained_on(page, shapes, tmp_path, monkeypatch):
    data = tmp_path / "my data"
    names = {"cross": "-1", "disc": "猫, 'a' & b", "frame": "picture frame"}
    truth = {}
    for split in ("train", "test"):
        for shape, name in names.items():
            (data / split / name).mkdir(parents=True)
            for file in sorted((shapes / split / shape).iterdir())[:6]:
                truth[shutil.copy(file, data / split / name / f"{split}{file.name}")] = name
    wrong = next(file for file, name in truth.items() if name == "-1")
    moved = wrong.rename(data / "train" / names["disc"] / wrong.name)
    truth[moved] = truth.pop(wrong)
    before = {file: file.read_bytes() for file in truth}

    monkeypatch.chdir(tmp_path)
    dataset = open_dataset("my data", {})
    files = [tmp_path / sample.source for part in dataset.splits.values() for sample in part]
    probabilities = np.eye(3)[[dataset.classes.index(truth[file]) for file in files]]
    probabilities[-1] = np.roll(probabilities[-1], 1) * 0.7 + 0.1  # The model's own mistake.
    write_audit_page(tmp_path / "audit.html", "my data", audit_of(dataset, probabilities, [1]))

    page.goto((tmp_path / "audit.html").as_uri())
    first, second, outlier = page.locator(".card").all()
    assert moved.name in first.inner_text()
    for _ in at_each_width(page):
        assert min(box["width"] for box in boxes(page, ".card dd")) > 90
        assert min(box["height"] for box in boxes(page, ".choices label")) > 32
        second.get_by_label("Accept").check()
        for card, choice in ((first, "Accept"), (second, "Reject"), (outlier, "Remove")):
            card.get_by_label(choice).check()
    assert page.inner_text("#progress").startswith("1 changed, 1 kept, 1 removed. 0 undecided")
    with page.expect_download() as download:
        page.click("#download")
    table = tmp_path / "Downloads" / download.value.suggested_filename
    download.value.save_as(table)

    monkeypatch.chdir(table.parent)
    (table.parent / "test.csv").write_text("something,else\n1,2\n")
    corrected = open_dataset(table, {})
    del truth[files[1]]
    assert {
        (str(sample.source), corrected.classes[sample.label], split)
        for split, samples in corrected.splits.items()
        for sample in samples
    } == {(str(file), name, file.parent.parent.name) for file, name in truth.items()}
    run = paddlecnn.train(shape_finder, table, out=tmp_path / "model", epochs=1, place="cpu")
    assert sorted(paddlecnn.load(run.model_dir).classes) == sorted(names.values())
    assert before == {file: file.read_bytes() for file in data.rglob("*") if file.is_file()}
