"""Ordered target statistics (as in CatBoost) of columns with many levels, and of combinations.

A level's statistic is the shrunken mean of its rows' first pseudo-residuals, so it suits any loss
and any offset. A training row must not see its own target: the rows are put at random into
ordered stages, and each gets the statistics of the earlier stages alone. New rows get them all.

The statistic of a single row would give its target away, so such a cell counts as one of no rows.
Throughout, `amounts` has a row of weighted pseudo-residuals for each target, then one of weights.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.binning.reading import bisect
from anyboost.data.schema import Column, Schema
from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.jit.signatures import Strided
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array, ratio, starts_of
from anyboost.utils.checks import checked, require

_FEW_LEVELS = 10  # up to here, categorical splits need no help
MANY_LEVELS = 128  # beyond here they overfit, and the statistics replace the column
_STAGES = 24
_SUMS_AT_ONCE = 1 << 17  # of stages times cells
_MOST_TARGETS = 4
_PRIOR_ROWS = 4.0  # a cell's mean is shrunk as if it had so many more rows of zero
_MOST_KEYS = 2**62

_FEW_CELLS = 200  # trees find smaller combinations by themselves
_MOST_CELLS = 500_000
_CANDIDATES = 8  # the columns that explain most by themselves
_LONGEST, _MOST_EXTENDED = 6, 3
_SIGNIFICANT = 2.0  # standard errors
# The share of the variance from which a combination is worth extending, and an extension worth
# keeping. It is reached where several columns together name a thing that has several rows.
_PROMISING, _STRONG = 0.01, 0.03

Combination = tuple[int, ...]


class Lookups(NamedTuple):
    """Lookup s turns the codes of the columns `sources[s]`, padded with -1, into a row of `values`.

    A missing value's code is the column's `levels`. The key starts at zero, and each column makes
    it `key * (its levels + 1) + its code`. The lookup's ascending keys lie from `starts[s]` to
    `starts[s + 1]`. The key at place p has row p + s + 1 of `values`, and every other key has row
    `starts[s] + s`.
    """

    sources: Array
    starts: Array
    keys: Array
    values: Array

    def columns(self, lookup: int) -> list[int]:
        return [column for column in self.sources[lookup].tolist() if column >= 0]

    @classmethod
    def join(cls, sources: Array, tables: Sequence[tuple[Array, Array]]) -> Self:
        """Return lookups with these ascending keys and values. Other keys get zeros."""
        keys, values = zip(*tables, strict=True)
        padded = np.vstack([np.pad(rows, ((1, 0), (0, 0))) for rows in values])
        return cls(sources, starts_of(list(map(len, keys))), np.concatenate(keys), padded)

    def table(self, lookup: int) -> tuple[Array, Array]:
        """Return a lookup's keys, and its values: the row for every other key, and then theirs."""
        low, high = self.starts[lookup : lookup + 2]
        return self.keys[low:high], self.values[low + lookup : high + lookup + 1]

    def tables(self) -> list[tuple[Array, Array]]:
        """Return each lookup's keys and their values."""
        return [(keys, values[1:]) for keys, values in map(self.table, range(len(self.sources)))]


def _key_count(levels: Array, columns: Iterable[int]) -> int:
    """Return how many keys a lookup of these columns could meet."""
    return math.prod(int(levels[column]) + 1 for column in columns)


@inline
def _code(value: float, levels: int) -> int:
    return int(value) if value == value else levels


@kernel
def look_up(task: Task, matrix: Array, levels: Array, lookups: Lookups, out: Array) -> None:
    """From `matrix` (rows, user's columns) and its `levels`, fill `out` (derived columns, rows)."""
    start, stop = span(task, len(matrix))
    width = lookups.values.shape[1]
    for lookup in range(len(lookups.sources)):
        low, high = lookups.starts[lookup], lookups.starts[lookup + 1]
        for row in range(start, stop):
            key = 0
            for turn in range(lookups.sources.shape[1]):
                column = lookups.sources[lookup, turn]
                if column >= 0:
                    key = key * (levels[column] + 1) + _code(matrix[row, column], levels[column])
            place = low + key  # right at once wherever no smaller key is absent
            if place >= high or lookups.keys[place] != key:
                place = bisect(lookups.keys, low, high, key)
            found = lookup + (place + 1 if place < high and lookups.keys[place] == key else low)
            for part in range(width):
                out[lookup * width + part, row] = lookups.values[found, part]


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
        parallel.run_long(
            look_up(table.matrix.view(Strided), self.levels, self.lookups, out), 4 * out.size
        )

    def bind_row(self, row: Table, out: Array) -> Callable[[], None]:
        return look_up(row.matrix.view(Strided), self.levels, self.lookups, out)

    def out_of_fold(self, data: Dataset, gradient: Array, seed: int) -> Array | None:
        amounts, stored = _exact_amounts(data, gradient), self.filled(data.table, data.parallel)
        statistics, counts = stored[:: self.width], stored[self.width - 1 :: self.width]
        chosen = [tuple(self.lookups.columns(at)) for at in range(len(self.lookups.sources))]
        columns = _ordered_statistics(data, amounts, chosen, seed)[1]
        columns[np.repeat(np.diff(self.lookups.starts) == 0, self.width)] = 0
        own_counts = columns[self.width - 1 :: self.width]
        differ = (own_counts != counts.astype(np.float32)) & (counts > 0)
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
                step = _key_count(self.levels, columns[columns.index(column) + 1 :])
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
        lookup, target = divmod(part, self.width)
        (column, *others), (keys, values) = self.lookups.columns(lookup), self.lookups.table(lookup)
        if others:
            return None
        by_code = np.full(self.levels[column] + 1, values[0, target])
        by_code[keys] = values[1:, target]
        return by_code

    def pack(self) -> dict[str, Array]:
        return self.lookups._asdict()

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        sources = checked(arrays, "sources", np.int64, (None, None), -1, len(levels))
        starts = checked(arrays, "starts", np.int64, (len(sources) + 1,))
        keys = checked(arrays, "keys", np.int64, (None,))
        values = checked(arrays, "values", float, (len(keys) + len(sources), None))
        require(values.size and sources.size, "lookups")
        require(sources.shape[1] < _MOST_KEYS.bit_length(), "lookups")
        require(starts[0] == 0 and starts[-1] == len(keys) and min(np.diff(starts)) >= 0, "lookups")
        require((sources[:, 0] >= 0).all() and levels[sources[sources >= 0]].all(), "lookups")
        lookups = Lookups(sources, starts, keys, values)
        for columns in map(lookups.columns, range(len(sources))):
            require(_key_count(levels, columns) <= _MOST_KEYS, "lookups")
        return cls(levels, lookups)

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        lookups = self.lookups

        @functools.cache
        def rows_of(lookup: int) -> str:
            first, *others = lookups.columns(lookup)
            keys, own = source(first), lookups.table(lookup)[0]
            for other in others:
                shifted = graph.add("Mul", keys, self.levels[other] + 1)
                keys = graph.add("Add", shifted, source(other))
            return graph.look_up(keys, own, np.arange(1, len(own) + 1), 0)

        def column(part: int) -> str:
            lookup, target = divmod(part, self.width)
            return graph.add("Gather", lookups.table(lookup)[1][:, target], rows_of(lookup))

        return column


def learn_target_statistics(
    data: Dataset, gradient: Array, seed: int, pairs: int, replaces_all: bool = False
) -> Learned | None:
    """`pairs` is the most combinations of each length to try; see `_best_combinations`.

    With `replaces_all`, every column of more than two levels gives way to its statistics.
    """
    levels, (few, many) = data.table.levels, (2, 2) if replaces_all else (_FEW_LEVELS, MANY_LEVELS)
    chosen: list[Combination] = [(c,) for c in np.flatnonzero(levels > few + 1).tolist()]
    if not chosen:
        return None
    amounts = _exact_amounts(data, gradient)
    chosen += _best_combinations(data, amounts, pairs, seed)
    lookups, columns = _ordered_statistics(data, amounts, chosen, seed)
    replaces = tuple(np.flatnonzero(levels > many + 1).tolist())
    return Learned(TargetStatistics(levels, lookups), columns, replaces)


def _were_seen(data: Dataset, amounts: Array, statistics: Array, counts: Array) -> bool:
    """Return whether most rows are among those behind their `statistics`, shaped (lookups, rows).

    A cell's mean does not overshoot the rows that it came from. For other rows it does, by its own
    variance, which is that of a row over the cell's count. Small cells show this best.
    """
    residuals, weights = amounts[0], amounts[-1]
    inverses = ratio(1, counts)
    means = statistics * (1 + _PRIOR_ROWS * inverses)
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
    stages = (np.sqrt(uniforms(data.split_keys, derive(seed, "stages"))) * _STAGES).astype(np.uint8)
    width = len(amounts)
    columns = np.empty((len(chosen), width, len(data)), np.float32)
    shares = None if data.copies is None else data.copies.shares
    tables = []
    for out, combination in zip(columns, chosen, strict=True):
        keys, places = _number_cells(data, combination)
        whole = _fill_by_stage(data, amounts, stages, places, len(keys), out[:-1])
        # A count is of rows. Their weights, as those of classes, could give a row's target away.
        counts = data.parallel.allreduce_sum(1.0 * np.bincount(places, shares, len(keys)))
        out[-1], is_shared = counts[places], counts > 1.5
        values = np.vstack([whole[:-1] / (whole[-1] + _PRIOR_ROWS), counts]).T
        tables.append((keys[is_shared], values[is_shared]))
    longest = max(map(len, chosen))
    sources = np.array([one + (-1,) * (longest - len(one)) for one in chosen])
    return Lookups.join(sources, tables), columns.reshape(len(chosen) * width, len(data))


def _fill_by_stage(
    data: Dataset, amounts: Array, stages: Array, places: Array, cells: int, out: Array
) -> Array:
    """Put in `out` each row's statistics from the stages before its own. Return the cells' sums."""
    totals, step = np.zeros((len(amounts), cells)), max(1, _SUMS_AT_ONCE // max(1, cells))
    for first in range(0, _STAGES, step):
        count = min(step, _STAGES - first)
        rows = np.flatnonzero((stages >= first) & (stages < first + count))
        slots = (stages[rows] - np.int64(first)) * cells + places[rows]
        sums = _sum_cells(data, amounts.take(rows, axis=1), slots, count * cells)
        for stage in np.split(sums, count, axis=1):  # whose sums become those of the stages before
            stage[...], totals = totals, totals + stage
        earlier = sums.take(slots, axis=1)
        out[:, rows] = earlier[:-1] / (earlier[-1] + _PRIOR_ROWS)
    return totals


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


def _number_cells(data: Dataset, columns: Combination) -> tuple[Array, Array]:
    """Return the keys that occur (see `Lookups`) and each row's place in them, unless too many."""
    levels, parallel = data.table.levels, data.parallel
    keys, space = np.zeros(len(data), np.int64), _key_count(levels, columns)
    for column in columns:
        codes = np.fmin(data.table.column(column), levels[column]).astype(np.int64)
        keys = keys * (levels[column] + 1) + codes
    if space <= min(max(1 << 16, data.total_rows), _MOST_CELLS):
        occurs = parallel.allreduce_sum(np.bincount(keys, minlength=space)) > 0
        return np.flatnonzero(occurs), (occurs.cumsum() - 1)[keys]
    own, places = np.unique(keys, return_inverse=True)
    if parallel.count(len(own) > _MOST_CELLS):
        return keys[:0], keys[:0]
    if parallel.sharded:
        present = np.unique(np.concatenate(parallel.allgather(own)))
        own, places = present, np.searchsorted(present, own)[places]
    return (own, places) if len(own) <= _MOST_CELLS else (keys[:0], keys[:0])


def _sum_cells(data: Dataset, amounts: Array, places: Array, size: int) -> Array:
    sums = np.array([np.bincount(places, own, size) for own in amounts], float)
    return data.parallel.allreduce_sum(sums)


def _best_combinations(data: Dataset, amounts: Array, count: int, seed: int) -> list[Combination]:
    """Return up to `count` pairs, and a few of each greater length, which add a column at a time.

    They are those whose cells differ most, beyond chance and beyond each column's own effect.
    """
    columns = np.flatnonzero(data.table.levels > 2).tolist()
    if not count or len(columns) < 2:
        return []
    # Taking out the effects of columns with many levels evens the cells out by itself. The same
    # amounts with random signs (a wild bootstrap) show by how much.
    signs = np.where(uniforms(data.split_keys, derive(seed, "signs")) < 0.5, -1.0, 1.0)
    left, explained = _without_main_effects(
        data, np.vstack([amounts[:-1], amounts[:-1] * signs, amounts[-1:]]), columns
    )
    variances = data.parallel.sum(left[:-1] ** 2).reshape(2, -1).sum(axis=1) / data.total_rows
    candidates = sorted(sorted(columns, key=explained.__getitem__)[-_CANDIDATES:])
    # The share that each must pass: a longer one has to explain more than what it extends.
    bars: dict[Combination, float] = dict.fromkeys(itertools.combinations(candidates, 2), 0.0)
    chosen: list[Combination] = []
    for _ in range(2, _LONGEST + 1 if variances.all() else 0):
        shares = {trial: _share_explained(data, left, variances, trial) for trial in bars}
        # Columns that name the same things, such as a code and its title, give equal shares.
        passed = {round(shares[trial], 9): trial for trial in bars if shares[trial] > bars[trial]}
        best = [passed[share] for share in sorted(passed, reverse=True)[:count]]
        chosen, count, bars = chosen + best, min(count, _MOST_EXTENDED), {}
        for shorter, column in itertools.product(best[:count], candidates):
            if column not in shorter and shares[shorter] >= _PROMISING:
                bars.setdefault(tuple(sorted((*shorter, column))), max(shares[shorter], _STRONG))
    return chosen


def _without_main_effects(
    data: Dataset, amounts: Array, columns: list[int]
) -> tuple[Array, dict[int, float]]:
    """Return the amounts that are left, and how much each column explained beyond the control."""
    grid = 2.0 ** (48 - data.total_rows.bit_length())
    left, explained = amounts.copy(), dict.fromkeys(columns, 0.0)
    numbered = {column: _number_cells(data, (column,)) for column in columns}
    for column in columns * 2:
        keys, places = numbered[column]
        sums = _sum_cells(data, left, places, len(keys))
        means = sums[:-1] / (sums[-1] + _PRIOR_ROWS)
        real, control = (means * sums[:-1]).reshape(2, -1).sum(axis=1)
        explained[column] += real - control
        left[:-1] -= np.rint(means.take(places, axis=1) * left[-1] * grid) / grid
    return left, explained


def _share_explained(data: Dataset, left: Array, variances: Array, columns: Combination) -> float:
    """Return the share of the variance that the cells explain beyond the control and chance.

    `left` has the real amounts, then the control's, then the weights; `variances` is (2,).
    """
    if _key_count(data.table.levels, columns) > _MOST_KEYS:
        return 0.0
    keys, places = _number_cells(data, columns)
    if len(keys) <= _FEW_CELLS:
        return 0.0
    sums = _sum_cells(data, left, places, len(keys))
    shrunk = sums[-1] + _PRIOR_ROWS
    real, control = (sums[:-1] ** 2 / shrunk).reshape(2, -1).sum(axis=1) / variances
    chance = _SIGNIFICANT * 2 * np.sqrt(((np.maximum(sums[-1] - 1, 0) / shrunk) ** 2).sum())
    return (real - control) / data.total_rows if real - control > chance else 0.0
