import gc
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from m3mpi import InputError, M3Classifier, check_learner, load
from m3mpi.model import answers
from tests.support import LEARNERS, ROOT, blobs, facts, refusal, succeed, write_csv, written

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    "model", [*map(M3Classifier, LEARNERS), M3Classifier(probability=True)], ids=repr
)
def test_scikit_learns_own_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert len(results) > 40
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # SVC fails these too: repeated rows and a weight give the same optimum, but not the same bits.
    assert {name: failed[name] for name in failed if "weight_equivalence" not in name} == {}


def test_pipelines_searches_and_pickles():
    rows, labels = blobs()
    grid = {"m3classifier__gamma": [0.1, 1e4]}
    search = GridSearchCV(make_pipeline(StandardScaler(), M3Classifier()), grid).fit(rows, labels)
    assert search.best_params_ == {"m3classifier__gamma": 0.1}
    assert (pickle.loads(pickle.dumps(search)).predict(rows) == search.predict(rows)).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_frames_with_gaps_and_new_categories_match_the_command_line(learner):
    rows, labels = blobs(200, 2, 2, spread=3)
    frame = pd.DataFrame(
        {"a": rows[:, 0], "shade": pd.Categorical(np.array(["dark", "light"])[labels])}
    )
    frame.loc[::7, "a"], frame.loc[::11, "shade"] = np.nan, None
    names = pd.Series(np.array(["no", "yes"])[labels])
    model = M3Classifier(learner).fit(frame, names)
    frame.assign(answer=names).to_csv("t.csv", index=False)
    assert facts("train", "t.csv", "--learner", learner)["digest"] == model.digest_
    later = pd.DataFrame(
        {"extra": 1, "shade": ["dark", "light", "new", None], "a": [np.nan, np.nan, 0, 1]}
    )
    found = model.predict(later).tolist()
    assert found[:2] == ["no", "yes"] and set(found) == {"no", "yes"}
    with pytest.raises(InputError, match="lacks the column 'a'"):
        model.predict(later[["shade", "extra"]])


def test_probabilities_are_nearly_those_of_the_true_model():
    (rows, labels), (later, truth) = blobs(3000, spread=2.5), blobs(3000, spread=2.5, seed=1)
    found = M3Classifier(C=1, probability=True).fit(rows, labels).predict_proba(later)
    centres = blobs(3, spread=0)[0]
    ideal = np.exp(-((later[:, None] - centres) ** 2).sum(axis=2) / (2 * 2.5**2))
    assert log_loss(truth, found) < log_loss(truth, ideal / ideal.sum(axis=1, keepdims=True)) + 0.08
    assert found.max(axis=1).mean() == pytest.approx(
        np.mean(found.argmax(axis=1) == truth), abs=0.04
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_labels_agree_with_scores_on_ties_and_scores_ignore_their_batch(learner, monkeypatch):
    monkeypatch.setattr(answers, "_WORTH_SEARCHING", 0)
    rows, labels = np.rint(blobs(90, 2)[0] / 3), np.arange(90) % 3
    model = M3Classifier(learner, subsets=2).fit(rows, labels)
    scores = model.decision_function(rows)
    assert (model.predict(rows) == scores.argmax(axis=1)).all()
    assert (model.decision_function(rows[70:71]) == scores[70]).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_class_of_one_row_trains_and_is_recognised(learner):
    rows, labels = blobs(61, classes=2, spread=0.3)
    rows[60], labels[60] = 9, 2
    assert M3Classifier(learner, subset_size=10).fit(rows, labels).predict(rows[60:]) == 2


def test_prediction_works_in_bounded_memory():
    model = M3Classifier("perceptron", threads=1).fit(*blobs(600, 4, 150, spread=0.1))
    rows = blobs(12_000, 4, 150)[0]
    model.decision_function(rows[:9])
    tracemalloc.start()
    model.decision_function(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6 < 4 * len(rows) * model.n_modules_


def test_thousands_of_classes_are_refused_before_training():
    source = "synthetic:blobs,rows=18000,columns=300,classes=9000"
    assert "decompose.subset_size" in refusal(
        "train", source, "--learner", "mlp", "--set", "memory_mb=2000"
    )


def test_the_worked_plug_in_conforms_and_a_faulty_one_does_not(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    check_learner("centroid:Centroid", shift=0.01)
    with pytest.raises(AssertionError, match="depend only on"):
        check_learner("tests.plugins:Unrepeatable")


def test_a_file_imports_no_plug_in_that_the_user_did_not_name():
    succeed("train", write_csv("t.csv", *blobs()), "--learner", "centroid:Centroid", ranks=2)
    assert "--learner" in refusal("predict", "t.h5", "t.csv")
    assert facts("evaluate", "t.h5", "t.csv", "--learner", "centroid:Centroid")["error"] < 0.1
    with pytest.raises(InputError, match="plug-in"):
        load("t.h5")


def test_a_loaded_model_takes_new_parameters():
    M3Classifier().fit(*blobs()).save("n.h5")
    refitted = load("n.h5").set_params(C=0.5, gamma=2.0).fit(*blobs())
    assert refitted.digest_ == M3Classifier(C=0.5, gamma=2.0).fit(*blobs()).digest_


def test_a_loaded_model_refits_with_the_same_columns():
    rows, labels = np.rint(blobs()[0]), blobs()[1]
    model = M3Classifier(categorical=[0], ignore=[2]).fit(rows, labels)
    model.save("n.h5")
    assert load("n.h5").fit(rows, labels).digest_ == model.digest_
    assert model.network_.encoding.schema.ignored == [2]


def test_rejected_rows_are_not_right_and_cannot_be_taken_for_a_class():
    rows, labels = blobs(spread=2)
    model = M3Classifier(reject=0.5).fit(rows, labels)
    found = model.predict(rows).tolist()
    assert "unknown" in found
    assert model.score(rows, labels) == np.mean(
        [a == b for a, b in zip(found, labels, strict=True)]
    )
    named = np.array(["a", "b", "unknown"])[labels]
    assert set(M3Classifier(reject=1e9).fit(rows, named).predict(rows)) == {""}


def test_class_weights_hold_for_new_classes_too():
    rows, labels = blobs(600, spread=4)
    old, new, found = labels < 2, labels == 2, []
    for weights in ({0: 1, 1: 1}, {0: 1, 1: 1, 2: 0.05}):
        model = M3Classifier("gzc", class_weight={0: 1, 1: 1}).fit(rows[old], labels[old])
        model.set_params(class_weight=weights).extend(rows[new], labels[new])
        found.append(np.mean(model.predict(rows + 3) == 2))
    assert found[1] < found[0] / 2


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_the_unit_of_measurement_does_not_matter(learner, unit):
    rows, labels = blobs(spread=0.5)
    rows = unit * (rows - rows.min(axis=0)) / np.ptp(rows, axis=0)
    assert M3Classifier(learner).fit(rows, labels).score(rows, labels) > 0.95


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_dropped_model_frees_its_rows_without_the_garbage_collector(learner):
    rows, labels = blobs(rows=4000, columns=100)
    M3Classifier(learner).fit(rows, labels).predict(rows)  # which loads the kernels
    gc.disable()
    tracemalloc.start()
    try:
        M3Classifier(learner).fit(rows, labels).predict(rows)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < rows.size / 4


def test_reject_is_saved_as_it_was_last_set():
    rows, labels = blobs(spread=2)
    model = M3Classifier().fit(rows, labels).set_params(reject=1)
    model.save("n.h5")
    assert load("n.h5").reject == 1 and "unknown" in model.predict(rows).tolist()
    assert load("n.h5").predict(rows).tolist() == model.predict(rows).tolist()
    assert model.digest_ == M3Classifier(reject=1).fit(rows, labels).digest_


PLUG_IN = """
from centroid import Centroid

class Mine(Centroid, frozen=True, kw_only=True):
    {}
"""


def test_a_plug_in_may_gain_an_option_or_change_a_default():
    job = ["train", write_csv("t.csv", *blobs()), "--learner=mine:Mine"]
    written(PLUG_IN.format("width: int = 1"), "mine.py")
    digest = facts(*job, "-o", "old.h5")["digest"]
    written(PLUG_IN.format("width: int = 1; depth: int = 2"), "mine.py")
    assert facts(*job)["digest"] == digest
    written(PLUG_IN.format("width: int = 5; depth: int = 22"), "mine.py")
    found = facts("inspect", "old.h5", "--learner=mine:Mine")
    assert (found["digest"], found["learner"]["width"]) == (digest, 1)


@pytest.mark.parametrize(
    "options, rows, labels, message",
    [
        ({"C": -1}, None, None, "^C cannot be -1"),
        ({"options": {"tolerance": 9}}, None, None, r"^options\['tolerance'\] cannot be 9"),
        ({"random_state": -1}, None, None, "^random_state cannot be"),
        ({"ignore": ["z"]}, None, None, "^ignore: X has no column 'z'"),
        ({"subsets": 2, "subset_size": 9}, None, None, "^give subset_size or subsets, not both"),
        (
            {},
            [[f"p{n}"] for n in range(30)],
            [0, 1] * 15,
            "like an id or free text; list it in ignore$",
        ),
        ({}, [[0], [1], [2]], ["a", "", "b"], "row 2 has no label$"),
        ({}, [[0], [1], [2]], ["a", None, "b"], "row 2: None is missing"),
        ({}, [[0], [1]], ["", ""], "has no labels$"),
    ],
)
def test_messages_name_pythons_parameters(options, rows, labels, message):
    with pytest.raises(InputError, match=message):
        M3Classifier(**options).fit(*((rows, labels) if rows else blobs()))


def test_a_listed_number_is_missing_in_typed_columns_too():
    rows, labels = blobs(90, 2)
    marked, gapped = (np.where(np.arange(90)[:, None] % 7, rows, gap) for gap in (-999, np.nan))
    model = M3Classifier(missing=[-999]).fit(marked, labels)
    assert model.digest_ == M3Classifier().fit(gapped, labels).digest_
    assert (model.decision_function(marked) == model.decision_function(gapped)).all()
