import json
import shlex
import sys
from pathlib import Path

import pytest

from m3mpi import load
from m3mpi.cluster import batch
from tests.cluster import pretend as cluster
from tests.support import M3MPI, blobs, facts, launcher, refusal, succeed, write_csv

SLOW = ["synthetic:blobs,rows=200,classes=40", "--learner=tests.plugins:Slow"]
TWO_NODES = ["--nodes=2", "--tasks-per-node=1"]


@pytest.fixture(scope="module")
def slurm():
    with cluster.running() as running:
        yield running


def on(slurm, env=None):
    return {"program": slurm.inside(*M3MPI), "env": slurm.env | (env or {})}


def logs():
    return "".join(path.read_text() for path in Path().glob("**/*.out"))


@pytest.mark.slow
def test_a_job_is_warned_checkpoints_is_requeued_and_matches_the_unbroken_digest(slurm):
    expected = facts("train", *SLOW, "-o", "unbroken.h5")["digest"]
    Path("slow").touch()
    succeed("submit", *SLOW, *TWO_NODES, "--time=1", "-o", "n.h5", **on(slurm))
    slurm.drain()
    assert "on 2 ranks" in logs() and "requeueing" in logs() and "already done" in logs(), logs()
    assert load("n.h5", "tests.plugins:Slow").digest_ == expected


@pytest.mark.slow
def test_a_preempted_job_resumes_and_a_cancelled_one_ends(slurm):
    Path("slow").touch()
    words = "submit", *SLOW, "--partition=all", "--time=UNLIMITED", "-o", "n.h5"
    job = facts(*words, **on(slurm, {"SBATCH_PARTITION": "urgent", "SBATCH_TIMELIMIT": "5"}))[
        "job_id"
    ]
    cluster.until(lambda: any(Path().glob("*/*.modules")), logs())
    assert {"Partition=all", "TimeLimit=UNLIMITED"} <= set(
        slurm.ask("scontrol", "show", "job", job).split()
    )
    slurm.ask("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    cluster.until(lambda: "already done" in logs(), logs())
    slurm.ask("scancel", job)
    slurm.drain()
    assert logs().count("requeueing") == 1 and "CANCELLED" in slurm.ask(
        "scontrol", "show", "job", job
    )
    Path("slow").unlink()
    assert facts("train", *SLOW, "-o", "n.h5")["reused"] > 0


@pytest.mark.slow
def test_a_plain_command_in_a_shell_of_srun_runs_alone(slurm):
    command = shlex.join([*M3MPI, "train", "sklearn:iris", "--learner=gzc", "--json"])
    shell = shlex.join(
        ["srun", "-n2", "--mpi=pmi2", "--pty", "sh", "-c", f"[ ! -t 0 ] || {command} > said; true"]
    )
    slurm.ask(sys.executable, "-c", f"import pty; pty.spawn(['sh', '-c', {shell!r}])")
    assert json.loads(Path("said").read_text())["ranks"] == 1


@pytest.mark.slow
def test_requeues_are_bounded(slurm):
    Path("slow").touch()
    job = facts("submit", *SLOW, "--requeues=0", "-o", "n.h5", **on(slurm))["job_id"]
    cluster.until(lambda: any(Path().glob("*/*.modules")), logs())
    slurm.ask("scancel", "--batch", "--signal=USR1", job)
    slurm.drain()
    assert "no requeues are left" in logs() and "ExitCode=75:" in slurm.ask(
        "scontrol", "show", "job", job
    )


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
@pytest.mark.slow
def test_awkward_names_stay_text(slurm, mpi):
    name = "a b'c\"$(touch hacked)`touch hacked`\n#SBATCH --hold"
    data, note = write_csv(f"{name}.csv", *blobs()), 'say "hi" \\ $HOME #1'
    words = [data, *TWO_NODES, f"--sbatch=--comment={note}", "-o", f"{name}.h5"]
    job = facts("submit", *words, **on(slurm, launcher(1, mpi)[1]))["job_id"]
    slurm.drain()
    assert load(f"{name}.h5").score(*blobs()) > 0.9, logs()
    assert not Path("hacked").exists() and f"Comment={note}" in slurm.ask(
        "scontrol", "show", "job", job
    )


@pytest.mark.slow
def test_the_script_from_init_works_by_hand(slurm, monkeypatch):
    succeed("init")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    slurm.ask("sbatch", "train.sbatch", "digits.yaml")
    slurm.drain()
    assert "on 2 ranks" in logs() and "test error" in logs(), logs()


@pytest.mark.slow
def test_lone_copies_under_srun_are_refused(slurm):
    words = {"program": slurm.inside("srun", "-n2", "--mpi=none", *M3MPI), "env": slurm.env}
    assert "--mpi=pmi2" in refusal("train", "sklearn:iris", **words)


@pytest.mark.slow
def test_a_study_goes_through_the_queue_and_a_rerun_submits_only_what_is_missing(slurm):
    study = [
        "scale",
        "synthetic:blobs,classes=5",
        "--ranks=1,2",
        "--repeats=1",
        "--slurm",
        "-o",
        "study",
    ]
    assert facts(*study, "--time=30", "--dry-run", **on(slurm))["core_hours"] == 1.5
    assert len(facts(*study, "--tasks-per-node=1", **on(slurm))["job_ids"]) == 3
    slurm.drain()
    assert Path("study/report.html").exists(), logs()
    assert [p["ranks"] for p in json.loads(Path("study/scaling.json").read_text())["points"]] == [
        1,
        2,
    ]
    Path("study/runs/ranks-2-run-0.json").unlink()
    assert facts(*study, "--dry-run", **on(slurm))["sizes"] == [2]


def test_submit_finds_mistakes_before_the_queue():
    assert "no column 'knid'" in refusal("submit", write_csv("t.csv", *blobs()), "--label=knid")
    assert "line break" in refusal("submit", "t.csv", "--account=a\nb", "--dry-run")
    script = succeed("submit", "t.csv", "--nodes=3", "--qos=long", "--module=mpi/5", "--dry-run")
    assert {"#SBATCH --nodes=3", "#SBATCH --qos=long", "module load mpi/5 || exit"} <= set(
        script.splitlines()
    )
    assert script.count("--nodes") == 1


def test_times_are_read_as_slurm_reads_them():
    spelt = {"90": 5400, "1:30": 90, "2:00:01": 7201, "1-2": 93_600, "1-0:30": 88_200}
    assert {text: batch.seconds_of(text) for text in spelt} == spelt
