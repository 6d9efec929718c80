"""Pictures of an evaluation: the confusion matrix, and the curves."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from m3mpi.model.metrics import Curve, Judged
from m3mpi.plots import figures
from m3mpi.prediction.evaluate import Evaluation

_MOST_NAMED, _MOST_CURVES, _MOST_POINTS = 40, 10, 2000
_BINS = 10


def overview(evaluation: Evaluation) -> Figure:
    labels = [figures.shortened(label, 24) for label in evaluation.labels]
    curves = evaluation.judged.curves()
    side = min(3.4 + 0.25 * len(labels) + 0.06 * max(map(len, labels)), 13)
    has_chances = bool(curves) and evaluation.judged.probabilities is not None
    panels = ["roc", "pr"] * bool(curves) + ["calibration"] * has_chances
    figure = Figure(
        (side + 0.9 + 4.6 * bool(curves), max(side, 3.2 * len(panels))), layout="constrained"
    )
    layout: Any = [["matrix", panel] for panel in panels] or [["matrix"]]
    axes = figure.subplot_mosaic(layout, width_ratios=[side, 3.8][: len(layout[0])])
    if has_chances:
        _calibration(axes["calibration"], evaluation.judged, labels)
    _confusion(axes["matrix"], evaluation.confusion, labels)
    if curves:
        worst = sorted(curves, key=lambda label: curves[label].roc_auc)[:_MOST_CURVES]
        _curves(axes["roc"], axes["pr"], {labels[n]: curves[n] for n in sorted(worst)})
        if len(worst) < len(curves):
            axes["roc"].set_title(f"the {len(worst)} classes with the least area")
    return figure


def _confusion(axes: Any, counts: np.ndarray, labels: list[str]) -> None:
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(
        image, axes.inset_axes((1.03, 0, 0.035, 1)), label="share of the true class"
    )
    axes.set(xlabel="predicted", ylabel="true")
    if len(labels) <= _MOST_NAMED:
        known = labels[: counts.shape[1]]
        axes.set_xticks(range(len(known)), known, rotation=90 * (max(map(len, known)) > 3))
        axes.set_yticks(range(len(labels)), labels)
        for true, predicted in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            count = counts[true, predicted]
            text = f"{count:.0f}" if count >= 100 else f"{count:.3g}"
            axes.text(predicted, true, text, ha="center", va="center", c=colour, size=8)


def _curves(roc: Any, pr: Any, curves: dict[str, Curve]) -> None:
    """Dotted lines show what guessing would reach."""
    roc.plot([0, 1], [0, 1], ":", color=figures.GREY)
    for label, curve in curves.items():
        shown = np.unique(np.linspace(0, len(curve.true_positives), _MOST_POINTS).astype(np.int64))
        recall, precision = curve.recall[shown], curve.precision[shown]
        roc.plot(curve.false_positive_rate[shown], recall, label=f" {label}: {curve.roc_auc:.3f}")
        pr.step(recall, precision, label=f" {label}: {curve.pr_auc:.3f}")
        if len(curves) == 1:
            pr.axhline(precision[-1], ls=":", color=figures.GREY)
    roc.set(xlabel="false positive rate", ylabel="recall")
    pr.set(xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    for axes in (roc, pr):
        axes.legend(title="area", fontsize=8)


def _calibration(axes: Any, judged: Judged, labels: list[str]) -> None:
    """Probabilities against how often they came true, in bins of equal weight."""
    assert judged.probabilities is not None
    has_positive = judged.classes == 2
    claimed = judged.probabilities.argmax(axis=1)
    if has_positive:
        claimed[:] = judged.positive
    chances = judged.probabilities[np.arange(len(claimed)), claimed]
    edges = np.quantile(
        chances, np.arange(1, _BINS) / _BINS, weights=judged.weights, method="inverted_cdf"
    )
    bins = np.unique(edges.searchsorted(chances), return_inverse=True)[1]
    masses = np.bincount(bins, judged.weights)
    said, true = (
        np.bincount(bins, judged.weights * values) / masses
        for values in (chances, judged.truth == claimed)
    )
    limit = max(said.max(), true.max())
    axes.plot([0, limit], [0, limit], ":", color=figures.GREY)
    axes.plot(said, true, "o-", markersize=4)
    subject = labels[judged.positive] if has_positive else "the likeliest class"
    axes.set(xlabel=f"probability of {subject}", ylabel="share that came true")
