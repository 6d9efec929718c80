"""Joining the ranks that a launcher started, and refusing a launcher that does not fit."""

import os
import sys
from pathlib import Path
from typing import Any

from m3mpi.errors import InputError
from m3mpi.limits import cpu_quota
from m3mpi.reporting import plural

# In order of trust. SLURM_NTASKS is absent because a batch script's own shell has it too.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_OF_MPIEXEC = {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE"}
_INTERACTIVE_STEP = "4294967290"
_CURE = (
    "Use the mpirun that belongs to the MPI library (for the mpich wheel, the mpiexec beside "
    "python), or srun --mpi=pmi2 for MPICH and srun --mpi=pmix for Open MPI. "
    "MPI4PY_MPIABI=openmpi or mpich chooses between two installed libraries."
)


def _first_number(names: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[n]) for n in names if os.environ.get(n, "").isdigit()), default)


def _is_slurms_task() -> bool:
    return os.environ.get("SLURM_TASK_PID") == str(os.getpid())


def _launched() -> int:
    """How many ranks were started. If srun did so, other variables may be an earlier job's."""
    return _first_number(_SIZES[::-1] if _is_slurms_task() else _SIZES, 0)


def launched_rank() -> int:
    return 0 if _is_in_a_shell() else _first_number(_RANKS, 0)


def _is_in_a_shell() -> bool:
    """Whether this is a plain command in the shell of `srun --pty` or `salloc`, whose variables
    are those of a step's task although no launcher started the command."""
    if os.environ.keys() & _OF_MPIEXEC or _is_slurms_task():
        return False
    if os.environ.get("SLURM_STEP_ID") == _INTERACTIVE_STEP:
        return True
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    # An srun from that shell passes the variable on, but gives its tasks pipes. Under --pty the
    # first task has a terminal, and the others have /dev/null for all three streams, of which a
    # shell keeps copies while it redirects them.
    task = os.environ.get("SLURM_TASK_PID")
    streams = [os.path.realpath(link) for link in Path(f"/proc/{task}/fd").glob("*")]
    return not streams or _has_terminal() or streams.count(os.devnull) >= 3


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def is_spare_copy() -> bool:
    """`srun --pty sh -c ...` runs its command once for each task, and shows only the first."""
    return _is_in_a_shell() and _first_number(("SLURM_PROCID",), 0) > 0


def cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def library(ranks: int) -> str:
    """Loads the MPI library without starting it, and returns its maker's name."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    try:
        from mpi4py import MPI
    except (RuntimeError, ImportError) as error:
        cure = "load your site's MPI module, or install the mpich extra"
        raise InputError(
            f"launching {plural(ranks, 'rank')} needs an MPI library, and none was found "
            f"({', '.join(str(error).splitlines())}); "
            + ("load the module cray-mpich-abi" if is_cray() else cure)
        ) from None
    return MPI.get_vendor()[0]


def library_version() -> str:
    library(2)
    from mpi4py import MPI

    return " ".join(MPI.Get_library_version().rstrip("\0").splitlines()[0].split())[:80]


def is_cray() -> bool:
    return "CRAY_MPICH_VERSION" in os.environ and not is_mpich_wheel()


def world() -> Any:
    """MPI's world, or None for one process, which needs no MPI at all."""
    launched = _launched()
    if (
        _is_in_a_shell()
        or launched == 1
        or not (launched or os.environ.keys() & {*_RANKS[:3], "PALS_RANKID"})
    ):
        return None
    on_node = _first_number(("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"), 0)
    if on_node > (os.cpu_count() or 1) or ("PMI_SIZE" in os.environ and on_node > len(cores()) > 1):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    name = library(launched)
    from mpi4py import MPI

    # MPICH would abort inside MPI_Init, before it could be asked anything.
    foreign = name == "MPICH" and "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ
    if not (foreign and is_mpich_wheel()):
        MPI.Init_thread()
        if MPI.COMM_WORLD.size >= launched:
            return MPI.COMM_WORLD
    raise InputError(
        f"{launched} ranks were launched, but the launcher does not match the MPI library "
        f"({name}), so each would run alone. {_CURE}"
    )


def is_mpich_wheel() -> bool:
    """Whether the library is PyPI's MPICH, which lacks the PMIx that a site's own may have."""
    from importlib import metadata

    chosen = os.environ.get("MPI4PY_LIBMPI", sys.prefix)
    return chosen.startswith(sys.prefix) and any(metadata.distributions(name="mpich"))


def threads_for(allowed: set[int], neighbours: list[set[int]]) -> int:
    """A rank's share of the cores that it may use, unless its environment grants fewer."""
    share = min(
        len(allowed) // sum(bool(allowed & other) for other in neighbours),
        cpu_quota() / len(neighbours),
    )
    # A launched rank has its task's CPUs. A plain command has all the job's CPUs on its node.
    is_launched = _launched() > 0 and not _is_in_a_shell()
    names = "OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK" if is_launched else "SLURM_CPUS_ON_NODE"
    in_step = is_launched and "SLURM_STEP_NUM_TASKS" in os.environ
    return max(1, int(min(share, _first_number(names, 1 if in_step else len(allowed)))))
