"""`m3mpi tune`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.cli.common import Output, columns, job_tree, percent, run_of
from m3mpi.cli.train import read_job
from m3mpi.config import jobfile
from m3mpi.errors import InputError, some
from m3mpi.io.files import check_output, write_text
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training import tune as tuning


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    tree = job_tree(arguments, names_output=False)
    job, trials = jobfile.to_job(tree), tuning.trials_of(tree, arguments.tries)
    output = Path(arguments.output or f"{Path(tree['output']).stem}.best.yaml")
    check_output(output, [arguments.source, job.data.train, job.data.test])
    if not jobfile.is_job_file(output.name):
        raise InputError(f"tune writes a job file, so {output} must end in .yaml")
    dataset = read_job(job, run_of(job, executor, reporter))[0]
    found = tuning.cross_validate(
        executor, dataset, trials, arguments.folds or 5, job.seed, reporter
    )
    metric, best, labels = job.metric or "error", found.best(job.metric), dataset.classes.spellings
    write_text(output, jobfile.dump(jobfile.overridden(tree, trials[best].settings)))
    spell = percent if metric.endswith("error") else "{:.4f}".format
    results, table = [], [[*trials[best].settings, metric, "+/-", ""]]
    for number, (trial, measures) in enumerate(zip(trials, found.measures, strict=True)):
        mean, spread = (
            float(measures.mean()),
            float(measures.std(ddof=1) / (arguments.folds or 5) ** 0.5),
        )
        missed = [labels[own] for own in np.flatnonzero(found.missed[number])]
        results.append(
            {"settings": trial.settings, "error": float(found.errors[number].mean()), metric: mean}
            | {"standard_error": spread, "classes_not_found": missed}
        )
        notes = ["best"] * (number == best) + [f"misses {some(missed, 2)}"] * bool(missed)
        table.append([*trial.settings.values(), spell(mean), spell(spread), ", ".join(notes)])
    winner: dict[str, Any] = results[best]
    if winner["classes_not_found"]:
        reporter.warn(
            f"even the best trial finds almost no rows of {some(winner['classes_not_found'])}; "
            "add --try learner.class_weight=null,balanced"
        )
    facts = {"trials": results, "best": winner["settings"], "metric": metric, "output": str(output)}
    facts |= {"error": winner["error"], metric: winner[metric]}
    return Output(facts, f"{columns(table)}\nwrote {output}")
