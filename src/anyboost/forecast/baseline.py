"""A classical forecast from a series' own recent past, which the trees then correct.

The window of history before an origin is split into the effects of covariates, a profile for each
season, and what remains, which has a level and a slope. Windows hold the latest value first.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anyboost.forecast.nan_statistics import (
    centred,
    changes,
    divide,
    filled,
    mean,
    trailing_means,
    weighted_mean,
)
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, ratio
from anyboost.utils.lazy import lazy

LOGARITHMIC, LINEAR = 0.15, 1000.0  # values of `Recipe.bend`
LONGEST_SEASON = 2016  # a week of five minutes
_LEAST_WINDOW, _USUAL_WINDOW = 32, 96
_CYCLES, _LONG_CYCLES = 8, 4  # that are read of the shortest season, and of others
_LEVEL_WIDTHS = 1, 2, 4, 8, 16, 32, 64, 128, 256
_SWEEPS, _CHANCE = 4, 1.5  # of backfitting; the squared t statistic that a coefficient must pass
_LONGEST_DIFFERENCE = 24
_PEAK = 2.5  # the squared t statistic from which one period of a profile stands out
_UNTESTED = 0.5  # the trust in a profile that has not yet come round again

Term = tuple[str, int]  # of a regression: its covariate, and its number among that one's terms
Terms = dict[Term, Array]


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that decides how a history becomes a baseline and columns."""

    horizon: int
    longest: int  # the number of periods of the longest series in training
    typical_size: float  # a series' mean absolute value, which stands in for an unknown one
    typical_sign: float  # a series' mean value, over that size
    size_factors: dict[str, Array]  # by which each code of each fixed category multiplies the size
    least: float  # about the smallest positive value
    is_signed: bool  # whether a new series may be negative
    seasons: tuple[int, ...] = ()  # the first is that of seasonal naive
    bend: float = LOGARITHMIC  # the share of a series' size above which it is taken in logarithms
    drift: float = 0.5  # the share of a slope that goes on
    decay: float = 0.7  # the weight of a cycle in a season's profile, over that of the next
    regressors: tuple[str, ...] = ()  # the covariates whose effects the baseline takes out
    #: For each of their terms, its coefficient and its mean in a typical series.
    priors: dict[Term, tuple[float, float]] = field(default_factory=dict)
    leads: dict[str, int] = field(default_factory=dict)  # of covariates known only in the past

    @lazy
    def shortest(self) -> int:
        return min(self.seasons, default=1)

    @lazy
    def window(self) -> int:
        """The number of periods that a forecast reads."""
        spans = (season * self.cycles(season) for season in self.seasons)
        wanted = min(max(4 * self.horizon, _USUAL_WINDOW), self.longest, LONGEST_SEASON)
        return max(_LEAST_WINDOW, wanted, *spans)

    @lazy
    def recent(self) -> int:
        """The number of periods that count as recent."""
        return min(self.window, max(3 * self.shortest, 24))

    def guess_sizes(self, covariates: dict[str, Array], count: int) -> Array:
        """Return the usual sizes of series that have these fixed covariates."""
        sizes = np.full(count, self.typical_size)
        for name, factors in self.size_factors.items():
            sizes *= factors[filled(covariates[name], -1).astype(int)]
        return sizes

    def cycles(self, season: int) -> int:
        most = _CYCLES if season == self.shortest and season < 365 else _LONG_CYCLES
        return max(2, min(most, -(-self.longest // season)))


def bent(values: Array, knees: Array) -> Array:
    """Return values on a scale that is linear near zero, and logarithmic beyond the knee."""
    return np.sign(values) * portable.log1p(np.abs(values) / knees)


def unbent(values: Array, knees: Array) -> Array:
    return np.sign(values) * portable.expm1(np.abs(values)) * knees


class Season(NamedTuple):
    departures: Array  # (origins, cycles, season): each value less the mean of the cycle up to it
    profile: Array  # (origins, season): their weighted mean, in the order of the window
    reliability: Array  # the share of the profile that repeats from cycle to cycle
    shrunk: Array  # the profile, as far as it is trusted


class Trend(NamedTuple):
    slope: Array
    correlation: Array


class Baseline:
    """The parts of some windows, on the bent scale but for `past`, `size` and `knee`."""

    def __init__(self, recipe: Recipe, past: Array, terms: Terms, guess: Array) -> None:
        """The `guess` is the size of a series whose window does not show it."""
        self.recipe, self.past, self.counts = recipe, past, (past == past).sum(axis=1)
        #: The number of periods from each window's oldest value on.
        self.spans = (past.shape[1] - (past == past)[:, ::-1].argmax(axis=1)) * (self.counts > 0)
        size = mean(np.abs(past))
        self.size = np.where(size > 0, size, guess)
        self.knee = recipe.bend * self.size
        self.values = bent(past, self.knee[:, None])
        # No effect may pass the window's range or, where that is narrow, the series' size.
        spread = np.fmax.reduce(self.values, 1) - np.fmin.reduce(self.values, 1)
        self._largest_effect = np.fmax(spread, bent(self.size, self.knee))

        lag = recipe.shortest if recipe.shortest <= _LONGEST_DIFFERENCE else 1
        priors = {key: recipe.priors.get(key, (0.0, np.nan)) for key in terms}
        self.coefficients = _regress(
            self.values, terms, {key: priors[key][0] for key in terms}, lag
        )
        self.usual = {key: filled(mean(terms[key]), priors[key][1]) for key in terms}
        for key, windows in terms.items():
            self.values -= self.coefficients[key][:, None] * filled(centred(windows))

        self.seasons: dict[int, Season] = {}
        self.adjusted = self.values
        for season in sorted(recipe.seasons, reverse=True):
            self.seasons[season] = found = _season(self.adjusted, self.spans, season, recipe)
            self.adjusted = self.adjusted - found.shrunk[:, np.arange(recipe.window) % season]

        self.levels, self.level_errors = _levels(self.adjusted, recipe)
        best = np.fmin.reduce(self.level_errors, 1)[:, None]
        weights = np.square(np.square(filled(divide(best, self.level_errors), 1.0)))
        level = weighted_mean(self.levels, weights)
        self.level = filled(level, bent(guess * recipe.typical_sign, self.knee))
        widths = np.minimum(_LEVEL_WIDTHS[: weights.shape[1]], self.counts[:, None])
        self._level_age = weighted_mean((widths - 1) / 2, weights)
        self.trend = self.trend_over(recipe.window)

    def trend_over(self, width: int) -> Trend:
        """Return the least-squares line through the latest adjusted values."""
        values = centred(self.adjusted[:, :width])
        times = centred(values * 0 - np.arange(values.shape[1]))
        product, spread = mean(times * values), mean(times * times)
        return Trend(divide(product, spread), divide(product, np.sqrt(spread * mean(values**2))))

    def reach(self, at: Array, steps: Array) -> Array:
        """Return how far a slope carries the level, which is no further than it has been seen."""
        return np.minimum(steps + self._level_age[at], np.maximum(self.counts[at] - 2, 0))

    def parts(self, at: Array, steps: Array, terms: Terms) -> list[Array]:
        """Return the level, trend, season and each regressor's effect, which add up to a forecast.

        `at` is each case's window, and the `terms` are those of its period.
        """
        slope = filled(self.trend.slope * np.abs(self.trend.correlation)) * self.recipe.drift
        season = np.zeros(len(at))
        for length, found in self.seasons.items():
            season += found.shrunk[at, -steps % length]
        effects = {name: np.zeros(len(at)) for name in self.recipe.regressors}
        for key, coefficient in self.coefficients.items():
            effects[key[0]] += filled(coefficient[at] * (terms[key] - self.usual[key][at]))
        largest = self._largest_effect[at]
        bounded = (effect.clip(-largest, largest) for effect in effects.values())
        return [self.level[at], slope[at] * self.reach(at, steps), season, *bounded]


def _regress(values: Array, terms: Terms, priors: dict[Term, float], lag: int) -> Terms:
    """Return each window's coefficients, drawn to the priors as far as they may differ by chance.

    Changes are regressed on changes, so that two trends are not taken for cause and effect.
    """
    if not terms:
        return {}
    residuals = changes(values, lag)
    is_known = residuals == residuals
    freedom = np.maximum(is_known.sum(axis=1) - len(terms) - 2, 0)
    moves = {key: filled(changes(one, lag)) * is_known for key, one in terms.items()}
    residuals = filled(residuals) - sum(priors[key] * move for key, move in moves.items())
    departures = {key: np.zeros(len(values)) for key in terms}
    for _ in range(_SWEEPS):
        for key, move in moves.items():
            residuals += departures[key][:, None] * move
            product = (move * residuals).sum(axis=1)
            fitted = ratio(product, (move * move).sum(axis=1))
            explained = fitted * product
            noise = np.maximum((residuals * residuals).sum(axis=1) - explained, 0)
            trust = filled(1 - divide(_CHANCE * noise, explained * freedom)).clip(0, 1)
            departures[key] = fitted * trust
            residuals -= departures[key][:, None] * move
    return {key: priors[key] + departures[key] for key in terms}


def _season(values: Array, spans: Array, season: int, recipe: Recipe) -> Season:
    cycles, shortest = recipe.cycles(season), recipe.shortest
    [means] = trailing_means(values, [season], season * cycles)
    # The oldest cycle has no whole cycle before it, so the means go on back along their slope.
    # With less than two cycles, one change of level would pass for a slope.
    ages = np.arange(season * cycles)
    oldest = (spans - season).clip(0, season * cycles - 1)[:, None]
    first = np.take_along_axis(means, oldest, 1)
    slopes = filled(means[:, :1] - first) / np.maximum(oldest, 1) * (oldest >= season)
    means = np.where(ages <= oldest, means, first - slopes * (ages - oldest))
    departures = values[:, : len(ages)] - means
    if season != shortest and season % shortest == 0:  # which is left to the shorter season
        blocks = departures.reshape(len(values), cycles, -1, shortest)
        departures = blocks - mean(blocks, axis=2)[:, :, None]
    departures = departures.reshape(len(values), cycles, season)

    decays = np.cumprod(np.full(cycles, recipe.decay))[:, None]
    weights, weighted = decays * (departures == departures), decays * filled(departures)
    weight, total = weights.sum(axis=1), weighted.sum(axis=1)
    profile = ratio(total, weight)
    # Noise cancels in the products of different cycles, and the season does not.
    products = (total**2 - (weighted**2).sum(axis=1)).sum(axis=1)
    repeated = divide(products, (weight**2 - (weights**2).sum(axis=1)).sum(axis=1) - 1e-9)
    reliability = divide(repeated, mean(np.where(weight > 0, profile**2, np.nan))).clip(0, 1)
    # A peak that stands far out of the noise, as Christmas does, is trusted more than the rest.
    scatter = (filled(departures - profile[:, None]) ** 2).sum(axis=(1, 2))
    noise = divide(scatter, (weights > 0).sum(axis=(1, 2)) - (weight > 0).sum(axis=1))
    noise = filled(noise, mean(changes(values) ** 2))[:, None]
    clarity = filled(1 - divide(_PEAK * noise * (weights**2).sum(axis=1), total**2)).clip(0, 1)
    trust = filled(reliability, _UNTESTED)[:, None]
    trust = (trust + (1 - trust) * clarity) * (spans > season)[:, None]
    return Season(departures, profile, reliability, trust * profile)


def _levels(values: Array, recipe: Recipe) -> tuple[Array, Array]:
    """Return means of several widths, and how far each has lately missed half a horizon ahead."""
    widths = [width for width in _LEVEL_WIDTHS if width <= recipe.window]
    lag = max(1, min(recipe.horizon // 2, recipe.window // 4))
    count = min(recipe.window // 2, max(24, 2 * recipe.horizon, 2 * recipe.shortest))
    means = trailing_means(values, widths, count + lag)
    errors = [mean(np.abs(values[:, :count] - one[:, lag:])) for one in means]
    return np.column_stack([one[:, 0] for one in means]), np.column_stack(errors)
