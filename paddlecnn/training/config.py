"""The training options. Each is declared here once, for the command line and for `train()`."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from paddlecnn.backend.runtime.devices import check_place_name
from paddlecnn.choices import Fit
from paddlecnn.errors import UsageError, did_you_mean

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Side = Annotated[int, msgspec.Meta(ge=1, le=9999)]

CHANGEABLE_OPTIONS = {
    "place", "processes", "threads", "lowering", "precision", "callbacks", "verbose",
}  # fmt: skip
"""These do not say what a run computes, so a resumed run may change them."""


class Help(NamedTuple):
    text: str
    default: str = ""
    metavar: str | None = None


# fmt: off
class TrainOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves a choice to the recipe."""

    model: Annotated[str | None, Help(
        "A name from `paddlecnn models`, or FILE.py:FUNCTION.", "chosen to suit the data",
        "NAME")] = None
    data: Annotated[str | None, Help(
        "A folder or file of images, a name from `paddlecnn datasets`, or NAME:PATH.",
        "the model's own", "DATA")] = None
    model_options: Annotated[dict[str, Any], Help(
        "An option of the model. `paddlecnn models NAME` lists them.", metavar="NAME=VALUE")] = {}
    data_options: Annotated[dict[str, Any], Help(
        "An option of the reader. `paddlecnn datasets NAME` lists them.", "", "NAME=VALUE")] = {}
    multi_label: Annotated[bool | None, Help(
        "Whether an image may have several labels, or none.", "as the data shows")] = None
    input: Annotated[tuple[Side, Side, Side] | None, Help(
        "The size that the network sees.", metavar="CxHxW")] = None
    fit: Annotated[Fit | None, Help("How an image takes the network's shape.", "stretch")] = None
    limit: Annotated[Annotated[int, msgspec.Meta(ge=2)] | None, Help(
        "Train on N images. The other splits shrink too.", metavar="N")] = None
    validation: Annotated[Share | None, Help(
        "The share of the images to set aside for validation, or 0.",
        "about a tenth, or 0 with pretrained weights", "SHARE")] = None

    recipe: Annotated[Literal["auto", "tutorial"], Help(
        "Choose settings that suit the data, or use those of the network's tutorial.",
        "auto")] = "auto"
    epochs: Annotated[Count | None, Help("Passes over the training images.")] = None
    time: Annotated[Positive | None, Help("Fit the whole run into this time.", metavar="5m")] = None
    patience: Annotated[Count | None, Help(
        "Stop after N epochs with no better validation.", metavar="N")] = None
    batch_size: Annotated[Count | None, Help("Images in each step.")] = None
    optimizer: Annotated[Literal["muon", "adamw", "sgd"] | None, Help(
        "With muon, AdamW still trains some of the weights.")] = None
    lr: Annotated[Positive | None, Help(
        "The peak learning rate. The other layers' rates change in proportion.")] = None
    weight_decay: Annotated[Annotated[float, msgspec.Meta(ge=0, le=100)] | None, Help(
        "For the weights that AdamW or SGD train.", "0.01 for AdamW, 0 for SGD")] = None
    label_smoothing: Annotated[Share | None, Help(
        "Spread this share of each label over all classes.", metavar="SHARE")] = None
    augment: Annotated[Literal["none", "light", "strong"] | None, Help(
        "How much to vary the images.")] = None
    mirror: Annotated[bool | None, Help(
        "Whether an image keeps its label when it is flipped left to right.",
        "only if the reader says so")] = None
    flip_vertical: Annotated[bool | None, Help("Turn half of the images upside down.")] = None
    crop: Annotated[Annotated[float, msgspec.Meta(gt=0, le=1)] | None, Help(
        "Zoom in on a random part that has at least this share of the area.",
        "0.8 for fine-tuning, else 1", "SHARE")] = None
    rotate: Annotated[Annotated[float, msgspec.Meta(ge=0, le=180)] | None, Help(
        "Rotate each image by up to this angle.", metavar="DEGREES")] = None
    colour: Annotated[Share | None, Help(
        "Change brightness, contrast and saturation by up to this share.", metavar="SHARE")] = None
    mixup: Annotated[Annotated[float, msgspec.Meta(ge=0, le=100)] | None, Help(
        "Blend pairs of images and their labels. 0.2 is usual.", metavar="ALPHA")] = None
    augmentations: Annotated[tuple[str, ...], Help(
        "Add an augmentation plugin, or FILE.py:FUNCTION. It can be repeated.",
        metavar="NAME[:OPTION=VALUE,...]")] = ()
    balance: Annotated[bool | None, Help(
        "Draw each class equally often.", "if they are unbalanced")] = None
    mirror_views: Annotated[bool, Help("Test and predict with each flipped image as well.")] = False
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32), Help("Sets every random draw.", "0")] = 0

    pretrained: Annotated[bool | str, Help(
        "Start from ImageNet weights, or from a .safetensors file.", metavar="[FILE]")] = False
    init: Annotated[str | None, Help("Start from a model of your own.", metavar="MODEL_DIR")] = None
    fine_tune: Annotated[Literal["auto", "head", "last", "all"] | None, Help(
        "Which layers of a pretrained or --init model to train.",
        "the head, and then more while that helps")] = None

    place: Annotated[str, Help("Where to run.", "auto", "auto|cpu|gpu|gpu:N")] = "auto"
    processes: Annotated[int, msgspec.Meta(ge=1, le=64), Help(
        "Divide each batch among N GPUs, or N CPU processes.", metavar="N")] = 1
    threads: Annotated[Annotated[int, msgspec.Meta(ge=1, le=1024)] | None, Help(
        "CPU threads.", "one for each core")] = None
    lowering: Annotated[Literal["tuned", "plain"], Help(
        "tuned is faster, and plain uses Paddle's standard layers.", "tuned")] = "tuned"
    precision: Annotated[Literal["auto", "float32", "float16", "bfloat16"], Help(
        "The precision of the training steps: float16 for a GPU, or bfloat16 for a CPU.",
        "float16 on a card with tensor cores, else float32")] = "auto"
    callbacks: Annotated[tuple[str, ...], Help(
        "Add a callback plugin, or FILE.py:CLASS. It can be repeated.",
        metavar="NAME[:OPTION=VALUE,...]")] = ()
    verbose: Annotated[bool, Help("Show Paddle's own log lines.")] = False
    # fmt: on

    @property
    def weights_file(self) -> Path | None:
        return Path(self.pretrained) if isinstance(self.pretrained, str) else None


OPTION_TYPES = {field.name: field.type for field in msgspec.structs.fields(TrainOptions)}


def flag(name: str) -> str:
    """An option that holds several values takes one at a time, so its flag is singular."""
    return "--" + re.sub("(option|augmentation|callback)s$", r"\1", name.replace("_", "-"))


def parse_options(given: Mapping[str, Any], base: TrainOptions | None = None) -> TrainOptions:
    """Check the given options, and lay them over `base` or over the defaults."""
    values = {name: parse_option(name, value) for name, value in given.items()}
    options = msgspec.structs.replace(base or TrainOptions(), **values)
    _check_together(options)
    return options


def parse_option(name: str, value: object) -> Any:
    if name not in OPTION_TYPES:
        raise UsageError(f"There is no option '{name}'.{did_you_mean(name, OPTION_TYPES)}")
    if name == "time" and isinstance(value, str):
        value = _seconds(value)
    if name == "input" and isinstance(value, str):
        value = parse_shape(value)
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), OPTION_TYPES[name])
    except (msgspec.ValidationError, TypeError) as error:
        raise UsageError(f"{flag(name)} cannot be {value!r}. {error}.") from None


def parse_shape(text: str) -> tuple[int, int, int]:
    match = re.fullmatch(r"([13])[x×*,]([1-9]\d{0,3})[x×*,]([1-9]\d{0,3})", text.strip().lower())
    if not match:
        raise UsageError(f"--input {text!r} is not 1 or 3 channels x height x width, like 3x32x32.")
    return int(match[1]), int(match[2]), int(match[3])


def _plain(value: Any) -> object:
    """A NumPy number or a path. Anything else is a TypeError."""
    return value.item() if hasattr(value, "item") else os.fspath(value)


def _seconds(text: str) -> float:
    part = r"\s*(\d+(?:\.\d+)?)\s*([hms])[a-z]*"
    if not re.fullmatch(f"({part})+", text := text.strip().lower()):
        raise UsageError(f"--time is a length with its unit, as in 90s, 5m or 1h30m, not '{text}'.")
    return sum(float(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in re.findall(part, text))


def _check_together(options: TrainOptions) -> None:
    check_place_name(options.place)
    if options.processes > 1 and sys.platform != "linux":
        raise UsageError("--processes needs Linux, where Paddle has gloo and NCCL.")
    if options.precision.endswith("float16") and options.lowering == "plain":
        raise UsageError(
            f"--lowering plain is always float32, so leave out --precision {options.precision}."
        )
    if options.input and options.input[0] not in (1, 3):
        raise UsageError(f"--input must have 1 or 3 channels, not {options.input[0]}.")
    if options.init and options.pretrained:
        raise UsageError("--init and --pretrained both give the initial weights. Choose one.")
    if options.init and (options.model_options or options.input):
        raise UsageError("--init keeps that model's network, so leave out -M and --input.")
    if options.recipe == "tutorial" and (options.init or options.pretrained):
        raise UsageError("The tutorials train from scratch, so leave out --recipe tutorial.")
