"""The kernels that fit tables to residuals, smoothly but for the jumps that the rows insist on.

A table is fitted at one *scale* after another. At the first, each axis is a straight line over its
ranges. Each further scale doubles the pieces of that line, until every range has a knot. Bands that
are not ranges always have their own. Each knot takes a ridge step, whose penalty is greater at
finer scales, and smaller where its residual is beyond chance or its scale has served before.
"""

from typing import NamedTuple, Self

import numpy as np

from anyboost.jit.intrinsics import larger, pointer, smaller, square_root
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.glass_box.term import Layout
from anyboost.utils.arrays import Array

_FINER = 0.62  # multiplies the rate from each scale to the next
_MEMORY = 0.5  # how much a scale's earlier steps raise its rate
TINY = 1e-300


class Room(NamedTuple):
    """Scratch for one task."""

    knots: Array  # (2, most bands): for each axis, the knot at or below each band
    shares: Array  # likewise, a band's position from that knot to the next
    lines: Array  # (7, most cells and a margin)

    @classmethod
    def for_shapes(cls, shapes: Array, tasks: int) -> Self:
        """Return scratch for tables of these `Layout.shapes`, with the tasks on a first axis."""
        sizes = shapes[..., 1]
        bands, cells = int(sizes.max()), int((sizes + 1).prod(axis=1).max())
        knots = np.zeros((tasks, 2, bands), np.uint32)
        return cls(knots, np.zeros(knots.shape), np.zeros((tasks, 7, cells)))


class State(NamedTuple):
    """What a fit knows of its tables. Each array but the first three has a row for each output."""

    shapes: Array  # of the layout
    starts: Array  # likewise
    signs: Array  # (tables, 2): each axis's monotone constraint
    totals: Array  # (cells,): the tables so far, which the constraints apply to
    travelled: Array  # (tables, scales): the lengths of the steps so far, in units of noise
    curvatures: Array  # (1 + scales, cells + margin): each cell's Hessian, and then each knot's

    @classmethod
    def of(cls, layout: Layout, signs: Array, outputs: int) -> Self:
        """Return the state before any round. `signs` has an entry for each column."""
        by_axis = [[0, *(signs[bands.column] for bands in table)][-2:] for table in layout.tables]
        scales, cells = int(layout.shapes[..., 0].max()).bit_length() + 1, int(layout.starts[-1])
        return cls(
            layout.shapes,
            layout.starts,
            np.array(by_axis, np.int64),
            np.zeros((outputs, cells)),
            np.zeros((outputs, len(layout.tables), scales)),
            np.zeros((outputs, 1 + scales, cells)),
        )


@kernel
def backfit(
    task: Task,
    state: State,
    cells: Array,
    rates: Array,
    size: float,
    residuals: Array,
    hessian: Array,
    rooms: Room,
    out: Array,
) -> None:
    """Add to `out`, (outputs, cells), a step of each table, and take it off the `residuals`.

    Those are weighted, and shaped (outputs, rows) like the `hessian`. `rates`, (tables,), ease
    the penalties, and `size` is the share of each step that is taken.
    """
    room = Room(rooms.knots[task.number], rooms.shares[task.number], rooms.lines[task.number])
    for output in range(*span(task, len(residuals))):
        left, weights, curvatures = residuals[output], hessian[output], state.curvatures[output]
        noise, change, pending = noise_of(left, weights)[0], room.lines[0], cells[0]
        change[: state.starts[1]] = 0.0
        for visit in range(2 * len(cells)):  # there and back, so that no table always comes first
            table = smaller(visit, 2 * len(cells) - 1 - visit)
            own, shape = slice(state.starts[table], state.starts[table + 1]), state.shapes[table]
            sums, totals = room.lines[1, : own.stop - own.start], state.totals[output, own]
            if visit == table:
                _sum_curvatures(cells[table], weights, shape, room, curvatures, own)
            sums[:] = 0.0
            _subtract_and_sum(pending, change, weights, left, cells[table], sums)
            pending, travelled = cells[table], state.travelled[output, table]
            signs, masses = state.signs[table], curvatures[0, own]
            if signs[0] or signs[1]:
                _allow_for_order(shape, signs, totals, masses, sums, room)
            _step(shape, sums, curvatures, own, rates[table], size, noise, travelled, room)
            if signs[0] or signs[1]:
                _keep_in_order(shape, signs, totals, masses, room)
            _add(change, totals)
            _add(change, out[output, own])
        for row in range(len(left)):
            left[row] -= weights[row] * change[pending[row]]


@inline
def noise_of(residuals: Array, hessian: Array) -> tuple[float, float]:
    """Return the residuals' variance for each unit of Hessian, and the mean Hessian."""
    squares = weight = TINY
    for row in range(len(residuals)):
        squares, weight = squares + residuals[row] * residuals[row], weight + hessian[row]
    return squares / weight + TINY, weight / larger(1, len(residuals))


@inline
def _add(source: Array, target: Array) -> None:
    for cell in range(len(target)):
        target[cell] += source[cell]


@inline
def _subtract_and_sum(
    pending: Array, change: Array, hessian: Array, residuals: Array, cells: Array, out: Array
) -> None:
    """Take the last table's change off the residuals, in the pass that sums them for the next."""
    for row in range(len(residuals)):
        residual = residuals[row] - hessian[row] * change[pending[row]]
        residuals[row] = residual
        out[cells[row]] += residual


@inline
def place_knots(shape: Array, scale: int, room: Room) -> tuple[int, int]:
    """Set the room's knots and shares for a scale, and return how many knots each axis has."""
    return _place(shape[0], scale, room, 0), _place(shape[1], scale, room, 1)


@inline
def _place(axis_shape: Array, scale: int, room: Room, axis: int) -> int:
    ranges, size, knots, shares = axis_shape[0], axis_shape[1], room.knots[axis], room.shares[axis]
    count = smaller(ranges, (1 << scale) + 1)
    spread, stride = ranges - 1 if count < ranges else 0, (count - 1) / larger(1, ranges - 1)
    for band in range(spread):
        knots[band] = int(band * stride)
        shares[band] = band * stride - knots[band]
    for band in range(spread, size):
        knots[band], shares[band] = band - ranges + count, 0.0
    return size - ranges + count


@inline
def to_knots(values: Array, shape: Array, rows: int, columns: int, room: Room, out: Array) -> None:
    """Share each cell's value among the knots around it. `out` needs room for one more."""
    width, between = shape[1, 1], room.lines[2]
    between[: (rows + 1) * width], out[: rows * columns + 1] = 0.0, 0.0
    for band in range(shape[0, 1]):
        start, share, line = (
            room.knots[0, band] * width,
            room.shares[0, band],
            values[band * width :],
        )
        lower, upper = between[start:], between[start + width :]
        for cell in range(width):
            lower[cell] += line[cell] - share * line[cell]
        for cell in range(width if share else 0):
            upper[cell] += share * line[cell]
    knots, shares = room.knots[1], room.shares[1]
    for cell in range(width):  # outermost, so that no sum waits for the one before
        share, target, source = shares[cell], pointer(out, knots[cell]), pointer(between, cell)
        for row in range(rows):
            value = source[row * width]
            target[row * columns] += value - share * value
            target[row * columns + 1] += share * value


@inline
def _to_cells(values: Array, shape: Array, rows: int, columns: int, room: Room, out: Array) -> None:
    """Interpolate between values at the knots."""
    width, between, knots, shares = shape[1, 1], room.lines[2], room.knots[1], room.shares[1]
    for row in range(rows):
        lows, highs = pointer(values, row * columns), pointer(values, row * columns + 1)
        line = between[row * width :]
        for cell in range(width):
            low = lows[knots[cell]]
            line[cell] = low + shares[cell] * (highs[knots[cell]] - low)
    for band in range(shape[0, 1]):
        start, share, line = room.knots[0, band] * width, room.shares[0, band], out[band * width :]
        lower, upper = between[start:], between[start + width :]
        for cell in range(width):
            line[cell] = lower[cell] + share * (upper[cell] - lower[cell])


@inline
def _sum_curvatures(
    cells: Array, hessian: Array, shape: Array, room: Room, out: Array, own: slice
) -> None:
    sums, at_knots = out[0, own], room.lines[3]
    sums[:] = 0.0
    for row in range(len(cells)):
        sums[cells[row]] += hessian[row]
    for scale in range(len(out) - 1):
        rows, columns = place_knots(shape, scale, room)
        to_knots(sums, shape, rows, columns, room, at_knots)
        kept = out[1 + scale, own]
        for knot in range(rows * columns):
            kept[knot] = at_knots[knot]
        if rows * columns == len(sums):
            break


@inline
def _step(
    shape: Array,
    sums: Array,
    curvatures: Array,
    own: slice,
    rate: float,
    size: float,
    noise: float,
    travelled: Array,
    room: Room,
) -> None:
    """Put a table's change in the room's first line, from its cells' sums, which are used up."""
    change, steps, direction, width = room.lines[0], room.lines[3], room.lines[4], shape[1, 1]
    weights, total, mean = curvatures[0, own], TINY, 0.0
    for cell in range(len(sums)):
        total, mean = total + weights[cell], mean + sums[cell]
    for cell in range(len(sums)):  # a constant has no penalty
        change[cell] = mean / total
        sums[cell] -= change[cell] * weights[cell]
    for scale in range(len(travelled)):
        rows, columns = place_knots(shape, scale, room)
        to_knots(sums, shape, rows, columns, room, steps)
        at_knots, squares = curvatures[1 + scale, own][: rows * columns], TINY
        for weight in at_knots:
            squares += (weight / total) * (weight / total)  # one over the number of knots in use
        variance = rate * square_root(square_root(squares)) / total
        known, fall, cost, length = 1 + _MEMORY * travelled[scale] ** 2, 0.0, TINY, 0.0
        for knot in range(len(at_knots)):
            pull, weight = steps[knot], at_knots[knot]
            prior = variance * (known + pull * pull / (weight * noise + TINY))
            shrunk = pull / (1 + prior * weight)
            steps[knot] = step = prior * shrunk
            fall, cost = fall + step * pull, cost + step * shrunk
            length += step * step * weight
        _to_cells(steps, shape, rows, columns, room, direction)
        # Each knot stepped as if its neighbours went with it, so the best multiple is at least one.
        by_column = room.lines[2, :width]
        by_column[:] = 0.0
        for start in range(0, len(sums), width):
            line, line_weights = direction[start:], weights[start:]
            for cell in range(width):
                by_column[cell] += line[cell] * line[cell] * line_weights[cell]
        for amount in by_column:
            cost += amount
        multiple = size * fall / cost
        travelled[scale] += multiple * square_root(length * squares / noise)
        for cell in range(len(sums)):
            change[cell] += multiple * direction[cell]
            sums[cell] -= multiple * direction[cell] * weights[cell]
        if len(at_knots) == len(sums):
            break
        rate *= _FINER


@inline
def _allow_for_order(
    shape: Array, signs: Array, totals: Array, weights: Array, sums: Array, room: Room
) -> None:
    """Keep the sums in the room's last line, and leave only the part that the order lets be fitted.

    Smoothing would otherwise spread what pushes against a constraint to where there is none.
    """
    change, kept = room.lines[0], room.lines[6]
    for cell in range(len(sums)):
        kept[cell], change[cell] = sums[cell], sums[cell] / (weights[cell] + TINY)
    _pool(shape, signs, totals, weights, room)
    for cell in range(len(sums)):
        sums[cell] = change[cell] * weights[cell]


@inline
def _keep_in_order(shape: Array, signs: Array, totals: Array, weights: Array, room: Room) -> None:
    """Make the room's change keep the order, and shorten it if it then goes too far."""
    _pool(shape, signs, totals, weights, room)
    change, sums, fall, cost = room.lines[0], room.lines[6], 0.0, TINY
    for cell in range(len(totals)):
        fall += change[cell] * sums[cell]
        cost += change[cell] * change[cell] * weights[cell]
    for cell in range(len(totals)):
        change[cell] *= smaller(1.0, larger(0.0, fall / cost))


@inline
def _pool(shape: Array, signs: Array, totals: Array, weights: Array, room: Room) -> None:
    """Alter the room's change so that the ranges stay in order, by pooling those that are not."""
    change, means, masses, ends = room.lines[0], room.lines[4], room.lines[5], room.knots[0]
    width = shape[1, 1]
    for axis in range(2):
        along, across = (1, width) if axis else (width, 1)
        for line in range(shape[1 - axis, 1] if signs[axis] else 0):
            pools = 0
            for band in range(shape[axis, 0]):
                cell = line * across + band * along
                mean, mass = totals[cell] + change[cell], weights[cell] + TINY
                while pools and signs[axis] * (means[pools - 1] - mean) > 0:
                    pools -= 1
                    mass += masses[pools]
                    mean += (means[pools] - mean) * (masses[pools] / mass)
                means[pools], masses[pools], ends[pools] = mean, mass, band
                pools += 1
            pool = 0
            for band in range(shape[axis, 0]):
                cell, pool = line * across + band * along, pool + (band > ends[pool])
                change[cell] = means[pool] - totals[cell]
