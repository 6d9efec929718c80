"""File systems, limits and shells as large sites have them."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from m3mpi import limits, star_sum
from m3mpi.checkpoint import lock
from m3mpi.cluster import launcher
from m3mpi.io.files import write_text
from m3mpi.learners.core.grid import alone
from m3mpi.learners.protocol import Needs
from m3mpi.runtime import launch, schedule, timeline
from m3mpi.runtime.team import Team
from tests import support
from tests.support import ROOT, facts, refusal, succeed

GZC = "train", "synthetic:blobs,rows=50", "--learner=gzc"


def test_a_lock_holds_against_a_far_owner_only_while_it_beats(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 1.0)
    folder = Path("n.checkpoint").absolute()
    first, second = lock.Lock(folder), lock.Lock(folder)
    assert first.acquire(folder / "a.run") and not second.acquire(folder / "b.run")
    (folder / "lock").write_text("elsewhere 1 1")
    assert not second.acquire(folder / "b.run")
    first._is_released.set()
    began = time.monotonic()
    assert second.acquire(folder / "b.run") and time.monotonic() - began > 0.5
    first.release()
    assert second.is_held and not first.is_held and (folder / "lock").exists()
    second.release()
    assert not list(folder.glob("lock*"))


def test_a_folder_that_cannot_be_synced_is_written_to(monkeypatch):
    def sync(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").is_dir():
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync)
    write_text(Path("a"), "text")
    assert Path("a").read_text() == "text"


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            "0::/job/step",
            {"job/memory.max": "1000", "job/step/memory.max": "max", "cpu.max": "150000 100000"},
        ),
        (
            "4:memory:/job/step\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "cpu,cpuacct/cpu.cfs_quota_us": "3",
                "cpu,cpuacct/cpu.cfs_period_us": "2",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_control_groups_limit_may_sit_on_any_ancestor(membership, files, monkeypatch):
    for name, content in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.setattr(limits, "CGROUPS", Path())
    monkeypatch.setattr(limits, "MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(launch, "cpu_quota", limits.cpu_quota.__wrapped__)
    assert limits.memory_limits()["a control group"] == 1000
    assert launch.threads_for(set(range(64)), [set(range(64))]) == 1


def test_a_refusal_for_memory_says_who_set_the_limit():
    message = refusal(*GZC, env={"SLURM_MEM_PER_NODE": "100"})
    assert "Slurm allows 100 MB" in message and "memory_mb is" not in message


@pytest.mark.parametrize("value, ranks", [("2m", None), ("0", 2)])
def test_a_bad_host_timeout_is_refused(value, ranks):
    message = refusal("doctor", ranks=ranks, env={"M3MPI_HOST_TIMEOUT": value})
    assert "M3MPI_HOST_TIMEOUT" in message and repr(value) in message


def test_ulimit_binds_each_rank_and_not_the_node():
    limited = {"program": ["sh", "-c", 'ulimit -v 3000000 && exec "$@"', "sh", *support.M3MPI]}
    assert facts("plan", *GZC[1:], "--ranks-per-node=32", **limited)["fits"]


def test_the_shell_of_salloc_gives_a_plain_command_its_cores(monkeypatch):
    for name, value in {"JOB_ID": "1", "CPUS_PER_TASK": "1", "CPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(launch, "cpu_quota", lambda: 64)
    assert launch.threads_for(set(range(8)), [set(range(8))]) == 4


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_the_launcher_is_the_librarys_and_binds_all_of_a_tasks_cores(mpi):
    words, environment = support.launcher(1, mpi)
    command = facts("launcher", "--ranks=1", env=environment | {"SLURM_CPUS_PER_TASK": "2"})[
        "command"
    ]
    assert os.path.samefile(command[0], words[0])
    ask = "import os; print(len(os.sched_getaffinity(0)))"
    assert succeed("-c", ask, program=[*command, sys.executable], env=environment) == "2\n"


def test_crays_missing_module_is_named_with_the_loaders_error(monkeypatch):
    cray = {"CRAY_MPICH_VERSION": "8.1", "MPI4PY_LIBMPI": "/opt/cray/libmpi.so.12"}
    message = refusal("launcher", "--ranks=2", env=cray)
    assert "cray-mpich-abi" in message and "/opt/cray/libmpi.so.12" in message
    monkeypatch.setattr(launch, "library", lambda _: "MPICH")
    monkeypatch.setattr(launch, "is_cray", lambda: True)
    monkeypatch.setattr(launcher.shutil, "which", lambda name: name)
    assert launcher.command(2)[0] == "srun" and "--mpi" not in " ".join(launcher.command(2))


def test_a_damaged_or_full_kernel_cache_costs_only_time():
    draw = "from m3mpi.learners.core.system import draw; print(draw(1, 2))"
    python = {"program": [sys.executable, "-c"], "env": {"NUMBA_CACHE_DIR": "cache"}}
    expected, (kernel,) = succeed(draw, **python), Path("cache").glob("**/*.nbc")
    kernel.write_bytes(damaged := kernel.read_bytes()[:-99])
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); "
    assert succeed(full + draw, **python) == expected and kernel.read_bytes() == damaged
    assert succeed(draw, **python) == expected and kernel.read_bytes() != damaged


def test_a_plug_in_beside_the_job_loads_on_every_rank():
    Path("job").mkdir()
    Path("job/mine.py").write_text((ROOT / "docs/centroid.py").read_text())
    Path("job/j.yaml").write_text("data: {train: 'sklearn:wine'}\nlearner: mine:Centroid")
    assert facts("train", "job/j.yaml", ranks=2, program=launcher.M3MPI)["modules"] == 3


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "f4", "f8"])
def test_the_grid_sums_rightly_or_refuses(dtype):
    def work(grid):
        star_sum(grid, values := np.arange(6, dtype=dtype).reshape(2, 3) + grid.rank)
        return values.ravel().tolist()

    assert Team(None, threads=2).run(work, print) == [1, 3, 5, 7, 9, 11]
    for wrong in (np.ones(4, np.int16), np.ones(4)[::2]):
        with pytest.raises(TypeError, match="contiguous"):
            star_sum(alone(), wrong)


def test_a_failure_while_serving_a_team_is_reported():
    from m3mpi.learners.core.grid import keep

    with pytest.raises(ZeroDivisionError):
        Team(None, threads=2).run(lambda grid: keep(grid, np.ones(1, np.int64)), lambda _: 1 / 0)


def test_a_team_stays_within_its_node_when_sums_are_dear():
    needs = Needs(np.array([8.0]), 1, 1, np.array([8]), sums=np.array([1000]))
    assert schedule.within_nodes(needs, [8], 4, latency=1e-5) == [8]
    assert schedule.within_nodes(needs, [8], 4, latency=1e-2) == [4]


@pytest.mark.parametrize("lag", [0, 0.004, 0.5])
def test_the_time_of_a_sum_is_the_links_delay_whichever_node_comes_first(lag, monkeypatch):
    delay, clocks = 0.01, [lag, 0.0]

    def exchange(*_):
        """Each of two nodes sends its term, and goes on once it has the other's."""
        clocks[:] = max(clocks[0], clocks[1] + delay), max(clocks[1], clocks[0] + delay)

    monkeypatch.setattr(timeline, "time", SimpleNamespace(perf_counter=lambda: clocks[0]))
    assert timeline.sum_seconds(SimpleNamespace(Allreduce=exchange)) == pytest.approx(delay)


WINDOW = """
import shutil
from mpi4py import MPI
from m3mpi.runtime.executor import Executor

executor = Executor(MPI.COMM_WORLD)

def nearly_fill():
    executor.allocate(int(0.98 * shutil.disk_usage("/dev/shm").free))
    executor.resident.rows[:] = 1
    executor.combine()
    print("held")

executor.lead(nearly_fill)
"""


def test_rows_that_nearly_fill_the_shared_memory_are_copied():
    mount = 'mount -t tmpfs -o size=300m shm /dev/shm && exec "$@"'
    small = ["unshare", "--mount", "sh", "-c", mount]
    if subprocess.run([*small, "sh", "true"], check=False).returncode:
        support.unavailable("a small /dev/shm needs a mount namespace")
    words, environment = support.launcher(2, "openmpi")
    program = [*small, "sh", *words, sys.executable, "-c"]
    assert succeed(WINDOW, program=program, env=environment) == "held\n"


@pytest.mark.parametrize("words", [[*GZC, "--json"], ["init"], ["--help"]], ids=lambda w: w[0])
def test_a_full_standard_output_gets_a_message(words):
    full = ["sh", "-c", '"$@" > /dev/full', "sh", *support.M3MPI]
    assert "standard output: No space left" in refusal(*words, program=full)


def test_the_doctor_alone_and_under_a_launcher():
    assert "MPICH" in succeed("doctor") and not facts("doctor")["latency_seconds"]
    site = facts("doctor", "-o", "absent", ranks=2)
    assert site["nodes"][0]["ranks"] == 2 and site["cache"]["shared"] and site["latency_seconds"]
    assert any("not writable" in one["problem"] and one["cure"] for one in site["problems"])
