"""Which of a run's images the model that it starts from (`--init`) has already seen."""

from dataclasses import dataclass, field

import numpy as np

from paddlecnn.data.groups import Relations
from paddlecnn.data.hashing import Hashes
from paddlecnn.data.memory import STRAY_SHARE, Memory, unpacked
from paddlecnn.data.record import DataRecord
from paddlecnn.data.signatures import Signatures
from paddlecnn.data.splits import Indices, Mask, choose


@dataclass(frozen=True)
class Parentage:
    seen: Mask
    unsure: Mask
    """Those that count as seen only because the parent remembers too few images to tell."""
    memory: Memory | None = None
    roles: dict[str, Mask] = field(default_factory=dict)
    """The images that the parent's run had in its "test" and its "validation" split."""

    @classmethod
    def find(
        cls,
        relations: Relations,
        signatures: Signatures,
        parent: DataRecord | None,
        resumed: DataRecord | None,
    ) -> "Parentage":
        hashes = relations.hashes
        memory = parent.seen if parent else resumed.parent_memory if resumed else None
        if memory is None:
            return cls(*np.zeros((2, len(hashes)), np.bool_))
        record = parent or DataRecord()
        tested = np.isin(hashes, record.test_hashes)
        if record.held_out_memory:
            tested |= record.held_out_memory.recognize(hashes, signatures).copies
        seen, unsure = np.zeros((2, len(hashes)), np.bool_)
        for rows in relations.rows.values():
            _, seen[rows], share = memory.recognize(hashes[rows], signatures[rows])
            unsure[rows] = share > STRAY_SHARE and not memory.is_whole
        unsure &= ~seen & ~tested
        roles = {"test": tested, "validation": np.isin(hashes, unpacked(record.validation))}
        return cls(seen | unsure, unsure, memory, roles)

    def to_avoid(self, role: str, rows: Indices, names: Hashes, labels: Indices, seed: int) -> Mask:
        """Which of these rows to keep out of the test or the validation split, if possible."""
        avoid = self.seen[rows]
        if not avoid.any():
            return avoid
        # The new images are what the run is for, so at least half of them stay in training.
        new = np.flatnonzero(~avoid & ~self.roles["test"][rows])
        if len(new):
            avoid[new] = ~choose(names[new], labels[new], len(new) // 2, seed, leave_one=True)
        return avoid & ~self.roles["validation"][rows] if role == "validation" else avoid
