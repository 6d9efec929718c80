"""The command line, signalled in the middle of its one module however fast the machine is."""

import itertools
import os
import signal

from m3mpi.cli.main import main
from m3mpi.runtime import workers
from m3mpi.runtime.fitting import fit_batch
from m3mpi.runtime.team import Team
from tests.support import until

SAVES_BEFORE_THE_SIGNAL = 3


class Pausing(Team):
    """Its leader goes on only when a periodic save is due, so every safe point saves."""

    def run(self, work, on_progress):
        if work.func.__self__.round.work is not fit_batch:
            return super().run(work, on_progress)
        saves = itertools.count(1)

        def save_and_pause(state):
            on_progress(state)
            if next(saves) == SAVES_BEFORE_THE_SIGNAL:
                os.kill(os.getpid(), signal.SIGUSR1)
                until(lambda: self.cancelled)
            until(lambda: self.saving[0])

        until(lambda: (self.comm and self.comm.rank) or self.saving[0])
        return super().run(work, save_and_pause)


if __name__ == "__main__":
    workers.Team = Pausing
    main()
