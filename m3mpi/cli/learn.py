"""The commands that make or change a network: train, plan, tune, extend and forget."""

import json
import os
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from m3mpi.checkpoint.folder import Checkpoint
from m3mpi.cli.common import Output, columns, job_for_network, job_tree, listing, megabytes, percent
from m3mpi.cli.loading import announce_compiling
from m3mpi.config import jobfile
from m3mpi.config.options import Data, Job
from m3mpi.data.examples import Examples, read_examples, read_labelled
from m3mpi.errors import InputError
from m3mpi.io.files import check_output, write_text
from m3mpi.network import budget
from m3mpi.network import file as network_file
from m3mpi.network.partition import method_of
from m3mpi.network.registry import make_learner
from m3mpi.reporting import Reporter, duration, plural
from m3mpi.runtime.executor import Executor
from m3mpi.studies.record import run_record, time_by_rank
from m3mpi.workflows import extend as plasticity
from m3mpi.workflows import predict as prediction
from m3mpi.workflows import recorded as old_rows
from m3mpi.workflows import train as training
from m3mpi.workflows import tune as tuning
from m3mpi.workflows.decompose import Design


def read_job(job: Job, executor: Executor, reporter: Reporter) -> tuple[Design, Examples | None]:
    """Reads and checks all of a job's input, so that no fault waits until after training."""
    announce_compiling(reporter)
    executor.use_threads(job.threads)
    with executor.timeline.phase("load"):
        learner = make_learner(job.learner)
        method_of(job.decompose, learner)
    with executor.timeline.phase("read"):
        if job.data.holdout and job.data.test:
            raise InputError("give data.test or data.holdout, not both")
        examples = read_examples(job.data.train, job.data, job.decompose.group)
        reporter.say(f"{examples.source}: {examples.describe()}")
        examples, test = examples.for_training(job.data, job.seed)
        if job.data.test:
            options = _test_options(job.data, examples)
            test = read_labelled(job.data.test, examples.schema, options, examples.classes.keys)
            prediction.true_classes(test, examples.classes.keys, options)
    with executor.timeline.phase("prepare"):
        return Design(examples, job, learner), test


def _test_options(options: Data, examples: Examples) -> Data:
    """The test file's label column and title lines are found afresh: its layout may differ."""
    names_array = examples.schema.label is None and isinstance(options.label, str)
    return msgspec.structs.replace(options, label=options.label if names_array else None, skip=None)


def train(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    job = jobfile.to_job(job_tree(arguments))
    output, inputs = Path(str(job.output)), [arguments.source, job.data.train, job.data.test]
    network_file.check_target(output, inputs)
    if arguments.record:
        network_file.check_other_output(Path(arguments.record), inputs)
        if Path(arguments.record).resolve() == output.resolve():
            raise InputError("--record and -o name the same file")
    with Checkpoint(output, job.checkpoint, reporter.warn) as checkpoint:
        design, test = read_job(job, executor, reporter)
        outcome = training.train(design, training.Run(executor, checkpoint, reporter))
        result = _conclude(outcome, job, checkpoint, test, executor, reporter)
    if arguments.record:
        write_text(Path(arguments.record), json.dumps(run_record(result.facts, outcome, executor)))
    return result


def _conclude(
    outcome: training.Outcome,
    job: Job,
    checkpoint: Checkpoint,
    test: Examples | None,
    executor: Executor,
    reporter: Reporter,
) -> Output:
    network, stored = outcome.network, outcome.network.plan.modules
    with executor.timeline.phase("write"):
        network_file.save(network, checkpoint.output, checkpoint.folder)
        usable = network.in_memory() if test else network
        checkpoint.discard()
    reused = (stored - outcome.trained) if network.module_count == stored else outcome.reused
    facts: dict[str, Any] = {
        "modules": network.module_count,
        "trained": network.module_count - reused,
        "reused": reused,
        "not_converged": int(np.count_nonzero(~outcome.journal.converged)),
        "ranks": executor.size,
        "threads": executor.threads[0],
        "teams": outcome.teams,
        "digest": network.digest,
        "output": str(checkpoint.output),
    }
    if facts["not_converged"]:
        limit = "epochs" if hasattr(network.learner, "epochs") else "max_iterations"
        reporter.warn(
            f"{facts['not_converged']} of {plural(stored, 'module')} did not converge: their "
            f"classes overlap, or they need more learner.{limit}"
        )
    lines = {"modules": f"{facts['modules']} ({facts['trained']} trained, {reused} reused)"}
    if test:
        with executor.timeline.phase("test"):
            question = prediction.Question(usable, network.recipe.reject)
            found = prediction.evaluate(executor, question, test, job.data, reporter).summary()
        facts |= {"test_error": found["error"], "test_rejected": found["rejected"]}
        rejected = f", {found['rejected']} rejected" if found["rejected"] else ""
        lines["test error"] = (
            f"{percent(found['error'])} ({found['wrong']} of {found['rows']} rows{rejected})"
        )
    facts["seconds"] = seconds = executor.timeline.seconds()
    facts["by_rank"] = time_by_rank(executor.records(), seconds["total"])
    lines["time"] = f"{duration(seconds['train'])} training, {duration(seconds['total'])} in all"
    return Output(facts, listing({**lines, "network": checkpoint.output, "digest": network.digest}))


def plan(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    job = jobfile.to_job(job_tree(arguments))
    design, _ = read_job(job, executor, reporter)
    ranks = arguments.ranks_per_node
    node = (ranks, job.threads or 1) if ranks else (executor.node_ranks, executor.threads[0])
    needed, obstacle = design.estimate(node), None
    try:
        budget.check(needed, job.memory_mb, free_disk(job))
    except InputError as error:
        obstacle = str(error)
    lines = {
        "modules": f"{needed.modules}, from {needed.subsets} subsets",
        "rows per module": f"{needed.fewest_rows} to {needed.most_rows}",
        "memory per node": f"about {megabytes(needed.memory_bytes)} with {plural(node[0], 'rank')}",
        "network file": f"about {megabytes(needed.file_bytes)}",
        "useful ranks": f"up to about {needed.useful_ranks}",
        "fits here": f"no: {obstacle}" if obstacle else "yes",
    }
    return Output(needed._asdict() | {"fits": obstacle is None}, listing(dict(lines)))


def free_disk(job: Job) -> int:
    return shutil.disk_usage(next(p for p in Path(str(job.output)).parents if p.exists())).free


def tune(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    tree = job_tree(arguments, names_output=False)
    job, trials = jobfile.to_job(tree), tuning.trials_of(tree, arguments.tries)
    output = Path(arguments.output or f"{Path(tree['output']).stem}.best.yaml")
    check_output(output, [arguments.source, job.data.train, job.data.test])
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"tune writes a job file, so {output} must end in .yaml")
    examples = read_job(job, executor, reporter)[0].examples
    assert examples is not None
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


def extend(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    announce_compiling(reporter)
    output, source = Path(arguments.output), jobfile.located(arguments.data, Path())
    with executor.timeline.phase("read"):
        network = network_file.load(Path(arguments.network), arguments.learner)
    plasticity.check_modular(network)
    recorded = [old.options.train for old in network.recipe.sources]
    network_file.check_target(output, [arguments.network, source, arguments.test, *recorded])
    job = job_for_network(
        arguments, msgspec.structs.replace(network.reading, train=source), network.recipe.reject
    )
    executor.use_threads(job.threads)
    with Checkpoint(output, job.checkpoint, reporter.warn) as checkpoint:
        with executor.timeline.phase("read"):
            examples, test = old_rows.read_for(network, source, job.data, grouped=True), None
            reporter.say(f"{examples.source}: {examples.describe()}")
            if arguments.test:
                options = _test_options(job.data, examples)
                test = old_rows.read_for(network, arguments.test, options)
                classes = [*network.plan.classes, *examples.classes.keys]
                prediction.true_classes(test, list(dict.fromkeys(classes)), options)
            rows = old_rows.recorded_rows(network, arguments.old_data)
        design = plasticity.design_extension(network, examples, job, reporter)
        outcome = plasticity.extend(
            network, rows, design, training.Run(executor, checkpoint, reporter)
        )
        return _conclude(outcome, job, checkpoint, test, executor, reporter)


def forget(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    output = Path(arguments.output)
    network_file.check_target(output, [arguments.network])
    network = network_file.load(Path(arguments.network), arguments.learner)
    for label in arguments.classes:
        network = plasticity.forget(network, label)
    network_file.save(network, output)
    facts = {
        "modules": network.module_count,
        "classes": network.recipe.labels,
        "digest": network.digest,
    }
    lines = {**facts, "classes": len(network.recipe.labels), "network": output}
    return Output(facts | {"output": os.fspath(output)}, listing(lines))
