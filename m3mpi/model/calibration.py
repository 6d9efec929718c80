"""Turning scores into probabilities.

A class's logit is one rising function of its raw score g, plus a bias of its own. The bias
carries how rare the class is, whatever weights or sampling its modules were trained with.
"""

import math
from typing import NamedTuple, Self

import msgspec
import numpy as np

_LEVELS = np.concatenate([np.geomspace(1e-3, 0.05, 8), np.linspace(0.1, 0.5, 9)])
_LEVELS = np.union1d(_LEVELS, 1 - _LEVELS)
_BIAS_STEPS = 4
_NEVER = -1000.0  # a logit whose probability is 0
_DOUBT = 1.0  # the precision of a Gaussian prior on each slope, in rows


class Scored(NamedTuple):
    """Rows of a table, with their raw scores."""

    scores: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def shares(self, prior: np.ndarray) -> np.ndarray:
        """Row weights that give the classes the shares that they have in the whole table."""
        masses = np.bincount(self.labels, self.weights, len(prior))
        return np.asarray(self.weights * prior[self.labels] / masses[self.labels])


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    """logit = slope * g + interp(g, knots, heights) + the class's bias."""

    slope: float
    knots: list[float]
    heights: list[float]
    biases: dict[str, float]
    # The answer is the class with the largest probability times weight. In networks of formats 1
    # and 2 there are no weights, and the answer is the class with the largest g.
    weights: dict[str, float] | None

    def logits(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.astype(np.float64)
        curve = np.interp(scores, self.knots, self.heights)
        return np.asarray(self.slope * scores + curve + list(self.biases.values()))

    def means(self, scores: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        return np.asarray((softmax(self.logits(scores)) * row_weights[:, None]).sum(axis=0))

    def with_means(self, scores: np.ndarray, row_weights: np.ndarray, wanted: np.ndarray) -> Self:
        """With the biases moved so that these rows' mean probabilities come near those wanted.

        There are only a few steps, since for rows that are all but certain no bias would do.
        """
        moved = self
        for _ in range(_BIAS_STEPS):
            means = moved.means(scores, row_weights)
            change = np.log(np.maximum(wanted, 1e-12) / np.maximum(means, 1e-12))
            biases = dict(
                zip(self.biases, (list(moved.biases.values()) + change).tolist(), strict=True)
            )
            moved = msgspec.structs.replace(moved, biases=biases)
        return moved

    def without(self, key: str) -> Self:
        def rest(by_class: dict[str, float]) -> dict[str, float]:
            return {other: value for other, value in by_class.items() if other != key}

        weights = self.weights and rest(self.weights)
        return msgspec.structs.replace(self, biases=rest(self.biases), weights=weights)


def of_log_odds(inflation: np.ndarray, weights: dict[str, float]) -> Calibration:
    """For scores that are log odds against the strongest rival. Held to at most 0, they are logits.

    `inflation` is how much commoner each class was in training than it is, or 0 if it had no rows.
    """
    biases = [-math.log(factor) if factor else _NEVER for factor in inflation]
    line = [_NEVER, 0.0]
    return Calibration(
        slope=0.0,
        knots=line,
        heights=line,
        biases=dict(zip(weights, biases, strict=True)),
        weights=weights,
    )


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fit(
    held_out: Scored, prior: np.ndarray, weights: dict[str, float], draws: float
) -> tuple[Calibration, float]:
    """The likeliest calibration for held-out rows, and its log loss on them.

    `prior` has the classes' shares of the whole table, for which the held-out rows stand.
    `draws` is how many observations they are.
    """
    from scipy.optimize import minimize

    is_present, shares = prior > 0, held_out.shares(prior)
    scores, prior = held_out.scores[:, is_present].astype(np.float64), prior[is_present]
    labels, (rows, classes) = (is_present.cumsum() - 1)[held_out.labels], scores.shape
    # As in Platt's method, smoothed targets keep perfect scores from claiming certainty.
    targets = np.tile(prior / (draws + 1), (rows, 1))
    targets[np.arange(rows), labels] += draws / (draws + 1)
    knots, shapes = _shapes(scores)
    terms = np.array([scores, *(np.interp(scores, knots, shape) for shape in shapes)])
    contrasts = terms - terms.mean(axis=2, keepdims=True)
    sizes = np.sqrt(np.square(contrasts).mean(axis=(1, 2)))
    sizes[sizes < 1e-150] = np.inf
    contrasts /= sizes[:, None, None]
    count, steps = len(terms), 1 / np.sqrt(prior)  # The steps even out the biases' curvatures.

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, biases = values[:count], values[count:] * steps
        logits = np.einsum("t,trc->rc", slopes, contrasts) + biases
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits)
        totals = odds.sum(axis=1)
        each = np.log(totals) - np.einsum("rc,rc->r", targets, logits)
        errors = (odds / totals[:, None] - targets) * shares[:, None]
        by_slopes = np.einsum("trc,rc->t", contrasts, errors) + _DOUBT / draws * slopes
        penalty = _DOUBT / draws * np.square(slopes).sum() / 2
        return (each * shares).sum() + penalty, np.append(by_slopes, errors.sum(axis=0) * steps)

    start = np.append(np.zeros(count), np.log(prior) / steps)
    bounds = [(0, None)] * count + [(None, None)] * classes
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-9)
    slopes, biases = best.x[:count] / sizes, np.full(len(weights), _NEVER)
    biases[is_present] = best.x[count:] * steps
    calibration = Calibration(
        slope=float(slopes[0]),
        knots=knots.tolist(),
        heights=(slopes[1:, None] * shapes).sum(axis=0).tolist(),
        biases=dict(zip(weights, biases.tolist(), strict=True)),
        weights=weights,
    )
    return calibration, float(best.fun)


def _shapes(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and the heights of rising functions that do not depend on the scores' scale: the
    logit of a score's rank, and its sign. Votes and leaves make scores that need them."""
    ranked = np.sort(scores, axis=None)
    first, end = np.searchsorted(ranked, 0), np.searchsorted(ranked, 0, side="right")
    places = np.append(_LEVELS * len(ranked), [0, first - 1, first, end, len(ranked)])
    knots = np.unique(ranked[places.astype(np.int64).clip(0, len(ranked) - 1)])
    ranks = np.searchsorted(ranked, knots) + np.searchsorted(ranked, knots, side="right")
    shares = (ranks / (2 * len(ranked))).clip(_LEVELS[0], _LEVELS[-1])
    return knots, np.array([np.log(shares / (1 - shares)), np.sign(knots)])
