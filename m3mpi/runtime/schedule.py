"""The scheduling policy: which modules go out together, and how ranks form teams.

A team is the ranks that fit one module together.
"""

import heapq

import numpy as np

from m3mpi.learners.protocol import Needs

LONGEST_BATCH = 0.25  # seconds, so that little is lost to a kill
SHORTEST_BATCH = 0.004  # seconds, so that messages stay a small part
MOST_WORDS = 1 << 21
_SMALL_PARTS = 100  # A module is small if a place has time for this many like it.
_DISPATCH = 0.001  # seconds that rank 0 may need for one batch
_REPEATED = 0.15  # of a shared module's time, which more ranks do not shorten
_HINDERED = 4.0  # A module that is too small for its team takes so many times as long.


def longest_batch(places: int) -> float:
    return max(LONGEST_BATCH, 2 * places * _DISPATCH)


def batches(needs: Needs, places: int) -> list[np.ndarray]:
    """Positions in `needs`, slowest first, in batches that shrink as the work runs out.

    `places` is how many batches run at once. With many, the batches grow, so that rank 0 is
    never the bottleneck.
    """
    # Modules too small to unbalance the ranks keep their order, in which they share their rows.
    small = needs.seconds.sum() / (_SMALL_PARTS * places)
    order = np.argsort(-np.maximum(needs.seconds, small), kind="stable")
    if len(order) <= places:
        return list(order[:, None])
    spent = np.cumsum(needs.seconds[order])
    words = np.cumsum(np.broadcast_to(needs.words, len(order))[order], dtype=np.float64)
    longest = longest_batch(places)
    shortest = longest if places == 1 else max(SHORTEST_BATCH, places * _DISPATCH / 4)
    cuts = [0]
    while cuts[-1] < len(order):
        done, written = (spent[cuts[-1] - 1], words[cuts[-1] - 1]) if cuts[-1] else (0.0, 0.0)
        seconds = min(max((spent[-1] - done) / (3 * places), shortest), longest)
        seconds = min(seconds, spent[-1] / places)
        by_time = np.searchsorted(spent, done + seconds, side="right")
        by_size = np.searchsorted(words, written + MOST_WORDS, side="right")
        cuts.append(max(cuts[-1] + 1, int(min(by_time, by_size))))
    return np.split(order, cuts[1:-1])


def team_width(needs: Needs, teams: list[int], threads: list[int], grid: int | str) -> int:
    """How many of each rank's threads share a module: as many as end the work soonest."""
    if isinstance(grid, int):
        return max(1, min(-(-grid // teams[0]), *threads))
    widest = max(1, min(int(needs.useful_ranks.max()) // teams[0], *threads))
    if max(teams) > 1 or widest == 1:
        return widest
    return min(
        range(1, widest + 1),
        key=lambda width: _duration(needs, width, sum(count // width for count in threads)),
    )


def team_sizes(needs: Needs, ranks: int, cores: int, grid: int | str) -> list[int]:
    """Ranks form teams where they would otherwise wait for the slowest modules, or the last."""
    if isinstance(grid, int):
        size = min(grid, ranks)
        return [size] * (ranks // size) + [ranks % size] * (ranks % size > 0)
    usable, most = min(ranks, cores), max(int(needs.useful_ranks.max()), 1)
    if len(needs.seconds) >= usable and most == 1:
        return [1] * ranks
    # Equal teams are counted in cores, since the threads of one rank may be team enough.
    sizes = [size for size in range(1, min(most, cores) + 1) if cores % size == 0]
    duration, size = min((_duration(needs, size, cores // size), size) for size in sizes)
    size = max(size * usable // cores, 1)
    if len(needs.seconds) >= usable:
        return [size] * (usable // size) if size > 1 else [1] * ranks
    order = np.argsort(-needs.seconds, kind="stable")
    seconds, useful = needs.seconds[order], needs.useful_ranks[order]
    teams = _team_each(seconds, useful, usable)
    slowest = _shared(seconds, useful, np.array(teams) * (cores // usable)).max()
    return [size] * (usable // size) if size > 1 and duration < slowest else teams


def _shared(seconds: np.ndarray, useful: np.ndarray, size: int | np.ndarray) -> np.ndarray:
    """The seconds of each module on a team of that size."""
    helping = np.clip(useful, 1, size)
    factors = np.where(helping > 1, _REPEATED + (1 - _REPEATED) / helping, _HINDERED)
    return np.asarray(seconds * np.where(size > 1, factors, 1))


def _duration(needs: Needs, size: int, teams: int) -> float:
    """The least time in which so many equal teams can fit all modules."""
    seconds = np.sort(_shared(needs.seconds, needs.useful_ranks, size))[::-1]
    # Of the slowest n * teams + 1 modules, some team gets n + 1.
    waves = seconds[::teams]
    return float(max(seconds.sum() / teams, (waves * np.arange(1, len(waves) + 1)).max()))


def _team_each(seconds: np.ndarray, useful: np.ndarray, ranks: int) -> list[int]:
    """A team for each module, slowest first. Spare ranks join the slowest, while that helps."""
    sizes = [1] * len(seconds)
    slowest = [(-cost, module) for module, cost in enumerate(seconds)]
    for _ in range(ranks - len(seconds)):
        module = slowest[0][1]
        if sizes[module] >= useful[module]:
            break
        sizes[module] += 1
        heapq.heapreplace(slowest, (-seconds[module] / sizes[module], module))
    return sizes


def within_nodes(needs: Needs, teams: list[int], node_ranks: int, latency: float) -> list[int]:
    """The teams, or teams that each fit one node, if sums between nodes cost more than they save.

    `latency` is the seconds of such a sum. Ranks are taken to be numbered node after node.
    """
    if max(teams) == 1 or latency == 0:
        return teams
    slowest = int(needs.seconds.argmax())
    seconds, sums = needs.seconds[slowest], np.broadcast_to(needs.sums, len(needs.seconds))[slowest]
    most = min(max(teams), sum(teams) // len(teams))
    size = max(ranks for ranks in range(1, most + 1) if node_ranks % ranks == 0)
    return teams if seconds / max(teams) + sums * latency < seconds / size else [size] * len(teams)
