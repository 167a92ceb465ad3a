"""Walks a graph, and lowers each node for every micro-batch of one replica.

Here `part` is the number of a micro-batch.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from paddlecnn.backend.cpu import micro_batches
from paddlecnn.backend.cpu.autodiff import Tape, Value, reshaped
from paddlecnn.backend.cpu.conv import Method
from paddlecnn.backend.cpu.feature_maps import FeatureMap
from paddlecnn.backend.cpu.ops import arithmetic, pooling
from paddlecnn.backend.cpu.ops.activations import activate
from paddlecnn.backend.cpu.ops.expansion import ExpansionNormalizer, folding_pays
from paddlecnn.backend.cpu.ops.normalization import (
    BatchNormalizer,
    layer_norm,
    normalize_by_statistics,
)
from paddlecnn.backend.lowering.base import Lowered, Lowering
from paddlecnn.backend.lowering.plain import to_unit_range
from paddlecnn.backend.runtime.replicas import Replica, sizes
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Node
from paddlecnn.graph.rewrites import only_reader

PLAIN_ONLY = (ops.Layer,)
"""The ops with no rule here. A graph that has one runs on the plain lowering."""


class Walk:
    """The state of one replica's program while it is built."""

    def __init__(
        self,
        lowering: Lowering,
        methods: Mapping[str, Method],
        replica: Replica,
        feeds: Mapping[str, Variable],
    ) -> None:
        self.lowering, self.graph = lowering, lowering.graph
        self.replica, self.feeds = replica, feeds
        self.methods, self.tape = methods, Tape(lowering.session)
        self.counts = micro_batches.count_per_tensor(
            self.graph, methods, min(replica.division.shares)
        )
        self.parameters = {
            name: Value(
                lowering.session.variable(name, lowering.layout(parameter).shape),
                tracked=lowering.training and parameter.trainable,
            )
            for name, parameter in self.graph.parameters.items()
        }
        self.maps: dict[tuple[str, int], FeatureMap] = {}
        self.slices: dict[str, list[Variable]] = {}
        self.filters: dict[str, Value] = {}
        self.normalizers: dict[str, BatchNormalizer | ExpansionNormalizer] = {}
        self.expansions = {node.name for node in self.graph.nodes if self._is_expansion(node)}
        self.late_biases: dict[str, Value] = {}

    def lower(self) -> Lowered:
        tape, graph = self.tape, self.graph
        for node, part, measures in micro_batches.schedule(
            graph, self.counts, self.lowering.training
        ):
            y = self._measure(node, part) if measures else self._lower(node, part)
            if bias := self.late_biases.get(node.name):
                y = y.holding(tape.add_bias(y.value, bias))
            self.maps[node.name, part] = y
        last = [self.maps[graph.output, part] for part in range(self.counts[graph.output])]
        joined = tape.concat(
            [tape.transpose(tape.widen(y.ordered(tape)), 1, 2, 0) for y in last], 0
        )
        output = joined.view(-1, *graph.shapes[graph.output])

        def gradients(seed: Variable) -> dict[str, Variable]:
            found = tape.gradients(output, seed)
            return {name: found[p] for name, p in self.parameters.items() if p in found}

        return Lowered(output.variable, gradients)

    def _is_expansion(self, node: Node) -> bool:
        """Whether this is a convolution whose work the batch norm after it takes over."""
        method, reader = self.methods.get(node.name), only_reader(self.graph, node)
        if not (self.lowering.training and method and reader and reader.measures_batch):
            return False
        return folding_pays(method, min(self.replica.division.shares))

    def _sizes(self, name: str, images: int) -> list[int]:
        return sizes(images, self.counts[name])

    def _own(self, node: Node) -> dict[str, Value]:
        return {p.role: self.parameters[p.name] for p in self.graph.parameters_of(node)}

    def _fed(self, name: str, part: int) -> FeatureMap:
        """A micro-batch's part of a batch that is fed in NCHW order."""
        batch, images_each = self.feeds[name], self._sizes(name, self.replica.images)
        if name not in self.slices:
            self.slices[name] = (
                paddle.split(batch, images_each) if len(images_each) > 1 else [batch]
            )
        images = Value(reshaped(to_unit_range(self.slices[name][part]), images_each[part], -1))
        channels, *sides = self.graph.shapes[name]
        planes = self.tape.transpose(images, 1, 0).view(channels, -1)
        return FeatureMap.in_order(self.tape.transposed(planes), prod(sides), channels)

    def _input(self, name: str, node: Node, part: int) -> FeatureMap:
        """What one micro-batch of a node reads: one or more micro-batches of its input, merged."""
        size = self.counts[name] // self.counts[node.name]
        keys = [(name, index) for index in range(part * size, (part + 1) * size)]
        if name == IMAGES:
            self.maps |= {key: self._fed(*key) for key in keys if key not in self.maps}
        first = self.maps[keys[0]]
        count, _, channels = first.value.shape
        merged = self.tape.concat([self.maps[key].value.view(count, -1) for key in keys], 1)
        x = FeatureMap(merged.view(count, -1, channels), first.rows)
        # These ops choose their own precision, so that bfloat16 can pass from product to product.
        if isinstance(node.op, ops.Conv | ops.Activation | ops.Pool):
            return x
        return x.cast(self.tape, half=False)

    def _measure(self, node: Node, part: int) -> FeatureMap:
        if part == 0:
            self.normalizers[node.name] = self._normalizer(node)
        x = self._input(node.inputs[0], node, part).compact(self.tape)
        return x.holding(self.normalizers[node.name].measure(x.value))

    def _normalizer(self, node: Node) -> BatchNormalizer | ExpansionNormalizer:
        assert isinstance(node.op, ops.BatchNorm)
        layer = self.tape, self.replica, node.op, self._own(node)
        if (before := node.inputs[0]) in self.expansions:
            weight = self.parameters[f"{before}.weight"]
            return ExpansionNormalizer(*layer, self.methods[before], weight)
        shares = self.replica.division.shares
        return BatchNormalizer(
            *layer, [n for share in shares for n in self._sizes(node.name, share)]
        )

    def _lower(self, node: Node, part: int) -> FeatureMap:
        tape, own = self.tape, self._own(node)
        if normalizer := self.normalizers.get(node.name):
            if part == 0:
                normalizer.combine(node.name)
            return self.maps[node.name, part].holding(normalizer.apply(part))
        op = node.op
        assert not isinstance(op, PLAIN_ONLY)
        shapes, output = self.graph.input_shapes(node), self.graph.shapes[node.name]
        if isinstance(op, ops.Free):
            pixels = np.arange(own["weight"].shape[0])
            rows = pixels.repeat(self._sizes(node.name, self.replica.images)[part])
            return FeatureMap.in_order(
                tape.select(own["weight"], len(pixels), rows), len(pixels), output[0]
            )
        x, *_ = inputs = [self._input(name, node, part) for name in node.inputs]
        match op:
            case ops.Conv() if node.name in self.expansions:
                return x
            case ops.Conv():
                self._schedule_bias(node, own)
                return self.methods[node.name].convolve(tape, x, self._filters(node))
            case ops.Linear():
                self._schedule_bias(node, own)
                return x.holding(tape.matmul(x.value.view(-1, x.channels), own["weight"]))
            case ops.BatchNorm():
                return x.holding(normalize_by_statistics(tape, x.value, op, own))
            case ops.LayerNorm():
                return x.holding(layer_norm(tape, x.value, op, own))
            case ops.LayerScale():
                return x.holding(tape.scale_columns(x.value, own["weight"]))
            case ops.Dropout() if self.lowering.training:
                pair = x, self._fed(node.name, part)
                return arithmetic.combine(tape, pair, [output, output], "multiply")
            case ops.Dropout():
                return x
            case ops.Activation(function=function):
                return x.holding(activate(tape, x.value, function))
            case ops.Pool():
                if pooling.is_overlapping_max(op) and any(m.half for m in self.methods.values()):
                    x = x.cast(tape, half=True)  # Its many passes repay the cast.
                return pooling.pool(tape, x, op, shapes[0], output)
            case ops.GlobalAvgPool():
                mean = pooling.mean_of_blocks(tape, x.compact(tape).value, len(x.rows))
                return FeatureMap.in_order(mean, 1, x.channels)
            case ops.Flatten():
                flat = tape.transpose(x.ordered(tape).view(len(x.rows), -1), 1, 0)
                return FeatureMap.in_order(flat, 1, output[0])
            case ops.Affine():
                return x.holding(arithmetic.affine(tape, x.value, op))
            case ops.Arithmetic(function=function):
                return arithmetic.combine(tape, inputs, shapes, function)
            case ops.Concat():
                return arithmetic.concat_channels(tape, inputs)
            case ops.Slice():
                return x.holding(arithmetic.slice_channels(tape, x.value, op))
            case ops.Shuffle():
                return x.holding(arithmetic.shuffle_channels(tape, x.value, op))
        raise ops.no_rule(op)

    def _filters(self, node: Node) -> Value:
        """The stored filters, with the gradient of the computed ones, whose ops the plan drops."""
        name = f"{node.name}.weight"
        if name not in self.filters:
            weight = self.filters[name] = self.parameters[name]
            method, session = self.methods[node.name], self.lowering.session
            if pair := method.prepared(self.tape, session, weight, name):
                self.filters[name] = self.tape.record(pair[1], (pair[0], lambda g: g))
        return self.filters[name]

    def _schedule_bias(self, node: Node, own: dict[str, Value]) -> None:
        """max(x + b) = max(x) + b, and there are fewer values to add to after the pool."""
        if "bias" in own:
            reader = only_reader(self.graph, node)
            pooled = reader and isinstance(reader.op, ops.Pool) and reader.op.reduce == "max"
            self.late_biases[reader.name if reader and pooled else node.name] = own["bias"]
