"""A trained network: everything that decides its answers, and where its rows came from."""

import functools
import hashlib
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from m3mpi.config.options import Data
from m3mpi.encoding.encoding import Encoding
from m3mpi.io.cells import USUAL_MISSING, tidy
from m3mpi.learners.protocol import Learner, Scorer, Trained
from m3mpi.model import positive
from m3mpi.model.hashing import arrays_of, hashed
from m3mpi.model.modules import Modules
from m3mpi.model.recipe import Recipe
from m3mpi.model.registry import StoredLearner
from m3mpi.partition.extents import Extents
from m3mpi.partition.gates import Gates
from m3mpi.partition.plan import Cell, Plan

UNKNOWN = "unknown"


class RowFacts(NamedTuple):
    """What is known of each training row besides its features. What no row has is empty."""

    weights: np.ndarray = np.empty(0, np.float32)  # empty if all weigh 1
    groups: np.ndarray = np.empty(0, np.uint64)  # hashes, by `validation.group`
    times: np.ndarray = np.empty(0)  # by `validation.time`

    @classmethod
    def of(cls, *columns: np.ndarray | None) -> Self:
        pairs = zip(cls(), columns, strict=True)
        return cls(*(empty if column is None else column for empty, column in pairs))

    def take(self, rows: np.ndarray) -> RowFacts:
        weights, *others = (column[rows] if len(column) else column for column in self)
        return RowFacts(weights if (weights != 1).any() else weights[:0], *others)


@dataclass(frozen=True)
class Network:
    encoding: Encoding
    stored_learner: StoredLearner
    plan: Plan
    modules: Modules
    anchors: Any  # the training rows that modules refer to
    anchor_places: np.ndarray
    recipe: Recipe
    subset_sources: np.ndarray
    origins: np.ndarray  # each training row's number within its class in its source
    facts: RowFacts  # of those rows
    gates: Gates
    extents: Extents
    kept_rows: Any = None
    # The classes in the order in which they win ties, if a caller sorts them in another way.
    precedence: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def in_memory(self) -> Self:
        """Fit to predict with, and to send: its modules no longer lie in a journal."""
        return replace(self, modules=self.modules.packed(), kept_rows=None)

    def with_recipe(self, **changes: Any) -> Self:
        return replace(self, recipe=msgspec.structs.replace(self.recipe, **changes))

    def with_threshold(self, threshold: float | None) -> Self:
        return replace(self, recipe=self.recipe.with_threshold(threshold))

    @functools.cached_property
    def learner(self) -> Learner:
        return self.stored_learner.make()

    @functools.cached_property
    def reading(self) -> Data:
        """The options that later tables inherit: those of meaning, not those of file layout."""
        options = [source.options for source in self.recipe.sources]
        missing = None
        if any(data.missing is not None for data in options):
            lists = (USUAL_MISSING if data.missing is None else data.missing for data in options)
            missing = list(dict.fromkeys(word for words in lists for word in words))
        strip = "".join(dict.fromkeys("".join(data.label_strip for data in options)))
        return Data(missing=missing, case=options[-1].case, label_strip=strip)

    @property
    def typed_labels(self) -> np.ndarray:
        keys, label_type = self.plan.classes, self.recipe.label_type
        if label_type in ("text", "bool"):
            return (
                np.array(self.recipe.labels) if label_type == "text" else np.array(keys) == "True"
            )
        return np.array(list(map(int if label_type == "int" else float, keys)))

    @property
    def refusal(self) -> str:
        return refusal_among(self.recipe.labels)

    @property
    def module_count(self) -> int:
        return count_modules(self.plan, self.learner)

    @property
    def row_weights(self) -> np.ndarray:
        return self.facts.weights

    @property
    def positive(self) -> int:
        """Of two classes, the one that `f1`, `pr_auc` and `threshold` are about."""
        return self.plan.classes.index(self.recipe.positive) if self.recipe.positive else 1

    def with_positive(self, named: object) -> Self:
        masses = self.recipe.masses(self.plan.classes).values()
        return self.with_recipe(positive=positive.key_of(named, self.plan.classes, masses))

    @property
    def anchor_weights(self) -> np.ndarray:
        return self.row_weights[self.anchor_places] if len(self.row_weights) else self.row_weights

    def has_extent(self, cell: Cell) -> bool:
        """Not if `extend` gave the cell further rows, which may lie anywhere in its region."""
        sources = self.subset_sources[cell.first_subset :][: len(cell.plan.sizes)]
        return len(self.extents.radii) > 0 and not sources.any()

    @functools.cached_property
    def subset_stages(self) -> np.ndarray:
        """A module was trained at the later of its subsets' stages of the encoding."""
        return np.array([source.stage for source in self.recipe.sources])[self.subset_sources]

    def _trained_at(self, stage: int, modules: Modules) -> Trained:
        encoding = self.encoding.at(stage)
        return Trained(
            modules.packed().words,
            modules.offsets,
            encoding.width,
            self.plan.starts,
            encoding.converted(self.anchors, self.encoding),
            self.anchor_places,
            self.anchor_weights,
            self.gates.spreads[self.plan.subset_cell],
            encoding.columns,
        )

    @functools.cached_property
    def trained(self) -> list[Trained]:
        """All the modules, with the rows that they keep as each stage has them."""
        return [self._trained_at(stage, self.modules) for stage in range(len(self.encoding.stages))]

    def _scorer_at(self, stage: int, modules: Modules) -> Scorer:
        return self.learner.scorer(self._trained_at(stage, modules))

    @functools.cached_property
    def scorer(self) -> Scorer:
        if len(self.encoding.stages) == 1:
            return self._scorer_at(0, self.modules)
        encoding, plan = self.encoding, self.plan
        stages = self.subset_stages[plan.subsets_of(np.arange(plan.modules))].max(axis=1)
        members = {int(stage): np.flatnonzero(stages == stage) for stage in np.unique(stages)}
        scorers = {n: self._scorer_at(n, self.modules.take(members[n])) for n in members}

        def outputs(rows: Any, chosen: np.ndarray, modules: np.ndarray, subsets: Any) -> np.ndarray:
            out, block = np.empty((len(modules), len(chosen))), rows[chosen]
            for stage in np.unique(stages[modules]):
                places = np.flatnonzero(stages[modules] == stage)
                seen = encoding.at(stage).converted(block, encoding)
                numbers = np.searchsorted(members[stage], modules[places])
                out[places] = scorers[stage](seen, np.arange(len(chosen)), numbers, subsets[places])
            return out

        return outputs

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of all that decides predictions. Names and spellings decide none."""
        plan, encoding, recipe = self.plan, self.encoding, self.recipe
        categories = encoding.schema.categories.values()
        facts = [
            [self.stored_learner.name, self.stored_learner.given],
            [plan.classes, plan.whole, recipe.reject, recipe.calibration],
            [encoding.form, [[key and tidy(key) for key in keys] for keys in categories]],
        ]
        arrays = [
            encoding.schema.is_numeric,
            *(array for stage in encoding.stages for array in stage.arrays().values()),
            *(plan.subset_class, plan.sizes, self.subset_stages, self.modules.lengths),
            *(self.anchor_places, *arrays_of(self.anchors).values()),
        ]
        if not self.gates.is_none:
            arrays += [*self.gates, plan.subset_cell]
        if len(self.extents.radii):
            arrays += self.extents
        if len(self.anchor_weights):
            arrays.append(self.anchor_weights)
        digest = hashed(hashlib.sha256(), facts, arrays)
        digest.update(b"".join(self.modules.leaf_hashes()))
        present, former = str(digest.hexdigest()), recipe.former_digest
        return former[1] if former and former[0] == present else present


def refusal_among(labels: list[str]) -> str:
    """The answer for a rejected row."""
    return "" if UNKNOWN in labels else UNKNOWN


def count_modules(plan: Plan, learner: Learner) -> int:
    """The paper's count (eq. 4), in which a learner with implicit modules has many more."""
    return 1 if plan.whole else plan.pairs(learner.implicit_subsets(plan.sizes))


def anchor_places(learner: Learner, plan: Plan, modules: Modules, first: int = 0) -> np.ndarray:
    """The rows that these modules, numbered from `first` on, refer to."""
    used = np.zeros(plan.starts[-1] * learner.keeps_rows, bool)
    for piece in modules.pieces() if learner.keeps_rows else ():
        firsts = plan.starts[plan.subsets_of(first + piece.modules)]
        learner.mark_anchors(piece.words, piece.offsets, firsts, used)
    return np.flatnonzero(used)
