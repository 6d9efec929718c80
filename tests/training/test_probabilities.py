import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_class_weight

from m3mpi import InputError, M3Classifier, load
from tests.support import LEARNERS, base_table, blobs, facts, settings, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def rare(every, shift):
    labels = (np.arange(4000) % every == 0) * 1
    return np.random.default_rng(0).normal(size=(4000, 4)) + shift * labels[:, None], labels


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 1, 1: 4}])
@pytest.mark.parametrize("every, shift", [(10, 0.5), (20, 0.5), (50, 1.0)])
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_rare_class_gets_true_probabilities(learner, every, shift, class_weight):
    rows, labels = rare(every, shift)
    model = M3Classifier(learner, probability=True, class_weight=class_weight)
    found = model.fit(rows[:2000], labels[:2000]).predict_proba(rows[2000:])
    assert found[:, 1].mean() == pytest.approx(1 / every, rel=0.2)
    assert log_loss(labels[2000:], found) < log_loss(labels[2000:], np.full(2000, 1 / every))
    weights = compute_class_weight(class_weight, classes=model.classes_, y=labels[:2000])
    assert (model.predict(rows[2000:]) == (found * weights).argmax(axis=1)).all()
    assert (model.predict(rows[2000:]) == (model.decision_function(rows[2000:]) > 0)).all()


def test_the_command_line_weighs_the_classes_of_any_learner():
    rows, labels = rare(20, 0.5)
    words = settings(probability="true", learner__class_weight="balanced")
    found = facts("train", write_csv("t.csv", rows, labels), "--learner=id3", *words, ranks=2)
    model = M3Classifier("id3", probability=True, class_weight="balanced").fit(rows, labels)
    assert found["digest"] == model.digest_ and load("t.h5").class_weight == "balanced"


def test_gzc_is_sure_of_a_far_row_and_of_its_votes():
    model = M3Classifier("gzc", probability=True).fit(np.arange(20.0)[:, None], [0] * 10 + [1] * 10)
    assert model.predict([[100]]) == model.predict_proba([[100]]).argmax() == 1
    rows, noise = (
        np.random.default_rng(0).integers(0, 3, (500, 2)),
        np.random.default_rng(1).integers(0, 2, 500),
    )
    assert (model.fit(rows, noise).predict(rows) == model.predict_proba(rows).argmax(axis=1)).all()
    labels = (rows[:, 0] > 0) ^ (np.arange(500) % 10 == 0)
    assert model.fit(rows, labels).score(rows, labels) == 0.9


@pytest.mark.parametrize("learner", LEARNERS)
def test_probabilities_stay_true_when_a_rare_class_is_added(learner):
    (rows, labels), (new, _) = base_table(), blobs(200, 4, 1)
    model = M3Classifier(learner, probability=True, method="random").fit(rows[:500], labels[:500])
    digest = model.digest_
    model.extend(new[:50], [2] * 50)
    later, truth = np.r_[rows[500:], new[50:100]], np.r_[labels[500:], [2] * 50]
    assert model.predict_proba(later).mean(axis=0) == pytest.approx(
        np.bincount(truth) / 550, rel=0.2
    )
    assert model.forget(2).digest_ == digest


@pytest.mark.parametrize("learner", ["svm", "mlp"])
def test_class_weights_are_taken_as_scikit_learn_takes_them(learner):
    rows, labels = base_table()

    def scores(weights, labels):
        return M3Classifier(learner, class_weight=weights).fit(rows, labels).decision_function(rows)

    assert (scores({0: 1, 1: 2, 2: 5}, labels) == scores({0: 1, 1: 2}, labels)).all()
    assert (scores({0: 1, 1: 5}, labels == 1) == scores({False: 1, True: 5}, labels == 1)).all()
    assert (scores({False: 1, True: 5}, labels) == scores({0: 1.0, 1.0: 5}, labels)).all()
    assert (scores({0: 1, 1: 5}, labels) != scores(None, labels)).any()
    with pytest.raises(InputError, match=r"^class_weight: there is no class '7'"):
        scores({7: 2}, labels)
