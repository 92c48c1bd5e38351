"""Choosing a recipe: the seasons, and whatever makes the baseline forecast the history best.

A baseline reads only what came before its origin, so every case in the history is a fair test.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from anyboost.forecast.baseline import LINEAR, LOGARITHMIC, LONGEST_SEASON, Recipe
from anyboost.forecast.cases import Cases
from anyboost.forecast.examples import ExampleMaker
from anyboost.forecast.layout import Covariate, Layout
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

Change = Callable[[Recipe], Recipe]


def first_recipe(panel: Panel, layout: Layout, horizon: int, cuts: Array) -> Recipe:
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
    seasons = (one for one in layout.timeline.seasons() if one < min(longest, LONGEST_SEASON + 1))
    return Recipe(
        horizon=horizon,
        longest=longest,
        typical_size=float(portable.exp(logs.mean())),
        typical_sign=float(np.median(means / sizes)) if len(sizes) else 0.0,
        size_factors=_size_factors(panel, layout, sample, logs[: len(sample)] - logs.mean()),
        least=float(to_leading_bits(np.array(least), _LEAST_BITS)) if least < np.inf else 1.0,
        is_signed=bool((panel.signed_from < panel.first_periods + cuts).any()),
        seasons=tuple(seasons),
    )


def _size_factors(panel: Panel, layout: Layout, series: Array, logs: Array) -> dict[str, Array]:
    """Return how each level of each fixed category multiplies a series' size."""
    factors = {}
    # The coarser come first, as a new series has no known level of its own id.
    for one in sorted(layout.with_role("fixed"), key=lambda one: len(one.column.levels)):
        if one.is_category:
            codes, count = (
                panel.covariates[one.name][series].astype(int),
                len(one.column.levels) + 1,
            )
            effects = np.bincount(codes, logs, count) / (np.bincount(codes, minlength=count) + 0.5)
            factors[one.name], logs = portable.exp(effects), logs - effects[codes]
    return factors


def improve(maker: ExampleMaker, cases: Cases) -> Recipe:
    """Try changes in turn, and keep those that lower the baseline's error."""
    recipe, outcomes = maker.recipe, maker.panel.values[cases.cells(maker.panel)]
    first = maker.make(cases, with_columns=False)
    units = np.where(first.change > 0, first.change, first.unit_at(0.0))

    def error(forecasts: Array) -> float:
        return float(np.minimum(np.abs(forecasts - outcomes) / units, _WORST_ERROR).mean())

    least = error(first.values_at(0.0))
    for change, gain in _changes(maker, cases):
        if (changed := change(recipe)) is not recipe:
            examples = maker._replace(recipe=changed).make(cases, with_columns=False)
            if (found := error(examples.values_at(0.0))) < (1 - gain) * least:
                recipe, least = changed, found
    past = maker.layout.with_role("past")
    maker = maker._replace(recipe=recipe)
    origins = cases.origins_only()
    origins = origins[:: 1 + len(origins) // _POOLED_ORIGINS]
    baseline = maker.baseline(origins)
    priors = {
        key: (float(np.median(coefficients)), float(filled(mean(baseline.usual[key]))))
        for key, coefficients in baseline.coefficients.items()
    }
    return replace(
        recipe, priors=priors, leads={one.name: _lead(maker, origins, one) for one in past}
    )


def _changes(maker: ExampleMaker, cases: Cases) -> Iterator[tuple[Change, float]]:
    """Yield each change to try, with the gain that it must bring."""
    for period in _likely_periods(maker, cases):
        yield partial(_with_season, period), _CLEAR_GAIN
    for one in maker.layout.with_role("known"):
        yield partial(_with_regressor, one.name), _REGRESSOR_GAIN
    # These go together: half a slope in logarithms can pass for a whole one without.
    for bend, drift in itertools.product((LOGARITHMIC, LINEAR), (0.5, 1.0, 0.0)):
        yield partial(replace, bend=bend, drift=drift), _CLEAR_GAIN
    for decay in 0.35, 0.95:
        yield partial(replace, decay=decay), _CLEAR_GAIN


def _with_season(period: int, recipe: Recipe) -> Recipe:
    if any(abs(period - season) <= _NEAR_SEASON * season for season in recipe.seasons):
        return recipe
    is_longer = any(period % season == 0 for season in recipe.seasons)
    return replace(
        recipe, seasons=(*recipe.seasons, period) if is_longer else (period, *recipe.seasons)
    )


def _with_regressor(name: str, recipe: Recipe) -> Recipe:
    return replace(recipe, regressors=(*recipe.regressors, name))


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
