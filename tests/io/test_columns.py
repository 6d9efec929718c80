"""Dates, amounts and ids as they come, from files and from frames."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import InputError
from m3mpi.config.options import Data, Validation
from m3mpi.dataset import inference
from m3mpi.io import cells, sources
from m3mpi.io.memory import from_memory
from tests.support import reader, written

SOURCES = pytest.mark.parametrize("kind", ["csv", "parquet", "frame"])


def source(kind, options=None, **columns):
    frame = pd.DataFrame(columns)
    labels = np.arange(len(frame)) % 2
    if kind == "frame":
        return from_memory(frame, labels, "X", inference.expectation("X", options or Data()))
    getattr(frame.assign(y=labels), f"to_{kind}")(f"t.{kind}", index=False)
    return f"t.{kind}"


def training(kind, options=None, **columns):
    return reader().training(source(kind, options, **columns), options or Data())


def later(trained, kind, options=None, **columns):
    return reader().later(source(kind, **columns), trained.schema, options or Data(), ["0", "1"])


def values(dataset):
    return dataset.features.numbers[:, 0].tolist()


DATE_FORMS = [
    "%d%b%Y:%H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%d.%m.%Y, %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d-%b-%Y %H:%M:%S",
    "%B %d, %Y %I:%M:%S %p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%Y-%m-%d %H:%M:%S.000 +0000",
    "%a %b %d %H:%M:%S UTC %Y",
    "%Y-%b-%d %H:%M:%S",
    "%Y年%m月%d日 %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
]


@given(
    st.lists(st.integers(0, 3 * 10**9), min_size=1, max_size=5),
    st.sampled_from(DATE_FORMS),
    st.sampled_from(["csv", "parquet", "frame"]),
)
def test_any_spelling_of_dates_gives_their_days(seconds, form, kind):
    seconds = [*seconds, 20 * cells.DAY]  # This day settles the order.
    dates = [(datetime(1970, 1, 1) + timedelta(seconds=n)).strftime(form).upper() for n in seconds]
    dataset = training(kind, d=dates)
    assert dataset.schema.kinds == {0: "date"}
    assert values(dataset) == [n / cells.DAY for n in seconds]


def test_zones_count_after_any_fraction_of_a_second():
    dates = ["1970-01-02 01:00:00.000 +0100", "1970-01-01 04:00:00.0 -0800", "04JAN1970"]
    assert values(training("csv", d=dates)) == [1, 0.5, 3]


@SOURCES
def test_the_order_of_day_and_month_is_settled_once_and_saved(kind):
    unsettled = ["01/02/1970", "02/01/1970"]
    with pytest.raises(InputError, match=r"row 1.*column 'd'.*set data\.date_order"):
        training(kind, d=unsettled)
    stated = training(kind, Data(date_order="month_first"), d=unsettled)
    assert values(stated) == values(later(stated, kind, d=unsettled)) == [1, 31]
    settled = training(kind, d=["25/01/1970", "01/02/1970"])
    assert values(later(settled, kind, d=unsettled)) == [31, 1]
    assert values(later(settled, kind, Data(date_order="month_first"), d=unsettled)) == [1, 31]
    with pytest.raises(InputError, match=r"row 2.*'01/25/1970' is not a date in the order day_f"):
        later(settled, kind, d=["01/02/1970", "01/25/1970"])


@pytest.mark.parametrize("dates", [["25/01/70", "26/01/70"], ["25JAN70", "26JAN70"]])
def test_a_year_of_two_digits_needs_a_stated_order(dates):
    with pytest.raises(InputError, match="date_order"):
        training("csv", d=dates)
    assert values(training("csv", Data(date_order="day_first"), d=dates)) == [24, 25]


@SOURCES
@pytest.mark.parametrize(
    ("amounts", "numbers"),
    [
        (["$1,200.50", "-$3", "($4)", "$ 1,000"], [1200.5, -3, -4, 1000]),
        (["12 %", "0.5%", "0"], [12, 0.5, 0]),
        (["37.5 kg", "40kg"], [37.5, 40]),
        (["36 months", "60 months"], [36, 60]),
        (["1.200,50 €", "1.000 €", "2 000 €"], [1200.5, 1000, 2000]),
    ],
)
def test_amounts_of_one_unit_are_numbers(kind, amounts, numbers):
    trained = training(kind, x=amounts)
    assert values(trained) == numbers
    assert values(later(trained, kind, x=amounts[1:2] * 2)) == numbers[1:2] * 2


@SOURCES
@pytest.mark.parametrize("odd", ["€3", "3", "free"])
def test_mixed_units_are_refused_with_their_row(kind, odd):
    with pytest.raises(InputError, match=rf"row 3.*'{odd}' is not a number in '\$'"):
        training(kind, x=["$1", "$2", odd])


def test_a_later_table_may_leave_out_any_unit_but_the_percent_sign():
    assert values(later(training("csv", x=["$1", "$2"]), "parquet", x=[3, 4])) == [3, 4]
    with pytest.raises(InputError, match="not a number in '%'"):
        later(training("csv", x=["1%", "2%"]), "parquet", x=[0.01, 0.02])


@pytest.mark.parametrize("codes", [["1st", "2nd"], ["2WD", "4WD"], ["1 star", "2 stars"]])
def test_codes_that_start_with_a_number_stay_categories(codes):
    assert training("csv", x=codes).schema.categories == {0: codes}


def test_versions_are_no_dates_and_a_date_in_an_unknown_zone_is_no_category():
    assert training("frame", v=["1.2.10", "1.3.11"]).schema.categories
    with pytest.raises(InputError, match="YYYY-MM-DD"):
        training("csv", d=["Wed Jan 03 10:00:00 IST 2024", "Thu Jan 04 10:00:00 IST 2024"])


@pytest.mark.parametrize("title", ["", "25/01/2024\n", "25JAN2024,,,,\n"])
def test_dates_may_be_a_title_or_the_names_of_columns(title):
    path = written(f"{title}1/22/20,1/23/20,1/24/20,1/25/20,y\n" + "1,2,3,4,a\n5,6,7,8,b\n" * 5)
    dataset = reader().training(path, Data())
    assert len(dataset) == 10 and dataset.schema.names[0] == "1/22/20"


def test_whole_numbers_among_many_lettered_codes_are_codes():
    tickets = [f"PC {n}" if n % 4 == 0 else str(n) for n in range(100)]
    assert len(training("csv", ticket=tickets * 2).schema.categories[0]) == 100


NOISE = np.random.default_rng(0).normal(size=60)


@SOURCES
def test_ids_are_left_out_whatever_their_names(kind, monkeypatch):
    monkeypatch.setattr(sources, "PART_BYTES", 300)
    columns = {
        "Obs": range(1, 61),
        "n": [f"{n:03}" for n in range(60)],
        "who": [f"Smith, Mr. John {n}" for n in range(60)],
        "user_id": np.arange(60) * 7 % 61,
        "skips": [*range(30), *range(31, 61)],
        "day": pd.date_range("2020-01-01", periods=60),
        "x": NOISE,
    }
    trained = training(kind, **columns)
    assert trained.schema.used.tolist() == [4, 5, 6]
    assert "ids: 'Obs', 'n', 'who', 'user_id'; list one in data.num" in trained.schema.note_on_ids
    assert (
        len(later(trained, kind, **{name: columns[name] for name in ("skips", "day", "x")})) == 60
    )
    kept = training(kind, Data(numeric=["Obs"], categorical=["who"]), **columns)
    assert kept.schema.ids == [1, 3]


def test_a_counter_stays_if_it_is_the_time_or_the_only_column_or_has_no_name():
    path = source("csv", t=range(60), x=NOISE)
    assert not reader().training(path, Data(), None, Validation(time="t")).schema.ids
    assert training("csv", t=range(60)).schema.used.tolist() == [0]
    unnamed = written("".join(f"{n},{n % 7}.5,{n % 2}\n" for n in range(60)))
    assert not reader().training(unnamed, Data()).schema.ids


def test_a_counter_runs_through_files_that_sort_in_another_order():
    frame = pd.DataFrame({"n": range(60), "step": np.arange(60) % 5, "y": np.arange(60) // 30})
    for part in range(12):
        frame[5 * part : 5 * part + 5].to_csv(f"part-{part}.csv", index=False)
    assert reader().training("part-*.csv", Data()).schema.ids == [0]


def test_text_past_the_limit_on_categories_can_be_an_id():
    names = [None if n % 200 == 0 else f"u{n}" for n in range(60_000)]
    assert training("frame", who=names, x=np.resize(NOISE, 60_000)).schema.ids == [0]


@pytest.mark.parametrize(
    "form", ["it came {} days late, and was broken", "包裹晚到了{}天而且已经坏了"]
)
def test_prose_is_no_id(form):
    with pytest.raises(InputError, match="free text"):
        training("frame", note=list(map(form.format, range(60))), x=NOISE)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64"])
def test_long_codes_in_a_frame_stay_apart(dtype):
    codes = pd.Series(2**60 + np.arange(4) % 2, dtype=dtype)
    trained = training("frame", Data(categorical=["c"]), c=codes)
    assert trained.features.categories.tolist() == [[0, 1, 0, 1]]


@SOURCES
def test_a_column_that_the_old_rows_lack_is_learnt_only_on_request(kind):
    schema = training(kind, p=NOISE).schema

    def grown(options):
        new = source(kind, options, p=NOISE, year=2025, site=7)
        return reader().further(new, schema, options, ["0", "1"], None).schema

    assert grown(Data()) == schema
    asked = grown(Data(numeric=["year"], categorical=["site"]))
    assert list(map(asked.name, asked.used)) == ["p", "year", "site"]
    assert list(asked.categories.values()) == [["7"]]
