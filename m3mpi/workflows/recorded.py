"""Finding a network's training rows again, which new modules need."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.config.options import GENERATED, Data
from m3mpi.data import vocabulary
from m3mpi.data.examples import Examples, read_labelled
from m3mpi.errors import MAX_CLASSES, InputError, some
from m3mpi.io.table import Text, stacked
from m3mpi.network.network import Network
from m3mpi.workflows.decompose import encode_source


def read_for(network: Network, source: str, options: Data, grouped: bool = False) -> Examples:
    """A labelled table, read with the network's columns."""
    group = network.recipe.decompose.group if grouped else None
    return read_labelled(source, network.encoding.schema, options, network.plan.classes, group)


def recorded_rows(network: Network, moved: list[str], given: Sequence[Examples] = ()) -> Any:
    """The network's training rows, subset after subset, from itself or from its sources.

    `moved` are files or folders to look in first, and `given` are tables already read.
    """
    if network.kept_rows is not None:
        return network.kept_rows
    plan, pieces = network.plan, {}
    for number in range(len(network.recipe.sources)):
        subsets = np.flatnonzero(network.subset_sources == number)
        if len(subsets) == 0:
            continue
        rows, examples = _find_source(network, number, moved, given)
        firsts = dict(zip(examples.classes.keys, examples.bounds[:-1], strict=True))
        for subset in subsets:
            origins = network.origins[plan.starts[subset] : plan.starts[subset + 1]]
            pieces[subset] = rows[firsts[plan.classes[plan.subset_class[subset]]] + origins]
    return stacked([pieces[subset] for subset in sorted(pieces)])


def _find_source(
    network: Network, number: int, moved: list[str], given: Sequence[Examples]
) -> tuple[Any, Examples]:
    source = network.recipe.sources[number]
    recorded = source.options.train
    places = [str(Path(p, Path(recorded).name)) if Path(p).is_dir() else p for p in moved]
    fault = f"{recorded} is missing" if recorded else "they were arrays in memory"
    present = [p for p in [*places, recorded] if p.startswith(GENERATED) or Path(p).is_file()]
    candidates: list[Examples | str] = [*given, *present]
    for place in candidates:
        try:
            examples = read_for(network, place, source.options) if isinstance(place, str) else place
        except InputError as error:
            fault = str(error)
            continue
        examples = examples.for_training(source.options, network.recipe.seed)[0]
        examples = with_known_keys(examples, network, source.options)
        dtype = network.encoding.training_type(examples.features, network.learner)
        rows, found = encode_source(examples, network.encoding, source.options, dtype)
        changed = [
            key
            for key, known in source.fingerprints.items()
            if found.fingerprints.get(key) != known
        ]
        if not changed:
            return rows, examples
        fault = f"{examples.source} has changed in its rows of the class {some(changed)}"
    raise InputError(
        f"the old training rows are needed, but {fault}. Tag where they are with --old-data "
        "(in Python, old=), or train with data.keep_rows: true to hold them in the network"
    )


def with_known_keys(examples: Examples, network: Network, options: Data) -> Examples:
    """A label that `data.case` folds into one of the network's takes that one's key."""
    old, keys = network.plan.classes, examples.classes.keys
    both = Text(np.arange(len(old) + len(keys)), [*old, *keys])
    known = vocabulary.collect(both, options, f"{examples.source}, with the network's labels,").keys
    if len(known) > MAX_CLASSES:
        raise InputError(f"that makes {len(known)} classes, and the limit is {MAX_CLASSES}")
    keys = [known[place] for place in vocabulary.look_up(both, known, options)[len(old) :]]
    return replace(examples, classes=examples.classes._replace(keys=keys))
