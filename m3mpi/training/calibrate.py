"""Fitting probabilities on rows that the modules which scored them were not trained on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from m3mpi.dataset.dataset import Dataset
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
    """The last ones, which with times are the latest. Each one's network has every class."""
    dataset, asked = splitter.dataset, recipe.validation and recipe.validation.folds
    rarest = int(dataset.counts[dataset.counts > 0].min())
    count = asked or min(FOLDS, -(-_ENOUGH_ROWS * FOLDS // rarest))
    if len(dataset) == np.count_nonzero(dataset.counts) and not splitter.divides_weights:
        return [Fold(dataset, dataset)]
    return [_with_all_classes(fold, dataset) for fold in splitter.folds(asked or FOLDS, 2)[-count:]]


def _with_all_classes(fold: Fold, dataset: Dataset) -> Fold:
    """A class that cannot be on both sides is learnt, and its rows are scored as they are."""
    is_lacking = np.append((fold.trained.counts == 0) & (dataset.counts > 0), False)
    if not is_lacking.any():
        return fold
    is_added = is_lacking[dataset.labels]
    trained = dataset.where(fold.trained.is_chosen | is_added)
    if dataset.weights is not None and fold.trained.weights is not None:
        trained = replace(
            trained, weights=np.where(is_added, dataset.weights, fold.trained.weights)
        )
    return Fold(trained, fold.judged)


def _scored(scores: np.ndarray | None, asked: Dataset, wanted: Dataset) -> Scored:
    """The wanted rows, among the scores of all that were asked."""
    assert scores is not None
    is_wanted = wanted.is_chosen[asked.is_chosen]
    return Scored(scores[is_wanted], wanted.chosen_labels, wanted.chosen_weights)
