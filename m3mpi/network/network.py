"""A trained network: everything that decides its answers, and where its rows came from."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import msgspec
import numpy as np
import xxhash

from m3mpi.config.options import Data, Decompose
from m3mpi.data.encoding import Encoding
from m3mpi.learners.core.runs import offsets_of
from m3mpi.learners.protocol import Learner, Scorer, Trained
from m3mpi.network.modules import Modules
from m3mpi.network.plan import Plan
from m3mpi.network.registry import section_of

UNKNOWN = "unknown"

LabelType = Literal["text", "int", "float", "bool"]


class Source(msgspec.Struct, frozen=True):
    """A training table. Its path is `options.train`, or empty for arrays in memory."""

    options: Data
    fingerprints: dict[str, str]  # of each class's encoded rows


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """What a network was made from, and how it spells its answers."""

    labels: list[str]
    label_type: LabelType
    decompose: Decompose
    seed: int
    sources: list[Source]
    reject: float | None = None
    temperature: float | None = None


@dataclass(frozen=True)
class Network:
    encoding: Encoding
    learner: Learner
    plan: Plan
    modules: Modules
    anchors: Any  # the training rows that modules refer to
    anchor_places: np.ndarray
    recipe: Recipe
    subset_sources: np.ndarray
    origins: np.ndarray  # each training row's number within its class in its source
    kept_rows: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def in_memory(self) -> "Network":
        """Fit to predict with, and to send: its modules no longer lie in a journal."""
        return replace(self, modules=self.modules.packed(), kept_rows=None)

    @property
    def reading(self) -> Data:
        """The options that later tables inherit: those of meaning, not those of file layout."""
        trained = self.recipe.sources[0].options
        return Data(missing=trained.missing, case=trained.case, label_strip=trained.label_strip)

    @property
    def refusal(self) -> str:
        """The answer for a rejected row."""
        return "" if UNKNOWN in self.recipe.labels else UNKNOWN

    @property
    def module_count(self) -> int:
        return count_modules(self.plan, self.learner)

    @functools.cached_property
    def scorer(self) -> Scorer:
        words, offsets = self.modules.packed().words, offsets_of(self.modules.lengths)
        width, starts = self.encoding.width, self.plan.starts
        trained = Trained(words, offsets, width, starts, self.anchors, self.anchor_places)
        return self.learner.scorer(trained)

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of all that decides predictions. Names and spellings decide none."""
        plan, encoding = self.plan, self.encoding
        facts = [
            section_of(self.learner),
            [plan.classes, plan.whole, self.recipe.reject, self.recipe.temperature],
            [encoding.form, list(encoding.schema.categories.values())],
        ]
        arrays = [
            encoding.is_numeric,
            *(encoding.arrays[key] for key in sorted(encoding.arrays)),
            *(plan.subset_class, plan.sizes, self.modules.lengths, self.anchor_places),
            *arrays_of(self.anchors).values(),
        ]
        digest = hashed(hashlib.sha256(), facts, arrays)
        for piece in self.modules.pieces():
            digest.update(piece.words)
        return str(digest.hexdigest())


def count_modules(plan: Plan, learner: Learner) -> int:
    """The paper's count (eq. 4), in which a learner with implicit modules has many more."""
    if plan.whole:
        return 1
    units = np.add.reduceat(learner.implicit_subsets(plan.sizes), plan.class_starts[:-1]).tolist()
    return int(sum(units) ** 2 - sum(count**2 for count in units)) // 2


def arrays_of(rows: Any) -> dict[str, np.ndarray]:
    if isinstance(rows, np.ndarray):
        return {"rows": rows}
    columns, starts = rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int64)
    return {"values": rows.data, "columns": columns, "starts": starts}


def hashed(digest: Any, facts: object, arrays: Iterable[np.ndarray]) -> Any:
    digest.update(msgspec.json.encode(facts, order="deterministic"))
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return digest


def fingerprint(facts: object, rows: Any) -> str:
    return str(hashed(xxhash.xxh3_128(), facts, arrays_of(rows).values()).hexdigest())


def anchor_places(learner: Learner, plan: Plan, modules: Modules) -> np.ndarray:
    used = np.zeros(plan.starts[-1], bool)
    if type(learner).mark_anchors is not Learner.mark_anchors:
        for piece in modules.pieces():
            firsts = plan.starts[plan.subsets_of(piece.modules)]
            learner.mark_anchors(piece.words, piece.offsets, firsts, used)
    return np.flatnonzero(used)
