"""Adding trees to a forest until there are enough, with checkpoints."""

from collections import deque
from typing import NamedTuple

import numpy as np

from m3mpi.learners.boost.binning import binned
from m3mpi.learners.boost.features import features_of
from m3mpi.learners.boost.forest import LEAF, ROOT, Forest, stump, trees_of, trimmed
from m3mpi.learners.boost.gradients import LEAST_SAMPLED, MOST_SAMPLED, new_gradients
from m3mpi.learners.boost.growth import Grower, Policy, grow_trees, replay
from m3mpi.learners.boost.histograms import new_histograms
from m3mpi.learners.boost.partition import new_partition
from m3mpi.learners.boost.rows import Examples, share_of, zero_codes_of
from m3mpi.learners.boost.splits import BUD
from m3mpi.learners.core.grid import Grid, checkpoint_due, keep
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.protocol import Problem

_WORK_AT_ONCE = 1 << 27  # rows times features, and cells times leaves, between checkpoints
_TOLERANCE = 1e-4  # A smaller fall in the mean held-out loss is no reason to go on.


class Settings(NamedTuple):
    """The learner's options, with a value for each that was left open."""

    leaves: int
    rate: float
    penalty: float
    min_rows: float
    row_share: float
    column_share: float
    thresholds: int


class History:
    """All the trees of a module, in the order of their growth. Nothing else need be saved."""

    def __init__(self, grid: Grid, expected: int) -> None:
        self.grid, self.expected = grid, expected
        self.saved = deque(trees_of(grid.progress.view(LEAF)))  # before a stop
        self.leaves: list[np.ndarray] = []
        self.trees = 0

    def add(self, leaves: np.ndarray, trees: int) -> None:
        self.leaves.append(leaves)
        self.trees += trees
        self.grid.done[0] = self.trees / self.expected
        if not self.saved and checkpoint_due(self.grid):
            keep(self.grid, np.concatenate(self.leaves).view(np.int64))


class Booster:
    """One forest as it grows. Every rank of the grid has the same trees and losses."""

    def __init__(
        self, problem: Problem, examples: Examples, settings: Settings, seed: int, history: History
    ) -> None:
        self.problem, self.history = problem, history
        share = share_of(examples, seed, history.grid)
        self.features = features_of(problem, share, history.grid)
        bins = binned(problem, share, self.features, min(settings.leaves // 2, 64))
        histograms = new_histograms(self.features, bins, settings.leaves)
        features, rows = len(self.features.columns), len(examples.places)
        self.grower = Grower(
            bins,
            new_gradients(share.weights, share.training),
            new_partition(len(share.places), settings.leaves),
            histograms,
            np.zeros(settings.leaves, BUD),
            np.arange(features),
        )
        positive, negative = examples.side_weights(~examples.held_out)
        self.held_out_weight = sum(examples.side_weights(examples.held_out)) or 1
        self.leaves, self.losses = [stump(np.log(positive / negative))], list[float]()
        self.grower.gradients.scores[:] = self.leaves[0]["value"]
        sampled = max(settings.row_share * np.count_nonzero(~examples.held_out), LEAST_SAMPLED)
        self.policy = Policy(
            float(settings.rate),
            settings.penalty / (positive + negative),
            settings.min_rows / (positive + negative),
            float(MOST_SAMPLED if settings.row_share == 1 else min(sampled, MOST_SAMPLED)),
            int(np.ceil(settings.column_share * features)),
            settings.thresholds,
            seed,
        )
        work = rows * (features + 10) + settings.leaves * histograms.cells.shape[1]
        self.trees_at_once = min(1 + _WORK_AT_ONCE // work, 100)

    def _grow(self, trees: int) -> None:
        grid = self.history.grid
        while (missing := trees - len(self.losses)) > 0:
            if self.history.saved:
                leaves = self.history.saved.popleft()
                losses = np.array([replay(self.grower, leaves, grid)])
            else:
                losses = np.empty(min(missing, self.trees_at_once))
                room = np.empty(len(losses) * len(self.grower.buds), LEAF)
                written = grow_trees(self.grower, self.policy, len(self.losses), losses, room, grid)
                leaves = room[:written]
            self.leaves.append(leaves)
            self.losses += (losses / self.held_out_weight).tolist()
            self.history.add(leaves, len(losses))

    def best_count(self, patience: int, most: int) -> int:
        """Grows until so many trees in a row gain nothing. Returns the count of least loss."""
        last_gain = 0
        while (seen := len(self.losses)) <= (goal := min(last_gain + patience, most)):
            self._grow(goal + 1)  # A loss is measured as the next tree starts.
            for trees in range(seen, goal + 1):
                if self.losses[trees] < self.losses[last_gain] - _TOLERANCE:
                    last_gain = trees
        return int(np.argmin(self.losses))

    def forest(self, trees: int) -> Forest:
        """Of the first so many trees, which are grown if need be."""
        self._grow(trees)
        leaves, features = np.concatenate(self.leaves), self.features
        ends = np.append(np.flatnonzero(leaves["feature"] == ROOT)[1:], len(leaves))
        levels = self.problem.levels[features.columns]
        tables = features.tables[places_of(features.fold_starts[:, 0], levels)]
        starts, zero_codes = offsets_of(levels), zero_codes_of(self.problem)[features.columns]
        return trimmed(Forest(features.columns, starts, zero_codes, tables, leaves[: ends[trees]]))
