"""Finding a network's training rows again, which new modules need."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from m3mpi.config.options import GENERATED
from m3mpi.data.examples import Examples, examples_in, read_labelled
from m3mpi.errors import InputError, some
from m3mpi.io.table import Table, stacked
from m3mpi.network.network import Network
from m3mpi.network.recipe import Source
from m3mpi.workflows.decompose import Encoded


def recorded_rows(network: Network, moved: list[str], given: Sequence[Table] = ()) -> Any:
    """The network's training rows, subset after subset, from itself or from its sources.

    `moved` are files or folders to look in first, and `given` are tables already read.
    """
    if network.kept_rows is not None:
        return network.kept_rows
    plan, encoding, pieces = network.plan, network.encoding, {}
    for number in np.unique(network.subset_sources):
        source = network.recipe.sources[number]
        encoded = find_source(network, source, moved, given)[1]
        for subset in np.flatnonzero(network.subset_sources == number):
            origins = network.origins[plan.starts[subset] : plan.starts[subset + 1]]
            rows = encoded.of_class(plan.classes[plan.subset_class[subset]])[origins]
            pieces[subset] = encoding.converted(rows, encoding.at(source.stage))
    return stacked([pieces[subset] for subset in sorted(pieces)])


def as_learnt(examples: Examples, source: Source, seed: int) -> Examples:
    """Those of the examples that training would have taken with the source's options."""
    examples = examples.without_holdout(source.options, seed)[0]
    return examples.sampled(examples.shares(source.options.sample), seed)


def find_source(
    network: Network, source: Source, moved: list[str], given: Sequence[Table] = ()
) -> tuple[Examples, Encoded]:
    """All its examples, and the encoded rows that the network learnt from them."""
    encoding, classes, options = (
        network.encoding.at(source.stage),
        network.plan.classes,
        source.options,
    )
    fault = f"{options.train} is missing" if options.train else "they were arrays in memory"
    places: list[Table | str] = [*given, *_paths(options.train, moved)]
    for place in places:
        try:
            if isinstance(place, str):
                examples = read_labelled(place, encoding.schema, options, classes)
            else:
                examples = examples_in(place, encoding.schema, network.reading, classes)
            learnt = as_learnt(examples, source, network.recipe.seed)
        except InputError as error:
            fault = error.in_python
            continue
        encoded = Encoded.of(learnt, encoding, network.learner)
        found = encoded.fingerprints()
        changed = [key for key, known in source.fingerprints.items() if found.get(key) != known]
        if not changed:
            return examples, encoded
        fault = f"{examples.source} has changed in its rows of the class {some(changed)}"
    cure = (
        "say where they are with {}, or train with data.keep_rows: true to hold them in the network"
    )
    raise InputError(
        f"the old training rows are needed, but {fault}",
        cure.format("--old-data"),
        cure.format("old="),
    )


def _paths(recorded: str, moved: list[str]) -> Iterator[str]:
    for path in [*moved, recorded]:
        place = str(Path(path, Path(recorded).name)) if path and Path(path).is_dir() else path
        if place.startswith(GENERATED) or Path(place).is_file():
            yield place
