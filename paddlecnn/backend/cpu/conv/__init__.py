"""Convolutions as matrix products. `choose_method` picks from a layer's shape alone."""

from itertools import product
from math import prod
from operator import le

from paddlecnn.backend.cpu.conv.method import Method
from paddlecnn.backend.cpu.conv.patches import Patches
from paddlecnn.backend.cpu.conv.tiled import Depthwise, Grouped, Tiled, Winograd
from paddlecnn.backend.cpu.conv.transforms import largest_tile
from paddlecnn.graph.ops import Conv, Shape

__all__ = ["Depthwise", "Grouped", "Method", "Patches", "Tiled", "Winograd", "choose_method"]

LARGEST_TILE = 7


def choose_method(
    op: Conv, input: Shape, output: Shape, pool: Shape, images: int, training: bool
) -> Method:
    """The cheapest way to convolve batches of about so many images."""
    tiles = list(product(*(range(1, min(side, LARGEST_TILE) + 1) for side in output[1:])))
    largest = list(map(largest_tile, op.kernel, op.stride))
    exact = [tile for tile in tiles if prod(op.kernel) > 1 and all(map(le, tile, largest))]
    methods: list[Method]
    if op.groups == 1:
        methods = [Patches(op, input, output, pool=pool)]
        if op.stride == (1, 1):  # With a stride, the transforms cost more than they save.
            methods += [Winograd(op, input, output, tile, pool=pool) for tile in exact]
    elif op.groups == input[0] == op.filters and exact:
        methods = [Depthwise(op, input, output, tile, pool=pool) for tile in exact]
    else:
        methods = [Grouped(op, input, output, tile, pool=pool) for tile in tiles]
    return min(methods, key=lambda method: method.cost(images, training))
