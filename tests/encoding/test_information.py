"""What tells the class is never thrown away, and weights count as repeated rows do."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from m3mpi import M3Classifier, load
from tests.support import LEARNERS, ROOT, blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def words(codes):
    return [f"k{code}" for code in codes]


def later_score(learner, rows, labels):
    half = len(labels) // 2
    return M3Classifier(learner).fit(rows[:half], labels[:half]).score(rows[half:], labels[half:])


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    "levels, each, classes", [(4, 6, 4), (9, 4, 3), (40, 10, 2), (40, 50, 40), (150, 4, 3)]
)
def test_a_lookup_table_is_learnt(levels, each, classes, learner):
    codes = np.arange(levels * each) % levels
    rows, labels = pd.DataFrame({"c": words(codes)}), codes % classes
    assert M3Classifier(learner).fit(rows, labels).score(rows, labels) == 1


@pytest.mark.parametrize("learner", ["svm", "mlp", "gzc"])
@pytest.mark.parametrize("levels, count", [(40, 4000), (30, 1000), (100, 6000)])
def test_a_category_may_matter_only_together_with_a_number(levels, count, learner):
    random = np.random.default_rng(0)
    codes, x = random.integers(levels, size=count), random.normal(size=count)
    rows = pd.DataFrame({"c": words(codes), "x": x})
    assert later_score(learner, rows, (codes % 2) ^ (x > 0)) > 0.85


@pytest.mark.parametrize("seed", range(12))
def test_a_label_that_is_a_function_of_the_columns_is_learnt(seed):
    """Each category picks a class for either side of a second column. Two more are noise."""
    random = np.random.default_rng(seed)
    levels, classes = int(np.geomspace(3, 90, 12)[seed]), random.integers(2, 5)
    count = max(600, 100 * levels)
    codes, other = random.integers(levels, size=count), random.integers(4, size=count)
    rows = pd.DataFrame({"c": words(codes), "x": random.normal(size=count)})
    rows = rows.assign(d=words(other), noise=random.normal(size=count))
    side = other % 2 if seed % 2 else (rows.x > random.uniform(-0.5, 0.5)).to_numpy(int)
    labels = (random.integers(classes, size=levels)[codes] + side) % classes
    assert later_score("svm", rows, labels) > 0.9


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("heavy, light", [(90, 10), (9, 1)])
def test_counts_show_what_a_category_tells(heavy, light, learner):
    groups, labels = np.arange(200) // 2, np.arange(200) % 2
    rows = pd.DataFrame({"group": words(groups), "shop": groups % 7})
    weights = np.where(groups % 2 == labels, heavy, light)
    model = M3Classifier(learner).fit(rows, labels, weights)
    assert model.score(rows, labels, weights) == pytest.approx(0.9)


@pytest.mark.parametrize("learner", ["mlp", "id3"])
def test_counts_give_the_encoding_of_repeated_rows(learner):
    rows, labels = blobs(400, 3, 2)
    rows[:, 0], counts = np.exp(rows[:, 0]), np.where(rows[:, 1] > rows[:, 1].mean(), 5, 2)
    weighted = M3Classifier(learner).fit(rows, labels, counts)
    repeated = M3Classifier(learner).fit(rows.repeat(counts, 0), labels.repeat(counts))
    ours, theirs = (model.network_.encoding.stages[0].arrays() for model in (weighted, repeated))
    for name in ours.keys() - {"moments"}:
        np.testing.assert_allclose(ours[name], theirs[name])


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("marker", [[], [-999], [999_999]], ids=str)
def test_a_marker_that_training_never_had_is_a_number(marker, learner):
    x = np.array([*range(100), *marker * 6], float)
    model = M3Classifier(learner).fit(x[:, None], (x >= 70) & (x < 100))
    assert model.predict([[998], [999], [1000], [9999], [99_999]]).all()


def test_a_huge_value_in_a_sparse_table_is_no_zero():
    rows = sparse.random_array((400, 100), density=0.02, rng=0).toarray()
    rows[:, 0] = np.arange(400) % 2 * np.linspace(1, 2, 400)
    model = M3Classifier(kernel="linear").fit(sparse.csr_array(rows), rows[:, 0] > 0)
    assert model.predict(np.outer([999, 1e4, 1e12], np.eye(100)[0])).all()


def test_a_stored_network_takes_nines_for_numbers_too():
    model = load(ROOT / "tests/released/3-mlp.h5")
    scores = model.decision_function(np.outer([998, 999, 9999, 1e12], [1] * model.n_features_in_))
    assert (scores == scores[0]).all()


def test_empty_columns_change_no_model():
    rows, labels = blobs(600, 5, 3, spread=3)
    padded = sparse.hstack([rows, sparse.csr_array((600, 400))], format="csr")
    plain, wide = (M3Classifier().fit(table, labels) for table in (rows, padded))
    assert wide.chosen_ == plain.chosen_
    np.testing.assert_array_equal(wide.decision_function(padded), plain.decision_function(rows))
