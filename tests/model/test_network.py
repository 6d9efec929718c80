"""The decomposition, the MIN, MAX and INV units, and the search that skips modules."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import InputError, M3Classifier
from m3mpi.model import answers, search, units
from m3mpi.partition.plan import Plan
from tests import naive
from tests.support import blobs, facts

shapes = st.lists(st.integers(1, 5), min_size=2, max_size=6)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def plan_of(subsets):
    owners = np.repeat(np.arange(len(subsets)), subsets)
    return Plan(list(map(str, range(len(subsets)))), owners, np.ones(len(owners), int), False)


@given(shapes)
def test_modules_are_the_pairs_of_subsets_of_different_classes(subsets):
    plan = plan_of(subsets)
    owners = plan.subset_class
    pairs = [
        [s, t] for s, t in itertools.combinations(range(len(owners)), 2) if owners[s] != owners[t]
    ]
    assert plan.subsets_of(np.arange(plan.modules)).tolist() == pairs
    even = [module for module, pair in enumerate(pairs) if pair[0] % 2 == pair[1] % 2 == 0]
    assert plan.modules_among(np.arange(0, len(owners), 2)).tolist() == even


@given(shapes, st.integers(0, 999))
def test_the_units_are_equation_11(subsets, seed):
    plan = plan_of(subsets)
    outputs, firsts = np.random.default_rng(seed).normal(size=(plan.modules, 4)), plan.class_starts
    by_pair = dict(zip(map(tuple, plan.subsets_of(np.arange(plan.modules))), outputs, strict=True))
    for row, found in enumerate(units.discriminants(outputs, firsts, False).T):

        def h(i, j, k, m, row=row):
            return by_pair[firsts[i] + k, firsts[j] + m][row]

        assert found.tolist() == naive.discriminants(h, subsets)


@given(shapes, st.integers(0, 999), st.booleans(), st.sampled_from([None, -1.0, 0.0, 0.5]))
def test_the_search_agrees_with_full_evaluation_also_on_ties(subsets, seed, coarse, reject):
    plan = plan_of(subsets)
    outputs = np.random.default_rng(seed).normal(size=(plan.modules, 60))
    outputs = np.rint(outputs) if coarse else outputs
    best, accepted = search.winners(
        plan,
        60,
        lambda rows, modules: outputs[np.ix_(modules, rows)],
        -np.inf if reject is None else reject,
    )
    scores = units.discriminants(outputs, plan.class_starts, False).T
    is_rejected = scores.max(axis=1) < (-np.inf if reject is None else reject)
    expected = np.where(is_rejected, answers.REJECTED, scores.argmax(axis=1))
    assert np.where(accepted, best, answers.REJECTED).tolist() == expected.tolist()


def test_the_search_skips_most_modules_of_a_real_network():
    rows, labels = blobs(3000, 30, 10, spread=2)
    network = M3Classifier("mlp", subsets=10).fit(rows, labels).network_
    encoded, scorer, evaluated = rows.astype("f4"), network.scorer, []

    def counting(rows, chosen, modules, subsets):
        evaluated.append(len(chosen) * len(modules))
        return scorer(rows, chosen, modules, subsets)

    expected = answers.scores(network, encoded).argmax(axis=1)
    vars(network)["scorer"] = counting
    assert (answers.classify(network, encoded, None) == expected).all()
    assert sum(evaluated) < 0.25 * len(rows) * network.plan.modules


def members(model):
    network = model.network_
    return np.split(network.origins, network.plan.starts[1:-1])


@pytest.mark.parametrize("overlap", [0, 0.5])
@pytest.mark.parametrize("method", ["random", "hyperplane", "cluster"])
def test_subsets_cover_their_class_and_round_to_the_nearest_count(method, overlap):
    rows, labels = blobs(299, 4, 1)[0], np.repeat([0, 1, 2], [124, 126, 49])
    model = M3Classifier("gzc", method=method, subset_size=50, overlap=overlap).fit(rows, labels)
    parts = members(model)
    assert [len(part) for part in parts] == [
        round(n * (1 + overlap)) for n in (62, 62, 42, 42, 42)
    ] + [49]
    assert all(len(set(part)) == len(part) for part in parts)
    assert set(np.concatenate(parts[2:5])) == set(range(126))


@pytest.mark.parametrize("method", ["hyperplane", "cluster"])
def test_geometric_subsets_find_separate_clouds(method):
    clouds = np.arange(200) % 4
    rows = np.random.default_rng(0).normal(size=(201, 3))
    rows[:200] += np.array([[0, 0, 0], [30, 0, 0], [0, 90, 0], [30, 90, 0]])[clouds]
    model = M3Classifier("gzc", method=method, subsets={0: 4}, scale="none")
    parts = members(model.fit(rows, np.arange(201) // 200))
    assert sorted(sorted(set(clouds[part])) for part in parts[:4]) == [[0], [1], [2], [3]]


def test_a_group_column_gives_the_subsets_and_is_no_feature():
    rows, labels = blobs(120, 3, 2)
    sites = np.arange(120) // 2 % 3
    model = M3Classifier(group=3).fit(np.column_stack([rows, sites]), labels)
    assert [set(sites[labels == 0][part]) for part in members(model)[:3]] == [{0}, {1}, {2}]
    assert model.n_modules_ == 9 and model.score(rows, labels) > 0.9


def test_a_class_is_split_by_default_only_when_memory_demands_it():
    source = "synthetic:blobs,rows=30000,classes=3", "--learner=perceptron"
    assert facts("plan", *source)["modules"] == 3
    assert (
        facts("plan", "synthetic:blobs,rows=9000,classes=3", "--set=decompose.module_mb=2")[
            "modules"
        ]
        > 3
    )


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"method": "none"}, "aq or id3"),
        ({"subsets": {7: 2}}, "no class '7'"),
        ({"subsets": 2, "subset_size": 9}, "not both"),
        ({"method": "group"}, "go together"),
    ],
)
def test_options_that_disagree_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        M3Classifier(**options).fit(*blobs())
