"""The builder on which a model plugin describes its network."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal

import msgspec

from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, MAX_NODES, Graph, Node
from paddlecnn.graph.inits import Init
from paddlecnn.graph.ops import Shape, ShapeError, TooSmallError, format_shape

Pair = int | tuple[int, int]
Trainable = bool | Literal["bias"]
LARGEST_SIDE = 4096


@dataclass(frozen=True)
class Tensor:
    """A batch of feature maps or vectors. `+`, `-`, `*` and `/` take a tensor or a number."""

    net: "Net" = field(repr=False)
    name: str
    shape: Shape

    @property
    def channels(self) -> int:
        return self.shape[0]

    def __add__(self, other: "Tensor | float") -> "Tensor":
        if isinstance(other, Tensor):
            return self.net._add(ops.Arithmetic("add"), [self, other], "add")
        return self._affine(1, other)

    def __sub__(self, other: "Tensor | float") -> "Tensor":
        if isinstance(other, Tensor):
            return self.net._add(ops.Arithmetic("subtract"), [self, other], "subtract")
        return self._affine(1, -other)

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        if isinstance(other, Tensor):
            return self.net._add(ops.Arithmetic("multiply"), [self, other], "multiply")
        return self._affine(other, 0)

    def __truediv__(self, other: "Tensor | float") -> "Tensor":
        if isinstance(other, Tensor):
            return self.net._add(ops.Arithmetic("divide"), [self, other], "divide")
        return self._affine(1 / other, 0)

    def __rsub__(self, other: float) -> "Tensor":
        return self._affine(-1, other)

    def __neg__(self) -> "Tensor":
        return self._affine(-1, 0)

    __radd__ = __add__
    __rmul__ = __mul__

    def _affine(self, scale: float, shift: float) -> "Tensor":
        return self.net._add(ops.Affine((float(scale),), (float(shift),)), [self], "affine")


class Net:
    """Records layers, and checks each one's shape as it is added.

    A layer's path is its scopes and its `name`, or its kind and a count: `stage1.conv2`.
    `init` draws a layer's weight; left out, the recipe chooses. `trainable="bias"` trains the
    bias alone.
    """

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._scopes: list[str] = []
        self._counts: Counter[str] = Counter()

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Put `name` before the path of every layer in the block."""
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    def conv(
        self,
        x: Tensor,
        filters: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Pair | Literal["same"] = 0,
        groups: int = 1,
        bias: bool = True,
        init: Init | None = None,
        trainable: Trainable = True,
        name: str | None = None,
    ) -> Tensor:
        """A convolution. `padding="same"` is half the kernel; `groups=x.channels` is depthwise."""
        rows, columns = _pair(kernel)
        margin = (rows // 2, columns // 2) if padding == "same" else _pair(padding)
        op = ops.Conv((rows, columns), _pair(stride), margin, filters, groups, bias)
        return self._add(op, [x], "conv", name, init, trainable)

    def linear(
        self,
        x: Tensor,
        features: int,
        *,
        bias: bool = True,
        init: Init | None = None,
        trainable: Trainable = True,
        name: str | None = None,
    ) -> Tensor:
        """A dense layer on a vector. The last one is the model's head."""
        return self._add(ops.Linear(features, bias), [x], "linear", name, init, trainable)

    def batch_norm(
        self,
        x: Tensor,
        *,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        init: Init | None = None,
        trainable: Trainable = True,
        name: str | None = None,
    ) -> Tensor:
        """Batch normalisation. Each step keeps `momentum` of the running statistics."""
        op = ops.BatchNorm(momentum, epsilon)
        return self._add(op, [x], "batch_norm", name, init, trainable)

    def layer_norm(
        self,
        x: Tensor,
        *,
        epsilon: float = 1e-5,
        affine: bool = True,
        init: Init | None = None,
        trainable: Trainable = True,
        name: str | None = None,
    ) -> Tensor:
        """Layer normalisation over the channels of each pixel, or over a vector."""
        return self._add(ops.LayerNorm(epsilon, affine), [x], "layer_norm", name, init, trainable)

    def layer_scale(
        self,
        x: Tensor,
        *,
        init: Init | None = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> Tensor:
        """A learned factor for each channel. It starts at 1 unless `init` is given."""
        return self._add(ops.LayerScale(), [x], "layer_scale", name, init, trainable)

    def parameter(
        self, shape: Sequence[int], *, init: Init, trainable: bool = True, name: str | None = None
    ) -> Tensor:
        """A free parameter for arithmetic, such as a gain of shape (channels, 1, 1)."""
        return self._add(ops.Free(tuple(shape)), [], "parameter", name, init, trainable)

    def max_pool(
        self, x: Tensor, kernel: Pair, *, stride: Pair | None = None, padding: Pair = 0
    ) -> Tensor:
        """The largest value in each window; the stride is the kernel unless given."""
        op = ops.Pool(_pair(kernel), _pair(stride or kernel), _pair(padding), "max")
        return self._add(op, [x], "max_pool")

    def avg_pool(
        self, x: Tensor, kernel: Pair, *, stride: Pair | None = None, padding: Pair = 0
    ) -> Tensor:
        """The mean of each window, padding included; the stride is the kernel unless given."""
        op = ops.Pool(_pair(kernel), _pair(stride or kernel), _pair(padding), "avg")
        return self._add(op, [x], "avg_pool")

    def global_avg_pool(self, x: Tensor, *, keep_map: bool = False) -> Tensor:
        """Each channel's mean: a vector, or with `keep_map` a channels x 1 x 1 feature map."""
        pooled = self._add(ops.GlobalAvgPool(), [x], "global_avg_pool")
        return pooled if keep_map else self.flatten(pooled)

    def flatten(self, x: Tensor) -> Tensor:
        return self._add(ops.Flatten(), [x], "flatten")

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return self._add(ops.Dropout(rate), [x], "dropout") if rate else x

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """The channels of all the parts, in order."""
        return self._add(ops.Concat(), parts, "concat")

    def split(self, x: Tensor, parts: int | Sequence[int]) -> list[Tensor]:
        """Divide the channels into so many equal parts, or into parts of the given sizes."""
        sizes = [x.channels // parts] * parts if isinstance(parts, int) else parts
        if sum(sizes) != x.channels:
            raise ShapeError(f"The {x.channels} channels of '{x.name}' do not split into {parts}.")
        bounds = pairwise(accumulate(sizes, initial=0))
        return [self._add(ops.Slice(start, stop), [x], "split") for start, stop in bounds]

    def channel_shuffle(self, x: Tensor, groups: int) -> Tensor:
        """Interleave the channels of equal groups, as ShuffleNet does."""
        return self._add(ops.Shuffle(groups), [x], "channel_shuffle")

    def relu(self, x: Tensor) -> Tensor:
        return self._activate(x, "relu")

    def relu6(self, x: Tensor) -> Tensor:
        return self._activate(x, "relu6")

    def gelu(self, x: Tensor) -> Tensor:
        return self._activate(x, "gelu")

    def silu(self, x: Tensor) -> Tensor:
        return self._activate(x, "silu")

    def sigmoid(self, x: Tensor) -> Tensor:
        return self._activate(x, "sigmoid")

    def tanh(self, x: Tensor) -> Tensor:
        return self._activate(x, "tanh")

    def hard_swish(self, x: Tensor) -> Tensor:
        return self._activate(x, "hard_swish")

    def hard_sigmoid(self, x: Tensor) -> Tensor:
        return self._activate(x, "hard_sigmoid")

    def _activate(self, x: Tensor, function: ops.ActivationName) -> Tensor:
        return self._add(ops.Activation(function), [x], function)

    def _add(
        self,
        op: ops.Op,
        inputs: Sequence[Tensor],
        kind: str,
        name: str | None = None,
        init: Init | None = None,
        trainable: Trainable = True,
    ) -> Tensor:
        path = ".".join([*self._scopes, name or kind])
        if name is None:
            self._counts[path] += 1
            path += str(self._counts[path])
        if path in self._nodes or path == IMAGES:
            raise ShapeError(f"Two layers are called '{path}'; give one another name or scope.")
        if len(self._nodes) >= MAX_NODES - 2:  # Normalisation and temperature come later.
            raise ShapeError(f"A model may have at most {MAX_NODES:,} layers.")
        if not all(isinstance(x, Tensor) and x.net is self for x in inputs):
            raise ShapeError(f"Layer '{path}' takes tensors of this network, not {list(inputs)}.")
        try:  # The ops' fields state their own ranges, which msgspec checks on the way in.
            op = msgspec.convert(msgspec.to_builtins(op), type(op))
        except (msgspec.ValidationError, TypeError) as error:
            raise ShapeError(f"Layer '{path}' has a bad argument: {error}.") from None
        frozen = {True: (), "bias": ("weight",), False: ("weight", "bias")}[trainable]
        node = Node(path, op, tuple(x.name for x in inputs), init, frozen)
        shape = node.infer_shape([x.shape for x in inputs])
        self._nodes[path] = node
        return Tensor(self, path, shape)


def _pair(value: Pair) -> tuple[int, int]:
    return (value[0], value[1]) if isinstance(value, Sequence) else (value, value)


Describe = Callable[[Net, Tensor, int], Tensor]


def build_graph(describe: Describe, input: tuple[int, int, int], num_classes: int) -> Graph:
    """Record the network that a model function describes."""
    try:
        return _record(describe, input, num_classes)
    except TooSmallError as error:
        sides = range(min(input[1:]) + 1, LARGEST_SIDE + 1)
        squares = ((input[0], side, side) for side in sides)
        fitting = next((s for s in squares if _fits(describe, s, num_classes)), None)
        remedy = f" The smallest that fits is --input {format_shape(fitting)}." if fitting else ""
        raise TooSmallError(f"Input {format_shape(input)} is too small. {error}{remedy}") from None


def _fits(describe: Describe, input: tuple[int, int, int], num_classes: int) -> bool:
    try:
        _record(describe, input, num_classes)
    except ShapeError:
        return False
    return True


def _record(describe: Describe, input: tuple[int, int, int], num_classes: int) -> Graph:
    net = Net()
    logits = describe(net, Tensor(net, IMAGES, input), num_classes)
    if not isinstance(logits, Tensor) or logits.shape != (num_classes,):
        got = format_shape(logits.shape) if isinstance(logits, Tensor) else repr(logits)
        raise ShapeError(
            f"A model must return {num_classes} logits, one for each class, but it returned {got}."
            " End it with net.linear(x, num_classes)."
        )
    return Graph(input, tuple(net._nodes.values())).up_to(logits.name)
