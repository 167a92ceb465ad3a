"""Reading a pickle of plain data and arrays without `pickle`, so that nothing in it can run.

A restricted `pickle.Unpickler` still hands a stranger's state to NumPy and allocates whatever
the file asks for. Here a class is only a name, and arrays are made from checked bytes.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_STEPS = 1_000_000  # CIFAR-100's training file takes about a quarter of this.
_LONGEST_NAME = 500

_LITERALS = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|BYTES|BYTEARRAY|UNICODE)\d?")
_LITERAL_OPS = {op.name for op in pickletools.opcodes if _LITERALS.fullmatch(op.name)}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_CALLS = re.compile(
    r"numpy (ndarray|dtype)|_codecs encode"
    r"|numpy\._?core\.(multiarray (_reconstruct|scalar)|numeric _frombuffer)"
)


@dataclass
class _Call:
    """A call that the pickle asks for, written down instead of made."""

    name: str
    arguments: Any
    state: Any = None


def load_dict(content: bytes, *keys: str) -> dict[str, Any]:
    """These keys of a pickled dict of arrays and lists. Raises ValueError for anything else."""
    try:
        return {key: _value(value) for key, value in _run(content).items() if key in keys}
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("it is not a pickled dict of arrays and lists") from error


def _run(content: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        items, stack[start:] = stack[start:], []
        return items

    for step, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if step > MAX_STEPS:
            raise ValueError(f"it has more than the limit of {MAX_STEPS:,} pickle steps")
        match op := opcode.name:
            case _ if op in _LITERAL_OPS:
                stack.append(argument)
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if op == "MEMOIZE" else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if op in _CONSTANTS:
                stack.append(_CONSTANTS[op])
            case "MARK":
                marks.append(len(stack))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if op == "EMPTY_LIST" else {})
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(None if op == "TUPLE" else int(op[-1]))))
            case "APPEND" | "APPENDS":
                items = pop(1 if op == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop(2 if op == "SETITEM" else None)
                stack[-1].update(zip(map(text, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = text(argument) if op == "GLOBAL" else " ".join(map(text, pop(2)))
                if not _CALLS.fullmatch(name):
                    raise ValueError(f"it asks for {name[:80]!r}, and only arrays are admitted")
                stack.append(name.split()[1])
            case "REDUCE":
                stack.append(_Call(*pop(2)))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _ if op not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
                raise ValueError(f"it uses the pickle step {op}, and only arrays are admitted")
    return stack.pop()


def text(value: Any) -> str:
    """A string, however the Python that wrote it stored one."""
    name = value if isinstance(value, str) else _bytes(value).decode()
    if len(name) > _LONGEST_NAME:  # A pickle can repeat one string a million times at no cost.
        raise ValueError(f"it has a name of over {_LONGEST_NAME} characters")
    return name


def _bytes(value: Any) -> bytes:
    if isinstance(value, _Call) and value.name == "encode":
        value = value.arguments[0]
    if isinstance(value, str):
        return value.encode("latin-1")  # Undoes how pickletools shows Python 2's strings.
    if not isinstance(value, bytes | bytearray):
        raise ValueError("it has something else where a string belongs")
    return bytes(value)


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_array(item) if _is_call(item, "scalar") else item for item in value]
    return _array(value) if _is_call(value, "_reconstruct", "_frombuffer") else value


def _is_call(value: Any, *names: str) -> bool:
    return isinstance(value, _Call) and value.name in names


def _array(call: _Call) -> Any:
    if call.name == "_reconstruct":
        _, shape, kind, fortran, data = call.state
    elif call.name == "_frombuffer":
        data, kind, shape, order = call.arguments
        fortran = order == "F"
    else:
        (kind, data), shape, fortran = call.arguments, (), False
    code = text(kind.state[1]) + text(kind.arguments[0])
    if not re.fullmatch("[<>|][iu][1248]", code):
        raise ValueError(f"it has an array of {code[:20]!r}, and only whole numbers are admitted")
    return np.frombuffer(_bytes(data), code).reshape(shape, order="F" if fortran else "C")
