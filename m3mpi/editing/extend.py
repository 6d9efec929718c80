"""Adding classes or rows to a trained network without retraining it.

The new rows become new subsets, and only the modules that involve one are trained, as in section
3.3 of Lu's paper.
"""

from dataclasses import replace

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset, one_after_another
from m3mpi.dataset.vocabulary import Vocabulary, by_label
from m3mpi.editing.recorded import as_learnt
from m3mpi.encoding.encoder import Encoder, class_hashes, in_class_order
from m3mpi.encoding.encoding import Encoding
from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.shards import name_of
from m3mpi.io.table import stacked
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.model import budget
from m3mpi.model.network import Network
from m3mpi.model.recipe import ClassWeight, check_threshold
from m3mpi.partition.plan import Plan
from m3mpi.training import calibrate, decompose, weighting
from m3mpi.training.decompose import Subsets
from m3mpi.training.fit import Decomposition, Outcome
from m3mpi.training.run import Run
from m3mpi.training.sampling import Sample, column_weights, rows_for_weights, with_moments
from m3mpi.training.train import complete

_OLD_SAMPLE = 1024


def check_modular(network: Network) -> None:
    if network.plan.whole:
        raise InputError(
            "this network is one model for all classes (decompose.method: none), which cannot "
            "change; train it with decompose.method: random to get one that can"
        )


def extend(network: Network, old: dict[int, Dataset], new: Dataset, job: Job, run: Run) -> Outcome:
    """`old` is what it learnt from each source. `job` gives `reject` and any class weights."""
    recipe, phase, keys = network.recipe, run.executor.timeline.phase, new.classes.keys
    with phase("prepare"):
        classes = _all_classes(network, new.classes)
        if job.threshold is not None:
            check_threshold(len(classes.keys))
        old_sample, scale = _sample(network, old), recipe.sources[0].options.scale
        _refuse_learnt(network, old, old_sample, new)
        encoding = network.encoding.grown(new, old_sample, network.learner, scale, recipe.seed)
        if encoding is not network.encoding:
            encoding = with_moments(encoding, new, network.learner)
        if len(network.encoding.columns.kept):
            encoding = _reweighed(encoding, network, [*old.values(), new], classes)
        encoder = Encoder(encoding, dtype=encoding.dtype)

        class_weight = _class_weight(network, job, classes.keys)
        in_training: ClassWeight = "balanced" if recipe.balanced else class_weight
        learner, number = weighting.weighted(network.learner, in_training), len(recipe.sources)
        added = decompose.subsets_of(
            new, encoder, recipe.decompose, learner, recipe.seed, network.gates, number
        )
        subsets, kept = _merged(network, added, classes.keys)
        keep_rows = job.data.keep_rows or network.kept_rows is not None
        needs = decompose.needs_of(new, encoder, learner, subsets.plan, keep_rows, run)
        budget.check(needs, run.memory_mb, run.sink.free_bytes())

        hashes = class_hashes(new, encoder)[0]
        source = decompose.source_of(new, hashes, encoding, job.data, np.ones(len(keys)))
        recipe = msgspec.structs.replace(
            recipe,
            labels=classes.spellings,
            label_type=classes.type,
            sources=[*recipe.sources, source],
            reject=job.reject,
            threshold=job.threshold if recipe.calibration else None,
            class_weight=class_weight,
        )
        tables = {n: own.in_classes(classes) for n, own in (old | {number: new}).items()}
        everything, members = one_after_another(list(tables.values())), _members(subsets, tables)
    calibrated = None
    if network.recipe.calibration:  # A new class or new rows change every class's probability.
        with phase("calibrate"):
            described = _described(everything, subsets, members, recipe.decompose.group is not None)
            calibrated = calibrate.calibrate(
                described, described, encoder, learner, recipe, run, needs.on_disk
            )
    with phase("prepare"):
        rows = decompose.encode(
            everything, subsets.plan, members, encoder, learner, run, needs.on_disk
        )
    reused = subsets.plan.modules_among(kept), network.modules
    decomposition = Decomposition(encoding, learner, recipe, subsets, rows, keep_rows, reused)
    outcome = complete(decomposition, calibrated, run)
    grown = replace(outcome.network, stored_learner=network.stored_learner)
    return outcome._replace(network=grown, reused=network.module_count)


def _all_classes(network: Network, new: Vocabulary) -> Vocabulary:
    recipe, spelt = network.recipe, dict(zip(new.keys, new.spellings, strict=True))
    spelt.update(zip(network.plan.classes, recipe.labels, strict=True))
    keys, label_type = sorted(spelt, key=cells.rank), recipe.label_type
    if len(keys) > len(recipe.labels) and new.type != label_type:
        if label_type == "bool" and new.type != "text":
            raise InputError("the network's labels are booleans, so no class can be added to them")
        label_type = "float" if {label_type, new.type} == {"int", "float"} else "text"
    return Vocabulary(keys, [spelt[key] for key in keys], label_type)


def _class_weight(network: Network, job: Job, classes: list[str]) -> ClassWeight:
    """The job's weights may name a forgotten class, whose name must not return to the file."""
    recorded, asked = network.recipe.class_weight, weighting.asked_for(job, classes, strict=False)
    if isinstance(recorded, dict):
        recorded = by_label(recorded, classes, "learner.class_weight", strict=False)
    if not isinstance(asked, dict):
        return asked or recorded
    named = {*classes, *(recorded if isinstance(recorded, dict) else ())}
    return {key: weight for key, weight in asked.items() if key in named}


def _sample(network: Network, old: dict[int, Dataset]) -> np.ndarray:
    step, encoder = 1 + sum(map(len, old.values())) // _OLD_SAMPLE, Encoder(network.encoding)
    return stacked([in_class_order(own, encoder, step) for own in old.values()])


def _reweighed(
    encoding: Encoding, network: Network, tables: list[Dataset], classes: Vocabulary
) -> Encoding:
    """The new modules weigh the columns afresh: a new class may differ where the old did not."""
    seed, size = network.recipe.seed, rows_for_weights(encoding, sum(map(len, tables)))
    tables = [own.in_classes(classes) for own in tables]
    halves = one_after_another(tables[:-1]), tables[-1]
    old, new = (Sample.of(own, Encoder(encoding), size // 2, seed) for own in halves)
    rows = stacked([old.rows, new.rows])
    sample = Sample(rows, *map(np.concatenate, zip(old[1:], new[1:], strict=True)))
    is_laplace = network.stored_learner.section["kernel"] == "laplace"
    weights = column_weights(sample.take(np.argsort(sample.names)), encoding, is_laplace, seed)
    return encoding.with_column_weights(weights)


def _merged(network: Network, added: Subsets, classes: list[str]) -> tuple[Subsets, np.ndarray]:
    """The old subsets and the new in class order, and where the old ones then stand."""
    old, new, number = network.plan, added.plan, {key: n for n, key in enumerate(classes)}
    owners = np.array(
        [number[plan.classes[own]] for plan in (old, new) for own in plan.subset_class]
    )
    sizes, cells = np.append(old.sizes, new.sizes), np.append(old.subset_cell, new.subset_cell)
    order = np.lexsort((owners, cells))
    slots = places_of(offsets_of(sizes)[order], sizes[order])
    weights = [network.row_weights, added.weights]
    if any(map(len, weights)):
        pairs = zip(weights, (old, new), strict=True)
        weights = [own if len(own) else np.ones(plan.starts[-1], np.float32) for own, plan in pairs]
    subsets = Subsets(
        Plan(classes, owners[order], sizes[order], False, cells[order]),
        np.append(network.subset_sources, added.sources)[order],
        np.append(network.origins, added.origins)[slots],
        np.append(*weights)[slots] if len(weights[0]) else added.weights,
        network.gates,
    )
    return subsets, np.flatnonzero(order < len(old.sizes))


def _members(subsets: Subsets, tables: dict[int, Dataset]) -> np.ndarray:
    """Each subset row's number within its class, once all sources are concatenated."""
    plan, counts = subsets.plan, np.array([own.counts for own in tables.values()])
    before = (counts.cumsum(axis=0) - counts)[
        np.searchsorted(list(tables), subsets.sources), plan.subset_class
    ]
    return np.asarray(subsets.origins + np.repeat(before.astype(np.uint32), plan.sizes))


def _described(dataset: Dataset, subsets: Subsets, members: np.ndarray, grouped: bool) -> Dataset:
    """With the rows' weights, and each subset as a group, since the old groups are not recorded."""
    plan, rows = subsets.plan, decompose.rows_of(dataset, subsets.plan, members)
    groups, weights = np.zeros(len(dataset.labels), np.int32), np.ones(len(dataset.labels), "f4")
    groups[rows] = np.repeat(np.arange(len(plan.sizes)), plan.sizes)
    weights[rows] = subsets.weights if len(subsets.weights) else 1
    return replace(dataset, groups=groups if grouped else None, weights=weights)


def _refuse_learnt(
    network: Network, old: dict[int, Dataset], old_sample: np.ndarray, new: Dataset
) -> None:
    """Repeated rows are normal, but a table that was already learnt as a whole is a mistake."""
    for number, learnt in old.items():
        source = network.recipe.sources[number]
        if _is_source(network, number, learnt, old_sample, new):
            where = f", from {name_of(source.options.train)}" if source.options.train else ""
            raise InputError(f"the network already has the rows of {new.source}{where}")


def _is_source(
    network: Network, number: int, old: Dataset, old_sample: np.ndarray, new: Dataset
) -> bool:
    recipe, encoding = network.recipe, network.encoding
    source, scale = recipe.sources[number], recipe.sources[0].options.scale
    if set(source.counts) != set(new.classes.keys) or len(new) < sum(source.counts.values()):
        return False
    try:
        rest = new.without_holdout(source.options, recipe.seed)[0]
        learnt = as_learnt(new, source, recipe.seed)
    except InputError:  # It is too small for the source's holdout.
        return False
    if len(learnt) != len(old):
        return False
    if encoding.further_stage(rest, old_sample, network.learner, scale, recipe.seed)[1]:
        return False  # Its rows would look alike only because something new in them is not shown.
    encoder = Encoder(encoding, source.stage)
    is_same = (
        class_hashes(old, encoder)[1] == class_hashes(learnt.in_classes(old.classes), encoder)[1]
    )
    # Another order of the rows gives another sample, so then only the whole classes can tell.
    is_whole = np.array([source.counts.get(key) for key in old.classes.keys]) == old.counts
    return bool(is_same.all() or (is_same[is_whole].all() and old.counts[is_whole].sum() >= 20))
