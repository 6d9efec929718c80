"""A table as a reader found it, before its columns have roles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from m3mpi.errors import MAX_COLUMNS, InputError


class Text(NamedTuple):
    """A column as its distinct cells, and for each row the one that it holds."""

    codes: np.ndarray
    cells: list[str]

    @classmethod
    def of(cls, values: Any) -> Self:
        """From any values. None and NaN become the empty cell."""
        values = np.asarray(values)
        if values.dtype.kind in "biuf":
            distinct = spelt = np.unique(values, return_counts=True)[0]  # by a quick sort
            if values.dtype == np.float64 and abs(np.nan_to_num(distinct)).max(initial=0) < 2**24:
                # A float32 that was widened on its way here keeps its short spelling.
                single = distinct.astype(np.float32)
                spelt = single if np.array_equal(single, distinct, equal_nan=True) else distinct
            cells = ["" if value != value else str(value) for value in spelt]
            return cls(np.searchsorted(distinct, values).astype(np.int32), cells)
        seen: dict[str, int] = {}
        words = values.tolist() if values.dtype.kind == "U" else map(_spelling, values.tolist())
        codes = [seen.setdefault(word, len(seen)) for word in words]
        return cls(np.array(codes, np.int32), list(seen))

    def first_row(self, holds: np.ndarray) -> int:
        """The first row whose cell is one of those marked."""
        return int(np.argmax(holds[self.codes]))


def _spelling(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # Of pandas's NA, a comparison is neither true nor false.
    return str(value) if value is not None and str(value == value) == "True" else ""


class Expectation(NamedTuple):
    """What a reader may know beforehand."""

    # From the header, if any, and the column count: the columns whose spelling matters.
    text_columns: Callable[[list[str] | None, int], set[int]] = lambda names, count: set()
    names: frozenset[str] = frozenset()  # case-folded words that mark a header
    values: frozenset[str] = frozenset()  # case-folded words that mark a row of data
    # Of the training table, when a later one is read: its columns without and with the label.
    widths: tuple[int, ...] = ()
    label: int = -1
    decimal: str = "."


@dataclass(frozen=True)
class Table:
    source: str
    numbers: Any  # the columns that are not text, in order: a 2-D array or a CSR matrix
    texts: dict[int, Text] = field(default_factory=dict)
    names: list[str] | None = None
    labels: Text | None = None  # where the format keeps them apart from the columns
    declared: frozenset[int] = frozenset()  # the columns that the format calls categorical
    open_ended: bool = False  # LIBSVM: columns are numbered, and those not named are zero
    decimal: str = "."
    first_row: int = 0
    empty_rows: int = 0  # of bare separators, left out from between the others
    line_of: Callable[[int], int] | None = None

    def __post_init__(self) -> None:
        if self.width > MAX_COLUMNS + 1:
            raise InputError(f"{self.source} has {self.width} columns; the limit is {MAX_COLUMNS}")

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    @property
    def width(self) -> int:
        return int(self.numbers.shape[1]) + len(self.texts)

    def places(self, columns: Any) -> Any:
        """Where columns that are not text stand in `numbers`."""
        return columns - np.searchsorted(sorted(self.texts), columns) if self.texts else columns

    def text(self, column: int) -> Text:
        if column in self.texts:
            return self.texts[column]
        return Text.of(dense(self.numbers[:, [self.places(column)]])[:, 0])

    def column_name(self, column: int) -> str:
        return repr(self.names[column]) if self.names and self.names[column] else str(column)

    def where(self, row: int, column: int | None = None) -> str:
        row += self.first_row
        line = f" (line {self.line_of(row)})" if self.line_of else ""
        place = "" if column is None else f", column {self.column_name(column)}"
        return f"{self.source}, row {row + 1}{line}{place}"


def dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def stacked(matrices: Sequence[Any]) -> Any:
    """Arrays or CSR matrices, one under another. Narrow sparse ones are widened with zeros."""
    if len(matrices) == 1:
        return matrices[0]
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.concatenate(matrices)
    from scipy import sparse

    width = max(matrix.shape[1] for matrix in matrices)
    return sparse.vstack([resized(sparse.csr_array(m), width) for m in matrices], format="csr")


def resized(matrix: Any, width: int) -> Any:
    if matrix.shape[1] > width:
        return matrix[:, :width]
    parts = matrix.data, matrix.indices, matrix.indptr
    return type(matrix)(parts, shape=(matrix.shape[0], width))


def joined(blocks: list[Table]) -> Table:
    """The blocks as one table. A column that is text in any block is text in the whole."""
    if len(blocks) == 1:
        return blocks[0]
    worded = sorted({column for block in blocks for column in block.texts})
    texts = {column: _joined_text([block.text(column) for block in blocks]) for column in worded}
    numbers = []
    for block in blocks:
        rest = block.places(np.setdiff1d(np.arange(block.width), worded))
        numbers.append(block.numbers if len(block.texts) == len(worded) else block.numbers[:, rest])
    labels = [block.labels for block in blocks if block.labels is not None]
    return replace(
        blocks[0],
        numbers=stacked(numbers),
        texts=texts,
        labels=_joined_text(labels) if labels else None,
    )


def _joined_text(parts: list[Text]) -> Text:
    seen: dict[str, int] = {}
    renamed = [
        np.array([seen.setdefault(cell, len(seen)) for cell in part.cells], np.int32)[part.codes]
        for part in parts
    ]
    return Text(np.concatenate(renamed), list(seen))
