"""Checking the estimator's arguments as scikit-learn does, and giving labels back their type."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.memory import from_memory, is_frame, is_missing
from m3mpi.io.table import Expectation, Table
from m3mpi.model.network import Network


def as_labels(given: Any) -> np.ndarray:
    if given is None:
        raise InputError("M3Classifier requires y to be passed, but the target y is None")
    if hasattr(getattr(given, "dtype", None), "numpy_dtype") and not given.isna().any():
        given = given.to_numpy(given.dtype.numpy_dtype if given.dtype.kind in "biuf" else object)
    is_plain = type(given) is np.ndarray and given.ndim == 1
    labels: np.ndarray = given if is_plain else column_or_1d(given, warn=True)
    if labels.dtype.kind == "O":  # Categorical columns arrive as objects.
        types = set(map(type, labels))
        if types != {str}:
            _refuse_odd_labels(labels, is_mixed=len(types) > 1 and str in types)
        labels = np.array(labels.tolist()) if types <= {bool, np.bool_} else labels
    if labels.dtype.kind not in "biuUSMm" and not isinstance(next(iter(labels), ""), str):
        check_classification_targets(labels)
    return labels


def _refuse_odd_labels(labels: np.ndarray, is_mixed: bool) -> None:
    for row, label in enumerate(labels, 1):
        if is_missing(label):
            raise InputError(f"y, row {row}: {label!r} is missing")
    for row, label in enumerate(labels if is_mixed else (), 1):
        if type(label) is not type(labels[0]):
            raise InputError(f"y, row {row}: {label!r} is not of the other labels' type")


def as_table(
    rows: Any, labels: np.ndarray | None, expected: Expectation, weights: Any = None
) -> Table:
    if isinstance(rows, (list, tuple)) and np.asarray(rows).dtype.kind == "U":
        rows = np.array(rows, object)  # Each cell keeps its own type.
    is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2 and not isinstance(rows, np.matrix)
    if not (is_matrix and rows.size and rows.dtype.kind != "c") and not is_frame(rows):
        rows = check_array(rows, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    table = from_memory(rows, labels, "X", expected)
    if len(table) == 0 or table.width == 0:
        raise InputError(f"X has no {'columns' if len(table) else 'rows'}")
    if labels is not None and len(labels) != len(table):
        raise InputError(
            f"X and y have inconsistent numbers of rows: {len(table)} and {len(labels)}"
        )
    if weights is None:
        return table
    weights = np.asarray(weights, np.float64)
    if weights.shape not in ((), (len(table),)):
        raise InputError(
            f"sample_weight has the shape {weights.shape}, and X has {len(table)} rows"
        )
    return replace(table, weights=np.broadcast_to(weights, len(table)))


def as_plain(value: Any) -> Any:
    """A parameter as a job file would hold it."""
    if isinstance(value, dict):
        return {str(key): as_plain(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple, range)):
        return list(map(as_plain, value))
    if isinstance(value, np.random.RandomState):
        return int(value.randint(2**31))
    return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value


def typed_labels(network: Network, dtype: np.dtype[Any] | None = None) -> np.ndarray:
    """The network's labels, in the caller's type if that is known."""
    labels = network.typed_labels
    if dtype is not None and dtype.kind == "m":
        labels = np.array(
            [round(cells.parse(key)[1] * 1e6) for key in network.plan.classes], "m8[us]"
        )
    return labels if dtype is None or dtype.kind in "US" else labels.astype(dtype)
