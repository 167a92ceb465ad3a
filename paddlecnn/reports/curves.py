"""The plot of a run: a row of panels of one size, which a page can show one above the other."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from paddlecnn.reports.plots import BLUE, GREEN, ORANGE, new_figure
from paddlecnn.results import History

_SMOOTH_POINTS = 60
_ROUND = (1, 2, 5, 10)
_SPLITS = {"train": BLUE, "validation": GREEN, "test": ORANGE}
_PANEL_INCHES = (3.8, 3.1)
_LEFT, _BOTTOM, _WIDTH, _HEIGHT = 0.16, 0.16, 0.79, 0.72  # Shares of a panel.
_DPI = 160

Panel = Callable[[Axes, History], None]


def has_curves(history: History) -> bool:
    """A run that only fits a head on frozen features has no steps, and a single epoch."""
    return bool(history.steps) or len(history.epochs) > 1


def curves_figure(history: History) -> Figure:
    panels: list[Panel] = [_loss, _training_accuracy] if history.steps else []
    panels.append(_accuracy_by_epoch if len(history.epochs) > 1 else _accuracy_by_split)
    figure = new_figure(_PANEL_INCHES[0] * len(panels), _PANEL_INCHES[1], layout=False, dpi=_DPI)
    for index, draw in enumerate(panels):
        place = ((index + _LEFT) / len(panels), _BOTTOM, _WIDTH / len(panels), _HEIGHT)
        draw(figure.add_axes(place), history)
    return figure


def _loss(axes: Axes, history: History) -> None:
    _noisy_line(axes, [m.step for m in history.steps], [m.loss for m in history.steps])
    _label(axes, "Training loss", "step")


def _training_accuracy(axes: Axes, history: History) -> None:
    _noisy_line(axes, [m.step for m in history.steps], [m.accuracy for m in history.steps])
    _label(axes, "Training accuracy", "step")
    _percent_axis(axes)


def _accuracies(history: History, split: str) -> dict[int, float]:
    values = {m.epoch: getattr(m, f"{split}_accuracy") for m in history.epochs}
    return {epoch: value for epoch, value in values.items() if value is not None}


def _accuracy_by_epoch(axes: Axes, history: History) -> None:
    for split, colour in _SPLITS.items():
        if known := _accuracies(history, split):
            marker = "o" if len(known) <= 30 else ""
            axes.plot(*zip(*known.items(), strict=True), marker=marker, color=colour, label=split)
    axes.legend(loc="lower right", frameon=False)
    _label(axes, "Accuracy by epoch", "epoch")
    _percent_axis(axes)


def _accuracy_by_split(axes: Axes, history: History) -> None:
    """One epoch makes no curve, so its accuracies are drawn as bars."""
    for split, colour in _SPLITS.items():
        for value in _accuracies(history, split).values():
            bar = axes.bar(split, value, width=0.6, color=colour, zorder=2)
            tall = value > 0.15
            text_colour, padding = ("white", -16) if tall else ("black", 3)
            axes.bar_label(bar, [f"{value:.0%}"], color=text_colour, padding=padding)
    if not history.epochs:
        axes.text(0.5, 0.5, "No epoch was recorded.", ha="center", transform=axes.transAxes)
        axes.set_xticks([])
    axes.set_ylim(0, 1)
    _label(axes, "Accuracy")
    _percent_axis(axes)


def _noisy_line(axes: Axes, steps: Sequence[int], values: Sequence[float]) -> None:
    """Every value faintly, and the means of short stretches boldly."""
    axes.plot(steps, values, color=BLUE, alpha=0.25, linewidth=0.8)
    stretches = np.array_split(np.transpose([steps, values]), min(len(steps), _SMOOTH_POINTS))
    means = [stretch.mean(axis=0) for stretch in stretches]
    axes.plot(*np.transpose(means), color=BLUE, marker="o" if len(steps) == 1 else "")


def _label(axes: Axes, title: str, unit: str | None = None) -> None:
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11, y=1.02)
    if unit:
        axes.set_xlabel(unit)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=_ROUND, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=_ROUND))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def _percent_axis(axes: Axes) -> None:
    """The axis stays within 0% and 100%. A point on its edge is still drawn whole."""
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 1))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    for line in axes.lines:
        line.set_clip_on(False)
