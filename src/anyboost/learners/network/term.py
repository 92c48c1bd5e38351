"""Fitted networks, as a term of the model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Table
from anyboost.learners.all_rows import dense_columns
from anyboost.learners.base import Term
from anyboost.learners.knots import LARGEST, Knots
from anyboost.learners.network.kernels import CHANNELS, Layout, lay_out, outputs_of
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import checked, require, within
from anyboost.utils.lazy import lazy

_CANCELLED = 1e-9  # of the largest factor: what rounding may leave of a committee less itself
_CELLS_AT_ONCE = 1 << 18
_WIDEST = 4096


@dataclass(frozen=True, eq=False)
class Committee:
    """Networks of one shape, whose outputs are added."""

    knots: Knots
    hidden: Array  # (layers,): how many units each has
    weights: Array  # (networks, weights) of float32; see `kernels`
    means: Array  # (outputs,), over the training rows
    curvatures: Array  # (outputs,): the sums of the training rows' Hessians
    typical: Array  # (rows, columns): made-up rows that stand for the training rows

    @lazy
    def layout(self) -> Layout:
        return lay_out(self.knots, self.hidden, len(self.means))

    @lazy
    def _doubles(self) -> Array:
        return self.weights.astype(np.float64)

    def predict(self, columns: Array, parallel: ParallelContext) -> Array:
        """Return (outputs, rows) for (columns, rows). It is in double precision, as ONNX's is."""
        located = self.knots.locate(columns)
        return outputs_of(self.layout, self._doubles, located, len(self.means), parallel)

    def parts(self, network: int) -> tuple[Array, list[Array]]:
        """Return one network's scaled embeddings, (slots, `CHANNELS`), and its layers' matrices."""
        (widths, _, starts, scales), weights = self.layout, self._doubles[network]
        table = weights[: len(self.knots.values) * CHANNELS].reshape(-1, CHANNELS)
        by_slot = weights[scales:][: len(self.knots.levels)].repeat(np.diff(self.knots.starts))
        layers = zip(np.split(weights, starts)[1:], widths[:-1], strict=False)
        return table * by_slot[:, None], [matrix.reshape(rows, -1) for matrix, rows in layers]

    def variances(self) -> Array:
        """Return how much each column alone varies each output, among the typical rows."""
        rows, columns = self.typical.shape
        cells = np.tile(self.typical.T[:, None, :, None], (1, columns, 1, rows))
        cells[range(columns), range(columns)] = self.typical.T[:, None]
        outputs = self.predict(cells.reshape(columns, -1), ParallelContext(1))
        return outputs.reshape(-1, columns, rows, rows).var(axis=3).mean(axis=2)

    def with_stand_ins(self, stand_ins: Sequence[StandIn]) -> Self:
        weights = self.weights.copy()
        for column, code, level in stand_ins:
            target, source = (CHANNELS * (self.knots.starts[column] + at) for at in (code, level))
            weights[:, target : target + CHANNELS] = weights[:, source : source + CHANNELS]
        return replace(self, weights=weights)

    def pack(self) -> dict[str, Array]:
        names = "hidden", "weights", "means", "curvatures", "typical"
        knots = {"knots": self.knots.values, "slot_counts": np.diff(self.knots.starts)}
        return knots | {name: getattr(self, name) for name in names}

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> Self:
        values = checked(arrays, "knots", float, (None,), -2 * LARGEST, 2 * LARGEST)
        counts = checked(arrays, "slot_counts", np.int64, levels.shape, 2, len(values) + 1)
        require(counts.sum() == len(values), "slot_counts")
        require(np.where(levels > 0, counts == levels + 1, counts > 2).all(), "slot_counts")
        knots, typical = Knots(values, starts_of(counts), levels), arrays["typical"]
        require(typical.dtype == float and typical.shape[1:] == levels.shape, "typical")
        codes = np.nan_to_num(typical[:, levels > 0])
        require(0 < len(typical) <= 16 and within(codes, 0, levels[levels > 0]), "typical")
        hidden = checked(arrays, "hidden", np.int64, (None,), 1, _WIDEST)
        size = lay_out(knots, hidden, outputs).starts[-1]
        weights = checked(arrays, "weights", np.float32, (None, size))
        means = checked(arrays, "means", float, (outputs,))
        curvatures = checked(arrays, "curvatures", float, (outputs,), 0)
        return cls(knots, hidden, weights, means, curvatures, typical)


class Use(NamedTuple):
    """A committee that reads some of a table's columns, times a factor for each output."""

    committee: Committee
    columns: Array
    factors: Array


@dataclass
class NetworkTerm(Term):
    """A round's term is the latest committee less the one before, so that a sum keeps only one."""

    uses: list[Use]
    kind = "networks"

    def scale(self, factor: float | Array) -> None:
        self.uses = [use._replace(factors=use.factors * factor) for use in self.uses]

    def moved(self, places: Array, levels: Array) -> Self:
        return replace(self, uses=[use._replace(columns=places[use.columns]) for use in self.uses])

    @classmethod
    def join(cls, terms: Sequence[Self]) -> Self:
        totals: dict[tuple[Committee, bytes], Use] = {}
        for use in itertools.chain.from_iterable(term.uses for term in terms):
            if earlier := totals.get(key := (use.committee, use.columns.tobytes())):
                factors = earlier.factors + use.factors
                use = use._replace(factors=factors * (abs(factors) > _CANCELLED * abs(use.factors)))
            totals[key] = use
        *others, last = totals.values()
        return cls([*(use for use in others if use.factors.any()), last])

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        step = 1 + _CELLS_AT_ONCE // len(table.levels)
        for start in range(0, len(table), step):
            cells = dense_columns(table.take(rows := slice(start, start + step)))
            for committee, columns, factors in self.uses:
                scores[rows] += committee.predict(cells[columns], parallel).T * factors

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        """A column's gain is what the loss would rise by, to second order, if it were averaged."""
        total = np.zeros(columns)
        for committee, places, factors in cls.join(terms).uses:
            weights = (committee.curvatures * factors * factors / 2)[:, None]
            total[places] += (weights * committee.variances()).sum(axis=0) if kind == "gain" else 1
        return total

    def columns_read(self, columns: int) -> Array:
        return np.unique(np.concatenate([use.columns for use in self.uses]))

    @classmethod
    def with_stand_ins(cls, terms: Sequence[Self], stand_ins: Sequence[StandIn]) -> list[Self]:
        changed = cache(lambda committee: committee.with_stand_ins(stand_ins))
        return [
            cls([use._replace(committee=changed(use.committee)) for use in term.uses])
            for term in terms
        ]

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        uses = [use for term in terms for use in term.uses]
        numbers = {one: at for at, one in enumerate(dict.fromkeys(use.committee for use in uses))}
        arrays = {
            "uses_in_round": np.array([len(term.uses) for term in terms]),
            "committees": np.array([numbers[use.committee] for use in uses]),
            "factors": np.array([use.factors for use in uses]),
        }
        for committee, number in numbers.items():
            arrays |= {f"committee{number}/{name}": one for name, one in committee.pack().items()}
        return arrays

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        factors = checked(arrays, "factors", float, (None, outputs))
        numbers = checked(arrays, "committees", np.int64, factors.shape[:1], 0, len(factors))
        rounds = checked(arrays, "uses_in_round", np.int64, (None,), 1, len(factors) + 1)
        require(rounds.sum() == len(factors), "uses_in_round")
        folders: dict[str, dict[str, Array]] = {}
        for path, array in arrays.items():
            folder, _, name = path.rpartition("/")
            folders.setdefault(folder, {})[name] = array
        committees = {
            number: Committee.unpack(folders[f"committee{number}"], levels, outputs)
            for number in set(numbers.tolist())
        }
        columns, pairs = np.arange(len(levels)), zip(numbers.tolist(), factors, strict=True)
        uses = [Use(committees[number], columns, own) for number, own in pairs]
        return [cls(uses[first:stop]) for first, stop in itertools.pairwise(starts_of(rounds))]
