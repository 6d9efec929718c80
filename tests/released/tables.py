"""The tables that the released files named `mixed` and `sparse` were trained on."""

import numpy as np
import pandas as pd
from scipy import sparse


def mixed():
    """Numbers with gaps, a constant, dates, booleans, and codes that those formats merged."""
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(90) < 0.1, np.nan, labels + random.normal(size=90)),
            "flat": 3.0,
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 9, 90) + 4 * labels, "D"),
            "flag": random.random(90) < 0.2 + 0.3 * labels,
            "code": np.array(["007", "7", "x ", "?", "only"])[
                np.minimum(random.integers(0, 4, 90) + (labels == 2), 4)
            ],
        }
    )
    return frame, np.array(["a", "b", "c"])[labels]


def thin():
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    rows = (random.random((90, 200)) < 0.02) * random.integers(1, 9, (90, 200)) * 1.0
    rows[np.arange(90), labels] = 2
    return sparse.csr_array(rows), labels
