"""Reading the columns that say how rows may be split: `validation.group` and `validation.time`."""

from typing import NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from m3mpi.config.options import Column, Data, Validation
from m3mpi.dataset.columns import find_column, numbers_of
from m3mpi.dataset.inference import ColumnType, type_of
from m3mpi.dataset.profile import Profile, profile_of
from m3mpi.errors import InputError
from m3mpi.io import cells, memory
from m3mpi.io.table import Table, Text, dense


class SplitColumns(NamedTuple):
    """Where a source has the two columns."""

    group: int | None = None
    time: int | None = None
    time_type: ColumnType | None = None

    @classmethod
    def of(cls, profile: Profile, validation: Validation, options: Data) -> Self:
        group = _place(profile, validation.group, "validation.group")
        time = _place(profile, validation.time, "validation.time")
        if time is None:
            return cls(group)
        return cls(group, time, type_of(profile, time, options, is_numeric=True))

    def group_hashes(self, table: Table, used: np.ndarray, options: Data) -> np.ndarray | None:
        """Hashes need no list of the groups, so there may be as many groups as rows."""
        if self.group is None:
            return None
        text = table.text(self.group)
        keys = _group_keys(text, options)
        gaps = np.array([not key for key in keys])[text.codes]
        _refuse_gaps(table, self.group, gaps & used, "validation.group")
        hashes = [xxhash.xxh3_64_intdigest(key.encode()) for key in keys]
        return np.asarray(np.array(hashes, np.uint64)[text.codes])

    def times(self, table: Table, used: np.ndarray, options: Data) -> np.ndarray | None:
        if self.time is None or self.time_type is None:
            return None
        kinds, notations = {self.time: self.time_type.kind}, {self.time: self.time_type.notation}
        numbers = numbers_of(table, np.array([self.time]), kinds, options, False, notations)
        times = dense(numbers)[:, 0].astype(np.float64)
        _refuse_gaps(table, self.time, np.isnan(times) & used, "validation.time")
        return times


def from_memory(
    groups: ArrayLike | None, times: ArrayLike | None, rows: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The hashes and the times that these values would give as columns of a file."""
    options, used = Data(), np.ones(rows, bool)
    hashes = days = None
    if groups is not None:
        table = memory.from_column(groups, "groups", rows, as_text=True)
        hashes = SplitColumns(group=0).group_hashes(table, used, options)
    if times is not None:
        table = memory.from_column(times, "times", rows, as_text=False)
        columns = SplitColumns.of(profile_of(table, set()), Validation(time=0), options)
        days = columns.times(table, used, options)
    return hashes, days


def _place(table: Table, column: Column | None, key: str) -> int | None:
    if column is None:
        return None
    if table.open_ended:
        raise InputError(f"{key} names a column, and {table.source} is a LIBSVM file")
    return find_column(column, table.names, table.width, key, table.source)


def _group_keys(text: Text, options: Data) -> list[str]:
    """The key of a missing value is empty. One file may write 7.0 where another writes 7."""
    if text.kind == "text":
        markers, keys = cells.markers(options.missing or []), text.cells
    else:
        markers = cells.markers(options.missing)
        keys = [cell.strip().removesuffix(".0") for cell in text.cells]
    return ["" if key.casefold() in markers else key for key in keys]


def _refuse_gaps(table: Table, column: int, gaps: np.ndarray, key: str) -> None:
    if gaps.any():
        raise InputError(
            f"{table.where(int(gaps.argmax()), column)} is empty, "
            f"but {key} needs a value in every row"
        )
