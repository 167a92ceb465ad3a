"""The files that travel with an export, so that its user can feed it rightly and check that."""

import json
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paddlecnn.reports.page import templates
from paddlecnn.store.model_dir import ModelRecord

COMPANIONS = (
    "labels.txt", "settings.json", "inference.yml", "sample.png", "sample_expected.json",
    "README.md",
)  # fmt: skip


def write_companions(
    folder: Path,
    prefix: str,
    model_file: str,
    record: ModelRecord,
    sample: NDArray[np.uint8],
    probabilities: NDArray[np.float32],
) -> None:
    """`sample` has the network's own size, so that no resizing stands between it and its answer."""
    settings = {"model": model_file, "classes": record.classes}
    settings |= msgspec.structs.asdict(record.preprocessing)
    label = record.classes[probabilities.argmax()]
    facts = {"prefix": prefix, "label": label, "mirror_views": record.mirror_views, **settings}
    texts = {
        "labels.txt": "".join(
            f"{index} {' '.join(name.splitlines())}\n" for index, name in enumerate(record.classes)
        ),
        "settings.json": _as_json(settings),
        "inference.yml": templates.get_template("inference.yml.jinja").render(facts),
        "sample_expected.json": _as_json({"label": label, "probabilities": probabilities.tolist()}),
        "README.md": templates.get_template("export_readme.md.jinja").render(facts),
    }
    for name, text in texts.items():
        (folder / f"{prefix}{name}").write_text(text, "utf-8", newline="\n")
    pixels = sample[0] if len(sample) == 1 else sample.transpose(1, 2, 0)
    Image.fromarray(pixels).save(folder / f"{prefix}sample.png")


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1) + "\n"
