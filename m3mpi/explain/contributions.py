"""For boosted trees, which can tell exactly what each column adds to an output."""

import numpy as np

from m3mpi.learners.boost import contributions, forest, scoring
from m3mpi.learners.boost.learner import Boost
from m3mpi.learners.core.rows import Rows
from m3mpi.model.network import Network


def are_known(network: Network) -> bool:
    return isinstance(network.learner, Boost)


def _forest_and_stage(network: Network, module: int) -> tuple[forest.Forest, int]:
    stage = int(network.subset_stages[network.plan.subsets_of(np.array([module]))].max())
    return forest.unpack(network.trained[stage].module(module)), stage


def of_module(network: Network, module: int, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The table's columns that the module tests, and for each row what each adds to its output."""
    trees, stage = _forest_and_stage(network, module)
    encoding = network.encoding.at(stage)
    columns, codes = scoring.codes_for(trees, encoding.converted(rows, network.encoding))
    return encoding.source_columns[columns], contributions.contributions(trees, codes)


def gains(network: Network) -> np.ndarray:
    """For each column of the table, what its tests gained in training, over all modules."""
    totals = np.zeros(network.encoding.schema.columns)
    for module in range(network.plan.modules):
        trees, stage = _forest_and_stage(network, module)
        sources = network.encoding.at(stage).source_columns
        totals[sources] += contributions.gains(trees, len(sources))
    return totals
