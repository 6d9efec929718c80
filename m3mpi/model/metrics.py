"""The measures by which answers are judged, as scikit-learn defines them.

Of two classes, the second is the positive one. Of more, each class is measured against the rest,
and the mean is taken.
"""

from typing import Any, NamedTuple

import numpy as np

from m3mpi.config.options import Metric

LARGER_IS_BETTER = ("roc_auc", "pr_auc", "f1")
NEED_SCORES = ("roc_auc", "pr_auc", "log_loss")


class Curve(NamedTuple):
    """The weighted true and false positives at each threshold, from the highest score down."""

    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of(cls, is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Curve:
        order = np.argsort(-scores)
        ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
        sides = (np.where(own, weights, 0.0)[order] for own in (is_positive, ~is_positive))
        return cls(*(np.cumsum(own, dtype=np.float64)[ends] for own in sides))

    @property
    def recall(self) -> np.ndarray:
        return np.append(0, self.true_positives / self.true_positives[-1])

    @property
    def false_positive_rate(self) -> np.ndarray:
        return np.append(0, self.false_positives / self.false_positives[-1])

    @property
    def precision(self) -> np.ndarray:
        return np.append(1, self.true_positives / (self.true_positives + self.false_positives))

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def pr_auc(self) -> float:
        """The average precision."""
        return float(np.diff(self.recall) @ self.precision[1:])


class Judged(NamedTuple):
    """Answers beside the truth. A label that the network lacks is numbered after its classes."""

    classes: int
    truth: np.ndarray
    answers: np.ndarray  # negative where rejected
    weights: np.ndarray
    scores: np.ndarray | None = None  # row, class
    probabilities: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Judged:
        columns: Any = (None if own is None else own[rows] for own in self[1:])
        return Judged(self.classes, *columns)

    def by_class(self) -> np.ndarray:
        """Three weighted counts for each class: its rows, its true positives, its predictions."""
        size, answered = max(self.classes, int(self.truth.max()) + 1), self.answers >= 0
        right = self.answers == self.truth
        return np.array(
            [
                np.bincount(self.truth, self.weights, size),
                np.bincount(self.truth[right], self.weights[right], size),
                np.bincount(self.answers[answered], self.weights[answered], size),
            ]
        )

    def curves(self) -> dict[int, Curve]:
        """A curve for each class that some rows have and some lack."""
        present, ranks = np.unique(self.truth).tolist(), self.scores
        if ranks is None or len(present) < 2:
            return {}
        if self.classes == 2:
            ranks, present = ranks - ranks[:, ::-1], [1] * (1 in present)
        elif self.probabilities is not None:
            ranks = self.probabilities
        known = (own for own in present if own < self.classes)
        return {own: Curve.of(self.truth == own, ranks[:, own], self.weights) for own in known}

    def measure(self, metric: Metric) -> float:
        """The metric's value, or NaN where it does not apply."""
        if metric == "error":
            wrong = (self.answers != self.truth) & (self.answers >= 0)
            return float(self.weights.sum(where=wrong, dtype=float) / self.weights.sum(dtype=float))
        if metric == "log_loss":
            if self.probabilities is None or self.truth.max() >= self.classes:
                return np.nan
            own = self.probabilities[np.arange(len(self.truth)), self.truth]
            return float(
                np.average(-np.log(own.clip(2.0**-52, 1 - 2.0**-52)), weights=self.weights)
            )
        if metric in NEED_SCORES:
            areas = [getattr(curve, metric) for curve in self.curves().values()]
            return float(np.mean(areas)) if areas else np.nan
        rows, found, answered = self.by_class()
        if metric == "balanced_error":
            return float(1 - np.mean(found[rows > 0] / rows[rows > 0]))
        counted = (rows + answered > 0) & ((np.arange(len(rows)) == 1) | (len(rows) > 2))
        return (
            float(np.mean(2 * found[counted] / (rows + answered)[counted]))
            if counted.any()
            else np.nan
        )

    def loss(self, metric: Metric) -> float:
        """The measure, with a sign that makes the smaller one better."""
        return self.measure(metric) * (-1 if metric in LARGER_IS_BETTER else 1)

    def baseline_error(self, majority: int) -> float:
        """The error of always answering that class."""
        return self._replace(answers=np.full(len(self.truth), majority)).measure("error")
