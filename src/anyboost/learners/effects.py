"""Terms of an additive model (GAM): straight lines, splines and tables of levels."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from anyboost.data.table import Table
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
        self._matrix = table.matrix.tocsc() if self.is_sparse else table.matrix

    def __call__(self, column: int) -> tuple[Array, Array | None]:
        """Return the column's stored values, and their rows if it is sparse."""
        if not self.is_sparse:
            return self._matrix[:, column], None
        stored = slice(*self._matrix.indptr[column : column + 2])
        return self._matrix.data[stored], self._matrix.indices[stored]


@dataclass
class EffectTerm(Term):
    """A sum of effects, each of one column on one output."""

    effects: list[Effect]
    largest_factor: float = math.inf  # scaling it further would break a monotone constraint
    powers: ClassVar[int]
    clips: ClassVar[bool]  # whether an effect is constant beyond its edges

    def scale(self, factor: float | Array) -> None:
        factors = np.minimum(factor, self.largest_factor)
        self.largest_factor /= float(np.abs(factors).max()) or 1
        outputs = [effect.output for effect in self.effects]
        by_effect = np.take(factors, outputs, mode="clip").tolist()
        self.effects = [
            replace(e, polynomials=e.polynomials * by, mean=e.mean * by)
            for e, by in zip(self.effects, by_effect, strict=True)
        ]

    def scale_gain(self, factor: float) -> None:
        self.effects = [replace(effect, gain=effect.gain * factor) for effect in self.effects]

    def add(self, read: ColumnReader, scores: Array) -> None:
        """Add to scores shaped (outputs, rows)."""
        at_zero = np.zeros(len(scores))
        for effect in self.effects:
            values, rows = read(effect.column)
            if rows is None:
                scores[effect.output] += self._evaluate(effect, values)
            else:
                added = self._evaluate(effect, np.append(values, 0))
                at_zero[effect.output] += added[-1]
                scores[effect.output, rows] += added[:-1] - added[-1]
        if read.is_sparse:
            scores += at_zero[:, None]

    def values_of(self, effect: Effect, read: ColumnReader) -> Array:
        """Return what one of its effects adds to each row."""
        values = np.zeros((1, read.rows))
        type(self)([replace(effect, output=0)]).add(read, values)
        return values[0]

    def _evaluate(self, effect: Effect, values: Array) -> Array:
        if not self.clips and np.isinf(values).any():
            raise ValueError(
                f"the model's column at position {effect.column} holds infinity, which a linear "
                "model cannot take: make it finite or missing"
            )
        bins, positions = locate(values, effect.edges, len(effect.polynomials), self.clips)
        total = effect.polynomials[:, -1][bins]
        for coefficients in effect.polynomials.T[-2::-1]:
            total = total * positions + coefficients[bins]
        return total

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        self.add(ColumnReader(table), scores.T)

    def moved(self, places: Array, levels: Array) -> Self:
        return type(self)([replace(one, column=int(places[one.column])) for one in self.effects])

    @classmethod
    def predictors_in_order(cls, terms: Sequence[Self]) -> list[Predictor]:
        return [cls.join([term]) for term in terms]  # joining them all would round differently

    @classmethod
    def join(cls, terms: Sequence[Self]) -> Self:
        """Sum the effects that have the same edges, so that more rounds take no longer."""
        merged: dict[tuple[int, int, bytes], Effect] = {}
        for effect in _effects(terms):
            key = effect.output, effect.column, effect.edges.tobytes()
            if earlier := merged.get(key):
                polynomials = earlier.polynomials + effect.polynomials
                effect = replace(effect, polynomials=polynomials, mean=earlier.mean + effect.mean)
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


def _effects(terms: Sequence[EffectTerm]) -> list[Effect]:
    return [effect for term in terms for effect in term.effects]
