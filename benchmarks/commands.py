"""Whole commands, with start-up and reading included."""

import itertools
import os
import sys
import tempfile
from unittest import mock

import numpy as np

from benchmarks.datasets import DATA, as_csv
from benchmarks.harness import (
    SCRATCH,
    command,
    in_turn,
    isolated,
    m3mpi_cost,
    process_cost,
    ratio,
    script_cost,
    timed,
)
from m3mpi.cluster.launcher import M3MPI
from m3mpi.runtime.timeline import peak_bytes

TRAINING, TEST = (DATA / f"usps/zip.{part}.gz" for part in ("train", "test"))
PENALTIES, GAMMAS = "1,10,100", "0.005,0.01"
_SCRIPT = """
import sys, pandas, sklearn.svm
table = pandas.read_csv(sys.argv[1])
sklearn.svm.SVC().fit(table.iloc[:, :-1], table.iloc[:, -1])
"""


def _pairs():
    """Each command's words, and those of the script that does the same. Later ones need the
    files of earlier ones."""
    table, later = np.loadtxt(TRAINING), np.loadtxt(TEST)
    files = {"old.txt": table[table[:, 0] < 9], "nines.txt": table[table[:, 0] == 9]}
    files |= {"row.txt": later[:1, 1:], "rows.txt": np.tile(later[:, 1:], (25, 1))}
    for name, rows in files.items():
        np.savetxt(SCRATCH / name, rows, "%g")
    command("train", "old.txt", "--label=0")
    command("train", as_csv("adult")[0], "--learner=id3", "-o", "tree.h5")
    script_cost("train_on_table", *as_csv("adult"), "entropy_tree")
    grid = f"--try=learner.C={PENALTIES}", f"--try=learner.gamma={GAMMAS}"
    return {
        "train, with the test error": (
            ["train", TRAINING, "--label=0", "--test", TEST, "-o", "usps.h5"],
            ["train", "svc.pickle", TEST, TRAINING],
        ),
        "predict one row": (
            ["predict", "usps.h5", "row.txt", "-o", "row.csv"],
            ["predict", "svc.pickle", "row.txt"],
        ),
        "predict 50,175 rows": (
            ["predict", "usps.h5", "rows.txt", "-o", "rows.csv"],
            ["predict", "svc.pickle", "rows.txt"],
        ),
        "evaluate": (["evaluate", "usps.h5", TEST], ["evaluate", "svc.pickle", TEST]),
        "tune, 30 fits": (
            ["tune", TRAINING, "--label=0", *grid],
            ["tune", TRAINING, PENALTIES, GAMMAS],
        ),
        "extend by the 9s, or retrain": (
            ["extend", "old.h5", "nines.txt", "--test", TEST, "-o", "more.h5"],
            ["train", "more.pickle", TEST, "old.txt", "nines.txt"],
        ),
        "forget the 9s, or retrain": (
            ["forget", "usps.h5", "--class=9", "-o", "less.h5"],
            ["train", "less.pickle", "", "old.txt"],
        ),
        "inspect a tree's rules": (
            ["inspect", "tree.h5", "--rules"],
            ["rules", "entropy_tree.pickle"],
        ),
    }


def commands():
    """On USPS, beside a scikit-learn script that does the same: s / error % / peak MB."""
    for title, (words, script) in _pairs().items():
        own, peer = m3mpi_cost(*words), script_cost(*script)
        gain = ratio(peer.seconds, own.seconds)
        yield {"command": title, "m3mpi": own, "scikit-learn": peer, "gain": gain}
    yield {"command": "plan", "m3mpi": m3mpi_cost("plan", TRAINING, "--label=0")}
    yield {"command": "--help", "m3mpi": process_cost(*M3MPI, "--help")}


def first_run():
    """`train` on 398 rows with no kernel compiled, beside a script of pandas and `SVC`: seconds."""
    table = as_csv("breast_cancer")[0]
    for learner in ("svm", "mlp", "perceptron", "aq", "id3", "gzc"):

        def train(cache, learner=learner):
            with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
                return command("train", table, f"--learner={learner}", "-o", "first.h5")

        with tempfile.TemporaryDirectory() as folder:
            caches = (f"{folder}/{number}" for number in itertools.count())
            (first, later, script), _ = in_turn(
                lambda caches=caches: train(next(caches)),
                lambda: train(f"{folder}/0"),
                lambda: process_cost(sys.executable, "-c", _SCRIPT, table, most=1),
                rounds=2,
                budget=60,
            )
        yield {
            "learner": learner,
            "first run": first,
            "later runs": later,
            "script": script,
            "first run over script": ratio(first, script),
        }


def _write_table(path, rows):
    import pyarrow as pa
    from pyarrow import csv

    random = np.random.default_rng(0)
    columns = {f"c{column}": random.normal(size=rows).round(4) for column in range(40)}
    csv.write_csv(pa.table(columns | {"kind": random.integers(0, 3, rows)}), path)


def _read_table(path, peer):
    import pyarrow as pa
    from pyarrow import csv

    from m3mpi.checkpoint.folder import Sink
    from m3mpi.config.options import Job
    from m3mpi.reporting import Reporter
    from m3mpi.runtime.executor import Executor
    from m3mpi.training.run import Run
    from m3mpi.training.train import prepare

    def own():
        run, job = Run(Executor(threads=1), Sink(), Reporter()), Job()
        return prepare(job, run.reader.training(path, job.data), run).rows.width

    pa.set_cpu_count(1)
    seconds, _ = timed((lambda: csv.read_csv(path).shape) if peer else own, most=3, budget=20)
    return seconds, peak_bytes() >> 20


def reading():
    """Reading and encoding a CSV file of 40 columns, beside `pyarrow.csv.read_csv` alone."""
    for rows in (100_000, 1_000_000):
        path = str(SCRATCH / "table.csv")
        isolated(_write_table, path, rows)
        own, peer = isolated(_read_table, path, False), isolated(_read_table, path, True)
        yield {
            "rows": rows,
            "m3mpi s": own[0],
            "m3mpi MB": own[1],
            "Arrow s": peer[0],
            "Arrow MB": peer[1],
        }


CASES = [commands, first_run, reading]
