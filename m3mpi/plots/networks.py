"""Pictures of a network: its tree or rules, its gates, or its MIN, MAX and INV units."""

import itertools
import textwrap
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

from m3mpi.errors import some
from m3mpi.learners.protocol import Symbolic
from m3mpi.network import rules
from m3mpi.network.network import Network
from m3mpi.plots import figures
from m3mpi.reporting import plural

MOST_LEAVES = 64
_COLOURS = {"MIN": "#cfe6f5", "MAX": "#fbdcc4", "INV": "#e3e3e3", "leaf": "#d3eedd"}


@dataclass
class Box:
    text: str
    children: list["Box"] = field(default_factory=list)

    def leaves(self, depth: int) -> int:
        return (
            sum(child.leaves(depth - 1) for child in self.children)
            if depth and self.children
            else 1
        )


def _shortened(boxes: list[Box], most: int, noun: str) -> list[Box]:
    return (
        boxes
        if len(boxes) <= most
        else [*boxes[: most - 1], Box(f"... {len(boxes) - most + 1} more {noun}")]
    )


def _tree(network: Network, learner: Symbolic) -> Box:
    path = [Box("all rows")]
    for statement in rules.statements(network, learner, 0):
        premise = textwrap.shorten(rules.premise(network.encoding.stages[0], statement), 90)
        box = Box(premise + rules.conclusion(statement, network.recipe.labels))
        path[statement.depth].children.append(box)
        path[statement.depth + 1 :] = [box]
    path[0].children = _shortened(path[0].children, MOST_LEAVES, "rules or branches")
    return path[0]


def _gates(network: Network) -> Box:
    """Children come after their parents, so the boxes are made from the last gate back."""
    boxes = {}
    for number, cell in enumerate(network.plan.cells):
        names = some((network.recipe.labels[own] for own in cell.classes), 3)
        boxes[~number] = Box(f"cell {number}: {names} ({plural(cell.plan.modules, 'module')})")
    for gate, children in reversed(list(enumerate(network.gates.children.tolist()))):
        boxes[gate] = Box(f"gate {gate}", [boxes[child] for child in children])
    return boxes[0]


def _units(network: Network) -> Box:
    if len(network.gates.offsets):
        return _gates(network)
    labels, counts = network.recipe.labels, np.diff(network.plan.class_starts).tolist()
    detailed = 2 * network.plan.modules <= MOST_LEAVES

    def unit(name: str, inputs: list[Box]) -> Box:
        return inputs[0] if len(inputs) == 1 else Box(name, inputs)

    def pair(first: int, second: int) -> Box:
        if first > second:
            return Box("INV", [pair(second, first)])
        name, lines, columns = f"{labels[first]} | {labels[second]}", counts[first], counts[second]
        if lines * columns == 1:
            return Box(name)
        if not detailed:
            return Box(f"{name}: MAX of {lines} MINs of {columns} modules")
        return unit(
            "MAX",
            [
                unit("MIN", [Box(f"{name} ({u + 1}, {v + 1})") for v in range(columns)])
                for u in range(lines)
            ],
        )

    shown, outputs = min(len(labels), 6), []
    for own in range(shown):
        others = itertools.islice((other for other in range(len(labels)) if other != own), 5)
        inputs = [pair(own, other) for other in others]
        inputs += [Box(f"... {len(labels) - 6} more pairs")] * (len(labels) > 6)
        outputs.append(Box(f"g({labels[own]})", [unit("MIN", inputs)]))
    outputs += [Box(f"... {len(labels) - shown} more classes")] * (len(labels) > shown)
    return Box(f"arg-max of\n{network.module_count} modules", outputs)


def structure(network: Network) -> Figure:
    """Drawn from left to right, and cut off at the depth that still fits."""
    learner = network.learner
    root = (
        _tree(network, learner)
        if network.plan.whole and isinstance(learner, Symbolic)
        else _units(network)
    )
    depth = max(level for level in range(1, 13) if level == 1 or root.leaves(level) <= MOST_LEAVES)
    placed: list[tuple[int, float, str, bool, list[float]]] = []
    lines = itertools.count()

    def place(box: Box, level: int) -> float:
        shown = box.children[:MOST_LEAVES] if level < depth else []
        below = [place(child, level + 1) for child in shown]
        height = (below[0] + below[-1]) / 2 if below else next(lines)
        cut = " ..." if box.children and not below else ""
        placed.append((level, height, box.text + cut, not box.children, below))
        return height

    place(root, 0)
    levels = range(max(entry[0] for entry in placed) + 1)
    widths = [
        max(len(line) for e in placed if e[0] == level for line in e[2].splitlines()) * 0.075 + 0.6
        for level in levels
    ]
    lefts, count = np.cumsum([0, *widths]), next(lines)
    figure, axes = figures.new(lefts[-1], 0.28 * count + 0.5)
    for level, height, text, is_leaf, below in placed:
        bend = lefts[level + 1] - 0.2
        for child in below:
            axes.plot(
                [lefts[level], bend, bend, lefts[level + 1]],
                [height, height, child, child],
                color=figures.GREY,
                lw=0.8,
            )
        frame = {
            "boxstyle": "round,pad=0.25",
            "fc": _COLOURS.get("leaf" if is_leaf else text, "white"),
            "ec": figures.GREY,
            "lw": 0.6,
        }
        axes.text(lefts[level], height, text, va="center", bbox=frame, size=9, in_layout=False)
    axes.set(xlim=(-0.1, lefts[-1]), ylim=(count - 0.3, -0.7))
    axes.set_axis_off()
    return figure
