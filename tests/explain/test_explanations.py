"""Each explanation is read back and checked against its row."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from m3mpi import M3Classifier, load
from tests.support import IN_PARTS, LEARNERS, facts, mixed_table, refusal, succeed, written

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KNOWN = {"clerk", "smith", "nurse", "pilot"}


def holds(phrase, row):
    if found := re.fullmatch(r"(\w+) is (missing|known)", phrase):
        return pd.isna(row[found[1]]) == (found[2] == "missing")
    if found := re.fullmatch(r"(\w+) (?:= (.*)|in \{(.*)\})", phrase):
        value = row[found[1]]
        spelt = (
            "(missing)"
            if pd.isna(value)
            else "(other)"
            if found[1] == "job" and value not in KNOWN
            else str(value)
        )
        return spelt in (found[2] or found[3]).split(", ")
    return bool(eval(phrase, {}, row))


def later_rows():
    rows = mixed_table(400, seed=1)[0]
    rows.loc[:20, "job"] = "poet"
    return rows


@pytest.mark.parametrize("split", [{}, {"subsets": 2}, {"cell_size": 400}], ids=str)
@pytest.mark.parametrize("learner", ["aq", "id3"])
def test_a_rule_or_path_is_true_of_its_row(learner, split):
    model, rows = M3Classifier(learner, **split).fit(*mixed_table()), later_rows()
    cases = zip(rows.to_dict("records"), model.predict(rows), model.explain(rows), strict=True)
    checked = 0
    for row, answer, text in cases:
        found = re.search(
            r"(?:^|: )([^:;]*?)(?: -> (\w+) \(| \(\d+ rows?, \d+ of them (\w+))", text
        )
        if found:
            phrases = [own for own in found[1].split(" and ") if own != "always"]
            fails = re.search(r"fails (\d+)", text)
            assert sum(not holds(own, row) for own in phrases) == (int(fails[1]) if fails else 0), (
                text
            )
            assert text.startswith(answer) if split else answer == (found[2] or found[3]), text
            checked += 1
    assert checked > 0.9 * len(rows)


@pytest.mark.parametrize("split", [{}, {"subsets": 3}, {"cell_size": 400}], ids=str)
@pytest.mark.parametrize("learner", ["svm", "mlp", "perceptron", "gzc"])
def test_the_rival_the_margin_and_the_values_are_the_rows(learner, split):
    model, rows = M3Classifier(learner, **split).fit(*mixed_table()), later_rows()
    named = []
    for row, scores, text in zip(
        rows.to_dict("records"), model.decision_function(rows), model.explain(rows), strict=True
    ):
        winner, rival, margin, rest = re.fullmatch(
            r"(\w+) beats (\w+) by (\S+); (.*)", text
        ).groups()
        first, second = np.argsort(-scores, kind="stable")[:2]
        assert (winner, float(margin)) == (
            model.classes_[first],
            pytest.approx(scores[first] - scores[second], abs=6e-4),
        )
        assert scores[list(model.classes_).index(rival)] == scores[second]
        for name, value in re.findall(r"(\w+) = ([^,]+)", rest):
            own = (
                "(missing)"
                if pd.isna(row[name])
                else "(unseen)"
                if row[name] == "poet"
                else row[name]
            )
            assert value == str(own) or float(value) == own
            named.append(name)
    assert np.isin(named, ["age", "income", "job"]).mean() > 0.6 and "flat" not in named


def test_a_linear_modules_reason_is_the_rows_own():
    rows = np.random.default_rng(0).normal(size=(2000, 5))
    model = M3Classifier(kernel="linear").fit(rows, rows.sum(axis=1) > 0)
    for column, text in enumerate(model.explain(np.vstack([3 * np.eye(5), -3 * np.eye(5)]))):
        assert f"mostly x{column % 5} = {3 if column < 5 else -3}" in text


def by_hand(lines, row):
    """A tree's listing, read as its legend says."""
    nodes = [(line.count("|   "), line.replace("|   ", "")) for line in lines]
    depth, answer = 0, None
    while children := [at for at, node in enumerate(nodes) if node[0] == depth]:
        texts = [
            re.fullmatch(
                r"(.*?)(?: -> (\w+))? \((\d+) rows?(?:, \d+ of them (\w+))?.*", nodes[at][1]
            )
            for at in children
        ]
        fitting = [n for n, own in enumerate(texts) if holds(own[1], row)]
        if not fitting and pd.isna(row[texts[0][1].split()[0]]):
            fitting = [np.argmax([int(own[3]) for own in texts])]
        if not fitting:
            break
        (n,) = fitting
        answer, depth = texts[n][2] or texts[n][4], depth + 1
        nodes = nodes[children[n] + 1 : [*children, len(nodes)][n + 1]]
    return answer


@pytest.mark.parametrize("learner", ["aq", "id3"])
def test_the_listing_is_enough_to_work_out_any_answer(learner):
    model, rows = M3Classifier(learner).fit(*mixed_table()), later_rows()
    model.save("n.h5")
    listed = facts("inspect", "n.h5", "--rules")
    rules = [re.fullmatch(r"(.*) -> (\w+) \(.*", line) for line in listed["text"]]
    for row, answer in zip(rows.to_dict("records"), model.predict(rows), strict=True):
        if learner == "id3":
            assert answer == (by_hand(listed["text"], row) or listed["reading"][1].split()[-1][:-1])
            continue
        failures = [
            (sum(not holds(own, row) for own in rule[1].split(" and ")), rule[2]) for rule in rules
        ]
        shares = dict(re.findall(r"(\w+) (0\.\d+)", listed["reading"][1]))
        scores = {
            key: float(shares[key]) / 2 ** min(3, *(n for n, own in failures if own == key))
            for key in shares
        }
        assert answer == next((own for n, own in failures if n == 0), max(scores, key=scores.get))


@pytest.mark.parametrize("learner", LEARNERS)
def test_importances_find_the_columns_that_matter_after_loading(learner):
    rows = np.random.default_rng(0).normal(size=(3000, 8))
    labels = (
        rows[:, 2] + rows[:, 5] > 0
        if learner == "perceptron"
        else (rows[:, 2] > 0) ^ (rows[:, 5] > 0)
    )
    # No one split of an XOR gains anything, so only a tree that is not pruned goes on.
    options = {"prune": False, "criterion": "gain"} if learner == "id3" else {}
    M3Classifier(learner, options=options).fit(rows * 50 + 1000, labels).save("n.h5")
    found = load("n.h5").feature_importances_
    assert set(np.argsort(found)[-2:]) == {2, 5} and found.sum() == pytest.approx(1)
    assert list(facts("inspect", "n.h5")["importances"].values()) == sorted(found, reverse=True)


@pytest.fixture
def customers():
    rows, labels = mixed_table(600)
    rows.insert(0, "id", [f"{number:05}" for number in range(600)])
    rows["note"] = ["=1+1", 'a "b", c', "", "-3"] * 150
    rows.assign(label=labels).to_csv("t.csv", index=False, float_format="%.3f")
    succeed("train", "t.csv", "--set=data.ignore=id,note", "-o", "n.h5")
    return rows


def test_kept_columns_are_copied_as_they_were(customers):
    words = [
        "predict",
        "n.h5",
        "t.csv",
        "--keep=id",
        "--keep=age",
        "--keep=note",
        "--explain",
        "--scores",
    ]
    printed = succeed(*words)
    found, given = (
        list(csv.DictReader(io.StringIO(own))) for own in (printed, Path("t.csv").read_text())
    )
    assert list(found[0])[:6] == ["id", "age", "note", "prediction", "explanation", "score_high"]
    assert [(own["id"], own["age"]) for own in found] == [(own["id"], own["age"]) for own in given]
    assert [own["note"] for own in found[:4]] == ["'=1+1", 'a "b", c', "", "-3"]
    assert [own["explanation"] for own in found] == load("n.h5").explain(customers).tolist()
    assert succeed(*words, ranks=2, **IN_PARTS) == printed
    assert "did you mean 'income'" in refusal("predict", "n.h5", "t.csv", "--keep=incme")


def test_parquet_keeps_types_and_its_index(customers):
    frame = customers.assign(
        big=2**62 + np.arange(600), at=pd.Timestamp("2024-02-03 04:05")
    ).set_index("id")
    frame.to_parquet("t.parquet")
    succeed(
        "predict",
        "n.h5",
        "t.parquet",
        "--keep=id",
        "--keep=big",
        "--keep=at",
        "--keep=note",
        "-o",
        "p.parquet",
    )
    kept = ["id", "big", "at", "note"]
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet")[kept], frame.reset_index()[kept])
    succeed("train", written("1,a\n2,a\n8,b\n9,b\n"), "-o", "plain.h5")
    assert (
        succeed("predict", "plain.h5", written("01\n9\n", "u.csv"), "--keep=0")
        == "x0,prediction\n01,a\n9,b\n"
    )
