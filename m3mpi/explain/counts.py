"""A rule's counts in the user's terms. Under weights, its learner counted copies of the rows."""

from typing import NamedTuple, Self

import numpy as np

from m3mpi.learners.core.runs import places_of
from m3mpi.model.network import Network
from m3mpi.model.repeats import copy_weight
from m3mpi.reporting import plural


class Counter(NamedTuple):
    unit: float | None = None  # the weight of one copy, or None if rows were not weighted
    is_exact: bool = True  # whether each row's weight was a whole number of copies

    @classmethod
    def of(cls, network: Network, subsets: np.ndarray) -> Self:
        """For the module of these subsets."""
        plan = network.plan
        factors = _class_weights(network)[plan.subset_class[subsets]]
        if np.ptp(factors) == 0 and len(network.row_weights) == 0:
            return cls()
        weights = factors.repeat(plan.sizes[subsets])
        if len(network.row_weights):
            weights *= network.row_weights[places_of(plan.starts[subsets], plan.sizes[subsets])]
        so_far = network.recipe.sources[: network.subset_sources[subsets].max() + 1]
        weighted = [source.are_counts for source in so_far if source.masses]
        are_counts = bool(weighted) and all(weighted)
        unit = copy_weight(weights, factors, are_counts)
        return cls(unit, np.allclose(weights / unit, np.round(weights / unit)))

    def part(self, count: int) -> str:
        if self.unit is None:
            return str(count)
        digits = 7 if self.is_exact else 3
        return np.format_float_positional(count * self.unit, digits, fractional=False, trim="-")

    def whole(self, count: int) -> str:
        if self.unit is None:
            return plural(count, "row")
        return f"weight {'' if self.is_exact else 'about '}{self.part(count)}"


def _class_weights(network: Network) -> np.ndarray:
    recipe, classes = network.recipe, network.plan.classes
    if recipe.balanced or recipe.class_weight == "balanced":
        masses = np.array(list(recipe.masses(classes, sampled=True).values()))
        even = recipe.balanced_rows or masses.mean()
        return np.asarray(even / np.where(masses > 0, masses, even))
    named = recipe.class_weight if isinstance(recipe.class_weight, dict) else {}
    return np.array([named.get(key, 1.0) for key in classes], np.float64)
