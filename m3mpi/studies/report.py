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
from m3mpi.studies.metrics import Point, RunRecord
from m3mpi.studies.study import Study, read_runs

PROJECTED_RANKS = [1, 2, 4, 16, 64, 256, 1024, 4096]
_MEASURED = {
    "seconds": ("training s", ".3g"),
    "seconds_least": ("least", ".3g"),
    "seconds_most": ("most", ".3g"),
    "speedup": ("speed-up", ".2f"),
    "efficiency": ("efficiency", ".1%"),
    "karp_flatt": ("Karp-Flatt", ".3f"),
    "wall_seconds": ("command s", ".3g"),
    "core_hours": ("core-hours", ".2g"),
    "peak_mb": ("peak MB/rank", ".0f"),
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
    "seconds": ("training s", ".4g"),
    "efficiency": ("efficiency", ".1%"),
    "rank_0_serving": ("rank 0 serving", ".1%"),
    "slowest_module": ("slowest module's share", ".1%"),
    "efficiency_with_files": ("with reading and writing", ".1%"),
    "whole_seconds": ("command s", ".4g"),
    "whole_efficiency": ("with start-up too", ".1%"),
}


def _table(points: list[Point], columns: dict[str, tuple[str, str]]) -> list[list[str]]:
    def cell(point: Point, key: str, form: str) -> str:
        text = "-" if point[key] is None else format(point[key], form)
        if key == "seconds" and point.get("seconds_low"):
            text += f" ({point['seconds_low']:{form}} to {point['seconds_high']:{form}})"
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


def _conclusions(study: Study, points: list[Point], largest: int | None, digest: str) -> list[str]:
    base = points[0]
    lines = [
        f"Baseline: {plural(base['ranks'], 'rank')} trained {plural(base['modules'], 'module')} "
        f"in {duration(base['seconds'])}, of {duration(base['wall_seconds'])} for the command.",
        f"Largest size that stays at or above {metrics.EFFICIENT:.0%} efficiency: "
        + (f"{plural(largest, 'rank')}." if largest else "none, as every size was oversubscribed."),
    ]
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
    if best := metrics.recommended(points):
        lines.append(
            f"Recommended: {plural(best['ranks'], 'rank')}, on which a run takes "
            f"{duration(best['wall_seconds'])} and costs {best['core_hours']:.2g} core-hours."
        )
    if min(point["repeats"] for point in points) < 2:
        lines.append("With one run of a size, nothing shows how much of a difference is noise.")
    elif noisy := metrics.noisy_sizes(points, study.weak):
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
        "Nodes": str(len({own["host"] for own in run["timelines"]})),
        "Latency": f"{1e6 * messages['seconds']:.0f} us, first rank to last" if messages else "-",
        "Launcher": shlex.join(run["launcher"]),
        "Binding": "; ".join(f"{own['host']} {own['cores']}" for own in run["timelines"][:16]),
        "MPI": machine["mpi"] or "none needed",
        "BLAS": ", ".join(machine["blas"]),
        "Software": ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
    }


def write(folder: Path) -> tuple[dict[str, Any], list[list[str]]]:
    """Returns the report's facts and its main table."""
    study = Study.read(folder)
    sizes = metrics.by_size(read_runs(folder), study.weak)
    points = metrics.points(sizes, study.weak)
    fair = [point["ranks"] for point in points if not point["oversubscribed"]] or list(sizes)
    base, top = metrics.typical(sizes[min(sizes)]), metrics.typical(sizes[max(fair)])
    spent, projections = base["module_times"]["seconds"], {}
    errors: dict[int, float] = {}  # of the model, at the sizes that it was not fitted on
    modular = len(spent) > 1 and sum(spent) > 0 and max(base["teams"]) == 1 and not study.weak
    if modular and not points[0]["oversubscribed"]:
        model = projection.model_of(base, top["messages"])
        models = {
            "this job": model,
            "an hour of such modules": projection.lengthened(model, 3600),
        }
        projections = {
            name: projection.project(own, PROJECTED_RANKS) for name, own in models.items() if own
        }
        errors = {
            point["ranks"]: projection.training_seconds(model, point["ranks"])[0] / point["seconds"]
            - 1
            for point in points[1:]
            if not point["oversubscribed"]
        }
    drawn = {
        "time": plots.times(points),
        "speedup": plots.speedup(points, sum(spent) / max(spent) if modular else None),
        "efficiency": plots.efficiency(points),
        "phases": plots.phases(points),
        "timeline": plots.timeline(top),
        "modules": plots.module_times(base),
        **({"projection": plots.projection(projections, points)} if projections else {}),
    }
    for name, figure in drawn.items():
        for kind in ("png", "pdf"):
            figures.save(figure, folder / f"{name}.{kind}")
    largest = metrics.largest_efficient(points)
    facts = {
        "weak": study.weak,
        "points": points,
        "baseline_seconds": points[0]["seconds"],
        "largest_efficient_ranks": largest,
        "conclusions": _conclusions(study, points, largest, base["digest"]),
        "recommended_ranks": (best := metrics.recommended(points)) and best["ranks"],
        "noisy_ranks": metrics.noisy_sizes(points, study.weak),
        "core_hours": sum(
            run["ranks"] * run["wall_seconds"] for own in sizes.values() for run in own
        )
        / 3600,
        "modelled": projections,
        "projection_errors": errors,
        "method": _method(study, top),
        "report": str(folder / "report.html"),
    }
    table = _table(points, _MEASURED | (_GROWN if study.weak else {}))
    job = jobfile.to_job(study.job)
    kind = "Weak" if study.weak else "Strong"
    page = jinja2.Template(Path(__file__).with_suffix(".html").read_text(), autoescape=True).render(
        title=f"{kind} scaling of {job.learner_name} on {Path(name_of(job.data.train)).name}",
        conclusions=facts["conclusions"],
        measured=table,
        factors=_table(points, _FACTORS),
        errors=", ".join(f"{error:+.1%} at {ranks} ranks" for ranks, error in errors.items()),
        modelled={name: _table(own, _MODELLED) for name, own in projections.items()},
        messages=f"those measured in the run of {top['ranks']} ranks"
        if top["messages"]
        else "assumed",
        images={
            name: base64.b64encode((folder / f"{name}.png").read_bytes()).decode() for name in drawn
        },
        method=facts["method"],
        job=jobfile.dump(study.job),
    )
    write_text(folder / "scaling.csv", _csv(points))
    write_text(folder / "scaling.json", json.dumps(facts, indent=1))
    write_text(folder / "scaling.tex", _latex(table) + _latex(_table(points, _FACTORS)))
    write_text(folder / "report.html", page)
    return facts, table
