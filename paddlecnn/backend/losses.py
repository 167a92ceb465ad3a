"""Each task's loss, as ops of the training program."""

from collections.abc import Callable
from typing import NamedTuple

from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.tasks import Loss


class LossOps(NamedTuple):
    """Functions of the logits and the targets, which both have a row for each image."""

    activation: Callable[[Variable], Variable]
    """Gives the probabilities. The loss's gradient is these minus the targets."""
    smooth: Callable[[Variable, float], Variable]
    totals: Callable[[Variable, Variable], Variable]
    """The summed loss, and the number of images that are classified correctly."""

    def gradient(
        self, logits: Variable, targets: Variable, images: int, smoothing: float = 0.0
    ) -> Variable:
        """The gradient of the mean loss. `images` counts those of every replica and rank."""
        smoothed = self.smooth(targets, smoothing)
        gradient = paddle.scale(self.activation(logits) - smoothed, 1 / images)
        gradient.stop_gradient = True
        return gradient


def _cross_entropy_totals(logits: Variable, targets: Variable) -> Variable:
    # Paddle's log_softmax takes time in proportion to the square of the class count.
    losses = paddle.logsumexp(logits, 1) - paddle.sum(logits * targets, 1)
    hits = paddle.equal(paddle.argmax(logits, 1), paddle.argmax(targets, 1))
    return paddle.stack([paddle.sum(losses), paddle.sum(paddle.cast(hits, "float32"))])


def _binary_cross_entropy_totals(logits: Variable, targets: Variable) -> Variable:
    """The classes' losses add up. An image is correct if every class is."""
    losses = paddle.nn.functional.softplus(logits) - logits * targets
    worst = paddle.min(logits * paddle.scale(targets, 2.0, -1.0), 1)
    return paddle.stack([paddle.sum(losses), paddle.sum(paddle.nn.functional.relu(worst.sign()))])


LOSSES: dict[Loss, LossOps] = {
    "cross_entropy": LossOps(
        paddle.nn.functional.softmax,
        lambda targets, share: paddle.scale(targets, 1 - share, share / targets.shape[1]),
        _cross_entropy_totals,
    ),
    "binary_cross_entropy": LossOps(
        paddle.nn.functional.sigmoid,
        lambda targets, share: paddle.scale(targets, 1 - share, share / 2),
        _binary_cross_entropy_totals,
    ),
}
