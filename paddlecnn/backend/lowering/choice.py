"""Chooses the lowering for a graph and a place."""

from typing import Literal

from paddlecnn.backend.cpu.lowering import TunedLowering
from paddlecnn.backend.cpu.plan.session import PlannedSession
from paddlecnn.backend.cpu.walk import PLAIN_ONLY
from paddlecnn.backend.lowering.base import Factory, Lowering
from paddlecnn.backend.lowering.mixed import MixedLowering
from paddlecnn.backend.lowering.packed import PackedLowering
from paddlecnn.backend.lowering.plain import PlainLowering
from paddlecnn.backend.runtime import onednn
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.graph.graph import Graph, Node

LoweringName = Literal["tuned", "plain", "mixed", "bfloat16"]
"""`bfloat16` is the CPU's `tuned`, with the larger products in bfloat16.

`mixed` is for a GPU's tensor cores. On a GPU, `tuned` adds packs and autotuning to `plain`.
"""


def without_half(name: LoweringName) -> LoweringName:
    """Evaluation is always in float32, so that a run reports the accuracy that `infer` has."""
    return "tuned" if name in ("mixed", "bfloat16") else name


def untuned(graph: Graph) -> Node | None:
    """The first node for which the tuned lowering has no rule."""
    return next((node for node in graph.nodes if isinstance(node.op, PLAIN_ONLY)), None)


def make_lowering(
    graph: Graph,
    place: str,
    name: LoweringName,
    *,
    training: bool,
    batch_size: int,
    factory: Factory | None = None,
) -> Lowering:
    """A lowering in a session of its own. It is the plain one if `name` lacks a rule."""
    if name in ("tuned", "bfloat16") and place == "cpu" and not untuned(graph):
        half = name == "bfloat16" and onednn.BFLOAT16
        return TunedLowering(graph, PlannedSession(), training, batch_size, half)
    session = Session(place)
    if session.on_gpu and training:
        _set_up_cudnn(name)
    if name == "mixed" and not graph.is_nn_layer:
        return MixedLowering(graph, session, training)
    if name == "tuned" and session.on_gpu and not graph.is_nn_layer:
        return PackedLowering(graph, session, training)
    return PlainLowering(graph, session, training, factory)


def _set_up_cudnn(name: LoweringName) -> None:
    flags = paddle.base.core.globals()
    fast = name != "plain" and not flags["FLAGS_cudnn_deterministic"]
    flags["FLAGS_cudnn_exhaustive_search"] = fast  # cuDNN times its algorithms on each new shape.
    # In its other mode, Paddle transposes each batch norm's feature maps to NCHW and back.
    flags["FLAGS_cudnn_batchnorm_spatial_persistent"] = fast and name == "mixed"
