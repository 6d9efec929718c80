"""Subsets that are cut by the rows' geometry."""

import platform
import sys

import numpy as np
import pytest
from scipy import sparse

from m3mpi.partition import geometry
from tests.support import succeed

PROGRAM = """
import zlib
import numpy as np
from m3mpi.partition import geometry

rows = np.random.default_rng(0).integers(0, 3, (20_000, 7)).astype("f4")  # with many ties
sizes = np.full(20, 1000)
for clusters in (False, True):
    parts = geometry.cut(rows, sizes, np.random.default_rng(0), clusters)
    print(zlib.crc32(np.sort(geometry.with_neighbours(rows, parts, sizes))))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")
@pytest.mark.slow
def test_an_old_processor_cuts_the_same_subsets():
    old = {
        "OPENBLAS_CORETYPE": "Nehalem",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
        "NUMBA_CPU_NAME": "generic",
    }
    python = [sys.executable, "-c"]
    assert succeed(PROGRAM, program=python, env=old) == succeed(PROGRAM, program=python)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("clusters", [False, True])
def test_clouds_along_a_line_become_the_subsets_and_the_next_is_their_neighbour(clusters, form):
    random = np.random.default_rng(0)
    clouds = random.permutation(200) % 4
    centres = np.outer([0, 1, 3, 7], random.normal(size=37))
    rows = form((centres[clouds] + 0.1 * random.normal(size=(200, 37))).astype("f4"))
    parts = geometry.cut(rows, np.full(4, 50), random, clusters)
    assert sorted(sorted(set(clouds[part])) for part in parts) == [[0], [1], [2], [3]]
    grown = geometry.with_neighbours(rows, parts, np.full(4, 50))
    assert sorted(sorted(set(clouds[part])) for part in grown) == [[0, 1], [0, 1], [1, 2], [2, 3]]
