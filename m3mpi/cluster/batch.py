"""Filling in the batch scripts of slurm/, and submitting them."""

import os
import re
import shlex
import subprocess
from typing import NamedTuple

from m3mpi.cluster.launcher import M3MPI
from m3mpi.errors import InputError
from m3mpi.io.files import shipped

# sbatch's long options. None stands for one without a value, and "" for one that is left out.
Directives = dict[str, str | None]

DEFAULT_TIME = "1:00:00"
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_SETTINGS = re.compile(r"^# Settings:.*\nm3mpi=\(m3mpi\)$", re.MULTILINE)
# The options and variables by which a user says how much memory a job gets, or whether it shares.
_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_MEMORY |= {f"SBATCH_MEM_PER_{unit}" for unit in ("NODE", "CPU", "GPU")}
_SHARING = {"exclusive", "oversubscribe", "SBATCH_EXCLUSIVE"}
# In a job, Slurm's other variables describe that job, and srun would take them as options.
_OF_THE_SITE = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE"}


class Site(NamedTuple):
    """What the user said about the cluster."""

    options: Directives
    modules: list[str]
    variables: dict[str, str]

    @property
    def time(self) -> str:
        return self.options.get("time") or DEFAULT_TIME

    @property
    def sets_memory(self) -> bool:
        return not _MEMORY.isdisjoint([*self.options, *os.environ])

    @property
    def sets_sharing(self) -> bool:
        return not _SHARING.isdisjoint([*self.options, *os.environ])


def seconds_of(time: str) -> int:
    """Slurm reads M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. As in Slurm, 0 stands for no limit."""
    if time.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    match = _TIME.fullmatch(time)
    if not match:
        raise InputError(f"--time takes minutes, H:MM:SS, D-H:MM:SS or UNLIMITED, not {time!r}")
    days, *clock = match.groups()
    units = (3600, 60, 1) if days or clock[2] else (60, 1, 0)
    return 86_400 * int(days or 0) + sum(int(n or 0) * u for n, u in zip(clock, units, strict=True))


def sbatch_option(text: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:[= ](.*))?", text, re.DOTALL)
    if not match:
        raise InputError(f"--sbatch takes a long option, as in --sbatch=--mem=8G, not {text!r}")
    if match[1] == "quiet":
        raise InputError("sbatch --quiet would hide the job's id; leave it out")
    return match[1], match[2]


def _given(options: Directives) -> list[tuple[str, str | None]]:
    return [(name, value) for name, value in options.items() if value != ""]


def _directive(name: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH --{name}"
    if not value.isprintable():
        raise InputError(
            f"Slurm's --{name} cannot hold a line break or control character: {value!r}"
        )
    if not re.fullmatch(r"[\w%@:,./=+-]+", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH --{name}={value}"


def _word(text: str) -> str:
    """Quoted for bash on one line, so that no part of it can pass for a directive either."""
    if text.isprintable():
        return shlex.quote(text)
    return (
        "$'"
        + "".join(
            chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}"
            for b in os.fsencode(text)
        )
        + "'"
    )


def job_name(text: str) -> str:
    """Slurm puts the name into a path, so it keeps only plain characters."""
    return re.sub(r"[^\w.-]+", "_", text)[:60] or "m3mpi"


def fill(name: str, site: Site, options: Directives, arguments: list[str]) -> str:
    """The shipped script, with these directives and settings in place of its own."""
    options = {"time": site.time, **options, **site.options}
    lines = (shipped("slurm") / name).read_text().splitlines()
    last = max(place for place, line in enumerate(lines) if line.startswith("#SBATCH"))
    kept = [
        line
        for line in lines[: last + 1]
        if line.startswith("#SBATCH") and sbatch_option(line.split()[1])[0] not in options
    ]
    settings = [
        *(f"module load {_word(module)} || exit" for module in site.modules),
        *(f"export {key}={_word(value)}" for key, value in site.variables.items()),
        f"cd {_word(os.getcwd())} || exit",
        f"m3mpi=({' '.join(map(_word, M3MPI))})",
        f"set -- {' '.join(map(_word, arguments))}",
    ]
    body = _SETTINGS.sub(lambda _: "\n".join(settings), "\n".join(lines[last + 1 :]))
    return "\n".join(
        [lines[0], *(_directive(*option) for option in _given(options)), *kept, body, ""]
    )


def _ask(*words: str, script: str = "") -> subprocess.CompletedProcess[str]:
    """Runs a command of Slurm's as if from a login shell that has no filters set for squeue."""
    hidden = ("SQUEUE_", "SLURM_") if "SLURM_JOB_ID" in os.environ else ("SQUEUE_",)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _OF_THE_SITE or not name.startswith(hidden)
    }
    try:
        return subprocess.run(words, input=script, env=environment, capture_output=True, text=True)
    except FileNotFoundError:
        cure = "submit from a login node" + ", or use --dry-run" * bool(script)
        raise InputError(f"{words[0]} was not found; {cure}") from None


def submit(script: str, site: Site, options: Directives) -> str:
    """Returns the job's id.

    A site's SBATCH_* variables override the script's directives, so the options are flags too.
    """
    given = _given(options | site.options)
    flags = [f"--{name}" if value is None else f"--{name}={value}" for name, value in given]
    done = _ask("sbatch", "--parsable", *flags, script=script)
    said = " ".join(done.stderr.split())
    if done.returncode and "Memory specification" in said and options.get("mem", "0") != "0":
        # No node has as much as we asked for. With all of one, the job can keep its rows on disk.
        return submit(script, site, options | {"mem": "0"})
    if done.returncode:
        raise InputError(f"Slurm refused the job: {said}")
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", done.stdout, re.MULTILINE)):
        raise InputError(f"sbatch gave no job id, and said: {said or 'nothing'}")
    return ids[-1]


def queued(site: Site) -> set[str]:
    """The ids of this user's jobs that wait or run."""
    clusters = site.options.get("clusters") or os.environ.get("SBATCH_CLUSTERS")
    where = [f"--clusters={clusters}"] if clusters else []
    done = _ask("squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}", *where)
    if done.returncode:
        said = " ".join(done.stderr.split())
        raise InputError(f"squeue cannot tell which jobs are queued already: {said}; try again")
    return set(done.stdout.split())
