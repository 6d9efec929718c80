"""The perceptron, ID3 and AQ against naive versions, on seeded random tables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from m3mpi import M3Classifier
from m3mpi.explain import rules
from m3mpi.learners.aq import learner as aq
from m3mpi.learners.core.grid import alone
from m3mpi.learners.core.system import draw, permutation
from m3mpi.learners.id3 import learner as id3
from m3mpi.learners.id3 import tree
from m3mpi.learners.perceptron.learner import Perceptron
from m3mpi.learners.protocol import Batch, Problem
from m3mpi.partition.plan import module_seeds
from m3mpi.runtime.team import Team
from tests import naive
from tests.support import facts, settings

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TEXTBOOK = {"criterion": "gain", "prune": False, "min_rows": 1}
seeds = st.integers(0, 10**6)


def table(seed, rows, columns, values, classes):
    """Sorted by label, which is the order in which a module sees its rows."""
    random = np.random.default_rng(seed)
    labels = np.sort(np.append(np.arange(classes), random.integers(0, classes, rows - classes)))
    return random.integers(0, values, (rows, columns)), labels


def seed_of_first_module(model):
    plan = model.network_.plan
    return module_seeds(plan.subset_seeds(0), plan.subsets_of(np.array([0])))[0]


@pytest.mark.parametrize("margin", [False, True])
@given(seeds, st.integers(2, 40), st.integers(1, 80), st.sampled_from([2, 5]), st.integers(-3, 3))
def test_the_perceptron_follows_the_one_by_one_rule(margin, seed, count, width, values, threshold):
    rows, labels = table(seed, count, width, values, 2)
    options = {"epochs": 6, "threshold": threshold, "delta": 0.5, "margin": margin}
    model = M3Classifier("perceptron", options=options, scale="none").fit(rows, labels)
    orders = [permutation(seed_of_first_module(model), count)] * 6
    variance = ((rows[orders[0]] - rows[np.roll(orders[0], 1)]) ** 2).sum() / (2 * count)
    steps = int(variance * min(3 * width / count, 1)), max(int(0.3 * ((rows**2).sum() / count)), 1)
    weights, limit, converged = naive.perceptron(
        rows.tolist(), labels == 0, orders, threshold, 0.5, *steps[: 2 * margin]
    )
    module = model.network_.modules.words.view("f4")
    np.testing.assert_allclose(module[:-2] * 0.5, weights, atol=1e-4)
    assert (-module[-2] - 0.5 * converged) * 0.5 == pytest.approx(limit, rel=1e-6, abs=1e-4)
    assert not converged or model.score(rows, labels) == 1


@pytest.mark.parametrize("values", [2, 5])
@given(seeds, st.integers(2, 7), st.integers(40, 300))
def test_replicas_follow_the_rule_in_rounds(values, seed, replicas, count):
    rows, labels = table(seed, count, 4, values, 2)
    rows[-1] = rows[0]  # No plane separates them, so every epoch moves the weights.
    options = {"epochs": 3, "margin": False, "replicas": replicas}
    model = M3Classifier("perceptron", options=options, scale="none").fit(rows, labels)
    start, longest = int(seed_of_first_module(model)), -(-count // replicas)
    hands = [
        [
            hand * replicas + (replica + (draw(start, hand) >> 32)) % replicas
            for hand in permutation(start + 1 + replica, longest).tolist()
        ]
        for replica in range(replicas)
    ]
    hands = [[row for row in hand if row < count] for hand in hands]
    weights, limit = naive.replicated_perceptron(
        rows.tolist(), labels == 0, hands, -(-longest // 32), 3, 0, 1
    )
    module = model.network_.modules.words.view("f4")
    np.testing.assert_allclose(module[:-1], [*weights, -limit], atol=1e-4)


def test_replicas_learn_as_well_as_one_perceptron_and_converge_where_it_does():
    rows, _ = table(0, 30_000, 60, 2, 2)
    heights = (rows - 0.5) @ np.random.default_rng(1).normal(size=60)

    def fitted(rows, labels, **options):
        return M3Classifier("perceptron", options=options).fit(rows, labels)

    one, many = (
        fitted(rows[:20_000], heights[:20_000] > 0, replicas=n).score(rows, heights > 0)
        for n in (1, 16)
    )
    assert many > one - 0.001
    clear = rows[abs(heights) > 1], heights[abs(heights) > 1] > 0
    short, long = (fitted(*clear, replicas=16, margin=False, epochs=n) for n in (200, 400))
    assert short.score(*clear) == 1
    assert (short.network_.modules.words == long.network_.modules.words).all()


def test_only_long_fits_with_a_margin_get_replicas():
    def ranks(rows, width, **options):
        return Perceptron(**options).needs(np.array([rows], float), width).useful_ranks[0]

    assert ranks(5e6, 60) == 64 and ranks(4e4, 3000, epochs=120) == 16
    assert ranks(1e5, 30) <= 1 and ranks(5e6, 60, margin=False) <= 1


@pytest.mark.parametrize("form", ["bits", "numbers", "sparse"])
def test_any_grid_can_carry_the_replicas(form):
    rows, labels = table(1, 2001, 40, 2, 2)
    if form != "bits":
        rows = rows * np.random.default_rng(0).normal(size=rows.shape)
    if form == "sparse":
        rows = sparse.csr_array(np.where(rows > 1.5, rows, 0))
    models = (
        M3Classifier(
            "perceptron", options={"replicas": 2 + 3 * (form == "bits")}, threads=n, grid=n
        )
        for n in (1, 2, 3)
    )
    assert len({model.fit(rows, labels).digest_ for model in models}) == 1


@pytest.mark.parametrize("replicas", [1, 5])
def test_a_perceptron_resumes_after_any_epoch_on_another_grid(replicas):
    rows, labels = table(2, 500, 70, 5, 2)
    learner, rows = Perceptron(epochs=11, replicas=replicas), rows.astype("f4")
    starts, survey = labels.searchsorted([0, 1, 2]), learner.survey(rows)
    problem = Problem(rows, starts, "ab", None, None, None, survey=survey)
    task = problem._replace(aids=learner.prepare(problem)), Batch(np.array([[0, 1]]), starts[:1])
    team, saves = Team(None, 2), []

    def save(progress):
        saves.append(progress)
        team.saving[0] = 1

    team.saving[0] = 1
    unbroken = team.run(lambda grid: learner.fit(*task, grid), save)
    assert len(saves) == 11
    for progress in saves:
        resumed = learner.fit(*task, alone()._replace(progress=progress))
        assert resumed.words.tolist() == unbroken.words.tolist()


def test_the_perceptron_stops_by_itself_only_when_its_mistakes_stop_falling():
    def weights(rows, labels, **options):
        return M3Classifier("perceptron", options=options).fit(rows, labels).network_.modules.words

    rows, noise = table(0, 2000, 30, 5, 2)
    assert (weights(rows, noise) == weights(rows, noise, epochs=8)).all()
    labels = rows[:, :5].sum(axis=1) > 10
    assert (weights(rows, labels) == weights(rows, labels, epochs=16)).all()


def test_a_margin_helps_the_perceptron_where_columns_are_many():
    rows, _ = table(0, 2400, 200, 2, 2)
    labels = rows[:, :9].sum(axis=1) + np.random.default_rng(1).normal(0, 0.5, 2400) > 4.5
    plain, wide = (
        M3Classifier("perceptron", options={"margin": margin})
        .fit(rows[:400], labels[:400])
        .score(rows[400:], labels[400:])
        for margin in (False, True)
    )
    assert wide > plain


def nested(nodes, node=0):
    first, branches = nodes[node, tree.FIRST_CHILD], nodes[node, tree.BRANCHES]
    if not branches:
        return nodes[node, tree.MAJORITY]
    return nodes[node, tree.COLUMN], [nested(nodes, first + child) for child in range(branches)]


@given(seeds, st.integers(4, 300), st.integers(1, 5), st.integers(2, 4), st.sampled_from([0, 32]))
def test_textbook_id3_grows_the_naive_tree(seed, count, width, classes, table_mb):
    rows, labels = table(seed, count, width, 4, classes)
    categorical, options = list(range(0, width, 2)), TEXTBOOK | {"table_mb": table_mb}
    model = M3Classifier("id3", options=options, categorical=categorical).fit(rows, labels)
    expected = naive.id3(rows.tolist(), labels.tolist(), range(1, width, 2))
    assert nested(id3.unpack(model.network_.modules.words)[1]) == expected


@pytest.mark.parametrize("width, values", [(70, 3), (3, 14), (3, 40)])
def test_id3_counts_wide_tables_and_many_codes_alike(width, values):
    rows, labels = table(width + values, 900, width, values, 2)
    model = M3Classifier("id3", options=TEXTBOOK).fit(rows, labels)
    expected = naive.id3(rows.tolist(), labels.tolist(), range(width))
    assert nested(id3.unpack(model.network_.modules.words)[1]) == expected


def test_id3_grows_the_same_tree_from_many_copies_of_a_table():
    rows, labels = table(5, 100, 4, 4, 3)
    model = M3Classifier("id3", options=TEXTBOOK, categorical=[0, 2])
    model.fit(np.repeat(rows, 4000, axis=0), np.repeat(labels, 4000))
    expected = naive.id3(rows.tolist(), labels.tolist(), [1, 3])
    assert nested(id3.unpack(model.network_.modules.words)[1]) == expected


@given(seeds, st.integers(4, 90), st.integers(2, 6), st.integers(1, 4))
def test_the_papers_aq_finds_the_naive_cover(seed, count, width, at_once):
    rows, labels = table(seed, count, width, 3, 2)
    distinct = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    rows, labels = rows[distinct], labels[distinct]
    if len(set(labels)) < 2:
        return
    options = {"noise": 0, "internal_disjunction": False, "maxstar": "full", "seeds": at_once}
    model = M3Classifier("aq", options=options, categorical="all").fit(rows, labels)
    network, order = model.network_, permutation(seed_of_first_module(model), len(rows))
    values = network.encoding.schema.categories
    for side in (0, 1):
        cover = [
            {column: int(values[column][codes[0] - 1]) for column, codes in rule.conditions}
            for rule in sorted(
                rules.Model(network, network.learner, 0).statements, key=lambda rule: rule.number
            )
            if rule.verdict == side
        ]
        assert cover == naive.aq(rows.tolist(), labels == side, order, at_once)


@given(seeds, st.sampled_from([1, 3, "auto"]))
def test_exact_aq_gives_each_mixed_row_the_majority_of_its_equals(seed, maxstar):
    rows, labels = table(seed, 80, 3, 4, 3)
    holed = np.where(rows == 3, np.nan, rows)
    model = M3Classifier("aq", options={"noise": 0, "maxstar": maxstar}, categorical=[0])
    majority = [np.bincount(labels[(rows == row).all(axis=1)]).argmax() for row in rows]
    assert model.fit(holed, labels).predict(holed).tolist() == majority


def test_aq_finds_an_interval_and_a_disjunction_through_noise():
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(0, 20, 2000), random.integers(0, 5, (2000, 3))])
    truth = (rows[:, 0] >= 5) & (rows[:, 0] <= 12) & np.isin(rows[:, 1], [0, 3])
    model = M3Classifier("aq", categorical=[1, 2, 3]).fit(
        rows, truth ^ (random.random(2000) < 0.05)
    )
    lines = [line for line in rules.lines(model.network_, model.network_.learner) if "True" in line]
    assert [line.split(" ->")[0] for line in lines] == ["4.5 < x0 <= 12.5 and x1 in {0, 3}"]
    assert len(aq.unpack(model.network_.modules.words).rules) <= 5


def test_aq_finds_the_same_rules_in_windows_on_any_grid():
    rows, _ = table(0, 10_001, 6, 5, 2)  # Many rows are equal, so they vote.
    truth = (rows[:, 0] > 1) & (rows[:, 3] < 3)
    labels = truth ^ (np.random.default_rng(1).random(len(rows)) < 0.05)
    one, three = (M3Classifier("aq", threads=n, grid=n).fit(rows, labels) for n in (1, 3))
    assert one.digest_ == three.digest_ and one.score(rows, truth) == 1


@pytest.mark.parametrize("learner", ["{name: aq}", "{name: perceptron, replicas: 5}"])
def test_ranks_that_divide_the_rows_give_the_digest_of_one_process(learner):
    job = ["train", "synthetic:rules,rows=10001,columns=8,rules=4,noise=0.05"]
    shared = facts(*job, *settings(learner=learner, grid=2), ranks=2)
    assert shared["teams"] == [2]
    assert shared["digest"] == facts(*job, *settings(learner=learner, threads=1))["digest"]


def test_pruning_removes_what_noise_grew():
    rows, _ = table(0, 3000, 6, 3, 2)
    labels = (rows[:, 2] == 1) ^ (np.random.default_rng(1).random(3000) < 0.1)
    grown, pruned = (M3Classifier("id3", options=o, categorical="all") for o in (TEXTBOOK, {}))
    leaves = [
        rules.count(m.fit(rows, labels).network_, m.network_.learner) for m in (grown, pruned)
    ]
    assert leaves[0] > 200 and leaves[1] == 3


def test_id3_sends_missing_values_the_commonest_way_and_stops_at_unseen_ones():
    rows = np.array([["a"]] * 10 + [["b"]] * 7 + [["c"]] * 7)
    model = M3Classifier("id3").fit(rows, ["x"] * 10 + ["y"] * 14)
    assert model.predict(np.array([["?"], ["new"]])).tolist() == ["x", "y"]


def test_bytes_give_the_tree_of_the_same_values_as_floats():
    rows, labels = table(0, 3000, 4, 200, 3)
    trees = [M3Classifier("id3").fit((rows - 100).astype(kind), labels) for kind in ("i1", "f8")]
    assert trees[0].digest_ == trees[1].digest_
