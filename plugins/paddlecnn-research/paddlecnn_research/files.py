"""What the readers share: finding a set's folder, and reading its text files."""

from collections.abc import Iterator
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, list_folder, reading


def folders_near(path: Path, depth: int = 2) -> Iterator[Path]:
    """A folder and those just under it, since archives and downloads wrap a set in folders."""
    if path.is_dir():
        yield path
        for name in list_folder(path)[0][:10] if depth else ():
            yield from folders_near(path / name, depth - 1)


def folder_with(path: Path, *names: str) -> Path | None:
    return next((f for f in folders_near(path) if all((f / n).exists() for n in names)), None)


def required_folder(path: Path, *names: str) -> Path:
    if folder := folder_with(path, *names):
        return folder
    raise PaddleCNNError(f"{path} has no folder with {', '.join(names)} in it.")


def files_near(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or the files of these kinds in and just under a folder."""
    inside = (folder / name for folder in folders_near(path, 1) for name in list_folder(folder)[1])
    return [
        file for file in (inside if path.is_dir() else [path]) if file.suffix.lower() in suffixes
    ]


def start_of(file: Path) -> str:
    with file.open("rb") as content:
        return content.read(8192).decode("utf-8-sig", errors="replace")


def lines_of(file: Path) -> list[str]:
    with reading(file):
        return [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip()]


class Index(dict[str, str]):
    """A file whose lines each have a key, a gap and a value."""

    def __init__(self, file: Path) -> None:
        pairs = ([*line.split(maxsplit=1), ""] for line in lines_of(file))
        super().__init__((pair[0], pair[1]) for pair in pairs)
        self.file = file

    def __missing__(self, key: str) -> str:
        raise PaddleCNNError(f"{self.file} has no line for '{key}'. Download the set again.")
