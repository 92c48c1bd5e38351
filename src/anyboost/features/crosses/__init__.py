"""Crosses of numeric columns: sums, products and ratios, which trees can follow only in steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder
from anyboost.features.numeric_sample import finite
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require, require_array, within

SUM, PRODUCT, RATIO = range(3)
WIDTH = 3  # the most columns in a cross
_LARGEST_SIZE = 1000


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
        saved = cls(**arrays)
        operations, sources, weights = saved.operations, saved.sources, saved.weights
        require_array(operations, np.int64, (None,), "crosses")
        for array, dtype in (sources, np.int64), (weights, float), (saved.sizes, float):
            require_array(array, dtype, (len(operations), WIDTH), "crosses")
        require(len(operations) and within(operations, 0, 3), "crosses")
        require(within(sources, -1, len(levels)) and (sources[:, :2] >= 0).all(), "crosses")
        require(not levels[sources[sources >= 0]].any(), "crosses")
        require((sources[operations != SUM, 2] < 0).all(), "crosses")
        require(within(saved.sizes, 0, _LARGEST_SIZE) and saved.sizes.any(axis=1).all(), "crosses")
        return saved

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
