"""Each explanation is read back and checked against its row."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from m3mpi import M3Classifier, load
from m3mpi.explain import rules
from tests.support import IN_PARTS, LEARNERS, facts, mixed_table, refusal, succeed, written

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
KNOWN = {"clerk", "smith", "nurse", "pilot"}


def holds(phrase, row):
    if match := re.fullmatch(r"(\w+) is (missing|known)", phrase):
        return pd.isna(row[match[1]]) == (match[2] == "missing")
    if match := re.fullmatch(r"(\w+) (?:= (.*)|in \{(.*)\})", phrase):
        value = row[match[1]]
        spelt = (
            "(missing)"
            if pd.isna(value)
            else "(other)"
            if match[1] == "job" and value not in KNOWN
            else str(value)
        )
        return spelt in (match[2] or match[3]).split(", ")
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
        match = re.search(
            r"(?:^|: )([^:;]*?)(?: -> (\w+) \(| \(\d+ rows?, \d+ of them (\w+))", text
        )
        if match:
            phrases = [phrase for phrase in match[1].split(" and ") if phrase != "always"]
            fails = re.search(r"fails (\d+)", text)
            assert sum(not holds(phrase, row) for phrase in phrases) == (
                int(fails[1]) if fails else 0
            ), text
            assert text.startswith(answer) if split else answer == (match[2] or match[3]), text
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
            expected = (
                "(missing)"
                if pd.isna(row[name])
                else "(unseen)"
                if row[name] == "poet"
                else row[name]
            )
            assert value == str(expected) or float(value) == expected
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
        fitting = [n for n, text in enumerate(texts) if holds(text[1], row)]
        if not fitting and pd.isna(row[texts[0][1].split()[0]]):
            fitting = [np.argmax([int(text[3]) for text in texts])]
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
    parsed = [re.fullmatch(r"(.*) -> (\w+) \(.*", line) for line in listed["text"]]
    for row, answer in zip(rows.to_dict("records"), model.predict(rows), strict=True):
        if learner == "id3":
            assert answer == (by_hand(listed["text"], row) or listed["reading"][1].split()[-1][:-1])
            continue
        failures = [
            (sum(not holds(phrase, row) for phrase in rule[1].split(" and ")), rule[2])
            for rule in parsed
        ]
        shares = dict(re.findall(r"(\w+) (0\.\d+)", listed["reading"][1]))
        scores = {
            key: float(shares[key]) / 2 ** min(3, *(n for n, label in failures if label == key))
            for key in shares
        }
        assert answer == next(
            (label for n, label in failures if n == 0), max(scores, key=scores.get)
        )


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
    shares = load("n.h5").feature_importances_
    assert set(np.argsort(shares)[-2:]) == {2, 5} and shares.sum() == pytest.approx(1)
    assert list(facts("inspect", "n.h5")["importances"].values()) == sorted(shares, reverse=True)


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
    printed_rows, given = (
        list(csv.DictReader(io.StringIO(text))) for text in (printed, Path("t.csv").read_text())
    )
    assert list(printed_rows[0])[:6] == [
        "id",
        "age",
        "note",
        "prediction",
        "explanation",
        "score_high",
    ]
    assert [(row["id"], row["age"]) for row in printed_rows] == [
        (row["id"], row["age"]) for row in given
    ]
    assert [row["note"] for row in printed_rows[:4]] == ["'=1+1", 'a "b", c', "", "-3"]
    assert [row["explanation"] for row in printed_rows] == load("n.h5").explain(customers).tolist()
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


def lopsided():
    labels = np.repeat(["no", "yes", "no", "yes"], [70, 30, 10, 90])
    return np.repeat([[0], [1]], 100, axis=0), labels


@pytest.mark.parametrize("learner", ["aq", "id3", "svm"])
def test_a_reason_says_when_the_threshold_decided(learner):
    model = M3Classifier(learner, threshold=0.2).fit(*lopsided())
    low, high = model.explain([[0], [1]])
    assert model.predict([[0]]) == "yes" and "threshold" not in high
    if learner == "svm":
        assert re.match(r"yes beats no by \S+ at the threshold of 0.2; ", low)
    else:
        assert (
            low == "x0 <= 0.5 -> yes (100 rows, 70 of them no), since the threshold of 0.2 decided"
        )


@pytest.mark.parametrize("learner", ["aq", "id3"])
def test_weighted_rows_are_counted_by_their_weights(learner):
    model = M3Classifier(learner, class_weight={"yes": 5}).fit(*lopsided())
    assert model.explain([[0]])[0] == "always -> yes (weight 680, 80 wrong)"
    model = M3Classifier(learner).fit([[0], [0], [1], [1]], [0, 1, 0, 1], [600, 200, 200, 800])
    model.save("n.h5")
    assert set(facts("inspect", "n.h5", "--rules")["text"]) == {
        "x0 <= 0.5 -> 0 (weight 800, 200 wrong)",
        "x0 > 0.5 -> 1 (weight 1000, 200 wrong)",
    }


@pytest.mark.parametrize("class_weight, total", [(None, 1), ({"yes": 3}, 2.2)])
@pytest.mark.parametrize("weights", [[0.3, 1.7], [1, 9], [20, 50]], ids=str)
def test_the_leaves_weigh_as_much_as_the_rows(weights, class_weight, total):
    rows, labels = lopsided()
    model = M3Classifier("id3", class_weight=class_weight).fit(rows, labels, weights * 100)
    leaves = rules.lines(model.network_, model.network_.learner)
    listed = sum(float(re.search(r"weight (?:about )?([\d.]+)", leaf)[1]) for leaf in leaves)
    assert listed == pytest.approx(100 * sum(weights) * total, rel=0.01)
