"""How much each column of the table matters to a network."""

import numpy as np

from m3mpi.explain import contributions
from m3mpi.explain.probes import probes_of
from m3mpi.model import answers
from m3mpi.model.network import Network

_MOST_PROBES, _WORK = 60_000, 4e9  # The work counts a word of each module for each probe.


def importances(network: Network) -> np.ndarray:
    """For each column of the schema. They sum to 1, unless no column changes any score."""
    totals = (contributions.gains if contributions.are_known(network) else _total_effects)(network)
    return totals / (totals.sum() or 1)


def _total_effects(network: Network) -> np.ndarray:
    """The mean squared change in the winner's score when a row takes a column from another row.

    This is Sobol's total effect, so it includes what the column does only together with others.
    """
    size = (len(network.modules.words) + 8 * network.anchors.size) / len(network.plan.cells)
    probes = probes_of(network, int(min(_MOST_PROBES, _WORK / (size + 1))))
    totals = np.zeros(network.encoding.schema.columns)
    if len(probes.bases):
        before = answers.scores(network, probes.rows)[probes.bases]
        changes = answers.scores(network, probes.changed) - before
        effects = np.take_along_axis(changes, before.argmax(axis=1)[:, None], 1)[:, 0]
        np.add.at(totals, probes.columns, np.square(effects, dtype=np.float64))
    return totals


def by_name(network: Network) -> dict[str, float]:
    """Of the features, the most important first."""
    schema, shares = network.encoding.schema, importances(network)
    ranked = schema.used[np.argsort(-shares[schema.used], kind="stable")]
    return {schema.name(column): float(shares[column]) for column in ranked.tolist()}
