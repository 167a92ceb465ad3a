"""Where a model's data lies on this machine: kept in the cache, since a model holds no paths."""

import json
from contextlib import suppress
from pathlib import Path

from paddlecnn.data.hashing import text_hash
from paddlecnn.data.record import DataRecord
from paddlecnn.system import cache_folder


def remember(record: DataRecord, spec: str | Path) -> None:
    """Note the `--data` value of a run, in a form that works from any folder."""
    text, prefix = str(spec), f"{record.reader}:"
    if text.startswith(prefix) and not Path(text).exists():
        text = prefix + str(Path(text.removeprefix(prefix)).expanduser().absolute())
    elif text != record.reader and Path(text).expanduser().exists():
        text = str(Path(text).expanduser().absolute())
    with suppress(OSError):  # Without the note, `eval` only has to be given --data.
        _note(record).parent.mkdir(parents=True, exist_ok=True)
        _note(record).write_text(json.dumps(text), encoding="utf-8")


def recall(record: DataRecord) -> str | None:
    try:
        return str(json.loads(_note(record).read_text(encoding="utf-8")))
    except (OSError, ValueError):
        return None


def _note(record: DataRecord) -> Path:
    # Hashed, because a stranger's model.json must not choose which file is read.
    return cache_folder() / "locations" / f"{text_hash(record.fingerprint):016x}.json"
