"""Dividing each class into subsets (eq. 3). A class's subsets depend on its own rows alone."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from m3mpi.config.options import Decompose
from m3mpi.dataset.vocabulary import by_label
from m3mpi.errors import InputError
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner
from m3mpi.partition import geometry
from m3mpi.partition.cutting import Limits
from m3mpi.partition.plan import Plan, seed_for

CELL_SIZE, RIM = 2500, 0.25
_SIZES = np.geomspace(50, 2**30, 400).astype(np.int64)


def method_of(options: Decompose, learner: Learner) -> str:
    """The method in force, once the options are known to agree."""
    sized, takes_all = options.subset_size or options.subsets, learner.takes_all_classes
    method = str(options.method)
    if method == "auto":
        method = "none" if takes_all and not sized else "random"
        method = "cells" if options.cell_size else method
        method = method if options.group is None else "group"
    if options.cell_size and method != "cells":
        raise InputError("decompose.cell_size needs decompose.method: cells")
    if method == "cells" and (sized or options.reweight):
        raise InputError(
            "decompose.method: cells makes no subsets of a class; set decompose.cell_size instead"
        )
    if options.subset_size and options.subsets:
        raise InputError("give decompose.subset_size or decompose.subsets, not both")
    if (method == "group") != (options.group is not None):
        raise InputError("decompose.method: group and decompose.group, its column, go together")
    if method == "none" and not takes_all:
        raise InputError("decompose.method: none needs a learner of many classes: aq or id3")
    if method == "none" and sized:
        raise InputError("decompose.method: none makes no subsets, so their size cannot be set")
    if options.reweight and not learner.reweight:
        raise InputError("decompose.reweight needs the svm learner")
    return method


def setting(key: Literal["overlap", "reweight"], options: Decompose, learner: Learner) -> float:
    """A `decompose` option's value. Unset, it is the learner's default if the method is auto."""
    automatic = (options.method, method_of(options, learner)) == ("auto", "random")
    given = getattr(options, key)
    return float(getattr(learner, key) * automatic if given is None else given)


def cell_limits(options: Decompose) -> Limits:
    return Limits(
        options.cell_size or CELL_SIZE, RIM if options.overlap is None else options.overlap
    )


class Partition:
    """The subsets' sizes follow from counts alone; their members need the encoded rows."""

    def __init__(
        self,
        classes: list[str],
        counts: np.ndarray,
        groups: np.ndarray | None,
        options: Decompose,
        learner: Learner,
        width: float,
    ) -> None:
        """`groups` has a number for each row, class after class."""
        self.method, self.classes = method_of(options, learner), classes
        self.bounds, self.groups = offsets_of(counts), groups
        named = options.subsets if isinstance(options.subsets, dict) else {}
        asked = by_label(named, self.classes, "decompose.subsets", strict=False)
        every = options.subsets if isinstance(options.subsets, int) else None
        overlap = setting("overlap", options, learner)
        most_rows = _rows_that_fit(learner, width, options.module_mb)

        def cut(rows: int, label: str) -> np.ndarray:
            needed = 1 if rows <= most_rows else math.ceil(rows * (1 + overlap) / most_rows)
            count = asked.get(label, every) or needed
            if options.subset_size:
                count = int(rows / options.subset_size + 0.5)
            count = min(1 if self.method == "none" else max(count, 1), rows)
            return np.asarray((rows + np.arange(count)[::-1]) // max(count, 1))

        self.cores, self.extras = [], []
        for label, low, high in zip(self.classes, self.bounds, self.bounds[1:], strict=False):
            whole = [high - low]
            if self.groups is not None:
                whole = np.unique(self.groups[low:high], return_counts=True)[1].tolist() or [0]
            sizes = np.concatenate([cut(rows, label) for rows in whole])
            self.cores.append(sizes)
            self.extras.append(np.minimum(np.rint(sizes * overlap), high - low - sizes).astype(int))
        subset_class = np.repeat(np.arange(len(self.classes)), [len(sizes) for sizes in self.cores])
        sizes = np.concatenate(self.cores) + np.concatenate(self.extras)
        self.plan = Plan(self.classes, subset_class, sizes, self.method == "none")

    def members(self, rows_by_class: Iterator[Any], seed: int) -> np.ndarray:
        """Subset after subset, each member's number within its class, in ascending order.

        Only the methods that cut by geometry look at each class's encoded rows.
        """
        members, starts = np.empty(self.plan.starts[-1], np.uint32), iter(self.plan.starts.tolist())
        for number, sizes in enumerate(self.cores):
            rows = next(rows_by_class) if self.method in ("hyperplane", "cluster") else None
            for part in (
                self._of_class(number, rows, seed) if len(sizes) > 1 else [None] * len(sizes)
            ):
                start = next(starts)
                if part is None:
                    members[start : start + sizes[0]] = np.arange(sizes[0], dtype=np.uint32)
                else:
                    members[start : start + len(part)] = np.sort(part)
        return members

    def _of_class(self, number: int, rows: Any, seed: int) -> Iterable[Any]:
        sizes, extras, span = (
            self.cores[number],
            self.extras[number],
            slice(*self.bounds[number : number + 2]),
        )
        random = np.random.default_rng(seed_for(seed, self.classes[number], -1))
        if rows is not None:
            rows = rows.astype(np.float32, copy=False)
            parts = geometry.cut(rows, sizes, random, self.method == "cluster")
            return geometry.with_neighbours(rows, parts, extras) if extras.any() else parts
        random.shuffle(order := np.arange(sizes.sum(), dtype=np.uint32))
        if self.groups is not None:
            order = order[np.argsort(self.groups[span][order], kind="stable")]
        spans = zip(offsets_of(sizes), sizes + extras, strict=False)
        return (order.take(np.arange(first, first + size), mode="wrap") for first, size in spans)


def _rows_that_fit(learner: Learner, width: float, megabytes: int) -> int:
    """The largest subset, of which a module has two. Neither ranks nor machine have a say."""
    fits = learner.needs(2.0 * _SIZES, width).work_bytes <= megabytes * 2**20
    return int(_SIZES.max(initial=_SIZES[0], where=fits))
