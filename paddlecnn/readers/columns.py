"""Decides which column of a table holds the images, the labels, the splits and the groups."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, is_image_name
from paddlecnn.readers.layout import split_in, split_of, words
from paddlecnn.readers.paths import Locator
from paddlecnn.readers.rows import LOOKED_AT, Line
from paddlecnn.readers.text import quoted

# Headers, without case or punctuation, from the surest down.
_PATHS = [
    "path",
    "filepath",
    "filepaths",
    "imagepath",
    "filename",
    "file",
    "image",
    "imagename",
    "imageid",
    "img",
    "id",
]
_LABELS = [
    "label",
    "labels",
    "classname",
    "class",
    "category",
    "target",
    "classid",
    "breed",
    "species",
    "标签",
    "类别",
]
_LABEL_WORDS = ["label", "labels", "class", "classes", "category", "tag", "tags"]
_LIKELY_LABELS = ["dx", "diagnosis", "disease", "level", "grade", "emotion", "choice", "y", "分类"]
_SPLITS = ["split", "set", "subset", "dataset", "usage", "partition", "phase"]
_SPLIT_FLAG = re.compile(r"is(train|training|valid|val|validation|test)(?:img|image|set)?")
_GROUPS = re.compile(r"(patient|subject|participant|person|case|lesion|study|video|group)(id|no)?")
_GROUP_ORDER = [
    "group",
    "patient",
    "subject",
    "participant",
    "person",
    "case",
    "lesion",
    "study",
    "video",
]
_NEVER_LABELS = re.compile(
    r"|unnamed[0-9]*|index|idx|id|width|height|size|format|url|link|text|caption|prompt"
    r"|description|date|time|[xy]m(in|ax)|k?fold"
)
_FLAGS = {
    **dict.fromkeys(["true", "yes", "x"], True),
    **dict.fromkeys(["false", "no", ""], False),
}


def cell(cells: Sequence[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


@lru_cache(maxsize=256)
def flag(text: str) -> bool | None:
    """What 1, 0.0, TRUE or `no` stands for; None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return _FLAGS.get(text.lower())


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


def _named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    keys = list(map(_key, header))
    return [keys.index(name) for name in names if name in keys]


@dataclass(frozen=True)
class Table:
    """A table whose column of images is known."""

    file: Path
    titles: list[Line]
    header: list[str]
    """Empty if there is none."""
    rows: list[Line]
    path: int

    @cached_property
    def values(self) -> dict[int, set[str]]:
        """The distinct cells of each other column that is not empty."""
        width = len(self.header) or len(self.rows[0][1])
        found = {c: {cell(row, c) for _, row in self.rows} for c in range(width) if c != self.path}
        return {column: cells for column, cells in found.items() if any(cells)}

    def name(self, column: int) -> str:
        return cell(self.header, column) or str(column + 1)

    def column(self, wanted: str) -> int | None:
        """The column with this header, or this number from 1."""
        return _chosen([self.header], wanted)

    @cached_property
    def split(self) -> int | None:
        """The column that is named for splits, or whose values are all names of splits."""
        for column in _named(self.header, _SPLITS):
            if split_in(cell(self.rows[0][1], column)):
                return column
        for column, cells in self.values.items():
            splits = set(map(split_of, cells))
            if "train" in splits and None not in splits and column not in self.named_labels:
                return column
            is_flag = _SPLIT_FLAG.fullmatch(_key(cell(self.header, column)))
            # Alone, a column such as `is_valid` is the label.
            if is_flag and len(self.values) > 1 and None not in map(flag, cells):
                return column
        return None

    def split_of_row(self, cells: Sequence[str]) -> str | None:
        text = cell(cells, self.split)
        if match := _SPLIT_FLAG.fullmatch(_key(cell(self.header, self.split))):
            split = split_of(match[1])
            return split if flag(text) else ("test" if split == "train" else "train")
        return split_in(text)

    @cached_property
    def groups(self) -> list[int]:
        """The columns that may name a patient or the like, the widest kind of group first."""
        matches = {c: _GROUPS.fullmatch(_key(cell(self.header, c))) for c in self.values}
        found = {c: _GROUP_ORDER.index(m[1]) for c, m in matches.items() if m and c != self.split}
        return sorted(found, key=found.__getitem__)

    @cached_property
    def named_labels(self) -> list[int]:
        """The columns whose headers say that they hold labels, the surest first."""
        worded = [c for c in self.values if {*words(cell(self.header, c))} & {*_LABEL_WORDS}]
        exact = _named(self.header, _LABELS)
        # class_0, class_1 and class_2 are one-hot columns.
        worded = [] if len(worded) > 1 and set(worded) <= set(self._flags) else worded
        return [column for column in dict.fromkeys(exact + worded) if column != self.path]

    @cached_property
    def _flags(self) -> list[int]:
        """The columns of 0s and 1s. A few other cells are slips, which are named when read."""
        columns = []
        for column, cells in self.values.items():
            slips = {text for text in cells if flag(text) is None}
            if len(slips) <= 2 and len(slips) < len(cells - {""}):
                count = sum(cell(row, column) in slips for _, row in self.rows) if slips else 0
                columns += [column] if count <= max(1, len(self.rows) // 100) else []
        return columns

    @cached_property
    def one_hot(self) -> list[int]:
        """The columns of 0s and 1s that stand for a class each."""
        columns = [c for c in self._flags if cell(self.header, c) and c in self._unexplained]
        return columns if len(columns) > 1 and not self.named_labels else []

    @cached_property
    def _unexplained(self) -> list[int]:
        return [
            column
            for column in self.values
            if column != self.split
            and not (self.header and _NEVER_LABELS.fullmatch(_key(cell(self.header, column))))
        ]

    @cached_property
    def labels(self) -> list[int]:
        """The column that holds the label, or the several that might."""
        likely = [c for c in _named(self.header, _LIKELY_LABELS) if c in self._unexplained]
        others = [column for column in self._unexplained if column not in self.groups]
        return self.named_labels[:1] or likely or others or self._unexplained

    @property
    def has_labels(self) -> bool:
        return bool(self.one_hot) or len(self.labels) == 1

    @property
    def has_path_header(self) -> bool:
        return bool({*_PATHS, "name"}.intersection(words(cell(self.header, self.path))))

    @property
    def has_boxes(self) -> bool:
        return bool(_named(self.header, ["xmin", "x1", "bbox"]))


def find_table(
    file: Path, lines: Iterator[Line], locator: Locator, split: str, path_column: str | None = None
) -> Table:
    """Find the column of images, and the titles and header above the first of them."""
    head = list(islice(lines, LOOKED_AT))
    if not head:
        raise PaddleCNNError(f"{file} is empty. It needs a row for each image.")
    if path_column is None:
        path = _path_column(head, locator, split, file)
    elif (path := _chosen([cells for _, cells in head], path_column)) is None:
        raise no_column(file, path_column)
    texts = [cell(row, path) for _, row in head]
    start = next((i for i, text in enumerate(texts) if is_image_name(text)), None)
    if start is None:
        start = next((i for i, t in enumerate(texts) if locator.matches(t, split, file)), None)
    if path is None or start is None:
        raise PaddleCNNError(
            f"{file}: no row near the top names an image in {locator.tree.root}. "
            "If the images lie elsewhere, give their folder with `-D root=FOLDER`."
        )
    # Rows below a header are data, even if their images are missing.
    headers = (i for i in reversed(range(start)) if path in _named(head[i][1], _PATHS))
    above = next(headers, None)
    start = start if above is None else above + 1
    has_header = above is not None or (start and sum(map(bool, head[start - 1][1])) > 1)
    header = head[start - 1][1] if has_header else []
    usual = {*_PATHS, *_LABELS, *_LABEL_WORDS}.intersection(words(" ".join(header)))
    is_plain = usual or _named(header, _PATHS) or (start and head[start - 1][0] == 0)
    return Table(file, head[: start - bool(is_plain)], header, [*head[start:], *lines], path)


def _path_column(head: Sequence[Line], locator: Locator, split: str, file: Path) -> int | None:
    """The column that names the most images. A row number can name one too, so headers count."""
    cells = {pair for _, row in head for pair in enumerate(row[:100]) if 0 < len(pair[1]) < 1000}
    names = {(column, text) for column, text in cells if is_image_name(text)}
    found = Counter(column for column, _ in names)
    found.update(c for c, text in names or cells if locator.matches(text, split, file))
    headed = [column for _, row in head for column in _named(row, _PATHS)]
    likely = [column for column in headed + sorted(found) if found[column]]
    return max(likely, key=found.__getitem__, default=None)


def _chosen(rows: Sequence[Sequence[str]], wanted: str) -> int | None:
    if re.fullmatch("[1-9][0-9]{0,3}", wanted):
        return int(wanted) - 1
    for cells in rows:
        if wanted.lower() in (keys := [text.lower() for text in cells]):
            return keys.index(wanted.lower())
    return None


def no_column(file: Path, wanted: str) -> PaddleCNNError:
    return PaddleCNNError(
        f"{file} has no column {quoted(wanted)}. Give a header or a number from 1."
    )
