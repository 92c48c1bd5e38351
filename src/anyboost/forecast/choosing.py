"""Choosing a recipe: the seasons, and whatever makes the baseline forecast the history best.

A baseline reads only what came before its origin, so every case in the history is a fair test.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from anyboost.forecast.baseline import LINEAR, LOGARITHMIC, LONGEST_SEASON, Recipe
from anyboost.forecast.cases import Cases
from anyboost.forecast.examples import ExampleMaker, Examples
from anyboost.forecast.layout import Covariate
from anyboost.forecast.nan_statistics import centred, changes, divide, filled, mean
from anyboost.forecast.panel import Panel
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, ratio
from anyboost.utils.rounding import to_leading_bits

# The share by which a change must lower the error. The trees make up for a lesser fault.
_CLEAR_GAIN, _REGRESSOR_GAIN = 0.04, 0.01
_WORST_ERROR = 10.0  # in mean changes
_SEARCHED_SERIES, _LONGEST_SEARCHED = 50, 400
_SIZED_SERIES, _LEAST_BITS = 5000, 4
_POOLED_ORIGINS = 300
_NEAR_SEASON = 0.05  # a period so near to a known season is that season


def first_recipe(panel: Panel, horizon: int, cuts: Array) -> Recipe:
    """Return the recipe with the calendar's seasons, and the sizes of the values before `cuts`."""
    everyone, sample = np.arange(len(panel)), np.flatnonzero(cuts)
    longest = int((panel.lengths - panel.lengths_of(everyone, panel.counts.clip(max=1))).max()) + 1
    sample = sample[:: 1 + len(sample) // _SIZED_SERIES]
    series = [panel.values[panel.starts[one] :][: cuts[one]] for one in sample]
    means = np.array([mean(values) for values in series])
    sizes = np.array([mean(np.abs(values)) for values in series])
    sample, means, sizes = (one[sizes > 0] for one in (sample, means, sizes))
    least = min((values[values > 0].min(initial=np.inf) for values in series), default=np.inf)
    logs = portable.log(sizes) if len(sizes) else np.zeros(1)
    seasons = panel.layout.timeline.seasons()
    return Recipe(
        horizon=horizon,
        longest=longest,
        typical_size=float(portable.exp(logs.mean())),
        typical_sign=float(np.median(means / sizes)) if len(sizes) else 0.0,
        size_factors=_size_factors(panel, sample, logs[: len(sample)] - logs.mean()),
        least=float(to_leading_bits(np.array(least), _LEAST_BITS)) if least < np.inf else 1.0,
        is_signed=bool((panel.signed_from < panel.first_periods + cuts).any()),
        seasons=tuple(one for one in seasons if one < min(longest, LONGEST_SEASON + 1)),
    )


def _size_factors(panel: Panel, series: Array, logs: Array) -> dict[str, Array]:
    """Return how each level of each fixed category multiplies a series' size."""
    factors = {}
    # The coarser come first, as a new series has no known level of its own id.
    for one in sorted(panel.layout.with_role("fixed"), key=lambda one: len(one.column.levels)):
        if one.is_category:
            codes = panel.covariates[one.name][series].astype(int)
            count = len(one.column.levels) + 1
            effects = np.bincount(codes, logs, count) / (np.bincount(codes, minlength=count) + 0.5)
            factors[one.name], logs = portable.exp(effects), logs - effects[codes]
    return factors


def improve(maker: ExampleMaker, cases: Cases) -> Recipe:
    """Try changes in turn, and keep those that lower the baseline's error."""
    first, layout = maker.sample(cases, with_columns=False), maker.panel.layout
    units = np.where(first.examples.change > 0, first.examples.change, first.examples.unit_at(0.0))

    def error(examples: Examples) -> float:
        errors = np.abs(examples.values_at(0.0) - first.outcomes) / units
        return float(np.minimum(errors, _WORST_ERROR).mean())

    least = error(first.examples)

    def attempt(gain: float, **changes: Any) -> None:
        nonlocal maker, least
        changed = maker._replace(recipe=replace(maker.recipe, **changes))
        if (own := error(changed.make(cases, with_columns=False))) < (1 - gain) * least:
            maker, least = changed, own

    for period in _likely_periods(maker, cases):
        seasons = maker.recipe.seasons
        if all(abs(period - season) > _NEAR_SEASON * season for season in seasons):
            is_longer = any(period % season == 0 for season in seasons)
            attempt(_CLEAR_GAIN, seasons=(*seasons, period) if is_longer else (period, *seasons))
    for one in layout.with_role("known"):
        attempt(_REGRESSOR_GAIN, regressors=(*maker.recipe.regressors, one.name))
    # These go together: half a slope in logarithms can pass for a whole one without.
    for bend, drift in itertools.product((LOGARITHMIC, LINEAR), (0.5, 1.0, 0.0)):
        attempt(_CLEAR_GAIN, bend=bend, drift=drift)
    for decay in 0.35, 0.95:
        attempt(_CLEAR_GAIN, decay=decay)

    origins = cases.origins_only()
    origins = origins[:: 1 + len(origins) // _POOLED_ORIGINS]
    baseline = maker.baseline(origins)
    priors = {
        key: (float(np.median(coefficients)), float(filled(mean(baseline.usual[key]))))
        for key, coefficients in baseline.coefficients.items()
    }
    leads = {one.name: _lead(maker, origins, one) for one in layout.with_role("past")}
    return replace(maker.recipe, priors=priors, leads=leads)


def _likely_periods(maker: ExampleMaker, cases: Cases) -> list[int]:
    """Return periods at which the values, or their changes, seem to repeat, shortest first."""
    latest = np.flatnonzero(np.diff(cases.series, append=-1))
    latest = latest[np.argsort(-cases.lengths[latest], kind="stable")[:_SEARCHED_SERIES]]
    width = min(int(cases.lengths[latest].max()), 4 * _LONGEST_SEARCHED)
    windows = maker.windows(cases[latest], width=width)
    times = centred(windows * 0 + np.arange(width))
    lines = times * divide(mean(times * windows), mean(times * times))[:, None]
    found = set()
    for values in windows - lines, changes(windows):
        values = centred(values)
        for _ in range(2):  # as a day hides a week
            values = divide(values, np.sqrt(mean(values * values))[:, None])
            periods = range(2, min(_LONGEST_SEARCHED, values.shape[1] // 2) + 1)
            scores = [_evidence(values, period) for period in periods]
            if max(scores, default=0) > 0:
                found.add(period := periods[int(np.argmax(scores))])
                means = _phase_sums(values, period)
                values = values - ratio(*means)[:, np.arange(values.shape[1]) % period]
    return sorted(found)


def _phase_sums(values: Array, period: int) -> tuple[Array, Array]:
    """Return each row's sum, and count of values, at each point of a cycle."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % period)), constant_values=np.nan)
    cycles = padded.reshape(len(values), -1, period)
    return filled(cycles).sum(axis=1), (cycles == cycles).sum(axis=1)


def _evidence(values: Array, period: int) -> float:
    """Return how much of standardised rows a cycle explains, beyond all that chance might."""
    sums, counts = _phase_sums(values, period)
    freedom = np.count_nonzero(counts)
    return float(ratio(sums * sums, counts).sum() - 1.5 * freedom - 7 * np.sqrt(freedom))


def _lead(maker: ExampleMaker, origins: Cases, covariate: Covariate) -> int:
    """Return the lag at which a covariate's changes go most closely with the target's."""
    windows = maker.windows(origins), covariate.as_amounts(maker.windows(origins, covariate.name))
    target, moves = (filled(np.sign(changes(one))) for one in windows)
    lags = range(1, min(2 * maker.recipe.horizon, maker.recipe.window // 2) + 1)
    return max(lags, key=lambda lag: abs((target[:, :-lag] * moves[:, lag:]).sum()))
