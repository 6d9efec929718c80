"""Generalising a candidate rule: conditions are dropped, or take in further values."""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.aq.bitsets import Index, holds, lowest, select, selector
from m3mpi.learners.aq.stars import Goal, acceptable
from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import kernel, leaf
from m3mpi.learners.core.runs import copy_values

NEW, OLD, NEGATIVE = range(3)


class _Tallies(NamedTuple):
    counts: np.ndarray  # for each place of a rule, the examples of each kind
    is_current: np.ndarray  # for each column, whether no other has changed since it was counted


@kernel
def widen(index: Index, goal: Goal, rule: np.ndarray, grid: Grid) -> None:
    """Widens the rule in place, while it stays acceptable and ranks no lower.

    Each rank of the grid gives the index and the goal of its part of the examples.
    """
    tallies = _Tallies(np.empty((len(rule), 3), np.int64), np.zeros(len(index.ordered), np.bool_))
    # Dropping goes first: a wider selector can make another one indispensable.
    for adding in range(2):
        while _widen_each(index, goal, rule, adding > 0, tallies, grid):
            pass


@kernel
def _widen_each(
    index: Index, goal: Goal, rule: np.ndarray, adding: bool, tallies: _Tallies, grid: Grid
) -> bool:
    """Judges each selector by the examples that pass the others. Tells whether any changed."""
    columns, count = np.empty(len(index.ordered), np.int64), 0
    for column in range(len(columns)):
        columns[count] = column
        count += not selector(rule, index, column).all()
    # passing[place] are the examples that pass the selectors from that place on.
    passing = np.empty((count + 1, len(goal.positives)), np.uint64)
    for word in range(len(goal.positives)):
        passing[count, word] = goal.positives[word] | goal.negatives[word]
    for place in range(count - 1, 0, -1):
        copy_values(passing[place + 1], passing[place])
        select(passing[place], index, columns[place], selector(rule, index, columns[place]))
    earlier, changed = passing[count].copy(), False
    for place, column in enumerate(columns[:count]):
        allowed = selector(rule, index, column)
        counts = tallies.counts[index.offsets[column] : index.offsets[column + 1]]
        if not tallies.is_current[column]:
            _tally(index, goal, earlier, passing[place + 1], column, counts)
            star_sum(grid, counts)
        if _widen_selector(goal, allowed, counts, index.ordered[column], adding):
            changed, tallies.is_current[:] = True, False
        tallies.is_current[column] = True
        select(earlier, index, column, allowed)
    return changed


@leaf
def _tally(
    index: Index, goal: Goal, one: np.ndarray, other: np.ndarray, column: int, counts: np.ndarray
) -> None:
    """Counts the examples that are in both sets, by their code and their kind."""
    counts[:] = 0
    for word in range(len(one)):
        rest = one[word] & other[word]
        while rest:
            example = 64 * word + lowest(rest)
            kind = holds(goal.negatives, example) + (not holds(goal.uncovered, example))
            counts[index.codes[example, column], kind] += 1
            rest &= rest - np.uint64(1)


@leaf
def _widen_selector(
    goal: Goal, allowed: np.ndarray, counts: np.ndarray, ordered: bool, adding: bool
) -> bool:
    positives = negatives = further_positives = further_negatives = 0
    for code in range(len(allowed)):
        positives += counts[code, NEW] * allowed[code]
        negatives += counts[code, NEGATIVE] * allowed[code]
        further_positives += counts[code, NEW] * (not allowed[code])
        further_negatives += counts[code, NEGATIVE] * (not allowed[code])
    if further_positives >= further_negatives and acceptable(
        goal, positives + further_positives, negatives + further_negatives
    ):
        allowed[:] = True
        return True
    if not adding or (ordered and allowed[0]):
        return False
    changed = False
    # A category joins alone. An interval grows by a run of codes, upwards and then downwards.
    for way in range(2 if ordered else 1):
        new = old = wrong = run = 0
        touching = not ordered
        for step in range(1 if ordered else 0, len(allowed)):
            code = len(allowed) - step if way else step
            if allowed[code] or not ordered:
                new = old = wrong = run = 0
            touching |= allowed[code]
            if allowed[code] or not touching:
                continue
            new, old, run = new + counts[code, NEW], old + counts[code, OLD], run + 1
            wrong += counts[code, NEGATIVE]
            gains = new > wrong or (wrong == 0 and old > 0)
            if gains and acceptable(goal, positives + new, negatives + wrong):
                start = code if way else code - run + 1
                allowed[start : start + run] = True
                positives, negatives, changed = positives + new, negatives + wrong, True
                new = old = wrong = run = 0
    return changed
