"""Applies `--weight-decay` to the rules that a recipe chose."""

from msgspec.structs import replace

from paddlecnn.backend.objective import Muon, Objective
from paddlecnn.graph.graph import Graph


def with_weight_decay(objective: Objective, graph: Graph, decay: float | None) -> Objective:
    """Decay the weights of convolutions and linear layers. None keeps the recipe's own choice.

    Biases and norms do not decay. Nor do Muon's weights, whose length it holds fixed.
    """
    if decay is None:
        return objective
    rules = dict(objective.rules)
    for name, parameter in graph.parameters.items():
        rule = objective.rule_for(name)
        if parameter.trainable and len(parameter.shape) > 1 and not isinstance(rule, Muon):
            rules[name] = replace(rule, decay=decay)
    return replace(objective, rules=rules)


def describe(objective: Objective) -> str:
    """The weight decay in words; empty if there is none."""
    decays = [rule.decay for rule in objective.rules.values() if not isinstance(rule, Muon)]
    if not any(decays):
        return ""
    with_muon = len(decays) < len(objective.rules)
    return f"{max(decays):g}, except on Muon's weights" if with_muon else f"{max(decays):g}"
