"""Phrases that the terminal and the pages share."""

from msgspec.structs import replace

from paddlecnn.results import Evaluation

_MOST_NAMED = 3


def share_text(share: float, evaluation: Evaluation) -> str:
    """A percentage with as many digits as the evaluation's accuracy has earned."""
    return replace(evaluation.estimate, value=share).percent


def class_share_text(share: float) -> str:
    """In whole percent, which is all that one class's images can tell. 100% means all of them."""
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def worst_classes_text(evaluation: Evaluation) -> str:
    """The class with the lowest recall, or all those that tie for it."""
    scored = [score for score in evaluation.per_class if score.count]
    lowest = evaluation.worst_class.recall
    names = [score.label for score in scored if score.recall == lowest]
    if len(names) == 1:
        return names[0]
    if len(names) == len(scored):
        return f"all {len(names):,} classes tie"
    rest = ", …" if len(names) > _MOST_NAMED else ""
    return f"{len(names):,} classes tie: {', '.join(names[:_MOST_NAMED])}{rest}"
