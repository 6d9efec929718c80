"""Measuring jobs by cross-validation: each is trained in every fold just as `train` would do it."""

import functools
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from m3mpi import __version__
from m3mpi.config.options import Checkpoint, Job
from m3mpi.dataset.dataset import Dataset, Piece
from m3mpi.model import positive
from m3mpi.model.answers import Answer
from m3mpi.model.hashing import fingerprint
from m3mpi.model.metrics import Judged
from m3mpi.model.modules import close_files
from m3mpi.model.registry import make_learner
from m3mpi.prediction.evaluate import Evaluation, are_scores_needed
from m3mpi.reporting import plural
from m3mpi.training.cross_validation import Trial, at_hand, cross_validate, waves
from m3mpi.training.folds import FOLDS, Fold, Splitter
from m3mpi.training.run import Run
from m3mpi.training.train import prepare


class Validated(NamedTuple):
    folds: list[Evaluation]

    @property
    def pooled(self) -> Evaluation:
        """All the held-out rows together."""
        return self.folds[0]._replace(judged=Judged.joined([fold.judged for fold in self.folds]))

    def spread(self) -> dict[str, float]:
        """Each metric's standard deviation over the folds in which it applies."""
        measures = [fold.measures() for fold in self.folds]
        by_metric = {
            metric: [fold[metric] for fold in measures if metric in fold]
            for metric in self.pooled.measures()
        }
        return {
            metric: float(np.std(values, ddof=1))
            for metric, values in by_metric.items()
            if len(values) > 1
        }


class Validator:
    """A dataset and its folds, on which any jobs are then measured alike."""

    def __init__(self, dataset: Dataset, job: Job, run: Run) -> None:
        self.run, self.reused = run, 0
        with run.executor.timeline.phase("prepare"):
            self._name = _name_of(dataset)
            self.dataset = at_hand(dataset, run)
            wanted = job.validation.folds
            self.folds = Splitter(self.dataset, job.seed).folds(wanted or FOLDS)
            self._name += f" {job.seed} {wanted}"
        self._positive = positive.place_of(job.positive, dataset.classes.keys, dataset.masses)
        if (wanted and len(self.folds) < wanted) or len(self.folds) == 1:
            run.reporter.warn(f"validation.time allows only {plural(len(self.folds), 'fold')}")

    def results(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Validated]]:
        """Each job's number and result, as soon as all its folds are done."""
        done: dict[int, dict[int, Evaluation]] = {}
        for (number, fold), answer in self._answers(jobs):
            folds = done.setdefault(number, {})
            folds[fold] = self._evaluation(jobs[number], self.folds[fold], answer)
            if len(folds) == len(self.folds):
                yield number, Validated([folds[place] for place in sorted(done.pop(number))])

    def _answers(self, jobs: Sequence[Job]) -> Iterator[tuple[tuple[int, int], Answer]]:
        """By job and fold: first those that an earlier run saved, then the others."""
        run, pending, trials = self.run, [], []
        run.sink.scope = fingerprint([self._name, list(map(essence, jobs))], np.empty(0))[:16] + "-"
        for number, job in enumerate(jobs):
            for place, fold in enumerate(self.folds):
                key = fingerprint([__version__, self._name, essence(job), place], np.empty(0))
                if saved := run.sink.recall(key):
                    self.reused += 1
                    yield (number, place), _unpacked(saved)
                else:
                    pending.append(((number, place), key))
                    trials.append(self._trial(job, fold))
        done, total = self.reused, self.reused + len(trials)
        if done:
            run.reporter.say(f"resuming after {done} of {plural(total, 'fit')}")
        for wave in waves(trials, run):
            answers, turn = list(cross_validate(wave, run)), pending[: len(wave)]
            pairs = list(zip(turn, answers, strict=True))
            run.executor.each(close_files)
            run.sink.remember({key: _packed(answer) for (_, key), answer in pairs})
            done, pending = done + len(wave), pending[len(wave) :]
            if pending:
                run.reporter.say(f"{done} of {total} fits are done")
            yield from ((place, answer) for (place, _), answer in pairs)

    def _trial(self, job: Job, fold: Fold) -> Trial:
        keys, gives_odds = self.dataset.classes.keys, make_learner(job.learner).gives_log_odds
        # A fold could find the other class rarer.
        job = replace(job, positive=keys[self._positive] if len(keys) == 2 else None)
        job = replace(job, data=replace(job.data, keep_rows=False))
        with_scores = are_scores_needed(len(keys), job.is_calibrated or gives_odds, job.metric)
        is_nested = job.is_calibrated and not gives_odds
        return Trial(functools.partial(prepare, job), fold, with_scores, is_nested)

    def _evaluation(self, job: Job, fold: Fold, answer: Answer) -> Evaluation:
        dataset, rows = self.dataset, fold.judged
        truth, weights = rows.chosen_labels, rows.chosen_weights
        judged = Judged(
            len(dataset.counts), truth, answer.classes, weights, *answer[1:], self._positive
        )
        return Evaluation(dataset.classes.spellings, judged, dataset.masses, job.metric)


def essence(job: Job) -> Job:
    """Without the keys that never change a result."""
    data = replace(job.data, train="", test=None)
    return replace(
        job,
        data=data,
        grid="auto",
        threads=None,
        memory_mb=None,
        checkpoint=Checkpoint(),
        output=None,
    )


def _name_of(dataset: Dataset) -> str:
    """A hash of all that the dataset holds."""
    by_row = (
        dataset.labels,
        dataset.weights,
        dataset.subset_groups,
        dataset.validation_groups,
        dataset.times,
    )
    hashes = [fingerprint(None, column) for column in by_row if column is not None]
    facts = [repr(dataset.schema), dataset.classes.keys, hashes, dataset.map(_name_of_piece)]
    return fingerprint(facts, np.empty(0))


def _name_of_piece(piece: Piece) -> list[str]:
    return [fingerprint(None, part) for part in piece.features]


def _packed(answer: Answer) -> bytes:
    content = io.BytesIO()
    np.savez(content, *(array for array in answer if array is not None))
    return content.getvalue()


def _unpacked(content: bytes) -> Answer:
    return Answer(*np.load(io.BytesIO(content)).values())
