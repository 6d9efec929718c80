"""What the commands share: their arguments as job settings, and the form of their output."""

import math
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from m3mpi.config import jobfile
from m3mpi.config.options import Column, Data, Job, Paths
from m3mpi.errors import InputError
from m3mpi.io.files import check_output
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor

if TYPE_CHECKING:
    from m3mpi.checkpoint.folder import Sink
    from m3mpi.model.recipe import Recipe
    from m3mpi.training.run import Run

_FLAGS = {
    "learner": "learner.name",
    "label": "data.label",
    "test": "data.test",
    "folds": "validation.folds",
    "output": "output",
}
_FIXED_BY_TRAINING = (
    "learner",
    "decompose",
    "seed",
    "validation",
    "probability",
    "metric",
    "data.scale",
    "data.weigh_columns",
    "data.categorical",
    "data.ignore",
    "data.holdout",
    "data.sample",
    "data.numeric",
)


class Output(NamedTuple):
    facts: dict[str, Any]  # for --json
    text: str


def column_of(text: str) -> Column:
    return int(text) if re.fullmatch("-?[0-9]{1,9}", text) else text


def _settings(arguments: Namespace, flags: Iterable[str]) -> dict[str, Any]:
    given = {_FLAGS[flag]: getattr(arguments, flag, None) for flag in flags}
    if label := given.get("data.label"):
        given["data.label"] = column_of(label)
    named = {key: value for key, value in given.items() if value is not None}
    return named | jobfile.parse_settings(arguments.set)


def job_tree(arguments: Namespace, names_output: bool = True) -> dict[str, Any]:
    """The job's keys. `names_output` is false for a command whose -o is not the network."""
    flags = [flag for flag in _FLAGS if names_output or flag != "output"]
    tree = jobfile.read_tree(arguments.source, _settings(arguments, flags))
    if ":" in jobfile.to_job(tree).learner_name and jobfile.is_job_file(arguments.source):
        sys.path.append(str(Path(arguments.source).absolute().parent))  # A plug-in may lie there.
    return tree


def job_for_network(
    arguments: Namespace, reading: Data, recipe: Recipe, allowed: tuple[str, ...] = ()
) -> Job:
    """The options for new data. Keys that training fixed are refused, unless `allowed`."""
    settings = _settings(arguments, ["label"])
    if fixed := [
        key for key in settings if key.startswith(_FIXED_BY_TRAINING) and key not in allowed
    ]:
        raise InputError(f"{fixed[0]} was fixed when the network was trained")
    if files := [key for key in settings if key in jobfile.PATH_KEYS]:
        raise InputError(f"{arguments.command} takes its files as arguments, not as {files[0]}")
    reject = recipe.reject if getattr(arguments, "reject", None) is None else arguments.reject
    stored = {"reject": reject, "threshold": recipe.threshold}
    tree = {"data": msgspec.to_builtins(reading), **stored}
    return jobfile.to_job(jobfile.overridden(tree, settings))


def check_plot(plot: str | None, inputs: list[Paths | None]) -> None:
    if plot:
        from m3mpi.plots import figures

        figures.check_suffix(Path(plot))
        check_output(Path(plot), inputs)


def run_of(job: Job, executor: Executor, reporter: Reporter, sink: Sink | None = None) -> Run:
    from m3mpi.checkpoint.folder import Sink
    from m3mpi.training.run import Run

    executor.use_threads(job.threads)
    return Run(executor, sink or Sink(), reporter, job.grid, job.memory_mb, may_use_disk=True)


def columns(rows: Sequence[Sequence[object]]) -> str:
    """A table with its first column to the left and the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]
        for row in cells
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)


def listing(entries: Mapping[str, object]) -> str:
    width = max(map(len, entries))
    return "\n".join(f"{key:{width}}  {value}" for key, value in entries.items())


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}%"


def megabytes(count: float) -> str:
    """A count of bytes as text, in kB if it would round to next to nothing in MB."""
    if count < 2**20 / 10:
        return f"{math.ceil(count / 2**10)} kB"
    return f"{count / 2**20:.{1 if count < 100 * 2**20 else 0}f} MB"
