"""Results on public data sets. Each test skips where its files are absent."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from m3mpi import load
from tests.support import DATA, ROOT, facts, public, refusal, run, settings, succeed

MONKS = ["--label=0", *settings(data__ignore=7, data__categorical="all")]
HELD_OUT = settings(data__holdout=0.3)


def monks(number):
    return [
        public(f"categorical/monks-{number}.train"),
        f"--test={public(f'categorical/monks-{number}.test')}",
        *MONKS,
    ]


def categorical(name, *words):
    return [public(f"categorical/{name}"), *words, *HELD_OUT]


def test_the_papers_usps_experiment():
    found = facts("train", ROOT / "jobs/usps.yaml", f"--set=data.folder={public('usps')}", ranks=2)
    assert found["modules"] == 9514 and found["test_error"] < 0.07
    assert facts("evaluate", "usps.h5", public("usps/zip.train.gz"))["error"] == 0


def test_the_papers_dna_network():
    found = facts("train", ROOT / "jobs/dna.yaml", f"--set=data.folder={public('numeric')}")
    assert found["modules"] == 24 and found["test_error"] < 0.08


def test_gzc_is_nearest_neighbour_on_usps():
    train, test = (np.loadtxt(public(f"usps/zip.{part}.gz")) for part in ("train", "test"))
    succeed("train", public("usps/zip.train.gz"), "--label=0", "--learner=gzc")
    expected = KNeighborsClassifier(1).fit(train[:, 1:], train[:, 0]).predict(test[:, 1:])
    assert (load("zip.h5").predict(test[:, 1:]) == expected).all()


def test_textbook_id3_gives_quinlans_tree():
    textbook = settings(learner__criterion="gain", learner__prune="false", learner__min_rows=1)
    succeed("train", public("categorical/weather.nominal.arff"), "--learner=id3", *textbook)
    assert facts("inspect", "weather.nominal.h5", "--rules")["text"] == [
        "outlook = overcast -> yes (4 rows)",
        "outlook = rainy (5 rows, 3 of them yes)",
        "|   windy = FALSE -> yes (3 rows)",
        "|   windy = TRUE -> no (2 rows)",
        "outlook = sunny (5 rows, 3 of them no)",
        "|   humidity = high -> no (3 rows)",
        "|   humidity = normal -> yes (2 rows)",
    ]


def test_id3_is_as_accurate_as_wekas_j48():
    jobs = [*map(monks, (1, 2, 3)), categorical("agaricus-lepiota.data", "--label=0")]
    jobs += [categorical("tictactoe.data"), categorical("nursery.data")]
    errors = [facts("train", *job, "--learner=id3")["test_error"] for job in jobs]
    assert 100 * (1 - np.mean(errors)) >= np.mean([75.7, 65.0, 97.2, 100, 81.9, 96.2]) - 1


@pytest.mark.parametrize(
    "job, error, label, most_rules",
    [
        (lambda: monks(1), 0, "1", 4),
        (lambda: monks(3), 0.03, "1", 4),
        (lambda: categorical("tictactoe.data"), 0.005, "positive", 8),
        (lambda: categorical("agaricus-lepiota.data", "--label=0"), 0, "p", 8),
    ],
)
def test_aq_finds_short_accurate_rules(job, error, label, most_rules):
    assert facts("train", *job(), "--learner=aq", "-o", "n.h5")["test_error"] <= error
    assert 0 < succeed("inspect", "n.h5", "--rules").count(f"-> {label} (") <= most_rules


def test_adult_once_its_full_stops_are_dealt_with():
    job = [public("categorical/adult.data"), "--test", public("categorical/adult.test")]
    assert "data.label_strip" in refusal("train", *job)
    assert facts("train", *job, "--set=data.label_strip=.")["test_error"] <= 0.155


LABEL_FIRST = ("zip.", "letter", "agaricus", "house", "data-v1", "test7")
REFUSED = {"nodata.arff": "no rows", "svmlight_multilabel.txt": "several labels"}


@pytest.mark.parametrize("folder", ["usps", "numeric", "categorical", "formats"])
@pytest.mark.slow
def test_every_public_file_trains_or_is_refused_for_a_true_reason(folder):
    for path in sorted(public(folder).iterdir()):
        words = MONKS if "monks" in path.name else ["--label=0"] * path.name.startswith(LABEL_FIRST)
        done = run(
            "train", path, *words, "--learner=perceptron", "--set=learner.epochs=2", "-o", "n.h5"
        )
        assert done.returncode == 2 * (path.name in REFUSED), (path.relative_to(DATA), done.stderr)
        assert REFUSED.get(path.name, "training") in done.stderr
