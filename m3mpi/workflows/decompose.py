"""From examples to all that a network is fitted from: encoded, partitioned and checked to fit."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.config.options import Data, Decompose, Job
from m3mpi.data.encoding import Encoding, stored_values
from m3mpi.data.examples import Examples
from m3mpi.data.summary import tallies
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner
from m3mpi.network import budget
from m3mpi.network.calibration import Calibrated
from m3mpi.network.hashing import fingerprint
from m3mpi.network.modules import Modules
from m3mpi.network.partition import Partition
from m3mpi.network.plan import Plan
from m3mpi.network.recipe import Recipe, Source


class Encoded(NamedTuple):
    """Encoded rows, class after class."""

    rows: Any
    classes: list[str]
    counts: np.ndarray
    groups: np.ndarray | None

    @classmethod
    def of(cls, examples: Examples, encoding: Encoding, learner: Learner) -> Self:
        order, dtype = examples.by_class, encoding.training_type(examples.features, learner)
        groups = None if examples.groups is None else examples.groups[order]
        rows = encoding.encode(examples.features, order, dtype)
        return cls(rows, examples.classes.keys, examples.counts, groups)

    @property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def take(self, chosen: np.ndarray) -> "Encoded":
        """The rows that are marked."""
        places, groups = np.flatnonzero(chosen), self.groups
        counts = np.bincount(self.labels[places], minlength=len(self.counts))
        return Encoded(
            self.rows[places], self.classes, counts, None if groups is None else groups[places]
        )

    def of_class(self, key: str) -> Any:
        first, end = offsets_of(self.counts)[self.classes.index(key) :][:2]
        return self.rows[first:end]

    def fingerprints(self) -> dict[str, str]:
        spans = zip(self.classes, itertools.pairwise(offsets_of(self.counts)), strict=True)
        return {key: fingerprint(None, self.rows[start:end]) for key, (start, end) in spans}


class Subsets(NamedTuple):
    """Training rows, subset after subset, and where each came from."""

    plan: Plan
    rows: Any
    sources: np.ndarray  # of each subset
    origins: np.ndarray  # each row's number within its class in its source

    @classmethod
    def of(cls, encoded: Encoded, partition: Partition, seed: int, source: int = 0) -> Self:
        plan, rows = partition.plan, encoded.rows
        origins = partition.members(rows, seed)
        if len(plan.sizes) > len(plan.classes):
            rows = rows[origins + np.repeat(partition.bounds[plan.subset_class], plan.sizes)]
        return cls(plan, rows, np.full(len(plan.sizes), source), origins)


@dataclass(frozen=True)
class Decomposition:
    """All that a network is fitted from."""

    encoding: Encoding
    learner: Learner
    recipe: Recipe
    subsets: Subsets
    keep_rows: bool = False
    reused: tuple[np.ndarray, Modules] | None = None  # modules that exist, and their numbers
    calibrated: Calibrated | None = None


def partition_examples(
    examples: Examples, encoding: Encoding, options: Decompose, learner: Learner
) -> Partition:
    groups = None if examples.groups is None else examples.groups[examples.by_class]
    width = budget.work_width(encoding, stored_values(examples.features))
    return Partition(examples.classes.keys, examples.counts, groups, options, learner, width)


def source_of(
    examples: Examples, encoded: Encoded, encoding: Encoding, options: Data, shares: np.ndarray
) -> Source:
    """The record by which the `encoded` rows, those shares of the examples, can be found again."""
    keys = examples.classes.keys
    sample = {key: share for key, share in zip(keys, shares.tolist(), strict=True) if share < 1}
    return Source(
        options=msgspec.structs.replace(options, test=None, sample=sample or 1.0),
        stage=len(encoding.stages) - 1,
        fingerprints=encoded.fingerprints(),
        counts=dict(zip(keys, examples.counts.tolist(), strict=True)),
        categories=categories_by_class(examples),
    )


def categories_by_class(examples: Examples) -> dict[str, list[list[int]]]:
    found: dict[str, list[list[int]]] = {key: [] for key in examples.classes.keys}
    for tally in tallies(examples):
        known = np.flatnonzero(tally.slots > 0)
        order = known[np.argsort(tally.classes[known], kind="stable")]
        ends = np.cumsum(np.bincount(tally.classes[known], minlength=len(found)))
        for lists, own in zip(found.values(), np.split(tally.slots[order] - 1, ends), strict=False):
            lists.append(own.tolist())
    return found


def needs(
    examples: Examples,
    encoding: Encoding,
    learner: Learner,
    plan: Plan,
    job: Job,
    node: tuple[int, int],
) -> budget.Budget:
    """`node` is the ranks on a node and the threads of each."""
    numbers, categories = examples.features
    table_bytes = numbers.nbytes if isinstance(numbers, np.ndarray) else 12 * numbers.nnz
    first_rows = examples.features.take(slice(1024))
    return budget.estimate(
        plan,
        learner,
        encoding,
        stored=stored_values(examples.features),
        itemsize=encoding.training_type(first_rows, learner).itemsize,
        table_bytes=table_bytes + categories.nbytes,
        keep_rows=job.data.keep_rows,
        node=node,
    )
