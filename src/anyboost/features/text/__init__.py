"""Columns derived from free text: a linear model's scores (stacking), and the text's length.

The model predicts the first pseudo-residuals, so it suits any loss and any offset. A training row
must not see its own target, and gets the score of a model that was fitted without it.
"""

import functools
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned
from anyboost.features.text.graph import text_in_graph
from anyboost.features.text.model import TextModel, fit_text_model
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require, within

_MOST_SCORES = 256
_FIELDS = [field.name for field in fields(TextModel)]


@dataclass(frozen=True)
class TextFeatures(Features):
    """Each source gives a score for each of `outputs`, and then its length."""

    sources: Array  # positions of the user's columns
    outputs: Array
    models: tuple[TextModel, ...]

    kind = "text"

    @property
    def width(self) -> int:
        return len(self.outputs) + 1

    @property
    def origins(self) -> Array:
        return np.repeat(self.sources, self.width)[:, None]

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        for number, model in enumerate(self.models):
            cells = table.texts[self.sources[number]]
            columns = out[number * self.width :][: self.width]
            columns[:-1] = model.scores(cells, parallel)
            columns[-1] = cells.corpus.ngrams.lengths[cells.places]

    def out_of_fold(self, data: Dataset, gradient: Array, seed: int) -> Array | None:
        """Refit if these rows were learned from, which shows in errors that are too small."""
        residuals = _residuals(data, gradient[self.outputs])
        again, columns = _learn(data, self.sources, self.outputs, residuals, seed)
        is_silent = np.array([not model.units.any() for model in self.models])
        columns.reshape(len(self.models), self.width, -1)[is_silent, :-1] = 0
        again = again.without(self.sources[is_silent], data.table.levels)
        if all(map(np.array_equal, self.pack().values(), again.pack().values())):
            return columns
        for source, model in zip(self.sources.tolist(), self.models, strict=True):
            scores = model.scores(data.table.texts[source], data.parallel)
            errors = ((residuals - scores) ** 2).sum(axis=0)
            mean = data.mean(errors)
            doubt = np.sqrt(data.mean((errors - mean) ** 2) / data.total_rows)
            if model.units.any() and mean + 3 * doubt < model.errors.sum():
                return columns
        return None

    def without(self, unread: Array, levels: Array) -> Self:
        pairs = zip(self.sources, self.models, strict=True)
        models = tuple(model.emptied() if source in unread else model for source, model in pairs)
        return replace(self, models=models)

    def describe(self, part: int, schema: Schema) -> Column:
        number, score = divmod(part, self.width)
        name = "length"
        if score < len(self.outputs):
            name = "text_score" + f"_{self.outputs[score]}" * (self.width > 2)
        return Column(f"{name}({schema.names[self.sources[number]]})")

    def pack(self) -> dict[str, Array]:
        arrays = {"sources": self.sources, "outputs": self.outputs}
        for number, model in enumerate(self.models):
            arrays |= {f"{number}_{name}": getattr(model, name) for name in _FIELDS}
        return arrays

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        sources = checked(arrays, "sources", np.int64, (None,))
        outputs = checked(arrays, "outputs", np.int64, (None,))
        require(len(sources) and len(outputs) and within(sources, 0, len(levels)), "text columns")
        models = tuple(
            TextModel(*(arrays[f"{number}_{name}"] for name in _FIELDS)).checked()
            for number in range(len(sources))
        )
        require(all(len(model.units) == len(outputs) for model in models), "text weights")
        return cls(sources, outputs, models)

    def check(self, schema: Schema, outputs: int) -> None:
        require(set(self.sources.tolist()) <= set(schema.text_positions), "text columns")
        require(within(self.outputs, 0, outputs), "text columns")

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        @functools.cache
        def columns_of(number: int) -> ColumnInGraph:
            return text_in_graph(graph, graph.texts[self.sources[number]], self.models[number])

        return lambda part: columns_of(part // self.width)(part % self.width)


def learn_text(data: Dataset, gradient: Array, seed: int) -> Learned:
    sizes = data.parallel.sum(np.abs(gradient))
    outputs = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_SCORES])
    sources = np.array(sorted(data.table.texts))
    return Learned(*_learn(data, sources, outputs, _residuals(data, gradient[outputs]), seed))


def _learn(
    data: Dataset, sources: Array, outputs: Array, residuals: Array, seed: int
) -> tuple[TextFeatures, Array]:
    models, columns = [], []
    for source in sources.tolist():
        cells = data.table.texts[source]
        model, scores = fit_text_model(data, cells, residuals, seed)
        models.append(model)
        columns += [scores, cells.corpus.ngrams.lengths[cells.places]]
    return TextFeatures(sources, outputs, tuple(models)), np.vstack(columns)


def _residuals(data: Dataset, gradient: Array) -> Array:
    """Return unweighted pseudo-residuals, with mean zero and a mean size of one."""
    residuals = -gradient if data.weight is None else -gradient / data.weight
    residuals -= data.mean(residuals)[:, None]
    sizes = data.mean(np.abs(residuals))
    return residuals / np.where(sizes > 0, sizes, 1)[:, None]
