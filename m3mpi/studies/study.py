"""A scaling study as a folder: its design, a job for each size, and every raw run."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Self

import msgspec

from m3mpi.cluster import launcher
from m3mpi.config import jobfile
from m3mpi.config.options import Job
from m3mpi.errors import BAD_INPUT, InputError, RankError, Stopped
from m3mpi.io import synthetic
from m3mpi.io.files import write_text, writing
from m3mpi.io.shards import name_of
from m3mpi.model.registry import learner_class
from m3mpi.reporting import Reporter, duration, plural

# Settings under which each rank is one core, and each run starts afresh and only trains.
_FIXED = {"threads": 1, "checkpoint": False, "probability": False, "data.test": None}


class Study(msgspec.Struct, frozen=True):
    """One job, timed at several sizes, which are counts of ranks."""

    job: dict[str, Any]
    ranks: list[int]
    repeats: int
    weak: bool
    launcher: str | None = None
    submitted: dict[int, str] = {}  # the last Slurm job of each size
    report_job: str | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return msgspec.json.decode((folder / "study.json").read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{folder} holds no readable study: {error}") from None

    def write(self, folder: Path) -> None:
        with writing(folder):
            (folder / "runs").mkdir(parents=True, exist_ok=True)
        write_text(folder / "study.json", json.dumps(msgspec.to_builtins(self), indent=1))

    def continuing(self, folder: Path) -> Self:
        """This study, with the sizes and submissions that the folder has of it already."""
        if not (folder / "study.json").exists():
            if folder.is_dir() and any(folder.glob("report.*")):
                raise InputError(
                    f"{folder} holds a report that is not a study's; choose another folder"
                )
            return self
        before = self.read(folder)
        ranks = sorted({*before.ranks, *self.ranks})
        joined = msgspec.structs.replace(
            self, ranks=ranks, submitted=before.submitted, report_job=before.report_job
        )
        if any(before.job_for(size) != joined.job_for(size) for size in before.ranks):
            raise InputError(f"{folder} holds a study of another job; choose another folder")
        return joined

    def growth(self) -> tuple[str, float]:
        """What a weak study grows, and the power of it with which the work grows."""
        job = jobfile.to_job(self.job)
        if job.decompose.subset_size:
            return "rows", 2
        if job.decompose.method == "cells" or job.decompose.cell_size:
            return "rows", 1
        what, power = learner_class(job.learner_name).growth
        # Only a synthetic source can grow by columns.
        return (what if name_of(job.data.train).startswith("synthetic:") else "rows"), power

    def job_for(self, ranks: int) -> dict[str, Any]:
        settings: dict[str, Any] = dict(_FIXED, output=None)
        if self.weak:
            job: Job = jobfile.to_job(self.job)
            what, power = self.growth()
            if job.learner_name == "svm" and job.decompose == type(job.decompose)():
                settings["decompose.method"] = "random"  # Or only the larger sizes would get cells.
            if name_of(job.data.train).startswith("synthetic:"):
                size = round(
                    getattr(synthetic.spec_of(name_of(job.data.train)), what) * ranks ** (1 / power)
                )
                settings["data.train"] = f"{job.data.train},{what}={size}"
            elif isinstance(job.data.sample, dict):
                raise InputError(
                    "a weak study samples the file itself, so data.sample must be one share"
                )
            else:  # a file cannot grow, so the largest size takes all of it
                settings["data.sample"] = job.data.sample * (ranks / self.ranks[-1]) ** (1 / power)
        return jobfile.overridden(self.job, settings)

    def missing(self, folder: Path, ranks: int) -> list[int]:
        return [n for n in range(self.repeats) if not run_file(folder, ranks, n).exists()]


def run_file(folder: Path, ranks: int, repeat: int) -> Path:
    return folder / "runs" / f"ranks-{ranks}-run-{repeat}.json"


def read_runs(folder: Path) -> list[dict[str, Any]]:
    runs = []
    for path in sorted((folder / "runs").glob("ranks-*-run-*.json")):
        try:
            runs.append(json.loads(path.read_text()))
        except ValueError:
            raise InputError(f"{path} is damaged; remove it, and run the study again") from None
    if not runs:
        raise InputError(f"{folder} has no finished runs yet")
    return runs


def measure(study: Study, folder: Path, sizes: list[int], reporter: Reporter) -> None:
    """A warm-up, then the missing runs in shuffled order, so that drift favours no size."""
    points = [(ranks, repeat) for ranks in sizes for repeat in study.missing(folder, ranks)]
    random.Random(jobfile.to_job(study.job).seed).shuffle(points)
    if points:
        reporter.say("warming up")
        _launch(study, folder, min(points)[0] if study.weak else max(points)[0])
    for number, (ranks, repeat) in enumerate(points, 1):
        run = _launch(study, folder, ranks)
        write_text(run_file(folder, ranks, repeat), json.dumps(run))
        took = duration(run["wall_seconds"])
        reporter.say(f"run {number} of {len(points)}: {plural(ranks, 'rank')} took {took}")


def _launch(study: Study, folder: Path, ranks: int) -> dict[str, Any]:
    job, network, record = (folder / f"ranks-{ranks}.{kind}" for kind in ("yaml", "h5", "json"))
    write_text(job, jobfile.dump(study.job_for(ranks)))
    start = launcher.command(ranks, study.launcher)
    command = [
        *start,
        *launcher.M3MPI,
        "train",
        str(job),
        "-o",
        str(network),
        "--record",
        str(record),
    ]
    as_root = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    pipes: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.PIPE,
    }
    began = time.perf_counter()
    try:
        process = subprocess.Popen(command, env=os.environ | as_root, text=True, **pipes)
    except OSError as error:
        raise InputError(f"cannot start {start[0]}: {error.strerror}") from None
    try:
        said = process.communicate()[1]
    except Stopped:
        process.send_signal(signal.SIGTERM)
        process.wait()
        raise
    wall = time.perf_counter() - began
    if process.returncode:
        failure = InputError if process.returncode == BAD_INPUT else RankError
        raise failure(
            f"the run on {plural(ranks, 'rank')} failed: {said.rpartition('m3mpi: error: ')[2]}"
        )
    run = json.loads(record.read_text())
    record.unlink()
    network.unlink()
    if run["ranks"] != ranks:
        raise InputError(
            f"the launcher started {run['ranks']} ranks, not {ranks}; put {{ranks}} in --launcher"
        )
    return dict(run, wall_seconds=wall, launcher=[Path(start[0]).name, *start[1:]])
