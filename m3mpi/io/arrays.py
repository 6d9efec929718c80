"""Tables from arrays: those in memory, and those of .npz, HDF5 and Parquet files."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from m3mpi.errors import InputError, nearest, some
from m3mpi.io.table import Expectation, Table, Text

_CELLS_AT_ONCE = 1 << 22
_ROW_NAMES = ("x", "data", "features", "x_train", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "target", "y_train", "arr_1")


def from_memory(rows: Any, labels: Any = None, source: str = "X") -> Table:
    """From a 2-D array, a sparse matrix or a DataFrame."""
    spelt = None if labels is None else Text.of(labels)
    if hasattr(rows, "iloc"):
        return replace(_from_frame(rows, source), labels=spelt)
    if hasattr(rows, "tocsr"):
        from scipy import sparse

        rows = sparse.csr_array(rows, dtype=np.float64, copy=True)
        rows.sum_duplicates()
    elif rows.dtype.kind not in "biuf":
        texts = {column: Text.of(rows[:, column]) for column in range(rows.shape[1])}
        return Table(source, np.empty((len(rows), 0)), texts, labels=spelt)
    elif rows.dtype.kind == "b":
        rows = rows.view(np.uint8)
    elif rows.dtype.char in "eg" or not rows.dtype.isnative:  # types that numba lacks
        rows = rows.astype(np.float64)
    return Table(source, rows, labels=spelt)


def _from_frame(frame: Any, source: str) -> Table:
    kinds = list(frame.dtypes)
    numeric = [i for i, kind in enumerate(kinds) if kind.kind in "iuf"]
    texts = {}
    for column in sorted(set(range(len(kinds))) - set(numeric)):
        codes, distinct = frame.iloc[:, column].factorize()
        texts[column] = Text(codes.astype(np.int32) + 1, ["", *map(str, distinct)])
    names = list(frame.columns)
    return Table(
        source,
        (frame.iloc[:, numeric] if texts else frame).to_numpy(np.float64, na_value=np.nan),
        texts,
        names if all(isinstance(name, str) for name in names) else None,
        declared=frozenset(i for i, kind in enumerate(kinds) if kind.name == "category"),
    )


def read_archive(path: str, arrays: Any, label: object) -> Iterator[Table]:
    """From named arrays: a matrix and, perhaps, a vector of labels."""
    shapes = {name: array.shape for name, array in arrays.items() if hasattr(array, "shape")}
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    rows_name = _pick(matrices, _ROW_NAMES)
    if rows_name is None:
        raise InputError(
            f"{path} should hold a matrix X and labels y; it has {some(arrays) or 'nothing'}"
        )
    count, width = shapes[rows_name]
    vectors = [
        n for n, shape in shapes.items() if n != rows_name and shape in ((count,), (count, 1))
    ]
    if isinstance(label, str) and label not in vectors:
        raise InputError(
            f"{path} has no labels named {label!r}; {nearest(label, vectors or ['a position'])}"
        )
    label_name = label if label in vectors else _pick(vectors, _LABEL_NAMES)
    if label_name is None and (strays := [n for n in shapes if n.lower() in _LABEL_NAMES]):
        raise InputError(f"{path}: {strays[0]} has the shape {shapes[strays[0]]}, not ({count},)")
    if label_name is None and vectors:
        raise InputError(f"{path}: name the labels with --label, from {some(vectors)}")
    rows = arrays[rows_name]
    step = max(count, 1) if isinstance(rows, np.ndarray) else 1 + _CELLS_AT_ONCE // max(width, 1)
    for first in range(0, count, step):
        labels = arrays[label_name][first : first + step].ravel() if label_name else None
        yield replace(from_memory(rows[first : first + step], labels, path), first_row=first)


def _pick(candidates: list[str], usual: tuple[str, ...]) -> str | None:
    named = [name for name in candidates if name.lower() in usual] or candidates
    return named[0] if len(named) == 1 else None


def read_npz(path: str, label: object) -> Iterator[Table]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive}
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if "[Content_Types].xml" in arrays:
        raise InputError(f"{path} is a workbook; save the sheet as CSV")
    if any(isinstance(member, bytes) for member in arrays.values()):
        raise InputError(f"{path} is a zip archive of {some(arrays)}; unzip it first")
    yield from read_archive(path, arrays, label)


def read_hdf5(path: str, label: object) -> Iterator[Table]:
    import h5py

    with h5py.File(path, locking=False) as file:
        if "digest" in file.attrs:
            raise InputError(f"{path} is a network, not a table")
        yield from read_archive(path, file, label)


def read_parquet(path: str, expected: Expectation) -> Iterator[Table]:
    import pyarrow as pa
    from pyarrow import parquet

    from m3mpi.io.arrow import from_arrow

    try:
        file, first_row = parquet.ParquetFile(path), 0
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        spelt = expected.text_columns(names, len(names))
        for batch in file.iter_batches(1 + _CELLS_AT_ONCE // len(names), columns=names):
            columns = pa.Table.from_batches([batch])
            yield from_arrow(columns, path, spelt, names=names, first_row=first_row)
            first_row += len(batch)
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path}: {error}") from None
