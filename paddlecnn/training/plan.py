"""The choices of a run, all settled. A checkpoint keeps them, so resuming asks no recipe again."""

import msgspec

from paddlecnn.backend.objective import SGD, Adam, Muon, Objective
from paddlecnn.data.batches import Batching
from paddlecnn.training.config import Count, Positive


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    epochs: Count | None
    """None if `seconds` alone ends the run."""
    seconds: Positive | None = None
    batching: Batching
    objective: Objective
    warmup_steps: int = 0
    anneal: bool = True
    """Whether the rates fall in a straight line to zero at the run's end."""
    keep_best: bool = True
    """Whether an earlier epoch that validates clearly better is kept in place of the last."""
    calibrate: bool = True
    patience: Count | None = None

    def rate_factor(self, step: int, done: float) -> float:
        """What every rate is multiplied by, when this share of the run is done."""
        warming = min(1, (step + 1) / (self.warmup_steps + 1))
        return warming * (1 - done if self.anneal else 1)

    @property
    def lr(self) -> float:
        """The rate that `--lr` sets: Muon's where it is used, and else the default rule's."""
        muon = [rule.rate for rule in self.objective.rules.values() if isinstance(rule, Muon)]
        return max(muon, default=self.objective.default.rate)

    def describe(self) -> dict[str, str]:
        """The choices in words, under the options that set them."""
        objective = self.objective
        name = {Adam: "Adam", SGD: "SGD"}[type(objective.default)]
        if count := sum(isinstance(rule, Muon) for rule in objective.rules.values()):
            name = f"Muon on {count} weight{'s' * (count > 1)}, {name} on the rest"
        facts = {
            "epochs": str(self.epochs or "as many as fit"),
            "time": f"{self.seconds:g} s" if self.seconds else "",
            "batch size": str(self.batching.size),
            "optimizer": name,
            "lr": f"{self.lr:.3g}" + ", falling to 0" * self.anneal,
            "label smoothing": f"{objective.label_smoothing:g}" * bool(objective.label_smoothing),
            "augment": self.batching.augmentation.describe(),
            "balance": "each class drawn equally often" * self.batching.balance,
        }
        return {name: text for name, text in facts.items() if text}
