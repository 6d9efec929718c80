"""Finding a table's classes among its labels, and refusing labels that are no classes."""

import itertools

import msgspec
import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset import vocabulary
from m3mpi.dataset.dataset import Dataset
from m3mpi.dataset.schema import Features
from m3mpi.dataset.vocabulary import MISSING, Known, Vocabulary
from m3mpi.errors import MAX_CLASSES, InputError
from m3mpi.io import cells
from m3mpi.io.table import Table, Text

_NAME_THE_LABEL = "name the label column with --label"


def find(
    table: Table, texts: list[Text], options: Data, known: Known, learning: bool
) -> tuple[Vocabulary, np.ndarray]:
    """The classes among all blocks' labels, and each row's class number or MISSING."""
    if table.labels is not None and table.labels.kind != "untyped":
        options = msgspec.structs.replace(options, missing=None)  # Those words are for columns.
    if strip := options.label_strip:
        texts = [
            text._replace(cells=[c.strip().strip(strip) for c in text.cells]) for text in texts
        ]
    seen: set[str] = set()
    if all(seen.update(text.cells) or len(seen) <= 4 * MAX_CLASSES for text in texts):  # type: ignore[func-returns-value]
        what = f"{table.source}: the label"
        classes, labels = vocabulary.collect_parts(texts, options, what, known, learning, np.int16)
        if not classes.keys:
            raise InputError(f"{table.source} has no labels", _NAME_THE_LABEL)
        if len({*classes.keys, *known.keys}) <= MAX_CLASSES:
            return classes, labels
    raise InputError(
        f"{table.source}: the label has more than {MAX_CLASSES} values, which is the limit on "
        "classes",
        f"if it is continuous or an id, {_NAME_THE_LABEL}",
    )


def check_trainable(dataset: Dataset, options: Data) -> None:
    keys = list(itertools.compress(dataset.classes.keys, dataset.counts))
    rows, schema = len(dataset), dataset.schema
    column = advice = ""
    if schema.label is not None:
        name = schema.names and schema.names[schema.label]
        column, advice = f" (column {repr(name) if name else schema.label})", _NAME_THE_LABEL
    if len(keys) < 2:
        raise InputError(f"{dataset.source} has only one class{column}, {keys[0]!r}", advice)
    fractions = dataset.classes.type == "float" and any("." in key for key in keys)
    rarely_repeats = len(keys) > max(rows / 2, 25 if rows > 50 else 0.75 * max(rows, 20))
    if (fractions and len(keys) > min(20, rows / 2)) or (column and rarely_repeats):
        raise InputError(
            f"{dataset.source}: the label{column} has {len(keys)} values in {rows} rows, "
            "so it looks continuous or like an id, not like classes",
            advice,
        )
    if isinstance(options.sample, dict):
        vocabulary.by_label(options.sample, dataset.classes.keys, "data.sample", strict=True)


def refuse_unlabelled(
    table: Table, label: int | None, features: Features, rows: np.ndarray
) -> None:
    """A row with no values at all is no example, and is passed over."""
    has_values = (features.categories != MISSING).any(axis=0)
    if isinstance(features.numbers, np.ndarray):
        has_values |= ~np.isnan(features.numbers).all(axis=1)
    elif features.numbers.shape[1]:
        has_values[:] = True
    if has_values.any():
        row, labels = rows[has_values.argmax()], table.labels or table.text(label or 0)
        cell = cells.tidy(labels.cells[labels.codes[row]])
        named = f", or data.missing to [] if {cell!r} is a class" if cell else ""
        raise InputError(
            f"{table.where(row)} has no label", f"set data.unlabelled to skip such rows{named}"
        )
