"""Reading compressed files within stated limits."""

import gzip
import hashlib
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, cache_folder

MAX_ARCHIVE_BYTES = 512 << 20
MAX_MEMBERS = 10_000
SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")

# What the standard library raises on a damaged, encrypted or unsupported file.
_DAMAGE = (
    OSError, EOFError, ValueError, RuntimeError, OverflowError,
    tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError,
)  # fmt: skip


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into a message that names it."""
    try:
        yield
    except MemoryError:
        raise PaddleCNNError(f"Cannot read {path}: it does not fit in memory.") from None
    except _DAMAGE as error:
        raise PaddleCNNError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. "
            "If it is damaged, download or save it again."
        ) from error


def open_plain(path: Path) -> io.BufferedIOBase:
    """A file's content, whether it is gzipped or not. Browsers unzip without renaming."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def check_zip(archive: zipfile.ZipFile, limit: int) -> None:
    for member in archive.infolist():
        # zipfile unpacks the other methods in steps of any size, whatever size is declared.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("only stored and deflated zip members are read")
    _check_size(sum(member.file_size for member in archive.infolist()), limit)


def unpacked(archive: Path, wanted: re.Pattern[str]) -> Path:
    """A folder in the cache with the archive's wanted files.

    A member is written under its last name alone, and only if `wanted` matches that, so no
    member can leave the folder. Links are not followed.
    """
    status = archive.stat()
    stamp = ascii((str(archive.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    folder = cache_folder() / "unpacked" / hashlib.sha256(stamp.encode()).hexdigest()[:16]
    if folder.is_dir():
        return folder
    with reading(archive):
        read = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
        members = dict(read(archive, wanted))
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        for name, content in members.items():
            (partial / name).write_bytes(content)
        partial.rename(folder)
    except OSError:
        if not folder.is_dir():  # Otherwise another run has just unpacked the same archive.
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder


def _zip_members(path: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        check_zip(archive, MAX_ARCHIVE_BYTES)
        for count, member in enumerate(archive.infolist()):
            if wanted.fullmatch(name := _last_name(member.filename, count)):
                with archive.open(member) as file:
                    yield name, file.read(member.file_size)


def _tar_members(path: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
    # Unzipped first, since tarfile would believe the size that a header claims for itself.
    content = io.BytesIO()
    with open_plain(path) as file:
        while block := file.read(1 << 20):
            content.write(block)
            _check_size(content.tell(), MAX_ARCHIVE_BYTES)
    content.seek(0)
    total = 0
    with tarfile.open(fileobj=content, mode="r:") as archive:
        for count, member in enumerate(archive):
            total += abs(member.size)  # A sparse member is larger than the room it takes.
            _check_size(total, MAX_ARCHIVE_BYTES)
            name = _last_name(member.name, count)
            if member.isfile() and wanted.fullmatch(name) and (data := archive.extractfile(member)):
                yield name, data.read()


def _last_name(name: str, count: int) -> str:
    if count >= MAX_MEMBERS:
        raise ValueError(f"it has more than the limit of {MAX_MEMBERS:,} members")
    return name.replace("\\", "/").rpartition("/")[2]


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it unpacks to more than the limit of {limit >> 20:,} MiB")
