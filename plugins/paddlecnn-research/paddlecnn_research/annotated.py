"""The exports of annotation tools."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from paddlecnn.plugin import Dataset, FileTree, PaddleCNNError, counted, listed, reader, reading
from paddlecnn_research.files import files_near, start_of

Labelled = tuple[str, list[str]]
"""An image's path in a FileTree, and its labels."""

_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")


def _sidecars(tree: FileTree) -> dict[str, str]:
    """Each image's JSON file, which has the same name."""
    present = set(tree.others)
    names = {image: f"{image.rpartition('.')[0]}.json" for image in tree.images}
    return {image: name for image, name in names.items() if name in present}


def _is_easydl(path: Path) -> bool:
    first = next(iter(_sidecars(FileTree(path)).values()), None) if path.is_dir() else None
    return first is not None and re.search(r'"labels"\s*:\s*\[', start_of(path / first)) is not None


@reader(recognises=_is_easydl)
def easydl(path: Path, *, include: str | None = None, exclude: str | None = None) -> Dataset:
    """A Baidu EasyDL export, with a JSON file beside each image."""
    tree = FileTree(path, include, exclude)
    sidecars = _sidecars(tree)
    images = ((image, _easydl_labels(path / name)) for image, name in sidecars.items())
    return _dataset(tree, images, sidecars.values(), "an EasyDL export")


def _easydl_labels(file: Path) -> list[str]:
    try:
        return [str(label["name"]) for label in _json(file)["labels"]]
    except (KeyError, TypeError):
        raise PaddleCNNError(f'{file} is not like {{"labels": [{{"name": "cat"}}]}}.') from None


def _exports(path: Path) -> list[Path]:
    """Label Studio's files. Their names hold the date, so the newest is last."""
    starts = {file: start_of(file) for file in files_near(path, ".csv", ".json")[:50]}
    return [
        file
        for file, start in starts.items()
        if "choice" in start and re.search("annotation_id|from_name", start)
    ]


@reader(recognises=lambda path: bool(_exports(path)))
def label_studio(path: Path, *, include: str | None = None, exclude: str | None = None) -> Dataset:
    """A Label Studio export of choices, with the images under the same folder."""
    if not (exports := _exports(path)):
        raise PaddleCNNError(f"{path} has no Label Studio export of choices, as CSV or JSON.")
    file = exports[-1]
    tree = FileTree(path if path.is_dir() else path.parent, include, exclude)
    by_name = defaultdict(list)
    for image in tree.all_images:
        by_name[image.rpartition("/")[2]].append(image)
    labels: dict[str, list[str]] = defaultdict(list)
    for address, choices in _tasks(file):
        address = unquote(address).replace("\\", "/")
        name = re.split("/|[?]d=", address)[-1]
        found = by_name[name] or by_name[_UPLOAD_PREFIX.sub("", name)]
        found = [image for image in found if address.endswith(image)] or found
        if len(found) != 1:
            raise PaddleCNNError(
                f"{file} names {address}, and {len(found)} images under {tree.root} have that "
                "name. Put each image that you labelled there once."
            )
        labels[found[0]] += choices
    used = [file.relative_to(tree.root).as_posix()]
    return _dataset(tree, labels.items(), used, f"a Label Studio export ({file.name})")


def _tasks(file: Path) -> Iterator[Labelled]:
    """Each task's image address and choices, from a full, JSON-MIN or CSV export."""
    if file.suffix.lower() == ".json":
        tasks = _json(file)
    else:
        with reading(file), file.open(encoding="utf-8-sig", newline="") as text:
            tasks = list(csv.DictReader(text))
    try:
        for task in tasks:
            if "annotations" in task:
                done = (one for one in task["annotations"] if not one.get("was_cancelled"))
                values = (result["value"] for one in done for result in one["result"])
                yield (
                    task["data"]["image"],
                    [c for value in values for c in value.get("choices", ())],
                )
            else:
                choice = task.get("choice") or ""
                choice = json.loads(choice) if str(choice).startswith('{"') else choice
                choices = choice["choices"] if isinstance(choice, dict) else [choice]
                yield task["image"], list(filter(None, choices))
    except (KeyError, TypeError, ValueError) as error:
        raise PaddleCNNError(f"{file} is not an export of images and choices: {error!r}.") from None


def _json(file: Path) -> Any:
    with reading(file):
        return json.loads(file.read_bytes())


def _dataset(
    tree: FileTree, images: Iterable[Labelled], used: Iterable[str], layout: str
) -> Dataset:
    rows, selected = [], set(tree.images)
    for image, labels in images:
        if len(set(labels)) > 1:
            raise PaddleCNNError(
                f"{image} has the labels {listed(sorted(set(labels)))}. Give each image one label."
            )
        if labels and image in selected:
            rows.append((tree.root / image, labels[0], image))
    unlabelled = len(selected) - len(rows)
    notes = [f"Skipping {counted(unlabelled, 'image')} with no label."] if unlabelled else []
    return Dataset.from_names({"train": rows}, layout=layout, notes=notes + tree.notes(set(used)))
