"""Which of a run's images the model that it starts from (`--init`) has already seen."""

from dataclasses import dataclass, field

import numpy as np

from paddlecnn.data.hashing import Hashes
from paddlecnn.data.memory import STRAY_SHARE, Memory, unpacked
from paddlecnn.data.record import DataRecord
from paddlecnn.data.signatures import Signatures
from paddlecnn.data.splits import Indices, Mask, choose


@dataclass(frozen=True)
class Parentage:
    seen: Mask
    memory: Memory | None = None
    certain: bool = True
    """False if `seen` has images that the parent's sample of its training set cannot rule out."""
    roles: dict[str, Mask] = field(default_factory=dict)
    """The images that the parent's run had in its "test" and its "validation" split."""

    @classmethod
    def find(
        cls,
        hashes: Hashes,
        signatures: Signatures,
        parent: DataRecord | None,
        resumed: DataRecord | None,
    ) -> "Parentage":
        memory = parent.seen if parent else resumed.parent_memory if resumed else None
        if memory is None:
            return cls(np.zeros(len(hashes), np.bool_))
        record = parent or DataRecord()
        tested = np.isin(hashes, record.test_hashes)
        if record.held_out_memory:
            tested |= record.held_out_memory.recognize(hashes, signatures).copies
        _, seen, share = memory.recognize(hashes, signatures)
        certain = memory.is_whole or share <= STRAY_SHARE
        roles = {"test": tested, "validation": np.isin(hashes, unpacked(record.validation))}
        return cls(seen if certain else seen | ~tested, memory, certain, roles)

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
