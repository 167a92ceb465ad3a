"""A plugin's options are its keyword-only parameters, typed and checked by its signature."""

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from paddlecnn.errors import UsageError, did_you_mean

REQUIRED = inspect.Parameter.empty
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_SPELLINGS = {"yes": True, "on": True, "no": False, "off": False}


@dataclass(frozen=True)
class Option:
    """One keyword-only parameter. Its help is the text in `Annotated[int, "..."]`, if any."""

    name: str
    type: Any
    default: Any
    help: str

    @property
    def takes(self) -> str:
        return _in_words(self.type)

    def convert(self, value: object) -> Any:
        """The value, from the command line's text or from Python, in the option's type."""
        if isinstance(value, str):
            value = _from_text(value, self.type)
        return msgspec.convert(plain(value), self.type, strict=False, dec_hook=_make_path)


def description(function: Callable[..., object]) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]


def options_of(function: Callable[..., object]) -> dict[str, Option]:
    signature = inspect.signature(function)
    keywords = [p for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
    # Only the options' hints are evaluated: the others may name types that are not imported yet.
    annotations = {p.name: p.annotation for p in keywords if p.annotation is not p.empty}
    source = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    hints = get_type_hints(
        types.SimpleNamespace(__annotations__=annotations),
        getattr(inspect.unwrap(source), "__globals__", {}),
        include_extras=True,
    )
    options = {}
    for keyword in keywords:
        unannotated = Any if keyword.default in (None, REQUIRED) else type(keyword.default)
        hint = hints.get(keyword.name, unannotated)
        kind, *extras = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        text = next((extra for extra in extras if isinstance(extra, str)), "")
        options[keyword.name] = Option(keyword.name, kind, keyword.default, text)
    return options


def checked(
    options: Mapping[str, Option], given: Mapping[str, object], owner: str
) -> dict[str, Any]:
    """The given values in their options' types. `owner` is for messages: "model 'tiny'"."""
    values = {}
    for key, value in given.items():
        option = options.get(key.replace("-", "_"))
        if option is None:
            known = f"Its options are {', '.join(options)}." if options else "It takes none."
            hint = did_you_mean(key, options)
            raise UsageError(f"The {owner} has no option '{key}'.{hint} {known}")
        try:
            values[option.name] = option.convert(value)
        except (msgspec.ValidationError, TypeError):
            raise UsageError(
                f"Option '{key}' of the {owner} takes {option.takes}, not {value!r}."
            ) from None
    for name, option in options.items():
        if option.default is REQUIRED and name not in values:
            raise UsageError(f"The {owner} needs its option '{name}', which takes {option.takes}.")
    return values


def plain(value: object) -> Any:
    """The value as JSON would give it back."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_path_or_number))


def _path_or_number(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else Path(value).as_posix()


def _make_path(kind: type, value: Any) -> Path:
    if not issubclass(kind, Path):
        raise TypeError
    return Path(value).expanduser()


def _choices(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def _is_sequence(kind: Any) -> bool:
    return (get_origin(kind) or kind) in (tuple, list, Sequence)


def _from_text(text: str, kind: Any) -> object:
    """Undo the command line's spellings; msgspec then reads the numbers."""
    choices, word = _choices(kind), text.strip().lower()
    if type(None) in choices and word == "none":
        return None
    if bool in choices and word in _SPELLINGS:
        return _SPELLINGS[word]
    if any(map(_is_sequence, choices)):
        return [part.strip() for part in text.strip("()[] ").split(",") if part.strip()]
    if float in choices and word.startswith("."):
        return f"0{word}"
    return text


def _in_words(kind: Any) -> str:
    if len(choices := _choices(kind)) > 1:
        return ", or ".join(map(_in_words, choices))
    if get_origin(kind) is Literal:
        return " | ".join(map(str, get_args(kind)))
    if _is_sequence(kind):
        items = get_args(kind) or (Any, ...)
        exact = get_origin(kind) is tuple and ... not in items
        length = f" of {len(items)}" if exact else ""
        return f"a comma-separated list{length}, each {_in_words(items[0])}"
    other = {Path: "a path", type(None): "none", Any: "any value"}
    return _WORDS.get(kind) or other.get(kind) or str(getattr(kind, "__name__", kind))
