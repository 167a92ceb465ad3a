"""The manual's examples run, and its links and options exist."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import click
import pytest
from huggingface_hub import try_to_load_from_cache
from inference.browsing import browser, page  # noqa: F401
from PIL import Image

from paddlecnn.cli.main import main
from paddlecnn.registry.models import load_model

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(doc, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / doc).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def photo_project(reference, tmp_path, monkeypatch):
    """Twelve cats and twelve dogs, with one dog in the wrong folder, and three new images."""
    weights = load_model("convnext-tiny").info.pretrained
    if not try_to_load_from_cache(weights.repository, weights.file, revision=weights.revision):
        reference(weights.repository)
    monkeypatch.chdir(tmp_path)
    Path("new_photos").mkdir()
    for name in ("cat", "dog"):
        new, *photos = sorted(reference("dogs-vs-cats").rglob(f"{name}.*"))[:13]
        shutil.copy(new, f"new_photos/{name}.jpg")
        Path("photos", name).mkdir(parents=True)
        for number, photo in enumerate(photos):
            shutil.copy(photo, f"photos/{name}/{number}.jpg")
    Path("photos/dog/5.jpg").rename("photos/cat/misplaced.jpg")
    Image.radial_gradient("L").save("new_photos/neither.png")


def accept_the_first_suggestion(page):  # noqa: F811
    page.goto(Path("audit.html").resolve().as_uri())
    first = page.locator(".card").first
    assert "misplaced.jpg" in first.inner_text()
    first.get_by_label("Accept").check()
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(download.value.suggested_filename)


def ask_the_server(arguments, photo):
    command = [sys.executable, "-m", "paddlecnn", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            with urlopen(f"{address}/predict", Path(photo).read_bytes()) as answer:
                return json.load(answer)
        finally:
            server.terminate()


def test_the_walk_through_runs(photo_project, page, run, capsys):  # noqa: F811
    *commands, serve = map(shlex.split, "".join(blocks("docs/photos.md", "sh")).splitlines())
    results = {}
    for _, *arguments in commands:
        results[arguments[0]] = run(*arguments)
        if "audit" in arguments:
            accept_the_first_suggestion(page)

    assert re.search(r"misplaced.jpg\W+dog", Path("corrected-labels.csv").read_text("utf-8"))
    retraining = results["train"].stderr
    assert retraining.index("Found ") < retraining.index("Choosing convnext-tiny")
    assert "are in the cache" in retraining
    assert results["train"].output.count("Cross-validated accuracy") == 1
    assert "first_model" in results["runs"].stdout and "model_dir" in results["runs"].stdout
    assert "95% interval" in results["eval"].stdout
    copies = {file.name: file.parent.name for file in Path("sorted").glob("*/*")}
    assert copies == {"cat.jpg": "cat", "dog.jpg": "dog", "neither.png": "_unsure"}
    written = ["data.png", "mistakes.html", "heat.png", "exported/model.onnx"]
    assert all(Path(name).exists() for name in written)
    assert ask_the_server(serve[1:], "new_photos/dog.jpg")["label"] == "dog"
    (script,) = blocks("docs/photos.md", "python")
    exec(script, {})
    assert capsys.readouterr().out.split() == ["cat", "False"]


@pytest.mark.parametrize("doc", PAGES, ids=lambda doc: doc.name)
def test_links_lead_somewhere(doc):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", doc.read_text("utf-8")):
        linked = doc.parent / target if target else doc
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("doc", PAGES, ids=lambda doc: doc.name)
def test_commands_use_real_options(doc):
    text = doc.read_text("utf-8")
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
