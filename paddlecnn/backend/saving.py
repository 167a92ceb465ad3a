"""Writes the inference model: standard ops, from float32 pictures in 0..1 to probabilities."""

from pathlib import Path

from paddlecnn.backend.lowering import Factory
from paddlecnn.backend.plain import PlainLowering
from paddlecnn.backend.session import Session
from paddlecnn.backend.startup import paddle
from paddlecnn.graph.graph import IMAGES, Graph, Weights
from paddlecnn.graph.rewrites import fold_batch_norms


def save_inference(
    graph: Graph, weights: Weights, folder: Path, factory: Factory | None = None
) -> None:
    graph, weights = fold_batch_norms(graph, weights)
    session = Session()
    lowering = PlainLowering(graph, session, factory=factory)
    with session.building() as program, paddle.static.scope_guard(session.scope):
        images = paddle.static.data(IMAGES, [-1, *graph.input], "float32")
        probabilities = paddle.nn.functional.softmax(lowering.run(images)[graph.output])
        lowering.write(weights)
        paddle.static.save_inference_model(
            str(folder / "inference"), [images], [probabilities], session.executor, program=program
        )
