"""Rules and trees in the user's own words."""

from collections.abc import Iterator

import numpy as np

from m3mpi.data.codes import KNOWN, Coding
from m3mpi.learners.protocol import Condition, Statement, Symbolic
from m3mpi.network.network import Network
from m3mpi.reporting import plural


def statements(network: Network, learner: Symbolic, module: int) -> Iterator[Statement]:
    start = network.modules.starts[module]
    return learner.statements(
        network.modules.words[start : start + network.modules.lengths[module]]
    )


def count(network: Network, learner: Symbolic) -> int:
    """Rules, or leaves."""
    found = (s for m in range(network.plan.modules) for s in statements(network, learner, m))
    return sum(statement.verdict is not None for statement in found)


def _phrase(coding: Coding, condition: Condition) -> str:
    schema, codes, features = coding.schema, condition.codes, len(coding.is_numeric)
    if condition.column >= features:
        name = schema.name(schema.used[coding.gaps[condition.column - features]])
        return f"{name} is {'known' if codes[0] == KNOWN else 'missing'}"
    column = int(schema.used[condition.column])
    name = schema.name(column)
    if len(codes) == 1 and codes[0] == 0:
        return f"{name} is missing"
    if not coding.is_numeric[condition.column]:
        values = ["(missing)", *(key or "(other)" for key in schema.categories[column]), "(other)"]
        named = [values[code] for code in codes]
        return f"{name} = {named[0]}" if len(named) == 1 else f"{name} in {{{', '.join(named)}}}"
    edges = coding.bins(int(coding.is_numeric[: condition.column].sum())).edges
    above = f"{edges[codes[0] - 2]:.12g}" if codes[0] > 1 else ""
    below = f"{edges[codes[-1] - 1]:.12g}" if codes[-1] <= len(edges) else ""
    if schema.kinds.get(column) == "boolean" and (above or below):
        return f"{name} = {bool(above)}"
    if above and below:
        return f"{above} < {name} <= {below}"
    return f"{name} > {above}" if above else f"{name} <= {below}" if below else f"{name} is known"


def premise(coding: Coding, statement: Statement) -> str:
    return " and ".join(_phrase(coding, own) for own in statement.conditions) or "always"


def conclusion(statement: Statement, labels: list[str]) -> str:
    verdict = "" if statement.verdict is None else f" -> {labels[statement.verdict]}"
    wrong = f", {statement.wrong} wrong" if statement.wrong else ""
    return f"{verdict} ({plural(statement.covered, 'row')}{wrong})"


def lines(network: Network, learner: Symbolic) -> Iterator[str]:
    plan = network.plan
    for module in range(plan.modules):
        subsets = plan.subsets_of(np.array([module]))[0]
        labels = [network.recipe.labels[own] for own in plan.subset_class[subsets]]
        coding = network.encoding.stages[network.subset_stages[subsets].max()]
        if not plan.whole:
            yield f"module {module}: {labels[0]} against {labels[1]}"
        for statement in statements(network, learner, module):
            indent = "|   " * statement.depth
            yield indent + premise(coding, statement) + conclusion(statement, labels)
