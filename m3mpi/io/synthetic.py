"""Sources that need no file: `sklearn:digits`, and seeded `synthetic:` tables."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from m3mpi.config.options import Count, Section, convert
from m3mpi.errors import MAX_CLASSES, MAX_COLUMNS, InputError, nearest
from m3mpi.io.memory import from_memory
from m3mpi.io.table import Table

BUNDLED = ("digits", "iris", "wine", "breast_cancer")
_MOST_CELLS = 2**33


class Spec(Section, frozen=True, kw_only=True):
    """synthetic:KIND,rows=N,... `part` draws other rows from the same classes."""

    kind: Literal["blobs", "rules", "bits"]
    rows: Count = 10_000
    columns: Annotated[int, Meta(ge=1, le=MAX_COLUMNS)] = 20
    classes: Annotated[int, Meta(ge=2, le=MAX_CLASSES)] = 2
    noise: Annotated[float, Meta(ge=0, le=1)] = 0.0
    spread: Annotated[float, Meta(gt=0, le=100)] = 1.0
    rules: Annotated[int, Meta(ge=1, le=10_000)] = 60
    seed: Annotated[int, Meta(ge=0)] = 0
    part: Annotated[int, Meta(ge=0)] = 0


def spec_of(source: str) -> Spec:
    kind, *settings = source.removeprefix("synthetic:").split(",")
    given = {key: value for key, _, value in (setting.partition("=") for setting in settings)}
    return convert({"kind": kind, **given}, Spec, "synthetic:")


def generate(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    if max(spec.rows, 2 * spec.classes) * spec.columns > _MOST_CELLS:
        raise InputError(
            f"a synthetic table may have at most {_MOST_CELLS} cells, and each class counts as "
            "two rows or more"
        )
    concept = np.random.default_rng(spec.seed)
    sample = np.random.default_rng([spec.seed, spec.part + 1])
    shape, classes = (spec.rows, spec.columns), spec.classes
    if spec.kind == "blobs":  # each class is two Gaussian clouds, some 5 / spread apart
        centres = concept.normal(size=(2 * classes, shape[1])) * 3.5 / shape[1] ** 0.5
        clouds = sample.permutation(spec.rows) % (2 * classes)
        rows = sample.standard_normal(shape, np.float32)
        rows *= spec.spread
        rows += centres.astype(np.float32)[clouds]
        labels = clouds % classes
    elif spec.kind == "rules":  # five values a column; the first rule that holds decides
        rows = sample.integers(0, 5, shape, np.uint8)
        labels = np.zeros(spec.rows, np.int64)
        for rule in reversed(range(spec.rules)):
            columns = concept.choice(min(shape[1], 20), min(shape[1], 3), replace=False)
            holds = np.all(rows[:, columns] == concept.integers(0, 5, len(columns)), axis=1)
            labels[holds] = 1 + rule % (classes - 1)
    else:  # binary columns, and classes that hyperplanes separate
        rows = sample.integers(0, 2, shape, np.uint8)
        weights = concept.normal(size=(shape[1], classes)).astype(np.float32)
        parts = np.array_split(rows, 1 + rows.size // 2**22)
        labels = np.concatenate([((p - np.float32(0.5)) @ weights).argmax(axis=1) for p in parts])
    flipped = sample.random(spec.rows) < spec.noise
    labels[flipped] = (labels[flipped] + sample.integers(1, classes, flipped.sum())) % classes
    return rows, labels


def read(source: str) -> Table:
    if source.startswith("synthetic:"):
        return from_memory(*generate(spec_of(source)), source)
    name = source.removeprefix("sklearn:")
    if name not in BUNDLED:
        raise InputError(f"scikit-learn ships no data set {name!r}; {nearest(name, BUNDLED)}")
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    table = from_memory(bunch.data, bunch.target_names[bunch.target], source)
    return Table(
        source, table.numbers, names=list(map(str, bunch.feature_names)), labels=table.labels
    )
