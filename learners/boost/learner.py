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

_MOST_TREES, _MOST_LEAVES = 2000, 255  # unless they are given
_USUAL_TREES, _USUAL_LEAVES = 50, 31
_USUAL_EVIDENCE = 2  # held-out rows of the rarer side, that the usual count of trees is worth
_MORE_TREES = 1.2  # for all rows, than for those that were not held out
_SMALL, _LARGE = 20_000, 100_000  # rows
_AMPLE_HELD_OUT = 500  # rows of each side
_NOISY = 0.15  # mean loss


class Boost(Learner, frozen=True, kw_only=True):
    trees: Count | None = None
    leaves: Annotated[int, msgspec.Meta(ge=2, le=4096)] | None = None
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
    takes_sparse = True
    weighs_rows = True
    gives_log_odds = True
    tests_missing: ClassVar[bool] = True

    @property
    def features(self) -> RowForm:
        return "codes"

    @property
    def stops_early(self) -> bool:
        return self.trees is None

    def _leaves(self, rows: Any) -> Any:
        by_size = np.clip(np.sqrt(rows) // 3.5, 4, _MOST_LEAVES)
        return self.leaves or (_USUAL_LEAVES if self.trees else by_size)

    def needs(self, rows: Any, width: float) -> Needs:
        trees = self.trees or np.clip(2 * np.sqrt(rows), _USUAL_TREES, _MOST_TREES)
        leaves = np.minimum(self._leaves(rows), 1 + rows / 2)
        cells = width * np.minimum(rows, self.bins) / 2
        per_tree = rows * (4 + width * np.log2(leaves + 1) / 16) + leaves * (cells + 500)
        words = trees * leaves * forest.LEAF_WORDS + width * self.bins / 4
        work = rows * (60 + 2 * width) + np.minimum(8 * leaves * cells, MOST_BYTES)
        useful_ranks = rows // (1000 * leaves)
        return Needs(1e-3 + 1e-9 * trees * per_tree, words, work, useful_ranks, sums=trees * leaves)

    def _settings(self, examples: Examples) -> Settings:
        """The options, with defaults that were chosen on validation splits of public tables."""
        sides = examples.side_weights(np.True_)
        weight = sum(sides)
        leaves = int(self._leaves(weight))
        # A larger sample than this gives hardly better trees.
        enough = 135 * leaves**0.1 / len(examples.places) ** 0.5
        usual = Settings(
            leaves=leaves,
            rate=self.rate,
            penalty=min(100, weight / 5),
            min_rows=min(20, weight / 100, min(sides) / 2),  # Even a tiny class must get a leaf.
            row_share=min(0.8, enough),
            column_share=0.5,
            thresholds=max(4, int(weight**0.5 / 5)),
        )
        if self.trees:  # A given count is often too few, so only small tables are held back.
            usual = usual._replace(
                penalty=min(10, weight / 20),
                row_share=min(0.99, enough),
                column_share=1,
                thresholds=int(np.clip(weight**2 / 5e5, 24, MOST_BINS)),
            )
        given = {name: getattr(self, name) for name in Settings._fields}
        return usual._replace(**{name: value for name, value in given.items() if value is not None})

    def _refits(self, examples: Examples, loss: float) -> int:
        """Averaging helps where rows are few and noisy. A large module can spare some rows."""
        if self.refits is not None:
            return self.refits
        if len(examples.places) <= _SMALL and loss > _NOISY:
            return 3
        return int(len(examples.places) <= _LARGE or examples.rarer_held_out() < _AMPLE_HELD_OUT)

    def fit_one(
        self, problem: Problem, chosen: np.ndarray, sides: np.ndarray, seed: int, grid: Grid
    ) -> tuple[np.ndarray, int, bool]:
        seeds = np.random.default_rng(int(seed) % 2**64)
        examples = examples_of(problem, chosen, sides, seeds)
        settings, history = self._settings(examples), History(grid, self.trees or _MOST_TREES)

        def booster(given: Examples) -> Booster:
            return Booster(problem, given, settings, int(seeds.integers(2**62)), history)

        trees, fits = self.trees or _USUAL_TREES, self.refits or 1
        if self.stops_early and (judges := examples.rarer_held_out()):
            trial = booster(examples)
            trees = trial.best_count(self.patience, _MOST_TREES)
            fits = self._refits(examples, trial.losses[trees])
            if fits == 0:
                return forest.pack(trial.forest(trees)), trees, True
            del trial  # Its memory is needed again.
            trust = judges / (judges + _USUAL_EVIDENCE)
            trees = round((_MORE_TREES * trees + 1) ** trust * _USUAL_TREES ** (1 - trust))
        history.expected = history.trees + fits * trees
        forests = [booster(examples.all_training()).forest(trees) for _ in range(fits)]
        return forest.pack(forest.averaged(forests)), fits * trees, True

    def scorer(self, trained: Trained) -> Scorer:
        return scoring.scorer(trained, self.leaves or _MOST_LEAVES)
