"""`paddlecnn train` and `paddlecnn.train`, as a user meets them."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from training.tiny import MODEL, labelled_images, splits, train_here

import paddlecnn
from paddlecnn.backend.runtime import settings
from paddlecnn.cli import progress
from paddlecnn.cli.main import main
from paddlecnn.store.model_dir import read_model
from paddlecnn.training.events import Progress


@pytest.fixture
def refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status):
        result = CliRunner().invoke(main, ["train", *map(str, arguments)], catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (status, ""), result.output
        return result.stderr

    return run


@pytest.fixture(scope="module")
def trained(cli, tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    options = "--epochs", 8, "--limit", 60, "--mirror-views", "--json"
    result = cli("train", "--model", MODEL, "--data", tiny_data, *options, cwd=folder)
    summary = json.loads(result.stdout)
    return folder / summary["model_dir"], summary, result.stderr


def test_json_is_the_only_result_and_notes_are_plain_lines(trained):
    out, summary, notes = trained
    assert out.parent.name == "runs" and summary["train_seconds"] > 0
    assert summary["test_accuracy"] > 0.8 and summary["mirror_views"]
    assert "Images: 60 train, 27 test." in notes and summary["test_count"] == 27
    assert "Place: " in notes and "Epoch 8: loss" in notes
    assert "\x1b" not in notes and "Warning" not in notes


def test_the_directory_is_whole_and_says_nothing_of_this_machine(trained, tiny_data):
    out = trained[0]
    assert {path.name for path in out.iterdir()} - {"inference.json", "inference.pdmodel"} == {
        "model.json", "weights.safetensors", "inference.pdiparams",
        "metrics.csv", "curves.png", "report.html",
    }  # fmt: skip
    for path in out.iterdir():
        for folder in (out.parent, tiny_data.parent, Path(__file__).parent, sys.prefix):
            assert os.fsencode(folder) not in path.read_bytes()
    assert read_model(out)[0].mirror_views


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_that_paddle_cannot_spell_and_an_option_that_is_a_path(tmp_path):
    def network(net, images, num_classes, *, notes: Path, more: tuple[str, ...]):
        return net.linear(net.flatten(net.max_pool(images, 8)), num_classes)

    out = tmp_path / "模型" / os.fsdecode("模型".encode("gbk"))
    given = {"notes": tmp_path / "a.txt", "more": [str(tmp_path / "b.txt"), "c/d"]}
    result = paddlecnn.train(network, splits(), out=out, epochs=1, model_options=given)
    assert result.model.engine.saved
    assert result.model.record.provenance["model_options"] == {
        "notes": "a.txt",
        "more": ["b.txt", "c/d"],
    }


def test_init_keeps_the_body_and_fits_a_new_head_for_other_classes(trained, tmp_path):
    data = splits(classes=2)
    result = paddlecnn.train(data=data, init=trained[0], out=tmp_path, listener=None)
    before, after = read_model(trained[0])[1], read_model(tmp_path)[1]
    assert after["head.bias"].shape == (2,) and result.test_accuracy > 0.8
    assert all(np.array_equal(before[n], after[n]) for n in after if not n.startswith("head"))


def test_mirrored_views_are_the_mean_of_both(tmp_path):
    images, labels = labelled_images(31, seed=1)
    mirrored = splits() | {"test": (images[..., ::-1].copy(), labels)}
    one, other, both = (
        train_here(tmp_path / name, data, epochs=1, mirror_views=name == "both").test.probabilities
        for name, data in [("one", splits()), ("other", mirrored), ("both", splits())]
    )
    assert np.abs(one - other).max() > 0.01
    np.testing.assert_allclose(both, (one + other) / 2, atol=1e-6)


def test_patience_stops_early_and_keeps_the_best_epoch(tmp_path):
    outcome = train_here(tmp_path, splits(validation=30), epochs=200, patience=2)
    scores = [epoch.validation_accuracy for epoch in outcome.history.epochs]
    assert len(scores) == np.argmax(scores) + 3 < 200
    assert outcome.validation_accuracy == max(scores)
    tested = [epoch.test_accuracy for epoch in outcome.history.epochs]
    assert tested == [*[None] * np.argmax(scores), outcome.test.accuracy, None, None]


@pytest.mark.parametrize("count", [9, 10])
def test_ten_validation_images_calibrate_and_fewer_get_a_caveat(tmp_path, count):
    outcome = train_here(tmp_path, splits(validation=count), epochs=1)
    assert (outcome.temperature == 1) == (count < 10) == ("calibrate" in "".join(outcome.caveats))
    assert outcome.history.epochs[-1].test_accuracy == outcome.test.accuracy


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar(tiny_data, tmp_path):
    ours, theirs = os.openpty()
    command = ["train", "--model", MODEL, "--data", tiny_data, "--out", tmp_path, "--epochs", "5"]
    process = subprocess.Popen(
        [sys.executable, "-m", "paddlecnn", *command],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"},
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises((OSError, EOFError)):  # noqa: PTH123
        while chunk := terminal.read(4096):
            shown += chunk
        raise EOFError
    assert process.communicate()[0].startswith(b"Test accuracy: ")
    for part in ("━", "loss", "accuracy", "images/s", " left"):
        assert part.encode() in shown


def test_a_log_gets_a_line_of_progress_now_and_then(capsys, monkeypatch):
    event = Progress(0.5, 1234.5, 90, epoch=2, loss=0.25, accuracy=0.9)
    with progress.progress_display() as show:
        show(event)
        monkeypatch.setattr(progress, "LINE_SECONDS", -1)
        show(event)
    line = " 50%  epoch 2  loss 0.250  accuracy 90.0%  1,234 images/s  1 min 30 s left\n"
    assert capsys.readouterr().err == line


def test_a_script_needs_no_main_guard_and_is_left_as_it_was(tmp_path):
    (tmp_path / "script.py").write_text("""
import signal, sys
import matplotlib, numpy as np, paddlecnn

def network(net, images, num_classes):
    return net.linear(net.flatten(net.max_pool(images, 8)), num_classes)

print("began")
matplotlib.use("svg")
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, print)
images = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)
result = paddlecnn.train(network, (images, np.arange(40) % 2), epochs=1, out="out")
assert "paddle" not in sys.modules
assert result.model.probabilities(np.zeros((1, 1, 32, 32), np.uint8)).shape == (1, 2)
import paddle
assert paddle.in_dynamic_mode() and matplotlib.get_backend() == "svg"
assert signal.getsignal(signal.SIGINT) is signal.getsignal(signal.SIGTERM) is print
""")
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout.split()) == (0, [b"began"]), result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--resume", "--resume needs --out"),
        ("--epochs 0", "--epochs cannot be 0"),
        ("--lr nan", "--lr cannot be nan"),
        ("--time 5", "as in 90s, 5m or 1h30m"),
        ("--place tpu", "auto, cpu, gpu or gpu:N"),
        ("--init x --pretrained", "Choose one"),
        ("--init x --input 1x8x8", "leave out -M and --input"),
        ("--fine-tune head", "add --pretrained or --init"),
        ("--recipe tutorial --pretrained", "leave out --recipe tutorial"),
        ("--recipe tutorial", "comes from no tutorial"),
        ("--patience 2", "needs a validation split"),
        ("--precision float16 --lowering plain", "always float32"),
        ("--precision float16 --place cpu", "needs a GPU"),
    ],
)
def test_wrong_usage_names_the_option(refused, tiny_data, tmp_path, options, message):
    assert message in refused("--model", MODEL, "--data", tiny_data, *options.split(), status=2)
    assert not any(tmp_path.iterdir())


def test_every_obstacle_is_reported_at_once(refused, monkeypatch):
    monkeypatch.setattr(settings, "find_spec", lambda name: None)
    errors = refused("--model", "vgg31", "--data", "./nowhere", status=1)
    assert "Did you mean 'vgg13'?" in errors and "Found no data called './nowhere'" in errors
    assert "PaddlePaddle is not installed" in errors and "paddlecnn[cpu]" in errors


def test_no_gpu_is_said_with_a_command_that_works(refused, tiny_data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    errors = refused("--model", "convnet", "--data", tiny_data, "--place", "gpu", status=1)
    assert "No usable GPU" in errors
    assert errors.endswith(f"paddlecnn train --model convnet --data {tiny_data} --place cpu\n")


def test_nothing_that_exists_is_overwritten(refused, trained, tiny_data, tmp_path):
    (notes := tmp_path / "mine" / "checkpoint" / "notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    cases = {
        trained[0]: "already holds a model",
        tmp_path / "mine": "not an empty folder",
        notes: "not an empty folder",
        notes / "out": "Cannot write to",
    }
    for out, message in cases.items():
        assert message in refused("--model", MODEL, "--data", tiny_data, "--out", out, status=1)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [notes]
    assert read_model(trained[0]) and notes.read_text() == "mine"


def test_a_mistyped_keyword_gets_a_suggestion():
    with pytest.raises(paddlecnn.PaddleCNNError, match="Did you mean 'epochs'"):
        paddlecnn.train(MODEL, splits(), epoch=3)


def test_each_option_is_a_typed_keyword_and_an_option_of_the_command():
    keywords = inspect.signature(paddlecnn.train).parameters
    options = {option.name for option in main.get_command(None, "train").params}
    assert keywords.keys() - {"listener"} == options - {"as_json", "print_config"}
    assert "Literal['muon', 'adamw', 'sgd']" in str(keywords["optimizer"].annotation)
