"""Changing a trained network (section 3.3): adding classes or rows, and forgetting a class."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.data import vocabulary
from m3mpi.data.examples import Examples
from m3mpi.errors import InputError, nearest
from m3mpi.io import cells
from m3mpi.io.table import stacked
from m3mpi.network.network import Network, Recipe, anchor_places
from m3mpi.network.plan import Plan
from m3mpi.reporting import Reporter
from m3mpi.workflows.decompose import Design, Material, label_type
from m3mpi.workflows.recorded import with_known_keys
from m3mpi.workflows.train import Outcome, Run, fit


def check_modular(network: Network) -> None:
    if network.plan.whole:
        raise InputError(
            "this network is one model for all classes (decompose.method: none), which cannot "
            "change; train it with decompose.method: random to get one that can"
        )


def design_extension(network: Network, examples: Examples, job: Job, reporter: Reporter) -> Design:
    """`job` gives `reject` and the options of reading and speed. The rest is the network's."""
    if unseen := np.count_nonzero(examples.features.categories == vocabulary.UNSEEN):
        reporter.warn(
            f"{unseen} values are categories that the network lacks, and cannot tell apart"
        )
    if examples.dropped:
        reporter.warn(
            f"{examples.dropped} values are in columns that the network lacks, and are left out"
        )
    job = msgspec.structs.replace(job, decompose=network.recipe.decompose, seed=network.recipe.seed)
    examples = with_known_keys(examples, network, job.data)
    return Design(examples, job, network.learner, network.encoding)


def extend(network: Network, old_rows: Any, design: Design, run: Run) -> Outcome:
    """New rows become new subsets, and only modules that involve one are trained (eq. 18)."""
    old, new = network.plan, design.partition.plan
    with run.executor.timeline.phase("prepare"):
        appended = _appended(old, new)
        order = np.argsort(appended.subset_class, kind="stable")
        plan = Plan(appended.classes, appended.subset_class[order], appended.sizes[order], False)
        design.check(run.executor, run.sink, plan)
        added, slots = design.material(), appended.slots_of(order)
        sources = np.append(
            network.subset_sources, added.subset_sources + len(network.recipe.sources)
        )
        material = Material(
            network.encoding,
            network.learner,
            plan,
            recipe=_merged_recipe(network, added, plan.classes),
            rows=stacked([old_rows, added.rows])[slots],
            subset_sources=sources[order],
            origins=np.append(network.origins, added.origins)[slots],
            keep_rows=added.keep_rows or network.kept_rows is not None,
            reused=(plan.modules_among(np.flatnonzero(order < len(old.sizes))), network.modules),
        )
    return fit(material, design.job, run)._replace(reused=network.module_count)


def _appended(old: Plan, new: Plan) -> Plan:
    """The classes of both, and the new subsets after the old: not yet in class order."""
    classes = sorted({*old.classes, *new.classes}, key=cells.rank)
    number = {key: place for place, key in enumerate(classes)}
    owners = [number[plan.classes[own]] for plan in (old, new) for own in plan.subset_class]
    return Plan(classes, np.array(owners), np.append(old.sizes, new.sizes), False)


def _merged_recipe(network: Network, added: Material, classes: list[str]) -> Recipe:
    old, new = network.recipe, added.recipe
    spelt = dict(zip(added.plan.classes, new.labels, strict=True))
    spelt.update(zip(network.plan.classes, old.labels, strict=True))
    labels = [spelt[key] for key in classes]
    keeps_type = old.label_type == "text" or len(labels) == len(old.labels)
    return msgspec.structs.replace(
        old,
        labels=labels,
        label_type=old.label_type if keeps_type else label_type(labels),
        reject=new.reject,
        sources=[*old.sources, *new.sources],
    )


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
