"""`m3mpi train`, and the reading of a job and the report that other commands share with it."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from m3mpi.checkpoint.folder import Checkpoint
from m3mpi.cli import metrics
from m3mpi.cli.common import Output, job_tree, listing, percent, run_of
from m3mpi.cli.loading import announce_compiling
from m3mpi.config import jobfile
from m3mpi.config.options import Data, Job, Paths
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.store import Store
from m3mpi.errors import InputError
from m3mpi.io.files import write_text
from m3mpi.model import budget
from m3mpi.model import file as network_file
from m3mpi.model.modules import close_files
from m3mpi.model.registry import make_learner
from m3mpi.partition.subsets import method_of
from m3mpi.prediction.evaluate import evaluate, no_better_than_baseline, true_classes
from m3mpi.reporting import Reporter, duration, plural
from m3mpi.runtime.executor import Executor
from m3mpi.studies.record import run_record, time_by_rank
from m3mpi.training import gather, storing
from m3mpi.training.blueprint import Decomposition
from m3mpi.training.fit import Outcome
from m3mpi.training.folds import Splitter, check_splittable, without_holdout
from m3mpi.training.run import Run
from m3mpi.training.train import complete, prepare


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    job = jobfile.to_job(job_tree(arguments))
    output, inputs = Path(str(job.output)), [arguments.source, job.data.train, job.data.test]
    network_file.check_target(output, inputs)
    if arguments.record:
        network_file.check_other_output(Path(arguments.record), inputs)
        if Path(arguments.record).resolve() == output.resolve():
            raise InputError("--record and -o name the same file")
    with Checkpoint(output, job.checkpoint, reporter.warn) as checkpoint:
        run = run_of(job, executor, reporter, checkpoint)
        decomposition, test = _read_and_prepare(job, run)
        outcome = complete(decomposition, run)
        result = conclude(outcome, checkpoint, test, run)
    if arguments.record:
        write_text(Path(arguments.record), json.dumps(run_record(result.facts, outcome, executor)))
    return result


def _read_and_prepare(job: Job, run: Run) -> tuple[Decomposition, Dataset | None]:
    """The table is freed when this returns, before training, unless some rows are held out."""
    dataset, test = read_job(job, run)
    decomposition = prepare(job, dataset, run)
    if not job.data.holdout:
        dataset.release()
    fit = decomposition.assignment
    useful = budget.useful_ranks(fit.plan, fit.learner, fit.width)
    if job.grid == "auto" and (remark := budget.idle_ranks(useful, run.executor.size)):
        run.reporter.say(remark)
    return decomposition, test


def read_job(job: Job, run: Run) -> tuple[Dataset, Dataset | None]:
    """Reads and checks all of a job's input, so that no fault waits until after training."""
    announce_compiling(run.reporter)
    with run.executor.timeline.phase("load"):
        method_of(job.decompose, make_learner(job.learner))
    with run.executor.timeline.phase("read"):
        if job.data.holdout and job.data.test:
            raise InputError("give data.test or data.holdout, not both")
        run.limit_threads(budget.affordable_threads(run.memory_mb, run.executor.node_ranks))
        dataset = run.reader.training(job.data.train, job.data, job.decompose.group, job.validation)
        run.reporter.say(f"{dataset.source}: {dataset.describe()}")
        run.release_memory()
        check_splittable(dataset)
        if note := dataset.schema.note_on_ids:
            run.reporter.warn(note)
        if job.data.test:
            return dataset, read_test(job.data.test, job.data, dataset, dataset.classes.keys, run)
        return without_holdout(Splitter(dataset, job.seed), job.data)


def read_test(
    path: Paths, options: Data, trained: Dataset, classes: list[str], run: Run
) -> Dataset:
    """The test file's label column and title lines are found afresh: its layout may differ."""
    names_array = trained.schema.label is None and isinstance(options.label, str)
    layout = msgspec.structs.replace(
        options, label=options.label if names_array else None, skip=None, weight=None
    )
    test = run.reader.later(path, trained.schema, layout, classes, weight=options.weight)
    true_classes(test, classes)
    return test


def conclude(outcome: Outcome, checkpoint: Checkpoint, test: Dataset | None, run: Run) -> Output:
    """Writes, tests and describes the network.

    The checkpoint is removed last, so a run that is stopped while it tests has lost nothing.
    """
    network, stored = outcome.network, outcome.network.plan.modules
    executor, reporter = run.executor, run.reporter
    with executor.timeline.phase("write"):
        gather.save(network, checkpoint.output, run)
    reused = (stored - outcome.trained) if network.module_count == stored else outcome.reused
    facts: dict[str, Any] = {
        "modules": network.module_count,
        "trained": network.module_count - reused,
        "reused": reused,
        "not_converged": int(np.count_nonzero(~outcome.journal.converged)),
        "ranks": executor.size,
        "threads": executor.threads[0],
        "teams": outcome.teams,
        "team_threads": outcome.team_threads,
        "rows_on_disk": outcome.rows.store.rows is None,
        "digest": network.digest,
        "output": str(checkpoint.output),
    }
    if facts["not_converged"]:
        limit = network.learner.step_limit
        reporter.warn(
            f"{facts['not_converged']} of {plural(stored, 'module')} did not converge: their "
            f"classes overlap, or they need more {f'learner.{limit}' if limit else 'steps'}"
        )
    lines = {"modules": f"{facts['modules']} ({facts['trained']} trained, {reused} reused)"}
    choice, warning = network.recipe.choice, None
    facts |= {"chosen": choice.keys if choice else {}, "validation_error": choice and choice.error}
    if choice and choice.keys and len(network.recipe.sources) == 1:
        lines["chosen"] = choice.described
        if choice.error is not None and choice.baseline_error is not None:
            lines["validation error"] = f"{percent(choice.error)}, of a trial on a sample"
            if choice.is_useless:
                errors = choice.error, choice.baseline_error
                warning = no_better_than_baseline(*errors, network.recipe.metric, "validation")
    if len(network.plan.classes) == 2:
        facts["positive"] = lines["positive class"] = network.recipe.labels[network.positive]
    if test:
        with executor.timeline.phase("test"):
            tested = evaluate(network.in_memory(), network.recipe.reject, test, executor, reporter)
            facts["test"] = summary = tested.summary()
        facts |= {"test_error": summary["error"], "test_rejected": summary["rejected"]}
        facts["baseline_error"], warning = summary["baseline_error"], tested.warning("test")
        lines |= metrics.of_test(summary)
    if warning:
        reporter.warn(warning)
    finish(checkpoint, run, outcome.rows.store)
    facts["seconds"] = seconds = executor.timeline.seconds()
    facts["by_rank"] = time_by_rank(executor.records(), seconds["total"])
    lines["time"] = f"{duration(seconds['train'])} training, {duration(seconds['total'])} in all"
    return Output(facts, listing({**lines, "network": checkpoint.output, "digest": network.digest}))


def finish(checkpoint: Checkpoint, run: Run, rows: Store | None = None) -> None:
    """Removes the saved work, once its results are written."""
    run.executor.wait()  # A signal to any rank until now still stops the run.
    run.executor.finish()
    with run.executor.timeline.phase("write"):
        if rows:
            storing.discard(rows, run)
        run.executor.each(close_files)
        checkpoint.discard()
