"""Fitting a forecaster: a backtest on the latest periods of every series, and then all of them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import anyboost
from anyboost.forecast import choosing
from anyboost.forecast.baseline import Recipe
from anyboost.forecast.calibration import Calibration, Misses
from anyboost.forecast.cases import Cases
from anyboost.forecast.examples import ExampleMaker, Examples
from anyboost.forecast.layout import Layout
from anyboost.forecast.nan_statistics import (
    divide,
    filled,
)
from anyboost.forecast.panel import Panel
from anyboost.forecast.predictor import Medians, Predictor
from anyboost.forecast.sampling import Sampler
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.noting import holding_warnings

COVERAGE = 0.8  # of the backtest's intervals, and of others by default


class Effort(NamedTuple):
    cases: int  # to learn from, in a panel of up to a million periods
    rate: float
    rounds: int  # the most
    leaves: tuple[int, ...]  # the sizes of tree that the backtest chooses from


EFFORTS = {
    "quick": Effort(40_000, 0.2, 80, (31,)),
    "standard": Effort(120_000, 0.1, 250, (8, 63)),
    "best": Effort(500_000, 0.05, 1000, (8, 31, 127)),
}
_HELD_PART, _TRIAL_PART = 3, 20  # by which the backtest, and a recipe's trials, have fewer cases
_HELD_VALUES = 2000  # in all the series together, if a third of each has so many
_OUTCOMES_PER_LEAF, _OUTCOMES_PER_WIDTH = 20, 50
_FARTHEST, _FARTHEST_FOR_WIDTHS = 50.0, 10.0  # distances; those beyond count as these
# The backtest's model has seen less than the final one, which has seen the held periods. The errors
# to come lie between theirs (Efron's .632 rule), and this much of the way to the final model's.
_FINAL_SHARE = 0.2
_TOLERANCE = 0.005  # of the least error
_LEAST_CALIBRATED = 50  # outcomes, for forecasts of zero to have a calibration of their own


class Backtest(NamedTuple):
    """The columns of `backtest_`."""

    step: Array
    forecasts: Array
    error: Array
    seasonal_naive_error: Array
    coverage: Array

    def overall(self, column: Array) -> float:
        """Return a column's mean over all the forecasts."""
        return float(np.average(column, weights=self.forecasts))


class Rows(NamedTuple):
    """What a regressor is to learn of a sample."""

    sample: "Sample"
    targets: Array
    weights: Array | None = None

    @property
    def arguments(self) -> tuple[Array, Array, Array | None]:
        return self.sample.examples.matrix, self.targets, self.weights


@dataclass(frozen=True)
class Sample:
    """Cases from the history, with their examples and outcomes."""

    cases: Cases
    examples: Examples
    cells: Array
    outcomes: Array

    @classmethod
    def of(cls, cases: Cases, maker: ExampleMaker) -> "Sample":
        cells = cases.cells(maker.panel)
        return cls(cases, maker.make(cases), cells, maker.panel.values[cells])

    def __getitem__(self, rows: Array) -> "Sample":
        return Sample(*(one[rows] for one in vars(self).values()))

    def for_median(self) -> Rows:
        """Return distances from the baseline, weighted so that an error counts as in MASE."""
        examples = self.examples
        weights = filled(divide(examples.unit_at(0.0), examples.change), 1.0).clip(0.1, 15)
        return Rows(self, examples.distances(self.outcomes).clip(-_FARTHEST, _FARTHEST), weights)

    def for_mean(self, median: Model) -> Rows:
        """Return what the median leaves, weighted as squared errors in each series' own units."""
        medians = Medians(self.examples, median)
        # The usual unit is capped, so that a few huge series do not drown the others.
        series = self.cases.series
        usual = (np.bincount(series, medians.unit) / np.bincount(series).clip(1))[series]
        weights = (medians.unit / usual) ** 2 * np.minimum(usual, np.quantile(usual, 0.9))
        largest = self.examples.values_at(np.inf)  # beyond which an outcome is taken for an error
        return Rows(
            self, (self.outcomes.clip(-largest, largest) - medians.values()) / medians.unit, weights
        )

    def for_widths(self, median: Model) -> Rows:
        errors = Medians(self.examples, median).errors(self.outcomes)
        return Rows(self, np.column_stack([-errors, errors]).clip(0, _FARTHEST_FOR_WIDTHS) + 1e-3)


def train(
    panel: Panel,
    layout: Layout,
    horizon: int,
    is_mean: bool,
    effort: Effort,
    seed: int,
    parallel: ParallelContext,
) -> tuple[Predictor, Backtest]:
    """Return the models of all the history, and the backtest that chose and calibrated them."""
    recipe, early, held, whole = _samples(panel, layout, horizon, effort.cases, seed, parallel)
    booster = _Booster(layout, effort, seed, parallel.threads)
    rows = early.for_median(), held.for_median(), whole.for_median()
    median, final_median = booster.search_and_refit(*rows, loss="absolute_error", init="zero")
    mean, final_mean = None, None
    if is_mean:
        rows = early.for_mean(median), held.for_mean(median), whole.for_mean(final_median)
        mean, final_mean = booster.search_and_refit(*rows, loss="squared_error")
    widths = booster.widths(early.for_widths(median), held.for_widths(median))
    tested = Predictor(recipe, median, widths, mean)
    calibrations = _calibrations(*_misses(tested, held, final_median))
    return Predictor(recipe, final_median, widths, final_mean, calibrations), _backtest(
        tested, held
    )


def _samples(
    panel: Panel, layout: Layout, horizon: int, size: int, seed: int, parallel: ParallelContext
) -> tuple[Recipe, Sample, Sample, Sample]:
    """Choose a recipe, and return it with samples of the early, the held and all the periods."""
    counts, sampler = panel.counts, Sampler(panel, layout, horizon, seed)
    size = int(size * np.sqrt(np.sqrt(np.clip(counts.sum() / 1e6, 1, 256))))
    kept = counts - _held_values(counts, horizon)
    cuts = panel.lengths_of(np.arange(len(panel)), kept)
    recipe = choosing.first_recipe(panel, layout, horizon, cuts)
    trials = sampler.draw(
        size // _TRIAL_PART, recipe.window, first=kept // 3, stop=kept - 1, end=kept
    )
    if len(trials):
        recipe = choosing.improve(ExampleMaker(panel, layout, recipe, parallel), trials)

    cases = sampler.draw(size, recipe.window, first=0 * counts, stop=counts - 1, end=counts)
    is_early = cases.origins + cases.steps < cuts[cases.series]
    # Where there is room, every origin of the backtest has a whole horizon after it.
    stop = np.maximum(counts - horizon, kept + (counts - kept) // 4)
    held = sampler.draw(
        size // _HELD_PART, recipe.window, first=(kept - 1).clip(0), stop=stop, end=counts
    )
    if not (is_early.any() and len(held)):
        raise ValueError(
            f"the series have too few values of {layout.target.name!r} to learn from and test on: "
            "give a longer history, with values that are within a horizon of each other"
        )
    maker = ExampleMaker(panel, layout, recipe, parallel)
    whole = Sample.of(sampler.shorten(cases) if len(panel) > 1 else cases, maker)
    return recipe, whole[is_early], Sample.of(held, maker), whole


def _held_values(counts: Array, horizon: int) -> Array:
    """Return how many of each series' latest values the backtest holds out."""
    wanted = max(2 * horizon, _HELD_VALUES // max(1, int(np.count_nonzero(counts))))
    return np.maximum(np.minimum(wanted, counts // 3), np.minimum(horizon, counts // 2))


class _Booster(NamedTuple):
    """Fits the ordinary regressor to samples."""

    layout: Layout
    effort: Effort
    seed: int
    threads: int

    def search_and_refit(
        self, early: Rows, held: Rows, whole: Rows, **settings: Any
    ) -> tuple[Model, Model]:
        """Return the early rows' model that does best on the held ones, and its like on all."""
        settings["learning_rate"] = self.effort.rate
        tried = {
            leaves: self._fit(
                early, held, max_leaves=leaves, n_estimators=self.effort.rounds, **settings
            )
            for leaves in self.effort.leaves
        }
        curves = {
            leaves: np.array(next(iter(model.report.evals_result["validation"].values())))
            for leaves, model in tried.items()
        }
        leaves = min(curves, key=lambda size: curves[size].min())
        # Where the curve is flat, more rounds are the safer: the latest periods may be unusual.
        rounds = np.flatnonzero(curves[leaves] <= curves[leaves].min() * (1 + _TOLERANCE))[-1] + 1
        rounds = round(rounds * np.sqrt(len(whole.targets) / len(early.targets)))
        return tried[leaves], self._fit(
            whole, None, max_leaves=leaves, n_estimators=rounds, **settings
        )

    def widths(self, early: Rows, held: Rows) -> Model:
        settings = {"loss": "poisson", "max_leaves": 16, "learning_rate": 0.15, "n_estimators": 60}
        return self._fit(early, held, _OUTCOMES_PER_WIDTH, **settings)

    def _fit(
        self, rows: Rows, held: Rows | None, per_leaf: int = _OUTCOMES_PER_LEAF, **settings: Any
    ) -> Model:
        """Fit trees whose leaves each hold the cases of at least about `per_leaf` outcomes."""
        sample, last = rows.sample, self.layout.with_role("known", "fixed")
        first = sample.examples.matrix.shape[1] - len(last)
        regressor = anyboost.AnyBoostRegressor(
            growth="leafwise",
            min_samples_leaf=round(per_leaf * len(sample.cells) / len(np.unique(sample.cells))),
            early_stopping_rounds=None if held is None else max(10, settings["n_estimators"] // 8),
            colsample=0.5,
            split_noise=0.3,
            max_bins=63,
            categorical_features=[at for at, one in enumerate(last, first) if one.is_category],
            random_state=self.seed,
            n_jobs=self.threads,
            **settings,
        )
        with holding_warnings([]):  # they would speak of columns that the user never sees
            model = regressor.fit(
                *rows.arguments, eval_set=None if held is None else [held.arguments]
            ).model_
        return replace(model, profile=None)


def _misses(predictor: Predictor, held: Sample, final: Model | None = None) -> tuple[Misses, Array]:
    """Return how the forecasts of held cases missed, and whether each one's median is zero."""
    examples, medians = held.examples, Medians(held.examples, predictor.median)
    if final is not None:
        medians.distances += _FINAL_SHARE * (final.predict(examples.matrix) - medians.distances)
    errors, (below, above) = medians.errors(held.outcomes), medians.widths(predictor.widths)
    is_signed = examples.zero < 0
    room = np.where(is_signed, np.inf, -medians.errors(np.maximum(examples.zero, 0)) / below)
    misses = Misses(errors / above, -errors / below, room, held.cases.steps, held.cells)
    return misses, medians.is_zero


def _calibrations(misses: Misses, is_zero: Array) -> tuple[Calibration, ...]:
    kinds = misses.take(~is_zero), misses.take(is_zero)
    return tuple(
        Calibration.measure(one if one.outcomes >= _LEAST_CALIBRATED else misses) for one in kinds
    )


def _backtest(predictor: Predictor, held: Sample) -> Backtest:
    """Score the held cases. Each half of them gets intervals that were calibrated on the other."""
    cases, outcomes = held.cases, held.outcomes
    (misses, is_zero), is_inside = _misses(predictor, held), np.full(len(cases), np.nan)
    last = np.zeros(cases.series.max() + 1, np.int64)
    np.maximum.at(last, cases.series, cases.origins)
    ages = last[cases.series] - cases.origins
    is_late = (ages <= np.median(ages)) if ages.any() else cases.series % 2 == 0
    for half in (is_late, ~is_late) if 0 < is_late.sum() < len(cases) else ():
        own = replace(predictor, calibrations=_calibrations(misses.take(~half), is_zero[~half]))
        levels = (1 - COVERAGE) / 2, (1 + COVERAGE) / 2
        lower, upper = own.quantiles(held.examples[half], levels).T
        is_inside[half] = (lower <= outcomes[half]) & (outcomes[half] <= upper)

    steps, groups, counts = np.unique(cases.steps, return_inverse=True, return_counts=True)

    def by_step(forecasts: Array) -> Array:
        if predictor.mean is None:
            return np.bincount(groups, np.abs(forecasts - outcomes)) / counts
        return np.sqrt(np.bincount(groups, (forecasts - outcomes) ** 2) / counts)

    errors = by_step(predictor.point(held.examples)), by_step(held.examples.naive)
    return Backtest(steps, counts, *errors, np.bincount(groups, is_inside) / counts)
