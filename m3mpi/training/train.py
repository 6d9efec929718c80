"""Training a network. The command line, the estimator and every fold come through here."""

import functools

from msgspec.structs import replace

from m3mpi.config.options import Job
from m3mpi.dataset.dataset import Dataset
from m3mpi.model import positive
from m3mpi.model.recipe import check_threshold
from m3mpi.training import weights
from m3mpi.training.blueprint import Blueprint, Decomposition, Design
from m3mpi.training.calibrate import calibrate
from m3mpi.training.choose import choose
from m3mpi.training.cross_validation import at_hand
from m3mpi.training.encodings import FoldEncodings
from m3mpi.training.fit import Outcome, fit
from m3mpi.training.folds import Splitter
from m3mpi.training.probes import Calibrated
from m3mpi.training.run import Run


def train(dataset: Dataset, job: Job, run: Run) -> Outcome:
    return complete(prepare(job, dataset, run), run)


def design_for(dataset: Dataset, job: Job, run: Run) -> tuple[Dataset, Design]:
    """Checks the job against the table's classes, and fills in what it leaves open."""
    weights.asked_for(job, dataset.classes.keys, strict=True)
    positive.key_of(job.positive, dataset.classes.keys, dataset.masses)
    if job.threshold is not None:
        check_threshold(len(dataset.counts))
    dataset = dataset.without_absent_categories()
    return dataset, choose(dataset, job, run)


def prepare(job: Job, dataset: Dataset, run: Run) -> Decomposition:
    """All that comes before the network's own modules are trained."""
    phase, calibrated = run.executor.timeline.phase, None
    with phase("prepare"):
        dataset, design = design_for(dataset, job, run)
        run.release_memory()
        blueprint = Blueprint.of(dataset, design)
        on_disk = blueprint.must_use_disk(run)
    if design.job.is_calibrated and not blueprint.learner.gives_log_odds:
        with phase("calibrate"):
            balanced, calibrated = _calibrated(dataset, design, blueprint, run)
        blueprint = blueprint._replace(recipe=replace(blueprint.recipe, balanced=balanced))
    with phase("prepare"):
        decomposition = blueprint.decomposed(run, on_disk)
        run.release_memory()
    return decomposition._replace(calibrated=calibrated)


def complete(decomposition: Decomposition, run: Run) -> Outcome:
    (outcome,) = fit([decomposition], run)
    if decomposition.calibrated is None:
        return outcome
    with run.executor.timeline.phase("calibrate"):
        network = decomposition.calibrated.applied_to(outcome.network, run.executor)
    return outcome._replace(network=network)


def _calibrated(
    dataset: Dataset, design: Design, blueprint: Blueprint, run: Run
) -> tuple[bool, Calibrated]:
    """Modules that were left to ignore a rare class cannot rank its rows. So unless the user
    weighs the classes, balanced modules are tried too, and those with the lower loss are kept."""
    may_balance = blueprint.recipe.class_weight is None and weights.has_rare_class(dataset)
    options = [False, True] if may_balance else [False]
    job = replace(
        design.job, reject=None, threshold=None, data=replace(design.job.data, keep_rows=False)
    )
    encodings = FoldEncodings(job, design.encoding)
    candidates = [functools.partial(_prepare_fold, encodings, balanced) for balanced in options]
    results = calibrate(
        Splitter(at_hand(dataset, run), job.seed), candidates, blueprint.recipe, run
    )
    return min(zip(options, results, strict=True), key=lambda pair: pair[1].loss)


def _prepare_fold(
    encodings: FoldEncodings, balanced: bool, dataset: Dataset, run: Run
) -> Decomposition:
    design = Design(encodings.job, encodings.of(dataset), balanced=balanced)
    blueprint = Blueprint.of(dataset, design)
    return blueprint.decomposed(run, not dataset.is_gathered and blueprint.must_use_disk(run))
