"""The perceptron for large modules: replicas that each learn from their own rows.

In a round, every replica starts from the shared weights and follows the one-by-one rule for a
while. One sum then adds up their changes (McDonald, Hall and Mann, 2010). Applying that sum at once
would overshoot, since the replicas correct the same faults, and applying its mean would waste most
of it. So each round applies one replica's share of all that is pending (Chen and Huo, 2016).

The replicas are the grid's virtual processors. All is in integers, so it does not matter which
ranks carry them.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import record
from m3mpi.learners.core.grid import Grid, checkpoint_due, keep, share, star_sum
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import aligned
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.system import borrowed, draw, nanoseconds, permutation, uniform
from m3mpi.learners.perceptron import rule
from m3mpi.learners.perceptron.nodes import GROUP, Nodes, Weights, own_nodes
from m3mpi.learners.protocol import Fitted

# In each of the first epochs, unless the replicas are more. Later epochs have ever fewer.
_EARLY_ROUNDS = 32
# Places among the values that follow the weights' changes in a round's sum.
_THRESHOLD_STEPS, _MISTAKES, _MOVED, _TALLIES = range(4)


class _Replicas(NamedTuple):
    """Those that this rank carries. They take turns at one copy of the weights and counters."""

    nodes: Nodes
    examples: rule.Examples
    starts: np.ndarray  # of each one's examples
    weights: Weights
    counters: np.ndarray
    alone: Grid


def rounds_in(epochs: np.ndarray) -> np.ndarray:
    """Roughly, and in all."""
    early = np.minimum(epochs, rule.FIRST_REVIEW)
    return np.asarray(_EARLY_ROUNDS * early * (1 + np.log(epochs / early)) + epochs)


@kernel
def fit_module(
    nodes: Nodes,
    span: np.ndarray,
    seed: int,
    count: int,
    settings: rule.Settings,
    grid: Grid,
    alone: Grid,
    fitted: Fitted,
    module: int,
) -> None:
    """Fits one module of a batch with so many replicas."""
    began, size = nanoseconds(), (nodes.rows.width + GROUP - 1) // GROUP * GROUP
    # The state is that of the plain rule, and then the pending changes, the threshold's last.
    state = np.zeros(3 * size + rule.COUNTERS + 1, np.int64)
    shared, pending = state[: -size - 1], state[-size - 1 :]
    counters, changes = shared[2 * size :], np.empty(size + _TALLIES, np.int64)
    wide, narrow = aligned(2 * size).view(np.int64), aligned(size).view(np.int32)
    weights = Weights(0, size, wide, state[:0], narrow)
    counters[rule.THRESHOLD] = settings.threshold
    rule.set_steps(nodes, _sample(span, seed), span, settings.has_margin, weights, counters, alone)
    copy_values(grid.progress, state)
    examples, starts = _deal(span, seed, count, grid)
    nodes = own_nodes(nodes, examples.rows, weights)
    replicas = _Replicas(nodes, examples, starts, weights, counters.copy(), alone)
    converged, longest = False, (span[1] + span[3] + count - 1) // count
    early = max(_EARLY_ROUNDS, count) * rule.FIRST_REVIEW
    while not converged and rule.goes_on(counters, settings):
        rounds = -(-early // max(counters[rule.EPOCH], rule.FIRST_REVIEW))
        turn, was_settled, moved = -(-longest // rounds), not pending.any(), False
        for first in range(0, longest, turn):
            _take_turns(replicas, first, turn, shared, changes)
            star_sum(grid, changes)
            _apply(changes, count, pending, shared)
            counters[rule.MOMENT] += min(turn, longest - first)
            moved |= changes[size + _MOVED] > 0
        if not moved:  # The weights stand still for an epoch, to see whether they fit every row.
            converged, pending[:] = was_settled, 0
        counters[rule.EPOCH] += 1
        grid.done[0] = counters[rule.EPOCH] / settings.epochs
        if not converged and checkpoint_due(grid):
            keep(grid, state)
    length = rule.write(shared, converged, nodes, fitted.words, module)
    record(fitted, module, length, counters[rule.EPOCH], converged or settings.stops_early, began)


@inlined
def _row(span: np.ndarray, place: int) -> int:
    return span[0] + place if place < span[1] else span[2] + place - span[1]


@kernel
def _sample(span: np.ndarray, seed: int) -> np.ndarray:
    rows = np.empty(rule.MEASURED_ROWS, np.int64)
    for at in range(len(rows)):
        rows[at] = _row(span, int(uniform(~seed, at) * (span[1] + span[3])))
    return rows


@kernel
def _deal(span: np.ndarray, seed: int, count: int, grid: Grid) -> tuple[rule.Examples, np.ndarray]:
    """The shuffled examples of this rank's replicas, and where those of each start.

    Every `count` neighbouring rows go one to each replica, so all see the same mixture.
    """
    (low, high), total = share(grid, count), span[1] + span[3]
    hands, used = (total + count - 1) // count, 0
    examples, starts = rule.new_examples(hands * (high - low)), np.zeros(high - low + 1, np.int64)
    for replica in range(low, high):
        for hand in permutation(seed + 1 + replica, hands):
            place = hand * count + (replica + np.int64(draw(seed, hand) >> np.uint64(32))) % count
            examples.rows[used] = _row(span, min(place, total - 1))
            examples.signs[used] = 1 if place < span[1] else -1
            used += place < total
        starts[replica - low + 1] = used
    return _some(examples, 0, used), starts


@kernel
def _some(examples: rule.Examples, first: int, end: int) -> rule.Examples:
    rows, signs, lags, were_wrong = examples
    return rule.Examples(rows[first:end], signs[first:end], lags[first:end], were_wrong[first:end])


@kernel
def _take_turns(
    replicas: _Replicas, first: int, turn: int, shared: np.ndarray, changes: np.ndarray
) -> None:
    """Adds up what this rank's replicas learn from so many examples each, from the first on."""
    nodes, examples, starts, weights, counters, alone = borrowed(replicas)
    size, no_overlaps = weights.high, np.empty((0, 0), nodes.products.dtype)
    before, tallies, changes[:] = shared[2 * size :], changes[size:], 0
    for replica in range(len(starts) - 1):
        start = starts[replica] + first
        part = _some(examples, start, min(start + turn, starts[replica + 1]))
        copy_values(before, counters)
        if len(nodes.bits):
            copy_values(shared[:size], weights.narrow)
        else:
            copy_values(shared[:size], weights.now)
        is_still = rule.epoch(nodes, part, 1, no_overlaps, weights, counters, changes[:0], alone)
        if len(nodes.bits):
            _add_difference(weights.narrow, shared, changes)
        else:
            _add_difference(weights.now, shared, changes)
        shift = counters[rule.THRESHOLD] - before[rule.THRESHOLD]
        tallies[_THRESHOLD_STEPS] += shift // counters[rule.STEP]
        tallies[_MISTAKES] += counters[rule.MISTAKES] - before[rule.MISTAKES]
        tallies[_MOVED] += not is_still


@leaf
def _add_difference(after: np.ndarray, before: np.ndarray, changes: np.ndarray) -> None:
    for node in range(len(after)):
        changes[node] += after[node] - before[node]


@leaf
def _apply(changes: np.ndarray, count: int, pending: np.ndarray, shared: np.ndarray) -> None:
    """Shares are rounded away from zero, so that a rare node's one change is not left waiting."""
    size = len(pending) - 1
    lagged, counters = shared[size:], shared[2 * size :]
    moment = counters[rule.MOMENT]
    for node in range(size + 1):
        owed = pending[node] + changes[node]
        step = np.sign(owed) * np.int64(np.ceil(abs(owed) / count))
        pending[node], changes[node] = owed - step, step
    for node in range(size):
        shared[node] += changes[node]
        lagged[node] += changes[node] * moment
    counters[rule.THRESHOLD] += changes[size + _THRESHOLD_STEPS] * counters[rule.STEP]
    counters[rule.LAGGED_THRESHOLD] += changes[size + _THRESHOLD_STEPS] * moment
    counters[rule.MISTAKES] += changes[size + _MISTAKES]
