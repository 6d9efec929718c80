"""On-line back-propagation for nets with one hidden tanh layer and one output.

A module is float32: each hidden unit's weights, the hidden biases, the output weights, and the
output bias. Its score is the output unit's input, which orders rows as the paper's sigmoid does
but never saturates into ties.
"""

from typing import NamedTuple

import numpy as np

from m3mpi.learners.core.batches import module_rows, record
from m3mpi.learners.core.jit import inlined, kernel, leaf
from m3mpi.learners.core.products import (
    LANES,
    Matrix,
    aligned,
    dot,
    fill_panel,
    multiply,
    new_panel,
)
from m3mpi.learners.core.simd import WIDTH, fma, load, padded, splat, store, tanh, total
from m3mpi.learners.core.system import nanoseconds, permutation, uniform
from m3mpi.learners.protocol import Fitted

RESTING_EPOCHS = 4  # a row far beyond the margin is looked at once in so many epochs


class Settings(NamedTuple):
    hidden: int
    rate: float
    margin: float
    decay: float


class Net(NamedTuple):
    """Padded to whole vectors, with zeros that stay zero."""

    weights: np.ndarray
    biases: np.ndarray
    outputs: np.ndarray
    activations: np.ndarray
    output_bias: np.ndarray


@kernel
def fit_batch(
    rows: np.ndarray,
    spans: np.ndarray,
    seeds: np.ndarray,
    most_epochs: np.ndarray,
    settings: Settings,
    fitted: Fitted,
) -> None:
    width, hidden, most = rows.shape[1], settings.hidden, 0
    for span in spans:
        most = max(most, span[1] + span[3])
    stride, units, length = padded(width), padded(hidden), len(fitted.words) // len(spans)
    inputs, means = _zeros(most, stride), _zeros(2, stride)
    small = _zeros(4, units)
    net = Net(_zeros(hidden, stride), small[0], small[1], small[2], small[3])
    for module in range(len(spans)):
        began, seed, positives = nanoseconds(), seeds[module], spans[module, 1]
        chosen = module_rows(spans[module])
        spread = _centre(rows, chosen, positives, inputs, means)
        _initialise(net, means[1], width, spread, seed)
        order, wake = permutation(seed, len(chosen)), np.zeros(len(chosen), np.int64)
        epochs, converged = _train(
            net, inputs, order, wake, positives, spread, most_epochs[module], settings, seed
        )
        _write(net, means[0], width, fitted.words[module * length :].view(np.float32))
        record(fitted, module, length, epochs, converged, began)


@kernel
def _zeros(lines: int, length: int) -> np.ndarray:
    values = aligned(lines * length)
    values[:] = 0
    return values.reshape(lines, length)


@inlined
def _blend(target: np.ndarray, keep: float, source: np.ndarray, add: float) -> None:
    for at in range(0, len(target), WIDTH):
        store(target, at, fma(load(source, at, WIDTH), add, load(target, at, WIDTH) * keep))


@leaf
def _centre(
    rows: np.ndarray, chosen: np.ndarray, positives: int, inputs: np.ndarray, means: np.ndarray
) -> float:
    """Copies the rows, less the point midway between the two sides' means.

    Leaves that point in means[0] and the way from it to the positive mean in means[1], and
    returns the rows' mean squared distance from it.
    """
    middle, way, count = means[0], means[1], len(chosen)
    middle[:], way[:] = 0, 0
    for place in range(count):
        source, copy = rows[chosen[place]], inputs[place]
        for column in range(len(source)):
            copy[column] = source[column]
        if place < positives:
            _blend(way, 1.0, copy, 1 / positives)
        else:
            _blend(middle, 1.0, copy, 1 / (count - positives))
    _blend(middle, 0.5, way, 0.5)
    _blend(way, 1.0, middle, -1.0)
    spread = 0.0
    for place in range(count):
        _blend(inputs[place], 1.0, middle, -1.0)
        spread += dot(inputs[place], inputs[place])
    return max(spread / count, 1e-20)


@leaf
def _initialise(net: Net, way: np.ndarray, width: int, spread: float, seed: int) -> None:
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


@inlined
def _forward(net: Net, row: np.ndarray) -> float:
    for unit in range(len(net.weights)):
        net.activations[unit] = dot(net.weights[unit], row)
    sums = splat(0.0, WIDTH)
    for at in range(0, len(net.biases), WIDTH):
        active = tanh(load(net.activations, at, WIDTH) + load(net.biases, at, WIDTH))
        sums = fma(active, load(net.outputs, at, WIDTH), sums)
        store(net.activations, at, active)
    return total(sums) + net.output_bias[0]


@leaf
def _train(
    net: Net,
    inputs: np.ndarray,
    order: np.ndarray,
    wake: np.ndarray,
    positives: int,
    spread: float,
    epochs: int,
    settings: Settings,
    seed: int,
) -> tuple[int, bool]:
    """Descends the squared hinge loss until one epoch finds every row beyond half the margin."""
    count, hidden, checking = len(order), len(net.weights), False
    for epoch in range(epochs):
        rate = settings.rate * min(1.0, 2 * (1 - epoch / epochs))
        rate /= 1 + count * epoch / 20_000  # the steps of a large module are noisy, and many
        shift, worst = int(uniform(seed, count + epoch) * count), np.inf
        for step in range(count):
            row = order[step + shift - count]
            if wake[row] > epoch and not checking:
                continue
            sign = 1.0 if row < positives else -1.0
            margin = sign * _forward(net, inputs[row]) / settings.margin
            worst = min(worst, margin)
            if margin >= 1:
                wake[row] = epoch + (RESTING_EPOCHS if margin > 1.3 else 1)
                continue
            error = sign * rate * min(settings.margin * (1 - margin), 2.0)
            for unit in range(hidden):
                active = net.activations[unit]
                back = error * net.outputs[unit] * (1 - active * active)
                _blend(net.weights[unit], 1 - rate * settings.decay, inputs[row], back * 4 / spread)
                net.biases[unit] += 0.25 * back
                net.outputs[unit] += error * active / hidden
            net.output_bias[0] += 0.1 * error
        if worst >= 0.5 and (checking or epoch == 0):
            return epoch + 1, True
        checking = worst >= 0.5
    return epochs, False


@leaf
def _write(net: Net, middle: np.ndarray, width: int, module: np.ndarray) -> None:
    hidden = len(net.weights)
    for unit in range(hidden):
        source, target = net.weights[unit], module[unit * width :]
        for column in range(width):
            target[column] = source[column]
        module[hidden * width + unit] = net.biases[unit] - dot(source, middle)
        module[hidden * (width + 1) + unit] = net.outputs[unit]
    module[hidden * (width + 2)] = net.output_bias[0]


@kernel
def net_outputs(
    values: np.ndarray,
    starts: np.ndarray,
    hidden: int,
    rows: Matrix,
    chosen: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[m, r] for the modules that begin at values[starts[m]]."""
    width, together = rows.width, max(1, 16 // hidden) * 6
    units = Matrix(values, rows.columns, np.empty(len(starts) * hidden, np.int64), width, True, 0)
    for unit in range(len(units.starts)):
        units.starts[unit] = starts[unit // hidden] + unit % hidden * width
    numbers, panel = np.arange(len(units.starts)), new_panel(rows)
    products = aligned(together * hidden * LANES)
    for first in range(0, len(chosen), LANES):
        lanes = min(LANES, len(chosen) - first)
        fill_panel(panel, rows, chosen[first : first + lanes])
        for top in range(0, len(starts), together):
            multiply(
                panel, lanes, units, numbers[top * hidden : (top + together) * hidden], products
            )
            for module in range(top, min(top + together, len(starts))):
                sums = products[(module - top) * hidden * LANES :]
                rest = values[starts[module] + hidden * width :]
                _second_layer(sums, rest, hidden, out[module, first : first + lanes])


@inlined
def _second_layer(sums: np.ndarray, rest: np.ndarray, hidden: int, out: np.ndarray) -> None:
    for lane in range(0, len(out), WIDTH):
        score = splat(rest[2 * hidden], WIDTH)
        for unit in range(hidden):
            active = tanh(load(sums, unit * LANES + lane, WIDTH) + rest[unit])
            score = fma(active, rest[hidden + unit], score)
        store(sums, lane, score)
    for lane in range(len(out)):
        out[lane] = sums[lane]
