"""The ops of a graph, each with the rules for its output's shape and for its parameters.

Shapes leave out the batch: a feature map is (channels, height, width), and a vector is (features,).
Weights have PyTorch's layout and names, so that published ones load as they are.
"""

from math import prod
from typing import Annotated, Any, Literal, NoReturn

import msgspec

from paddlecnn.errors import PaddleCNNError

Shape = tuple[int, ...]
Size = Annotated[int, msgspec.Meta(ge=1)]
Offset = Annotated[int, msgspec.Meta(ge=0)]
ActivationName = Literal[
    "relu", "relu6", "gelu", "silu", "sigmoid", "tanh", "hard_swish", "hard_sigmoid"
]


class ShapeError(PaddleCNNError):
    """A layer cannot take the shape that it is given."""


class TooSmallError(ShapeError):
    """A feature map is smaller than the window that slides over it."""


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


class _Op(msgspec.Struct, frozen=True, tag=True, tag_field="kind", forbid_unknown_fields=True):
    def shape(self, *inputs: Shape) -> Shape:
        return _only(inputs)

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        return {}


def _only(inputs: tuple[Shape, ...]) -> Shape:
    if len(inputs) != 1:
        raise ShapeError(f"it takes one input, not {len(inputs)}")
    return inputs[0]


def _only_feature_map(inputs: tuple[Shape, ...]) -> Shape:
    shape = _only(inputs)
    if len(shape) != 3:
        raise ShapeError(
            f"it takes a feature map of channels x height x width, not {format_shape(shape)}"
        )
    return shape


class Window(_Op, frozen=True):
    """An op that slides a window over a feature map, padded equally on opposite sides."""

    kernel: tuple[Size, Size]
    stride: tuple[Size, Size]
    padding: tuple[Offset, Offset]

    def shape(self, *inputs: Shape) -> Shape:
        channels, *sides = _only_feature_map(inputs)
        room = [s + 2 * p - k for s, p, k in zip(sides, self.padding, self.kernel, strict=True)]
        if min(room) < 0:
            raise TooSmallError(
                f"its {format_shape(self.kernel)} window does not fit "
                f"a {format_shape(tuple(sides))} feature map"
            )
        return channels, room[0] // self.stride[0] + 1, room[1] // self.stride[1] + 1


class Conv(Window, frozen=True):
    filters: Size
    groups: Size = 1
    bias: bool = True

    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = super().shape(*inputs)
        if channels % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"its {self.groups} groups must divide both "
                f"its {channels} channels and its {self.filters} filters"
            )
        return self.filters, height, width

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        weight = (self.filters, inputs[0][0] // self.groups, *self.kernel)
        return {"weight": weight} | ({"bias": (self.filters,)} if self.bias else {})


class Pool(Window, frozen=True):
    """A max pool ignores its padding; an average pool counts it as zeros."""

    reduce: Literal["max", "avg"]

    def shape(self, *inputs: Shape) -> Shape:
        if any(2 * p > k for p, k in zip(self.padding, self.kernel, strict=True)):
            raise ShapeError("its padding may be at most half its window")
        return super().shape(*inputs)


class Linear(_Op, frozen=True):
    features: Size
    bias: bool = True

    def shape(self, *inputs: Shape) -> Shape:
        if len(shape := _only(inputs)) != 1:
            raise ShapeError(
                f"it takes a vector, not a {format_shape(shape)} feature map; "
                "put net.flatten or net.global_avg_pool before it"
            )
        return (self.features,)

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        weight = (self.features, inputs[0][0])
        return {"weight": weight} | ({"bias": (self.features,)} if self.bias else {})


class BatchNorm(_Op, frozen=True):
    """`momentum` is the share of the running statistics that a step keeps, as in Paddle."""

    momentum: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.9
    epsilon: Annotated[float, msgspec.Meta(gt=0, le=0.001)] = 1e-5

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), inputs[0][:1])


class LayerNorm(_Op, frozen=True):
    """Normalises the channels of each pixel, or a whole vector. `affine` adds a gain and a bias."""

    epsilon: Annotated[float, msgspec.Meta(gt=0, le=0.001)] = 1e-5
    affine: bool = True

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("weight", "bias"), inputs[0][:1]) if self.affine else {}


class LayerScale(_Op, frozen=True):
    """Multiplies each channel by a learned factor."""

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        return {"weight": inputs[0][:1]}


class Activation(_Op, frozen=True):
    """`gelu` is the exact one, and `hard_sigmoid` is relu6(x + 3) / 6."""

    function: ActivationName


class Dropout(_Op, frozen=True):
    """Zeroes a share of the values in training, and scales up the rest."""

    rate: Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Affine(_Op, frozen=True):
    """x * scale + shift, by constants: one of each, or one of each for every channel."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]

    def shape(self, *inputs: Shape) -> Shape:
        shape = _only(inputs)
        if len(self.scale) != len(self.shift) or len(self.scale) not in (1, shape[0]):
            raise ShapeError(f"it takes 1 or {shape[0]} scales, and as many shifts")
        return shape


class Arithmetic(_Op, frozen=True):
    """Two inputs of one rank, value by value; a side of length 1 is broadcast."""

    function: Literal["add", "subtract", "multiply", "divide"]

    def shape(self, *inputs: Shape) -> Shape:
        if len(inputs) != 2:
            raise ShapeError(f"it takes two inputs, not {len(inputs)}")
        left, right = inputs
        pairs = list(zip(left, right, strict=False))
        if len(left) != len(right) or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ShapeError(
                f"it cannot {self.function} {format_shape(left)} and {format_shape(right)}; "
                "each pair of sides must be equal, or hold a 1"
            )
        return tuple(map(max, pairs))


class GlobalAvgPool(_Op, frozen=True):
    """The mean of each channel, as a channels x 1 x 1 feature map."""

    def shape(self, *inputs: Shape) -> Shape:
        return _only_feature_map(inputs)[0], 1, 1


class Flatten(_Op, frozen=True):
    """A vector in channel, row, column order."""

    def shape(self, *inputs: Shape) -> Shape:
        return (prod(_only(inputs)),)


class Concat(_Op, frozen=True):
    """Joins its inputs' channels."""

    def shape(self, *inputs: Shape) -> Shape:
        if len({shape[1:] for shape in inputs}) != 1:
            shapes = ", ".join(map(format_shape, inputs)) or "nothing"
            raise ShapeError(f"its inputs may differ only in their channels, but it got {shapes}")
        return sum(shape[0] for shape in inputs), *inputs[0][1:]


class Slice(_Op, frozen=True):
    """The channels from `start` up to, and not including, `stop`."""

    start: Offset
    stop: Size

    def shape(self, *inputs: Shape) -> Shape:
        channels, *rest = _only(inputs)
        if not self.start < self.stop <= channels:
            raise ShapeError(f"channels {self.start} to {self.stop} are not among its {channels}")
        return self.stop - self.start, *rest


class Shuffle(_Op, frozen=True):
    """Deals the channels of `groups` equal groups out in turn."""

    groups: Size

    def shape(self, *inputs: Shape) -> Shape:
        shape = _only(inputs)
        if shape[0] % self.groups:
            raise ShapeError(f"its {self.groups} groups must divide its {shape[0]} channels")
        return shape


class Free(_Op, frozen=True):
    """A parameter as a tensor of its own, the same for every image."""

    sides: tuple[Size, ...]

    def shape(self, *inputs: Shape) -> Shape:
        if inputs or len(self.sides) not in (1, 3):
            raise ShapeError(
                f"a parameter is a vector or a feature map, not {format_shape(self.sides)}"
            )
        return self.sides

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        return {"weight": self.sides}


class Layer(_Op, frozen=True):
    """A whole `paddle.nn.Layer`, known only by the entry point and options that make it."""

    plugin: str
    options: dict[str, Any]
    classes: Size
    weights: dict[str, tuple[Size, ...]] = {}

    def shape(self, *inputs: Shape) -> Shape:
        _only_feature_map(inputs)
        return (self.classes,)

    def parameters(self, *inputs: Shape) -> dict[str, Shape]:
        return dict(self.weights)


Op = (
    Conv | Pool | Linear | BatchNorm | LayerNorm | LayerScale | Activation | Dropout | Affine
    | Arithmetic | GlobalAvgPool | Flatten | Concat | Slice | Shuffle | Free | Layer
)  # fmt: skip


def no_rule(op: NoReturn) -> NotImplementedError:
    """Ends each `match` over the ops. If one has no case, mypy reports it at this call."""
    return NotImplementedError(f"There is no rule for {op}.")
