"""Whole commands, with start-up and reading included."""

import os
import subprocess
import tempfile

import numpy as np

from benchmarks.datasets import DATA, load
from benchmarks.harness import ROOT, SCRATCH, command, isolated, pin, ratio, script, timed
from m3mpi.parallel.timeline import peak_bytes
from m3mpi.studies.launcher import M3MPI

PEER_SCRIPT = """
import pickle, sys
import numpy as np
from sklearn.svm import SVC
train, test = (np.loadtxt(path) for path in sys.argv[1:])
model = SVC(C=10, cache_size=2000).fit(train[:, 1:], train[:, 0])
pickle.dump(model, open("svc.pickle", "wb"))
print(1 - model.score(test[:, 1:], test[:, 0]))
"""
PEER_PREDICTION = """
import pickle
import numpy as np
print(pickle.load(open("svc.pickle", "rb")).predict(np.loadtxt("row.txt", ndmin=2)))
"""


def commands():
    """Seconds on one core, beside a scikit-learn script that does the same."""
    train, test = (DATA / f"usps/zip.{part}.gz" for part in ("train", "test"))
    np.savetxt(SCRATCH / "row.txt", load("usps")[2][:1])
    job = ["train", train, "--label=0", "--test", test, "-o", "usps.h5"]
    pairs = {
        "train on USPS, with its test error": (
            lambda: command(*job),
            lambda: script(PEER_SCRIPT, train, test),
        ),
        "predict one row": (
            lambda: command("predict", "usps.h5", "row.txt", "-o", "row.csv"),
            lambda: script(PEER_PREDICTION),
        ),
    }
    for title, sides in pairs.items():
        sides[0]()
        own, peer = (timed(side, budget=15)[0] for side in sides)
        yield {"command": title, "m3mpi": own, "scikit-learn": peer, "gain": ratio(peer, own)}
    helping = timed(
        lambda: subprocess.run([*M3MPI, "--help"], preexec_fn=pin, capture_output=True)
    )[0]
    yield {"command": "--help", "m3mpi": helping}
    for learner in ("svm", "mlp", "perceptron", "aq", "id3", "gzc"):
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            seconds = command(
                "train", "sklearn:digits", "--set=data.holdout=0.3", f"--learner={learner}"
            )["seconds"]
        del os.environ["NUMBA_CACHE_DIR"]
        yield {"command": f"first run of {learner}, compiling", "m3mpi": seconds["total"]}
    for ranks in (1, 2):
        paper = [ROOT / "jobs/usps.yaml", f"--set=data.folder={DATA / 'usps'}"]
        seconds, found = timed(
            lambda ranks=ranks, paper=paper: command("train", *paper, ranks=ranks)
        )
        peak = max(rank["peak_bytes"] for rank in found["by_rank"]) >> 20
        yield {
            "command": f"jobs/usps.yaml under mpiexec -n {ranks} ({peak} MB a rank at most)",
            "m3mpi": seconds,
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

    from m3mpi.data.encoding import fit_encoding
    from m3mpi.data.examples import read_examples
    from m3mpi.model.registry import make_learner
    from m3mpi.options import Data

    def own():
        examples = read_examples(path, Data())
        encoding = fit_encoding(examples.schema, examples.features, make_learner({}), "auto")
        return encoding.encode(examples.features, examples.by_class).shape

    pa.set_cpu_count(1)
    return timed((lambda: csv.read_csv(path).shape) if peer else own, most=3, budget=20)[
        0
    ], peak_bytes() >> 20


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


CASES = [commands, reading]
