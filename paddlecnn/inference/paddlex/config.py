"""Reads an export's inference.yml. It is a stranger's data, so nothing in it is evaluated."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
import yaml
from numpy.typing import NDArray

from paddlecnn.data.images.decoding import Side
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.paddlex.resizing import FILTERS, ResizeAndCrop

MAX_FILE_BYTES = 2 << 20
MAX_SIDE = 9999

Size = int | tuple[int, int]
"""The side of a square; or the width and height. With a bound on the `int`, msgspec crashes."""
Step = TypeVar("Step")
Positive = Annotated[float, msgspec.Meta(gt=0)]

_STEPS = ("DecodeImage", "ResizeImage", "CropImage", "NormalizeImage", "ToCHWImage")
_NEEDED_STEPS = ("ResizeImage", "NormalizeImage", "ToCHWImage")
_PADDLEX_FILTER_NAMES = {"linear": "bilinear", "lanczos4": "lanczos"}
_POSTPROCESSING = ("Topk", "main_indicator", "SavePreLabel")
"""The keys that leave the probabilities and their meaning as they are."""


class _Decode(msgspec.Struct, forbid_unknown_fields=True):
    to_rgb: bool = True
    to_np: bool = True
    channel_first: bool = False
    backend: str = "cv2"


class _Resize(msgspec.Struct, forbid_unknown_fields=True):
    size: Size | None = None
    resize_short: Side | None = None
    interpolation: str | None = None
    backend: Literal["cv2", "pil", "CV2", "PIL"] = "cv2"
    return_numpy: bool = True


class _Crop(msgspec.Struct, forbid_unknown_fields=True):
    size: Size = 224


class _Normalize(msgspec.Struct, forbid_unknown_fields=True):
    scale: float | Annotated[str, msgspec.Meta(max_length=50)] = 1 / 255
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)
    order: str = ""
    channel_num: Literal[3] = 3


class _Topk(msgspec.Struct):
    label_list: list[str | int | float] | None = None
    class_id_map_file: str | None = None
    delimiter: str = " "


class _PreProcess(msgspec.Struct):
    transform_ops: list[dict[str, Any]]


class _File(msgspec.Struct, rename="pascal"):
    pre_process: _PreProcess
    post_process: dict[str, Any] = {}


@dataclass(frozen=True)
class ExportConfig:
    preprocessing: ResizeAndCrop
    scale: NDArray[np.float32]
    shift: NDArray[np.float32]
    """The program's input is `pixels * scale + shift`, for CHW pixels in 0..255."""
    labels: list[str]
    """Empty if the export names no classes."""


def read_config(path: Path) -> ExportConfig:
    try:
        file = msgspec.convert(yaml.safe_load(_read_text(path)), _File)
        steps = _checked_steps(file.pre_process.transform_ops)
        if unknown := [key for key in file.post_process if key not in _POSTPROCESSING]:
            raise ValueError(f"its postprocessing is {unknown[0]}, and paddlecnn knows only Topk")
        normalize = _parse(steps, "NormalizeImage", _Normalize)
        mean, std = np.array([normalize.mean, normalize.std], np.float32)[..., None, None]
        return ExportConfig(
            _preprocessing(steps),
            scale=np.float32(_number(normalize.scale)) / std,
            shift=-mean / std,
            labels=_labels(_parse(file.post_process, "Topk", _Topk), path.parent),
        )
    except (msgspec.ValidationError, yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error)[:400].split()).rstrip(".")
        raise PaddleCNNError(
            f"The PaddleX or PaddleClas export that {path} describes cannot be used: {reason}. "
            "Run it with the tool that wrote it."
        ) from None


def _read_text(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path.name} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise PaddleCNNError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def _checked_steps(transform_ops: list[dict[str, Any]]) -> dict[str, Any]:
    names = [name for step in transform_ops for name in step]
    if unknown := [name for name in names if name not in _STEPS]:
        raise ValueError(f"paddlecnn does not know the preprocessing step {unknown[0]}")
    if names != [name for name in _STEPS if name in names or name in _NEEDED_STEPS]:
        raise ValueError(
            "its preprocessing must be ResizeImage, an optional CropImage, NormalizeImage and "
            f"ToCHWImage in this order, and it is {', '.join(names) or 'empty'}"
        )
    return {name: options for step in transform_ops for name, options in step.items()}


def _parse(steps: dict[str, Any], name: str, kind: type[Step]) -> Step:
    try:
        return msgspec.convert(steps.get(name) or {}, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"in {name}: {error}") from None


def _preprocessing(steps: dict[str, Any]) -> ResizeAndCrop:
    decode, resize = _parse(steps, "DecodeImage", _Decode), _parse(steps, "ResizeImage", _Resize)
    if not decode.to_rgb or decode.channel_first:
        raise ValueError("its DecodeImage must have to_rgb set, and channel_first unset")
    backend: Literal["cv2", "pil"] = "pil" if resize.backend.lower() == "pil" else "cv2"
    name = (resize.interpolation or "bilinear").lower()
    if (name := _PADDLEX_FILTER_NAMES.get(name, name)) not in FILTERS[backend]:
        raise ValueError(f"paddlecnn does not know ResizeImage's {backend} interpolation {name}")

    resize_to: Size
    if resize.resize_short and "CropImage" in steps:
        resize_to = resize.resize_short
    elif resize.size and not resize.resize_short:
        resize_to = _pair(resize.size)
    else:
        raise ValueError("its ResizeImage needs a size, or resize_short and then a CropImage")
    width, height = _pair(
        _parse(steps, "CropImage", _Crop).size if "CropImage" in steps else resize_to
    )
    if np.greater((width, height), resize_to).any():
        raise ValueError("its CropImage is larger than its ResizeImage")
    return ResizeAndCrop(
        (3, height, width), "crop", resize_to=resize_to, backend=backend, interpolation=name
    )


def _pair(size: Size) -> tuple[int, int]:
    pair = (size, size) if isinstance(size, int) else size
    if min(pair) < 1 or max(pair) > MAX_SIDE:
        raise ValueError(f"a size must be from 1 to {MAX_SIDE} pixels, and one is {size}")
    return pair


def _number(value: float | str) -> float:
    """PaddleClas's own files write the scale as the text `1.0/255.0`."""
    numerator, _, denominator = str(value).partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"NormalizeImage's scale {value} is not a number or a fraction") from None


def _labels(topk: _Topk, folder: Path) -> list[str]:
    if topk.label_list or not topk.class_id_map_file:
        return [str(label) for label in topk.label_list or ()]
    # The path is from another machine, and must never lead to a file outside the export.
    file = folder / topk.class_id_map_file.replace("\\", "/").rpartition("/")[2]
    if not file.is_file():
        raise PaddleCNNError(
            f"The class names of {folder} are in {file.name}, which is not in that folder. "
            "Copy the file there."
        )
    lines = [line.partition(topk.delimiter) for line in _read_text(file).splitlines() if line]
    names = {number: name for number, _, name in lines}
    if names.keys() != set(map(str, range(len(lines)))):
        raise ValueError(f"the lines of {file.name} must be `number name`, with numbers from 0")
    return [names[str(number)] for number in range(len(names))]
