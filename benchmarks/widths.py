"""Holding m3mpi and its peers to one width of vector."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from unittest import mock

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_ONEDAL_AVX2, _ONEDAL_AVX512 = 4, 6


def _has_avx512():
    return "avx512f" in Path("/proc/cpuinfo").read_text()


def each_width():
    """Names each width that this machine can run, while new processes are held to it."""
    for name, variables in [("widest", {}), ("AVX2", AVX2)][: 1 + _has_avx512()]:
        with mock.patch.dict(os.environ, variables):
            yield name


@functools.cache
def hold_onedal():
    """oneDAL has no variable for this, and left alone it keeps to AVX2 on AMD's processors."""
    if _has_avx512():
        core = ctypes.CDLL(next(Path(sys.prefix, "lib").glob("libonedal_core.so*")))
        prefix = "_ZN4daal8services10interface111Environment"
        instance = core[f"{prefix}11getInstanceEv"]
        instance.restype = ctypes.c_void_p
        width = _ONEDAL_AVX2 if "NUMBA_CPU_FEATURES" in os.environ else _ONEDAL_AVX512
        core[f"{prefix}8setCpuIdEi"](ctypes.c_void_p(instance()), width)
