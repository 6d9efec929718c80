"""One table gives one network, whatever holds it. A type that its source declares is believed."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from m3mpi import InputError, M3Classifier, load
from m3mpi.checkpoint.folder import Sink
from m3mpi.config import jobfile
from m3mpi.prediction.predict import Question, answer_dataset
from m3mpi.reading.read import Reader
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training.run import Run
from m3mpi.training.train import train
from tests.support import (
    LEARNERS,
    answers,
    base_table,
    facts,
    reader,
    refusal,
    run,
    succeed,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KINDS = ["float", "integer", "text", "boolean", "date", "duration"]
WORDS = ["007", "7", "x", "a,b", 'say "hi"', "é", "two\nlines", "it's", "5%"]


def random_column(kind, random, rows, gaps):
    numbers = random.integers(0, 9, rows)
    seconds = pd.to_timedelta(random.integers(-(10**11), 10**11, rows), "ms").as_unit("us")
    values = {
        "float": pd.Series(random.standard_t(2, rows) * (numbers > 2)),
        "integer": pd.Series(numbers, dtype="Int64"),
        "text": pd.Series(
            np.array(WORDS)[np.where(np.arange(rows) < 9, np.arange(rows) % 9, numbers)]
        ),
        "boolean": pd.Series(numbers > 3, dtype="boolean"),
        "date": pd.Series(pd.Timestamp("2001-02-03") + seconds),
        "duration": pd.Series(seconds / 1000),
    }[kind]
    return values.mask((random.random(rows) < 0.2) & (np.arange(rows) >= 9)) if gaps else values


def as_arff(frame):
    def cell(value):
        if pd.isna(value):
            return "?"
        if isinstance(value, str):
            return "'{}'".format(value.replace("'", "\\'").replace("\n", "\\n"))
        return value.isoformat() if isinstance(value, pd.Timestamp) else repr(float(value))

    types = {"M": "date", "O": "string"}
    head = [f"@attribute {name} {types.get(frame[name].dtype.kind, 'real')}" for name in frame]
    rows = [",".join(map(cell, row)) for row in frame.itertuples(index=False)]
    return "\n".join(["@relation r", *head, "@data", *rows])


def files_of(frame, kinds, gaps):
    frame.to_parquet("pandas.parquet")
    pl.from_pandas(frame).write_parquet("polars.parquet")
    frame.to_csv("t.csv", index=False)
    frame.to_csv("t.tsv.gz", index=False, sep="\t")
    yield from ["pandas.parquet", "polars.parquet", "t.csv", "t.tsv.gz"]
    if "duration" not in kinds:
        yield written(as_arff(frame), "t.arff")
    if set(kinds) <= {"float", "integer", "boolean"}:
        rows, labels = frame.iloc[:, :-1].to_numpy(float, na_value=np.nan), frame.y.to_numpy("S")
        np.savez("t.npz", X=rows, y=labels)
        with h5py.File("t.hdf5", "w") as file:
            file["X"], file["y"] = rows, labels
        yield from ["t.npz", "t.hdf5"]
        if not gaps:
            pairs = (" ".join(f"{c + 1}:{v!r}" for c, v in enumerate(row)) for row in rows.tolist())
            yield written("\n".join(map(" ".join, zip(frame.y, pairs, strict=True))), "t.svm")


def tables_of(rows, kinds):
    arrow = pa.Table.from_pandas(rows)
    yield from [rows, pl.from_pandas(rows), arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)]
    yield pa.concat_tables([arrow.slice(0, 7), arrow.slice(7)])
    yield rows.astype(object).where(rows.notna(), None).to_numpy()
    yield rows.astype({name: "category" for name in rows if rows[name].dtype.kind == "O"})
    if set(kinds) <= {"float", "integer", "boolean"}:
        matrix = rows.to_numpy(float, na_value=np.nan)
        yield from [matrix, sparse.csr_array(matrix), np.ma.masked_invalid(matrix), matrix.tolist()]


@given(
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from(LEARNERS),
    st.integers(0, 999),
)
def test_one_random_table_gives_one_digest_and_one_answer_from_every_source(
    kinds, gaps, learner, seed
):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {f"c{n}": random_column(kind, random, 40, gaps) for n, kind in enumerate(kinds)}
    )
    labels = np.array(["no", "yes", "maybe"])[np.arange(40) % 3]
    model = M3Classifier(learner).fit(rows, labels)
    scores, job = model.decision_function(rows), jobfile.to_job({"learner": {"name": learner}})
    for table in tables_of(rows, kinds):
        assert M3Classifier(learner).fit(table, labels).digest_ == model.digest_, type(table)
        assert (model.decision_function(table) == scores).all()
    network, executor = model.network_, Executor(threads=1)
    for path in files_of(rows.assign(y=labels), kinds, gaps):
        trained = train(
            Reader(executor).training(path, job.data), job, Run(executor, Sink(), Reporter())
        )
        assert trained.network.digest == model.digest_, path
        if not (path.endswith(("arff", "npz", "hdf5", "svm")) and "boolean" in kinds):
            assert trained.network.encoding.schema.kinds == network.encoding.schema.kinds
        later = Reader(executor).later(
            path, network.encoding.schema, job.data, network.plan.classes
        )
        assert (
            answer_dataset(later, Question(network, None, True), executor).scores == scores
        ).all()


def as_parquet(name="t.parquet", **columns):
    parquet.write_table(pa.table(columns), name)
    return name


def own_error(path, *words):
    return facts("train", path, "--test", path, "-o", "t.h5", *words)["test_error"]


@pytest.mark.parametrize(
    "labels", [["250.1", "250.10", "V1"], ["1.1", "1.10", "2"], ["007", "7", "8"]]
)
def test_labels_that_are_one_number_are_different_classes(labels):
    rows = "".join(f"{x},{y}\n" for x, y in enumerate(labels)) * 4
    arff = f"@relation r\n@attribute x numeric\n@attribute y {{{','.join(labels)}}}\n@data\n"
    for path in (
        as_parquet(x=[0, 1, 2] * 4, y=labels * 4),
        written("x,y\n" + rows),
        written(arff + rows, "t.arff"),
    ):
        succeed("train", path)
        assert answers("t.h5", path) == labels * 4
    assert M3Classifier().fit([[0], [1], [2]], labels).predict([[0], [1], [2]]).tolist() == labels


@pytest.mark.parametrize("values", [["007", "7", "x"], ["a", "a ", "b"], ["NA", None, "na"]])
def test_declared_text_is_believed_to_the_letter(values):
    assert own_error(as_parquet(c=values * 4, y=["p", "q", "r"] * 4)) == 0
    for dtype in ("category", "str", object):
        frame = pd.DataFrame({"c": pd.Series(values * 4, dtype=dtype)})
        assert M3Classifier().fit(frame, ["p", "q", "r"] * 4).digest_ == load("t.h5").digest_


def test_zeros_in_front_tell_categories_apart():
    assert (
        own_error(
            written("@relation r\n@attribute c {007,7}\n@attribute y {a,b}\n@data\n007,a\n7,b\n")
        )
        == 0
    )
    assert own_error(written("c,y\n" + "007,a\n7,b\n" * 3)) == 0


def test_measurements_as_text_are_not_taken_for_categories():
    rows, labels = base_table()
    frame = pd.DataFrame({"x": rows[:, 0].round(1).astype(str), "z": rows[:, 1]}).replace(
        "-0.0", "0.0"
    )
    with pytest.raises(InputError, match="holds numbers as text; list it in numeric"):
        M3Classifier().fit(frame, labels)
    assert M3Classifier(numeric=["x"]).fit(frame, labels).score(frame, labels) > 0.97


def test_a_pandas_index_is_no_column_unless_it_is_asked_for():
    frame = pd.DataFrame({"site": ["n", "s"] * 3, "x": range(6), "y": list("aaabbb")})
    frame.set_index("site").to_parquet("t.parquet")
    succeed("train", "t.parquet")
    assert load("t.h5").classes_.tolist() == ["a", "b"]
    assert load("t.h5").feature_names_in_.tolist() == ["x"]
    succeed("train", "t.parquet", "--label=site")
    assert load("t.h5").classes_.tolist() == ["n", "s"]


def test_an_arrow_table_leaves_out_a_pandas_index_too():
    frame = pd.DataFrame({"x": [1.0, 2, 8, 9]}, index=[7, 3, 5, 1])
    assert M3Classifier().fit(pa.Table.from_pandas(frame), list("aabb")).n_features_in_ == 1


def test_columns_named_by_years_are_matched_by_name():
    rows, labels = base_table()
    frame = pd.DataFrame(rows, columns=range(2020, 2024))
    assert M3Classifier().fit(frame, labels).score(frame.iloc[:, ::-1], labels) > 0.99


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([2**53, 2**53 + 1], dtype="Int64"),
        pd.Series([True, False], dtype="boolean"),
        pd.Series(pd.to_timedelta([1, 2], "h")),
    ],
)
def test_labels_come_back_in_their_own_type(labels):
    predicted = M3Classifier().fit([[0], [1]], labels).predict([[0], [1]])
    assert predicted.dtype.kind == labels.dtype.kind and list(predicted) == list(labels)


def test_pandas_categories_of_numbers_stay_categories_in_parquet():
    frame = pd.DataFrame({"c": pd.Categorical([1, 2, 3] * 4), "y": list("aba") * 4})
    frame.to_parquet("t.parquet")
    assert (
        facts("train", "t.parquet")["digest"] == M3Classifier().fit(frame[["c"]], frame.y).digest_
    )


@pytest.mark.parametrize(
    "frame_of", [pl.DataFrame, pa.table, pd.DataFrame], ids=["polars", "arrow", "pandas"]
)
def test_the_columns_of_any_frame_are_matched_by_name(frame_of):
    rows, labels = base_table()
    model = M3Classifier().fit(frame_of(dict(zip("abcd", rows.T, strict=True))), labels)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert model.score(frame_of(dict(zip("dcba", rows.T[::-1], strict=True))), labels) > 0.99


def test_durations_are_the_same_in_any_unit_and_no_plain_numbers():
    spans = pa.array([1, 2, 8, 9], pa.duration("s"))
    succeed("train", as_parquet(t=spans, y=list("aabb")))
    assert answers("t.h5", as_parquet("p.parquet", t=spans.cast(pa.duration("ms")))) == list("aabb")
    assert load("t.h5").predict(np.array([[1500], [8500]], "m8[ms]")).tolist() == ["a", "b"]
    assert "training had durations" in refusal("predict", "t.h5", as_parquet("p.parquet", t=[1000]))


def test_booleans_are_the_same_in_python_and_in_files():
    frame = pd.DataFrame({"f": [True, False] * 5, "y": [False, True] * 5})
    frame.to_parquet("t.parquet")
    model = M3Classifier().fit(frame[["f"]], frame.y)
    model.save("python.h5")
    for path in (
        "t.parquet",
        written("f,y\nTRUE,false\nFALSE,true\n"),
        written("f,y\n1,0\n0,1\n", "n.csv"),
    ):
        assert facts("evaluate", "python.h5", path, "--set=data.label=y")["error"] == 0
    assert facts("train", "t.parquet")["digest"] == model.digest_
    assert load("t.h5").classes_.dtype == bool and load("t.h5").score(frame[["f"]], frame.y) == 1
    numbers = pd.DataFrame({"f": [0, 1] * 5})
    assert (
        M3Classifier().fit(numbers, list("ab") * 5).score(numbers.astype(bool), list("ab") * 5) == 1
    )


def test_a_column_of_lists_is_refused_only_if_it_is_needed():
    path = as_parquet(x=[1, 2, 8, 9], tags=[[1], [], [2], [3]], y=list("aabb"))
    assert "column 'tags' holds list" in refusal("train", path)
    assert own_error(path, "--set=data.ignore=tags") == 0


def test_libsvm_files_that_count_from_another_index():
    zero, one = written("a 0:1\nb 1:1\nc 2:1\n", "0.svm"), written("a 1:1\nb 2:1\nc 3:1\n", "1.svm")
    for first, second in ((zero, one), (one, zero)):
        assert "data.first_index" in refusal("train", first, "--test", second)
    succeed("train", one, "-o", "t.h5")
    assert answers("t.h5", written("b 1:1\nc 2:1\n"), "--set=data.first_index=0") == ["b", "c"]
    dump_svmlight_file(np.eye(3), [0, 1, 2], "t.svm")
    assert own_error("t.svm") == 0


def test_libsvm_columns_may_be_categories():
    rows = "".join(f"{'aba'[code]} 1:{code} 2:1\n" for code in range(3)) * 3
    assert (
        own_error(written(rows, "t.svm"), "--set=data.categorical=0", "--learner=perceptron") == 0
    )
    succeed("extend", "t.h5", new := written("c 1:7 2:1\nd 1:8 2:1\n", "new.svm"), "-o", "n.h5")
    assert answers("n.h5", new) == ["c", "d"]


def test_a_precomputed_kernel_is_refused():
    path = written("1 0:1 1:4 2:6 3:1\n1 0:2 1:6 2:18 3:0\n2 0:3 1:1 2:0 3:1\n")
    assert "precomputed kernel" in refusal("train", path)


ARFF = "@relation r\n@attribute x {}\n@attribute y {{a,b}}\n@data\n{}\n"


@pytest.mark.parametrize(
    "kind, rows, values",
    [
        ("integer", "1,a\n1.5,b", [1, 1.5]),
        ("numeric", "1,a % note\n2,b", [1, 2]),
        ("numeric % cm", "1,a\n2,b", [1, 2]),
        ("numeric", "1\ta\n2 b", [1, 2]),
        ("integer [1,10]", "1,a,{1}\n2,b", [1, 2]),
        ("numeric", "{0 1} % note\n{0 2, 1 b}", [1, 2]),
        ("date 'dd/MM/yyyy HH:mm'", "'02/01/1970 00:00',a\n'03/01/1970 12:00',b", [1, 2.5]),
    ],
)
def test_arff_as_weka_reads_it(kind, rows, values):
    dataset = reader().training(written(ARFF.format(kind, rows)), jobfile.to_job({}).data)
    assert sparse.csr_array(dataset.features.numbers).toarray().ravel().tolist() == values
    assert dataset.labels.tolist() == [0, 1]


@pytest.mark.parametrize("by_columns, user_block", [(False, 512), (True, 0), (True, 512)])
def test_hdf5_as_matlab_writes_it(by_columns, user_block):
    rows, labels = np.array([[1.0, 5], [2, 6], [8, 5], [9, 6]]), np.array([0, 0, 1, 1])
    with h5py.File("t.mat", "w", userblock_size=user_block) as file:
        file["X"], file["y"] = (rows.T, labels[None]) if by_columns else (rows, labels)
    with open("t.mat", "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file" * bool(user_block))
    assert facts("train", "t.mat")["digest"] == M3Classifier().fit(rows, labels).digest_


def test_record_arrays_have_named_and_typed_columns():
    records = np.array(
        [(1.5, b"u", b"a"), (2, b"v", b"b")] * 3, [("x", "f8"), ("c", "S1"), ("y", "S1")]
    )
    with h5py.File("t.hdf5", "w") as file:
        file["table"] = records
    digest = M3Classifier().fit(records[["x", "c"]], records["y"]).digest_
    assert (
        facts("train", "t.hdf5")["digest"]
        == facts("train", "t.hdf5", "--label=y")["digest"]
        == digest
    )


@pytest.mark.parametrize(
    "training, later, expected",
    [
        ("x;z;y\n1;0;a\n2;1;a\n8;0;b\n9;1;b\n", "sep=;\n1;0\n9;1\n", "ab"),
        ('note,y\n"Hello,\nworld",a\nok,a\nno,b\nno,b\n', None, "aabb"),
        (
            'note,y\n"Hello,\n\n,\nworld",a\nok,a\n,\nno,b\n',
            'note\nok\nno\n"Hello, , world"\n',
            "aba",
        ),
        (
            "d,y\n2024/01/03,a\n2024/01/04,a\n2024/02/23,b\n2024/02/24,b\n",
            "d\n2024-1-9\n2024.03.01\n",
            "ab",
        ),
        ("x,c,y\n1,u v,a\n2,w,b\n", "x,c\n" + '1,"u\nv"\n' * 3, "aaa"),
        ("c,y\n" + "New York,a\nSan Jose,b\n" * 2, "c\nNew York\nSan Jose\n", "ab"),
        ("x;y\n1;1,2\n2;1,2\n8;3\n9;3\n", None, ["1,2", "1,2", "3", "3"]),
    ],
)
def test_text_as_people_write_it(training, later, expected):
    succeed("train", written(training))
    assert answers("t.h5", written(later or training, "p.csv")) == list(expected)


@pytest.mark.parametrize(
    "later, count",
    [
        ("u,v\n1,1\n,\n9,9\n", 3),
        ("u,v\n,\n1,1\n\n  \n9,9\n,\n", 4),
        (",\n1,1\n,,,\n", 3),
        ('u\tv\n1\t1\n\t\n""\t""\n', 3),
        ("u,v\n,\n", 1),
        (",\n", 1),
        ("Title,\n,\nu,v\n1,1\n", 1),
    ],
)
def test_every_row_gets_an_answer_and_a_blank_line_none(later, count):
    assert "4 rows" in run("train", written("u,v,y\n1,1,a\n2,,a\n,,\n\n,8,b\n9,9,b\n")).stderr
    assert len(answers("t.h5", written(later, "p.csv"))) == count


def test_predictions_are_written_in_the_format_of_their_suffix():
    succeed("train", written("x,y\n1,=a\n2,=a\n8,b\n9,b\n"))
    for name in ("p.parquet", "p.csv.gz", "p.txt"):
        succeed("predict", "t.h5", "t.csv", "--scores", "-o", name)
    table, text = pd.read_parquet("p.parquet"), pd.read_csv("p.csv.gz")
    assert table.prediction.tolist() == ["=a", "=a", "b", "b"] and text.equals(pd.read_csv("p.txt"))
    np.testing.assert_allclose(table.iloc[:, 1:], text.iloc[:, 1:], rtol=1e-6)
    assert (
        ".parquet" in refusal("predict", "t.h5", "t.csv", "-o", "p.xlsx")
        and not Path("p.xlsx").exists()
    )


def test_a_recoded_column_is_refused_but_new_categories_are_answered():
    frame = pd.DataFrame({"smoker": ["yes", "no"] * 20})
    model = M3Classifier().fit(frame, [0, 1] * 20)
    with pytest.raises(InputError, match="has 'Y', 'N' where training had 'no', 'yes'"):
        model.predict(pd.DataFrame({"smoker": ["Y", "N"] * 20}))
    with warnings.catch_warnings(action="ignore"):
        assert len(model.predict(pd.DataFrame({"smoker": ["never"] * 40}))) == 40
