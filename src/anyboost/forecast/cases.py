"""Single forecasts to make: those drawn from the history to learn from, and those asked for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from anyboost.data.sources.source import Source
from anyboost.forecast.index import Index, keys_of, name_of, position_of
from anyboost.forecast.layout import Layout
from anyboost.forecast.panel import Panel
from anyboost.parallel import random
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

_LEAST_STEPS, _MOST_STEPS = 6, 12  # that are drawn from one origin
_RECENCY = 0.4  # the latest origins are drawn (1 + this) / (1 - this) times as often as the first
_SHORTENED_SHARE, _LONGEST_SHORTENED = 0.04, 24


@dataclass(frozen=True)
class Cases:
    """Each case is one series, as it was known at an origin, some steps later."""

    series: Array  # negative if it is new
    origins: Array  # counted from the series' first cell
    lengths: Array  # of the history that it may read, which is 0 for a new series
    steps: Array
    periods: Array  # that are to be forecast
    covariates: dict[str, Array]  # those that are known ahead or fixed, in those periods

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {name: one[rows] for name, one in vars(self).items() if name != "covariates"}
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return replace(self, covariates=covariates, **arrays)

    def origin_numbers(self) -> Array:
        """Number the runs of cases that read the same history."""
        changes = np.diff(self.series) | np.diff(self.origins) | np.diff(self.lengths)
        return np.append(0, np.cumsum(changes != 0))

    def cells(self, panel: Panel) -> Array:
        """Return where the outcome of each case lies, if it is within the history."""
        return panel.starts[self.series] + self.origins + self.steps


def draw(
    panel: Panel,
    layout: Layout,
    origins: tuple[Array, Array],
    ends: Array,
    horizon: int,
    size: tuple[int, int],
    seed: int,
) -> Cases:
    """Draw cases whose origins are in a range, and whose outcomes are known and before `ends`.

    The `size` is the most cases and the most origins.
    """
    (earliest, stop), (most, most_origins) = origins, size
    available = np.maximum(stop - earliest, 0)
    count = max(1, min(int(available.sum()), most_origins, most // min(horizon, _LEAST_STEPS)))
    each = min(horizon, most // count, max(_MOST_STEPS, most // int(available.sum() + 1) // 8))

    # Long series get more origins, but not in proportion, or they would drown the short ones.
    shares = np.sqrt(available)
    for _ in range(4):
        shares = np.minimum(shares * count / max(shares.sum(), 1e-9), available)
    counts = np.minimum(
        (shares + _uniforms(len(shares), seed, "counts")).astype(np.int64), available
    )
    series = np.repeat(np.arange(len(panel)), counts)
    places = np.arange(len(series)) - np.repeat(np.cumsum(counts) - counts, counts)
    ages = 1 - (places + _uniforms(len(series), seed, "origins")) / counts[series]
    ages *= 1 - _RECENCY * (1 - ages)
    # Each takes one origin for itself, so that none is drawn twice.
    spare = (ages * (available - counts + 1)[series]).astype(np.int64)
    drawn = stop[series] - counts[series] + places - np.minimum(spare, (available - counts)[series])

    spread = np.arange(each) + _uniforms(len(series), seed, "steps")[:, None]
    steps = (spread * horizon / each).astype(np.int64).ravel() + 1
    series, drawn = np.repeat(series, each), np.repeat(drawn, each)
    cells, is_known = panel.starts[series] + drawn, drawn + steps < ends[series]
    for cell in cells, cells + steps:
        is_known &= np.isfinite(panel.values.take(cell, mode="clip"))
    series, drawn, steps, cells = (one[is_known] for one in (series, drawn, steps, cells + steps))
    covariates = {
        one.name: panel.covariates[one.name][series if one.role == "fixed" else cells]
        for one in layout.with_role("known", "fixed")
    }
    periods = panel.first_periods[series] + drawn + steps
    return Cases(series, drawn, drawn + 1, steps, periods, covariates)


def with_short_histories(cases: Cases, seed: int) -> Cases:
    """Hide most or all of the history of a few cases, to learn what short and new series do."""
    numbers = cases.origin_numbers()
    chances = _uniforms(numbers[-1] + 1, seed, "short")[numbers] / _SHORTENED_SHARE
    kept = np.square(np.maximum(1.5 * chances - 0.3, 0)) * _LONGEST_SHORTENED / 1.44
    shortened = np.minimum(cases.lengths, kept.astype(np.int64))
    return replace(cases, lengths=np.where(chances < 1, shortened, cases.lengths))


def ahead(panel: Panel, series: Array, periods: Array, covariates: dict[str, Array]) -> Cases:
    """Return the cases of these periods, from each series' last value. New series are negative."""
    lengths = panel.of_series(panel.lengths, series, 0)
    steps = periods - (panel.of_series(panel.first_periods, series, 0) + lengths - 1)
    steps = np.where(lengths > 0, steps, np.maximum(periods - panel.last_periods.max(), 1))
    return Cases(series, lengths - 1, lengths, steps, periods, covariates)


def read_future(source: Source, index: Index, panel: Panel, layout: Layout, horizon: int) -> Cases:
    """Return the case of each row of a table of times to come."""
    timeline = layout.timeline
    periods = timeline.periods(index.read_times(timeline))[index.places]
    numbers = np.array([panel.numbers.get(key, ~at) for at, key in enumerate(keys_of(index.ids))])
    series, names = numbers[index.series], [*map(str, source.names or ())]
    require_known_covariates(layout, names)
    covariates = {}
    for one in layout.with_role("known", "fixed"):
        if one.name in names:
            covariates[one.name] = one.encode(source.column(position_of(source, one.name, "")))
        else:
            covariates[one.name] = panel.of_series(panel.covariates[one.name], series, np.nan)
    cases = ahead(panel, series, periods, covariates)
    if (cases.steps < 1).any():
        index.refuse(
            int((cases.steps < 1).argmax()),
            "is not after that series' last value: to forecast it as it looked then, give a "
            "history that ends before it",
        )
    if (is_far := periods > panel.last_periods.max() + horizon + timeline.skipped).any():
        index.refuse(
            int(is_far.argmax()),
            f"is more than the horizon of {horizon:,} periods after the history: give a newer "
            "history, or fit with a longer horizon",
        )
    if len(new := np.flatnonzero(numbers < 0)):
        others = f" (and {len(new) - 1:,} more)" * (len(new) > 1)
        warn_only(
            f"the series {name_of(index.ids, new[0])}{others} is not in the history, and is "
            "forecast as a new one, from the others"
        )
    return cases


def require_known_covariates(layout: Layout, names: list[str]) -> None:
    if lacking := [one.name for one in layout.with_role("known") if one.name not in names]:
        raise ValueError(
            f"a forecast needs the coming values of {listing(lacking, 20)}: give them in the rows "
            "of future, or, if they are not known ahead, fit with them listed in past_only"
        )


def _uniforms(count: int, seed: int, purpose: str) -> Array:
    return random.uniforms(random.keys_of(np.arange(count)), random.derive(seed, purpose))
