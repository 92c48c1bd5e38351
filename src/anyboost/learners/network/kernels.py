"""A multilayer perceptron's kernels: the forward pass, backpropagation and Adam.

Activations are shaped (units, `BLOCK` rows), so that the loops run along the rows. Each sum has a
fixed order and no fused multiply-add, so the bits are the same on any CPU.

A network's weights are one flat array. It starts with `CHANNELS` numbers for each slot (see
`Knots`), between which a cell's embedding is interpolated. Then come a scale for each column, and
the layers' matrices, each shaped (inputs, outputs). Every layer's last input is a constant one.
"""

from typing import NamedTuple

import numpy as np

from anyboost.jit.intrinsics import (
    SINGLES,
    TILE_ROWS,
    larger,
    multiply_tile,
    pointer,
    smaller,
    square_root,
)
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.knots import Knots, Located
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import scramble
from anyboost.utils.arrays import Array, aligned, starts_of

CHANNELS = 4
BLOCK = 64  # rows that go through the layers together
_DROPOUT = 0.1
_MEAN_PULL, _SQUARE_PULL = 0.1, 0.05  # of a step's gradient on Adam's two moments
_WARMING_STEPS = 20
_MEMORY = 0.1  # the average of the weights reaches back over about this share of the steps
_MEAN, _SQUARE, _GRADIENT, _BLOCK_GRADIENT = range(4)


class Layout(NamedTuple):
    """Where the parts of a network are among its weights, and among its units."""

    widths: Array  # (layers + 1,), from the embeddings to the outputs, padded to whole vectors
    units: Array  # (layers + 2,): where each of those starts among all the units
    starts: Array  # (layers + 1,): where each matrix starts, and the last one ends
    scales: int  # where the columns' scales start


def lay_out(knots: Knots, hidden: Array, outputs: int) -> Layout:
    columns = len(knots.levels)
    widths = -(-np.r_[columns * CHANNELS + 1, hidden, outputs] // SINGLES) * SINGLES
    scales = (len(knots.values) + 1) * CHANNELS  # the slot after the last is read, and ignored
    first = -(-(scales + columns) // SINGLES) * SINGLES
    return Layout(widths, starts_of(widths), first + starts_of(widths[:-1] * widths[1:]), scales)


def outputs_of(
    layout: Layout, weights: Array, located: Located, outputs: int, parallel: ParallelContext
) -> Array:
    """Return the sum of the outputs of (networks, weights), shaped (outputs, rows)."""
    out = np.zeros((outputs, located.slots.shape[1]))
    scratch = aligned((parallel.threads, 2, layout.units[-1] * BLOCK), weights.dtype)
    rows = np.zeros((parallel.threads, BLOCK), np.uint32)
    job = _predict(layout, weights, located, scratch, rows, out)
    parallel.run_long(job, out.shape[1] * weights.size // 30)
    return out


@kernel
def _predict(
    task: Task, layout: Layout, weights: Array, located: Located, scratch: Array, rows: Array,
    out: Array,
) -> None:  # fmt: skip
    units, slopes, taken = scratch[task.worker, 0], scratch[task.worker, 1], rows[task.worker]
    total = out.shape[1]
    for block in range(*span(task, -(-total // BLOCK))):
        first = block * BLOCK
        for place in range(BLOCK):
            taken[place] = smaller(first + place, total - 1)
        for network in range(len(weights)):
            _embed(layout, weights[network], located, taken, units)
            _forward(layout, weights[network], units, slopes, 0.0, 0, smaller(BLOCK, total - first))
            for output in range(len(out)):
                values = units[(layout.units[-2] + output) * BLOCK :]
                for place in range(smaller(BLOCK, total - first)):
                    out[output, first + place] += values[place]


@inline
def _multiply(
    out: Array,
    left: Array,
    steps: tuple[int, int],
    right: Array,
    shape: tuple[int, int, int],
    stop: int,
) -> None:
    """Multiply flat matrices of (rows, depth) and (depth, width), up to the column `stop`.

    The left one has these `steps` as its strides.
    """
    rows, depth, width = shape
    for column in range(0, stop, SINGLES):
        for row in range(0, rows, TILE_ROWS):
            target, first = pointer(out, row * width + column), pointer(left, row * steps[0])
            multiply_tile(target, first, steps[0], steps[1], pointer(right, column), width, depth)


@inline
def _embed(layout: Layout, weights: Array, located: Located, rows: Array, units: Array) -> None:
    """Fill in the first layer's inputs for a block of `rows`."""
    kind, table = weights.dtype.type, pointer(weights, 0)
    for column in range(len(located.slots)):
        slots, positions = located.slots[column], located.positions[column]
        scale, out = weights[layout.scales + column], pointer(units, column * CHANNELS * BLOCK)
        for place in range(BLOCK):
            at, share = np.int64(slots[rows[place]]) * CHANNELS, kind(positions[rows[place]])
            for channel in range(CHANNELS):
                low, high = table[at + channel], table[at + CHANNELS + channel]
                out[channel * BLOCK + place] = scale * (low + share * (high - low))


@inline
def _forward(
    layout: Layout,
    weights: Array,
    units: Array,
    slopes: Array,
    dropout: float,
    seed: int,
    rows: int,
) -> None:
    """Pass the first embedded `rows` through the layers. `slopes` gets the derivatives."""
    kind, layers = weights.dtype.type, len(layout.starts) - 1
    half, one, kept = kind(0.5), kind(1), kind(1 / (1 - dropout))
    least_draw = np.uint32(dropout * 2.0**32)
    for layer in range(layers):
        inputs, outputs = layout.widths[layer], layout.widths[layer + 1]
        first, after = layout.units[layer] * BLOCK, layout.units[layer + 1] * BLOCK
        units[after - BLOCK : after] = one
        matrix, shape = weights[layout.starts[layer] :], (outputs, inputs, np.int64(BLOCK))
        _multiply(units[after:], matrix, (np.int64(1), outputs), units[first:], shape, rows)
        values, derivatives = units[after : after + outputs * BLOCK], slopes[after:]
        for at in range(len(values) if layer + 1 < layers else 0):
            # A smooth rectifier like GELU, which needs only a square root.
            value = values[at]
            inverse = one / square_root(one + value * value)
            draw = scramble(np.uint32(np.uint32(seed) + np.uint32(after + at)))
            factor, gate = kept if draw >= least_draw else kind(0), half + half * value * inverse
            values[at] = factor * value * gate
            derivatives[at] = factor * (gate + half * value * inverse * inverse * inverse)


class Lesson(NamedTuple):
    """A round's work. An output x of a row costs `gradient * x + hessian * x² / 2`."""

    located: Located
    gradient: Array  # (outputs, rows)
    hessian: Array  # likewise
    orders: Array  # (networks, blocks * `BLOCK`): the rows to visit
    blocks_in_step: int
    steps_done: int
    seed: int


class Pupils(NamedTuple):
    """The networks in training."""

    weights: Array  # (networks, weights)
    averages: Array  # likewise: moving averages, which are the networks that predict
    moments: Array  # (networks, 4, weights): Adam's two, a step's gradient, and a block's
    scratch: Array  # (networks, 4, units * `BLOCK`)
    rates: Array  # (weights,): each one's learning rate
    decays: Array  # (weights,): what each one is multiplied by in a step


@kernel
def train(task: Task, layout: Layout, lesson: Lesson, pupils: Pupils) -> None:
    """Take each network through its order of rows."""
    for network in range(*span(task, len(pupils.weights))):
        weights, moments = pupils.weights[network], pupils.moments[network]
        scratch, order = pupils.scratch[network], lesson.orders[network]
        total, own = moments[_GRADIENT], moments[_BLOCK_GRADIENT]
        for block in range(len(order) // BLOCK):
            rows, (step, part) = order[block * BLOCK :], divmod(block, lesson.blocks_in_step)
            seed = scramble(scramble(lesson.seed + network) + block)
            _embed(layout, weights, lesson.located, rows, scratch[0])
            _forward(layout, weights, scratch[0], scratch[1], _DROPOUT, seed, np.int64(BLOCK))
            _backward(layout, lesson, weights, rows, scratch, own if part else total)
            for at in range(len(total) if part else 0):
                total[at] += own[at]
            if part + 1 == lesson.blocks_in_step:
                _adam(pupils, network, lesson.steps_done + step + 1)


@inline
def _backward(
    layout: Layout, lesson: Lesson, weights: Array, rows: Array, scratch: Array, out: Array
) -> None:
    """Put in `out` the gradient of a block's cost."""
    units, slopes, errors, turned = scratch[0], scratch[1], scratch[2], scratch[3]
    block, one = np.int64(BLOCK), np.int64(1)
    for output in range(len(lesson.gradient)):
        gradient, hessian = lesson.gradient[output], lesson.hessian[output]
        first = (layout.units[-2] + output) * BLOCK
        for place in range(BLOCK):
            row = rows[place]
            errors[first + place] = gradient[row] + hessian[row] * units[first + place]
    for layer in range(len(layout.starts) - 2, -1, -1):
        inputs, outputs = layout.widths[layer], layout.widths[layer + 1]
        first, after = layout.units[layer] * BLOCK, layout.units[layer + 1] * BLOCK
        matrix, matrix_gradient = weights[layout.starts[layer] :], out[layout.starts[layer] :]
        below, above, derivatives = errors[first:after], errors[after:], slopes[first:after]
        _transpose(above, outputs, turned)
        shape = inputs, block, outputs
        _multiply(matrix_gradient, units[first:], (block, one), turned, shape, outputs)
        _multiply(below, matrix, (outputs, one), above, (inputs, outputs, block), block)
        for at in range(len(below) if layer else 0):
            below[at] *= derivatives[at]
        below[-BLOCK:] = 0
    out[: layout.starts[0]] = 0
    for column in range(len(lesson.located.slots)):
        _embedding_gradient(layout, lesson.located, column, weights, rows, errors, out)


@inline
def _transpose(errors: Array, width: int, out: Array) -> None:
    """Turn flat (width, `BLOCK`) into (`BLOCK`, width)."""
    for first in range(0, width, TILE_ROWS):
        source, target = pointer(errors, first * BLOCK), pointer(out, first)
        for place in range(BLOCK):
            for unit in range(TILE_ROWS):
                target[place * width + unit] = source[unit * BLOCK + place]


@inline
def _embedding_gradient(
    layout: Layout, located: Located, column: int, weights: Array, rows: Array, errors: Array,
    out: Array,
) -> None:  # fmt: skip
    slots, positions = located.slots[column], located.positions[column]
    table, sums, own = pointer(weights, 0), pointer(out, 0), errors[column * CHANNELS * BLOCK :]
    scale, total = weights[layout.scales + column], np.float32(0)
    for place in range(BLOCK):
        at, share = np.int64(slots[rows[place]]) * CHANNELS, np.float32(positions[rows[place]])
        product = np.float32(0)
        for channel in range(CHANNELS):
            error, low, high = own[channel * BLOCK + place], at + channel, at + CHANNELS + channel
            product += error * (table[low] + share * (table[high] - table[low]))
            sums[low] += error * scale * (np.float32(1) - share)
            sums[high] += error * scale * share
        total += product
    out[layout.scales + column] = total


@inline
def _adam(pupils: Pupils, network: int, step: int) -> None:
    weights, averages, moments = pupils.weights[network], pupils.averages[network], pupils.moments
    means, squares = moments[network, _MEAN], moments[network, _SQUARE]
    gradient, rates, decays = moments[network, _GRADIENT], pupils.rates, pupils.decays
    # The moments are plain means at first, which need no correction for their start at zero.
    mean_pull = np.float32(larger(_MEAN_PULL, 1 / step))
    square_pull = np.float32(larger(_SQUARE_PULL, 1 / step))
    warmth = np.float32(smaller(1.0, step / _WARMING_STEPS))
    average_pull = np.float32(1 / (1 + _MEMORY * step))
    tiny = np.float32(1e-15)  # keeps the moments from becoming subnormal, which is slow
    for at in range(len(weights)):
        slope = gradient[at]
        means[at] = mean = means[at] + mean_pull * (slope + tiny - means[at])
        squares[at] = square = squares[at] + square_pull * (slope * slope + tiny - squares[at])
        weights[at] = weights[at] * decays[at] - warmth * rates[at] * mean / square_root(square)
        averages[at] += average_pull * (weights[at] - averages[at])
