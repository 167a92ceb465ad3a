import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from data.makers import class_folders, contents, folder_of, prepared, tree, write
from PIL import Image

from paddlecnn.cli.main import main
from paddlecnn.registry.datasets import open_dataset


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["data", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_check_finds_each_kind_of_problem(tmp_path):
    class_folders(tmp_path / "train", a=20, b=1)
    tree(tmp_path, "test/a/own.png", "test/b/own.png")
    write(tmp_path / "train/a/empty.png", "")
    for source, target in (("0", "train/a/copy"), ("1", "train/b/wrong"), ("2", "test/a/leak")):
        shutil.copy(tmp_path / f"train/a/{source}.png", tmp_path / f"{target}.png")
    report = json.loads(run("check", tmp_path, "--json").stdout)
    assert (report["classes"], report["counts"]) == (["a", "b"], {"train": 24, "test": 3})
    assert report["sizes"]["median"] == [8, 8]
    assert {(problem["kind"], *problem["files"]) for problem in report["problems"]} == {
        ("unreadable", "train/a/empty.png"),
        ("duplicate", "train/a/0.png", "train/a/copy.png"),
        ("duplicate", "train/a/1.png", "train/b/wrong.png"),
        ("conflict", "train/a/1.png", "train/b/wrong.png"),
        ("leak", "train/a/2.png", "test/a/leak.png"),
        ("classes",),
    }
    assert "train/a/empty.png: the file is empty" in run("check", tmp_path).stdout


def test_check_prints_names_as_text(tmp_path):
    printed = run("check", tree(tmp_path, "[red]/1.png", "猫/1.png")).stdout
    assert "[red]" in printed and "猫" in printed and "No problems found" in printed


def test_show_draws_what_the_network_sees_and_overwrites_nothing(tmp_path):
    for name in ("$x_$", "=1+1"):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("RGB", (30, 10), "red").save(tmp_path / "data" / name / "1.png")
    arguments = ["show", tmp_path / "data", "--out", tmp_path / "grid.png"]

    def colours():
        with Image.open(tmp_path / "grid.png") as grid:
            return {colour for count, colour in grid.convert("RGB").getcolors(9999) if count > 9999}

    run(*arguments)
    assert colours() == {(255, 255, 255), (255, 0, 0)}
    assert "--overwrite" in run(*arguments, status=1).stderr
    run(*arguments, "--overwrite", "--input", "1x9x9", "--fit", "pad")
    assert colours() == {(255, 255, 255), (76, 76, 76), (0, 0, 0)}
    assert "3x28x28" in run(*arguments, "--overwrite", "--model", "lenet-mnist").stdout


@pytest.mark.parametrize(("more", "shape"), [([], "3x8x8"), (["--pretrained"], "3x64x64")])
def test_show_takes_the_input_that_train_would(tmp_path, more, shape):
    arguments = [class_folders(tmp_path / "data", a=1, b=1), "--out", tmp_path / "grid.png"]
    assert shape in run("show", *arguments, "--model", "resnet18", *more).stdout


@pytest.mark.parametrize("out", ["photos", "elsewhere"])
def test_split_writes_the_split_that_train_would_make(tmp_path, out):
    photos = class_folders(tmp_path / "photos", **{"10": 10, "2": 10, "猫 b": 20})
    write(photos / "2/empty.png", "")
    expected, _ = prepared(photos)
    run("split", photos, *(["--out", tmp_path / out] if out != "photos" else []))
    listed, _ = prepared(tmp_path / out)
    assert (listed.record.reader, listed.classes) == ("lists", ["2", "10", "猫 b"])
    assert listed.record.fingerprint == expected.record.fingerprint
    assert (tmp_path / out / "test_list.txt").read_text("utf-8").count("\t") == 4


def test_split_writes_what_paddlex_reads_or_says_why_not(tmp_path):
    class_folders(tmp_path, a=10, 猫=10)
    for options, held_out in ([], "test_list.txt"), (["--validation", "0.25"], "val_list.txt"):
        run("split", f"folders:{tmp_path}", "--overwrite", *options)
        for copy, name in ("train.txt", "train_list.txt"), ("val.txt", held_out):
            lines = (tmp_path / copy).read_text("utf-8").splitlines()
            assert lines == (tmp_path / name).read_text("utf-8").splitlines()
            assert {(line[0], *line.split(" ")[1:]) for line in lines} == {("a", "0"), ("猫", "1")}
    (tmp_path / "a").rename(tmp_path / "a b")
    assert "has a space" in run("split", f"folders:{tmp_path}", "--overwrite").stderr
    assert not (tmp_path / "train.txt").exists()


def test_split_again_needs_overwrite_and_leaves_no_old_list(tmp_path):
    class_folders(tmp_path, a=10, b=10)
    run("split", tmp_path, "--validation", "0.25", "--test", "0.2")
    assert {split: len(files) for split, files in contents(tmp_path).items()} == {
        "train": 12, "validation": 4, "test": 4,
    }  # fmt: skip
    assert "--overwrite" in run("split", tmp_path, status=1).stderr
    run("split", f"folders:{tmp_path}", "--overwrite")
    assert list(open_dataset(tmp_path).splits) == ["train", "test"]


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "b\na\n"},
        {"train.txt": "".join(f"{name}/{i}.png {name}\n" for name in "ab" for i in range(10))},
        {"train.txt": "a/0.png 1\nb/0.png 2\n", "val.txt": "a/1.png 1\n", "labels.txt": "a\nb\n"},
    ],
)
def test_older_lists_and_names_give_way_to_what_split_wrote(tmp_path, files):
    expected, _ = prepared(folder_of(class_folders(tmp_path, a=10, b=10), files))
    run("split", tmp_path)
    assert prepared(tmp_path)[0].record.fingerprint == expected.record.fingerprint
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_split_needs_files():
    assert "has none" in run("split", "glyphs", "-D", "copies=1", status=1).stderr


def test_clear_cache_leaves_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))
    download = write(tmp_path / "cache/downloads/set/file", "kept")
    prepared(class_folders(tmp_path / "photos", a=3, b=3))
    run("clear-cache")
    assert [path for path in tmp_path.glob("cache/**/*.*") if path.suffix != ".lock"] == []
    assert download.exists()


def test_the_plugin_api_imports_nothing_heavy():
    code = "import sys, paddlecnn.plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"paddle", "PIL", "pooch", "chardet", "matplotlib"}.intersection(modules)
