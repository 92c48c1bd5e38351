"""Fitting a forecaster: a backtest on the latest periods of every series, and then all of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import anyboost
from anyboost.forecast.backtest import Backtest, backtest, calibrate
from anyboost.forecast.layout import Layout
from anyboost.forecast.panel import Panel
from anyboost.forecast.predictor import Predictor
from anyboost.forecast.samples import Rows, draw_samples
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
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
    recipe, early, held, whole = draw_samples(panel, layout, horizon, effort.cases, seed, parallel)
    booster = _Booster(layout, effort, seed, parallel.threads)
    rows = early.for_median(), held.for_median(), whole.for_median()
    median, final_median = booster.search_and_refit(*rows, loss="absolute_error", init="zero")
    mean, final_mean = None, None
    if is_mean:
        rows = early.for_mean(median), held.for_mean(median), whole.for_mean(final_median)
        mean, final_mean = booster.search_and_refit(*rows, loss="squared_error")
    widths = booster.widths(early.for_widths(median), held.for_widths(median))
    tested = Predictor(recipe, median, widths, mean)
    final = Predictor(
        recipe, final_median, widths, final_mean, calibrate(tested, held, final_median)
    )
    return final, backtest(tested, held)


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
        fit: Callable[..., Model] = partial(self._fit, learning_rate=self.effort.rate, **settings)
        sizes, most = self.effort.leaves, self.effort.rounds
        tried = {size: fit(early, held, max_leaves=size, n_estimators=most) for size in sizes}
        curves = {
            leaves: np.array(next(iter(model.report.evals_result["validation"].values())))
            for leaves, model in tried.items()
        }
        leaves = min(curves, key=lambda size: curves[size].min())
        # Where the curve is flat, more rounds are the safer: the latest periods may be unusual.
        rounds = np.flatnonzero(curves[leaves] <= curves[leaves].min() * (1 + _TOLERANCE))[-1] + 1
        rounds = round(rounds * np.sqrt(len(whole.targets) / len(early.targets)))
        return tried[leaves], fit(whole, None, max_leaves=leaves, n_estimators=rounds)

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
            regressor.fit(*rows.arguments, eval_set=None if held is None else [held.arguments])
        return replace(regressor.model_, profile=None)
