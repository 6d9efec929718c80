"""Exported models, run by onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy import sparse

from m3mpi import InputError, M3Classifier, load
from m3mpi.export import graph
from tests.support import LEARNERS, ROOT, blobs, facts, mixed_table, refusal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def outputs(model, rows):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def column(own):
        if own.type == "tensor(string)":
            return rows[own.name].fillna("").to_numpy(object)[:, None]
        return rows[own.name].to_numpy("f8" if own.type == "tensor(double)" else "f4")[:, None]

    inputs = session.get_inputs()
    feed = (
        {"X": rows.astype("f4")}
        if inputs[0].name == "X"
        else {own.name: column(own) for own in inputs}
    )
    return dict(
        zip([own.name for own in session.get_outputs()], session.run(None, feed), strict=True)
    )


def assert_alike(model, rows):
    found, scores = outputs(model.to_onnx(), rows), model._ask(rows, True).scores[:, model._order]
    assert np.isclose(found["scores"], scores, rtol=2e-3, atol=2e-3).all(axis=1).mean() >= 0.998
    assert np.mean(found["label"] == model.predict(rows)) >= 0.998
    return found


@pytest.mark.parametrize("split", [{}, {"subsets": 3}, {"cell_size": 150}], ids=str)
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_mixed_table_with_gaps_and_unseen_values(learner, split):
    later = mixed_table(1000, seed=1)[0]
    later.loc[:30, "job"], later.loc[20:50, "income"], later.loc[40:60, "age"] = "poet", 1e9, 999
    assert_alike(M3Classifier(learner, **split).fit(*mixed_table(900)), later)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf"},
        {"kernel": "linear", "scale": "range"},
        {"gamma": 0.2, "categorical": [3], "cell_size": 100},
        {"learner": "gzc", "class_weight": {0: 3}},
        {"learner": "id3", "categorical": [3]},
        {"learner": "mlp", "ignore": [0]},
        {"learner": "mlp", "scale": "length", "categorical": [3]},
    ],
    ids=str,
)
def test_a_table_of_numbers_is_one_input_with_its_constant_columns(options):
    rows, labels = blobs(1600, 5, 4, spread=2)
    rows[:, 2], rows[:, 3], rows[::17, 1] = 3, rows[:, 3].round(), np.nan
    rows, weights = rows.astype("f4"), 1 + np.arange(600) % 3
    model = M3Classifier(**options).fit(rows[:600], labels[:600], weights)
    found = outputs(model.to_onnx(), np.delete(rows[600:], options.get("ignore", []), axis=1))
    assert found["label"].dtype == np.int64
    assert np.mean(found["label"] == model.predict(rows[600:])) >= 0.998


@pytest.mark.parametrize("learner", ["svm", "aq", "id3", "perceptron"])
def test_an_extended_network_with_probabilities(learner):
    (rows, labels), later = mixed_table(900), mixed_table(1000, seed=1)[0]
    rows.loc[labels == "high", "job"], later.loc[::4, "job"] = "judge", "judge"
    model = M3Classifier(learner, method="random", probability=True)
    model.fit(rows[labels != "high"], labels[labels != "high"])
    found = assert_alike(model.extend(rows[labels == "high"], labels[labels == "high"]), later)
    assert np.isclose(found["probabilities"], model.predict_proba(later), atol=5e-3).mean() > 0.995


def test_thresholds_rejection_dates_and_sparse_rows():
    rows, labels = mixed_table(600)
    rows["seen"] = np.datetime64("2024-01-01") + (labels == "low") * 50 + np.arange(600) % 70
    model = M3Classifier(threshold=0.2, reject=0.3).fit(rows, labels == "low")
    found = outputs(model.to_onnx(), rows.assign(seen=rows.seen.to_numpy("M8[D]").astype(float)))
    assert found["label"].tolist() == list(map(str, model.predict(rows)))
    thin = sparse.random_array((300, 500), density=0.02, format="csr", rng=0)
    model = M3Classifier().fit(thin, np.arange(300) % 2)
    assert (outputs(model.to_onnx(), thin.toarray())["label"] == model.predict(thin)).all()


def test_the_command_exports_released_files_and_refuses_what_it_cannot(monkeypatch):
    path = ROOT / "tests/released/1-svm.h5"
    assert facts("export", path, "-o", "m.onnx")["outputs"][:2] == ["label", "scores"]
    model = load(path)
    rows = np.random.default_rng(0).normal(size=(50, model.n_features_in_))
    assert (outputs(onnx.load("m.onnx"), rows)["label"] == model.predict(rows)).all()
    assert ".onnx" in refusal("export", path, "-o", "m.pmml") and not Path("m.pmml").exists()
    monkeypatch.setattr(graph, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="too large for ONNX"):
        model.to_onnx()
