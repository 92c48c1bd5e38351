"""From the tables of several bags to one set that people can read.

Neighbouring ranges that hardly differ are merged. Pairs are then *purified* (Lengerich et al.
2020): whatever either column explains alone moves to its main effect. Each main effect is centred
last. Every bag goes through the same steps, and their spread gives the standard errors.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from anyboost.data.binning.bands import NONE, Bands
from anyboost.learners.banded import BandedSystems
from anyboost.learners.glass_box.term import Layout, TableTerm
from anyboost.utils.arrays import Array

_EMPTY = 1e-9  # the weight of a band without rows
_UNSEEN_SHARE = 0.05  # of new rows, that merging expects in cells where training had none
_BITS = 40  # that values keep below the largest, so that their sums are exact


@dataclass
class _Table:
    """Each array has an axis for each of the `axes`, last."""

    axes: list[Bands]
    values: Array  # (bags, outputs, ...)
    rows: Array
    weights: Array
    signs: list[int]

    @property
    def independent(self) -> Array:
        """The weights that the cells would have if the columns were independent."""
        if len(self.axes) == 1:
            return self.weights + _EMPTY
        first, second = (self.weights.sum(axis=axis) + _EMPTY for axis in (1, 0))
        return first[:, None] * second / second.sum()

    def merge(self, axis: int, tolerances: Array, pinned: Array) -> None:
        """Join the ranges that cost under one tolerance each, but keep the `pinned` edges."""
        masses = self.independent * _UNSEEN_SHARE + (0 if any(self.signs) else self.weights)
        masses = masses * (self.weights.sum() / masses.sum())
        bands, at = self.axes[axis], axis - len(self.axes)
        scaled = (self.values.mean(axis=0).T / np.sqrt(tolerances)).T
        lines = (np.moveaxis(own, at, 0)[: bands.ranges] for own in (scaled, masses[None]))
        means, sizes = lines
        is_free = ~np.isin(bands.edges, pinned)
        kept = _kept_edges(
            means, sizes, bands.edges, lambda costs, own, _: (costs < 1) & is_free[own]
        )
        firsts = np.r_[0, kept + 1, bands.ranges : bands.size]
        self.axes[axis] = bands._replace(edges=bands.edges[kept])
        sums, masses, self.rows, self.weights = (
            np.add.reduceat(own, firsts, axis=at)
            for own in (self.values * masses, masses, self.rows, self.weights)
        )
        self.values = sums / masses

    def enforce_order(self) -> None:
        """Remove what is left of any breach of a constraint, without breaching the other."""
        for axis, (bands, sign) in enumerate(zip(self.axes, self.signs, strict=True)):
            if sign:
                ranges = np.moveaxis(self.values, 2 + axis, 0)[: bands.ranges][::sign]
                least_after = np.minimum.accumulate(ranges[::-1])[::-1]
                ranges[:] = (np.maximum.accumulate(ranges) + least_after) / 2

    def clear_empty_bands(self) -> None:
        """Give the average effect to a level, special value or gap that training never had."""
        for axis, bands in enumerate(self.axes):
            is_empty = np.moveaxis(self.rows, axis, 0).reshape(bands.size, -1).sum(axis=1) == 0
            is_empty[: bands.ranges] &= not len(bands.edges)
            np.moveaxis(self.values, 2 + axis, 0)[is_empty] = 0


def tidy(
    layout: Layout,
    bags: Array,
    cells: Array,
    weights: Array,
    signs: Array,
    fixed: Collection[int],
    tolerances: Array,
) -> tuple[TableTerm, Array]:
    """Return one term for the `bags`, (bags, outputs, cells), and the constant that it leaves out.

    The rows have these `cells` and `weights`. The `fixed` columns keep all their edges. A merge may
    add up to an output's tolerance to the rows' weighted sum of squared changes.
    """
    tables = []
    for axes, values, own in zip(layout.tables, layout.split(bags), cells, strict=True):
        shape, size = values.shape[2:], values[0, 0].size
        rows, masses = (np.bincount(own, by, size).reshape(shape) for by in (None, weights))
        tables.append(_Table([*axes], values, rows, masses, [int(signs[b.column]) for b in axes]))
    mains = {table.axes[0].column: table for table in tables if len(table.axes) == 1}
    pairs = tables[len(mains) :]
    # A main effect keeps every edge of its pairs, so that it can take any part of them.
    pinned = dict.fromkeys(mains, NONE)
    for table in [*pairs, *mains.values()]:
        for axis, bands in enumerate(table.axes):
            if bands.column not in fixed:
                table.merge(
                    axis, tolerances, NONE if len(table.axes) == 2 else pinned[bands.column]
                )
                pinned[bands.column] = np.r_[pinned[bands.column], table.axes[axis].edges]

    # On one binary grid, what moves between tables leaves their sum exactly as it was.
    grid = np.ldexp(1.0, np.frexp(np.abs(bags).max(axis=(0, 2)))[1].clip(-900) - _BITS)

    def rounded(values: Array) -> Array:
        step = grid.reshape(-1, *[1] * (values.ndim - 2))
        return np.rint(values / step) * step + 0.0

    for table in tables:  # the mean goes before the bags, which stay only for their spread
        table.values = np.concatenate([table.values.mean(axis=0, keepdims=True), table.values])
        table.enforce_order()
        table.values = rounded(table.values)
    for pair in pairs:
        # Were correlated weights used under a constraint, the main effect could breach it.
        parts = additive_parts(pair.values, pair.independent if any(pair.signs) else pair.weights)
        for axis, (bands, part) in enumerate(zip(pair.axes, map(rounded, parts), strict=True)):
            main = mains[bands.column]
            main.values += part[..., bands.locate(main.axes[0].probes())]
            pair.values -= np.expand_dims(part, 3 - axis)
    constant = np.zeros(bags.shape[1])
    for main in mains.values():
        means = rounded((main.values * main.weights).sum(axis=2) / main.weights.sum())
        main.values, constant = main.values - means[..., None], constant + means[0]
    for table in tables:
        table.clear_empty_bands()
    return _as_term(tables), constant


def _as_term(tables: list[_Table]) -> TableTerm:
    flat = [table.values.reshape(*table.values.shape[:2], -1) for table in tables]
    mean, *bags = np.concatenate(flat, axis=2)
    rows = np.concatenate([table.rows for table in tables], axis=None)
    facts = {"rows": np.tile(rows.astype(float), (len(mean), 1))}
    if len(bags) > 1:  # the jackknife, as each bag left out one fold
        facts["error"] = np.std(bags, axis=0) * np.sqrt(len(bags) - 1)
    return TableTerm(Layout([tuple(table.axes) for table in tables]), mean.copy(), facts)


def fewer_ranges(bands: Bands, effects: Array, rows: Array, most: int) -> Bands:
    """Return at most so many ranges: those that best keep the `effects`, (outputs, bands)."""
    masses = rows[: bands.ranges, None] + _EMPTY

    def is_spare(costs: Array, kept: Array, digits: Array) -> Array:
        excess = len(kept) + 1 - most
        ranks = np.ldexp(costs, -2 * digits).argsort(kind="stable").argsort(kind="stable")
        return ranks < (excess + 2) // 3

    kept = _kept_edges(effects.T[: bands.ranges], masses, bands.edges, is_spare)
    return bands._replace(edges=bands.edges[kept])


def _kept_edges(
    values: Array, masses: Array, edges: Array, is_spare: Callable[..., Array]
) -> Array:
    """Merge ranges, which are on the first axis, by Ward's rule. Rounder edges last longer.

    `is_spare` says which edges may go, from their costs, their numbers and their counts of digits.
    """
    kept, sums = np.arange(len(edges)), values * masses
    digits = np.array([len(f"{edge:.14e}".split("e")[0].strip("-0")) for edge in edges.tolist()])
    while len(kept):
        gaps, joint = np.diff(sums / masses, axis=0), 1 / (1 / masses[1:] + 1 / masses[:-1])
        costs = (gaps * gaps * joint).reshape(len(kept), -1).sum(axis=1)
        if not (may_go := is_spare(costs, kept, digits[kept])).any():
            break
        # Neighbours cannot both go in one pass. Of equals, every other one does.
        costs += 1e-9 * (1 + np.arange(len(kept)) % 2)
        around = np.r_[np.inf, np.where(may_go, np.ldexp(costs, -3 * digits[kept]), np.inf), np.inf]
        stays = (around[1:-1] >= around[:-2]) | (around[1:-1] > around[2:])
        firsts, kept = np.r_[0, np.flatnonzero(stays) + 1], kept[stays]
        sums, masses = np.add.reduceat(sums, firsts), np.add.reduceat(masses, firsts)
    return kept


def additive_parts(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the effects of a pair's two axes, which are last, whose sum is nearest to its values.

    What is left has a weighted mean of zero along every line of the table.
    """
    height, weights = len(weights), weights / weights.sum()
    system, weighted = _normal_equations(weights), values * weights
    sums = np.concatenate([weighted.sum(axis=-1), weighted.sum(axis=-2)], axis=-1)
    solved = np.array([system.solve(one[None])[0] for one in sums.reshape(-1, sums.shape[-1])])
    return solved.reshape(sums.shape)[..., :height], solved.reshape(sums.shape)[..., height:]


def leverages(cells: Array) -> Array:
    """Return each marked cell's leverage when `additive_parts` fits those alone.

    It is one if the marked cells' totals along all the lines determine that cell.
    """
    (inverse,), height = _normal_equations(cells.astype(float)).inverses, len(cells)
    rows, columns = np.indices(cells.shape)
    return (
        inverse[rows, 0] + inverse[height + columns, 0] + 2 * inverse[rows, height + columns - rows]
    )


def _normal_equations(weights: Array) -> BandedSystems:
    size, (rows, columns) = sum(weights.shape), np.indices(weights.shape)
    margins, matrix = np.r_[weights.sum(axis=1), weights.sum(axis=0)], np.zeros((1, size, size))
    matrix[0, :, 0] = margins * (1 + 1e-10) + 1e-30  # either effect could hold a constant
    matrix[0, rows, len(weights) + columns - rows] = weights
    return BandedSystems(matrix, 1e-30)
