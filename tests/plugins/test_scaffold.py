import configparser

import pytest


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("my-nets", "paddlecnn_my_nets"),
        ("class", "paddlecnn_class"),
        ("paddlecnn-x", "paddlecnn_x"),
    ],
)
def test_the_distribution_model_and_reader_share_the_name(name, package, run, tmp_path):
    run("plugins", "new", name, "--out", tmp_path)
    config = configparser.ConfigParser()
    config.read(tmp_path / "setup.cfg")
    assert config["metadata"]["name"] == name
    for entry in config["options.entry_points"].values():
        assert entry.strip().startswith(f"{name} = {package}.")
    for file in tmp_path.rglob("*.py"):
        compile(file.read_text(), file, "exec")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("../up", "cannot name a distribution"),
        ("two words", "cannot name a distribution"),
        ("vgg13", "already a model 'vgg13' of paddlecnn"),
        ("numpy", "would replace the installed package"),
    ],
)
def test_a_name_that_would_do_harm_is_refused(name, words, run, tmp_path):
    assert words in run("plugins", "new", name, "--out", tmp_path / "new", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(run, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "not empty" in run("plugins", "new", "nets", "--out", tmp_path, status=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
