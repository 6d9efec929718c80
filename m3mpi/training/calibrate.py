"""Fitting probabilities on rows that the modules which scored them were not trained on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from m3mpi.dataset.dataset import LEFT_OUT, Dataset
from m3mpi.encoding.encoder import Encoder
from m3mpi.learners.protocol import Learner
from m3mpi.model import calibration
from m3mpi.model.calibration import Calibration
from m3mpi.model.network import Network
from m3mpi.model.recipe import Recipe
from m3mpi.prediction.predict import discriminants
from m3mpi.training import weighting
from m3mpi.training.fit import fit_aside
from m3mpi.training.run import Run

FOLDS = 5
RARE = 0.25  # A class is rare if it has under this share of the largest class's rows.
_ENOUGH_ROWS = 1000  # Further folds are fitted until the rarest class has had so many held out.
_PROBES_OF_A_CLASS = 2000
_MOST_SCORES = 1 << 20


class Calibrated(NamedTuple):
    """What cross-validation found.

    The final network's scores may lie higher or lower than those of the folds' networks. So it
    is held to their mean probabilities on some of its own training rows, the probes.
    """

    calibration: Calibration
    loss: float
    probes: Dataset
    prior: np.ndarray
    means: np.ndarray

    def applied_to(self, network: Network, run: Run) -> Network:
        own = discriminants(network.in_memory(), self.probes, run.executor)
        found = self.calibration.with_means(own.scores, own.shares(self.prior), self.means)
        return replace(network, recipe=network.recipe.with_calibration(found))


def calibrate(
    dataset: Dataset,
    trained: Dataset,
    encoder: Encoder,
    learner: Learner,
    recipe: Recipe,
    run: Run,
    on_disk: bool,
) -> Calibrated:
    """Modules see only the `trained` among the examples, but all are held out in their turn."""
    counts, count = (
        recipe.counts(dataset.classes.keys),
        min(FOLDS, -(-_ENOUGH_ROWS * FOLDS // int(dataset.counts.min()))),
    )
    folds, turns = _folds(dataset, trained, recipe.seed)
    most = _MOST_SCORES // len(counts) ** 2 + 16
    probes = dataset.where(turns < min(_PROBES_OF_A_CLASS, most) // FOLDS)
    # A class of one row cannot be held out, so that row is scored as it is.
    is_alone = np.append(dataset.counts == 1, False)[dataset.labels]
    held_out, at_probes = [], []
    for fold in range(count):
        held = dataset.where(((folds == fold) & (turns < most // count)) | (is_alone & (fold == 0)))
        if len(held):
            run.reporter.say(f"calibrating probabilities: fold {fold + 1} of {count}")
            network = fit_aside(
                trained.where(folds != fold), encoder, learner, recipe, run, on_disk
            )
            held_out.append(discriminants(network, held, run.executor))
            at_probes.append(discriminants(network, probes.where(folds != fold), run.executor))
    scored = calibration.Scored(*map(np.concatenate, zip(*held_out, strict=True)))
    prior = np.array(list(counts.values())) * dataset.masses / dataset.counts
    prior /= prior.sum()
    weights = weighting.of_each_class(recipe.class_weight, counts)
    found, loss = calibration.fit(scored, prior, weights)
    means = [found.means(own.scores, own.shares(prior)) for own in at_probes]
    return Calibrated(found, loss, probes, prior, np.mean(means, axis=0))


def _folds(dataset: Dataset, trained: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold, and its turn among its class's rows there.

    One trained row of each class is in no fold, so that every fold's network has every class.
    """
    folds, turns = (
        np.full(len(dataset.labels), -1, np.int8),
        np.zeros(len(dataset.labels), np.int32),
    )
    random = np.random.default_rng(seed)
    for rows in np.split(dataset.class_order, dataset.class_starts[1:-1]):
        random.shuffle(rows)
        rows = np.delete(rows, np.argmax(trained.labels[rows] != LEFT_OUT))
        turns[rows], folds[rows] = np.divmod(np.arange(len(rows)), FOLDS)
    return folds, turns
