"""Faults on pretend hosts: `python -m tests.cluster.faults --runs 200`.

Each seeded run trains over a slow, lossy link, meets one fault, and resumes on other ranks.
"""

import argparse
import collections
import contextlib
import functools
import os
import random
import signal
import tempfile
import time
from pathlib import Path

from tests.cluster import hosts
from tests.support import facts, finish, start, until

JOB = ["train", "synthetic:blobs,rows=200,classes=40", "--learner=tests.plugins:Slow"]
FAULTS = ("a killed rank", "a cut link", "a lost host", "preemption")
LIBRARIES = ("mpich", "openmpi")
HOST_TIMEOUT, MOST_SECONDS = 2, 20


@functools.cache
def unbroken():
    with tempfile.TemporaryDirectory() as folder:
        return facts(*JOB, "-o", Path(folder, "n.h5"))["digest"]


def meet(fault, mpi, seed=0):
    """In the current folder. Returns the seconds until the last rank ended, and what was said."""
    chance, digest = random.Random(seed), unbroken()
    with hosts.running() as cluster:
        cluster.link(delay=chance.choice([0.0001, 0.001, 0.01]), loss=0.002)
        Path("slow").touch()
        process = start(*JOB, "-o", "n.h5", **cluster.launch(mpi, timeout=HOST_TIMEOUT))
        until(lambda: len(list(Path().glob("*/*.modules"))) == 2 or process.poll() is not None)
        time.sleep(0.2 + chance.random())
        assert process.poll() is None, finish(process).stderr

        def ranks():
            return [pid for name in cluster.names for pid in cluster.ranks_on(name)]

        began = time.monotonic()
        if fault in ("a cut link", "a lost host"):
            cluster.link(cut=["host2"])
        if fault == "a lost host":
            cluster.crash("host2")
        elif fault == "a killed rank":
            os.kill(chance.choice(ranks()), signal.SIGKILL)
        elif fault == "preemption":
            for pid in ranks():
                os.kill(pid, signal.SIGTERM)
        until(lambda: not ranks() or time.monotonic() - began > MOST_SECONDS)
        seconds = time.monotonic() - began
        assert not ranks(), f"ranks outlived {fault}"
        cluster.link(cut=[])
        if fault == "a lost host":
            # A launcher may wait for the host's daemon. At a site the workload manager ends it.
            cluster.crash("host1")
        done = finish(process, MOST_SECONDS)
        assert done.returncode and "Traceback" not in done.stderr, done.stderr
        Path("slow").unlink()
        way = cluster.launch(chance.choice(LIBRARIES), each=chance.choice([1, 2]), timeout=60)
        resumed = facts(*JOB, "-o", "n.h5", **way)
    assert resumed["digest"] == digest and resumed["reused"] > 0
    return seconds, done.stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments, tally, longest = parser.parse_args(), collections.Counter(), 0.0
    for seed in range(arguments.first, arguments.first + arguments.runs):
        case = FAULTS[seed % len(FAULTS)], LIBRARIES[seed // len(FAULTS) % len(LIBRARIES)]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            longest = max(longest, meet(*case, seed)[0])
        tally[" under ".join(case)] += 1
        print(f"{tally.total()} right, ended within {longest:.1f} s: {dict(tally)}", flush=True)


if __name__ == "__main__":
    main()
