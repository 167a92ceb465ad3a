"""What stands for a PyTorch tensor while a trace is replayed on paddlecnn's builder."""

from dataclasses import dataclass
from math import prod

from paddlecnn.plugin import Tensor

BATCH = 1_000_003
"""Stands for the batch size where a network reads it from a shape."""


class Unsupported(Exception):
    """A call has no counterpart in paddlecnn. The message says what the call is."""


@dataclass(frozen=True)
class Parameter:
    """A parameter or a buffer, by its key in the weights file."""

    key: str
    shape: tuple[int, ...]

    @property
    def layer_name(self) -> str:
        return self.key.rpartition(".")[0]


@dataclass(frozen=True)
class Features:
    """A tensor of the builder, and the order in which PyTorch sees its axes.

    So a permutation adds no layer. A pooled feature map stays one even where PyTorch sees a vector,
    because a network may turn it into a feature map again.
    """

    tensor: Tensor
    axes: str = "nchw"

    @property
    def shape(self) -> tuple[int, ...]:
        sides = dict(zip("nchw", (BATCH, *self.tensor.shape), strict=False))
        return tuple(sides[axis] for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def is_pooled(self) -> bool:
        return prod(self.tensor.shape[1:]) == 1

    def holding(self, tensor: Tensor) -> "Features":
        return Features(tensor, self.axes)


@dataclass(frozen=True)
class Padded:
    """A feature map with padding that the next convolution or pooling layer must take over."""

    features: Features
    before: tuple[int, int]
    after: tuple[int, int]
    value: float


def require(condition: object, what: str) -> None:
    if not condition:
        raise Unsupported(what)
