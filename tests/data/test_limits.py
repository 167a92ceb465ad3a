import gzip
import io
import tarfile
import zipfile

import numpy as np
import pytest
from data.makers import cifar10_files, folder_of, idx_files, tar_bytes, tree, write

from paddlecnn.data import archives
from paddlecnn.errors import PaddleCNNError
from paddlecnn.readers import text
from paddlecnn.registry.datasets import open_dataset


def refused(path, message):
    with pytest.raises(PaddleCNNError, match=message):
        open_dataset(path)


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_archive_expansion(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 20)
    monkeypatch.setattr(archives, "MAX_EXPANSION", 10)
    files = cifar10_files() | {"padding": bytes(2 << 20)}
    refused(write(tmp_path / "cifar.tar.gz", tar_bytes(files)), "more than the limit of 1 MiB")
    refused(zipped(tmp_path / "cifar.zip", files), "more than the limit of 1 MiB")
    refused(zipped(tmp_path / "cifar-bz.zip", {"meta": "x"}, zipfile.ZIP_BZIP2), "deflated")


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    monkeypatch.setattr(archives, "MAX_BYTES", 1 << 20)
    refused(zipped(tmp_path / "many.zip", dict.fromkeys("abcd", b"")), "limit of 3 members")
    refused(zipped(tmp_path / "large.zip", {"a": "x", "b": bytes(1 << 20)}), "limit of 1 MiB")
    assert not [file for file in tmp_path.glob("cache/unpacked/**/*") if file.is_file()]


def test_a_cut_archive(tmp_path):
    refused(write(tmp_path / "cifar.tar.gz", tar_bytes(cifar10_files())[:-9]), "download or save")


@pytest.mark.parametrize("form", ["tar", "zip"])
@pytest.mark.parametrize("prefix", ["../../../", "..\\..\\..\\", "{}/"])
def test_members_cannot_leave_their_folder(tmp_path, monkeypatch, form, prefix):
    monkeypatch.setenv("PADDLECNN_CACHE", str(tmp_path / "cache"))
    files = {prefix.format(tmp_path) + name: data for name, data in cifar10_files().items()}
    path = tmp_path / f"cifar.{form}"
    refused(
        zipped(path, files) if form == "zip" else write(path, tar_bytes(files)), "outside itself"
    )
    assert [file for file in tmp_path.rglob("*batch*") if file.is_file()] == []


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    folder_of(tmp_path / "private", cifar10_files())
    with tarfile.open(tmp_path / "cifar.tar", "w") as archive:
        for name in cifar10_files():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private" / name)
            archive.addfile(link)
    refused(tmp_path / "cifar.tar", "No reader recognises")


@pytest.mark.parametrize(
    ("count", "extra", "message"),
    [(2**32 - 1, 0, "outside the limit"), (7, 0, "does not hold"), (6, 1, "does not hold")],
)
def test_idx_headers(tmp_path, count, extra, message):
    data = idx_files()["train-images-idx3-ubyte"]
    lying = gzip.compress(data[:4] + count.to_bytes(4, "big") + data[8:] + bytes(extra))
    refused(folder_of(tmp_path, idx_files() | {"train-images-idx3-ubyte": lying}), message)


def test_numpy_headers(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 1000, 1000)}
    np.lib.format.write_array_header_1_0(header, fields)
    files = dict.fromkeys(["x.npy", "y.npy"], header.getvalue())
    refused(zipped(tmp_path / "a.npz", files), "values that its header claims")


@pytest.mark.parametrize("name", ["train.txt", "train.csv"])
def test_lines(tmp_path, monkeypatch, name):
    tree(tmp_path, "a.jpg")
    refused(write(tmp_path / name, "a.jpg,0\n" + "x" * 100_001), "line 2: .* 100,000 characters")
    refused(write(tmp_path / name, "\n" * 5_000_001), "limit of 5,000,000 lines")
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 1 << 20)
    refused(write(tmp_path / name, "a.jpg,0\n" * 200_000), "1 MiB")
