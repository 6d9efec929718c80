"""A weight for each encoded column, by how much it tells about the class.

Small trees find the numbers that matter. They see a category only an indicator at a time, and
most indicators are too rare to split on, so each categorical feature is also judged as a whole.
"""

import numpy as np

from m3mpi.encoding import evidence
from m3mpi.encoding.encoding import Encoding
from m3mpi.encoding.kernels import trees
from m3mpi.encoding.sample import draws
from m3mpi.io.table import dense
from m3mpi.learners.core.columns import ColumnWeights
from m3mpi.learners.core.moments import mean_distance, total_variance
from m3mpi.learners.core.rows import Rows

_MOST_JUDGED_SPARSE = 256  # columns; the others are too rare for a small tree to split on
_LEAST_WEIGHT = 0.03  # of the largest, below which a column is dropped
_ROWS_TO_JUDGE = 12  # With so few, all columns weigh alike. That floor sinks as the rows grow.
_FEW_INDICATORS = 6  # Trees find what a feature with so few does together with other columns.
_INDICATOR_SHARE = 0.15  # of its feature's gain, since two rows differ in two whole indicators
_TELLING_WEIGHT = 0.4  # the least for a feature of very many categories that tells the class
_COUNTED_ROWS = 3000
gains = trees.gains


def rows_for_weights(encoding: Encoding, rows: int) -> int:
    """How many of a table's rows the trees look at."""
    width = _MOST_JUDGED_SPARSE if encoding.form == "sparse" else encoding.width
    affordable = np.clip((1 << 18) * (1 + rows // 20_000) // width, 1024, 32_768)
    return int(min(max(3000, rows // 8), affordable))


def column_weights(
    rows: Rows,
    labels: np.ndarray,
    weights: np.ndarray,
    encoding: Encoding,
    is_laplace: bool,
    seed: int,
) -> np.ndarray:
    """The root of each column's gain, scaled so that these shuffled rows lie about 1 apart."""
    factors = np.sqrt(_gains(rows, labels, weights, encoding, seed), dtype=np.float32)
    telling = np.concatenate([block.telling_indicators for block in encoding.stages])
    factors = np.maximum(factors, np.float32(_TELLING_WEIGHT) * telling)
    weighed = ColumnWeights.of(factors).applied_to(rows[:1024])
    return np.asarray(
        factors / (mean_distance(weighed) if is_laplace else total_variance(weighed) ** 0.5)
    )


def _gains(
    rows: Rows, labels: np.ndarray, weights: np.ndarray, encoding: Encoding, seed: int
) -> np.ndarray:
    """As shares of the largest, and 0 for the columns that are dropped."""
    judged = np.arange(encoding.width)
    if not isinstance(rows, np.ndarray):
        counts = np.bincount(rows.indices, minlength=encoding.width)
        judged = np.sort(np.argsort(-counts, kind="stable")[:_MOST_JUDGED_SPARSE])
    seen = dense(rows if len(judged) == encoding.width else rows[:, judged])
    drawn, weights = draws(seen.T, weights, _COUNTED_ROWS)
    if len(drawn) > len(labels):
        rows, seen, labels = rows[drawn], seen[drawn], labels[drawn]
    gains = np.zeros(encoding.width)
    gains[judged] = trees.gains(seen, labels, weights, seed)
    proven = _gains_by_categories(rows, labels, weights, encoding, judged)
    gains = np.maximum(gains, proven)
    if not gains.any():
        return gains + 1
    gains = np.maximum(gains / gains.max(), min(1, _ROWS_TO_JUDGE / len(labels)) ** 2)
    return gains * (gains >= _LEAST_WEIGHT**2)


def _gains_by_categories(
    rows: Rows, labels: np.ndarray, weights: np.ndarray, encoding: Encoding, judged: np.ndarray
) -> np.ndarray:
    """For the indicators of each feature that tells the class, and for its best partner."""
    gains, sources = np.zeros(encoding.width), encoding.source_columns
    is_indicator = np.isin(sources, list(encoding.schema.categories))
    if not is_indicator.any():
        return gains
    indicators, numeric = np.flatnonzero(is_indicator), judged[~is_indicator[judged]]
    features = np.unique(sources[indicators], return_inverse=True)[1]
    members = [indicators[features == feature] for feature in range(features.max() + 1)]
    places, hot = (rows[:, indicators] != 0).nonzero()
    lines = np.zeros((len(members), len(labels)), np.int64)
    lines[features[hot], places] = hot + 1
    sides = evidence.partners(dense(rows[:, numeric]).T, lines)
    for line, columns in zip(lines, members, strict=True):
        tried = sides if len(columns) > _FEW_INDICATORS else sides[:0]
        shares = evidence.of(line, tried, labels, weights)
        gains[columns] = np.maximum(gains[columns], _INDICATOR_SHARE * shares.best)
        if shares.best > shares.alone:
            partner, gain = int(shares.paired.argmax()), shares.best - shares.alone
            if partner >= len(numeric):
                columns, gain = members[partner - len(numeric)], _INDICATOR_SHARE * gain
            else:
                columns = numeric[partner]
            gains[columns] = np.maximum(gains[columns], gain)
    return gains
