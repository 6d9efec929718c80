"""Learners that misbehave on purpose."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from m3mpi import Learner, Needs, star_sum
from m3mpi.learners.core.grid import checkpoint_due, keep


def _world_rank():
    return int(os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK", 0)))


class Seeded(Learner, frozen=True, kw_only=True):
    """Each module is its own seed, so a module stored in the wrong place changes the digest."""

    def needs(self, rows, width):
        return Needs(1.0 + 0 * rows, 2, 0)

    def fit_one(self, problem, chosen, sides, seed, grid):
        return np.array([seed]), 1, True

    def score_one(self, module, rows):
        return np.zeros(len(rows))


class FailsOnRank(Seeded, frozen=True, kw_only=True):
    rank: int = 1
    others_sleep: float = 0.0

    def fit_one(self, problem, chosen, sides, seed, grid):
        if _world_rank() == self.rank:
            raise ZeroDivisionError("on purpose")
        time.sleep(self.others_sleep)
        star_sum(grid, np.zeros(1000))
        return super().fit_one(problem, chosen, sides, seed, grid)


class Slow(Seeded, frozen=True, kw_only=True):
    """Slow for as long as a file named `slow` exists, and until Slurm restarts its job."""

    def fit_one(self, problem, chosen, sides, seed, grid):
        if Path("slow").exists() and "SLURM_RESTART_COUNT" not in os.environ:
            time.sleep(0.3)
        return super().fit_one(problem, chosen, sides, seed, grid)


class Signalling(Seeded, frozen=True, kw_only=True):
    """Quick modules, during which rank 1 alone is signalled."""

    def fit_one(self, problem, chosen, sides, seed, grid):
        if _world_rank() == 1:
            os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.005)
        return super().fit_one(problem, chosen, sides, seed, grid)


class Unrepeatable(Learner, frozen=True, kw_only=True):
    def fit_one(self, problem, chosen, sides, seed, grid):
        means = [problem.rows[chosen[sides == side]].mean(axis=0) for side in (0, 1)]
        return np.float32(means) + np.float32(np.random.default_rng().random() / 1000), 1, True

    def score_one(self, module, rows):
        near, far = (((rows - m) ** 2).sum(axis=1) for m in module.view("f4").reshape(2, -1))
        return far - near


class FailsInGrid(Seeded, frozen=True, kw_only=True):
    place: int = 0

    def fit_one(self, problem, chosen, sides, seed, grid):
        star_sum(grid, np.zeros(9))
        if grid.rank == self.place:
            raise ZeroDivisionError("on purpose")
        star_sum(grid, np.zeros(1000))
        return super().fit_one(problem, chosen, sides, seed, grid)


class Waiting(Seeded, frozen=True, kw_only=True):
    """Says in a file that it has begun, and ends only if it is stopped."""

    def fit_one(self, problem, chosen, sides, seed, grid):
        Path("waiting").touch()
        while True:
            time.sleep(0.01)
            if checkpoint_due(grid):
                keep(grid, np.zeros(1, np.int64))
