"""What a table's columns hold, without its rows. The profiles of its blocks merge into one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from m3mpi.errors import MAX_CATEGORIES, InputError
from m3mpi.io.cells import Kind
from m3mpi.io.shards import check_columns, places_of
from m3mpi.io.table import Table, Text, dense

_FIRST_VALUES = 10_000
_WHOLE = re.compile(r" *-?[0-9]{1,15}(\.0)? *")
_ID_NAME = re.compile(
    r"(?i)|(.*[ _.-])?(id|idx|index|row|no|nr)\.?|unnamed: 0|#|(?-i:.*[a-z]I[dD])"
)


@dataclass(frozen=True)
class Profile(Table):
    """Its `numbers` have no rows, and its `texts` count each cell instead of listing the rows."""

    rows: int = 0
    blank: frozenset[int] = frozenset()  # the columns of `numbers` that have no value
    first_values: dict[int, list[str]] = field(default_factory=dict)  # of columns named like ids
    # The named columns that rise by one on every row of each block, with their runs of values.
    counters: dict[int, list[range]] = field(default_factory=dict)
    indices: tuple[int, int] = (0, 0)
    occupied: Any = None  # the columns in which a sparse matrix stores any value

    def __len__(self) -> int:
        return self.rows

    def values(self, column: int) -> np.ndarray:
        raise AssertionError(f"the cells of column {column} were not counted")

    @property
    def index_range(self) -> tuple[int, int]:
        return self.indices


def counted(text: Text) -> Text:
    return text._replace(codes=np.arange(len(text.cells)), repeats=text.counts)


def profile_of(table: Table, spelt: set[int]) -> Profile:
    """The columns in `spelt` are counted as cells, whatever their type."""
    texts = {
        c: counted(table.texts.get(c) or table.text(c)) for c in sorted({*table.texts, *spelt})
    }
    blank: list[int] = []
    if isinstance(table.numbers, np.ndarray) and table.numbers.dtype.kind == "f":
        suspects = np.flatnonzero(np.isnan(table.numbers[0]))
        if len(suspects):
            places = suspects[np.isnan(table.numbers[:, suspects]).all(axis=0)]
            blank = table.numeric_columns[places].tolist()
    first_values = {}
    for column, name in enumerate(table.names or ()):
        if _ID_NAME.fullmatch(name) and not (
            column in texts and texts[column].kind == "unreadable"
        ):
            text = table.texts.get(column) or Text.of_numbers(table.values(column)[:_FIRST_VALUES])
            first_values[column] = [text.cells[code] for code in text.codes[:_FIRST_VALUES]]
    facts = {fact.name: getattr(table, fact.name) for fact in fields(Table)}
    return replace(
        Profile(**facts),
        numbers=_no_rows(table.numbers, table.width - len(texts)),
        texts={column: _abridged(text) for column, text in texts.items()},
        labels=table.labels and Text(np.empty(0, np.int32), [], table.labels.kind),
        line_of=None,
        rows=len(table),
        blank=frozenset(blank) - texts.keys(),
        first_values=first_values,
        counters=_counters(table) if table.names else {},
        indices=table.index_range,
        occupied=None
        if isinstance(table.numbers, np.ndarray)
        else np.unique(table.numbers.indices),
        weights=None,
    )


def _counters(table: Table) -> dict[int, list[range]]:
    top, bottom = dense(table.numbers[[0, len(table) - 1]]).astype(np.float64)
    with np.errstate(invalid="ignore"):  # Infinity is refused later.
        likely = table.numeric_columns[(bottom - top == len(table) - 1) & (top % 1 == 0)]
    series = {c: table.values(c) for c in likely.tolist() if c not in table.kinds}
    for column, text in table.texts.items():
        if len(text.cells) == len(table) and all(map(_WHOLE.fullmatch, text.cells)):
            series[column] = np.array(text.cells, np.float64)[text.codes]
    return {
        column: [range(int(values[0]), int(values[-1]) + 1)]
        for column, values in series.items()
        if (np.diff(values) == 1).all()
    }


def _no_rows(like: Any, width: int) -> Any:
    return (
        np.empty((0, width), like.dtype) if isinstance(like, np.ndarray) else type(like)((0, width))
    )


def _abridged(text: Text) -> Text:
    """Past the limit on categories, the first cells are enough to tell what a column is."""
    most = MAX_CATEGORIES + 1000
    if len(text.cells) <= most:
        return text
    return Text(np.arange(most), text.cells[:most], text.kind, text.decimal, text.counts[:most])


class Merger:
    """Takes the profiles of a source's blocks in order, and refuses those that disagree."""

    def __init__(self, is_needed: Callable[[str], bool]) -> None:
        self.is_needed = is_needed
        self.first: Profile | None = None
        self.counts: dict[int, dict[str, int]] = {}
        self.texts: dict[int, Text] = {}
        self.kinds: dict[int, tuple[Kind, str]] = {}  # with the file that first showed each
        self.parsed: set[int] = set()  # the columns that some block has as numbers

    def add(self, other: Profile) -> None:
        first = self.first
        if first is not None:
            _check_shape(first, other)
            other_kinds = self._kinds(other)
            self.first = _merged(first, other)
        else:
            self.first, other_kinds = other, self._kinds(other)
        for column, kind in other_kinds.items():
            known, source = self.kinds.setdefault(column, (kind, other.source))
            differs = known != kind and "untyped" not in (known, kind)
            if differs and (not other.names or self.is_needed(other.names[column])):
                raise InputError(
                    f"{other.source}: column {other.column_name(column)} holds {_plural(kind)}, "
                    f"but in {source} it holds {_plural(known)}"
                )
        for column, text in other.texts.items():
            counts = self.counts.setdefault(column, {})
            for cell, count in zip(text.cells, text.counts.tolist(), strict=True):
                if cell in counts or len(counts) <= MAX_CATEGORIES + 1000:
                    counts[cell] = counts.get(cell, 0) + count
            if (
                column not in self.texts
                or (any(text.cells) and not any(self.texts[column].cells))
                or text.decimal == ","
            ):
                self.texts[column] = text

    def _kinds(self, profile: Profile) -> dict[int, Kind]:
        """Of the columns that have a value. A wide matrix's plain numbers are not listed."""
        kinds = {c: text.kind for c, text in profile.texts.items() if any(text.cells)}
        if profile.names or profile.texts or profile.kinds:
            numeric = set(range(profile.width)) - profile.texts.keys() - profile.blank
            self.parsed |= numeric
            kinds |= {column: profile.kinds.get(column, "number") for column in numeric}
        return kinds

    @property
    def mixed(self) -> set[int]:
        """The columns that are cells in some blocks, but have lost their spelling in others."""
        return self.parsed & self.counts.keys()

    def profile(self, source: str) -> Profile:
        if self.first is None:
            raise InputError(f"{source} has no rows")
        texts = {}
        for column, counts in sorted(self.counts.items()):
            repeats = np.array(list(counts.values()))
            texts[column] = self.texts[column]._replace(
                codes=np.arange(len(counts)), cells=list(counts), repeats=repeats
            )
        first = self.first
        return replace(
            first,
            source=source,
            numbers=_no_rows(first.numbers, first.width - len(texts)),
            texts=texts,
            kinds={c: k for c, (k, _) in self.kinds.items() if c not in texts and k != "number"},
            blank=first.blank - texts.keys(),
        )


def _plural(kind: Kind) -> str:
    return "text" if kind in ("text", "untyped") else f"{kind}s"


def _check_shape(first: Profile, other: Profile) -> None:
    if (first.labels is None) != (other.labels is None) and first.open_ended:
        bare = other if other.labels is None else first
        raise InputError(f"{bare.source} has rows with no label")
    if first.open_ended != other.open_ended or (first.labels is None) != (other.labels is None):
        raise InputError(f"{other.source} is not in the format of {first.source}")
    if first.names and other.names and other.names != first.names:
        check_columns(first.names, other.names, other.source, lambda _: True)
        places = places_of(first.names, other.names)
        if moved := [name for at, name in enumerate(first.names) if places[at] != at]:
            raise InputError(
                f"{other.source} has the column {moved[0]!r} elsewhere than {first.source}"
            )
    if first.width != other.width and not first.open_ended:
        raise InputError(
            f"{other.source} has {other.width} columns, but {first.source} has {first.width}"
        )


def _merged(first: Profile, other: Profile) -> Profile:
    """All but the texts and kinds."""
    values = {
        column: (earlier + other.first_values.get(column, []))[:_FIRST_VALUES]
        for column, earlier in first.first_values.items()
    }
    return replace(
        first,
        numbers=first.numbers if first.width >= other.width else other.numbers,
        categorical=first.categorical | other.categorical,
        single=first.single | other.single,
        decimal=other.decimal if other.decimal == "," else first.decimal,
        rows=first.rows + other.rows,
        blank=first.blank & other.blank,
        first_values=values,
        counters={
            column: runs + other.counters[column]
            for column, runs in first.counters.items()
            if column in other.counters
        },
        occupied=None
        if first.occupied is None or other.occupied is None
        else np.union1d(first.occupied, other.occupied),
        indices=(min(first.indices[0], other.indices[0]), max(first.indices[1], other.indices[1])),
    )
