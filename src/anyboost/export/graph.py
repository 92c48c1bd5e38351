"""A builder of ONNX graphs, and their inputs, encoded and derived as the model does it."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.schema.offsets import with_offset
from anyboost.data.sources.values import level_text
from anyboost.features.base import TextInGraph
from anyboost.features.dates import Symbol
from anyboost.features.derivation import Derivation
from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(
        'exporting needs the onnx package: in the clone, run pip install ".[onnx]"'
    ) from error

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING

_ML = "ai.onnx.ml"
_OPSETS = {"": 21, _ML: 5}  # 5 is the first whose trees give doubles
_RUNTIME = "com.microsoft"  # ONNX itself can neither hash a string nor split it into characters
_DOMAINS = {
    "LabelEncoder": _ML,
    "TreeEnsemble": _ML,
    "Tokenizer": _RUNTIME,
    "MurmurHash3": _RUNTIME,
}
_MOST_BYTES = 2**31 - 1
_SAFE_STEPS = 1000  # doubles between two thresholds, for rounding to matter to few rows
_NEAR_ORIGIN = 2.0**33  # an origin is rounded by up to half of this
_OTHER_SPACES = "\t\n\r\xa0\u3000"


class Graph:
    """A graph whose own names never clash with the user's."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self.texts: dict[int, TextInGraph] = {}
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        self.model = helper.make_model(
            helper.make_graph([], "anyboost", [], []),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="anyboost",
        )
        self._graph, self._bytes = self.model.graph, 0

    def free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, kind: int, width: int) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        name, kind = self.free_name(name), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def constant(self, value: Any) -> str:
        name = self.free_name(f"constant{len(self._taken)}")
        self._keep(self._graph.initializer, numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        """Add a node; return its name, which its first result shares. Values become constants."""
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        outputs = [self.free_name(f"{operator}{len(self._taken)}") for _ in range(results)]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        domain = _DOMAINS.get(operator)
        if domain == _RUNTIME:
            # ONNX cannot infer this result's type, and the checker of 1.17 crashes without one.
            kind = STRING if operator == "Tokenizer" else TensorProto.UINT32
            self._graph.value_info.append(helper.make_tensor_value_info(outputs[0], kind, None))
            if len(self.model.opset_import) == len(_OPSETS):
                self.model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))
        node = helper.make_node(operator, names, outputs, outputs[0], domain=domain, **attributes)
        self._keep(self._graph.node, node)
        return outputs[0]

    def look_up(self, given: str, keys: Array, values: Array, default: int) -> str:
        """Return the whole number that each value has among the keys, or else the default."""
        tensors: dict[str, Any] = {"keys_tensor": keys, "values_tensor": values}
        return self.add("LabelEncoder", given, default_tensor=np.array([default]), **tensors)

    def smallest(self, values: str, count: int) -> str:
        """Return the places of each row's least values, ascending. A tie goes to the earlier."""
        self.add("TopK", values, [count], results=2, largest=0)
        return self._graph.node[-1].output[1]

    def side_by_side(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def flatten(self, column: str) -> str:
        return self.add("Squeeze", column, [1])

    def column(self, matrix: str, place: int) -> str:
        return self.add("Gather", matrix, [place], axis=1)

    def _keep(self, where: Any, part: Any) -> None:
        self._bytes += part.ByteSize() + 8
        if self._bytes > _MOST_BYTES:
            raise ValueError("the model is over ONNX's limit of 2 GB: fit fewer or smaller trees")
        where.append(part)


class GraphColumns:
    """Each column is shaped (rows, 1), and is added to the graph when it is first asked for."""

    def __init__(self, graph: Graph, schema: Schema, derivation: Derivation) -> None:
        self.graph, self._schema, self._derivation = graph, schema, derivation
        self._source, self._matrix = cache(self._encode), None
        if not schema.named and all(_as_numbers(column) is not None for column in schema.columns):
            first = self._matrix = graph.input(graph.free_name("X"), DOUBLE, len(schema.columns))
        else:
            if "" in schema.names:
                raise ValueError(
                    f"column {schema.names.index('')} has an empty name, which an ONNX input "
                    "cannot have: name it and fit again"
                )
            for column in schema.columns:
                graph.input(column.name, STRING if column.has_levels else DOUBLE, 1)
            first = schema.names[0]
        self._offsets = {
            column.name: graph.input(graph.free_name(f"{column.name}_offset"), DOUBLE, 1)
            for column in schema.columns
            if column.has_offsets
        }
        numbers = [column for column in schema.columns if column.kind == "number"]
        if amounts := [c.name for c in numbers if c.spelling and c.spelling.lenient]:
            warn_only(
                f"the graph does not read units, so give it {listing(amounts)} as plain numbers, "
                "such as 1248 for '1248 CC' and 0.12 for '12%'. To give it the text, fit with "
                "those columns in categorical_features"
            )
        self.row_count = graph.add("Shape", first, end=1)
        for position in schema.text_positions:
            column, empty = schema.columns[position], np.array([""], object)
            if not column.is_unused:
                is_missing = graph.add("Equal", self._source(position), len(column.levels) + 1)
                texts = graph.add("Where", is_missing, empty, column.name)
                graph.texts[position] = TextInGraph(texts, column.is_plainly_folded)
        self._derived = {id(f): cache(f.export(graph, self._source)) for f in derivation.features}

    def __getitem__(self, position: int) -> str:
        """Return a column of the table that the terms read: doubles, or codes with missing last."""
        derivation = self._derivation
        if position < len(derivation.kept):
            return self._source(int(derivation.kept[position]))
        features, part = derivation.locate(position)
        return self._derived[id(features)](part)

    def numbers(self, positions: Array) -> str:
        """Return several numeric columns as one matrix."""
        if self._matrix and self._derivation.is_identity and self._schema.is_plain:
            return self.graph.add("Gather", self._matrix, positions.astype(np.int64), axis=1)
        return self.graph.side_by_side([self[position] for position in positions.tolist()])

    def check_resolution(self, forest: Forest) -> None:
        """Refuse splits that depend on digits which a double does not have."""
        for position, column in enumerate(self._schema.columns[at] for at in self._derivation.kept):
            if not column.origin:
                continue
            cuts = forest.splits["threshold"][forest.splits["column"] == position]
            cuts = np.unique(cuts[np.isfinite(cuts)])
            is_fine = np.diff(cuts) < _SAFE_STEPS * np.spacing(abs(float(column.origin)))
            # A lone cut does not show how close the values were, and near the origin they may be.
            is_lone = column.kind == "number" and len(cuts) == 1 and abs(cuts[0]) < _NEAR_ORIGIN
            if is_fine.any() or is_lone:
                raise ValueError(
                    f"column {column.name!r} is split by digits that an ONNX double cannot hold: "
                    "subtract its least value, and fit again"
                )

    def _encode(self, position: int) -> str:
        column, graph = self._schema.columns[position], self.graph
        values = graph.column(self._matrix, position) if self._matrix else column.name
        if column.has_levels:
            values = self._codes(column, values)
        if column.kind == "ordinal":
            ranks = np.append(np.arange(len(column.levels)), [np.nan, np.nan])
            values = graph.add("Gather", ranks, values)
        elif column.origin:
            values = graph.add("Sub", values, float(column.origin))
        for number in column.missing_numbers:
            values = graph.add("Where", graph.add("Equal", values, number), np.nan, values)
        if column.has_offsets:
            moments, offsets = Symbol(graph, values), Symbol(graph, self._offsets[column.name])
            values = with_offset(moments, offsets, Symbol.floor).name
        return values

    def _codes(self, column: Column, values: str) -> str:
        graph, unseen, missing = self.graph, len(column.levels), len(column.levels) + 1
        if self._matrix:
            numbers = np.array([*(_as_numbers(column) or ()), np.nan])
            keys, is_missing = values, graph.add("IsNaN", values)
            if column.spelling and column.spelling.rounding == "whole":  # an imported model's
                keys = graph.add("Cast", graph.add("Cast", values, to=INT64), to=DOUBLE)
                for word in column.spelling.missing:
                    is_word = graph.add("Equal", values, float(word))
                    is_missing = graph.add("Or", is_missing, is_word)
            plain = graph.look_up(keys, numbers, np.append(np.arange(unseen), missing), unseen)
            return graph.add("Where", is_missing, missing, plain)
        values = _stripped(graph, values) if column.spelling else values
        texts = column.known_texts()
        codes = np.nan_to_num(column.codes_of(texts), nan=missing).astype(np.int64)
        plain = graph.look_up(values, np.array(texts, object), codes, unseen)
        if not column.codes_by_hash:
            return plain
        hashes = graph.add("Cast", graph.add("MurmurHash3", values, positive=1, seed=0), to=INT64)
        known, codes = np.array([*column.codes_by_hash.items()]).T
        hashed = graph.look_up(hashes, known, codes, unseen)
        return graph.add("Where", graph.add("Equal", plain, unseen), hashed, plain)


def _stripped(graph: Graph, texts: str) -> str:
    """Return strings, shaped (rows, 1), without the white space around them.

    ONNX can strip only spaces. So each text is also cut at other white space, and is the one
    piece that is not blank if there is just one.
    """
    add, blank = graph.add, np.array([""], object)
    blanks = add("Expand", blank, add("Shape", texts))

    def without_spaces(strings: str) -> str:
        # A blank string gives no piece, so each gets one to spare.
        spare = add("Unsqueeze", add("Expand", blank, add("Shape", strings)), [2])
        pieces = add("StringSplit", strings, results=2, maxsplit=0)
        return add("Gather", add("Concat", pieces, spare, axis=2), 0, axis=2)

    pieces = texts
    for space in _OTHER_SPACES:
        pieces = add("Flatten", add("StringSplit", pieces, results=2, delimiter=space))
    pieces = without_spaces(add("Concat", pieces, blanks, axis=1))
    is_filled = add("Cast", add("Not", add("Equal", pieces, blank)), to=DOUBLE)
    piece = add("GatherElements", pieces, add("ArgMax", is_filled, axis=1), axis=1)
    is_only = add("Less", add("ReduceSum", is_filled, [1]), 2.0)
    return add("Where", is_only, piece, without_spaces(texts))


def _as_numbers(column: Column) -> list[float] | None:
    """Return the numbers that a column's levels stand for, or None unless all are doubles."""
    if column.is_free_text:
        return None
    try:
        numbers = [float(level) for level in column.levels]
    except ValueError:
        return None
    return numbers if tuple(map(level_text, numbers)) == column.levels else None
