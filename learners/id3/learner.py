"""The `id3` learner. A module is its class count, followed by the table of `tree`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from m3mpi.learners.core.grid import Grid, alone
from m3mpi.learners.id3 import tree
from m3mpi.learners.id3.chooser import Policy, new_chooser
from m3mpi.learners.id3.growth import Growth
from m3mpi.learners.protocol import Condition, Count, Needs, Problem, Statement, Symbolic

_LAST_CODE = 2**16


def unpack(module: np.ndarray) -> tuple[int, np.ndarray]:
    return int(module[0]), module[1:].view(np.int32).reshape(-1, tree.FIELDS)


def node_scores(nodes: np.ndarray, classes: int) -> np.ndarray:
    """Each node's majority gets its smoothed share. The other classes split the rest."""
    top = (nodes[:, tree.RIGHT] + 1 / classes + 1e-6) / (nodes[:, tree.ROWS] + 1)
    scores = np.repeat(((1 - top) / (classes - 1))[:, None], classes, axis=1)
    scores[np.arange(len(nodes)), nodes[:, tree.MAJORITY]] = top
    return scores


class Id3(Symbolic, frozen=True, kw_only=True):
    criterion: Literal["gain_ratio", "gain"] = "gain_ratio"
    prune: bool = True
    confidence: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.25
    min_rows: Count = 2
    max_depth: Count = 1000
    layout: Literal["auto", "examples", "features"] = "auto"
    table_mb: Annotated[int, msgspec.Meta(ge=0, le=65_536)] = 16

    is_compiled = True
    speed_options = ("layout", "table_mb")
    precedence = (
        "Follow the branches that fit the row. A missing value takes the branch with the most "
        "rows, and of equals the first. Where no branch fits, the class on the line above answers."
    )
    scoring = "The answering class scores (its rows + 1/2) / (rows + 1), and the other the rest."

    def needs(self, rows: Any, width: float) -> Needs:
        seconds = 1e-3 + rows * np.log2(rows + 1) * (width + 10) * 5e-10
        work = (70 + width / 2) * rows + np.minimum(3 * self.table_mb * 2**20, rows * width)
        return Needs(seconds, rows // 2 + 10, work, rows * width // 2_000_000, sums=300)

    def fit_one(
        self, problem: Problem, chosen: np.ndarray, sides: np.ndarray, seed: int, grid: Grid
    ) -> tuple[np.ndarray, int, bool]:
        width, classes = len(problem.levels), int(sides[-1]) + 1
        totals = np.diff(np.searchsorted(sides, np.arange(classes + 1, dtype=sides.dtype)))
        wide = width >= 64 * grid.size and problem.levels.sum() * classes * 20 > len(chosen) * width
        by_features = self.layout == "features" or (self.layout == "auto" and wide)
        # Without this cap, a tiny class could get no leaf.
        min_rows = min(round(self.min_rows * problem.copies), int(totals.min()))
        policy = Policy(self.criterion == "gain_ratio", self.prune, min_rows)
        columns_grid = grid if by_features else alone()
        chooser = new_chooser(len(chosen), problem.levels, problem.ordered, policy, columns_grid)
        growth = Growth(problem.rows, chooser, totals, self.table_mb * 2**20, grid)
        nodes, depth = growth.grow(chosen, sides, self.max_depth)
        if self.prune and grid.rank == 0:  # whose result alone counts
            nodes = tree.pruned(nodes, self.confidence, problem.copies)
        return np.append(np.int32(classes), nodes), depth, True

    def class_scores(self, module: np.ndarray, rows: np.ndarray) -> np.ndarray:
        classes, nodes = unpack(module)
        return node_scores(nodes[tree.route(nodes, rows)], classes)

    def deciding(self, module: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return tree.route(unpack(module)[1], rows), np.zeros(len(rows), np.int64)

    def otherwise(self, module: np.ndarray, labels: Sequence[str]) -> str:
        return f"Above the first test, the class is {labels[unpack(module)[1][0, tree.MAJORITY]]}."

    def statements(self, module: np.ndarray) -> Iterator[Statement]:
        nodes = unpack(module)[1].tolist()
        pending: list[tuple[int, int, list[Condition]]] = [(0, -1, [])]
        while pending:
            index, depth, conditions = pending.pop()
            column, cut, branches, _, first, _, rows, majority, right = nodes[index]
            if conditions or not branches:
                counts = rows, rows - right
                yield Statement(max(depth, 0), conditions, majority, *counts, index, not branches)
            for child in reversed(range(first, first + branches)):
                halves = range(1, cut + 1), range(cut + 1, _LAST_CODE)
                codes = halves[child - first] if cut else [nodes[child][tree.VALUE]]
                pending.append((child, depth + 1, [Condition(column, codes)]))
