"""The plots of a scaling study."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from m3mpi.plots import figures
from m3mpi.plots.figures import BLUE, GREEN, GREY, ORANGE
from m3mpi.studies import ACTIVITIES, ACTIVITY_OF
from m3mpi.studies.metrics import EFFICIENT, Point, RunRecord

_COLOURS = dict(
    zip(ACTIVITIES, ("#999999", "#56b4e9", "#cc79a7", BLUE, ORANGE, "#e8e8e8", GREEN), strict=True)
)
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _against_ranks(ranks: list[int], title: str, ylabel: str) -> tuple[Figure, Any]:
    figure, axes = figures.new(title=title, xlabel="ranks", ylabel=ylabel, xscale="log")
    axes.set_xticks(ranks, map(str, ranks))
    axes.set_xticks([], minor=True)
    axes.grid(axis="y", alpha=0.25)
    return figure, axes


def _logarithmic(axis: Any) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(_PLAIN)
    axis.set_minor_formatter(_PLAIN if high < 4 * low else NullFormatter())


def _series(axes: Any, points: list[Point], key: str, label: str, colour: str) -> None:
    """Oversubscribed points are hollow, and stand apart from the line."""
    for crowded, style in ((False, {}), (True, {"ls": "", "mfc": "white"})):
        if own := [point for point in points if point["oversubscribed"] == crowded]:
            name = f"{label}, oversubscribed" if crowded else label
            axes.plot(
                [p["ranks"] for p in own],
                [p[key] for p in own],
                marker="o",
                c=colour,
                label=name,
                **style,
            )


def times(points: list[Point]) -> Figure:
    figure, axes = _against_ranks([p["ranks"] for p in points], "Time", "seconds (median)")
    _series(axes, points, "wall_seconds", "whole command", GREY)
    _series(axes, points, "seconds", "training", BLUE)
    for point in (point for point in points if point["seconds_low"]):
        axes.vlines(point["ranks"], point["seconds_low"], point["seconds_high"], color=BLUE)
    _logarithmic(axes.yaxis)
    axes.legend()
    return figure


def speedup(points: list[Point], bound: float | None) -> Figure:
    ranks = [point["ranks"] for point in points]
    figure, axes = _against_ranks(ranks, "Speed-up of training", "speed-up")
    axes.plot(ranks, ranks, ":", c=GREY, label="ideal")
    _series(axes, points, "speedup", "measured", BLUE)
    if bound:
        shown = ranks if bound <= 2 * ranks[-1] else []
        label = f"slowest-module bound: {bound:.0f}{'' if shown else ' (above the plot)'}"
        axes.plot(shown, [bound] * len(shown), "--", c=ORANGE, label=label)
    _logarithmic(axes.yaxis)
    axes.legend()
    return figure


def _as_efficiency(axes: Any) -> None:
    axes.axhline(EFFICIENT, c=GREY, ls=":")
    axes.set_ylim(0, max(1.08, axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower left")


def efficiency(points: list[Point]) -> Figure:
    figure, axes = _against_ranks([p["ranks"] for p in points], "Efficiency of training", "")
    fair = [point for point in points if not point["oversubscribed"]]
    _series(axes, fair, "load_balance", "load balance", GREEN)
    _series(axes, fair, "communication_efficiency", "communication efficiency", ORANGE)
    _series(axes, points, "efficiency", "efficiency", BLUE)
    _as_efficiency(axes)
    return figure


def phases(points: list[Point]) -> Figure:
    figure, axes = figures.new(
        title="Where the time goes", xlabel="ranks", ylabel="seconds, mean over ranks"
    )
    names = [f"{p['ranks']}" + "\n(oversubscribed)" * p["oversubscribed"] for p in points]
    below = np.zeros(len(points))
    for activity in ACTIVITIES:
        heights = [point[f"{activity}_seconds"] for point in points]
        axes.bar(names, heights, 0.6, below, color=_COLOURS[activity], label=activity)
        below = below + heights
    axes.set_ylim(0, 1.05 * below.max())
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)
    return figure


def timeline(run: RunRecord) -> Figure:
    figure, axes = figures.new(
        title=f"Each rank of {run['ranks']}", xlabel="seconds", ylabel="rank"
    )
    shown = np.unique(np.linspace(0, run["ranks"] - 1, 32).astype(int))
    for line, rank in enumerate(shown):
        bars = {"wait": [(0, run["seconds"]["total"])]}
        for name, began, ended in run["timelines"][rank]["spans"]:
            if activity := ACTIVITY_OF.get(name.removesuffix(" part")):
                bars.setdefault(activity, []).append((began, ended - began))
        for activity, spans in bars.items():
            axes.broken_barh(spans, (line - 0.4, 0.8), color=_COLOURS[activity], lw=0)
    axes.set_yticks(range(len(shown)), map(str, shown))
    axes.invert_yaxis()
    keys = [Patch(color=_COLOURS[name], label=name) for name in ACTIVITIES if name != "collective"]
    axes.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def module_times(run: RunRecord) -> Figure:
    spent = np.maximum(1000 * np.array(run["module_times"]["seconds"]), 1e-4)
    figure, axes = figures.new(title="Module times", xlabel="milliseconds", ylabel="modules")
    axes.hist(spent, np.geomspace(spent.min() / 1.1, spent.max() * 1.1, 40), color=BLUE)
    axes.set_xlim(spent.min() / 1.5, spent.max() * 1.5)
    _logarithmic(axes.xaxis)
    return figure


def projection(projections: dict[str, list[Point]], points: list[Point]) -> Figure:
    ranks = [point["ranks"] for point in next(iter(projections.values()))]
    figure, axes = _against_ranks(ranks, "Projected efficiency of training (a model)", "")
    for (name, modelled), colour in zip(projections.items(), (ORANGE, GREEN), strict=False):
        axes.plot(
            ranks, [p["efficiency"] for p in modelled], "--", c=colour, label=f"model: {name}"
        )
    _series(axes, [p for p in points if not p["oversubscribed"]], "efficiency", "measured", BLUE)
    _as_efficiency(axes)
    return figure
