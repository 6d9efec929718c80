"""Whole commands on one rank and on two: python -m benchmarks.speedup [LEARNER ...] [--threads]

Each job reads Parquet shards and takes ten seconds or more on one core. Job `modules` shares
nothing but its rows, so it shows what a second core is worth on this host at this moment.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.harness import PLAIN_SVM, ROOT, SCRATCH, markdown
from m3mpi.cluster import launcher
from m3mpi.io.synthetic import generate, spec_of

SHARDS = 16
SVM = [*PLAIN_SVM, "--set=learner.C=10"]  # No trial then chooses C.


class Job(NamedTuple):
    name: str
    table: str
    words: list[str]


def _perceptron(epochs):
    return ["--learner=perceptron", f"--set=learner.epochs={epochs}"]


JOBS = [
    Job(
        "modules",
        "blobs,rows=80000,columns=50,classes=10",
        [*SVM, "--set=decompose.subset_size=1000"],
    ),
    Job("perceptron", "blobs,rows=40000,columns=3000,spread=2", _perceptron(160)),
    Job("perceptron", "rules,rows=4000000,columns=30,noise=0.05", _perceptron(48)),
    Job("aq", "rules,rows=2400000,columns=30,noise=0.04", ["--learner=aq"]),
    Job("aq", "blobs,rows=160000,columns=20,classes=3", ["--learner=aq"]),
    Job("svm", "blobs,rows=128000,columns=40,spread=1.2", SVM),
    Job("svm", "blobs,rows=32000,columns=600,spread=1.3", SVM),
    Job("id3", "rules,rows=9600000,columns=40,noise=0.05", ["--learner=id3"]),
    Job("id3", "blobs,rows=4800000,columns=40,classes=4,spread=1.5", ["--learner=id3"]),
    Job(
        "cells",
        "blobs,rows=4800000,columns=60,classes=4,spread=1.5",
        ["--learner=perceptron", "--set=decompose.method=cells", "--set=memory_mb=1000"],
    ),
]


def shards_of(table):
    """The folder of a synthetic table's files, which are written once."""
    import pyarrow as pa
    from pyarrow import parquet

    folder, count = SCRATCH / table.replace("=", "-"), spec_of(f"synthetic:{table}").rows // SHARDS
    if not folder.exists():
        (draft := folder.with_name("draft")).mkdir(exist_ok=True)
        for part in range(SHARDS):
            rows, labels = generate(spec_of(f"synthetic:{table},rows={count},part={part}"))
            columns = {f"c{n}": line for n, line in enumerate(np.ascontiguousarray(rows.T))}
            shard, path = pa.table(columns | {"label": labels}), draft / f"{part:02}.parquet"
            parquet.write_table(shard, path, use_dictionary=rows.dtype == np.uint8)
        draft.rename(folder)
    return folder


class Run(NamedTuple):
    whole: float  # seconds from launch to exit
    training: float
    digest: str


def _run(job, ranks, threads):
    """A run that had to compile is made again."""
    words = ["train", shards_of(job.table), *job.words, f"--set=threads={threads}", "--json"]
    # A launcher would bind both threads to one core.
    start = launcher.command(ranks) if threads == 1 else []
    command = [*start, *launcher.M3MPI, *words, "-o", "speedup.h5"]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": str(ROOT)}
    for _ in range(2):
        began = time.perf_counter()
        done = subprocess.run(command, env=environment, cwd=SCRATCH, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise RuntimeError(done.stderr)
        if "compiling" not in done.stderr:
            break
    facts = json.loads(done.stdout)
    print(f"{job.name}, {ranks} x {threads}: {seconds:.1f} s", file=sys.stderr)
    return Run(seconds, facts["seconds"]["train"], facts["digest"])


def one_model_on_two_ranks(names=(), threads=False, repeats=1):
    """Whole commands from Parquet shards, and their training phase. Times are medians."""
    layouts = [(1, 1), (2, 1), (1, 2)][: 2 + threads]
    for job in JOBS:
        if names and job.name not in ("modules", *names):
            continue
        rounds = [[_run(job, *layout) for layout in layouts] for _ in range(repeats)]
        assert len({run.digest for runs in rounds for run in runs}) == 1
        whole, training = np.median([[run[:2] for run in runs] for runs in rounds], axis=0).T
        row = {"job": job.name, "table": job.table, "1 rank s": whole[0], "2 ranks s": whole[1]}
        row |= {"speed-up": whole[0] / whole[1], "of training": training[0] / training[1]}
        row["outside training s"] = " / ".join(f"{rest:.1f}" for rest in (whole - training)[:2])
        yield row | ({"training on 2 threads": training[0] / training[2]} if threads else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=sorted({job.name for job in JOBS}))
    parser.add_argument("--threads", action="store_true", help="also one rank of two threads")
    parser.add_argument("--repeats", type=int, default=1)
    print(markdown(list(one_model_on_two_ranks(**vars(parser.parse_args())))))
