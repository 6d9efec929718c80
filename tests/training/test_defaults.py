"""What training chooses, row weights, and the metrics against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.svm import SVC

from m3mpi import InputError, M3Classifier, load
from m3mpi.model.calibration import softmax
from m3mpi.model.metrics import Judged
from m3mpi.runtime.repeating import copies_for
from tests.support import (
    LEARNERS,
    answers,
    base_table,
    blobs,
    facts,
    public,
    refusal,
    run,
    settings,
    succeed,
    write_csv,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PLAIN = {"C": 10, "gamma": "scale", "scale": "none", "method": "random"}


def rare_table(count=2000):
    labels = (np.arange(count) % 20 == 0) * 1
    return np.random.default_rng(0).normal(size=(count, 4)) + 0.7 * labels[:, None], labels


def test_weighted_columns_see_through_noise_and_a_given_recipe_is_obeyed():
    rows = np.random.default_rng(0).normal(size=(3000, 40))
    labels = (rows[:, 0] > 0) ^ (rows[:, 1] > 0.3)
    chosen, plain = (M3Classifier(**own).fit(rows[:2000], labels[:2000]) for own in ({}, PLAIN))
    assert chosen.score(rows[2000:], labels[2000:]) > 0.93 > plain.score(rows[2000:], labels[2000:])
    assert chosen.chosen_["data.weigh_columns"] and plain.chosen_ == {}
    assert len(plain.network_.encoding.columns.kept) == 0
    assert M3Classifier(gamma=0.1).fit(rows[:300], labels[:300]).network_.learner.kernel == "rbf"
    assert M3Classifier(C=2).fit(rows[:300], labels[:300]).network_.learner.C == 2


@pytest.mark.parametrize("split", [{}, {"cell_size": 300}], ids=str)
def test_a_new_class_may_differ_only_where_the_old_gave_no_weight(split):
    rows, labels = np.random.default_rng(0).normal(size=(1600, 6)), np.full(1600, 2)
    rows[:1000, 0] += 8 * (np.arange(1000) % 2)
    labels[:1000], rows[1000:, 5] = np.arange(1000) % 2, 2.5 + rows[1000:, 5] / 10
    model = M3Classifier(**split).fit(rows[:1000], labels[:1000])
    before = model.digest_
    assert 5 not in model.network_.encoding.columns.kept
    assert model.extend(rows[1000:1300], labels[1000:1300]).score(rows[1300:], labels[1300:]) > 0.95
    assert model.score(rows[:1000], labels[:1000]) > 0.97 and model.forget(2).digest_ == before


def test_duplicates_do_not_flatter_noise_and_a_useless_model_is_called_so():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(400, 5)), random.random(400) < 0.3
    found = facts("train", write_csv("t.csv", rows.repeat(8, axis=0), labels.repeat(8)))
    assert found["validation_error"] > 0.2
    done = run("evaluate", "t.h5", write_csv("u.csv", random.normal(size=(400, 5)), labels))
    assert "no better than always answering" in done.stderr


def test_flights_are_better_than_the_majority():
    frame = pd.read_parquet(public("large/flights.parquet")).sample(30000, random_state=0)
    labels = frame.pop("label")
    model, later = M3Classifier().fit(frame[:20000], labels[:20000]), labels[20000:]
    assert model.score(frame[20000:], later) > later.value_counts(normalize=True).max()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_weighted_decisions_are_libsvms(kernel):
    rows, labels = blobs(700, 4, 2, spread=2.5)
    weights, shared = (
        np.random.default_rng(0).exponential(size=700) * (np.arange(700) % 9 > 0),
        {"C": 1, "gamma": 0.2, "kernel": kernel},
    )
    model = M3Classifier(scale="none", options={"tolerance": 1e-4}, **shared).fit(
        rows, labels, weights
    )
    expected = SVC(tol=1e-6, **shared).fit(rows, labels, weights).decision_function(rows)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=0.01)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_heeds_row_and_class_weights_and_drops_no_row(learner):
    rows, labels = base_table()
    is_false = np.arange(1000) % 2 == 0
    model = M3Classifier(learner).fit(rows, labels ^ is_false, np.where(is_false, 1e-4, 1))
    assert model.score(-rows, 1 - labels) > 0.85
    rows, labels = rare_table()
    plain, balanced = (
        M3Classifier(learner, class_weight=own).fit(rows[:1000], labels[:1000])
        for own in (None, "balanced")
    )
    assert balanced.network_.plan.starts[-1] == 1000
    assert balanced.predict(rows[1000:]).sum() > plain.predict(rows[1000:]).sum()


@given(st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=50), st.integers(0, 99))
def test_copies_are_in_proportion_to_the_weights(weights, seed):
    unit = np.mean(weights) / 4
    copies = copies_for(weights := np.array(weights), unit, seed)
    assert abs(copies.cumsum() - weights.cumsum() / unit).max() < 1


def test_a_column_an_argument_and_arff_give_the_same_weights():
    rows, labels = blobs(200, 2, 2, spread=3)
    weights = np.arange(200) % 4
    expected = M3Classifier().fit(rows, labels, weights).digest_
    write_csv("t.csv", np.column_stack([rows, weights]), labels)
    assert facts("train", "t.csv", *settings(data__weight="c2"))["digest"] == expected
    assert answers("t.h5", write_csv("u.csv", rows, labels)) == answers("t.h5", "t.csv")
    lines = [
        f"{a!r},{b!r},{y},{{{w}}}"
        for (a, b), y, w in zip(rows.tolist(), labels, weights, strict=True)
    ]
    head = ["@relation r", "@attribute a real", "@attribute b real", "@attribute y {0,1}", "@data"]
    assert facts("train", written("\n".join(head + lines), "w.arff"))["digest"] == expected
    message = refusal("train", written("x,w,y\n1,1,a\n2,-1,b\n", "bad.csv"), "--set=data.weight=w")
    assert "row 2 (line 3), column 'w'" in message


@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_the_metrics_are_scikit_learns(seed, classes, coarse):
    random = np.random.default_rng(seed)
    truth, scores, weights = (
        np.arange(60) % classes,
        random.normal(size=(60, classes)),
        random.random(60),
    )
    scores = np.rint(scores) if coarse else scores
    found, chances = scores.argmax(axis=1), softmax(scores)
    judged, both = (
        Judged(classes, truth, found, weights, scores, chances),
        {"sample_weight": weights},
    )
    marks, ranks = (
        (truth, scores[:, 1] - scores[:, 0]) if classes == 2 else (np.eye(classes)[truth], chances)
    )
    expected = {
        "error": 1 - metrics.accuracy_score(truth, found, **both),
        "balanced_error": 1 - metrics.balanced_accuracy_score(truth, found, **both),
        "f1": metrics.f1_score(truth, found, average="binary" if classes == 2 else "macro", **both),
        "log_loss": metrics.log_loss(truth, chances, **both),
        "roc_auc": metrics.roc_auc_score(marks, ranks, **both),
        "pr_auc": metrics.average_precision_score(marks, ranks, **both),
    }
    assert {name: judged.measure(name) for name in expected} == pytest.approx(expected)


def test_a_threshold_and_a_metric_find_a_rare_class():
    rows, labels = rare_table()
    write_csv("t.csv", rows[:1000], labels[:1000]), write_csv("u.csv", rows[1000:], labels[1000:])
    succeed("train", "t.csv", "--set=threshold=0.1")
    model, found = load("t.h5"), facts("evaluate", "t.h5", "u.csv", "--plot=curves.png")
    chances = model.predict_proba(rows[1000:])[:, 1]
    assert (model.predict(rows[1000:]) == (chances > 0.1)).all() and found["baseline_error"] == 0.05
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels[1000:], chances))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(labels[1000:], chances))
    assert answers("t.h5", "u.csv", "--set=threshold=0.3") == [
        str(int(own > 0.3)) for own in chances
    ]
    assert (model.set_params(threshold=0.3).predict(rows[1000:]) == (chances > 0.3)).all()
    with pytest.raises(InputError, match="two classes"):
        M3Classifier(threshold=0.5).fit(*blobs())


def test_tune_does_not_by_default_pick_a_model_that_finds_nothing():
    rows, labels = rare_table()
    words = (
        "tune",
        write_csv("t.csv", rows[:1000], labels[:1000]),
        "--try=learner.class_weight=null,balanced",
        "--try=learner.C=0.01,0.1",
    )
    assert facts(*words)["best"]["learner.class_weight"] == "balanced"
    assert facts(*words, "--set=metric=error")["best"]["learner.class_weight"] is None
    assert 0.7 < facts(*words, "--set=metric=roc_auc")["roc_auc"] < 1


def test_a_gzc_modules_bytes_do_not_depend_on_the_weights_in_other_modules():
    rows, labels = blobs(90)
    plain, weighted = (
        M3Classifier("gzc", class_weight=own, scale="none").fit(rows, labels).network_.modules
        for own in (None, {0: 2})
    )
    assert len(weighted.words) == 4 + 4 + 2 and (weighted.words[-2:] == plain.words[-2:]).all()


@pytest.mark.parametrize("metric", ["balanced_error", "f1", "roc_auc", "pr_auc", "log_loss"])
def test_a_metric_steers_the_choice_to_a_model_that_does_well_by_it(metric):
    rows, labels = rare_table(12000)
    later, truth = rows[2000:], labels[2000:]

    def merit(model):
        answered, scores = model.predict(later), model.decision_function(later)
        if metric == "log_loss":
            has_odds = hasattr(model, "predict_proba")
            chances = model.predict_proba(later)[:, 1] if has_odds else np.full(len(truth), 0.05)
            return -metrics.log_loss(truth, chances)
        return {
            "balanced_error": metrics.balanced_accuracy_score(truth, answered),
            "f1": metrics.f1_score(truth, answered),
            "roc_auc": metrics.roc_auc_score(truth, scores),
            "pr_auc": metrics.average_precision_score(truth, scores),
        }[metric]

    steered, plain = (
        M3Classifier(metric=aim).fit(rows[:2000], labels[:2000]) for aim in (metric, None)
    )
    assert merit(steered) > merit(plain)


def test_a_chosen_recipe_is_the_same_model_when_given_by_hand():
    random = np.random.default_rng(0)
    wide, overlapping = random.normal(size=(21000, 40)), blobs(7000, 3, 2, spread=3)
    for rows, labels in ((wide, wide @ random.normal(size=40) > 0), overlapping):
        model = M3Classifier().fit(rows, labels)
        by_section = {"learner": {}, "data": {}, "decompose": {}}
        for path, value in model.chosen_.items():
            by_section[path.partition(".")[0]][path.partition(".")[2]] = value
        options, *others = by_section.values()
        by_hand = M3Classifier(options=options, **others[0], **others[1]).fit(rows, labels)
        assert by_hand.digest_ == model.digest_
        assert options["kernel"] == "linear" or "cell_size" in others[1]


def test_a_model_is_called_useless_only_by_the_metric_that_was_set():
    written("x,y\n" + "0,a\n" * 900 + "1,a\n" * 70 + "1,b\n" * 30)
    assert "no better" not in run("train", "t.csv", "--test=t.csv", "--set=metric=f1").stderr
    assert "no better" not in run("evaluate", "t.h5", "t.csv").stderr
    assert "no better" in run("train", "t.csv", "--test=t.csv").stderr


def test_a_lookup_table_is_not_called_useless():
    done = run("train", written("k,y\n" + "".join(f"k{n},{n % 2}\n" for n in range(40)) * 10))
    assert "no better" not in done.stderr and "validation error  0.00%" in done.stdout
