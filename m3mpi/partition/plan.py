"""The modules that a set of subsets calls for (eq. 2 to 5), as arithmetic on their indices."""

import functools
import hashlib
import itertools
import operator
from dataclasses import dataclass

import numpy as np

from m3mpi.learners.core.runs import offsets_of, places_of

_MODULES_AT_ONCE = 1 << 16


class Plan:
    """Subsets are in order of cell and class. Each has a module with every subset of every later
    class in its cell. Most networks have just one cell.

    Modules are numbered by their positive subset, then their negative one. A `whole` plan has
    one module instead, for all classes at once.
    """

    def __init__(
        self,
        classes: list[str],
        subset_class: np.ndarray,
        sizes: np.ndarray,
        whole: bool,
        subset_cell: np.ndarray | None = None,
    ) -> None:
        self.classes, self.subset_class = classes, subset_class
        self.sizes, self.whole = sizes, whole
        self.subset_cell = np.zeros_like(subset_class) if subset_cell is None else subset_cell
        self.starts = offsets_of(sizes)
        self.class_starts = offsets_of(np.bincount(subset_class, minlength=len(classes)))
        self.cell_starts = offsets_of(np.bincount(self.subset_cell))
        self._keys = self.subset_cell * len(classes) + subset_class
        self._first_rival = self._keys.searchsorted(self._keys, side="right")
        self._end_rival = self.cell_starts[self.subset_cell + 1]
        self._first_module = offsets_of(self._end_rival - self._first_rival)
        self.modules = 1 if whole else int(self._first_module[-1])

    @functools.cached_property
    def cells(self) -> list[Cell]:
        return [self._cell(*bounds) for bounds in itertools.pairwise(self.cell_starts.tolist())]

    def _cell(self, first: int, end: int) -> Cell:
        present, owners = np.unique(self.subset_class[first:end], return_inverse=True)
        plan = Plan(
            [self.classes[label] for label in present], owners, self.sizes[first:end], self.whole
        )
        return Cell(plan, present, int(self._first_module[first]), first)

    def pairs(self, units: np.ndarray) -> int:
        """How many modules there would be if each subset stood for so many."""
        before = offsets_of(units)
        rivals = before[self._end_rival] - before[self._first_rival]
        return sum(map(operator.mul, units.tolist(), rivals.tolist(), strict=True))

    def subsets_of(self, modules: np.ndarray) -> np.ndarray:
        if self.whole:
            return np.tile(np.arange(len(self.sizes)), (len(modules), 1))
        subsets = np.empty((len(modules), 2), np.int64)
        subsets[:, 0] = positive = np.searchsorted(self._first_module, modules, side="right") - 1
        subsets[:, 1] = modules - self._first_module[positive] + self._first_rival[positive]
        return subsets

    def module_of(self, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
        return np.asarray(self._first_module[positive] + negative - self._first_rival[positive])

    def modules_among(self, subsets: np.ndarray) -> np.ndarray:
        """In order, the modules both of whose subsets are among those, which must ascend."""
        first_rivals = np.searchsorted(subsets, self._first_rival[subsets])
        rivals = np.searchsorted(subsets, self._end_rival[subsets]) - first_rivals
        return self.module_of(np.repeat(subsets, rivals), subsets[places_of(first_rivals, rivals)])

    def slots_of(self, subsets: np.ndarray) -> np.ndarray:
        """The places of these subsets' rows among all rows."""
        return places_of(self.starts[subsets], self.sizes[subsets])

    def subset_seeds(self, seed: int) -> np.ndarray:
        """From each subset's label and number, so that other classes have no bearing on it."""
        numbers = np.arange(len(self.sizes)) - self._keys.searchsorted(self._keys)
        numbers += self.subset_cell << 32
        pairs = zip(self.subset_class.tolist(), numbers.tolist(), strict=True)
        return np.array([seed_for(seed, self.classes[label], number) for label, number in pairs])


@dataclass(frozen=True)
class Cell:
    """A cell as a network of its own."""

    plan: Plan
    classes: np.ndarray  # the numbers that its classes have in the whole network
    first_module: int
    first_subset: int

    def batches(self, modules: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The given modules and their subsets, in batches, numbered as in the whole network."""
        parts = (
            modules[at : at + _MODULES_AT_ONCE] for at in range(0, len(modules), _MODULES_AT_ONCE)
        )
        return [
            (part + self.first_module, self.plan.subsets_of(part) + self.first_subset)
            for part in parts
        ]

    @functools.cached_property
    def all_batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Cached, because a scorer reuses its preparation if it gets the same arrays again."""
        return self.batches(np.arange(self.plan.modules))


def seed_for(seed: int, label: str, number: int) -> int:
    name = f"{seed} {number} {label}".encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=7).digest())


def module_seeds(subset_seeds: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    return np.asarray(subset_seeds[subsets[:, 0]] * 31 + subset_seeds[subsets[:, 1]])
