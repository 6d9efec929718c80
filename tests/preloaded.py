"""What the process from which commands are forked imports beforehand."""

import pyarrow.csv
import pyarrow.parquet  # noqa: F401

import m3mpi.cli.train  # noqa: F401
import tests.support  # noqa: F401
from m3mpi.cli.loading import load_numba

load_numba()
