"""The columns that weigh most in one module's output for a row.

Boosted trees know what each column adds. For other learners it is estimated.

Probes give the module a slope along each encoded column, and show how much of each column's
effect is not linear. A column weighs by how far the slope pushes this row's output towards the
answer, from that of an average row, plus the size of the rest. For a linear module that is exact.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from m3mpi.dataset.schema import Features, Schema
from m3mpi.dataset.vocabulary import MISSING, UNSEEN
from m3mpi.explain import contributions
from m3mpi.explain.probes import Probes, probes_of
from m3mpi.io import cells
from m3mpi.io.table import dense
from m3mpi.learners.core.rows import Rows
from m3mpi.learners.core.runs import offsets_of
from m3mpi.model.network import Network

_NAMED, _PROBES = 3, 2048
_MOST_CANDIDATES = 64


class _Profile(NamedTuple):
    columns: np.ndarray  # of the table: those that matter most to the module
    encoded: np.ndarray  # the encoded columns that they make
    slopes: np.ndarray  # encoded column, column
    offsets: np.ndarray  # the slopes times the mean row
    rests: np.ndarray  # the size of each column's effect that is not linear


class Weigher:
    def __init__(self, network: Network) -> None:
        self.network, self.count = network, min(_NAMED, len(network.encoding.schema.used))
        self._probes: tuple[int, Probes] | None = None
        self._profiles: dict[int, _Profile] = {}

    def heaviest(self, module: int, rows: Rows, winners: np.ndarray) -> np.ndarray:
        """For each row, its `count` heaviest columns, with -1 where fewer have any weight."""
        plan = self.network.plan
        subsets = plan.subsets_of(np.array([module]))
        signs = np.where(winners == plan.subset_class[subsets[0, 0]], 1, -1).astype(np.float32)
        if contributions.are_known(self.network):
            columns, shares = contributions.of_module(self.network, module, rows)
            weights = shares * signs[:, None]
        else:
            if module not in self._profiles:
                self._profiles[module] = self._profile(module, subsets)
            columns, encoded, slopes, offsets, rests = self._profiles[module]
            weights = (np.asarray(rows[:, encoded] @ slopes) - offsets) * signs[:, None] + rests
        ranked, every = np.full((len(signs), self.count), -1), np.arange(len(signs))
        for place in range(min(self.count, len(columns))):
            best = weights.argmax(axis=1)
            ranked[:, place] = np.where(
                (weights[every, best] > 0) | (place == 0), columns[best], -1
            )
            weights[every, best] = -np.inf
        return ranked

    def _probes_for(self, cell: int) -> Probes:
        network = self.network
        cell *= network.learner.keeps_rows  # Without stored rows, all cells get the same probes.
        if (kept := self._probes) is None or kept[0] != cell:
            places = network.plan.starts[network.plan.cell_starts[cell : cell + 2]]
            anchors = slice(*network.anchor_places.searchsorted(places))
            self._probes = kept = cell, probes_of(network, _PROBES, anchors)
        return kept[1]

    def _profile(self, module: int, subsets: np.ndarray) -> _Profile:
        from scipy import sparse

        network, sources = self.network, self.network.encoding.source_columns
        rows, bases, columns, changed = self._probes_for(
            int(network.plan.subset_cell[subsets[0, 0]])
        )

        def outputs(probed: Rows) -> np.ndarray:
            return network.scorer(probed, np.arange(probed.shape[0]), np.array([module]), subsets)[
                0
            ]

        changes = outputs(changed) - outputs(rows)[bases] if len(bases) else np.empty(0)
        steps = sparse.csr_array(changed - rows[bases], dtype=np.float64)
        slopes = steps.T @ changes / np.maximum(steps.power(2).sum(axis=0), 1e-300)
        totals, rests = (
            np.sqrt(np.bincount(columns, np.square(effects), sources.max() + 1) / rows.shape[0] / 2)
            for effects in (changes, changes - steps @ slopes)
        )
        chosen = np.argsort(-totals, kind="stable")[
            : min(_MOST_CANDIDATES, np.count_nonzero(totals))
        ]
        encoded = np.flatnonzero(np.isin(sources, chosen))
        table = (slopes[encoded, None] * (sources[encoded, None] == chosen)).astype(np.float32)
        offsets = np.asarray(rows[:, encoded].mean(axis=0)) @ table
        return _Profile(chosen, encoded, table, offsets, rests[chosen].astype(np.float32))


def with_values(schema: Schema, features: Features, columns: np.ndarray) -> pa.Array:
    """Phrases such as "mostly age = 35, job = clerk", for each row's columns."""
    phrases = [_phrases(schema, features, line) for line in columns.T]
    first = compute.binary_join_element_wise("mostly ", phrases[0], "").fill_null(
        "no column stands out"
    )
    return compute.binary_join_element_wise(first, *phrases[1:], ", ", null_handling="skip")


def _phrases(schema: Schema, features: Features, columns: np.ndarray) -> pa.Array:
    """Plain numbers are spelt by Arrow. All other values are looked up in a list of words."""
    used, is_numeric = schema.used, schema.is_numeric
    distinct, places = np.unique(columns, return_inverse=True)
    numbers = np.full(len(columns), np.nan)
    picks = np.zeros(len(columns), np.int64)
    words = ["(missing)"]
    order, starts = np.argsort(places, kind="stable"), offsets_of(np.bincount(places))
    for at, column in enumerate(distinct.tolist()):
        if column < 0:
            continue
        rows, feature = order[starts[at] : starts[at + 1]], int(np.argmax(used == column))
        if not is_numeric[feature]:
            codes = features.categories[np.count_nonzero(~is_numeric[:feature]), rows]
            picks[rows] = np.where(
                codes == MISSING, 0, len(words) + np.where(codes == UNSEEN, 0, codes + 1)
            )
            words += ["(unseen)", *(key or "(unseen)" for key in schema.categories[column])]
            continue
        values = dense(features.numbers[rows[:, None], [np.count_nonzero(is_numeric[:feature])]])[
            :, 0
        ]
        if column in schema.kinds:
            values, codes = np.unique(values, return_inverse=True)
            picks[rows] = len(words) + codes
            words += [word or words[0] for word in cells.spellings(values, schema.kinds[column])]
        else:
            numbers[rows] = values
    spelt = pa.array(
        numbers.astype(np.result_type(features.numbers.dtype, np.float32)), from_pandas=True
    )
    values = compute.coalesce(spelt.cast(pa.string()), pa.array(words, pa.string()).take(picks))
    names = [None if column < 0 else f"{schema.name(column)} = " for column in distinct.tolist()]
    return compute.binary_join_element_wise(pa.array(names, pa.string()).take(places), values, "")
