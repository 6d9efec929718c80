"""`m3mpi evaluate`."""

from argparse import Namespace
from pathlib import Path

from m3mpi.cli import metrics
from m3mpi.cli.common import Output, check_plot, run_of
from m3mpi.cli.predict import open_network
from m3mpi.prediction.evaluate import evaluate
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    network, job = open_network(arguments, executor, reporter)
    check_plot(arguments.plot, [arguments.network, arguments.data])
    reader, schema = run_of(job, executor, reporter).reader, network.encoding.schema
    weight = network.recipe.sources[-1].options.weight
    dataset = reader.later(arguments.data, schema, job.data, network.plan.classes, weight=weight)
    evaluation = evaluate(network, job.reject, dataset, executor, reporter)
    if warning := evaluation.warning("file's"):
        reporter.warn(warning)
    if arguments.plot:
        metrics.draw(evaluation, Path(arguments.plot))
    facts = evaluation.summary()
    return Output(facts, metrics.report(evaluation, facts))
