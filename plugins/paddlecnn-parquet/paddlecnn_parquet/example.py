"""A tiny data set in the hub's layout, for `paddlecnn plugins check` and the tests."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

COLOURS = ("red", "green", "blue")


def write_example(folder: Path) -> Path:
    (folder / "data").mkdir(parents=True)
    write_shard(folder / "data/train-00000-of-00001.parquet", [0, 1, 2] * 8)
    write_shard(folder / "data/test-00000-of-00001.parquet", [2, 1, 0] * 2)
    return folder


def write_shard(file: Path, labels: Sequence[int], names: Sequence[str] = COLOURS) -> None:
    """A file of plain images, each in the colour that its class names."""
    cells = []
    for number, label in enumerate(labels):
        png = io.BytesIO()
        Image.new("RGB", (8 + number, 8 + len(labels)), names[label]).save(png, "PNG")
        cells.append({"bytes": png.getvalue(), "path": f"{number}.png"})
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": list(names)}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"img": cells, "label": labels}, metadata=metadata), file)
