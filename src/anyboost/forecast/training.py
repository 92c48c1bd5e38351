"""Fitting a forecaster: a backtest on the latest periods of every series, and then all of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import anyboost
from anyboost.forecast import choosing
from anyboost.forecast.backtest import backtest, check_backtest
from anyboost.forecast.baseline import Recipe
from anyboost.forecast.cases import Sampler
from anyboost.forecast.examples import ExampleMaker, Sample
from anyboost.forecast.fitted import Fitted
from anyboost.forecast.forecasts import Forecasts, Models
from anyboost.forecast.nan_statistics import divide, filled
from anyboost.forecast.panel import Panel
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.noting import holding_warnings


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
_OUTCOMES_PER_LEAF, _OUTCOMES_PER_WIDTH = 20, 50
_TOLERANCE = 0.005  # of the least error
_HELD_PART, _TRIAL_PART = 3, 20  # by which the backtest, and a recipe's trials, have fewer cases
_HELD_VALUES = 2000  # in all the series together, if a third of each has so many
_FARTHEST, _FARTHEST_FOR_WIDTHS = 50.0, 10.0  # distances; those beyond count as these


class _Rows(NamedTuple):
    """What a regressor is to learn of a sample."""

    sample: Sample
    targets: Array
    weights: Array | None = None

    @property
    def arguments(self) -> tuple[Array, Array, Array | None]:
        return self.sample.examples.matrix, self.targets, self.weights


def train(
    panel: Panel, horizon: int, is_mean: bool, effort: Effort, seed: int, parallel: ParallelContext
) -> Fitted:
    """Return the models of all the history, with the backtest that chose and calibrated them."""
    recipe, early, held, whole = _draw_samples(panel, horizon, effort.cases, seed, parallel)
    last = panel.layout.with_role("known", "fixed")
    first = whole.examples.matrix.shape[1] - len(last)
    categories = [at for at, one in enumerate(last, first) if one.is_category]
    fit: Callable[..., Model] = partial(
        _fit, categorical_features=categories, random_state=seed, n_jobs=parallel.threads
    )
    tested, final = Models(), Models()

    rows = [*map(_for_median, (early, held, whole))]
    fit_median = partial(fit, loss="absolute_error", init="zero")
    tested["median"], final["median"] = _search_and_refit(fit_median, effort, *rows)
    rows = [_for_widths(early, tested), _for_widths(held, tested)]
    settings = {"loss": "poisson", "max_leaves": 16, "learning_rate": 0.15, "n_estimators": 60}
    tested["widths"] = final["widths"] = fit(*rows, per_leaf=_OUTCOMES_PER_WIDTH, **settings)
    if is_mean:
        rows = [_for_mean(early, tested), _for_mean(held, tested), _for_mean(whole, final)]
        fit_mean = partial(fit, loss="squared_error")
        tested["mean"], final["mean"] = _search_and_refit(fit_mean, effort, *rows)
    scores, calibrations = backtest(held, tested, final)
    check_backtest(scores, recipe)
    return Fitted(panel.layout, recipe, final, calibrations, panel, scores)


def _draw_samples(
    panel: Panel, horizon: int, size: int, seed: int, parallel: ParallelContext
) -> tuple[Recipe, Sample, Sample, Sample]:
    """Choose a recipe, and return it with samples of the early, the held and all the periods."""
    counts, sampler = panel.counts, Sampler(panel, horizon, seed)
    size = int(size * np.sqrt(np.sqrt(np.clip(counts.sum() / 1e6, 1, 256))))
    kept = counts - _held_values(counts, horizon)
    cuts = panel.lengths_of(np.arange(len(panel)), kept)
    recipe = choosing.first_recipe(panel, horizon, cuts)
    trials = sampler.draw(
        size // _TRIAL_PART, recipe.window, first=kept // 3, stop=kept - 1, end=kept
    )
    if len(trials):
        recipe = choosing.improve(ExampleMaker(panel, recipe, parallel), trials)

    cases = sampler.draw(size, recipe.window, first=0 * counts, stop=counts - 1, end=counts)
    is_early = cases.origins + cases.steps < cuts[cases.series]
    # Where there is room, every origin of the backtest has a whole horizon after it.
    stop = np.maximum(counts - horizon, kept + (counts - kept) // 4)
    held = sampler.draw(
        size // _HELD_PART, recipe.window, first=(kept - 1).clip(0), stop=stop, end=counts
    )
    if not (is_early.any() and len(held)):
        raise ValueError(
            f"the series have too few values of {panel.layout.target.name!r} to learn from and "
            "test on: give a longer history, with values that are within a horizon of each other"
        )
    maker = ExampleMaker(panel, recipe, parallel)
    whole = maker.sample(sampler.shorten(cases) if len(panel) > 1 else cases)
    return recipe, whole[is_early], maker.sample(held), whole


def _held_values(counts: Array, horizon: int) -> Array:
    """Return how many of each series' latest values the backtest holds out."""
    wanted = max(2 * horizon, _HELD_VALUES // max(1, int(np.count_nonzero(counts))))
    return np.maximum(np.minimum(wanted, counts // 3), np.minimum(horizon, counts // 2))


def _for_median(sample: Sample) -> _Rows:
    """Return distances from the baseline, weighted so that an error counts as in MASE."""
    examples = sample.examples
    weights = filled(divide(examples.unit_at(0.0), examples.change), 1.0).clip(0.1, 15)
    return _Rows(sample, examples.distances(sample.outcomes).clip(-_FARTHEST, _FARTHEST), weights)


def _for_widths(sample: Sample, models: Models) -> _Rows:
    errors = Forecasts(sample.examples, models).errors(sample.outcomes)
    return _Rows(sample, np.column_stack([-errors, errors]).clip(0, _FARTHEST_FOR_WIDTHS) + 1e-3)


def _for_mean(sample: Sample, models: Models) -> _Rows:
    """Return what the median leaves, weighted as squared errors in each series' own units."""
    medians, series = Forecasts(sample.examples, models), sample.cases.series
    # The usual unit is capped, so that a few huge series do not drown the others.
    usual = (np.bincount(series, medians.unit) / np.bincount(series).clip(1))[series]
    weights = (medians.unit / usual) ** 2 * np.minimum(usual, np.quantile(usual, 0.9))
    largest = sample.examples.values_at(np.inf)  # beyond which an outcome is taken for an error
    left = sample.outcomes.clip(-largest, largest) - medians.values()
    return _Rows(sample, left / medians.unit, weights)


def _search_and_refit(
    fit: Callable[..., Model], effort: Effort, early: _Rows, held: _Rows, whole: _Rows
) -> tuple[Model, Model]:
    """Return the early rows' model that does best on the held ones, and its like on all."""
    fit = partial(fit, learning_rate=effort.rate, n_estimators=effort.rounds)
    tried = {leaves: fit(early, held, max_leaves=leaves) for leaves in effort.leaves}
    curves = {
        leaves: np.array(next(iter(model.report.evals_result["validation"].values())))
        for leaves, model in tried.items()
    }
    leaves = min(curves, key=lambda size: curves[size].min())
    # Where the curve is flat, more rounds are the safer: the latest periods may be unusual.
    rounds = np.flatnonzero(curves[leaves] <= curves[leaves].min() * (1 + _TOLERANCE))[-1] + 1
    rounds = round(rounds * np.sqrt(len(whole.targets) / len(early.targets)))
    return tried[leaves], fit(whole, None, max_leaves=leaves, n_estimators=rounds)


def _fit(
    rows: _Rows, held: _Rows | None, per_leaf: int = _OUTCOMES_PER_LEAF, **settings: Any
) -> Model:
    """Fit trees whose leaves each hold the cases of at least about `per_leaf` outcomes."""
    regressor = anyboost.AnyBoostRegressor(
        growth="leafwise",
        min_samples_leaf=round(per_leaf * len(rows.targets) / len(np.unique(rows.sample.cells))),
        early_stopping_rounds=None if held is None else max(10, settings["n_estimators"] // 8),
        colsample=0.5,
        split_noise=0.3,
        max_bins=63,
        **settings,
    )
    with holding_warnings([]):  # they would speak of columns that the user never sees
        regressor.fit(*rows.arguments, eval_set=None if held is None else [held.arguments])
    return replace(regressor.model_, profile=None)
