"""The learner of a glass box, whose every round adds to each main effect and to each pair.

The penalty eases from round to round, so a few rounds go from smooth shapes to close ones, and
early stopping chooses between them. `smoothing.py` has the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.data.binning.bands import Bands
from anyboost.data.table import Dataset
from anyboost.learners.all_rows import AllRows
from anyboost.learners.base import BaseLearner, Fitter, Targets, Term, Updater
from anyboost.learners.glass_box.pairs import find_pairs
from anyboost.learners.glass_box.smoothing import Room, State, backfit
from anyboost.learners.glass_box.term import Layout, TableTerm, sum_of
from anyboost.utils.arrays import Array, ratio

_RATES = 0.02 * np.full(50, 1.5).cumprod()  # by round
_LONGEST_STEP, _MOMENTUM = 0.7, 0.6
_MAINS_BESIDE_PAIRS = 0.1  # of their own last rate, which lets them make way without overfitting
_SCREENED_ROWS = 150_000


@dataclass(frozen=True, eq=False)
class ShapeLearner(BaseLearner):
    mains: Sequence[Bands]  # of each column
    largest_step: float  # of the loss
    coarse: Sequence[Bands] = ()  # of each column in a pair
    screened: Sequence[Bands] = ()  # coarser still, of the columns among which to find pairs
    strengths: Sequence[float] = ()  # the variance of each column's main effect
    pairs: int | Sequence[tuple[int, int]] = 0  # or how many to find from the first residuals
    main_rounds: int = 0  # that the main effects had before any pair
    signs: Array | None = None
    earlier: Sequence[Term] = ()
    most_rounds, can_resume = len(_RATES), False

    def monotone(self, signs: Array, earlier: Sequence[Term]) -> Self:
        return replace(self, signs=signs, earlier=earlier)

    def start(self, data: Dataset, targets: Targets) -> "ShapeFitter":
        return ShapeFitter(self, data, targets)

    def layout(self, pairs: Sequence[tuple[int, int]]) -> Layout:
        both = [(self.coarse[first], self.coarse[second]) for first, second in pairs]
        return Layout([*((bands,) for bands in self.mains), *both])


class ShapeFitter(Fitter[TableTerm]):
    def __init__(self, learner: ShapeLearner, data: Dataset, targets: Targets) -> None:
        self._learner, self._data, self._targets = learner, data, targets
        self._rows, self._round = AllRows(data), 0

    def _prepare(self, gradient: Array, hessian: Array) -> None:
        """Set the tables up in the first round, whose residuals may have to find the pairs."""
        learner, data, outputs = self._learner, self._data, len(gradient)
        pairs = learner.pairs
        if isinstance(pairs, int):
            pairs = self._find_pairs(pairs, gradient, hessian) if pairs else []
        self._layout = layout = learner.layout(pairs)
        self._own_cells = layout.locate(data.table, data.parallel)
        self._cells = self._rows.gather(self._own_cells)
        signs = np.zeros(len(learner.mains), np.int64) if learner.signs is None else learner.signs
        self._state = State.of(layout, signs, outputs)
        self._totals = sum_of(learner.earlier, outputs, layout.starts[-1])
        self._factors, self._change = np.ones((outputs, 1)), np.zeros(self._totals.shape)
        is_free = ~self._state.signs.any(axis=1)  # a push could breach a constraint
        self._momentum = _MOMENTUM * is_free.repeat(np.diff(layout.starts))
        tasks = min(outputs, data.parallel.tasks_for(self._cells.size))
        self._rooms = Room.for_shapes(layout.shapes, tasks)

    def fit(self, seed: int) -> TableTerm:
        gradient, hessian = self._rows.derivatives(self._targets)
        # A row that is confidently wrong has almost no curvature, and would move its cell far.
        hessian = np.maximum(hessian, np.abs(gradient) / max(4, self._learner.largest_step))
        if not self._round:
            self._prepare(gradient, hessian)
        learner, state, parallel = self._learner, self._state, self._data.parallel
        rates = np.full(len(self._cells), _RATES[self._round])
        # The first steps are short, so that columns that are alike share their effect.
        size = min(_LONGEST_STEP, _RATES[self._round])
        if learner.pairs:
            last = _RATES[min(self._round, learner.main_rounds)]
            rates[: len(learner.mains)] = _MAINS_BESIDE_PAIRS * last
        # Momentum makes way among correlated columns, where backfitting alone would crawl.
        push = TableTerm(self._layout, self._change * self._momentum)
        moved = np.zeros(hessian.shape)
        push.adding(self._cells, moved.T)()
        state.totals[:] = self._totals / self._factors + push.values
        self._round += 1
        self._change, left = push.values, -gradient - hessian * moved
        job = backfit(state, self._cells, rates, size, left, hessian, self._rooms, self._change)
        parallel.run(job, len(self._rooms.lines))
        return TableTerm(self._layout, self._change)

    def add_latest(self, term: TableTerm, scores: Array) -> None:
        term.adding(self._own_cells, scores.T)()
        # The next term will be scaled much as this one was, which its constraints allow for.
        factors = ratio(*(np.abs(own).max(axis=1) for own in (term.values, self._change)))
        self._factors[factors > 0, 0] = factors[factors > 0]
        self._totals += term.values

    def updater(self, data: Dataset) -> Updater[TableTerm]:
        cells: list[Array] = []  # the layout is not known until the first round

        def add(term: TableTerm, scores: Array) -> None:
            if not cells:
                cells.append(term.layout.locate(data.table, data.parallel))
            term.adding(cells[0], scores.T)()

        return add

    def _find_pairs(self, count: int, gradient: Array, hessian: Array) -> list[tuple[int, int]]:
        data, columns = self._data, self._learner.screened
        bands = Layout([(own,) for own in columns]).locate(data.table, data.parallel)
        sample = self._rows.gather(data.sampled(_SCREENED_ROWS))
        given = (own.compress(sample, 1) for own in (self._rows.gather(bands), -gradient, hessian))
        bands, residuals, weights = given
        strengths = np.array([self._learner.strengths[own.column] for own in columns])
        return find_pairs(columns, strengths, bands, residuals, weights, count, data.parallel)
