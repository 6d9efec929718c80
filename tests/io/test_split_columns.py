"""The columns that `validation.group` and `validation.time` name."""

import pandas as pd
import pytest

from m3mpi import InputError
from m3mpi.config.options import Data, Validation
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
    for dataset in (first, further):
        assert dataset.validation_groups.tolist() == [0, 1, 0, 2]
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
