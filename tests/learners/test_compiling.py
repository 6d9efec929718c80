"""What is compiled, and when."""

import gc
import sys

import numba
import numpy as np
import pandas as pd
import pytest

import m3mpi
from m3mpi import M3Classifier
from m3mpi.learners.core import internals
from m3mpi.learners.core.grid import alone, star_sum
from m3mpi.learners.core.internals.dispatch import Entry
from m3mpi.learners.core.jit import kernel, on_demand
from tests.support import LEARNERS, blobs, succeed


def compiled():
    entries = (item for item in gc.get_objects() if type(item) is Entry)
    return {(entry.name, str(kinds)) for entry in entries for kinds in entry.overloads}


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize("learner", LEARNERS)
def test_other_layouts_and_read_only_arrays_need_no_other_code(learner):
    (rows, labels), weights = blobs(), np.arange(300) % 3 + 1.0

    def use(form):
        model = M3Classifier(learner).fit(form(rows), form(labels), form(weights))
        model.save("n.h5")
        answers = [
            one.predict(form(rows[:n])) for one in (model, m3mpi.load("n.h5")) for n in (2, 300)
        ]
        return model.digest_, np.concatenate(answers).tolist()

    expected, before = use(np.array), compiled()
    assert use(read_only) == expected
    assert use(np.asfortranarray) == expected
    assert use(lambda values: values.repeat(2, axis=-1)[..., ::2]) == expected
    assert use(lambda values: values[::-1].copy()[::-1]) == expected
    M3Classifier(learner).fit(pd.DataFrame(rows), pd.Series(labels)).predict(pd.DataFrame(rows))
    assert compiled() == before


def test_the_kernels_of_one_factory_have_symbols_of_their_own():
    """numba tells them apart by a counter, whose value two runs that fill one cache can share."""
    for name in ("rbf", "laplace"):
        M3Classifier(kernel=name).fit(*blobs())
    entries = [item for item in gc.get_objects() if type(item) is Entry]
    symbols = [
        (result.fndesc.modname, result.fndesc.qualname, kinds)
        for entry in entries
        for kinds, result in entry.overloads.items()
    ]
    assert sum("dense" in name for _, name, _ in symbols) >= 2
    assert len(set(symbols)) == len(symbols)


@on_demand
@kernel
def _doubled(values: np.ndarray, at: int) -> int:
    if at >= len(values):
        raise IndexError("beyond the end")
    return 2 * values[at]


@kernel
def _doubled_if_asked(values, at):
    return _doubled(values, at) if at >= 0 else 0


def test_a_step_on_demand_is_compiled_when_it_is_first_reached():
    values = np.arange(5)
    assert (_doubled_if_asked(values, -1), _doubled.signatures) == (0, [])
    assert _doubled_if_asked(values, 3) == _doubled(values, 3) == 6
    assert len(_doubled.signatures) == 1
    with pytest.raises(IndexError, match="beyond the end"):
        _doubled_if_asked(values, 5)


def test_a_users_own_numba_code_can_share_what_the_kernels_compiled():
    @kernel
    def ours(grid):
        values = np.full(3, 2.5)
        star_sum(grid, values)
        return values.sum()

    assert ours(alone()) == numba.njit(ours.py_func)(alone()) == 7.5


def test_the_installed_numba_has_every_private_name():
    assert internals.MISSING_NAMES == []


def without_a_private_name(code):
    """What the code prints under a numba that has renamed one of its classes."""
    before = "import numba; del numba.core.codegen.JITCodeLibrary\n"
    after = "\nfrom m3mpi.learners.core import internals; print(*internals.MISSING_NAMES)"
    printed = succeed("-c", before + code + after, program=[sys.executable]).splitlines()
    assert printed.pop() == "JITCodeLibrary"
    return printed


def test_kernels_run_without_numbas_private_names():
    code = """
import numpy as np
from m3mpi.learners.core import jit, simd, system
jit.internals.load_runtime()

@jit.on_demand
@jit.leaf
def total(values) -> int:
    return simd.total(simd.load(values, 0, 4))

@jit.kernel
def drawn(values):
    return system.draw(total(system.borrowed(values)), 0), system.nanoseconds() > 0

print(*drawn(np.array([1, 2, 3, -6])))
"""
    assert without_a_private_name(code) == [f"{0xE220A8397B1DCDAF} True"]  # SplitMix64's first


@pytest.mark.slow
def test_a_model_is_the_same_without_numbas_private_names():
    code = """
from m3mpi import M3Classifier
from tests.support import blobs
print(M3Classifier("id3").fit(*blobs()).digest_)
"""
    assert without_a_private_name(code) == [M3Classifier("id3").fit(*blobs()).digest_]
