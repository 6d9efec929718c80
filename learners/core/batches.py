"""Helpers for learners that fit a whole batch of two-class modules in one compiled call."""

import numpy as np

from m3mpi.learners.core.jit import inlined, kernel
from m3mpi.learners.core.system import nanoseconds
from m3mpi.learners.protocol import Batch, Fitted, Problem


def spans(problem: Problem, batch: Batch) -> np.ndarray:
    """For each module: first positive row, positive rows, first negative row, negative rows."""
    firsts = problem.starts[batch.subsets]
    return np.stack([firsts, problem.starts[batch.subsets + 1] - firsts], axis=2).reshape(-1, 4)


def blank(modules: int, words: int) -> Fitted:
    lengths, iterations, spent = np.zeros((3, modules), np.int64)
    return Fitted(np.empty(words, np.uint32), lengths, iterations, np.ones(modules, bool), spent)


@kernel
def module_rows(span: np.ndarray) -> np.ndarray:
    """The module's rows, positive ones first."""
    rows = np.empty(span[1] + span[3], np.int64)
    for place in range(len(rows)):
        rows[place] = span[0] + place if place < span[1] else span[2] + place - span[1]
    return rows


@inlined
def record(
    fitted: Fitted, module: int, length: int, iterations: int, converged: bool, began: int
) -> None:
    fitted.lengths[module] = length
    fitted.iterations[module] = iterations
    fitted.converged[module] = converged
    fitted.nanoseconds[module] = nanoseconds() - began
