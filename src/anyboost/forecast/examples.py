"""Cases as the rows of a regression, and the way from its predictions back to the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.forecast.baseline import Baseline, Recipe, Terms, bent, unbent
from anyboost.forecast.cases import Cases
from anyboost.forecast.columns import PARTS, Describer
from anyboost.forecast.nan_statistics import changes, filled, mean
from anyboost.forecast.panel import NEVER, Panel
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

_BATCH_CELLS, _BATCH_CASES = 200_000, 20_000
_LEAST_SCALE = 0.05  # of the mean change in the whole window
_ROUNDING = 1e-9  # a scale below it is that of a constant series
_HEADROOM = 3.0  # the log of how far above its history a forecast may go
_NEW_HEADROOM = 9.0  # the same above its knee, if it has no history but zeros
_GROSS = 30.0  # times the size that nine in ten of a window's values stay within, zeros aside
_NEAR_ZERO = 0.02  # of the series' size


@dataclass(frozen=True)
class Examples:
    """An entry for each case. The trees predict its distance from `centre`, in units of `scale`."""

    steps: Array
    knee: Array  # see `bent`
    centre: Array  # the baseline, on the bent scale
    scale: Array  # of its errors
    change: Array  # the mean absolute change over a season, in the user's units
    peak: Array  # the greatest size of a forecast, on the bent scale
    zero: Array  # a forecast below it is zero; minus infinity if it may be negative
    positive: Array  # the mean of the values above zero
    naive: Array  # the latest value at the same point of the season, or else the latest of all
    parts: Array  # (cases, parts): what adds up to the centre; see `columns.PARTS`
    matrix: Array  # (cases, columns)
    column_parts: tuple[int, ...]

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {name: one[rows] for name, one in vars(self).items() if name != "column_parts"}
        return replace(self, **arrays)

    def unit_at(self, distances: Array | float) -> Array:
        """Return what one `scale` amounts to there, in the user's units."""
        return (self.knee + np.abs(self.values_at(distances))) * self.scale

    def distances(self, values: Array) -> Array:
        return (bent(values, self.knee) - self.centre) / self.scale

    def values_at(self, distances: Array | float) -> Array:
        return unbent((self.centre + self.scale * distances).clip(-self.peak, self.peak), self.knee)


@dataclass(frozen=True)
class Sample:
    """Cases from the history, with their examples and outcomes."""

    cases: Cases
    examples: Examples
    cells: Array  # of the outcomes, which several cases may share
    outcomes: Array

    def __getitem__(self, rows: Array) -> "Sample":
        return Sample(*(one[rows] for one in vars(self).values()))


class ExampleMaker(NamedTuple):
    """Makes examples from one panel."""

    panel: Panel
    recipe: Recipe
    parallel: ParallelContext

    def make(self, cases: Cases, *, with_columns: bool = True) -> Examples:
        """Return the cases' examples. Cases that share an origin should be next to each other."""
        batches = self.parallel.map(
            lambda rows: self._batch(cases[rows], with_columns), self._batches(cases)
        )
        names = vars(batches[0]).keys() - {"column_parts"}
        joined: dict[str, Any] = {
            name: np.concatenate([vars(one)[name] for one in batches]) for name in names
        }
        return replace(batches[0], **joined)

    def sample(self, cases: Cases, *, with_columns: bool = True) -> Sample:
        cells = self.panel.starts[cases.series] + cases.origins + cases.steps
        examples = self.make(cases, with_columns=with_columns)
        return Sample(cases, examples, cells, self.panel.values[cells])

    def windows(self, cases: Cases, name: str | None = None, width: int = 0) -> Array:
        """Return the history that each case may read, of the target or of a covariate."""
        by_cell = self.panel.values if name is None else self.panel.covariates[name]
        ages = np.arange(width or self.recipe.window)
        latest = self.panel.of_series(self.panel.starts, cases.series, 0) + cases.origins
        cells = latest[:, None] - ages
        return np.where(ages < cases.lengths[:, None], by_cell.take(cells, mode="clip"), np.nan)

    def baseline(self, origins: Cases) -> Baseline:
        terms = self._terms({name: self.windows(origins, name) for name in self.recipe.regressors})
        guess = self.recipe.guess_sizes(origins.covariates, len(origins))
        return Baseline(self.recipe, _without_gross_outliers(self.windows(origins)), terms, guess)

    def _batches(self, cases: Cases) -> Iterator[slice]:
        """Yield runs of cases whose windows fit in the processor's cache."""
        numbers, start = cases.origin_numbers(), 0
        origins = max(1, _BATCH_CELLS // self.recipe.window)
        while start < len(cases):
            stop = min(start + _BATCH_CASES, int(numbers.searchsorted(numbers[start] + origins)))
            yield slice(start, stop)
            start = stop

    def _terms(self, covariates: dict[str, Array]) -> Terms:
        return {
            (one.name, number): term
            for one in self.panel.layout.covariates
            if one.name in self.recipe.regressors
            for number, term in enumerate(one.terms(covariates[one.name]))
        }

    def _batch(self, cases: Cases, with_columns: bool) -> Examples:
        recipe, at, origins = self.recipe, cases.origin_numbers(), cases.origins_only()
        baseline = self.baseline(origins)
        parts = baseline.parts(at, cases.steps, self._terms(cases.covariates))
        past, scale = baseline.past, _scale(baseline)[at]

        names = [one.name for one in self.panel.layout.covariates]
        by_part = np.zeros((len(cases), len(PARTS) + len(names)))
        places = [*PARTS, *(len(PARTS) + names.index(name) for name in recipe.regressors)]
        by_part[:, places] = np.column_stack(parts)
        describer = Describer(baseline, at, cases, parts, scale)
        described = describer.columns(self.panel.layout, partial(self.windows, origins))
        columns = [*described] if with_columns else []
        matrix = np.empty((len(columns), len(cases)), np.float32)
        for row, (_, column) in zip(matrix, columns, strict=True):
            row[:] = column.clip(-1e30, 1e30)

        largest = bent(np.fmax.reduce(np.abs(past), 1), baseline.knee)
        signed_from = self.panel.of_series(self.panel.signed_from, origins.series, NEVER)
        is_signed = np.where(
            origins.lengths > 0, signed_from <= origins.periods - origins.steps, recipe.is_signed
        )
        positive = np.where(past > 0, past, np.nan)
        # Between zero and the least value above it, a series that has zeros is never found.
        least = filled(np.fmin.reduce(positive, 1), recipe.least)
        zero = np.maximum(least / 2, _NEAR_ZERO * filled(mean(past))) * (past == 0).any(axis=1)
        return Examples(
            steps=cases.steps,
            knee=baseline.knee[at],
            centre=sum(parts[1:], parts[0]),
            scale=scale,
            change=_mean_change(past, recipe.shortest)[at],
            peak=np.where(largest > 0, largest + _HEADROOM, _NEW_HEADROOM)[at],
            zero=np.where(is_signed, -np.inf, zero)[at],
            positive=filled(mean(positive), recipe.least)[at],
            naive=_seasonal_naive(self.windows(origins), at, cases.steps, recipe),
            parts=by_part,
            matrix=matrix.T,
            column_parts=tuple(part for part, _ in columns),
        )


def _without_gross_outliers(windows: Array) -> Array:
    """Cap values such as a mistyped 999999, which would set a series' size and scale."""
    sizes = np.sort(np.where(windows != 0, np.abs(windows), np.nan))
    places = ((sizes == sizes).sum(axis=1) - 1) * 9 // 10
    limits = _GROSS * filled(np.take_along_axis(sizes, places[:, None], 1))
    return windows.clip(-limits, limits)


def _mean_change(windows: Array, lag: int) -> Array:
    """Return the mean absolute change over `lag` periods or, in a short window, over one."""
    return filled(*(mean(np.abs(changes(windows, one))) for one in (lag, 1)))


def _scale(baseline: Baseline) -> Array:
    """Return the likely size of each window's errors. A series that never moves gets a guess."""
    change = mean(np.abs(changes(baseline.values)))
    errors = [mean(baseline.level_errors), _mean_change(baseline.values, baseline.recipe.shortest)]
    scale = np.fmax(mean(np.column_stack(errors)), _LEAST_SCALE * change)
    size = bent(baseline.size, baseline.knee)
    return np.where(scale > _ROUNDING * size, scale, size / (1 + baseline.counts))


def _seasonal_naive(past: Array, at: Array, steps: Array, recipe: Recipe) -> Array:
    season = recipe.seasons[0] if recipe.seasons else 1
    cycles = past[:, : past.shape[1] // season * season].reshape(len(past), -1, season)
    latest = np.take_along_axis(cycles, (cycles == cycles).argmax(axis=1)[:, None], 1)[:, 0]
    return filled(latest[at, -steps % season], past[at, 0])
