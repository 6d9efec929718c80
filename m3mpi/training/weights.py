"""What a row weighs in training: its own weight, times one factor for its subset.

That factor holds the class's weight and `decompose.reweight`.
"""

from typing import Literal

import msgspec
import numpy as np

from m3mpi.config.options import Job, Section, convert
from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.row_weights import RARE
from m3mpi.dataset.vocabulary import by_label
from m3mpi.learners.protocol import Learner, Positive
from m3mpi.model.recipe import ClassWeight, Recipe
from m3mpi.model.registry import BALANCED_ROWS, CLASS_WEIGHT
from m3mpi.partition.subsets import setting
from m3mpi.training.decompose import Subsets


class _Options(Section, frozen=True):
    class_weight: dict[str, Positive] | Literal["balanced"] | None
    balanced_rows: Positive | None


def _options(job: Job) -> _Options:
    given = {key: job.learner.get(key) for key in (CLASS_WEIGHT, BALANCED_ROWS)}
    return convert(given, _Options, "learner.")


def asked_for(job: Job, classes: list[str], strict: bool = False) -> ClassWeight:
    """The job's class weights, under the classes' keys."""
    given = _options(job).class_weight
    if isinstance(given, dict):
        return by_label(given, classes, f"learner.{CLASS_WEIGHT}", strict)
    return given


def balanced_rows(job: Job, dataset: Dataset) -> float:
    """The weight that balancing gives each class. It stays fixed when a network grows."""
    return _options(job).balanced_rows or float(dataset.masses[dataset.counts > 0].mean())


def has_rare_class(dataset: Dataset) -> bool:
    masses = dataset.masses[dataset.counts > 0]
    return bool(masses.min() < RARE * masses.max())


def unit(dataset: Dataset) -> float:
    """The weight that stands for one row."""
    return 1.0 if dataset.are_counts else float(dataset.masses.sum() / len(dataset))


def _weighs_classes(learner: Learner) -> bool:
    """A plug-in may have a field for the class weights, and must then apply them itself."""
    return CLASS_WEIGHT in learner.__struct_fields__


def given_to(learner: Learner, recipe: Recipe) -> Learner:
    if not _weighs_classes(learner):
        return learner
    return msgspec.structs.replace(learner, class_weight=recipe.trained_with)


def of_subsets(learner: Learner, recipe: Recipe, subsets: Subsets) -> np.ndarray:
    plan = subsets.plan
    factors = subsets.thinness ** setting("reweight", recipe.decompose, learner)
    if _weighs_classes(learner):
        return factors
    return factors * recipe.class_factors(plan.classes)[plan.subset_class]
