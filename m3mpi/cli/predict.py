"""`m3mpi predict`."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from m3mpi.cli.common import Output, job_for_network
from m3mpi.cli.loading import announce_compiling
from m3mpi.config.options import Job
from m3mpi.errors import InputError
from m3mpi.io import predictions
from m3mpi.io.sources import read_blocks
from m3mpi.network import file as network_file
from m3mpi.network.answers import REJECTED, Answer
from m3mpi.network.network import UNKNOWN, Network
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.workflows.predict import Question, answer_blocks, new_rows


def open_network(
    arguments: Namespace, executor: Executor, reporter: Reporter
) -> tuple[Network, Job]:
    announce_compiling(reporter)
    network = network_file.load(Path(arguments.network), arguments.learner)
    job = job_for_network(arguments, network.reading, network.recipe.reject)
    executor.use_threads(job.threads)
    return network, job


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    if arguments.json and not arguments.output:
        raise InputError("--json needs -o, or it would mix with the predictions")
    network, job = open_network(arguments, executor, reporter)
    recipe, source, output = network.recipe, arguments.data, None
    if arguments.output:
        output, trained_on = Path(arguments.output), [own.options.train for own in recipe.sources]
        network_file.check_other_output(output, [arguments.network, source, *trained_on])
        predictions.check_suffix(output)
    if arguments.probabilities and recipe.calibration is None:
        raise InputError("--probabilities needs a network trained with probability: true")
    if job.reject is not None and network.refusal != UNKNOWN:
        reporter.warn(f"{UNKNOWN!r} is a class, so rejected rows are left empty")
    extras = {"score": arguments.scores, "probability": arguments.probabilities}
    header = [f"{name}_{label}" for name in extras if extras[name] for label in recipe.labels]
    facts = {"rows": 0, "rejected": 0, "output": arguments.output}
    expected = network.encoding.schema.expectation(source, job.data, network.plan.classes)
    tables = read_blocks(source, job.data, expected._replace(empty_rows=True))
    with predictions.writer(
        output, ["prediction", *header], [*recipe.labels, network.refusal]
    ) as write:

        def receive(answer: Answer) -> None:
            blocks = zip(answer[1:], extras.values(), strict=True)
            asked = [block for block, wanted in blocks if wanted and block is not None]
            write(answer.classes, [line for block in asked for line in block.T])
            facts["rows"] += len(answer.classes)
            facts["rejected"] += int(np.count_nonzero(answer.classes == REJECTED))

        question = Question(network, job.reject, bool(header))
        answer_blocks(executor, question, new_rows(tables, network, job.data, reporter), receive)
    return Output(facts, "")
