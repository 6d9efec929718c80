"""Dividing examples into subsets, and having every rank encode its share into the row store."""

import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from m3mpi.config.options import Data, Decompose
from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding import store
from m3mpi.encoding.encoder import Encoder, in_class_order
from m3mpi.encoding.encoding import Encoding
from m3mpi.encoding.store import InMemory, OnDisk, Shares, Store, Written
from m3mpi.learners.protocol import Learner
from m3mpi.model import budget
from m3mpi.model.hashing import hashed
from m3mpi.model.network import unless_all_one
from m3mpi.model.recipe import Source
from m3mpi.partition.gates import Gates
from m3mpi.partition.plan import Plan
from m3mpi.partition.subsets import Partition, cell_limits, method_of
from m3mpi.reporting import plural
from m3mpi.training import cells
from m3mpi.training.run import Run

_BYTES_AT_ONCE = 1 << 28  # of the classes that are brought to rank 0 to be cut by their geometry


class Subsets(NamedTuple):
    plan: Plan
    sources: np.ndarray  # of each subset
    origins: np.ndarray  # each member's number within its class in its source, subset after subset
    weights: np.ndarray  # of those members, or empty if all weigh 1
    gates: Gates


class Rows(NamedTuple):
    """The encoded rows of some subsets, and what is known of them as a whole."""

    store: Store
    hashes: np.ndarray  # of each class's rows
    survey: np.ndarray | None
    width: float  # the values in a row


def stored_width(dataset: Dataset, encoding: Encoding) -> float:
    """How many values an encoded row has, if the zeros of sparse ones do not count."""
    if encoding.form != "sparse":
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
    """`gates` are those of a network that the examples are to extend."""
    encoding, width = encoder.encoding, stored_width(dataset, encoder.encoding)
    if method_of(options, learner) != "cells":
        groups = None if dataset.groups is None else dataset.groups[dataset.class_order]
        partition = Partition(dataset.classes.keys, dataset.counts, groups, options, learner, width)
        plan, gates = partition.plan, Gates.none()
        budget.refuse_too_many_modules(plan)
        origins = partition.members(_rows_by_class(dataset, encoder), seed)
    elif gates is None:
        plan, origins, gates = cells.grow(dataset, encoding, width, cell_limits(options), seed)
    else:
        plan, origins, gates = cells.route(dataset, encoding, gates)
    weights = np.empty(0, np.float32)
    if dataset.weights is not None:
        weights = unless_all_one(dataset.weights[rows_of(dataset, plan, origins)])
    return Subsets(plan, np.full(len(plan.sizes), source), origins, weights, gates)


def rows_of(dataset: Dataset, plan: Plan, members: np.ndarray) -> np.ndarray:
    """Where the subsets' members, given as numbers within their class, stand in the table."""
    firsts = np.repeat(dataset.class_starts[plan.subset_class], plan.sizes)
    return np.asarray(dataset.class_order[firsts + members])


def _rows_by_class(dataset: Dataset, encoder: Encoder) -> Iterator[Any]:
    """Nothing is encoded unless a partition asks for it, and then a few classes at a time."""
    starts = dataset.class_starts
    batches = starts[:-1] * int(4 * stored_width(dataset, encoder.encoding) + 4) // _BYTES_AT_ONCE
    for batch in np.unique(batches):
        own = np.flatnonzero(batches == batch)
        chosen = dataset.where((dataset.labels >= own[0]) & (dataset.labels <= own[-1]))
        rows, bounds = (
            in_class_order(chosen, encoder),
            starts[own[0] : own[-1] + 2] - starts[own[0]],
        )
        yield from (rows[start:end] for start, end in itertools.pairwise(bounds))


def needs_of(
    dataset: Dataset,
    encoder: Encoder,
    learner: Learner,
    plan: Plan,
    keep_rows: bool,
    run: Run,
    node: tuple[int, int] | None = None,
) -> budget.Budget:
    """The job's budget: with the rows in memory if they fit, or on disk if that needs less."""
    node, encoding = node or run.node, encoder.encoding
    width = stored_width(dataset, encoding)
    table_bytes = len(dataset.labels) * 8 * min(width, len(dataset.schema.used))
    estimate = functools.partial(
        budget.estimate,
        plan,
        learner,
        encoding,
        stored=width,
        itemsize=np.dtype(encoder.dtype).itemsize,
        table_bytes=int(min(table_bytes, run.room.allowance * node[0])),
        keep_rows=keep_rows,
        node=node,
    )
    in_memory = estimate(on_disk=False)
    if not run.may_use_disk or in_memory.fits(run.memory_mb):
        return in_memory
    return min(in_memory, estimate(on_disk=True), key=lambda own: own.memory_bytes)


def encode(
    dataset: Dataset,
    plan: Plan,
    members: np.ndarray,
    encoder: Encoder,
    learner: Learner,
    run: Run,
    on_disk: bool,
) -> Rows:
    """`members` are the subsets' rows, as numbers within their class among these examples."""
    shares: Any = Shares(dataset, plan.subset_class, plan.sizes, members)
    fill = _to_disk if on_disk else _to_memory
    found, written = fill(dataset, shares, encoder, learner, run, int(plan.starts[-1]))
    surveys = [own.survey for own in written if own.survey is not None]
    return Rows(
        found,
        np.sum([own.hashes for own in written], axis=0)[0],
        np.max(surveys, axis=0) if surveys else None,
        sum(own.stored for own in written) / len(dataset),
    )


def _to_memory(
    dataset: Dataset, shares: Any, encoder: Encoder, learner: Learner, run: Run, rows: int
) -> tuple[Store, list[Written]]:
    executor, encoding = run.executor, encoder.encoding
    found = InMemory(executor.resident.run, (rows, encoding.width), encoder.dtype)
    if encoding.form != "sparse":
        executor.allocate(rows * encoding.width * np.dtype(encoder.dtype).itemsize)
    written = dataset.map(functools.partial(store.write_to_memory, encoder, learner, found), shares)
    if encoding.form == "sparse":
        return found._replace(sparse=store.joined_sparse(shares, written)), written
    executor.combine()
    return found, written


def _to_disk(
    dataset: Dataset, shares: Any, encoder: Encoder, learner: Learner, run: Run, _: int
) -> tuple[Store, list[Written]]:
    executor, encoding = run.executor, encoder.encoding
    arrays = [array for stage in encoding.stages for array in stage.arrays().values()]
    facts = [
        type(learner).__qualname__,
        learner.features,
        str(encoder.dtype),
        os.path.dirname(run.room.marker),
    ]
    name = f"m3mpi-{hashed(hashlib.sha256(), facts, [*arrays, shares.cuts]).hexdigest()[:24]}"
    write = functools.partial(store.write_to_disk, encoder, learner, run.room, name)
    written = dataset.map(write, shares)
    survivors = sum(own.was_there for own in written)
    kept = f", of which {survivors} were there already" if survivors else ""
    run.reporter.say(f"the encoded rows lie on disk, in {plural(len(written), 'file')}{kept}")
    if executor.size > 1 and not all(executor.each(run.room.is_seen)):
        executor.serve_files()
    sizes = np.zeros(shares.cuts[1:].shape, np.int64)
    sizes[np.diff(shares.cuts, axis=0) > 0] = np.concatenate([own.sizes for own in written])
    found = OnDisk(
        executor.resident.run,
        name,
        encoding.width,
        encoder.dtype,
        encoding.form == "sparse",
        [own.path for own in written],
        [dataset.chunks[chunk].owner for chunk in dataset.filled],
        shares.cuts,
        np.pad(sizes.cumsum(axis=1), ((0, 0), (1, 0))),
        sizes.sum(axis=0),
    )
    return found, written


def discard(rows: Store, run: Run) -> None:
    if isinstance(rows, OnDisk):
        run.executor.each(functools.partial(store.remove_files, run.room, rows.name))


def source_of(
    dataset: Dataset, hashes: np.ndarray, encoding: Encoding, options: Data, shares: np.ndarray
) -> Source:
    """What a network records of a training table, so that `extend` can find and check it."""
    keys = dataset.classes.keys
    sample = {key: share for key, share in zip(keys, shares.tolist(), strict=True) if share < 1}
    return Source(
        options=msgspec.structs.replace(options, test=None, sample=sample or 1.0),
        stage=len(encoding.stages) - 1,
        fingerprints=fingerprints(keys, hashes),
        counts=dict(zip(keys, dataset.counts.tolist(), strict=True)),
        categories=categories_by_class(dataset),
    )


def fingerprints(keys: list[str], hashes: np.ndarray) -> dict[str, str]:
    return {key: f"{own:016x}" for key, own in zip(keys, hashes.tolist(), strict=True)}


def categories_by_class(dataset: Dataset) -> dict[str, list[list[int]]]:
    found: dict[str, list[list[int]]] = {key: [] for key in dataset.classes.keys}
    for tally in dataset.tallies:
        known = np.flatnonzero(tally.slots > 0)
        order = known[np.argsort(tally.classes[known], kind="stable")]
        ends = np.cumsum(np.bincount(tally.classes[known], minlength=len(found)))
        for lists, own in zip(found.values(), np.split(tally.slots[order] - 1, ends), strict=False):
            lists.append(own.tolist())
    return found
