"""Running the real command line, alone or under a real launcher."""

import csv
import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("M3MPI_DATA", ROOT.parent / "shared" / "data"))
M3MPI = [sys.executable, "-m", "m3mpi"]
LEARNERS = ["svm", "mlp", "perceptron", "aq", "id3", "gzc"]
TIMEOUT = 180  # generous, because the first run of a learner compiles it
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])
os.environ["PYTHONPATH"] = str(ROOT)  # so that the server finds that module


def unavailable(reason):
    """Skips, except in CI, which installs everything and must run everything."""
    (pytest.fail if os.environ.get("M3MPI_REQUIRE_ALL") else pytest.skip)(reason)


def until(condition, fault="it hung", nap=0.001):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, fault
        time.sleep(nap)


def public(name):
    if not (DATA / name).exists():
        unavailable(f"the public data set {name} is not in {DATA}")
    return DATA / name


def launcher(ranks, mpi="mpich"):
    """The words before a command, and its environment."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "docs")])}
    if ranks is None:
        return [], environment
    if mpi == "mpich":
        return [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)], environment
    if mpi == "intel":
        if "M3MPI_INTEL_MPI" not in os.environ:
            unavailable("set M3MPI_INTEL_MPI to the prefix of an Intel MPI installation")
        prefix = Path(os.environ["M3MPI_INTEL_MPI"])
        environment |= {"I_MPI_ROOT": str(prefix), "MPI4PY_LIBMPI": f"{prefix}/lib/libmpi.so.12"}
        return [str(prefix / "bin" / "mpiexec"), "-n", str(ranks)], environment
    if "M3MPI_OPENMPI" not in os.environ:
        unavailable("set M3MPI_OPENMPI to the prefix of an Open MPI installation")
    prefix = Path(os.environ["M3MPI_OPENMPI"])
    environment |= {
        "MPI4PY_LIBMPI": str(prefix / "lib" / "libmpi.so.40"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    return [str(prefix / "bin" / "mpiexec"), "--oversubscribe", "-n", str(ranks)], environment


def start(*words, ranks=None, mpi="mpich", env=None, program=M3MPI, **options):
    before, environment = launcher(ranks, mpi)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*before, *program, *map(str, words)]
    return subprocess.Popen(command, env=environment | (env or {}), text=True, **pipes, **options)


def finish(process, timeout=TIMEOUT):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        try:
            said = process.communicate(timeout=5)[1]
        except subprocess.TimeoutExpired as stuck:
            process.kill()
            said = stuck.stderr
        raise AssertionError(f"it hung: {process.args}\n{said}") from None
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*words, **options):
    """A plain command is forked from a process that has made its imports, which saves a second."""
    if any(value is not None for value in options.values()):
        return finish(start(*words, **options))
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        process = _FORKS.Process(target=_main, args=(list(map(str, words)), os.getcwd(), outputs))
        process.start()
        process.join(TIMEOUT)
        process.kill()
        assert process.exitcode is not None, f"it hung: {words}"
        return subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, outputs))


def _main(words, folder, outputs):
    from m3mpi.cli.main import main

    os.chdir(folder)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv, sys.path = ["m3mpi", *words], [folder, str(ROOT / "docs"), *sys.path]
    main()


def succeed(*words, **options):
    done = run(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def facts(*words, **options):
    return json.loads(succeed(*words, "--json", **options))


def refusal(*words, **options):
    """The one message of a command that must end with status 2."""
    done = run(*words, **options)
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("m3mpi: error")]
    return message


def settings(**keys):
    """settings(learner__C=1) is --set learner.C=1."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in keys.items()]


def blobs(rows=300, columns=6, classes=3, spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    centres = 1.5 * np.random.default_rng(99).normal(size=(classes, columns))
    return centres[labels] + spread * random.normal(size=(rows, columns)), labels


def write_csv(path, rows, labels):
    header = [*(f"c{column}" for column in range(rows.shape[1])), "kind"]
    lines = [[*row, label] for row, label in zip(rows.tolist(), labels, strict=True)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in [header, *lines]))
    return path


def descendants(pid):
    children = [
        int(child)
        for task in Path(f"/proc/{pid}/task").glob("*/children")
        for child in task.read_text().split()
    ]
    return [*children, *(below for child in children for below in descendants(child))]


def rank_processes(process):
    """The ranks that a launcher of ours has started so far."""
    try:
        return [
            pid
            for pid in [process.pid, *descendants(process.pid)]
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(os.fsencode(sys.executable))
        ]
    except OSError:  # one of them has just ended
        return []


def reader():
    from m3mpi.reading.read import Reader
    from m3mpi.runtime.executor import Executor

    return Reader(Executor(threads=1))


def base_table():
    """Four Gaussian columns, of which two tell the class."""
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    return rows, (rows[:, 0] + rows[:, 1] > 0) * 1


def written(content, name="t.csv"):
    Path(name).write_text(content)
    return name


def answers(*words, **options):
    """The predictions that the command prints."""
    return [row[0] for row in csv.reader(io.StringIO(succeed("predict", *words, **options)))][1:]


IN_PARTS = {"program": [sys.executable, "-m", "tests.small_parts"]}
ON_DISK = IN_PARTS | {"env": {"ROWS_ON_DISK": "1"}}


def mixed_table(rows=1500, seed=0):
    """Three classes that follow from a number, a heavy tail and a word, with gaps in all."""
    import pandas as pd

    random = np.random.default_rng(seed)
    age, income = random.normal(40, 12, rows).round(1), np.exp(random.normal(10, 1.5, rows)).round()
    job = random.choice(["clerk", "smith", "nurse", "pilot"], rows).astype(object)
    level = (age > 42) * 1 + (income > 30_000) + (job == "pilot") + (random.random(rows) < 0.05)
    frame = pd.DataFrame({"age": age, "job": job, "flat": 7.0, "income": income})
    frame["noise"], frame["owner"] = random.normal(size=rows).round(3), random.random(rows) < 0.5
    for column in ("age", "job", "income"):
        frame.loc[random.random(rows) < 0.04, column] = None
    return frame, np.array(["low", "middle", "high"])[np.minimum(level, 2)]
