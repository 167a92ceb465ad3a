"""The files that travel with an export, so that its user can feed it rightly and check that."""

import json
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.export.paddlex import MODEL_NAME, paddleclas_config, paddlex_config
from paddlecnn.reports.page import templates
from paddlecnn.store.model_dir import ModelRecord

_COMPANIONS = (
    "labels.txt", "settings.json", "inference.yml", "sample.png", "sample_expected.json",
    "README.md",
)  # fmt: skip


def companion_names(target: str) -> tuple[str, ...]:
    return (*_COMPANIONS, "inference_cls.yaml") if target == "paddlex" else _COMPANIONS


def write_companions(
    folder: Path,
    target: str,
    prefix: str,
    model_file: str,
    record: ModelRecord,
    sample: NDArray[np.uint8],
    probabilities: NDArray[np.float32],
    int8: bool = False,
) -> None:
    """`sample` has the network's own size, so that no resizing stands between it and its answer."""
    settings: dict[str, object] = {"model": model_file, "classes": record.classes}
    settings |= msgspec.structs.asdict(record.preprocessing)
    prediction = record.decision.prediction(record.classes, probabilities)
    expected = {"label": prediction.label, "probabilities": probabilities.tolist()}
    if record.thresholds:
        settings |= {"task": record.task, "thresholds": record.thresholds}
        expected |= {"labels": prediction.labels}
    facts = {"prefix": prefix, "mirror_views": record.mirror_views, "thresholds": (), **settings}
    facts |= {"target": target, "paddlex_name": MODEL_NAME, "int8": int8}
    for_paddleclas = paddleclas_config(record, onnx=target == "onnx")
    texts = {
        "labels.txt": "".join(
            f"{index} {' '.join(name.splitlines())}\n" for index, name in enumerate(record.classes)
        ),
        "settings.json": _as_json(settings),
        "inference.yml": for_paddleclas,
        "sample_expected.json": _as_json(expected),
        "README.md": templates.get_template("export_readme.md.jinja").render(facts),
    }
    if target == "paddlex":
        texts |= {"inference.yml": paddlex_config(record), "inference_cls.yaml": for_paddleclas}
    for name, text in texts.items():
        (folder / f"{prefix}{name}").write_text(text, "utf-8", newline="\n")
    pixels = sample[0] if len(sample) == 1 else sample.transpose(1, 2, 0)
    Image.fromarray(pixels).save(folder / f"{prefix}sample.png")


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"
