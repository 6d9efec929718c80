"""`m3mpi evaluate`."""

from argparse import Namespace
from pathlib import Path

from m3mpi.cli.common import Output, columns, listing, percent, surroundings
from m3mpi.cli.predict import open_network
from m3mpi.io.files import check_output
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.workflows.evaluate import evaluate
from m3mpi.workflows.predict import Question

_LARGEST_PRINTED_MATRIX = 40


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    network, job = open_network(arguments, executor, reporter)
    if arguments.plot:
        check_output(Path(arguments.plot), [arguments.network, arguments.data])
    reader = surroundings(job, executor, reporter).reader
    examples = reader.later(arguments.data, network.encoding.schema, job.data, network.plan.classes)
    evaluation = evaluate(executor, Question(network, job.reject), examples, reporter)
    facts = evaluation.summary()
    if arguments.plot:
        from m3mpi.plots import figures
        from m3mpi.plots import networks as drawing

        figures.save(drawing.confusion(evaluation), Path(arguments.plot))
    counts = f"{facts['right']} right, {facts['wrong']} wrong, {facts['rejected']} rejected"
    lines = zip(*(facts[key] for key in ("classes", "support", "precision", "recall")), strict=True)
    by_class = [
        [label, rows, percent(precision), percent(recall)]
        for label, rows, precision, recall in lines
    ]
    parts = [
        listing({"rows": f"{facts['rows']}: {counts}", "error": percent(facts["error"])}),
        columns([["class", "rows", "precision", "recall"], *by_class]),
    ]
    if len(facts["classes"]) <= _LARGEST_PRINTED_MATRIX:
        matrix = [
            [label, *line]
            for label, line in zip(evaluation.labels, facts["confusion"], strict=True)
        ]
        parts.append(columns([["true \\ predicted", *facts["classes"]], *matrix]))
    return Output(facts, "\n\n".join(parts))
