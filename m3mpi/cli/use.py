"""The commands that use a network: predict, evaluate and inspect."""

import contextlib
import csv
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from m3mpi.cli.common import Output, columns, job_for_network, listing, percent
from m3mpi.cli.loading import announce_compiling
from m3mpi.config.options import Data, Job
from m3mpi.data.examples import read_labelled
from m3mpi.data.novelty import Novelty, refuse_false_labels
from m3mpi.data.schema import Features
from m3mpi.errors import InputError, some
from m3mpi.io.cells import as_spreadsheet_text
from m3mpi.io.files import check_output, replacing, writing
from m3mpi.io.sources import read_blocks
from m3mpi.learners.protocol import Symbolic
from m3mpi.network import answers, rules
from m3mpi.network import file as network_file
from m3mpi.network.network import UNKNOWN, Network
from m3mpi.network.registry import section_of
from m3mpi.reporting import Reporter, plural
from m3mpi.runtime.executor import Executor
from m3mpi.workflows import predict as prediction

_LARGEST_PRINTED_MATRIX = 40


def _open(arguments: Namespace, executor: Executor, reporter: Reporter) -> tuple[Network, Job]:
    announce_compiling(reporter)
    network = network_file.load(Path(arguments.network), arguments.learner)
    job = job_for_network(arguments, network.reading, network.recipe.reject)
    executor.use_threads(job.threads)
    return network, job


@contextlib.contextmanager
def _destination(path: str | None) -> Iterator[IO[str]]:
    if path is None:
        with writing(Path("the standard output")):
            yield sys.stdout
            sys.stdout.flush()
    else:
        with replacing(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file


def predict(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    if arguments.json and not arguments.output:
        raise InputError("--json needs -o, or it would mix with the predictions")
    network, job = _open(arguments, executor, reporter)
    recipe = network.recipe
    if arguments.output:
        trained_on = [source.options.train for source in recipe.sources]
        network_file.check_other_output(
            Path(arguments.output), [arguments.network, arguments.data, *trained_on]
        )
    if arguments.probabilities and recipe.temperature is None:
        raise InputError("--probabilities needs a network trained with probability: true")
    if job.reject is not None and network.refusal != UNKNOWN:
        reporter.warn(f"{UNKNOWN!r} is a class, so rejected rows are left empty")
    spelt = np.array([*map(as_spreadsheet_text, recipe.labels), network.refusal], object)
    extras = ["score"] * arguments.scores + ["probability"] * arguments.probabilities
    facts = {"rows": 0, "rejected": 0, "output": arguments.output}
    with _destination(arguments.output) as file:
        writer = csv.writer(file, lineterminator="\n")

        def write(answer: Any) -> None:
            if not facts["rows"]:
                writer.writerow(
                    ["prediction", *(f"{e}_{label}" for e in extras for label in recipe.labels)]
                )
            numbers = [answer.scores] * arguments.scores
            if recipe.temperature and arguments.probabilities:
                numbers.append(answers.probabilities(answer.scores, recipe.temperature))
            texts = [column for block in numbers for column in block.astype(str).T.tolist()]
            writer.writerows(zip(spelt[answer.classes], *texts, strict=True))
            facts["rows"] += len(answer.classes)
            facts["rejected"] += int(np.count_nonzero(answer.classes == answers.REJECTED))

        question = prediction.Question(network, job.reject, bool(extras))
        blocks = _new_rows(arguments.data, network, job.data, reporter)
        prediction.answer_blocks(executor, question, blocks, write)
    return Output(facts, "")


def _new_rows(
    source: str, network: Network, options: Data, reporter: Reporter
) -> Iterator[Features]:
    schema, classes = network.encoding.schema, network.plan.classes
    novelty, empty_rows = Novelty(schema), 0
    for table in read_blocks(source, options, schema.expectation(source, options, classes)):
        features, labels = schema.extract(table, options)
        by_position = not (table.names and schema.names) and options.label is None
        if labels and by_position and table.labels is None and table.first_row == 0:
            refuse_false_labels(table, labels, classes, options)
        novelty.add(features)
        empty_rows += table.empty_rows
        yield features
    novelty.report(reporter)
    if empty_rows:
        reporter.warn(f"{plural(empty_rows, 'row')} of {source} had no values, and got no answer")


def evaluate(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    network, job = _open(arguments, executor, reporter)
    if arguments.plot:
        check_output(Path(arguments.plot), [arguments.network, arguments.data])
    examples = read_labelled(
        arguments.data, network.encoding.schema, job.data, network.plan.classes
    )
    evaluation = prediction.evaluate(
        executor, prediction.Question(network, job.reject), examples, job.data, reporter
    )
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


def inspect(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    network = network_file.load(Path(arguments.network), arguments.learner)
    learner, recipe, kept = section_of(network.learner), network.recipe, network.kept_rows
    facts: dict[str, Any] = {
        "learner": learner,
        "classes": recipe.labels,
        "subsets": np.diff(network.plan.class_starts).tolist(),
        "modules": network.module_count,
        "features": len(network.encoding.is_numeric),
        "stored_rows": len(network.anchor_places) if kept is None else kept.shape[0],
        "sources": [source.options.train or "(arrays)" for source in recipe.sources],
        "reject": recipe.reject,
        "probability": recipe.temperature is not None,
        "version": network_file.version_of(Path(arguments.network)),
        "digest": network.digest,
    }
    if isinstance(network.learner, Symbolic):
        facts["rules"] = rules.count(network, network.learner)
    lines = {key.replace("_", " "): value for key, value in facts.items() if value is not None}
    lines["learner"] = ", ".join(
        f"{key} {value}" for key, value in learner.items() if value is not None
    ).removeprefix("name ")
    lines["classes"] = f"{len(recipe.labels)}: {some(recipe.labels, 30)}"
    lines["subsets"], lines["sources"] = sum(facts["subsets"]), ", ".join(facts["sources"])
    text = listing(lines)
    if arguments.rules:
        if not isinstance(network.learner, Symbolic):
            raise InputError(
                f"a network of {learner['name']} modules has no rules; aq and id3 learn them"
            )
        facts["text"] = list(rules.lines(network, network.learner))
        text = "\n".join([text, "", *facts["text"]])
    if arguments.plot:
        from m3mpi.plots import figures
        from m3mpi.plots import networks as drawing

        check_output(Path(arguments.plot), [arguments.network])
        figures.save(drawing.structure(network), Path(arguments.plot))
    return Output(facts, text)
