"""A module's rows, and a rank's share of them.

Rows come in blocks of 64, which are dealt to the ranks in turn. A block has the same rows on a
grid of any size, so floats may be added within one. Between blocks only integers are added.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.grid import Grid
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Problem

BLOCK = 64
FOLDS = 5
# Weights count rows. If their mean lies outside this range, it is moved to the nearer end.
_MEAN_WEIGHTS = 1, 1000
_LEAST_WEIGHT = 1e-9
_HELD_OUT = 0.2  # of the draws in a table of counts


class Examples(NamedTuple):
    places: np.ndarray  # in Problem.rows
    weights: np.ndarray  # negative for the negative side
    held_out: np.ndarray
    folds: np.ndarray  # or none, if each forest may draw them

    def side_weights(self, chosen: np.ndarray | np.bool) -> tuple[float, float]:
        sides = self.weights > 0, self.weights < 0
        positive, negative = (self.weights[side & chosen].sum(dtype=float) for side in sides)
        return float(positive), float(-negative)

    def rarer_held_out(self) -> int:
        """The held-out rows of the side that has fewer."""
        positive = np.count_nonzero(self.held_out & (self.weights > 0))
        return int(min(positive, np.count_nonzero(self.held_out) - positive))

    def all_training(self) -> Examples:
        return self._replace(held_out=np.zeros_like(self.held_out))


class Share(NamedTuple):
    """The blocks that train, followed by those that are held out."""

    places: np.ndarray
    weights: np.ndarray  # 0 for the rows that fill a block
    folds: np.ndarray  # from 1 to FOLDS, or 0 if held out
    training: int  # rows


def _divided_counts(counts: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Deals each row's draws as if they were rows: the row, count, fold and role of each part."""
    chances = np.repeat([1 - _HELD_OUT, _HELD_OUT], FOLDS) / FOLDS
    parts = random.multinomial(np.clip(counts, 1, 2.0**53).astype(np.int64), chances)
    rows, kinds = np.nonzero(parts)
    return rows, parts[rows, kinds], (1 + kinds % FOLDS).astype(np.uint8), kinds >= FOLDS


def examples_of(
    problem: Problem, chosen: np.ndarray, sides: np.ndarray, random: np.random.Generator
) -> Examples:
    factors = problem.row_weights[chosen] if len(problem.row_weights) else 1
    held_out = problem.held_out[chosen] if len(problem.held_out) else np.zeros(len(chosen), bool)
    folds = np.empty(0, np.uint8)
    if problem.counts_draws:
        rows, factors, folds, held_out = _divided_counts(problem.row_weights[chosen], random)
        chosen, sides = chosen[rows], sides[rows]
    sizes = np.diff(np.searchsorted(sides, np.arange(3, dtype=sides.dtype)))
    subsets = np.searchsorted(problem.starts, chosen[[0, -1]], side="right") - 1
    weights = np.broadcast_to(problem.weights, len(problem.starts) - 1)[subsets].repeat(sizes)
    weights = np.multiply(weights, factors, dtype=float)
    mean = max(weights.mean(), np.finfo(float).tiny)
    weights *= np.clip(mean, *_MEAN_WEIGHTS) / mean
    signed = np.maximum(weights, _LEAST_WEIGHT, dtype=np.float32)
    signed[sizes[0] :] *= -1
    for side in np.split(held_out, sizes[:1]):
        side &= not side.all()  # Each side must have rows to learn from.
    return Examples(chosen, signed, held_out, folds)


def zero_codes_of(problem: Problem) -> np.ndarray:
    return (
        np.zeros_like(problem.levels)
        if isinstance(problem.rows, np.ndarray)
        else problem.zero_codes
    )


def codes_in(rows: Rows, columns: np.ndarray, zero_codes: np.ndarray) -> np.ndarray:
    """These columns as dense codes. A sparse row holds each code less the column's zero code."""
    if isinstance(rows, np.ndarray):
        return rows.take(columns, axis=1)
    stored = rows[:, columns].tocoo()
    codes = np.tile(zero_codes.astype(np.uint16), (rows.shape[0], 1))
    codes[stored.row, stored.col] = zero_codes[stored.col] + stored.data
    return codes


def _dealt(values: np.ndarray, filling: int, grid: Grid) -> np.ndarray:
    blocks = np.append(values, np.full(-len(values) % BLOCK, filling, values.dtype))
    return blocks.reshape(-1, BLOCK)[grid.rank :: grid.size].ravel()


def share_of(examples: Examples, seed: int, grid: Grid) -> Share:
    parts = ~examples.held_out, examples.held_out
    places = [_dealt(examples.places[part], examples.places[0], grid) for part in parts]
    weights = [_dealt(examples.weights[part], 0, grid) for part in parts]
    if len(examples.folds):
        drawn = examples.folds[parts[0]]
    else:
        drawn = np.random.default_rng(seed).integers(1, FOLDS + 1, parts[0].sum(), np.uint8)
    folds = _dealt(drawn, 1, grid), np.zeros(len(places[1]), np.uint8)
    return Share(
        np.concatenate(places), np.concatenate(weights), np.concatenate(folds), len(places[0])
    )
