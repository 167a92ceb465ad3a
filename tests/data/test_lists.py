"""List files, label files and CSV files, as people save them."""

import random

import pytest
from data.makers import contents, folder_of, tree, write

from paddlecnn.errors import PaddleCNNError
from paddlecnn.readers.text import read_lines
from paddlecnn.registry.datasets import open_dataset

PETS = {"cat/1.jpg": "cat", "cat/a b.jpg": "cat", "dog/1.jpg": "dog"}
LIST = "cat/1.jpg\t0\ncat/a b.jpg\t0\ndog/1.jpg\t1\n"
CSV = "path,label\ncat/1.jpg,cat\ncat/a b.jpg,cat\ndog/1.jpg,dog\n"


@pytest.fixture
def pets(tmp_path):
    return folder_of(tree(tmp_path, *PETS), {"label.txt": "0 cat\n1 dog\n"})


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        LIST.replace("\t", " "),
        LIST.replace("\t", ", "),
        LIST.replace("\n", " \r\n\r\n"),
        LIST.replace("\n", "\r").strip(),
        LIST.replace("/", "\\"),
        LIST.replace("\n", ".0\n"),
        LIST.replace("\n", ".000000e+00\n"),
        LIST.replace("\t0", "\t０"),
        LIST.replace("\t0", " cat").replace("\t1", " dog"),
        LIST.replace("cat/a b.jpg\t", '"cat/a b.jpg" '),
        LIST.replace(".jpg", ".JPG"),
        LIST.replace("cat/", "C:\\Users\\Li Lei\\pets\\cat\\").replace("dog/", "/home/li/dog/"),
        LIST.replace("cat/", "./data/pets/cat/"),
        "My pets, 2024\n\npath label\n" + LIST + "# dog/2.jpg 1\n",
        LIST.encode("utf-8-sig"),
        LIST.encode("utf-16"),
        LIST.encode("utf-16-le"),
    ],
)
def test_a_list_however_it_was_saved(pets, text):
    write(pets / "train_list.txt", text)
    assert contents(pets) == {"train": PETS}


@pytest.mark.parametrize("pattern", ["{}_list.txt", "{}.txt", "pets_{}.txt"])
def test_list_names(pets, pattern):
    lists = {"train": LIST, "val": "dog/1.jpg 1", "test": "cat/1.jpg 0"}
    folder_of(pets, {pattern.format(split): text for split, text in lists.items()})
    expected = {"train": PETS, "validation": {"dog/1.jpg": "dog"}, "test": {"cat/1.jpg": "cat"}}
    assert contents(pets) == expected
    assert contents(pets, open_dataset(pets / pattern.format("train"))) == expected
    assert contents(pets, open_dataset(pets / pattern.format("val"))) == {
        "train": {"dog/1.jpg": "dog"}
    }


def test_an_unlabelled_test_list_is_skipped_aloud(pets):
    dataset = open_dataset(folder_of(pets, {"train.txt": LIST, "test.txt": "cat/a b.jpg\n"}))
    assert list(dataset.splits) == ["train"]
    assert "test.txt" in dataset.notes[0]


def test_paths_start_from_each_splits_image_root(tmp_path):
    tree(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg")
    folder_of(tmp_path, {"train_list.txt": "a/1.jpg 0\nb/1.jpg 1", "val_list.txt": "a/1.jpg 0"})
    assert contents(tmp_path)["validation"] == {"val/a/1.jpg": "0"}
    write(tmp_path / "val_list.txt", "b/1.jpg 1")
    with pytest.raises(PaddleCNNError, match=r"val_list\.txt, line 1: there is no image"):
        open_dataset(tmp_path)


def test_an_image_root_elsewhere(pets):
    path = write(pets / "meta/train.txt", LIST)
    assert len(open_dataset(path, {"root": ".."}).splits["train"]) == 3


@pytest.mark.parametrize(
    ("name", "text", "ids", "classes"),
    [
        (None, "", (10, 2), ["2", "10"]),
        (None, "", (5, 1), ["1", "5"]),
        (None, "", ("010", "002"), ["002", "010"]),
        ("label.txt", "1 ant\n0 zebra finch\n", (1, 0), ["zebra finch", "ant"]),
        ("label.txt", "Classes\nid name\n3\tz\n7\ta\n", (7, 3), ["z", "a"]),
        ("labels.txt", "zebra\n\nant\n", (1, 0), ["zebra", "ant"]),
        ("labels.txt", "label\nzebra\nant\n", (1, 0), ["zebra", "ant"]),
        ("labels.txt", "zebra\nant\n", (2, 1), ["zebra", "ant"]),
        ("labels.txt", "zebra\nant\n", ("ant", "zebra"), ["zebra", "ant"]),
        ("labels.txt", "20 yuan\n10 yuan\n", (1, 0), ["20 yuan", "10 yuan"]),
    ],
)
def test_class_ids_keep_their_order(tmp_path, name, text, ids, classes):
    tree(tmp_path, "x.jpg", "y.jpg")
    folder_of(tmp_path, {"train.txt": f"x.jpg {ids[0]}\ny.jpg {ids[1]}", name or "other": text})
    dataset = open_dataset(tmp_path)
    assert dataset.classes == classes
    assert [sample.label for sample in dataset.splits["train"]] == [1, 0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.txt", LIST + "bird/1.jpg 1", "line 4: there is no image 'bird/1.jpg'"),
        ("train.txt", "dog/a b.jpg 1", "line 1: there is no image"),
        ("train.txt", "1.jpg 1", "line 1: '1.jpg' could be"),
        ("train.txt", "D:\\old\\a b.jpg 1", "line 1: there is no image"),
        ("train.txt", LIST + "\ncat/1.jpg", "line 5: .* and a label"),
        ("train.txt", LIST + "cat/1.jpg 7", "line 4: .*label.txt has no class '7'"),
        ("train.txt", LIST + "cat/1.jpg NaN", "line 4: 'NaN' is not a class id"),
        ("train.txt", "cat/1.jpg\t0,0,1", "line 1: .*label.txt has no class '2'"),
        ("train.txt", "", "no line with an image"),
        ("train.txt", bytes(range(256)), "as text"),
        ("train.csv", "\n", "is empty"),
        ("train.csv", "file,label\n", "no row near the top names an image"),
        ("train.csv", CSV + "cat/9.jpg,cat", "line 5: there is no image"),
        ("train.csv", "id,label\ngone,cat\na b,cat", "line 2: there is no image 'gone'"),
        ("train.csv", CSV + "cat/1.jpg,", "line 5: .* has no label"),
        ("train.csv", CSV + "cat/1.jpg,cat,tabby", "line 5: it has more cells"),
        ("train.csv", CSV.replace(",cat", ',"cat', 1), "line 2: .* control code"),
        ("train.csv", "file,age\ncat/1.jpg,1.5", "line 2: '1.5' is not a class id"),
        ("train.csv", "file,kind,owner\ncat/1.jpg,cat,li", "'kind', 'owner'.*label_column"),
    ],
)
def test_a_fault_is_named_with_its_line(pets, name, text, message):
    with pytest.raises(PaddleCNNError, match=message):
        open_dataset(write(pets / name, text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My pets\ncat\ndog\n", "Remove any title"),
        ("cat\ncat\n", "line 2: .* repeated"),
        ("", "empty"),
    ],
)
def test_a_label_file_that_would_mislead(tmp_path, text, message):
    folder_of(tree(tmp_path, *PETS), {"train.txt": LIST, "labels.txt": text})
    with pytest.raises(PaddleCNNError, match=message):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.partition("\n")[2],
        CSV.replace(",", ";"),
        CSV.replace(",", "\t").encode("utf-16"),
        "sep=;\r\n" + CSV.replace(",", ";").replace("\n", ";;\r\n;;;\r\n"),
        "Pets, as of May\n\n" + CSV.replace("path,label", "Bild,Tier"),
        '"cat", "cat/1.jpg"\n"cat", "cat/a b.jpg"\n"dog", "dog/1.jpg"\n',
        ",id,width,label\n0,cat/1,5,0\n1,a b,6,0\n2,dog/1,7,1\n",
    ],
)
def test_a_csv_however_it_was_saved(pets, text):
    write(pets / "labels.csv", text)
    assert contents(pets) == {"train": PETS}


def test_kaggle_ids_are_not_confused_with_row_numbers(tmp_path):
    tree(tmp_path, "train/0.jpg", "train/1.jpg", "test/0.jpg")
    write(tmp_path / "train.csv", ",id,breed\n0,1,pug\n1,0,akita\n")
    write(tmp_path / "test.csv", "id\n0\n")
    write(tmp_path / "sample_submission.csv", "id,breed\n0,pug\n")
    assert contents(tmp_path) == {"train": {"train/1.jpg": "pug", "train/0.jpg": "akita"}}
    assert "1 unlabelled test" in " ".join(open_dataset(tmp_path).notes)


@pytest.mark.parametrize("options", [{}, {"label_column": "kind"}])
def test_a_test_table_without_the_label_column_is_unlabelled(pets, options):
    write(pets / "train.csv", "file,kind\ncat/1.jpg,cat\ndog/1.jpg,dog\n")
    write(pets / "test.csv", "file,width\ncat/a b.jpg,640\n")
    assert list(contents(pets, **options)) == ["train"]
    write(pets / "test.csv", "file,width,kind\ncat/a b.jpg,640,cat\n")
    assert contents(pets, **options)["test"] == {"cat/a b.jpg": "cat"}


@pytest.mark.parametrize("option", ["path_column", "label_column"])
def test_a_chosen_column_must_be_there(pets, option):
    with pytest.raises(PaddleCNNError, match="no column 'kind'"):
        open_dataset(write(pets / "train.csv", CSV), {option: "kind"})


def test_a_split_column_and_a_chosen_label_column(pets):
    text = "file,kind,owner,split\ncat/1.jpg,cat,li,train\ndog/1.jpg,cat,bo,Test\n"
    dataset = open_dataset(write(pets / "all.csv", text), {"label_column": "kind"})
    assert contents(pets, dataset) == {"train": {"cat/1.jpg": "cat"}, "test": {"dog/1.jpg": "cat"}}


def test_a_likely_slip_is_pointed_out(tmp_path):
    path = write(tree(tmp_path, *PETS) / "train.csv", CSV + "dog/1.jpg,Cat\n")
    assert "train.csv, line 5: 'Cat' is a class apart from 'cat'." in open_dataset(path).notes


@pytest.mark.parametrize(
    ("encoding", "names", "said"),
    [
        ("gbk", ["猫", "狗"], "GB18030"),
        ("gbk", ["可回收物", "厨余垃圾"], "GB18030"),
        ("cp1252", ["Käfer", "Vögel"], "Windows-1252"),
        ("cp1252", ["café", "thé"], "Windows-1252"),
        ("utf-16", ["猫", "thé"], "UTF-16"),
        ("utf-8", ["猫", "thé"], None),
        ("utf-8", ["cat", "dog"], None),
    ],
)
def test_encodings_are_read_and_named(tmp_path, encoding, names, said):
    files = {f"{name}/{i}.jpg": name for name in names for i in (1, 2)}
    lines = "".join(f"{file} {names.index(name)}\n" for file, name in files.items())
    write(tree(tmp_path, *files) / "train.txt", lines.encode(encoding))
    write(tmp_path / "labels.txt", "\n".join(names).encode(encoding))
    assert contents(tmp_path) == {"train": files}
    notes = open_dataset(tmp_path).notes
    assert said.lower() in notes[0].lower() if said else not notes


def test_an_option_overrides_the_encoding(pets):
    write(pets / "label.txt", "0 кот\n1 пёс\n".encode("cp1251"))
    write(pets / "train.txt", LIST)
    assert open_dataset(pets, {"encoding": "cp1251"}).classes == ["кот", "пёс"]
    with pytest.raises(PaddleCNNError, match="unknown encoding"):
        open_dataset(pets, {"encoding": "klingon"})


def test_valid_utf8_is_never_misread(tmp_path):
    chance = random.Random(0)
    for _ in range(300):
        text = "".join(chance.choices("ab 01\t+-~{é ßñ’猫狗川я😀", k=chance.randint(1, 12)))
        text = "a.jpg 0 " * chance.choice([0, 0, 1, 500]) + text
        assert read_lines(write(tmp_path / "a.txt", text), None, []) == [text]
