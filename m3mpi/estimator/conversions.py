"""Between the estimator's Python values and m3mpi's tables, options and labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from m3mpi.config.options import Data
from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.arrays import from_memory
from m3mpi.io.table import Table
from m3mpi.network.network import LabelType, Network

_LABEL_TYPES: dict[str, LabelType] = {"b": "bool", "i": "int", "u": "int", "f": "float"}
_READERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "int": int,
    "float": float,
    "bool": "True".__eq__,
}


def as_labels(rows: Any, given: Any) -> np.ndarray:
    if given is None:
        raise InputError("M3Classifier requires y to be passed, but the target y is None")
    labels: np.ndarray = column_or_1d(given, warn=True)
    check_consistent_length(rows, labels)
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return labels


def as_table(rows: Any, labels: np.ndarray | None = None) -> Table:
    plain = type(rows) is np.ndarray and rows.ndim == 2 and rows.size and rows.dtype.kind in "biuf"
    if not plain and not (hasattr(rows, "iloc") and rows.ndim == 2 and rows.size):
        rows = check_array(rows, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    table = from_memory(rows, labels)
    spelt: dict[str, str] = {}
    for label in table.labels.cells if table.labels else ():
        if cells.tidy(first := spelt.setdefault(cells.key(label), label)) != cells.tidy(label):
            raise InputError(
                f"the labels {first!r} and {label!r} are one number; rename one of them"
            )
    return table


def sparing_labels(options: Data, table: Table) -> Data:
    """Without those words for a missing value that the caller uses as labels."""
    labels = cells.markers(table.labels.cells if table.labels else [])
    missing = [marker for marker in options.missing if marker.casefold() not in labels]
    return msgspec.structs.replace(options, missing=missing)


def shares_for(class_weight: Any, labels: np.ndarray, known: Any = ()) -> dict[Any, float]:
    """Class weights for a learner that has none: it sees fewer rows of the lighter classes."""
    classes = np.unique(labels)
    if isinstance(class_weight, dict) and len(known):  # new rows are weighed against the old too
        classes = np.union1d(classes, known)
    weights = compute_class_weight(class_weight, classes=classes, y=labels)
    return dict(zip(classes, weights / weights.max(), strict=True))


def as_plain(value: Any) -> Any:
    """A parameter as a job file would hold it."""
    if isinstance(value, dict):
        return {str(key): as_plain(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple, range)):
        return list(map(as_plain, value))
    if isinstance(value, np.random.RandomState):
        return int(value.randint(2**31))
    return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value


def with_labels(network: Network, dtype: np.dtype[Any] | None = None) -> tuple[Network, np.ndarray]:
    """The network, told the caller's type of label if that is known, and its labels as such."""
    if dtype is not None:
        kind = _LABEL_TYPES.get(dtype.kind, "text")
        network = replace(network, recipe=msgspec.structs.replace(network.recipe, label_type=kind))
    labels = np.array(list(map(_READERS[network.recipe.label_type], network.recipe.labels)))
    return network, labels if dtype is None or dtype.kind in "US" else labels.astype(dtype)
