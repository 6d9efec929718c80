"""Boosted trees, against a naive booster and against LightGBM."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import check_learner
from m3mpi.learners.boost import contributions, forest, histograms, scoring
from m3mpi.learners.boost.learner import Boost
from m3mpi.learners.core.grid import alone
from m3mpi.learners.protocol import Batch, Problem, Trained
from m3mpi.runtime.team import Team

PLAIN = {"row_share": 1, "column_share": 1}


def coded(seed, rows, levels, gaps=0.0):
    """Rows of codes, the positive ones first, and their count."""
    random = np.random.default_rng(seed)
    codes = random.integers(1, levels, (rows, len(levels)))
    odds = np.sin(3 * codes[:, :3] / levels[:3] + seed).sum(axis=1) * (-1) ** codes[:, 0]
    odds = 2 * (odds - odds.mean()) + random.logistic(size=rows)
    codes[random.random(codes.shape) < gaps] = 0
    positive = np.clip(np.count_nonzero(odds > 0), 1, rows - 1)
    return codes[np.argsort(-odds)].astype(np.min_scalar_type(max(levels) - 1)), positive


def problem_of(codes, positive, levels, ordered=None, **more):
    ordered = np.ones(len(levels), bool) if ordered is None else np.array(ordered)
    starts = np.array([0, positive, codes.shape[0]])
    return Problem(codes, starts, "ab", np.diff(starts), np.array(levels), ordered, **more)


def fit(learner, problem, grid=None):
    batch = Batch(np.array([[0, 1]]), np.array([7]))
    return learner.fit(problem, batch, grid or alone()).words


def log_odds(learner, words, codes):
    trained = Trained(words, np.array([0, len(words)]), codes.shape[1], *[None] * 6)
    return learner.scorer(trained)(codes, np.arange(codes.shape[0]), np.zeros(1, int), None)[0]


def naive_boost(codes, truth, weights, ordered, learner):
    """The log odds of the training rows, by trying every test on every leaf."""
    tests = []
    for line, is_ordered in zip(codes.T, ordered, strict=True):
        for code in np.unique(line):
            tests += [line <= code, (line <= code) & (line > 0)] if is_ordered else [line == code]
    scores = np.full(len(codes), np.log(weights[truth].sum() / weights[~truth].sum()))
    for _ in range(learner.trees):
        chance = 1 / (1 + np.exp(-scores))
        slopes, curvatures = weights * (truth - chance), weights * chance * (1 - chance)
        row = curvatures.sum() / weights.sum()
        penalty, least = learner.penalty * row, learner.min_rows * row
        leaves = [np.ones(len(codes), bool)]
        while len(leaves) < learner.leaves:
            offers = []
            for number, leaf in enumerate(leaves):
                for test in tests:
                    parts = leaf & test, leaf & ~test, leaf
                    if all(curvatures[part].sum() >= least for part in parts):
                        merits = [
                            slopes @ p * (slopes @ p) / (curvatures @ p + penalty) for p in parts
                        ]
                        offers.append((merits[0] + merits[1] - merits[2], number, parts[:2]))
            gain, number, parts = max(offers, key=lambda offer: offer[0], default=(0, 0, ()))
            if gain <= 0:
                break
            leaves[number : number + 1] = parts
        for leaf in leaves:
            scores[leaf] += learner.rate * (slopes @ leaf) / (curvatures @ leaf + penalty)
    return scores


@pytest.mark.parametrize("seed", range(6))
def test_it_grows_the_trees_of_a_naive_booster(seed):
    levels, ordered = [4, 9, 20, 4, *[3] * 20 * (seed % 2)], [False, True, True, False]
    ordered += [True] * (len(levels) - 4)
    codes, positive = coded(seed, 300, levels, gaps=0.1 * (seed % 3))
    random = np.random.default_rng(seed)
    codes[:, 4:] = np.where(random.random(codes[:, 4:].shape) < 0.9, 2, codes[:, 4:])  # sparse
    weights = random.uniform(1, 3, 300).astype(np.float32)
    problem = problem_of(codes, positive, levels, ordered, row_weights=weights)
    learner = Boost(trees=4, leaves=7, rate=0.5, penalty=3, min_rows=6.5, **PLAIN)
    expected = naive_boost(
        codes, np.arange(300) < positive, weights.astype(float), ordered, learner
    )
    assert log_odds(learner, fit(learner, problem), codes) == pytest.approx(expected, abs=1e-3)


@given(st.integers(0, 1000), st.integers(2, 200))
def test_whole_weights_act_like_repeated_rows(seed, rows):
    levels, learner = [30, 5, 200], Boost(trees=8, **PLAIN)
    codes, positive = coded(seed, rows, levels, gaps=0.1)
    counts = np.random.default_rng(seed).integers(1, 5, rows)
    weighted = problem_of(codes, positive, levels, row_weights=counts.astype(np.float32))
    repeated = problem_of(codes.repeat(counts, axis=0), counts[:positive].sum(), levels)
    assert np.array_equal(fit(learner, weighted), fit(learner, repeated))


def mixed_problem(rows=3000):
    levels = [300, 6, 700, 40, 3]
    codes, positive = coded(0, rows, levels, gaps=0.05)
    held_out = np.arange(rows) % 5 == 2
    return problem_of(codes, positive, levels, [False, False, True, True, True], held_out=held_out)


@pytest.mark.parametrize("rows", [9, 3000])
def test_any_grid_grows_the_same_module(rows):
    problem, learner = mixed_problem(rows), Boost(leaves=6, patience=3, rate=0.5, thresholds=9)
    together = Team(None, 3).run(lambda grid: fit(learner, problem, grid), print)
    assert np.array_equal(together, fit(learner, problem))


def test_it_resumes_from_every_checkpoint():
    problem, learner, saved = mixed_problem(), Boost(patience=3, rate=0.4, refits=2), []
    team = Team(None)

    def keep_and_ask_again(progress):
        saved.append(progress)
        team.saving[0] = 1

    team.saving[0] = 1
    whole = team.run(lambda grid: fit(learner, problem, grid), keep_and_ask_again)
    assert len(saved) > 3
    for progress in saved:
        assert np.array_equal(fit(learner, problem, alone()._replace(progress=progress)), whole)
    changed = saved[-1].copy()
    changed.view(forest.LEAF)["value"][-1] += 1
    assert not np.array_equal(fit(learner, problem, alone()._replace(progress=changed)), whole)


def test_leaves_whose_histograms_find_no_room_are_counted_again(monkeypatch):
    problem, learner = mixed_problem(), Boost(trees=5)
    roomy = fit(learner, problem)
    for room in (0, 20_000):
        monkeypatch.setattr(histograms, "MOST_BYTES", room)
        assert np.array_equal(fit(learner, problem), roomy)


def test_it_keeps_the_protocol():
    check_learner("boost")
    check_learner("boost", trees=20)


def expected_output(trees, row, known):
    """The mean output for a row of which only some columns are known, by following both ways."""

    def below(tree, number, after):
        """The cover, and the expected value, of a leaf as it was after so many splits."""
        for new, test in list(enumerate(tree))[after + 1 :]:
            if test["parent"] == number:
                (kept, moved), column = (
                    (below(tree, n, new) for n in (number, new)),
                    columns[test["feature"]],
                )
                cover, bin_ = (
                    kept[0] + moved[0],
                    trees.tables[trees.starts[test["feature"]] + row[column]],
                )
                if column in known:
                    return cover, (
                        moved if (int(bin_) - int(test["low"])) % 256 <= test["span"] else kept
                    )[1]
                return cover, (kept[0] * kept[1] + moved[0] * moved[1]) / cover
        return float(tree[number]["cover"]), float(tree[number]["value"])

    columns = trees.columns.tolist()
    return sum(below(tree, 0, 0)[1] for tree in forest.trees_of(trees.leaves))


def test_contributions_are_the_shapley_values_of_the_columns():
    problem, learner = mixed_problem(600), Boost(trees=3, leaves=14, min_rows=3)
    words = fit(learner, problem)
    trees, rows = forest.unpack(words), problem.rows[::150]
    columns, codes = scoring.codes_for(trees, rows)
    orders = list(itertools.permutations(columns.tolist()))
    shares = contributions.contributions(trees, codes)
    for row, line, output in zip(rows, shares, log_odds(learner, words, rows), strict=True):
        worth = functools.cache(functools.partial(expected_output, trees, row))
        expected = [
            np.mean(
                [
                    np.subtract(*(worth(frozenset(o[: o.index(c) + n])) for n in (1, 0)))
                    for o in orders
                ]
            )
            for c in columns
        ]
        assert line == pytest.approx(expected, abs=1e-6)
        assert line.sum() + worth(frozenset()) == pytest.approx(output, abs=1e-5)
