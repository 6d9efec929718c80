"""Rules and trees as text, with the table's own column names and values."""

from collections.abc import Iterator

import numpy as np

from m3mpi.encoding.codes import KNOWN, Coding
from m3mpi.io import cells
from m3mpi.learners.protocol import Condition, Statement, Symbolic
from m3mpi.model.network import Network
from m3mpi.reporting import plural

_UNITS = (
    "A module's output is its first class's score less its second's. For a pair of classes, take "
    "the least output in each subset of the first, and then the largest of those; the second class "
    "gets the opposite. A class's score is the least that it gets from any pair. The largest wins."
)
_CELLS = "Only the modules of the row's cell count; `predict --explain` names the one that decided."


class Model:
    """One module of rules or a tree, and how to put it into words."""

    def __init__(self, network: Network, learner: Symbolic, module: int) -> None:
        plan, self.learner, start = network.plan, learner, network.modules.starts[module]
        self.words = network.modules.words[start : start + network.modules.lengths[module]]
        self.subsets = subsets = plan.subsets_of(np.array([module]))[0]
        self.labels = [network.recipe.labels[own] for own in plan.subset_class[subsets]]
        self.stage = int(network.subset_stages[subsets].max())
        self.coding: Coding = network.encoding.stages[self.stage]

    @property
    def statements(self) -> Iterator[Statement]:
        return self.learner.statements(self.words)

    def premise(self, statement: Statement) -> str:
        return " and ".join(self.phrase(own) for own in statement.conditions) or "always"

    def conclusion(self, statement: Statement) -> str:
        """An inner node names its class too, which answers where no branch fits."""
        label, rows = self.labels[statement.verdict], plural(statement.covered, "row")
        if not statement.is_final:
            return f" ({rows}, {statement.covered - statement.wrong} of them {label})"
        return f" -> {label} ({rows}{f', {statement.wrong} wrong' if statement.wrong else ''})"

    def phrase(self, condition: Condition) -> str:
        coding, codes, features = self.coding, condition.codes, len(self.coding.is_numeric)
        column = int(coding.source_columns[condition.column])
        name, kind = coding.schema.name(column), coding.schema.kinds.get(column, "number")
        if condition.column >= features:
            return f"{name} is {'known' if codes[0] == KNOWN else 'missing'}"
        if len(codes) == 1 and codes[0] == 0:
            return f"{name} is missing"
        if not coding.is_numeric[condition.column]:
            keys = ["(missing)", *coding.schema.categories[column], None]
            named = [keys[code] or "(other)" for code in codes]
            return (
                f"{name} = {named[0]}" if len(named) == 1 else f"{name} in {{{', '.join(named)}}}"
            )
        edges = coding.bins(int(coding.is_numeric[: condition.column].sum())).edges

        def spelt(edge: float) -> str:
            return (
                f"{edge:.12g}" if kind == "number" else cells.spellings(np.array([edge]), kind)[0]
            )

        above = spelt(edges[codes[0] - 2]) if codes[0] > 1 else ""
        below = spelt(edges[codes[-1] - 1]) if codes[-1] <= len(edges) else ""
        if kind == "boolean" and (above or below):
            return f"{name} = {bool(above)}"
        if above and below:
            return f"{above} < {name} <= {below}"
        return (
            f"{name} > {above}" if above else f"{name} <= {below}" if below else f"{name} is known"
        )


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
    found = [learner.precedence]
    if network.plan.whole:
        model = Model(network, learner, 0)
        found.append(learner.otherwise(model.words, model.labels))
    else:
        found += [learner.scoring, _UNITS, *[_CELLS] * (len(network.plan.cells) > 1)]
    if network.recipe.calibration:
        found.append(
            "This network then turns the scores into probabilities, which decide the answer."
        )
    return found
