"""`m3mpi tune`."""

from argparse import Namespace
from pathlib import Path

from m3mpi.cli.common import Output, columns, job_tree, percent, surroundings
from m3mpi.cli.train import read_job
from m3mpi.config import jobfile
from m3mpi.errors import InputError
from m3mpi.io.files import check_output, write_text
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.workflows import tune as tuning


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    tree = job_tree(arguments, names_output=False)
    job, trials = jobfile.to_job(tree), tuning.trials_of(tree, arguments.tries)
    output = Path(arguments.output or f"{Path(tree['output']).stem}.best.yaml")
    check_output(output, [arguments.source, job.data.train, job.data.test])
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"tune writes a job file, so {output} must end in .yaml")
    examples = read_job(job, surroundings(job, executor, reporter))[0]
    errors = tuning.cross_validate(executor, examples, trials, arguments.folds, job.seed, reporter)
    means, spreads = errors.mean(axis=1), errors.std(axis=1, ddof=1) / arguments.folds**0.5
    best = trials[int(means.argmin())]
    write_text(output, jobfile.dump(jobfile.overridden(tree, best.settings)))
    results = [
        {"settings": trial.settings, "error": mean, "standard_error": spread}
        for trial, mean, spread in zip(trials, means.tolist(), spreads.tolist(), strict=True)
    ]
    table = [[*best.settings, "error", "+/-", ""]] + [
        [*trial.settings.values(), percent(mean), percent(spread), "best" * (trial is best)]
        for trial, mean, spread in zip(trials, means, spreads, strict=True)
    ]
    facts = {"trials": results, "best": best.settings, "error": means.min(), "output": str(output)}
    return Output(facts, f"{columns(table)}\nwrote {output}")
