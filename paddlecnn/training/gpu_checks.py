"""What a GPU must show before a run trusts it."""

import numpy as np

from paddlecnn.backend.forward import Forward
from paddlecnn.backend.lowering.choice import LoweringName
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.runtime.devices import has_tensor_cores
from paddlecnn.backend.trial import IN_WORDS, Trial
from paddlecnn.errors import PaddleCNNError, UsageError
from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.training.job import Job, sample_images
from paddlecnn.training.station import Station


def sound_lowering(
    job: Job, station: Station, graph: Graph, weights: Weights, objective: Objective
) -> LoweringName:
    """The fastest lowering that the options allow, and whose step agrees with the CPU's."""
    place, group, precision = station.place, station.group, job.options.precision
    lowering: LoweringName = job.options.lowering
    if place == "cpu":
        return lowering
    if job.factory and precision == "float16":
        raise UsageError("An nn.Layer trains in float32, so leave out --precision float16.")
    half = has_tensor_cores(place) if precision == "auto" else precision == "float16"
    if not group.any(not half or lowering == "plain" or job.factory is not None):
        lowering = "mixed"
    station.tell(f"Checking one step on {place} against the CPU.")
    trial = Trial(graph, weights, objective, sample_images(job.data), job.factory)
    passed = trial.first_sound(place, lowering, station.tell)
    if group.any(passed != lowering):  # One rank's fault sends them all to the plain program.
        lowering = passed if passed == "plain" else trial.first_sound(place, "plain", station.tell)
    station.tell(f"{IN_WORDS[lowering]} will train.")
    return lowering


def check_features(job: Job, place: str, body: Graph, weights: Weights) -> None:
    """For frozen layers, of which only the forward pass runs."""
    if place == "cpu":
        return
    images = job.data.train.take(slice(4))
    found, expected = (Forward(body, weights, at, "plain")(images) for at in (place, "cpu"))
    if not np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected):
        raise PaddleCNNError(
            f"The features on {place} differ from the CPU's. Run `paddlecnn doctor`, "
            "or train with --place cpu."
        )
