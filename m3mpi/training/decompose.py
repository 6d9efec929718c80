"""Dividing a dataset into subsets."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from m3mpi.config.options import Decompose
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding.encoder import Encoder, in_class_order
from m3mpi.encoding.encoding import Encoding
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.protocol import Learner
from m3mpi.model import budget
from m3mpi.model.network import RowFacts
from m3mpi.partition.extents import Extents
from m3mpi.partition.gates import Gates
from m3mpi.partition.plan import Plan
from m3mpi.partition.subsets import Partition, cell_limits, method_of
from m3mpi.training import cells

_BYTES_AT_ONCE = 1 << 28  # of the classes that are brought to rank 0 to be cut by their geometry


class Subsets(NamedTuple):
    plan: Plan
    sources: np.ndarray  # of each subset
    origins: np.ndarray  # each member's number within its class in its source, subset after subset
    facts: RowFacts  # of those members
    gates: Gates
    extents: Extents

    @property
    def source_rows(self) -> np.ndarray:
        """How many distinct rows each class has in each source."""
        rows = np.zeros((len(self.plan.classes), self.sources.max() + 1), np.int64)
        lasts = self.origins[self.plan.starts[1:] - 1]
        np.maximum.at(rows, (self.plan.subset_class, self.sources), lasts + 1)
        return rows

    @property
    def thinness(self) -> np.ndarray:
        """For each subset, how many rows of its class one of its own stands for."""
        return np.asarray(self.source_rows[self.plan.subset_class, self.sources] / self.plan.sizes)


def stored_width(dataset: Dataset, encoding: Encoding) -> float:
    """How many values an encoded row has, if the zeros of sparse ones do not count."""
    if not encoding.is_sparse:
        return encoding.width
    sample = in_class_order(dataset, Encoder(encoding), 1 + len(dataset) // 256)
    return float(sample.nnz / sample.shape[0])


def subsets_of(
    dataset: Dataset,
    encoder: Encoder,
    options: Decompose,
    learner: Learner,
    seed: int,
    gates: Gates | None = None,
    source: int = 0,
) -> Subsets:
    """`gates` are those of a network that the rows are to extend."""
    encoding, width = encoder.encoding, stored_width(dataset, encoder.encoding)
    extents = Extents()
    if method_of(options, learner) != "cells":
        groups = dataset.subset_groups
        groups = None if groups is None else groups[dataset.class_order]
        partition = Partition(dataset.classes.keys, dataset.counts, groups, options, learner, width)
        plan, gates = partition.plan, Gates.none()
        budget.refuse_too_many_modules(plan)
        origins = partition.members(_rows_by_class(dataset, encoder), seed)
    elif gates is None:
        plan, origins, gates = cells.grow(dataset, encoding, width, cell_limits(options), seed)
        extents = cells.extents_of(dataset, encoding, gates, seed)
    else:
        plan, origins, gates = cells.route(dataset, encoding, gates)
    facts = RowFacts.of(dataset.weights, dataset.validation_groups, dataset.times)
    if any(map(len, facts)):
        facts = facts.take(rows_of(dataset, plan, origins))
    return Subsets(plan, np.full(len(plan.sizes), source), origins, facts, gates, extents)


def rows_of(dataset: Dataset, plan: Plan, members: np.ndarray) -> np.ndarray:
    """Where the subsets' members, given as numbers within their class, stand in the table."""
    firsts = np.repeat(dataset.class_starts[plan.subset_class], plan.sizes)
    return np.asarray(dataset.class_order[firsts + members])


def _rows_by_class(dataset: Dataset, encoder: Encoder) -> Iterator[Rows]:
    """Nothing is encoded unless a partition asks for it, and then a few classes at a time."""
    starts = dataset.class_starts
    batches = starts[:-1] * int(4 * stored_width(dataset, encoder.encoding) + 4) // _BYTES_AT_ONCE
    for batch in np.unique(batches):
        classes = np.flatnonzero(batches == batch)
        chosen = dataset.where((dataset.labels >= classes[0]) & (dataset.labels <= classes[-1]))
        rows, bounds = (
            in_class_order(chosen, encoder),
            starts[classes[0] : classes[-1] + 2] - starts[classes[0]],
        )
        yield from (rows[start:end] for start, end in itertools.pairwise(bounds))
