"""The table from PyTorch's functions to calls of the builder, and those that need no weights."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from paddlecnn.plugin import Net, ShapeError, Tensor
from paddlecnn_timm import layers
from paddlecnn_timm.values import BATCH, Features, Parameter, require


def _activation(function: Callable[[Net, Tensor], Tensor]) -> Callable[..., Features]:
    return lambda x, inplace=False: x.holding(function(x.tensor.net, x.tensor))


def hardtanh(x: Features, min_val: float, max_val: float, inplace: bool = False) -> Features:
    require((min_val, max_val) == (0, 6), f"clipping to {min_val:g}..{max_val:g}")
    return x.holding(x.tensor.net.relu6(x.tensor))


def leaky_relu(x: Features, negative_slope: float = 0.01, inplace: bool = False) -> Features:
    return x.holding(x.tensor.net.relu(x.tensor) * (1 - negative_slope) + x.tensor * negative_slope)


def gelu(x: Features, approximate: str = "none") -> Features:
    require(approximate == "none", "the tanh form of gelu")
    return x.holding(x.tensor.net.gelu(x.tensor))


def dropout(x: Features, p: float, training: bool, inplace: bool = False) -> Features:
    return x.holding(x.tensor.net.dropout(x.tensor, p)) if p else x


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        features = [side for side in (left, right) if isinstance(side, Features)]
        if not features:  # A network also computes with the sides of shapes.
            require(Parameter not in (type(left), type(right)), "a weight that is computed")
            return function(left, right)
        x, other = features[0], right if left is features[0] else left
        require(features[-1].axes == x.axes, "arithmetic on tensors whose axes differ")
        if isinstance(other, Parameter):
            require(function is operator.mul and _is_per_channel(other, x), "a free parameter")
            return x.holding(x.tensor.net.layer_scale(x.tensor, name=other.key))
        operands = [side.tensor if isinstance(side, Features) else side for side in (left, right)]
        return x.holding(function(*operands))

    return apply


def _is_per_channel(parameter: Parameter, x: Features) -> bool:
    sides = dict(zip(reversed(x.axes), reversed(parameter.shape), strict=False))
    return sides.get("c") == prod(parameter.shape) == x.tensor.channels


def mean(x: Features, dim: Sequence[int], keepdim: bool = False) -> Features:
    require(sorted(x.axes[axis] for axis in dim) == ["h", "w"], "a mean that is not global pooling")
    pooled = x.tensor.net.global_avg_pool(x.tensor, keep_map=True)
    return Features(pooled, x.axes if keepdim else "nc")


def flatten(x: Features, start_dim: int = 0, end_dim: int = -1) -> Features:
    require((start_dim, end_dim) == (1, -1), "a sequence of positions, as in attention")
    require(x.is_pooled or x.axes == "nchw", "flattening with the channels last")
    return Features(x.tensor if x.is_pooled else x.tensor.net.flatten(x.tensor), "nc")


def reshape(x: Features | Parameter, *sides: Any) -> Features | Parameter:
    sides = _unpacked(sides)
    shape = tuple(prod(x.shape) // -prod(sides) if side == -1 else side for side in sides)
    if isinstance(x, Parameter):
        return Parameter(x.key, shape)
    if len(shape) == 2 and shape[0] == BATCH:
        return flatten(x, 1)
    pooled_map = x.tensor.shape[1:] == (1, 1) and shape == (BATCH, x.tensor.channels, 1, 1)
    require(pooled_map, "a reshape that mixes the channels with other axes")
    return Features(x.tensor)


def permute(x: Features, *order: Any) -> Features:
    return Features(x.tensor, "".join(x.axes[axis] for axis in _unpacked(order)))


def cat(parts: Sequence[Features], dim: int = 0) -> Features:
    first = parts[0]
    require(all(x.axes == first.axes and x.axes[dim] == "c" for x in parts), "joining positions")
    return first.holding(first.tensor.net.concat([x.tensor for x in parts])) if parts[1:] else first


def split(x: Features, split_size_or_sections: int | Sequence[int], dim: int = 0) -> list[Features]:
    require(x.axes[dim] == "c", "splitting positions")
    sizes, channels = split_size_or_sections, x.tensor.channels
    if isinstance(sizes, int):
        sizes = [min(sizes, channels - start) for start in range(0, channels, sizes)]
    return list(map(x.holding, x.tensor.net.split(x.tensor, sizes)))


def chunk(x: Features, chunks: int, dim: int = 0) -> list[Features]:
    return split(x, -(-x.tensor.channels // chunks), dim)


def getitem(x: Any, index: Any) -> Any:
    if not isinstance(x, Features):
        return x[index]
    require(all(isinstance(part, slice) for part in index), "indexing that changes the axes")
    ranges = {axis: range(n)[part] for axis, n, part in zip(x.axes, x.shape, index, strict=False)}
    kept = ranges.pop("c", range(x.tensor.channels))
    whole = all(part == range(x.shape[x.axes.index(axis)]) for axis, part in ranges.items())
    require(whole and kept.step == 1, "slicing positions")
    if len(kept) == x.tensor.channels:
        return x
    sizes = [size for size in (kept.start, len(kept), x.tensor.channels - kept.stop) if size]
    return split(x, sizes, x.axes.index("c"))[1 if kept.start else 0]


def attribute(x: Features | Parameter, name: str) -> Any:
    require(name in ("shape", "ndim"), f"a tensor's '{name}'")
    return getattr(x, name)


def assume_false(condition: object) -> None:
    require(isinstance(condition, int), "a branch on the values of a tensor")
    if condition:
        raise ShapeError("This network takes another path at this size. Try --input 3x224x224.")


def _unpacked(values: Sequence[Any]) -> tuple[int, ...]:
    """PyTorch takes both `view(1, 2)` and `view((1, 2))`."""
    return tuple(values if isinstance(values[0], int) else values[0])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "adaptive_avg_pool2d": layers.adaptive_avg_pool2d,
    "avg_pool2d": layers.avg_pool2d,
    "batch_norm": layers.batch_norm,
    "conv2d": layers.conv2d,
    "layer_norm": layers.layer_norm,
    "linear": layers.linear,
    "max_pool2d": layers.max_pool2d,
    "pad_same": layers.pad_same,
    "gelu": gelu,
    "hardsigmoid": _activation(Net.hard_sigmoid),
    "hardswish": _activation(Net.hard_swish),
    "hardtanh": hardtanh,
    "leaky_relu": leaky_relu,
    "relu": _activation(Net.relu),
    "relu6": _activation(Net.relu6),
    "sigmoid": _activation(Net.sigmoid),
    "silu": _activation(Net.silu),
    "tanh": _activation(Net.tanh),
    "dropout": dropout,
    "add": _arithmetic(operator.add),
    "sub": _arithmetic(operator.sub),
    "mul": _arithmetic(operator.mul),
    "truediv": _arithmetic(operator.truediv),
    "mean": mean,
    "cat": cat,
    "chunk": chunk,
    "flatten": flatten,
    "getitem": getitem,
    "permute": permute,
    "reshape": reshape,
    "split": split,
    "view": reshape,
    "contiguous": lambda x: x,
    # These only compute with shapes, or check them.
    "getattr": attribute,
    "size": lambda x, dim=None: x.shape if dim is None else x.shape[dim],
    "eq": operator.eq,
    "lt": operator.lt,
    "assume_false": assume_false,
    "floordiv": operator.floordiv,
    "_assert": lambda condition, message: require(condition, message),
}
