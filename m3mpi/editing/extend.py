"""Adding classes or rows to a trained network without retraining it.

The new rows become new subsets, and only the modules that involve one are trained, as in section
3.3 of Lu's paper.
"""

import functools
from dataclasses import replace

import msgspec
import numpy as np

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset, one_after_another
from m3mpi.dataset.vocabulary import Vocabulary, by_label
from m3mpi.editing.recorded import as_learnt
from m3mpi.encoding import relevance
from m3mpi.encoding.encoder import Encoder, class_hashes, in_class_order
from m3mpi.encoding.encoding import Encoding
from m3mpi.errors import InputError
from m3mpi.io import cells
from m3mpi.io.shards import name_of
from m3mpi.io.table import stacked
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of, places_of
from m3mpi.learners.protocol import Learner
from m3mpi.model.network import Network, RowFacts
from m3mpi.model.recipe import ClassWeight, Recipe, check_threshold
from m3mpi.partition.plan import Plan
from m3mpi.training import decompose, sources, weights
from m3mpi.training.blueprint import Blueprint, Decomposition
from m3mpi.training.calibrate import calibrate
from m3mpi.training.cross_validation import at_hand
from m3mpi.training.decompose import Subsets
from m3mpi.training.encodings import with_column_weights
from m3mpi.training.fit import Outcome
from m3mpi.training.run import Run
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
    phase, calibrated = run.executor.timeline.phase, None
    with phase("prepare"):
        blueprint, kept = _blueprint(network, old, new, job)
        on_disk = blueprint._replace(dataset=new).must_use_disk(run)
    # A new class or new rows change every class's probability.
    if network.recipe.calibration and not network.learner.gives_log_odds:
        with phase("calibrate"):
            splitter = blueprint._replace(dataset=at_hand(blueprint.dataset, run)).splitter()
            refit = functools.partial(
                _refit, blueprint.encoder, blueprint.learner, blueprint.recipe, on_disk
            )
            (calibrated,) = calibrate(splitter, [refit], blueprint.recipe, run)
    with phase("prepare"):
        reused = blueprint.subsets.plan.modules_among(kept), network.modules
        decomposition = blueprint.decomposed(run, on_disk)
    outcome = complete(decomposition._replace(reused=reused, calibrated=calibrated), run)
    grown = replace(outcome.network, stored_learner=network.stored_learner)
    return outcome._replace(network=grown, reused=network.module_count)


def _blueprint(
    network: Network, old: dict[int, Dataset], new: Dataset, job: Job
) -> tuple[Blueprint, np.ndarray]:
    """That of the grown network, and where the old subsets stand in it."""
    recipe, learner, number = network.recipe, network.learner, len(network.recipe.sources)
    classes = _all_classes(network, new.classes)
    if job.threshold is not None:
        check_threshold(len(classes.keys))
    encoding = _grown_encoding(network, old, new, classes)
    encoder = Encoder(encoding, dtype=encoding.dtype)
    added = decompose.subsets_of(
        new, encoder, recipe.decompose, learner, recipe.seed, network.gates, number
    )
    subsets, kept = _merged(network, added, classes.keys)
    fingerprints = sources.fingerprints(new.classes.keys, class_hashes(new, encoder)[0])
    source = sources.source_of(new, encoding, job.data)
    recipe = msgspec.structs.replace(
        recipe,
        labels=classes.spellings,
        label_type=classes.type,
        sources=[*recipe.sources, msgspec.structs.replace(source, fingerprints=fingerprints)],
        reject=job.reject,
        threshold=job.threshold if recipe.calibration else None,
        class_weight=_class_weight(network, job, classes.keys),
    )
    if job.positive is not None and len(classes.keys) == 2:
        recipe = msgspec.structs.replace(
            recipe, positive=network.with_positive(job.positive).recipe.positive
        )
    tables = {n: table.in_classes(classes) for n, table in (old | {number: new}).items()}
    members = _members(subsets, tables)
    everything = _described(one_after_another(list(tables.values())), subsets, members, recipe)
    keep_rows = job.data.keep_rows or network.kept_rows is not None
    return Blueprint(everything, encoder, learner, recipe, subsets, members, keep_rows), kept


def _grown_encoding(
    network: Network, old: dict[int, Dataset], new: Dataset, classes: Vocabulary
) -> Encoding:
    recipe, old_sample = network.recipe, _sample(network, old)
    _refuse_learnt(network, old, old_sample, new)
    scale = recipe.sources[0].options.scale
    encoding = network.encoding.grown(new, old_sample, network.learner, scale, recipe.seed)
    if encoding is not network.encoding:
        encoding = sources.with_moments(encoding, new, network.learner)
    if len(network.encoding.columns.kept) == 0:
        return encoding
    # The new modules weigh the columns afresh: a new class may differ where the old did not.
    earlier = one_after_another([table.in_classes(classes) for table in old.values()])
    size = relevance.rows_for_weights(encoding, len(earlier) + len(new)) // 2
    halves = [half.thinned(size, recipe.seed) for half in (earlier, new.in_classes(classes))]
    is_laplace = network.stored_learner.section["kernel"] == "laplace"
    return with_column_weights(encoding, one_after_another(halves), is_laplace, recipe.seed)


def _refit(
    encoder: Encoder, learner: Learner, recipe: Recipe, on_disk: bool, dataset: Dataset, run: Run
) -> Decomposition:
    """A fold's network, which is trained afresh on the grown encoding."""
    subsets = decompose.subsets_of(
        dataset, encoder, recipe.decompose, learner, recipe.seed, source=len(recipe.sources) - 1
    )
    recipe = msgspec.structs.replace(recipe, reject=None)
    blueprint = Blueprint(dataset, encoder, learner, recipe, subsets, subsets.origins)
    return blueprint.decomposed(run, on_disk and not dataset.is_gathered)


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
    recorded, asked = network.recipe.class_weight, weights.asked_for(job, classes)
    if isinstance(recorded, dict):
        recorded = by_label(recorded, classes, "learner.class_weight", strict=False)
    if not isinstance(asked, dict):
        return asked or recorded
    named = {*classes, *(recorded if isinstance(recorded, dict) else ())}
    return {key: weight for key, weight in asked.items() if key in named}


def _sample(network: Network, old: dict[int, Dataset]) -> Rows:
    step, encoder = 1 + sum(map(len, old.values())) // _OLD_SAMPLE, Encoder(network.encoding)
    return stacked([in_class_order(table, encoder, step) for table in old.values()])


def _merged(network: Network, added: Subsets, classes: list[str]) -> tuple[Subsets, np.ndarray]:
    """The old subsets and the new in class order, and where the old ones then stand."""
    old, new, number = network.plan, added.plan, {key: n for n, key in enumerate(classes)}
    owners = np.array(
        [number[plan.classes[label]] for plan in (old, new) for label in plan.subset_class]
    )
    sizes, cells = np.append(old.sizes, new.sizes), np.append(old.subset_cell, new.subset_cell)
    order = np.lexsort((owners, cells))
    slots = places_of(offsets_of(sizes)[order], sizes[order])
    subsets = Subsets(
        Plan(classes, owners[order], sizes[order], False, cells[order]),
        np.append(network.subset_sources, added.sources)[order],
        np.append(network.origins, added.origins)[slots],
        _joined_facts(network, added).take(slots),
        network.gates,
        network.extents,
    )
    return subsets, np.flatnonzero(order < len(old.sizes))


def _members(subsets: Subsets, tables: dict[int, Dataset]) -> np.ndarray:
    """Each subset row's number within its class, once all sources are concatenated."""
    plan, counts = subsets.plan, np.array([table.counts for table in tables.values()])
    before = (counts.cumsum(axis=0) - counts)[
        np.searchsorted(list(tables), subsets.sources), plan.subset_class
    ]
    return np.asarray(subsets.origins + np.repeat(before.astype(np.uint32), plan.sizes))


def _joined_facts(network: Network, added: Subsets) -> RowFacts:
    old, new = network.facts, added.facts
    for name in ("groups", "times"):
        if bool(len(getattr(old, name))) != bool(len(getattr(new, name))):
            raise InputError(f"{name} must be given for both the old rows and the new, or neither")
    if len(old.weights) or len(new.weights):
        old, new = (
            facts if len(facts.weights) else facts._replace(weights=np.ones(plan.starts[-1], "f4"))
            for facts, plan in ((old, network.plan), (new, added.plan))
        )
    return RowFacts(*map(np.append, old, new, strict=True))


def _described(dataset: Dataset, subsets: Subsets, members: np.ndarray, recipe: Recipe) -> Dataset:
    """With what the network knows of each row. Each subset stands for a `decompose.group`."""
    plan, rows = subsets.plan, decompose.rows_of(dataset, subsets.plan, members)

    def by_row(by_member: np.ndarray) -> np.ndarray | None:
        if len(by_member) == 0:
            return None
        values = np.zeros(len(dataset.labels), by_member.dtype)
        values[rows] = by_member
        return values

    grouped = np.arange(len(plan.sizes)).repeat(plan.sizes * (recipe.decompose.group is not None))
    return replace(
        dataset,
        subset_groups=by_row(grouped),
        weights=by_row(subsets.facts.weights),
        validation_groups=by_row(subsets.facts.groups),
        times=by_row(subsets.facts.times),
        are_counts=recipe.are_counts,
    )


def _refuse_learnt(
    network: Network, old: dict[int, Dataset], old_sample: Rows, new: Dataset
) -> None:
    """Repeated rows are normal, but a table that was already learnt as a whole is a mistake."""
    for number, learnt in old.items():
        source = network.recipe.sources[number]
        if _is_source(network, number, learnt, old_sample, new):
            where = f", from {name_of(source.options.train)}" if source.options.train else ""
            raise InputError(f"the network already has the rows of {new.source}{where}")


def _is_source(network: Network, number: int, old: Dataset, old_sample: Rows, new: Dataset) -> bool:
    recipe, encoding = network.recipe, network.encoding
    source, scale = recipe.sources[number], recipe.sources[0].options.scale
    if set(source.counts) != set(new.classes.keys) or len(new) < sum(source.counts.values()):
        return False
    try:
        rest, learnt = as_learnt(new, source, recipe)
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
