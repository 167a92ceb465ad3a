import json
import sys
from pathlib import Path

import pytest

from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.registry import isolation
from paddlecnn.registry.datasets import find_reader, open_dataset
from paddlecnn.registry.models import load_model

MODEL = '''
    def {name}(net, images, num_classes, *, width: int = 3):
        """A tiny one."""
        x = net.relu(net.conv(images, width, 3))
        return net.linear(net.global_avg_pool(x), num_classes)
'''
READER = '''
    import numpy as np
    from paddlecnn.plugin import dataset_from_arrays
    from paddlecnn.plugin import reader

    @reader(recognises=lambda path: path.suffix == ".scan" or path.is_dir(), version="7")
    def scans(path, *, count: int = 4):
        """Scans in a private format."""
        return dataset_from_arrays((np.zeros((count, 8, 8), "uint8"), np.arange(count) % 2))
'''
FAULTS = {
    "raises": "import a_module_that_is_missing",
    "exits": "import sys; sys.exit('no licence')",
    "crashes": "import os; os.abort()",
    "hangs": "import time; time.sleep(600)",
    "unparsed": "def (",
}


def test_fifty_plugins_are_listed_without_importing_one(install, site, cli):
    for number in range(50):
        source = f"open(__file__ + '.imported', 'w').close()\nm{number} = r{number} = print\n"
        broken = "raise ImportError('broken')" if number == 7 else ""
        install(f"plugin-{number}", source + broken, [f"m{number}"], [f"r{number}"])
    assert "plugins" in cli("--help").stdout
    listed = json.loads(cli("models", "--json").stdout)
    assert {"name": "m7", "distribution": "plugin-7", "description": "About plugin-7."} in listed
    assert sum(row["distribution"].startswith("plugin-") for row in listed) == 50
    assert "r49" in cli("datasets").stdout
    cli("summary", "convnet")
    assert not list(site.glob("*.imported"))
    assert "plugin-7 1.2" in cli("models", "m7", status=1).stderr
    assert [path.name for path in site.glob("*.imported")] == ["plugin_7.py.imported"]


def test_the_list_says_why_each_broken_plugin_is_broken(install, run, monkeypatch):
    monkeypatch.setattr(isolation, "IMPORT_SECONDS", 3)
    files = {name: install(name, source, [name]) for name, source in FAULTS.items()}
    install("works", "print('chatter')\nworks = print", ["works"])
    rows = {row["name"]: row for row in json.loads(run("plugins", "list", "--json").stdout)}
    assert {name for name in [*FAULTS, "works", "vgg13"] if rows[name]["problem"]} == set(FAULTS)
    assert (rows["works"]["distribution"], rows["works"]["version"]) == ("works", "1.2")
    assert f"{files['raises']}, line 1: ModuleNotFoundError" in rows["raises"]["problem"]
    assert f"{files['unparsed']}, line 1: SyntaxError" in rows["unparsed"]["problem"]
    assert "no licence" in rows["exits"]["problem"]
    assert "more than 3 seconds" in rows["hangs"]["problem"]
    assert not set(FAULTS) & set(sys.modules)


@pytest.mark.parametrize(
    ("line", "words"),
    [("return 1 / 0", "ZeroDivisionError"), ("return net.linear(images, 2)", "takes a vector")],
)
def test_an_error_names_the_distribution_and_the_line(line, words, install, run):
    file = install("my-nets", f"def bad(net, images, num_classes):\n    pass\n    {line}", ["bad"])
    message = run("summary", "bad", status=1).stderr
    failed = " failed" if "/" in line else ""
    assert f"of my-nets 1.2{failed} at {file}, line 3" in message
    assert words in message


def test_a_shared_name_is_an_error_only_when_it_is_used(install, run):
    install("rival", MODEL.format(name="convnet"), ["convnet"])
    names = [row["name"] for row in json.loads(run("models", "--json").stdout)]
    assert {"convnet@paddlecnn", "convnet@rival", "vgg13"} <= set(names)
    assert "convnet@paddlecnn or convnet@rival" in run("summary", "convnet", status=1).stderr
    assert load_model("convnet@rival").distribution == "rival 1.2"
    assert "122,570" in run("summary", "convnet@paddlecnn").stdout
    run("summary", "lenet5")


def test_an_unknown_name_gets_the_nearest(run):
    assert "Did you mean 'vgg13'?" in run("summary", "vgg-13", status=1).stderr
    with pytest.raises(PaddleCNNError, match="Did you mean 'cifar10'"):
        find_reader("cifar-10")


def test_a_model_comes_from_a_file(tmp_path, run):
    file = tmp_path / "my net.py"
    file.write_text(MODEL.format(name="tiny").replace("\n    ", "\n"))
    summary = json.loads(run("summary", f"{file}:tiny", "-M", "width=2", "--json").stdout)
    assert summary["parameters"] == (2 * 27 + 2) + (10 * 2 + 10)
    assert load_model(f"{file}:tiny").name == "my net.py:tiny"
    assert "Did you mean 'tiny'?" in run("summary", f"{file}:tinny", status=1).stderr
    assert "FILE.py:FUNCTION" in run("summary", file, status=1).stderr
    assert "no file" in run("summary", tmp_path / "gone.py:tiny", status=1).stderr
    file.write_text("def tiny(net, images, num_classes):\n    return undefined")
    assert f"{file}, line 2: NameError" in run("summary", f"{file}:tiny", status=1).stderr


def test_a_third_partys_reader_is_asked_only_after_the_built_in_ones(install, tmp_path):
    install("clinic", READER, readers=["scans"])
    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / "photos" / name / "1.png").touch()
    assert find_reader(tmp_path / "photos").name == "folders"
    assert "clinic" not in sys.modules
    assert find_reader(f"scans:{tmp_path / 'photos'}").name == "scans"


def test_a_broken_reader_keeps_nobody_from_another(install, tmp_path):
    install("clinic", READER, readers=["scans"])
    install("crashes", FAULTS["crashes"], readers=["crashes"])
    for name in ("a.scan", "a.other"):
        (tmp_path / name).touch()
    dataset = open_dataset(tmp_path / "a.scan", {"count": "6"})
    assert len(dataset.splits["train"]) == 6
    assert (dataset.origin.reader, dataset.origin.options) == ("scans", {"count": 6})
    assert dataset.origin.version == "7 of clinic 1.2"
    with pytest.raises(PaddleCNNError, match=r"(?s)No reader recognises.*'crashes' could not"):
        find_reader(tmp_path / "a.other")


def test_names_and_paths_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PADDLECNN_DATA", str(tmp_path / "store"))
    for folder in ("glyphs", "csv", "store/pets"):
        for name in ("cat", "dog"):
            Path(folder, name).mkdir(parents=True)
            Path(folder, name, "1.png").touch()
    assert find_reader("glyphs").path is None
    for spec, path in [
        ("./glyphs", "glyphs"),
        (Path("glyphs"), "glyphs"),
        ("csv", "csv"),
        ("pets", tmp_path / "store/pets"),
    ]:
        assert (find_reader(spec).name, find_reader(spec).path) == ("folders", Path(path))
    with pytest.raises(UsageError, match="needs a path: give --data folders:PATH"):
        find_reader("folders")
    with pytest.raises(UsageError, match="takes no path"):
        find_reader("glyphs:csv")
    with pytest.raises(PaddleCNNError, match="no file or folder gone for the reader 'csv'"):
        find_reader("csv:gone")
    with pytest.raises(PaddleCNNError, match="Give --data a folder of images"):
        find_reader(load_model("catdognet").info.data)


def test_a_reader_is_described_with_its_options(install, run):
    install("clinic", READER, readers=["scans"])
    text = run("datasets", "scans").stdout
    assert "Scans in a private format." in text
    assert "--data scans:PATH or --data PATH" in text
    assert "count [4] a whole number" in " ".join(text.split())


def test_a_model_file_imports_its_neighbours(tmp_path):
    (tmp_path / "first_neighbour.py").write_text("WIDTH = 3")
    (tmp_path / "late_neighbour.py").write_text("KERNEL = 5")
    (tmp_path / "net.py").write_text(
        "from first_neighbour import WIDTH\n"
        "def net(net, x, classes, *, groups: int = 1):\n"
        "    from late_neighbour import KERNEL\n"
        "    return net.linear(net.flatten(net.conv(x, WIDTH, KERNEL)), classes)\n"
    )
    graph = load_model(f"{tmp_path / 'net.py'}:net", {"groups": "1"}).build((1, 8, 8), 2)
    assert graph.shapes["conv1"] == (3, 4, 4) and str(tmp_path) not in sys.path
