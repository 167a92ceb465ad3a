"""The manual's examples run, and its links and options exist."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from paddlecnn.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_walk_through_runs(reference, run, tmp_path, monkeypatch):
    reference("timm/mobilenetv3_small_100.lamb_in1k")
    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number, photo in enumerate(sorted(reference("dogs-vs-cats").rglob(f"{name}.*"))[:20]):
            shutil.copy(photo, tmp_path / "photos" / name / f"{number}.jpg")
    monkeypatch.chdir(tmp_path)
    lines = "".join(blocks("docs/photos.md", "sh")).splitlines()
    outputs = {line.split()[1]: run(*shlex.split(line)[1:]).stdout for line in lines}
    assert "cat" in outputs["infer"].replace("photos/cat", "").split()[:3]
    written = ["data.png", "mistakes.html", "heat.png", "exported/model.onnx"]
    assert all(Path(name).exists() for name in written)
    (script,) = blocks("docs/photos.md", "python")
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.split()[-1:] == ["cat"], printed.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_real_options(page):
    text = page.read_text("utf-8")
    for line in re.findall(r"(?:^ *|`|\$ )paddlecnn ([a-z][^`\n#]*--[^`\n#]*)", text, re.MULTILINE):
        command, words = main, line.split()
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line


def test_every_option_of_train_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    options = main.get_command(click.Context(main), "train").params
    assert [o.name for o in options if not any(f"`{name}" in text for name in o.opts)] == []


def test_completion_offers_plugin_names(cli):
    asking = {"_PADDLECNN_COMPLETE": "bash_complete", "COMP_CWORD": "3"}
    for words, name in ("--model vg", "vgg13"), ("--data cif", "cifar10"):
        assert (
            f"plain,{name}" in cli(env=asking | {"COMP_WORDS": f"paddlecnn train {words}"}).stdout
        )
