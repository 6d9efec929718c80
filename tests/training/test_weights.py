"""Weights that are counts, weights that undo sampling, and weights of 0."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from m3mpi import M3Classifier, load
from tests.support import LEARNERS, blobs, facts, succeed, written

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("learner", [*LEARNERS, "boost"])
def test_a_table_of_counts_gives_its_rates(learner):
    model = M3Classifier(learner, probability=True)
    model.fit([[0], [0], [1], [1]], [0, 1, 0, 1], [900, 100, 200, 800])
    assert model.predict_proba([[0], [1]])[:, 1] == pytest.approx([0.1, 0.8], abs=0.05)


@pytest.mark.parametrize("learner", [*LEARNERS, "boost"])
def test_counts_decide_each_of_many_groups(learner):
    groups, labels = np.divmod(np.arange(200), 2)
    frame = pd.DataFrame({"g": [f"g{group}" for group in groups]})
    counts = np.where(groups % 2 == labels, 90, 10)
    model = M3Classifier(learner).fit(frame, labels, counts)
    assert model.score(frame, labels, counts) == pytest.approx(0.9)


@pytest.mark.parametrize("seed, is_measured", [(0, False), (1, False), (2, True)])
@pytest.mark.parametrize("learner", [*LEARNERS, "boost"])
def test_counts_give_about_the_probabilities_of_repeated_rows(learner, seed, is_measured):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(400, 2)) if is_measured else random.integers(-1, 2, (400, 2))
    labels = random.random(400) < 1 / (1 + np.exp(-2 * rows.sum(axis=1)))
    counts = random.integers(1, 6, 400)
    weighted = M3Classifier(learner, probability=True).fit(rows, labels, counts)
    repeated = M3Classifier(learner, probability=True).fit(
        rows.repeat(counts, axis=0), labels.repeat(counts)
    )
    later = random.normal(size=(400, 2)) if is_measured else rows
    assert abs(weighted.predict_proba(later) - repeated.predict_proba(later)).mean() < 0.08


@pytest.mark.parametrize("learner", ["svm", "mlp"])
@pytest.mark.parametrize("offset, step", [(4, 20), (5, 50)])
def test_weights_that_undo_down_sampling_cost_no_ranking(offset, step, learner):
    random = np.random.default_rng(0)
    rows = random.normal(size=(60000, 5))
    labels = random.random(60000) < 1 / (1 + np.exp(offset - rows[:, 0] - rows[:, 1]))
    kept = np.flatnonzero(labels[:40000] | (np.arange(40000) % step == 0))
    weighted, plain = (
        M3Classifier(learner).fit(rows[kept], labels[kept], weights)
        for weights in (np.where(labels[kept], 1, step), None)
    )
    later, truth = rows[40000:], labels[40000:]
    areas = [roc_auc_score(truth, model.decision_function(later)) for model in (weighted, plain)]
    assert areas[0] > max(areas[1] - 0.02, 0.75)
    assert weighted.predict_proba(later)[:, 1].mean() == pytest.approx(truth.mean(), rel=0.2)


def test_test_rows_are_weighed_by_the_training_tables_column_if_they_have_it():
    written("x,w,y\n" + "0,1,a\n1,1,b\n" * 10)
    written("x,w,y\n0,1,a\n1,1,b\n0,8,b\n", "u.csv")
    assert facts("train", "t.csv", "--set=data.weight=w", "--test=u.csv")["test_error"] == 0.8
    assert facts("evaluate", "t.h5", "u.csv")["error"] == 0.8
    assert facts("evaluate", "t.h5", written("x,y\n0,a\n0,b\n", "v.csv"))["error"] == 0.5


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("learner", [*LEARNERS, "boost"])
def test_a_class_of_no_weight_keeps_its_place_and_is_never_answered(learner, probability):
    rows, labels = (np.arange(30) % 3)[:, None], np.array(list("abc") * 10)
    M3Classifier(learner, probability=probability).fit(rows, labels, labels != "b").save("n.h5")
    model = load("n.h5")
    assert list(model.classes_) == list("abc") and set(model.predict(rows)) == {"a", "c"}
    assert len(model.explain(rows)) == 30 and "classes" in succeed("inspect", "n.h5")
    if probability:
        assert not model.predict_proba(rows)[:, 1].any()
        assert log_loss(labels, model.predict_proba(rows), sample_weight=labels != "b") < 0.3


@pytest.mark.parametrize("learner", ["svm", "gzc"])
def test_balancing_evens_out_the_rows_that_are_sampled(learner):

    rows, labels = blobs(400, 2, 2)
    lines = "".join(f"{a},{b},{y}\n" for (a, b), y in zip(rows, labels, strict=True))
    keys = ["--set=learner.class_weight=balanced", "--set=data.sample={0: 0.25}"]
    succeed("train", written(f"a,b,y\n{lines}"), f"--learner={learner}", *keys)
    network = load("t.h5").network_
    masses = network.recipe.class_factors(network.plan.classes) * network.plan.sizes
    assert masses[0] == pytest.approx(masses[1], rel=0.05)
