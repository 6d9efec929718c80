"""The positive class, and what `threshold` and the metrics make of it."""

import copy
import pickle

import h5py
import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import GridSearchCV

from m3mpi import InputError, M3Classifier, load
from m3mpi.model.positive import key_of
from tests.support import LEARNERS, answers, blobs, facts, mixed_table, refusal, succeed, written

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    "classes, masses, expected",
    [
        (["0", "1"], [1, 9], "1"),
        (["-1", "1"], [1, 9], "1"),
        (["False", "True"], [1, 9], "True"),
        (["YES", "no"], [9, 1], "YES"),
        (["fraud", "legit"], [1, 9], "fraud"),
        (["1", "2"], [1, 9], "1"),
        (["a", "b"], [5, 5], "b"),
    ],
)
def test_it_is_the_usual_one_or_else_the_rarer(classes, masses, expected):
    assert key_of(None, classes, masses) == expected


def test_the_metrics_are_about_it():
    succeed("train", written("x,y\n" + "0,legit\n" * 30 + "1,fraud\n" * 10))
    written("x,y\n" + "0,legit\n" * 90 + "0,fraud\n" * 8 + "1,fraud\n" * 2, "u.csv")
    summary = facts("evaluate", "t.h5", "u.csv")
    assert (summary["positive"], summary["f1"], summary["pr_auc"]) == pytest.approx(
        ("fraud", 1 / 3, 0.28)
    )
    assert facts("evaluate", "t.h5", "u.csv", "--set=positive=legit")["f1"] > 0.95
    succeed("train", "t.csv", "--set=positive=legit")
    assert facts("evaluate", "t.h5", "u.csv")["positive"] == load("t.h5").positive == "legit"
    assert "did you mean 'fraud'" in refusal("train", "t.csv", "--set=positive=fruad")
    with pytest.raises(InputError, match="two classes"):
        M3Classifier(positive=1).fit(*blobs())


def test_a_threshold_is_about_it_and_its_table_tells_the_truth():
    random = np.random.default_rng(0)
    is_fraud = np.arange(1000) % 10 == 0
    rows, labels = (
        random.normal(size=(1000, 1)) + is_fraud[:, None],
        np.where(is_fraud, "fraud", "legit"),
    )
    model = M3Classifier(threshold=0.2).fit(rows, labels)
    chances = model.predict_proba(rows)[:, 0]
    assert (
        model.positive_ == "fraud" and ((model.predict(rows) == "fraud") == (chances > 0.2)).all()
    )
    model.save("n.h5")
    written("x,y\n" + "".join(f"{x},{y}\n" for (x,), y in zip(rows, labels, strict=True)))
    assert answers("n.h5", "t.csv") == model.predict(rows).tolist()
    for line in facts("evaluate", "n.h5", "t.csv")["thresholds"]:
        called = chances > line["threshold"]
        assert line["false_positives"] == np.count_nonzero(called & ~is_fraud)
        assert line["f1"] == pytest.approx(metrics.f1_score(is_fraud, called))
    model.set_params(positive="legit", threshold=0.8)
    assert ((model.predict(rows) == "legit") == (1 - chances > 0.8)).all()


@pytest.mark.parametrize("learner", ["svm", "id3"])
def test_a_tie_goes_to_the_first_of_classes(learner):
    model = M3Classifier(learner, probability=True).fit([[0]] * 6 + [[1]] * 6, ["2", "10", "9"] * 4)
    assert model.predict([[0]]) == model.classes_[model.predict_proba([[0]]).argmax()]


def test_class_weights_name_booleans_by_any_number():
    rows, labels = blobs(100, 2, 2, spread=3)
    models = (
        M3Classifier(class_weight=by).fit(rows, labels == 1)
        for by in ({0.0: 1, 1.0: 5}, {0: 1, 1: 5})
    )
    assert len({model.digest_ for model in models}) == 1


@pytest.mark.parametrize("learner", [*LEARNERS, "boost"])
def test_a_pickled_copied_or_saved_model_behaves_as_the_original(learner):
    frame, labels = mixed_table(300, len(learner))
    is_old = labels != "high"
    model = M3Classifier(learner, method="random", keep_rows=True, probability=True, reject=-5)
    model.fit(frame[is_old], labels[is_old]).save("n.h5")
    twins = [model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model), load("n.h5")]
    for stage in range(2):
        for method in ("predict", "predict_proba", "decision_function", "explain"):
            first, *others = (getattr(twin, method)(frame) for twin in twins)
            assert all((first == other).all() for other in others)
        for twin in twins * (stage == 0):
            twin.extend(frame[~is_old], labels[~is_old])


def test_a_network_that_is_open_elsewhere_loads_and_saves():
    model = M3Classifier("gzc").fit(*blobs(30))
    model.save("n.h5")
    with h5py.File("n.h5"):
        assert load("n.h5").digest_ == model.digest_
        model.save("n.h5")


def test_a_search_reaches_any_option_of_the_learner():
    search = GridSearchCV(M3Classifier(), {"options__gamma_factor": [1e6, 1]}, cv=2).fit(*blobs(90))
    assert search.best_estimator_.options == {"gamma_factor": 1}


def test_it_outlasts_other_classes_and_goes_with_its_own():
    rows, labels = blobs(90)
    model = M3Classifier("gzc").fit(rows[labels < 2], labels[labels < 2]).set_params(positive=0)
    assert model.extend(rows[labels == 2], labels[labels == 2]).forget(2).positive_ == 0
    model.extend(rows[labels == 2], labels[labels == 2]).forget(0)
    assert model.extend(rows[1:3] + 1, labels[1:3]).positive is None
