"""What a user may ask of a run. None leaves the choice to the recipe."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from paddlecnn.backend.runtime.devices import check_place_name
from paddlecnn.data.images.decoding import Side
from paddlecnn.errors import UsageError, did_you_mean

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]

MACHINE_OPTIONS = ("place", "processes", "threads", "lowering", "precision", "verbose")
"""These say where a run happens and not what it computes, so a resumed run may change them."""


class TrainOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The keywords of `paddlecnn.train`; `paddlecnn train --help` describes each."""

    model: str | None = None
    data: str | None = None
    model_options: dict[str, Any] = {}
    data_options: dict[str, Any] = {}
    input: tuple[Side, Side, Side] | None = None
    fit: Literal["stretch", "pad", "crop"] | None = None
    limit: Annotated[int, msgspec.Meta(ge=2)] | None = None
    validation: Share | None = None

    recipe: Literal["auto", "tutorial"] = "auto"
    epochs: Count | None = None
    time: Positive | None = None
    patience: Count | None = None
    batch_size: Count | None = None
    optimizer: Literal["muon", "adamw", "sgd"] | None = None
    lr: Positive | None = None
    label_smoothing: Share | None = None
    augment: Literal["none", "light", "strong"] | None = None
    mirror: bool | None = None
    balance: bool | None = None
    mirror_views: bool = False
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0

    pretrained: bool | str = False
    init: str | None = None
    fine_tune: Literal["auto", "head", "all"] | None = None

    place: str = "auto"
    processes: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    threads: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    lowering: Literal["tuned", "plain"] = "tuned"
    precision: Literal["auto", "float32", "float16"] = "auto"
    verbose: bool = False

    @property
    def weights_file(self) -> Path | None:
        return Path(self.pretrained) if isinstance(self.pretrained, str) else None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-").replace("-options", "-option")


def parse_options(given: Mapping[str, Any], base: TrainOptions | None = None) -> TrainOptions:
    """Check the given options, and lay them over `base` or over the defaults."""
    types = {field.name: field.type for field in msgspec.structs.fields(TrainOptions)}
    values = {}
    for name, value in given.items():
        if name not in types:
            raise UsageError(f"There is no option '{name}'.{did_you_mean(name, types)}")
        if name == "time" and isinstance(value, str):
            value = _seconds(value)
        try:
            values[name] = msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), types[name])
        except (msgspec.ValidationError, TypeError) as error:
            raise UsageError(f"{flag(name)} cannot be {value!r}. {error}.") from None
    options = msgspec.structs.replace(base or TrainOptions(), **values)
    _check_together(options)
    return options


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value)  # type: ignore[call-overload]  # Anything else is a TypeError.


def _seconds(text: str) -> float:
    part = r"\s*(\d+(?:\.\d+)?)\s*([hms])[a-z]*"
    if not re.fullmatch(f"({part})+", text := text.strip().lower()):
        raise UsageError(f"--time is a length with its unit, as in 90s, 5m or 1h30m, not '{text}'.")
    return sum(float(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in re.findall(part, text))


def _check_together(options: TrainOptions) -> None:
    check_place_name(options.place)
    if options.processes > 1 and sys.platform != "linux":
        raise UsageError("--processes needs Linux, where Paddle has gloo and NCCL.")
    if options.precision == "float16" and options.lowering == "plain":
        raise UsageError("--lowering plain is always float32, so leave out --precision float16.")
    if options.input and options.input[0] not in (1, 3):
        raise UsageError(f"--input must have 1 or 3 channels, not {options.input[0]}.")
    if options.init and options.pretrained:
        raise UsageError("--init and --pretrained both give the first weights. Choose one.")
    if options.init and (options.model_options or options.input):
        raise UsageError("--init keeps that model's network, so leave out -M and --input.")
    if options.fine_tune and not (options.init or options.pretrained):
        raise UsageError("--fine-tune needs weights to start from: add --pretrained or --init.")
    if options.recipe == "tutorial" and (options.init or options.pretrained):
        raise UsageError("The tutorials train from scratch, so leave out --recipe tutorial.")
