"""Cells, against a plain walk down their gates and against LIBSVM within each."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.svm import SVC

from m3mpi import InputError, M3Classifier, load
from m3mpi.training import cells
from tests.support import LEARNERS, ON_DISK, blobs, facts, settings, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def checkers(rows, seed=0, classes=2):
    points = np.random.default_rng(seed).uniform(0, 4, (rows, 2))
    return points, points.astype(int).sum(axis=1) % classes


def walked(gates, row):
    node = 0
    while node >= 0:
        node = gates.children[node, int(row @ gates.normals[node] > gates.offsets[node])]
    return ~node


def rows_of(network, rows, labels, cell):
    plan = network.plan
    subsets = np.flatnonzero(plan.subset_cell == cell)
    parts = (
        np.flatnonzero(labels == plan.subset_class[s])[network.origins[plan.slots_of([s])]]
        for s in subsets
    )
    return np.concatenate(list(parts))


@given(
    st.integers(0, 999), st.integers(20, 200), st.sampled_from([0, 0.3]), st.sampled_from([0, 1])
)
def test_cells_are_small_and_hold_each_row_that_reaches_them(seed, size, rim, digits):
    rows, labels = checkers(900, seed)
    rows = rows.round(digits + 1).astype("f4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "_SAMPLE_ROWS", 100)
        patch.setattr(cells, "_SAMPLE_OF_A_CELL", 8)
        network = (
            M3Classifier("gzc", cell_size=size, overlap=rim, scale="none")
            .fit(rows, labels)
            .network_
        )
    homes = np.array([walked(network.gates, row) for row in rows])
    assert np.bincount(homes).max() <= size
    for cell in range(len(network.plan.cells)):
        own, members = set(np.flatnonzero(homes == cell)), set(rows_of(network, rows, labels, cell))
        assert own <= members and (rim or own == members)
    assert network.plan.starts[-1] <= (1 + 3 * rim) * len(rows)


def test_each_cell_answers_as_libsvm_on_its_own_rows():
    (rows, labels), later = checkers(2000), checkers(500, seed=1)[0]
    model = M3Classifier(C=5, gamma=3, scale="none", cell_size=400, options={"tolerance": 1e-4})
    network, found = model.fit(rows, labels).network_, model.decision_function(later)
    homes = np.array([walked(network.gates, row) for row in later])
    for cell in np.unique(homes):
        own = rows_of(network, rows, labels, cell)
        expected = (
            SVC(C=5, gamma=3, tol=1e-5)
            .fit(rows[own], labels[own])
            .decision_function(later[homes == cell])
        )
        np.testing.assert_allclose(found[homes == cell], expected, atol=0.01)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_learns_extends_and_forgets_in_cells(learner):
    (rows, labels), (later, truth) = checkers(4000, classes=3), checkers(1000, 1, classes=3)
    model = M3Classifier(learner, cell_size=100).fit(rows[labels < 2], labels[labels < 2])
    before, old = model.digest_, model.n_modules_
    model.extend(rows[labels == 2], labels[labels == 2]).save("n.h5")
    assert model.n_modules_ > old and model.score(later, truth) > (
        0.72 if learner == "perceptron" else 0.85
    )
    scores = load("n.h5").decision_function(np.vstack([later, 1e6 * later]))
    assert (
        np.isfinite(scores).all() and (scores[:1000].argmax(axis=1) == model.predict(later)).all()
    )
    assert model.forget(2).digest_ == before


def test_an_emptied_cell_answers_from_its_neighbours_and_pure_cells_need_no_module():
    rows, labels = blobs(900, 2, 3, spread=0.01)
    model = M3Classifier(cell_size=300, overlap=0, probability=True).fit(rows, labels)
    model.save("n.h5")
    assert model.n_modules_ == 0 and load("n.h5").score(rows, labels) == 1
    assert not any(
        np.isclose(rows, normal).all(axis=1).any() for normal in model.network_.gates.normals
    )
    found = model.forget(1).predict(rows)
    assert set(found) == {0, 2} and (found == labels)[labels != 1].all()


def test_duplicates_a_rare_class_sorted_rows_and_sparse_rows():
    rows, labels = checkers(3000)
    rows[:1500], labels[:1500], labels[-6:], rows[-6:] = 0.5, 0, 2, rows[-6:] / 50 + 5
    order = np.argsort(labels, kind="stable")
    model = M3Classifier(cell_size=200, gamma=3).fit(rows[order], labels[order])
    assert model.score(rows, labels) > 0.93 and (model.predict(rows[-6:]) == 2).all()
    thin = sparse.random_array((600, 400), density=0.03, format="csr", rng=0)
    classes = thin[:, :200].sum(axis=1) > thin[:, 200:].sum(axis=1)
    assert M3Classifier(cell_size=200).fit(thin, classes).score(thin, classes) > 0.9
    with pytest.raises(InputError, match="cell_size"):
        M3Classifier(method="cells", subsets=2).fit(rows, labels)


def test_ranks_parts_and_disk_change_no_bit_and_plan_knows_the_time():
    words = write_csv("t.csv", *checkers(3000, classes=3)), *settings(decompose__cell_size=300)
    alone, planned = facts("train", *words, "-o", "a.h5"), facts("plan", *words)
    spread = facts("train", *words, "-o", "b.h5", ranks=3, **ON_DISK)
    assert spread["rows_on_disk"] and (spread["digest"], spread["chosen"]) == (
        alone["digest"],
        alone["chosen"],
    )
    assert planned["modules"] == alone["modules"] and planned["seconds"] > 0
    assert facts("inspect", "a.h5", "--plot", "n.png")["cells"] == planned["cells"] > 9


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_cell_of_one_class_rejects_rows_unlike_its_own(form):
    labels = np.arange(24000) % 2
    rows = np.random.default_rng(0).normal(size=(24000, 2)) + 8 * labels[:, None]
    M3Classifier().fit(form(rows), labels).save("n.h5")
    model = load("n.h5").set_params(reject=0.5)
    strange = form(np.array([[100.0, 100], [-100, -100], [100, -100], [-4, 12]]))
    assert len(model.network_.plan.cells) > 1 and set(model.predict(strange)) == {"unknown"}
    assert model.score(form(rows), labels) > 0.995
