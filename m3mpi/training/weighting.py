"""Class weights, which multiply the weights of the rows."""

from typing import Any, Literal

import msgspec
import numpy as np

from m3mpi.config.options import Job, Section, convert
from m3mpi.dataset.vocabulary import by_label
from m3mpi.learners.protocol import Learner, Positive
from m3mpi.model.recipe import ClassWeight, Recipe
from m3mpi.model.registry import CLASS_WEIGHT, weighs_classes
from m3mpi.partition.plan import Plan


class _Option(Section, frozen=True):
    class_weight: dict[str, Positive] | Literal["balanced"] | None


def asked_for(job: Job, classes: list[str], strict: bool = True) -> ClassWeight:
    """The job's class weights, under the classes' keys."""
    given = convert({CLASS_WEIGHT: job.learner.get(CLASS_WEIGHT)}, _Option, "learner.").class_weight
    if isinstance(given, dict):
        return by_label(given, classes, f"learner.{CLASS_WEIGHT}", strict)
    return given


def of_each_class(class_weight: ClassWeight, counts: dict[str, int]) -> dict[str, float]:
    """Each class's weight, as scikit-learn works it out."""
    if class_weight == "balanced":
        total = sum(counts.values())
        return {key: total / (len(counts) * count) for key, count in counts.items()}
    named: Any = class_weight or {}
    return {key: named.get(key, 1.0) for key in counts}


def weighted(learner: Learner, class_weight: ClassWeight) -> Learner:
    if not weighs_classes(learner):
        return learner
    return msgspec.structs.replace(learner, class_weight=class_weight)


def of_subsets(learner: Learner, recipe: Recipe, plan: Plan) -> np.ndarray:
    """The weights of the subsets' classes, for a learner that does not apply them itself."""
    if weighs_classes(learner):
        return np.ones(len(plan.sizes))
    class_weight: ClassWeight = "balanced" if recipe.balanced else recipe.class_weight
    weights = of_each_class(class_weight, recipe.counts(plan.classes))
    return np.array(list(weights.values()))[plan.subset_class]
