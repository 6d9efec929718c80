"""Min-max modular networks and grid learners, from one process to a cluster."""

import importlib
from typing import Any

__version__ = "0.4.0.dev0"

# Imported on first use: the command line, on every rank, must not pay for scikit-learn.
_HOMES = {
    "M3Classifier": "m3mpi.estimator.classifier",
    "load": "m3mpi.estimator.classifier",
    "InputError": "m3mpi.errors",
    "RankError": "m3mpi.errors",
    "check_learner": "m3mpi.estimator.conformance",
    "Learner": "m3mpi.learners.protocol",
    "Needs": "m3mpi.learners.protocol",
    "share": "m3mpi.learners.core.grid",
    "star_sum": "m3mpi.learners.core.grid",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'm3mpi' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
