"""The command line, with rank 0's batches, messages and file opens counted into counts.json."""

import json
import sys

from benchmarks.harness import SCRATCH
from m3mpi.cli.main import main
from m3mpi.runtime import launch, schedule
from m3mpi.runtime.executor import Executor

COUNTS = {"batches": 0, "messages": 0, "opens": 0}


def _count(owner, name, key, amount=lambda _: 1):
    function = getattr(owner, name)

    def counted(*arguments, **options):
        result = function(*arguments, **options)
        COUNTS[key] += amount(result)
        return result

    setattr(owner, name, counted)


def _audit(event, arguments):
    COUNTS["opens"] += event == "open" and ".checkpoint" in str(arguments[0])


if __name__ == "__main__":
    launch.library(2)  # Or importing pkl5 would start MPI.
    from mpi4py.util import pkl5

    for method in ("send", "isend", "recv", "bcast", "gather"):
        _count(pkl5.Intracomm, method, "messages")
    _count(schedule, "batches", "batches", len)
    sys.addaudithook(_audit)
    lead = Executor.lead

    def reporting(executor, *arguments):
        result = lead(executor, *arguments)
        if executor.rank == 0:
            (SCRATCH / "counts.json").write_text(json.dumps(COUNTS))
        return result

    Executor.lead = reporting
    main()
