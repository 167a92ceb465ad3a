"""Data sets as people really keep them: each is read rightly, or refused with advice that works."""

import json
import re
import shlex
import shutil
import zipfile
from collections import Counter

import numpy as np
import pytest
from data.makers import contents, encoded, folder_of, noise, tree, write

from paddlecnn.errors import PaddleCNNError
from paddlecnn.registry.datasets import find_reader, open_dataset

IMAGE = encoded(noise("any"))
MASK = encoded(np.tri(8, dtype=np.uint8) * 255)
PETS = {"cat": 2, "dog": 2}


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    """The core alone must read or refuse these."""
    monkeypatch.setattr(
        "paddlecnn.registry.isolation.each_isolated", lambda _, x, __: [None] * len(x)
    )


def images(*patterns, content=None):
    """Files for patterns such as `{cat,dog}/{1,2}.jpg`."""
    names = list(patterns)
    for name in names:
        if match := re.search(r"{(.*?)}", name):
            names += [name.replace(match[0], word, 1) for word in match[1].split(",")]
    return {name: content or encoded(noise(name)) for name in names if "{" not in name}


def table(header, row):
    """Four rows: images 0 and 1 are cats, and 2 and 3 are dogs."""
    facts = (
        {"n": n, "pet": "cat" if n < 2 else "dog", "id": n // 2, "other": 1 - n // 2}
        for n in range(4)
    )
    return "\n".join([header, *(row.format(**fact) for fact in facts)]).strip() + "\n"


def counts(dataset):
    return {
        name: Counter(dataset.classes[s.label] for s in part)
        for name, part in dataset.splits.items()
    }


def workbook(rows):
    base = "http://schemas.openxmlformats.org"
    links = f"{base}/officeDocument/2006/relationships"
    link = f'<Relationships><Relationship Id="r" Type="{links}/%s" Target="%s"/></Relationships>'
    sheets = '<sheets><sheet name="s" r:id="r"/></sheets>'
    cell = {str: '<c t="inlineStr"><is><t>{}</t></is></c>', int: "<c><v>{}</v></c>"}
    cells = "".join(f"<row>{''.join(cell[type(c)].format(c) for c in row)}</row>" for row in rows)
    return {
        "_rels/.rels": link % ("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": link % ("worksheet", "worksheets/sheet.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{links}">{sheets}</workbook>',
        "xl/worksheets/sheet.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
    }


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


FOUR = images("images/{0,1,2,3}.jpg")
TRAIN = {"train": PETS}
BOTH = {"train": PETS, "test": PETS}
READ = {
    "metadata.csv in each split": (
        images("{train,test}/{IMG_0,DSC_1,IMG_2,DSC_3}.jpg")
        | images(
            "{train,test}/metadata.csv",
            content="file_name,label\nIMG_0.jpg,cat\nDSC_1.jpg,cat\nIMG_2.jpg,dog\nDSC_3.jpg,dog",
        ),
        BOTH,
    ),
    "metadata.jsonl in each split": (
        images("data/{train,test}/{0,1,2,3}.jpg")
        | images(
            "data/{train,test}/metadata.jsonl",
            content=table("", '{{"file_name": "{n}.jpg", "label": "{pet}"}}'),
        ),
        BOTH,
    ),
    "a table in each part": (
        images("{north,south}/{0,1,2,3}.jpg")
        | images("{north,south}/metadata.csv", content=table("file_name,label", "{n}.jpg,{pet}")),
        {"train": {"cat": 4, "dog": 4}},
    ),
    "a JSON object of labels": (
        FOUR | {"labels.json": json.dumps({f"{n}.jpg": ["cat", "dog"][n // 2] for n in range(4)})},
        TRAIN,
    ),
    "a JSON list inside an object": (
        FOUR
        | {
            "a.json": json.dumps(
                {
                    "items": [
                        {"image_id": f"{n}.jpg", "class": ["cat", "dog"][n // 2]} for n in range(4)
                    ]
                },
                indent=1,
            )
        },
        TRAIN,
    ),
    "JSON pairs": (
        FOUR
        | {
            "dataset.json": json.dumps(
                {"labels": [[f"{n}.jpg", ["cat", "dog"][n // 2]] for n in range(4)]}
            )
        },
        TRAIN,
    ),
    "JSON Lines with a comment and objects for labels": (
        FOUR
        | {"a.jsonl": table("# pets", '{{"image": "{n}.jpg", "tags": [{{"label": "{pet}"}}]}}')},
        TRAIN,
    ),
    "one-hot columns as NumPy writes them": (
        FOUR | {"a.csv": table("image;cat;dog", "{n}.jpg;{other}.00e+00;{id},0")},
        TRAIN,
    ),
    "spaces between columns": (
        FOUR | {"index.csv": table("image w label", "{n}.jpg 8 {pet}")},
        TRAIN,
    ),
    "a labels.txt of images": (FOUR | {"labels.txt": table("", "{n}.jpg {pet}")}, TRAIN),
    "one-hot columns": (
        FOUR | {"train.csv": table("image_id,cat,dog,UNK", "{n},{other}.0,{id}.0,0.0")},
        TRAIN,
    ),
    "Roboflow's classes": (
        images("{train,test}/{0,1,2,3,4}.jpg")
        | images(
            "{train,test}/_classes.csv",
            content=table("filename, Unlabeled, cat, dog", "{n}.jpg, 0, {other}, {id}")
            + "4.jpg, 1, 0, 0",
        ),
        BOTH,
    ),
    "boxes of one class in each image": (
        FOUR
        | {"_annotations.csv": table("filename,class,xmin", "{n}.jpg,{pet},1\n{n}.jpg,{pet},5")},
        TRAIN,
    ),
    "a label outranks the folders": (
        images("{indoor,outdoor}/{0,1}.jpg")
        | {
            "data.csv": "file,kind\nindoor/0.jpg,cat\nindoor/1.jpg,dog\n"
            "outdoor/0.jpg,cat\noutdoor/1.jpg,dog"
        },
        TRAIN,
    ),
    "is_valid": (
        FOUR
        | {
            "labels.csv": table("path,label,is_valid", "images/{n}.jpg,{pet},False")
            + "images/0.jpg,cat,True"
        },
        {"train": PETS, "validation": {"cat": 1}},
    ),
    "splits by value, with no header": (
        FOUR
        | {
            "all.csv": table("", "TRAIN,gs://bucket/images/{n}.jpg,{pet}") + "TEST,images/0.jpg,cat"
        },
        {"train": PETS, "test": {"cat": 1}},
    ),
    "Usage": (
        FOUR
        | {
            "all.csv": table("image,emotion,Usage", "{n}.jpg,{pet},Training")
            + "0.jpg,cat,PrivateTest"
        },
        {"train": PETS, "test": {"cat": 1}},
    ),
    "a pandas index": (
        images("{train,test}/{0,1,2,3}.png")
        | {
            f"{s}.csv": table(f",{s}_samples,{s}_labels", f"{{n}},/a/{s}/{{n}}.png,{{pet}}")
            for s in ("train", "test")
        },
        BOTH,
    ),
    "a diagnosis among other columns": (
        images("part_1/ISIC_{0,1}.jpg", "{part_2,part_2_again}/ISIC_{2,3}.jpg", content=IMAGE)
        | {
            "metadata.csv": table(
                "lesion_id,image_id,dx,dx_type,sex", "L{n},ISIC_{n},{pet},histo,male"
            )
        },
        TRAIN,
    ),
    "names in synsets.txt": (
        FOUR | {"train.txt": table("", "{n}.jpg {id}"), "synsets.txt": "cat\ndog"},
        TRAIN,
    ),
    "names in JSON": (
        FOUR
        | {
            "train.csv": table("id,label", "{n},{id}"),
            "label_map.json": '{"0": "cat", "1": "dog"}',
        },
        TRAIN,
    ),
    "names in a CSV file": (
        FOUR
        | {"train.csv": table("id,label", "{n}.jpg,{id}"), "classes.csv": "name,id\ndog,1\ncat,0"},
        TRAIN,
    ),
    "tables in a folder of their own": (
        images("{train,test}_images/{0,1,2,3}.jpg")
        | images("annotations/pets_{train,test}_v2.csv", content=table("id,class", "{n},{pet}")),
        BOTH,
    ),
    "class folders, and a table for the test images": (
        images("train/{cat,dog}/{a,b}.jpg", "test/{0,1,2,3}.jpg")
        | {"test.csv": table("id,label", "{n}.jpg,{pet}")},
        BOTH,
    ),
    "a whole table and a test table": (
        images("images/{0,1,2,3,9}.jpg")
        | {
            "labels.csv": table("id,label", "{n}.jpg,{pet}") + "9.jpg,cat",
            "test.csv": "id,label\n9.jpg,cat",
        },
        {"train": PETS, "test": {"cat": 1}},
    ),
    "tables that are not labels": (
        images("{cat,dog}/{1,2}.jpg")
        | {
            "cat.metadata.csv": "file,url\ncat/1.jpg,a\ncat/2.jpg,b",
            "log.csv": "epoch,loss\n1,0.5\n2,0.4",
            "audit.csv": "path,label,suggested\ncat/1.jpg,dog,cat\ndog/1.jpg,cat,dog",
        }
        | images("{cat,dog}/{1,2}.txt", content="a caption"),
        TRAIN,
    ),
    "masks beside the images": (
        images("{cat,dog}/{1,2}.png")
        | images("{cat,dog}/{1,2}_mask.png", "cat/1_mask_1.png", content=MASK),
        TRAIN,
    ),
    "masks beside images/": (
        images("{cat,dog}/images/{1,2}.png") | images("{cat,dog}/masks/{1,2}.png", content=MASK),
        TRAIN,
    ),
    "masks beside the classes": (
        images("{cat,dog}/{1,2}.png") | images("ground_truth/{a,b}.png", content=MASK),
        TRAIN,
    ),
    "masks by their extension": (
        images("{cat,dog}/Imgs/{1,2}.jpg") | images("{cat,dog}/Imgs/{1,2}.png", content=MASK),
        TRAIN,
    ),
    "masks and a table of ids": (
        FOUR
        | images("masks/{0,1,2,3}.png", content=MASK)
        | {"train.csv": table("id,label", "{n},{pet}")},
        TRAIN,
    ),
    "faces with a mask": (images("{mask,no_mask}/{1,2}.png"), {"train": {"mask": 2, "no_mask": 2}}),
    "odd extensions": (images("{cat,dog}/{download,a.jpg_large}") | {"cat/notes": "text"}, TRAIN),
    "splits named for the set": (images("asl_{train,test}/{cat,dog}/{1,2}.jpg"), BOTH),
    "splits in Chinese": (images("{训练集,测试集}/{cat,dog}/{1,2}.jpg"), BOTH),
    "splits inside the classes": (images("{cat,dog}/{train,test}/{1,2}.jpg"), BOTH),
    "images/ inside the splits": (images("{train,test}/images/{cat,dog}/{1,2}.jpg"), BOTH),
    "a wrapper beside code": (images("images/{cat,dog}/{1,2}.jpg") | {"code/a.py": "pass"}, TRAIN),
    "patients inside the classes": (images("{cat,dog}/patient_{1,2}/1.png"), TRAIN),
    "classes with a split's word": (
        images("{freight_train,test_tube}/1.png"),
        {"train": {"freight_train": 1, "test_tube": 1}},
    ),
    "numbered classes": (
        images("{class_1,class_2}/1.png"),
        {"train": {"class_1": 1, "class_2": 1}},
    ),
    "a stray camera name": (images("{cat,dog}.{1,2}.jpg", "IMG_0001.jpg"), TRAIN),
    "names with spaces": (
        images("{0,1,2,3}.jpg")
        | {"train.csv": "0.jpg,dog\n1.jpg,hot dog\n2.jpg,sea lion\n3.jpg,lion"},
        {"train": {"dog": 1, "hot dog": 1, "sea lion": 1, "lion": 1}},
    ),
}


@pytest.mark.parametrize("layout", READ)
def test_a_layout_is_read_from_a_folder_and_from_a_zip(tmp_path, layout):
    files, expected = READ[layout]
    assert counts(open_dataset(folder_of(tmp_path / "set", files))) == expected
    assert counts(open_dataset(zipped(tmp_path / "set.zip", files))) == expected


def test_an_excel_file(tmp_path):
    rows = [("Pets",), ("id", "label"), *((n, ["cat", "dog"][n // 2]) for n in range(4))]
    zipped(folder_of(tmp_path, FOUR) / "labels.xlsx", workbook(rows))
    assert counts(open_dataset(tmp_path)) == TRAIN
    write(tmp_path / "labels.xlsx", "damaged")
    with pytest.raises(PaddleCNNError, match=r"labels\.xlsx seems to hold labels"):
        open_dataset(tmp_path)


# The files, words of the refusal, and what the first command in it gives, if it has one.
REFUSED = {
    "a copy inside the set": (
        images("pets/{cat,dog}/{1,2}.png", "pets/pets/{cat,dog}/{1,2}.png"),
        "another copy",
        TRAIN,
    ),
    "a copy of a class": (images("{cat,dog,dog - Copy}/{1,2}.png"), "is a copy of 'dog'", TRAIN),
    "unsorted images": (images("{cat,dog,unsorted}/{1,2}.png"), "'unsorted' is no class", TRAIN),
    "the same folders twice": (images("{colour,grey}/{cat,dog}/1.png"), "the same folders", TRAIN),
    "parts with classes": (images("batch_{1,2}/{cat,dog}/1.png"), "parts of one set", TRAIN),
    "patients above the classes": (images("{10253,10254}/{cat,dog}/1.png"), "same folders", TRAIN),
    "split parts": (
        images("{train_1,train_2}/{cat,dog}/1.png", "test_a1/{cat,dog}/{1,2}.png"),
        "not look like classes",
        BOTH,
    ),
    "folds": (images("fold{0,1}/{train,test}/{cat,dog}/{1,2}.png"), "parts of one set", BOTH),
    "versions with splits": (
        images("{colour,grey}/{train,test}/{cat,dog}/{1,2}.png"),
        "same folders",
        BOTH,
    ),
    "the same folders deeper down": (
        images("{colour,grey}/v1/{cat,dog}/1.png"),
        "same folders",
        TRAIN,
    ),
    "a slip in a one-hot column": (
        FOUR | {"a.csv": table("image,cat,dog", "{n}.jpg,{other},{id}") + "0.jpg,n/a,0"},
        "line 6: 'n/a' in the column 'cat'",
        None,
    ),
    "folders of folders": (
        images("pets/{cat,dog}/{1,2}.png", "examples/1.png"),
        "only folders",
        TRAIN,
    ),
    "annotations and images": (
        images("images/{cat,dog}_{1,2}.jpg")
        | images("annotations/trimaps/{cat,dog}_{1,2}.png", content=MASK)
        | {"annotations/trainval.txt": "cat_1 1 1\ncat_2 1 1\ndog_1 2 2\ndog_2 2 2"},
        "trainval.txt",
        {"train": {"1": 2, "2": 2}},
    ),
    "COCO": (
        images("{cat,dog}.{1,2}.jpg")
        | {
            "instances.json": json.dumps(
                {
                    "images": [{"file_name": "cat.1.jpg"}, {"file_name": "dog.1.jpg"}],
                    "annotations": [{"id": 1}],
                }
            )
        },
        "instances.json",
        TRAIN,
    ),
    "a MATLAB file": (
        images("jpg/{image,IMG}_{1,2}.jpg") | {"imagelabels.mat": "x"},
        "imagelabels.mat",
        None,
    ),
    "two label columns": (
        FOUR | {"a.csv": table("file,kind,owner", "{n}.jpg,{pet},p{n}")},
        "'kind', 'owner'",
        TRAIN,
    ),
    "two tables": (
        FOUR
        | {"a.csv": table("id,label", "{n}.jpg,{pet}"), "b.csv": table("id,label", "{n}.jpg,{id}")},
        "Both",
        TRAIN,
    ),
    "names against the folders": (
        images("cat/{0,1}.jpg", "dog/{2,3}.jpg")
        | {"train_list.txt": table("", "{pet}/{n}.jpg {id}"), "labels.txt": "dog\ncat"},
        "cat/ would be named 'dog'",
        TRAIN,
    ),
    "parts without classes": (images("images_00{1,2}/{1,2}.png"), "parts of one set", None),
    "a camera's folders": (images("{100CANON,101APPLE}/{1,2}.png"), "parts of one set", None),
    "dates": (images("2024-01-0{1,2}/{1,2}.png"), "parts of one set", None),
    "splits of each class": (images("{cat,dog}_{train,test}/1.png"), "are splits", None),
    "camera names": (images("{IMG,DSC}_{1,2}.jpg"), "not classes", None),
    "splits in names": (images("{Train,Test}_{1,2}.jpg"), "not classes", None),
}


def followed(command):
    words = shlex.split(command)
    return open_dataset(words[3], dict(word.split("=", 1) for word in words[5::2]))


@pytest.mark.parametrize("layout", REFUSED)
@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_layout_is_refused_with_commands_that_work(tmp_path, layout, form):
    files, cause, expected = REFUSED[layout]
    make = folder_of if form == "folder" else zipped
    with pytest.raises(PaddleCNNError, match=cause) as caught:
        open_dataset(make(tmp_path / ("my set" if form == "folder" else "my set.zip"), files))
    assert "unpacked" not in str(caught.value)
    results = [followed(c) for c in re.findall("`(paddlecnn train .*?)`", str(caught.value))]
    assert expected is None or counts(results[0]) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["rust", "scab", "scab rust", "healthy"],
        ["sand sea", "dock sea", "cars dock sand", "sea trees"],
        ["a|b", "b|c", "d", "d"],
        ['"a, b"', "a", "b", "b"],
        ['"1,0,1"', '"0,1,0"', '"0,1,0"', '"1,0,0"'],
        ["16 0", "7", "7", "3"],
        ["['a']", "\"['a', 'b']\"", "['b']", "[]"],
    ],
)
def test_several_labels_in_a_cell_never_become_a_class(tmp_path, labels):
    rows = "".join(f"{n}.jpg,{label}\n" for n, label in enumerate(labels))
    folder_of(tmp_path, FOUR | {"train.csv": "image,labels\n" + rows})
    assert open_dataset(tmp_path).multi_label
    assert len(open_dataset(tmp_path, {"multi_label": "false"}).classes) == len(set(labels))


def test_several_ones_in_a_row_are_multi_label(tmp_path):
    folder_of(tmp_path, FOUR | {"train.csv": table("image,cat,dog", "{n}.jpg,1,{id}")})
    with pytest.raises(PaddleCNNError, match=r"line 4: '2\.jpg' has the labels 'cat', 'dog'"):
        open_dataset(tmp_path, {"multi_label": "false"})
    assert open_dataset(tmp_path).splits["train"][2].tags == (0, 1)


def test_a_patient_column_gives_the_groups(tmp_path):
    rows = "".join(f"{n}.png,P{n // 2},S{n // 6},{n % 2}\n" for n in range(12))
    write(
        tree(tmp_path, *(f"{n}.png" for n in range(12))) / "a.csv",
        "image,Patient ID,site,target\n" + rows,
    )

    def groups(**options):
        dataset = open_dataset(tmp_path, options)
        assert dataset.origin.options == options
        return [sample.group for sample in dataset.splits["train"][:3]]

    assert groups() == ["P0", "P0", "P1"]
    assert groups(group="site") == ["S0"] * 3
    assert groups(group="none") == groups(group="^(.)") == [None] * 3


@pytest.mark.parametrize(
    ("name", "row"),
    [("x", ""), ("train.txt", "{pet}/{n}.jpg {pet}"), ("a.csv", "{pet}/{n}.jpg,{pet}")],
)
def test_include_and_exclude(tmp_path, name, row):
    folder_of(tmp_path, images("cat/{0,1}.jpg", "dog/{2,3}.jpg") | {name: table("", row)})
    assert list(contents(tmp_path, exclude="0.*, dog/3.jpg")["train"]) == ["cat/1.jpg", "dog/2.jpg"]
    assert list(contents(tmp_path, include="dog", exclude="3*")["train"]) == ["dog/2.jpg"]
    assert "Skipping 1 image because" in " ".join(
        open_dataset(tmp_path, {"exclude": "0.jpg"}).notes
    )


def test_every_reader_takes_the_common_options(tmp_path):
    np.savez(tmp_path / "a.npz", x=noise("x", (3, 2, 2)), y=[0, 1, 2])
    dataset = open_dataset(tmp_path / "a.npz", {"exclude": "*0]", "group": "none"})
    assert (dataset.classes, dataset.origin.options["group"]) == (["1", "2"], "none")


def test_whatever_is_skipped_is_counted(tmp_path):
    files = images("{a,b}/1.png") | images("{a,b}/{1,2}.dcm", "a/README", content="text")
    folder_of(tmp_path, files | images("a/1_mask.png", content=MASK))
    notes = " ".join(open_dataset(tmp_path).notes)
    assert "4 .dcm, 1 with no extension" in notes and "1 segmentation mask," in notes
    assert len(contents(tmp_path, include="*")["train"]) == 3


def test_rows_whose_images_are_missing_can_be_skipped(tmp_path):
    folder_of(tmp_path, FOUR | {"train.csv": table("id,label", "{n}.jpg,{pet}") + "9.jpg,cat"})
    with pytest.raises(PaddleCNNError, match="skip_missing=true"):
        open_dataset(tmp_path)
    assert counts(open_dataset(tmp_path, {"skip_missing": "true"})) == TRAIN


def test_a_table_from_elsewhere_is_read_alone(tmp_path):
    folder_of(tmp_path / "photos", images("{1,2}.jpg"))
    rows = f"path,label\n{tmp_path}/photos/1.jpg,'-1\n{tmp_path}/photos/2.jpg,great dane\n"
    folder_of(tmp_path / "Downloads", {"labels.txt": "a\nb", "corrected-labels (1).csv": rows})
    assert open_dataset(tmp_path / "Downloads/corrected-labels (1).csv").classes == [
        "-1",
        "great dane",
    ]


def test_an_archive_is_unpacked_once_and_again_if_its_files_change(tmp_path):
    archive = shutil.make_archive(
        tmp_path / "a", "gztar", folder_of(tmp_path / "a", images("{cat,dog}/{1,2}.png"))
    )
    reader = find_reader(archive)
    assert reader.spec == f"folders:{archive}"
    first = (reader.path / "cat/1.png").stat().st_ino
    assert (find_reader(reader.spec).path / "cat/1.png").stat().st_ino == first
    (reader.path / "cat/1.png").unlink()
    assert counts(open_dataset(archive)) == TRAIN


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_a_zip_whose_names_are_not_marked_as_utf8(tmp_path, encoding):
    names = ["可回收物", "厨余垃圾"]
    stand_ins = {
        letter * len(name.encode(encoding)): name for letter, name in zip("QZ", names, strict=True)
    }
    content = zipped(
        tmp_path / "a.zip", {f"{name}/1.png": IMAGE for name in stand_ins}
    ).read_bytes()
    for stand_in, name in stand_ins.items():
        content = content.replace(stand_in.encode(), name.encode(encoding))
    assert set(open_dataset(write(tmp_path / "a.zip", content)).classes) == set(names)
