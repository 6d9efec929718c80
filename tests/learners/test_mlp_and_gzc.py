import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

from m3mpi import M3Classifier
from tests import naive
from tests.support import blobs


@pytest.mark.parametrize("hidden", [1, 5, 40])
def test_an_mlp_module_computes_what_its_words_say(hidden):
    rows, labels = blobs(100, 21, 2)
    model = M3Classifier("mlp", hidden=hidden, scale="none").fit(rows, labels)
    values = model.network_.modules.words.view("f4")
    weights, biases, outputs, bias = np.split(values, np.array([21, 22, 23]) * hidden)
    expected = np.tanh(rows @ weights.reshape(hidden, 21).T + biases) @ outputs + bias
    np.testing.assert_allclose(-model.decision_function(rows), expected, atol=1e-4)


def test_an_mlp_learns_a_curved_border():
    rows, labels = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    assert M3Classifier("mlp").fit(rows[:300], labels[:300]).score(rows[300:], labels[300:]) > 0.97


def test_gzc_is_the_network_of_one_module_for_each_pair_of_examples():
    (rows, labels), queries = blobs(12, 3, 3), blobs(20, 3, 3, seed=1)[0]
    model = M3Classifier("gzc", options={"width": 2.0}, scale="none").fit(rows, labels)
    assert model.n_modules_ == 3 * 4 * 4
    for query, scores in zip(queries, model.decision_function(queries), strict=True):
        bells = [np.exp(-((rows[labels == c] - query) ** 2).sum(axis=1) / 4) for c in range(3)]
        expected = naive.discriminants(lambda i, j, k, m, b=bells: b[i][k] - b[j][m], [4, 4, 4])
        np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("distance", [1, 100])
def test_gzc_is_nearest_neighbour_even_far_from_the_data(distance):
    (rows, labels), queries = blobs(500, 8, 5), distance * blobs(300, 8, 5, seed=1)[0]
    answers = M3Classifier("gzc", scale="none").fit(rows, labels).predict(queries)
    assert (answers == KNeighborsClassifier(1).fit(rows, labels).predict(queries)).all()


def test_gzc_rejects_rows_far_from_the_data():
    rows, labels = blobs(spread=0.2)
    model = M3Classifier("gzc", reject=0.1).fit(rows, labels)
    assert model.predict(np.array([rows[1], rows[1] + 50])).tolist() == [1, "unknown"]


def test_equally_near_examples_vote():
    rows = np.array([list(word) for word in ("xa", "ay", "bx", "cx", "zz")])
    for minority, majority in ("AB", "BA"):
        model = M3Classifier("gzc").fit(rows, [minority, minority, majority, majority, majority])
        assert model.predict(np.array([["x", "x"]])) == majority


def test_an_example_has_as_many_votes_as_it_weighs():
    groups, labels = np.arange(200) // 2, np.arange(200) % 2
    rows, weights = groups[:, None].astype(float), np.where(groups % 2 == labels, 90, 10)
    model = M3Classifier("gzc", scale="none").fit(rows, labels, weights)
    assert model.score(rows, labels, weights) == pytest.approx(0.9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_mlp_can_start_from_the_plane_of_ridge_regression(form):
    random = np.random.default_rng(0)
    rows = random.normal(size=(240, 120)) * (random.random((240, 120)) < 0.06)
    (rows, later), labels = np.split(rows, [40]), np.arange(40) % 2
    options = {"ridge": 1e-4, "margin": 0.01}  # No row then moves the net from its start.
    model = M3Classifier("mlp", scale="none", options=options).fit(form(rows), labels)
    plane = Ridge(alpha=1e-4 * (rows**2).sum(axis=1).mean()).fit(rows, 2 * labels - 1)
    clear = abs(plane.predict(later)) > 0.02
    assert ((plane.predict(later) > 0) == model.predict(form(later)))[clear].all()
