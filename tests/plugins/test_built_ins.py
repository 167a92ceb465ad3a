"""Every built-in plugin keeps the contract that it asks of others."""

import socket
import struct

import numpy as np
import pytest
from PIL import Image

from paddlecnn.registry import finder
from paddlecnn.testing import model_cases, reader_cases

# Small inputs for the networks that are made for photos.
SIDES = dict.fromkeys(["efficientnet-b0", "mobilenetv3-small", "resnet18", "resnet50"], 33)
SIDES |= {"alexnet": 67, "catdognet": 8, "convnext-tiny": 32}
# Where each reader's data is; a named set finds its own.
PATHS = {
    "cifar": "cifar-10-batches-bin",
    "csv": "labels.csv",
    "filenames": "named",
    "folders": "sorted",
    "idx": "mnist",
    "lists": "train_list.txt",
    "npz": "arrays.npz",
}
OPTIONS = {"glyphs": {"copies": 1}}


def built_in(kind):
    return [plugin for plugin in finder.installed(kind) if plugin.built_in]


def quick_cases(plugin):
    side = SIDES.get(plugin.name)
    return model_cases(plugin.qualified_name, input=side and (3, side, side))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Six images of two classes, in every layout."""
    root = tmp_path_factory.mktemp("store")
    pixels = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    labels = np.arange(6, dtype=np.uint8) % 2

    def write(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)

    for number, label in enumerate(labels):
        for name in (f"sorted/{label}/{number}.png", f"named/{('cat', 'dog')[label]}.{number}.png"):
            write(name, b"")
            Image.fromarray(pixels[number]).save(root / name)
    rows = [f"sorted/{label}/{number}.png,{label}\n" for number, label in enumerate(labels)]
    write("labels.csv", "".join(rows).encode())
    write("train_list.txt", "".join(rows).replace(",", " ").encode())
    np.savez(root / "arrays.npz", x_train=pixels, y_train=labels, x_test=pixels, y_test=labels)
    records = np.column_stack([labels, labels, pixels.reshape(6, -1)])
    write("cifar-10-batches-bin/data_batch_1.bin", records[:, 1:].tobytes())
    write("cifar-10-batches-bin/batches.meta.txt", b"cat\ndog\n")
    write("cifar-100-binary/train.bin", records.tobytes())
    write("cifar-100-binary/fine_label_names.txt", b"cat\ndog\n")
    for start in ("mnist/train", "mnist/t10k", "fashion-mnist/train", "fashion-mnist/t10k"):
        grey = pixels[:, :28, :28, 0].tobytes()
        write(f"{start}-images-idx3-ubyte", struct.pack(">4I", 0x803, 6, 28, 28) + grey)
        write(f"{start}-labels-idx1-ubyte", struct.pack(">2I", 0x801, 6) + labels.tobytes())
    return root


@pytest.mark.parametrize("case", [c for p in built_in("model") for c in quick_cases(p)], ids=str)
def test_model(case):
    case.run()


@pytest.mark.parametrize("name", [plugin.name for plugin in built_in("reader")])
def test_reader(name, store, monkeypatch):
    monkeypatch.setenv("PADDLECNN_DATA", str(store))
    data = store / PATHS[name] if name in PATHS else name
    with socket.socket() as closed:  # A set that missed its files must fail, and not download.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PADDLECNN_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        for case in reader_cases(name, data, options=OPTIONS.get(name)):
            case.run()
