"""The plots of a scaling study."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from m3mpi.plots import figures
from m3mpi.plots.figures import BLUE, GREEN, GREY, ORANGE
from m3mpi.studies import ACTIVITIES, ACTIVITY_OF
from m3mpi.studies.metrics import EFFICIENT, TRAINING, WHOLE, Measure, Point, RunRecord, fair

_COLOURS = dict(
    zip(ACTIVITIES, ("#999999", "#56b4e9", "#cc79a7", BLUE, ORANGE, "#e8e8e8", GREEN), strict=True)
)
_MEASURES = {WHOLE: BLUE, TRAINING: ORANGE}
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _against_ranks(ranks: list[int], title: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = figures.new(height=4, title=title, xlabel="ranks", ylabel=ylabel, xscale="log")
    axes.set_xticks(ranks, map(str, ranks))
    axes.set_xticks([], minor=True)
    axes.grid(axis="y", alpha=0.25)
    return figure, axes


def _logarithmic(axis: Axis) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = axis.get_view_interval()
    steps = (1, 1.5, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 300 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(_PLAIN)
    axis.set_minor_formatter(_PLAIN if high < 2 * low else NullFormatter())


def _legend(figure: Figure) -> Figure:
    """Below the axes, where no curve can cross it."""
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _measured(
    axes: Axes, points: list[Point], measure: Measure, key: str, colour: str, label: str = ""
) -> None:
    """Medians, with whiskers to the extreme repeats. Oversubscribed points are hollow."""
    for crowded in (False, True):
        if not (shown := [point for point in points if point["oversubscribed"] == crowded]):
            continue
        values = np.array([point[key] for point in shown])
        shares = np.array([np.divide(measure.spread(p), p[measure.seconds]) for p in shown]).T
        ends = values * (shares if key == measure.seconds else 1 / shares[::-1])
        axes.errorbar(
            [point["ranks"] for point in shown],
            values,
            abs(ends - values),
            color=colour,
            marker="o" if measure is WHOLE else "s",
            markersize=5,
            markerfacecolor="white" if crowded else colour,
            linestyle="" if crowded else "-",
            capsize=4,
            zorder=4 if measure is WHOLE else 3,
            label=(label or measure.name) + ", oversubscribed" * crowded,
        )


def times(points: list[Point]) -> Figure:
    ranks = [point["ranks"] for point in points]
    figure, axes = _against_ranks(ranks, "Time: median and range of the repeats", "seconds")
    for measure, colour in _MEASURES.items():
        _measured(axes, points, measure, measure.seconds, colour)
    _logarithmic(axes.yaxis)
    return _legend(figure)


def speedup(points: list[Point], useful_ranks: int | None) -> Figure:
    ranks = [point["ranks"] for point in points]
    figure, axes = _against_ranks(ranks, "Speed-up", "times as fast as one rank")
    axes.plot(ranks, ranks, ":", c=GREY, label="ideal")
    for measure, colour in _MEASURES.items():
        _measured(axes, points, measure, measure.speedup, colour)
    if useful_ranks:
        shown = ranks if useful_ranks <= 2 * ranks[-1] else []
        label = f"useful ranks: {useful_ranks}{'' if shown else ', above the plot'}"
        axes.plot(shown, [useful_ranks] * len(shown), "--", c=GREEN, label=label)
    _logarithmic(axes.yaxis)
    return _legend(figure)


def _as_efficiency(axes: Axes) -> None:
    axes.axhline(EFFICIENT, c=GREY, lw=0.8)
    axes.set_ylim(0, max(1.08, axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def efficiency(points: list[Point]) -> Figure:
    figure, axes = _against_ranks([p["ranks"] for p in points], "Efficiency", "")
    for key, style in (("load_balance", "--"), ("communication_efficiency", ":")):
        ranks, values = ([point[name] for point in fair(points)] for name in ("ranks", key))
        axes.plot(ranks, values, style, marker=".", c=GREEN, label=key.replace("_", " "))
    for measure, colour in _MEASURES.items():
        _measured(axes, points, measure, measure.efficiency, colour)
    _as_efficiency(axes)
    return _legend(figure)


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
    figure, axes = _against_ranks(ranks[::2], "Efficiency, measured and modelled", "")
    figure.set_size_inches(7.6, 4.4)
    for measure, style in ((WHOLE, {"lw": 2}), (TRAINING, {"lw": 1, "ls": ":"})):
        for (name, modelled), colour in zip(projections.items(), (GREY, GREEN), strict=False):
            values = [point[measure.efficiency] for point in modelled]
            axes.plot(ranks, values, c=colour, label=f"{measure.name}: {name} (model)", **style)
    for measure, colour in _MEASURES.items():
        label = f"{measure.name}: measured"
        _measured(axes, fair(points), measure, measure.efficiency, colour, label)
    _as_efficiency(axes)
    # A column for each measure.
    keys = zip(*axes.get_legend_handles_labels(), strict=True)
    handles, labels = zip(*sorted(keys, key=lambda key: TRAINING.name in key[1]), strict=True)
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    return figure
