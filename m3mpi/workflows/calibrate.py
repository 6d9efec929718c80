"""Fitting probabilities on rows that the modules which scored them were not trained on."""

import msgspec
import numpy as np

from m3mpi.data.encoding import Encoding
from m3mpi.data.examples import shuffled_places
from m3mpi.learners.protocol import Learner
from m3mpi.network import answers, budget, calibration
from m3mpi.network.calibration import Calibrated
from m3mpi.network.partition import Partition
from m3mpi.network.recipe import Recipe
from m3mpi.workflows import weighting
from m3mpi.workflows.decompose import Decomposition, Encoded, Subsets
from m3mpi.workflows.fit import Run, fit

FOLDS = 5
RARE = 0.25  # A class is rare if it has under this share of the largest class's rows.
_ENOUGH_ROWS = 1000  # Further folds are fitted until the rarest class has had so many held out.
_PROBES_OF_A_CLASS = 2000
_MOST_SCORES = 1 << 20


def calibrate(
    encoded: Encoded,
    trained: np.ndarray,
    encoding: Encoding,
    learner: Learner,
    recipe: Recipe,
    run: Run,
) -> Calibrated:
    """`trained` marks the rows that modules may see. All rows are held out in their turn."""
    labels, counts = encoded.labels, recipe.counts(encoded.classes)
    places, most = shuffled_places(labels, recipe.seed), _MOST_SCORES // len(counts) ** 2 + 16
    folds = np.floor(places * FOLDS)
    # A class's first row is in every fold's training, so each network has every class.
    trained, is_alone = trained | (places < 0), encoded.counts[labels] == 1
    count = min(FOLDS, -(-_ENOUGH_ROWS * FOLDS // int(encoded.counts.min())))
    is_scored = (places * FOLDS % 1) * encoded.counts[labels] * count / FOLDS < most
    probes, scores, truths, at_probes = _probes(labels, places, encoded.counts), [], [], []
    probe_rows = encoded.rows[probes].astype(encoding.dtype)
    for fold in range(count):
        held = np.flatnonzero(((folds == fold) & is_scored) | (is_alone & (fold == 0)))
        if len(held):
            run.reporter.say(f"calibrating probabilities: fold {fold + 1} of {count}")
            part = _of_fold(encoded.take(trained & (folds != fold)), encoding, learner, recipe)
            network = fit(part, run).network.in_memory()
            scores.append(answers.scores(network, encoded.rows[held].astype(encoding.dtype)))
            truths.append(labels[held])
            inside = np.flatnonzero(folds[probes] != fold)
            at_probes.append((answers.scores(network, probe_rows[inside]), labels[probes[inside]]))
    weights = weighting.of_each_class(recipe.class_weight, counts)
    found, loss = calibration.fit(np.concatenate(scores), np.concatenate(truths), counts, weights)
    means = [found.means(own, calibration.row_weights(truth, counts)) for own, truth in at_probes]
    row_weights = calibration.row_weights(labels[probes], counts)
    return Calibrated(found, loss, probe_rows, row_weights, np.mean(means, axis=0))


def _probes(labels: np.ndarray, places: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Some rows of each class, from every fold, and always its first."""
    most = min(_PROBES_OF_A_CLASS, _MOST_SCORES // len(counts) ** 2 + 16)
    return np.flatnonzero(((places * FOLDS % 1) * counts[labels] < most) | (places < 0))


def _of_fold(
    encoded: Encoded, encoding: Encoding, learner: Learner, recipe: Recipe
) -> Decomposition:
    rows = encoded.rows
    width = budget.work_width(encoding, rows.size / rows.shape[0])
    partition = Partition(*encoded[1:], recipe.decompose, learner, width)
    source = msgspec.structs.replace(
        recipe.sources[-1], fingerprints=encoded.fingerprints(), calibration=None
    )
    recipe = msgspec.structs.replace(recipe, sources=[source])
    return Decomposition(encoding, learner, recipe, Subsets.of(encoded, partition, recipe.seed))
