"""Finding a network's training rows again, which new modules need."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from m3mpi.config.options import GENERATED, Paths, Validation
from m3mpi.dataset.dataset import Chunk, Dataset
from m3mpi.dataset.schema import Features
from m3mpi.dataset.vocabulary import Vocabulary
from m3mpi.encoding.encoder import Encoder, class_hashes, in_class_order
from m3mpi.errors import InputError, some
from m3mpi.io.shards import name_of, root_of
from m3mpi.io.table import Table
from m3mpi.model import legacy
from m3mpi.model.network import Network
from m3mpi.model.recipe import Recipe, Source
from m3mpi.reading.read import Input, Reader
from m3mpi.training import folds
from m3mpi.training.folds import Splitter
from m3mpi.training.sources import fingerprints


def recorded_datasets(
    network: Network, reader: Reader, moved: list[str], given: Sequence[Table] = ()
) -> dict[int, Dataset]:
    """What the network learnt from each source, from its kept rows or from the source itself.

    `moved` are files or folders to look in first, and `given` are tables in memory.
    """
    classes, datasets = Vocabulary(network.plan.classes, network.recipe.labels, "text"), {}
    for number in np.unique(network.subset_sources).tolist():
        source = network.recipe.sources[number]
        if network.kept_rows is None:
            learnt = find_source(network, source, reader, moved, given)[1]
            datasets[number] = learnt.at_stage(source.stage).in_classes(
                classes.among(source.counts)
            )
        else:
            datasets[number] = _kept(network, number, classes, reader)
    return {number: rows.in_classes(classes) for number, rows in datasets.items()}


def _kept(network: Network, source: int, classes: Vocabulary, reader: Reader) -> Dataset:
    """Class after class, and each row once, though subsets may overlap."""
    plan, subsets = network.plan, np.flatnonzero(network.subset_sources == source)
    places, labels = (
        plan.slots_of(subsets),
        np.repeat(plan.subset_class[subsets], plan.sizes[subsets]),
    )
    distinct = np.unique(labels << 32 | network.origins[places], return_index=True)[1]
    is_whole = len(distinct) == plan.starts[-1] and (np.diff(distinct) == 1).all()
    rows = network.kept_rows if is_whole else network.kept_rows[places[distinct]]
    features = Features(rows, np.empty((0, len(distinct)), np.int32))
    chunk = Chunk(0, features, len(distinct), len(network.encoding.stages) - 1, is_encoded=True)
    labels = labels[distinct].astype(np.int16)
    return Dataset(
        "the kept rows", network.encoding.schema, classes, labels, (chunk,), reader.executor
    )


def as_learnt(dataset: Dataset, source: Source, recipe: Recipe) -> tuple[Dataset, Dataset]:
    """The rows that the source's options would not hold out, and those that they then sample."""
    splitter = Splitter(dataset, recipe.seed)
    if recipe.validation is None:
        splitter = Splitter(dataset, recipe.seed, view=None)
    rest = folds.without_holdout(splitter, source.options)[0]
    return rest, folds.sampled(rest, source.options, recipe.seed)


def find_source(
    network: Network, source: Source, reader: Reader, moved: list[str], given: Sequence[Table] = ()
) -> tuple[Dataset, Dataset]:
    """All its rows, and those that the network learnt."""
    encoding, recorded = network.encoding.at(source.stage), source.options.train
    fault = f"{name_of(recorded)} is missing" if recorded else "they were arrays in memory"
    validation = (source.options.holdout and network.recipe.validation) or Validation()
    places: list[Input] = [*given, *_paths(recorded, moved)]
    for place in places:
        options = network.reading if isinstance(place, Table) else source.options
        try:
            dataset = reader.later(
                place, encoding.schema, options, network.plan.classes, validation
            )
            learnt = as_learnt(dataset, source, network.recipe)[1]
        except InputError as error:
            fault = error.in_python
            continue
        present = _fingerprints(learnt, source, network)
        changed = [key for key, known in source.fingerprints.items() if present.get(key) != known]
        if not changed:
            return dataset, learnt
        fault = f"{dataset.source} has changed in its rows of the class {some(changed)}"
    cure = (
        "say where they are with {}, or train with data.keep_rows: true to hold them in the network"
    )
    raise InputError(
        f"the old training rows are needed, but {fault}",
        cure.format("--old-data"),
        cure.format("old="),
    )


def _fingerprints(dataset: Dataset, source: Source, network: Network) -> dict[str, str]:
    encoding, keys = network.encoding.at(source.stage), dataset.classes.keys
    if not legacy.is_its_fingerprint(next(iter(source.fingerprints.values()))):
        return fingerprints(keys, class_hashes(dataset, Encoder(encoding))[0])
    encoder = Encoder(encoding, dtype=encoding.training_type(dataset, network.learner))
    return legacy.fingerprints(keys, dataset.class_starts, in_class_order(dataset, encoder))


def _paths(recorded: Paths, moved: list[str]) -> Iterator[Paths]:
    """A folder may be the source itself, or hold it under its old name."""
    entries = [recorded] if isinstance(recorded, str) else recorded
    tails = [Path(path).relative_to(root_of(path).parent) for path in entries if path]
    candidates = [
        [str(Path(path, tail)) for tail in tails] for path in moved if os.path.isdir(path)
    ]
    for paths in [*candidates, *([path] for path in moved), entries]:
        if paths and all(
            path.startswith(GENERATED) or (path and root_of(path).exists()) for path in paths
        ):
            yield paths if len(paths) > 1 else paths[0]
