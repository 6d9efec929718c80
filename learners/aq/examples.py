"""A module's examples on a grid. Every rank can read them all, and counts in a part of its own."""

import numpy as np

from m3mpi.learners.aq.bitsets import as_bits, index_of
from m3mpi.learners.aq.stars import Goal
from m3mpi.learners.core.grid import Grid, star_sum
from m3mpi.learners.core.jit import kernel
from m3mpi.learners.core.system import draw


class Examples:
    """The ranks take the words of a set in turn, so that each has as much of every class."""

    def __init__(
        self, codes: np.ndarray, levels: np.ndarray, ordered: np.ndarray, grid: Grid
    ) -> None:
        self.grid, self._words = grid, slice(grid.rank, None, grid.size)
        self._rows: slice | np.ndarray = slice(None)
        if grid.size == 1:
            self.index = self.part = index_of(codes, levels, ordered)
            return
        firsts = np.arange(0, len(codes), 64)
        rows = np.add.outer(firsts[self._words], np.arange(64))
        self._rows = rows[rows < len(codes)]
        self.part = index_of(codes.take(self._rows, axis=0), levels, ordered)
        below = np.zeros((len(self.part.below), len(firsts)), np.uint64)
        below[:, self._words] = self.part.below
        star_sum(grid, below)
        self.index = self.part._replace(codes=codes, below=below)

    def part_of(self, goal: Goal) -> Goal:
        sets = goal.uncovered, goal.positives, goal.negatives
        uncovered, positives, negatives = (np.ascontiguousarray(s[self._words]) for s in sets)
        return Goal(uncovered, positives, negatives, goal.noise)

    def outvoted(self, sides: np.ndarray) -> np.ndarray:
        """The set of examples that equal others but lose the vote on their class."""
        names = np.zeros(len(sides), np.uint64)
        names[self._rows] = _names(self.part.codes)
        star_sum(self.grid, names)
        # Equal examples have one name, so they vote on the same rank.
        votes_here = (names >> 32) * self.grid.size >> 32 == self.grid.rank
        voters, has_lost = np.flatnonzero(votes_here), np.zeros(len(sides), bool)
        has_lost[voters] = _losers(names[voters], sides[voters])
        losers = as_bits(has_lost)
        star_sum(self.grid, losers)
        return losers


@kernel
def _names(codes: np.ndarray) -> np.ndarray:
    names = np.empty(len(codes), np.uint64)
    for row in range(len(codes)):
        name = np.uint64(0)
        for column in range(codes.shape[1]):
            name += draw(column, np.int64(codes[row, column]))
        names[row] = name
    return names


def _losers(names: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Marks those whose class is not the commonest for their name. Ties go to the first class."""
    ranked = np.sort(names)
    if np.all(ranked[1:] != ranked[:-1]):
        return np.zeros(len(names), bool)
    classes, groups = int(sides[-1]) + 1, np.unique(names, return_inverse=True)[1]
    ballots, votes = np.unique(groups * classes + sides, return_counts=True)
    ballots = ballots[np.lexsort((-votes, ballots // classes))]
    winners = ballots[np.unique(ballots // classes, return_index=True)[1]] % classes
    return np.asarray(winners[groups] != sides)
