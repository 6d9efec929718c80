"""Table 1 and Figure 6 of Lu, Ichikawa and Hosoe: python -m benchmarks.lu"""

import json

import numpy as np

from benchmarks.datasets import DATA
from benchmarks.harness import ROOT, SCRATCH, command, markdown
from m3mpi.plots import figures

TITLES = (
    "network",
    "modules",
    "training error %",
    "test error %",
    "of each seed",
    "slowest module s",
    "all modules s",
)
SEEDS = range(5)


def _run(job, seed):
    words = [ROOT / "jobs" / job, f"--set=data.folder={DATA / 'usps'}", f"--set=seed={seed}"]
    found = command("train", *words, "-o", "lu.h5", "--record=lu.json")
    times = json.loads((SCRATCH / "lu.json").read_text())["module_times"]
    errors = command("evaluate", "lu.h5", DATA / "usps/zip.train.gz")["error"], found["test_error"]
    return 100 * np.array(errors), times


def reproduce(job):
    """The errors are means over the seeds. The times are those of the last run."""
    errors, (*_, times) = zip(*(_run(job, seed) for seed in SEEDS), strict=True)
    means = (f"{mean:.2f}" for mean in np.mean(errors, axis=0))
    each, seconds = ", ".join(f"{test:.2f}" for _, test in errors), times["seconds"]
    return [job, len(seconds), *means, each, max(seconds), sum(seconds)], times


def figure_6(times):
    figure, (left, right) = figures.new(9, 3.2, (1, 2))
    epochs = np.array(times["iterations"])
    left.hist(epochs, np.arange(0.5, epochs.max() + 1), color=figures.BLUE, log=True)
    left.set(title="(a) Iterations", xlabel="epochs", ylabel="modules")
    right.hist(1e6 * np.array(times["seconds"]), 50, color=figures.BLUE, log=True)
    right.set(title="(b) CPU times", xlabel="microseconds", ylabel="modules")
    for axes in (left, right):
        axes.yaxis.set_major_formatter("{x:,.0f}")
    return figure


if __name__ == "__main__":
    (random, times), (clustered, _) = map(reproduce, ("usps.yaml", "usps-clustered.yaml"))
    rows = [["the paper", 9514, "0.0", "5.0", "", 48, 9401], random, clustered]
    print(markdown([dict(zip(TITLES, row, strict=True)) for row in rows]))
    seconds = np.array(times["seconds"])
    print(f"\nThe slowest module caps the speed-up at {seconds.sum() / seconds.max():.0f}.")
    figures.save(figure_6(times), ROOT / "docs/figures/lu-6.png")
