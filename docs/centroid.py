"""A worked plug-in: each module is the hyperplane midway between its two sides' means."""

import numpy as np

from m3mpi import Learner, share, star_sum


class Centroid(Learner, frozen=True, kw_only=True):
    shift: float = 0.0  # an option, set by `learner.shift` in a job

    def fit_one(self, problem, chosen, sides, seed, grid):
        # Each rank takes its share of the columns, and `*sum` gives every rank the whole.
        means = np.zeros((2, problem.rows.shape[1]))
        low, high = share(grid, means.shape[1])
        for column in range(low, high):
            means[:, column] = np.bincount(sides, problem.rows[chosen, column]) / np.bincount(sides)
        star_sum(grid, means)
        weights = means[0] - means[1]
        bias = self.shift - weights @ means.mean(axis=0)
        return np.append(weights, bias).astype(np.float32), 1, True

    def score_one(self, module, rows):
        values = module.view(np.float32)
        return rows @ values[:-1] + values[-1]
