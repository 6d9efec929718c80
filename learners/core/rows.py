"""The type of a matrix of rows."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # SciPy is slow to import, and dense tables never need it.
    from scipy.sparse import csr_array

type Rows = np.ndarray | csr_array
