"""Sets up the fastest engine for a graph, and checks it against the plain lowering."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference.choice import EngineName, Notify, Workload, announce, rank_engines
from paddlecnn.backend.inference.openvino import OpenVino
from paddlecnn.backend.inference.predictor import Predictor
from paddlecnn.backend.inference.samples import sample_images
from paddlecnn.backend.inference.saving import ForPredictor, write_program
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.paths import scratch_folder
from paddlecnn.backend.verify import trusted_cpu_lowering
from paddlecnn.choices import Precision
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.rewrites import fold_batch_norms

Runner = Callable[[NDArray[Any]], NDArray[np.float32]]
TOLERANCE, BFLOAT16_TOLERANCE = 1e-4, 0.15
"""The largest relative L2 error that an engine may show against the plain lowering."""


def fastest_forward(
    graph: Graph, weights: Weights, work: Workload, notify: Notify, factory: Factory | None = None
) -> Runner:
    """A function from any number of NCHW images to the graph's output, as float32.

    `notify` is told if bfloat16 cannot be used, and with --verbose, which engine runs.
    """
    graph, weights = fold_batch_norms(graph, weights)
    plain = Forward(graph, weights, work.place, "plain", factory)
    for name in rank_engines(graph, work)[:-1]:
        try:
            engine = _open(name, graph, weights, work, notify)
            fault = _disagreement(name, engine, plain, work)
        except Exception as error:  # Paddle raises many kinds, as for an op that an engine lacks.
            fault = f"does not run this network ({type(error).__name__})"
        if not fault:
            announce(name, work, notify)
            return engine
        if settings.current.verbose:
            notify(f"The {name} engine {fault}, so it is not used.")
    announce("plain", work, notify)
    return plain


def _open(
    name: EngineName, graph: Graph, weights: Weights, work: Workload, notify: Notify
) -> Runner:
    if name == "onednn":
        with scratch_folder() as folder:
            program, *_ = write_program(ForPredictor, graph, weights, folder)
            return Predictor(program, onednn=True)
    batch_size = 1 if work.few else 0
    if name == "tuned":
        lowering = trusted_cpu_lowering(graph, "tuned", notify)
        return Forward(graph, weights, "cpu", lowering, batch_size=batch_size)
    precision: Precision = "bfloat16" if name == "openvino-bfloat16" else "float32"
    return OpenVino(graph, weights, precision, batch_size, work.dtype)


def _disagreement(name: EngineName, engine: Runner, plain: Forward, work: Workload) -> str | None:
    """On rare graphs, an engine's fused layers give wrong answers."""
    # A batch of the size that the work will use, since each size is compiled separately.
    size = 1 if work.few else getattr(engine, "batch_size", 2)
    pixels = np.resize(sample_images(plain.graph.input, 2), (size, *plain.graph.input))
    images = pixels if work.dtype == np.uint8 else pixels / np.float32(255)
    found, expected = engine(images)[-1], plain(images[-1:])[0]
    error = float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) + 1e-30))
    if error <= (BFLOAT16_TOLERANCE if name == "openvino-bfloat16" else TOLERANCE):
        return None
    return f"differs from the plain one by {error:.2%} on a test image"
