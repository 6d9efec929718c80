"""The value of each category's one-hot indicator. It is 1 in a column with few categories.

A column with very many sets nearly all rows apart from one another, and lets a learner memorise
them, so it weighs only as much as it is seen to tell about the class.
"""

import numpy as np

from m3mpi.dataset.summary import Tally

_FEW, MANY = 24, 64
# Categories with so many rows each are no easier to memorise than a few.
_AMPLE_ROWS = 1000
_ROWS_TO_JUDGE = range(5, 200)  # for each of a middling number of categories
_EVIDENCE = 3.0  # standard errors
_TELLING = 0.25  # A column that explains this share of the classes' variance has full weight.
_MARKED_SHARE, _MARKED_ROWS = 0.1, 5


def weights(tally: Tally, slots: int) -> np.ndarray:
    """The weight of a missing value and of each category: 0 if no training row has it."""
    rows = np.bincount(tally.slots, tally.counts, slots)
    present, weight = np.count_nonzero(rows), 1.0
    if present > MANY and rows.sum() < _AMPLE_ROWS * present:
        weight = _weight_by_evidence(tally, rows)
    elif present > _FEW and int(rows.sum() // present) in _ROWS_TO_JUDGE:
        weight = float(_weight_by_evidence(tally, rows) > 0)  # 0 and 1 are multiplied as bits.
    return (rows > 0) * weight


def _weight_by_evidence(tally: Tally, rows: np.ndarray) -> float:
    """Compares how often two rows of one category share their class with how often any two do."""
    counts, of_class = tally.counts.astype(np.float64), np.bincount(tally.classes, tally.counts)
    total, partners = rows.sum(), np.maximum(rows - 1, 1)
    repeated = rows[rows > 1]
    chance = (of_class * (of_class - 1)).sum() / (total * (total - 1))
    if len(repeated) == 0 or chance == 1:
        return 0.0
    agreeing = (counts * (counts - 1) / partners[tally.slots]).sum()
    # Rows whose category stands alone agree with nothing, so they are left out of the comparison.
    paired = np.bincount(tally.classes, counts * (rows[tally.slots] > 1)) / repeated.sum()
    excess = agreeing - (paired**2).sum() * repeated.sum()
    shares = of_class / total
    variance = chance + chance**2 - 2 * (shares**3).sum()
    error = np.sqrt(2 * max(variance, 1e-12) * (repeated / (repeated - 1)).sum())
    explained = excess / total / (1 - chance)
    return float(min(1.0, explained / _TELLING) ** 0.5) if excess > _EVIDENCE * error else 0.0


def further_weights(tally: Tally, slots: int, earlier: np.ndarray) -> np.ndarray:
    """For the values of a further table that weigh nothing so far.

    In a column of very many they weigh as the others do, unless they mark a class.
    """
    rows, of_class = (
        np.bincount(tally.slots, tally.counts, slots),
        np.bincount(tally.classes, tally.counts),
    )
    is_full = len(earlier) <= _FEW + 1 and slots <= MANY + 1
    found = np.where(rows > 0, 1.0 if is_full else np.median(earlier) if len(earlier) else 0.0, 0.0)
    # A class is marked by one category that many of its rows have, or by new ones that recur.
    is_common = tally.counts >= np.maximum(_MARKED_SHARE * of_class, _MARKED_ROWS)[tally.classes]
    recurs = (tally.slots >= len(earlier)) & (tally.counts >= 3)
    recurs &= (2 * np.bincount(tally.classes, tally.counts * recurs) > of_class)[tally.classes]
    found[tally.slots[is_common | recurs]] = 1.0
    if len(earlier) <= _FEW + 1:
        found[1 : len(earlier)] = 0.0  # The earlier rows had these too, and no indicator of them.
    found[np.flatnonzero(earlier)] = 0.0
    found[0] *= len(earlier) > 0  # Earlier rows lack a new column, and have no indicator of that.
    return found
