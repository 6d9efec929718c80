"""One rank against two, each on a core of its own, and what safety and records cost."""

import json
import statistics
import subprocess
import time
import timeit
from pathlib import Path

from benchmarks.harness import PLAIN_SVM, SCRATCH, command
from benchmarks.speedup import one_model_on_two_ranks
from m3mpi.cluster import launcher
from m3mpi.studies import projection

MODULAR = {
    "svm, 6480 modules": [
        "synthetic:blobs,rows=120000,columns=50,classes=10",
        *PLAIN_SVM,
        "--set=decompose.subset_size=1000",
    ],
    "mlp, 18,000 modules": [
        "synthetic:blobs,rows=40000,columns=20,classes=10",
        "--learner=mlp",
        "--set=decompose={method: random, subset_size: 200}",
    ],
}
SMALL = {
    name: ["synthetic:rules,rows=5000", f"--learner={name}"]
    for name in ("svm", "perceptron", "aq", "id3")
}


def _runs(job, variants, repeats=3):
    """For each variant of ranks and settings, its run of median training time."""
    by_variant = [[] for _ in variants]
    for _ in range(repeats):
        for runs, (ranks, *words) in zip(by_variant, variants, strict=True):
            command("train", *job, *words, "-o", "ranks.h5", "--record=run.json", ranks=ranks)
            runs.append(json.loads((SCRATCH / "run.json").read_text()))
    assert len({run["digest"] for runs in by_variant for run in runs}) == 1
    return [
        sorted(runs, key=lambda run: run["seconds"]["train"])[repeats // 2] for runs in by_variant
    ]


def _speedups(jobs, repeats=3):
    for title, job in jobs.items():
        one, two = _runs(job, [(1,), (2,)], repeats)
        alone, paired = one["seconds"]["train"], two["seconds"]["train"]
        row = {"job": title, "1 rank s": alone, "2 ranks s": paired, "speed-up": alone / paired}
        row["of the whole command"] = one["seconds"]["total"] / two["seconds"]["total"]
        if one["modules"] > 1:
            model = projection.model_of(one, two["messages"])
            row["model's error at 2"] = (
                f"{projection.training_seconds(model, 2)[0] / paired - 1:+.1%}"
            )
        yield row


def modules_on_two_ranks():
    """The training phase, as the median of three runs."""
    return _speedups(MODULAR)


def small_on_two_ranks():
    """One module of 5000 rows with `grid: auto`, as the median of nine runs."""
    return _speedups(SMALL, repeats=9)


def checkpoint_cost():
    """The whole command on two ranks, with checkpoints off, as by default, and every second."""
    ways = {"off": "false", "default": "true", "every second": "{every_seconds: 1}"}
    jobs = {
        "svm, 6480 modules": MODULAR["svm, 6480 modules"],
        "one svm": ["synthetic:blobs,rows=80000,columns=50,spread=1.2", *PLAIN_SVM],
    }
    for title, job in jobs.items():
        runs = _runs(job, [(2, f"--set=checkpoint={way}") for way in ways.values()])
        yield {"job": title} | {
            f"{w} s": r["seconds"]["total"] for w, r in zip(ways, runs, strict=True)
        }


def record_cost():
    """What every run's bookkeeping costs at worst, from its counts and the price of a clock."""
    clock = timeit.timeit(time.perf_counter, number=10**6) / 10**6
    jobs = {
        "a million tiny modules": ["synthetic:blobs,rows=28300,classes=1415,spread=0.3"],
        "many short sums": ["synthetic:bits,rows=5000,columns=2000,noise=0.1", "--set=grid=2"],
    }
    for title, job in jobs.items():
        facts = command("train", *job, "--learner=perceptron", "-o", "ranks.h5", ranks=2)
        # Twice for each of a rank's half of the modules, and in effect four times for a sum.
        readings = facts["modules"] + 4 * facts["by_rank"][0]["collective_count"]
        yield {
            "job": title,
            "share of training": f"{readings * clock / facts['seconds']['train']:.1%}",
        }


def _tree_memory(pid):
    """Proportional set size, in which a page that processes share counts once."""
    megabytes = (
        int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) / 1024
    )
    children = [
        c for task in Path(f"/proc/{pid}/task").glob("*/children") for c in task.read_text().split()
    ]
    return megabytes + sum(map(_tree_memory, children))


def node_memory():
    """All processes' PSS while they train on 1024 MB of rows. Four ranks may be oversubscribed."""
    job = [
        "synthetic:blobs,rows=524288,columns=512,classes=16",
        "--learner=perceptron",
        "-o",
        "memory.h5",
    ]
    for ranks in (1, 4):
        words = [
            *launcher.command(ranks),
            *launcher.M3MPI,
            "train",
            *job,
            "--set=learner.epochs=10",
        ]
        with subprocess.Popen(
            words, cwd=SCRATCH, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            next(line for line in run.stderr if line.startswith("training"))
            samples = [time.sleep(0.5) or _tree_memory(run.pid) for _ in range(3)]
            run.communicate()
        yield {"ranks": ranks, "MB": round(statistics.median(samples))}


CASES = [
    modules_on_two_ranks,
    one_model_on_two_ranks,
    small_on_two_ranks,
    checkpoint_cost,
    record_cost,
    node_memory,
]
