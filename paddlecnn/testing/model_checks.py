"""What a model promises, a function for each promise.

The backend is imported inside the checks, so that listing them does not start Paddle.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.objective import Adam, Objective
from paddlecnn.data.dataset import listed
from paddlecnn.graph.graph import Graph
from paddlecnn.registry.models import factory_for
from paddlecnn.store.limits import check_graph
from paddlecnn.testing.subjects import BATCH, CLASSES, CheckFailed, ModelSubject

TOLERANCE = 1e-3
"""The relative L2 error that rounding may explain in logits."""
GRADIENT_TOLERANCE = 0.05
"""Rounding tips a few ReLUs and max pools the other way, which moves gradients much further."""
FIT_RATES = (1e-3, 1e-4, 1e-2)
FIT_STEPS = 100


def builds_the_same_graph_twice(subject: ModelSubject) -> None:
    first, second = subject.graph(), subject.graph()
    if first != second:
        name = next(a.name for a, b in zip(first.nodes, second.nodes, strict=False) if a != b)
        raise CheckFailed(
            f"Two builds differ at '{name}'. A model may depend only on its arguments, since its "
            "saved weights must fit it again."
        )


def honours_the_class_count(subject: ModelSubject) -> None:
    for classes in (2, CLASSES + 3):
        subject.graph(classes)  # This refuses any other number of logits.


def gives_every_parameter_a_gradient(subject: ModelSubject) -> None:
    from paddlecnn.backend.verify import one_step

    graph, weights = subject.start(nudged=True)
    found = one_step(graph, weights, *subject.batch(), "plain", subject.loaded.factory)
    trainable = [name for name, parameter in graph.parameters.items() if parameter.trainable]
    if not trainable:
        raise CheckFailed("It has no trainable parameter.")
    if idle := [name for name in trainable if not np.any(found.get(name, 0))]:
        raise CheckFailed(f"The loss does not depend on {listed(idle)}. Use or freeze them.")
    if wild := [name for name in trainable if not np.isfinite(found[name]).all()]:
        raise CheckFailed(f"The gradients of {listed(wild)} are not finite.")


def fits_one_batch(subject: ModelSubject) -> None:
    """At one of the usual rates, Adam learns a few images by heart."""
    from paddlecnn.backend.train_step import TrainStep

    graph, weights = subject.start()
    images, labels = subject.batch()
    best = 0
    for rate in FIT_RATES:
        # The plain program is the quicker to set up, and another check compares the two.
        objective, factory = Objective(Adam(rate)), subject.loaded.factory
        train_step = TrainStep(graph, weights, objective, BATCH, lowering="plain", factory=factory)
        for step in range(FIT_STEPS):
            train_step.step(images, labels, step)
            totals = train_step.take_totals()
            best = max(best, totals.correct)
            if totals.correct == BATCH:
                return
    raise CheckFailed(
        f"In {FIT_STEPS} steps on {BATCH} images it got at most {best} right. "
        "Look for a layer that loses the image, or that saturates."
    )


def evaluates_the_same_whatever_the_batch(subject: ModelSubject) -> None:
    from paddlecnn.backend.forward import Forward

    forward = Forward(*subject.start(nudged=True), lowering="plain", factory=subject.loaded.factory)
    images, _ = subject.batch()
    alone = np.concatenate([forward(image[None]) for image in images])
    _expect_close(alone, forward(images), "Logits for images alone and in a batch")


def agrees_between_lowerings(subject: ModelSubject) -> None:
    """The tuned program against the plain one; for an nn.Layer, that against dynamic mode."""
    from paddlecnn.backend.forward import Forward
    from paddlecnn.backend.lowering.nn_layer import dynamic_logits
    from paddlecnn.backend.verify import LOGITS, one_step, relative_errors

    graph, weights = subject.start(nudged=True)
    images, labels = subject.batch()
    if factory := subject.loaded.factory:
        dynamic = dynamic_logits(graph, weights, factory, (images / 255).astype(np.float32))
        static = Forward(graph, weights, factory=factory)(images)
        _expect_close(static, dynamic, "Logits in static and dynamic mode")
        return
    tuned, plain = (one_step(graph, weights, images, labels, name) for name in ("tuned", "plain"))
    _expect_close(tuned[LOGITS], plain[LOGITS], "Logits of the tuned and plain lowerings")
    for name, error in relative_errors(graph, tuned, plain).items():
        if not error <= GRADIENT_TOLERANCE:
            raise CheckFailed(
                f"The tuned and plain lowerings differ by {error:.1%} in a step of '{name}'. "
                "Look for something that magnifies rounding, such as a division by nearly zero."
            )


def survives_saving(subject: ModelSubject) -> None:
    """The two ways of opening a model directory agree: its program, and its graph rebuilt."""
    from paddlecnn.backend.forward import Forward
    from paddlecnn.backend.inference.allowed_ops import unlisted_ops
    from paddlecnn.backend.inference.predictor import Predictor
    from paddlecnn.backend.inference.saving import save_inference

    graph, weights = subject.start(nudged=True)
    images, _ = subject.batch()
    reread = msgspec.json.decode(msgspec.json.encode(graph), type=Graph)
    check_graph(reread)
    logits = Forward(reread, weights, factory=factory_for(reread))(images)

    # Logits of about 1 keep the softmax from hiding a difference.
    temperature = float(logits.std()) or 1.0
    with TemporaryDirectory() as name:
        folder = Path(name)
        save_inference(graph.tempered(temperature), weights, folder, factory=subject.loaded.factory)
        program = next(p for p in folder.iterdir() if p.suffix in (".json", ".pdmodel"))
        if unlisted := unlisted_ops(program):
            raise CheckFailed(
                f"Its saved program has ops that paddlecnn does not run from a file: "
                f"{listed(unlisted)}. Its model directories would open only with the plugin."
            )
        saved = Predictor(program)(images)
    scores = np.exp((logits - logits.max(axis=1, keepdims=True)) / temperature)
    expected = scores / scores.sum(axis=1, keepdims=True)
    _expect_close(saved, expected, "Probabilities of the saved program and the saved graph")


MODEL_CHECKS = (
    builds_the_same_graph_twice,
    honours_the_class_count,
    gives_every_parameter_a_gradient,
    fits_one_batch,
    evaluates_the_same_whatever_the_batch,
    agrees_between_lowerings,
    survives_saving,
)


def _expect_close(found: NDArray[Any], expected: NDArray[Any], what: str) -> None:
    difference = np.linalg.norm(found.astype(np.float64) - expected)
    error = difference / max(float(np.linalg.norm(expected.astype(np.float64))), 1e-30)
    if not error <= TOLERANCE:
        raise CheckFailed(f"{what} differ by {error:.2%}; rounding explains {TOLERANCE:.1%}.")
