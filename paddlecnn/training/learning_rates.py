"""How the `auto` recipe moves each parameter, judged from the graph and its initial weights."""

from math import sqrt

import numpy as np

from paddlecnn.backend.objective import SGD, Adam, Muon, Rule
from paddlecnn.graph import ops
from paddlecnn.graph.graph import Graph, Node, Parameter, Weights
from paddlecnn.training.config import TrainOptions

MUON_BUDGET = 0.1
"""Muon may add this share to a step's multiplications."""
BETAS = (0.9, 0.99)


def choose_rules(
    graph: Graph, weights: Weights, options: TrainOptions, batch_size: int, steps: float
) -> tuple[Rule, dict[str, Rule]]:
    """The default rule, and the rule of each weight that has its own."""
    gentleness = 1.0
    if options.pretrained or options.init:  # Batch norm makes a network tolerate longer steps.
        gentleness = 0.1 if any(isinstance(n.op, ops.BatchNorm) for n in graph.nodes) else 0.03
    if options.optimizer == "sgd":
        return SGD(options.lr or 0.02 * gentleness, momentum=0.9), {}

    # A step's length as a share of the weight's own. Steps add up like a random walk, so a run
    # covers the same ground whatever its length.
    pace = min(0.2, 2.6 / sqrt(steps)) * gentleness
    paces = {
        name: pace if _is_normalized(graph, p.node) else pace * 0.4
        for name, p in graph.parameters.items()
        if p.trainable and len(p.shape) > 1 and weights[name].any()
    }
    orthogonal = [] if options.optimizer == "adamw" else _affordable(graph, list(paces), batch_size)
    adam_rate = 0.3 * pace
    lr = max((paces[name] for name in orthogonal), default=adam_rate)
    factor = (options.lr or lr) / lr

    rules: dict[str, Rule] = {}
    for name, share in paces.items():
        norm = float(np.linalg.norm(weights[name]))
        if name in orthogonal:
            momentum = 0.6 if _is_normalized(graph, graph.parameters[name].node) else 0.8
            rules[name] = Muon(share * factor, momentum, norm)
        else:  # Adam moves each value by about its rate, so that follows the values' own size.
            typical = norm / sqrt(weights[name].size)
            head = graph.parameters[name].node is graph.head
            rules[name] = Adam(share * factor * typical * (1 if head else 0.5), BETAS, decay=0.01)
    return Adam(adam_rate * factor, BETAS), rules


def _is_normalized(graph: Graph, node: Node) -> bool:
    """Whether batch norm follows, which lets a layer take long steps without upsetting the next."""
    readers = graph.readers[node.name]
    return bool(readers) and all(
        isinstance(reader.op, ops.BatchNorm)
        or (isinstance(reader.op, ops.Pool | ops.Activation) and _is_normalized(graph, reader))
        for reader in readers
    )


def _affordable(graph: Graph, names: list[str], batch_size: int) -> list[str]:
    """The inner layers' weights, cheapest first, for as long as Muon's budget lasts."""
    budget = MUON_BUDGET * 3 * batch_size * graph.total_multiplications
    inner = [p for name in names if _is_inner(graph, p := graph.parameters[name])]
    chosen = []
    for parameter in sorted(inner, key=_muon_cost):
        budget -= _muon_cost(parameter)
        if budget >= 0:
            chosen.append(parameter.name)
    return chosen


def _is_inner(graph: Graph, parameter: Parameter) -> bool:
    op = parameter.node.op
    if isinstance(op, ops.Conv):  # A depthwise layer's filters have nothing to be orthogonal to.
        return op.groups == 1
    return isinstance(op, ops.Linear) and parameter.node is not graph.head


def _muon_cost(parameter: Parameter) -> int:
    short, long = sorted([parameter.shape[0], parameter.size // parameter.shape[0]])
    return 2 * long * short**2 + 9 * short**3
