"""A study's report: CSV, JSON, LaTeX, figures, and one page that holds it all."""

import base64
import csv
import io
import json
import shlex
from pathlib import Path
from typing import Any

import jinja2

from m3mpi.config import jobfile
from m3mpi.io.files import write_text
from m3mpi.io.shards import name_of
from m3mpi.plots import figures
from m3mpi.reporting import duration, plural
from m3mpi.studies import metrics, plots, projection
from m3mpi.studies.metrics import TRAINING, WHOLE, Measure, Point, RunRecord
from m3mpi.studies.study import Study, read_runs

PROJECTED_RANKS = [2**power for power in range(13)]
_MEASURED = {
    "wall_seconds": ("command s", ".3g"),
    "wall_seconds_least": ("least", ".3g"),
    "wall_seconds_most": ("most", ".3g"),
    "whole_speedup": ("speed-up", ".2f"),
    "whole_efficiency": ("efficiency", ".1%"),
    "seconds": ("training s", ".3g"),
    "efficiency": ("its efficiency", ".1%"),
    "core_hours": ("core-hours", ".2g"),
    "peak_mb": ("peak MB/rank", ".0f"),
}
_TRAINING = {
    "seconds": ("training s", ".3g"),
    "seconds_least": ("least", ".3g"),
    "seconds_most": ("most", ".3g"),
    "speedup": ("speed-up", ".2f"),
    "efficiency": ("efficiency", ".1%"),
    "karp_flatt": ("Karp-Flatt", ".3f"),
}
_FACTORS = {
    "global_efficiency": ("global efficiency", ".1%"),
    "computation_scaling": ("computation scaling", ".1%"),
    "parallel_efficiency": ("parallel efficiency", ".1%"),
    "load_balance": ("load balance", ".1%"),
    "communication_efficiency": ("communication efficiency", ".1%"),
}
_GROWN = {key: (key, "d") for key in ("rows", "columns", "modules")} | {
    "compute_seconds": ("work s/rank", ".3g")
}
_MODELLED = {
    "whole_seconds": ("command s", ".4g"),
    "whole_efficiency": ("efficiency", ".1%"),
    "efficiency_with_files": ("without start-up", ".1%"),
    "efficiency": ("of training alone", ".1%"),
    "reading_seconds": ("reading s", ".3g"),
    "spreading_seconds": ("spreading s", ".3g"),
    "seconds": ("training s", ".4g"),
    "writing_seconds": ("writing s", ".3g"),
    "rank_0_serving": ("rank 0 serving", ".1%"),
    "slowest_module": ("slowest module's share", ".1%"),
}


def _table(points: list[Point], columns: dict[str, tuple[str, str]]) -> list[list[str]]:
    def cell(point: Point, key: str, form: str) -> str:
        text = "-" if point[key] is None else format(point[key], form)
        if point.get(f"{key}_low"):
            text += f" ({point[f'{key}_low']:{form}} to {point[f'{key}_high']:{form}})"
        return text

    return [["ranks", *(title for title, _ in columns.values())]] + [
        [
            f"{p['ranks']}{'*' * p.get('oversubscribed', 0)}",
            *(cell(p, k, c[1]) for k, c in columns.items()),
        ]
        for p in points
    ]


def _latex(table: list[list[str]]) -> str:
    header, *rows = (" & ".join(row).replace("%", r"\%") + r" \\" for row in table)
    opening = [
        "% Medians. * marks more ranks than cores.",
        rf"\begin{{tabular}}{{{'r' * len(table[0])}}}",
    ]
    return "\n".join(
        [*opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    )


def _csv(points: list[Point]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, points[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(points)
    return text.getvalue()


def _headline(points: list[Point]) -> list[str]:
    base, *larger = metrics.fair(points) or points[:1]
    lines = [
        f"On {plural(base['ranks'], 'rank')} the whole command takes "
        f"{duration(base['wall_seconds'])}, of which {duration(base['seconds'])} is the training "
        f"of {plural(base['modules'], 'module')}."
    ]
    if larger:
        top = larger[-1]
        lines.append(
            f"On {top['ranks']} ranks it takes {duration(top['wall_seconds'])}, which is "
            f"{top['whole_efficiency']:.0%} efficient; training alone is {top['efficiency']:.0%}."
        )
    if not (best := metrics.recommended(points)):
        return [*lines, "No size is recommended, since every one was oversubscribed."]
    return [
        *lines,
        f"Recommended: {plural(best['ranks'], 'rank')}, the quickest size whose whole command "
        f"stays {metrics.EFFICIENT:.0%} efficient. A run takes {duration(best['wall_seconds'])} "
        f"and costs {best['core_hours']:.2g} core-hours.",
    ]


def _conclusions(study: Study, points: list[Point], digest: str) -> list[str]:
    base, lines = points[0], _headline(points)
    if study.weak:
        what, power = study.growth()
        rule = (
            "the square root of the ranks, as the work grows with their square"
            if power == 2
            else "the ranks"
        )
        lines.append(f"The {what} grew with {rule}: from {base[what]} to {points[-1][what]}.")
    else:
        lines.append(f"Every run made the same network, of digest {digest[:16]}.")
    if min(point["repeats"] for point in points) < 2:
        lines.append("With one run of a size, nothing shows how much of a difference is noise.")
    elif noisy := metrics.noisy_sizes(points, study.weak, WHOLE):
        lines.append(
            f"At {', '.join(map(str, noisy))} ranks the noise exceeds the effect: the repeats "
            "overlap those of the smaller size. Use more repeats, or a longer job."
        )
    if absent := sorted(set(study.ranks) - {point["ranks"] for point in points}):
        lines.append(f"No runs yet at {', '.join(map(str, absent))} ranks.")
    return lines


def _method(study: Study, run: RunRecord) -> dict[str, str]:
    machine = run["machine"]
    messages = run["messages"]
    return {
        "Data": f"{run['rows']} rows in the modules' subsets, of {run['columns']} columns; "
        f"{run['data_bytes'] / 2**20:.1f} MB encoded; {plural(run['modules'], 'module')}",
        "Runs": f"a warm-up, then {study.repeats} at each size; one thread for each rank",
        "Hardware": f"{machine['cpu']}, {machine['cpus']} CPUs a node, {machine['system']}",
        "Nodes": str(len({rank["host"] for rank in run["timelines"]})),
        "Latency": f"{1e6 * messages['seconds']:.0f} us, first rank to last" if messages else "-",
        "Launcher": shlex.join(run["launcher"]),
        "Binding": "; ".join(f"{rank['host']} {rank['cores']}" for rank in run["timelines"][:16]),
        "MPI": machine["mpi"] or "none needed",
        "BLAS": ", ".join(machine["blas"]),
        "Software": ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
    }


def projections_of(model: projection.Model) -> dict[str, list[Point]]:
    models = {"this job": model, "an hour of such modules": projection.lengthened(model, 3600)}
    return {name: projection.project(job, PROJECTED_RANKS) for name, job in models.items() if job}


def errors_of(model: projection.Model, points: list[Point], measure: Measure) -> dict[int, float]:
    """Modelled over measured time, minus 1, at the larger sizes."""
    larger, key = metrics.fair(points)[1:], "whole_seconds" if measure is WHOLE else "seconds"
    modelled = projection.project(model, [point["ranks"] for point in larger])
    return {
        point["ranks"]: guess[key] / point[measure.seconds] - 1
        for point, guess in zip(larger, modelled, strict=True)
    }


def _can_project(run: RunRecord) -> bool:
    """It needs modules that each had one rank, and processor times, which 0.3.0 did not record."""
    spent = run["module_times"]["seconds"]
    is_modular = len(spent) > 1 and sum(spent) > 0 and max(run["teams"]) == 1
    return is_modular and run["cores"] >= run["ranks"] and "processor" in run["timelines"][0]


def write(folder: Path) -> tuple[dict[str, Any], list[list[str]]]:
    """Returns the report's facts and its main table."""
    study, runs = Study.read(folder), read_runs(folder)
    sizes = metrics.by_size(runs, study.weak)
    points = metrics.points(sizes, study.weak)
    base = metrics.typical(sizes[min(sizes)])
    top = metrics.typical(sizes[(metrics.fair(points) or points)[-1]["ranks"]])
    model = projection.model_of(base, top) if _can_project(base) and not study.weak else None
    facts = {
        "weak": study.weak,
        "points": points,
        "baseline_seconds": points[0]["seconds"],
        "largest_efficient_ranks": metrics.largest_efficient(points, TRAINING),
        "whole_largest_efficient_ranks": metrics.largest_efficient(points, WHOLE),
        "useful_ranks": None if study.weak else base.get("useful_ranks"),
        "conclusions": _conclusions(study, points, base["digest"]),
        "recommended_ranks": (best := metrics.recommended(points)) and best["ranks"],
        "noisy_ranks": metrics.noisy_sizes(points, study.weak, TRAINING),
        "whole_noisy_ranks": metrics.noisy_sizes(points, study.weak, WHOLE),
        "core_hours": sum(run["ranks"] * run["wall_seconds"] for run in runs) / 3600,
        "modelled": projections_of(model) if model else {},
        "projection_errors": errors_of(model, points, TRAINING) if model else {},
        "whole_projection_errors": errors_of(model, points, WHOLE) if model else {},
        "method": _method(study, top),
        "report": str(folder / "report.html"),
    }
    tables = {
        "measured": _table(points, _MEASURED | (_GROWN if study.weak else {})),
        "training": _table(points, _TRAINING),
        "factors": _table(points, _FACTORS),
    }
    page = _page(study, facts, tables, _draw(folder, facts, base, top), top["ranks"])
    write_text(folder / "scaling.csv", _csv(points))
    write_text(folder / "scaling.json", json.dumps(facts, indent=1))
    write_text(folder / "scaling.tex", "".join(map(_latex, tables.values())))
    write_text(folder / "report.html", page)
    return facts, tables["measured"]


def _draw(folder: Path, facts: dict[str, Any], base: RunRecord, top: RunRecord) -> list[Path]:
    """Returns the pictures for the page."""
    points, modelled = facts["points"], facts["modelled"]
    drawn = {
        "time": plots.times(points),
        "speedup": plots.speedup(points, facts["useful_ranks"]),
        "efficiency": plots.efficiency(points),
        "phases": plots.phases(points),
        "timeline": plots.timeline(top),
        "modules": plots.module_times(base),
        **({"projection": plots.projection(modelled, points)} if modelled else {}),
    }
    for name, figure in drawn.items():
        for kind in ("png", "pdf"):
            figures.save(figure, folder / f"{name}.{kind}")
    return [folder / f"{name}.png" for name in drawn]


def _page(
    study: Study,
    facts: dict[str, Any],
    tables: dict[str, list[list[str]]],
    pictures: list[Path],
    top_ranks: int,
) -> str:
    job, kind = jobfile.to_job(study.job), "Weak" if study.weak else "Strong"
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text(), autoescape=True)
    return template.render(
        title=f"{kind} scaling of {job.learner_name} on {Path(name_of(job.data.train)).name}",
        facts=facts,
        tables=tables,
        modelled={name: _table(rows, _MODELLED) for name, rows in facts["modelled"].items()},
        top_ranks=top_ranks,
        images={path.stem: base64.b64encode(path.read_bytes()).decode() for path in pictures},
        job=jobfile.dump(study.job),
    )
