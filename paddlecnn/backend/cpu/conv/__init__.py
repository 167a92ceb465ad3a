"""Convolutions as matrix products. `choose_method` picks from a layer's shape alone."""

from dataclasses import replace
from functools import cache
from itertools import product
from math import prod
from operator import le

from paddlecnn.backend.cpu.conv.method import Method
from paddlecnn.backend.cpu.conv.patches import Patches
from paddlecnn.backend.cpu.conv.tiled import Depthwise, Grouped, Winograd
from paddlecnn.backend.cpu.conv.transforms import largest_tile
from paddlecnn.backend.cpu.conv.whole import WholeDepthwise
from paddlecnn.graph.ops import Conv, Shape

__all__ = [
    "Depthwise",
    "Grouped",
    "Method",
    "Patches",
    "WholeDepthwise",
    "Winograd",
    "choose_method",
]

LARGEST_TILE = 7
LARGEST_WHOLE_SIDE = 128
MOST_HALF_POINTS = 6
"""Along a tile's side. Larger transforms would magnify the rounding of bfloat16 too much."""


@cache
def choose_method(
    op: Conv,
    input: Shape,
    output: Shape,
    pool: Shape,
    images: int,
    training: bool,
    half: bool = False,
) -> Method:
    """The cheapest way to convolve batches of about so many images; `half` allows bfloat16."""
    tiles = list(product(*(range(1, min(side, LARGEST_TILE) + 1) for side in output[1:])))
    largest = list(map(largest_tile, op.kernel, op.stride))
    exact = [tile for tile in tiles if prod(op.kernel) > 1 and all(map(le, tile, largest))]
    methods: list[Method]
    if op.groups == 1:
        methods = [Patches(op, input, output, pool=pool)]
        if op.stride == (1, 1):  # With a stride, the transforms cost more than they save.
            methods += [Winograd(op, input, output, tile, pool=pool) for tile in exact]
        if half:
            methods += [replace(method, half=True) for method in methods if _bears_half(method)]
    elif op.groups == input[0] == op.filters and exact:
        methods = [Depthwise(op, input, output, tile, pool=pool) for tile in exact]
        if max(input[1:]) <= LARGEST_WHOLE_SIDE:
            methods.append(WholeDepthwise(op, input, output))
    else:
        methods = [Grouped(op, input, output, tile, pool=pool) for tile in tiles]
    return min(methods, key=lambda method: method.cost(images, training))


def _bears_half(method: Method) -> bool:
    return (
        not isinstance(method, Winograd)
        or max(len(axis.inputs) for axis in method.axes) <= MOST_HALF_POINTS
    )
