"""The checks that `doctor` runs in a worker. Importing this module does not import Paddle."""

from dataclasses import dataclass

import numpy as np

from paddlecnn.backend.runtime import devices
from paddlecnn.errors import PaddleCNNError

STEPS = 30


@dataclass(frozen=True)
class PaddleFacts:
    version: str
    cuda: str | None
    cudnn: int | None
    obstacles: list[str | None]
    """Why each card cannot be used, or None. With no card, there is one entry that says so."""
    tensor_cores: list[bool]


def describe_paddle() -> PaddleFacts:
    try:
        from paddlecnn.backend.runtime.startup import paddle
    except PaddleCNNError as error:  # Keep only the cause, since `doctor` has more exact advice.
        raise PaddleCNNError(f"cannot be imported: {error.__cause__ or 'not installed'}") from None
    cuda = paddle.is_compiled_with_cuda()
    cards = range(paddle.device.cuda.device_count() if cuda else 0)
    return PaddleFacts(
        paddle.__version__,
        paddle.version.cuda() if cuda else None,
        devices.cudnn_version() if cuda else None,
        [devices.gpu_obstacle(index) for index in cards or [0]],
        [devices.has_tensor_cores(f"gpu:{index}") for index in cards],
    )


def train_and_compare(place: str, precision: str) -> str:
    """Compare one step with the plain lowering's on the CPU, and then overfit one batch."""
    from paddlecnn.backend.lowering.choice import LoweringName
    from paddlecnn.backend.train_step import TrainStep
    from paddlecnn.backend.verify import small_trial

    lowering: LoweringName = "mixed" if precision == "float16" else "tuned"
    trial = small_trial()
    if fault := trial.fault(place, lowering):
        raise PaddleCNNError(f"a step {fault}")
    images, labels = trial.images, np.arange(len(trial.images)) % 4
    train_step = TrainStep(
        trial.graph, trial.weights, trial.objective, len(images), place=place, lowering=lowering
    )
    losses = []
    for step in range(STEPS):
        train_step.step(images, labels, step)
        losses.append(train_step.take_totals().loss / len(images))
    course = f"in {STEPS} steps the loss went from {losses[0]:.2f} to {losses[-1]:.2f}"
    if not losses[-1] < losses[0] / 2:
        raise PaddleCNNError(f"it does not learn: {course}.")
    return f"a step agrees with the plain lowering on the CPU, and {course}"
