"""The row store on disk gives the bytes of the one in memory, wherever its files lie."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from tests.io.test_shards import sharded, table
from tests.support import (
    LEARNERS,
    ON_DISK,
    facts,
    finish,
    run,
    settings,
    start,
    succeed,
    unavailable,
    until,
    written,
)  # fmt: skip

SPLIT = settings(decompose__subset_size=70, data__holdout=0.2)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.slow
def test_rows_on_disk_give_the_same_file(learner):
    job = ["train", sharded(table(), [100, 350], "csv"), "--learner", learner, *SPLIT]
    job += settings(probability="true", data__keep_rows="true", decompose__method="hyperplane")
    expected = facts(*job, "-o", "memory.h5")
    for ranks, grid in ((None, 2), (3, "auto")):
        found = facts(*job, "-o", "disk.h5", f"--set=grid={grid}", ranks=ranks, **ON_DISK)
        assert found["rows_on_disk"] and not expected["rows_on_disk"]
        assert found["test_error"] == expected["test_error"]
        assert Path("disk.h5").read_bytes() == Path("memory.h5").read_bytes()
    assert sorted(os.listdir()) == ["disk.h5", "memory.h5", "parts"]


def test_sparse_rows_and_an_extension_on_disk():
    rows = sparse.random_array((900, 800), density=0.01, format="csr", rng=0)
    dump_svmlight_file(sparse.csr_matrix(rows[:600, :700]), np.arange(600) % 2, "old.svm")
    dump_svmlight_file(sparse.csr_matrix(rows[600:]), np.full(300, 2), "new.svm")
    digests = []
    for way in ({}, {"ranks": 2}, ON_DISK | {"ranks": 2}):
        succeed("train", "old.svm", *SPLIT, **way)
        digests.append(facts("extend", "old.h5", "new.svm", "-o", "n.h5", **way)["digest"])
    assert len(set(digests)) == 1


def test_a_table_past_memory_mb_goes_to_disk_by_itself():
    job = ["synthetic:blobs,rows=400000,columns=100", "--learner=perceptron"]
    job += settings(decompose__subset_size=20000, learner__epochs=1, threads=1)
    assert not facts("plan", *job)["on_disk"]
    assert facts("plan", *job, "--set=memory_mb=330")["on_disk"]
    found = facts("train", *job, "--set=memory_mb=330")
    assert found["rows_on_disk"] and found["digest"] == facts("train", *job)["digest"]


def test_a_resumed_run_encodes_only_what_did_not_survive():
    job = ["train", sharded(table(), [200, 400], "parquet"), "--learner=tests.plugins:Slow", *SPLIT]
    Path("slow").touch()
    process = start(*job, **ON_DISK)
    until(lambda: any(Path().glob("*.checkpoint/*.modules")))
    process.send_signal(signal.SIGKILL)
    finish(process)
    Path("slow").unlink()
    files = sorted(Path().glob("*.checkpoint/*.rows"))
    files[0].write_bytes(b"x" + files[0].read_bytes()[1:])
    resumed = run(*job, ranks=2, **ON_DISK)
    assert f"in {len(files)} files, of which {len(files) - 1} were there already" in resumed.stderr
    assert facts(*job, "-o", "n.h5")["digest"] in resumed.stdout
    assert not list(Path().glob("*.checkpoint"))


# Each rank but the first gets an empty output folder and a temporary folder of its own.
APART = """
if [ "$PMI_RANK" != 0 ]; then mount -t tmpfs tmpfs out; fi
mount -t tmpfs tmpfs scratch && TMPDIR=$PWD/scratch "$@"
status=$?; [ -z "$(ls scratch)" ] && exit $status
"""


@pytest.mark.parametrize("grid", [1, 2])
def test_nodes_may_share_no_file_system_but_the_input(grid):
    spaces = ["unshare", "--mount"]
    if subprocess.run([*spaces, "true"], check=False).returncode:
        unavailable("private folders need a mount namespace")
    for folder in ("out", "scratch"):
        Path(folder).mkdir()
    job = [
        "train",
        sharded(table(3000), [1000, 2000], "csv"),
        *settings(decompose__subsets=2, grid=grid),
    ]
    program = [*spaces, "sh", written(APART, "apart.sh"), *ON_DISK["program"]]
    nodes = ON_DISK["env"] | {"MPIR_CVAR_NUM_CLIQUES": "3"}
    assert facts(*job, "-o", "out/n.h5", ranks=3, program=program, env=nodes)["rows_on_disk"]
    succeed(*job, "-o", "alone.h5")
    assert Path("out/n.h5").read_bytes() == Path("alone.h5").read_bytes()


def test_nodes_put_the_rows_in_memory_together():
    job = [
        "train",
        sharded(table(3000), range(0, 3000, 300), "parquet"),
        "--set=decompose.subsets=2",
    ]
    assert (
        facts(*job, ranks=4, env={"MPIR_CVAR_NUM_CLIQUES": "2"})["digest"] == facts(*job)["digest"]
    )


def test_a_network_of_many_leaves_is_the_same_bytes_from_any_ranks():
    job = ["train", "synthetic:blobs,rows=1200,columns=300,classes=60", "--learner=mlp"]
    succeed(*job, "-o", "one.h5")
    succeed(*job, "-o", "three.h5", ranks=3)
    again = "import m3mpi; m3mpi.load('one.h5').save('again.h5')"
    succeed("-c", again, program=[sys.executable])
    assert Path("one.h5").stat().st_size > 2 * 2**22
    assert (
        Path("one.h5").read_bytes()
        == Path("three.h5").read_bytes()
        == Path("again.h5").read_bytes()
    )
