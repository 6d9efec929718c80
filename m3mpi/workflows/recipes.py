"""The svm's settings that are worth trying on a table, given what its job leaves unset.

docs/defaults.md gives the evidence for each.
"""

from typing import Any, NamedTuple

from m3mpi.config.options import Job
from m3mpi.data.encoding import Encoding
from m3mpi.data.examples import Examples
from m3mpi.network.partition import CELL_SIZE

Keys = dict[str, Any]  # dotted job keys


def _recipe(kernel: str, penalty: float, gamma_factor: float, weighs: bool) -> Keys:
    keys = {"learner.kernel": kernel, "learner.C": penalty, "learner.gamma_factor": gamma_factor}
    return keys | {"data.weigh_columns": weighs}


TABLE = _recipe("laplace", 5.0, 0.7, True)
CLEAN = _recipe("laplace", 25.0, 1.0, True)
NOISY = _recipe("laplace", 1.0, 0.4, True)
SMOOTH = _recipe("rbf", 10.0, 1.0, False)
LINEAR = _recipe("linear", 1.0, 1.0, False)

MOST_WITHOUT_CELLS = 20_000
_LARGE_CELL = 16_000
_WIDE = 200  # numeric columns, from which on a table is taken for images, signals or text
_WIDE_CLASS_ROWS = 10_000  # Cells cost wide rows accuracy, so each class may have so many first.
_RARE = 0.25  # A class is rare if it has under this share of the largest class's rows.


class Menu(NamedTuple):
    """The first candidate is taken unless another is clearly better."""

    candidates: list[Keys]
    has_cells: bool


def menu_for(job: Job, examples: Examples, encoding: Encoding) -> Menu:
    is_wide, options = examples.numeric >= _WIDE, job.decompose
    is_text = is_wide and encoding.form == "sparse"
    recipes = (
        [SMOOTH, LINEAR]
        if is_text
        else [SMOOTH, TABLE]
        if is_wide
        else [TABLE, CLEAN, SMOOTH, NOISY]
    )
    large_cell = max(_LARGE_CELL, _WIDE_CLASS_ROWS * len(examples.counts) * is_wide)
    divided = (
        options.subset_size or options.subsets or options.cell_size or options.group is not None
    )
    is_open = options.method == "auto" and not divided and options.reweight is None
    has_cells = is_open and len(examples) > max(MOST_WITHOUT_CELLS, large_cell)
    if has_cells:
        small, large = ([own | _cells(size) for own in recipes] for size in (CELL_SIZE, large_cell))
        recipes = (
            [LINEAR, large[0]]
            if is_text
            else [*large, LINEAR]
            if is_wide
            else [*small, large[0], *large[2:], LINEAR]
        )
    if (
        job.metric not in (None, "error", "log_loss")
        and examples.masses.min() < _RARE * examples.masses.max()
    ):
        balanced = [own | {"learner.class_weight": "balanced"} for own in recipes]
        recipes = [*recipes, *balanced] if job.metric == "pr_auc" else [*balanced, *recipes]
    weight = float(examples.masses.sum() / len(examples))
    found = [_under(job, own | {"learner.C": own["learner.C"] / weight}) for own in recipes]
    return Menu([own for at, own in enumerate(found) if own not in found[:at]], has_cells)


def _cells(size: int) -> Keys:
    return {"decompose.method": "cells", "decompose.cell_size": size}


def _under(job: Job, recipe: Keys) -> Keys:
    """What is left of a recipe where the job has its say."""
    given = {f"learner.{key}" for key, value in job.learner.items() if value is not None}
    keys, has_gamma = dict(recipe), "learner.gamma" in given
    if has_gamma:
        keys["learner.kernel"] = "rbf"
    if "learner.class_weight" in keys and "class_weight" in job.learner:
        del keys["learner.class_weight"]
    is_linear = job.learner.get("kernel", keys["learner.kernel"]) == "linear"
    in_cells = (
        job.decompose.method == "cells" or job.decompose.cell_size or "decompose.method" in keys
    )
    if is_linear or has_gamma:
        del keys["learner.gamma_factor"]
    elif in_cells:
        keys["learner.gamma_by_cell"] = True
    if is_linear:  # Its cost grows only with the rows as it is.
        keys = {key: value for key, value in keys.items() if not key.startswith("decompose.")}
    if job.data.weigh_columns is not None:
        del keys["data.weigh_columns"]
    elif is_linear or has_gamma or job.data.scale != "auto":
        keys["data.weigh_columns"] = False
    return {key: value for key, value in keys.items() if key not in given}
