"""A micro-batch's feature map, whose pixels stay in whatever order the last layer left them."""

from dataclasses import dataclass

import numpy as np

from paddlecnn.backend.cpu.autodiff import PADDING, Tape, Value
from paddlecnn.backend.cpu.windows import Indices


@dataclass(frozen=True)
class FeatureMap:
    """Most layers treat all pixels alike, and the rest copy rows anyway: so none is put in order.

    A row may hold no pixel, as where a tile overhangs the map. Its gradient is then zero.
    """

    value: Value
    """Viewed as [rows, images, channels]."""
    rows: Indices
    """Each pixel's row."""

    @classmethod
    def in_order(cls, value: Value, pixels: int, channels: int) -> "FeatureMap":
        return cls(value.view(pixels, -1, channels), np.arange(pixels))

    @property
    def images(self) -> int:
        return self.value.shape[1]

    @property
    def channels(self) -> int:
        return self.value.shape[2]

    def holding(self, value: Value) -> "FeatureMap":
        """Other values for the same pixels and images."""
        return FeatureMap(value.view(*self.value.shape[:2], -1), self.rows)

    def cast(self, tape: Tape, half: bool) -> "FeatureMap":
        return FeatureMap(tape.cast(self.value, half), self.rows)

    def rows_of(self, pixels: Indices) -> Indices:
        return np.where(pixels == PADDING, PADDING, self.rows[pixels])

    def take(self, tape: Tape, pixels: Indices) -> Value:
        """The given pixels, as [pixels, images, channels]."""
        taken = tape.select(self.value, self.value.shape[0], self.rows_of(pixels))
        return taken.view(-1, *self.value.shape[1:])

    def ordered(self, tape: Tape) -> Value:
        return self.take(tape, np.arange(len(self.rows)))

    def compact(self, tape: Tape) -> "FeatureMap":
        """The same map, without rows that hold no pixel."""
        if len(self.rows) == self.value.shape[0]:
            return self
        return FeatureMap(self.ordered(tape), np.arange(len(self.rows)))

    def like(self, tape: Tape, other: "FeatureMap") -> Value:
        """These values, in the order of a compact map of the same size."""
        return self.take(tape, np.argsort(other.rows))
