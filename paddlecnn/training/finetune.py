"""Fits a network's head alone, on features that its frozen layers compute once."""

import math
import time

import numpy as np

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.objective import SGD, Objective
from paddlecnn.backend.train_step import TrainStep
from paddlecnn.data.batches import balanced
from paddlecnn.data.image_set import ImageSet, Indices
from paddlecnn.errors import UsageError
from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node, Weights, redirected
from paddlecnn.results import EpochMetrics, StepMetrics
from paddlecnn.training import preflight
from paddlecnn.training.checkpoint import Checkpoint
from paddlecnn.training.evaluate import Evaluator, Logits
from paddlecnn.training.events import Progress, Stopped
from paddlecnn.training.job import Job

BATCH_SIZE = 128
LEAST_STEPS = 400
EPOCHS = 20
MOMENTUM = 0.9
DISTANCE = 70
"""Chosen by cross-validation, on photos and on Fashion-MNIST, with 100 and 1,600 images."""
LARGEST_PACE = 8
FAMILIAR = 0.95
"""A frozen head that validates this well shows that the given features suit the images."""


def head_to_fit(job: Job, graph: Graph) -> Graph | None:
    """The head, if the rest of the weights are given and it is new or is all that trains."""
    head, asked = head_graph(graph), job.options.fine_tune == "head"
    if asked and head is None:
        raise UsageError("--fine-tune head needs a builder model that ends in a linear layer.")
    new = head and job.weights and not head.parameters.keys() <= job.weights.keys()
    return head if asked or new else None


def fit_frozen(
    head: Graph, run: Checkpoint, weights: Weights, evaluator: Evaluator
) -> tuple[Logits | None, Logits] | None:
    """Fit the head into `weights`. Returns validation and test logits if that is the whole run."""
    job, context, position = evaluator.job, evaluator.context, run.position
    data, options, tell, began = job.data, job.options, context.tell, time.time()

    def watch(done: float) -> None:
        if context.asked_to_stop():
            raise Stopped("Stopped on request, before the first checkpoint.")
        seconds = max(time.time() - began, 1e-6)
        tell(Progress(done, len(data.train) * done / seconds, seconds * (1 - done) / done))

    def logits(images: ImageSet) -> Logits:
        views = evaluator.outputs(forward, images, options.mirror_views)
        return np.stack([classify(view[:, :, None, None]) for view in views])

    assert run.graph.head
    tell("Computing the frozen layers' features once, and fitting the head on them.")
    body = run.graph.up_to(run.graph.head.inputs[0])
    given = {name: weights[name] for name in body.parameters}
    preflight.check_features(job, context.place, body, given)
    forward = Forward(body, given, context.place, options.lowering, gpu_limit=options.batch_size)
    features = evaluator.outputs(forward, data.train, watch=watch)[0]
    fitted, steps = fit_head(head, features, data.train.labels, evaluator.balanced, options.seed)
    weights |= fitted
    classify, validation, accuracy = Forward(head, fitted), None, None
    if data.validation:
        validation = logits(data.validation)
        evaluation = evaluator.evaluation(validation[:1], data.validation)
        accuracy, position.best_score = evaluation.accuracy, evaluator.score(evaluation)
        tell(f"The head alone validates at {position.best_score:.1%}.")
    poor = position.best_score is not None and position.best_score < FAMILIAR
    unfamiliar = context.group.any(poor and evaluator.can_choose)
    last, seconds = steps[-1], time.time() - context.started
    if options.fine_tune == "head" or not (options.fine_tune == "all" or unfamiliar):
        tell("Keeping the other layers frozen; --fine-tune all would train them too.")
    elif context.group.any(seconds >= (options.time or math.inf)):
        tell("Keeping the other layers frozen, since --time has run out.")
    else:
        tell("Going on to train every layer; --fine-tune head would stop here.")
        return None
    position.history.steps = steps
    position.history.epochs = [
        EpochMetrics(1, last.step, seconds, last.loss, last.accuracy, accuracy)
    ]
    return validation, logits(data.test)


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
    head: Graph, features: Logits, labels: Indices, balance: bool, seed: int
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
