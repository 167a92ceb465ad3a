"""Where a model's data lies on this machine: kept in the cache, since a model holds no paths."""

import json
from contextlib import suppress
from pathlib import Path

from paddlecnn.data.hashing import text_hash
from paddlecnn.data.record import DataRecord
from paddlecnn.system import cache_folder


def remember(record: DataRecord, spec: str) -> None:
    """Note a run's `LoadedReader.spec`, which finds its data from any folder."""
    with suppress(OSError):  # Without the note, `eval` only has to be given --data.
        _note(record).parent.mkdir(parents=True, exist_ok=True)
        _note(record).write_text(json.dumps(spec), encoding="utf-8")


def recall(record: DataRecord) -> str | None:
    try:
        return str(json.loads(_note(record).read_text(encoding="utf-8")))
    except (OSError, ValueError):
        return None


def _note(record: DataRecord) -> Path:
    # Hashed, because a stranger's model.json must not choose which file is read.
    return cache_folder() / "locations" / f"{text_hash(record.fingerprint):016x}.json"
