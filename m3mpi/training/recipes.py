"""The svm's settings that are worth trying on a table, given what its job leaves unset.

docs/defaults.md gives the reason for each.
"""

from typing import Any, NamedTuple

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.encoding import Encoding

Keys = dict[str, Any]  # dotted job keys


class Candidate(NamedTuple):
    keys: Keys
    evidence: float = 2  # the standard errors by which it must beat the first candidate


def _recipe(kernel: str, penalty: float, gamma_factor: float) -> Candidate:
    keys = {"learner.kernel": kernel, "learner.C": penalty, "learner.gamma_factor": gamma_factor}
    if kernel == "laplace":  # Its matrix is so well conditioned that a rough solution is as good.
        keys["learner.tolerance"] = 0.1
    return Candidate(keys | {"data.weigh_columns": kernel == "laplace"})


TABLE = _recipe("laplace", 5.0, 0.7)
CLEAN = _recipe("laplace", 25.0, 1.0)
NOISY = _recipe("laplace", 1.5, 0.45)
SMOOTH = _recipe("rbf", 10.0, 1.0)
LINEAR = _recipe("linear", 1.0, 1.0)

LARGE = 20_000  # rows, beyond which a table gets cells
_SMALL = 2000  # rows, too few to tell neighbouring settings apart
_WIDE = 200  # numeric columns, from which on a table is taken for images, signals or text
_WIDE_CLASS_ROWS = 10_000  # Cells cost wide rows accuracy, so each class may have so many first.
_RARE = 0.25  # A class is rare if it has under this share of the largest class's rows.
# Two classes that overlap this much make most rows support vectors, and get cells much earlier.
_OVERLAP, _OVERLAPPING_ROWS = 0.08, 6000


def candidates(job: Job, dataset: Dataset, encoding: Encoding) -> list[Candidate]:
    """The first is taken unless another is clearly better."""
    rows = len(dataset)
    if dataset.numeric < _WIDE:
        found = [TABLE, SMOOTH] if rows < _SMALL else [TABLE, SMOOTH, CLEAN, NOISY]
        if rows > LARGE:
            found.append(LINEAR)
        elif rows >= _SMALL and len(dataset.counts) == 2:  # There it is quicker, and seldom worse.
            found[-1] = NOISY._replace(evidence=0.5)
    elif encoding.form == "sparse":
        found = [LINEAR, SMOOTH] if rows > LARGE else [SMOOTH, LINEAR]
    else:
        found = [SMOOTH, TABLE, *[LINEAR] * (rows > LARGE)]
    masses, is_open = dataset.masses, not {"C", "gamma"} <= job.learner.keys()
    is_rare = masses.min() < _RARE * masses.max()
    if is_open and is_rare and job.metric not in (None, "error", "log_loss"):
        weighted = [
            own._replace(keys=own.keys | {"learner.class_weight": "balanced"}) for own in found
        ]
        pairs = (found, weighted) if job.metric == "pr_auc" else (weighted, found)
        found = [own._replace(evidence=min(own.evidence, 1)) for own in (*pairs[0], *pairs[1])]
    distinct: list[Candidate] = []
    for own in found:
        # Weights multiply C, so their unit must not change the model.
        keys = _under(
            job, own.keys | {"learner.C": own.keys["learner.C"] * rows / float(masses.sum())}
        )
        if job.data.weigh_columns and keys.get("learner.kernel") == "linear":
            continue  # A linear svm would ignore the weights that the job asks for.
        if all(keys != other.keys for other in distinct):
            distinct.append(own._replace(keys=keys))
    return distinct


def _under(job: Job, recipe: Keys) -> Keys:
    """The recipe's keys, without those that the job sets itself or makes pointless."""
    keys, has_gamma = dict(recipe), "gamma" in job.learner
    if has_gamma:  # The learner's own default, RBF, then holds.
        del keys["learner.kernel"]
    kernel = job.learner.get("kernel", keys.get("learner.kernel"))
    if kernel != "laplace":
        keys.pop("learner.tolerance", None)
    if kernel == "linear" or has_gamma:
        del keys["learner.gamma_factor"]
    elif job.decompose.method == "cells" or job.decompose.cell_size:
        keys["learner.gamma_by_cell"] = True
    if (
        job.data.weigh_columns is not None
        or kernel == "linear"
        or has_gamma
        or job.data.scale != "auto"
    ):
        del keys["data.weigh_columns"]
    return {
        key: value for key, value in keys.items() if key.removeprefix("learner.") not in job.learner
    }


def cells_for(job: Job, dataset: Dataset, error: float | None) -> Keys:
    """Cells, if the job leaves that open and they pay. `error` is that of its trial, if any.

    Larger cells are more accurate and dearer, so they grow only with the fifth root of the rows.
    """
    options, rows, classes = job.decompose, len(dataset), len(dataset.counts)
    if (
        options != type(options)(module_mb=options.module_mb)
        or job.learner.get("kernel") == "linear"
    ):
        return {}
    size = min(6000 * (rows / LARGE) ** 0.2, 16_000)
    if dataset.numeric >= _WIDE:
        size = max(size, _WIDE_CLASS_ROWS * classes)
    keys: Keys = {"decompose.method": "cells", "decompose.cell_size": int(round(size, -2))}
    if rows > max(LARGE, size):
        return keys | (
            {}
            if {"gamma", "gamma_by_cell"} & job.learner.keys()
            else {"learner.gamma_by_cell": True}
        )
    overlaps = classes == 2 and (error or 0) > _OVERLAP
    return keys if overlaps and rows > max(_OVERLAPPING_ROWS, size) else {}
