"""Fitting probabilities on rows that the modules which scored them were not trained on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from m3mpi.data.encoder import Encoder
from m3mpi.data.examples import LEFT_OUT, Examples
from m3mpi.learners.protocol import Learner
from m3mpi.network import calibration
from m3mpi.network.calibration import Calibration
from m3mpi.network.network import Network
from m3mpi.network.recipe import Recipe
from m3mpi.workflows import weighting
from m3mpi.workflows.fit import fit_aside
from m3mpi.workflows.predict import discriminants
from m3mpi.workflows.run import Run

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
    probes: Examples
    prior: np.ndarray
    means: np.ndarray

    def applied_to(self, network: Network, run: Run) -> Network:
        own = discriminants(network.in_memory(), self.probes, run.executor)
        found = self.calibration.with_means(own.scores, own.shares(self.prior), self.means)
        return replace(network, recipe=network.recipe.with_calibration(found))


def calibrate(
    examples: Examples,
    trained: Examples,
    encoder: Encoder,
    learner: Learner,
    recipe: Recipe,
    run: Run,
    on_disk: bool,
) -> Calibrated:
    """Modules see only the `trained` among the examples, but all are held out in their turn."""
    counts, count = (
        recipe.counts(examples.classes.keys),
        min(FOLDS, -(-_ENOUGH_ROWS * FOLDS // int(examples.counts.min()))),
    )
    folds, turns = _folds(examples, trained, recipe.seed)
    most = _MOST_SCORES // len(counts) ** 2 + 16
    probes = examples.where(turns < min(_PROBES_OF_A_CLASS, most) // FOLDS)
    # A class of one row cannot be held out, so that row is scored as it is.
    is_alone = np.append(examples.counts == 1, False)[examples.labels]
    held_out, at_probes = [], []
    for fold in range(count):
        held = examples.where(
            ((folds == fold) & (turns < most // count)) | (is_alone & (fold == 0))
        )
        if len(held):
            run.reporter.say(f"calibrating probabilities: fold {fold + 1} of {count}")
            network = fit_aside(
                trained.where(folds != fold), encoder, learner, recipe, run, on_disk
            )
            held_out.append(discriminants(network, held, run.executor))
            at_probes.append(discriminants(network, probes.where(folds != fold), run.executor))
    scored = calibration.Scored(*map(np.concatenate, zip(*held_out, strict=True)))
    prior = np.array(list(counts.values())) * examples.masses / examples.counts
    prior /= prior.sum()
    weights = weighting.of_each_class(recipe.class_weight, counts)
    found, loss = calibration.fit(scored, prior, weights)
    means = [found.means(own.scores, own.shares(prior)) for own in at_probes]
    return Calibrated(found, loss, probes, prior, np.mean(means, axis=0))


def _folds(examples: Examples, trained: Examples, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold, and its turn among its class's rows there.

    One trained row of each class is in no fold, so that every fold's network has every class.
    """
    folds, turns = (
        np.full(len(examples.labels), -1, np.int8),
        np.zeros(len(examples.labels), np.int32),
    )
    random = np.random.default_rng(seed)
    for rows in np.split(examples.class_order, examples.class_starts[1:-1]):
        random.shuffle(rows)
        rows = np.delete(rows, np.argmax(trained.labels[rows] != LEFT_OUT))
        turns[rows], folds[rows] = np.divmod(np.arange(len(rows)), FOLDS)
    return folds, turns
