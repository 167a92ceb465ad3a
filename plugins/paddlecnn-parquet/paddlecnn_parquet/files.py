"""Which Parquet files a path holds, and which split each belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, list_folder

DEPTH = 2
"""The hub's deepest layout is CONFIGURATION/SPLIT/0000.parquet."""
SPLIT_WORDS = {
    "train": "train", "training": "train",
    "test": "test", "testing": "test", "eval": "test", "evaluation": "test",
    "validation": "validation", "valid": "validation", "val": "validation", "dev": "validation",
}  # fmt: skip


def parquet_files(path: Path, depth: int = DEPTH) -> Iterator[Path]:
    if not path.is_dir():
        if path.suffix.lower() == ".parquet":
            yield path
        return
    folders, files = list_folder(path)
    yield from (path / name for name in files if name.lower().endswith(".parquet"))
    for name in folders if depth else ():
        yield from parquet_files(path / name, depth - 1)


def by_split(root: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """The files of each split, and those that name none when others do."""
    if not root.is_dir():
        return {"train": [root]}, []
    splits: dict[str, list[Path]] = defaultdict(list)
    unnamed: list[Path] = []
    for file in parquet_files(root):
        split = _split_in(file.stem) or _split_in(file.parent.relative_to(root).name)
        (splits[split] if split else unnamed).append(file)
    if not splits and not unnamed:
        raise PaddleCNNError(f"{root} holds no .parquet file.")
    for split, files in splits.items():
        if len(homes := sorted({str(file.parent) for file in files})) > 1:
            raise PaddleCNNError(
                f"{root} has a {split} split in each of {', '.join(homes)}. "
                "Give the folder of one configuration."
            )
    return (dict(splits), unnamed) if splits else ({"train": unnamed}, [])


def _split_in(name: str) -> str | None:
    words = re.split("[^a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
