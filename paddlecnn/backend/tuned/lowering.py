"""Walks a graph, and lowers each node for every tower."""

from collections.abc import Mapping
from math import prod

import numpy as np

from paddlecnn.backend import settings
from paddlecnn.backend.lowering import Layout, Lowered, Lowering
from paddlecnn.backend.plain import to_unit_range
from paddlecnn.backend.session import Session
from paddlecnn.backend.startup import Variable, paddle
from paddlecnn.backend.tuned import arithmetic, normalization, pooling, towers
from paddlecnn.backend.tuned.activations import activate
from paddlecnn.backend.tuned.convolution import choose_method
from paddlecnn.backend.tuned.tape import Tape, Value, reshaped
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Parameter
from paddlecnn.graph.rewrites import only_reader, pool_first


class TunedLowering(Lowering):
    def __init__(self, graph: Graph, session: Session, training: bool, batch_size: int) -> None:
        super().__init__(pool_first(graph), session, training)
        shapes = self.graph.shapes
        self.methods = {
            node.name: choose_method(node.op, shapes[node.inputs[0]], shapes[node.name], batch_size)
            for node in self.graph.nodes
            if isinstance(node.op, ops.Conv)
        }

    def layout(self, parameter: Parameter) -> Layout:
        if parameter.role == "weight":
            match parameter.node.op:
                case ops.Conv():
                    return self.methods[parameter.node.name].layout()
                case ops.Linear():
                    return Layout((1, 0), parameter.shape[::-1])
                case ops.Free(sides=(channels, *sides)):
                    return Layout((*range(1, len(sides) + 1), 0), (prod(sides), channels))
        return super().layout(parameter)

    def lower(self, images: Variable, masks: Mapping[str, Variable]) -> Lowered:
        return _Pass(self, images.shape[0], masks).lower(images)


class _Pass:
    """The state of one program while it is built."""

    def __init__(
        self, lowering: TunedLowering, pictures: int, masks: Mapping[str, Variable]
    ) -> None:
        self.lowering = lowering
        self.graph = lowering.graph
        self.masks = masks
        self.tape = Tape(lowering.session)
        self.pictures = pictures
        threads = towers.useful_threads(self.graph, pictures, settings.current.threads)
        abreast = towers.side_by_side(self.graph, pictures, threads)
        lowering.session.run_abreast(abreast, threads)
        self.counts = towers.tower_counts(self.graph, lowering.methods, pictures, abreast)
        self.parameters = {
            name: Value(
                lowering.session.variable(name, lowering.layout(parameter).shape),
                tracked=lowering.training and parameter.trainable,
            )
            for name, parameter in self.graph.parameters.items()
        }
        self.late_biases: dict[str, Value] = {}

    def lower(self, images: Variable) -> Lowered:
        tape = self.tape
        maps = {IMAGES: self._enter(images, self.counts[IMAGES])}
        for node in self.graph.nodes:
            inputs = [self._merged(maps[name], self.counts[node.name]) for name in node.inputs]
            results = self._lower_node(node, inputs)
            if bias := self.late_biases.get(node.name):
                results = [tape.add_bias(y, bias) for y in results]
            channels, *sides = self.graph.shapes[node.name]
            maps[node.name] = [y.view(prod(sides), -1, channels) for y in results]
        joined = tape.concat([tape.transpose(y, 1, 2, 0) for y in maps[self.graph.output]], 0)
        output = joined.view(-1, *self.graph.shapes[self.graph.output])

        def gradients(seed: Variable) -> dict[str, Variable]:
            found = tape.gradients(output, seed)
            return {name: found[p] for name, p in self.parameters.items() if p in found}

        return Lowered(output.variable, gradients)

    def _enter(self, batch: Variable, count: int) -> list[Value]:
        """A batch in NCHW order, as each tower's map."""
        maps = []
        for start, stop in towers.bounds(self.pictures, count):
            part = to_unit_range(paddle.slice(batch, [0], [start], [stop]))
            pictures = Value(reshaped(part, stop - start, batch.shape[1], -1))
            maps.append(self.tape.transpose(pictures, 2, 0, 1))
        return maps

    def _merged(self, maps: list[Value], count: int) -> list[Value]:
        size = len(maps) // count
        if size == 1:
            return maps
        pixels, _, channels = maps[0].shape
        rows = [x.view(pixels, -1) for x in maps]
        merged = [self.tape.concat(rows[i : i + size], 1) for i in range(0, len(rows), size)]
        return [x.view(pixels, -1, channels) for x in merged]

    def _lower_node(self, node: Node, inputs: list[list[Value]]) -> list[Value]:
        tape, op = self.tape, node.op
        own = {p.role: self.parameters[p.name] for p in self.graph.parameters_of(node)}
        match op:
            case ops.Conv():
                method = self.lowering.methods[node.name]
                filters = method.filters(tape, own["weight"])
                self._schedule_bias(node, own)
                return [method.convolve(tape, x, filters) for x in inputs[0]]
            case ops.Linear():
                self._schedule_bias(node, own)
                return [tape.matmul(x.view(-1, x.shape[2]), own["weight"]) for x in inputs[0]]
            case ops.BatchNorm() if self.lowering.training:
                return normalization.normalize_by_batch(tape, inputs[0], op, own)
            case ops.BatchNorm():
                return normalization.normalize_by_statistics(inputs[0], op, own)
            case ops.Dropout() if self.lowering.training:
                pairs = zip(
                    inputs[0], self._enter(self.masks[node.name], len(inputs[0])), strict=True
                )
                return [arithmetic.combine(tape, x, mask, "multiply") for x, mask in pairs]
            case ops.Dropout():
                return inputs[0]
            case ops.Free():
                pixels = np.arange(own["weight"].shape[0])
                return [
                    tape.select(own["weight"], len(pixels), pixels.repeat(stop - start))
                    for start, stop in towers.bounds(self.pictures, self.counts[node.name])
                ]
        return [self._lower_in_tower(node, list(maps)) for maps in zip(*inputs, strict=True)]

    def _schedule_bias(self, node: Node, own: dict[str, Value]) -> None:
        """max(x + b) = max(x) + b, and there are fewer values to add to after the pool."""
        if "bias" in own:
            reader = only_reader(self.graph, node)
            pooled = reader and isinstance(reader.op, ops.Pool) and reader.op.reduce == "max"
            self.late_biases[reader.name if reader and pooled else node.name] = own["bias"]

    def _lower_in_tower(self, node: Node, inputs: list[Value]) -> Value:
        tape, x = self.tape, inputs[0]
        shapes, output = self.graph.input_shapes(node), self.graph.shapes[node.name]
        match node.op:
            case ops.Activation(function=function):
                return activate(tape, x, function)
            case ops.Pool() as op:
                return pooling.pool(tape, x, op, shapes[0], output)
            case ops.GlobalAvgPool():
                return pooling.mean_of_slabs(tape, x, x.shape[0])
            case ops.Flatten():
                return tape.transpose(x, 1, 2, 0)
            case ops.Affine() as op:
                return arithmetic.affine(tape, x, op)
            case ops.Arithmetic(function=function):
                pairs = zip(inputs, shapes, strict=True)
                a, b = (arithmetic.broadcast(tape, v, shape, output) for v, shape in pairs)
                return arithmetic.combine(tape, a, b, function)
            case ops.Concat():
                return tape.concat(inputs, 2)
            case ops.Slice() as op:
                return arithmetic.slice_channels(tape, x, op)
            case ops.Shuffle() as op:
                return arithmetic.shuffle_channels(tape, x, op)
        raise NotImplementedError(f"The tuned lowering has no rule for {node.op}.")
