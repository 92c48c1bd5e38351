"""Extremely randomised trees (Geurts et al. 2006) as a base learner: each term is a whole forest.

A node draws one cut for each column, and takes the best. The trees grow until their leaves are so
small that histograms would cost far more than the rows do. So a node reads its rows themselves,
with the columns of a row side by side in vectors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyboost.data.binning import Bins, bin_table
from anyboost.data.binning.edges import bin_rows
from anyboost.data.binning.reading import bisect
from anyboost.data.table import Dataset, Table
from anyboost.jit import intrinsics
from anyboost.jit.intrinsics import SINGLES, broadcast_single, load_vector, store_vector
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.all_rows import AllRows
from anyboost.learners.base import BaseLearner, Fitter, Targets
from anyboost.learners.knots import LARGEST
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.random import derive, scramble, uniforms
from anyboost.tree.forest import Forest
from anyboost.tree.grow.state import SPLIT
from anyboost.utils.arrays import Array, aligned, ratio, starts_of
from anyboost.utils.rounding import to_leading_bits

_TREES_AT_ONCE = 8  # which share an order of the levels, and a side for missing values
_DEEPEST = 30
_PRIOR_ROWS = 4.0  # a level's mean is shrunk as if it had so many more rows of zero
_BEYOND = 1.2  # the place of a missing value that is set apart from the others, which end at one
_KEPT_BITS = 12  # of a leaf's value or a gain; more would only make the file larger
_LOW, _HIGH, _CUT, _GRADIENT, _HESSIAN, _ROWS, _GAIN = range(7)


@dataclass(frozen=True)
class RandomTreesLearner(BaseLearner):
    min_samples_leaf: int
    max_bins: int
    leaf_bound: float  # on the size of a leaf's value
    trees: int  # a multiple of `_TREES_AT_ONCE`
    default_rate, most_rounds = 1.0, 1
    is_random = True

    def start(self, data: Dataset, targets: Targets) -> "RandomTreesFitter":
        return RandomTreesFitter(data, targets, self)


class _Problem(NamedTuple):
    """What some trees are grown on. A bin's *place* is where it lies along its column's line."""

    bins: Bins
    places: Array  # (bins + 1,); the last is for the padding
    cells: Array  # (rows, columns padded to whole vectors): the place of each row's bin
    amounts: Array  # (trees, rows, 2): the gradient and the Hessian that choose the splits
    least_rows: int
    seed: int


class _Grown(NamedTuple):
    """Each array has a row for every tree."""

    splits: Array  # (most leaves,) of `Split`, whose `threshold` is a cut among the places
    counts: Array  # (): of its splits
    leaf_of_row: Array  # (rows,)
    order: Array  # (2, rows): the rows, with those of each leaf together; and scratch
    waiting: Array  # (`_DEEPEST`, 4): the leaves yet to try, each with its rows' ends and its depth
    lanes: Array  # (7, padded columns): what a node has found out about each column


class RandomTreesFitter(Fitter[TreeTerm]):
    def __init__(self, data: Dataset, targets: Targets, settings: RandomTreesLearner) -> None:
        self._parallel, self._targets, self._settings = data.parallel, targets, settings
        self._rows = rows = AllRows(data)
        self._bins = bins = bin_rows(data, settings.max_bins).bins
        table = Table(np.ascontiguousarray(rows.columns.T), bins.levels)
        binned = bin_table(table, bins, data.parallel, by_rows=False).dense
        assert binned is not None
        columns = len(bins.levels)
        self._cells = np.full((len(rows), -(-columns // SINGLES) * SINGLES), bins.starts[-1])
        self._cells[:, :columns] = binned.columns.T + bins.starts[:-1]
        self._places = _places_of_numbers(bins)

    def fit(self, seed: int) -> TreeTerm:
        gradient, hessian = self._rows.derivatives(self._targets)
        batches = range(self._settings.trees // _TREES_AT_ONCE)
        grown = [self._grow(gradient, hessian, derive(seed, batch)) for batch in batches]
        forest = Forest.join([part for part, _ in grown])
        leaves = np.vstack([leaf_of_row for _, leaf_of_row in grown])
        self._leaves = leaves[:, self._rows.own] + forest.leaf_starts[:-1, None]
        return TreeTerm(forest)

    def add_latest(self, term: TreeTerm, scores: Array) -> None:
        for leaves in self._leaves:
            scores += term.forest.values.take(leaves, axis=0).T

    def _grow(self, gradient: Array, hessian: Array, seed: int) -> tuple[Forest, Array]:
        """Return `_TREES_AT_ONCE` trees, and each row's leaf in each."""
        settings, trees, rows = self._settings, _TREES_AT_ONCE, len(self._rows)
        amounts, gain_unit = _projections(gradient, hessian, seed)
        places, least = self._draw_places(amounts[0], seed), settings.min_samples_leaf
        problem = _Problem(self._bins, places, places.take(self._cells), amounts, least, seed)
        grown = _Grown(
            np.zeros((trees, rows // least), SPLIT), np.zeros(trees, np.int64),
            np.empty((trees, rows), np.int64), np.empty((trees, 2, rows), np.uint32),
            np.empty((trees, _DEEPEST, 4), np.int64),
            aligned((trees, 7, self._cells.shape[1]), np.float32),
        )  # fmt: skip
        self._parallel.run(_grow(problem, grown), trees)

        splits = grown.splits.ravel().compress((np.c_[: rows // least] < grown.counts).T.ravel())
        splits["gain"] = to_leading_bits(splits["gain"] * gain_unit / settings.trees, _KEPT_BITS)
        levels = self._bins.levels[splits["column"]]
        table_starts = starts_of(np.where(levels > 0, levels // 8 + 1, 0))
        splits["table"] = np.where(levels > 0, table_starts[:-1], -1)
        tables, starts = np.zeros(table_starts[-1], np.uint8), starts_of(grown.counts)
        _cut_bins(self._bins, places, splits, tables)()

        leaves = (grown.leaf_of_row + (starts[:-1] + np.arange(trees))[:, None]).ravel()
        tops, bottoms = (
            np.column_stack([np.bincount(leaves, np.tile(output, trees)) for output in amount])
            for amount in (gradient, hessian)
        )
        values = ratio(-tops, bottoms).clip(-settings.leaf_bound, settings.leaf_bound)
        values = to_leading_bits(values / settings.trees, _KEPT_BITS)
        sizes, outputs = np.bincount(leaves), np.zeros(trees, np.int64)
        forest = Forest(splits, starts, tables, values, sizes, outputs, self._bins.levels)
        return forest, grown.leaf_of_row

    def _draw_places(self, amounts: Array, seed: int) -> Array:
        """Put gaps with the least values or beyond all, and order levels by half their rows."""
        _, starts, levels = self._bins
        places, columns = self._places.copy(), np.arange(len(levels), dtype=np.uint32)
        is_low = uniforms(columns, derive(seed, "gaps")) < 0.5
        places[starts[1:] - 1] = np.where(is_low, 0, _BEYOND)
        is_drawn = uniforms(np.arange(len(amounts), dtype=np.uint32), derive(seed, "half")) < 0.5
        cells = self._cells[:, np.flatnonzero(levels)][is_drawn]
        gradient, hessian = (
            np.bincount(cells.ravel(), amount.repeat(cells.shape[1]), starts[-1])
            for amount in amounts[is_drawn].T
        )
        owners = columns.repeat(np.diff(starts))
        order = np.lexsort((gradient / (hessian + _PRIOR_ROWS), owners))
        is_level = levels[owners] > 0
        places[order[is_level]] = (np.arange(len(order)) - starts[owners])[is_level]
        return places


def _projections(gradient: Array, hessian: Array, seed: int) -> tuple[Array, float]:
    """Return each tree's `amounts`, from a random mixture of the outputs, and a gain's unit."""
    keys = np.arange(len(gradient) * _TREES_AT_ONCE, dtype=np.uint32)
    mixtures = 2 * uniforms(keys, derive(seed, "direction")).reshape(len(gradient), -1, 1) - 1
    mixtures /= np.sqrt((mixtures * mixtures).sum(axis=0))
    peaks, means = np.abs(gradient).max(axis=1), hessian.mean(axis=1)
    scaled = ratio(gradient, peaks[:, None]), ratio(hessian, means[:, None])
    amounts = np.zeros((2, _TREES_AT_ONCE, gradient.shape[1]))
    for weights, slopes, curvatures in zip(mixtures, *scaled, strict=True):
        amounts[0] += weights * slopes
        amounts[1] += weights * weights * curvatures
    unit = float(ratio(peaks * peaks, 2 * means).mean())
    return amounts.transpose(1, 2, 0).astype(np.float32, order="C"), unit


def _places_of_numbers(bins: Bins) -> Array:
    """Place each bin halfway between its rank and its value, as shares of their ranges."""
    places = np.zeros(len(bins.edges) + 1, np.float32)
    for column in np.flatnonzero(bins.levels == 0).tolist():
        first, missing = bins.starts[column], bins.starts[column + 1] - 1
        edges = bins.edges[first : missing - 1].clip(-LARGEST, LARGEST)
        shares = np.arange(len(edges) + 1) / max(len(edges), 1)
        if len(edges) and edges[0] < edges[-1]:
            middles = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
            shares = (shares + (middles - edges[0]) / (edges[-1] - edges[0])) / 2
        places[first:missing] = shares
    return places


@kernel
def _cut_bins(task: Task, bins: Bins, places: Array, splits: Array, tables: Array) -> None:
    """Turn each split's cut among the places into a threshold, or into a bitset in `tables`."""
    for split in splits:
        first, missing = bins.starts[split.column], bins.starts[split.column + 1] - 1
        cut, split.threshold, split.level = split.threshold, 0.0, -1
        split.missing_left = places[missing] <= cut
        if split.table >= 0:
            for code in range(missing + 1 - first):
                tables[split.table + (code >> 3)] |= (places[first + code] > cut) << (code & 7)
        else:
            split.threshold = bins.edges[bisect(places, first, missing, cut + 1e-12) - 1]


@kernel
def _grow(task: Task, problem: _Problem, out: _Grown) -> None:
    """Grow each tree depth first, going on with the left side while the right one waits."""
    for tree in range(*span(task, len(out.splits))):
        order, waiting, lanes = out.order[tree, 0], out.waiting[tree], out.lanes[tree]
        for row in range(len(order)):
            order[row] = row
        leaf, first, stop, depth, count, pending = 0, 0, len(order), 0, 0, 0
        while pending >= 0:
            rows, column, gain = order[first:stop], 0, 0.0
            if len(rows) >= 2 * problem.least_rows and depth < _DEEPEST:
                seed = scramble(scramble(problem.seed + tree) + first * _DEEPEST + depth)
                column, gain = _best_cut(problem, problem.amounts[tree], rows, seed, lanes)
            if gain > 0:
                split, cut = out.splits[tree, count], lanes[_CUT, column]
                split.leaf, split.column, split.gain, split.threshold = leaf, column, gain, cut
                middle = first + _partition(problem.cells[:, column], cut, rows, out.order[tree, 1])
                count, depth, right = count + 1, depth + 1, waiting[pending]
                right[0], right[1], right[2], right[3] = count, middle, stop, depth
                stop, pending = middle, pending + 1
            else:
                for row in rows:
                    out.leaf_of_row[tree, row] = leaf
                pending, right = pending - 1, waiting[pending - 1]
                leaf, first, stop, depth = right[0], right[1], right[2], right[3]
        out.counts[tree] = count


@inline
def _partition(values: Array, cut: float, rows: Array, spare: Array) -> int:
    """Move the rows whose values are at most the cut to the front, in order, and count them."""
    left = right = np.uint64(0)
    for row in rows:
        rows[left] = spare[right] = row
        goes_right = np.uint64(values[row] > cut)
        left, right = left + np.uint64(1) - goes_right, right + goes_right
    for place in range(right):
        rows[left + np.uint64(place)] = spare[place]
    return int(np.int64(left))


@inline
def _best_cut(
    problem: _Problem, amounts: Array, rows: Array, seed: int, lanes: Array
) -> tuple[int, float]:
    """Draw a cut for every column, and return the column whose cut gains most, and its gain."""
    gradient = hessian = np.float32(0)
    for row in rows:
        gradient, hessian = gradient + amounts[row, 0], hessian + amounts[row, 1]
    for block in range(0, problem.cells.shape[1], SINGLES):
        _draw_cuts(problem.cells, block, rows, seed, lanes)
        _sum_left(problem.cells, block, rows, amounts, lanes)
    fewest, most = np.float32(problem.least_rows), np.float32(len(rows) - problem.least_rows)
    tiny, gains = np.float32(1e-3), lanes[_GAIN]
    parent = gradient * gradient / (hessian + tiny) * np.float32(1.0001)  # beyond rounding
    for column in range(len(gains)):
        left, weight, size = lanes[_GRADIENT, column], lanes[_HESSIAN, column], lanes[_ROWS, column]
        right = gradient - left
        gain = left * left / (weight + tiny) + right * right / (abs(hessian - weight) + tiny)
        gains[column] = gain - parent if (size >= fewest) & (size <= most) else np.float32(0)
    best = 0
    for column in range(len(problem.bins.levels)):
        best = column if gains[column] > gains[best] else best
    return best, float(gains[best])


@inline
def _draw_cuts(cells: Array, block: int, rows: Array, seed: int, lanes: Array) -> None:
    """For a vector of columns, draw each one's cut evenly between the rows' extremes."""
    width = cells.shape[1]
    low = high = load_vector(cells, rows[0] * width + block)
    for row in rows:
        values = load_vector(cells, row * width + block)
        low, high = intrinsics.least(low, values), intrinsics.greatest(high, values)
    store_vector(lanes, _LOW * width + block, low)
    store_vector(lanes, _HIGH * width + block, high)
    lows, highs, cuts = lanes[_LOW, block:], lanes[_HIGH, block:], lanes[_CUT, block:]
    for lane in range(SINGLES):
        bits = scramble(np.uint32(seed) + np.uint32(block + lane)) >> np.uint32(8)
        share = np.float32(np.int32(bits)) * np.float32(2.0**-24)
        cuts[lane] = lows[lane] + share * (highs[lane] - lows[lane])


@inline
def _sum_left(cells: Array, block: int, rows: Array, amounts: Array, lanes: Array) -> None:
    """For a vector of columns, sum the amounts and count the rows that are left of each cut."""
    width, one = cells.shape[1], broadcast_single(1)
    cuts = load_vector(lanes, _CUT * width + block)
    gradients = hessians = counts = broadcast_single(0)
    for row in rows:
        values = load_vector(cells, row * width + block)
        gradient, hessian = broadcast_single(amounts[row, 0]), broadcast_single(amounts[row, 1])
        gradients = intrinsics.add_where_at_most(gradients, gradient, values, cuts)
        hessians = intrinsics.add_where_at_most(hessians, hessian, values, cuts)
        counts = intrinsics.add_where_at_most(counts, one, values, cuts)
    store_vector(lanes, _GRADIENT * width + block, gradients)
    store_vector(lanes, _HESSIAN * width + block, hessians)
    store_vector(lanes, _ROWS * width + block, counts)
