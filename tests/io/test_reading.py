"""Files as people save them give the clean file's network, or a message with the cause."""

import bz2
import gzip
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from m3mpi import InputError, M3Classifier
from m3mpi.config import jobfile
from m3mpi.config.options import Data
from m3mpi.io import cells, textfile
from m3mpi.io.dialect import records
from m3mpi.reading.parts import parts_of, tables_of
from tests.support import blobs, facts, reader, write_csv

HEADER = ["size", "weight", "colour", "species"]
ROWS = [
    [f"{i % 7}.5", str(i * i % 31), ["red", "grün", "?"][i % 3], "ab"[i % 2]] for i in range(30)
]


def text(rows=(HEADER, *ROWS), separator=",", cell="{}", end="\n"):
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return reader().training(name, Data(**options))


def contents(dataset):
    numbers, categories = dataset.features
    words = list(dataset.schema.categories.values()), dataset.classes.keys
    return (
        np.nan_to_num(numbers, nan=-9).tolist(),
        categories.tolist(),
        dataset.labels.tolist(),
        words,
    )


def changed(row, column, value):
    rows = [list(line) for line in (HEADER, *ROWS)]
    rows[row][column] = value
    return text(rows)


SAME = {
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "aligned": text(separator=" ", cell="{:>9}"),
    "no header": text(ROWS),
    "mark and crlf": "\ufeff" + text(end="\r\n"),
    "old mac": text(end="\r"),
    "empty rows": "\n" + text(end="\n\n,,,\n  \n"),
    "title": "Survey of 2024, spring\n\n" + text(),
    "padded title": "Survey,,,\n,,,\n" + text(),
    "quoted": text(cell='"{}"'),
    "padded": text(cell=" {} "),
    "padded quotes": text(separator=", ", cell='"{}"'),
    "decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text(cell='"{}"').replace(".", ","),
    "trailing separator": text(end=",\n"),
    "other marker": text().replace("?", "n/a"),
    "split accents": text().replace("ü", "u\u0308"),
    "no last newline": text()[:-1],
}


@pytest.mark.parametrize("block", [textfile.BLOCK_CHARACTERS, 50])
@pytest.mark.parametrize("form", SAME)
def test_saved_forms_read_like_the_clean_file(form, block, monkeypatch):
    clean = contents(read(text()))
    assert clean[0][8] == [1.5, 2] and clean[3] == ([["grün", "red"]], ["a", "b"])
    monkeypatch.setattr(textfile, "BLOCK_CHARACTERS", block)
    assert contents(read(SAME[form])) == clean


@given(st.lists(st.text('"""", a', max_size=6), max_size=6), st.sampled_from(", "))
def test_a_quoted_cell_is_open_just_where_the_next_line_would_join_its_record(lines, separator):
    whole = "".join(f"{line}\n" for line in lines)
    is_open = records(f'{whole}closed"', separator)[-1] != 'closed"'
    assert textfile.ends_in_quotes(whole.encode(), separator) == is_open
    state = False
    for line in lines:
        state = textfile.ends_in_quotes(f"{line}\n".encode(), separator, state)
    assert state == is_open


def test_compression_and_named_encodings():
    clean = contents(read(text()))
    assert contents(read(gzip.compress(text().encode()), "t.csv.gz")) == clean
    assert contents(read(bz2.compress(text().encode()), "t.csv.bz2")) == clean
    assert contents(read(text().encode("utf-16"), encoding="utf-16")) == clean


REFUSED = {
    r"row 5 \(line 6\), column 'weight': 'oops' is not a number": changed(5, 1, "oops"),
    r"row 3 \(line 4\), column 'size': inf is infinity": changed(3, 0, "inf"),
    r"row 7 \(line 8\) has 5 fields where the others have 4": changed(7, 1, "1,2"),
    r"row 2 \(line 3\) has no label": changed(2, 3, ""),
    "both 'a' and 'A'; set data.case": changed(9, 3, "A"),
    r"both 'a' and 'a\.'": changed(9, 3, "a."),
    "a quote opens here": changed(20, 3, '"b'),
    "row 7 .* repeats the header": text(([row[2:] for row in [HEADER, *ROWS[:6]]]) * 2),
    "400.5.* a header or data": text(
        [[400.5, 410.5, "y"], *([i, i, "ab"[i % 2]] for i in range(20))]
    ),
    "two columns named 'size'": changed(0, 1, "size"),
    "only one class": text().replace(",b\n", ",a\n"),
    "has no rows": text([HEADER]),
    "looks continuous": text([["x", "y"], *([i % 3, i / 7] for i in range(60))]),
    "'who' differs in every row": text([["who", "y"], *([f"p{i}", i % 2] for i in range(30))]),
    "'id' looks like an id": text([["id", "y"], *([i, i % 2] for i in range(30))]),
    "decimals or thousands": text([["x", "y"], *([f"1,{i}00", i % 2] for i in range(9))], ";"),
    "set data.date_order": text(
        [["x", "y"], *([f"0{i % 3 + 1}/02/2024", i % 2] for i in range(9))]
    ),
    "header or data": text(
        [["name", "2019", "2020", "y"], *([f"n{i % 3}", i, i, i % 2] for i in range(20))]
    ),
    "data.encoding": text().encode("cp1252"),
    "row 2 .* several labels": "1 1:2\n1,2 3:4\n",
    "row 2 .*'3:x' is not index:value": "1 1:2\n2 1:1 3:x\n",
    "gives one index twice": "1 1:2\n2 1:1 1:3\n",
    "past the limit": "1 1:2\n2 99999999999:1\n",
    "not valid ARFF": "@relation r\n@attribute a numeric\n@attribute c {x,y}\n@data\n1,z\n",
    "'None' is not a number": text([[i / 7 if i % 3 == 0 else None, i % 2] for i in range(90)]),
    r"such as '\(0\)'": text([["x", "y"], *([f"({i % 45})", i % 2] for i in range(90))]),
    "is JSON": '{"size": 1, "species": "a"}\n{"size": 2, "species": "b"}\n',
    "limit on classes": text([["x", "y"], *([1, f"c{i // 3}"] for i in range(30_009))]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_faults_are_named(cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSED[cause])


def test_a_stray_word_is_found_however_late_it_comes(monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_CHARACTERS", 10_000)
    with pytest.raises(InputError, match=r"row 30001 \(line 30002\), column 'size'"):
        read(text([HEADER, *ROWS * 1000, ["big", 1, "red", "a"]]))


def test_a_late_word_does_not_cost_earlier_cells_their_spelling(monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_CHARACTERS", 10_000)
    dataset = read("c,y\n" + "1,a\n1.0,b\n" * 6000 + "V1,a\nV2,b\n" * 600)
    assert dataset.schema.categories == {0: ["1", "1.0", "V1", "V2"]}


def test_spellings_of_one_label_are_one_class_and_the_first_is_kept():
    dataset = read("x,y\n1,+1\n2,-1\n3,-1.0\n4, 1\n")
    assert dataset.classes.spellings == ["-1", "+1"] and dataset.labels.tolist() == [1, 0, 0, 1]
    assert read(changed(9, 3, "A"), case="fold").classes.keys == ["a", "b"]


def test_words_among_a_few_numbers_are_categories_and_iso_dates_are_numbers():
    rows = [[["2", "4", "more"][i % 3], f"1970-01-{i + 1:02}", i % 2] for i in range(12)]
    dataset = read(text(rows))
    assert dataset.schema.categories == {0: ["2", "4", "more"]}
    assert dataset.features.numbers[:, 0].tolist() == list(range(12))


def test_a_spreadsheets_day_numbers_are_not_taken_for_dates():
    trained = read("day,y\n2024-03-01,a\n2024-03-09,b\n")
    Path("later.csv").write_text("day,y\n,a\n45352,a\n")
    with pytest.raises(InputError, match=r"row 2 .*training had dates"):
        reader().later("later.csv", trained.schema, Data(), trained.classes.keys)


def test_a_column_that_was_empty_in_training_may_hold_anything_later():
    trained = read(text([["x", "note", "y"], *([i, "", i % 2] for i in range(9))]))
    Path("later.csv").write_text("x,note,y\n3,call back,1\n")
    later = reader().later("later.csv", trained.schema, Data(), trained.classes.keys)
    assert later.features.numbers.tolist() == [[3]]


def test_later_files_are_matched_by_name_and_keep_the_training_kinds():
    trained = read(text())

    def later(content):
        Path("later.csv").write_text(content)
        return reader().later("later.csv", trained.schema, Data(), trained.classes.keys)

    moved = [
        [row[3], "extra", row[2], row[1], row[0]] for row in ([c.upper() for c in HEADER], *ROWS)
    ]
    assert contents(later(text(moved))) == contents(later(text(ROWS))) == contents(trained)
    assert later("1,2,7,a\n").features.categories.tolist() == [[-2]]
    with pytest.raises(InputError, match="lacks the column 'weight'"):
        later(changed(0, 1, "height"))
    with pytest.raises(InputError, match="'red' is not a number"):
        later("size,weight,colour,species\nred,1,red,a\n")


@pytest.mark.parametrize(
    "training, label, later, numbers",
    [
        ("0,2,2\n1,3,4\n", 0, "1,5,\n0,6,\n", [[5, -9], [6, -9]]),
        ("0,2,2\n1,3,4\n", 0, "5,7,\n6,8,\n", [[5, 7], [6, 8]]),
        ("c,x,y\nred,1,a\nblue,2,b\n", None, "pink,\nred,3\n", [[-9], [3]]),
        ("4.5,5.5,y\n1,2,a\n3,4,b\n", "y", "4.5,5.5\n1,2\n", [[1, 2]]),
        ("x;z;y\n1,5;1;a\n2,5;1;b\n", None, "4.020;1\n", [[4020, 1]]),
    ],
)
def test_the_training_file_settles_what_a_short_later_file_leaves_open(
    training, label, later, numbers
):
    trained = read(training, label=label)
    Path("later.csv").write_text(later)
    expected = trained.schema.expectation("later.csv", Data(), trained.classes.keys)
    (table,) = tables_of(parts_of("later.csv", Data(), expected, trained.pool), Data(), expected)
    features, _ = trained.schema.extract(table, Data())
    assert np.nan_to_num(features.numbers, nan=-9).tolist() == numbers


def test_every_format_gives_the_estimators_digest():
    rows, labels = blobs(90, 4)
    rows = rows.round(3)
    frame = pd.read_csv(write_csv("t.csv", rows, labels))
    frame.to_parquet("t.parquet")
    np.savez("t.npz", X=rows, y=labels)
    with h5py.File("t.hdf5", "w") as file:
        file["X"], file["y"] = rows, labels
    for base in (0, 1):
        dump_svmlight_file(rows, labels, f"t{base}.svm", zero_based=not base)
    head = "@relation t\n" + "".join(f"@attribute c{c} real\n" for c in range(4))
    head += "@attribute kind {0,1,2}\n@data\n"
    body = Path("t.csv").read_text().splitlines()[1:]
    Path("t.arff").write_text(head + "\n".join(body))
    pairs = (",".join(f"{i} {v}" for i, v in enumerate(line.split(","))) for line in body)
    Path("ts.arff").write_text(head + "\n".join(f"{{{line}}}" for line in pairs))
    digests = {
        path.name: facts("train", path, "-o", "out.h5")["digest"]
        for path in sorted(Path().glob("t*"))
    }
    assert len(digests) == 8 and set(digests.values()) == {M3Classifier().fit(rows, labels).digest_}


@given(st.decimals(allow_nan=False, allow_infinity=False, places=3))
def test_a_number_has_one_key_however_it_is_written(value):
    assert (
        len({cells.canonical(form) for form in (f"{value:f}", f"{value:+f}00", f"{value:e}")}) == 1
    )


@pytest.mark.parametrize(
    "job, cause",
    [
        ("data: {train: x, lable: 0}", "unknown key 'data.lable'; did you mean 'data.label'"),
        ("data: {train: x}\nsubset_size: 5", "did you mean 'decompose.subset_size'"),
        ("data: {train: x, scale: unit}", "data.scale cannot be 'unit'.*'standard'"),
        ("data: {train: x}\nseed: 1\nseed: 2", "line 3: a repeated"),
        ("seed: 1", "data.train is required"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: " + "[" * 5000, "nested more than"),
        ("#" * 2**21, "larger than a job file"),
        ("data: !!python/object:os.system {}", "line 1"),
    ],
    ids=lambda value: re.sub(r"\W", "_", value[:20]),
)
def test_bad_jobs_are_named(job, cause):
    Path("job.yaml").write_text(job)
    with pytest.raises(InputError, match=cause):
        jobfile.read_tree("job.yaml", {})


@pytest.mark.parametrize(
    "source, output",
    [("run.v2.csv", "run.v2.h5"), ("run.v2.csv.GZ", "run.v2.h5"), ("sklearn:iris", "sklearn.h5")],
)
def test_different_sources_get_different_networks_by_default(source, output):
    assert Path(jobfile.read_tree(source, {})["output"]).name == output


def test_only_another_learner_drops_the_jobs_options():
    job = {"learner": {"C": 1}}
    assert jobfile.overridden(job, {"learner.name": "SVM"})["learner"]["C"] == 1
    changed = jobfile.overridden(job, {"learner.hidden": 3, "learner.name": "mlp"})
    assert changed["learner"] == {"name": "mlp", "hidden": 3}


def test_an_empty_key_keeps_its_default():
    assert jobfile.to_job({"data": {"ignore": None, "missing": None}}).data == Data()


def test_yaml_values_are_what_people_mean():
    Path("sub").mkdir()
    Path("sub/job.yaml").write_text("data: {train: a.csv, label: no}\nlearner: {gamma: 1e-3}")
    tree = jobfile.read_tree("sub/job.yaml", {"data.test": "b.csv"})
    job = jobfile.to_job(tree)
    assert (job.data.label, job.learner["gamma"]) == ("no", 0.001)
    assert (job.data.train, job.data.test) == (
        str(Path("sub/a.csv").absolute()),
        str(Path("b.csv").absolute()),
    )
    assert jobfile.parse(jobfile.dump(tree | {"x": "1e-3"}), "") == tree | {"x": "1e-3"}
