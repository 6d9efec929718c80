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
_RARE_ROWS = 30
_MINOR = 0.3  # of the largest gain
_COUNTED_ROWS = 3000  # the most rows that counts are repeated to


def rows_for_weights(encoding: Encoding, rows: int) -> int:
    """How many of a table's rows the trees look at."""
    width = _MOST_JUDGED_SPARSE if encoding.is_sparse else encoding.width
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
    shares = np.zeros(encoding.width)
    shares[judged] = trees.gains(seen, labels, weights, seed)
    if encoding.schema.categories:
        overlooked = _overlooked(rows, labels, weights, encoding, judged, shares.max())
        shares = np.maximum(shares, overlooked)
    if not shares.any():
        return shares + 1
    shares = np.maximum(shares / shares.max(), min(1, _ROWS_TO_JUDGE / len(labels)) ** 2)
    return shares * (shares >= _LEAST_WEIGHT**2)


def _overlooked(
    rows: Rows,
    labels: np.ndarray,
    weights: np.ndarray,
    encoding: Encoding,
    judged: np.ndarray,
    top_gain: float,
) -> np.ndarray:
    """Gains for the indicators of each feature that tells the class, and for its best partner.

    Those of a minor feature get one only if they are too rare for the trees.
    """
    shares, sources = np.zeros(encoding.width), encoding.source_columns
    features = np.array(sorted(encoding.schema.categories))
    is_indicator = np.isin(sources, features)
    places, columns = np.nonzero(rows != 0) if isinstance(rows, np.ndarray) else rows.nonzero()
    is_rare = np.bincount(columns, minlength=encoding.width) < _RARE_ROWS
    places, columns = places[is_indicator[columns]], columns[is_indicator[columns]]
    lines = np.zeros((len(features), len(labels)), np.int64)
    lines[features.searchsorted(sources[columns]), places] = columns + 1
    numeric = judged[~is_indicator[judged]]
    sides = evidence.partners(dense(rows[:, numeric]).T, lines)
    partners = np.append(sources[numeric], features)
    for feature, line in zip(features, lines, strict=True):
        members = sources == feature
        has_many = members.sum() > _FEW_INDICATORS
        if not (has_many or is_rare[members].any()):
            continue
        explained = evidence.of(line, sides if has_many else sides[:0], labels, weights)
        if explained.best < _MINOR * top_gain:
            members &= is_rare
        shares[members] = np.maximum(shares[members], _INDICATOR_SHARE * explained.best)
        if gain := explained.best - explained.alone:
            members = sources == partners[explained.paired.argmax()]
            gain *= _INDICATOR_SHARE if is_indicator[members].any() else 1
            shares[members] = np.maximum(shares[members], gain * (gain >= _MINOR * top_gain))
    return shares
