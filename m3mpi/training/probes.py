"""Carrying a calibration over from the folds' networks to the final one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.model.calibration import Calibration
from m3mpi.model.network import Network
from m3mpi.prediction.predict import discriminants
from m3mpi.runtime.executor import Executor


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

    def applied_to(self, network: Network, executor: Executor) -> Network:
        scored = discriminants(network.in_memory(), self.probes, executor)
        moved = self.calibration.with_means(scored.scores, scored.shares(self.prior), self.means)
        return replace(network, recipe=network.recipe.with_last_source(calibration=moved))
