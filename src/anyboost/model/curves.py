"""What turns a survival model's risks into survival curves."""

from typing import NamedTuple

import numpy as np

from anyboost.losses.survival import LIFETIMES
from anyboost.parallel import portable
from anyboost.utils.arrays import Array
from anyboost.utils.checks import require, require_array

_LEAST_EVENTS, _MOST_STEPS = 2, 2000  # in a step of a saved cumulative hazard; of them in all
_FAR = 700.0  # in scales; beyond it, every family's survival is 0 or 1


class BaselineSurvival(NamedTuple):
    """Survival beyond t is that of a standard lifetime beyond (log u + risk + shift) / scale.

    In an accelerated failure time model, u is t. In a Cox model it is the baseline's cumulative
    hazard at t, the lifetime is Weibull's, and the scale is one.
    """

    distribution: str  # a key of `LIFETIMES`
    scale: float
    horizon: float  # about how long the training rows were followed
    times: Array | None = None  # Cox only: where the cumulative hazard steps up, ascending
    log_hazards: Array | None = None  # its logarithm from each of those times on
    shift: float = 0.0

    def check(self) -> None:
        """Raise unless what a file holds is a baseline."""
        require(self.distribution in LIFETIMES and abs(self.shift) < np.inf, "baseline")
        require(0 < self.scale < np.inf and 0 <= self.horizon < np.inf, "baseline")
        if self.times is not None or self.log_hazards is not None:
            times, log_hazards = np.asarray(self.times), np.asarray(self.log_hazards)
            for steps in times, log_hazards:
                require_array(steps, float, (times.size,), "baseline")
                require((np.diff(steps) >= 0).all(), "baseline")

    def curves(self, risks: Array, times: Array) -> Array:
        """Return the chance of lasting beyond each time, shaped (risks, times)."""
        if self.times is None or self.log_hazards is None:
            logarithms = portable.log(times)
        else:
            steps = np.searchsorted(self.times, times, "right")
            logarithms = np.append(-np.inf, self.log_hazards)[steps]
        standardised = ((logarithms + self.shift + risks[:, None]) / self.scale).clip(-_FAR, _FAR)
        return portable.exp(LIFETIMES[self.distribution].log_survival(standardised))


def horizon_of(bounds: Array) -> float:
    """Return a round time just beyond nearly all rows' times, which no single row decides."""
    ends = np.where(bounds[:, 1] < np.inf, bounds[:, 1], bounds[:, 0])
    digits, exponent = f"{np.quantile(ends, 0.99, method='lower'):.1e}".split("e")
    return float(f"{float(digits) + 0.1:.1f}e{exponent}")


def pooled_steps(bounds: Array, log_hazards: Array, horizon: float) -> tuple[Array, Array]:
    """Return a cumulative hazard's times and logarithms, with no step that is one row's.

    `log_hazards` has a value for each distinct time of an event. Consecutive events are pooled
    until a step has enough of them, and any that are left at the end are left out. A step is at its
    median event's time if several events share that, and else at a round time among its events.
    """
    events = np.sort(bounds[bounds[:, 1] < np.inf, 0])
    times, ties = np.unique(events, return_counts=True)
    totals, least = ties.cumsum(), max(_LEAST_EVENTS, len(events) // _MOST_STEPS)
    # A grid that follows the rows' mean time suits any unit, and the root keeps it off their times.
    unit, steps, kept, first = np.sqrt(2) * bounds[:, 0].mean(), [], [], 0
    while (last := np.searchsorted(totals, first + least)) < len(times):
        median = np.searchsorted(totals, (first + totals[last]) // 2, "right")
        is_shared = ties[median] >= _LEAST_EVENTS
        steps.append(times[median] if is_shared else _roundest(events[first], times[last], unit))
        kept.append(int(last))
        first = totals[last]
    return np.array(steps or [horizon]), log_hazards[kept or [-1]]


def _roundest(low: float, high: float, unit: float) -> float:
    """Return the point between two times that lies on the coarsest grid of `unit` halved."""
    spacing = unit
    while (point := (np.floor(low / spacing) + 1) * spacing) > high:
        spacing /= 2
    return point
