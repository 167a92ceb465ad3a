import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import paddlecnn
from paddlecnn.backend.runtime import settings


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_folder_gives_a_line_for_each_image(run, model_dir, photos):
    lines = json_lines(run("infer", model_dir, photos, "--json", "--top", 5))
    assert [Path(line["path"]).name for line in lines] == ["1.png", "2.jpg", "10.png", "照片 é.png"]
    for line in lines:
        wanted = paddlecnn.load(model_dir).predict(line["path"])
        assert line["label"] == line["top"][0]["label"] == wanted.label
        ranked = [guess["probability"] for guess in line["top"]]
        assert ranked == pytest.approx(sorted(wanted.probabilities, reverse=True), abs=1e-5)


def test_bad_images_are_reported_and_the_rest_are_done(run, model_dir, photos):
    (photos / "2.jpg").write_bytes((photos / "2.jpg").read_bytes()[:700])
    result = run("infer", model_dir, photos / "gone.png", photos, "--json", status=1)
    assert len(json_lines(result)) == 3
    assert all(text in result.stderr for text in ("gone.png", "2.jpg", "2 of 5 images"))


def test_one_photo_needs_no_heavy_import_and_prints_only_its_answer(cli, model_dir, photos):
    result = cli("infer", model_dir, photos / "1.png", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imports = [line for line in result.stderr.splitlines() if line.startswith("import time")]
    assert len(imports) == len(result.stderr.splitlines())
    modules = {line.rpartition("|")[2].strip() for line in imports}
    assert "paddle" in modules
    assert not modules & {"matplotlib", "jinja2", "onnx", "pooch", "paddlecnn.backend.forward"}
    assert len(result.stdout.splitlines()) == 1
    assert "\x1b" not in result.stdout and "$x$ [red]" in result.stdout


def test_csv_goes_to_the_terminal_or_a_file_and_holds_no_formula(run, model_dir, photos, tmp_path):
    printed = list(csv.DictReader(io.StringIO(run("infer", model_dir, "--csv", photos).stdout)))
    run("infer", model_dir, photos, "--csv", tmp_path / "new" / "out.csv")
    written = read_csv(tmp_path / "new" / "out.csv")
    assert [row["probability"] for row in printed] == [row["probability"] for row in written]
    assert len(written) == 4
    labels = {written[0][column] for column in ("label", "label_2", "label_3")}
    assert {"'=1+1", "<b>猫</b>"} < labels


def test_nothing_is_overwritten_unasked(run, model_dir, photos):
    plot, before = photos / "10.png", (photos / "10.png").read_bytes()
    assert "--overwrite" in run("infer", model_dir, photos, "--plot", plot, status=1).stderr
    assert plot.read_bytes() == before
    run("infer", model_dir, photos, "--plot", plot, "--overwrite")
    with Image.open(plot) as drawn:
        assert drawn.width > 3 * 64


def test_mirrored_views_are_always_labelled(run, trained, shapes):
    discs = shapes / "test" / "disc"
    assert "Flipped views" in run("infer", trained, discs, "--mirror-views").stderr
    assert "mirror_views" in run("infer", trained, discs, "--mirror-views", "--csv").stdout
    assert json_lines(run("infer", trained, discs, "--mirror-views", "--json"))[0]["mirror_views"]
    assert "flipped views" in run("eval", trained, "--mirror-views").stdout
    assert "irror" not in run("eval", trained).output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Name an image"),
        (["1.png", "--json", "--csv"], 2, "choose one"),
        (["1.png", "--plot", "plot.txt"], 2, "must end in"),
        (["1.png", "--split", "test"], 2, "need --data"),
        (["1.png", "--place", "gpu:99", "--csv"], 1, "No usable GPU"),
        (["empty"], 1, "no images in empty"),
        (["--data", "nowhere"], 1, "no data called"),
    ],
)
def test_mistakes_name_the_remedy(run, model_dir, photos, monkeypatch, arguments, status, message):
    monkeypatch.chdir(photos)
    Path("empty").mkdir()
    result = run("infer", model_dir, *arguments, status=status)
    assert message in result.stderr and not result.stdout


def test_train_eval_and_infer_give_one_accuracy(run, training, trained, shapes, tmp_path):
    scores = json.loads(run("eval", trained, "--json", "--csv", tmp_path / "rows.csv").stdout)
    lines = json_lines(run("infer", trained, shapes / "test", "--json"))
    accuracy = np.mean([line["label"] == Path(line["path"]).parent.name for line in lines])
    assert training.test_accuracy == scores["accuracy"] == accuracy > 0.8
    assert (scores["count"], scores["majority_baseline"]) == (60, pytest.approx(1 / 3))

    read = json_lines(run("infer", trained, "--data", shapes, "--split", "test", "--json"))
    rows = read_csv(tmp_path / "rows.csv")
    assert [line["path"] for line in read] == [row["path"] for row in rows]
    for answers in (lines, read, rows):
        found = [float(answer["probability"]) for answer in answers]
        assert found == pytest.approx(training.evaluation.confidence, abs=1e-5)


def test_eval_scores_new_data_by_name_and_counts_bad_files_aloud(run, trained, shapes, tmp_path):
    for source, name in (("frame", "frame"), ("cross", "disc")):
        shutil.copytree(shapes / "test" / source, tmp_path / name)
    (tmp_path / "disc" / "broken.png").write_bytes(b"")
    result = run("eval", trained, "--data", tmp_path)
    assert "1 of the 41" in result.stderr
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["Majority", "baseline", "50%"] in lines
    assert next(line for line in lines if line[:1] == ["Worst"])[-1] == "(disc)"
    assert lines[lines.index(["Labelled", "Predicted", "Images"]) + 1][:2] == ["disc", "cross"]


def test_eval_refuses_the_training_images(run, trained, shapes):
    assert "was trained on" in run("eval", trained, "--data", shapes / "train", status=1).stderr


def test_eval_on_another_machine_asks_for_the_data(run, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path))
    assert "--data" in run("eval", trained, status=1).stderr


def test_the_manuals_examples_run(run, trained, shapes, photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    shutil.copytree(trained, "model_dir")
    shutil.copyfile(photos / "2.jpg", "photo.jpg")
    docs = Path(__file__).parents[2] / "docs"
    manual, deploy = ((docs / name).read_text("utf-8") for name in ("inference.md", "deploy.md"))
    commands = re.findall(r"^\$ paddlecnn ((?!serve).*)", manual + deploy, re.MULTILINE)
    assert len(commands) >= 7
    for command in commands:
        run(*command.split())
    exec(re.search("```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert Path("heat_from_python.png").exists()


@pytest.mark.parametrize(
    "command", ["infer a.jpg", "eval", "explain a.jpg --out x", "export --to onnx --out x", "serve"]
)
def test_each_command_says_how_to_install_paddle(command, run, model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(settings, "find_spec", lambda name: None)
    name, *rest = command.split()
    assert 'pip install "paddlecnn[cpu]' in run(name, model_dir, *rest, status=1).stderr
    assert not any(tmp_path.iterdir())
