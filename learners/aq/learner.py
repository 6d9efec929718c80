"""The `aq` learner: a set of rules for each class.

A module is int32: the counts of classes and rules; each class's share of the unexplained; each
rule's class and the positives and negatives that it covers; and its conditions, as runs of
(rule, column, lowest code, highest code), of which one in each column must hold.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from m3mpi.learners.aq.bitsets import as_bits, size
from m3mpi.learners.aq.covering import Coverer, union
from m3mpi.learners.aq.examples import Examples
from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.system import permutation
from m3mpi.learners.protocol import Condition, Count, Needs, Problem, Statement, Symbolic

NOISES = [0.3, 0.1, 0.0]
FULL_STAR_COLUMNS = 10
BEAM = 10
_BLOCK = 256
_STAR_BYTES = 1 << 29
FARTHEST = 3  # failed conditions beyond which a rule says nothing about a row


class RuleSet(NamedTuple):
    unexplained: np.ndarray
    rules: np.ndarray
    runs: np.ndarray


def unpack(module: np.ndarray) -> RuleSet:
    classes, rules = module[:2].tolist()
    parts = np.split(module[2:].view(np.int32), [classes, classes + 3 * rules])
    return RuleSet(parts[0], parts[1].reshape(-1, 3), parts[2].reshape(-1, 4))


class Aq(Symbolic, frozen=True, kw_only=True):
    bins: Annotated[int, msgspec.Meta(ge=2, le=65_000)] = 32
    seeds: Annotated[int, msgspec.Meta(ge=1, le=512)] = 8
    maxstar: Count | Literal["auto", "full"] = "auto"
    noise: Annotated[float, msgspec.Meta(ge=0, lt=0.5)] | Literal["auto"] = "auto"
    internal_disjunction: bool = True

    is_compiled = tests_missing = True
    precedence = (
        "The first rule that matches answers. If none does, each class scores its share, halved "
        "for each condition that its nearest rule fails, up to three times. The largest score "
        "answers, and of equals the first class."
    )
    scoring = (
        "A class with a matching rule scores 1 + (right + 1) / (rows + 2) by its first one, or 2 "
        "if that is its only rule and covers all its rows and no others."
    )

    def needs(self, rows: Any, width: float) -> Needs:
        seconds = (
            2e-3 + rows**0.5 * np.minimum(rows, 1e4 + rows / 20) ** 0.8 * width * self.seeds * 4e-9
        )
        work = rows * (width * (self.bins / 8 + 2) + 60)
        return Needs(
            seconds,
            20 * rows**0.5,
            work,
            np.minimum(rows * width // 100_000, self.seeds),
            sums=20 * rows**0.5,
        )

    def _star_size(self, problem: Problem) -> int:
        width = len(problem.levels)
        small = width <= FULL_STAR_COLUMNS and not problem.ordered.any()
        wanted = BEAM if self.maxstar == "auto" and not small else self.maxstar
        fits = max(1, _STAR_BYTES // (self.seeds * width * 80))
        return min(wanted, fits) if isinstance(wanted, int) else fits

    def fit_one(
        self, problem: Problem, chosen: np.ndarray, sides: np.ndarray, seed: int, grid: Grid
    ) -> tuple[np.ndarray, int, bool]:
        codes = problem.rows if len(chosen) == len(problem.rows) else problem.rows[chosen]
        examples = Examples(codes, problem.levels, problem.ordered, grid)
        index, counted = examples.index, ~examples.outvoted(sides)
        order, star = permutation(seed, len(codes)), self._star_size(problem)
        coverer = Coverer(
            examples, order, self.seeds, star, self.internal_disjunction, problem.copies
        )
        noises = NOISES if self.noise == "auto" else [self.noise]
        unexplained, runs = [], []
        rules: list[tuple[int, int, int]] = []
        for side in range(sides[-1] + 1):
            grid.done[0] = side / (sides[-1] + 1)
            members, others = as_bits(sides == side), as_bits(sides != side)
            cover = coverer.cover(members & counted, others & counted, noises)
            unexplained.append(len(cover) + size(members & ~union(cover, members)))
            for rule in cover:
                for column in np.unique(coverer.column_at[~rule.mask]):
                    allowed = rule.mask[index.offsets[column] : index.offsets[column + 1]]
                    edges = np.flatnonzero(np.diff(allowed, prepend=False, append=False))
                    runs += [(len(rules), column, a, b - 1) for a, b in edges.reshape(-1, 2)]
                rules.append((side, size(rule.covers & members), size(rule.covers & others)))
        parts = [len(unexplained), len(rules)], unexplained, *rules, *runs
        return np.fromiter(itertools.chain(*parts), np.int32), coverer.rounds, True

    def class_scores(self, module: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _matched(unpack(module), rows)[0]

    def deciding(self, module: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, best = _matched(unpack(module), rows)
        numbers, failures = best[np.arange(len(rows)), scores.argmax(axis=1)].astype(np.int64).T
        return numbers, failures

    def otherwise(self, module: np.ndarray, labels: Sequence[str]) -> str:
        shares = zip(labels, worths(unpack(module))[1], strict=True)
        return "Shares, for when no rule matches: " + ", ".join(f"{a} {b:.6g}" for a, b in shares)

    def statements(self, module: np.ndarray) -> Iterator[Statement]:
        rule_set = unpack(module)
        for number in np.lexsort((rule_set.rules[:, 0], -worths(rule_set)[0])).tolist():
            side, right, wrong = rule_set.rules[number].tolist()
            allowed: dict[int, list[int]] = {}
            for _, column, low, high in rule_set.runs[rule_set.runs[:, 0] == number].tolist():
                allowed.setdefault(column, []).extend(range(low, high + 1))
            conditions = [Condition(*selector) for selector in allowed.items()]
            yield Statement(0, conditions, side, right + wrong, wrong, number)


def worths(rule_set: RuleSet) -> tuple[np.ndarray, np.ndarray]:
    """The score of each rule where it matches, which is above 1, and the share of each class.

    A class's share is that of all rules and uncovered examples: a class with many is the likeliest
    to surprise. It scores that where no rule matches, halved for each failed condition.
    """
    side, right, wrong = rule_set.rules.T
    # A lone exact rule is all there is to know of its class, however few its examples.
    lone = (rule_set.unexplained[side] == 1) & (wrong == 0)
    worth = np.where(lone, 2.0, 1 + (right + 1) / (right + wrong + 2))
    return worth, (rule_set.unexplained + 0.5) / (rule_set.unexplained + 0.5).sum()


def _matched(rule_set: RuleSet, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row and class: its score, and its best rule with the conditions that that fails."""
    worth, shares = worths(rule_set)
    order = np.argsort(-worth, kind="stable")
    starts = rule_set.runs[:, 0].searchsorted(np.arange(len(order) + 1))
    best = np.empty((len(rows), len(shares), 2), np.int32)
    _match(rule_set, order, starts, rows, best)
    numbers, failures = best[..., 0], best[..., 1]
    nearness = 0.5 ** np.arange(FARTHEST + 1)
    near = shares * nearness[np.minimum(failures, FARTHEST)]
    return np.where(failures == 0, np.append(worth, 0)[numbers], near), best


@kernel
def _match(
    rule_set: RuleSet, order: np.ndarray, starts: np.ndarray, rows: np.ndarray, best: np.ndarray
) -> None:
    """Rows go a block at a time, with their columns as lines, so that each test is vectorised."""
    runs, lines = rule_set.runs, np.empty((rows.shape[1], _BLOCK), np.int32)
    failed, (numbers, fewest) = (
        np.empty(_BLOCK, np.int32),
        np.empty((2, best.shape[1], _BLOCK), np.int32),
    )
    for top in range(0, len(rows), _BLOCK):
        count, numbers[:], fewest[:] = min(_BLOCK, len(rows) - top), -1, 1 << 30
        for row in range(count):
            for column in range(len(lines)):
                lines[column, row] = rows[top + row, column]
        for rule in order:
            failed[:] = 0
            for run in range(starts[rule], starts[rule + 1]):
                line, low, high = lines[runs[run, 1]], runs[run, 2], runs[run, 3]
                is_new = np.int32(run == starts[rule] or runs[run, 1] != runs[run - 1, 1])
                for row in range(count):
                    failed[row] += is_new - np.int32((low <= line[row]) & (line[row] <= high))
            nearest, least = numbers[rule_set.rules[rule, 0]], fewest[rule_set.rules[rule, 0]]
            for row in range(count):
                nearest[row] = rule if failed[row] < least[row] else nearest[row]
                least[row] = min(least[row], failed[row])
        for row in range(count):
            for side in range(len(numbers)):
                best[top + row, side, 0], best[top + row, side, 1] = (
                    numbers[side, row],
                    fewest[side, row],
                )
