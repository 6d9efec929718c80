"""Ranks on other hosts: what delay costs, and how much rank 0 has to do for many of them."""

import json
import statistics
import subprocess
import sys

from benchmarks.harness import PLAIN_SVM, ROOT, SCRATCH
from tests.cluster import hosts
from tests.support import facts, launcher

MODULES = [
    "synthetic:blobs,rows=60000,columns=50,classes=10",
    *PLAIN_SVM,
    "--set=decompose.subset_size=1000",
]
ONE_SVM = ["synthetic:blobs,rows=50000,columns=50,spread=1.2", *PLAIN_SVM]


def _training_seconds(cluster, job, delay):
    cluster.link(delay=delay)
    way = cluster.launch(timeout=60)
    way["env"] |= {"OMP_NUM_THREADS": "1"}
    return facts("train", *job, "-o", SCRATCH / "far.h5", **way)["seconds"]["train"]


def delay():
    """Seconds of training on two pretend hosts (median of three), and the speed that is kept."""
    jobs = {"svm, 1620 modules": MODULES, "one svm, `grid: auto`": ONE_SVM}
    with hosts.running() as cluster:
        for title, job in jobs.items():
            delays = (0, 0.0001, 0.001, 0.01)
            laps = [[_training_seconds(cluster, job, own) for own in delays] for _ in range(3)]
            none, *others = map(statistics.median, zip(*laps, strict=True))
            yield {"job": title, "no delay": none} | {
                f"{1000 * own:g} ms": f"{seconds:.3g}, {none / seconds:.0%}"
                for own, seconds in zip(delays[1:], others, strict=True)
            }


def rank_zero():
    """Rank 0's messages, and its opens of checkpoint files. Above two, ranks are oversubscribed."""
    job = ["synthetic:blobs,rows=20000,classes=10", "--learner=mlp"]
    job += ["--set=decompose.subset_size=200", "-o", SCRATCH / "many.h5"]
    for ranks in (2, 16, 64):
        words, environment = launcher(ranks)
        words += [sys.executable, "-m", "benchmarks.counted", "train", *job]
        subprocess.run(
            words, env=environment, cwd=ROOT, capture_output=True, check=True, timeout=600
        )
        found = json.loads((SCRATCH / "counts.json").read_text())
        yield {"ranks": ranks, **found}


CASES = [delay, rank_zero]
