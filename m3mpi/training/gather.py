"""Gathering finished modules into the network file, a leaf of its tree of hashes at a time.

Where all ranks see the journals they share this work, and else rank 0's threads do it.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.learners.protocol import Learner
from m3mpi.model import file as network_file
from m3mpi.model.modules import LEAF_WORDS, Modules, Spooled, leaf_hash
from m3mpi.model.network import Network, anchor_places
from m3mpi.partition.plan import Plan
from m3mpi.training.run import Run


def _spread(
    function: Callable[[Any], Any], items: Sequence[Any], modules: Modules, run: Run
) -> list[Any]:
    is_shared = (
        isinstance(modules, Spooled) and len(items) > 1 and all(run.executor.each(run.room.is_seen))
    )
    return run.executor.run(function, items, None if is_shared else [0] * len(items))


def gather(modules: Modules, learner: Learner, plan: Plan, run: Run) -> tuple[Modules, np.ndarray]:
    """The modules with their leaves' hashes, and the places of the rows that they refer to."""
    offsets = modules.offsets
    firsts = np.searchsorted(offsets[:-1], np.arange(modules.leaves + 1) * LEAF_WORDS).tolist()
    items = [
        (
            modules.leaf(leaf),
            first,
            modules.take(slice(first, end if learner.keeps_rows else first)),
        )
        for leaf, (first, end) in enumerate(itertools.pairwise(firsts))
    ]
    examined = _spread(functools.partial(_examine, learner, plan), items, modules, run)
    used = np.zeros(plan.starts[-1] * learner.keeps_rows, bool)
    for _, places in examined:
        used[places] = True
    return replace(modules, hashes=[digest for digest, _ in examined]), np.flatnonzero(used)


def _examine(
    learner: Learner, plan: Plan, item: tuple[Modules, int, Modules]
) -> tuple[bytes, np.ndarray]:
    leaf, first, beginning = item
    return leaf_hash(leaf), anchor_places(learner, plan, beginning, first)


def save(network: Network, path: Path, run: Run) -> None:
    def write_words(draft: Path, offset: int) -> None:
        modules = network.modules
        items = [(offset + 4 * LEAF_WORDS * n, modules.leaf(n)) for n in range(modules.leaves)]
        _spread(functools.partial(_write, draft, path), items, modules, run)

    network_file.save(network, path, run.sink.marker and run.sink.marker.parent, write_words)


def _write(draft: Path, path: Path, item: tuple[int, Modules]) -> None:
    network_file.write_leaf(draft, path, *item)
