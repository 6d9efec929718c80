"""On-line back-propagation for nets with one hidden tanh layer and one output.

A module is float32: each hidden unit's weights, the hidden biases, the output weights, and the
output bias. Its score is the output unit's input, which orders rows as the paper's sigmoid does
but never saturates into ties.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.grid import Grid, checkpoint_due, keep
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import (
    Matrix,
    add_row,
    aligned,
    dot,
    row_dot,
    row_span,
)
from m3mpi.learners.core.runs import copy_values
from m3mpi.learners.core.simd import WIDTH, fma, load, padded, prefetch, splat, store, tanh, total
from m3mpi.learners.core.system import nanoseconds, permutation, uniform
from m3mpi.learners.mlp.ridge import fit_plane
from m3mpi.learners.protocol import Fitted

_CACHED_ROWS, _AHEAD = 4096, 8  # Of more rows, each is fetched some steps before its turn.
_SLOPE = 0.6  # so that a net that starts from a plane scores about 1 where the plane does
RESTING_EPOCHS = 4  # a row far beyond the margin is looked at once in so many epochs


class Settings(NamedTuple):
    hidden: int
    rate: float
    margin: float
    decay: float
    ridge: float


class Net(NamedTuple):
    """Padded to whole vectors, with zeros that stay zero."""

    weights: np.ndarray
    biases: np.ndarray
    outputs: np.ndarray
    activations: np.ndarray
    output_bias: np.ndarray


class _Examples(NamedTuple):
    inputs: Matrix
    chosen: np.ndarray  # their rows there if sparse, positive ones first; dense ones are in order
    positives: int
    spread: float
    order: np.ndarray
    wake: np.ndarray  # the epoch at which each is next looked at


@kernel
def fit_batch(
    rows: Matrix,
    spans: np.ndarray,
    seeds: np.ndarray,
    most_epochs: np.ndarray,
    settings: Settings,
    grid: Grid,
    fitted: Fitted,
) -> None:
    """Dense rows are copied and centred. Sparse ones stay as they are, and the biases move."""
    width, hidden, most = rows.width, settings.hidden, 0
    for span in spans:
        most = max(most, span[1] + span[3])
    stride, units, length = padded(width), padded(hidden), len(fitted.words) // len(spans)
    copies, means = _zeros(most * rows.dense, stride), _zeros(2, stride)
    state = _zeros(1, hidden * stride + 4 * units)[0]
    weights, small = (
        state[: hidden * stride].reshape(hidden, stride),
        state[hidden * stride :].reshape(4, units),
    )
    inputs = rows
    if rows.dense:
        inputs = Matrix(copies.reshape(-1), rows.columns, np.arange(most) * stride, stride, True, 0)
    net = Net(weights, small[0], small[1], small[2], small[3])
    for module in range(len(spans)):
        began, seed, positives = nanoseconds(), seeds[module], spans[module, 1]
        chosen = module_rows(spans[module])
        spread = _centre(rows, chosen, positives, copies, means)
        if settings.ridge:
            plane = np.zeros(inputs.width + 1, np.float32)
            input_rows = np.arange(len(chosen)) if rows.dense else chosen
            fit_plane(inputs, input_rows, positives, settings.ridge * spread, plane)
            _start_from_plane(net, plane)
        else:
            _start_from_means(net, means[1], width, spread, seed)
            if not rows.dense:
                _move_origin(net, means[0])
        order, wake = permutation(seed, len(chosen)), np.zeros(len(chosen), np.int64)
        examples = _Examples(inputs, chosen, positives, spread, order, wake)
        epochs, converged = _train(net, state, examples, most_epochs[module], settings, seed, grid)
        if rows.dense:
            _move_origin(net, means[0])
        _write(net, width, fitted.words[module * length :].view(np.float32))
        record(fitted, module, length, epochs, converged, began)


@kernel
def _zeros(lines: int, length: int) -> np.ndarray:
    values = aligned(lines * length)
    values[:] = 0
    return values.reshape(lines, length)


@inlined
def _blend(target: np.ndarray, kept: float, source: np.ndarray, add: float) -> None:
    for at in range(0, len(target), WIDTH):
        store(target, at, fma(load(source, at, WIDTH), add, load(target, at, WIDTH) * kept))


@leaf
def _centre(
    rows: Matrix, chosen: np.ndarray, positives: int, copies: np.ndarray, means: np.ndarray
) -> float:
    """Copies dense rows, less the point midway between the two sides' means.

    Leaves that point in means[0] and the way from it to the positive mean in means[1], and
    returns the mean squared length of the rows to train on.
    """
    middle, way, count = means[0], means[1], len(chosen)
    middle[:], way[:] = 0, 0
    for place, row in enumerate(chosen):
        mean, share = (
            (way, 1 / positives) if place < positives else (middle, 1 / (count - positives))
        )
        if rows.dense:
            source, copy = rows.values[row_span(rows, row)], copies[place]
            for column in range(len(source)):
                copy[column] = source[column]
            _blend(mean, 1.0, copy, share)
        else:
            add_row(rows, row, share, mean)
    _blend(middle, 0.5, way, 0.5)
    _blend(way, 1.0, middle, -1.0)
    spread = 0.0
    for place, row in enumerate(chosen):
        values = copies[place] if rows.dense else rows.values[row_span(rows, row)]
        if rows.dense:
            _blend(values, 1.0, middle, -1.0)
        spread += dot(values, values)
    return max(spread / count, 1e-20)


@leaf
def _move_origin(net: Net, middle: np.ndarray) -> None:
    """Makes a net for rows less that point into one for the rows themselves."""
    for unit in range(len(net.weights)):
        net.biases[unit] -= dot(net.weights[unit], middle)


@leaf
def _start_from_means(net: Net, way: np.ndarray, width: int, spread: float, seed: int) -> None:
    """Units start along the line between the means, with noise that tells them apart."""
    hidden, length = len(net.weights), dot(way, way)
    # Few columns need curved borders, and random directions cost many columns their margin.
    noise = 3.0 * min(1.0, 4 / width) / np.sqrt(spread)
    for unit in range(hidden):
        weights, counter = net.weights[unit], -(unit + 1) * (width + 3)
        along = (0.25 + 0.5 * uniform(seed, counter)) / (length + 0.05 * spread)
        for column in range(width):
            jitter = noise * (2 * uniform(seed, counter + 2 + column) - 1)
            weights[column] = along * way[column] + jitter
        net.biases[unit] = uniform(seed, counter + 1) - 0.5
        net.outputs[unit] = 2 / hidden
    net.output_bias[0] = 0


@leaf
def _start_from_plane(net: Net, plane: np.ndarray) -> None:
    """Units differ in their biases, which cancel, so the net's border is the plane."""
    hidden = len(net.weights)
    for unit in range(hidden):
        for column in range(len(plane) - 1):
            net.weights[unit, column] = _SLOPE * plane[column]
        net.biases[unit] = _SLOPE * plane[-1] + (unit + 0.5) / hidden - 0.5
        net.outputs[unit] = 2 / hidden
    net.output_bias[0] = 0


@inlined
def _forward(net: Net, inputs: Matrix, row: int) -> float:
    for unit in range(len(net.weights)):
        net.activations[unit] = row_dot(inputs, row, net.weights[unit])
    sums = splat(0.0, WIDTH)
    for at in range(0, len(net.biases), WIDTH):
        active = tanh(load(net.activations, at, WIDTH) + load(net.biases, at, WIDTH))
        sums = fma(active, load(net.outputs, at, WIDTH), sums)
        store(net.activations, at, active)
    return total(sums) + net.output_bias[0]


@inlined
def _adjust(weights: np.ndarray, kept: float, inputs: Matrix, row: int, add: float) -> None:
    """With a sparse row, only the weights of its own columns decay."""
    span = row_span(inputs, row)
    if inputs.dense:
        _blend(weights, kept, inputs.values[span], add)
    else:
        for at in range(span.start, span.stop):
            column = inputs.columns[at]
            weights[column] = kept * weights[column] + add * inputs.values[at]


@kernel
def _train(
    net: Net,
    state: np.ndarray,
    examples: _Examples,
    epochs: int,
    settings: Settings,
    seed: int,
    grid: Grid,
) -> tuple[int, bool]:
    """Descends the squared hinge loss until one epoch finds every row beyond half the margin.

    `state` is all the net's values, which with the epoch and the rows' rests make its progress.
    """
    first, checking, wake, saved = 0, False, examples.wake, grid.progress
    if len(saved):
        first, checking = saved[0], saved[1] != 0
        copy_values(saved[2 : 2 + len(wake)], wake)
        copy_values(saved[2 + len(wake) :].view(np.float32), state)
    for epoch in range(first, epochs):
        worst = _epoch(net, examples, epoch, epochs, checking, settings, seed)
        if worst >= 0.5 and (checking or epoch == 0):
            return epoch + 1, True
        checking, grid.done[0] = worst >= 0.5, epoch / epochs
        if checkpoint_due(grid):
            progress = np.empty(2 + len(wake) + len(state) // 2, np.int64)
            progress[0], progress[1] = epoch + 1, checking
            copy_values(wake, progress[2:])
            copy_values(state, progress[2 + len(wake) :].view(np.float32))
            keep(grid, progress)
    return epochs, False


@leaf
def _epoch(
    net: Net,
    examples: _Examples,
    epoch: int,
    epochs: int,
    checking: bool,
    settings: Settings,
    seed: int,
) -> float:
    """Returns the least margin that it met. Unless `checking`, resting rows are passed over."""
    inputs, chosen, positives, spread, order, wake = examples
    count, hidden = len(order), len(net.weights)
    rate = settings.rate * min(1.0, 2 * (1 - epoch / epochs))
    rate /= 1 + count * epoch / 20_000  # the steps of a large module are noisy, and many
    shift, worst = int(uniform(seed, count + epoch) * count), np.inf
    for step in range(count):
        row = order[step + shift - count]
        if count > _CACHED_ROWS and inputs.dense:
            soon = order[(step + shift + _AHEAD) % count]
            prefetch(wake, soon)
            for column in range(0, min(inputs.width, 4 * WIDTH), WIDTH):
                prefetch(inputs.values, soon * inputs.width + column)
        if wake[row] > epoch and not checking:
            continue
        sign, input_row = 1.0 if row < positives else -1.0, row if inputs.dense else chosen[row]
        margin = sign * _forward(net, inputs, input_row) / settings.margin
        worst = min(worst, margin)
        if margin >= 1:
            wake[row] = epoch + (RESTING_EPOCHS if margin > 1.3 else 1)
            continue
        error = sign * rate * min(settings.margin * (1 - margin), 2.0)
        for unit in range(hidden):
            active = net.activations[unit]
            back = error * net.outputs[unit] * (1 - active * active)
            _adjust(
                net.weights[unit],
                1 - rate * settings.decay,
                inputs,
                input_row,
                back * 4 / spread,
            )
            net.biases[unit] += 0.25 * back
            net.outputs[unit] += error * active / hidden
        net.output_bias[0] += 0.1 * error
    return worst


@leaf
def _write(net: Net, width: int, module: np.ndarray) -> None:
    hidden = len(net.weights)
    for unit in range(hidden):
        source, target = net.weights[unit], module[unit * width :]
        for column in range(width):
            target[column] = source[column]
        module[hidden * width + unit] = net.biases[unit]
        module[hidden * (width + 1) + unit] = net.outputs[unit]
    module[hidden * (width + 2)] = net.output_bias[0]
