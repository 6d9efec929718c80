"""Adding classes or rows to a trained network (section 3.3 of Lu's paper).

The new rows become new subsets, and only the modules that involve one are trained (eq. 18).
"""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.data import inference
from m3mpi.data.examples import Examples, examples_in
from m3mpi.data.vocabulary import LabelType, Vocabulary, by_label
from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.table import Table, stacked
from m3mpi.network import budget
from m3mpi.network.network import Network
from m3mpi.network.plan import Plan
from m3mpi.network.recipe import Recipe
from m3mpi.workflows import calibrate, decompose, weighting
from m3mpi.workflows.decompose import Decomposition, Encoded, Subsets
from m3mpi.workflows.fit import Outcome, Run, fit
from m3mpi.workflows.recorded import as_learnt


def check_modular(network: Network) -> None:
    if network.plan.whole:
        raise InputError(
            "this network is one model for all classes (decompose.method: none), which cannot "
            "change; train it with decompose.method: random to get one that can"
        )


def further_examples(network: Network, table: Table, job: Job) -> Examples:
    """With the network's schema, grown by the table's new categories and columns."""
    options, schema = job.data, network.encoding.schema
    if table.open_ended:
        first_index = schema.first_index_of(table, options, learning=True)
        options = msgspec.structs.replace(options, first_index=first_index)
    schema, group = inference.grown(schema, table, options), network.recipe.decompose.group
    return examples_in(table, schema, options, network.plan.classes, group, learning=True)


def extend(network: Network, old_rows: Any, examples: Examples, job: Job, run: Run) -> Outcome:
    """`job` gives `reject`, any class weights, and the options of reading and of speed."""
    with run.executor.timeline.phase("prepare"):
        decomposition = _decomposed(network, old_rows, examples, job, run)
    if network.recipe.calibration:
        with run.executor.timeline.phase("calibrate"):
            decomposition = _recalibrated(decomposition, run)
    outcome = fit(decomposition, run)
    grown = replace(outcome.network, stored_learner=network.stored_learner)
    return outcome._replace(network=grown, reused=network.module_count)


def _decomposed(
    network: Network, old_rows: Any, examples: Examples, job: Job, run: Run
) -> Decomposition:
    old, seed, keys = network.plan, network.recipe.seed, examples.classes.keys
    classes = sorted({*old.classes, *keys}, key=cells.rank)
    scale = network.recipe.sources[0].options.scale
    encoding = network.encoding.grown(examples, old_rows, network.learner, scale, seed)
    _refuse_learnt(network, old_rows, examples)

    class_weight = weighting.asked_for(job, classes, strict=False) or network.recipe.class_weight
    if isinstance(class_weight, dict):
        class_weight = by_label(class_weight, classes, "learner.class_weight", strict=False)
    in_training = "balanced" if network.recipe.balanced else class_weight
    learner, counts = (
        weighting.weighted(network.learner, in_training),
        network.recipe.counts(classes),
    )
    for key, count in zip(keys, examples.counts.tolist(), strict=True):
        counts[key] += count
    shares = weighting.shares(learner, in_training, counts, keys)
    sampled = examples.sampled(shares, seed)
    partition = decompose.partition_examples(sampled, encoding, network.recipe.decompose, learner)

    appended = _appended(old, partition.plan, classes)
    order = np.argsort(appended.subset_class, kind="stable")
    plan = Plan(classes, appended.subset_class[order], appended.sizes[order], False)
    node = run.executor.node_ranks, run.executor.threads[0]
    needs = decompose.needs(sampled, encoding, learner, plan, job, node)
    budget.check(needs, job.memory_mb, run.sink.free_bytes())

    encoded, slots = Encoded.of(sampled, encoding, learner), appended.slots_of(order)
    new = Subsets.of(encoded, partition, seed, source=len(network.recipe.sources))
    subsets = Subsets(
        plan,
        stacked([encoding.converted(old_rows, network.encoding), new.rows])[slots],
        np.append(network.subset_sources, new.sources)[order],
        np.append(network.origins, new.origins)[slots],
    )
    source = decompose.source_of(examples, encoded, encoding, job.data, shares)
    recipe = msgspec.structs.replace(
        _with_labels(network, examples.classes, classes),
        sources=[*network.recipe.sources, source],
        reject=job.reject,
        class_weight=class_weight,
    )
    reused = plan.modules_among(np.flatnonzero(order < len(old.sizes))), network.modules
    keep_rows = job.data.keep_rows or network.kept_rows is not None
    return Decomposition(encoding, learner, recipe, subsets, keep_rows, reused)


def _appended(old: Plan, new: Plan, classes: list[str]) -> Plan:
    """The new subsets after the old: not yet in class order."""
    number = {key: place for place, key in enumerate(classes)}
    owners = [number[plan.classes[own]] for plan in (old, new) for own in plan.subset_class]
    return Plan(classes, np.array(owners), np.append(old.sizes, new.sizes), False)


def _with_labels(network: Network, new: Vocabulary, classes: list[str]) -> Recipe:
    old, spelt = network.recipe, dict(zip(new.keys, new.spellings, strict=True))
    spelt.update(zip(network.plan.classes, old.labels, strict=True))
    label_type: LabelType = old.label_type
    if len(classes) > len(old.labels) and new.type != old.label_type:
        label_type = "float" if {old.label_type, new.type} == {"int", "float"} else "text"
    return msgspec.structs.replace(
        old, labels=[spelt[key] for key in classes], label_type=label_type
    )


def _distinct(subsets: Subsets) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows, class after class and each row once, and the subset of each."""
    plan = subsets.plan
    owners = np.repeat(np.arange(len(plan.sizes)), plan.sizes)
    tables = plan.subset_class * (subsets.sources.max() + 1) + subsets.sources
    places = np.unique(tables[owners] << 32 | subsets.origins, return_index=True)[1]
    return places, owners[places]


def _recalibrated(decomposition: Decomposition, run: Run) -> Decomposition:
    """A new class or new rows change every class's probability."""
    subsets, recipe = decomposition.subsets, decomposition.recipe
    places, owners = _distinct(subsets)
    counts = np.bincount(subsets.plan.subset_class[owners])
    groups = None if recipe.decompose.group is None else owners
    encoded = Encoded(subsets.rows[places], subsets.plan.classes, counts, groups)
    every = np.ones(len(places), bool)
    found = calibrate.calibrate(
        encoded, every, decomposition.encoding, decomposition.learner, recipe, run
    )
    return replace(decomposition, calibrated=found)


def _refuse_learnt(network: Network, old_rows: Any, examples: Examples) -> None:
    """Repeated rows are normal, but a table that is wholly one of the sources is a slip."""
    for number, source in enumerate(network.recipe.sources):
        if _is_source(network, number, old_rows, examples):
            where = f", from {source.options.train}" if source.options.train else ""
            raise InputError(f"the network already has the rows of {examples.source}{where}")


def _is_source(network: Network, number: int, old_rows: Any, examples: Examples) -> bool:
    recipe, plan, encoding = network.recipe, network.plan, network.encoding
    source, keys = recipe.sources[number], examples.classes.keys
    if set(source.counts) != set(keys) or len(examples) < sum(source.counts.values()):
        return False
    try:
        learnt = as_learnt(examples, source, recipe.seed)
    except InputError:  # It is too small for the source's holdout.
        return False
    places, owners = _distinct(Subsets(plan, None, network.subset_sources, network.origins))
    chosen, scale = network.subset_sources[owners] == number, recipe.sources[0].options.scale
    if len(learnt) != chosen.sum():
        return False
    if encoding.further_stage(learnt, old_rows, network.learner, scale, recipe.seed)[1]:
        return False  # Its rows would look alike only because something new in them is not shown.
    then = encoding.at(source.stage)
    old = then.converted(old_rows[places[chosen]], encoding), plan.subset_class[owners[chosen]]
    new = then.encode(learnt.features), np.array(list(map(plan.classes.index, keys)))[learnt.labels]
    return np.array_equal(_row_keys(*old), _row_keys(*new))


def _row_keys(rows: Any, labels: np.ndarray) -> np.ndarray:
    """A number for each row and its class, sorted, so that the rows' order has no say."""
    mixture = np.random.default_rng(0).random(rows.shape[1])
    sums = (
        np.einsum("rc,c->r", rows, mixture, dtype=np.float64)
        if isinstance(rows, np.ndarray)
        else rows @ mixture
    )
    return np.sort(sums + np.pi * labels)
