"""What each threshold would find of the positive class, and what it would cost."""

import numpy as np

from m3mpi.model.metrics import Curve, Judged

_PROBABILITIES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_RECALLS = np.array([0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1])


def table(judged: Judged) -> list[dict[str, float | None]]:
    """For some probabilities or, if there are none, for the scores that reach some recalls."""
    is_positive = judged.truth == judged.positive
    if judged.scores is None or is_positive.all() or not is_positive.any():
        return []
    if judged.probabilities is not None:
        curve = Curve.of(is_positive, judged.probabilities[:, judged.positive], judged.weights)
        steps = np.searchsorted(-curve.scores, np.negative(_PROBABILITIES))
        pairs = zip(_PROBABILITIES, steps, strict=True)
        return [{"threshold": threshold} | _at(curve, step) for threshold, step in pairs]
    curve = judged.curves()[judged.positive]
    steps = np.unique(curve.recall.searchsorted(_RECALLS))[::-1]
    return [{"score": float(curve.scores[step - 1] / 2)} | _at(curve, step) for step in steps]


def _at(curve: Curve, step: int) -> dict[str, float | None]:
    """If the rows with so many of the highest distinct scores are called positive."""
    positives, negatives = float(curve.true_positives[-1]), float(curve.false_positives[-1])
    hits, alarms = (float(line[step - 1]) if step else 0.0 for line in curve[:2])
    return {
        "true_positives": hits,
        "false_positives": alarms,
        "false_negatives": positives - hits,
        "recall": hits / positives,
        "precision": hits / (hits + alarms) if step else None,
        "f1": 2 * hits / (positives + hits + alarms),
        "error": (positives - hits + alarms) / (positives + negatives),
    }
