"""Choosing what an svm's job leaves unset, by trying a few settings on a sample of its rows.

Sizes follow from counts alone, and each trial runs alone on some rank, so the choice is the same
on any machine and at any rank count.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.config.options import Job, Metric
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.encoder import Encoder
from m3mpi.encoding.encoding import Encoding
from m3mpi.model import answers, calibration
from m3mpi.model.metrics import NEED_SCORES, Judged
from m3mpi.model.recipe import Choice, Recipe, Source
from m3mpi.model.registry import CLASS_WEIGHT, make_learner
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training import recipes, weighting
from m3mpi.training.fit import fit_aside
from m3mpi.training.recipes import Keys
from m3mpi.training.run import Run
from m3mpi.training.sampling import Sample, column_weights, rows_for_weights

_FEWEST_HELD, _MOST_ROWS = 24, 8000
_MOST_CLASSES = 32
_PARTS = 12  # of the held-out rows, between which a gain's spread is measured


class Chosen(NamedTuple):
    job: Job
    choice: Choice
    column_weights: np.ndarray | None


def choose(dataset: Dataset, encoding: Encoding, job: Job, executor: Executor) -> Chosen:
    found = recipes.candidates(job, dataset, encoding)
    jobs, best = [with_keys(job, own.keys) for own in found], 0
    error = baseline = weights = None
    if len(jobs) > 1 or jobs[0].data.weigh_columns:
        samples = _Samples(dataset, encoding, job.seed)
        if len(jobs) > 1 and samples.held_out.size >= _FEWEST_HELD:
            trial = _Trial.of(dataset, encoding, samples.trained, samples.held_out)
            results = executor.run(
                trial.judge, [(own, samples.weights(own, False)) for own in jobs]
            )
            best = _best(results, [own.evidence for own in found], job.metric or "error")
            majority = int(np.bincount(trial.rows.labels, trial.rows.weights).argmax())
            error, baseline = results[best].measure("error"), results[best].baseline_error(majority)
        weights = samples.weights(jobs[best], True)
    keys = found[best].keys | recipes.cells_for(jobs[best], dataset, error)
    given = {key: value for key, value in job.learner.items() if key != CLASS_WEIGHT}
    choice = Choice(keys=keys, given=given, metric=job.metric, error=error, baseline_error=baseline)
    return Chosen(with_keys(job, keys), choice, weights)


def with_keys(job: Job, keys: Keys) -> Job:
    sections: dict[str, Any] = {"learner": {}, "data": {}, "decompose": {}}
    for path, value in keys.items():
        section, key = path.split(".")
        sections[section][key] = value
    return msgspec.structs.replace(
        job,
        learner=job.learner | sections["learner"],
        data=msgspec.structs.replace(job.data, **sections["data"]),
        decompose=msgspec.structs.replace(job.decompose, **sections["decompose"]),
    )


class _Samples:
    """The rows for the trials, those that are held out from them, and the columns' weights."""

    def __init__(self, dataset: Dataset, encoding: Encoding, seed: int) -> None:
        rows, self.encoding, self.seed = len(dataset), encoding, seed
        trained, held = min(max(rows // 8, 400), _MOST_ROWS), min(max(rows // 6, 600), _MOST_ROWS)
        self.for_weights = rows_for_weights(encoding, rows)
        size = min(rows, max(trained, self.for_weights) + held)
        self.whole = Sample.of(dataset, Encoder(encoding), size, seed)
        self.rest, self.held_out = self.whole.split(min(held / size, 0.4))
        self.trained = self.rest.first(trained)
        self._weights: dict[tuple[bool, bool], np.ndarray] = {}

    def weights(self, job: Job, is_final: bool) -> np.ndarray | None:
        """Trials must not know the held-out rows, but the network needs them if rows are few."""
        if not job.data.weigh_columns:
            return None
        needs_all = is_final and self.rest.size < 0.8 * min(self.for_weights, self.whole.size)
        key = needs_all, job.learner.get("kernel") == "laplace"
        if key not in self._weights:
            rows = (self.whole if needs_all else self.rest).first(self.for_weights)
            self._weights[key] = column_weights(rows, self.encoding, key[1], self.seed)
        return self._weights[key]


class _Trial(NamedTuple):
    like: Dataset  # with no rows
    encoding: Encoding
    rows: Sample
    held_out: Sample

    @classmethod
    def of(cls, dataset: Dataset, encoding: Encoding, rows: Sample, held_out: Sample) -> _Trial:
        """Modules grow with the square of the classes, so only the largest classes are tried."""
        kept = np.sort(np.argsort(-dataset.counts, kind="stable")[:_MOST_CLASSES])
        classes, samples = dataset.classes.among({dataset.classes.keys[own] for own in kept}), []
        for sample in (rows, held_out):
            own = sample.take(np.flatnonzero(np.isin(sample.labels, kept)))
            samples.append(own._replace(labels=kept.searchsorted(own.labels).astype(np.int16)))
        nothing: Any = None
        like = Dataset(dataset.source, dataset.schema, classes, nothing, (), nothing)
        return cls(like, encoding, *samples)

    def judge(self, item: tuple[Job, np.ndarray | None]) -> Judged:
        (job, weights), run = item, Run(Executor(threads=1), Sink(), Reporter())
        encoding = self.encoding if weights is None else self.encoding.with_column_weights(weights)
        dataset, keys = self.rows.as_examples(self.like, 0, run.executor), self.like.classes.keys
        counts = dict(zip(keys, dataset.counts.tolist(), strict=True))
        class_weight = weighting.asked_for(job, keys, strict=False)
        options = job.decompose
        if options.method != "cells" and not options.cell_size:  # A sample needs no subsets.
            options = type(options)()
        recipe = Recipe(
            labels=keys,
            label_type="text",
            decompose=options,
            seed=job.seed,
            sources=[
                Source(options=job.data, stage=0, fingerprints={}, counts=counts, categories=None)
            ],
            class_weight=class_weight,
        )
        learner = weighting.weighted(make_learner(job.learner), class_weight)
        network = fit_aside(dataset, Encoder(encoding), learner, recipe, run)
        rows, truth, weights, _ = self.held_out
        scores = answers.scores(network, rows)
        judged = Judged(len(keys), truth, scores.argmax(axis=1), weights)
        if job.metric == "log_loss":
            prior = dataset.masses / dataset.masses.sum()
            found = calibration.fit(
                calibration.Scored(scores, truth, weights), prior, dict.fromkeys(keys, 1.0)
            )[0]
            judged = judged._replace(probabilities=calibration.softmax(found.logits(scores)))
        return judged._replace(scores=scores) if job.metric in NEED_SCORES else judged


def _best(results: list[Judged], evidence: list[float], metric: Metric) -> int:
    """The candidate that gains most on the first, among those whose gain is no accident."""
    order = np.argsort(results[0].truth, kind="stable")
    parts = [order[part::_PARTS] for part in range(_PARTS)]
    losses = np.array([[own.take(part).loss(metric) for part in parts] for own in results])
    gains = (losses[0] - losses)[:, ~np.isnan(losses).any(axis=0)]
    if gains.shape[1] < 3:
        return 0
    means, errors = gains.mean(axis=1), gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
    return int(np.argmax(means * (means > errors * evidence)))
