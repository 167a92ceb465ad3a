import csv
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.sorting import UNSURE, Sorter, folder_names
from paddlecnn.results import Prediction

CAT = Prediction(("cat", "dog"), np.array([0.9, 0.1], "f4"))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_images_are_copied_once_and_the_originals_stay(run, model_dir, photos):
    shutil.copy(photos / "10.png", photos / "inner" / "1.png")
    before, out = contents(photos), photos / "sorted"
    for _ in range(2):  # The second run must not sort the first one's copies.
        lines = run("infer", model_dir, photos, "--sort", out, "--json").stdout.splitlines()
        assert len(lines) == len(contents(out)) == 5
    names = folder_names(json.loads((model_dir / "model.json").read_bytes())["classes"])
    for line in map(json.loads, lines):
        assert Path(line["path"]).read_bytes() in contents(out / names[line["label"]]).values()
    assert before.items() <= contents(photos).items()


def test_the_unsure_are_marked_everywhere(run, model_dir, photos, tmp_path, monkeypatch):
    real = Classifier.predict_batch
    monkeypatch.setattr(
        Classifier,
        "predict_batch",
        lambda *given: [replace(p, unsure=n == 0) for n, p in enumerate(real(*given))],
    )
    command = ("infer", model_dir, photos / "1.png", photos / "2.jpg")
    text = run(*command, "--sort", tmp_path / "out").stdout
    assert ["unsure" in line.rpartition("%")[2] for line in text.splitlines()] == [True, False]
    assert list(contents(tmp_path / "out" / UNSURE)) == ["1.png"]
    lines = run(*command, "--json").stdout.splitlines()
    assert [json.loads(line)["unsure"] for line in lines] == [True, False]
    rows = csv.DictReader(run(*command, "--csv").stdout.splitlines())
    assert [row["unsure"] for row in rows] == ["True", "False"]


def test_equal_names_are_kept_apart_and_nothing_is_overwritten(tmp_path):
    for name, content in [("a", b"1"), ("b", b"2"), ("c", b"2"), ("out/cat", b"mine")]:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "x.jpg").write_bytes(content)
    for _ in range(2):
        sorter = Sorter(tmp_path / "out", CAT.classes)
        for name in ("a", "b", "c", "out/cat"):
            sorter.add(tmp_path / name / "x.jpg", CAT)
        wanted = {"x.jpg": b"mine", "x-2.jpg": b"1", "x-3.jpg": b"2", "x-4.jpg": b"2"}
        assert contents(tmp_path / "out" / "cat") == wanted


def test_a_copy_that_fails_leaves_no_file(tmp_path):
    (tmp_path / "folder.jpg").mkdir()
    with pytest.raises(OSError):
        Sorter(tmp_path / "out", CAT.classes).add(tmp_path / "folder.jpg", CAT)
    assert contents(tmp_path / "out") == {}


def test_folder_names_are_valid_and_distinct_on_every_system():
    classes = ["a/b", "a_b", "..", "", "Cat", "cat", "NUL.x", "_Unsure", "猫", "end."]
    wanted = ["a_b-2", "a_b", "__", "_", "Cat", "cat-2", "_NUL.x", "_Unsure-2", "猫", "end_"]
    assert folder_names(classes) == dict(zip(classes, wanted, strict=True))
    pieces = [*'aA./\\: *?"<|\n\0', "con", "COM1", "é", "e\u0301", "猫" * 50, "\udcff", UNSURE]
    draw = random.Random(0)
    classes = sorted({"".join(draw.choices(pieces, k=draw.randrange(4))) for _ in range(2000)})
    names = folder_names(classes).values()
    assert len({name.casefold() for name in names} - {UNSURE}) == len(classes)
    for name in names:
        assert PureWindowsPath(name).parts == (name,) and name == name.strip(". ")
        assert len(name.encode()) < 255 and name.isprintable() and name.lower() != "con"


def test_what_cannot_be_sorted_is_refused_at_once(run, model_dir, photos, tmp_path):
    result = run("infer", model_dir, photos, "--sort", photos / "1.png", status=1)
    assert "is a file" in result.stderr
    np.savez(tmp_path / "set.npz", x=np.zeros((2, 8, 8), "u1"), y=[0, 1])
    arguments = ("--data", tmp_path / "set.npz", "--sort", tmp_path / "out")
    assert "not separate files" in run("infer", model_dir, *arguments, status=1).stderr
