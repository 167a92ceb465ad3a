"""Reads and writes training options as a TOML file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from paddlecnn.errors import PaddleCNNError, UsageError, did_you_mean
from paddlecnn.graph.ops import format_shape
from paddlecnn.training.config import OPTION_TYPES, TrainOptions, flag, parse_option

MOST_BYTES = 1 << 20
ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252"
"""TOML is UTF-8, but PowerShell's `>` and some editors on Windows save it in the others."""
RUN_TYPES = {"out": str, "resume": bool}
"""The arguments of `train` that say where a run is, and which a checkpoint does not keep."""
TYPES: dict[str, Any] = OPTION_TYPES | RUN_TYPES
_NAMES = {flag(name): name for name in TYPES}
_BACKSLASHES = "Put a Windows path in single quotes, as in 'C:\\photos'."


def with_config(path: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given arguments that are not None, laid over those of a config file if there is one."""
    arguments = {} if path is None else read_config(Path(path).expanduser())
    for name, value in given.items():
        if name in ("model_options", "data_options") and isinstance(value, Mapping):
            arguments[name] = {**arguments.get(name, {}), **value}
        elif value is not None:
            arguments[name] = value
    return arguments


def read_config(path: Path) -> dict[str, Any]:
    """The file's options, each checked, under the names that `train` takes."""
    arguments = {}
    for key, value in _parse(path).items():
        name = _NAMES.get(flag(key.lstrip("-").lower()))
        try:
            if name is None:
                raise UsageError(_unknown(key, value))
            if name in arguments:
                raise UsageError(f"The option '{name}' is given twice.")
            if any(re.search(r"[\x00-\x1f]", text) for text in _strings(value)):
                raise UsageError(f"In '{key}', a backslash began an escape code. {_BACKSLASHES}")
            arguments[name] = _convert(name, value)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
    return arguments


def format_config(options: TrainOptions, out: str | Path | None) -> str:
    """A file that gives these options again. Those at their defaults are left out."""
    plain = msgspec.to_builtins(options)
    if options.time:
        plain["time"] = f"{options.time:.12g}s"
    if options.input:
        plain["input"] = format_shape(options.input)
    if out:
        plain["out"] = os.fspath(out)
    try:
        return msgspec.toml.encode(plain).decode()
    except (TypeError, UnicodeError) as error:  # None, or a file name that is not Unicode.
        raise UsageError(f"TOML cannot hold one of these options: {error}.") from None


def _parse(path: Path) -> dict[str, Any]:
    import chardet

    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise PaddleCNNError(f"Cannot read the config file {path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise UsageError(f"{path} is over 1 MiB, which is too large for a config file.")
    encoding = chardet.detect(content, include_encodings=ENCODINGS)["encoding"]
    try:
        lines = re.split("\r\n|\r|\n", content.decode(encoding or "utf-8"))
    except UnicodeError:
        raise UsageError(f"{path} is not a text file. Save it as UTF-8.") from None
    try:
        options: dict[str, Any] = msgspec.toml.decode("\n".join([*lines, ""]))
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}.{_syntax_advice(error, lines)}"
        ) from None
    return options


def _syntax_advice(error: Exception, lines: list[str]) -> str:
    number = re.search(r"at line (\d+)", str(error))
    line = lines[int(number[1]) - 1].strip()[:200] if number else ""
    advice = 'Write each option once, as in epochs = 10, mirror = true or time = "5m".'
    if not line:
        return f" {advice}"
    if "\\" in line:
        advice = _BACKSLASHES
    elif re.search("[\u2018\u2019\u201c\u201d\u00a0\u3000\uff1d]", line):
        advice = "Type its quotes, spaces and equals sign again in a plain text editor."
    return f"\n  {line}\n{advice}"


def _unknown(key: str, value: object) -> str:
    if isinstance(value, dict):
        return f"Remove the line [{key}]. The only tables are [model_options] and [data_options]."
    hint = did_you_mean(key, TYPES)
    return f"There is no option '{key}'.{hint} `paddlecnn train --help` lists the options."


def _convert(name: str, value: object) -> object:
    if name in ("model", "data") and isinstance(value, dict):
        raise UsageError(f'Write {name} = "NAME", and put its options under [{name}_options].')
    if name in ("augmentations", "callbacks") and isinstance(value, str):
        value = [value]
    if name == "time":  # A bare 5 may be meant as minutes, so it needs its unit.
        value = str(value)
    elif isinstance(value, str):  # A number in quotes means what it means on the command line.
        with suppress(msgspec.ValidationError):
            value = msgspec.convert(value, TYPES[name], strict=False)
    if name in RUN_TYPES:
        if not isinstance(value, RUN_TYPES[name]):
            raise UsageError(f"{flag(name)} cannot be {value!r}.")
        return value
    return parse_option(name, value)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
