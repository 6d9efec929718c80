"""Files as other programs export them: each is read rightly, or refused by its cause."""

import csv
import io
from compression import bz2, gzip, lzma, zstd
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from m3mpi import InputError, M3Classifier
from m3mpi.config.options import Data
from m3mpi.io import sources
from m3mpi.io.shards import is_part_of
from m3mpi.io.widening import WideningWriter
from tests.support import answers, reader, refusal, succeed, written

PAIR = "x,y\n" + "0,a\n1,b\n" * 10


def read(source, **options):
    return reader().training(source, Data(**options))


def in_folder(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


@pytest.mark.parametrize("source", ["t", "t/day=1", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta Lake"), (".hoodie/0.commit", "Hudi")]
)
def test_a_table_whose_log_says_which_files_count_is_refused(source, log, name):
    pd.read_csv(written(PAIR)).to_parquet(in_folder("t/day=1/0.parquet"))
    written("{}", in_folder(f"t/{log}"))
    with pytest.raises(InputError, match=name):
        read(source)
    assert len(read("t/day=1/0.parquet")) == 20


@pytest.mark.parametrize("store_schema", [True, False])
def test_old_timestamps_reach_past_2262(store_schema):
    moments = [datetime(9999, 12, 31), datetime(2300, 1, 1)]
    old = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    parquet.write_table(pa.table({"t": moments, "y": ["a", "b"]}), "t.parquet", **old)
    days = [(moment - datetime(1970, 1, 1)).days for moment in moments]
    assert read("t.parquet").features.numbers.ravel().tolist() == days


def test_only_the_default_partition_is_missing():
    for country, label in (("NA", "a"), ("US", "b"), ("__HIVE_DEFAULT_PARTITION__", "c")):
        rows = pa.table({"x": [0, 1] * 5, "y": [label] * 10})
        parquet.write_table(rows, in_folder(f"t/year=2024/cc={country}/0.parquet"))
    dataset = read("t")
    assert dataset.schema.categories == {3: ["NA", "US"]} and dataset.missing == 10


@pytest.mark.parametrize("codes", [["007", "1", "NA"], ["1", "2", "3"], pd.Categorical([1, 2, 3])])
def test_partitions_keep_the_type_that_pandas_declared(codes):
    frame = pd.DataFrame({"x": [0, 1, 1], "y": list("aba"), "c": codes})
    frame.to_parquet("t", partition_cols=["c"])
    assert list(map(len, read("t").schema.categories.values())) == [3]


def test_a_damaged_page_is_refused():
    rows = pa.table({"x": np.arange(50) / 7, "y": np.arange(50) % 2})
    plain = {"compression": None, "use_dictionary": False}
    parquet.write_table(rows, "t.parquet", write_page_checksum=True, **plain)
    content = bytearray(Path("t.parquet").read_bytes())
    content[content.index(np.float64(20 / 7).tobytes())] ^= 1
    Path("t.parquet").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read("t.parquet")


@pytest.mark.parametrize("header", [b"MATLAB 7.3", b""])
def test_labels_of_a_transposed_matrix_are_found_under_any_name(header):
    with h5py.File("t.mat", "w", userblock_size=512) as file:
        file["fea"], file["gnd"] = np.arange(240).reshape(4, 60) % 3, np.arange(60)[None] % 2
    with open("t.mat", "r+b") as raw:
        raw.write(header)
    dataset = read("t.mat")
    assert (len(dataset), dataset.numeric, dataset.classes.keys) == (60, 4, ["0", "1"])


@pytest.mark.parametrize("is_virtual", [True, False])
def test_hdf5_whose_rows_lay_in_a_lost_file_is_refused(is_virtual):
    with h5py.File(in_folder("d/rows.hdf5"), "w") as file:
        file["X"] = np.eye(4, 3)
    with h5py.File("d/t.hdf5", "w") as file:
        file["y"] = [0, 1, 0, 1]
        layout = h5py.VirtualLayout((4, 3), "f8")
        layout[:] = h5py.VirtualSource("rows.hdf5", "X", (4, 3))
        if is_virtual:
            file.create_virtual_dataset("X", layout)
        else:
            file["X"] = h5py.ExternalLink("rows.hdf5", "X")
    assert (read("d/t.hdf5").features.numbers == np.eye(4, 3)).all()
    Path("d/rows.hdf5").unlink()
    with pytest.raises(InputError, match=r"rows\.hdf5.*missing"):
        read("d/t.hdf5")


@pytest.mark.parametrize("size", [10**4, 10**7])
@pytest.mark.parametrize("row", ["007,1,b\n", '"007",1,b\n', " 007 ,1,b\n"])
def test_zeros_in_front_count_however_late_they_come(row, size, monkeypatch):
    monkeypatch.setattr(sources, "PART_BYTES", size)
    dataset = read(written("code,n,y\n" + "7,0,a\n8,10,c\n" * 6000 + row))
    assert dataset.schema.categories == {0: ["007", "7", "8"]}


@pytest.mark.parametrize(
    "one_file",
    [
        "\ufeffc,d,y\n" + "u,p,a\nv,q,b\n" * 10,
        '\ufeff"c","d","y"\n' + "u,p,a\nv,q,b\n" * 10,
        "0,1,2\n" + "5,5,0\n9,9,1\n" * 10,
        ",2019,c,d,y\n" + "0,5,1,1,a\n1,9,2,2,b\n" * 10,
    ],
)
def test_files_joined_end_to_end_are_refused(one_file):
    with pytest.raises(InputError, match=r"row 21 .* repeats the header"):
        read(written(one_file * 2))


def test_a_row_may_equal_a_header_of_numbers():
    assert len(read(written("0,1,2\n" + "1,1,0\n0,0,2\n" * 10 + "0,1,2\n"))) == 21


@pytest.mark.parametrize("marker", [".", "\\N", "#NULL!", "#DIV/0!", "<NA>"])
def test_markers_of_other_programs_are_missing_values(marker):
    assert read(written(f"{PAIR}0.5,a\n{marker},a\n")).missing == 1
    with pytest.raises(InputError, match="has no label"):
        read(written(f"{PAIR}0,{marker}\n"))
    assert read("t.csv", unlabelled="skip").classes.keys == ["a", "b"]


@given(st.lists(st.text('a",;\\', min_size=1, max_size=5), min_size=1, max_size=4), st.booleans())
def test_quotes_may_be_doubled_or_follow_a_backslash(words, is_escaped):
    """A cell that would be valid in both ways is read as the standard has it."""
    words = [f'5" {word}' if is_escaped else f"a{word}" for word in words]
    text = io.StringIO()
    escaping = {"doublequote": False, "escapechar": "\\"} if is_escaped else {}
    rows = [[word, label, label] for word in words for label in (0, 1)]
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, **escaping).writerows([list("sxy"), *rows])
    assert set(read(written(text.getvalue())).schema.categories[0]) == set(words)


@pytest.mark.parametrize("footer", ["(20 rows)\n\n", "\n(20 rows affected)\n", "20 rows selected."])
@pytest.mark.parametrize("rule", ["", "---+---\n"])
def test_what_a_database_client_draws_around_the_rows_is_skipped(footer, rule):
    dataset = read(written(f" x | y\n{rule}" + " 0 | a\n 1 | b\n" * 10 + footer))
    assert (len(dataset), dataset.schema.names, dataset.numeric) == (20, ["x", "y"], 1)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.zst"])
@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_compression_is_told_by_content(module, name):
    packed = module.compress(PAIR.encode())
    Path(name).write_bytes(packed)
    assert len(read(name)) == 20
    Path(name).write_bytes(packed[:-9])
    with pytest.raises(InputError, match="cannot read"):
        read(name)


def test_feather_is_read_like_parquet():
    frame = pd.read_csv(written(PAIR)).assign(c=pd.Categorical([1, 2] * 10))
    rows = pa.Table.from_pandas(frame)
    with pa.ipc.new_file("t.feather", rows.schema) as file:
        file.write_table(rows, 7)
    frame.to_parquet("t.parquet")
    feather, expected = read("t.feather", label="y"), read("t.parquet", label="y")
    assert feather.schema == expected.schema
    assert all(map(np.array_equal, feather.features, expected.features, strict=True))


@pytest.mark.parametrize(
    "cell", ["a" * 200_000, "a" * 3_000_000, '"' + "a; b\n" * 50_000 + '"'], ids=len
)
def test_a_very_long_cell_is_read(cell):
    path = written(f"note,x,y\n{cell},0,a\n" + "u,0,a\nv,1,b\n" * 10)
    assert len(read(path, ignore=["note"])) == 21


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("wider", [0, 1])
def test_shards_may_differ_by_a_column_that_is_not_needed(suffix, wider):
    for number in (0, 1):
        frame = pd.DataFrame({"note": "n", "x": [number, 5], "c": ["007", "7"], "y": ["a", "b"]})
        frame = frame if number == wider else frame.drop(columns="note")
        getattr(frame, f"to_{suffix}")(in_folder(f"t/{number}.{suffix}"), index=False)
    trained = read("t", ignore=["note"])
    for dataset in (trained, reader().later("t", trained.schema, Data(), ["a", "b"])):
        assert dataset.features.numbers.ravel().tolist() == [0, 5, 1, 5]
        assert dataset.features.categories.tolist() == [[0, 1, 0, 1]]
    with pytest.raises(InputError, match="the column 'note'"):
        read("t")


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (pa.array([1], pa.int32()), pa.array([2**40]), [1, 2**40]),
        (pa.array([1]), pa.array(["A3"]), ["1", "A3"]),
        (pa.array(["A3"]), pa.array([1]), ["A3", "1"]),
        (pa.array([None]), pa.array([0.5]), [None, 0.5]),
        (pa.array([-1]), pa.array([2**63], pa.uint64()), ["-1", str(2**63)]),
    ],
)
def test_a_kept_column_takes_a_type_that_holds_all_the_files(first, second, both):
    writer = WideningWriter(Path("out.parquet"), ["id"])
    for column in (first, second, first):
        writer.write([column])
    writer.close()
    assert parquet.read_table("out.parquet")["id"].to_pylist() == [*both, both[0]]


def test_predict_answers_each_row_once_and_spares_the_test_file():
    succeed("train", written(PAIR), "--test", written(PAIR, "test.csv"))
    assert "also an input" in refusal("predict", "t.h5", "t.csv", "-o", "test.csv")
    assert answers("t.h5", written("x\n0\n\n1\n", "p.csv"))[::2] == ["a", "b"]
    assert len(answers("t.h5", written("x\n\n", "p.csv"))) == 1
    written("x\n0\n", in_folder("p/0.csv"))
    written("note,y,x\nn,b,1\n", "p/1.csv")
    assert answers("t.h5", "p") == ["a", "b"]
    index = pd.RangeIndex(100, 104, 2, name="id")
    pd.DataFrame({"x": [0, 1]}, index).to_parquet("p.parquet", row_group_size=1)
    assert answers("t.h5", "p.parquet", "--keep=id") == ["100", "102"]
    assert answers("t.h5", written('s,x\n"5\\" nail",0\n', "p.csv"), "--keep=s") == ['5" nail']


def test_a_header_is_no_row_to_predict():
    succeed("train", written("colour,y\n" + "u,a\nv,b\n" * 5))
    joined = written("colour\nu\nv\ncolour\nu\n", "p.csv")
    assert "row 3 (line 4) repeats the header" in refusal("predict", "t.h5", joined)
    succeed("train", written("home,away,result\n" + "t0,t9,home\nt9,t0,away\nt0,t0,draw\n" * 5))
    assert answers("t.h5", written("away,home\nt0,t9\nt9,t0\n", "p.csv")) == ["away", "home"]


@pytest.mark.parametrize(
    ("source", "output", "is_read"),
    [
        ("g/*.csv", "g/out/p.csv", False),
        ("g/**/*.csv", "g/p.csv", True),
        ("g/**/*.csv", "g/_out/p.csv", False),
        ("g/*", "g/out/p.csv", True),
        ("g", "g/out/p.csv", True),
        ("g", "g.csv", False),
    ],
)
def test_an_output_belongs_to_a_source_just_where_it_would_be_read(source, output, is_read):
    Path("g/out").mkdir(parents=True)
    assert is_part_of(source, Path(output)) == is_read


def test_a_synthetic_table_past_the_limit_is_refused_at_once():
    with pytest.raises(InputError, match=r"columns.*16777216"):
        read("synthetic:blobs,columns=16777217,rows=10")


@pytest.mark.parametrize("dtype", ["str", "string", object, "category"])
def test_the_first_missing_label_is_named(dtype):
    with pytest.raises(InputError, match=r"row 1: \S+ is missing"):
        M3Classifier().fit([[0], [1], [2]], pd.Series([None, "yes", "no"], dtype=dtype))
