"""`validate` and `tune`: honest figures, the same on any ranks, and resumed after a kill."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from m3mpi import InputError, M3Classifier, load
from tests.support import (
    ON_DISK,
    blobs,
    facts,
    finish,
    refusal,
    run,
    settings,
    start,
    succeed,
    until,
    write_csv,
    written,
)


def panel(customers, seed):
    """Four monthly rows of each customer, whose class the columns only partly tell."""
    random = np.random.default_rng(seed)
    traits = random.normal(size=(customers, 6))
    labels = random.random(customers) < 1 / (1 + np.exp(-traits[:, 0] - traits[:, 1] / 2))
    rows = traits.repeat(4, axis=0) + random.normal(0, 0.05, (4 * customers, 6))
    frame = pd.DataFrame(rows, columns=list("abcdef"))
    frame["customer"] = [f"c{seed}-{number // 4}" for number in range(len(rows))]
    return frame.assign(y=labels.repeat(4) * 1)


def test_named_groups_give_the_auc_of_new_groups_and_true_probabilities():
    known, new = panel(1200, 0), panel(3000, 1)
    known.to_csv("t.csv", index=False), new.to_csv("u.csv", index=False)
    job = ["t.csv", *settings(validation__group="customer", probability="true")]
    validated = facts("validate", *job, "-o", "held.csv")
    trained = facts("train", *job, "--test=u.csv")
    assert validated["roc_auc"] == pytest.approx(trained["test"]["roc_auc"], abs=0.03)
    assert trained["test"]["log_loss"] < metrics.log_loss(new.y, np.full(len(new), known.y.mean()))
    assert trained["test"] == facts("evaluate", "t.h5", "u.csv")
    assert (pd.read_csv("held.csv").groupby(known.customer).fold.nunique() == 1).all()
    model = M3Classifier(probability=True).fit(known.iloc[:, :6], known.y, groups=known.customer)
    assert model.digest_ == trained["digest"]


def test_the_held_out_answers_are_those_of_models_that_never_saw_them():
    rows, labels = blobs(300, 3, 3, spread=2)
    job = [write_csv("t.csv", rows, labels), "--set=probability=true", "--folds=3"]
    summary = facts("validate", *job, "-o", "held.csv", "--plot=curves.png")
    held = pd.read_csv("held.csv")
    assert held.label.tolist() == labels.tolist() and Path("curves.png").stat().st_size
    for number, fold in enumerate(summary["folds"]):
        is_held = (held.fold == number).to_numpy()
        model = M3Classifier(probability=True, folds=3).fit(rows[~is_held], labels[~is_held])
        chances = model.predict_proba(rows[is_held])
        np.testing.assert_allclose(held.iloc[is_held, 3:], chances, atol=1e-6)
        assert fold["log_loss"] == pytest.approx(metrics.log_loss(labels[is_held], chances))
    assert summary["error"] == pytest.approx((held.prediction != labels).mean())
    errors = [fold["error"] for fold in summary["folds"]]
    assert summary["spread"]["error"] == pytest.approx(np.std(errors, ddof=1))


def test_a_rule_that_flips_in_time_is_judged_by_later_rows():
    random, days = np.random.default_rng(0), np.arange(600)
    frame = pd.DataFrame({"x": random.normal(size=600)})
    frame["day"] = np.datetime64("2024-01-01") + days
    frame["y"] = (frame.x > 0) ^ (days >= 500)
    frame.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    by_time = ["t.csv", "--set=validation.time=day"]
    errors = [fold["error"] for fold in facts("validate", *by_time, "-o", "held.csv")["folds"]]
    assert max(errors[:-1]) < 0.2 and errors[-1] > 0.8 and facts("validate", "t.csv")["error"] < 0.2
    unjudged = pd.read_csv("t.csv").day[pd.read_csv("held.csv").fold.isna()]
    assert sorted(unjudged) == list(frame.day[:100].astype(str))
    assert facts("train", *by_time, "--set=data.holdout=0.16")["test_error"] > 0.6


def test_groups_hold_through_a_holdout_and_an_extension():
    old, new = panel(150, 0), panel(40, 1).assign(y=2)
    old.to_csv("t.csv", index=False), new.to_csv("u.csv", index=False)
    keys = settings(validation__group="customer", probability="true", data__holdout=0.3)
    assert facts("train", "t.csv", *keys)["test_error"] > 0.15
    succeed("extend", "t.h5", "u.csv", "-o", "more.h5")
    later = panel(300, 2)
    chances = load("more.h5").predict_proba(later.iloc[:, :7])
    assert metrics.log_loss(later.y, chances, labels=[0, 1, 2]) < np.log(3)
    model = M3Classifier().fit(old.iloc[:, :6], old.y, groups=old.customer)
    with pytest.raises(InputError, match="groups must be given"):
        model.extend(new.iloc[:, :6], new.y)


def test_too_few_groups_and_gaps_are_refused():
    written("x,g,y\n" + "".join(f"{n},g{n % 3},{n % 2}\n" for n in range(12)))
    assert "3 groups" in refusal("validate", "t.csv", "--set=validation.group=g")
    written("x,g,y\n1,a,0\n2,,1\n3,b,0\n4,c,1\n")
    assert "row 2" in refusal("validate", "t.csv", "--set=validation.group=g")


@pytest.mark.slow
def test_results_are_the_same_on_any_ranks_and_from_disk():
    job = [write_csv("t.csv", *blobs(900, 4, 3, spread=2)), "--set=metric=log_loss"]
    for words in (["validate", *job, "-o", "out.csv"], ["tune", *job, "--try=learner.C=1,9"]):
        ways = {}, {"ranks": 2}, {"ranks": 3}, ON_DISK | {"ranks": 2}
        assert len({succeed(*words, "--folds=3", "--json", **way) for way in ways}) == 1
    assert sorted(os.listdir()) == ["out.csv", "t.best.yaml", "t.csv"]


@pytest.mark.parametrize(
    "words, saved, said",
    [
        (["validate"], "modules", "already done"),
        (["tune", "--try=seed=1,2,3"], "result", "resuming"),
    ],
    ids=["validate", "tune"],
)
def test_a_killed_run_resumes(words, saved, said):
    job = [*words, "synthetic:blobs,rows=200,classes=3", "--learner=tests.plugins:Slow", "--json"]
    Path("slow").touch()
    process = start(*job, "--set=threads=1")
    until(lambda: any(path.stat().st_size > 100 for path in Path().glob(f"*/*.{saved}")))
    process.send_signal(signal.SIGKILL)
    finish(process)
    Path("slow").unlink()
    resumed = run(*job, ranks=2)
    assert said in resumed.stderr and not list(Path().glob("*.checkpoint"))
    assert json.loads(resumed.stdout) | {"reused": 0} == json.loads(succeed(*job)) | {"reused": 0}


def test_copies_of_noise_do_not_flatter_a_setting_that_recalls_them():
    random = np.random.default_rng(0)
    rows, labels = (
        np.tile(random.normal(size=(100, 5)), (4, 1)),
        np.tile(random.integers(2, size=100), 4),
    )
    tuned = facts("tune", write_csv("t.csv", rows, labels), "--try=learner.gamma=0.01,10")
    assert all(trial["error"] > 0.35 for trial in tuned["trials"])


def test_tune_compares_learners_with_their_own_options_and_tests_the_best():
    (
        write_csv("t.csv", *blobs(200, 3, 2, spread=2)),
        write_csv("u.csv", *blobs(200, 3, 2, 2, seed=1)),
    )
    tries = ["--try=learner.name=svm,id3", "--try=learner.C=1,5", "--try=learner.max_depth=1,2,3"]
    tuned = facts("tune", "t.csv", *tries, "--test=u.csv", "--set=metric=log_loss")
    assert [tuple(trial["settings"].values()) for trial in tuned["trials"]] == [
        *(("svm", penalty) for penalty in (1, 5)),
        *(("id3", depth) for depth in (1, 2, 3)),
    ]
    assert facts("train", "t.best.yaml")["test"] == tuned["test"] and "log_loss" in tuned["test"]
    assert "learner.depth" in refusal("tune", "t.csv", tries[0], "--try=learner.depth=1")
    assert "reject cannot be tried" in refusal("tune", "t.csv", "--try=reject=0,0.9")


@pytest.mark.parametrize("metric", ["f1", "roc_auc"])
def test_tune_measures_a_class_of_fewer_rows_than_folds(metric):
    written("x,y\n" + "0,a\n" * 30 + "1,b\n" * 3)
    assert facts("tune", "t.csv", "--try=learner.C=1,10", f"--set=metric={metric}")[metric] == 1


def test_train_reports_the_metric_that_was_set():
    job = [write_csv("t.csv", *blobs()), *settings(metric="roc_auc", data__holdout=0.2)]
    assert "test ROC AUC" in succeed("train", *job)


def test_a_panel_of_few_months_is_calibrated_within_its_first_fold():
    panel(100, 0).assign(month=np.arange(400) % 4).to_csv("t.csv", index=False)
    keys = settings(validation__time="month", data__ignore="customer", probability="true")
    assert len(facts("validate", "t.csv", "--label=y", *keys)["folds"]) == 3


@pytest.mark.parametrize("split", ["early", "late", "one group"])
def test_a_class_that_no_fold_can_judge_keeps_its_probability(split):
    rows, labels = blobs(600, 2, 2)
    is_odd = np.arange(600) < 60
    rows[is_odd], labels[is_odd] = rows[is_odd] + 12, 2
    by_row = {
        "early": {"times": np.arange(600)},
        "late": {"times": -np.arange(600)},
        "one group": {"groups": np.arange(600) // 60},
    }[split]
    split_so, plain = (
        M3Classifier(probability=True).fit(rows, labels, **given).predict_proba(rows[is_odd])[:, 2]
        for given in (by_row, {})
    )
    assert split_so.min() > 0.5 and split_so.mean() == pytest.approx(plain.mean(), abs=0.1)
