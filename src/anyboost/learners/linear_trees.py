"""Piecewise linear trees: a tree is grown as usual, and then each leaf gets a ridge regression.

Every summand of the regressions is first rounded to a fixed grid, as in `parallel.sums`, so that
the sums do not depend on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from anyboost.data.binning import Bins
from anyboost.data.table import Dataset, Table
from anyboost.jit.extending import (
    INT32,
    INT64,
    AsGiven,
    Emitter,
    Float64,
    Int64,
    cgutils,
    intrinsic,
)
from anyboost.jit.intrinsics import add_vector, pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.banded import BandedSystems
from anyboost.learners.base import Targets
from anyboost.learners.tree_term import (
    REGRESSORS,
    LeafSlopes,
    LinearTreeTerm,
    Regressors,
    TreeTerm,
    add_linear_leaves,
    count_regressors,
    deviation,
)
from anyboost.learners.trees import TreeFitter, TreeLearner
from anyboost.parallel.sums import grids
from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array, aligned, ratio

_REACH = 3  # a line goes on for so many times a column's training range, on each side of it
_RANGES = 1 + 2 * _REACH
# Ridge penalties, as numbers of average rows that lie a quarter of that range from the centre.
_LEAF_PENALTY, _TREE_PENALTY = 10.0, 0.01
_LEAST_OUTER_ROWS = 3
_ROW, _COLUMN = np.indices((REGRESSORS, REGRESSORS))
_SIZE = REGRESSORS + 1  # with the constant
_BLOCK = 128  # rows
_NO_EXTENT = 0.0, 1.0, 1.0  # of the padding among a tree's regressors


@dataclass
class LinearLeafLearner(TreeLearner):
    """Trees with linear models in their leaves."""

    is_exponent: bool = False  # some score is the logarithm of what is predicted
    dates: Sequence[int] = ()  # the user's date columns that the trees read as they are
    extrapolates: bool = True  # or else a line turns level where the training rows end

    def start(self, data: Dataset, targets: Targets) -> "LinearLeafFitter":
        return LinearLeafFitter(data, targets, self)


class LinearLeafFitter(TreeFitter):
    """Gives slopes to the leaves of the trees that it has grown."""

    def __init__(self, data: Dataset, targets: Targets, learner: LinearLeafLearner) -> None:
        super().__init__(data, targets, learner.settings, has_vectors=learner.has_vectors)
        self._extent = cache(partial(_extent, data, self.binned.bins, learner))
        self._lines = _line_columns(data.table, learner.dates)
        outputs, rows = targets.gradient.shape
        self._peaks, self._derivatives = np.ones((outputs, 2)), np.ones((outputs, 2, rows))

    def fit(self, seed: int) -> LinearTreeTerm:
        forest = super().fit(seed).forest
        each = np.split(forest.splits, forest.starts[1:-1])
        columns = np.array([self._choose_columns(splits) for splits in each])
        extents = np.array([[self._extent(at) or _NO_EXTENT for at in row] for row in columns])
        self._regressors = Regressors.of(self.data.table, columns)
        self._scale_derivatives()
        fits = [self._fit_tree(forest, n, columns[n], extents[n]) for n in range(len(forest))]
        centres, slopes, self._shifts = map(np.concatenate, zip(*fits, strict=True))
        self._constants, forest.values = forest.values, forest.values + self._shifts
        return LinearTreeTerm(forest, LeafSlopes(columns, extents[..., :2].copy(), centres, slopes))

    def set_values(self, term: TreeTerm, values: Array) -> None:
        """Take constants that a search found, and scale each leaf's slopes as its constant was."""
        super().set_values(term, values)
        if not isinstance(term, LinearTreeTerm):  # the trees have no slopes yet
            return
        forest, fitted = term.forest, self._constants
        rows, firsts = forest.leaf_rows[:, None], forest.leaf_starts[:-1]
        along = np.add.reduceat(rows * fitted * forest.values, firsts)
        length = np.add.reduceat(rows * fitted * fitted, firsts)
        # A ratio of two constants that are both near zero means little.
        most = 2 * ratio(along, length).clip(0).repeat(np.diff(forest.leaf_starts), axis=0)
        factors = ratio(forest.values * np.sign(fitted), np.abs(fitted)).clip(0, most)
        term.linear.slopes[:] *= factors[:, None]
        forest.values = forest.values + factors * self._shifts

    def add_term(self, term: TreeTerm, data: Dataset, leaf_of_row: Array, scores: Array) -> None:
        assert isinstance(term, LinearTreeTerm)
        columns = term.linear.columns
        read = self._regressors if data is self.data else Regressors.of(data.table, columns)
        job = add_linear_leaves(term.forest.arrays, term.linear, read, leaf_of_row, scores)
        data.parallel.run(job, data.parallel.tasks_for(4 * scores.size))

    def _scale_derivatives(self) -> None:
        """Keep the peaks of each output's gradients and Hessians, and those over their peaks."""
        for kind, values in enumerate((self.targets.gradient, self.targets.hessian)):
            if values is not None:
                self._peaks[:, kind] = np.maximum(self.data.parallel.peaks(values), 1e-300)
                np.multiply(values, 1 / self._peaks[:, [kind]], out=self._derivatives[:, kind])

    def _fit_tree(
        self, forest: Forest, tree: int, columns: Array, extents: Array
    ) -> tuple[Array, Array, Array]:
        """Return a tree's centres and slopes, and what those add to its leaves' constants."""
        data, selected, width = self.data, self.targets.selected, forest.values.shape[1]
        first, stop = forest.starts[tree : tree + 2]
        outputs = slice(tree * width, (tree + 1) * width)
        rows = TreeRows(
            self._regressors._replace(places=self._regressors.places[tree]),
            extents[:, :2].copy(),
            extents[:, 2].copy(),
            self.leaf_of_row[tree],
            np.zeros(0, bool) if selected is None else selected,
            (data.total_rows + 1).bit_length(),
        )
        centres, has_centre = _leaf_centres(data, rows, stop - first + 1)
        matrices, sums = _normal_equations(data, rows, centres, self._derivatives[outputs])
        slopes, shifts = self._solve(
            matrices * self._peaks[outputs, 1, None, None],
            sums * self._peaks[outputs, :1],
            self._allowed(forest.splits[first:stop], columns) & has_centre,
            forest.leaf_rows[first + tree : stop + tree + 1].sum(),
        )
        return centres, (slopes * rows.scales).swapaxes(1, 2).copy(), shifts

    def _choose_columns(self, splits: Array) -> Array:
        """Return the numeric columns whose splits gained most in one tree, padded with -1."""
        used, places = np.unique(self._lines[splits["column"]], return_inverse=True)
        ranked = used[np.argsort(-np.bincount(places, splits["gain"]), kind="stable")]
        numeric = (column for column in ranked if self._extent(column))
        return np.fromiter(chain(numeric, repeat(-1)), np.int64, REGRESSORS)

    def _allowed(self, splits: Array, columns: Array) -> Array:
        """Return which regressors each leaf may have a slope in, as (leaves, `REGRESSORS`).

        They are those on its path, which keeps interaction constraints. Below a split on a monotone
        column there are none, as the lines on its two sides could cross.
        """
        signs, tested = self.settings.monotone, splits["column"]
        is_monotone = np.zeros(len(splits), bool) if signs is None else signs[tested] != 0
        is_regressor = self._lines[tested, None] == columns
        flags = np.packbits(np.column_stack([is_regressor, is_monotone]), axis=1)
        paths = [0]
        for leaf, bits in zip(splits["leaf"].tolist(), flags[:, 0].tolist(), strict=True):
            paths[leaf] |= bits
            paths.append(paths[leaf])
        on_path = np.unpackbits(np.array(paths, np.uint8)[:, None], axis=1) > 0
        return on_path[:, :REGRESSORS] & ~on_path[:, [REGRESSORS]]

    def _solve(
        self, matrices: Array, sums: Array, allowed: Array, rows: int
    ) -> tuple[Array, Array]:
        """Return slopes, (leaves, outputs, `REGRESSORS`), and what they add to the constants.

        A narrow leaf says little about its slopes. So they are shrunk towards those that fit best
        within all the leaves together, which are what lets the outermost leaves extrapolate.
        """
        settings, allowed = self.settings, allowed[:, None]
        # Eliminating the constant leaves the covariances about the Hessian-weighted means.
        firsts = matrices[..., 0, 1:] * allowed
        means = ratio(firsts, matrices[..., 0, :1] + settings.reg_lambda)
        covariances = matrices[..., 1:, 1:] * (allowed[..., None] & allowed[..., None, :])
        covariances -= means[..., None] * firsts[..., None, :]
        descents = means * sums[..., :1] - sums[..., 1:] * allowed
        row = (matrices[..., 0, :1].sum(axis=0) / max(1, rows) + 1e-150) / (4 * _RANGES) ** 2
        shared = _ridge(covariances.sum(axis=0), descents.sum(axis=0), _TREE_PENALTY * row)
        shared = shared * allowed
        descents -= (covariances * shared[..., None, :]).sum(axis=-1)
        slopes = shared + _ridge(covariances, descents, _LEAF_PENALTY * row)
        # Across the training range, a line may move a score no further than a constant may.
        rises = np.abs(slopes).sum(axis=-1, keepdims=True) / _RANGES
        slopes /= np.maximum(1, rises / settings.leaf_bound)
        return slopes, -(slopes * means).sum(axis=-1)


def _ridge(covariances: Array, descents: Array, penalties: Array) -> Array:
    """Solve systems that have outputs on their last leading axis, each with its own penalty."""
    bands = covariances[..., _ROW, np.minimum(_ROW + _COLUMN, REGRESSORS - 1)]
    bands = (bands / penalties[..., None]).reshape(-1, REGRESSORS, REGRESSORS)
    bands[..., 0] += 1
    vectors = (descents / penalties).reshape(-1, REGRESSORS)
    return BandedSystems(bands, 1.0).solve(vectors).reshape(descents.shape)


def _line_columns(table: Table, dates: Sequence[int]) -> Array:
    """Return the column that a split on each column gives a line in: itself, or its date.

    Within a leaf a cycle rises with its date, so it would take a share of the trend and wrap round.
    """
    lines = np.arange(len(table.levels))
    if (origins := table.origins) is not None:
        for date in dates:
            family = np.flatnonzero((origins[:, 0] == date) & (origins[:, 1:] < 0).all(axis=1))
            lines[family] = family[:1]  # the user's columns come before the derived ones
    return lines


def _extent(
    data: Dataset, bins: Bins, learner: LinearLeafLearner, column: int
) -> tuple[float, ...] | None:
    """Return the two bounds where a column's lines turn level, and a scale; None for no lines.

    The scale frees slopes of the column's unit, and is at most one over the distance between the
    bounds. Only bin edges with several rows on each side count, so that no one row sets those.
    """
    edges = bins.edges[bins.starts[column] : bins.starts[column + 1]]
    edges = edges[np.abs(edges) < 1e150]
    if column < 0 or bins.levels[column] or len(edges) < 2:
        return None
    values = data.table.column(column)
    values.sort()
    below = data.parallel.allreduce_sum(values.searchsorted([*edges, np.inf], "right"))
    inner = np.flatnonzero(np.minimum(below, below[-1] - below) >= _LEAST_OUTER_ROWS)
    edges, below = edges[inner], below[inner]
    if len(edges) < 2 or edges[-1] - edges[0] <= 1e-150 or below[0] == below[-1]:
        return None
    low, high = edges[0], edges[-1]
    scale = 1 / (_RANGES * (high - low))
    if not learner.extrapolates:
        return low, high, scale
    if learner.is_exponent:  # a line along a long tail would explode: it ends at Tukey's far fences
        quartiles = below[0] + (below[-1] - below[0]) * np.array([0.25, 0.75])
        low, high = edges[below.searchsorted(quartiles) - [1, 0]]
    return low - _REACH * (high - low), high + _REACH * (high - low), scale


class TreeRows(NamedTuple):
    """One tree's training rows."""

    regressors: Regressors  # with `places` shaped (`REGRESSORS`,)
    bounds: Array  # (`REGRESSORS`, 2)
    scales: Array  # (`REGRESSORS`,): at most one over the distance between the bounds
    leaf_of_row: Array  # (rows,)
    selected: Array  # (rows,): the round's sample; empty for every row
    row_bits: int


@inline
def _rounded(value: float, grid: float) -> float:
    return (value + grid) - grid


@kernel
def _sum_positions(task: Task, rows: TreeRows, out: Array) -> None:
    """Add to `out`, (tasks, leaves, `REGRESSORS`, 2), each value's scaled position and a count."""
    start, stop = span(task, len(rows.leaf_of_row))
    grid, sums = grids(1.0, rows.row_bits)[0], out[task.number]
    leaves, selected = rows.leaf_of_row[start:stop], rows.selected[start:stop]
    for one in range(count_regressors(rows.regressors.places)):
        values = rows.regressors.values[rows.regressors.places[one], start:stop]
        (low, high), scale = rows.bounds[one], rows.scales[one]
        for row in range(len(values)):
            counts = np.float64(values[row] == values[row] and (not len(selected) or selected[row]))
            position = _rounded(deviation(values[row], low, high, low) * scale, grid)
            place = 2 * (np.int64(leaves[row]) * REGRESSORS + one)
            add_vector(sums, place, (position * counts, counts))


@intrinsic
def _add_products(
    emit: Emitter, sums: AsGiven, z: AsGiven, lines: Int64, gradient: Float64, hessian: Float64,
    grid: Float64,
) -> None:  # fmt: skip
    """Add a row's `_rounded` products to the first lines of `sums`. The arrays are pointers."""
    builder, line = emit.builder, ir.VectorType(ir.DoubleType(), _SIZE + 1)
    derivatives = builder.insert_element(emit.broadcast(hessian, len(line)), gradient, INT32(_SIZE))
    values, grids = emit.load(z, line, align=8), emit.broadcast(grid, len(line))
    with cgutils.for_range(builder, lines) as loop:
        factor = emit.broadcast(builder.load(builder.gep(z, [loop.index])), len(line))
        products = builder.fmul(builder.fmul(derivatives, factor), values)
        rounded = builder.fsub(builder.fadd(products, grids), grids)
        out = builder.gep(sums, [builder.mul(loop.index, INT64(len(line)))])
        emit.store(builder.fadd(emit.load(out, line, align=8), rounded), out, align=8)


@kernel
def _sum_products(
    task: Task, rows: TreeRows, centres: Array, derivatives: Array, scratch: Array, out: Array
) -> None:
    """Add the normal equations to `out`, (tasks, leaves, outputs, `_SIZE`, `_SIZE` + 1).

    With z as a one and then the scaled deviations, an entry (i, j) is the sum of Hessian * z[i] *
    z[j], and the last of row i that of gradient * z[i]. `derivatives` is (outputs, 2, rows), of
    sizes up to one. `scratch`, (tasks, `_BLOCK`, `_SIZE` + 1), holds each row's z and another one.
    """
    start, stop = span(task, len(rows.leaf_of_row))
    values, places = rows.regressors
    grid, count, z = grids(1.0, rows.row_bits)[0], count_regressors(places), scratch[task.number]
    for first in range(start, stop, _BLOCK):
        leaves = rows.leaf_of_row[first : smaller(first + _BLOCK, stop)]
        selected = rows.selected[first:]
        for one in range(count):
            cells, scale = values[places[one], first:], rows.scales[one]
            low, high = rows.bounds[one]
            own, means = z[:, one + 1], centres[:, one]
            for row in range(len(leaves)):
                own[row] = deviation(cells[row], low, high, means[leaves[row]]) * scale
        for output in range(len(derivatives)):
            gradients, hessians = derivatives[output, 0, first:], derivatives[output, 1, first:]
            for row in range(len(leaves)):
                if not len(selected) or selected[row]:
                    sums = pointer(out[task.number, leaves[row], output], 0)
                    _add_products(
                        sums, pointer(z[row], 0), count + 1, gradients[row], hessians[row], grid
                    )


def _leaf_centres(data: Dataset, rows: TreeRows, leaves: int) -> tuple[Array, Array]:
    """Return each regressor's mean, (leaves, `REGRESSORS`), and whether the leaf has one.

    A mean of one value would put that row in the model, so the lower bound then stands in.
    """
    parallel = data.parallel
    out = np.zeros((parallel.tasks_for(4 * len(data)), leaves, REGRESSORS, 2))
    parallel.run(_sum_positions(rows, out), len(out))
    sums = parallel.allreduce_sum(out.sum(axis=0))
    has_mean = sums[..., 1] > 1
    positions = has_mean * sums[..., 0] / np.maximum(sums[..., 1], 1)
    return rows.bounds[:, 0] + positions / rows.scales, has_mean


def _normal_equations(
    data: Dataset, rows: TreeRows, centres: Array, derivatives: Array
) -> tuple[Array, Array]:
    """Return the matrices, (leaves, outputs, `_SIZE`, `_SIZE`), and sums of gradient times z."""
    parallel = data.parallel
    tasks = parallel.tasks_for(4 * derivatives.size)
    out = aligned((tasks, len(centres), len(derivatives), _SIZE, _SIZE + 1), float)
    scratch = aligned((tasks, _BLOCK, _SIZE + 1), float)
    scratch[..., [0, _SIZE]] = 1
    parallel.run(_sum_products(rows, centres, derivatives, scratch, out), tasks)
    sums = parallel.allreduce_sum(out.sum(axis=0))
    lower = sums[..., :_SIZE]
    return np.where(np.tri(_SIZE, dtype=bool), lower, lower.swapaxes(2, 3)), sums[..., _SIZE]
