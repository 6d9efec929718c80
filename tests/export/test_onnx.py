"""Exported models, run by onnxruntime."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

from m3mpi import InputError, M3Classifier, load
from m3mpi.export import graph
from tests.support import LEARNERS, ROOT, blobs, facts, mixed_table, refusal

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def outputs(model, rows):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def values(end):
        if end.type == "tensor(string)":
            return rows[end.name].fillna("").to_numpy(object)[:, None]
        given = rows if end.name == "X" else rows[[end.name]]
        return np.asarray(given, "f8" if end.type == "tensor(double)" else "f4")

    results = session.run(None, {end.name: values(end) for end in session.get_inputs()})
    return dict(zip([end.name for end in session.get_outputs()], results, strict=True))


def takes_doubles(exported):
    return [
        end.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for end in exported.graph.input
    ]


def assert_alike(model, rows):
    results, scores = outputs(model.to_onnx(), rows), model._ask(rows, True).scores[:, model._order]
    assert np.isclose(results["scores"], scores, rtol=2e-3, atol=2e-3).all(axis=1).mean() >= 0.998
    assert np.mean(results["label"] == model.predict(rows)) >= 0.998
    return results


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
    results = outputs(model.to_onnx(), np.delete(rows[600:], options.get("ignore", []), axis=1))
    assert results["label"].dtype == np.int64
    assert np.mean(results["label"] == model.predict(rows[600:])) >= 0.998


@pytest.mark.parametrize("learner", ["svm", "aq", "id3", "perceptron", "boost"])
def test_an_extended_network_with_probabilities(learner):
    (rows, labels), later = mixed_table(900), mixed_table(1000, seed=1)[0]
    rows.loc[labels == "high", "job"], later.loc[::4, "job"] = "judge", "judge"
    model = M3Classifier(learner, method="random", probability=True)
    model.fit(rows[labels != "high"], labels[labels != "high"])
    results = assert_alike(model.extend(rows[labels == "high"], labels[labels == "high"]), later)
    assert (
        np.isclose(results["probabilities"], model.predict_proba(later), atol=5e-3).mean() > 0.995
    )


def test_thresholds_rejection_dates_and_sparse_rows():
    rows, labels = mixed_table(600)
    rows["seen"] = np.datetime64("2024-01-01") + (labels == "low") * 50 + np.arange(600) % 70
    model = M3Classifier(threshold=0.2, reject=0.3).fit(rows, labels == "low")
    results = outputs(model.to_onnx(), rows.assign(seen=rows.seen.to_numpy("M8[D]").astype(float)))
    assert results["label"].tolist() == list(map(str, model.predict(rows)))
    thin = sparse.random_array((300, 500), density=0.02, format="csr", rng=0)
    model = M3Classifier().fit(thin, np.arange(300) % 2)
    assert (outputs(model.to_onnx(), thin.toarray())["label"] == model.predict(thin)).all()


def test_the_command_exports_released_files_and_refuses_what_it_cannot(monkeypatch):
    path = ROOT / "tests/released/1-svm.h5"
    printed = facts("export", path, "-o", "m.onnx")
    assert printed["outputs"][:2] == ["label", "scores"] and printed["input_types"] == {
        "X": "float"
    }
    model = load(path)
    rows = np.random.default_rng(0).normal(size=(50, model.n_features_in_))
    assert (outputs(onnx.load("m.onnx"), rows)["label"] == model.predict(rows)).all()
    assert ".onnx" in refusal("export", path, "-o", "m.pmml") and not Path("m.pmml").exists()
    monkeypatch.setattr(graph, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="too large for ONNX"):
        model.to_onnx()


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("offset, step", [(20240100.0, 1), (1.7e9, 1), (40.712776, 1e-6)])
def test_values_that_float32_would_merge_come_as_doubles(offset, step, learner):
    labels = np.arange(60) % 2
    rows = offset + step * labels[:, None]
    assert (
        outputs(M3Classifier(learner).fit(rows, labels).to_onnx(), rows)["label"] == labels
    ).all()
    frame = pd.DataFrame({"fine": rows[:, 0], "year": 2024 + labels, "c": ["u", "v", "w"] * 20})
    assert takes_doubles(M3Classifier(learner).fit(frame, labels).to_onnx()) == [True, False, False]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("split", [{}, {"cell_size": 300, "probability": True}], ids=str)
def test_an_ordinary_table_takes_float32_and_may_have_no_rows(split, learner):
    rows, labels = blobs(900, 3, 3)
    exported = M3Classifier(learner, **split).fit(rows + 10, labels).to_onnx()
    results = outputs(exported, rows[:0])
    assert takes_doubles(exported) == [False]
    assert results["label"].shape == (0,) and results["scores"].shape == (0, 3)


def test_inputs_have_distinct_names():
    names = ["label", "label_input", "scores", "m3mpi/0"]
    rows, labels = blobs(90, 4, 2)
    frame = pd.DataFrame(rows, columns=names).assign(c=["u", "v"] * 45)
    model = M3Classifier().fit(frame, labels)
    inputs = [end.name for end in model.to_onnx().graph.input]
    assert inputs == ["label_input_input", "label_input", "scores_input", "m3mpi/0_input", "c"]
    results = outputs(model.to_onnx(), frame.set_axis(inputs, axis=1))
    assert (results["label"] == model.predict(frame)).all()


def many_categories():
    codes = np.arange(1200) % 400
    rows = pd.DataFrame({"c": [f"k{code}" for code in codes], "x": np.sin(np.arange(1200))})
    return rows, codes % 2


@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "rbf"}, {"learner": "gzc"}, {"learner": "id3"}, {"learner": "aq"}],
    ids=str,
)
@pytest.mark.parametrize(
    "table", [lambda: blobs(1200, 10, 80), many_categories], ids=["classes", "categories"]
)
def test_the_size_follows_the_networks(table, options):
    rows, labels = table()
    model = M3Classifier(**options).fit(rows, labels)
    model.save("n.h5")
    assert model.to_onnx().ByteSize() < 5 * Path("n.h5").stat().st_size
    assert_alike(model, rows[:200])


@pytest.mark.parametrize("seed", range(2 * len(LEARNERS)))
def test_predict_probabilities_reasons_and_onnx_agree(seed):
    random, learner = np.random.default_rng(seed), LEARNERS[seed // 2]
    (rows, labels), later = mixed_table(500, seed=seed), mixed_table(200, seed=99)[0]
    options, weights = {"subsets": 2} if random.random() < 0.4 else {}, np.ones(3)
    if seed % 2:
        labels, threshold = np.where(labels == "low", "yes", "no"), random.uniform(0.1, 0.9)
        options["threshold"], weights = threshold, np.array([threshold, 1 - threshold])
    model = M3Classifier(learner, probability=True, **options)
    model.fit(rows, labels, random.integers(1, 4, 500))
    answers, probabilities = model.predict(later), model.predict_proba(later)
    assert (model.classes_[(probabilities * weights).argmax(axis=1)] == answers).all()
    for answer, reason in zip(answers, model.explain(later), strict=True):
        named = re.search(r"^(\w+) beats|-> (\w+)|of them (\w+)", reason)
        assert named[named.lastindex] == answer, reason
    results = outputs(model.to_onnx(), later)
    assert np.mean(results["label"] == answers) >= 0.99
    assert np.isclose(results["probabilities"], probabilities, atol=5e-3).mean() >= 0.99


@pytest.mark.parametrize(
    "options", [{}, {"cell_size": 200, "reject": 1.0}, {"subsets": 2}], ids=str
)
@pytest.mark.filterwarnings("ignore:.*never saw")
def test_boosted_trees_give_their_probabilities_with_many_categories(options):
    (rows, labels), later = mixed_table(900), mixed_table(1000, seed=1)[0]
    rows["town"], later["town"] = (
        [f"t{n * n % most}" for n in range(len(part))] for part, most in ((rows, 601), (later, 701))
    )
    labels[np.arange(900) ** 2 % 601 < 100] = "low"
    model = M3Classifier("boost", class_weight={"high": 3}, **options).fit(rows, labels)
    results = assert_alike(model, later)
    assert (
        np.isclose(results["probabilities"], model.predict_proba(later), atol=1e-4).mean() > 0.995
    )


@pytest.mark.parametrize("learner", ["svm", "boost"])
def test_a_cell_of_one_class_rejects_strange_rows_and_a_class_may_weigh_nothing(learner):
    labels = np.arange(3000) % 3
    rows = np.random.default_rng(0).normal(size=(3000, 2)) + 8 * labels[:, None]
    model = M3Classifier(learner, cell_size=300, reject=0.5).fit(rows, labels, labels < 2)
    assert any(cell.plan.modules == 0 for cell in model.network_.plan.cells)
    later = np.random.default_rng(1).uniform(-12, 20, (2000, 2)).astype("f4")
    results, scores = outputs(model.to_onnx(), later), model._ask(later, True).scores
    assert np.isclose(results["scores"], scores, rtol=2e-3, atol=2e-3).mean() > 0.998
    assert np.mean(results["label"] == model.predict(later).astype(str)) > 0.998
