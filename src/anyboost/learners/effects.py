"""Terms of an additive model (GAM): straight lines, splines and tables of levels."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from anyboost.data.binning.reading import BLOCK, Matrix, load_column, new_scratch
from anyboost.data.table import Table
from anyboost.jit.intrinsics import larger, pointer, smaller
from anyboost.jit.kernel import Job, Task, inline, kernel, span
from anyboost.jit.signatures import Strided
from anyboost.learners.base import Predictor, Term
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import checked, require, within


@dataclass(frozen=True)
class Effect:
    """A piecewise polynomial of one column, with a piece for each bin; the last is for NaN.

    A category's bin is its code, and has a constant. A number's bin lies between two edges, and
    its polynomial is in the position across the bin, from 0 to 1.
    """

    output: int
    column: int
    edges: Array  # empty for a categorical column
    polynomials: Array  # (bins, powers)
    gain: float = 0.0
    mean: float = math.nan  # over the training rows, if it is known


def locate(values: Array, edges: Array, bins: int, clips: bool) -> tuple[Array, Array]:
    """Return each value's bin, and its position across it."""
    missing = np.isnan(values)
    if not len(edges):
        return np.where(missing, bins - 1, values).astype(np.intp), np.zeros(len(values))
    values = np.where(missing, edges[0], values.astype(np.float64))
    values = values.clip(edges[0], edges[-1]) if clips else values
    places, widths = np.searchsorted(edges[1:-1], values), np.diff(edges)
    positions = (values - edges[places]) / np.where(widths > 0, widths, 1)[places]
    places[missing] = bins - 1
    return places, positions


class ColumnReader:
    """Reads a dense or sparse table column by column."""

    def __init__(self, table: Table) -> None:
        self.is_sparse, self.rows = table.is_sparse, len(table)
        self.matrix = table.matrix.tocsc() if self.is_sparse else table.matrix

    def __call__(self, column: int) -> tuple[Array, Array | None]:
        """Return the column's stored values, and their rows if it is sparse."""
        if not self.is_sparse:
            return self.matrix[:, column], None
        stored = slice(*self.matrix.indptr[column : column + 2])
        return self.matrix.data[stored], self.matrix.indices[stored]


@dataclass
class EffectTerm(Term):
    """A sum of effects, each of one column on one output."""

    effects: list[Effect]
    largest_factor: float = math.inf  # scaling it further would break a monotone constraint
    powers: ClassVar[int]
    clips: ClassVar[bool]  # whether an effect is constant beyond its edges

    def scale(self, factor: float | Array) -> None:
        factors = np.minimum(factor, self.largest_factor)
        if (factors == 1).all():
            return
        vars(self).pop("_predictor", None)
        self.largest_factor /= float(np.abs(factors).max()) or 1
        outputs = [effect.output for effect in self.effects]
        by_effect = np.take(factors, outputs, mode="clip").tolist()
        self.effects = [
            Effect(e.output, e.column, e.edges, e.polynomials * by, e.gain, e.mean * by)
            for e, by in zip(self.effects, by_effect, strict=True)
        ]

    def scale_gain(self, factor: float) -> None:
        self.effects = [replace(effect, gain=effect.gain * factor) for effect in self.effects]

    def add(self, read: ColumnReader, scores: Array) -> None:
        """Add to scores shaped (outputs, rows)."""
        self.predictor().add(read, scores.T, ParallelContext(1))

    def values_of(self, effect: Effect, read: ColumnReader) -> Array:
        """Return what one of its effects adds to each row."""
        values = np.zeros((1, read.rows))
        type(self)([replace(effect, output=0)]).add(read, values)
        return values[0]

    def predictor(self) -> "EffectPredictor":
        """Return the predictor, which is kept until the term is scaled."""
        if "_predictor" not in vars(self):
            self._predictor = EffectPredictor(self)
        return self._predictor

    def can_follow(self, earlier: Term) -> bool:
        return isinstance(earlier, EffectTerm) and earlier.kind == self.kind

    def moved(self, places: Array, levels: Array) -> Self:
        return type(self)([replace(one, column=int(places[one.column])) for one in self.effects])

    @classmethod
    def predictors_in_order(cls, terms: Sequence[Self]) -> list[Predictor]:
        return [term.predictor() for term in terms]  # joining them would round differently

    @classmethod
    def join(cls, terms: Sequence[Self]) -> Self:
        """Sum the effects that have the same edges, so that more rounds take no longer."""
        merged: dict[tuple[int, int, bytes], Effect] = {}
        for effect in _effects(terms):
            key = effect.output, effect.column, effect.edges.tobytes()
            if earlier := merged.get(key):
                polynomials = earlier.polynomials + effect.polynomials
                gain, mean = earlier.gain + effect.gain, earlier.mean + effect.mean
                effect = Effect(*key[:2], effect.edges, polynomials, gain, mean)
            merged[key] = effect
        return cls(list(merged.values()))

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        total = np.zeros(columns)
        for effect in _effects(terms):
            total[effect.column] += effect.gain if kind == "gain" else effect.gain > 0
        return total

    def columns_read(self, columns: int) -> Array:
        return np.unique([effect.column for effect in self.effects])

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        effects = _effects(terms)
        means = np.array([effect.mean for effect in effects])
        return {
            "effects_in_round": np.array([len(term.effects) for term in terms], np.int64),
            "outputs": np.array([effect.output for effect in effects], np.int64),
            "columns": np.array([effect.column for effect in effects], np.int64),
            "edge_counts": np.array([len(effect.edges) for effect in effects], np.int64),
            "gains": np.array([effect.gain for effect in effects], np.float64),
            "edges": np.concatenate([effect.edges for effect in effects]),
            "polynomials": np.concatenate([effect.polynomials.ravel() for effect in effects]),
        } | ({"means": means} if np.isfinite(means).all() else {})

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        targets = checked(arrays, "outputs", np.int64, (None,), 0, outputs)
        rounds = checked(arrays, "effects_in_round", np.int64, (None,), 1, len(targets) + 1)
        columns = checked(arrays, "columns", np.int64, targets.shape, 0, len(levels))
        counts = checked(arrays, "edge_counts", np.int64, targets.shape)
        gains = checked(arrays, "gains", float, targets.shape, 0)
        means = [math.nan] * len(targets)  # the first release had none
        if "means" in arrays:
            means = checked(arrays, "means", float, targets.shape).tolist()
        is_numeric, most_edges = levels[columns] == 0, arrays["edges"].size if cls.clips else 2
        require(rounds.sum() == len(targets), "effects_in_round")
        require(within(counts[is_numeric], 2, most_edges + 1), "edge_counts")
        require(not counts[~is_numeric].any(), "edge_counts")
        bins = np.where(is_numeric, counts, levels[columns] + 1)
        sizes = bins * np.where(is_numeric, cls.powers, 1)
        edges = checked(arrays, "edges", float, (counts.sum(),))
        polynomials = checked(arrays, "polynomials", float, (sizes.sum(),))
        edge_lists = np.split(edges, counts.cumsum()[:-1])
        pieces = np.split(polynomials, sizes.cumsum()[:-1])
        tables = [piece.reshape(rows, -1) for piece, rows in zip(pieces, bins, strict=True)]
        fields = targets.tolist(), columns.tolist(), edge_lists, tables, gains.tolist(), means
        effects = list(map(Effect, *fields))
        require(all((np.diff(effect.edges) >= 0).all() for effect in effects), "edges")
        return [cls(effects[first:end]) for first, end in itertools.pairwise(starts_of(rounds))]


class LineTerm(EffectTerm):
    """Straight lines."""

    kind, powers, clips = "lines", 2, False


class SplineTerm(EffectTerm):
    """Cubic splines, which are flat beyond their edges."""

    kind, powers, clips = "splines", 4, True


class _Packed(NamedTuple):
    """Some effects as flat arrays."""

    columns: Array  # (effects,)
    outputs: Array  # (effects,)
    is_like_last: Array  # (effects,): whether it has the column and the edges of the one before
    edge_starts: Array  # (effects + 1,)
    edges: Array
    starts: Array  # (effects + 1,): where its polynomials start
    polynomials: Array
    powers: int
    clips: int


class EffectPredictor:
    def __init__(self, term: EffectTerm) -> None:
        effects, edges = term.effects, [effect.edges for effect in term.effects]
        keys = [(effect.column, effect.edges.tobytes()) for effect in effects]
        self._packed = _Packed(
            np.array([effect.column for effect in effects]),
            np.array([effect.output for effect in effects]),
            np.array([False, *(last == key for last, key in itertools.pairwise(keys))]),
            starts_of([len(own) for own in edges]),
            np.concatenate(edges),
            starts_of([effect.polynomials.size for effect in effects]),
            np.concatenate([effect.polynomials for effect in effects], axis=None),
            term.powers,
            int(term.clips),
        )

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        self.add(ColumnReader(table), scores, parallel)

    def add(self, read: ColumnReader, scores: Array, parallel: ParallelContext) -> None:
        """Add to scores shaped (rows, outputs), with any strides."""
        packed, scratch = self._packed, new_scratch(parallel.threads)
        self._check(read)
        if not read.is_sparse:
            job = _effects_job(packed, read.matrix, scratch, scores)
            parallel.run_long(job, 3 * len(scores) * len(packed.columns))
            return
        at_zero, first = np.zeros(scores.shape[1]), np.zeros(1, np.int64)
        for place, (column, output) in enumerate(zip(packed.columns, packed.outputs, strict=True)):
            alone = packed._replace(
                columns=first, outputs=first, is_like_last=first > 0,
                edge_starts=packed.edge_starts[place:], starts=packed.starts[place:],
            )  # fmt: skip
            values, rows = read(column)
            added = np.zeros((len(values) + 1, 1))
            _effects_job(alone, np.append(values, 0.0)[:, None], scratch, added)()
            at_zero[output] += added[-1, 0]
            scores[rows, output] += added[:-1, 0] - added[-1, 0]
        scores += at_zero

    def bind_row(self, row: Array, scores: Array) -> Callable[[], None]:
        if not self._packed.clips:
            table = Table(row, np.zeros(row.shape[1], np.int64))
            return partial(self.add_to, table, scores, ParallelContext(1))
        return _effects_job(self._packed, row, new_scratch(1), scores)

    def _check(self, read: ColumnReader) -> None:
        for column in () if self._packed.clips else np.unique(self._packed.columns).tolist():
            if np.isinf(read(column)[0]).any():
                raise ValueError(
                    f"the model's column at position {column} holds infinity, which a linear "
                    "model cannot take: make it finite or missing"
                )


def _effects_job(packed: _Packed, matrix: Array, scratch: Array, scores: Array) -> Job:
    return _add_effects(packed, Matrix.of(matrix), scratch, scores.view(Strided))


@kernel
def _add_effects(
    task: Task, packed: _Packed, matrix: Matrix, scratch: Array, scores: Array
) -> None:
    """Add the effects of a matrix to `scores`, (rows, outputs), in order."""
    (start, stop), block = span(task, matrix.rows), scratch[task.worker]
    positions, bins = block.fine[:BLOCK], block.found
    for first in range(start, stop, BLOCK):
        rows, column = slice(first, smaller(first + BLOCK, stop)), -1
        for effect in range(len(packed.columns)):
            edges = packed.edges[packed.edge_starts[effect] : packed.edge_starts[effect + 1]]
            if not packed.is_like_last[effect]:
                size = packed.starts[effect + 1] - packed.starts[effect]
                previous, column = column, packed.columns[effect]
                line = load_column(matrix, first, column, previous, block)
                cells = block.tile[line, : rows.stop - first]
                _locate(cells, edges, size, packed.clips, bins, positions)
            out, powers = scores[rows, packed.outputs[effect]], packed.powers
            table = pointer(packed.polynomials, packed.starts[effect])
            for row in range(len(out)):
                at, x = bins[row], positions[row]
                if not len(edges):
                    out[row] += table[at]
                elif powers == 2:
                    out[row] += table[2 * at + 1] * x + table[2 * at]
                else:
                    high = (table[4 * at + 3] * x + table[4 * at + 2]) * x
                    out[row] += (high + table[4 * at + 1]) * x + table[4 * at]


@inline
def _locate(
    cells: Array, edges: Array, codes: int, clips: int, bins: Array, positions: Array
) -> None:
    """Do as `locate` does, or without edges for a category of so many `codes`, a gap last."""
    if not len(edges):
        for row in range(len(cells)):
            bins[row] = int(cells[row]) if cells[row] == cells[row] else codes - 1
        return
    low, high = (edges[0], edges[-1]) if clips else (-np.inf, np.inf)
    for row in range(len(cells)):
        bins[row], positions[row] = 0, smaller(high, larger(low, cells[row]))
    for edge in edges[1:-1]:
        for row in range(len(cells)):
            bins[row] += positions[row] > edge
    lower, upper = pointer(edges, 0), pointer(edges, 1)
    for row in range(len(cells)):
        at, value = bins[row], positions[row]
        width = upper[at] - lower[at]
        position = (value - lower[at]) / (width if width > 0 else 1.0)
        bins[row], positions[row] = (at, position) if value == value else (len(edges) - 1, 0.0)


def _effects(terms: Sequence[EffectTerm]) -> list[Effect]:
    return [effect for term in terms for effect in term.effects]
