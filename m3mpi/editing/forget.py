"""Removing a class from a network: its modules, its rows, its name and its own categories."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset import vocabulary
from m3mpi.editing.extend import check_modular
from m3mpi.editing.recorded import find_source
from m3mpi.encoding.encoding import Encoding
from m3mpi.errors import InputError, nearest
from m3mpi.model.network import Network, anchor_places
from m3mpi.model.recipe import Source
from m3mpi.partition.plan import Plan
from m3mpi.training.run import Run
from m3mpi.training.sources import categories_by_class


def forget(network: Network, label: str, moved: list[str], run: Run) -> Network:
    """`moved` are where to look for the training files, which only formats 1 and 2 need."""
    check_modular(network)
    old, recipe = network.plan, network.recipe
    (gone,) = vocabulary.places_of([label], old.classes)
    gone = recipe.labels.index(label) if label in recipe.labels else gone
    if gone < 0:
        raise InputError(f"the network has no class {label!r}; {nearest(label, recipe.labels)}")
    if len(set(old.subset_class.tolist()) - {gone}) < 2:
        raise InputError(f"forgetting {label!r} would leave only one class")
    key, subsets = old.classes[gone], np.flatnonzero(old.subset_class != gone)
    owners, slots = old.subset_class[subsets], old.slots_of(subsets)
    classes = [other for other in old.classes if other != key]
    cells, homes = np.unique(old.subset_cell[subsets], return_inverse=True)
    plan = Plan(classes, owners - (owners > gone), old.sizes[subsets], False, homes)
    modules = network.modules.take(old.modules_among(subsets)).packed()
    places = anchor_places(network.learner, plan, modules)

    known = [_with_categories(network, source, moved, run) for source in recipe.sources]
    sources = [_source_without(source, key) for source in known]
    del sources[network.subset_sources[subsets].max() + 1 :]
    encoding = _with_only_their_categories(network.encoding.at(sources[-1].stage), sources)

    def narrowed(rows: Any) -> Any:
        return encoding.converted(rows, network.encoding)

    decompose = msgspec.structs.replace(
        recipe.decompose, subsets=_without(recipe.decompose.subsets, key)
    )
    smaller = replace(
        network,
        encoding=encoding,
        plan=plan,
        modules=modules,
        anchors=narrowed(network.anchors[np.searchsorted(network.anchor_places, slots[places])]),
        anchor_places=places,
        subset_sources=network.subset_sources[subsets],
        origins=network.origins[slots],
        facts=network.facts.take(slots),
        gates=network.gates.keeping(cells),
        extents=network.extents.keeping(cells),
        kept_rows=None if network.kept_rows is None else narrowed(network.kept_rows[slots]),
    ).with_recipe(
        labels=recipe.labels[:gone] + recipe.labels[gone + 1 :],
        sources=sources,
        decompose=decompose,
        class_weight=_without(recipe.class_weight, key),
    )
    keeps_positive = recipe.positive in classes or (
        recipe.positive is None and len(sources) < len(known)
    )
    return smaller if keeps_positive else smaller.with_positive(None)


def _without(by_class: Any, key: str) -> Any:
    """An option that may have a value for each class."""
    if not isinstance(by_class, dict):
        return by_class
    return {label: value for label, value in by_class.items() if label != key}


def _source_without(source: Source, key: str) -> Source:
    counts, options = _without(source.counts, key), source.options
    if counts:
        options = msgspec.structs.replace(options, sample=_without(options.sample, key) or 1.0)
    else:  # The source is now empty, and even its path may name the class.
        kept = (
            "missing",
            "case",
            "label_strip",
            "scale",
            "weigh_columns",
            "categorical",
            "ignore",
            "numeric",
        )
        options = Data(**{name: getattr(options, name) for name in kept})
    return msgspec.structs.replace(
        source,
        options=options,
        fingerprints=_without(source.fingerprints, key),
        counts=counts,
        masses=_without(source.masses, key),
        categories=_without(source.categories, key),
        calibration=source.calibration and source.calibration.without(key),
    )


def _with_categories(network: Network, source: Source, moved: list[str], run: Run) -> Source:
    """Formats 1 and 2 did not record which class has which categories, so the rows must tell."""
    if source.categories is not None or not network.encoding.schema.categories or not source.counts:
        return source
    try:
        if network.kept_rows is None:
            by_class = categories_by_class(find_source(network, source, run.reader, moved)[0])
        else:
            by_class = _categories_in_kept_rows(network)
    except InputError:
        run.reporter.warn(
            "this network is from release 0.2.0 or earlier and its training rows were not found, "
            "so it keeps the names of all its categories"
        )
        return source
    return msgspec.structs.replace(source, categories={key: by_class[key] for key in source.counts})


def _categories_in_kept_rows(network: Network) -> dict[str, list[list[int]]]:
    plan, first, by_class = network.plan, network.encoding.at(0), {}
    rows = first.converted(network.kept_rows, network.encoding)
    bounds = plan.starts[plan.class_starts]
    for key, start, end in zip(plan.classes, bounds, bounds[1:], strict=False):
        by_class[key] = first.stages[0].categories_in(rows[start:end])
    return by_class


def _with_only_their_categories(encoding: Encoding, sources: list[Source]) -> Encoding:
    """A category that no remaining class has loses its name, and is then as good as unseen.

    It keeps its number, since the remaining modules were trained with that.
    """
    if any(source.categories is None and source.counts for source in sources):
        return encoding
    remaining: list[set[int]] = [set() for _ in encoding.schema.categories]
    for lists in (codes for source in sources for codes in (source.categories or {}).values()):
        for seen, codes in zip(remaining, lists, strict=False):
            seen.update(codes)

    def scrubbed(stage: Any) -> Any:
        categories = {
            column: [key if code in seen else None for code, key in enumerate(keys)]
            for (column, keys), seen in zip(
                stage.schema.categories.items(), remaining, strict=False
            )
        }
        return replace(stage, schema=msgspec.structs.replace(stage.schema, categories=categories))

    return replace(encoding, stages=tuple(map(scrubbed, encoding.stages)))
