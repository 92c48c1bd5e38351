"""Columns derived from free text: a linear model's scores (stacking), and the text's length.

The model predicts the first pseudo-residuals, so it suits any loss and any offset. A training row
must not see its own target, and gets the score of a model that was fitted without it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from anyboost.data import ngrams
from anyboost.data.ngrams import BUCKETS, HALF, MULTIPLIER, PRIME, SPACE, Ngrams
from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.features.base import ColumnInGraph, Features, GraphBuilder, Learned, TextInGraph
from anyboost.features.text.model import UNKNOWN, TextModel, fit_text_model
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.checks import checked, require, within

_MOST_SCORES = 256
_ROW_TERMS = 8192  # a row with more is predicted as a batch
_FIELDS = [field.name for field in fields(TextModel)]

_RADIX = 1 << 21  # above any code point, so that an int64 holds all that one character folds to
_PADDING = "padding"
_DOUBLE = 11  # ONNX's number for the type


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

    def bind_row(self, row: Table, out: Array) -> Callable[[], None]:
        held = Ngrams(np.zeros(2, np.int64), np.empty(_ROW_TERMS, np.int32), np.zeros(1, np.int64))
        parts = np.split(out[:, 0], len(self.models))
        jobs = [model.bind_text(held, part) for model, part in zip(self.models, parts, strict=True)]
        sources = self.sources.tolist()

        def fill() -> None:
            for source, job, part in zip(sources, jobs, parts, strict=True):
                _, terms, lengths = row.texts[source].corpus.ngrams  # of this text alone
                if len(terms) > _ROW_TERMS:
                    return self.fill(row, out, ParallelContext(1))
                held.terms[: len(terms)], held.starts[1] = terms, len(terms)
                job()
                part[-1] = lengths[0]

        return fill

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
            TextModel(*(arrays[f"{number}_{name}"] for name in _FIELDS)).checked(len(outputs))
            for number in range(len(sources))
        )
        return cls(sources, outputs, models)

    def check(self, schema: Schema, outputs: int) -> None:
        require(set(self.sources.tolist()) <= set(schema.text_positions), "text columns")
        require(within(self.outputs, 0, outputs), "text columns")

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        @functools.cache
        def columns_of(number: int) -> ColumnInGraph:
            return _text_in_graph(graph, graph.texts[self.sources[number]], self.models[number])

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


def _text_in_graph(graph: GraphBuilder, text: TextInGraph, model: TextModel) -> ColumnInGraph:
    """Return the model's scores and then the length, from strings shaped (rows, 1).

    This is `data.ngrams` and `TextModel.scores` as an ONNX graph, which gives the same bits. The
    characters of all the rows lie end to end in one vector, beside another of their rows' numbers.
    """
    add, count = graph.add, graph.add("Shape", text.name, end=1)

    def total(rows: str, values: str) -> str:
        zeros = add("Expand", np.zeros(1), count)
        sums = add("ScatterElements", zeros, rows, add("Cast", values, to=_DOUBLE), reduction="add")
        return add("Unsqueeze", sums, [1])

    codes, rows = _characters(graph, text)
    pairs = add("Unique", _buckets(graph, codes, rows))
    buckets, term_rows = add("Mod", pairs, BUCKETS), add("Div", pairs, BUCKETS)
    keys = np.append(model.buckets.astype(np.int64), BUCKETS)  # there must be some key
    known = graph.look_up(buckets, keys, np.arange(len(keys)) + UNKNOWN, 0)
    terms = add("Where", add("Equal", known, 0), add("Div", buckets, HALF), known)
    squares = total(term_rows, add("Gather", model.scales.astype(np.int32) ** 2, terms))
    norms = add("Sqrt", add("Max", squares, 1.0))

    def column(part: int) -> str:
        if part == len(model.units):
            sizes = total(rows, add("Greater", codes, 0))
            return add("Max", add("Sub", sizes, 2.0), 0.0)
        sums = total(term_rows, add("Gather", model.weights[:, part], terms))
        return add("Mul", add("Div", sums, norms), model.units[part])

    return column


@functools.cache
def _foldings(plainly: bool) -> tuple[Array, Array]:
    """Return each character that does not fold to a space, and what it becomes, packed."""
    folded = {chr(code): ngrams.fold_character(code, plainly) for code in range(ngrams.CODE_POINTS)}
    folded = {key: parts for key, parts in folded.items() if parts != " "} | {_PADDING: ""}
    packed = [
        sum(ord(part) * _RADIX**place for place, part in enumerate(parts))
        for parts in folded.values()
    ]
    return np.array(list(folded), object), np.array(packed, np.int64)


def _characters(graph: GraphBuilder, text: TextInGraph) -> list[str]:
    """Return the folded code points, with one space around every word, and their rows."""
    add, space = graph.add, np.array([" "], object)
    spaced = add("StringConcat", add("StringConcat", space, add("Squeeze", text.name, [1])), space)
    options = {"mark": 0, "mincharnum": 1, "pad_value": _PADDING, "separators": [""]}
    characters = add("Tokenizer", spaced, results=1, **options)
    packed = graph.look_up(characters, *_foldings(text.is_plainly_folded), SPACE)
    is_filled = add("Greater", packed, 0)
    rows = add("Gather", add("NonZero", is_filled), 0)
    packed = add("Compress", packed, add("Reshape", is_filled, [-1]))
    places = _RADIX ** np.arange(ngrams.MOST_FOLDED)
    codes = add("Mod", add("Div", add("Unsqueeze", packed, [1]), places), _RADIX)
    rows = add("Expand", add("Unsqueeze", rows, [1]), add("Shape", codes))
    codes, rows = add("Reshape", codes, [-1]), add("Reshape", rows, [-1])
    codes, rows = _where(graph, add("Greater", codes, 0), codes, rows)
    repeats = add("And", add("Equal", codes, SPACE), add("Equal", _shift(graph, codes, -1), SPACE))
    repeats = add("And", repeats, _same_row(graph, rows, -1))
    return _where(graph, add("Not", repeats), codes, rows)


def _buckets(graph: GraphBuilder, codes: str, rows: str) -> str:
    """Return `row * BUCKETS + bucket` for each n-gram."""
    add = graph.add

    def mix(state: str, value: str) -> str:
        mixed = add("Mod", add("Add", add("Mul", state, MULTIPLIER), value), PRIME)
        return add("Mod", add("Mul", mixed, mixed), PRIME)

    def keys(hashes: str, first: int, own_rows: str, is_whole: str) -> str:
        buckets = add("Add", add("Mod", hashes, HALF), first)
        return add("Compress", add("Add", add("Mul", own_rows, BUCKETS), buckets), is_whole)

    # Each run of characters stands at the place of its second.
    threes = mix(mix(_shift(graph, codes, -1), codes), _shift(graph, codes, 1))
    fours, follows = mix(threes, _shift(graph, codes, 2)), _same_row(graph, rows, -1)
    # Each word stands at the space after it.
    is_space = add("Equal", codes, SPACE)
    running = add("CumSum", add("Where", is_space, 0, threes), 0)
    running, space_rows = _where(graph, is_space, running, rows)
    words = add("Mod", add("Sub", running, _shift(graph, running, -1)), PRIME)
    pairs = mix(_shift(graph, words, -1), words)
    kinds = (
        keys(threes, HALF, rows, add("And", follows, _same_row(graph, rows, 1))),
        keys(fours, HALF, rows, add("And", follows, _same_row(graph, rows, 2))),
        keys(words, 0, space_rows, _same_row(graph, space_rows, -1)),
        keys(pairs, 0, space_rows, _same_row(graph, space_rows, -2)),
    )
    return add("Concat", *kinds, axis=0)


def _where(graph: GraphBuilder, mask: str, *vectors: str) -> list[str]:
    return [graph.add("Compress", vector, mask) for vector in vectors]


def _shift(graph: GraphBuilder, vector: str, places: int) -> str:
    """Return each element's neighbour so many places on; -1 beyond the ends."""
    padding = np.full(abs(places), -1)
    if places < 0:
        return graph.add("Slice", graph.add("Concat", padding, vector, axis=0), [0], [places])
    return graph.add("Slice", graph.add("Concat", vector, padding, axis=0), [places], [2**62])


def _same_row(graph: GraphBuilder, rows: str, places: int) -> str:
    return graph.add("Equal", rows, _shift(graph, rows, places))
