"""Ordered target statistics (as in CatBoost) of columns with many levels, and of combinations.

A level's statistic is the shrunken mean of its rows' first pseudo-residuals, so it suits any loss
and any offset. A training row must not see its own target: the rows are put at random into
ordered stages, and each gets the statistics of the earlier stages alone. New rows get them all.

The statistic of a single row would give its target away, so such a cell counts as one of no rows.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned
from anyboost.features.statistics.combinations import (
    PRIOR_ROWS,
    Combination,
    best_combinations,
    number_cells,
    sum_cells,
)
from anyboost.features.statistics.lookups import MOST_KEYS, Lookups, key_count, look_up
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require, within

_FEW_LEVELS = 10  # up to here, categorical splits need no help
MANY_LEVELS = 128  # beyond here they overfit, and the statistics replace the column
_STAGES = 24
_MOST_TARGETS = 4


@dataclass(frozen=True)
class TargetStatistics(Features):
    """Each lookup gives a statistic for each target, and then a count."""

    levels: Array  # of the user's columns
    lookups: Lookups

    kind = "lookup"

    @property
    def width(self) -> int:
        return self.lookups.values.shape[1]

    @property
    def origins(self) -> Array:
        return np.repeat(self.lookups.sources, self.width, axis=0)

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        parallel.run_long(look_up(table.matrix, self.levels, self.lookups, out), 4 * out.size)

    def bind_row(self, row: Table, out: Array) -> Callable[[], None]:
        return look_up(row.matrix, self.levels, self.lookups, out)

    def out_of_fold(self, data: Dataset, gradient: Array, seed: int) -> Array | None:
        amounts, stored = _exact_amounts(data, gradient), self.filled(data.table, data.parallel)
        statistics, counts = stored[:: self.width], stored[self.width - 1 :: self.width]
        chosen = [tuple(self.lookups.columns(at)) for at in range(len(self.lookups.sources))]
        columns = _ordered_statistics(data, amounts, chosen, seed)[1]
        columns[np.repeat(np.diff(self.lookups.starts) == 0, self.width)] = 0
        differ = (
            columns[self.width - 1 :: self.width].astype(np.float32) != counts.astype(np.float32)
        ) & (counts > 0)
        are_same = data.parallel.count(np.count_nonzero(differ.any(axis=0))) < data.total_rows / 10
        return columns if are_same or _were_seen(data, amounts, statistics, counts) else None

    def without(self, unread: Array, levels: Array) -> Self:
        sources = self.lookups.sources
        tables = [
            (keys[:0], values[:0]) if np.isin(columns, unread).any() else (keys, values)
            for (keys, values), columns in zip(self.lookups.tables(), sources, strict=True)
        ]
        return replace(self, levels=levels, lookups=Lookups.join(sources, tables))

    def with_stand_ins(self, stand_ins: Sequence[StandIn]) -> Self:
        tables = self.lookups.tables()
        for lookup, (column, code, level) in itertools.product(range(len(tables)), stand_ins):
            if column in (columns := self.lookups.columns(lookup)):
                keys, values = tables[lookup]
                step = key_count(self.levels, columns[columns.index(column) + 1 :])
                codes = keys // step % (self.levels[column] + 1)
                keys = np.append(keys[codes != code], keys[codes == level] + (code - level) * step)
                values = np.vstack([values[codes != code], values[codes == level]])
                tables[lookup] = np.sort(keys), values[np.argsort(keys)]
        return replace(self, lookups=Lookups.join(self.lookups.sources, tables))

    def describe(self, part: int, schema: Schema) -> Column:
        lookup, target = divmod(part, self.width)
        name = (
            "count" if target == self.width - 1 else "statistic" + f"_{target}" * (self.width > 2)
        )
        return Column(f"{name}({', '.join(schema.names[c] for c in self.lookups.columns(lookup))})")

    def by_level(self, part: int) -> Array | None:
        lookups, (lookup, target) = self.lookups, divmod(part, self.width)
        if len(lookups.columns(lookup)) > 1:
            return None
        low, high = lookups.starts[lookup : lookup + 2]
        rows = np.full(self.levels[lookups.sources[lookup, 0]] + 1, low + lookup)
        rows[lookups.keys[low:high]] = np.arange(low, high) + lookup + 1
        return lookups.values[rows, target]

    def pack(self) -> dict[str, Array]:
        return self.lookups._asdict()

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        sources, starts, keys, values = lookups = Lookups(**arrays)
        require(all(part.dtype == np.int64 for part in (sources, starts, keys)), "lookups")
        require(keys.ndim == 1 and values.ndim == 2 and values.dtype == float, "lookups")
        require(sources.ndim == 2 and sources.size, "lookups")
        require(starts.shape == (len(sources) + 1,) and starts[0] == 0, "lookups")
        require((np.diff(starts) >= 0).all() and starts[-1] == len(keys), "lookups")
        require(len(values) == len(keys) + len(sources) and np.isfinite(values).all(), "lookups")
        read = np.concatenate([sources[:, 0], sources[sources != -1]])
        require(values.size and within(read, 0, len(levels)) and levels[read].all(), "lookups")
        require(sources.shape[1] < MOST_KEYS.bit_length(), "lookups")
        for columns in map(lookups.columns, range(len(sources))):
            require(key_count(levels, columns) <= MOST_KEYS, "lookups")
        return cls(levels, lookups)

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        lookups = self.lookups

        @functools.cache
        def rows_of(lookup: int) -> str:
            first, *others = lookups.columns(lookup)
            keys, own = source(first), lookups.keys[slice(*lookups.starts[lookup : lookup + 2])]
            for other in others:
                shifted = graph.add("Mul", keys, self.levels[other] + 1)
                keys = graph.add("Add", shifted, source(other))
            return graph.look_up(keys, own, np.arange(1, len(own) + 1), 0)

        def column(part: int) -> str:
            lookup, target = divmod(part, self.width)
            low, high = lookups.starts[lookup : lookup + 2] + lookup
            return graph.add("Gather", lookups.values[low : high + 1, target], rows_of(lookup))

        return column


def learn_target_statistics(
    data: Dataset, gradient: Array, seed: int, pairs: int
) -> Learned | None:
    """`pairs` is the most combinations of each length to try; see `best_combinations`."""
    levels = data.table.levels
    chosen: list[Combination] = [(c,) for c in np.flatnonzero(levels > _FEW_LEVELS + 1).tolist()]
    if not chosen:
        return None
    amounts = _exact_amounts(data, gradient)
    chosen += best_combinations(data, amounts, pairs, seed)
    lookups, columns = _ordered_statistics(data, amounts, chosen, seed)
    replaces = tuple(np.flatnonzero(levels > MANY_LEVELS + 1).tolist())
    return Learned(TargetStatistics(levels, lookups), columns, replaces)


def _were_seen(data: Dataset, amounts: Array, statistics: Array, counts: Array) -> bool:
    """Return whether most rows are among those behind their `statistics`, shaped (lookups, rows).

    A cell's mean does not overshoot the rows that it came from. For other rows it does, by its own
    variance, which is that of a row over the cell's count. Small cells show this best.
    """
    residuals, weights = amounts[0], amounts[-1]
    inverses = np.divide(1, counts, out=np.zeros(counts.shape), where=counts > 0)
    means = statistics * (1 + PRIOR_ROWS * inverses)
    overshoot = data.parallel.sum(inverses * means * (means * weights - residuals)).sum()
    variances = data.parallel.sum(residuals * (residuals / weights - means)) / data.total_weight
    expected = (variances * data.parallel.sum(inverses**2 * weights)).sum()
    doubt = np.sqrt(variances.max() * data.parallel.sum(weights * (inverses * means).sum(0) ** 2))
    # Where cells are too large to tell, a row's own target hardly shows in its statistic.
    return bool(overshoot <= expected / 2 and expected > 5 * doubt)


def _ordered_statistics(
    data: Dataset, amounts: Array, chosen: list[Combination], seed: int
) -> tuple[Lookups, Array]:
    """Return the lookups for new rows, and the training rows' own columns: (columns, rows)."""
    # Early stages are small, so that few rows have little to go on.
    stages = (np.sqrt(uniforms(data.split_keys, derive(seed, "stages"))) * _STAGES).astype(np.int64)
    width = len(amounts)
    columns = np.empty((len(chosen), width, len(data)))
    shares = np.ones((1, len(data))) if data.copies is None else data.copies.shares[None]
    tables = []
    for out, combination in zip(columns, chosen, strict=True):
        keys, places = number_cells(data, combination)
        earlier, whole = _sums_by_stage(data, amounts, stages, places, len(keys))
        out[:-1], out[-1] = earlier[:-1] / (earlier[-1] + PRIOR_ROWS), whole[-1, places]
        is_shared = sum_cells(data, shares, places, len(keys))[0] > 1.5
        values = np.vstack([whole[:-1] / (whole[-1] + PRIOR_ROWS), whole[-1]]).T
        tables.append((keys[is_shared], values[is_shared]))
    longest = max(map(len, chosen))
    sources = np.array([one + (-1,) * (longest - len(one)) for one in chosen])
    return Lookups.join(sources, tables), columns.reshape(len(chosen) * width, len(data))


def _sums_by_stage(
    data: Dataset, amounts: Array, stages: Array, places: Array, cells: int
) -> tuple[Array, Array]:
    """Return the sums of each row's cell in the stages before its own, and each cell's total."""
    earlier, whole = np.empty_like(amounts), np.empty((len(amounts), cells))
    bins = stages * cells + places
    for amount, own in enumerate(amounts):  # one at a time, as stages times cells can be many
        sums = data.parallel.allreduce_sum(np.bincount(bins, own, _STAGES * cells).astype(float))
        through = sums.reshape(_STAGES, cells)
        for before, stage in itertools.pairwise(through):  # far quicker than `cumsum` down columns
            stage += before
        earlier[amount], whole[amount] = np.where(stages > 0, sums[bins - cells], 0), through[-1]
    return earlier, whole


def _exact_amounts(data: Dataset, gradient: Array) -> Array:
    """Return weighted pseudo-residuals, then the weights, on a grid that makes sums exact."""
    sizes = data.parallel.sum(np.abs(gradient)) / data.total_rows
    outputs = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_TARGETS])
    scaled = -gradient[outputs] / np.where(sizes > 0, sizes, 1)[outputs, None]
    amounts = np.vstack([scaled, data.row_weights])
    if data.copies is not None:  # or a level's count would tell that its rows were oversampled
        amounts /= data.copies.counts
    grid = 2.0 ** (50 - data.total_rows.bit_length())
    return np.round(amounts * grid) / grid
