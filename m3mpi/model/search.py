"""Finding the class with the largest score, g, without evaluating most modules.

A probe evaluates the modules of one subset, or of one class. It bounds that class's g from
below and, through INV, every other class's from above. Each row probes its likeliest winner
until no other class can beat the best. Rows that want the same probe share one dense block.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.jit import kernel
from m3mpi.model.units import pair_bounds
from m3mpi.partition.plan import Plan

SUBSET_PROBES = 2  # of one class, before all its modules are evaluated
DONE = -1


class Knowledge(NamedTuple):
    """What each row knows so far."""

    upper: np.ndarray  # row, class: no less than g
    lower: np.ndarray  # row, class: no more than g
    probes: np.ndarray  # row, class: how many were made; -1 once g is exact
    pairs: np.ndarray  # row, class: lower bounds on G(class last probed, class)
    last: np.ndarray  # row: that class
    support: np.ndarray  # row, subset: how well it did against the probes; -inf once probed
    winner: np.ndarray
    wanted: np.ndarray  # row: a subset, or the count of subsets plus a class, or DONE


def bytes_per_row(plan: Plan) -> int:
    return 28 * len(plan.classes) + 12 * len(plan.sizes)


def winners(
    plan: Plan, count: int, outputs: Callable[[np.ndarray, np.ndarray], np.ndarray], reject: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and whether its g reaches `reject`. `outputs(rows, modules)` evaluates."""
    subsets, shape = len(plan.sizes), (count, len(plan.classes))
    known = Knowledge(
        np.full(shape, np.inf),
        np.full(shape, -np.inf),
        np.zeros(shape, np.int32),
        np.empty(shape),
        np.full(count, -1),
        np.zeros((count, subsets), np.float32),
        *np.zeros((2, count), np.int64),
    )
    while (waiting := np.flatnonzero(known.wanted != DONE)).size:
        # The most wanted probe goes first, so that the rarer ones gather more rows meanwhile.
        # Whole classes wait longest: fetching their modules costs more than the arithmetic.
        demand = np.bincount(known.wanted[waiting])
        probe = int((demand[:subsets] if demand[:subsets].any() else demand).argmax())
        rows = waiting[known.wanted[waiting] == probe]
        label = plan.subset_class[probe] if probe < subsets else probe - subsets
        earlier, later = plan.class_starts[label : label + 2]
        low, high = (probe, probe + 1) if probe < subsets else (earlier, later)
        probed = np.arange(low, high)
        before = plan.module_of(np.arange(earlier)[:, None], probed)
        after = plan.module_of(probed[:, None], np.arange(later, subsets))
        modules = np.concatenate([before.ravel(), after.ravel()])
        step = max(16, (1 << 23) // len(modules))
        for first in range(0, len(rows), step):
            part = rows[first : first + step]
            by_module = outputs(part, modules)
            bounds = pair_bounds(by_module, plan.class_starts, label, high - low)
            _learn(known, part, by_module, bounds, plan.class_starts, label, low, high, reject)
    return known.winner, known.lower[np.arange(count), known.winner] >= reject


@kernel
def _learn(
    known: Knowledge,
    rows: np.ndarray,
    outputs: np.ndarray,
    bounds: np.ndarray,
    class_starts: np.ndarray,
    label: int,
    low: int,
    high: int,
    reject: float,
) -> None:
    earlier, later = class_starts[label], class_starts[label + 1]
    for place, row in enumerate(rows):
        upper, pairs, least = known.upper[row], known.pairs[row], np.inf
        for other in range(len(upper)):
            before = pairs[other] if known.last[row] == label else -np.inf
            pairs[other] = max(bounds[other, place], before)
            least = min(least, pairs[other])
            if other != label:
                upper[other] = min(upper[other], -pairs[other])
        known.last[row], known.lower[row, label] = label, max(least, known.lower[row, label])
        if high - low == later - earlier:
            known.probes[row, label], upper[label] = -1, least
        else:
            support = known.support[row]
            known.probes[row, label] += 1
            support[low] = -np.inf
            for subset in range(earlier):
                support[subset] += outputs[subset, place]
            for subset in range(later, len(support)):
                support[subset] -= outputs[earlier + subset - later, place]
        _choose_probe(known, row, class_starts, reject)


@kernel
def _choose_probe(known: Knowledge, row: int, class_starts: np.ndarray, reject: float) -> None:
    upper, lower, probes = known.upper[row], known.lower[row], known.probes[row]
    winner = known.winner[row] = _first_largest(lower)
    best, chosen, promise = lower[winner], winner, -np.inf
    settled = best >= reject or upper[winner] < reject
    for other in range(len(upper)):
        rival = upper[other] > best or (upper[other] == best and other < winner)
        settled &= other == winner or not rival
        guess = lower[other] if probes[other] else upper[other]
        if probes[other] >= 0 and (rival or other == winner) and guess >= promise:
            chosen, promise = other, guess
    first, end = class_starts[chosen], class_starts[chosen + 1]
    if settled or probes[chosen] < 0:
        known.wanted[row] = DONE
    elif probes[chosen] < min(SUBSET_PROBES, end - first - 1):
        known.wanted[row] = first + _first_largest(known.support[row, first:end])
    else:
        known.wanted[row] = class_starts[-1] + chosen


@kernel
def _first_largest(values: np.ndarray) -> int:
    best = 0
    for place in range(len(values)):
        best = place if values[place] > values[best] else best
    return best
