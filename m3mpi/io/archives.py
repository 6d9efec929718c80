"""Files of named arrays, .npz and HDF5: a matrix or a record array, and perhaps its labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.errors import InputError, nearest, some
from m3mpi.io.memory import from_memory
from m3mpi.io.table import Expectation, Table
from m3mpi.io.textfile import Span

_CELLS_AT_ONCE = 1 << 22
_ROW_NAMES = ("x", "data", "features", "x_train", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "target", "y_train", "arr_1")


def read_npz(path: str, label: object, expected: Expectation, *_: object) -> Iterator[Table]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive}
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if "[Content_Types].xml" in arrays:
        raise InputError(f"{path} is a workbook; save the sheet as CSV")
    if any(isinstance(member, bytes) for member in arrays.values()):
        raise InputError(f"{path} is a zip archive of {some(arrays)}; unzip it first")
    yield from _read(path, arrays, label, expected, False, (0, 1))


def read_hdf5(
    path: str, label: object, expected: Expectation, span: Span, _: int
) -> Iterator[Table]:
    """The span (k, n) stands for the k-th of n equal shares of the rows."""
    import h5py

    with open(path, "rb") as raw:
        from_matlab = raw.read(6) == b"MATLAB"
    with h5py.File(path, locking=False) as file:
        if "digest" in file.attrs:
            raise InputError(f"{path} is a network, not a table")
        for name in file:
            _refuse_dangling(path, file, name)
        from_matlab |= any("MATLAB_class" in member.attrs for member in file.values())
        yield from _read(path, file, label, expected, from_matlab, span or (0, 1))


def _refuse_dangling(path: str, file: Any, name: str) -> None:
    """HDF5 itself would give zeros for a virtual dataset whose source is gone."""
    import h5py

    member = file.get(name)
    if member is None:
        link = file.get(name, getlink=True)
        target = f"{getattr(link, 'filename', file.filename)}:{getattr(link, 'path', name)}"
        raise InputError(f"{path} needs {target}, which is missing")
    mappings = member.virtual_sources() if getattr(member, "is_virtual", False) else ()
    for other, dataset in {(mapping.file_name, mapping.dset_name) for mapping in mappings}:
        here = Path(member.file.filename)
        places = [here] if other == "." else [here.parent / other, here.parent / Path(other).name]
        place = next(filter(Path.is_file, [*places, Path(other)]), None)
        if place is None:
            raise InputError(f"{path} takes {name} from {other}, which is missing")
        with h5py.File(place, locking=False) as source:
            _refuse_dangling(path, source, dataset)


def _read(
    path: str,
    members: Any,
    label: object,
    expected: Expectation,
    from_matlab: bool,
    share: tuple[int, int],
) -> Iterator[Table]:
    arrays = {name: array for name, array in members.items() if getattr(array, "shape", None)}
    tables = [name for name, array in arrays.items() if array.ndim == 2 - bool(array.dtype.names)]
    vectors = {name: array.size for name, array in arrays.items() if array.size == max(array.shape)}
    rows_name = _pick(tables, _ROW_NAMES) or _pick([n for n in tables if n not in vectors], ())
    if rows_name is None:
        raise InputError(
            f"{path} should hold a matrix X and labels y; it has {some(members) or 'nothing'}"
        )
    rows = arrays.pop(rows_name)
    fitting = [name for name in arrays if vectors.get(name) in rows.shape]
    is_field = label in (rows.dtype.names or ())
    label_name = None if is_field else _label_array(path, label, arrays, fitting, rows, from_matlab)
    labels = arrays[label_name] if label_name else None
    by_columns = rows.ndim == 2 and _rows_are_columns(rows.shape, labels, from_matlab)
    count = rows.shape[by_columns]
    step = (
        count if isinstance(rows, np.ndarray) else 1 + _CELLS_AT_ONCE * count // max(rows.size, 1)
    )
    start, end = count * share[0] // share[1], count * (share[0] + 1) // share[1]
    for first in range(start, end, max(step, 1)):
        span = slice(first, min(first + step, end))
        block = rows[:, span].T if by_columns else rows[span]
        entries = None if labels is None else _entries(labels, span)
        table = from_memory(block, entries, path, expected, labels is not None)
        yield replace(table, first_row=first)


def _entries(vector: Any, span: slice) -> np.ndarray:
    return np.ravel(vector[span] if vector.shape[0] == vector.size else vector[..., span])


def _pick(candidates: list[str], usual: tuple[str, ...]) -> str | None:
    named = [name for name in candidates if name.lower() in usual] or candidates
    return named[0] if len(named) == 1 else None


def _label_array(
    path: str,
    label: object,
    arrays: dict[str, Any],
    fitting: list[str],
    rows: Any,
    from_matlab: bool,
) -> str | None:
    """`fitting` are the vectors that are as long as a side of the rows."""
    if isinstance(label, str):
        if label not in fitting:
            known = [*fitting, *(rows.dtype.names or ())] or ["a position"]
            raise InputError(f"{path} has no labels named {label!r}; {nearest(label, known)}")
        return label
    count = rows.shape[-1 if from_matlab else 0]
    by_row = [name for name in fitting if arrays[name].size == count]
    # A vector along the other side is the columns' names, or labels of a transposed matrix.
    likely = [name for name in fitting if name.lower() in _LABEL_NAMES]
    likely = likely or by_row or [name for name in fitting if from_matlab or _repeats(arrays[name])]
    name = _pick(likely, _LABEL_NAMES)
    if name is None and (strays := [n for n in arrays if n.lower() in _LABEL_NAMES]):
        shape = arrays[strays[0]].shape
        raise InputError(f"{path}: {strays[0]} has the shape {shape}, not ({rows.shape[0]},)")
    if name is None and likely:
        raise InputError(f"{path}: name the labels with --label, from {some(likely)}")
    return name


def _repeats(vector: Any) -> bool:
    return 1 < len(set(np.ravel(vector).tolist())) <= vector.size / 2


def _rows_are_columns(shape: tuple[int, int], labels: Any, from_matlab: bool) -> bool:
    """MATLAB, R and Julia store a matrix column by column, so HDF5 shows it transposed."""
    if labels is None:
        return from_matlab
    if shape[0] != shape[1]:
        return bool(labels.size == shape[1])
    return bool(labels.ndim == 2 and labels.shape[0] == 1)
