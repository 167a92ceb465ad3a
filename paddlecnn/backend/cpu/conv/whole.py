"""Depthwise convolution of a whole feature map at once, with no tiles to copy."""

from functools import cached_property
from math import prod

import numpy as np

from paddlecnn.backend.cpu.autodiff import Tape, Value
from paddlecnn.backend.cpu.conv import transforms
from paddlecnn.backend.cpu.conv.method import COPY, Footprint, Method, product_cost
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.lowering.base import Layout
from paddlecnn.graph.ops import Shape


class WholeDepthwise(Method):
    """One matrix transforms all the rows, and one all the columns.

    The matrices grow with the feature map, so this suits small ones, and large kernels.
    """

    @cached_property
    def axes(self) -> list[transforms.Transforms]:
        op = self.op
        geometry = self.output[1:], op.kernel, op.stride, self.input[1:], op.padding
        return list(map(transforms.along_whole_axis, *geometry))

    @property
    def filter_shape(self) -> Shape:
        return prod(len(axis.inputs) for axis in self.axes), self.channels

    def footprint(self) -> Footprint:
        return prod(self.filter_shape), prod(self.filter_shape)

    def work(self) -> tuple[float, float]:
        down, across = (len(axis.inputs) for axis in self.axes)
        moves = sum(
            rows * product_cost(columns, across) + across * product_cost(rows, down)
            for rows, columns in (self.input[1:], self.output[1:])
        )
        return 1.5 * COPY * prod(self.filter_shape), self.channels * moves

    def layout(self) -> Layout:
        return Layout((2, 3, 1, 0), (self.taps, self.channels))

    def filters(self, tape: Tape, weight: Value) -> Value:
        return tape.mix(np.kron(*(axis.filters for axis in self.axes)), weight)

    def convolve(self, tape: Tape, x: FeatureMap, filters: Value) -> FeatureMap:
        down, across = self.axes
        pixels = x.cast(tape, half=False).ordered(tape)
        points = tape.mix(down.inputs, tape.mix(across.inputs, pixels, blocks=self.input[1]))
        products = tape.scale_blocks(points.view(-1, x.images, self.channels), filters)
        y = tape.mix(across.outputs, tape.mix(down.outputs, products), blocks=self.output[1])
        return FeatureMap.in_order(y, prod(self.output[1:]), self.channels)
