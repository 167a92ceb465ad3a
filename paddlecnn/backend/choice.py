"""Chooses the lowering for a graph and a place."""

from typing import Literal

from paddlecnn.backend.lowering import Factory, Lowering
from paddlecnn.backend.plain import PlainLowering
from paddlecnn.backend.session import Session
from paddlecnn.backend.tuned.lowering import TunedLowering
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph

LoweringName = Literal["tuned", "plain"]


def make_lowering(
    graph: Graph,
    place: str,
    name: LoweringName,
    *,
    training: bool,
    batch_size: int,
    factory: Factory | None = None,
) -> Lowering:
    """A lowering in a session of its own. An `nn.Layer` is opaque, so it always runs plain."""
    session = Session(place)
    opaque = any(isinstance(node.op, ops.Layer) for node in graph.nodes)
    if name == "tuned" and place == "cpu" and not opaque:
        return TunedLowering(graph, session, training, batch_size)
    return PlainLowering(graph, session, training, factory)
