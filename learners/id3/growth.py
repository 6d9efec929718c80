"""Growing a tree level by level on the grid.

With examples over the grid, a level's counts are summed in one table. Once the nodes are small,
each goes to one rank with all its examples. With features over the grid, every rank sees every
example and counts its own columns. In all cases one rank speaks for each node, and the level's
decisions are summed, so every rank holds the same tree.
"""

import numpy as np

from m3mpi.learners.core.grid import Grid, checkpoint_due, keep, star_sum
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.id3.chooser import Chooser
from m3mpi.learners.id3.levels import (
    Counts,
    Examples,
    count_level,
    decide_slots,
    descend,
    pack,
    renumbered,
)
from m3mpi.learners.id3.tree import BRANCHES, FIELDS, FIRST_CHILD, MAJORITY, RIGHT, ROWS, VALUE

_DEAL = 256  # examples are dealt in runs, so that data sorted by label spreads evenly


class Growth:
    def __init__(
        self, codes: np.ndarray, chooser: Chooser, totals: np.ndarray, table_bytes: int, grid: Grid
    ) -> None:
        """`totals` are the rows of each class."""
        self.codes, self.chooser, self.totals, self.grid = codes, chooser, totals, grid
        self.shape = len(totals), len(chooser.kinds)
        self.cells = max(1, len(totals) * len(chooser.kinds))
        self.most_slots = table_bytes // (4 * self.cells)
        self.shared = grid.size > 1 and chooser.columns_grid.size == 1
        self.above = self._no_counts(1)

    def grow(self, chosen: np.ndarray, sides: np.ndarray, max_depth: int) -> tuple[np.ndarray, int]:
        """The nodes, and the number of levels."""
        turn = (self.grid.rank, self.grid.size) if self.shared else (0, 1)
        firsts = np.arange(turn[0] * _DEAL, len(chosen), turn[1] * _DEAL)
        home, spare = np.empty((2, len(chosen)), np.int64)  # examples go to and fro between these
        examples = pack(chosen, sides, firsts, _DEAL, home)
        nodes = np.zeros((1, FIELDS), np.int32)
        nodes[0, [ROWS, MAJORITY, RIGHT]] = len(sides), self.totals.argmax(), self.totals.max()
        if len(self.grid.progress):
            nodes = self.grid.progress.reshape(-1, FIELDS).astype(np.int32)
        room, first, end, families, depth = nodes, 0, 1, np.array([0, 1]), 0
        while first < end and depth < max_depth:
            if end == len(nodes):
                level = nodes[first:end]
                # So few strays can be no leaf's majority, so pruning would undo any split.
                strays = self.chooser.policy.min_rows // 2 if self.chooser.policy.needs_gain else 0
                mixed = level[:, ROWS] - level[:, RIGHT] > strays
                unsettled = mixed & (level[:, ROWS] >= 2 * self.chooser.policy.min_rows)
                if self.shared and self._small(level[unsettled, ROWS]):
                    examples = self._hand_over(examples, level[:, ROWS] * unsettled, home, spare)
                self.grid.done[0] = 1 - level[unsettled, ROWS].sum() / len(sides)
                children = self._decide(examples, families, level, unsettled, end)
                if end + len(children) > len(room):
                    room = np.empty((2 * (end + len(children)), FIELDS), np.int32)
                    room[:end] = nodes
                nodes = room[: end + len(children)]
                nodes[end:] = children
                if checkpoint_due(self.grid):
                    keep(self.grid, nodes.astype(np.int64).ravel())
            else:
                self.above = self._no_counts(end - first)  # a saved level is only replayed
            families = offsets_of(nodes[first:end, BRANCHES])
            examples = descend(self.codes, examples, nodes, first, families[-1], spare)
            home, spare = spare, home
            first, end, depth = end, end + families[-1], depth + 1
        return nodes, depth

    def _no_counts(self, nodes: int) -> Counts:
        return Counts(np.full(nodes, -1), np.empty((0, *self.shape), np.int32))

    def _small(self, sizes: np.ndarray) -> bool:
        if len(sizes) > self.most_slots or len(sizes) == 0:
            return True
        table_outweighs_rows = len(sizes) * self.cells > sizes.sum() * self.codes.shape[1]
        return bool(table_outweighs_rows or 8 * self.grid.size * int(sizes.max()) < sizes.sum())

    def _hand_over(
        self, examples: Examples, sizes: np.ndarray, home: np.ndarray, spare: np.ndarray
    ) -> Examples:
        """Gives each node of some size, with all its examples, to the least loaded rank."""
        rank, ranks = self.grid.rank, self.grid.size
        held = np.zeros((ranks, len(sizes)), np.int64)
        held[rank] = np.diff(examples.bounds) * (sizes > 0)
        star_sum(self.grid, held)
        starts, everyone = offsets_of(sizes)[:-1], spare[: sizes.sum()]
        everyone[:] = 0
        targets, loads = starts + held[:rank].sum(axis=0), np.zeros(ranks, np.int64)
        for node in np.flatnonzero(held[rank]):
            source = examples.packed[examples.bounds[node] : examples.bounds[node + 1]]
            everyone[targets[node] : targets[node] + len(source)] = source
        star_sum(self.grid, everyone)
        mine = np.zeros(len(sizes), np.int64)
        for node in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
            owner = loads.argmin()
            loads[owner] += sizes[node]
            mine[node] = sizes[node] * (owner == rank)
        self.shared, self.above = False, self._no_counts(len(self.above.slots))
        runs = [everyone[starts[node] : starts[node] + mine[node]] for node in np.flatnonzero(mine)]
        packed = np.concatenate([home[:0], *runs], out=home[: mine.sum()])
        # In a copy of its own, each node's rows lie together, and on large pages.
        self.codes = renumbered(
            self.codes, packed, np.empty((len(packed), self.codes.shape[1]), self.codes.dtype)
        )
        return Examples(packed, offsets_of(mine))

    def _decide(
        self,
        examples: Examples,
        families: np.ndarray,
        level: np.ndarray,
        unsettled: np.ndarray,
        next_first: int,
    ) -> np.ndarray:
        """Writes the level's tests, and returns the nodes of the next level."""
        chooser, sizes = self.chooser, level[:, ROWS].astype(np.int64)
        wanted = unsettled if self.shared else unsettled & (np.diff(examples.bounds) > 0)
        if self.shared:
            slotted = np.flatnonzero(wanted)
        elif chooser.columns_grid.size == 1:
            # A kept table spares the next level some counting, which is cheaper with few codes.
            least_cells = (16 if chooser.tallies.codes else 4) * self.cells
            worth_keeping = wanted & (sizes * self.codes.shape[1] > least_cells)
            slotted = np.flatnonzero(worth_keeping)[: self.most_slots]
        else:
            slotted = np.empty(0, np.int64)  # all ranks must decide the nodes in one order
        slots = np.full(len(level), -1)
        slots[slotted] = np.arange(len(slotted))
        counts = Counts(slots, np.empty((len(slotted), *self.shape), np.int32))
        branches = np.where(chooser.ordered, 2, np.diff(chooser.offsets))[
            chooser.low : chooser.high
        ]
        room = np.minimum(sizes[wanted], branches.max(initial=0)).sum() + 1
        written, starts = np.empty((room, FIELDS), np.int32), np.zeros(len(level), np.int64)

        used = count_level(
            self.codes,
            examples,
            families,
            level,
            wanted,
            counts,
            self.above,
            chooser,
            np.zeros(self.shape, np.int32),
            written,
            starts,
        )
        self.above = counts
        if self.shared:
            counts = Counts(slots, counts.table.copy())
            star_sum(self.grid, counts.table)
            slotted = slotted[self.grid.rank :: self.grid.size].copy()
        decide_slots(slotted, level, counts, chooser, written, starts, used)

        spoken, tests = level[:, BRANCHES].copy(), level[:, :VALUE].copy()
        star_sum(self.grid, tests)
        offsets = offsets_of(tests[:, BRANCHES])
        tests[:, FIRST_CHILD] = (next_first + offsets[:-1]) * (tests[:, BRANCHES] > 0)
        level[:, :VALUE] = tests
        children = np.zeros((offsets[-1], FIELDS), np.int32)
        children[places_of(offsets[:-1], spoken)] = written[places_of(starts, spoken)]
        star_sum(self.grid, children)
        return children
