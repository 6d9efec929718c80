"""The one cross-validation: fits on some rows, and their answers to others.

A small table is handed to all ranks. Each then prepares some of the fits, all their modules are
trained as one pool, and each rank answers for some. A large table stays where it was read, and all
ranks work on one fit at a time.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from m3mpi.checkpoint.folder import Sink
from m3mpi.dataset import resident
from m3mpi.dataset.dataset import Dataset
from m3mpi.model import budget
from m3mpi.model.answers import Answer
from m3mpi.model.network import Network
from m3mpi.prediction.predict import Question, answer_dataset
from m3mpi.reporting import Reporter
from m3mpi.runtime.executor import Executor
from m3mpi.training import storing
from m3mpi.training.blueprint import Decomposition
from m3mpi.training.fit import fit
from m3mpi.training.folds import Fold
from m3mpi.training.probes import Calibrated
from m3mpi.training.run import Run

_SMALL_BYTES, _WAVE_BYTES = 1 << 27, 1 << 31
_SMALL_ROWS = 1 << 21
_COPIES = 4  # A prepared fit takes about so many times its table's memory.
_TURNS = 8  # Each thread gets up to so many fits of a wave.


class Trial(NamedTuple):
    """One candidate on one fold."""

    prepare: Callable[[Dataset, Run], Decomposition]
    fold: Fold
    with_scores: bool = True
    is_nested: bool = False  # whether its preparation is itself a long cross-validation


def at_hand(dataset: Dataset, run: Run) -> Dataset:
    """The dataset in a form that all ranks can be given, if it is small enough for that."""
    room = min(_SMALL_BYTES, _allowance(run) / _COPIES)
    return dataset.gathered() if len(dataset) <= _SMALL_ROWS and dataset.nbytes <= room else dataset


def cross_validate(trials: Sequence[Trial], run: Run) -> Iterator[Answer]:
    """Each trial's answers to the rows that judge it."""
    for wave in waves(trials, run):
        phase, places = run.executor.timeline.phase, sum(run.executor.threads)
        is_spread = len(wave) > 1 and places > 1
        # A few nested trials would leave most ranks idle, where each alone can use them all.
        is_idle = len(wave) < places and any(trial.is_nested for trial in wave)
        with phase("prepare"):
            decompositions = _each(_prepare, wave, run, is_spread and not is_idle)
        tests = []
        for trial, part, outcome in zip(
            wave, decompositions, fit(decompositions, run), strict=True
        ):
            network = outcome.network.in_memory()
            tests.append(_Test(network, part.calibrated, trial.fold.judged, trial.with_scores))
            storing.discard(part.rows.store, run)
        del decompositions, part, outcome
        with phase("test"):
            answers = _each(_answer, tests, run, is_spread)
        yield from answers


def waves(trials: Sequence[Trial], run: Run) -> Iterator[Sequence[Trial]]:
    """As many trials at a time as keep the ranks busy and fit in memory."""
    size = 1
    if trials and (table := max((trial.fold.trained for trial in trials), key=len)).is_gathered:
        room = min(_WAVE_BYTES, _allowance(run)) // (_COPIES * table.nbytes + 1)
        # What a nested trial does on one thread is saved only with its answers.
        turns = 1 if any(trial.is_nested for trial in trials) else _TURNS
        size = int(max(1, min(room, turns * sum(run.executor.threads))))
    return itertools.batched(trials, size, strict=False)


def _allowance(run: Run) -> float:
    return budget.allowance(run.memory_mb, run.executor.node_ranks)


class _Test(NamedTuple):
    network: Network
    calibrated: Calibrated | None
    judged: Dataset
    with_scores: bool


def _prepare(trial: Trial, run: Run) -> Decomposition:
    return trial.prepare(trial.fold.trained, run)


def _answer(test: _Test, run: Run) -> Answer:
    network = test.network
    if test.calibrated:
        network = test.calibrated.applied_to(network, run.executor)
    question = Question(network, network.recipe.reject, test.with_scores)
    return answer_dataset(test.judged, question, run.executor)


def _each[Item, Result](
    step: Callable[[Item, Run], Result], items: Sequence[Item], run: Run, is_spread: bool
) -> list[Result]:
    """Each item's step on one thread somewhere, or else one after another on all ranks."""
    if not is_spread:
        return [step(item, run) for item in items]
    run.executor.share(items)
    task = functools.partial(_alone, step, run.executor.resident.run, bool(run.executor.comm))
    return run.executor.run(task, range(len(items)))


def _alone(step: Callable[[Any, Run], Any], name: str, is_lent: bool, number: int) -> Any:
    here = resident.of(name)
    result = step(here.shared[number], Run(Executor(threads=1), Sink(), Reporter()))
    # Under MPI the items' memory is soon freed. What other ranks send to rank 0 is a copy anyway.
    return copy.deepcopy(result) if is_lent and here.rank == 0 else result
