"""A split written down as list files, which PaddleClas, PaddleX and the list reader all take."""

import os
import re
from pathlib import Path

from paddlecnn.data.image_set import ImageSet
from paddlecnn.data.prepare import PreparedData
from paddlecnn.errors import PaddleCNNError

# In the order of writing: the training list, by which a folder is recognised, comes last.
LIST_FILES = ("label.txt", "test_list.txt", "val_list.txt", "train_list.txt")

_UNWRITABLE = re.compile("[\t\r\n\ud800-\udfff]")


def list_files(data: PreparedData, folder: Path) -> dict[str, str]:
    """The text of each file, for a folder. A split that the data lacks has an empty text."""
    names = "".join(f"{label} {_checked(name)}\n" for label, name in enumerate(data.classes))
    splits = (data.test, data.validation, data.train)
    lists = [_lines(images, folder.resolve()) if images else "" for images in splits]
    return dict(zip(LIST_FILES, [names, *lists], strict=True))


def _lines(images: ImageSet, folder: Path) -> str:
    relative: dict[Path, Path] = {}
    lines = []
    for index, label in enumerate(images.labels):
        source = images.source(index)
        assert isinstance(source, str | Path), "only files can be listed"
        path = Path(source)
        if path.parent not in relative:
            parent = path.parent.resolve()
            # No relative path leads to another Windows drive.
            same_drive = parent.drive == folder.drive
            relative[path.parent] = Path(os.path.relpath(parent, folder)) if same_drive else parent
        lines.append(f"{_checked((relative[path.parent] / path.name).as_posix())}\t{label}\n")
    return "".join(lines)


def _checked(text: str) -> str:
    if _UNWRITABLE.search(text):
        raise PaddleCNNError(
            f"{text!a} has a tab, a line break or broken text, which a list cannot hold. Rename it."
        )
    return text
