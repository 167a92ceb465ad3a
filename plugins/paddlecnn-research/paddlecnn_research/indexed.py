"""Research sets whose text files list the images, their classes and their splits."""

from collections import Counter
from pathlib import Path

from paddlecnn.plugin import Dataset, counted, reader, walk_images
from paddlecnn_research.files import Index, folder_with, lines_of, required_folder

Rows = dict[str, list[tuple[Path, str, str]]]

_CUB = ("images.txt", "image_class_labels.txt", "classes.txt", "train_test_split.txt", "images")
_FOOD = ("meta/train.txt", "meta/test.txt", "images")
_TINY = ("wnids.txt", "train", "val/val_annotations.txt")


@reader(recognises=lambda path: folder_with(path, *_CUB) is not None)
def cub200(path: Path) -> Dataset:
    """CUB-200-2011 birds (Wah et al., 2011), with the published split."""
    folder = required_folder(path, *_CUB)
    images, labels, names, is_training = (Index(folder / name) for name in _CUB[:4])
    rows: Rows = {"train": [], "test": []}
    for number, image in images.items():
        split = "train" if is_training[number] == "1" else "test"
        rows[split].append((folder / "images" / image, names[labels[number]], image))
    return Dataset.from_names(rows, layout="CUB-200 index files")


@reader(recognises=lambda path: folder_with(path, *_FOOD) is not None)
def food101(path: Path) -> Dataset:
    """Food-101 (Bossard et al., 2014), with the published split."""
    folder = required_folder(path, *_FOOD)
    rows: Rows = {
        split: [
            (folder / "images" / f"{line}.jpg", line.partition("/")[0], f"{line}.jpg")
            for line in lines_of(folder / "meta" / f"{split}.txt")
        ]
        for split in ("train", "test")
    }
    return Dataset.from_names(rows, layout="Food-101 lists")


@reader(recognises=lambda path: folder_with(path, *_TINY) is not None)
def tiny_imagenet(path: Path) -> Dataset:
    """Tiny ImageNet, whose validation labels are in val_annotations.txt."""
    folder = required_folder(path, *_TINY)
    names = _wordnet_names(folder)
    rows: Rows = {"train": [], "validation": []}
    for image in walk_images(folder / "train"):
        rows["train"].append(
            (folder / "train" / image, names[image.partition("/")[0]], f"train/{image}")
        )
    # Many people sort the validation images into class folders, so they are found by name.
    labels = Index(folder / "val/val_annotations.txt")
    for image in walk_images(folder / "val"):
        wnid = labels[image.rpartition("/")[2]].partition("\t")[0]
        rows["validation"].append((folder / "val" / image, names[wnid], f"val/{image}"))
    unlabelled = len(list(walk_images(folder / "test"))) if (folder / "test").is_dir() else 0
    notes = [f"Skipping {counted(unlabelled, 'unlabelled test image')}."] if unlabelled else []
    return Dataset.from_names(rows, layout="Tiny ImageNet", notes=notes)


def _wordnet_names(folder: Path) -> Index:
    """Each class's first name in words.txt, with its id if another class has the same."""
    names = Index(folder / "wnids.txt")
    words = Index(folder / "words.txt") if (folder / "words.txt").exists() else {}
    first = {wnid: words.get(wnid, wnid).partition(",")[0] for wnid in names}
    uses = Counter(first.values())
    names.update({wnid: n if uses[n] == 1 else f"{n} {wnid}" for wnid, n in first.items()})
    return names
