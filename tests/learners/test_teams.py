"""Which ranks and threads share a module under `grid: auto`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3mpi import Needs
from m3mpi.runtime import schedule


def needs(seconds, useful):
    return Needs(np.array(seconds, float), 1, 0, np.full(len(seconds), useful))


@pytest.mark.parametrize(
    "seconds, useful, size",
    [
        ([9], 8, 2),
        ([9, 9], 8, 1),
        ([9, 9, 9], 8, 2),  # One rank would idle for half the time.
        ([9, 9, 9], 1, 1),
        ([9] * 45, 8, 1),
        ([9, 0.1, 0.1, 0.1], [8, 0, 0, 0], 2),
        ([9] + [0.1] * 50, [8] + [0] * 50, 1),
    ],
)
def test_two_ranks_or_threads_share_modules_where_that_ends_sooner(seconds, useful, size):
    modules = needs(seconds, useful)
    assert schedule.team_sizes(modules, 2, 2, "auto") == [size] * (2 // size)
    assert schedule.team_width(modules, [1], [2], "auto") == size


@given(
    st.lists(st.tuples(st.floats(0.01, 100), st.integers(0, 40)), min_size=1, max_size=30),
    st.integers(1, 24),
    st.integers(1, 48),
)
def test_teams_never_take_more_ranks_than_there_are_or_than_help(modules, ranks, cores):
    seconds, useful = zip(*modules, strict=True)
    teams = schedule.team_sizes(needs(seconds, useful), ranks, cores, "auto")
    assert min(teams) >= 1 and sum(teams) <= ranks and max(teams) <= min(max(*useful, 1), cores)
