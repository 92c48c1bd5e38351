"""The forecaster. Only its `fit` needs scikit-learn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from anyboost.data.sources.source import library_of, read, to_frame
from anyboost.estimators import allowed
from anyboost.estimators.parameters import declarations, estimator_class, parameter
from anyboost.estimators.spellings import check_names
from anyboost.forecast import storage
from anyboost.forecast.backtest import COVERAGE
from anyboost.forecast.fitted import Fitted, Request, avoiding_names, ends_of, levels_of
from anyboost.forecast.forecasts import Forecasts
from anyboost.forecast.index import Index
from anyboost.forecast.layout import Layout
from anyboost.forecast.panel import Panel, check_absent_zeros
from anyboost.forecast.training import EFFORTS, train
from anyboost.model import container, values
from anyboost.model.content import Arrays, Document
from anyboost.parallel.context import ParallelContext, thread_count
from anyboost.utils.arrays import Array
from anyboost.utils.docstrings import completed_from
from anyboost.utils.noting import noting_warnings
from anyboost.utils.text import listing

_NAME = allowed.instance("a column's name", str)
_NAMES = _NAME | allowed.list_of("a list of names", _NAME.holds)
_LEVELS = allowed.Allowed(
    "a level between 0 and 1, or an ascending list of them",
    lambda value: (
        allowed.LEVELS.holds(value)
        and np.size(value) > 0
        and bool((np.diff([0, *levels_of(value), 1]) > 0).all())
    ),
)
_LONGEST_HORIZON = 100_000

_documented = completed_from("""
Parameters
----------
future : table
    The rows to forecast, in any order: the ids of the series, the time, and every covariate that is
    known ahead. Other columns are ignored.
coverage : float, default=0.8
    The share of the values that the interval should hold.
history : table, optional
    The rows to forecast from, in place of those of training, and with the same columns. They may be
    newer, or of other series.
""")


@estimator_class
class AnyBoostForecaster:
    """Forecasts of many series at once, with intervals, from a table with a row for each period.

    It finds the frequency and the seasons, and learns one model for all the series and all the
    steps ahead. Every column but the ids, the time and the target is a covariate. See
    docs/how-to/forecasting.md.

    Attributes
    ----------
    backtest_ : frame
        How a model without the latest periods forecast them. For each `step` ahead, it has the
        number of `forecasts`, their `error`, the `seasonal_naive_error` of repeating the last
        season, and the `coverage` of the 80% intervals. Errors are mean absolute ones, or under
        squared error the root of the mean square.
    frequency_ : str
        The time between periods, such as "1 week".
    seasons_ : tuple of int
        The number of periods in each season. Seasonal naive repeats the first.
    covariates_ : dict
        Each covariate's role: "known" (ahead), "past", "fixed" (for a series), or "unused" if it
        never varied or only tells many series apart.
    warnings_ : list of str
        A message for each thing that the fit found suspect, such as losing to seasonal naive.

    Examples
    --------
    >>> from anyboost import AnyBoostForecaster
    >>> sales = {"day": range(70), "units": [5, 6, 7, 8, 9, 20, 30] * 10}
    >>> forecaster = AnyBoostForecaster(horizon=7, time="day").fit(sales, "units")
    >>> forecaster.predict({"day": [70, 76]}).round()
    array([ 5., 30.])
    """

    horizon: int | None = parameter(None, allowed.whole(1, _LONGEST_HORIZON))
    """The number of periods to forecast. It must be given."""

    time: str | None = parameter(None, _NAME)
    """The column of dates, times or whole numbers. It must be given."""

    series: Any = parameter(None, _NAMES)
    """The column, or the columns, whose values tell the series apart. None is a single series."""

    past_only: Any = parameter(None, _NAMES)
    """The covariates that are not known ahead, such as the weather or the number of visitors. The
    others must be given for the periods to forecast, unless they never change within a series."""

    categorical_features: Any = parameter(None, _NAMES)
    """Covariates of numbers to read as categories."""

    loss: str = parameter("absolute_error", allowed.one_of("absolute_error", "squared_error"))
    """Under "absolute_error" the forecast is the median. Under "squared_error" it is the mean, so
    that forecasts can be added up over series and periods."""

    quantile: Any = parameter(None, _LEVELS)
    """The levels for `predict` to give in place of the forecast, and for `forecast` to give beside
    it. They can be changed without a new fit."""

    effort: str = parameter("standard", allowed.one_of(*EFFORTS))
    """How much time to spend on accuracy. It sets the number of past forecasts that are learned
    from, and the number and sizes of the trees."""

    n_jobs: int | None = parameter(None, allowed.THREADS)
    """The number of threads, which never changes the forecasts. None or -1 is every core."""

    random_state: int = parameter(0, allowed.whole(0))
    """The seed of every random choice."""

    def fit(self, table: Any, target: str) -> Self:
        """Learn from the history of the series, after testing on their latest periods.

        Parameters
        ----------
        table : pandas, Polars or Arrow table, dict of columns, or path to Parquet
            A row for each series and period, in any order. A period may be absent.
        target : str
            The column to forecast. Its missing values count as unknown.
        """
        self.check_parameters()
        if self.horizon is None or self.time is None:
            raise ValueError(
                "AnyBoostForecaster needs horizon, the number of periods to forecast, and time, "
                "the name of the column of times"
            )
        if not isinstance(target, str):
            raise TypeError('the target must be the name of a column, as in fit(table, "units")')
        series, past_only = _listed(self.series), _listed(self.past_only)
        named = [target, self.time, *series, *past_only]
        if repeated := {name for name in named if named.count(name) > 1}:
            raise ValueError(
                f"{listing(sorted(repeated))} is named more than once among the target, time, "
                "series and past_only: a column has one role"
            )
        with noting_warnings() as warnings, ParallelContext(thread_count(self.n_jobs)) as parallel:
            source, categorical = read(table), _listed(self.categorical_features)
            index = Index.read(source, self.time, series)
            layout = Layout.learn(source, index, target, past_only, categorical)
            panel = Panel.read(source, index, layout)
            check_absent_zeros(panel, source.rows)
            del index  # which is as long as the table
            horizon, is_mean = int(self.horizon), self.loss == "squared_error"
            effort, seed = EFFORTS[self.effort], int(self.random_state)
            fitted = train(panel, horizon, is_mean, effort, seed, parallel)
        latest, library = panel.tail(fitted.recipe.window), library_of(table)
        self.fitted = replace(fitted, panel=latest, warnings=warnings, frame_library=library)
        return self

    @_documented
    def predict(self, future: Any, *, history: Any = None) -> Array:
        """Return the forecast for each row of `future`, or its quantiles if `quantile` is set."""
        request = request_of(self, future, history)
        if self.quantile is None:
            return self.fitted.answer(request, Forecasts.point, self.n_jobs)
        quantiles = self.fitted.quantiles(request, levels_of(self.quantile), self.n_jobs)
        return quantiles[:, 0] if quantiles.shape[1] == 1 else quantiles

    @_documented
    def predict_interval(
        self, future: Any, coverage: float = COVERAGE, *, history: Any = None
    ) -> Array:
        """Return the lower and the upper bound for each row of `future`, shaped (rows, 2)."""
        request = request_of(self, future, history)
        return self.fitted.quantiles(request, ends_of(coverage), self.n_jobs)

    @_documented
    def forecast(
        self, future: Any = None, coverage: float = COVERAGE, *, history: Any = None
    ) -> Any:
        """Return a table of the ids, the time, the `prediction`, and its `lower` and `upper` bound.

        Without `future`, its rows are the `horizon` periods after each series ends. Each level
        of `quantile` adds a column, such as `quantile_0.9`.
        """
        request = request_of(self, future, history)
        columns = self.fitted.columns(request, coverage, self.quantile, self.n_jobs)
        return self._table(request, columns, future, history)

    @_documented
    def explain(self, future: Any = None, *, history: Any = None) -> Any:
        """Return a table of amounts, in the target's units, that add up to each `prediction`.

        They are the series' recent `level`, its `trend`, its `season`, and the effect of each
        covariate, against a usual value of it. The rows are those of `forecast`.
        """
        request, layout = request_of(self, future, history), self.fitted.layout
        parts = self.fitted.answer(request, Forecasts.parts, self.n_jobs)
        level, trend, season, *effects = parts.T
        by_name = dict(zip((one.name for one in layout.covariates), effects, strict=True))
        level = sum((by_name.pop(name) for name in layout.series if name in by_name), level)
        ours = {"prediction": parts.sum(axis=1), "level": level, "trend": trend, "season": season}
        ours = avoiding_names(ours, by_name | request.labels)
        return self._table(request, ours | by_name, future, history)

    def save(self, path: container.FilePath, *, history: bool = True) -> None:
        """Write one file, which `anyboost.load` reads without scikit-learn.

        Unlike other models, it holds training rows: the ids and the latest periods of every series,
        which its forecasts start from. `history=False` leaves them out, and each forecast then
        needs `history=`.
        """
        fitted = _fitted(self)
        document, arrays = storage.pack(fitted if history else replace(fitted, panel=None))
        parameters = values.encode(self.get_params())
        container.write(path, {"forecaster": document, "parameters": parameters}, arrays)

    @property
    def backtest_(self) -> Any:
        return to_frame(_fitted(self).backtest._asdict(), self.fitted.frame_library)

    @property
    def frequency_(self) -> str:
        return str(_fitted(self).layout.timeline)

    @property
    def seasons_(self) -> tuple[int, ...]:
        return _fitted(self).recipe.seasons

    @property
    def covariates_(self) -> dict[str, str]:
        layout = _fitted(self).layout
        roles = {one.name: one.role for one in layout.covariates if one.name not in layout.series}
        return roles | dict.fromkeys(layout.unused, "unused")

    @property
    def warnings_(self) -> list[str]:
        return list(_fitted(self).warnings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name, as scikit-learn's estimators do."""
        return {name: getattr(self, name) for name in declarations(AnyBoostForecaster)}

    def set_params(self, **params: Any) -> Self:
        """Change some parameters."""
        check_names(params, self.get_params(), type(self), ValueError)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = AnyBoostForecaster().get_params()
        given = (f"{n}={v!r}" for n, v in self.get_params().items() if repr(v) != repr(defaults[n]))
        return f"{type(self).__name__}({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()
        if fitted := state.pop("fitted", None):  # as in a file, so that its classes may change
            state["_packed"] = *storage.pack(fitted), container.VERSION
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if packed := vars(self).pop("_packed", None):
            container.check_version(packed[-1], "the pickle")
            self.fitted = storage.unpack(*packed)

    @classmethod
    def _from_file(cls, document: Document, arrays: Arrays) -> Self:
        forecaster = cls(**values.decode(document["parameters"]))
        forecaster.fitted = storage.unpack(document["forecaster"], arrays, document["version"])
        return forecaster

    def check_parameters(self) -> None:
        """Raise a ValueError if a parameter has a value that is not allowed."""
        for name, declared in declarations(AnyBoostForecaster).items():
            declared.allowed.check(name, getattr(self, name))

    def _table(self, request: Request, columns: dict[str, Array], future: Any, history: Any) -> Any:
        library = library_of(future) or library_of(history) or self.fitted.frame_library
        index = future.index if library_of(future) == "pandas" else None
        return to_frame(request.labelled(columns), library, index)


def request_of(forecaster: AnyBoostForecaster, future: Any, history: Any) -> Request:
    """Read what is asked of a forecaster, whose parameters must still suit its fit."""
    fitted, is_mean = _fitted(forecaster), forecaster.loss == "squared_error"
    forecaster.check_parameters()
    if forecaster.horizon != fitted.recipe.horizon or is_mean != ("mean" in fitted.models):
        raise ValueError("horizon or loss has changed since the fit: call fit again")
    return fitted.request(future, fitted.read_history(history))


def _fitted(forecaster: AnyBoostForecaster) -> Fitted:
    if "fitted" not in vars(forecaster):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError("this AnyBoostForecaster is not fitted: call fit first")
    return forecaster.fitted


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
