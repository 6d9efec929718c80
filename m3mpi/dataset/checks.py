"""Noticing that new rows are not what the network was trained on."""

import numpy as np

from m3mpi.config.options import Data
from m3mpi.dataset import vocabulary
from m3mpi.dataset.schema import Features, Schema
from m3mpi.errors import InputError, some
from m3mpi.io import cells
from m3mpi.io.table import Table, Text

_ENOUGH_ROWS = 20


def unseen_counts(features: Features) -> np.ndarray:
    return np.count_nonzero(features.categories == vocabulary.UNSEEN, axis=1)


def mostly_unseen(schema: Schema, unseen: np.ndarray, rows: int) -> list[str]:
    """A warning for each column whose values are mostly categories that training never saw."""
    return [
        f"{count} of {rows} values of {schema.name(column)!r} are categories that the network "
        f"never saw; it knows {some(filter(None, keys))}"
        for (column, keys), count in zip(schema.categories.items(), unseen, strict=True)
        if 2 * count > rows and len(keys) <= rows + _ENOUGH_ROWS
    ]


def refuse_recoded(table: Table, schema: Schema, features: Features, options: Data) -> None:
    """Refuses a column whose categories all seem renamed, as yes and no to Y and N."""
    unseen = unseen_counts(features)
    suspects = (unseen >= _ENOUGH_ROWS) & ~(features.categories >= 0).any(axis=1)
    if not suspects.any() or table.open_ended:
        return
    labelled = table.labels is not None or table.width == schema.unlabelled_width
    places = schema.locate(table.source, table.names, table.width, labelled, options)[0]
    for line in np.flatnonzero(suspects):
        column, keys = places[~schema.is_numeric][line], list(schema.categories.values())[line]
        text = table.text(column)
        new = np.unique(text.codes[features.categories[line] == vocabulary.UNSEEN])
        if 1 < len(new) == len(keys) <= unseen[line] / 5:
            raise InputError(
                f"{table.source}: column {table.column_name(column)} has "
                f"{some(text.cells[code].strip() for code in new)} where training had "
                f"{some(keys)}; spell them as training did, or leave the column's cells empty"
            )


def refuse_false_labels(
    table: Table, labels: Text, classes: vocabulary.Known, options: Data
) -> None:
    """A spare column that holds measurements is no label: every column would then be misread."""
    tidied = (cells.with_decimal_point(cells.tidy(cell), labels.decimal) for cell in labels.cells)
    keys = [cells.canonical(cell) for cell in tidied if cells.NUMBER.fullmatch(cell)]
    measured = len(keys) > 2 or any("." in key for key in keys)
    if measured and (vocabulary.look_up(labels, classes, options) < 0).all():
        raise InputError(
            f"{table.source} has one column more than the network needs, and where the label "
            f"should be it holds {some(keys, 3)}; name the spare column with --label"
        )
