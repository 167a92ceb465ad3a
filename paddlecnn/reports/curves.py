"""The plot of a run: loss and accuracy by step, and accuracy by epoch."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from paddlecnn.reports.plots import BLUE, GREEN, ORANGE, new_figure
from paddlecnn.results import History

_SMOOTH_POINTS = 60
_ROUND = (1, 2, 5, 10)


def curves_figure(history: History) -> Figure:
    figure = new_figure(12, 3.6, layout=False)
    margins = {"left": 0.05, "right": 0.985, "bottom": 0.14, "top": 0.9, "wspace": 0.22}
    loss, accuracy, by_epoch = figure.subplots(1, 3, gridspec_kw=margins)
    steps = [metrics.step for metrics in history.steps]
    _noisy_line(loss, steps, [metrics.loss for metrics in history.steps])
    _noisy_line(accuracy, steps, [metrics.accuracy for metrics in history.steps])
    for split, colour in (("train", BLUE), ("validation", GREEN), ("test", ORANGE)):
        values = {m.epoch: getattr(m, f"{split}_accuracy") for m in history.epochs}
        if known := {epoch: value for epoch, value in values.items() if value is not None}:
            marker = "o" if len(known) <= 30 else ""
            by_epoch.plot(known.keys(), known.values(), marker=marker, color=colour, label=split)
    if history.epochs:
        by_epoch.legend(loc="lower right", frameon=False)
    _dress(loss, "Training loss", "step")
    _dress(accuracy, "Training accuracy", "step")
    _dress(by_epoch, "Accuracy by epoch", "epoch")
    for axes in (accuracy, by_epoch):
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        axes.set_ylim(max(axes.get_ylim()[0], -0.01), min(axes.get_ylim()[1], 1.01))
    return figure


def _noisy_line(axes: Axes, steps: Sequence[int], values: Sequence[float]) -> None:
    """Every value faintly, and the means of short stretches boldly."""
    if not steps:
        return
    axes.plot(steps, values, color=BLUE, alpha=0.25, linewidth=0.8)
    stretches = np.array_split(np.transpose([steps, values]), min(len(steps), _SMOOTH_POINTS))
    means = [stretch.mean(axis=0) for stretch in stretches]
    axes.plot(*np.transpose(means), color=BLUE, marker="o" if len(steps) == 1 else "")


def _dress(axes: Axes, title: str, unit: str) -> None:
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11, y=1)
    axes.set_xlabel(unit)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=_ROUND, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(8, steps=_ROUND))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
