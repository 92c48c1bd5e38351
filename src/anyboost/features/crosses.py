"""Crosses of numeric columns: sums, products and ratios, which trees can follow only in steps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned
from anyboost.features.numeric_sample import explained, finite, standardised, strongest_columns
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive, uniforms
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require

SUM, PRODUCT, RATIO = range(3)
WIDTH = 3  # the most columns in a cross
_LARGEST_SIZE = 1000

_MOST_CROSSES = 24
_PAIRED_COLUMNS, _REGRESSED_COLUMNS = 14, 40
_NEAR_SHARE, _FEWEST_NEAR = 0.15, 100  # of the rows, in a local regression
_OFFERED_SHARE = 0.6  # of the columns, to each regression
_RIDGE = 0.1


@dataclass(frozen=True)
class Crosses(Features):
    """A cross's terms are its columns times their weights. A result that is not finite is missing.

    A product or a ratio is of the first two terms.
    """

    operations: Array  # (crosses,)
    sources: Array  # (crosses, WIDTH), padded with -1
    weights: Array  # likewise
    sizes: Array  # likewise: how much each term varies, beside the others

    kind, is_joint = "cross", True

    @property
    def origins(self) -> Array:
        return self.sources

    @property
    def shares(self) -> Array:
        return self.sizes

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        values = table.matrix.T[self.sources.T]
        with np.errstate(all="ignore"):
            terms = np.where(self.sources.T[..., None] < 0, 0.0, values * self.weights.T[..., None])
            first, second, third = terms
            results = first + second + third, first * second, first / second
        out[:] = finite(np.choose(self.operations[:, None], results))

    def describe(self, part: int, schema: Schema) -> Column:
        terms = [
            schema.names[source] if weight == 1 else f"{weight:.3g} * {schema.names[source]}"
            for source, weight in self._terms(part)
        ]
        return Column((" + ", " * ", " / ")[self.operations[part]].join(terms))

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        operations = checked(arrays, "operations", np.int64, (None,), 0, 3)
        shape = len(operations), WIDTH
        sources = checked(arrays, "sources", np.int64, shape, -1, len(levels))
        sizes = checked(arrays, "sizes", float, shape, 0, _LARGEST_SIZE)
        require(len(operations) and (sources[:, :2] >= 0).all(), "crosses")
        require(not levels[sources[sources >= 0]].any(), "crosses")
        require((sources[operations != SUM, 2] < 0).all() and sizes.any(axis=1).all(), "crosses")
        return cls(operations, sources, checked(arrays, "weights", float, shape), sizes)

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        def column(part: int) -> str:
            result, *others = (graph.add("Mul", source(at), by) for at, by in self._terms(part))
            for other in others:
                result = graph.add(("Add", "Mul", "Div")[self.operations[part]], result, other)
            return graph.add("Where", graph.add("IsInf", result), np.nan, result)

        return column

    def _terms(self, part: int) -> list[tuple[int, float]]:
        pairs = zip(self.sources[part].tolist(), self.weights[part].tolist(), strict=True)
        return [(source, weight) for source, weight in pairs if source >= 0]


def learn_pairs(
    data: Dataset, gradient: Array, seed: int, columns: Sequence[int]
) -> Learned | None:
    """Find the sums, differences, products and ratios that explain most beyond their columns."""
    sample = strongest_columns(data, gradient, seed, columns, _PAIRED_COLUMNS)
    if len(sample.positions) < 2:
        return None
    left, spreads, crosses = sample.without_main_effects(), sample.moments()[1], []
    for pair in map(list, itertools.combinations(range(len(spreads)), 2)):
        first, second = sample.values[pair]
        with np.errstate(all="ignore"):
            scale = np.nan_to_num(spreads[pair[0]] / spreads[pair[1]])
            trials = {(SUM, by): first + by * second for by in (-1.0, -scale, scale)}
            trials |= {(PRODUCT, 1.0): first * second, (RATIO, 1.0): first / second}
        gains = {key: explained(finite(values), left) for key, values in trials.items()}
        operation, weight = best = max(gains, key=gains.__getitem__)
        crosses.append((gains[best], operation, [*sample.positions[pair], -1], [1.0, weight, 0.0]))
    crosses.sort(key=lambda entry: -entry[0])
    _, operations, sources, weights = map(np.array, zip(*crosses[:_MOST_CROSSES], strict=True))
    return Learned(Crosses(operations, sources, weights, 1.0 * (sources >= 0)))


def learn_directions(
    data: Dataset, gradient: Array, seed: int, columns: Sequence[int]
) -> Learned | None:
    """Find oblique directions: the residuals' slopes around random rows, in a few columns."""
    sample = strongest_columns(data, gradient, seed, columns, _REGRESSED_COLUMNS)
    count = len(sample.positions)
    if count < 2:
        return None
    centres, spreads = sample.moments()
    scores = standardised(sample.values, centres, spreads)
    sources = np.full((_MOST_CROSSES, WIDTH), -1)
    weights, sizes = np.zeros((2, *sources.shape))
    near_rows = max(_FEWEST_NEAR, int(_NEAR_SHARE * scores.shape[1]))
    for cross in range(_MOST_CROSSES):
        row = cross % scores.shape[1]  # the sample is in random order
        distances = ((scores - scores[:, [row]]) ** 2).sum(axis=0)
        near = distances.argsort(kind="stable")[:near_rows]
        draws = uniforms(np.arange(count, dtype=np.uint32), derive(seed, "direction", cross))
        offered = draws.argsort()[: max(WIDTH, int(_OFFERED_SHARE * count))]
        best, slopes = _sparse_slopes(scores[offered][:, near], _contrast(sample.residuals, near))
        chosen = offered[best]
        sources[cross, : len(chosen)] = sample.positions[chosen]
        weights[cross, : len(chosen)] = slopes / spreads[chosen]
        sizes[cross, : len(chosen)] = slopes**2 if (slopes**2).any() else 1.0
    return Learned(Crosses(np.full(_MOST_CROSSES, SUM), sources, np.nan_to_num(weights), sizes))


def _contrast(residuals: Array, rows: Array) -> Array:
    """Return each row's residual, or the difference of the two outputs that vary most."""
    nearby = residuals[:, rows]
    first, *others = nearby[np.argsort(-nearby.var(axis=1), kind="stable")]
    return first - others[0] if others else first


def _sparse_slopes(values: Array, target: Array) -> tuple[list[int], Array]:
    """Fit a ridge regression on up to `WIDTH` of the (columns, rows), by forward selection.

    The normal equations are solved by the sweep operator, whose bits do not depend on the machine.
    """
    centred = np.vstack([values, target])
    centred -= centred.mean(axis=1, keepdims=True)
    table = np.array([(centred * column).mean(axis=1) for column in centred[:-1]])
    table += _RIDGE * np.eye(*table.shape)
    chosen: list[int] = []
    for _ in range(min(WIDTH, len(values))):
        gains = table[:, -1] ** 2 / table.diagonal()
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        pivot_row = table[best] / table[best, best]
        table -= table[:, [best]] * pivot_row
        table[best] = pivot_row
    return chosen, table[chosen, -1]
