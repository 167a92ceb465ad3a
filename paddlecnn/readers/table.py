"""A table with a column of images and their labels: CSV, JSON Lines, JSON or Excel."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paddlecnn.plugin import Dataset, FileTree, PaddleCNNError, Recognition, list_folder, reader
from paddlecnn.readers.columns import Table, cell, find_table, flag, no_column
from paddlecnn.readers.entries import Entry
from paddlecnn.readers.label_files import LabelFiles, split_of_table, without_labels
from paddlecnn.readers.labels import labelled
from paddlecnn.readers.layout import preference, split_files, split_in
from paddlecnn.readers.multilabel import has_several_labels
from paddlecnn.readers.paths import Locator, image_tree
from paddlecnn.readers.rows import SUFFIXES, read_rows
from paddlecnn.readers.text import line_error, quoted

_LAYOUTS = {".csv": "CSV", ".tsv": "CSV", ".txt": "text", ".json": "JSON", ".jsonl": "JSON Lines"}
_NO_LABEL = ("unlabeled", "unlabelled")  # Roboflow adds such a column.


def _has_table(path: Path) -> Recognition:
    """Any label file is ours to read or to refuse, but a plugin may know one that we do not."""
    locator = Locator(image_tree(path))
    if path.is_dir():
        found = LabelFiles(locator.tree, locator, None, None)
        if not found.tables and not found.unusable:
            return False
        tables = [t for t in found.tables if split_of_table(t.file, path) in ("train", None)]
    elif path.suffix.lower() in SUFFIXES:
        tables = []
        with suppress(PaddleCNNError):
            tables = [find_table(path, read_rows(path, None, []), locator, "")]
    else:
        return False
    return any(_is_plain(table, locator) for table in tables) or "maybe"


def _is_plain(table: Table, locator: Locator) -> bool:
    first = cell(table.rows[0][1], table.path)
    is_text = table.file.suffix.lower() == ".txt"
    return table.has_labels and not is_text and bool(locator.matches(first, "", table.file))


@reader(recognises=_has_table, order=30)
def table(
    path: Path,
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    group: str | None = None,
    root: str | None = None,
    encoding: str | None = None,
    include: str | None = None,
    exclude: str | None = None,
    skip_missing: bool = False,
    multi_label: bool | None = None,
) -> Dataset:
    """A table of images and labels, for the set or for each split: CSV, JSON Lines or Excel.

    A column is given by its header, or by its number from 1. `group` is the column that names
    each image's patient or the like. `root` is the folder that the paths start from, if they are
    not found beside the table. `encoding` overrides the guess. `include` and `exclude` choose
    images by glob patterns. `skip_missing` skips the rows whose images are not there. Several
    labels for an image are recognised; with multi_label=false, `scab rust` is one class.
    """
    locator = Locator(image_tree(path, root, include, exclude), skip_missing)
    notes: list[str] = []
    entries: dict[str, list[Entry]] = {}
    try:
        if path.is_dir():
            found = LabelFiles(
                FileTree(path, include, exclude) if root else locator.tree,
                locator,
                encoding,
                path_column,
            )
            tables = _chosen_tables(found, notes)
            entries = _from_class_folders(found, {split for split, _ in tables})
        else:
            tables = _given_tables(path, locator, encoding, path_column, notes)
        reading = _Reading(path, locator, label_column, group, notes, multi_label)
        for split, one in sorted(tables, key=lambda pair: pair[0] not in ("train", None)):
            for role, entry in reading.entries(one, split):
                entries.setdefault(role, []).append(entry)
        if any(split is None for split, _ in tables) and any(split for split, _ in tables):
            # A table of the whole set also lists the images of test.csv.
            held = {e.source for name, part in entries.items() if name != "train" for e in part}
            entries["train"] = [e for e in entries.get("train", []) if e.source not in held]
        kind = _LAYOUTS.get(tables[0][1].file.suffix.lower(), "Excel")
        article = "an" if kind == "Excel" else "a"
        layout = f"{kind} files" if len(tables) > 1 else f"{article} {kind} file"
        files = [one.file for _, one in tables]
        return labelled(entries, path, files, locator, encoding, multi_label, layout, notes)
    except PaddleCNNError as error:
        advice = without_labels(FileTree(path, include, exclude))
        raise PaddleCNNError(f"{error}{advice}") from error


def _given_tables(
    path: Path, locator: Locator, encoding: str | None, path_column: str | None, notes: list[str]
) -> list[tuple[str | None, Table]]:
    """The file itself and, if it is a training table, its companions."""
    beside = [path.parent / name for name in list_folder(path.parent)[1]]
    tables: list[tuple[str | None, Table]] = []
    for split, file in split_files(path, beside, notes).items():
        lines = read_rows(file, encoding, notes)
        place = split_in(file.stem) or ""
        tables.append((split, find_table(file, lines, locator, place, path_column)))
    return tables


def _chosen_tables(found: LabelFiles, notes: list[str]) -> list[tuple[str | None, Table]]:
    """The best table of each split, with any of the same name in other folders."""
    root = found.tree.root
    by_split: dict[str | None, list[Table]] = {}
    for one in found.tables or ([] if found.unusable else found.ignored):
        by_split.setdefault(split_of_table(one.file, root), []).append(one)
    if found.tables and by_split.keys() & {"train", None}:
        for one in found.ignored:  # Whatever a training table's companions look like, they count.
            if (split := split_of_table(one.file, root)) in ("validation", "test"):
                by_split.setdefault(split, [one])
    for file, reason in found.unusable.items():
        split = split_of_table(file, root)
        if not found.tree.all_images and (
            archives := [n for n in found.tree.others if n.lower().endswith(".zip")]
        ):
            raise PaddleCNNError(
                f"{file} names no image in {root}. Unpack {', '.join(archives[:3])} there first."
            )
        if not by_split or (split and split not in by_split):
            raise PaddleCNNError(
                f"{file} seems to hold labels, but cannot be used. {reason}\nA labels.csv with "
                "the columns `path` and `label` would serve. The plugin paddlecnn-research reads "
                "the files of CUB-200, Food-101, Tiny ImageNet, FER, EasyDL and Label Studio."
            )
    if not by_split:
        raise PaddleCNNError(f"{root} has no table that names its images. Give the file itself.")
    if any(one.labels for one in by_split.get("train", ())):
        by_split.pop(None, None)
    elif any(one.labels for one in by_split.get(None, ())):
        by_split.pop("train", None)
    chosen = []
    for split, tables in by_split.items():
        best = min(tables, key=_rank)
        rivals = [t for t in tables if _rank(t) == _rank(best) and t.file.name != best.file.name]
        if rivals and best.has_labels:
            raise PaddleCNNError(
                f"Both {best.file} and {rivals[0].file} could hold the labels. Choose one, as in "
                f"{found.tree.command(root, exclude=','.join(t.file.name for t in rivals))}."
            )
        chosen += [(split, one) for one in tables if one.file.name == best.file.name]
    for _, one in chosen:
        notes += found.notes[one.file]
    if len(chosen) < len(found.tables):
        names = ", ".join(dict.fromkeys(one.file.name for _, one in chosen))
        notes.append(f"Of the {len(found.tables)} tables that name images, reading {names}.")
    return chosen


def _rank(one: Table) -> tuple[int, ...]:
    name = one.file.name.lower()
    return (
        not one.labels,
        not (one.named_labels or one.one_hot),
        preference(name),
        "label" not in name and one.file.stem.lower() != split_in(one.file.stem),
        SUFFIXES.index(one.file.suffix.lower()),
    )


def _from_class_folders(found: LabelFiles, listed: set[str | None]) -> dict[str, list[Entry]]:
    """The splits that have class folders, where only the test images need a table."""
    if listed & {"train", None} or not (dataset := found.by_folders):
        return {}
    return {
        split: [
            Entry(str(sample.source), dataset.classes[sample.label], sample.id, found.tree.root, 0)
            for sample in samples
        ]
        for split, samples in dataset.splits.items()
        if split not in listed
    }


@dataclass
class _Reading:
    """Reads the training table first, and then the others in the same way."""

    path: Path
    locator: Locator
    label_column: str | None
    group: str | None
    notes: list[str]
    multi_label: bool | None
    trained_on: str = ""
    """The header of the training table's label column."""

    def entries(self, table: Table, split: str | None) -> Iterator[tuple[str, Entry]]:
        """Each row's split and entry."""
        file = table.file
        place = split_of_table(file, self.locator.tree.root) or ""
        for number, cells in table.titles:
            heading = quoted(" ".join(cells))
            self.notes.append(f"Skipping line {number} of {file.name} as a heading: {heading}.")
        columns = self._label_columns(table, place)
        group = self._group_column(table, columns)
        width = max(len(table.header or table.rows[0][1]), table.path + 1)
        skipped, seen = 0, set()
        blank_is_answer = self._blank_is_answer(table, columns, place)
        for number, cells in table.rows:
            if cells == table.header:  # Tables that were joined repeat it.
                continue
            if any(cells[width:]):
                raise line_error(
                    file, number, "it has more cells than the first row; check its quotes"
                )
            own = table.split_of_row(cells)
            if table.split is not None and not own:
                problem = f"{quoted(cell(cells, table.split))} is not train, val or test"
                raise line_error(file, number, problem)
            if len(columns) > 1 and (slips := [c for c in columns if flag(cell(cells, c)) is None]):
                found = (
                    f"{quoted(cell(cells, slips[0]))} in the column {quoted(table.name(slips[0]))}"
                )
                raise line_error(file, number, f"{found} is neither 0 nor 1")
            text, labels = cell(cells, table.path), _labels(table, cells, columns)
            missing = not labels and (own or place) not in blank_is_answer
            if labels is None or (missing and (own or place) == "test"):
                skipped += 1
            elif missing and len(columns) == 1:
                problem = (
                    f"{quoted(text)} has no label. Add one, or remove the row. If an image may "
                    "have no labels, add --multi-label"
                )
                raise line_error(file, number, problem)
            elif (text, labels) not in seen:
                if table.has_boxes:  # An image has a row for each object in it.
                    seen.add((text, labels))
                if source := self.locator.find(text, own or place, file, number):
                    is_marked = self.multi_label and len(columns) > 1  # Headers are whole names.
                    tags = labels if len(labels) != 1 or is_marked else None
                    name = cell(cells, group) or None
                    entry = Entry(source, " ".join(labels), text, file, number, name, tags)
                    yield own or split or "train", entry
        if skipped:
            kind = "test images" if place == "test" else "images"
            self.notes.append(f"Skipping {skipped:,} unlabelled {kind} in {file.name}.")

    def _blank_is_answer(self, table: Table, columns: list[int], place: str) -> set[str]:
        """The splits in which a row without labels is an image that shows none of the classes."""
        rows = [
            (table.split_of_row(cells) or place, cell(cells, table.path), labels)
            for _, cells in table.rows
            if cells != table.header and (labels := _labels(table, cells, columns))
        ]
        if self.multi_label is None and has_several_labels([row[1:] for row in rows]):
            self.multi_label = True
        # A competition's test images have no labels at all.
        return {split for split, _, _ in rows} if self.multi_label else set()

    def _label_columns(self, table: Table, place: str) -> list[int]:
        """The label's column, or the one-hot columns; none for a test table without labels."""
        wanted = self.label_column or self.trained_on
        if wanted and (column := table.column(wanted)) is not None:
            return [column]
        if self.label_column and place != "test":
            raise no_column(table.file, self.label_column)
        if table.one_hot:
            return table.one_hot
        if place == "test" and table.header and wanted:
            # A competition's test table has the training table's columns, less the label.
            return [] if self.label_column else table.named_labels[:1]
        if len(table.labels) == 1:
            (column,) = table.labels
            self.trained_on = self.trained_on or cell(table.header, column)
            if len(table.values) > 1 + (table.split is not None):
                self.notes.append(
                    f"The labels are in the column {quoted(table.name(column))} of "
                    f"{table.file.name}. `-D label_column=COLUMN` chooses another."
                )
            return table.labels
        if place == "test" and (self.trained_on or not table.labels):
            return []
        if not table.labels:
            raise PaddleCNNError(
                f"{table.file} lists images, but has no column of labels. Add one, or put "
                " each class's images in a folder of its own."
            )
        names = [table.name(column) for column in table.labels]
        repeating = (c for c in table.labels if 1 < len(table.values[c]) <= len(table.rows) / 2)
        example = table.name(next(repeating, table.labels[0]))
        raise PaddleCNNError(
            f"{table.file}: the label could be in any of the columns "
            f"{', '.join(map(quoted, names[:12]))}. Choose one, as in "
            f"{self.locator.tree.command(f'csv:{self.path}', label_column=example)}."
        )

    def _group_column(self, table: Table, labels: list[int]) -> int | None:
        if self.group is not None:
            return table.column(self.group) if table.header else None
        classes = len(labels) if len(labels) != 1 else len(table.values.get(labels[0], ()))
        for column in table.groups:
            # A `group` column with a few values is a kind of class, such as an age group.
            if column not in labels and len(table.values[column]) > max(4, classes):
                note = f"Images with the same {quoted(table.name(column))} are kept in one split."
                if note not in self.notes:
                    self.notes.append(note)
                return column
        return None


def _labels(table: Table, cells: list[str], columns: list[int]) -> tuple[str, ...] | None:
    """A row's labels, or None if it is marked as having none yet."""
    if len(columns) == 1:
        return tuple(filter(None, [cell(cells, columns[0])]))
    labels = tuple(table.name(column) for column in columns if flag(cell(cells, column)))
    return None if len(labels) == 1 and labels[0].lower() in _NO_LABEL else labels
