"""Figures 1 to 3 of Cook and Holder: python -m benchmarks.cook_holder

Each problem is fitted on one rank and on a grid of two. Beside the times stands the work that
the paper's machine would do: in all, and on each of its processors.
"""

import subprocess
import sys

import numpy as np

from benchmarks.harness import ROOT, markdown
from m3mpi.checkpoint.folder import Sink
from m3mpi.cluster import launcher
from m3mpi.config import jobfile
from m3mpi.io.memory import from_memory
from m3mpi.plots import figures
from m3mpi.reporting import Reporter
from m3mpi.runtime import launch
from m3mpi.runtime.executor import Executor
from m3mpi.training.run import Run
from m3mpi.training.train import train

PERCEPTRON = {"name": "perceptron", "epochs": 100_000, "margin": False}
AQ = {"name": "aq", "maxstar": "full", "noise": 0, "internal_disjunction": False}


def problem(attributes, count, seed):
    """Distinct binary rows, half of them positive, on either side of a random hyperplane."""
    random = np.random.default_rng(seed)
    rows = random.permutation(np.unique(random.integers(0, 2, (20 * count, attributes)), axis=0))[
        :count
    ]
    heights = rows @ random.normal(size=attributes)
    return rows, heights > np.median(heights)


def fit(executor, learner, rows, labels):
    """Milliseconds on one rank and on two, at best of five, and the epochs or rules it took."""
    spent = []
    for grid in [1, 2] * 5:
        job = jobfile.to_job({"data": {"categorical": "all"}, "learner": learner, "grid": grid})
        run = Run(executor, Sink(), Reporter(), grid)
        dataset = run.reader.training(from_memory(rows, labels), job.data)
        journal = train(dataset, job, run).journal
        spent.append(1000 * float(journal.seconds[0]))
    return min(spent[::2]), min(spent[1::2]), float(journal.iterations[0])


def figure_1(executor):
    for pairs in range(10, 201, 10):
        one, two, trials = fit(executor, PERCEPTRON, *problem(pairs // 2, pairs // 2, pairs))
        yield pairs, one, two, trials * pairs // 2 * pairs, trials * pairs // 2


def figure_2(executor):
    for attributes in range(10, 101, 5):
        runs = np.array(
            [fit(executor, PERCEPTRON, *problem(attributes, 50, seed)) for seed in range(3)]
        )
        yield (
            attributes,
            *(runs[:, :2] / runs[:, 2:]).mean(axis=0).tolist(),
            50 * 2 * attributes,
            50,
        )


def figure_3(executor):
    for features in range(4, 14):
        one, two, rules = fit(executor, AQ, *problem(features, 2 * features, features))
        yield (
            features,
            one,
            two,
            rules * features * 2**features * min(8, features),
            rules * features,
        )


FIGURES = {
    figure_1: ("Figure 1: perceptron, to convergence", "attribute-value pairs", "node updates"),
    figure_2: ("Figure 2: perceptron, one trial", "binary attributes", "node updates"),
    figure_3: ("Figure 3: AQ, full star", "features", "specialisations"),
}


def reproduce(executor):
    figure, panels = figures.new(11, 6, (2, 3))
    table = []
    for (measure, (title, across, unit)), (top, bottom) in zip(
        FIGURES.items(), panels.T, strict=True
    ):
        sizes, one, two, in_all, each = zip(*measure(executor), strict=True)
        top.plot(sizes, one, "o-", c=figures.BLUE, ms=3, label="one rank")
        top.plot(sizes, two, "o-", c=figures.ORANGE, ms=3, label="grid of two ranks")
        top.set(title=title, ylabel="milliseconds, measured", ylim=0)
        bottom.plot(sizes, in_all, c=figures.GREY, label="one processor for all")
        bottom.plot(sizes, each, c=figures.GREEN, label="each virtual processor")
        bottom.set(xlabel=across, ylabel=f"{unit}, modelled", yscale="log")
        bottom.yaxis.set_major_formatter("{x:,.0f}")
        bottom.yaxis.set_minor_formatter("")
        top.legend()
        bottom.legend()
        growth = {
            "one rank": one,
            "two ranks": two,
            "work in all": in_all,
            "work of each processor": each,
        }
        table.append(
            {"from first to last size": title}
            | {key: f"{v[-1] / v[0]:.1f}x" for key, v in growth.items()}
        )
    figures.save(figure, ROOT / "docs/figures/cook-holder.png")
    print(markdown(table))


if __name__ == "__main__":
    if (world := launch.world()) is None:
        sys.exit(
            subprocess.call([*launcher.command(2), sys.executable, "-m", "benchmarks.cook_holder"])
        )
    executor = Executor(world, threads=1)
    executor.lead(lambda: reproduce(executor))
