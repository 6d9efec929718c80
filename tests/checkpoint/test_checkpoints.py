import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from m3mpi import InputError, load
from m3mpi.checkpoint.journal import Entry, Journal
from m3mpi.runtime.executor import Executor
from m3mpi.runtime.workers import Tag, Worker
from tests import campaign
from tests.campaign import JOBS, OFTEN, wait_for
from tests.support import (
    blobs,
    facts,
    finish,
    rank_processes,
    refusal,
    run,
    start,
    succeed,
    unavailable,
    write_csv,
)

SLOW = [
    "train",
    "synthetic:blobs,rows=200,classes=12",
    "--learner=tests.plugins:Slow",
    "-o",
    "n.h5",
]


def journals():
    """Those that hold two records or more."""
    return [path for path in Path().glob("n.h5.checkpoint/*.modules") if path.stat().st_size > 150]


def interrupted(number=signal.SIGUSR1, ranks=None):
    Path("slow").touch()
    process = start(*SLOW, ranks=ranks)
    wait_for(journals, process)
    os.kill(process.pid if number == signal.SIGUSR1 else rank_processes(process)[-1], number)
    done = finish(process)
    Path("slow").unlink()
    return done


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_work_and_says_how_to_resume(number, ranks):
    done = interrupted(number, ranks)
    assert done.returncode == 75 and "run the same command again" in done.stderr
    resumed = facts(*SLOW, ranks=3)
    assert resumed["reused"] > 0 and resumed["trained"] + resumed["reused"] == 66
    assert os.listdir() == ["n.h5"] and resumed["digest"] == facts(*SLOW)["digest"]


def test_a_signal_to_one_rank_is_heard_between_quick_modules():
    job = ["train", "synthetic:blobs,rows=600,classes=30", "--learner=tests.plugins:Signalling"]
    assert run(*job, "-o", "n.h5", ranks=2).returncode == 75


def test_a_wait_for_results_ends_though_a_signal_handler_outlasts_it():
    worker = Worker(Executor(), None, None, None, 1)
    rescue = threading.Timer(20, worker.posts.put, [(Tag.RESULT, "it hung")])
    before = signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.2))
    rescue.start()
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    post = worker.next_post(0.2)
    rescue.cancel()
    signal.signal(signal.SIGALRM, before)
    assert post is None


@pytest.mark.parametrize("name", ["one svm", "linear svm", "perceptron", "aq", "id3"])
@pytest.mark.slow
def test_a_long_module_resumes_from_its_middle_on_another_grid(name):
    job = ["train", *JOBS[name], *OFTEN, "-o", "n.h5"]
    digest = campaign.unbroken(name)[0]
    stopped = run(*job, "--set=grid=2", ranks=2, program=[sys.executable, "-m", "tests.midway"])
    assert stopped.returncode == 75, stopped.stderr
    assert "resuming 1 unfinished" in run(*job).stderr and load("n.h5").digest_ == digest


def test_torn_and_damaged_records_are_redone():
    interrupted()
    records = sum(path.read_bytes().count(b"m3record") for path in Path().glob("*/*.modules"))
    journal = journals()[0]
    content = bytearray(journal.read_bytes())
    content[75] ^= 1
    journal.write_bytes(content[:-3])
    resumed = facts(*SLOW)
    assert resumed["reused"] == records - 2 and resumed["digest"] == facts(*SLOW)["digest"]


def test_another_jobs_checkpoint_is_neither_used_nor_destroyed():
    interrupted()
    other = run(*SLOW, "--set=seed=1")
    assert "0 reused" in other.stdout and "other data or options" in other.stderr
    assert facts(*SLOW)["reused"] > 0


def test_a_second_run_on_one_output_is_refused_and_progress_shows():
    Path("slow").touch()
    first = start(*SLOW, ranks=2)
    wait_for(journals, first)
    assert "another run is writing" in refusal(*SLOW)
    assert any("of the work, after" in line and "left" in line for line in first.stderr)
    Path("slow").unlink()
    assert finish(first).returncode == 0


@pytest.mark.parametrize("seed", range(len(JOBS)))
@pytest.mark.slow
def test_a_few_runs_of_the_fault_campaign(seed, tmp_path):
    assert campaign.kill_and_resume(seed, tmp_path)


@pytest.mark.slow
def test_a_full_disk_at_each_kind_of_write(tmp_path):
    if subprocess.run([*campaign.FULL_DISK[:3], "true"], check=False).returncode:
        unavailable("a small disk needs a mount namespace")
    assert succeed(tmp_path, program=campaign.FULL_DISK).count("nothing lost") == 4


def test_modules_partly_spooled_and_partly_held_are_never_assembled():
    journal = Journal(2)
    journal.add(Entry(np.array([[0], [1], [1], [1], [0]]), None, "some.modules"))
    journal.add(Entry(np.array([[1], [1], [1], [1], [0]]), np.zeros(1, np.uint32)))
    with pytest.raises(InputError, match="another run"):
        journal.modules()


@pytest.mark.parametrize(
    "function, is_trained",
    [
        ("m3mpi.reading.read.profile_of", False),
        ("m3mpi.encoding.store._encoded", False),
        ("m3mpi.runtime.workers.Worker.start_thread", False),
        ("m3mpi.model.file.write_leaf", True),
        ("m3mpi.model.answers.classify", True),
    ],
)
def test_a_signal_to_one_rank_in_any_phase_stops_the_job_with_its_work_saved(function, is_trained):
    rows, labels = blobs(600, 300, 60)
    job = ["train", write_csv("t.csv", rows.round(1), labels), "--learner=mlp", "--test=t.csv"]
    program = [sys.executable, "-m", "tests.signalled"]
    stopped = run(*job, ranks=2, program=program, env={"SIGNAL_IN": function})
    assert stopped.returncode == 75, stopped.stderr
    assert (facts(*job)["trained"] == 0) == is_trained


def test_a_signal_to_an_idle_rank_or_to_a_member_of_a_team_is_heard():
    for grid in (2, "auto"):
        job = ["train", "synthetic:blobs,rows=200", "--learner=tests.plugins:Waiting"]
        process = start(*job, f"--set=grid={grid}", ranks=2)
        wait_for(Path("waiting").exists, process)
        os.kill(max(rank_processes(process)), signal.SIGTERM)
        assert finish(process, 30).returncode == 75
        Path("waiting").unlink()
