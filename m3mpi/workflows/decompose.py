"""From examples to the material of a network: encoded, partitioned and checked to fit."""

import itertools
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from m3mpi.checkpoint.folder import Sink
from m3mpi.config.options import Data, Job
from m3mpi.data.encoding import Encoding, fit_encoding, stored_values
from m3mpi.data.examples import Examples
from m3mpi.data.vocabulary import by_label
from m3mpi.io import cells
from m3mpi.learners.protocol import Learner
from m3mpi.network import budget
from m3mpi.network.modules import Modules
from m3mpi.network.network import LabelType, Recipe, Source, fingerprint
from m3mpi.network.partition import Partition
from m3mpi.network.plan import Plan
from m3mpi.runtime.executor import Executor


@dataclass
class Material:
    """All that a network is fitted from. Rows lie subset after subset."""

    encoding: Encoding
    learner: Learner
    plan: Plan
    recipe: Recipe
    rows: Any
    subset_sources: np.ndarray
    origins: np.ndarray
    keep_rows: bool
    reused: tuple[np.ndarray, Modules] | None = None  # modules that exist, and their numbers


class Design:
    """A job's shape, known before any row is encoded."""

    def __init__(
        self, examples: Examples, job: Job, learner: Learner, encoding: Encoding | None = None
    ) -> None:
        self.job, self.first = job, encoding is None
        weights = getattr(learner, "class_weight", None)
        if isinstance(weights, dict):
            weights = by_label(weights, examples.classes.keys, "learner.class_weight", self.first)
            learner = msgspec.structs.replace(learner, class_weight=weights)
        self.examples: Examples | None = examples
        self.learner, self.stored = learner, stored_values(examples.features)
        self.encoding = encoding or fit_encoding(
            examples.schema, examples.features, learner, job.data.scale
        )
        self.dtype = self.encoding.training_type(examples.features, learner)
        width = budget.work_width(self.encoding, self.stored)
        self.partition = Partition(examples, job.decompose, learner, width, self.first)
        numbers, categories = examples.features
        self.table_bytes = categories.nbytes + (
            numbers.nbytes if isinstance(numbers, np.ndarray) else 12 * numbers.nnz
        )

    def estimate(self, node: tuple[int, int], plan: Plan | None = None) -> budget.Budget:
        return budget.estimate(
            plan or self.partition.plan,
            self.learner,
            self.encoding,
            stored=self.stored,
            itemsize=self.dtype.itemsize,
            table_bytes=self.table_bytes,
            keep_rows=self.job.data.keep_rows,
            node=node,
        )

    def check(self, executor: Executor, sink: Sink, plan: Plan | None = None) -> None:
        needed = self.estimate((executor.node_ranks, executor.threads[0]), plan)
        budget.check(needed, self.job.memory_mb, sink.free_bytes())

    def material(self) -> Material:
        """Encodes and partitions the examples, and lets go of them, so their memory is free."""
        examples, self.examples = self.examples, None
        assert examples is not None
        job, plan, spellings = self.job, self.partition.plan, examples.classes.spellings
        rows, source = encode_source(examples, self.encoding, job.data, self.dtype)
        del examples
        origins = self.partition.members(rows, job.seed)
        if len(plan.sizes) > len(plan.classes):
            rows = rows[origins + np.repeat(self.partition.bounds[plan.subset_class], plan.sizes)]
        recipe = Recipe(
            labels=spellings,
            label_type=label_type(spellings),
            decompose=job.decompose,
            seed=job.seed,
            sources=[source],
            reject=job.reject,
        )
        sources = np.zeros(len(plan.sizes), np.int64)
        return Material(
            self.encoding, self.learner, plan, recipe, rows, sources, origins, job.data.keep_rows
        )


def encode_source(
    examples: Examples, encoding: Encoding, options: Data, dtype: Any
) -> tuple[Any, Source]:
    """The encoded rows in class order, and the record by which they can be found again."""
    rows = encoding.encode(examples.features, examples.by_class, dtype)
    spans = zip(examples.classes.keys, itertools.pairwise(examples.bounds), strict=True)
    fingerprints = {key: fingerprint(None, rows[start:end]) for key, (start, end) in spans}
    return rows, Source(msgspec.structs.replace(options, test=None), fingerprints)


def label_type(spellings: list[str]) -> LabelType:
    """Labels are numbers in Python if nothing of their spelling, such as 007, would be lost."""
    bare = [spelling.lstrip("+-") for spelling in spellings]
    if not all(cells.NUMBER.fullmatch(s) and not (s[0] == "0" and s[1:2].isdigit()) for s in bare):
        return "text"
    return "int" if all(map(str.isdigit, bare)) else "float"
