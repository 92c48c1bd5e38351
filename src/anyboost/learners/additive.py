"""An additive model whose every round refits all the columns together, by penalised backfitting.

A number gets a linear spline, and a category gets a constant for each level. The penalty falls from
round to round, so a few rounds go from a nearly flat model to a close fit, and early stopping
chooses how smooth it is. That is far quicker than fitting one column in each round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import add_vector, larger, pointer, smaller
from anyboost.jit.kernel import Task, inline, kernel, span
from anyboost.learners.all_rows import AllRows
from anyboost.learners.banded import factorise, substitute
from anyboost.learners.base import BaseLearner, Fitter, Targets
from anyboost.learners.effects import Effect, SplineTerm
from anyboost.learners.knots import Knots, Located
from anyboost.utils.arrays import Array, ratio

_PIECES = 8
_FIRST_PENALTY = 0.5  # as a share of the first round's whole Hessian
_EASING = 4.0  # divides the penalty after each round
_MOST_SWEEPS = 8
_SETTLED = 0.02  # a sweep that gains this share of the first one's gain is the last
_LOWER, _BOTH, _UPPER = range(3)


@dataclass(frozen=True)
class AdditiveLearner(BaseLearner):
    signs: Array | None = None  # of any monotone constraints
    default_rate, most_rounds, patience = 1.0, 7, 1
    is_additive, can_resume = True, False

    def monotone(self, signs: Array, earlier: object) -> "AdditiveLearner":
        return AdditiveLearner(signs)

    def start(self, data: Dataset, targets: Targets) -> "AdditiveFitter":
        return AdditiveFitter(data, targets, self.signs)


class _AdditiveTerm(SplineTerm):
    """Splines whose unseen and missing levels follow the stand-ins, as those of trees do."""

    @classmethod
    def with_stand_ins(cls, terms: Sequence[Self], stand_ins: Sequence[StandIn]) -> list[Self]:
        def changed(effect: Effect) -> Effect:
            polynomials = effect.polynomials.copy()
            for column, code, level in stand_ins:
                if column == effect.column:
                    polynomials[code] = polynomials[level]
            return replace(effect, polynomials=polynomials)

        return [cls([*map(changed, term.effects)]) for term in terms]


class _Design(NamedTuple):
    knots: Knots
    located: Located
    scores: Array  # (slots,): see `Knots.scores`
    is_private: Array  # (slots,)
    signs: Array  # (columns,)


class _Work(NamedTuple):
    """Each array has a row for every output, and starts as zeros."""

    values: Array  # (slots + 1,): the result
    totals: Array  # (slots + 1,): a column's normal equations, and then its change
    sums: Array  # (slots, 2): of the residuals, times a row's shares in this slot and the next
    weights: Array  # (slots, 4): of the Hessian, times the three products of those shares
    matrix: Array  # (most slots of a number,) * 2, banded


class AdditiveFitter(Fitter[SplineTerm]):
    def __init__(self, data: Dataset, targets: Targets, signs: Array | None) -> None:
        self._data, self._targets, self._rows = data, targets, AllRows(data)
        levels, origins = data.table.levels, data.table.origins
        knots = Knots.find(self._rows.columns, levels, _PIECES)
        located = knots.locate(self._rows.columns)
        self._counts = counts = knots.rows_at(located)
        if signs is None:
            signs = np.zeros(len(levels), np.int64)
        elif origins is not None:
            signs = signs[origins[:, 0]]
        scores, is_private = knots.scores(counts), knots.is_private(counts)
        self._design = _Design(knots, located, scores, is_private, signs)
        self._edges = [knots.of(column) for column in range(len(levels))]
        self._penalties: Array | None = None

    def fit(self, seed: int) -> SplineTerm:
        gradient, hessian = self._rows.derivatives(self._targets)
        if self._penalties is None:
            self._penalties = _FIRST_PENALTY * hessian.sum(axis=1) + 1e-200
        outputs, slots, parallel = len(gradient), len(self._counts), self._data.parallel
        shapes = (slots + 1,), (slots + 1,), (slots, 2), (slots, 4), (_PIECES + 2,) * 2
        work = _Work(*(np.zeros((outputs, *shape)) for shape in shapes))
        # The constant comes first and has no penalty, so targets that are all alike bend nothing.
        constants = ratio(-gradient.sum(axis=1), hessian.sum(axis=1))[:, None]
        job = _backfit(
            self._design, -gradient - hessian * constants, hessian, self._penalties, work
        )
        parallel.run(job, min(outputs, parallel.tasks_for(self._rows.columns.size)))
        work.values[:, : self._design.knots.starts[1]] += constants
        self._penalties = self._penalties / _EASING
        return self._as_term(work.values, hessian.mean(axis=1))

    def add_latest(self, term: SplineTerm, scores: Array) -> None:
        term.predictor().add_to(self._data.table, scores.T, self._data.parallel)

    def _as_term(self, values: Array, curvatures: Array) -> SplineTerm:
        """Return the term that has these values, shaped (outputs, slots + 1), at the slots."""
        starts, counts = self._design.knots.starts, self._counts
        polynomials = np.zeros((len(values), len(counts), SplineTerm.powers))
        polynomials[..., 0], polynomials[..., 1] = values[:, :-1], np.diff(values)
        polynomials[:, starts[1:] - 1, 1] = 0
        # No piece starts at a number's last knot, so the missing values' slot takes its place.
        last = starts[1:][self._design.knots.levels == 0] - 2
        polynomials[:, last] = polynomials[:, last + 1]
        means = np.add.reduceat(values[:, :-1] * counts, starts[:-1], axis=1) / len(self._rows)
        squares = (values[:, :-1] - means.repeat(np.diff(starts), axis=1)) ** 2 * counts
        gains = np.add.reduceat(squares, starts[:-1], axis=1) * curvatures[:, None] / 2
        effects, facts = [], zip(self._edges, gains.T.tolist(), means.T.tolist(), strict=True)
        for column, (edges, *by_output) in enumerate(facts):
            own = polynomials[:, starts[column] : starts[column + 1]]
            parts = zip(own[:, :-1] if len(edges) else own[..., :1], *by_output, strict=True)
            effects += [Effect(output, column, edges, *part) for output, part in enumerate(parts)]
        # Where classes can be separated, a line search would go on without end.
        return _AdditiveTerm(effects, largest_factor=1.0)


@kernel
def _backfit(
    task: Task, design: _Design, residuals: Array, hessian: Array, penalties: Array, work: _Work
) -> None:
    """Fit the weighted `residuals`, which are used up. They and `hessian` are (outputs, rows)."""
    starts, (slots, positions) = design.knots.starts, design.located
    for output in range(*span(task, len(residuals))):
        values, totals, weights = work.values[output], work.totals[output], work.weights[output]
        left, curvature, first_gain = residuals[output], hessian[output], 0.0
        for column in range(len(slots)):
            _sum_weights(slots[column], positions[column], curvature, weights)
        for _ in range(_MOST_SWEEPS):
            gain = 0.0
            for column in range(len(slots)):
                own, sums = slice(starts[column], starts[column + 1]), work.sums[output]
                sums[own] = 0.0
                _sum_residuals(slots[column], positions[column], left, sums)
                _add_back(weights[own], sums[own], values[own], totals[own])
                if design.knots.levels[column]:
                    _fit_levels(design, own, weights[own], penalties[output], totals[own])
                else:
                    matrix = work.matrix[output, : own.stop - own.start]
                    _fit_curve(design, own, weights[own], penalties[output], matrix, totals[own])
                    _make_monotone(design.signs[column], totals[own.start : own.stop - 1])
                for slot in range(own.start, own.stop):
                    values[slot], totals[slot] = totals[slot], totals[slot] - values[slot]
                    gain += weights[slot, _LOWER] * totals[slot] * totals[slot]
                _subtract(slots[column], positions[column], curvature, totals, left)
            first_gain = first_gain or gain
            if gain <= _SETTLED * first_gain:
                break


@inline
def _sum_weights(slots: Array, positions: Array, hessian: Array, out: Array) -> None:
    for row in range(len(slots)):
        upper, rest = hessian[row] * positions[row], 1 - positions[row]
        products = (hessian[row] - upper) * rest, upper * rest, upper * positions[row], 0.0
        add_vector(out, 4 * slots[row], products)


@inline
def _sum_residuals(slots: Array, positions: Array, residuals: Array, out: Array) -> None:
    for row in range(len(slots)):
        upper = residuals[row] * positions[row]
        add_vector(out, 2 * slots[row], (residuals[row] - upper, upper))


@inline
def _subtract(slots: Array, positions: Array, hessian: Array, changes: Array, out: Array) -> None:
    lows, highs = pointer(changes, 0), pointer(changes, 1)
    for row in range(len(slots)):
        low = lows[slots[row]]
        out[row] -= hessian[row] * (low + positions[row] * (highs[slots[row]] - low))


@inline
def _add_back(weights: Array, sums: Array, values: Array, out: Array) -> None:
    """Put in `out` each slot's sum of the residuals that the other columns leave."""
    carried = 0.0
    for slot in range(len(out)):
        here, above = values[slot], values[smaller(slot + 1, len(out) - 1)]
        lower, both, upper = weights[slot, _LOWER], weights[slot, _BOTH], weights[slot, _UPPER]
        out[slot] = carried + sums[slot, 0] + lower * here + both * above
        carried = sums[slot, 1] + both * here + upper * above


@inline
def _fit_levels(design: _Design, own: slice, weights: Array, penalty: float, totals: Array) -> None:
    """Turn each level's total into its mean, shrunk towards a common one that has no penalty."""
    is_private, above, below = design.is_private[own], 0.0, 0.0
    for slot in range(len(totals)):
        share = 0.0 if is_private[slot] else penalty / (weights[slot, _LOWER] + penalty)
        above, below = above + share * totals[slot], below + share * weights[slot, _LOWER]
    common = above / (below + 1e-3 * penalty)
    for slot in range(len(totals)):
        weight = weights[slot, _LOWER]
        departure = (totals[slot] - weight * common) / (weight + penalty)
        totals[slot] = common if is_private[slot] else common + departure


@inline
def _fit_curve(
    design: _Design, own: slice, weights: Array, penalty: float, matrix: Array, totals: Array
) -> None:
    """Turn the totals of a number's slots into their values.

    The penalty is that of a line in the standard score plus a random walk along the knots, each of
    unit variance. Missing values are drawn towards the knot that is nearest to the mean.
    """
    missing = len(totals) - 1
    scores, pieces, squares, middle = design.scores[own][:missing], missing - 1, 0.0, 0
    matrix[:] = 0.0
    for knot in range(pieces):
        squares += (scores[knot + 1] - scores[knot]) ** 2
        middle = knot + 1 if abs(scores[knot + 1]) < abs(scores[middle]) else middle
        matrix[knot, 0] += weights[knot, _LOWER] + penalty * pieces
        matrix[knot, 1] += weights[knot, _BOTH] - penalty * pieces
        matrix[knot + 1, 0] += weights[knot, _UPPER] + penalty * pieces
    relief = penalty * pieces * pieces / (pieces * squares + 1)  # for what the line takes over
    for knot in range(missing):
        for other in range(knot, missing):
            matrix[knot, other - knot] -= relief * _bend(scores, knot) * _bend(scores, other)
    place = middle if design.is_private[own.stop - 1] else missing  # for the missing values' sums
    total, totals[missing] = totals[missing], 0.0
    totals[place] += total
    matrix[place, 0] += weights[missing, _LOWER]
    matrix[middle, 0] += 1.001 * penalty
    matrix[middle, missing - middle] -= penalty
    matrix[missing, 0] += penalty
    factorise(matrix, 1e-9 * penalty)
    substitute(matrix, totals)


@inline
def _bend(scores: Array, knot: int) -> float:
    before, after = scores[larger(knot - 1, 0)], scores[smaller(knot + 1, len(scores) - 1)]
    return 2 * scores[knot] - before - after


@inline
def _make_monotone(sign: int, values: Array) -> None:
    """Replace neighbours that are out of order by their mean. A sign of zero changes nothing."""
    for knot in range(1, len(values)):
        first, total = knot, values[knot]
        while first and sign * (values[first - 1] - total / (knot + 1 - first)) > 0:
            first -= 1
            total += values[first]
        values[first : knot + 1] = total / (knot + 1 - first)
