"""A grid of threads, alone and within ranks."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import M3Classifier, Needs, RankError, star_sum
from m3mpi.runtime import schedule
from m3mpi.runtime.team import Team
from tests.support import LEARNERS, blobs, facts, settings

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(st.integers(2, 5), st.integers(1, 2000), st.sampled_from([np.int32, np.int64, np.float64]))
def test_threads_sum_what_each_gives(threads, count, dtype):
    terms, sums = np.random.default_rng(count).integers(0, 99, (threads, count)).astype(dtype), {}

    def work(grid):
        star_sum(grid, sums.setdefault(grid.rank, terms[grid.rank].copy()))
        return grid.size, threading.get_ident()

    assert Team(None, threads).run(work, print) == (threads, threading.get_ident())
    assert len(sums) == threads and all(
        (total == terms.sum(axis=0)).all() for total in sums.values()
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_threads_that_share_a_module_give_the_digest_of_one(learner):
    rows, labels = blobs(900, 70 if learner != "aq" else 8, 2, spread=6)
    digests = {
        M3Classifier(learner, threads=n, grid=n).fit(rows, labels).digest_ for n in (1, 2, 3)
    }
    assert len(digests) == 1


@pytest.mark.parametrize("learner", ["svm", "perceptron", "aq", "id3"])
def test_a_grid_of_ranks_times_threads(learner):
    job = ["train", "synthetic:rules,rows=1500,columns=40", "--learner", learner]
    shared = facts(*job, *settings(grid=4, threads=2), ranks=2)
    assert (shared["teams"], shared["team_threads"]) == ([2], 2)
    assert shared["digest"] == facts(*job, "--set=threads=1")["digest"]


def test_one_large_module_takes_the_spare_threads_by_itself():
    assert facts("train", "synthetic:blobs,rows=12000", "--set=threads=2")["team_threads"] == 2
    assert facts("train", "synthetic:blobs,rows=1200", "--set=threads=2")["team_threads"] == 1
    needs = Needs(np.ones(3), 1, 0, np.full(3, 99))
    assert schedule.team_width(needs, [1], [8], "auto") == 2
    assert schedule.team_width(needs, [2, 1, 1], [4] * 4, "auto") == 4


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_failure_on_any_thread_ends_the_fit(place):
    model = M3Classifier("tests.plugins:FailsInGrid", options={"place": place}, n_jobs=3, grid=3)
    with pytest.raises(RankError, match="on purpose"):
        model.fit(*blobs())
