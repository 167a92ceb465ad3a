"""Text files, in whatever encoding and line ends they were saved with."""

import re
from pathlib import Path

from paddlecnn.plugin import PaddleCNNError, is_image_name, reading

MAX_TEXT_BYTES = 256 << 20
MAX_LINES = 5_000_000
MAX_LINE_LENGTH = 100_000

_EXTENSION_AND_GAP = re.compile(r'\.\w{3,4}(?="?[\s,;])')
# Left to choose among all encodings, chardet misreads short GBK files.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252",
)  # fmt: skip


def read_lines(
    path: Path, encoding: str | None, notes: list[str], *, long_lines: bool = False
) -> list[str]:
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
        if len(line) > MAX_LINE_LENGTH and not long_lines:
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


def split_line(line: str) -> tuple[str, str]:
    """A line's path and label, either of which may hold spaces. The label is empty if absent."""
    if "\t" in line:
        path, _, label = line.partition("\t")
    elif is_image_name(unquoted(line)):
        path, label = line, ""
    else:
        ends = (match.end() for match in _EXTENSION_AND_GAP.finditer(line))
        end = next((end for end in ends if is_image_name(line[max(0, end - 5) : end])), None)
        if end is None:
            path, label = [*line.rsplit(maxsplit=1), "", ""][:2]
        else:
            end += line[end] == '"'
            path, label = line[:end], line[end:].strip().lstrip(",;")
    return unquoted(path), unquoted(label)
