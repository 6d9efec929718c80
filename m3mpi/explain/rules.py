"""Rules and trees as text, with the table's own column names and values."""

import functools
from collections.abc import Iterator

import numpy as np

from m3mpi.encoding.codes import Coding
from m3mpi.explain.counts import Counter
from m3mpi.learners.protocol import Statement, Symbolic
from m3mpi.model.network import Network

_UNITS = (
    "A module's output is its first class's score less its second's. For a pair of classes, take "
    "the least output in each subset of the first, and then the largest of those; the second class "
    "gets the opposite. A class's score is the least that it gets from any pair. The largest wins."
)
_WEIGHTS = "A weight is the sum, over the rows covered, of each row's weight times its class's."
_CELLS = "Only the modules of the row's cell count; `predict --explain` names the one that decided."


class Model:
    """One module of rules or a tree, and how to put it into words."""

    def __init__(self, network: Network, learner: Symbolic, module: int) -> None:
        plan, self.learner, start = network.plan, learner, network.modules.starts[module]
        self.words = network.modules.words[start : start + network.modules.lengths[module]]
        self.subsets = subsets = plan.subsets_of(np.array([module]))[0]
        self.classes = plan.subset_class[subsets]
        self.labels = [network.recipe.labels[place] for place in self.classes]
        self.network = network
        self.stage = int(network.subset_stages[subsets].max())
        self.coding: Coding = network.encoding.stages[self.stage]

    @functools.cached_property
    def counter(self) -> Counter:
        return Counter.of(self.network, self.subsets)

    @property
    def statements(self) -> Iterator[Statement]:
        return self.learner.statements(self.words)

    def premise(self, statement: Statement) -> str:
        return " and ".join(map(self.coding.phrase, statement.conditions)) or "always"

    def conclusion(self, statement: Statement) -> str:
        """An inner node names its class too, which answers where no branch fits."""
        if not statement.is_final:
            return f" ({self.majority(statement)})"
        wrong = f", {self.counter.part(statement.wrong)} wrong" if statement.wrong else ""
        return (
            f" -> {self.labels[statement.verdict]} ({self.counter.whole(statement.covered)}{wrong})"
        )

    def majority(self, statement: Statement) -> str:
        right = self.counter.part(statement.covered - statement.wrong)
        covered = self.counter.whole(statement.covered)
        return f"{covered}, {right} of them {self.labels[statement.verdict]}"


def count(network: Network, learner: Symbolic) -> int:
    """How many rules, or leaves, all the modules have."""
    models = (Model(network, learner, module) for module in range(network.plan.modules))
    return sum(statement.is_final for model in models for statement in model.statements)


def lines(network: Network, learner: Symbolic) -> Iterator[str]:
    plan = network.plan
    for module in range(plan.modules):
        model = Model(network, learner, module)
        if not plan.whole:
            cell = f" in cell {plan.subset_cell[model.subsets[0]]}" * (len(plan.cells) > 1)
            subsets = "subsets {} and {}".format(*model.subsets)
            yield f"module {module}: {model.labels[0]} against {model.labels[1]} ({subsets}{cell})"
        for statement in model.statements:
            yield "|   " * statement.depth + model.premise(statement) + model.conclusion(statement)
        yield from [] if plan.whole else [learner.otherwise(model.words, model.labels)]


def reading(network: Network, learner: Symbolic) -> list[str]:
    """How to work out an answer from the `lines`."""
    sentences, recipe = [learner.precedence], network.recipe
    if network.plan.whole:
        model = Model(network, learner, 0)
        sentences.append(learner.otherwise(model.words, model.labels))
    else:
        sentences += [learner.scoring, _UNITS, *[_CELLS] * (len(network.plan.cells) > 1)]
    if recipe.class_weight or recipe.balanced or len(network.row_weights):
        sentences.append(_WEIGHTS)
    if recipe.calibration:
        sentences.append(f"The scores then become probabilities, and {last_word(network)} decides.")
    return sentences


def last_word(network: Network) -> str:
    """What can give another answer than a rule or a leaf does."""
    if network.recipe.threshold is not None:
        return f"the threshold of {network.recipe.threshold:g}"
    return (
        "the calibrated probability" if network.recipe.calibration else "the order of the classes"
    )
