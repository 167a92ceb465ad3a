"""What a worker hands back when its training is done."""

from dataclasses import dataclass
from typing import Any

from paddlecnn.graph.graph import Graph, Weights
from paddlecnn.results import Evaluation, History


@dataclass(frozen=True)
class Outcome:
    graph: Graph
    weights: Weights
    temperature: float
    history: History
    test: Evaluation
    single_view_accuracy: float
    validation_accuracy: float | None
    choices: dict[str, str]
    """The recipe's choices, in words."""
    environment: dict[str, Any]

    @property
    def seconds(self) -> float:
        return self.history.epochs[-1].seconds
