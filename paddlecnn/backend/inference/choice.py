"""The rule that says which engine runs a graph forward fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from paddlecnn.backend.runtime import settings
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.choices import Precision
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph
from paddlecnn.system import usable_cores

EngineName = Literal["openvino-bfloat16", "openvino", "tuned", "onednn", "plain"]
Notify = Callable[[str], None]

FEW_IMAGES = 3
SHORT_JOB_IMAGES = 300
SHORT_JOB_MULTIPLICATIONS = 5e10
"""A job below either bound is over before OpenVINO or the tuned lowering repays its set-up."""
WINOGRAD_SHARE = 0.6
CACHED_VALUES = 2_000_000
"""Where an image's feature maps add up to more, fused layers save much traffic to memory."""
HAS_ONEDNN: bool = paddle.base.core.is_compiled_with_mkldnn()
HAS_OPENVINO: bool = "openvino_engine" in paddle.base.core.get_all_op_names()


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
    small = sum(map(prod, graph.shapes.values())) < CACHED_VALUES
    ranked: list[EngineName]
    if short:
        ranked = [] if work.few else ["onednn", "tuned"]
    elif not work.few and (small or _winograd_share(graph) > WINOGRAD_SHARE):
        ranked = ["tuned", "openvino"]
    else:
        ranked = ["openvino", "tuned"] if small else ["openvino", "onednn", "tuned"]
    if work.precision == "bfloat16":
        ranked.insert(0, "openvino-bfloat16")
    return [*(name for name in ranked if not obstacle(name)), "plain"]


def obstacle(name: EngineName) -> str | None:
    """Why an engine cannot be used in this process, if it cannot."""
    if name == "onednn" and not HAS_ONEDNN:
        return "this Paddle has no oneDNN"
    if name.startswith("openvino") and not HAS_OPENVINO:
        return "only Paddle 3.3's wheel for Linux on x86-64 has the OpenVINO engine"
    if name == "openvino-bfloat16" and not paddle.base.core.supports_bfloat16_fast_performance():
        return "this processor has no bfloat16 instructions"
    # OpenVINO pins its threads to the first cores. Processes that share a machine would collide.
    if name == "openvino" and settings.current.threads < usable_cores():
        return "it would pin its threads to cores that other processes may be using"
    return None


def announce(name: EngineName, work: Workload, notify: Notify) -> None:
    if work.precision == "bfloat16" and name != "openvino-bfloat16":
        reason = obstacle("openvino-bfloat16") or "it needs the CPU, and a network that suits it"
        notify(f"Using float32. bfloat16 cannot be used, because {reason}.")
    if settings.current.verbose:
        notify(f"Engine: {name}")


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
