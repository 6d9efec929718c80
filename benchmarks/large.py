"""Whole commands on tables of a gigabyte and more, and threads that share one module."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import EXACT, PLAIN_SVM, SCRATCH, ours, timed
from m3mpi.cluster import launcher
from m3mpi.io.synthetic import generate, spec_of

PERCEPTRONS = ["--learner=perceptron", "--set=decompose.subset_size=400000"]


def _table(name, files, rows, columns, shares, distinct=None):
    """A folder of overlapping Gaussian classes. Past the `distinct` files, others are links."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    folder, suffix = SCRATCH / name, Path(name).suffix
    folder.mkdir(exist_ok=True)
    centres = 0.4 * np.random.default_rng(0).standard_normal((len(shares), columns), np.float32)
    for number in range(files):
        path, random = folder / f"{number:03}{suffix}", np.random.default_rng(number + 1)
        if path.exists():
            continue
        if number >= (distinct or files):
            path.symlink_to(f"{number % distinct:03}{suffix}")
            continue
        labels = random.choice(len(shares), rows, p=shares)
        lines = random.standard_normal((columns, rows), np.float32) + centres[labels].T
        lines = lines.astype(float).round(4) if suffix == ".csv" else lines
        table = pa.table({f"c{n}": line for n, line in enumerate(lines)} | {"label": labels})
        if suffix == ".csv":
            csv.write_csv(table, path)
        else:
            parquet.write_table(table, path, use_dictionary=False)
    return folder


def _descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for task in tasks for child in task.read_text().split()]
    return [*children, *(below for child in children for below in _descendants(child))]


def _megabytes(pid):
    """Private and shared memory, without the cache of files, which the system can take back."""
    lines = [line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(line[1]) for line in lines if line[0] in ("RssAnon:", "RssShmem:")) / 1024


def _run(ranks, *words):
    """Seconds from launch to exit, each rank's peak memory, and the command's facts."""
    command = [
        *launcher.command(ranks),
        *launcher.M3MPI,
        *map(str, words),
        "--set=threads=1",
        "--json",
    ]
    peaks, began = {}, time.perf_counter()
    with subprocess.Popen(
        command, cwd=SCRATCH, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            try:
                peaks |= {
                    pid: max(peaks.get(pid, 0), _megabytes(pid)) for pid in _descendants(run.pid)
                }
            except OSError:  # One of them has just ended.
                continue
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        return seconds, sorted(peaks.values())[-ranks:], json.loads(run.stdout.read())


def files_on_two_ranks():
    """Whole commands, from launch to exit, each run once."""
    large, text = (
        _table("5m.parquet", 20, 250_000, 60, [0.25] * 4),
        _table("2m.csv", 1, 2_000_000, 40, [0.25] * 4),
    )
    small = {own: _table(f"250k.{own}", 25, 10_000, 40, [0.1] * 10) for own in ("parquet", "csv")}
    modules = "--set=decompose={method: random, subset_size: 2500}"
    jobs = {
        "perceptron modules, 5,000,000 x 60, Parquet": [
            "train",
            large,
            *PERCEPTRONS,
            "-o",
            "large.h5",
        ],
        "perceptron modules, 2,000,000 x 40, one CSV": [
            "train",
            text,
            *PERCEPTRONS[:1],
            "--set=decompose.subset_size=100000",
            "-o",
            "large.h5",
        ],
        **{
            f"svm modules, 250,000 x 40, {own}": [
                "train",
                small[own],
                *PLAIN_SVM,
                modules,
                "-o",
                "svm.h5",
            ]
            for own in small
        },
        **{
            f"predict with those, {own}": ["predict", "svm.h5", small[own], "-o", "p.csv"]
            for own in small
        },
        "one ID3 tree, 5,000,000 x 60, Parquet": [
            "train",
            large,
            "--learner=id3",
            "-o",
            "large.h5",
        ],
    }
    for title, job in jobs.items():
        one, two = (_run(ranks, *job)[0] for ranks in (1, 2))
        yield {"job": title, "1 rank s": one, "2 ranks s": two, "speed-up": one / two}


def beyond_memory():
    """Perceptron modules on two ranks with `memory_mb: 1400`, and each rank's peak in MB."""
    tables = {
        "5,000,000 in four equal classes": _table("5m.parquet", 20, 250_000, 60, [0.25] * 4),
        "4,000,000, of which 1% in one class": _table(
            "4m.parquet", 16, 250_000, 60, [0.99, 0.01], 4
        ),
        "40,000,000, likewise": _table("40m.parquet", 160, 250_000, 60, [0.99, 0.01], 4),
    }
    for title, folder in tables.items():
        _, peaks, facts = _run(
            2, "train", folder, *PERCEPTRONS, "--set=memory_mb=1400", "-o", "large.h5"
        )
        row = {"rows of 60 floats": title, "on disk": facts["rows_on_disk"]}
        yield row | {"larger peak MB": round(peaks[1]), "smaller peak MB": round(peaks[0])}


def cells_beyond_memory():
    """Perceptron modules in cells, from Parquet files of 60 floats a row, with memory_mb: 1400."""
    words = ["--learner=perceptron", "--set=decompose.method=cells", "--set=memory_mb=1400"]
    for files, sizes in ((20, (1, 2)), (80, (2,))):
        folder = _table(f"{files // 4}m.parquet", files, 250_000, 60, [0.25] * 4)
        for ranks in sizes:
            seconds, peaks, found = _run(ranks, "train", folder, *words, "-o", "cells.h5")
            yield {
                "rows": f"{files * 250_000:,}",
                "ranks": ranks,
                "seconds": seconds,
                "peak MB of each rank": ", ".join(f"{own:.0f}" for own in peaks),
                "modules": found["modules"],
            }


def two_threads():
    """`M3Classifier.fit` of one module, as the best of five."""
    for learner, source in [
        ("svm", "blobs,rows=40000,columns=40,spread=1.6"),
        ("svm", "blobs,rows=40000,columns=40"),
        ("id3", "blobs,rows=1500000,columns=40"),
        ("id3", "rules,rows=1500000,columns=40,noise=0.05"),
    ]:
        data = generate(spec_of(source))
        models = [
            ours(learner=learner, threads=threads, **(EXACT if learner == "svm" else {}))
            for threads in (1, 2)
        ]
        one, two = (
            timed(lambda own=own, data=data: own.fit(*data), budget=15)[0] for own in models
        )
        yield {
            "learner": learner,
            "data": source,
            "1 thread s": one,
            "2 threads s": two,
            "speed-up": one / two,
        }


CASES = [cells_beyond_memory, files_on_two_ranks, beyond_memory, two_threads]
