import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from sklearn import metrics
from sklearn.model_selection import cross_val_score

from m3mpi import M3Classifier, load
from tests.support import ROOT, blobs, facts, refusal, run, settings, succeed, write_csv


@pytest.fixture
def network():
    write_csv("train.csv", *blobs(spread=2))
    write_csv("test.csv", *blobs(spread=2, seed=1))
    succeed("train", "train.csv", "-o", "network.h5", "--set", "probability=true")
    return "network.h5"


def test_evaluate_agrees_with_scikit_learns_metrics(network):
    rows, labels = blobs(spread=2, seed=1)
    found, predicted = (
        facts("evaluate", network, "test.csv", "--plot", "c.png"),
        load(network).predict(rows),
    )
    assert found["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()
    assert found["precision"] == pytest.approx(
        metrics.precision_score(labels, predicted, average=None)
    )
    assert found["recall"] == pytest.approx(metrics.recall_score(labels, predicted, average=None))
    assert (
        found["error"] == pytest.approx(np.mean(predicted != labels)) and imread("c.png").std() > 0
    )
    careful = facts("evaluate", network, "test.csv", "--reject", "0.9")
    assert careful["right"] + careful["wrong"] + careful["rejected"] == 300
    assert careful["rejected"] > 0 and careful["wrong"] < found["wrong"]


def test_row_weights_count_in_precision_recall_and_the_confusion_matrix(network):
    (rows, labels), weights = blobs(spread=2, seed=1), np.arange(1, 301) / 1024
    write_csv("weighted.csv", np.column_stack([rows, weights]), labels)
    words = "evaluate", network, "weighted.csv", "--set=data.weight=c6"
    found, predicted = facts(*words, "--plot=c.png"), load(network).predict(rows)
    matrix = metrics.confusion_matrix(labels, predicted, sample_weight=weights)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        labels, predicted, sample_weight=weights, average=None
    )
    assert found["confusion"] == pytest.approx(matrix)
    assert found["precision"] == pytest.approx(precision)
    assert found["recall"] == pytest.approx(recall)
    assert (found["rows"], found["right"]) == (300, np.count_nonzero(predicted == labels))
    assert f"{matrix[0, 0]:.6g}" in succeed(*words)


def test_predict_writes_labels_scores_and_probabilities_with_or_without_the_label_column(network):
    rows, model = blobs(spread=2, seed=1)[0], load(network)
    np.savetxt("bare.txt", rows)
    printed = succeed("predict", network, "test.csv", "--scores", "--probabilities")
    assert printed == succeed("predict", network, "bare.txt", "--scores", "--probabilities")
    assert printed.startswith("prediction,score_0,score_1,score_2,probability_0,")
    expected = np.column_stack(
        [model.predict(rows), model.decision_function(rows), model.predict_proba(rows)]
    )
    np.testing.assert_allclose(
        np.loadtxt(io.StringIO(printed), delimiter=",", skiprows=1), expected, atol=1e-6
    )


def test_a_bad_row_leaves_earlier_predictions_whole(network):
    Path("out.csv").write_text("earlier")
    Path("test.csv").write_text(Path("test.csv").read_text() + "x,1,1,1,1,1,0\n")
    assert "row 301" in refusal("predict", network, "test.csv", "-o", "out.csv", ranks=2)
    assert Path("out.csv").read_text() == "earlier"


def test_labels_come_back_as_spelt_and_formulas_stay_text():
    names = np.array(["-1", "+1", "=1+1", "@home", "007"])
    rows, labels = blobs(100, classes=5, spread=0.1)
    succeed("train", write_csv("t.csv", rows, names[labels]))
    lines = list(csv.reader(io.StringIO(succeed("predict", "t.h5", "t.csv"))))
    assert lines[:6] == [["prediction"], ["-1"], ["+1"], ["'=1+1"], ["'@home"], ["007"]]


def test_labels_that_the_network_never_saw_are_reported(network):
    rows, labels = blobs(classes=4)
    done = run("evaluate", network, write_csv("more.csv", rows, labels))
    assert done.returncode == 0 and "never saw the labels '3'" in done.stderr
    other = write_csv("other.csv", rows, labels + 10)
    assert "never saw" in refusal("train", "train.csv", "--test", other)
    assert not Path("train.h5").exists()


@pytest.mark.parametrize(
    "words, cause",
    [
        (["train", "absent.csv"], "absent.csv: No such file"),
        (["train", "sklearn:iris", "--set", "learner.c=1"], "did you mean 'learner.C'"),
        (["train", "sklearn:iris", "--set", "learner.C=-1"], "learner.C cannot be -1"),
        (["train", "sklearn:iris", "--learner", "svn"], "did you mean 'svm'"),
        (["inspect", "absent.h5"], "No such file"),
        (["train"], "required: SOURCE"),
    ],
)
@pytest.mark.parametrize("ranks", [None, 3])
def test_bad_usage_gets_one_message(words, cause, ranks):
    assert cause in refusal(*words, ranks=ranks)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("job", ["digits", "aq", "id3", "perceptron", "gzc"])
def test_the_shipped_jobs_learn_and_can_be_drawn(job):
    assert facts("train", ROOT / "jobs" / f"{job}.yaml", "-o", "n.h5")["test_error"] < 0.1
    described = facts("inspect", "n.h5", "--plot", "n.png")
    assert ("rules" in described) == (job in ("aq", "id3")) and imread("n.png").std() > 0


def test_plan_foresees_the_run_and_train_refuses_what_cannot_fit():
    job = [
        "synthetic:blobs,rows=20000,columns=100,classes=10",
        "--learner",
        "mlp",
        "--set",
        "decompose.subset_size=100",
    ]
    planned = facts("plan", *job)
    facts("train", *job, "-o", "n.h5")  # which compiles, if need be
    trained = facts("train", *job, "-o", "n.h5", ranks=1)
    assert planned["modules"] == trained["modules"] == 45 * 20 * 20
    assert planned["file_bytes"] == pytest.approx(Path("n.h5").stat().st_size, rel=0.02)
    assert planned["memory_bytes"] == pytest.approx(trained["by_rank"][0]["peak_bytes"], rel=0.25)
    assert "memory_mb is 100" in refusal("train", *job, "--set", "memory_mb=100")


def test_tune_finds_what_scikit_learns_cross_validation_finds():
    rows, labels = blobs(400, spread=2)
    words = [
        "tune",
        write_csv("t.csv", rows, labels),
        "--try",
        "learner.gamma=0.05,50",
        "--try",
        "learner.C=1,3",
    ]
    found = facts(*words)
    assert (
        found["trials"] == facts(*words, ranks=3)["trials"]
        and found["best"]["learner.gamma"] == 0.05
    )
    expected = 1 - cross_val_score(M3Classifier(gamma=0.05, C=1), rows, labels).mean()
    assert found["trials"][0]["error"] == pytest.approx(expected, abs=0.03)
    direct = settings(**{key.replace(".", "__"): value for key, value in found["best"].items()})
    assert facts("train", "t.best.yaml")["digest"] == facts("train", "t.csv", *direct)["digest"]


def test_one_process_needs_no_mpi_library():
    without = {"env": {"MPI4PY_LIBMPI": "/nonexistent/libmpi.so"}}
    succeed("train", write_csv("t.csv", *blobs()), **without)
    assert len(succeed("predict", "t.h5", "t.csv", **without).splitlines()) == 301
    assert "none was found" in refusal("train", "t.csv", ranks=2, **without)


def test_new_rows_that_would_be_misread_are_reported():
    lines = [f"{i % 5},{['yes', 'no'][i % 2]},{i / 4},{'ab'[i % 2]}\n" for i in range(30)]
    Path("t.csv").write_text("age,smoker,size,kind\n" + "".join(lines))
    succeed("train", "t.csv")
    Path("new.csv").write_text("age,smoker,size\n1,Y,2\n,,\n2,N,3\n")
    said = run("predict", "t.h5", "new.csv").stderr
    assert "2 of 3 values of 'smoker'" in said
    Path("new.csv").write_text("age,smoker,size,kind\n1,Y,2,a\n")
    assert "1 of 1 values of 'smoker'" in run("evaluate", "t.h5", "new.csv").stderr


def test_row_numbers_in_front_are_not_taken_for_a_feature(network):
    rows, labels = blobs(6, spread=0)
    np.savetxt("new.csv", np.column_stack([np.arange(6), rows]), delimiter=",")
    assert "name the spare column with --label" in refusal("predict", network, "new.csv")
    found = succeed("predict", network, "new.csv", "--label", "0").split()[1:]
    assert found == labels.astype(str).tolist()


def test_settings_that_could_have_no_effect_are_refused(network):
    assert "no class '7'" in refusal("train", "train.csv", "--set", "data.sample={7: 0.1}")
    assert "cannot be tried" in refusal("tune", "train.csv", "--try", "decompose.group=c0,c1")
    extend = "extend", network, "test.csv", "-o", "more.h5"
    assert "as arguments" in refusal(*extend, "--set", "data.test=test.csv")
    write_csv("other.csv", blobs(3)[0], ["x", "y", "z"])
    assert "never saw" in refusal(*extend, "--test", "other.csv") and not Path("more.h5").exists()


def test_an_archives_named_labels_serve_its_test_file_too():
    rows, labels = blobs(spread=0.1)
    np.savez("t.npz", X=rows, kind=labels, batch=labels[::-1])
    assert facts("train", "t.npz", "--label", "kind", "--test", "t.npz")["test_error"] == 0


def test_predictions_never_replace_the_test_file():
    known, test = (write_csv(name, *blobs(60)) for name in ("t.csv", "u.csv"))
    succeed("train", known, "--test", test, "--learner=gzc")
    assert "also an input" in refusal("predict", "t.h5", known, "-o", test)


def test_a_row_counter_is_left_out_and_named():
    labels = np.arange(200) // 100
    for name, truth, seed in (("t.csv", labels, 0), ("u.csv", labels[::-1], 1)):
        values = 3 * truth + np.random.default_rng(seed).normal(size=200)
        write_csv(name, np.column_stack([np.arange(1, 201), values]), truth)
    done = run("train", "t.csv", "--test=u.csv", "--json")
    assert "'c0'" in done.stderr and json.loads(done.stdout)["test_error"] < 0.12


def test_a_spare_column_does_not_spoil_an_extension():
    labels = np.arange(600) % 3
    rows = np.random.default_rng(0).normal(3 * labels)[:, None]
    succeed("train", write_csv("t.csv", rows[labels < 2], labels[labels < 2]))
    dated = np.column_stack([rows, np.full(600, 2025)])
    succeed("extend", "t.h5", write_csv("u.csv", dated[labels == 2], [2] * 200), "-o", "n.h5")
    for table in (rows, dated):
        assert facts("evaluate", "n.h5", write_csv("v.csv", table, labels))["error"] < 0.12
