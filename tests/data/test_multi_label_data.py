"""Multi-label data, in the forms that users keep it."""

import json
from pathlib import Path

import numpy as np
import pytest
from data.makers import TINY, noise, prepared, tree, write

from paddlecnn.data.check import audit
from paddlecnn.data.image_set import load
from paddlecnn.errors import PaddleCNNError
from paddlecnn.plugin import Dataset, dataset_from_arrays
from paddlecnn.registry.datasets import find_reader, open_dataset

NAMES = ["cat", "dog", "sea lion"]
MARKS = [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1], [1, 1, 1]] * 2
TAGS = [[name for name, mark in zip(NAMES, row, strict=True) if mark] for row in MARKS]


def lines(template, cell, rows=TAGS):
    return "".join(template.format(f"{n}.png", cell(row)) + "\n" for n, row in enumerate(rows))


def vector(separator):
    return lambda row: separator.join(map(str, row))


def names_in(dataset, split="train"):
    images = load(dataset, split, TINY, print)
    return [[dataset.classes[c] for c in images.classes_of(row)] for row in range(len(images))]


@pytest.fixture
def folder(tmp_path):
    return tree(tmp_path, *(f"{n}.png" for n in range(len(TAGS))))


FORMS = {
    "bars": ("a.csv", "image,labels\n" + lines("{},{}", "|".join)),
    "commas": ("a.csv", "image,tags\n" + lines('{},"{}"', ", ".join)),
    "Chinese commas": ("a.csv", "image,labels\n" + lines("{},{}", "\u3001".join)),
    "Python lists": ("a.csv", "image,labels\n" + lines('{},"{}"', str)),
    "columns": ("a.csv", "image,cat,dog,sea lion\n" + lines("{},{}", vector(","), MARKS)),
    "JSON": ("a.jsonl", lines('{{"image": "{}", "labels": {}}}', json.dumps)),
    "floats": ("a.csv", "image,labels\n" + lines("{},{}", lambda r: np.float32(r), MARKS)),
    "PaddleClas": ("train.txt", lines("{}\t{}", vector(","), MARKS)),
    "tabs": ("train.txt", lines("{}\t{}", vector("\t"), MARKS)),
    "a row each": (
        "a.csv",
        "image,label\n"
        + "".join(f"{n}.png,{tag}\n" for n, tags in enumerate(TAGS) for tag in tags or [""]),
    ),
}


@pytest.mark.parametrize("option", [{}, {"multi_label": "true"}])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels(folder, form, option):
    name, text = FORMS[form]
    write(folder / name, text)
    if form in ("floats", "PaddleClas", "tabs"):
        write(folder / "label.txt", "0 cat\n1 dog\n2 sea lion\n")
    dataset = open_dataset(folder, option)
    assert (dataset.multi_label, dataset.classes, names_in(dataset)) == (True, NAMES, TAGS)
    assert audit(dataset).class_counts == {"train": np.sum(MARKS, axis=0).tolist()}


def test_a_blank_test_row_has_no_labels_unless_all_are_blank(folder):
    write(folder / "train.csv", "image,labels\n0.png,a b\n1.png,a\n2.png,b\n")
    write(folder / "test.csv", "image,labels\n3.png,b\n4.png,\n")
    assert names_in(open_dataset(folder), "test") == [["b"], []]
    write(folder / "test.csv", "image,labels\n3.png,\n4.png,\n")
    assert list(open_dataset(folder).splits) == ["train"]


def test_rows_of_zeros_alone_are_ambiguous(folder):
    write(folder / "a.csv", "image,cat,dog\n0.png,1,0\n1.png,0,1\n2.png,0,0\n")
    with pytest.raises(PaddleCNNError, match=r"line 4.*multi_label=true"):
        open_dataset(folder)
    assert names_in(open_dataset(folder, {"multi_label": "true"})) == [["cat"], ["dog"], []]


def test_a_model_settles_whether_two_words_are_one_class(folder):
    write(folder / "a.csv", "image,label\n0.png,sea lion\n1.png,cat\n")
    reader = find_reader(folder)
    assert not reader.read().multi_label
    assert names_in(reader.read_for(NAMES, True)) == [["sea lion"], ["cat"]]
    assert names_in(reader.read_for(["cat", "lion", "sea"], True)) == [["lion", "sea"], ["cat"]]
    write(folder / "a.csv", "image,label\n0.png,sea lion\n1.png,sea\n2.png,lion\n")
    assert not reader.read_for(["lion", "sea", "sea lion"], False).multi_label
    with pytest.raises(PaddleCNNError, match="This data is multi-label"):
        reader.read_for(["lion", "sea"], False)


def test_a_file_in_two_class_folders_has_both_classes(tmp_path):
    tree(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png")
    write(tmp_path / "dog/copy.png", (tmp_path / "cat/2.png").read_bytes())
    dataset = open_dataset(tmp_path, {"multi_label": "true"})
    assert names_in(dataset) == [["cat"], ["cat", "dog"], ["dog"], ["cat", "dog"]]
    assert not open_dataset(tmp_path, {"multi_label": "false"}).multi_label


def test_arrays_are_multi_label_unless_they_are_one_hot():
    images = noise("arrays", (len(MARKS), 8, 8, 3))
    pairs = {"train": (images, MARKS), "test": (images[:3], np.eye(3))}
    dataset = dataset_from_arrays(pairs, classes=NAMES)
    assert (names_in(dataset), names_in(dataset, "test")) == (TAGS, [[name] for name in NAMES])
    assert not dataset_from_arrays(pairs["test"]).multi_label
    with pytest.raises(PaddleCNNError, match="need 0s and 1s of shape"):
        dataset_from_arrays(pairs | {"test": (images[:3], [0, 1, 2])})


def test_a_rare_class_is_on_both_sides_of_a_split():
    rows = [(noise(f"{n}"), ["a", "b", "rare"][: 2 + (n < 2)], f"{n}") for n in range(60)]
    data, _ = prepared(Dataset.from_tags({"train": rows}))
    assert data.train.tags[:, 2].sum() == data.test.tags[:, 2].sum() == 1


def test_split_writes_lists_that_read_back(folder, run):
    write(folder / "a.csv", FORMS["bars"][1])
    run("data", "show", folder, "--out", folder.parent / f"{folder.name}.png")
    run("data", "split", folder, "--out", folder / "lists", "--test", 0.3)
    dataset = open_dataset(folder / "lists")
    found = {
        int(Path(sample.source).stem): names
        for split, samples in dataset.splits.items()
        for sample, names in zip(samples, names_in(dataset, split), strict=True)
    }
    assert found == dict(enumerate(TAGS))
    assert "\t1,1,1\n" in (folder / "lists/train.txt").read_text()
