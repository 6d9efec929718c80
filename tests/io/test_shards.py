"""Folders, globs and lists of files, and files that many ranks read at once."""

import itertools
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from m3mpi import InputError, M3Classifier, load
from m3mpi.checkpoint.folder import Sink
from m3mpi.config import jobfile
from m3mpi.config.options import Data
from m3mpi.io import sources, textfile
from m3mpi.io.table import Expectation
from m3mpi.reading.parts import parts_of
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training.run import Run
from m3mpi.training.train import train
from tests.support import (
    IN_PARTS,
    LEARNERS,
    answers,
    blobs,
    facts,
    reader,
    refusal,
    succeed,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(rows=600):
    """Sorted by label, with a column that is empty at first, and a category that comes late."""
    numbers, labels = blobs(rows, 4)
    order, place = np.argsort(labels, kind="stable"), np.arange(rows)
    frame = pd.DataFrame(numbers[order].round(3), columns=list("abcd"))
    frame["a"], frame["b"] = np.exp(2 * frame.a), frame.b.mask(place < rows // 3)
    frame["code"] = np.where(
        place < rows * 0.6, (place % 3).astype(str), np.array(list("uv"))[place % 2]
    )
    frame["note"] = np.where(place % 5, "plain", 'two,\n"lines"')
    return frame.assign(kind=np.array(list("xyz"))[labels[order]])


def sharded(frame, cuts, suffix, folder="parts"):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    for number, (start, end) in enumerate(itertools.pairwise([0, *sorted(cuts), len(frame)])):
        part, path = frame[start:end], f"{folder}/part-{number:03}.{suffix}"
        part.to_parquet(path) if suffix == "parquet" else part.to_csv(path, index=False)
    for name in ("_SUCCESS", ".part-000.crc"):
        Path(folder, name).write_text("not a table")
    return folder


@given(
    st.lists(st.integers(0, 600), max_size=6),
    st.sampled_from(["parquet", "csv", "csv.gz"]),
    st.sampled_from(LEARNERS),
    st.sampled_from([3000, 10**7]),
)
def test_any_sharding_gives_the_digest_of_the_whole_table(monkeypatch, cuts, suffix, learner, size):
    frame = table()
    monkeypatch.setattr(sources, "PART_BYTES", size)
    job = jobfile.to_job({"learner": {"name": learner}, "decompose": {"subsets": 2}})
    run = Run(Executor(threads=2), Sink(), Reporter())
    trained = train(run.reader.training(sharded(frame, cuts, suffix), job.data), job, run).network
    assert (
        trained.digest
        == M3Classifier(learner, subsets=2).fit(frame.iloc[:, :-1], frame.kind).digest_
    )


def test_every_command_takes_a_folder_a_glob_or_a_list():
    frame, suffix = table(), "csv"
    frame.to_parquet("whole.parquet")
    keys = ["--set=data.holdout=0.2"]
    expected = facts("train", "whole.parquet", *keys)
    folder = sharded(frame, [0, 7, 300, 300, 450, 500, 550, 590], suffix)
    paths = ", ".join(str(path) for path in sorted(Path(folder).glob("part*"), reverse=True))
    for source, ranks in [
        (folder, 2),
        ("parts/part-*", 3),
        (written(f"data: {{train: [{paths}]}}", "j.yaml"), None),
    ]:
        trained = facts("train", source, *keys, "-o", "n.h5", ranks=ranks)
        assert (trained["digest"], trained["test_error"]) == (
            expected["digest"],
            expected["test_error"],
        )
    printed = succeed("predict", "n.h5", "whole.parquet", "--scores")
    assert succeed("predict", "n.h5", folder, "--scores", ranks=2) == printed
    assert facts("evaluate", "n.h5", folder, ranks=2) == facts("evaluate", "n.h5", "whole.parquet")
    assert facts("plan", folder, ranks=2)["modules"] == 3
    assert facts("tune", folder, "--try=learner.C=1,9", ranks=2)["error"] < 0.1
    new = sharded(frame[:90].assign(kind="w", code="new"), [30, 31], suffix, "new")
    grown = facts("extend", "whole.h5", new, "-o", "grown.h5", ranks=2)["digest"]
    Path("moved").mkdir()
    Path(folder).rename("moved/parts")
    assert (
        facts("extend", "n.h5", "new/*", "--old-data=moved", "-o", "grown.h5", ranks=3)["digest"]
        == grown
    )


def test_folders_named_key_equals_value_become_columns():
    frame = table().assign(site=lambda part: np.where(part.c > 0, "north east", None))
    frame = frame.sort_values(["site", "kind"], kind="stable", na_position="first")
    frame.to_parquet("data", partition_cols=["site", "kind"], index=False)
    assert "name it with --label" in refusal("train", "data")
    digest = M3Classifier().fit(frame.drop(columns="kind"), frame.kind).digest_
    assert facts("train", "data", "--label=kind", ranks=2)["digest"] == digest
    assert facts("train", "data/**/*.parquet", "--label=kind")["digest"] == digest
    assert answers("data.h5", "data") == load("data.h5").predict(frame).tolist()


@pytest.mark.parametrize(
    "suffix, change, cause",
    [
        ("parquet", lambda part: part.drop(columns="c"), "lacks the column 'c'"),
        ("csv", lambda part: part.drop(columns="c"), "lacks the column 'c'"),
        ("csv", lambda part: part.rename(columns={"c": "z"}), "lacks the column 'c'"),
        ("parquet", lambda part: part.assign(extra=1), "has the column 'extra'"),
        ("parquet", lambda part: part.assign(c="word"), "column 'c' holds text"),
        ("parquet", lambda part: part.assign(c=pd.Timestamp(0)), "column 'c' holds dates"),
    ],
    ids=["parquet lacks", "csv lacks", "renamed", "extra", "text", "dates"],
)
def test_shards_that_disagree_are_named(suffix, change, cause):
    path = Path(sharded(table(), [200, 400], suffix), f"part-001.{suffix}")
    part = change(table()[200:400])
    part.to_parquet(path) if suffix == "parquet" else part.to_csv(path, index=False)
    message = refusal("train", "parts", ranks=2)
    assert path.name in message and cause in message


def test_shards_may_differ_in_their_order_of_columns_and_in_having_a_header():
    frame = table()
    digest = facts("train", sharded(frame, [200, 400, 500], "csv"))["digest"]
    frame[200:400].iloc[:, ::-1].to_csv("parts/part-001.csv", index=False)
    frame[400:500].to_csv("parts/part-002.csv", index=False, header=False)
    written("", "parts/part-004.csv")
    assert facts("train", "parts", ranks=2)["digest"] == digest


def test_an_output_is_never_put_where_it_would_be_read():
    succeed("train", sharded(table(), [300], "csv"))
    assert "would be read as part of" in refusal(
        "predict", "parts.h5", "parts", "-o", "parts/p.csv"
    )
    assert "would be read as part of" in refusal(
        "predict", "parts.h5", "parts/*.csv", "-o", "parts/p.csv"
    )
    assert "matches no files" in refusal("train", "parts/*.tsv")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.hdf5", "t.svm"])
def test_ranks_read_the_parts_of_one_file(name):
    rows, labels = blobs(3000, 4)
    frame = pd.DataFrame(rows).add_prefix("c").assign(kind=labels)
    frame.to_csv("t.csv", index=False, lineterminator="\r\n")
    frame.to_parquet("t.parquet", row_group_size=100)
    dump_svmlight_file(rows := rows.round(6) if name == "t.svm" else rows, labels, "t.svm")
    with h5py.File("t.hdf5", "w") as file:
        file["X"], file["y"] = rows, labels
    model, trained = (
        M3Classifier().fit(rows, labels),
        facts("train", name, "-o", "n.h5", ranks=2, **IN_PARTS),
    )
    assert trained["digest"] == model.digest_
    assert all(rank["seconds"]["read"] > 0 for rank in trained["by_rank"])
    assert answers("n.h5", name, ranks=2, **IN_PARTS) == model.predict(rows).astype(str).tolist()


@pytest.mark.parametrize(
    "cell, cause",
    [("oops", "column 'c': 'oops' is not"), ("1,2", "has 8 fields"), ("inf", "column 'c': inf")],
)
def test_a_bad_cell_on_any_rank_gets_the_message_of_one_process(cell, cause):
    frame = table(3000)
    succeed("train", sharded(frame, [1000], "csv"))
    path = Path("parts/part-001.csv")
    frame.assign(c=frame.c.astype(str).mask(frame.index == 2501, "BAD"))[1000:].to_csv(
        path, index=False
    )
    path.write_text(path.read_text().replace("BAD", cell))
    for words in (["train", "parts"], ["predict", "parts.h5", "parts"]):
        message = refusal(*words, ranks=3, **IN_PARTS)
        assert (
            message == refusal(*words)
            and "part-001.csv, row 1502 (line 1804)" in message
            and cause in message
        )


def test_a_folder_does_not_become_the_label_of_files_without_a_header():
    for day in (1, 2):
        Path(f"parts/day={day}").mkdir(parents=True)
        table()[["c", "d", "kind"]].to_csv(f"parts/day={day}/0.csv", index=False, header=False)
    assert "name it with --label" in refusal("train", "parts")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("size,tag,kind\n1,u,x\n2,v,y\n", "Tag,Size,Kind\nu,3,x\nv,4,y\n"),
        ("size;tag;kind\n1,5;u;x\n2,25;v;y\n", "size;tag;kind\n3,125;u;x\n4,125;v;y\n"),
        ("1,u,x\n2,v,y\n3,u,x\n", "3,u|v,x\n4,v|u,y\n"),
    ],
)
def test_a_further_file_is_read_as_the_first_was(first, second):
    Path("parts").mkdir()
    Path("parts/0.csv").write_text(first)
    Path("parts/1.csv").write_text(second)
    rows = second.replace("Tag,Size,Kind\nu,3,x\nv,4,y", "3,u,x\n4,v,y")
    Path("whole.csv").write_text(first + rows.removeprefix("size;tag;kind\n"))
    assert facts("train", "parts")["digest"] == facts("train", "whole.csv")["digest"]


def test_a_folder_does_not_become_the_label_of_arff_or_of_a_bare_matrix():
    def label(source):
        schema = reader().training(source, Data()).schema
        return schema.name(schema.label)

    arff = "@relation r\n@attribute a numeric\n@attribute {} {{x,y}}\n@data\n1,x\n2,y\n"
    for day in (1, 2):
        Path(f"day={day}").mkdir()
        for name in ("class", "kind"):
            written(arff.format(name), f"day={day}/{name}.arff")
        np.savez(f"day={day}/bare.npz", X=np.eye(2))
        np.savez(f"day={day}/labelled.npz", X=np.eye(2), y=["x", "y"])
    assert label("*/class.arff") == "class"
    assert reader().training("*/labelled.npz", Data()).classes.keys == ["x", "y"]
    for source in ("*/kind.arff", "*/bare.npz"):
        with pytest.raises(InputError, match="name it with --label"):
            label(source)


@pytest.mark.parametrize(
    "rows, renamed",
    [
        ("1,u,x\n2,v,y\n", "p,q,r"),
        ("1,u,x\n2,v,y\n", "0,1,kind"),
        ("s,u,x\nt,v,y\n", "p,q,kind"),
        ("s,u,x\nt,v,y\n" * 5, "p,q,r"),
    ],
    ids=["above numbers", "numbered", "one name kept", "above categories"],
)
def test_a_further_file_with_other_names_is_not_taken_to_lack_a_header(rows, renamed):
    Path("parts").mkdir()
    written(f"size,tag,kind\n{rows}", "parts/0.csv")
    written(rows, "parts/1.csv")
    assert len(reader().training("parts", Data())) == 2 * rows.count("\n")
    written(f"{renamed}\n{rows}", "parts/1.csv")
    with pytest.raises(InputError, match=r"1\.csv lacks the column 'size', 'tag'"):
        reader().training("parts", Data())


@pytest.mark.parametrize("size", [(sources, "PART_BYTES"), (textfile, "BLOCK_CHARACTERS")])
def test_a_quote_within_a_cell_is_a_letter_wherever_the_file_is_cut(size, monkeypatch):
    notes = ['"two,\nlines"', ' "a ""b""\n"', '""', "plain"] * 20
    notes[0] = '5" nail'
    written(
        "size,note,kind\n" + "".join(f"{n % 7},{note},{n % 2}\n" for n, note in enumerate(notes))
    )
    whole = reader().training("t.csv", Data())
    assert whole.schema.categories == {1: ['5" nail', 'a "b"', "plain", "two, lines"]}
    for count in range(40, 60, 3):
        monkeypatch.setattr(*size, count)
        cut = reader().training("t.csv", Data())
        assert cut.schema.categories == whole.schema.categories
        assert np.array_equal(cut.features.categories, whole.features.categories)


def test_a_quote_within_a_cell_leaves_a_file_its_parts(monkeypatch):
    monkeypatch.setattr(sources, "PART_BYTES", 100)
    counts = [
        len(
            parts_of(written(f"a,b\n{cell},x\n" + "1,y\n" * 200), Data(), Expectation(), Executor())
        )
        for cell in ("55", '5"')
    ]
    assert counts == [9, 9]
