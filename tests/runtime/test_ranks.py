"""Real launches: the same bytes at any rank count, and failures that end every rank."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from m3mpi.learners.protocol import Needs
from m3mpi.runtime import launch, schedule
from tests.support import LEARNERS, blobs, facts, refusal, run, settings, succeed, write_csv

SOURCE = "synthetic:blobs,rows=300,classes=4"


@pytest.fixture
def mixed():
    """Numbers with gaps, and categories, sorted by label."""
    rows, labels = blobs(1500, 40, 3, spread=6)
    cells = rows.round(1).astype(str)
    cells[:, 0], cells[::9, 1] = np.where(rows[:, 0] > 0, "up", "down"), "?"
    order = np.argsort(labels, kind="stable")
    return write_csv("mixed.csv", cells[order], labels[order])


@pytest.mark.parametrize(
    ("mpi", "rank_counts"), [("mpich", (1, 2, 3, 5)), ("openmpi", (2, 3)), ("intel", (2, 3))]
)
def test_the_file_and_predictions_are_the_same_bytes_at_any_rank_count(mixed, mpi, rank_counts):
    job = [mixed, *settings(decompose__subset_size=120, decompose__method="cluster")]
    succeed("train", *job, "-o", "alone.h5")
    expected = succeed("predict", "alone.h5", mixed, "--scores")
    for ranks in rank_counts:
        assert facts("train", *job, "-o", "n.h5", ranks=ranks, mpi=mpi)["ranks"] == ranks
        assert Path("n.h5").read_bytes() == Path("alone.h5").read_bytes()
        assert succeed("predict", "n.h5", mixed, "--scores", ranks=ranks, mpi=mpi) == expected


GRID_PROGRAM = """
import sys, warnings
import numpy as np
from mpi4py import MPI
from scipy import sparse
from m3mpi import M3Classifier
from tests.support import blobs

warnings.simplefilter("ignore")
rows, labels = blobs(700, 70, 3, spread=6)
rows[::9, 1] = np.nan
order = np.argsort(labels, kind="stable")
tables = [(rows[order], labels[order]), (rows[:4, :1], labels[:4])]  # 2nd: empty shares
learner, variants = sys.argv[1], [{}]
if learner == "id3":
    variants = [{"options": {"layout": by}} for by in ("examples", "features")] + [{"subsets": 2}]
if learner == "perceptron":
    tables.append((rows > 0, labels))
if learner in ("svm", "perceptron"):
    tables.append((sparse.random_array((700, 900), density=0.02, format="csr", rng=0), labels))
if learner == "svm":
    variants.append({"options": {"cache_mb": 1}})
if learner == "aq":
    tables[0] = rows[order, :8], labels[order]
world = MPI.COMM_WORLD
for table in tables:
    for variant in variants:
        alone = None if world.rank else M3Classifier(learner, **variant).fit(*table).digest_
        for grid in ["auto", *range(1, world.size + 1)]:
            together = M3Classifier(learner, grid=grid, comm=world, **variant).fit(*table).digest_
            assert together == world.bcast(alone), (variant, grid)
print("agreed")
"""
PYTHON = [sys.executable, "-m", "mpi4py", "-c"]  # which aborts all ranks if an assertion fails
YIELDING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.slow
def test_every_grid_size_gives_the_digest_of_one_process(learner):
    assert (
        succeed(GRID_PROGRAM, learner, program=PYTHON, ranks=5, env=YIELDING).count("agreed") == 5
    )


@pytest.mark.parametrize("learner", ["svm", "perceptron", "aq", "id3"])
def test_teams_agree_across_nodes_and_libraries(learner):
    job = ["train", "synthetic:rules,rows=1500,columns=40", "--learner", learner]
    expected = facts(*job)["digest"]
    spread = facts(*job, "--set", "grid=3", ranks=3, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
    assert spread["digest"] == expected and all(
        rank["collective_count"] for rank in spread["by_rank"]
    )
    assert facts(*job, "--set", "grid=2", ranks=2, mpi="openmpi")["digest"] == expected


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
@pytest.mark.parametrize("rank, grid", [(0, 1), (2, 1), (2, 3)])
def test_a_failure_on_any_rank_ends_all_and_names_it(rank, grid, mpi):
    options = settings(learner__rank=rank, grid=grid, learner__others_sleep=600 * (grid == 1))
    began = time.monotonic()
    done = run(
        "train", SOURCE, "--learner", "tests.plugins:FailsOnRank", *options, ranks=3, mpi=mpi
    )
    assert done.returncode == 1 and time.monotonic() - began < 60
    assert f"rank {rank} on " in done.stderr and "on purpose" in done.stderr


def test_a_launcher_of_another_mpi_is_refused_with_the_cure():
    lone = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    assert "srun --mpi=pmi2" in refusal("train", SOURCE, env=lone)
    mpich = {"MPI4PY_LIBMPI": str(Path(sys.prefix, "lib", "libmpi.so.12"))}
    assert "does not match" in refusal("train", SOURCE, ranks=2, mpi="openmpi", env=mpich)
    assert not list(Path().iterdir())


USERS_PROGRAM = """
import pytest
from mpi4py import MPI
from m3mpi import InputError, M3Classifier, RankError, check_learner
from tests.support import blobs

world = MPI.COMM_WORLD
half = world.Split(world.rank % 2)
rows, labels = blobs(600, seed=world.rank % 2)
model = M3Classifier(subsets=2, comm=half).fit(rows, labels)
alone = M3Classifier(subsets=2).fit(rows, labels)
assert model.digest_ == alone.digest_ and (model.predict(rows) == alone.predict(rows)).all()
assert (model._rows is None) == (half.rank > 0)
for either in (model, alone):
    either.extend(rows[:50] + 9, [7] * 50).forget(0)
assert model.digest_ == alone.digest_
with pytest.raises(InputError, match="one class"):
    M3Classifier(comm=world).fit(rows, 0 * labels)
for grid in (1, 2, 4):
    failing = M3Classifier("tests.plugins:FailsOnRank", subsets=3, grid=grid, comm=world)
    with pytest.raises(RankError, match="rank 1"):
        failing.fit(rows, labels)
check_learner("centroid:Centroid", comm=half)
print("survived")
"""


def test_the_estimator_lives_inside_a_users_mpi_program():
    assert succeed(USERS_PROGRAM, program=PYTHON, ranks=4, env=YIELDING).count("survived") == 4


def test_threads_follow_each_ranks_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    node, left, right = set(range(8)), set(range(4)), set(range(4, 8))
    assert launch.threads_for(node, [node] * 3) == 2
    assert launch.threads_for(left, [left, right]) == 4
    assert launch.threads_for(left, [left] * 9) == 1
    assert facts("train", SOURCE, ranks=2)["threads"] == max(1, len(os.sched_getaffinity(0)) // 2)


@pytest.mark.parametrize("places", [1, 3, 1000])
def test_batches_hold_every_module_once_and_dearest_first(places):
    seconds = np.random.default_rng(0).lognormal(-6, 2, 5000)
    batches = schedule.batches(Needs(seconds, 10, 0), places)
    order, dear = np.concatenate(batches), (seconds > seconds.sum() / places / 20).sum()
    assert sorted(order) == list(range(len(seconds)))
    assert order[:dear].tolist() == np.argsort(-seconds)[:dear].tolist()
    longest = max(seconds[batch].sum() for batch in batches if len(batch) > 1)
    assert longest <= min(schedule.longest_batch(places), seconds.sum() / places) + 1e-9


def test_spare_ranks_join_the_dearest_modules_only_while_that_helps():
    needs = Needs(np.array([1.0, 9.0]), 1, 0, np.array([1, 4]))
    assert schedule.team_sizes(needs, 2, 2, "auto") == [1, 1]
    assert schedule.team_sizes(needs, 16, 16, "auto") == [4, 1]
    assert schedule.team_sizes(needs, 5, 5, 2) == [2, 2, 1]


UNREADABLE = """
import functools
import pytest
from mpi4py import MPI
from m3mpi import M3Classifier, RankError
from m3mpi.runtime.executor import Executor
from tests.support import blobs

world = MPI.COMM_WORLD

def only_on(ranks):
    assert world.rank in ranks, "no such class here"

class Local:
    def __init__(self, *ranks): self.ranks = ranks
    def __reduce__(self): return only_on, (self.ranks,)

def make(_): return Local(1, 2)
def nameless(_): return lambda: 0
def skip(*_): pass
def fail(_): raise KeyError(Local(0, 1))

for program, said in [
    (lambda ex: ex.share(Local(0, 1)), "rank 2 .*no such class"),
    (lambda ex: ex.each(functools.partial(str, Local(0, 2))), "rank 1 .*no such class"),
    (lambda ex: ex.run(functools.partial(skip, Local(0)), [1, 2, 3]), "rank 1 .*no such class"),
    (lambda ex: ex.run(str, [Local(0, 1)] * 3), "rank 2 .*no such class"),
    (lambda ex: ex.map(skip, [Local(0, 1)], skip, teams=[3]), "rank 2 .*no such class"),
    (lambda ex: ex.run(make, [1, 2, 3]), "rank 0 .*no such class"),
    (lambda ex: Local(0), "rank 1 .*no such class"),
    (fail, "Local"),
    (lambda ex: ex.run(nameless, [1, 2, 3]), "pickle"),
    (lambda ex: ex.run(str, [lambda: 0] * 3), "pickle"),
    (lambda ex: ex.run(lambda _: 0, [1, 2, 3]), "pickle"),
    (lambda ex: lambda: 0, "pickle"),
]:
    executor = Executor(world, threads=1)
    with pytest.raises(Exception, match=said):
        executor.lead(functools.partial(program, executor), lambda result: result)

if world.rank == 0:
    from centroid import Centroid
    class Mine(Centroid): pass
with pytest.raises(RankError, match="rank 1 .*Mine"):
    M3Classifier("__main__:Mine", comm=world).fit(*blobs())
print("survived")
"""


def test_what_cannot_be_pickled_or_unpickled_fails_on_every_rank():
    Path("program.py").write_text(UNREADABLE)
    said = succeed("program.py", program=PYTHON[:3], ranks=3, env=YIELDING)
    assert said.count("survived") == 3
