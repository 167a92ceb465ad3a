"""Fits the rule for "unsure" to a network that was trained by epochs."""

from paddlecnn.data.splits import classes_in_turn
from paddlecnn.graph.graph import Weights
from paddlecnn.training.evaluate import Evaluator
from paddlecnn.unsure import UnsureRule, fit_unsure_rule

IMAGES_PER_MEAN = 20
IMAGES_FOR_BOUND = 20, 400
"""The fewest validation images that can set the bound, and the most that are needed."""


def unsure_rule(evaluator: Evaluator, weights: Weights) -> UnsureRule:
    """The class means come from some training images, and the bound from validation images."""
    graph, data, (least, most) = evaluator.graph, evaluator.job.data, IMAGES_FOR_BOUND
    if graph.head is None:
        return UnsureRule()
    count, held_out = IMAGES_PER_MEAN * len(data.classes), None
    sample = data.train.subset(classes_in_turn(data.train.labels)[:count])
    if data.validation and len(data.validation) >= least:
        chosen = data.validation.subset(classes_in_turn(data.validation.labels)[:most])
        held_out = evaluator.embeddings(weights, chosen)
    embeddings = evaluator.embeddings(weights, sample)
    return fit_unsure_rule(graph, embeddings, sample.labels, sample.groups, held_out)
