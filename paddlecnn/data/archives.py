"""Unpacks zip and tar archives into the cache, within limits, so that they read like folders."""

import gzip
import hashlib
import io
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import cache_folder, staging_folder

MAX_BYTES = 64 << 30
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 100
"""How many times its own size an archive may unpack to, once that is over FREE_BYTES."""
FREE_BYTES = 256 << 20

_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")
_OUTSIDE = re.compile(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)")
_UTF8_NAMES = 0x800
# What the standard library raises on a damaged, encrypted or unsupported file.
_DAMAGE = (
    OSError, EOFError, ValueError, RuntimeError, OverflowError,
    tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError,
)  # fmt: skip
_leases: dict[str, object] = {}  # Samples name these files for as long as the process lives.


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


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
    """Refuse a zip file that unpacks to more than `limit` bytes."""
    for member in archive.infolist():
        # zipfile unpacks the other methods in steps of any size, whatever size is declared.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _refusal(archive.filename, "only stored and deflated zip members are read")
    _check_size(archive.filename, sum(member.file_size for member in archive.infolist()), limit)


def unpacked(archive: Path) -> Path:
    """A folder in the cache with the archive's files. Links in it are left out."""
    from paddlecnn.data.leases import Lease

    status = archive.stat()
    stamp = ascii((str(archive.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    name = hashlib.sha256(stamp.encode()).hexdigest()[:16]
    _leases[name] = Lease(name)
    folder = cache_folder() / "unpacked" / name
    if _is_whole(folder):
        return folder
    staging = folder.with_suffix(".partial")  # The lease covers this name too.
    staging.mkdir(parents=True, exist_ok=True)
    limit = min(MAX_BYTES, max(FREE_BYTES, MAX_EXPANSION * status.st_size))
    read = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    with staging_folder(staging) as partial:
        with reading(archive):
            for member, content in read(archive, limit):
                (partial / member).parent.mkdir(parents=True, exist_ok=True)
                with content, (partial / member).open("wb") as file:
                    shutil.copyfileobj(content, file)
        (partial / ".unpacked").write_text(_inventory(partial))
        if not _is_whole(folder):  # Another run may have unpacked the same archive meanwhile.
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return folder


def _inventory(folder: Path) -> str:
    """A digest that changes when a file in the folder is added, removed or written to."""
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        if file.name != ".unpacked" and file.is_file():
            status = file.stat()
            digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _is_whole(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / ".unpacked").read_bytes() == _inventory(folder).encode()
    return False


def _zip_members(path: Path, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        check_zip(archive, limit)
        members = archive.infolist()
        names = [_safe(path, name, len(members)) for name in _zip_names(members)]
        for name, member in zip(names, members, strict=True):
            is_link = member.external_attr >> 28 == 0xA
            if not name.endswith("/") and not is_link:
                yield name, archive.open(member)


def _zip_names(members: list[zipfile.ZipInfo]) -> list[str]:
    """The members' names. Unless a zip marks them as UTF-8, they are in its maker's code page."""
    import chardet

    raw = {m: m.filename.encode("cp437") for m in members if not m.flag_bits & _UTF8_NAMES}
    sample = b"\n".join(name for name in raw.values() if not name.isascii())
    guess = chardet.detect(sample, include_encodings=("utf-8", "gb18030", "cp850"))["encoding"]
    return [raw[m].decode(guess or "cp437", "replace") if m in raw else m.filename for m in members]


def _tar_members(path: Path, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
    with open_plain(path) as file:
        total = 0
        stream: Any = _LimitedStream(path, file, limit)
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
            for count, member in enumerate(archive, 1):
                total += abs(member.size)  # A sparse member is larger than the room it takes.
                _check_size(path, total, limit)
                name = _safe(path, member.name, count)
                if member.isfile() and (content := archive.extractfile(member)):
                    yield name, content
        while stream.read(1 << 20):  # gzip compares its checksum at the very end.
            pass


class _LimitedStream:
    """tarfile believes the size that a header claims for itself, so the bytes are counted here."""

    def __init__(self, path: Path, file: io.BufferedIOBase, limit: int) -> None:
        self.path, self.file, self.limit = path, file, limit

    def read(self, size: int) -> bytes:
        _check_size(self.path, self.file.tell(), self.limit)
        return self.file.read(size)


def _safe(archive: Path, name: str, count: int) -> str:
    if count > MAX_MEMBERS:
        raise _refusal(archive, f"it has more than the limit of {MAX_MEMBERS:,} members")
    name = name.replace("\\", "/")
    if name != "/" and _OUTSIDE.search(name):  # Dropbox lists the top folder as "/".
        raise _refusal(archive, f"it names a path outside itself, {name[:200]!r}")
    return name


def _check_size(archive: object, size: int, limit: int) -> None:
    if size > limit:
        raise _refusal(archive, f"it unpacks to more than the limit of {limit >> 20:,} MiB")


def _refusal(archive: object, reason: str) -> PaddleCNNError:
    return PaddleCNNError(
        f"Cannot read {archive}: {reason}. If you trust it, unpack it yourself and give the folder."
    )
