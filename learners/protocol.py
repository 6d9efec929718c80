"""What a learner is given, and what it must return. docs/plugins.md explains it by example."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.core.runs import offsets_of, places_of

if TYPE_CHECKING:
    from m3mpi.learners.core.grid import Grid

# The upper bounds keep out infinity, and integers that overflow in compiled code.
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
type Keys = dict[str, Any]  # dotted job keys, such as `learner.C`, and their values

# How a learner wants its rows:
#   centred    float32, scaled, and centred where far from zero; categories one-hot
#   distances  the same, but only distances matter, so no common factor is applied
#   plain      float32, scaled, with columns of 0 and 1 left alone; uint8 in training if all are
#   codes      unsigned integers: 0 is missing, and 1.. number the categories or bins
RowForm = Literal["centred", "distances", "plain", "codes"]


class Problem(NamedTuple):
    """Training rows: all of them, or if they lie on disk those that a batch needs.

    Subset s is rows[starts[s] : starts[s + 1]], and is of one class.
    """

    rows: Any
    starts: np.ndarray
    labels: Sequence[str]  # of each subset
    class_rows: np.ndarray  # rows in the whole class of each subset
    levels: np.ndarray  # codes only: how many each column has, the missing one included
    ordered: np.ndarray  # codes only: whether each column is numeric
    aids: Any = None  # what `Learner.prepare` returned
    weights: Any = 1.0  # of each subset's rows, by `decompose.reweight` and class weights
    survey: Any = None  # the largest values that `Learner.survey` found in any training rows
    row_weights: np.ndarray = np.empty(0, np.float32)  # a further factor for each row, if given
    copies: float = 1.0  # how often a row occurs on average, where repeating stands for weights
    spreads: Any = 1.0  # of each subset's cell: its radius, as a share of that of all rows
    columns: ColumnWeights = ColumnWeights()
    # For a learner that `stops_early`: marks the rows that only judge when to stop.
    held_out: np.ndarray = np.empty(0, bool)
    # Sparse codes only: for each column, the code from which the stored values are counted.
    zero_codes: np.ndarray = np.empty(0, np.int64)
    counts_draws: bool = False  # whether a row stands for as many separate draws as it weighs

    def part(self, subsets: np.ndarray, rows: Any, sizes: np.ndarray) -> Problem:
        """These subsets alone, given so many rows for each. It has yet to be prepared."""
        weights, held_out = (
            by_row[places_of(self.starts[subsets], sizes)] if len(by_row) else by_row
            for by_row in (self.row_weights, self.held_out)
        )
        return self._replace(
            rows=rows,
            starts=offsets_of(sizes),
            labels=[self.labels[subset] for subset in subsets],
            class_rows=self.class_rows[subsets],
            weights=self.weights[subsets],
            row_weights=weights,
            held_out=held_out,
            spreads=self.spreads[subsets],
        )


class Batch(NamedTuple):
    """Modules to fit. Each has a line of subsets: positive then negative, or one per class."""

    subsets: np.ndarray
    seeds: np.ndarray


class Fitted(NamedTuple):
    """A batch's modules, end to end as 32-bit words, and how the fit of each went."""

    words: np.ndarray
    lengths: np.ndarray
    iterations: np.ndarray
    converged: np.ndarray
    nanoseconds: np.ndarray


class Trained(NamedTuple):
    """A network's modules. Module m is words[offsets[m] : offsets[m + 1]]."""

    words: np.ndarray
    offsets: np.ndarray
    width: int
    starts: np.ndarray  # as in the Problem
    anchors: Any  # the training rows that modules refer to
    anchor_places: np.ndarray  # where those stood in Problem.rows, ascending
    anchor_weights: np.ndarray  # of those rows, or empty if all weigh 1
    spreads: np.ndarray  # as in the Problem
    columns: ColumnWeights

    def module(self, index: int) -> np.ndarray:
        return self.words[self.offsets[index] : self.offsets[index + 1]]

    def anchor_at(self) -> np.ndarray:
        """For each place among the training rows, the anchor that stood there."""
        anchors = np.zeros(self.starts[-1], np.int32)
        anchors[self.anchor_places] = np.arange(len(self.anchor_places))
        return anchors


class Needs(NamedTuple):
    """Rough estimates for one module. Each may be an array, like the row counts given."""

    seconds: Any
    words: Any
    work_bytes: Any
    useful_ranks: Any = 1
    anchor_share: Any = 0.0  # of its rows, that it needs again at prediction
    sums: Any = 0  # calls of `star_sum`, if it is fitted on a grid


class Shape(NamedTuple):
    """What a learner may know of a table when it offers candidates."""

    rows: int
    classes: int
    numeric: int  # columns
    is_sparse: bool
    has_rare_class: bool
    weight_unit: float  # the weight that stands for one row
    trial_error: float | None = None  # of the winning candidate, once that is known


class Candidate(NamedTuple):
    """A setting that is worth trying."""

    keys: Keys
    evidence: float = 2  # the standard errors by which it must beat the first candidate


class Condition(NamedTuple):
    column: int
    codes: Sequence[int]


class Statement(NamedTuple):
    """A line of a readable model: a rule, or a branch of a tree at some depth."""

    depth: int
    conditions: Sequence[Condition]
    verdict: int  # a place in the module's line of subsets
    covered: int
    wrong: int
    number: int  # by which `Symbolic.deciding` names it
    is_final: bool = True  # False at an inner node


# scorer(rows, chosen, modules, subsets)[m, r] is the signed output of modules[m], which was
# trained on subsets[m], for rows[chosen[r]].
Scorer = Callable[[Any, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Learner(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An algorithm. Its fields are the options under `learner:` in a job.

    A module may depend on its rows, its seed and the options, and on nothing else.
    """

    takes_sparse: ClassVar[bool] = False
    is_compiled: ClassVar[bool] = False  # If so, a trial fit on rank 0 compiles it for all ranks.
    weighs_rows: ClassVar[bool] = False  # If not, it is given each row as often as it weighs.
    gives_log_odds: ClassVar[bool] = False  # If so, its outputs are probabilities without a fit.
    step_limit: ClassVar[str] = ""  # the option to raise when modules do not converge
    # Defaults for these keys of `decompose`, where the job leaves the method to m3mpi.
    overlap: ClassVar[float] = 0.0
    reweight: ClassVar[float] = 0.0
    # What a weak scaling study grows in one module, and the power of it with which work grows.
    growth: ClassVar[tuple[Literal["rows", "columns"], float]] = ("rows", 1)
    takes_all_classes: ClassVar[bool] = False  # whether one module can tell them all apart
    speed_options: ClassVar[tuple[str, ...]] = ()  # those that never change the result

    @property
    def features(self) -> RowForm:
        return "centred"

    @property
    def scores_together(self) -> bool:
        """Whether modules share most of their arithmetic, so that skipping some saves nothing."""
        return False

    @property
    def keeps_rows(self) -> bool:
        """Whether modules need training rows at prediction, which `mark_anchors` then marks."""
        return type(self).mark_anchors is not Learner.mark_anchors

    @property
    def takes_column_weights(self) -> bool:
        """Whether it applies `Problem.columns`."""
        return False

    @property
    def stops_early(self) -> bool:
        """Whether it wants some rows marked in `Problem.held_out`."""
        return False

    @property
    def settles(self) -> bool:
        return type(self).settle is not Learner.settle

    @classmethod
    def candidates(cls, given: Keys, table: Shape) -> list[Candidate]:
        """Settings for what the job's dotted keys leave unset. The first is preferred."""
        return []

    @classmethod
    def decomposition(cls, given: Keys, table: Shape) -> Keys:
        """The dotted keys that divide such a table best, once a candidate is among the `given`."""
        return {}

    def implicit_subsets(self, sizes: np.ndarray) -> np.ndarray:
        """How many of the paper's subsets each stored subset stands for, given its rows."""
        return np.ones_like(sizes)

    def survey(self, rows: Any) -> np.ndarray | None:
        """Numbers about some of the rows, whose maxima over all of them `prepare` needs."""
        return None

    def settle(self, problem: Problem) -> Self:
        """Fixes the options that depend on the data. They stay fixed when a network grows.

        Of a large table, the problem has evenly spaced rows of each subset.
        """
        return self

    def prepare(self, problem: Problem) -> Any:
        """Arrays derived from the problem's rows, which `fit` then finds in `Problem.aids`."""
        return None

    def needs(self, rows: Any, width: float) -> Needs:
        """For a module of so many rows, each with `width` stored values."""
        return Needs(1e-3 + 1e-7 * rows * width, width + 1, 16 * rows * width)

    def fit(self, problem: Problem, batch: Batch, grid: Grid) -> Fitted:
        """Fits a batch. Every rank of the grid calls it alike, and rank 0's result counts."""
        words, iterations, converged, spent = [], [], [], []
        for subsets, seed in zip(batch.subsets, batch.seeds, strict=True):
            began = time.perf_counter_ns()
            spans = [np.arange(problem.starts[s], problem.starts[s + 1]) for s in subsets]
            sides = np.repeat(np.arange(len(spans), dtype=np.int32), [len(s) for s in spans])
            module, steps, done = self.fit_one(problem, np.concatenate(spans), sides, seed, grid)
            words.append(np.ascontiguousarray(module).reshape(-1).view(np.uint32))
            iterations.append(steps)
            converged.append(done)
            spent.append(time.perf_counter_ns() - began)
        columns = [len(module) for module in words], iterations, converged, spent
        return Fitted(np.concatenate(words), *map(np.array, columns))

    def fit_one(
        self, problem: Problem, chosen: np.ndarray, sides: np.ndarray, seed: int, grid: Grid
    ) -> tuple[np.ndarray, int, bool]:
        """A module for problem.rows[chosen], its iterations, and whether it converged.

        `sides` is 0 for positive rows and 1 for negative ones. The module is an array of any
        4-byte or 8-byte type.
        """
        raise NotImplementedError

    def mark_anchors(
        self, words: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, used: np.ndarray
    ) -> None:
        """Sets `used` for the training rows that these modules need at prediction.

        firsts[m] holds the places at which the subsets of module m begin.
        """

    def scorer(self, trained: Trained) -> Scorer:
        def outputs(rows: Any, chosen: np.ndarray, modules: np.ndarray, _: Any) -> np.ndarray:
            block = rows[chosen]
            return np.stack([self.score_one(trained.module(m), block) for m in modules])

        return outputs

    def score_one(self, module: np.ndarray, rows: Any) -> np.ndarray:
        """A signed output for each row: above zero for the positive side."""
        raise NotImplementedError


class Symbolic(Learner, frozen=True, kw_only=True):
    """A learner of readable models, one of which can tell any number of classes apart."""

    bins: Annotated[int, msgspec.Meta(ge=2, le=65_000)] = 254

    takes_all_classes = True
    tests_missing: ClassVar[bool] = False  # whether it can test for code 0, a missing value
    # In words: which statement decides a row, and what scores the classes then get.
    precedence: ClassVar[str] = ""
    scoring: ClassVar[str] = ""

    @property
    def features(self) -> RowForm:
        return "codes"

    def class_scores(self, module: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A score for each row and each subset that the module was trained on."""
        raise NotImplementedError

    def statements(self, module: np.ndarray) -> Iterator[Statement]:
        raise NotImplementedError

    def deciding(self, module: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the statement that decides it, and how many of its conditions fail."""
        raise NotImplementedError

    def otherwise(self, module: np.ndarray, labels: Sequence[str]) -> str:
        """In words, what becomes of a row that no statement fits."""
        raise NotImplementedError

    def score_one(self, module: np.ndarray, rows: Any) -> np.ndarray:
        scores = self.class_scores(module, rows)
        return scores[:, 0] - scores[:, 1]
