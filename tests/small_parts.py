"""The command line with parts of a few kilobytes, and rows on disk if ROWS_ON_DISK is set, so that
small tables take the ways of large ones."""

import os

from m3mpi.cli.main import main
from m3mpi.io import sources
from m3mpi.model import budget

sources.PART_BYTES = 4000
if os.environ.get("ROWS_ON_DISK"):
    estimate = budget.estimate

    def too_much_in_memory(*arguments, **options):
        found = estimate(*arguments, **options)
        return found if found.on_disk else found._replace(memory_bytes=2**60)

    budget.estimate, budget.allowance = too_much_in_memory, lambda *_: 0

if __name__ == "__main__":
    main()
