"""Fits a network's head alone, on features that its frozen layers compute once."""

import numpy as np

from paddlecnn.backend.objective import Adam, Objective
from paddlecnn.backend.trainer import Trainer
from paddlecnn.data.batches import balanced
from paddlecnn.data.pictures import Indices
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights, redirected
from paddlecnn.results import StepMetrics
from paddlecnn.training.scoring import Array

BATCH_SIZE = 128
LEAST_STEPS = 400
EPOCHS = 20


def head_graph(graph: Graph) -> Graph | None:
    """The graph from its head on, fed features x 1 x 1; None if it cannot be cut there."""
    if graph.head is None:
        return None
    features = graph.head.inputs[0]
    tail = graph.nodes[graph.nodes.index(graph.head) :]
    if not all(isinstance(node.op, ops.Affine) for node in tail[1:]):
        return None
    flatten = Node("(features)", ops.Flatten(), (IMAGES,))
    return Graph(
        (graph.shapes[features][0], 1, 1), (flatten, *redirected(tail, features, flatten.name))
    )


def fit_head(
    head: Graph, features: Array, labels: Indices, balance: bool, seed: int
) -> tuple[Weights, list[StepMetrics]]:
    """Regularised logistic regression, as a static program like any other training."""
    linear = head.nodes[1]
    weight, bias = f"{linear.name}.weight", f"{linear.name}.bias"
    # On centred features of one overall size, one rate suits every network.
    centre = features.mean(axis=0) * (bias in head.parameters)
    size = np.float32(max(float((features - centre).std()), 1e-12))
    standard = ((features - centre) / size)[:, :, None, None]
    gain = np.prod([abs(n.op.scale[0]) for n in head.nodes if isinstance(n.op, ops.Affine)])
    rate = float(0.05 / np.sqrt(features.shape[1]) / gain)

    zeros = {name: np.zeros(p.shape, np.float32) for name, p in head.parameters.items()}
    batch_size = min(BATCH_SIZE, len(labels))
    objective = Objective(Adam(rate, decay=float(gain)), label_smoothing=0.02)
    trainer = Trainer(head, zeros, objective, batch_size)
    random = np.random.default_rng(seed)
    rows = np.arange(len(labels))
    rows = balanced(rows, labels) if balance else rows
    epochs = max(EPOCHS, -(-LEAST_STEPS * batch_size // len(rows)))
    order = np.concatenate([random.permutation(rows) for _ in range(epochs)])
    steps, history = len(order) // batch_size, []
    for step in range(steps):
        batch = order[step * batch_size : (step + 1) * batch_size]
        trainer.step(standard[batch], labels[batch], step, factor := 1 - step / steps)
        if (step + 1) % (steps // 100) == 0:
            loss, correct, count = trainer.take_totals()
            done = (step + 1) / steps
            history.append(
                StepMetrics(step + 1, done, loss / count, correct / count, rate * factor)
            )

    fitted = trainer.weights()
    fitted[weight] = fitted[weight] / size
    if bias in fitted:
        fitted[bias] = fitted[bias] - fitted[weight] @ centre
    return fitted, history
