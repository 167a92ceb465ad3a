import pytest
from training.tiny import splits, train_here

from paddlecnn.training.config import OPTION_TYPES, flag
from paddlecnn.training.config_file import read_config
from paddlecnn.training.events import Stopped

TEXT = """# Our usual run
model = "speednet"
data = '照片/猫和狗'
batch-size = 32
time = "1m30s"
input = "3x32x32"

[model_options]
size = "tiny"
"""
MEANING = {
    "model": "speednet",
    "data": "照片/猫和狗",
    "batch_size": 32,
    "time": 90,
    "input": (3, 32, 32),
    "model_options": {"size": "tiny"},
}
EVERY_OPTION = {
    "model": "a.py:net", "data": 'C:\\new "猫"', "model_options": "widths=1,2",
    "data_options": "label=a b", "input": "1x8x9", "fit": "pad", "limit": 5, "validation": 0,
    "epochs": 3, "time": "1h0.5s", "patience": 2, "batch_size": 4, "optimizer": "sgd", "lr": 1e-7,
    "weight_decay": 0, "label_smoothing": 0.1, "augment": "none", "crop": 1, "rotate": 5,
    "colour": 0.1, "mixup": 0.2, "augmentations": "own/a.py:f:x=1", "callbacks": "log", "seed": 7,
    "pretrained": "w.safetensors", "fine_tune": "all", "place": "gpu:1", "threads": 2,
    "lowering": "plain", "precision": "float32", "out": "dir",
}  # fmt: skip


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "run.toml").write_bytes(text.encode(encoding))
        return tmp_path / "run.toml"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_means_the_same_however_it_was_saved(encoding, line_end, file):
    assert read_config(file(TEXT.replace("\n", line_end), encoding)) == MEANING


def test_the_command_lines_spellings_work(file):
    text = '--Epochs = "10"\nmirror = "false"\ncallback = "log"\ninput = [1, 8, 8]\nresume = true'
    expected = {"epochs": 10, "mirror": False, "callbacks": ("log",), "input": (1, 8, 8)}
    assert read_config(file(text)) == expected | {"resume": True}


def test_a_printed_config_gives_the_same_options(run, file):
    flags = [f"{flag(name)}={value}" for name, value in EVERY_OPTION.items()]
    switches = "--no-mirror", "--flip-vertical", "--balance", "--mirror-views", "--verbose"
    printed = run("train", *flags, *switches, "--print-config").stdout
    options = read_config(file(printed))
    assert options.keys() - {"out"} <= OPTION_TYPES.keys() and len(options) == len(flags) + 5
    assert (options["data"], options["time"], options["lr"]) == ('C:\\new "猫"', 3600.5, 1e-7)
    assert (options["mirror"], options["augmentations"]) == (False, ("own/a.py:f:x=1",))
    assert run("train", "--config", file(printed), "--print-config").stdout == printed


def test_the_command_line_wins(run, file):
    given = "--batch-size", 8, "-M", "widths=4", "--no-mirror", "--seed", 0
    config = file(f"mirror = true\nseed = 5\n{TEXT}")
    printed = run("train", "--config", config, *given, "--print-config").stdout
    changed = {"batch_size": 8, "mirror": False, "model_options": {"size": "tiny", "widths": "4"}}
    assert read_config(file(printed)) == MEANING | changed


def test_an_unfinished_run_prints_the_options_that_it_began_with(run, file, tmp_path):
    with pytest.raises(Stopped):
        train_here(tmp_path / "out", splits(), stop_after=1, epochs=7, rotate=10)
    printed = run("train", "--resume", "--out", tmp_path / "out", "--print-config").stdout
    assert read_config(file(printed)).items() >= {"epochs": 7, "rotate": 10}.items()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epoch = 3", "no option 'epoch'. Did you mean 'epochs'?"),
        ("epochs = 0", "--epochs cannot be 0"),
        ("epochs = 2.5", "--epochs cannot be 2.5"),
        ("lr = nan", "--lr cannot be nan"),
        ("time = 5", "with its unit"),
        ("out = 2024-01-02", "--out cannot be"),
        ("batch_size = 2\nbatch-size = 3", "given twice"),
        ("seed = 1\nmirror = True", "mirror = True\nWrite each option once"),
        ("model = speednet", "line 1"),
        ("model = \u201cspeednet\u201d", "plain text editor"),
        ('data = "C:\\Users\\me"', "single quotes"),
        ('data = "D:\\train"', "single quotes"),
        ("[train]\nepochs = 3", "Remove the line [train]"),
        ("[model]\nsize = 'tiny'", "under [model_options]"),
        ("[model_options]\nsize = 'tiny'\nepochs = 3", "no option 'epochs'"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**20 + "\n", "over 1 MiB"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_mistake_is_named(text, words, run, file, tmp_path):
    command = "train", "--model", "speednet", "--out", tmp_path / "out", "--config", file(text)
    assert words in run(*command, status=2).stderr


def test_a_missing_file_is_named(run, tmp_path):
    assert "Cannot read the config file" in run("train", "--config", tmp_path, status=1).stderr
