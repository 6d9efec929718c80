"""`m3mpi validate`."""

from argparse import Namespace
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from m3mpi.checkpoint.folder import Checkpoint
from m3mpi.cli import metrics
from m3mpi.cli.common import Output, check_plot, job_tree, run_of
from m3mpi.cli.train import finish, read_job
from m3mpi.config import jobfile
from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset
from m3mpi.io import predictions
from m3mpi.model import file as network_file
from m3mpi.model.network import refusal_among
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training.validate import Validated, Validator, essence

_ROWS_AT_ONCE = 1 << 16


def run(arguments: Namespace, executor: Executor, reporter: Reporter) -> Output:
    job = jobfile.to_job(job_tree(arguments, names_output=False))
    inputs = [arguments.source, job.data.train, job.data.test]
    job = msgspec.structs.replace(job, data=msgspec.structs.replace(job.data, test=None))
    output = Path(arguments.output) if arguments.output else None
    if output:
        network_file.check_other_output(output, inputs)
        predictions.check_suffix(output)
    check_plot(arguments.plot, [*inputs, arguments.output])
    with Checkpoint(output or _stand_in(job), job.checkpoint, reporter.warn) as checkpoint:
        run = run_of(job, executor, reporter, checkpoint)
        dataset, held = read_job(job, run)
        validator = Validator(dataset, job, run)
        ((_, validated),) = validator.results([job])
        pooled = validated.pooled
        if output:
            _write(output, dataset, _labels(dataset, held), validator, validated)
        if arguments.plot:
            metrics.draw(pooled, Path(arguments.plot))
        finish(checkpoint, run)
    if warning := pooled.warning("held-out"):
        reporter.warn(warning)
    folds = [fold.summary() for fold in validated.folds]
    facts = pooled.summary() | {"spread": validated.spread(), "folds": folds}
    return Output(facts, metrics.report(pooled, facts))


def _stand_in(job: Job) -> Path:
    """A name for the checkpoint, which differs between jobs that may run side by side."""
    name = xxhash.xxh3_64_hexdigest(msgspec.json.encode(essence(job)))[:8]
    return Path(str(job.output)).with_suffix(f".validate-{name}")


def _labels(dataset: Dataset, held: Dataset | None) -> np.ndarray:
    """Those of all input rows, even of the ones that take no part."""
    if dataset.labels_as_read is not None:
        return dataset.labels_as_read
    return dataset.labels if held is None else np.maximum(dataset.labels, held.labels)


def _write(
    path: Path, dataset: Dataset, truths: np.ndarray, validator: Validator, validated: Validated
) -> None:
    """A line for each input row. One that no fold judged has no fold and no answer."""
    import pyarrow as pa

    judged, labels = validated.pooled.judged, dataset.classes.spellings
    inputs, among = np.flatnonzero(dataset.is_chosen), validator.dataset.is_chosen
    rows = [inputs[fold.judged.is_chosen[among]] for fold in validator.folds]
    folds = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    # A row of counts is judged in several folds, of which the first is shown.
    answered, firsts = np.unique(np.concatenate(rows), return_index=True)
    places = np.full(len(dataset.labels), -1)
    places[answered] = firsts
    chances = [] if judged.probabilities is None else list(judged.probabilities.T)
    header = ["fold", "label", "prediction", *(f"probability_{n}" for n in labels[: len(chances)])]
    form = predictions.Format.of(path, [*labels, "", refusal_among(labels)])
    with predictions.writer(path, header, form) as write:
        for first in range(0, len(places), _ROWS_AT_ONCE):
            span = slice(first, first + _ROWS_AT_ONCE)
            at, truth = places[span], truths[span]
            before = (
                pa.array(folds[at], mask=at < 0),
                pa.array(labels).take(pa.array(truth, mask=truth < 0)),
            )
            after = [pa.array(column[at], mask=at < 0) for column in chances]
            write(form.rows(before, np.where(at < 0, len(labels), judged.answers[at]), after))
