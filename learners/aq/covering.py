"""Covering one class with rules, and choosing how much noise to tolerate."""

import math
from typing import NamedTuple

import numpy as np

from m3mpi.learners.aq import windows
from m3mpi.learners.aq.bitsets import Index, covered_by, holds, size
from m3mpi.learners.aq.examples import Examples
from m3mpi.learners.aq.stars import Goal, best_complexes, widest_complex
from m3mpi.learners.aq.widening import widen
from m3mpi.learners.core.grid import Grid, alone, checkpoint_due, keep, star_sum
from m3mpi.learners.core.jit import leaf

_MOST_WITHOUT_WINDOWS = 3 * windows.SIDE
_SLOWING = 4  # Among many examples, later rules cover so many times fewer than early ones.
PATIENCE = 4  # rounds in a row that may fail to shorten the description


class Rule(NamedTuple):
    mask: np.ndarray
    covers: np.ndarray
    bits: float  # to describe it


@leaf
def _first_members(order: np.ndarray, bits: np.ndarray, members: np.ndarray) -> int:
    count = 0
    for example in order:
        if count == len(members):
            break
        members[count] = example
        count += holds(bits, example)
    return count


def _bits_to_pick(chosen: int, among: int) -> float:
    ways = math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)
    return ways / math.log(2)


class Coverer:
    """Finds rules on a grid. Its progress is the log of the rules found, which it can replay."""

    def __init__(
        self,
        examples: Examples,
        order: np.ndarray,
        seeds: int,
        maxstar: int,
        widens: bool,
        copies: float,
    ) -> None:
        """Each example occurs `copies` times on average, which makes it no better evidence."""
        index, grid = examples.index, examples.grid
        self.examples, self.copies = examples, copies
        self.index, self.order, self.grid = index, order, grid
        self.seeds, self.maxstar, self.widens = seeds, maxstar, widens
        self.levels = np.diff(index.offsets)
        self.column_at = np.repeat(np.arange(len(self.levels)), self.levels)
        self.code_at = np.arange(index.offsets[-1]) - index.offsets[self.column_at]
        self.line = -(-len(self.code_at) // 8)  # a mask's bytes, as int64 values
        self.log = list(grid.progress.reshape(-1, self.line))
        self.rounds = 0

    def cover(
        self, positives: np.ndarray, negatives: np.ndarray, noises: list[float]
    ) -> list[Rule]:
        """The rules, of those for each level of noise, that describe the class most briefly."""
        best: list[Rule] = []
        shortest = math.inf
        for noise in noises:
            goal = Goal(positives.copy(), positives, negatives, noise)
            rules = _without_redundant(self._rules(goal, shortest), positives)
            length = self._length(goal, rules)
            if rules and length <= shortest:  # however small a class, it gets a rule
                best, shortest = rules, length
        return best

    def _rules(self, goal: Goal, to_beat: float) -> list[Rule]:
        rules: list[Rule] = []
        eligible, covered = goal.positives.copy(), np.zeros_like(goal.positives)
        seeds, failures, spent = np.empty(self.seeds, np.int64), 0, 0.0
        yields: list[float] = []  # of positives newly covered, for each bit of each rule
        slowing = _SLOWING if len(self.order) > _MOST_WITHOUT_WINDOWS else 1
        while failures < PATIENCE:
            chosen = seeds[: _first_members(self.order, eligible, seeds)]
            if len(chosen) == 0:
                break
            rule = self._next_rule(goal, chosen)
            saving = _exception_bits(goal, covered) - _exception_bits(goal, covered | rule.covers)
            if goal.noise and saving / self.copies <= rule.bits:
                failures += 1
                np.bitwise_and.at(eligible, chosen >> 6, ~(1 << (chosen & 63).astype(np.uint64)))
                continue
            rules.append(rule)
            yields.append(size(rule.covers & goal.uncovered) / max(rule.bits, 1))
            failures, spent = 0, spent + rule.bits
            covered |= rule.covers
            eligible &= ~covered
            goal.uncovered[:] &= ~covered
            # An exact cover is abandoned once even its recent pace would make it too long.
            if (
                not goal.noise
                and spent + slowing * size(goal.uncovered) / max(yields[-8:]) > to_beat
            ):
                break
        return rules

    def _next_rule(self, goal: Goal, seeds: np.ndarray) -> Rule:
        if self.rounds == len(self.log):
            self.log.append(self._search(goal, seeds))
            if checkpoint_due(self.grid):
                keep(self.grid, np.concatenate(self.log))
        mask = self.log[self.rounds].view(bool)[: len(self.code_at)]
        self.rounds += 1
        bits = 0.0
        allowed = np.add.reduceat(mask, self.index.offsets[:-1], dtype=np.int64)
        for column in np.flatnonzero(allowed < self.levels):
            values = allowed[column]
            if self.index.ordered[column]:  # its one or two bounds
                first, end = self.index.offsets[column : column + 2]
                values = max(1, 2 - int(mask[first + 1]) - int(mask[end - 1]))
            bits += math.log2(len(self.levels) + 1) + _bits_to_pick(values, self.levels[column])
        return Rule(mask, covered_by(mask, self.index), bits)

    def _search(self, goal: Goal, seeds: np.ndarray) -> np.ndarray:
        """The best of the seeds' rules, as a line for the log."""
        distinct = {ranges.tobytes(): ranges for ranges in self._complexes(goal, seeds)}
        complexes, grid = list(distinct.values()), self.grid
        lines = np.zeros((len(complexes), 2 + self.line), np.int64)
        # Dividing the examples keeps all equally busy, but takes many sums, which must be cheap.
        if len(grid.link):
            part, part_goal = self.examples.part, self.examples.part_of(goal)
            for ranges, line in zip(complexes, lines, strict=True):
                self._judge(ranges, part, part_goal, grid, line)
            lines[:, 1:] *= grid.rank == 0
        else:
            for place in range(grid.rank, len(lines), grid.size):
                self._judge(complexes[place], self.index, goal, alone(), lines[place])
        star_sum(grid, lines)
        return lines[np.lexsort((lines[:, 1], lines[:, 0]))[0], 2:].copy()

    def _judge(
        self, ranges: np.ndarray, index: Index, goal: Goal, grid: Grid, line: np.ndarray
    ) -> None:
        """Writes a complex's rule: its loss on these examples, its selectors, and its mask."""
        low, high = ranges[self.column_at].T
        mask = line[2:].view(bool)[: len(low)]
        mask[:] = (low <= self.code_at) & (self.code_at <= high)
        if self.widens:
            widen(index, goal, mask, grid)
        covers = covered_by(mask, index)
        line[0] = size(covers & goal.negatives) - size(covers & goal.uncovered)
        line[1] = len(set(self.column_at[~mask].tolist()))

    def _complexes(self, goal: Goal, seeds: np.ndarray) -> np.ndarray:
        """Each seed's best rule. With many examples widening is slow, so only three go on."""
        index, grid, widest = self.index, self.grid, widest_complex(self.index)
        if len(index.codes) <= _MOST_WITHOUT_WINDOWS:
            return np.asarray(best_complexes(index, goal, seeds, widest, self.maxstar, grid))
        complexes = np.zeros((len(seeds), 1 + widest.size), np.int32)
        for place in range(grid.rank, len(seeds), grid.size):
            ranges, loss = windows.best_complex(index, goal, seeds[place], self.maxstar)
            complexes[place] = np.append(loss, ranges)
        star_sum(grid, complexes)
        return complexes[np.argsort(complexes[:, 0], kind="stable")[:3], 1:].reshape(
            -1, *widest.shape
        )

    def _length(self, goal: Goal, rules: list[Rule]) -> float:
        covered = union(rules, goal.positives)
        if goal.noise == 0 and size(goal.positives & ~covered):
            return math.inf  # it was abandoned
        return sum(rule.bits for rule in rules) + _exception_bits(goal, covered) / self.copies


def union(rules: list[Rule], like: np.ndarray) -> np.ndarray:
    covered = np.zeros_like(like)
    for rule in rules:
        covered |= rule.covers
    return covered


def _exception_bits(goal: Goal, covered: np.ndarray) -> float:
    right, wrong = size(covered & goal.positives), size(covered & goal.negatives)
    missed, left = size(goal.positives) - right, size(goal.negatives) - wrong
    return _bits_to_pick(wrong, right + wrong) + _bits_to_pick(missed, missed + left)


def _without_redundant(rules: list[Rule], positives: np.ndarray) -> list[Rule]:
    """Drops, last first, each rule whose positive examples other rules cover."""
    # Line p has the positives that the rules before p leave uncovered.
    left = np.empty((len(rules) + 1, len(positives)), np.uint64)
    left[0] = positives
    for place, rule in enumerate(rules):
        np.bitwise_and(left[place], ~rule.covers, out=left[place + 1])
    later, kept = np.zeros_like(positives), []
    for place in reversed(range(len(rules))):
        if size(rules[place].covers & left[place] & ~later):
            kept.append(rules[place])
            later |= rules[place].covers
    return kept[::-1]
