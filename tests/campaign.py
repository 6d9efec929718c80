"""The fault campaign: `python -m tests.campaign --runs 200`.

Each seeded run kills a random rank at a random moment, then resumes on another count of ranks.
Then a small disk, in a private mount namespace, fills up at each kind of write.
"""

import argparse
import collections
import contextlib
import functools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from m3mpi.io.synthetic import generate, spec_of
from m3mpi.model import file as network_file
from tests.support import ON_DISK, ROOT, facts, finish, rank_processes, run, settings, start, until

PLAIN_SVM = ["--set=learner.C=10", "--set=learner.gamma=scale", "--set=decompose.method=random"]
JOBS = {
    "svm modules": [
        "synthetic:blobs,rows=16000,classes=8",
        *PLAIN_SVM,
        "--set=decompose.subset_size=400",
    ],
    "one svm": ["synthetic:blobs,rows=25000,spread=1.3", *PLAIN_SVM],
    "svm by default": ["synthetic:blobs,rows=40000,spread=1.3"],
    "linear svm": ["synthetic:blobs,rows=200000,spread=3", "--set=learner={kernel: linear, C: 1}"],
    "mlp": [
        "synthetic:blobs,rows=6000,columns=200,classes=6",
        "--learner=mlp",
        "--set=decompose={method: random, subset_size: 50}",
    ],
    "perceptron": [
        "synthetic:bits,rows=12000,columns=4000,noise=0.1",
        "--learner=perceptron",
        "--set=learner.epochs=300",
    ],
    "aq": ["synthetic:rules,rows=60000,noise=0.02", "--learner=aq"],
    "id3": ["synthetic:rules,rows=400000,noise=0.1", "--learner=id3"],
    "gzc": ["synthetic:blobs,rows=60000,columns=100,classes=5", "--learner=gzc"],
}
OFTEN = settings(checkpoint__every_seconds=0.03)
FULL_DISK = [
    "unshare",
    "--map-root-user",
    "--mount",
    sys.executable,
    "-m",
    "tests.campaign",
    "--disk",
]


SHARDED = "mlp"  # This job reads many Parquet files, and keeps its rows on disk.


def job_of(name):
    """The job's words, and how to start it."""
    if name != SHARDED:
        return JOBS[name], {}
    return [_shards().name, *JOBS[name][1:]], ON_DISK


@functools.cache
def _shards():
    folder, (rows, labels) = tempfile.TemporaryDirectory(), generate(spec_of(JOBS[SHARDED][0]))
    for first in range(0, len(rows), 200):
        frame = pd.DataFrame(rows[first : first + 200]).add_prefix("c")
        frame.assign(y=labels[first : first + 200]).to_parquet(f"{folder.name}/{first:05}.parquet")
    return folder


@functools.cache
def unbroken(name):
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):  # the first may compile
            found = facts("train", *job_of(name)[0], "-o", "n.h5", cwd=folder)
    return found["digest"], found["seconds"]["train"]


def wait_for(condition, process):
    until(lambda: process.poll() is not None or condition())


def kill_and_resume(seed, folder):
    """Returns what the kill met, for the tally."""
    chance, name = random.Random(seed), list(JOBS)[seed % len(JOBS)]
    (digest, seconds), output = unbroken(name), Path(folder, "n.h5")
    first, second = chance.sample([1, 2, 3], 2)
    words, way = job_of(name)
    job = ["train", *words, *OFTEN, "-o", output]
    process = start(*job, f"--set=grid={chance.choice(['auto', 1, 2])}", ranks=first, **way)
    moment = chance.choice(
        ["reading", "training", "training", "write", *["encoding"] * 2 * bool(way)]
    )
    pattern, delay = {
        "reading": ("lock*", 0.4),
        "encoding": ("*.rows", 0.02),
        "training": ("*.[mp][or]*s", 0.7 * seconds),
        "write": (".n.h5.*.part", 0.01),
    }[moment]
    wait_for(lambda: any(Path(folder).glob(f"*.checkpoint/{pattern}")), process)
    time.sleep(chance.random() * delay)
    with contextlib.suppress(IndexError, ProcessLookupError):
        os.kill(chance.choice(rank_processes(process)), signal.SIGKILL)
    killed = finish(process).returncode != 0
    assert not output.exists() or network_file.load(output).digest == digest, (
        f"run {seed} left a bad file"
    )
    resumed = run(*job, ranks=second, **way)
    assert resumed.returncode == 0, resumed.stderr
    assert network_file.load(output).digest == digest, f"run {seed} resumed to another digest"
    assert [path.name for path in Path(folder).iterdir()] == ["n.h5"]
    reused = "already" in resumed.stderr or "resuming" in resumed.stderr
    return (
        f"killed in {moment}, {'work kept' if reused else 'nothing saved yet'}"
        if killed
        else "ended before the kill"
    )


def fill_disk(folder):
    """Needs a mount namespace of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    os.chdir(folder)
    modules = JOBS["svm modules"]
    facts("train", *modules, "-o", "earlier.h5")
    size = Path("earlier.h5").stat().st_size
    cases = {
        "journal": ("svm modules", ["train", *modules], size // 4, "checkpoint"),
        "network": ("svm modules", ["train", *modules], size, "out: No space"),
        "progress": ("one svm", ["train", *JOBS["one svm"], *OFTEN], 8192, ".progress"),
        "predictions": (
            None,
            ["predict", "earlier.h5", modules[0], "--scores"],
            8192,
            "out: No space",
        ),
    }
    for kind, (name, words, room, cause) in cases.items():
        shutil.copy("earlier.h5", "out") if name else Path("out").write_text("earlier")
        before = Path("out").read_bytes()
        Path("ballast").write_bytes(bytes(shutil.disk_usage(".").free - room))
        done = run(*words, "-o", "out", ranks=2)
        assert done.returncode == 2 and cause in done.stderr and "No space" in done.stderr, (
            kind,
            done.stderr,
        )
        assert "Traceback" not in done.stderr and Path("out").read_bytes() == before
        Path("ballast").unlink()
        found = facts(*words, "-o", "out")
        assert not name or found["digest"] == unbroken(name)[0]
        assert kind != "network" or found["trained"] == 0
        print(f"a full disk at the {kind}: one message, nothing lost", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--disk", help=argparse.SUPPRESS)
    arguments, tally = parser.parse_args(), collections.Counter()
    if arguments.disk:
        fill_disk(arguments.disk)
        return
    for seed in range(arguments.runs):
        with tempfile.TemporaryDirectory() as folder:
            tally[kill_and_resume(seed, folder)] += 1
        print(f"{seed + 1} runs right: {dict(sorted(tally.items()))}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*FULL_DISK, folder], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
