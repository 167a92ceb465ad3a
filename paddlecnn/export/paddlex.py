"""Describes an export to PaddleX and PaddleClas. Their formats are alike, but not the same."""

from typing import Any

import yaml

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.images.scale import BYTE, UNIT
from paddlecnn.store.model_dir import ModelRecord

MODEL_NAME = "ResNet18"
"""PaddleX accepts only the names of its own models, but takes nothing from one but the task."""
TOP_K = 5


def why_inexpressible(record: ModelRecord) -> str | None:
    """What these tools cannot do for this model, and how to train one that suits."""
    if record.thresholds:
        return "would ignore a multi-label model's thresholds. Train with one label for each image"
    preprocessing = record.preprocessing
    channels, height, width = preprocessing.input
    if channels == 1:
        return f"cannot convert an image to grey. Train with --input 3x{height}x{width}"
    if preprocessing.fit == "pad":
        return "cannot pad an image. Train with --fit stretch"
    if preprocessing.fit == "crop" and height != width:
        return "can crop an image only to a square. Train with --fit stretch"
    if preprocessing.depth not in (None, 16):
        return f"cannot scale {preprocessing.depth}-bit images. Train on 8-bit copies of them"
    if preprocessing.window not in (None, UNIT, BYTE):
        return "cannot scale float or signed images. Train on 8-bit copies of them"
    return None


def paddlex_config(record: ModelRecord) -> str:
    """The inference.yml that `paddlex.create_model` reads."""
    interpolation = {"bicubic": "bicubic", "lanczos": "lanczos4"}[record.preprocessing.resample]
    return _as_yaml(
        Global={"model_name": MODEL_NAME},
        PreProcess=_preprocess(record.preprocessing, interpolation),
        PostProcess={"Topk": _top_k(record)},
    )


def paddleclas_config(record: ModelRecord, onnx: bool) -> str:
    """The file that PaddleClas's `predict_cls.py -c` reads, when it runs in the export's folder."""
    if reason := why_inexpressible(record):
        return f"# This file is empty, because PaddleClas {reason}.\n"
    settings = {
        "infer_imgs": "sample.png",
        "inference_model_dir": ".",
        "batch_size": 1,
        "cpu_num_threads": 4,
        "ir_optim": True,
        "use_onnx": onnx,
        "use_gpu": False,
        "gpu_mem": 1000,
        "use_fp16": False,
        "use_tensorrt": False,
        "enable_mkldnn": False,
        "enable_profile": False,
    }
    return _as_yaml(
        Global=settings,
        PreProcess=_preprocess(record.preprocessing, record.preprocessing.resample),
        PostProcess={"main_indicator": "Topk", "Topk": _top_k(record)},
    )


def _preprocess(preprocessing: Preprocessing, interpolation: str) -> dict[str, Any]:
    _, height, width = preprocessing.input
    resize = {"interpolation": interpolation, "backend": "pil"}
    steps: list[dict[str, Any]] = [{"ResizeImage": {"size": [width, height], **resize}}]
    if preprocessing.fit == "crop":
        steps = [{"ResizeImage": {"resize_short": width, **resize}}, {"CropImage": {"size": width}}]
    # The program normalises its input itself.
    scale = {"scale": 1 / 255, "mean": [0.0] * 3, "std": [1.0] * 3, "order": "", "channel_num": 3}
    return {"transform_ops": [*steps, {"NormalizeImage": scale}, {"ToCHWImage": None}]}


def _top_k(record: ModelRecord) -> dict[str, Any]:
    return {"topk": min(len(record.classes), TOP_K), "label_list": list(record.classes)}


def _as_yaml(**sections: dict[str, Any]) -> str:
    # Left as ASCII with escapes, since PaddleClas reads the file in the system's code page.
    return str(yaml.safe_dump(sections, sort_keys=False))
