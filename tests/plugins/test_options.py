from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest

from paddlecnn.errors import UsageError
from paddlecnn.registry.models import load_model


def everything(
    net: NotImportedYet,  # noqa: F821
    images,
    num_classes,
    *,
    width: Annotated[int, "filters"] = 8,
    drop_rate: float = 0.0,
    bias: bool = True,
    size: Literal["small", "large"] = "small",
    kernel: Literal[3, 5] = 3,
    widths: tuple[int, ...] = (),
    pair: tuple[int, int] = (1, 1),
    depth: int | None = None,
    title: str = "",
    table: Path | None = None,
    unannotated=2,
):
    """Takes one of each."""


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("width", "32", 32),
        ("width", np.int64(32), 32),
        ("drop-rate", ".5", 0.5),
        ("drop_rate", "1e-3", 0.001),
        ("drop_rate", 1, 1.0),
        ("bias", "False", False),
        ("bias", "no", False),
        ("bias", "1", True),
        ("size", "large", "large"),
        ("kernel", "5", 5),
        ("widths", "8,16, 32", (8, 16, 32)),
        ("widths", "[8]", (8,)),
        ("widths", [8, 16], (8, 16)),
        ("pair", "2,3", (2, 3)),
        ("depth", "none", None),
        ("depth", "4", 4),
        ("title", "007", "007"),
        ("title", "none", "none"),
        ("table", "a/b.csv", Path("a/b.csv")),
        ("unannotated", "3", 3),
    ],
)
def test_a_value_arrives_in_the_signatures_type(name, given, value):
    model = load_model(everything, {name: given})
    arrived = model.arguments[name.replace("-", "_")]
    assert (arrived, type(arrived)) == (value, type(value))
    recorded = json.loads(json.dumps(model.options))
    assert load_model(everything, recorded).arguments == model.arguments


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("widht", "8", "Did you mean 'width'"),
        ("width", "wide", "takes a whole number, not 'wide'"),
        ("width", "1.5", "takes a whole number"),
        ("width", object(), "takes a whole number"),
        ("bias", "perhaps", "takes true or false"),
        ("size", "huge", r"takes small \| large"),
        ("pair", "1,2,3", "list of 2, each a whole number"),
    ],
)
def test_a_wrong_option_is_a_usage_error(name, given, words):
    with pytest.raises(UsageError, match=words):
        load_model(everything, {name: given})


def test_an_option_without_a_default_must_be_given():
    with pytest.raises(UsageError, match="needs its option 'width'"):
        load_model(lambda net, images, num_classes, *, width: None)


def test_the_command_line_shows_and_checks_options(run):
    size = json.loads(run("models", "speednet", "--json").stdout)["options"][0]
    assert (size["name"], size["default"], size["takes"]) == (
        "size",
        "small",
        "micro | tiny | small | large",
    )
    assert size["help"] in run("models", "speednet").stdout
    assert "It takes none" in run("summary", "convnet", "-M", "size=1", status=2).stderr
