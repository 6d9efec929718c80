"""The `boost` learner. A module is a packed `Forest`, whose output is a log odds."""

from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from m3mpi.learners.boost import forest, scoring
from m3mpi.learners.boost.boosting import Booster, History, Settings
from m3mpi.learners.boost.features import MOST_BINS
from m3mpi.learners.boost.histograms import MOST_BYTES
from m3mpi.learners.boost.rows import Examples, examples_of
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.protocol import Count, Learner, Needs, Problem, RowForm, Scorer, Trained

Fraction = Annotated[float, msgspec.Meta(gt=0, le=1)]
RowCount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

_MOST_TREES = 2000  # where held-out rows decide
_USUAL_TREES = 50
_USUAL_EVIDENCE = 2  # held-out rows of the rarer side, that the usual count is worth
_MORE_TREES = 1.2  # for all rows, than for those that were not held out
_REFITTED_ROWS = 100_000  # A larger module gains little from its held-out rows.
_AMPLE_HELD_OUT = 500  # rows of each side
_SAMPLED_ROWS = 40_000  # for each 31 leaves: a larger sample gives hardly better trees
_LEAST_ROW_SHARE = 0.3
_MIN_ROWS = 20


class Boost(Learner, frozen=True, kw_only=True):
    trees: Count | None = None
    leaves: Annotated[int, msgspec.Meta(ge=2, le=4096)] = 31
    rate: Fraction = 0.1
    penalty: RowCount | None = None
    min_rows: RowCount | None = None
    row_share: Fraction | None = None
    column_share: Fraction | None = None
    thresholds: Count | None = None
    patience: Count = 20
    refits: Annotated[int, msgspec.Meta(ge=0, le=100)] | None = None
    bins: Annotated[int, msgspec.Meta(ge=2, le=254)] = 254

    is_compiled = True
    weighs_rows = True
    gives_log_odds = True
    tests_missing: ClassVar[bool] = True

    @property
    def features(self) -> RowForm:
        return "codes"

    @property
    def stops_early(self) -> bool:
        return self.trees is None

    def needs(self, rows: Any, width: float) -> Needs:
        trees = self.trees or np.clip(2 * np.sqrt(rows), _USUAL_TREES, _MOST_TREES)
        leaves = np.minimum(self.leaves, 1 + rows / 2)
        cells = width * np.minimum(rows, self.bins) / 2
        each = rows * (4 + width * np.log2(leaves + 1) / 16) + leaves * (cells + 500)
        words = trees * leaves * forest.LEAF_WORDS + width * self.bins / 4
        work = rows * (60 + 2 * width) + np.minimum(8 * leaves * cells, MOST_BYTES)
        useful_ranks = rows // (2000 * leaves)
        return Needs(1e-3 + 1e-9 * trees * each, words, work, useful_ranks, sums=trees * leaves)

    def _settings(self, examples: Examples) -> Settings:
        """A given count of trees is often too few, so those trees are held back less."""
        rows, sides = len(examples.places), examples.side_weights(np.True_)
        enough = max(_SAMPLED_ROWS * self.leaves / 31 / rows, _LEAST_ROW_SHARE)
        min_rows = min(_MIN_ROWS, sum(sides) / 100, min(sides) / 2)
        if self.trees:
            usual = Settings(self.leaves, 0.1, 10, min_rows, min(0.99, enough), 1, MOST_BINS)
        else:
            thresholds = max(16, rows // 400)
            usual = Settings(self.leaves, 0.1, 60, min_rows, min(0.8, enough), 0.7, thresholds)
        given = {name: getattr(self, name) for name in Settings._fields}
        return usual._replace(**{name: value for name, value in given.items() if value is not None})

    def _refits(self, examples: Examples) -> int:
        if self.refits is not None:
            return self.refits
        is_ample = examples.rarer_held_out() >= _AMPLE_HELD_OUT
        return int(len(examples.places) <= _REFITTED_ROWS or not is_ample)

    def fit_one(
        self, problem: Problem, chosen: np.ndarray, sides: np.ndarray, seed: int, grid: Grid
    ) -> tuple[np.ndarray, int, bool]:
        examples = examples_of(problem, chosen, sides)
        settings = self._settings(examples)
        seeds = np.random.default_rng(int(seed) % 2**64).integers(2**62, size=102).tolist()
        trees, fits = self.trees or _USUAL_TREES, 1
        history = History(grid, self.trees or _MOST_TREES)
        if self.stops_early and (judges := examples.rarer_held_out()):
            trial = Booster(problem, examples, settings, seeds.pop(), history)
            trees, fits = trial.best_count(self.patience, _MOST_TREES), self._refits(examples)
            if fits == 0:
                return forest.pack(trial.forest(trees)), trees, True
            del trial  # Its memory is needed again.
            trust = judges / (judges + _USUAL_EVIDENCE)
            trees = round((_MORE_TREES * trees + 1) ** trust * _USUAL_TREES ** (1 - trust))
            history.expected = history.trees + fits * trees
        forests = [
            Booster(problem, examples.all_training(), settings, seeds.pop(), history).forest(trees)
            for _ in range(fits)
        ]
        return forest.pack(forest.averaged(forests)), fits * trees, True

    def scorer(self, trained: Trained) -> Scorer:
        return scoring.scorer(trained, self.leaves)
