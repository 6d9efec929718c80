"""The command that starts ranks for the MPI library in use, inside Slurm or outside it."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from m3mpi.errors import InputError
from m3mpi.runtime import launch

M3MPI = [sys.executable, "-P", "-m", "m3mpi"]  # -P: no file of the user's shadows a package


def _output_of(*words: str) -> str:
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def command(ranks: int, given: str | None = None) -> list[str]:
    if given := given or os.environ.get("M3MPI_LAUNCHER"):
        return shlex.split(given.replace("{ranks}", str(ranks)))
    library, cpus = launch.library(ranks), os.environ.get("SLURM_CPUS_PER_TASK")
    if ("SLURM_JOB_ID" in os.environ or launch.is_cray()) and shutil.which("srun"):
        # Without --kill-on-bad-exit, the other ranks wait for ever for one that was killed.
        srun = ["srun", f"--ntasks={ranks}", "--kill-on-bad-exit=1", "--cpu-bind=cores"]
        if cpus:
            srun.append(f"--cpus-per-task={cpus}")  # which Slurm 22.05 does not pass on by itself
        if launch.is_cray():
            return srun  # Cray's MPI needs the site's own default
        plugin = "pmix" if library == "Open MPI" else "pmi2"
        if plugin in _output_of("srun", "--mpi=list"):
            return [*srun, f"--mpi={plugin}"]
    mpiexec, several = _mpiexec_of(library), cpus not in (None, "1")
    if "SLURM_JOB_ID" not in os.environ and ranks > len(launch.cores()):
        extra = ["--oversubscribe", "--bind-to", "none"] if library == "Open MPI" else []
    elif library == "Open MPI":
        extra = ["--use-hwthread-cpus", *["--map-by", f"slot:PE={cpus}"] * several]
        extra += ["--bind-to", "hwthread" if several else "core"]
    elif library == "Intel MPI":
        extra = ["-genv", "I_MPI_PIN_DOMAIN", cpus or "1"]
    else:
        extra = ["-bind-to", f"core:{cpus}" if several else "core"]
    return [mpiexec, "-n", str(ranks), *extra]


def _mpiexec_of(library: str) -> str:
    """The first that belongs to the library: beside it, beside Python, or on the path."""
    maps = Path("/proc/self/maps")
    loaded = re.findall(
        r"(/.*)/lib[^/]*/libmpi(?:ch)?\.so", maps.read_text() if maps.exists() else ""
    )
    folders = [*(f"{prefix}/bin" for prefix in loaded[:1]), os.path.dirname(sys.executable)]
    names = ["mpiexec", "mpiexec.openmpi" if library == "Open MPI" else "mpiexec.mpich"]
    for folder, name in itertools.product([*folders, *os.get_exec_path()], names):
        if mpiexec := shutil.which(name, path=folder):
            is_open_mpi = re.search("Open MPI|OpenRTE", _output_of(mpiexec, "--version"))
            if bool(is_open_mpi) == (library == "Open MPI"):
                return mpiexec
    raise InputError(f"no mpiexec of {library} was found; load its module, or use --launcher")
