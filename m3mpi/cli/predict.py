"""`m3mpi predict`."""

import functools
import itertools
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.cli.common import Output, column_of, job_for_network
from m3mpi.cli.loading import announce_compiling
from m3mpi.config.options import Job
from m3mpi.errors import InputError, some
from m3mpi.io import predictions
from m3mpi.model import file as network_file
from m3mpi.model.answers import REJECTED
from m3mpi.model.network import UNKNOWN, Network
from m3mpi.prediction.predict import Answered, Question, answer_source, explaining
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor


def open_network(
    arguments: Namespace, executor: Executor, reporter: Reporter
) -> tuple[Network, Job]:
    announce_compiling(reporter)
    network = network_file.load(Path(arguments.network), arguments.learner)
    job = job_for_network(arguments, network.reading, network.recipe)
    executor.use_threads(job.threads)
    if job.positive is not None:
        network = network.with_positive(job.positive)
    return network.with_threshold(job.threshold), job


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    if arguments.json and not arguments.output:
        raise InputError("--json needs -o, or it would mix with the predictions")
    network, job = open_network(arguments, executor, reporter)
    recipe, source, output = network.recipe, arguments.data, None
    if arguments.output:
        output = Path(arguments.output)
        network_file.check_other_output(output, [arguments.network, source, *recipe.files])
        predictions.check_suffix(output)
    if arguments.probabilities and recipe.calibration is None:
        raise InputError("--probabilities needs a network trained with probability: true")
    if job.reject is not None and network.refusal != UNKNOWN:
        reporter.warn(f"{UNKNOWN!r} is a class, so rejected rows are left empty")
    extras = {"score": arguments.scores, "probability": arguments.probabilities}
    header = [f"{name}_{label}" for name in extras if extras[name] for label in recipe.labels]
    keep = [column_of(word) for word in dict.fromkeys(arguments.keep)]
    titles = [f"x{column}" if isinstance(column, int) else column for column in keep]
    added = ["prediction", *["explanation"] * arguments.explain, *header]
    if clashes := set(titles) & set(added):
        raise InputError(
            f"--keep cannot copy {some(clashes)}: the output has a column of that name"
        )
    facts = {"rows": 0, "rejected": 0, "output": arguments.output}
    form = predictions.Format.of(output, [*recipe.labels, network.refusal])
    as_rows = functools.partial(_as_rows, form, list(extras.values()))
    with predictions.writer(output, [*titles, *added], form) as write:

        def receive(result: tuple[Any, int, int]) -> None:
            write(result[0])
            facts["rows"] += result[1]
            facts["rejected"] += result[2]

        question = Question(network, job.reject, bool(header), as_rows)
        question = explaining(question) if arguments.explain else question
        answer_source(source, job.data, question, executor, reporter, receive, keep)
    return Output(facts, "")


def _as_rows(
    form: predictions.Format, wanted: list[bool], answered: Answered
) -> tuple[Any, int, int]:
    """The rows as they will be written, their count, and the count of the rejected ones."""
    answer, explanations, kept = answered
    blocks: list[Any] = list(itertools.compress(answer[1:], wanted))
    others = [explanations] * (explanations is not None)
    rows = form.rows(kept, answer.classes, others + [line for block in blocks for line in block.T])
    return rows, len(answer.classes), int(np.count_nonzero(answer.classes == REJECTED))
