"""Fits a network's head alone, on features that its frozen layers compute once."""

import numpy as np

from paddlecnn.backend.objective import SGD, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.data.batches import balanced
from paddlecnn.data.image_set import Indices
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights, redirected
from paddlecnn.results import StepMetrics
from paddlecnn.training.scoring import Array

BATCH_SIZE = 128
LEAST_STEPS = 400
EPOCHS = 20
MOMENTUM = 0.9
DISTANCE = 70
"""Chosen by cross-validation, on photos and on Fashion-MNIST, with 100 and 1,600 images."""
LARGEST_PACE = 8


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
    zeros = {name: np.zeros(p.shape, np.float32) for name, p in head.parameters.items()}
    batch_size = min(BATCH_SIZE, len(labels))
    random = np.random.default_rng(seed)
    rows = np.arange(len(labels))
    rows = balanced(rows, labels) if balance else rows
    epochs = max(EPOCHS, -(-LEAST_STEPS * batch_size // len(rows)))
    order = np.concatenate([random.permutation(rows) for _ in range(epochs)])
    steps, history = len(order) // batch_size, []
    # Gradient descent from zero that stops after a set distance is much like a ridge penalty.
    distance = DISTANCE * np.sqrt(len(labels) * head.shapes[linear.name][0])
    pace = min(2 * distance * (1 - MOMENTUM) / steps, LARGEST_PACE)
    rate = float(pace / features.shape[1] / gain**2)
    train_step = TrainStep(head, zeros, Objective(SGD(rate, MOMENTUM)), batch_size)
    for step in range(steps):
        batch = order[step * batch_size : (step + 1) * batch_size]
        train_step.step(standard[batch], labels[batch], step, factor := 1 - step / steps)
        if (step + 1) % (steps // 100) == 0:
            loss, correct, count = train_step.take_totals()
            done = (step + 1) / steps
            history.append(
                StepMetrics(step + 1, done, loss / count, correct / count, rate * factor)
            )

    fitted = train_step.weights()
    fitted[weight] = fitted[weight] / size
    if bias in fitted:
        fitted[bias] = fitted[bias] - fitted[weight] @ centre
    return fitted, history
