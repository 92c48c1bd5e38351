"""`data.ngrams` and `TextModel.scores` as an ONNX graph, which gives the same bits.

The characters of all the rows lie end to end in one vector, beside another of their rows' numbers.
"""

import functools

import numpy as np

from anyboost.data import ngrams
from anyboost.data.ngrams import BUCKETS, HALF, MULTIPLIER, PRIME, SPACE
from anyboost.features.base import ColumnInGraph, GraphBuilder, TextInGraph
from anyboost.features.text.model import UNKNOWN, TextModel
from anyboost.utils.arrays import Array

_RADIX = 1 << 21  # above any code point, so that an int64 holds all that one character folds to
_PADDING = "padding"
_DOUBLE = 11  # ONNX's number for the type


def text_in_graph(graph: GraphBuilder, text: TextInGraph, model: TextModel) -> ColumnInGraph:
    """Return the model's scores and then the length, from strings shaped (rows, 1)."""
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


def _characters(graph: GraphBuilder, text: TextInGraph) -> tuple[str, str]:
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
    codes, rows = _where(graph, add("Not", repeats), codes, rows)
    return codes, rows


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
