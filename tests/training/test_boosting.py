"""Boosted networks, as users meet them."""

import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

from m3mpi import M3Classifier, load
from tests.export.test_onnx import outputs
from tests.support import blobs, facts, mixed_table, run, settings


def thin_table(rows, seed=0, classes=2):
    """Sparse, with signs and gaps. A class follows from the first columns."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 400)) * (random.random((rows, 400)) < 0.02)
    values[:, :4] = random.normal(size=(rows, 4)) * (
        random.random((rows, 4)) < [0.5, 0.1, 0.1, 0.1]
    )
    values[random.random(rows) < 0.05, 2] = np.nan
    labels = ((values[:, 0] < -0.5) | (values[:, 1] > 0) | np.isnan(values[:, 2])) * 1
    labels[(values[:, 3] != 0) & (classes > 2)] = 2
    return sparse.csr_array(values), labels


def test_sparse_rows_stay_sparse_and_keep_their_signs_and_gaps(tmp_path):
    (rows, labels), (later, truth) = thin_table(1500), thin_table(500, 1)
    model = M3Classifier("boost").fit(rows, labels)
    assert model.network_.encoding.is_sparse and model.score(later, truth) > 0.98
    assert M3Classifier("boost").fit(rows.toarray(), labels).digest_ == model.digest_
    assert set(np.argsort(-model.feature_importances_)[:3]) == {0, 1, 2}
    model.save(tmp_path / "n.h5")
    expected = model.predict_proba(later)
    assert np.array_equal(load(tmp_path / "n.h5").predict_proba(later.toarray()), expected)
    exported = outputs(model.to_onnx(), later.toarray())["probabilities"]
    assert np.isclose(exported, expected, atol=1e-4).mean() > 0.99
    assert all(
        "mostly x2 = (missing)" in why
        for why in model.explain(later[np.isnan(later.toarray()[:, 2])][:5])
        if "x0" not in why
    )


def test_a_sparse_network_takes_a_class_that_only_an_unused_column_marks():
    (rows, labels), (later, truth) = thin_table(1500, classes=3), thin_table(500, 1, 3)
    model = M3Classifier("boost").fit(rows[labels < 2], labels[labels < 2])
    old = model.network_.modules.words.copy()
    model.extend(rows[labels == 2], labels[labels == 2])
    assert np.array_equal(model.network_.modules.words[: len(old)], old)
    assert model.score(later, truth) > 0.97


def test_a_new_class_leaves_old_modules_and_forgetting_it_restores_the_answers():
    (rows, labels), (later, truth) = mixed_table(900), mixed_table(500, seed=1)
    is_old = labels != "high"
    model = M3Classifier("boost").fit(rows[is_old], labels[is_old])
    before = model.predict_proba(later)
    assert model.extend(rows[~is_old], labels[~is_old]).score(later, truth) > 0.85
    assert model.forget("high").predict_proba(later) == pytest.approx(before, abs=1e-6)


def test_reasons_and_importances_name_the_columns_that_decide():
    rows, labels = mixed_table(900)
    model = M3Classifier("boost").fit(rows, labels == "low")
    shares = dict(zip(rows.columns, model.feature_importances_, strict=True))
    assert shares["flat"] == 0 and max(shares["noise"], shares["owner"]) < 0.1 < shares["job"]
    pilots = rows[(rows.job == "pilot") & (rows.age < 38) & (rows.income < 20_000)]
    assert np.mean(["mostly job = pilot" in why for why in model.explain(pilots)]) > 0.8


def test_a_category_of_thousands_of_values_is_learnt_and_not_memorised():
    random = np.random.default_rng(0)
    towns, ids = random.integers(0, 2000, 24_000), random.integers(0, 15_000, 24_000)
    chances = np.where(towns % 3 == 0, 0.9, 0.1)
    rows, labels = np.column_stack([towns, ids]), random.random(24_000) < chances
    model = M3Classifier("boost", categorical="all").fit(rows[:20_000], labels[:20_000])
    best = log_loss(labels[20_000:], chances[20_000:])
    assert log_loss(labels[20_000:], model.predict_proba(rows[20_000:])) < best + 0.04


@pytest.mark.parametrize("options", [{}, {"trees": 300, "rate": 1}], ids=str)
def test_rare_classes_do_not_diverge(options):
    rows, labels = blobs(4000, 5, 2, spread=3)
    labels[:2], labels[2] = 2, 3
    model = M3Classifier("boost", options=options).fit(rows[:3000], labels[:3000])
    chances = model.predict_proba(rows[3000:])
    assert chances[:, 2:].mean() < 0.005 and np.mean(chances.argmax(axis=1) == labels[3000:]) > 0.65


@pytest.mark.parametrize("classes", [2, 4])
def test_the_loss_is_no_higher_than_lightgbms(classes):
    from lightgbm import LGBMClassifier

    rows, labels = blobs(12_000, 8, 3 * classes, spread=1.5)
    labels %= classes
    mine, theirs = (
        log_loss(labels[8000:], model.fit(rows[:8000], labels[:8000]).predict_proba(rows[8000:]))
        for model in (
            M3Classifier("boost", options={"trees": 100}),
            LGBMClassifier(n_jobs=1, verbose=-1),
        )
    )
    assert mine < 1.01 * theirs


@pytest.mark.slow
def test_two_ranks_that_are_stopped_in_a_module_leave_it_for_one_to_finish():
    job = ["train", "synthetic:blobs,rows=3000,spread=3", "--learner=boost", "-o", "n.h5"]
    job += settings(learner__rate=0.03, checkpoint__every_seconds=0.03)
    stopped = run(*job, "--set=grid=2", ranks=2, program=[sys.executable, "-m", "tests.midway"])
    assert stopped.returncode == 75, stopped.stderr
    assert "resuming 1 unfinished" in run(*job).stderr
    assert load("n.h5").digest_ == facts(*job)["digest"]
