"""A learner without weights of its own is given each row as often as it weighs."""

import numpy as np

_MOST_COPIES = 4  # of the average row
_AFFORDABLE_ROWS = 1 << 16  # Counts are taken at their word up to so many rows in all.


def copy_weight(weights: np.ndarray, factors: np.ndarray, are_counts: bool) -> float:
    """What one copy weighs in a module, whose rows' weights include its subsets' factors.

    The lightest row, or one draw of it, occurs once, unless the rows would then be too many.
    """
    lightest = factors.min() if are_counts else weights.min()
    most_rows = max(_MOST_COPIES * len(weights), _AFFORDABLE_ROWS * are_counts)
    return float(max(lightest, weights.sum() / most_rows))
