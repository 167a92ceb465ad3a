"""Small data sets, written as their users or publishers write them."""

import io
import os
import pickle
import tarfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from paddlecnn.data.images.decoding import Preprocessing
from paddlecnn.data.prepare import describe, prepare
from paddlecnn.registry.datasets import open_dataset

TINY = Preprocessing((3, 8, 8))
ROUNDS = int(os.environ.get("PADDLECNN_FUZZ", "150"))


def noise(name, shape=(8, 8, 3)):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, shape, np.uint8)


def encoded(image, format="png", **options):
    buffer = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tree(root, *names):
    """A different image under each name. They are PNG whatever the name, so they stay exact."""
    for name in names:
        write(root / name, encoded(noise(name)))
    return root


def class_folders(root, **counts):
    return tree(root, *(f"{name}/{i}.png" for name, n in counts.items() for i in range(n)))


def contents(root, dataset=None, **options):
    """What is read from a folder: each split's files, with their class names."""
    dataset = dataset or open_dataset(root, options)
    return {
        split: {Path(s.source).relative_to(root).as_posix(): dataset.classes[s.label] for s in part}
        for split, part in dataset.splits.items()
    }


def prepared(spec, preprocessing=TINY, **options):
    """The prepared data, and all that the user was told."""
    said = []
    dataset = open_dataset(spec) if isinstance(spec, str | Path) else spec
    describe(dataset, said.append)
    return prepare(dataset, preprocessing, notify=said.append, **options), "\n".join(said)


def idx_bytes(array):
    shape = b"".join(side.to_bytes(4, "big") for side in array.shape)
    return bytes([0, 0, 8, array.ndim]) + shape + array.tobytes()


IDX_IMAGES = {"train": noise("train", (6, 5, 4)), "t10k": noise("t10k", (3, 5, 4))}


def idx_files():
    files = {}
    for split, images in IDX_IMAGES.items():
        files[f"{split}-images-idx3-ubyte"] = idx_bytes(images)
        files[f"{split}-labels-idx1-ubyte"] = idx_bytes(np.arange(len(images), dtype="u1") % 3)
    return files


CIFAR_ROWS = noise("cifar", (2, 3072))


def cifar10_files(binary=False, protocol=2):
    names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    if binary:
        records = np.column_stack([np.uint8([1, 0]), CIFAR_ROWS]).tobytes()
        return {f"{name}.bin": records for name in names} | {"batches.meta.txt": b"ship\ncat\n\n"}
    batch = pickle.dumps({b"data": CIFAR_ROWS, b"labels": [1, 0]}, protocol)
    meta = pickle.dumps({"label_names": ["ship", "cat"]}, protocol)
    return dict.fromkeys(names, batch) | {"batches.meta": meta}


def folder_of(root, files):
    for name, content in files.items():
        write(root / name, content)
    return root


def tar_bytes(files, prefix=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(prefix + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
