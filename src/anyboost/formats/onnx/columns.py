"""The graph's inputs, encoded and derived as `Schema` and `Derivation` do it."""

import numpy as np

from anyboost.data.derivation import Derivation
from anyboost.data.schema import Column, Schema
from anyboost.data.values import level_text
from anyboost.explain.parts import values_by_code
from anyboost.formats.onnx.graph import DOUBLE, STRING, Graph
from anyboost.runtime.arrays import Array
from anyboost.tree.forest import Forest

_SAFE_STEPS = 1000  # doubles between two thresholds, for rounding to matter to few rows


class Columns:
    """Each column is shaped (rows, 1), and is added to the graph when it is first asked for."""

    def __init__(self, graph: Graph, schema: Schema, derivation: Derivation | None) -> None:
        self._graph, self._schema, self._derivation = graph, schema, derivation
        self._encoded: dict[int, str] = {}
        self._looked_up: dict[int, str] = {}
        self._matrix = None
        if not schema.named and all(_as_numbers(column) is not None for column in schema.columns):
            first = self._matrix = graph.input(graph.free_name("X"), DOUBLE, len(schema.columns))
        else:
            if "" in schema.names:
                raise ValueError(
                    f"column {schema.names.index('')} has an empty name, which an ONNX input "
                    "cannot have: name it and fit again"
                )
            for column in schema.columns:
                graph.input(column.name, STRING if column.kind == "category" else DOUBLE, 1)
            first = schema.names[0]
        self.row_count = graph.add("Shape", first, end=1)

    def __getitem__(self, position: int) -> str:
        """A column of the table that the terms read: doubles, or codes with missing last."""
        derivation = self._derivation
        if derivation is None:
            return self._source(position)
        if position < len(derivation.kept):
            return self._source(int(derivation.kept[position]))
        lookup, part = divmod(position - len(derivation.kept), derivation.lookups.values.shape[1])
        if lookup not in self._looked_up:
            self._looked_up[lookup] = self._look_up(derivation, lookup)
        return self._graph.add("Gather", self._looked_up[lookup], [part], axis=1)

    def numbers(self, positions: Array) -> str:
        """Several numeric columns as one matrix."""
        if self._matrix and self._derivation is None and self._schema.is_plain:
            return self._graph.add("Gather", self._matrix, positions.astype(np.int64), axis=1)
        return self._graph.side_by_side([self[position] for position in positions.tolist()])

    def _source(self, position: int) -> str:
        if position not in self._encoded:
            column, graph = self._schema.columns[position], self._graph
            values = column.name
            if self._matrix:
                values = graph.add("Gather", self._matrix, [position], axis=1)
            if column.kind == "category":
                values = self._codes(column, values)
            elif column.origin:
                values = graph.add("Sub", values, float(column.origin))
            self._encoded[position] = values
        return self._encoded[position]

    def _codes(self, column: Column, values: str) -> str:
        unseen, missing = len(column.levels), len(column.levels) + 1
        codes = np.append(np.arange(unseen), missing)
        if not self._matrix:
            return self._map(values, np.array([*column.levels, ""], object), codes, unseen)
        found = self._map(values, np.array([*(_as_numbers(column) or ()), np.nan]), codes, unseen)
        return self._graph.add("Where", self._graph.add("IsNaN", values), missing, found)

    def _look_up(self, derivation: Derivation, lookup: int) -> str:
        graph, lookups = self._graph, derivation.lookups
        first, *others = lookups.columns(lookup)
        if not others:
            table, rows = values_by_code(derivation, lookup), self._source(first)
        else:
            low, high = lookups.starts[lookup : lookup + 2]
            keys = self._source(first)
            for other in others:
                keys = graph.add("Mul", keys, derivation.source_levels[other] + 1)
                keys = graph.add("Add", keys, self._source(other))
            table = lookups.values[low + lookup : high + lookup + 1]
            rows = self._map(keys, lookups.keys[low:high], np.arange(1, len(table)), 0)
        return graph.add("Gather", table, graph.flatten(rows))

    def _map(self, given: str, keys: Array, values: Array, default: int) -> str:
        return self._graph.add(
            "LabelEncoder",
            given,
            keys_tensor=keys,
            values_tensor=values,
            default_tensor=np.array([default]),
        )


def _as_numbers(column: Column) -> list[float] | None:
    """The numbers that a column's levels stand for; None if any is not exactly a double."""
    try:
        numbers = [float(level) for level in column.levels]
    except ValueError:
        return None
    return numbers if tuple(map(level_text, numbers)) == column.levels else None


def check_resolution(forest: Forest, schema: Schema, derivation: Derivation | None) -> None:
    """Refuse splits that depend on digits which a double does not have."""
    kept = range(len(schema.columns)) if derivation is None else derivation.kept.tolist()
    for position, column in enumerate(schema.columns[source] for source in kept):
        if not column.origin:
            continue
        cuts = forest.splits["threshold"][forest.splits["column"] == position]
        cuts = cuts[np.isfinite(cuts)]
        steps = np.diff(np.unique([0.0, *cuts]))
        is_fine = steps < _SAFE_STEPS * np.spacing(abs(float(column.origin)))
        if len(cuts) and (not len(steps) or is_fine.any()):
            raise ValueError(
                f"column {column.name!r} is split by digits that an ONNX double cannot hold: "
                "subtract its least value, and fit again"
            )
