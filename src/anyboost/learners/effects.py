"""Terms that are functions of one column each: lines, splines and tables of levels."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from anyboost.data.table import Table
from anyboost.learners.base import Term
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.checks import require, within
from anyboost.runtime.team import Team

_COUNTS = ("effects_in_round", "outputs", "columns", "edge_counts")


@dataclass(frozen=True)
class Effect:
    """A polynomial for each cell of a column; the last cell is for missing values.

    A category's cell is its code, and has a constant. A number's cell is a gap between two edges,
    and its polynomial is in the position across that gap, from 0 to 1.
    """

    output: int
    column: int
    edges: Array  # empty for a categorical column
    polynomials: Array  # (cells, powers)
    gain: float = 0.0


def locate(values: Array, edges: Array, cells: int, clips: bool) -> tuple[Array, Array]:
    """Each value's cell, and its position across it."""
    missing = np.isnan(values)
    if not len(edges):
        return np.where(missing, cells - 1, values).astype(np.intp), np.zeros(len(values))
    values = np.where(missing, edges[0], values.astype(np.float64))
    values = values.clip(edges[0], edges[-1]) if clips else values
    found, widths = np.searchsorted(edges[1:-1], values), np.diff(edges)
    positions = (values - edges[found]) / np.where(widths > 0, widths, 1)[found]
    found[missing] = cells - 1
    return found, positions


class ColumnReader:
    def __init__(self, table: Table) -> None:
        self.is_sparse = table.is_sparse
        self._matrix = table.matrix.tocsc() if self.is_sparse else table.matrix

    def __call__(self, column: int) -> tuple[Array, Array | None]:
        """The column's stored values, and their rows if it is sparse."""
        if not self.is_sparse:
            return self._matrix[:, column], None
        stored = slice(*self._matrix.indptr[column : column + 2])
        return self._matrix.data[stored], self._matrix.indices[stored]


@dataclass
class EffectTerm(Term):
    effects: list[Effect]
    powers: ClassVar[int]
    clips: ClassVar[bool]  # whether an effect is constant beyond its edges
    merges = True

    def scale(self, factor: float) -> None:
        self.effects = [replace(e, polynomials=e.polynomials * factor) for e in self.effects]

    def add(self, read: ColumnReader, scores: Array) -> None:
        """Add to scores shaped (outputs, rows)."""
        at_zero = np.zeros(len(scores))
        for effect in self.effects:
            values, rows = read(effect.column)
            if rows is None:
                scores[effect.output] += self._evaluate(effect, values)
            else:
                found = self._evaluate(effect, np.append(values, 0))
                at_zero[effect.output] += found[-1]
                scores[effect.output, rows] += found[:-1] - found[-1]
        if read.is_sparse:
            scores += at_zero[:, None]

    def _evaluate(self, effect: Effect, values: Array) -> Array:
        if not self.clips and np.isinf(values).any():
            raise ValueError(
                f"the model's column at position {effect.column} holds infinity, which a linear "
                "model cannot take: make it finite or missing"
            )
        cells, positions = locate(values, effect.edges, len(effect.polynomials), self.clips)
        total = effect.polynomials[:, -1][cells]
        for coefficients in effect.polynomials.T[-2::-1]:
            total = total * positions + coefficients[cells]
        return total

    def add_to(self, table: Table, scores: Array, team: Team) -> None:
        self.add(ColumnReader(table), scores.T)

    @classmethod
    def predictor(cls, terms: Sequence[Self]) -> Self:
        """The terms as one, so that prediction takes no longer for more rounds."""
        merged: dict[tuple[int, int, bytes], Effect] = {}
        for effect in _effects(terms):
            key = effect.output, effect.column, effect.edges.tobytes()
            earlier = merged[key].polynomials if key in merged else 0
            merged[key] = replace(effect, polynomials=earlier + effect.polynomials)
        return cls(list(merged.values()))

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        total = np.zeros(columns)
        for effect in _effects(terms):
            total[effect.column] += effect.gain if kind == "gain" else effect.gain > 0
        return total

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        effects = list(_effects(terms))
        counts = (
            [len(term.effects) for term in terms],
            [effect.output for effect in effects],
            [effect.column for effect in effects],
            [len(effect.edges) for effect in effects],
        )
        return {
            **{name: np.array(own, np.int64) for name, own in zip(_COUNTS, counts, strict=True)},
            "gains": np.array([effect.gain for effect in effects], np.float64),
            "edges": np.concatenate([effect.edges for effect in effects]),
            "polynomials": np.concatenate([effect.polynomials.ravel() for effect in effects]),
        }

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        for name in (*_COUNTS, "gains", "edges", "polynomials"):
            array, dtype = arrays[name], np.int64 if name in _COUNTS else np.float64
            require(array.dtype == dtype and array.ndim == 1 and np.isfinite(array).all(), name)
        rounds, lines, columns, counts = (arrays[name] for name in _COUNTS)
        gains, edges, polynomials = arrays["gains"], arrays["edges"], arrays["polynomials"]
        require(
            within(rounds, 1, len(lines) + 1) and rounds.sum() == len(lines), "effects_in_round"
        )
        require(within(lines, 0, outputs), "outputs")
        require(len(columns) == len(lines) and within(columns, 0, len(levels)), "columns")
        require(len(gains) == len(lines) and (gains >= 0).all(), "gains")
        require(len(counts) == len(lines) and counts.sum() == len(edges), "edge_counts")
        numeric = levels[columns] == 0
        require(within(counts[numeric], 2, len(edges) + 1 if cls.clips else 3), "edge_counts")
        require(not counts[~numeric].any(), "edge_counts")
        cells = np.where(numeric, counts, levels[columns] + 1)
        sizes = cells * np.where(numeric, cls.powers, 1)
        require(sizes.sum() == len(polynomials), "polynomials")
        parts = zip(
            lines.tolist(), columns.tolist(), np.split(edges, np.cumsum(counts)[:-1]),
            np.split(polynomials, np.cumsum(sizes)[:-1]), cells, gains.tolist(), strict=True,
        )  # fmt: skip
        effects = [
            Effect(line, column, own, values.reshape(size, -1), gain)
            for line, column, own, values, size, gain in parts
        ]
        require(all((np.diff(effect.edges) >= 0).all() for effect in effects), "edges")
        return [cls(effects[first:end]) for first, end in itertools.pairwise(starts_of(rounds))]


class LineTerm(EffectTerm):
    kind, powers, clips = "lines", 2, False


class SplineTerm(EffectTerm):
    kind, powers, clips = "splines", 4, True


def _effects(terms: Sequence[EffectTerm]) -> Iterable[Effect]:
    return (effect for term in terms for effect in term.effects)
