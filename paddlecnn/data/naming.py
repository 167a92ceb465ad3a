"""What the names of files and folders say about which images come from one source."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from paddlecnn.data.dataset import Sample
from paddlecnn.errors import UsageError

Keys = list[Hashable | None]
"""For each image, a value that it shares with related images, or None."""

LEAST_FOLDERS = 3
"""A class with fewer sub-folders would lose half of its images to the test split."""
_LEAST_SHARED_FOLDERS = 10
"""A few folders that each hold every class are parts of a download, and many are subjects."""

_SUBJECT = r"(?:patient|subject|subj|sub|person|participant|case|video|vid|clip|seq)[-_ ]?\d+"
_EDIT = (
    r"aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?(?:[-_]?(?:lr|tb|ud|h|v))?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|\d+deg|bright(?:er|ness)?|darker|contrast|blur(?:red)?|nois[ey]"
    r"|crop(?:ped)?|zoom(?:ed)?|shift(?:ed)?|shear(?:ed)?|resized|orig(?:inal)?|copy|副本"
)
_EXTENSION = re.compile(r"\.[a-z]{2,4}[0-9]?$")
# Each removes the part of a name in which the versions of one image differ.
_VERSIONS = (
    re.compile(r"(?:_[a-z]{3,4})?\.rf\.[0-9a-f]{16,}$"),  # Roboflow's exports.
    re.compile(r"\.[a-z]{3,4}_[0-9a-f]{8}-[-0-9a-f]{27}$"),  # Augmentor's output.
    re.compile(r"^aug(?:mented)?\d*[-_]"),
    re.compile(rf"(?<=[^-_ .])[-_ .]+(?:{_EDIT})(?:[-_ .]*\(?\d+\)?)*(?:[-_ ].*)?$"),
    re.compile(r"(?<=[^-_ .])[-_ .]*(?<![a-z])(?:frame|slice|patch|tile|view|mp4)[-_ ]?\d.*$"),
)
# Each finds the name of a person or a recording, which means the same in every class and split.
_SUBJECTS = (
    re.compile(rf"(?<![a-z])({_SUBJECT})[-_ .]+[a-z0-9]"),
    re.compile(r"^(.*\d)[-_ ](?:left|right)$"),
)
_SUBJECT_FOLDER = re.compile(_SUBJECT, re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_]")


class Place(NamedTuple):
    split: str
    label: str
    folder: str
    name: str


def place_of(sample: Sample, label: str, split: str) -> Place:
    on_disk = isinstance(sample.source, str | os.PathLike)
    path = str(sample.source) if on_disk else sample.id
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return Place(split, label, folder, name)


def source_keys(places: Sequence[Place]) -> Keys:
    """Joins augmented copies to their original, and the frames or views of one subject."""
    keys: Keys = []
    marked = set()
    for place in places:
        source = stem = _EXTENSION.sub("", place.name.lower())
        for pattern in _VERSIONS:
            source = pattern.sub("", source)
        subject = next((found for rule in _SUBJECTS if (found := rule.search(source))), None)
        if subject and _plain(subject[1]) == _plain(place.label):
            subject = None  # The task is to tell the subjects apart.
        # Bare numbers often start again in each split, and any name may in each class.
        scope = None if _LETTER.search(source) else place.split
        key = subject[1] if subject else (source, place.label, scope)
        keys.append(key)
        if subject or source != stem:
            marked.add(key)
    # Equal names alone say nothing: every camera has an IMG_0001.jpg.
    return [key if key in marked else None for key in keys]


def folder_keys(places: Sequence[Place]) -> Keys:
    """Joins the images of each sub-folder within a class's own folder."""
    folders: dict[tuple[str, str], set[str]] = defaultdict(set)
    for place in places:
        folders[place.split, place.label].add(place.folder)
    owners: dict[str, set[str]] = defaultdict(set)
    for (_, label), paths in folders.items():
        owners[""].add(label)
        for path in paths:
            for above in accumulate(path.split("/"), "{}/{}".format):
                owners[above].add(label)
    found: dict[tuple[str, str], Hashable] = {}
    for (split, _), paths in folders.items():
        top, names = _sub_folders(paths)
        if len(owners[top]) == 1 or len(set(names.values())) >= _LEAST_SHARED_FOLDERS:
            for path, name in names.items():
                if len(owners[path]) == 1:
                    found[split, path] = name if _SUBJECT_FOLDER.search(name) else (name, split)
    return [found.get((place.split, place.folder)) for place in places]


def _sub_folders(paths: set[str]) -> tuple[str, dict[str, str]]:
    """The paths' common folder, and each one's sub-folder at the first level that has enough."""
    parts = {path: path.split("/") for path in paths}
    levels = zip(*parts.values(), strict=False)
    top = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    names: dict[str, str] = {}
    for end in range(len(top) + 1, max(map(len, parts.values())) + 1):
        names = {path: "/".join(steps[len(top) : end]) for path, steps in parts.items()}
        if len(set(names.values())) >= LEAST_FOLDERS:
            break
    return "/".join(top), {path: name for path, name in names.items() if name}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def pattern_keys(pattern: str, ids: Sequence[str]) -> Keys:
    """What `-D group=REGEX` finds in each id: its parentheses' text, or else the whole match."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"-D group={pattern} is neither a column nor a regular expression ({error}). "
            "To group by the text before the first underscore, give -D 'group=([^/_]+)_[^/]*$'."
        ) from None
    matches = (compiled.search(name) for name in ids)
    keys: Keys = [(match.groups() or match[0]) if match else None for match in matches]
    if ids and not any(keys):
        raise UsageError(
            f"-D group={pattern} is not a column of the data, and as a regular expression it "
            f"matches no image's name, such as {ids[0]}. Give a column, a pattern, or none."
        )
    return keys
