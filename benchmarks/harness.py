"""Timing one side of a comparison: in a fresh process, on one core, warm."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from m3mpi.parallel.timeline import peak_bytes
from m3mpi.studies import launcher

ROOT = Path(__file__).parent.parent
SCRATCH = Path(tempfile.gettempdir(), f"m3mpi-benchmarks-{os.getuid()}")
SCRATCH.mkdir(exist_ok=True)


def pin():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _pinned(function, arguments):
    from threadpoolctl import threadpool_limits

    pin()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        return function(*arguments)


def isolated(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_pinned, function, arguments).result()


def timed(action, most=5, budget=6.0):
    """The best of several runs, or of one if it takes longer than the budget, and its result."""
    laps = []
    while len(laps) < most and sum(laps) < budget:
        result, began = None, time.perf_counter()
        result = action()
        laps.append(time.perf_counter() - began)
    return min(laps), result


class Result(NamedTuple):
    fit: float
    predict: float
    error: float
    megabytes: float

    def __str__(self):
        return f"{self.fit:.3g} / {self.predict:.3g} / {self.error:.2f} / {self.megabytes:.0f}"


def _fitted(make, rows, labels):
    model = make()
    model.fit(rows, labels)
    return model


def _fit_and_predict(make, load, name):
    rows, labels, later, truth = load(name)
    fit, model = timed(lambda: _fitted(make, rows, labels))
    predict, found = timed(lambda: model.predict(later))
    return Result(fit, predict, 100 * np.mean(found != truth), peak_bytes() / 2**20)


def _warm(make, load, name):
    rows, labels, later, _ = load(name)
    step = 1 + len(labels) // 3000
    _fitted(make, rows[::step], labels[::step]).predict(later[:300])


def contest(make, load, name, warm=True):
    """Seconds to fit and to predict, percent of errors, and peak MB with the data included."""
    if warm:
        isolated(_warm, make, load, name)  # compiling and caching happen in another process
    return isolated(_fit_and_predict, make, load, name)


def command(*words, ranks=None):
    """The --json output of a command: on one core, or on so many ranks of one core each."""
    start = launcher.command(ranks) if ranks else []
    done = subprocess.run(
        [*start, *launcher.M3MPI, *map(str, words), "--json"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=None if ranks else pin,
        cwd=SCRATCH,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def script(text, *arguments):
    words = [sys.executable, "-c", text, *map(str, arguments)]
    return subprocess.run(
        words, preexec_fn=pin, cwd=SCRATCH, check=True, capture_output=True, text=True
    ).stdout


def ratio(theirs, ours):
    return f"{theirs / ours:.{1 if theirs < 100 * ours else 0}f}x"


def markdown(rows):
    titles = list(dict.fromkeys(title for row in rows for title in row))
    cells = [[row.get(title, "") for title in titles] for row in rows]
    lines = [
        titles,
        ["---"] * len(titles),
        *([f"{c:.3g}" if isinstance(c, float) else str(c) for c in line] for line in cells),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
