"""Pictures of a network: its tree or rules, its gates, or its MIN, MAX and INV units."""

import itertools
import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from m3mpi.errors import some
from m3mpi.explain import rules
from m3mpi.learners.protocol import Symbolic
from m3mpi.model.network import Network
from m3mpi.plots import figures
from m3mpi.reporting import plural

MOST_LEAVES = 64
_MOST_LEVELS, _MOST_BARS = 9, 20
_COLOURS = {"MIN": "#cfe6f5", "MAX": "#fbdcc4", "INV": "#e3e3e3", "leaf": "#d3eedd"}


@dataclass
class Box:
    text: str
    children: list[Box] = field(default_factory=list)
    conclusion: str = ""  # shown where nothing is drawn below it
    verdict: int | None = None  # the class that colours it then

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
    path, model = [Box("all rows")], rules.Model(network, learner, 0)
    for statement in model.statements:
        phrases = [
            figures.shortened(text, 60) for text in map(model.coding.phrase, statement.conditions)
        ]
        premise = textwrap.shorten(" and ".join(phrases) or "always", 150, placeholder=" ...")
        box = Box(premise, conclusion=model.conclusion(statement), verdict=statement.verdict)
        path[statement.depth].children.append(box)
        path[statement.depth + 1 :] = [box]
    path[0].children = _shortened(path[0].children, MOST_LEAVES, "rules or branches")
    return path[0]


def _gates(network: Network) -> Box:
    """Children come after their parents, so the boxes are made from the last gate back."""
    boxes = {}
    for number, cell in enumerate(network.plan.cells):
        names = some((figures.shortened(network.recipe.labels[at], 20) for at in cell.classes), 3)
        boxes[~number] = Box(f"cell {number}: {names} ({plural(cell.plan.modules, 'module')})")
    for gate, children in reversed(list(enumerate(network.gates.children.tolist()))):
        below = [boxes[child] for child in children]
        boxes[gate] = Box(f"gate {gate}", below, f": {sum(box.leaves(-1) for box in below)} cells")
    return boxes[0]


def _units(network: Network) -> Box:
    if len(network.gates.offsets):
        return _gates(network)
    labels = [figures.shortened(label, 28) for label in network.recipe.labels]
    counts = np.diff(network.plan.class_starts).tolist()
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
    for place in range(shown):
        others = itertools.islice((other for other in range(len(labels)) if other != place), 5)
        inputs = [pair(place, other) for other in others]
        inputs += [Box(f"... {len(labels) - 6} more pairs")] * (len(labels) > 6)
        outputs.append(Box(f"g({labels[place]})", [unit("MIN", inputs)]))
    outputs += [Box(f"... {len(labels) - shown} more classes")] * (len(labels) > shown)
    return Box(f"arg-max of\n{network.module_count} modules", outputs)


class _Placed(NamedTuple):
    level: int
    height: float
    text: str
    colour: Any
    below: list[float]  # the heights of its children


def _laid_out(root: Box) -> list[_Placed]:
    """From left to right, and cut off at the depth that still fits."""
    depth = max(
        level for level in range(1, _MOST_LEVELS) if level == 1 or root.leaves(level) <= MOST_LEAVES
    )
    placed, lines = list[_Placed](), itertools.count()

    def place(box: Box, level: int) -> float:
        shown = _shortened(box.children, MOST_LEAVES, "branches") if level < depth else []
        below = [place(child, level + 1) for child in shown]
        height = (below[0] + below[-1]) / 2 if below else next(lines)
        text = box.text if below else box.text + box.conclusion + " ..." * bool(box.children)
        colour: Any = _COLOURS.get(box.text if box.children else "leaf", "white")
        if box.verdict is not None and not below:
            colour = figures.tint(box.verdict)
        placed.append(_Placed(level, height, text, colour, below))
        return height

    place(root, 0)
    return placed


def overview(network: Network, importances: dict[str, float]) -> Figure:
    learner = network.learner
    if network.plan.whole and isinstance(learner, Symbolic):
        placed = _laid_out(_tree(network, learner))
    else:
        placed = _laid_out(_units(network))
    widths = np.zeros(max(spot.level for spot in placed) + 1)
    for spot in placed:
        # A leaf may reach under the next levels, since its line is empty there.
        size = 0.075 * max(map(len, spot.text.splitlines())) + 0.6
        widths[spot.level] = max(widths[spot.level], size * bool(spot.below))
    lefts, lines = np.cumsum([0, *widths]), max(spot.height for spot in placed) + 1
    width = max(6.5, *(lefts[spot.level] + 0.075 * len(spot.text) + 0.4 for spot in placed))
    heights = [0.22 * min(len(importances), _MOST_BARS) + 0.8, 0.28 * lines + 0.3]
    figure = Figure((width, sum(heights)), layout="constrained")
    panels: Any = figure.subfigures(2, height_ratios=heights)
    above, below = panels
    _bars(above.subfigures(1, 2, width_ratios=[6.4, width - 6.4])[0].subplots(), importances)
    axes = below.subplots()
    for level, height, text, colour, children in placed:
        for child in children:
            bend = lefts[level + 1] - 0.2
            axes.plot(
                [lefts[level], bend, bend, lefts[level + 1]],
                [height, height, child, child],
                color=figures.GREY,
                lw=0.8,
            )
        frame = {"boxstyle": "round,pad=0.25", "fc": colour, "ec": figures.GREY, "lw": 0.6}
        axes.text(lefts[level], height, text, va="center", bbox=frame, size=9, in_layout=False)
    axes.set(xlim=(-0.1, width - 0.2), ylim=(lines - 0.3, -0.7))
    axes.set_axis_off()
    return figure


def _bars(axes: Any, importances: dict[str, float]) -> None:
    names = list(importances)[:_MOST_BARS]
    axes.barh(range(len(names)), [100 * importances[name] for name in names], color=figures.BLUE)
    axes.set_yticks(range(len(names)), [figures.shortened(name, 40) for name in names])
    more = f", for the first {len(names)} of {len(importances)} columns" * (
        len(importances) > len(names)
    )
    axes.set(xlabel=f"importance in %{more}", ylim=(len(names) - 0.4, -0.6))
