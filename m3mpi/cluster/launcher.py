"""The command that starts ranks for the MPI library in use, inside Slurm or outside it."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from m3mpi.errors import InputError
from m3mpi.runtime import launch

M3MPI = [sys.executable, "-P", "-m", "m3mpi"]  # -P: no file of the user's shadows a package


def _srun_plugins() -> str:
    listed = subprocess.run(["srun", "--mpi=list"], capture_output=True, text=True, check=False)
    return listed.stdout + listed.stderr


def command(ranks: int, given: str | None = None) -> list[str]:
    if given := given or os.environ.get("M3MPI_LAUNCHER"):
        return shlex.split(given.replace("{ranks}", str(ranks)))
    library = launch.library(ranks)
    if "SLURM_JOB_ID" in os.environ and shutil.which("srun"):
        # Without --kill-on-bad-exit, the other ranks wait for ever for one that was killed.
        srun = ["srun", f"--ntasks={ranks}", "--kill-on-bad-exit=1", "--cpu-bind=cores"]
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
            srun.append(f"--cpus-per-task={cpus}")  # which Slurm 22.05 does not pass on by itself
        if "CRAY_MPICH_VERSION" in os.environ and not launch.is_mpich_wheel():
            return srun  # Cray's MPI needs the site's own default
        plugin = "pmix" if library == "Open MPI" else "pmi2"
        if plugin in _srun_plugins():
            return [*srun, f"--mpi={plugin}"]
    # A wheel's library wins over the site's, and its launcher lies beside Python.
    places = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    mpiexec = shutil.which("mpiexec", path=places)
    if mpiexec is None:
        raise InputError("no mpiexec was found; load your site's MPI module, or use --launcher")
    if "SLURM_JOB_ID" not in os.environ and ranks > len(launch.cores()):
        extra = ["--oversubscribe", "--bind-to", "none"] if library == "Open MPI" else []
    elif library == "Open MPI":
        extra = ["--use-hwthread-cpus", "--bind-to", "core"]
    else:
        extra = ["-bind-to", "core"]
    return [mpiexec, "-n", str(ranks), *extra]
