"""Ranks on other hosts: what delay costs, and how much rank 0 has to do for many of them."""

import json
import shutil
import statistics
import subprocess
import time

from benchmarks.harness import PLAIN_SVM, SCRATCH, command
from benchmarks.large import _table
from m3mpi.cluster.launcher import M3MPI
from m3mpi.plots import figures
from m3mpi.studies import metrics, plots, projection, report
from m3mpi.studies.study import read_runs
from tests.cluster import hosts
from tests.support import facts

MODULES = [
    "synthetic:blobs,rows=60000,columns=50,classes=10",
    *PLAIN_SVM,
    "--set=decompose.subset_size=1000",
]
ONE_SVM = ["synthetic:blobs,rows=50000,columns=50,spread=1.2", *PLAIN_SVM]


def _training_seconds(cluster, job, delay):
    cluster.link(delay=delay)
    way = cluster.launch(timeout=60)
    way["env"] |= {"OMP_NUM_THREADS": "1"}
    return facts("train", *job, "-o", SCRATCH / "far.h5", **way)["seconds"]["train"]


def delay():
    """Seconds of training on two pretend hosts (median of three), and the speed that is kept."""
    jobs = {"svm, 1620 modules": MODULES, "one svm, `grid: auto`": ONE_SVM}
    with hosts.running() as cluster:
        for title, job in jobs.items():
            delays = (0, 0.0001, 0.001, 0.01)
            laps = [[_training_seconds(cluster, job, lag) for lag in delays] for _ in range(3)]
            none, *others = map(statistics.median, zip(*laps, strict=True))
            yield {"job": title, "no delay": none} | {
                f"{1000 * lag:g} ms": f"{seconds:.3g}, {none / seconds:.0%}"
                for lag, seconds in zip(delays[1:], others, strict=True)
            }


def _job(files, rows=10_000):
    """Plain svms with nothing left to choose, in subsets of 2500 rows, from Parquet files."""
    source = _table(f"{files}x{rows}.parquet", files, rows, 40, [0.1] * 10)
    keys = ["learner.C=10", "data.weigh_columns=false", "decompose.subset_size=2500", "threads=1"]
    return [source, *PLAIN_SVM, *(f"--set={key}" for key in keys)]


def _recorded(job, ranks):
    began = time.perf_counter()
    command("train", *job, "-o", "svm.h5", "--record=run.json", ranks=ranks)
    wall = time.perf_counter() - began
    return json.loads((SCRATCH / "run.json").read_text()) | {"wall_seconds": wall}


def rank_zero():
    """Rank 0's processor seconds that no other rank can take over. Ranks are oversubscribed."""
    job, phases = _job(10), ("read", "prepare", "train", "write")
    two = _recorded(job, 2)  # It also compiles.
    model = projection.model_of(_recorded(job, 1), two)
    for ranks in (4, 8, 16, 32):
        run = _recorded(job, ranks)
        alone, serving = (
            projection.processor_use(run, phases, key)[0] for key in ("alone", "serving")
        )
        work = sum(projection.processor_use(run, phases, "working"))
        modelled = projection.training_seconds(model, ranks)[1]
        modelled += sum(
            phase.parts * phase.serving_seconds for phase in (model.reading, model.writing)
        )
        yield {
            "ranks": ranks,
            "batches": int(sum(projection.processor_use(run, ("train",), "parts"))),
            "alone": alone,
            "modelled alone": model.reading.serial_seconds + model.writing.serial_seconds,
            "serving": serving,
            "modelled serving": modelled,
            "of all work": f"{(alone + serving) / work:.1%}",
        }


def an_hour_on_1024_ranks():
    """Modelled efficiency and seconds, from a study on one and two ranks of 720 such modules.

    It also draws the README's picture, as projection.png in the benchmarks' temporary folder.
    """
    shutil.rmtree(folder := SCRATCH / "study", ignore_errors=True)
    study = [*M3MPI, "scale", *_job(10), "--ranks=1,2", "-o", folder]
    subprocess.run(study, capture_output=True, check=True)
    sizes = metrics.by_size(read_runs(folder), weak=False)
    points, (one, two) = metrics.points(sizes, weak=False), map(metrics.typical, sizes.values())
    tiny = metrics.typical([_recorded(_job(2, 500), 1) for _ in range(3)])
    model = projection.with_fixed_costs(projection.model_of(one, two), tiny)
    modelled = report.projections_of(model)
    figures.save(plots.projection(modelled, points), SCRATCH / "projection.png")
    for hour in modelled["an hour of such modules"]:
        if hour["ranks"] in (64, 256, 1024):
            yield {
                "ranks": hour["ranks"],
                "training": f"{hour['efficiency']:.0%}",
                "with reading and writing": f"{hour['efficiency_with_files']:.0%}",
                "whole command": f"{hour['whole_efficiency']:.0%}",
                **{
                    f"{step} s": hour[f"{step}_seconds"]
                    for step in ("reading", "spreading", "writing")
                },
                "training s": hour["seconds"],
                "error at 2 ranks": f"{report.errors_of(model, points, metrics.WHOLE)[2]:+.1%}",
            }


CASES = [delay, rank_zero, an_hour_on_1024_ranks]
