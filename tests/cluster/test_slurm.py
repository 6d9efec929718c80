import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from m3mpi import load
from m3mpi.cluster import batch
from tests.cluster import pretend as cluster
from tests.support import M3MPI, blobs, facts, launcher, refusal, run, succeed, write_csv

SLOW = ["synthetic:blobs,rows=200,classes=40", "--learner=tests.plugins:Slow"]
QUICK = ["synthetic:blobs,rows=50", "--learner=gzc", "-o", "n.h5"]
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
def test_a_job_is_warned_is_requeued_and_matches_the_unbroken_digest(slurm):
    expected = facts("train", *SLOW, "-o", "unbroken.h5")["digest"]
    Path("slow").touch()
    succeed("submit", *SLOW, *TWO_NODES, "--time=1", "-o", "n.h5", **on(slurm))
    slurm.drain()
    assert "on 2 ranks" in logs() and "requeueing" in logs(), logs()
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


@pytest.mark.parametrize(
    "before, ranks",
    [("", 1), ("[ ! -t 0 ] || ", 1), ("[ ! -t 0 ] || srun --overlap --mpi=pmi2 sh wrapper ", 2)],
    ids=["on every task", "typed", "launched from it"],
)
@pytest.mark.slow
def test_a_plain_command_in_a_shell_of_srun_runs_as_one_process(slurm, before, ranks):
    Path("wrapper").write_text('"$@" 2>/dev/null; true')
    command = f"{before}{shlex.join(M3MPI)} doctor --json >> said 2>&1; true"
    shell = shlex.join(["srun", "-n2", "--mpi=pmi2", "--pty", "sh", "-c", command])
    slurm.ask(sys.executable, "-c", f"import pty; pty.spawn(['sh', '-c', {shell!r}])")
    assert json.loads(Path("said").read_text())["ranks"] == ranks


@pytest.mark.slow
def test_ranks_get_the_scripts_environment_under_export_none(slurm):
    script = facts("submit", *QUICK, "--launcher=srun sh -c env", "--dry-run")["script"]
    Path("job").write_text(script.replace("\nm3mpi=", "\nexport LOADED=by-a-module\nm3mpi="))
    slurm.ask("sbatch", "--wait", "--export=NONE", "job")
    assert logs().count("LOADED=by-a-module") == 2


@pytest.mark.parametrize("way", ["submit", "sbatch", "study"])
@pytest.mark.slow
def test_a_job_submitted_from_a_rank_of_another_runs_like_any_other(slurm, way):
    Path("job").write_text(facts("submit", *QUICK, *TWO_NODES, "--dry-run")["script"])
    study = ["scale", *QUICK[:2], "--ranks=2", "--repeats=1", "--slurm", "-o", "study"]
    inner = {
        "submit": [*M3MPI, "submit", *QUICK, *TWO_NODES],
        "sbatch": ["sbatch", "job"],
        "study": [*M3MPI, *study],
    }[way]
    rank = shlex.join(["srun", "--mpi=pmi2", *inner])
    outer = "sbatch", "--array=7", "--mem-per-cpu=150", "--cpus-per-task=2", "--ntasks=1"
    open_mpi = launcher(1, "openmpi")[1]["MPI4PY_LIBMPI"]  # whose launch sets no PMI_SIZE
    slurm.ask("env", f"MPI4PY_LIBMPI={open_mpi}", *outer, "--wrap", rank)
    slurm.drain()
    made = "study/report.html" if way == "study" else "n.h5"
    assert Path(made).exists() and "2 ranks" in logs(), logs()


@pytest.mark.slow
def test_srun_knows_best_how_many_ranks_it_started(slurm):
    stale = slurm.env | {"PMI_SIZE": "1"}
    words = {"program": slurm.inside("srun", "-n2", "--mpi=none", *M3MPI), "env": stale}
    assert "2 ranks were launched" in refusal("doctor", **words)


@pytest.mark.slow
def test_each_task_of_an_array_requeues_only_itself(slurm):
    # The last task has the array's id. It stops once, while the first waits for its return.
    Path("task").write_text(
        "echo $SLURM_ARRAY_TASK_ID >> started\n"
        '[ $SLURM_ARRAY_TASK_ID = 1 ] || [ -n "$SLURM_RESTART_COUNT" ] || exit 75\n'
        "until [ $(grep -c 2 started) = 2 ]; do sleep 0.1; done"
    )
    job = facts("submit", *QUICK, "--launcher=sh task", "--sbatch=--array=1-2", **on(slurm))
    cluster.until(lambda: "requeueing" in logs(), logs())
    slurm.drain()
    assert f"job {job['job_id']}_2" in logs()
    assert sorted(Path("started").read_text().split()) == ["1", "2", "2"]


@pytest.mark.slow
def test_all_ranks_start_where_slurm_leaves_their_count_unset(slurm):
    script = facts("submit", *QUICK, "--nodes=2", "--dry-run")["script"]
    Path("job").write_text(
        script.replace("\nwarned=", "\nunset SLURM_NTASKS SLURM_NPROCS\nwarned=")
    )
    slurm.ask("sbatch", "--wait", "job")
    assert "on 4 ranks" in logs(), logs()


@pytest.mark.parametrize("memory_mb, granted", [(900, "900M"), (90_000, "0")])
@pytest.mark.slow
def test_a_job_gets_its_memory_or_else_all_that_a_node_has(slurm, memory_mb, granted):
    job = facts("submit", *QUICK, f"--set=memory_mb={memory_mb}", **on(slurm))["job_id"]
    slurm.drain()
    assert f"MinMemoryNode={granted} " in slurm.ask("scontrol", "show", "job", job)
    assert Path("n.h5").exists(), logs()


@pytest.mark.slow
def test_options_that_leave_no_job_id_get_a_message(slurm):
    assert "to start at" in refusal("submit", *QUICK, "--sbatch=--test-only", **on(slurm))
    assert "--quiet" in refusal("submit", *QUICK, "--sbatch=--quiet", **on(slurm))
    assert not slurm.ask("squeue", "--noheader")


@pytest.mark.slow
def test_a_study_submits_nothing_twice_whatever_squeue_says(slurm):
    study = "scale", *QUICK[:2], "--ranks=1,2", "--slurm", "--sbatch=--hold", "-o", "study"
    ids = facts(*study, **on(slurm))["job_ids"]
    filtered = {"SQUEUE_STATES": "RUNNING", "SQUEUE_PARTITION": "urgent"}
    assert facts(*study, **on(slurm, filtered))["job_ids"] == ids[-1:]
    Path("squeue").write_text("#!/bin/sh\necho Socket timed out >&2; exit 1")
    Path("squeue").chmod(0o700)
    failing = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    assert "Socket timed out" in refusal(*study, **on(slurm, failing))
    assert sorted(slurm.ask("squeue", "--noheader", "--format=%i").split()) == sorted(ids)
    slurm.ask("scancel", *ids)


@pytest.mark.slow
def test_a_warning_that_comes_before_the_ranks_start_is_not_lost(slurm):
    script = facts("submit", *QUICK, "--launcher=true", "--requeues=0", "--dry-run")
    Path("job").write_text(script["script"].replace("\nm3mpi=", "\nkill -USR1 $$\nm3mpi="))
    slurm.ask("sbatch", "--wait", "job")
    assert "no requeues are left" in logs()


@pytest.mark.parametrize(
    "command, words",
    [("tune", ["--try=decompose.subsets=1", "-o", "out.yaml"]), ("validate", ["-o", "out.csv"])],
)
@pytest.mark.slow
def test_tune_and_validate_are_requeued_as_train_is(slurm, command, words):
    words = ["synthetic:blobs,rows=200,classes=12", SLOW[1], "--folds=2", *words]
    succeed(command, *words)
    expected = Path(words[-1]).read_text()
    Path(words[-1]).unlink()
    Path("slow").touch()
    job = facts("submit", f"--command={command}", *words, **on(slurm))["job_id"]
    cluster.until(lambda: any(Path().glob("*/*.modules")), logs())
    slurm.ask("scancel", "--batch", "--signal=USR1", job)
    cluster.until(lambda: "requeueing" in logs(), logs())
    slurm.drain()
    assert "to resume" in logs() and Path(words[-1]).read_text() == expected, logs()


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
    suggested = succeed("init").splitlines()[-1].split()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    slurm.ask(*suggested)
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
    assert "of the 2000 ranks busy" in run("submit", "t.csv", "--nodes=1000", "--dry-run").stderr


def directives(script):
    return {line.split()[1] for line in script.splitlines() if line.startswith("#SBATCH")}


def test_scripts_ask_for_memory_and_a_study_for_whole_nodes_unless_the_user_does():
    def asked(*words, **options):
        given = directives(succeed(*words, "--dry-run", **options))
        return {word for word in given if word.startswith(("--mem", "--excl"))}

    (memory,) = asked("submit", *QUICK)
    needed = facts("plan", *QUICK, "--ranks-per-node=2")["memory_bytes"] >> 20
    assert needed < int(memory.removeprefix("--mem=").removesuffix("M")) < 4 * needed
    assert asked("submit", *QUICK, "--sbatch=--mem-per-cpu=1G") == {"--mem-per-cpu=1G"}
    assert not asked("submit", *QUICK, "--sbatch=--mem=")
    assert not asked("submit", *QUICK, env={"SBATCH_MEM_PER_CPU": "1G"})
    study = "scale", *QUICK[:2], "--ranks=2", "--slurm", "-o", "study"
    assert asked(*study) == {"--exclusive", "--mem=0"}
    (memory,) = asked(*study, "--sbatch=--oversubscribe")
    assert memory.startswith("--mem-per-cpu=")


def test_submit_refuses_what_the_submitted_command_would():
    assert "train takes no --folds" in refusal("submit", *QUICK, "--folds=3")
    assert ".yaml" in refusal("submit", *QUICK, "--try=decompose.subsets=1,2")
    assert "--try" in refusal("submit", *QUICK, "--command=tune")
    assert "learner.c" in refusal("submit", "sklearn:iris", "--try=learner.c=1,2", "--dry-run")


def test_times_are_read_as_slurm_reads_them():
    spelt = {"90": 5400, "1:30": 90, "2:00:01": 7201, "1-2": 93_600, "1-0:30": 88_200}
    assert {text: batch.seconds_of(text) for text in spelt} == spelt
