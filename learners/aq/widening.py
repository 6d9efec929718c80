"""Generalising a candidate rule: conditions are dropped, or take in further values."""

import numpy as np

from m3mpi.learners.aq.bitsets import Index, covered_by, holds, lowest
from m3mpi.learners.aq.stars import Goal, acceptable
from m3mpi.learners.core.jit import kernel, leaf

NEW, OLD, NEGATIVE = range(3)


@kernel
def widen(index: Index, goal: Goal, rule: np.ndarray) -> None:
    """Widens the rule in place, while it stays acceptable and ranks no lower."""
    # Dropping goes first: a wider selector can make another one indispensable.
    for adding in range(2):
        changed = True
        while changed:
            changed = False
            for column in range(len(index.ordered)):
                allowed = rule[index.offsets[column] : index.offsets[column + 1]]
                if allowed.all():
                    continue
                counts = np.zeros((len(allowed), 3), np.int64)
                _tally(index, goal, covered_by(rule, index, column), column, counts)
                changed |= _widen_selector(goal, allowed, counts, index.ordered[column], adding > 0)


@leaf
def _tally(index: Index, goal: Goal, bits: np.ndarray, column: int, counts: np.ndarray) -> None:
    for word in range(len(bits)):
        rest = bits[word] & (goal.positives[word] | goal.negatives[word])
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
