"""Chooses each layer's method, and keeps the weights and filters in the form that it needs."""

from collections.abc import Mapping
from functools import cached_property
from math import prod

from paddlecnn.backend.cpu import micro_batches
from paddlecnn.backend.cpu.autodiff import Tape, Value
from paddlecnn.backend.cpu.conv import choose_method
from paddlecnn.backend.cpu.walk import Walk
from paddlecnn.backend.lowering.base import Layout, Lowered, Lowering
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.replicas import Division, Replica
from paddlecnn.backend.runtime.session import Executable, Session
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Parameter, Weights
from paddlecnn.graph.rewrites import only_reader, pool_first


class TunedLowering(Lowering):
    def __init__(
        self, graph: Graph, session: Session, training: bool, batch_size: int, half: bool = False
    ) -> None:
        """With `half`, convolutions multiply in bfloat16 wherever that is faster."""
        super().__init__(pool_first(graph), session, training)
        self.methods = {
            node.name: choose_method(
                node.op,
                self.graph.shapes[node.inputs[0]],
                self.graph.shapes[node.name],
                _pool_after(self.graph, node),
                batch_size,
                training and node.name in self.graph.learning,
                half,
            )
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

    def divide(self, images: int) -> Division:
        return micro_batches.divide(self.graph, images, settings.current.threads)

    def lower(self, images: Variable, masks: Mapping[str, Variable], replica: Replica) -> Lowered:
        return Walk(self, self.methods, replica, {IMAGES: images, **masks}).lower()

    def refresh(self, parameter: Parameter) -> None:
        """Filters are computed once for each change of their weight, for all the replicas."""
        method = self.methods.get(parameter.node.name)
        if method and parameter.role == "weight":
            weight = Value(self.session.variable(parameter.name, self.layout(parameter).shape))
            if pair := method.prepared(Tape(self.session), self.session, weight, parameter.name):
                paddle.assign(pair[0].variable, pair[1])

    def write(self, arrays: Weights) -> None:
        super().write(arrays)
        self._refresh_all([{}])

    @cached_property
    def _refresh_all(self) -> Executable:
        def build(replica: Replica) -> list[Variable]:
            for parameter in self.graph.parameters.values():
                self.refresh(parameter)
            return []

        return self.session.prepare(build, Division(0))


def _pool_after(graph: Graph, node: Node) -> ops.Shape:
    """The sides of a pool that alone reads a node, if its windows tile the map."""
    match (reader := only_reader(graph, node)) and reader.op:
        case ops.Pool(kernel=kernel, stride=stride, padding=(0, 0)) if kernel == stride:
            return kernel
    return 1, 1
