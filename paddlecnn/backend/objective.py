"""What a training minimises, and how each parameter moves. Plain records: no Paddle here."""

from typing import ClassVar

import msgspec

from paddlecnn.tasks import TaskName


class _Rule(msgspec.Struct, frozen=True, tag=True, tag_field="kind"):
    rate: float
    """The learning rate."""
    state: ClassVar[tuple[str, ...]] = ("momentum",)
    """The tensors that the rule keeps for each parameter."""


class Adam(_Rule, frozen=True):
    """Adam; with `decay`, AdamW."""

    betas: tuple[float, float] = (0.9, 0.999)
    decay: float = 0.0

    state = ("momentum", "variance")


class SGD(_Rule, frozen=True):
    """Gradient descent with Nesterov's momentum."""

    momentum: float = 0.0
    decay: float = 0.0
    """This share of the weight is added to its gradient, as in PyTorch and Paddle."""


class Muon(_Rule, frozen=True):
    """Nesterov's momentum, made orthogonal (Keller Jordan et al., 2024).

    The weight is held at the length `norm`, and a step's length is about `rate` times that.
    """

    momentum: float
    norm: float


Rule = Adam | SGD | Muon


class Objective(msgspec.Struct, frozen=True):
    """The task's loss. A trainable parameter with no rule of its own follows `default`."""

    default: Rule = Adam(0.001)
    rules: dict[str, Rule] = {}
    label_smoothing: float = 0.0
    seed: int = 0
    task: TaskName = "single-label"

    def rule_for(self, name: str) -> Rule:
        return self.rules.get(name, self.default)
