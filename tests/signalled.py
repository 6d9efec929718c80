"""The command line, in which rank 1 alone is signalled when it calls the function SIGNAL_IN."""

import os
import pkgutil
import signal
import time

from m3mpi.cli.main import main
from tests import small_parts  # noqa: F401

owner, _, name = os.environ["SIGNAL_IN"].rpartition(".")
function = getattr(home := pkgutil.resolve_name(owner), name)


def signalling(*arguments, **options):
    if os.environ["PMI_RANK"] == "1":
        os.kill(os.getpid(), signal.SIGUSR1)
    time.sleep(0.01)  # so that rank 0 cannot do all the work alone
    return function(*arguments, **options)


setattr(home, name, signalling)

if __name__ == "__main__":
    main()
