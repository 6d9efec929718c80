"""The columns that `validation.group` and `validation.time` name."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from m3mpi import InputError
from m3mpi.config.options import Data, Validation
from m3mpi.dataset import splitting
from tests.support import reader, written

BOTH = Validation(group="who", time="when")
FRAME = pd.DataFrame(
    {
        "who": [2**60 + 1, 2**60, 2**60 + 1, 5],
        "when": ["1970-01-03", "1970-01-02", "1970-01-01 12:00", "1970-01-05"],
        "x": [0.5, 1, 2, 3],
        "y": list("abab"),
    }
)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("ignore", [[], ["who", "when"]])
def test_groups_and_times_are_read(name, ignore):
    (FRAME.to_csv if name == "t.csv" else FRAME.to_parquet)(name, index=False)
    options = Data(ignore=ignore)
    first = reader().training(name, options, None, BOTH)
    further = reader().further(name, first.schema, options, ["a", "b"], None, BOTH)
    again = reader().later(name, first.schema, options, ["a", "b"], BOTH)
    for dataset in (first, further, again):
        assert pd.factorize(dataset.validation_groups)[0].tolist() == [0, 1, 0, 2]
        assert dataset.times.tolist() == [2, 1, 0.5, 4]
        assert dataset.schema.used.tolist() == ([2] if ignore else [1, 2])
    FRAME.drop(columns="who").to_csv("later.csv", index=False)
    assert len(reader().later("later.csv", first.schema, Data(), ["a", "b"])) == 4


@pytest.mark.parametrize(
    ("row", "fault"), [(",3", "'who'.*validation.group"), ("u,", "'when'.*validation.time")]
)
def test_a_gap_is_refused_only_in_a_row_that_is_used(row, fault):
    rows = "who,when,w,y\nu,1,1,a\nv,2,1,b\n"
    options = Data(weight="w", unlabelled="skip")
    unused = written(f"{rows}{row},0,a\n{row},1,\n")
    assert len(reader().training(unused, options, None, BOTH)) == 2
    with pytest.raises(InputError, match=rf"t.csv, row 3 \(line 4\), column {fault}"):
        reader().training(written(f"{rows}{row},1,a\n"), options, None, BOTH)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series], ids=range(4))
@pytest.mark.parametrize("are_typed", [False, True])
def test_values_in_memory_give_what_the_columns_of_a_file_give(form, are_typed):
    FRAME.to_csv("t.csv", index=False)
    dataset = reader().training("t.csv", Data(), None, BOTH)
    who = FRAME.who if are_typed else FRAME.who.astype(str)
    when = pd.to_datetime(FRAME.when, format="ISO8601") if are_typed else FRAME.when
    hashes, times = splitting.from_memory(form(who.tolist()), form(when.tolist()), 4)
    assert (hashes == dataset.validation_groups).all() and (times == dataset.times).all()
    with pytest.raises(InputError, match=r"groups has the shape \(3,\)"):
        splitting.from_memory(form([1, 2, 3]), None, 4)
    with pytest.raises(InputError, match="times, row 2"):
        splitting.from_memory(None, form([1.0, np.nan]), 2)


@pytest.mark.parametrize("weight", ["w", 1, -2])
@pytest.mark.parametrize(
    ("later", "weights"),
    [("y,x,w\na,0,8\n", [8]), ("0,8,a\n", [8]), ("x,y\n0,a\n", None)],
)
def test_a_later_table_has_weights_if_it_has_their_column(weight, later, weights):
    schema = reader().training(written("x,w,y\n0,1,a\n1,1,b\n"), Data(weight=weight)).schema
    dataset = reader().later(written(later), schema, Data(), ["a", "b"], weight=weight)
    assert (dataset.weights if weights is None else dataset.weights.tolist()) == weights
