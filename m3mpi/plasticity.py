"""Changing a trained network (section 3.3): adding classes or rows, and forgetting a class."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from m3mpi.data import cells, vocabulary
from m3mpi.data.examples import Examples, read_labelled
from m3mpi.data.table import Text, stacked
from m3mpi.design import Design, Material, encode_source, label_type
from m3mpi.errors import MAX_CLASSES, InputError, nearest, some
from m3mpi.model.network import Network, anchor_places
from m3mpi.model.plan import Plan
from m3mpi.options import GENERATED, Data, Job
from m3mpi.reporting import Reporter
from m3mpi.training import Outcome, Run, fit


def check_modular(network: Network) -> None:
    if network.plan.whole:
        raise InputError(
            "this network is one model for all classes (decompose.method: none), which cannot "
            "change; train it with decompose.method: random to get one that can"
        )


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
        firsts = dict(
            zip(examples.classes.keys, np.cumsum(examples.counts) - examples.counts, strict=True)
        )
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
        examples = _with_known_keys(examples, network, source.options)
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
        f"the old training rows are needed, but {fault}. Say where they are with --old-data "
        "(in Python, old=), or train with data.keep_rows: true to hold them in the network"
    )


def _with_known_keys(examples: Examples, network: Network, options: Data) -> Examples:
    """A label that `data.case` folds into one of the network's takes that one's key."""
    old, keys = network.plan.classes, examples.classes.keys
    both = Text(np.arange(len(old) + len(keys)), [*old, *keys])
    known = vocabulary.collect(both, options, f"{examples.source}, with the network's labels,").keys
    if len(known) > MAX_CLASSES:
        raise InputError(f"that makes {len(known)} classes, and the limit is {MAX_CLASSES}")
    keys = [known[place] for place in vocabulary.look_up(both, known, options)[len(old) :]]
    return replace(examples, classes=examples.classes._replace(keys=keys))


def design_extension(network: Network, examples: Examples, job: Job, reporter: Reporter) -> Design:
    """`job` gives `reject` and the options of reading and speed. The rest is the network's."""
    check_modular(network)
    if unseen := np.count_nonzero(examples.features.categories == vocabulary.UNSEEN):
        reporter.warn(
            f"{unseen} values are categories that the network lacks, and cannot tell apart"
        )
    if examples.dropped:
        reporter.warn(
            f"{examples.dropped} values are in columns that the network lacks, and are left out"
        )
    job = msgspec.structs.replace(job, decompose=network.recipe.decompose, seed=network.recipe.seed)
    examples = _with_known_keys(examples, network, job.data)
    return Design(examples, job, network.learner, network.encoding)


def extend(network: Network, old_rows: Any, design: Design, run: Run) -> Outcome:
    """New rows become new subsets, and only modules that involve one are trained (eq. 18)."""
    old, new = network.plan, design.partition.plan
    with run.crew.timeline.phase("prepare"):
        classes = sorted({*old.classes, *new.classes}, key=cells.rank)
        number = {key: place for place, key in enumerate(classes)}
        owners = np.array(
            [number[plan.classes[own]] for plan in (old, new) for own in plan.subset_class]
        )
        order = np.argsort(owners, kind="stable")
        appended = Plan(classes, owners, np.concatenate([old.sizes, new.sizes]), False)
        plan, slots = (
            Plan(classes, owners[order], appended.sizes[order], False),
            appended.slots_of(order),
        )
        design.check(run.crew, run.store, plan)
        added = design.material()
        spelt = dict(
            zip(
                [*new.classes, *old.classes],
                [*added.recipe.labels, *network.recipe.labels],
                strict=True,
            )
        )
        labels, kind = [spelt[key] for key in classes], network.recipe.label_type
        recipe = msgspec.structs.replace(
            network.recipe,
            labels=labels,
            reject=design.job.reject,
            label_type=kind
            if kind == "text" or len(classes) == len(old.classes)
            else label_type(labels),
            sources=[*network.recipe.sources, *added.recipe.sources],
        )
        sources = np.concatenate(
            [network.subset_sources, added.subset_sources + len(network.recipe.sources)]
        )
        material = Material(
            network.encoding,
            network.learner,
            plan,
            recipe,
            stacked([old_rows, added.rows])[slots],
            sources[order],
            np.concatenate([network.origins, added.origins])[slots],
            added.keep_rows or network.kept_rows is not None,
            (plan.modules_among(np.flatnonzero(order < len(old.sizes))), network.modules),
        )
    return fit(material, design.job, run)._replace(reused=network.module_count)


def forget(network: Network, label: str) -> Network:
    """Without a class: its modules, its rows, and the rows that only its modules needed."""
    check_modular(network)
    old, key, recipe = network.plan, cells.key(label), network.recipe
    if key not in old.classes:
        raise InputError(f"the network has no class {label!r}; {nearest(label, recipe.labels)}")
    if len(old.classes) == 2:
        raise InputError(f"forgetting {label!r} would leave only one class")
    gone = old.classes.index(key)
    subsets = np.flatnonzero(old.subset_class != gone)
    owners, slots = old.subset_class[subsets], old.slots_of(subsets)
    plan = Plan(
        [own for own in old.classes if own != key],
        owners - (owners > gone),
        old.sizes[subsets],
        False,
    )
    modules = network.modules.take(old.modules_among(subsets)).packed()
    places = anchor_places(network.learner, plan, modules)
    sources = [
        msgspec.structs.replace(
            source, fingerprints={k: v for k, v in source.fingerprints.items() if k != key}
        )
        for source in recipe.sources
    ]
    return replace(
        network,
        plan=plan,
        modules=modules,
        anchors=network.anchors[np.searchsorted(network.anchor_places, slots[places])],
        anchor_places=places,
        recipe=msgspec.structs.replace(
            recipe, labels=recipe.labels[:gone] + recipe.labels[gone + 1 :], sources=sources
        ),
        subset_sources=network.subset_sources[subsets],
        origins=network.origins[slots],
        kept_rows=None if network.kept_rows is None else network.kept_rows[slots],
    )
