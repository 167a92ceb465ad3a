import io
import json
import shutil

import pytest
from PIL import Image

from paddlecnn.errors import PaddleCNNError
from paddlecnn.registry.datasets import open_dataset


def make(root, files):
    """A file for each name: its lines, or an image where there are none."""
    Image.new("RGB", (4, 4)).save(image := io.BytesIO(), "png")
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes("\n".join(lines).encode() if lines else image.getvalue())
    return root


def images(*names):
    return dict.fromkeys(names)


BIRDS = [f"{kind}/{number}.jpg" for kind in ("001.Gull", "002.Tern") for number in range(6)]
TASK = {"from_name": "choice", "value": {"choices": ["Cat"]}}
SETS = {
    "cub200": (
        images(*(f"images/{bird}" for bird in BIRDS))
        | {
            "images.txt": [f"{number} {bird}" for number, bird in enumerate(BIRDS, 1)],
            "image_class_labels.txt": [f"{number + 1} {number // 6 + 1}" for number in range(12)],
            "train_test_split.txt": [f"{number + 1} {int(number % 6 > 0)}" for number in range(12)],
            "classes.txt": ["1 001.Gull", "2 002.Tern"],
        },
        {"train": ["001.Gull"] * 5 + ["002.Tern"] * 5, "test": ["001.Gull", "002.Tern"]},
        "image_class_labels.txt|train_test_split.txt",
    ),
    "food101": (
        images("images/pie/1.jpg", "images/pie/2.jpg", "images/soup/3.jpg")
        | {"meta/train.txt": ["pie/1", "soup/3"], "meta/test.txt": ["pie/2"]},
        {"train": ["pie", "soup"], "test": ["pie"]},
        "train.txt",
    ),
    "tiny-imagenet": (
        images("train/n1/images/a.JPEG", "train/n2/images/b.JPEG", "val/images/v.JPEG")
        | {
            "wnids.txt": ["n1", "n2"],
            "words.txt": ["n0\tentity", "n1\tgoldfish, Carassius", "n2\ttabby"],
            "val/val_annotations.txt": ["v.JPEG\tn2\t0\t0\t3\t3"],
        },
        {"train": ["goldfish", "tabby"], "validation": ["tabby"]},
        "val_annotations.txt",
    ),
    "pixel-csv": (
        {
            "fer2013.csv": [
                "emotion,pixels,Usage",
                "3,0 9 9 0,Training",
                "0,9 9 9 0,Training",
                "0,1 2 3 4,PublicTest",
                "3,4 3 2 1,PrivateTest",
            ]
        },
        {"train": ["happy", "angry"], "validation": ["angry"], "test": ["happy"]},
        "fer2013.csv",
    ),
    "easydl": (
        images("1.jpg", "2.jpg", "3.jpg")
        | {f"{n}.json": [json.dumps({"labels": [{"name": c}]})] for n, c in enumerate("猫狗", 1)},
        {"train": ["猫", "狗"]},
        "1.json",
    ),
    "label-studio": (
        images("images/a b.jpg", "images/0123abcd-c.jpg", "images/d.jpg")
        | {
            "project-1.csv": [
                "annotation_id,annotator,choice,id,image",
                "1,1,Cat,1,/data/upload/1/89abcdef-a%20b.jpg",
                "2,1,Dog,2,/data/upload/1/0123abcd-c.jpg",
                "3,1,,3,/data/local-files/?d=d.jpg",
            ]
        },
        {"train": ["Cat", "Dog"]},
        "project-1.csv",
    ),
}


def labels(dataset):
    return {name: [dataset.classes[s.label] for s in part] for name, part in dataset.splits.items()}


@pytest.mark.parametrize("name", SETS)
def test_the_plugin_reads_what_the_core_refuses(tmp_path, name):
    files, expected, label_file = SETS[name]
    make(tmp_path / "download", files)
    dataset = open_dataset(tmp_path)
    assert (dataset.origin.reader, labels(dataset)) == (name, expected)
    with pytest.raises(PaddleCNNError, match=label_file):
        open_dataset(f"csv:{tmp_path}")


def test_an_archive_reads_like_its_folder(tmp_path):
    files, expected, _ = SETS["cub200"]
    archive = shutil.make_archive(tmp_path / "cub", "gztar", make(tmp_path / "cub", files))
    assert labels(open_dataset(f"cub200:{archive}")) == expected


def test_a_column_for_each_pixel(tmp_path):
    header = "label,pixel0,pixel1,pixel2,pixel3"
    make(tmp_path, {"train.csv": [header, "7,1,2,3,4", "1,0,0,0,0"], "test.csv": [header[6:]]})
    dataset = open_dataset(f"pixel-csv:{tmp_path}")
    assert labels(dataset) == {"train": ["7", "1"]}
    assert dataset.splits["train"][0].source[..., 0].tolist() == [[1, 2], [3, 4]]


def test_a_full_label_studio_export_and_an_image_with_two_labels(tmp_path):
    task = {"data": {"image": "/data/upload/1/89abcdef-a.jpg"}, "annotations": [{"result": [TASK]}]}
    make(tmp_path, {"a.jpg": None, "export.json": [json.dumps([task])]})
    assert labels(open_dataset(f"label-studio:{tmp_path}")) == {"train": ["Cat"]}
    task["annotations"].append({"result": [{"value": {"choices": ["Dog"]}}]})
    make(tmp_path, {"export.json": [json.dumps([task])]})
    with pytest.raises(PaddleCNNError, match="'Cat', 'Dog'"):
        open_dataset(f"label-studio:{tmp_path}")
