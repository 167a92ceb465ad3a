"""What a reader returns, and what it may declare about itself."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from paddlecnn.data.files import natural_order
from paddlecnn.errors import PaddleCNNError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

Source: TypeAlias = "str | Path | bytes | NDArray[Any] | Image"
Recognition: TypeAlias = bool | Literal["maybe"]
Function = TypeVar("Function", bound=Callable[..., object])

Row: TypeAlias = "tuple[Source, str, str] | tuple[Source, str, str, str | None]"
TaggedRow: TypeAlias = (
    "tuple[Source, Sequence[str], str] | tuple[Source, Sequence[str], str, str | None]"
)

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, slots=True)
class Sample:
    """One image: a path, a file's bytes, or an array of height x width (x channels)."""

    source: Source
    label: int
    """An index into the data set's classes. In multi-label data, it only balances the splits."""
    id: str
    """What messages and reports call this image."""
    group: str | None = None
    """Images of one group (a patient, a video) are never divided by a split that we make."""
    tags: tuple[int, ...] | None = None
    """In multi-label data, all the image's classes. None means that `label` is the only one."""


@dataclass(frozen=True)
class Origin:
    """The reader that made a data set. The registry fills it in."""

    reader: str = "python"
    version: str = "1"
    options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """Ordered class names, and samples under "train", "validation" and "test".

    Data with no splits of its own goes under "train".
    """

    classes: Sequence[str]
    splits: Mapping[str, Sequence[Sample]]
    mirror: bool = False
    """Whether an image keeps its label when it is flipped. Letters and digits do not."""
    layout: str = "samples"
    """A few words on what was found, for the first line of a run."""
    notes: Sequence[str] = ()
    """What the user should hear of, such as files that were passed over."""
    origin: Origin = field(default_factory=Origin)
    multi_label: bool = False
    """Whether an image may have several classes, or none."""

    def __post_init__(self) -> None:
        for name in self.splits:
            if name not in SPLITS:
                raise PaddleCNNError(f"A split is called {name!r}; use one of {', '.join(SPLITS)}.")
        seen: set[str] = set()
        for name in self.classes:
            if not isinstance(name, str) or name in seen:
                raise PaddleCNNError(f"Class names must be distinct strings, and {name!r} is not.")
            seen.add(name)

    @classmethod
    def from_names(
        cls,
        splits: Mapping[str, Sequence[Row]],
        *,
        classes: Sequence[str] | None = None,
        layout: str = "samples",
        notes: Sequence[str] = (),
    ) -> Dataset:
        """A data set from (source, class name, id) rows. Splits match by name, never by position.

        A row may have the image's group as a fourth item. Without `classes`, the classes are the
        first split's names in natural order.
        """
        found = {name: {row[1] for row in splits[name]} for name in SPLITS if splits.get(name)}
        if classes is None:
            classes = natural_order({class_name(name) for name in next(iter(found.values()), ())})
        index = {class_name(name): label for label, name in enumerate(classes)}
        samples = {}
        for split, names in found.items():
            check_known({class_name(name) for name in names}, index, f"The {split} split")
            labels = {name: index[class_name(name)] for name in names}
            samples[split] = [Sample(row[0], labels[row[1]], *row[2:]) for row in splits[split]]
        return cls([class_name(name) for name in classes], samples, layout=layout, notes=notes)

    @classmethod
    def from_tags(
        cls,
        splits: Mapping[str, Sequence[TaggedRow]],
        *,
        classes: Sequence[str] | None = None,
        layout: str = "samples",
        notes: Sequence[str] = (),
    ) -> Dataset:
        """A multi-label data set. It is like `from_names`, but each row has a list of names.

        Example:
            rows = [("1.jpg", ["sand", "sea"], "1.jpg"), ("2.jpg", [], "2.jpg")]
            dataset = Dataset.from_tags({"train": rows})
        """
        given = {name: splits[name] for name in SPLITS if splits.get(name)}
        if any(isinstance(row[1], str) for rows in given.values() for row in rows):
            raise PaddleCNNError("Each row needs a list of class names, such as ['sand', 'sea'].")
        counts = Counter(class_name(n) for row in next(iter(given.values()), ()) for n in row[1])
        names = natural_order(counts) if classes is None else list(map(class_name, classes))
        index = {name: label for label, name in enumerate(names)}
        sizes = [counts[name] for name in names]
        commonest = sizes.index(max(sizes)) if sizes else 0

        def sample(row: TaggedRow) -> Sample:
            tags = tuple(sorted({index[class_name(name)] for name in row[1]}))
            rarest = min(tags, key=sizes.__getitem__, default=commonest)
            return replace(Sample(row[0], rarest, *row[2:]), tags=tags)

        for split, rows in given.items():
            check_known(
                {class_name(n) for row in rows for n in row[1]}, names, f"The {split} split"
            )
        samples = {split: list(map(sample, rows)) for split, rows in given.items()}
        return cls(names, samples, layout=layout, notes=notes, multi_label=True)


def with_multi_label(dataset: Dataset, wanted: bool | None) -> Dataset:
    """The data set under `--multi-label` or `--no-multi-label`, where no reader applies those."""
    if wanted is False and dataset.multi_label:
        raise PaddleCNNError(
            "This data has images with several labels or with none, so it cannot be read with "
            "one label for each image. Leave out --no-multi-label."
        )
    return replace(dataset, multi_label=True) if wanted else dataset


def class_name(text: str) -> str:
    """One spelling for a name: macOS stores accents apart, and old archives hold stray bytes."""
    return unicodedata.normalize("NFC", text).encode(errors="backslashreplace").decode()


def check_known(names: Iterable[str], classes: Iterable[str], subject: str) -> None:
    known = list(classes)
    if unknown := natural_order(set(names).difference(known)):
        raise PaddleCNNError(
            f"{subject} has images of {listed(unknown)}, but the classes to train on are "
            f"{listed(known)}. Correct the name, or remove those images."
        )


def label_text(classes: Sequence[str], labels: Iterable[int]) -> str:
    """An image's classes, for a message or a caption."""
    return ", ".join(classes[label] for label in labels) or "(no labels)"


def listed(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + rest


@dataclass(frozen=True)
class ReaderInfo:
    recognises: Callable[[Path], Recognition] | None = None
    version: str = "1"
    order: int = 100
    example: Callable[[Path], Path] | None = None


def reader(
    *,
    recognises: Callable[[Path], Recognition] | None = None,
    version: str = ReaderInfo.version,
    order: int = ReaderInfo.order,
    example: Callable[[Path], Path] | None = None,
) -> Callable[[Function], Function]:
    """Declare how a reader knows its files, so that `--data PATH` finds it.

    Readers are asked from the lowest `order` up. A new `version` sets the cached images aside.
    A built-in reader answers "maybe" to let installed plugins go first.
    `example` writes a tiny data set into a folder and returns its path, for `plugins check`.
    """

    def declare(function: Function) -> Function:
        vars(function)["paddlecnn_reader"] = ReaderInfo(recognises, version, order, example)
        return function

    return declare


def reader_info(function: Callable[..., object]) -> ReaderInfo:
    return getattr(function, "paddlecnn_reader", ReaderInfo())
