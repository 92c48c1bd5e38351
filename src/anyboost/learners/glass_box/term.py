"""The term of a glass box: tables of one column or two, with a constant in each cell."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.binning.bands import Bands
from anyboost.data.binning.reading import BLOCK, Matrix, load_column, new_scratch
from anyboost.data.table import Table
from anyboost.jit.intrinsics import pointer, smaller
from anyboost.jit.kernel import Job, Task, inline, kernel, span
from anyboost.jit.signatures import Strided
from anyboost.learners.base import Term
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import checked, require
from anyboost.utils.lazy import lazy

_CHUNK_CELLS = 1 << 20
#: What a term may record of its cells, each shaped (outputs, cells). NaN is unknown.
FACTS = ("error", "rows", "exposure", "observed", "fitted")


class _Axes(NamedTuple):
    """The bands of every table, end to end."""

    columns: Array  # (axes,)
    tables: Array  # (axes,)
    multipliers: Array  # (axes,): its size if it is its table's second axis, and otherwise zero
    starts: Array  # (2 * axes + 1,): of each one's edges, and then of its values apart
    points: Array


@dataclass(frozen=True, eq=False)
class Layout:
    """The bands of some tables. A *cell* is a band of a main effect, or one of each of a pair."""

    tables: Sequence[tuple[Bands, ...]]

    @lazy
    def starts(self) -> Array:
        """Where each table's cells start, which are in C order."""
        return starts_of([math.prod(bands.size for bands in table) for table in self.tables])

    @lazy
    def shapes(self) -> Array:
        """(tables, 2, 2): each axis's ranges and size. A main effect's first axis is one band."""
        sizes = ([(bands.ranges, bands.size) for bands in table] for table in self.tables)
        return np.array([[(1, 1), *own][-2:] for own in sizes], np.int64)

    @lazy
    def axes(self) -> _Axes:
        every = [bands for table in self.tables for bands in table]
        points = [own for bands in every for own in (bands.edges, bands.apart)]
        return _Axes(
            np.array([bands.column for bands in every], np.int64),
            np.arange(len(self.tables)).repeat([len(table) for table in self.tables]),
            np.array([at * one.size for table in self.tables for at, one in enumerate(table)]),
            starts_of([len(own) for own in points]),
            np.concatenate(points),
        )

    def split(self, values: Array) -> list[Array]:
        """Return each table's part of values that have the cells on their last axis."""
        parts = np.split(values, self.starts[1:-1], axis=-1)
        return [
            part.reshape(*part.shape[:-1], *(bands.size for bands in table))
            for part, table in zip(parts, self.tables, strict=True)
        ]

    def locate(self, table: Table, parallel: ParallelContext) -> Array:
        """Return each row's cell in each table, shaped (tables, rows)."""
        return np.hstack([cells for _, cells in self.locate_in_chunks(table, parallel)])

    def locate_in_chunks(
        self, table: Table, parallel: ParallelContext
    ) -> Iterator[tuple[slice, Array]]:
        step = max(BLOCK, _CHUNK_CELLS // max(len(table.levels), len(self.tables)))
        scratch = new_scratch(parallel.threads)
        for rows, batch in table.batches():
            for first in range(0, max(1, len(batch)), step):
                matrix = batch.matrix[first : first + step]
                matrix = matrix.toarray() if batch.is_sparse else matrix
                cells = np.zeros((len(self.tables), len(matrix)), np.uint32)
                job = _locate(self.axes, Matrix.of(matrix), scratch, cells)
                parallel.run_long(job, 8 * cells.size)
                yield slice(rows.start + first, rows.start + first + len(matrix)), cells


@dataclass(eq=False)
class TableTerm(Term):
    """A sum of tables. The terms of one stage share their layout."""

    layout: Layout
    values: Array  # (outputs, cells)
    facts: dict[str, Array] = field(default_factory=dict)  # by their names in `FACTS`
    kind = "tables"

    def scale(self, factor: float | Array) -> None:
        column = np.reshape(factor, (-1, 1))
        self.values = self.values * column
        if "error" in self.facts:
            self.facts = self.facts | {"error": self.facts["error"] * np.abs(column)}

    def can_follow(self, earlier: Term) -> bool:
        return isinstance(earlier, TableTerm) and earlier.layout is self.layout

    def moved(self, places: Array, levels: Array) -> Self:
        tables = [
            tuple(bands._replace(column=int(places[bands.column])) for bands in table)
            for table in self.layout.tables
        ]
        return replace(self, layout=Layout(tables))

    @classmethod
    def join(cls, terms: Sequence[Self]) -> Self:
        if len(terms) == 1:
            return replace(terms[0])
        return cls(terms[0].layout, np.sum([term.values for term in terms], axis=0))

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        for rows, cells in self.layout.locate_in_chunks(table, parallel):
            parallel.run_long(self.adding(cells, scores[rows]), cells.size * len(self.values))

    def adding(self, cells: Array, scores: Array) -> Job:
        """Return a job that adds to the scores, shaped (rows, outputs), of rows in these cells."""
        return _add_cells(cells, self.layout.starts, self.values, scores.view(Strided))

    def bind_row(self, row: Array, scores: Array) -> Callable[[], object]:
        cells = np.zeros((len(self.layout.tables), 1), np.uint32)
        locate = _locate(self.layout.axes, Matrix.of(row), new_scratch(1), cells)
        add = self.adding(cells, scores)

        def both() -> None:
            locate()
            add()

        return both

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        """A table's gain is its sum of squares over the rows, which a pair's columns share."""
        term, total = cls.join(terms), np.zeros(columns)
        squares = (term.values * term.values * term.facts.get("rows", 1)).sum(axis=0)
        for table, own in zip(term.layout.tables, term.layout.split(squares), strict=True):
            for bands in table:
                total[bands.column] += own.sum() / len(table) if kind == "gain" else own.any()
        return total

    def columns_read(self, columns: int) -> Array:
        return np.unique(self.layout.axes.columns)

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        axes = terms[0].layout.axes
        return terms[0].facts | {
            "axes_in_table": np.bincount(axes.tables),
            "columns": axes.columns,
            "point_counts": np.diff(axes.starts).reshape(-1, 2),
            "points": axes.points,
            "values": np.array([term.values for term in terms]),
        }

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        widths = checked(arrays, "axes_in_table", np.int64, (None,), 1, 3)
        columns = checked(arrays, "columns", np.int64, (widths.sum(),), 0, len(levels))
        counts = checked(arrays, "point_counts", np.int64, (len(columns), 2), 0, 2**16)
        points = np.split(checked(arrays, "points", float, (counts.sum(),)), counts.cumsum()[:-1])
        require(len(widths) and all((np.diff(own) > 0).all() for own in points), "points")
        has_mains = np.array_equal(columns[: len(levels)], range(len(levels)))
        require(
            has_mains and (widths == 1 + (np.arange(len(widths)) >= len(levels))).all(), "columns"
        )
        axes = map(Bands, columns.tolist(), points[::2], points[1::2])
        layout = Layout([tuple(itertools.islice(axes, width)) for width in widths.tolist()])
        values = checked(arrays, "values", float, (None, outputs, layout.starts[-1]))
        facts = {name: arrays[name] for name in FACTS if name in arrays}
        for name, own in facts.items():
            require(own.dtype == float and own.shape == values.shape[1:], name)
        return [cls(layout, own, facts) for own in values]


def sum_of(terms: Sequence[Term], outputs: int, cells: int) -> Array:
    """Return the summed values of terms whose layouts each begin one that has so many cells."""
    total = np.zeros((outputs, cells))
    for term in terms:
        assert isinstance(term, TableTerm)
        total[:, : term.values.shape[1]] += term.values
    return total


@kernel
def _locate(task: Task, axes: _Axes, matrix: Matrix, scratch: Array, out: Array) -> None:
    """Do `Bands.locate` for every axis, and put the cells in `out`, (tables, rows)."""
    (start, stop), block = span(task, matrix.rows), scratch[task.worker]
    for first in range(start, stop, BLOCK):
        last, column, found = smaller(first + BLOCK, stop), -1, block.found
        for axis in range(len(axes.columns)):
            previous, column = column, axes.columns[axis]
            values = block.tile[load_column(matrix, first, column, previous, block), : last - first]
            edges = axes.points[axes.starts[2 * axis] : axes.starts[2 * axis + 1]]
            apart = axes.points[axes.starts[2 * axis + 1] : axes.starts[2 * axis + 2]]
            cells, missing = out[axes.tables[axis], first:last], len(edges) + 1 + len(apart)
            _count_less(edges, values, found)
            for row in range(len(values)):
                band = found[row] if values[row] == values[row] else missing
                cells[row] = cells[row] * axes.multipliers[axis] + band
            if len(apart):
                places = block.fine.view(np.int32)
                _count_less(apart[:-1], values, places)
                for row in range(len(values)):
                    value, place = values[row], places[row]
                    if place and apart[place] != value and np.float32(apart[place - 1]) == value:
                        place -= 1
                    if apart[place] == value or np.float32(apart[place]) == value:
                        cells[row] += len(edges) + 1 + place - found[row]


@inline
def _count_less(points: Array, values: Array, out: Array) -> None:
    """Bisect for all the values together, so that no branch depends on one."""
    out[: len(values)], size = 0, len(points) + 1
    while size > 1:
        half = size // 2
        middle = pointer(points, half - 1)
        for row in range(len(values)):
            out[row] += half * (middle[out[row]] < values[row])
        size -= half


@kernel
def _add_cells(task: Task, cells: Array, starts: Array, values: Array, scores: Array) -> None:
    for output in range(len(values)):
        for row in range(*span(task, len(scores))):
            total = 0.0  # which is exact in a finished model, whatever the score it is added to
            for table in range(len(cells)):
                total += pointer(values[output], starts[table])[cells[table, row]]
            scores[row, output] += total
