"""Dividing a source into parts, and having the ranks work through them in order."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from m3mpi.config.options import Data, Paths
from m3mpi.errors import InputError
from m3mpi.io import sources
from m3mpi.io.shards import check_columns, name_of, shards_of
from m3mpi.io.sources import Part
from m3mpi.io.table import Expectation, FirstFile, Table
from m3mpi.runtime.executor import Executor


def parts_of(source: Paths, options: Data, expected: Expectation, executor: Executor) -> list[Part]:
    shards = iter(shards_of(source))
    firsts = next(
        filter(None, (sources.parts_of(options, expected, shard) for shard in shards)), None
    )
    if firsts is None:
        raise InputError(f"{name_of(source)} has no rows")
    layout = firsts[0].layout
    names, fields = layout.names, layout.fields
    like_first = expected._replace(
        names=expected.names | {name.casefold() for name in names or () if name},
        widths=(fields, fields) if fields else expected.widths,
        decimal="," if layout.decimal == "," else expected.decimal,
        first=FirstFile(names, layout.separator),
    )
    others = executor.run(functools.partial(sources.parts_of, options, like_first), list(shards))
    aligned = (_aligned(parts, names, expected) for parts in others if parts)
    return _whole_cells([*firsts, *itertools.chain(*aligned)], executor)


def _aligned(parts: list[Part], first: list[str] | None, expected: Expectation) -> list[Part]:
    """The parts of a further file, set to give the first file's columns."""
    names = parts[0].layout.names
    if not first or not names or names == first:
        return parts
    check_columns(first, names, parts[0].shard.path, expected.is_needed)
    return [part._replace(source_names=first) for part in parts]


def _whole_cells(parts: list[Part], executor: Executor) -> list[Part]:
    """Joins the spans of delimited text that a quoted cell of several lines runs through."""
    cut = [
        n for n, part in enumerate(parts[:-1]) if part.layout.fields and not parts[n + 1].is_first
    ]
    endings = dict(
        zip(cut, executor.run(Part.ends_in_quotes, [parts[n] for n in cut]), strict=True)
    )
    joined: list[Part] = []
    is_inside = False
    for number, part in enumerate(parts):
        if is_inside and part.span and (last := joined[-1].span):
            joined[-1] = joined[-1]._replace(span=(last[0], part.span[1]))
        else:
            joined.append(part)
        is_inside = number in endings and endings[number][is_inside]
    return joined


def tables_of(parts: list[Part], options: Data, expected: Expectation) -> Iterator[Table]:
    """Reads all the parts on this rank."""
    first_row = 0
    for part in parts:
        first_row *= not part.is_first
        for table in part.tables(options, expected, first_row):
            first_row += len(table)
            yield table


def _apply(
    function: Callable[[Table], Any],
    options: Data,
    expected: Expectation,
    part: Part,
    first_row: int = -1,
) -> list[tuple[int, Any]]:
    # How many rows lie before a part is not known yet, only whether any do.
    first_row = int(not part.is_first) if first_row < 0 else first_row
    return [(len(table), function(table)) for table in part.tables(options, expected, first_row)]


def for_each_table[Result](
    parts: list[Part],
    options: Data,
    expected: Expectation,
    executor: Executor,
    function: Callable[[Table], Result],
    receive: Callable[[Result, int], None],
) -> None:
    """Calls the function wherever a block is read. `receive` gets the results here and in order,
    each with the count of its file's rows before that block."""
    work, first_row = functools.partial(_apply, function, options, expected), 0

    def in_turn(number: int, results: list[tuple[int, Result]] | InputError) -> None:
        nonlocal first_row
        first_row *= not parts[number].is_first
        if isinstance(results, InputError):
            if first_row:
                # Fail again here, now that the message can give the row's true number.
                work(parts[number], first_row)
            raise results
        for rows, result in results:
            receive(result, first_row)
            first_row += rows

    executor.run(work, parts, receive=in_turn)
