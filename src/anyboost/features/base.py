"""What a kind of derived column must do."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Dataset, Table
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array


class TextInGraph(NamedTuple):
    """A column of free text in an ONNX graph."""

    name: str  # of its strings, which are empty where it is missing
    is_plainly_folded: bool


class GraphBuilder(Protocol):
    """An ONNX graph, whose values are known by their names; see `export.graph`."""

    texts: dict[int, TextInGraph]  # by position

    def add(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> str: ...

    def smallest(self, values: str, count: int) -> str: ...

    def look_up(self, wanted: str, keys: Array, values: Array, default: int) -> str: ...


#: The name in a graph of the column at a position, shaped (rows, 1).
ColumnInGraph = Callable[[int], str]


class Features:
    """A model's derived columns of one kind, which are all numbers. `registry` lists the kinds."""

    kind: ClassVar[str]  # the prefix of its arrays in a model file
    is_joint: ClassVar[bool] = False  # each is of several numeric columns; see `explain.shapley`

    @property
    def origins(self) -> Array:
        """A row for each of its columns: the user's columns behind it, padded with -1."""
        raise NotImplementedError

    @property
    def shares(self) -> Array:
        """Like `origins`: in what proportions they share a column's importance."""
        return 1.0 * (self.origins >= 0)

    def fill(self, table: Table, out: Array, parallel: ParallelContext) -> None:
        """Write its columns of the user's table into `out`, shaped (columns, rows)."""
        raise NotImplementedError

    def filled(self, table: Table, parallel: ParallelContext) -> Array:
        """Return what `fill` writes, for a table of any size."""
        out = np.empty((len(self.origins), len(table)))
        for rows, batch in table.batches():
            part = np.empty((len(out), len(batch)))
            self.fill(batch, part, parallel)
            out[:, rows] = part
        return out

    def bind_row(self, row: Table, out: Array) -> Callable[[], None]:
        """Return a quick call that does `fill` for whatever this table of one row then holds."""
        return partial(self.fill, row, out, ParallelContext(1))

    def out_of_fold(self, data: Dataset, gradient: Array, seed: int) -> Array | None:
        """Return `Learned.columns` for these rows, if it was learned from their targets."""
        return None

    def describe(self, part: int, schema: Schema) -> Column:
        """Return a name and a kind for one of its columns, to show in a tree."""
        raise NotImplementedError

    def by_level(self, part: int) -> Array | None:
        """Return a column's value for each code and a gap, if it depends on one category."""
        return None

    def by_range(self, part: int) -> tuple[Array, Array] | None:
        """Return a step function's edges and its values, the last for a gap, if it is one."""
        return None

    def without(self, unread: Array, levels: Array) -> Self:
        """Return the features for these `Table.levels`, with nothing kept of `unread` columns."""
        return self

    def with_stand_ins(self, stand_ins: Sequence[StandIn]) -> Self:
        """Return the features with each of these codes treated as its stand-in."""
        return self

    def pack(self) -> dict[str, Array]:
        """Return plain numeric arrays for the model file. By default they are its fields."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        """Rebuild them for the user's `Table.levels`. Raise ValueError if an array is amiss."""
        raise NotImplementedError

    def check(self, schema: Schema, outputs: int) -> None:
        """Once unpacked, raise ValueError unless it fits the rest of the model."""

    def export(self, graph: GraphBuilder, source: ColumnInGraph) -> ColumnInGraph:
        """Add its columns to a graph, from the user's: doubles, or codes with missing last."""
        raise NotImplementedError


class Learned(NamedTuple):
    features: Features
    # (columns, rows), for the training rows, where `fill` would show a row its own target.
    columns: Array | None = None
    replaces: tuple[int, ...] = ()  # the user's columns that the terms are not to read


#: Learns features, if there are any, from the training rows, their gradient at the starting
#: scores (outputs, rows), and a seed. Every shard must find the same.
FeatureLearner = Callable[[Dataset, Array, int], Learned | None]
