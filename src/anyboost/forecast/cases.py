"""Single forecasts to make, and drawing them from the history, to learn from and to test on."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from anyboost.forecast.panel import Panel
from anyboost.parallel import random
from anyboost.utils.arrays import Array

_LEAST_STEPS, _MOST_STEPS = 6, 12  # that are drawn from one origin
_CELLS_PER_CASE = 200  # of windows, on average; long windows get fewer origins with more steps
_RECENCY = 0.4  # the latest origins are drawn (1 + this) / (1 - this) times as often as the first
_SHORTENED_SHARE = 0.04  # of the origins
_SHORT_LENGTHS = 0, 0, 0, 0, 1, 2, 3, 5, 8, 12, 17, 24  # to which those are cut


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

    def origins_only(self) -> Self:
        """Return the first case of each run."""
        return self[np.unique(self.origin_numbers(), return_index=True)[1]]


class Sampler(NamedTuple):
    """Draws cases. It counts a series by its known values, so that gaps take up no draws."""

    panel: Panel
    horizon: int
    seed: int

    def draw(self, size: int, window: int, *, first: Array, stop: Array, end: Array) -> Cases:
        """Draw about `size` cases whose outcomes are known.

        A series' origins are its values from `first` to before `stop`, and its outcomes are among
        those before `end`.
        """
        panel, available = self.panel, np.maximum(stop - first, 0)
        ends = panel.lengths_of(np.arange(len(panel)), end)
        horizon = max(1, min(self.horizon, int(ends.max()) - 1))
        wanted = min(size // min(horizon, _LEAST_STEPS), size * _CELLS_PER_CASE // window)
        series, ages = self._origins(available, max(1, wanted))
        origins = panel.lengths_of(series, stop[series] - ages) - 1

        # A few origins get every step, or some steps might never be drawn.
        most_steps = max(_MOST_STEPS, size // (8 * max(1, len(series))))
        each = max(1, min(horizon, most_steps, size // max(1, len(series))))
        strata = np.arange(each) + self._uniforms(len(series), "steps")[:, None]
        steps = (strata * horizon / each).astype(np.int64).ravel() + 1
        series, origins = np.repeat(series, each), np.repeat(origins, each)
        cells = panel.starts[series] + origins + steps
        outcomes = panel.values.take(cells, mode="clip")
        is_known = (origins + steps < ends[series]) & np.isfinite(outcomes)
        series, origins, steps, cells = (one[is_known] for one in (series, origins, steps, cells))
        covariates = {
            one.name: panel.covariates[one.name][series if one.role == "fixed" else cells]
            for one in panel.layout.with_role("known", "fixed")
        }
        periods = panel.first_periods[series] + origins + steps
        return Cases(series, origins, origins + 1, steps, periods, covariates)

    def shorten(self, cases: Cases) -> Cases:
        """Hide most or all of the history of a few cases, to learn what short and new series do."""
        numbers = cases.origin_numbers()
        chances = self._uniforms(numbers[-1] + 1, "short")[numbers] / _SHORTENED_SHARE
        short = np.take(_SHORT_LENGTHS, (chances * len(_SHORT_LENGTHS)).astype(int), mode="clip")
        lengths = np.where(chances < 1, np.minimum(cases.lengths, short), cases.lengths)
        return replace(cases, lengths=lengths)

    def _origins(self, available: Array, wanted: int) -> tuple[Array, Array]:
        """Return the series of some different origins, and how far each is before its latest."""
        # Long series get more origins, but not in proportion, or they would drown the short ones.
        shares = np.sqrt(available)
        for _ in range(4):
            shares = np.minimum(shares * wanted / max(shares.sum(), 1e-9), available)
        counts = (shares + self._uniforms(len(shares), "counts")).astype(np.int64)
        series = np.repeat(np.arange(len(counts)), counts)
        later = np.cumsum(counts)[series] - np.arange(len(series)) - 1  # origins of the same series
        ages = (later + self._uniforms(len(series), "origins")) / counts[series]
        ages *= 1 - _RECENCY * (1 - ages)
        return series, later + (ages * (available - counts + 1)[series]).astype(np.int64)

    def _uniforms(self, count: int, purpose: str) -> Array:
        return random.uniforms(random.keys_of(np.arange(count)), random.derive(self.seed, purpose))
