"""Fitting probabilities on rows that the modules which scored them were not trained on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.errors import InputError
from m3mpi.model import calibration
from m3mpi.model.calibration import Scored
from m3mpi.model.recipe import Recipe
from m3mpi.training.blueprint import Decomposition
from m3mpi.training.cross_validation import Trial, cross_validate
from m3mpi.training.folds import FOLDS, Fold, Splitter
from m3mpi.training.probes import Calibrated
from m3mpi.training.run import Run

_ENOUGH_ROWS = 1000  # Further folds are fitted until the rarest class has had so many held out.
_PROBES_OF_A_CLASS = 2000
_MOST_SCORES = 1 << 20


def calibrate(
    splitter: Splitter,
    candidates: Sequence[Callable[[Dataset, Run], Decomposition]],
    recipe: Recipe,
    run: Run,
) -> list[Calibrated]:
    """A calibration for each candidate, which prepares a fit of a fold's rows."""
    dataset, seed = splitter.dataset, recipe.seed
    folds, most = _folds(splitter, recipe), _MOST_SCORES // len(dataset.counts) ** 2 + 16
    probes = dataset.capped(min(_PROBES_OF_A_CLASS, most), seed)
    # Each network scores rows that it did not learn, and those of the probes that it did.
    held = [fold.judged.capped(max(most // len(folds), 1), seed) for fold in folds]
    learnt = [fold.trained.where(probes.is_chosen) for fold in folds]
    asked = [dataset.where(a.is_chosen | b.is_chosen) for a, b in zip(held, learnt, strict=True)]
    trials = [
        Trial(prepare, Fold(fold.trained, rows))
        for prepare in candidates
        for fold, rows in zip(folds, asked, strict=True)
    ]
    run.reporter.say(f"calibrating probabilities on {len(folds)} fold{'s' * (len(folds) > 1)}")
    answers, results = cross_validate(trials, run), []

    masses = recipe.masses(dataset.classes.keys)
    prior = np.array(list(masses.values())) / sum(masses.values())
    preferences = recipe.preferences(dataset.classes.keys)
    draws = sum(rows.masses.sum() if splitter.divides_weights else len(rows) for rows in held)
    for _ in candidates:
        scores = [next(answers).scores for _ in folds]
        held_out = map(_scored, scores, asked, held, strict=True)
        pooled = Scored(*map(np.concatenate, zip(*held_out, strict=True)))
        fitted, loss = calibration.fit(pooled, prior, preferences, draws)
        at_probes = map(_scored, scores, asked, learnt, strict=True)
        means = [fitted.means(part.scores, part.shares(prior)) for part in at_probes]
        results.append(Calibrated(fitted, loss, probes.gathered(), prior, np.mean(means, axis=0)))
    return results


def _folds(splitter: Splitter, recipe: Recipe) -> list[Fold]:
    """Every class trains in each of them, and is judged in some."""
    dataset, asked = splitter.dataset, recipe.validation and recipe.validation.folds
    try:
        folds = splitter.folds(asked or FOLDS, 2)
    except InputError:  # Groups and times cannot both be obeyed, or all rows are copies of one.
        splitter = splitter.ignoring("times") if splitter.times is not None else _plain(splitter)
        folds = splitter.folds(asked or FOLDS, 2)
    is_present = dataset.counts > 0
    count = asked or -(-_ENOUGH_ROWS * FOLDS // int(dataset.counts[is_present].min()))
    if not _unjudged(folds[-count:])[is_present].any():
        folds = folds[-count:]  # With times, these are the latest.
    lacking = [is_present & (_unjudged(folds) | (fold.trained.counts == 0)) for fold in folds]
    if not np.any(lacking):
        return folds
    # A class of one group, or of one period, can be split only row by row.
    singly = _plain(splitter).folds(max(len(folds), 2), 2)
    return [
        _with_classes(fold, singly[number % len(singly)], classes, dataset)
        for number, (fold, classes) in enumerate(zip(folds, lacking, strict=True))
    ]


def _plain(splitter: Splitter) -> Splitter:
    return Splitter(splitter.ignoring("times", "validation_groups").dataset, splitter.seed, None)


def _unjudged(folds: list[Fold]) -> np.ndarray:
    return np.asarray(np.sum([fold.judged.counts for fold in folds], axis=0) == 0)


def _with_classes(fold: Fold, other: Fold, classes: np.ndarray, dataset: Dataset) -> Fold:
    """With those classes split as in the other fold. One that has a single row both trains and
    judges with it."""
    is_taken = np.append(classes, False)[dataset.labels]
    is_alone = np.append(classes & (dataset.counts == 1), False)[dataset.labels]
    sides = []
    for side, other_side in zip(fold, other, strict=True):
        rows = dataset.where(np.where(is_taken, other_side.is_chosen | is_alone, side.is_chosen))
        if dataset.weights is not None and side.weights is not None:
            rows = replace(rows, weights=np.where(is_taken, dataset.weights, side.weights))
        sides.append(rows)
    return Fold(*sides)


def _scored(scores: np.ndarray | None, asked: Dataset, wanted: Dataset) -> Scored:
    """The wanted rows, among the scores of all that were asked."""
    assert scores is not None
    is_wanted = wanted.is_chosen[asked.is_chosen]
    return Scored(scores[is_wanted], wanted.chosen_labels, wanted.chosen_weights)
