import sys
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, pairwise_kernels, rbf_kernel
from sklearn.svm import SVC

from m3mpi import M3Classifier
from m3mpi.encoding import floats
from m3mpi.learners.core.grid import alone
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Batch, Problem
from m3mpi.learners.svm.learner import Svm
from tests.support import blobs, succeed


def dual_objective(vectors, coefficients, gamma):
    kernel = rbf_kernel(vectors.astype(float), gamma=gamma)
    return abs(coefficients).sum() - coefficients @ kernel @ coefficients / 2


@pytest.mark.parametrize("cache_mb", [1, 128])
@pytest.mark.parametrize("badly_scaled", [False, True])
@pytest.mark.parametrize("C", [0.1, 10, 1000])
def test_the_objective_is_libsvms(C, badly_scaled, cache_mb):
    rows, labels = blobs(1500, 6, 2, spread=2.5)
    if badly_scaled:
        rows = rows * [1e3, 1, 1e-3, 30, 300, 1] + [0, 1e6, 0, -4e4, 0, 0]
    gamma = 1 / rows.var(axis=0).sum()
    model = M3Classifier(C=C, gamma=gamma, scale="none", options={"cache_mb": cache_mb})
    network = model.fit(rows, labels).network_
    coefficients = network.modules.words[-len(network.anchors) :].view("f4").astype(float)
    peer = SVC(C=C, gamma=gamma).fit(rows - rows.mean(axis=0), labels)
    best = dual_objective(peer.support_vectors_, peer.dual_coef_[0], gamma)
    assert abs(coefficients).max() <= np.float32(C) and abs(coefficients.sum()) < 1e-4 * C
    assert dual_objective(network.anchors, coefficients, gamma) == pytest.approx(best, rel=2e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "linear"}, {"class_weight": {0: 5.0}}, {"class_weight": "balanced"}],
)
def test_decisions_are_libsvms(options):
    rows, labels = blobs(600, 5, 3, spread=2)
    labels = np.minimum(labels, 1)
    shared = {"C": 1.0, "gamma": 0.1, **options}
    model = M3Classifier(scale="none", options={"tolerance": 1e-4}, **shared).fit(rows, labels)
    expected = SVC(tol=1e-5, **shared).fit(rows, labels).decision_function(rows)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=5e-3)


def test_a_subset_weighs_as_the_root_of_the_rows_that_it_stands_for():
    rows, labels = blobs(500, 3, 5, spread=3)
    labels, shared = np.minimum(labels, 1), {"subsets": {1: 8}, "overlap": 1, "C": 1}
    weighted = M3Classifier(method="random", class_weight={1: 2.0}, **shared).fit(rows, labels)
    scores = M3Classifier(**shared).fit(rows, labels).decision_function(rows)
    assert (scores == weighted.decision_function(rows)).all()
    plain = M3Classifier(reweight=0, **shared).fit(rows, labels)
    assert (scores != plain.decision_function(rows)).all()


def test_indicators_beside_numbers_give_libsvms_decisions():
    numbers, labels = blobs(600, 2, 2, spread=3)
    flags = np.random.default_rng(0).random((600, 50)) < 0.3 + 0.1 * labels[:, None]
    rows, shared = np.hstack([flags[:, :9], numbers, flags[:, 9:]]), {"C": 1.0, "gamma": 0.05}
    model = M3Classifier(scale="none", options={"tolerance": 1e-4}, **shared).fit(rows, labels)
    expected = SVC(tol=1e-5, **shared).fit(rows, labels).decision_function(rows)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=5e-3)


@pytest.mark.parametrize("learner", ["svm", "perceptron"])
def test_sparse_rows_stay_sparse_and_give_the_dense_answers(learner, monkeypatch):
    rows = sparse.random_array((300, 2000), density=0.01, format="csr", rng=0)
    labels = (rows @ np.random.default_rng(0).normal(size=2000) > 0).astype(int)
    thin = M3Classifier(learner, scale="none").fit(rows, labels)
    assert M3Classifier(learner, scale="none").fit(rows.toarray(), labels).digest_ == thin.digest_
    monkeypatch.setattr(floats, "SPARSE_BELOW", 0)
    full = M3Classifier(learner, scale="none").fit(rows, labels)
    assert (thin.network_.encoding.form, full.network_.encoding.form) == ("sparse", "dense")
    expected = full.decision_function(rows)
    np.testing.assert_allclose(thin.decision_function(rows), expected, atol=0.02)
    np.testing.assert_allclose(thin.decision_function(rows.toarray()), expected, atol=0.02)


@pytest.mark.parametrize("learner, limit", [("svm", {"max_iterations": 5}), ("mlp", {"epochs": 3})])
def test_modules_that_run_out_of_steps_are_reported(learner, limit):
    with pytest.warns(ConvergenceWarning, match="3 modules did not converge"):
        M3Classifier(learner, options=limit).fit(*blobs(spread=4))


@pytest.mark.parametrize("density", [1, 0.03])
def test_the_laplace_kernel_is_scikit_learns(density):
    rows = sparse.random_array((400, 100), density=density, rng=0).toarray()
    rows *= np.where(np.arange(100) % 2, 1, -1)
    labels, gamma = (
        rows[:, :50].sum(axis=1) > np.median(rows[:, :50].sum(axis=1)),
        0.05 / density**0.7,
    )
    model = M3Classifier(
        kernel="laplace", C=3, gamma=gamma, scale="none", options={"tolerance": 1e-4}
    )
    kernel = laplacian_kernel(rows, gamma=gamma)
    expected = SVC(kernel="precomputed", C=3, tol=1e-5).fit(kernel[:300, :300], labels[:300])
    scores = model.fit(rows[:300], labels[:300]).decision_function(rows)
    np.testing.assert_allclose(scores, expected.decision_function(kernel[:, :300]), atol=5e-3)


@pytest.mark.parametrize("islands", [1, 25])
def test_a_narrow_kernel_is_pruned_and_keeps_libsvms_objective(islands):
    random = np.random.default_rng(0)
    numbers = random.random((5000, 2)) * (1 if islands > 1 else 8)
    rows = np.hstack([numbers, np.eye(islands)[random.integers(0, islands, 5000)]])
    labels = np.sin(9 * numbers[:, 0]) + random.normal(size=5000) > 0.2
    model = M3Classifier(C=10, gamma=30, scale="none", method="random").fit(rows, labels)
    network, peer = model.network_, SVC(C=10, gamma=30).fit(rows, labels)
    coefficients = network.modules.words[-len(network.anchors) :].view("f4").astype(float)
    best = dual_objective(peer.support_vectors_, peer.dual_coef_[0], 30)
    assert dual_objective(network.anchors, coefficients, 30) == pytest.approx(best, rel=1e-4)
    assert abs(coefficients.sum()) < 1e-3
    together = model.decision_function(rows)
    np.testing.assert_allclose(together, peer.decision_function(rows), atol=0.05)
    for count in (1, 200):  # Neither pruning nor the way for few rows may change a bit.
        assert (model.decision_function(rows[:count]) == together[:count]).all()
    assert model.set_params(grid=2, threads=2).fit(rows, labels).digest_ == network.digest


@pytest.mark.parametrize("shape", [(3000, 6), (300, 60), (60, 200)], ids=str)
@pytest.mark.parametrize("C", [0.01, 10])
@pytest.mark.slow
def test_the_linear_objective_is_libsvms(C, shape):
    rows, labels = blobs(*shape, 2, spread=shape[1] ** 0.5)

    def objective(weights, outputs):
        return weights @ weights / 2 + C * np.maximum(1 - (2 * labels - 1) * outputs, 0).sum()

    model = M3Classifier(kernel="linear", C=C, scale="none", options={"tolerance": 1e-4}).fit(
        rows, labels
    )
    peer = SVC(kernel="linear", C=C, tol=1e-4).fit(rows, labels)
    reached = objective(model.network_.modules.words.view("f4")[:-2], model.decision_function(rows))
    assert reached <= 1.0005 * objective(peer.coef_[0], peer.decision_function(rows)) + 1e-3 * C


def test_the_linear_solver_ends_when_weights_leave_every_row_at_its_bound():
    """In a process of its own, since nothing could interrupt the compiled loop."""
    program = """
import numpy as np
from m3mpi import M3Classifier
random = np.random.default_rng(0)
for count in [2, 4, 30] * 8:
    table = random.normal(size=(count, 4)), np.arange(count) % 2, random.uniform(0.3, 3, count)
    M3Classifier(kernel="linear", C=0.01, method="random", scale="none").fit(*table)
"""
    succeed(program, program=[sys.executable, "-c"])


def test_a_module_does_not_depend_on_the_others_of_its_batch():
    random, sizes = np.random.default_rng(0), np.array([550, 550, 1100])
    rows = np.zeros((sizes.sum(), 256), np.float32)  # Wide rows get working sets of over 1100.
    rows[:, :2] = random.random((len(rows), 2))
    rows[:, 0] += 3 * random.integers(10, size=len(rows))
    learner, ones = Svm(gamma=1000.0, C=1.0, tolerance=1e-4), np.ones(3)
    problem = Problem(rows, offsets_of(sizes), "abc", sizes, None, None, weights=ones, spreads=ones)
    problem = problem._replace(aids=learner.prepare(problem))
    lone, first = (
        learner.fit(problem, Batch(np.array(pairs), np.arange(len(pairs))), alone())
        for pairs in ([[0, 1]], [[0, 1], [0, 2]])
    )
    assert lone.words.tolist() == first.words[: first.lengths[0]].tolist()


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_a_grid_that_shares_the_kernel_matrix_gives_the_same_module(form):
    rows, labels = blobs(1301, 310, 2, spread=20)
    if form == "sparse":
        rows = sparse.random_array((1301, 2000), density=0.04, format="csr", rng=0)
    job = {"C": 10, "gamma": "scale", "method": "random", "options": {"cache_mb": 1}}
    one, three = (M3Classifier(**job, threads=n, grid=n).fit(rows, labels) for n in (1, 3))
    assert one.digest_ == three.digest_


def test_the_search_among_many_classes_gives_the_largest_score():
    rows, labels = blobs(1600, 8, 160, spread=1.5)
    model = M3Classifier(C=10, gamma="scale").fit(rows, labels)
    assert (
        model.predict(rows[:300] + 0.5) == model.decision_function(rows[:300] + 0.5).argmax(axis=1)
    ).all()


@pytest.mark.parametrize("learner", ["svm", "mlp", "gzc", "id3"])
def test_columns_that_hold_nothing_cost_nothing(learner):
    places = np.arange(40) % 2 * 15_999_999
    rows = sparse.csr_array((np.ones(40), places, np.arange(41)), (40, 16_000_000))
    model = M3Classifier(learner, scale="none", method="random").fit(rows, places > 0)
    third = sparse.csr_array((np.ones(9), [77] * 9, np.arange(10)), (9, 16_000_000))
    assert model.network_.encoding.width == 2 and model.score(rows, places > 0) == 1
    assert (
        M3Classifier(learner, method="random")
        .fit(rows, places)
        .extend(third, [5] * 9)
        .predict(third)[0]
        == 5
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
def test_a_later_row_may_hold_anything_where_training_had_only_0_and_1(kernel):
    random, shared = np.random.default_rng(0), {"C": 1.0, "gamma": 0.05}
    numbers, labels = blobs(400, 2, 2, spread=3)
    rows = np.hstack([random.random((400, 50)) < 0.3 + 0.1 * labels[:, None], numbers])
    later = rows[:40].copy()
    later[::3, random.integers(0, 50, 9)] = random.normal(size=(14, 9))
    model = M3Classifier(kernel=kernel, scale="none", options={"tolerance": 1e-4}, **shared)
    scores = model.fit(rows, labels).decision_function(later)
    measure = partial(
        pairwise_kernels, metric={"laplace": "laplacian"}.get(kernel, kernel), gamma=0.05
    )
    expected = SVC(C=1.0, kernel=measure, tol=1e-5).fit(rows, labels).decision_function(later)
    np.testing.assert_allclose(scores, expected, atol=5e-3)
    assert scores.tolist() == [model.decision_function(row[None])[0] for row in later]
