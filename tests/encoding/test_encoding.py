"""No cell and no odd column spoils a model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.preprocessing import minmax_scale, normalize

from m3mpi import InputError, M3Classifier, load
from m3mpi.dataset.summary import sample_rows
from m3mpi.encoding import evidence
from m3mpi.explain import rules
from tests.support import LEARNERS, answers, base_table, facts, refusal, succeed, write_csv, written

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = base_table()
NUMERIC = ["svm", "mlp", "perceptron", "gzc"]
ROW = np.arange(1000)


def score(rows, learner="svm", labels=Y):
    return M3Classifier(learner).fit(rows[:500], labels[:500]).score(rows[500:], labels[500:])


def with_cells(places, value):
    rows = X.copy()
    rows[places] = value
    return rows


def beside(column):
    return pd.DataFrame(X).assign(odd=column)


def almost(value, dtype):
    """A constant whose first and later rows are one step of rounding away."""
    return np.where(
        (ROW == 0) | (ROW >= 500), np.nextafter(dtype(value), dtype(np.inf)), dtype(value)
    )


SCATTERED = np.random.default_rng(1).random(X.shape) < 0.005
HARD = {
    "four sentinels": with_cells((range(4), range(4)), -99999),
    "four huge values": with_cells((range(4), range(4)), 1e9),
    "one sentinel": with_cells((0, 0), -99999),
    "scattered sentinels": with_cells(SCATTERED, 9999),
    "sentinels in later rows only": with_cells(SCATTERED & (ROW >= 500)[:, None], -999),
    "slipped units": with_cells(SCATTERED, 1000 * X[SCATTERED]),
    "a sentinel in half the rows": with_cells((ROW % 2 == 0, 3), -999),
    "three codes in a third of the rows": with_cells(
        (ROW % 3 == 0, 3), np.resize([997, 998, 999], 334)
    ),
    "a near sentinel": with_cells((ROW % 20 == 0, 3), -9),
    "forty categories": beside([f"v{n}" for n in np.random.default_rng(1).integers(0, 40, 1000)]),
    "heavy tails": np.exp(3 * X),
    "heavier tails": np.exp(4 * X),
    "two heavy tails": np.sinh(3 * X),
    "many categories": beside([f"v{n}" for n in np.random.default_rng(1).integers(0, 200, 1000)]),
}
CONSTANT = {
    "text": beside(["a"] * 500 + ["b"] * 500),
    "zero up to rounding": np.c_[X, np.where((ROW == 0) | (ROW >= 500), 0.1 + 0.2 - 0.3, 0)],
    "of two precisions": np.c_[X, np.where((ROW == 0) | (ROW >= 500), float(np.float32(0.3)), 0.3)],
    "in training": np.c_[X, np.repeat([100, 110], 500)],
    "up to rounding": np.c_[X, almost(0.3, np.float64)],
    "up to rounding in float32": beside(almost(1.7e9, np.float32)),
    "up to rounding in float32, and widened": np.c_[X, almost(0.3, np.float32)],
}


@pytest.mark.parametrize("learner", NUMERIC)
@pytest.mark.parametrize("kind", HARD)
def test_a_hard_column_costs_at_most_two_points(kind, learner):
    assert score(HARD[kind], learner) >= score(X, learner) - 0.0201


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("kind", CONSTANT)
def test_a_constant_column_has_no_weight(kind, learner):
    assert score(CONSTANT[kind], learner) == score(X, learner)


@pytest.mark.parametrize("kind", ["four sentinels", "heavy tails"])
def test_the_command_line_is_as_robust(kind):
    write_csv("test.csv", HARD[kind][500:], Y[500:])
    assert (
        facts("train", write_csv("t.csv", HARD[kind][:500], Y[:500]), "--test=test.csv")[
            "test_error"
        ]
        < 0.035
    )


@pytest.mark.parametrize("offset, step", [(1.0, 1e-9), (1.7e9, 1.0), (0.0, 1e-30)])
def test_small_differences_that_are_not_rounding_are_learnt(offset, step):
    assert score(np.c_[X[:, 2:], offset + step * Y]) > 0.99


@pytest.mark.parametrize("learner", ["svm", "perceptron"])
@pytest.mark.parametrize("column", [1.7e9 + ROW % 100 * 3600, 2000 + ROW % 25])
@pytest.mark.parametrize("density", [0, 0.01])
def test_an_offset_in_a_sparse_table_does_no_harm(column, learner, density):
    rest = sparse.random_array((1000, 200), density=density, rng=0).toarray()
    rows = np.c_[X, column, rest]
    assert score(sparse.csr_array(rows), learner) == score(rows, learner) >= 0.95


@pytest.mark.parametrize("learner", NUMERIC)
def test_rare_classes_far_from_the_rest_are_no_outliers(learner):
    labels = np.select([ROW % 50 == 0, ROW % 50 == 1], [2, 3], Y)
    rows = X + np.outer(1000 * np.maximum(labels - 1, 0), [0, 0, 1, 0])
    predicted = M3Classifier(learner).fit(rows[:500], labels[:500]).predict(rows[500:])
    assert (predicted == labels[500:])[labels[500:] > 1].mean() >= 0.9
    assert np.mean(predicted == labels[500:]) > score(X, learner) - 0.03


def test_pixels_stay_in_proportion_among_sentinels():
    rows, labels = load_digits(return_X_y=True)
    spoilt = np.where(np.random.default_rng(0).random(rows.shape) < 0.002, -99999, rows)
    assert score(spoilt, labels=labels) > score(rows, labels=labels) - 0.01


@pytest.mark.parametrize("learner", LEARNERS)
def test_very_many_categories_that_tell_the_class_are_learnt(learner):
    codes = np.random.default_rng(0).integers(0, 100, 1000)
    assert score(pd.DataFrame({"c": [f"v{n}" for n in codes]}), learner, codes % 2) > 0.9


@given(st.integers(0, 999), st.integers(2, 9), st.integers(100, 3000))
def test_categories_drawn_at_random_explain_next_to_nothing(seed, classes, values):
    random = np.random.default_rng(seed)
    labels = random.choice(classes, 4000, p=random.dirichlet(np.ones(classes)))
    sides = evidence.partners(random.normal(size=(5, 4000)), random.integers(0, 9, (2, 4000)))
    assert evidence.of(random.integers(0, values, 4000), sides, labels, np.ones(4000)).best < 0.15


@given(st.integers(0, 999), st.integers(1, 30))
def test_a_sample_leaves_out_no_rare_class(seed, rare):
    labels = (np.arange(100_000) >= 100_000 - rare) * 1
    rows = sample_rows(labels, np.bincount(labels), 1000, seed)
    assert labels[rows].sum() >= min(rare, 16) and 1000 <= len(set(rows)) == len(rows) <= 1016


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("known", [np.arange(10.0), np.ones(10), ["u", "v"] * 5, ["u"] * 10])
def test_every_learner_can_tell_that_a_value_is_missing(known, learner):
    frame, labels = pd.DataFrame({"x": [*known, *[None] * 10]}), [0] * 10 + [1] * 10
    model = M3Classifier(learner).fit(frame, labels)
    assert model.score(frame, labels) == 1
    if learner in ("aq", "id3"):
        assert "x is missing -> 1 (10 rows)" in rules.lines(model.network_, model.network_.learner)


def test_a_column_that_was_empty_in_training_still_holds_its_place():
    rows = with_cells((ROW < 500, 3), np.nan)
    model = M3Classifier().fit(rows[:500], Y[:500])
    assert model.score(rows[500:], Y[500:]) > 0.95
    with pytest.raises(InputError, match=r"3 features.*expecting 4"):
        model.predict(rows[500:, 1:])
    succeed("train", written("1,5,,a\n2,6,,a\n8,5,,b\n9,6,,b\n"))
    assert "2 columns, but the network needs 3" in refusal(
        "predict", "t.h5", written("5,0\n6,0\n", "p.csv")
    )
    assert answers("t.h5", written("1,5,0\n2,6,0\n", "p.csv")) == ["a", "a"]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_scale_length_is_a_range_scaler_and_a_normalizer(form):
    random = np.random.default_rng(0)
    rows = random.random((300, 200)) * (random.random((300, 200)) < 0.05) * np.arange(1, 201)
    rows[0], labels = 0, random.integers(0, 2, 300)
    scaled = normalize(minmax_scale(rows))
    model = M3Classifier("gzc", scale="length").fit(form(rows), labels)
    model.save("n.h5")
    expected = M3Classifier("gzc", scale="none").fit(form(scaled), labels)
    np.testing.assert_allclose(
        load("n.h5").decision_function(form(3 * rows)),
        expected.decision_function(form(scaled)),
        atol=1e-4,
    )
