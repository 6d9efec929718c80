"""ARFF in any of its spellings gives back the rows that were written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import InputError
from m3mpi.io import arff
from m3mpi.io.table import dense
from tests.support import written

WORDS = st.text("ab7 ,%?{}'\"\\\n\té", min_size=1, max_size=5)
NUMBERS = st.sampled_from([0.0, None]) | st.floats(allow_nan=False, allow_infinity=False)
ESCAPES = {"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\t": r"\011", "é": r"\u00e9"}


def spelt(value, random):
    if not isinstance(value, str):
        return "?" if value is None else repr(value)
    if value.isalnum() and random.random() < 0.5:
        return value
    quote = random.choice("'\"")
    return quote + "".join(ESCAPES.get(letter, letter) for letter in value) + quote


def line_of(row, weight, omitted, random):
    separator = random.choice([",", ", ", " , ", " ", "\t"])
    if random.random() < 0.3:
        pairs = [f"{c} {spelt(v, random)}" for c, v in enumerate(row) if v != omitted[c]]
        line = "{" + ", ".join(pairs) + "}"
    else:
        line = separator.join(spelt(value, random) for value in row)
    return line + f", {{{weight}}}" * (weight != 1) + random.choice(["", " % it's", "\n\n% a,b"])


@given(st.data(), st.lists(WORDS, min_size=1, max_size=4, unique=True), st.randoms())
def test_random_rows_come_back(data, levels, random):
    row = st.tuples(NUMBERS, st.sampled_from([*levels, None]), WORDS, NUMBERS)
    rows = data.draw(st.lists(row, min_size=1, max_size=6))
    weights = [random.choice([1, 1, 2.5]) for _ in rows]
    lines = [
        "% A comment\n@RELATION 'r 1'\n@attribute 'x 1' NUMERIC",
        f"@attribute c {{{', '.join(spelt(level, random) for level in levels)}}}",
        "@Attribute\ts string\n@attribute n integer [0,9]\n@DATA",
        *(
            line_of(row, weight, (0, levels[0], "0", 0), random)
            for row, weight in zip(rows, weights, strict=True)
        ),
    ]
    (table,) = arff.read(written("\n".join(lines)), "utf-8")
    x, nominal, string, n = zip(*rows, strict=True)
    assert table.names == ["x 1", "c", "s", "n"] and table.categorical == {1}
    np.testing.assert_array_equal(dense(table.numbers), np.array([x, n], float).T)
    for column, words in ((1, nominal), (2, string)):
        text = table.texts[column]
        assert [text.cells[code] or None for code in text.codes] == list(words)
    assert weights == ([1] * len(rows) if table.weights is None else table.weights.tolist())


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("one,a,?", "'x': could not convert"),
        ("1,c,?", "'c' is not a value of 'y'"),
        ("1,a,2024-13", "'d': "),
        ("1,a", "it has 2 values for 3"),
        ("1,'a,?", "cannot read"),
        ("{3 1}", "each value needs an index from 0 to 2"),
        ("{0 1, 1}", "each value needs an index"),
    ],
)
def test_a_fault_names_its_line(row, fault):
    head = "@relation r\n@attribute x real\n@attribute y {a,b}\n@attribute d date yyyy-MM\n@data\n"
    with pytest.raises(InputError, match=f"line 8: {fault}"):
        list(arff.read(written(f"{head}1,a,2024-01\n\n{row}\n"), "utf-8"))
