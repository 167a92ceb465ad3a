"""Copies images into a folder for each class. Nothing is moved, and nothing is overwritten."""

import filecmp
import itertools
import os
import re
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from paddlecnn.results import Prediction

UNSURE, NO_LABELS = "_unsure", "_no_labels"

_FORBIDDEN = re.compile('[<>:"/\\\\|?*\x00-\x1f\x7f\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)
_NAME_BYTES = 200  # File systems allow 255, and a number may be added.


class Sorter:
    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self._folder, self._names = folder, folder_names(classes)
        self._numbers: dict[Path, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self.counts: Counter[str] = Counter()
        """How many images went to each folder."""
        self.images = 0

    def add(self, source: Path, prediction: Prediction) -> list[Path]:
        """Copy one image into the folder of each of its labels, and return the new paths."""
        self.images += 1
        names = [UNSURE] if prediction.unsure else [self._names[n] for n in prediction.labels]
        return [self._copy(source, name) for name in names or [NO_LABELS]]

    def _copy(self, source: Path, name: str) -> Path:
        """A name that is taken gets a number. A copy that an earlier run made is not made again."""
        self.counts[name] += 1
        wanted = self._folder / name / source.name
        wanted.parent.mkdir(parents=True, exist_ok=True)
        if wanted.parent.samefile(source.parent):
            return source
        while True:
            number = next(self._numbers[wanted])
            stem = f"{_shortened(wanted.stem)}-{number}"
            target = wanted if number == 1 else wanted.with_stem(stem)
            try:
                _copy_to_new_file(source, target)
            except FileExistsError:
                if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
                    continue
            return target


def _copy_to_new_file(source: Path, target: Path) -> None:
    target.touch(exist_ok=False)
    try:
        shutil.copyfile(source, target)
    except BaseException:  # A full disk or Ctrl-C must not leave half an image.
        target.unlink()
        raise
    times = source.stat()
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))


def folder_names(classes: Sequence[str]) -> dict[str, str]:
    """A folder name for each class, which is valid and distinct on Windows, macOS and Linux."""
    names, taken = {}, {UNSURE, NO_LABELS}
    # A class whose name needs no change has the first claim to it.
    for label in sorted(classes, key=lambda label: _valid_name(label) != label):
        name = valid = _valid_name(label)
        numbers = itertools.count(2)
        while name.casefold() in taken:
            name = f"{valid}-{next(numbers)}"
        taken.add(name.casefold())
        names[label] = name
    return names


def _valid_name(label: str) -> str:
    name = _shortened(_FORBIDDEN.sub("_", unicodedata.normalize("NFC", label)))
    # A leading dot hides a folder, and Windows drops a trailing dot or space.
    name = re.sub(r"^[. ]|[. ]$", "_", name)
    return f"_{name}" if not name or _WINDOWS_DEVICE.fullmatch(name) else name


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
