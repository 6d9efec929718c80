"""`m3mpi tune`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from m3mpi.checkpoint.folder import Checkpoint
from m3mpi.cli import metrics
from m3mpi.cli.common import Output, columns, job_tree, listing, run_of
from m3mpi.cli.train import finish, read_job
from m3mpi.config import jobfile
from m3mpi.errors import InputError, some
from m3mpi.io.files import check_output, write_text
from m3mpi.prediction.evaluate import evaluate
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training import storing, tune
from m3mpi.training.train import train
from m3mpi.training.validate import Validator


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    tree = job_tree(arguments, names_output=False)
    job, settings = jobfile.to_job(tree), tune.settings_of(tree, arguments.tries)
    output = Path(arguments.output or f"{Path(tree['output']).stem}.best.yaml")
    check_output(output, [arguments.source, job.data.train, job.data.test])
    if not jobfile.is_job_file(output.name):
        raise InputError(f"tune writes a job file, so {output} must end in .yaml")
    metric, tested = job.metric or "error", None
    with Checkpoint(output, job.checkpoint, reporter.warn) as checkpoint:
        run = run_of(job, executor, reporter, checkpoint)
        dataset, test = read_job(job, run)
        validator = Validator(dataset, job, run)
        by_number = {
            number: tune.Result.of(validated, metric)
            for number, validated in validator.results([setting.job for setting in settings])
        }
        results = [by_number[number] for number in range(len(settings))]
        best = tune.best(results, job.metric)
        tree = jobfile.overridden(tree, settings[best].keys)
        if test:
            outcome = train(dataset, jobfile.to_job(tree), run)
            tested = evaluate(outcome.network.in_memory(), job.reject, test, executor, reporter)
            storing.discard(outcome.rows.store, run)
        write_text(output, jobfile.dump(tree))
        finish(checkpoint, run)
    if missed := results[best].missed:
        reporter.warn(
            f"even the best trial finds almost no rows of {some(missed)}; "
            "add --try learner.class_weight=null,balanced"
        )
    facts: dict[str, Any] = {
        "trials": [_facts(*pair, metric) for pair in zip(settings, results, strict=True)],
        "best": settings[best].keys,
        "metric": metric,
        "error": results[best].error,
        metric: results[best].value,
        "fits": len(settings) * len(validator.folds),
        "reused": validator.reused,
        "output": str(output),
    }
    parts = [_table(settings, results, metric, best)]
    if tested:
        facts["test"] = tested.summary()
        parts.append(listing(metrics.of_test(facts["test"])))
    return Output(facts, "\n".join([*parts, f"wrote {output}"]))


def _facts(setting: tune.Setting, result: tune.Result, metric: str) -> dict[str, Any]:
    return {
        "settings": setting.keys,
        "error": result.error,
        metric: result.value,
        "standard_error": result.standard_error,
        "classes_not_found": result.missed,
    }


def _table(settings: list[tune.Setting], results: list[tune.Result], metric: str, best: int) -> str:
    keys = list(dict.fromkeys(key for setting in settings for key in setting.keys))
    lines = [[*keys, metric, "+/-", ""]]
    for number, (setting, result) in enumerate(zip(settings, results, strict=True)):
        notes = ["best"] * (number == best)
        notes += [f"misses {some(result.missed, 2)}"] * bool(result.missed)
        figures = (metrics.spelt(metric, value) for value in result[:2])
        lines.append([*(setting.keys.get(key, "-") for key in keys), *figures, ", ".join(notes)])
    return columns(lines)
