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

import m3mpi
from m3mpi.cluster import launcher
from m3mpi.runtime.timeline import peak_bytes

ROOT = Path(__file__).parent.parent
SCRATCH = Path(tempfile.gettempdir(), f"m3mpi-benchmarks-{os.getuid()}")
SCRATCH.mkdir(exist_ok=True)


# The plain exact RBF svm, with nothing chosen for the user.
PLAIN_SVM = ["--set=learner.gamma=scale", "--set=decompose.method=random"]
EXACT = {"C": 10, "gamma": "scale", "scale": "none", "method": "random"}


def ours(**options):
    return m3mpi.M3Classifier(**options)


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


def in_turn(*actions, rounds=7, budget=5.0):
    """The best time of each action, and its result. Taking turns spreads any noise evenly.

    A turn repeats a brief action, which would otherwise always find the caches filled by another.
    """
    laps, results = [[] for _ in actions], [None] * len(actions)
    for number in range(rounds):
        for place, action in enumerate(actions):
            if number < 2 or sum(laps[place][1:]) < budget:  # The first run may compile.
                seconds, results[place] = timed(action, budget=0.02)
                laps[place].append(seconds)
    return list(map(min, laps)), results


class Result(NamedTuple):
    fit: float
    predict: float
    error: float
    megabytes: float

    def __str__(self):
        return f"{self.fit:.3g} / {self.predict:.3g} / {self.error:.2f} / {self.megabytes:.0f}"


def fitted(make, rows, labels):
    model = make()
    model.fit(rows, labels)
    return model


def _fit_and_predict(make, load, name):
    rows, labels, later, truth = load(name)
    fit, model = timed(lambda: fitted(make, rows, labels))
    predict, found = timed(lambda: model.predict(later))
    return Result(fit, predict, 100 * np.mean(found != truth), peak_bytes() / 2**20)


def _warm(make, load, name):
    rows, labels, later, _ = load(name)
    step = 1 + len(labels) // 3000
    fitted(make, rows[::step], labels[::step]).predict(later[:300])


def contest(make, load, name, warm=True):
    """Seconds to fit and to predict, percent of errors, and peak MB with the data included."""
    if warm:
        isolated(_warm, make, load, name)  # compiling and caching happen in another process
    return isolated(_fit_and_predict, make, load, name)


def _output(words, pinned=True):
    done = subprocess.run(
        list(map(str, words)),
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)},
        preexec_fn=pin if pinned else None,
        cwd=SCRATCH,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def command(*words, ranks=None):
    """The --json output of a command: on one core, or on so many ranks of one core each."""
    start = launcher.command(ranks) if ranks else []
    return json.loads(_output([*start, *launcher.M3MPI, *words, "--json"], pinned=not ranks))


class Cost(NamedTuple):
    seconds: float
    error: float | None
    megabytes: float

    def __str__(self):
        error = "-" if self.error is None else f"{self.error:.2f}"
        return f"{self.seconds:.3g} / {error} / {self.megabytes:.0f}"


# A process inherits its parent's peak memory, so a small parent goes between.
_WATCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - began} {usage.ru_maxrss / 1024}")
sys.exit(bool(status))
"""


def process_cost(*words, most=5, budget=8.0):
    """Of a whole process on one core: the best of several runs, which leaves out compiling."""
    costs = []
    while len(costs) < most and sum(cost.seconds for cost in costs[1:]) < budget:
        output = _output([sys.executable, "-S", "-c", _WATCHER, *words])
        printed, _, measured = output.rstrip().rpartition("\n")
        facts = json.loads(printed) if printed.startswith("{") else {}
        error = facts.get("test_error", facts.get("error"))
        seconds, megabytes = map(float, measured.split())
        costs.append(Cost(seconds, None if error is None else 100 * error, megabytes))
    return min(costs, key=lambda cost: cost.seconds)


def m3mpi_cost(*words):
    return process_cost(*launcher.M3MPI, *words, "--json")


def script_cost(*words):
    return process_cost(sys.executable, "-m", "benchmarks.scripts", *words)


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
