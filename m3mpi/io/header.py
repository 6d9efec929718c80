"""Telling titles and a header from the rows of a delimited file."""

from dataclasses import dataclass, field

from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.table import Expectation

Row = list[str]
Kinds = list[bool | None]  # for each cell: True for a number, False for a word, None if missing


def _is_word(cell: str) -> bool:
    return cells.parse(cell)[0] == "text"


def _is_date(cell: str) -> bool:
    return cells.parse(cell)[0] == "date"


def _recurs(rows: list[Row], expected: Expectation) -> bool:
    """Whether a cell of the first row is a known value, or occurs again in its column."""
    first = rows[0]
    known = expected.values & {cell.casefold() for cell in first}
    return bool(known) or any(
        a and a == b for row in rows[1:] for a, b in zip(first, row, strict=False)
    )


def is_title(rows: list[Row], fields: int, expected: Expectation) -> bool:
    """Whether the first row is a caption above the table."""
    first, filled = rows[0], [cell for cell in rows[0] if cell]
    numbers = sum(not _is_word(cell) for cell in filled)
    if len(filled) == 1 and _is_date(filled[0]) and not (expected.widths and len(first) == fields):
        return fields > 1
    if not _is_word(filled[0]) or 2 * numbers > len(filled) or _recurs(rows, expected):
        return False
    if len(first) != fields:
        return True
    # A spreadsheet pads a title to the table's width, which in a narrow table looks like a row.
    sure = fields > 3 or not expected.widths or any(c.casefold() in expected.names for c in rows[1])
    return sure and fields > 1 and bool(first[0]) and not any(first[1 + (fields > 3) :])


def omits_row_names(rows: list[Row], fields: int) -> bool:
    """R writes no name above its first column, which holds row names."""
    first, body = rows[0], rows[1:]
    if len(first) != fields - 1 or fields < 3 or not all(first) or len(body) < 3:
        return False
    names, counted = [row[0] for row in body], [row[0].isdigit() for row in body]
    return (
        len(set(names)) == len(names)
        and all(counted)
        and not any(map(cells.NUMBER.fullmatch, first))
    )


@dataclass
class _Clues:
    """What the first row's cells say, column by column, when set beside the rows below."""

    numbers: list[float] = field(default_factory=list)
    recurring: int = 0  # words that stand in other rows too
    above_numbers: int = 0  # words at the top of a numeric column
    novel: int = 0  # other words that stand nowhere else
    above_categories: bool = False  # whether one of those tops a column of few values


def _clues(rows: list[Row], kinds: list[Kinds], expected: Expectation) -> _Clues:
    clues = _Clues()
    folded = [list(map(str.casefold, row)) for row in rows]
    body = [(row, line) for row, line in zip(folded, kinds, strict=True) if row != folded[0]]
    for column, cell in enumerate(folded[0]):
        below = [row[column] for row, _ in body]
        kinds_below = [line[column] for _, line in body]
        if _is_date(cell) and any(map(cells.NUMBER.fullmatch, below)):
            clues.above_numbers += 1
        elif kinds[0][column]:
            clues.numbers.append(cells.parse(rows[0][column].replace(",", "."))[1])
        elif kinds[0][column] is None:
            continue
        elif cell in below or cell in expected.values:
            clues.recurring += 1
        elif kinds_below.count(True) > kinds_below.count(False):
            clues.above_numbers += 1
        else:
            clues.novel += 1
            clues.above_categories |= 0 < 5 * len(set(below)) <= len(below)
    return clues


def _verdict_with_numbers(clues: _Clues, fields: int, expected: Expectation) -> bool | None:
    numbers = clues.numbers
    if len(numbers) >= max(3, fields - 1) and numbers == list(range(len(numbers))):
        return not clues.recurring  # the names that pandas gives to unnamed columns
    if clues.above_numbers > len(numbers) + clues.recurring:
        return True
    # Years or wavelengths can be names: they ascend, beside a word that no row repeats.
    ascending = numbers == sorted(set(numbers)) and not clues.recurring and clues.above_categories
    return None if clues.above_numbers or (ascending and not expected.widths) else False


def _verdict_of_words(clues: _Clues, has_gaps: bool, expected: Expectation) -> bool | None:
    if expected.widths and has_gaps and not clues.above_numbers:
        return False  # a row of new categories and missing values
    # A word above numbers says more than a word that merely does not recur.
    votes = 2 * clues.above_numbers + clues.novel
    if votes <= clues.recurring:
        return False
    header_is_likely = clues.above_numbers or expected.names or not expected.widths
    return True if votes > 2 * clues.recurring and header_is_likely else None


def _has_known_names(row: Row, expected: Expectation) -> bool:
    """A name that is also a value proves nothing alone, in a column that could hold the value."""
    folded = list(map(str.casefold, row))
    words = set(filter(_is_word, expected.names.intersection(folded)))
    values = expected.values - expected.classes
    if expected.widths[-1:] == (len(row),) and -len(row) <= expected.label < len(row):
        values |= expected.classes & {folded[expected.label]}
    only_names = (expected.names - expected.values).intersection(folded)
    return bool(words - values) or len(words) > 1 or 1 < len(row) == len(only_names)


def is_rule(row: Row) -> bool:
    """Whether the row is the line that a database client draws under a header."""
    line = "".join(row)
    return "--" in line and set(line) <= set("-+:")


def has_header(rows: list[Row], kinds: list[Kinds], source: str, expected: Expectation) -> bool:
    fields = len(rows[0])
    if _has_known_names(rows[0], expected):
        return True
    clues = _clues(rows, kinds, expected)
    if clues.numbers:
        header = _verdict_with_numbers(clues, fields, expected)
    else:
        header = _verdict_of_words(clues, None in kinds[0], expected)
    if header is None:
        raise InputError(
            f"{source}: the first row ({', '.join(rows[0][:6])}) could be a header or data; "
            "set data.header to true or false"
        )
    return header


def further_file_has_header(rows: list[Row], kinds: list[Kinds], expected: Expectation) -> bool:
    """For a file after the first of a source, which may repeat that one's header or omit it.

    A header with other names counts too, so that the file is refused and not read as data.
    """
    names = {name.casefold() for name in (expected.first and expected.first.names) or ()}
    if not names:
        return False
    shared = names & {cell.casefold() for cell in rows[0]}
    if 2 * len(shared) >= len(names):
        return True
    clues = _clues(rows, kinds, expected)
    if clues.above_numbers > len(clues.numbers) + clues.recurring:
        return True
    if clues.recurring or rows[0] in rows[1:]:
        return False
    keeps_a_name = any(name and _is_word(name) for name in shared)
    return keeps_a_name or (clues.above_categories and not clues.numbers)
