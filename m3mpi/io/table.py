"""A table of typed columns: what every reader gives, before the columns have roles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from m3mpi.errors import MAX_COLUMNS, InputError
from m3mpi.io import cells
from m3mpi.io.cells import Kind


class Text(NamedTuple):
    """A column as its distinct cells, and for each row the one that it holds.

    `kind` is the type that the source declares for them. A missing value is the empty cell.
    """

    codes: np.ndarray
    cells: list[str]
    kind: Kind = "text"
    decimal: str = "."  # the decimal mark of untyped cells
    repeats: np.ndarray | None = None  # each cell's count of rows, if `codes` does not list them

    @classmethod
    def of_numbers(cls, values: np.ndarray, kind: Kind = "number") -> Self:
        distinct = np.unique(values, return_counts=True)[0]  # Asking for counts makes it sort.
        codes = np.searchsorted(distinct, values).astype(np.int32)
        return cls(codes, cells.spellings(distinct, kind), kind)

    @classmethod
    def of_strings(cls, values: Sequence[str], kind: Kind = "text") -> Self:
        seen: dict[str, int] = {}
        codes = [seen.setdefault(value, len(seen)) for value in values]
        return cls(np.array(codes, np.int32), list(seen), kind)

    @property
    def counts(self) -> np.ndarray:
        if self.repeats is not None:
            return self.repeats
        return np.bincount(self.codes, minlength=len(self.cells))

    def first_row(self, holds: np.ndarray) -> int:
        """The first row whose cell is one of those marked."""
        return int(np.argmax(holds[self.codes]))


class Roles(NamedTuple):
    """The columns to read as text, since 007 and 7 may differ in them."""

    categories: set[int]
    label: int | None
    kept: tuple[int, ...] = ()  # to be copied to the output as they are


def _no_roles(names: list[str] | None, count: int, labelled: bool) -> Roles:
    return Roles(set(), None)


def _always(name: str) -> bool:
    return True


class FirstFile(NamedTuple):
    """What the further files of a source must agree with."""

    names: list[str] | None
    separator: str | None


class Expectation(NamedTuple):
    """What the job, the network or an earlier file tells a reader about the file."""

    # roles(names, count of columns, whether the labels come apart from the columns)
    roles: Callable[[list[str] | None, int, bool], Roles] = _no_roles
    names: frozenset[str] = frozenset()  # case-folded words that mark a header
    values: frozenset[str] = frozenset()  # case-folded words that mark a row of data
    classes: frozenset[str] = frozenset()  # those of `values` that only the label can hold
    is_needed: Callable[[str], bool] = _always  # Files of one source may differ in other columns.
    # Of the training table, when a later one is read: its columns without and with the label.
    widths: tuple[int, ...] = ()
    label: int = -1
    decimal: str = "."
    empty_rows: bool = False  # whether a line of nothing but separators is a row
    first: FirstFile | None = None
    spelt: frozenset[int] = frozenset()  # further columns to read as text
    indices: tuple[int, int] | None = None  # of a LIBSVM source: the first, and their count

    def text_columns(self, names: list[str] | None, count: int, labelled: bool = False) -> set[int]:
        categories, label, _ = self.roles(names, count, labelled)
        return {c for c in (*categories, *self.spelt, label) if c is not None and c < count}


@dataclass(frozen=True)
class Table:
    """Numbers, booleans, dates (in days from 1970) and durations (in seconds) lie in `numbers`,
    with NaN where they are missing. All other columns are `texts`."""

    source: str
    numbers: Any  # a 2-D array or a CSR matrix
    texts: dict[int, Text] = field(default_factory=dict)
    names: list[str] | None = None
    labels: Text | None = None  # where the format keeps them apart from the columns
    weights: np.ndarray | None = None  # of the rows, likewise
    kinds: dict[int, Kind] = field(default_factory=dict)  # where `numbers` are not plain numbers
    categorical: frozenset[int] = frozenset()  # the columns that the source declares so
    single: frozenset[int] = frozenset()  # the float32 columns, if `numbers` is of a wider type
    open_ended: bool = False  # LIBSVM: columns are numbered, and those not named are zero
    decimal: str | None = None  # the decimal mark, if the source is delimited text
    originals: dict[int, Any] = field(default_factory=dict)  # the kept columns, as Arrow read them
    first_row: int = 0
    line_of: Callable[[int], int] | None = None

    def __post_init__(self) -> None:
        if self.width > MAX_COLUMNS + 1:
            raise InputError(f"{self.source} has {self.width} columns; the limit is {MAX_COLUMNS}")

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    @property
    def width(self) -> int:
        return int(self.numbers.shape[1]) + len(self.texts)

    @property
    def index_range(self) -> tuple[int, int]:
        """The lowest and the highest index in a LIBSVM table."""
        if not self.open_ended:
            return 0, 0
        indices = self.numbers.indices
        return int(indices.min(initial=MAX_COLUMNS)), int(indices.max(initial=0))

    @property
    def numeric_columns(self) -> np.ndarray:
        """The columns that lie in `numbers`."""
        return np.delete(np.arange(self.width), list(self.texts))

    def places(self, columns: Any) -> Any:
        """Where columns that are not text stand in `numbers`."""
        return columns - np.searchsorted(sorted(self.texts), columns) if self.texts else columns

    def values(self, column: int) -> np.ndarray:
        return dense(self.numbers[:, [self.places(column)]])[:, 0]

    def text(self, column: int) -> Text:
        """Any column as cells."""
        if column not in self.texts:
            return Text.of_numbers(self.values(column), self.kinds.get(column, "number"))
        text = self.texts[column]
        if text.kind == "unreadable":
            raise InputError(
                f"{self.source}: column {self.column_name(column)} holds {text.cells[0]}, "
                "which cannot be learnt from; list it in data.ignore"
            )
        return text

    def arranged(self, order: list[int], names: list[str]) -> Self:
        """With these of its columns, under these names. One at -1 has no values."""
        moved = {old: new for new, old in enumerate(order) if old >= 0}
        numeric = np.array([column for column in order if column not in self.texts], np.int64)
        numbers = np.full((len(self), len(numeric)), np.nan, self.numbers.dtype)
        numbers[:, numeric >= 0] = self.numbers[:, self.places(numeric[numeric >= 0])]
        return replace(
            self,
            numbers=numbers,
            names=names,
            texts={new: self.texts[old] for old, new in moved.items() if old in self.texts},
            kinds={moved[old]: kind for old, kind in self.kinds.items() if old in moved},
            categorical=frozenset(moved[old] for old in self.categorical if old in moved),
            single=frozenset(moved[old] for old in self.single if old in moved),
            originals={moved[old]: array for old, array in self.originals.items()},
        )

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
    """Without its last columns, or with further columns of zeros."""
    if matrix.shape[1] == width:
        return matrix
    if isinstance(matrix, np.ndarray):
        wider = np.zeros((len(matrix), width), matrix.dtype)
        wider[:, : matrix.shape[1]] = matrix[:, :width]
        return wider
    if matrix.shape[1] > width:
        return matrix[:, :width]
    parts = matrix.data, matrix.indices, matrix.indptr
    return type(matrix)(parts, shape=(matrix.shape[0], width))
