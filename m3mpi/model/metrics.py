"""The measures by which answers are judged, as scikit-learn defines them.

Of two classes, one is the positive one. Of more, each class is measured against the rest,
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
    scores: np.ndarray

    @classmethod
    def of(cls, is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Curve:
        order = np.argsort(-scores)
        ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
        sides = (np.where(marks, weights, 0.0)[order] for marks in (is_positive, ~is_positive))
        true, false = (np.cumsum(side, dtype=np.float64)[ends] for side in sides)
        return cls(true, false, scores[order[ends]])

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
    positive: int = 1  # of two classes

    @staticmethod
    def joined(parts: list[Judged]) -> Judged:
        columns: Any = (
            None if any(piece is None for piece in pieces) else np.concatenate(pieces)
            for pieces in zip(*(part[1:-1] for part in parts), strict=True)
        )
        return Judged(parts[0].classes, *columns)._replace(positive=parts[0].positive)

    def take(self, rows: np.ndarray) -> Judged:
        columns: Any = (None if column is None else column[rows] for column in self[1:-1])
        return Judged(self.classes, *columns)._replace(positive=self.positive)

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
            ranks, present = ranks - ranks[:, ::-1], [self.positive] * (self.positive in present)
        elif self.probabilities is not None:
            ranks = self.probabilities
        known = (label for label in present if label < self.classes)
        return {n: Curve.of(self.truth == n, ranks[:, n], self.weights) for n in known}

    def measure(self, metric: Metric) -> float:
        """The metric's value, or NaN where it does not apply."""
        if metric == "error":
            wrong = (self.answers != self.truth) & (self.answers >= 0)
            return float(self.weights.sum(where=wrong, dtype=float) / self.weights.sum(dtype=float))
        if metric == "log_loss":
            if self.probabilities is None or self.truth.max() >= self.classes:
                return np.nan
            chances = self.probabilities[np.arange(len(self.truth)), self.truth]
            return float(
                np.average(-np.log(chances.clip(2.0**-52, 1 - 2.0**-52)), weights=self.weights)
            )
        if metric in NEED_SCORES:
            areas = [getattr(curve, metric) for curve in self.curves().values()]
            return float(np.mean(areas)) if areas else np.nan
        rows, hits, answered = self.by_class()
        if metric == "balanced_error":
            return float(1 - np.mean(hits[rows > 0] / rows[rows > 0]))
        counted = (rows + answered > 0) & (
            (np.arange(len(rows)) == self.positive) | (len(rows) > 2)
        )
        return (
            float(np.mean(2 * hits[counted] / (rows + answered)[counted]))
            if counted.any()
            else np.nan
        )

    def loss(self, metric: Metric) -> float:
        """The measure, with a sign that makes the smaller one better."""
        return self.measure(metric) * (-1 if metric in LARGER_IS_BETTER else 1)

    def by_a_constant(self, masses: np.ndarray) -> Judged:
        """The same rows, as answered from nothing but the weight of each class's rows."""
        shape, prior = (len(self.truth), self.classes), masses[: self.classes] / masses.sum()
        chances = np.broadcast_to(prior, shape)
        return self._replace(
            answers=np.broadcast_to(prior.argmax(), len(self.truth)),
            scores=None if self.scores is None else chances,
            probabilities=None if self.probabilities is None else chances,
        )

    def is_no_better_than(self, baseline: Judged, metric: Metric) -> bool:
        """False if the baseline cannot be beaten, or the metric does not apply."""
        return self.loss(metric) >= baseline.loss(metric) and baseline.measure("error") > 0
