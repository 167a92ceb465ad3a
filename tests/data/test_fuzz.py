"""Seeded property tests of our parsers. PADDLECNN_FUZZ sets the number of rounds."""

import csv
import gzip
import io
import random

import numpy as np
import pytest
from data.makers import ROUNDS, cifar10_files, folder_of, idx_files, noise, tar_bytes, tree, write

from paddlecnn.errors import PaddleCNNError
from paddlecnn.readers.cifar import cifar
from paddlecnn.readers.idx import idx
from paddlecnn.readers.lists import lists
from paddlecnn.readers.npz import npz
from paddlecnn.readers.table import table

IMAGES = ["a/1.jpg", "a/b c.jpg", "猫/2.png", "d.e/f,g.jpeg", "é;.jpg"]
PIECES = [
    b"\n",
    b"\r",
    b"\t",
    b" ",
    b",",
    b";",
    b'"',
    b"\\",
    b"\0",
    b"\xff\xff\xff\x7f",
    b"-1",
    b"1e99",
]


def npz_bytes():
    buffer = io.BytesIO()
    np.savez(buffer, x=noise("x", (2, 2, 2)), y=[0, 1], classes=["a", "b"])
    return buffer.getvalue()


CASES = {
    "lists": (lists, {"train.txt": "a/1.jpg 0\n猫/2.png\t1\n", "label.txt": "0 a\n1 b\n"}),
    "named lists": (
        lists,
        {"train.txt": "a/b c.jpg 1\n", "val.txt": "1 0\n", "labels.txt": "a\nb"},
    ),
    "csv": (table, {"train.csv": 'id,label,split\n1,a,train\n"d.e/f,g.jpeg",b,train\n2,a,val\n'}),
    "bare csv": (table, {"train.csv": "a/1.jpg;0\n猫/2.png;1\n", "test.csv": "a/1.jpg\n"}),
    "idx": (idx, idx_files()),
    "idx.gz": (idx, {name: gzip.compress(data, mtime=0) for name, data in idx_files().items()}),
    "cifar binary": (cifar, cifar10_files(binary=True)),
    "cifar pickle 2": (cifar, cifar10_files()),
    "cifar pickle 5": (cifar, cifar10_files(protocol=5)),
    "cifar.tar": (cifar, {"x.tar": gzip.decompress(tar_bytes(cifar10_files(binary=True)))}),
    "npz": (npz, {"x.npz": npz_bytes()}),
}


def damaged(content, chance):
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(chance.randint(1, 3)):
        # The structure of a long file lies at its two ends.
        start = chance.randint(-min(len(data), 200), min(len(data), 200)) % (len(data) + 1)
        piece = chance.choice(
            [b"", chance.randbytes(1), chance.choice(PIECES), data[start - 9 : start]]
        )
        data[start : start + chance.choice([0, 1, len(piece), len(piece), 9, len(data)])] = piece
    return bytes(data)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("case", CASES)
def test_a_damaged_file_gives_a_data_set_or_our_own_error(tmp_path, case):
    read, files = CASES[case]
    folder_of(tree(tmp_path, *IMAGES), files)
    path = tmp_path / next(iter(files)) if len(files) == 1 else tmp_path
    assert read(path).splits["train"]
    chance, refusals = random.Random(case), 0
    for _ in range(ROUNDS):
        name = chance.choice(list(files))
        write(tmp_path / name, damaged(files[name], chance))
        try:
            dataset = read(path)
        except PaddleCNNError:
            refusals += 1
        else:
            for samples in dataset.splits.values():
                assert all(0 <= sample.label < len(dataset.classes) for sample in samples)
        write(tmp_path / name, files[name])
    assert refusals


@pytest.mark.parametrize("read", [lists, table])
def test_what_was_written_is_what_is_read(tmp_path, read):
    tree(tmp_path, *IMAGES)
    chance, names = random.Random(0), ["cat", "big dog", "=1+1", "<b>", "狗", "a, b", "it's", "7"]
    for _ in range(ROUNDS):
        rows = [(chance.choice(IMAGES), chance.choice(names)) for _ in range(chance.randint(1, 6))]
        end, text = chance.choice(["\n", "\r\n", "\n\n"]), io.StringIO()
        if read is lists:
            text.writelines(chance.choice(["\t", " ", "  "]).join(row) + end for row in rows)
        else:
            writer = csv.writer(text, delimiter=chance.choice(",;\t"), lineterminator=end)
            writer.writerows([("file", "class")] * chance.randint(0, 1) + rows)
        content = text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"]))
        dataset = read(write(tmp_path / "data", content))
        assert [(s.id, dataset.classes[s.label]) for s in dataset.splits["train"]] == rows
