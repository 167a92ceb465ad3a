"""Text files, in whatever encoding and line ends they were saved with."""

import re
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError
from paddlecnn.readers.archives import reading

MAX_TEXT_BYTES = 256 << 20
MAX_LINES = 5_000_000
MAX_LINE_LENGTH = 100_000

# Left to choose among all encodings, chardet misreads short GBK files.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252",
)  # fmt: skip


def read_lines(path: Path, encoding: str | None, notes: list[str]) -> list[str]:
    """A file's lines, blank ones too. An encoding other than UTF-8 is named in the notes."""
    import chardet

    with reading(path):
        size = path.stat().st_size
        content = path.read_bytes() if size <= MAX_TEXT_BYTES else b""
    if size > MAX_TEXT_BYTES or max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise PaddleCNNError(
            f"{path} is over the limit of {MAX_LINES:,} lines and {MAX_TEXT_BYTES >> 20} MiB."
        )
    guess = (
        encoding
        or (chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=size + 1)["encoding"])
    )
    try:
        text = content.decode(guess or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise PaddleCNNError(
            f"Cannot read {path} as text: {error}. Save it as UTF-8, or add `-D encoding=NAME`."
        ) from error
    if guess and not encoding and not guess.lower().startswith(("utf-8", "ascii")):
        notes.append(f"Read {path.name} as {guess}; `-D encoding=NAME` overrides that.")
    # A byte order mark lands mid-file when lists are joined, and DOS ends a file with Ctrl-Z.
    lines = re.split("\r\n|\r|\n", text.replace("\ufeff", "").removesuffix("\x1a"))
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise line_error(
                path, number, f"it is over the limit of {MAX_LINE_LENGTH:,} characters"
            )
    return lines


def line_error(path: Path, number: int, problem: str) -> PaddleCNNError:
    return PaddleCNNError(f"{path}, line {number:,}: {problem}.")


def quoted(text: str) -> str:
    return f"'{text}'" if len(text) <= 200 else f"'{text[:200]}...'"


def unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
