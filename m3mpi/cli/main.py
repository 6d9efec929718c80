"""Starting and ending a command on every rank: signals, messages and exit statuses."""

import contextlib
import gc
import io
import json
import os
import pkgutil
import signal
import sys
import time
import traceback
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from m3mpi.cli import parser
from m3mpi.cli.loading import load_numba
from m3mpi.errors import BAD_INPUT, STOPPED, InputError, RankError, Stopped, failed_here
from m3mpi.io.files import writing
from m3mpi.reporting import Console
from m3mpi.runtime import launch
from m3mpi.runtime.executor import Executor

# The seconds that each signal leaves to save work in: launchers kill soon after the last two.
_GRACE = {signal.SIGUSR1: 30.0, signal.SIGTERM: 0.5, signal.SIGINT: 0.5}
_RESUMABLE = ("train", "tune", "validate", "extend", "scale")


def main() -> NoReturn:
    if launch.is_spare_copy():
        sys.exit()
    born = time.time() - time.process_time()
    # m3mpi's own threads use the cores, and starting BLAS's would slow every launch.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # importing numba makes many objects and no garbage
    early: list[float] = []
    for number, seconds in _GRACE.items():
        signal.signal(number, lambda *_, seconds=seconds: early.append(seconds))
    executor, speaks = None, launch.launched_rank() == 0
    try:
        arguments = _parsed(speaks)
        executor = Executor(launch.world(), born, may_abort=True)
        speaks = executor.rank == 0
        if executor.rank:
            _handle_signals(executor)
        executor.lead(lambda: _run(arguments, executor, early))
        status = 0
    except InputError as error:
        status = _fail(speaks, BAD_INPUT, f"error: {error}")
    except Stopped:
        resumes = arguments.command in _RESUMABLE
        status = _fail(
            speaks, STOPPED, "stopped" + "; run the same command again to resume" * resumes
        )
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except RankError as error:
        status = _fail(speaks, 1, f"error: {error}")
    except Exception as error:
        alone = executor is None or executor.stuck
        failure = failed_here(executor.rank if executor else launch.launched_rank(), error)
        detail = (
            "; m3mpi plan shows what a job needs"
            if isinstance(error, MemoryError)
            else f"\n{traceback.format_exc()}"
        )
        status = _fail(speaks or alone, 1, f"error: {failure}{detail}")
    _exit(executor, status, speaks)


def _parsed(speaks: bool) -> Namespace:
    """argparse would ignore a failure to print --help or --version."""
    try:
        with contextlib.redirect_stdout(text := io.StringIO()):
            return parser.build().parse_args()
    except SystemExit:
        if speaks:
            _print(text.getvalue().rstrip())
        raise


def _print(text: str) -> None:
    with writing(Path("the standard output")):
        print(text, flush=True)


def _handle_signals(executor: Executor) -> None:
    for number, seconds in _GRACE.items():
        signal.signal(number, lambda *_, seconds=seconds: executor.interrupt(seconds))


def _run(arguments: Namespace, executor: Executor, early_signals: list[float]) -> None:
    _handle_signals(executor)
    if early_signals:
        raise Stopped
    # The commands of cli/study.py, whose handlers have other names, give the ranks no work.
    uses_ranks = executor.size > 1 and arguments.handler.endswith(":run")
    if uses_ranks:
        executor.start("m3mpi.cli.loading:load_numba")
    with executor.timeline.phase("load"):
        if arguments.command == "train" or uses_ranks:
            load_numba()
        command = pkgutil.resolve_name(arguments.handler)
    output = command(arguments, executor, Console())
    executor.finish()
    if arguments.json or output.text:
        _print(json.dumps(output.facts) if arguments.json else output.text)


def _fail(speaks: bool, status: int, message: str) -> int:
    if speaks:
        Console().say(f"m3mpi: {message.rstrip()}")
    return status


def _exit(executor: Executor | None, status: int, speaks: bool) -> NoReturn:
    try:
        print(end="", flush=True)
    except OSError:  # Python would try again as it exits, and change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    mpi = sys.modules.get("mpi4py.MPI")
    if executor is None and not speaks:
        # A launcher ends all ranks when one exits, perhaps before rank 0 has printed the message.
        time.sleep(1)
    if mpi and mpi.Is_initialized():
        if executor and executor.stuck:
            time.sleep(0.1)  # for the launcher to pass on the message
            mpi.COMM_WORLD.Abort(status)
        mpi.COMM_WORLD.Barrier()
        gc.freeze()  # collecting the compiler's objects would take a quarter of a second
        sys.exit(status)  # MPICH disconnects from its launcher in an exit handler.
    os._exit(status)  # at once, even if a thread is still inside a kernel
