"""Having every rank encode its share of some subsets into the row store."""

import functools
import hashlib
import os
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from m3mpi.dataset.dataset import Dataset
from m3mpi.encoding import store
from m3mpi.encoding.encoder import Encoder
from m3mpi.encoding.store import InMemory, OnDisk, Shares, Store, Written
from m3mpi.learners.protocol import Learner
from m3mpi.model import budget
from m3mpi.model.hashing import hashed
from m3mpi.partition.plan import Plan
from m3mpi.reporting import plural
from m3mpi.training.decompose import stored_width
from m3mpi.training.run import Run


class EncodedRows(NamedTuple):
    """The encoded rows of some subsets, and what is known of them as a whole."""

    store: Store
    hashes: np.ndarray  # of each class's rows
    survey: np.ndarray | None
    width: float  # the values in a row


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
    return min(in_memory, estimate(on_disk=True), key=attrgetter("memory_bytes"))


def encode(
    dataset: Dataset,
    plan: Plan,
    members: np.ndarray,
    encoder: Encoder,
    learner: Learner,
    run: Run,
    on_disk: bool,
) -> EncodedRows:
    """`members` are the subsets' rows, as numbers within their class among this dataset."""
    shares: Any = Shares(dataset, plan.subset_class, plan.sizes, members)
    fill = _to_disk if on_disk else _to_memory
    target, written = fill(dataset, shares, encoder, learner, run, int(plan.starts[-1]))
    surveys = [part.survey for part in written if part.survey is not None]
    return EncodedRows(
        target,
        np.sum([part.hashes for part in written], axis=0)[0],
        np.max(surveys, axis=0) if surveys else None,
        sum(part.stored for part in written) / len(dataset),
    )


def _to_memory(
    dataset: Dataset, shares: Any, encoder: Encoder, learner: Learner, run: Run, rows: int
) -> tuple[Store, list[Written]]:
    executor, encoding = run.executor, encoder.encoding
    target = InMemory(executor.resident.run, (rows, encoding.width), encoder.dtype)
    is_dense = not encoding.is_sparse
    is_joint = is_dense and executor.size > 1 and not dataset.is_gathered
    if is_joint:
        executor.allocate(rows * encoding.width * np.dtype(encoder.dtype).itemsize)
    elif is_dense:
        target = target._replace(held=np.empty(target.shape, target.dtype))
    write = functools.partial(store.write_to_memory, encoder, learner, target)
    written = dataset.map(write, shares)
    if is_joint:
        executor.combine()
    elif not is_dense:
        target = target._replace(held=store.joined_sparse(shares, written))
    return target, written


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
    survivors = sum(part.was_there for part in written)
    kept = f", of which {survivors} were there already" if survivors else ""
    run.reporter.say(f"the encoded rows lie on disk, in {plural(len(written), 'file')}{kept}")
    if executor.size > 1 and not all(executor.each(run.room.is_seen)):
        executor.serve_files()
    sizes = np.zeros(shares.cuts[1:].shape, np.int64)
    sizes[np.diff(shares.cuts, axis=0) > 0] = np.concatenate([part.sizes for part in written])
    files = OnDisk(
        executor.resident.run,
        name,
        encoding.width,
        encoder.dtype,
        encoding.is_sparse,
        [part.path for part in written],
        [dataset.chunks[chunk].owner for chunk in dataset.filled],
        shares.cuts,
        np.pad(sizes.cumsum(axis=1), ((0, 0), (1, 0))),
        sizes.sum(axis=0),
    )
    return files, written


def discard(rows: Store, run: Run) -> None:
    if isinstance(rows, OnDisk):
        run.executor.each(functools.partial(store.remove_files, run.room, rows.name))
