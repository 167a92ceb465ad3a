import pytest
from data.makers import class_folders, contents, prepared, tree, write

from paddlecnn.errors import PaddleCNNError
from paddlecnn.registry.datasets import open_dataset


@pytest.mark.parametrize("wrapper", ["", "pets/", "download/pets/"])
def test_class_folders_with_junk(tmp_path, wrapper):
    images = {"cat/a.JPG": "cat", "cat/more/b.jfif": "cat", "dog/c.webp": "dog"}
    junk = [".ipynb_checkpoints/a.jpg", "cat/.ipynb_checkpoints/a.jpg", "cat/._a.jpg", ".DS_Store"]
    junk += ["dog/Thumbs.db", "LICENSE.txt", "dog/LICENSE.txt", "docs/notes.txt"]
    tree(tmp_path / wrapper, *images, *junk)
    tree(tmp_path, "__MACOSX/cat/a.jpg", "README.md")
    assert open_dataset(tmp_path).classes == ["cat", "dog"]
    assert contents(tmp_path) == {"train": {wrapper + name: c for name, c in images.items()}}


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train", "val", "validation"),
        ("Train", "VALID", "validation"),
        ("trainval", "Test", "test"),
        ("train/train", "validation", "validation"),
        ("pets/train_data", "pets/test_data", "test"),
    ],
)
def test_split_folders(tmp_path, train, other, split):
    tree(tmp_path, f"{train}/a/1.png", f"{train}/b/1.png", f"{other}/b/2.png")
    assert contents(tmp_path) == {
        "train": {f"{train}/a/1.png": "a", f"{train}/b/1.png": "b"},
        split: {f"{other}/b/2.png": "b"},
    }


def test_trainval_gives_way_to_train(tmp_path):
    tree(tmp_path, "train/a/1.png", "train/b/1.png", "trainval/a/1.png", "trainval/b/2.png")
    assert set(contents(tmp_path)["train"]) == {"train/a/1.png", "train/b/1.png"}
    assert "trainval" in open_dataset(tmp_path).notes[0]


def test_classes_match_by_name(tmp_path):
    class_folders(tmp_path / "train", a=1, b=1, c=1)
    tree(tmp_path, "val/b/9.png", "val/c/9.png")
    (tmp_path / "val/a").mkdir()
    assert [sample.label for sample in open_dataset(tmp_path).splits["validation"]] == [1, 2]


def test_a_class_that_train_lacks_is_named(tmp_path):
    tree(tmp_path, "train/a/1.png", "train/b/1.png", "val/zebra/1.png")
    with pytest.raises(PaddleCNNError, match="validation split has images of 'zebra'"):
        open_dataset(tmp_path)


def test_names_are_in_natural_order_and_stay_as_they_are(tmp_path):
    names = ["1", "2", "10", "=1+1", "[red] $x$", "café", "猫"]
    tree(tmp_path / "我的 photos", *(f"{name}/a b.png" for name in names))
    assert open_dataset(tmp_path).classes == names


def test_accents_match_however_they_are_stored(tmp_path):
    tree(tmp_path, "train/cafe\u0301/1.png", "train/tea/1.png", "val/caf\u00e9/2.png")
    assert list(contents(tmp_path)["validation"].values()) == ["caf\u00e9"]


@pytest.mark.parametrize("unlabelled", ["test/1.jpg", "test/test/1.jpg", "test/unknown/1.jpg"])
@pytest.mark.parametrize("names", [("a/1.jpg", "b/1.jpg"), ("a.1.jpg", "b.1.jpg")])
def test_an_unlabelled_test_folder_is_skipped_aloud(tmp_path, unlabelled, names):
    dataset = open_dataset(tree(tmp_path, unlabelled, *(f"train/{name}" for name in names)))
    assert (dataset.classes, list(dataset.splits)) == (["a", "b"], ["train"])
    assert "unlabelled" in " ".join(dataset.notes)


def test_a_test_folder_beside_the_classes(tmp_path):
    dataset = open_dataset(tree(tmp_path, "cat/1.jpg", "dog/1.jpg", "test/1.jpg"))
    assert (dataset.classes, list(dataset.splits)) == (["cat", "dog"], ["train"])
    assert "1 unlabelled" in dataset.notes[0]
    assert contents(tree(tmp_path, "test/dog/2.jpg"))["test"] == {"test/dog/2.jpg": "dog"}


@pytest.mark.parametrize(
    "names",
    [("bus", "car", "train"), ("control", "test"), ("expired", "invalid", "valid")],
)
def test_a_class_called_like_a_split_needs_an_option(tmp_path, names):
    class_folders(tmp_path, **dict.fromkeys(names, 1))
    with pytest.raises(PaddleCNNError, match="splits=false"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, {"splits": "false"}).classes == list(names)


def test_deeper_folders_are_pointed_out(tmp_path):
    dataset = open_dataset(tree(tmp_path, "cat/p1/1.jpg", "cat/p2/1.jpg", "dog/p3/1.jpg"))
    assert dataset.classes == ["cat", "dog"]
    (note,) = dataset.notes
    assert "cat/p1/1.jpg counts as 'cat'" in note


def test_a_class_called_train_inside_a_split(tmp_path):
    tree(tmp_path, "train/bus/1.png", "train/train/1.png", "test/train/2.png")
    assert contents(tmp_path)["test"] == {"test/train/2.png": "train"}


def test_a_circle_of_links_ends(tmp_path):
    class_folders(tmp_path, a=1, b=1)
    try:
        (tmp_path / "a/again").symlink_to(tmp_path / "a")
    except OSError:
        pytest.skip("needs symbolic links")
    assert len(contents(tmp_path)["train"]) == 2


def test_labels_in_names(tmp_path):
    names = {"cat.12.jpg": "cat", "dog_7.jpg": "dog", "cat (2).png": "cat", "dog3.png": "dog"}
    names["great_dane_10.jpg"] = "great_dane"
    tree(tmp_path, *names, "12.jpg", "thumbnails/cat.12.jpg")
    assert contents(tmp_path) == {"train": names}
    assert "2 unlabelled" in open_dataset(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["IMG_1.jpg", "IMG_2.jpg"], "only one class, 'IMG'"),
        (["1.jpg", "2.jpg"], "paddlecnn infer"),
        (["cat/1.jpg", "cat/2.jpg"], "at least two"),
        (["train/cat/1.jpg", "train/cat/2.jpg"], "at least two"),
        (["test/cat/1.jpg", "test/dog/2.jpg"], "no images to train on"),
        ([f"IMG_202401{day:02}_1200.jpg" for day in range(20)], "these are not classes"),
    ],
)
def test_what_is_not_a_training_set(tmp_path, names, message):
    with pytest.raises(PaddleCNNError, match=message):
        prepared(tree(tmp_path, *names))


def test_readers_are_asked_in_order(tmp_path):
    tree(tmp_path, "a.1.png", "b.1.png")
    assert open_dataset(tmp_path).origin.reader == "filenames"
    class_folders(tmp_path, a=1, b=1)
    write(tmp_path / "predictions.csv", "path,label\na/0.png,b\nb/0.png,a\n")
    write(tmp_path / "labels.csv", "id,name\na,ant\nb,bee\n")
    assert open_dataset(tmp_path).origin.reader == "folders"
    write(tmp_path / "train.csv", "a/0.png,x\nb/0.png,y\n")
    assert open_dataset(tmp_path).origin.reader == "csv"
    write(tmp_path / "train.txt", "a/0.png 0\nb/0.png 1\n")
    assert open_dataset(tmp_path).origin.reader == "lists"


@pytest.mark.parametrize("header", ["path,label,probability", "path,truth,label,probability"])
def test_our_own_predictions_are_not_taken_for_labels(tmp_path, header):
    tree(tmp_path, "a.1.png", "b.1.png")
    write(tmp_path / "out.csv", f"\ufeff{header}\na.1.png,b,0.9\nb.1.png,a,0.8\n")
    assert contents(tmp_path) == {"train": {"a.1.png": "a", "b.1.png": "b"}}
