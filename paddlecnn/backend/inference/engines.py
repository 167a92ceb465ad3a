"""Chooses the fastest way to run a graph forward, and checks it against the plain lowering."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.inference import openvino
from paddlecnn.backend.inference.openvino import OpenVino
from paddlecnn.backend.inference.predictor import HAS_ONEDNN, Predictor
from paddlecnn.backend.inference.samples import sample_images
from paddlecnn.backend.inference.saving import ForPredictor, write_program
from paddlecnn.backend.lowering.base import Factory
from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.paths import scratch_folder
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.verify import trusted_cpu_lowering
from paddlecnn.choices import Precision
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.graph.rewrites import fold_batch_norms
from paddlecnn.system import usable_cores

EngineName = Literal["openvino-bfloat16", "openvino", "tuned", "onednn", "plain"]
Runner = Callable[[NDArray[Any]], NDArray[np.float32]]
Notify = Callable[[str], None]

FEW_IMAGES = 3
SHORT_JOB_IMAGES = 300
SHORT_JOB_MULTIPLICATIONS = 5e10
"""A job below either bound is over before OpenVINO or the tuned lowering repays its set-up."""
WINOGRAD_SHARE = 0.6
CACHED_VALUES = 2_000_000
"""Where an image's feature maps add up to more, fused layers save much traffic to memory."""
TOLERANCE, BFLOAT16_TOLERANCE = 1e-4, 0.15
"""The largest relative L2 error that an engine may show against the plain lowering."""


@dataclass(frozen=True)
class Workload:
    """What an engine is wanted for."""

    count: int
    place: str = "cpu"
    precision: Precision = "float32"
    dtype: DTypeLike = np.uint8
    single_use: bool = True
    """Whether these are the only images, so that set-up counts as much as speed."""

    @property
    def few(self) -> bool:
        return self.count <= FEW_IMAGES

    def recurring(self) -> "Workload":
        """Work that recurs needs at most two engines: one for few images, and one for more."""
        return Workload(
            1 if self.few else FEW_IMAGES + 1, self.place, self.precision, self.dtype, False
        )


def rank_engines(graph: Graph, work: Workload) -> list[EngineName]:
    """The engines to try, fastest first. docs/performance.md has the figures behind this rule."""
    if work.place != "cpu" or graph.is_nn_layer:
        return ["plain"]
    short = work.single_use and (
        work.count < SHORT_JOB_IMAGES
        or work.count * graph.total_multiplications < SHORT_JOB_MULTIPLICATIONS
    )
    ranked: list[EngineName]
    if short:
        ranked = [] if work.few else ["onednn", "tuned"]
    elif not work.few and _winograd_share(graph) > WINOGRAD_SHARE:
        ranked = ["tuned", "openvino"]
    elif sum(map(prod, graph.shapes.values())) > CACHED_VALUES:
        ranked = ["openvino", "onednn", "tuned"]
    else:
        ranked = ["openvino", "tuned"]
    if work.precision == "bfloat16":
        ranked.insert(0, "openvino-bfloat16")
    return [*(name for name in ranked if not obstacle(name)), "plain"]


def obstacle(name: EngineName) -> str | None:
    """Why an engine cannot be used in this process, if it cannot."""
    if name == "onednn" and not HAS_ONEDNN:
        return "this Paddle has no oneDNN"
    if name.startswith("openvino") and not openvino.AVAILABLE:
        return "only Paddle 3.3's wheel for Linux on x86-64 has the OpenVINO engine"
    if name == "openvino-bfloat16" and not paddle.base.core.supports_bfloat16_fast_performance():
        return "this processor has no bfloat16 instructions"
    # OpenVINO pins its threads to the first cores. Processes that share a machine would collide.
    if name == "openvino" and settings.current.threads < usable_cores():
        return "it would pin its threads to cores that other processes may be using"
    return None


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


def announce(name: EngineName, work: Workload, notify: Notify) -> None:
    if work.precision == "bfloat16" and name != "openvino-bfloat16":
        reason = obstacle("openvino-bfloat16") or "it needs the CPU, and a network that suits it"
        notify(f"Using float32. bfloat16 cannot be used, because {reason}.")
    if settings.current.verbose:
        notify(f"Engine: {name}")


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


def _winograd_share(graph: Graph) -> float:
    """The share of the multiplications that the tuned lowering's Winograd method shortens."""
    shortened = sum(
        graph.multiplications(node)
        for node in graph.nodes
        if isinstance(op := node.op, ops.Conv)
        and (op.stride, op.groups) == ((1, 1), 1)
        and min(op.kernel) > 1
        and graph.input_shapes(node)[0][0] >= 16
    )
    return shortened / max(graph.total_multiplications, 1)
