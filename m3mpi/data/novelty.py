"""Noticing that new rows are not what the network was trained on, though they can be answered."""

from typing import Self

import numpy as np

from m3mpi.config.options import Data
from m3mpi.data import vocabulary
from m3mpi.data.schema import Features, Schema
from m3mpi.errors import InputError, some
from m3mpi.io import cells
from m3mpi.io.table import Table, Text
from m3mpi.reporting import Reporter


class Novelty:
    """Counts categories that training never saw. A few are usual; most of a column is a slip."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.rows = schema, 0
        self.unseen = np.zeros(len(schema.categories), np.int64)

    def add(self, features: Features) -> Self:
        self.rows += features.numbers.shape[0]
        self.unseen += (features.categories == vocabulary.UNSEEN).sum(axis=1)
        return self

    def report(self, reporter: Reporter) -> None:
        for (column, keys), unseen in zip(self.schema.categories.items(), self.unseen, strict=True):
            if 2 * unseen > self.rows:
                reporter.warn(
                    f"{unseen} of {self.rows} values of {self.schema.name(column)!r} are "
                    f"categories that the network never saw; it knows {some(keys)}"
                )


def refuse_false_labels(table: Table, labels: Text, classes: list[str], options: Data) -> None:
    """A spare column that holds measurements is no label: every column would then be misread."""
    keys = [key for key in map(cells.key, labels.cells) if cells.NUMBER.fullmatch(key)]
    measured = len(keys) > 2 or any("." in key for key in keys)
    if measured and (vocabulary.look_up(labels, classes, options) < 0).all():
        raise InputError(
            f"{table.source} has one column more than the network needs, and where the label "
            f"should be it holds {some(keys, 3)}; name the spare column with --label"
        )
