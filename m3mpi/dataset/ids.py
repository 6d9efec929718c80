"""Ids, which only tell rows apart. One would give the class away where rows are sorted by it."""

import itertools
import unicodedata

from m3mpi.dataset.profile import Profile
from m3mpi.io import cells
from m3mpi.io.table import Text

FEW_ROWS = 20  # Below this, values that never repeat prove nothing.
DISTINCT = 0.98  # Two people may share a name.
_SAMPLE_CELLS = 200
_WORDS_OF_PROSE = 4


def counts_rows(table: Profile, column: int) -> bool:
    """Its runs may come in any order, since the file part-10 is read before part-2."""
    if len(table) < FEW_ROWS or column not in table.counters:
        return False
    runs = sorted(table.counters[column], key=lambda run: run.start)
    return all(earlier.stop == later.start for earlier, later in itertools.pairwise(runs))


def is_named_like_one(table: Profile, column: int) -> bool:
    """Whether it holds distinct whole numbers, under a name such as `id`."""
    if len(table) < FEW_ROWS or column not in table.first_values:
        return False
    values = [cell.strip().removesuffix(".0") for cell in table.first_values[column]]
    return len(set(values)) == len(values) and all(map(str.isdigit, values))


def is_distinct_text(table: Profile, column: int) -> bool:
    """Whether its cells never repeat, and are neither prose nor measurements."""
    text = table.text(column)
    if len(table) < FEW_ROWS or not _never_repeats(text, len(table)):
        return False
    sample = list(map(cells.tidy, text.cells[:_SAMPLE_CELLS]))
    codes = sum(cell.isdigit() or cells.parse(cell, text.decimal)[0] == "text" for cell in sample)
    words = sum(map(_common_words, sample))
    return 2 * codes > len(sample) and words < _WORDS_OF_PROSE * len(sample)


def _never_repeats(text: Text, rows: int) -> bool:
    """A profile counts only so many distinct cells, and the others are taken to be as rare."""
    repeats = int(text.counts.sum()) - len(text.cells)
    gaps = int(text.counts.max()) - 1  # One cell, such as the empty one, may stand for many rows.
    return gaps / rows + (repeats - gaps) / len(text.cells) < 1 - DISTINCT


def _common_words(cell: str) -> float:
    """Names begin with capitals. Scripts that have no blanks spend two letters on a word."""
    words = [word.strip(".,;:!?") for word in cell.split()]
    wide_letters = sum(unicodedata.east_asian_width(letter) == "W" for letter in cell)
    return sum(word.isalpha() and not word.istitle() for word in words) + wide_letters / 2
