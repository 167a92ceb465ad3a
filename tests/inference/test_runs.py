import json
import os
import shutil
from pathlib import Path

VERSION_1 = Path(__file__).parents[1] / "formats" / "model1-checkpoint1-paddle3.3.1"


def copy_with(folder, **provenance):
    shutil.copytree(VERSION_1 / "model", folder)
    record = json.loads((folder / "model.json").read_bytes())
    record["provenance"] |= provenance
    (folder / "model.json").write_text(json.dumps(record))


def test_a_new_and_a_version_1_directory_are_compared(run, training):
    command = ("runs", training.model_dir, VERSION_1)
    result = run(*command, "--json")
    lines = {Path(line["path"]).name: line for line in map(json.loads, result.stdout.splitlines())}
    old, new = lines["model"], lines[training.model_dir.name]
    assert (new["test_accuracy"], new["test_count"]) == (training.test_accuracy, 60)
    assert (old["test_count"], old["cv_accuracy"], old["start"]) == (6, None, "scratch")
    assert old["test_interval"][0] < 1 / 6 < old["test_interval"][1]
    assert "unfinished run" in result.stderr
    assert "same images and splits" in run(*command).stdout


def test_the_usual_places_are_listed_oldest_first(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no finished model" in run("runs", status=1).stderr
    copy_with(Path("runs/a"), cv_accuracy=0.79, train_seconds=75, caveats=["It [red]leaks."])
    copy_with(Path("b"), test_accuracy="edited", model=["edited"], train_seconds=-1e300)
    os.utime("b/model.json", (1e9, 1e9))
    result = run("runs")
    _, first, second, *rest = result.stdout.splitlines()
    assert first.startswith("b ") and "edited" not in first and not result.stderr
    assert all(text in second for text in ("tiny", "17%", "79%", "1 min 15 s"))
    assert rest[-1] == "  It [red]leaks."
