"""The rows on which an encoding's statistics are measured, and how their weights count."""

from typing import NamedTuple, Self

import numpy as np

from m3mpi.dataset.dataset import LEFT_OUT, Dataset
from m3mpi.dataset.summary import sample_rows
from m3mpi.io.table import dense
from m3mpi.learners.core.rows import Rows

_FEW_VALUES = 24


class Sample(NamedTuple):
    numbers: Rows
    categories: np.ndarray  # a line for each categorical feature
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, size: int, seed: int) -> Self:
        """So many seeded rows, among which is every class."""
        if len(dataset) > size:
            marks, chosen = np.zeros(len(dataset), bool), dataset.labels != LEFT_OUT
            marks[sample_rows(dataset.chosen_labels, dataset.counts, size, seed)] = True
            chosen[chosen] = marks
            dataset = dataset.where(chosen)
        return cls(*dataset.features, dataset.chosen_labels, dataset.chosen_weights)

    @classmethod
    def repeated(cls, dataset: Dataset, size: int, seed: int) -> Sample:
        """The same, with each row as often as it weighs, so that no statistic needs weights."""
        sample = cls.of(dataset, size, seed)
        if dataset.weights is None:
            return sample
        rows, weights = repeats(sample.weights, size)
        return Sample(
            sample.numbers[rows], sample.categories[:, rows], sample.labels[rows], weights
        )

    def lines(self, columns: np.ndarray) -> np.ndarray:
        """These numeric features, each as one line of float64."""
        return np.add(dense(self.numbers[:, columns]).T, 0.0, dtype=np.float64, order="C")

    def marks_a_class(self, marked: np.ndarray, share: float) -> np.ndarray:
        """For each line of marks, whether they fall on that share of some class's rows."""
        counts = np.bincount(self.labels)
        hits = (np.bincount(self.labels[line], minlength=len(counts)) for line in marked)
        return np.array([(of_class > share * counts).any() for of_class in hits], bool)


def repeats(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number as often as it weighs, and the weight of each of those copies.

    Whole weights are counts, and others are multiples of the least. If that makes over `size`
    copies, they are thinned in proportion, but every row occurs.
    """
    weights = weights.astype(np.float64)
    are_counts = np.ptp(weights) > 0 and (weights % 1 == 0).all()
    unit = max(1 if are_counts else weights.min(), weights.sum() / size)
    copies = np.maximum(np.round(weights / unit), 1).astype(np.int64)
    return np.arange(len(weights)).repeat(copies), (weights / copies).repeat(copies)


def draws(lines: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As `repeats`, for a statistic that takes rows for independent, given their numeric lines.

    In a table of counts, each copy is a draw of its own. Where some column is a measurement with
    many values, a row is one draw however much it weighs, and would only confirm itself.
    """
    most = max(_FEW_VALUES, len(weights) // 4)
    if np.ptp(weights) == 0 or any(len(np.unique(line)) > most for line in lines):
        return np.arange(len(weights)), weights.astype(np.float64)
    return repeats(weights, size)
