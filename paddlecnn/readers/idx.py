"""IDX files, the format of MNIST and Fashion-MNIST."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paddlecnn.plugin import (
    Dataset,
    PaddleCNNError,
    Published,
    dataset_from_arrays,
    open_plain,
    reader,
    reading,
)
from paddlecnn.readers.layout import levels

MAX_IDX_BYTES = 1 << 30

_HOST = "https://dataset.bj.bcebos.com"
MNIST = Published(
    "mnist", _HOST, "mnist",
    {
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    },
)  # fmt: skip
FASHION_MNIST = Published(
    "fashion-mnist", _HOST, "fashion_mnist",
    {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    },
)  # fmt: skip
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")  # apt install dataset-fashion-mnist
CLOTHES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip

# The two sets share file names and sizes, so the first training labels tell them apart.
_OPENINGS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5): "MNIST",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9): "Fashion-MNIST",
}
_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-.]idx\d-ubyte(?:\.gz)?")


def mnist() -> Dataset:
    """MNIST: 70,000 handwritten digits, grey and 28x28 (an 11 MB download)."""
    return _named(MNIST.local("mnist", "MNIST") or MNIST.fetch(), "MNIST")


def fashion_mnist() -> Dataset:
    """Fashion-MNIST: 70,000 images of clothes in 10 classes, grey and 28x28 (30 MB)."""
    local = FASHION_MNIST.local("fashion-mnist", "fashion_mnist", "FashionMNIST")
    packaged = DEBIAN_FASHION if DEBIAN_FASHION.is_dir() else None
    return _named(local or packaged or FASHION_MNIST.fetch(), "Fashion-MNIST")


def _named(folder: Path, name: str) -> Dataset:
    dataset = idx(folder)
    if dataset.layout != name and dataset.layout in _OPENINGS.values():
        raise PaddleCNNError(f"{folder} holds {dataset.layout}, not {name}. Move those files.")
    return dataset


def _files(path: Path) -> dict[tuple[str, str], Path]:
    """The files by split and kind. Giving one of them gives its folder."""
    for folder, _, names in levels(path.parent if _NAME.fullmatch(path.name) else path):
        # In reverse, so that an unzipped file, which is quicker to read, wins over its .gz.
        matches = [match for name in reversed(names) if (match := _NAME.fullmatch(name))]
        if matches:
            return {
                ("train" if match[1] == "train" else "test", match[2]): folder / match[0]
                for match in matches
            }
    return {}


@reader(recognises=lambda path: bool(_files(path)), order=11)
def idx(path: Path) -> Dataset:
    """A folder of IDX files, such as train-images-idx3-ubyte, gzipped or not."""
    files, splits = _files(path), {}
    for split in dict.fromkeys(split for split, _ in files) or ["train"]:
        for kind, rank in (("images", 3), ("labels", 1)):
            if (split, kind) not in files:
                name = f"{'t10k' if split == 'test' else split}-{kind}-idx{rank}-ubyte"
                raise PaddleCNNError(f"{path} has no {name} or {name}.gz. Add that file.")
        splits[split] = read_idx(files[split, "images"]), read_idx(files[split, "labels"])
    opening = tuple(splits["train"][1].ravel()[:12].tolist()) if "train" in splits else ()
    layout = _OPENINGS.get(opening, "IDX files")
    fashion = layout == "Fashion-MNIST"
    classes = CLOTHES if fashion else None
    return dataset_from_arrays(splits, classes=classes, mirror=fashion, layout=layout)


def read_idx(path: Path) -> NDArray[np.uint8]:
    with reading(path), open_plain(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:3] != b"\0\0\x08" or not 1 <= magic[3] <= 4:
            raise ValueError("it does not begin as an IDX file of unsigned bytes does")
        shape = [int.from_bytes(file.read(4), "big") for _ in range(magic[3])]
        size = math.prod(shape)
        if not 0 < size <= MAX_IDX_BYTES:
            raise ValueError(
                f"it claims {size:,} bytes, outside the limit of 1 to {MAX_IDX_BYTES:,}"
            )
        values, filled = np.empty(size, np.uint8), 0
        while count := file.readinto(values[filled : filled + (1 << 20)].data):
            filled += count
        if filled < size or file.read(1):
            raise ValueError(f"it does not hold the {size:,} bytes that its header claims")
    return values.reshape(shape)
