"""A split written down as list files, which PaddleClas, PaddleX and the list reader all take."""

import os
import re
from pathlib import Path

from paddlecnn.data.image_set import ImageSet, Notify
from paddlecnn.data.prepare import PreparedData
from paddlecnn.errors import PaddleCNNError

# In the order of writing: the training list, by which a folder is recognised, comes after the rest.
LIST_FILES = ("label.txt", "test_list.txt", "val_list.txt", "train_list.txt")
PADDLEX_FILES = ("val.txt", "train.txt")
"""PaddleX reads only these names, so they are copies of two of the lists."""

_SEPARATOR = re.compile(r'\s|\.\w+"?[,;]')
"""What would be taken for the end of a path, in a line with no tab."""
_UNWRITABLE = re.compile("[\t\r\n\ud800-\udfff]")


def list_files(data: PreparedData, folder: Path, notify: Notify) -> dict[str, str]:
    """The text of each file, for a folder. A file that must not exist has an empty text."""
    names = "".join(f"{label} {_checked(name)}\n" for label, name in enumerate(data.classes))
    splits = (data.test, data.validation, data.train)
    rows = [_rows(images, folder.resolve()) if images else [] for images in splits]
    spaced = next((path for split in rows for path, _ in split if _SEPARATOR.search(path)), None)
    # PaddleClas reads multi-label lists with tabs, so there a space in a path does no harm.
    gap = "\t" if spaced or data.train.tags is not None else " "
    spaced = spaced if data.train.tags is None else None
    test, validation, train = ("".join(f"{path}{gap}{n}\n" for path, n in split) for split in rows)
    texts = dict(zip(LIST_FILES, [names, test, validation, train], strict=True))
    if spaced:
        notify(
            f"PaddleX and PaddleClas cannot read these lists, because a path such as '{spaced}' "
            "has a space or another separator in it. To use those tools, rename such files and "
            "folders, and split again."
        )
    if _has_users_lists(folder):
        notify(
            f"{folder} has a train.txt or val.txt of its own, which is left as it is. "
            "To use this split in PaddleX, write it to another folder with --out."
        )
        return texts
    copies = ("", "") if spaced else (validation or test, train)
    return texts | dict(zip(PADDLEX_FILES, copies, strict=True))


def _has_users_lists(folder: Path) -> bool:
    """Whether PaddleX's names are taken by anything but the copies from an earlier split."""
    ours, theirs = (
        {(folder / name).read_bytes() for name in names if (folder / name).is_file()}
        for names in (LIST_FILES, PADDLEX_FILES)
    )
    return not theirs <= ours


def _rows(images: ImageSet, folder: Path) -> list[tuple[str, str]]:
    relative: dict[Path, Path] = {}
    rows = []
    for index, label in enumerate(images.truth):
        source = images.source(index)
        assert isinstance(source, str | Path), "only files can be listed"
        path = Path(source)
        if path.parent not in relative:
            parent = path.parent.resolve()
            # No relative path leads to another Windows drive.
            same_drive = parent.drive == folder.drive
            relative[path.parent] = Path(os.path.relpath(parent, folder)) if same_drive else parent
        numbers = ",".join(str(int(number)) for number in label.flat)
        rows.append((_checked((relative[path.parent] / path.name).as_posix()), numbers))
    return rows


def _checked(text: str) -> str:
    if _UNWRITABLE.search(text):
        raise PaddleCNNError(
            f"{text!a} has a tab, a line break or broken text, which a list cannot hold. Rename it."
        )
    return text
