"""Prediction intervals: a distribution's own, or by split conformal prediction.

Quantiles are conformalised as in CQR (Romano et al. 2019), and a distribution by the share of it
that lies below each target (Chernozhukov et al. 2021). Either way, the intervals are nested.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.links import Link
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import require

LEAST_ROWS = 4  # to calibrate on: two pairs
_POINTS = 4096  # misses beyond this many are summarised by their quantiles
_LEAST_TIED_SHARE, _LEAST_TIED_ROWS = 0.01, 10  # at the end of a range, to show a floor or a cap
_TAIL = 1e-12  # the least probability that is told from zero


class Calibration(NamedTuple):
    """How far the targets of unseen rows fell outside each band; negative inside it.

    A band is one target's prediction, or else a pair of quantiles. Several pairs make one band,
    which moves from the innermost pair to the outermost, so that its intervals are nested. Before
    format version 3, each pair was a band of its own, and there were no `positions`.
    """

    rows: int
    levels: list[float]  # the quantiles, if there are several
    misses: list[Array]  # for each band, in ascending order; see `_upper_bounds`
    counts: list[Array]  # how many rows each miss stands for
    positions: Array | None = None  # beside each miss: how many pairs the band has moved outwards

    def check(self, outputs: int) -> None:
        """Raise unless what a file holds fits a model with so many outputs."""
        levels, arrays, bands = self.levels, self.misses + self.counts, len(self.misses)
        require(len(levels) in (0, outputs) and len(levels) != 1 and self.rows > 0, "calibration")
        require(len(self.counts) == bands, "calibration")
        if self.positions is None:
            require(bands == (len(levels) // 2 or outputs), "calibration")
        else:
            require(bands == 1 and levels, "calibration")
            arrays.append(self.positions)
        require(all(a.dtype == float and a.ndim == 1 and a.size for a in arrays), "calibration")
        require(np.isfinite(np.concatenate([levels, *arrays])).all(), "calibration")

    def intervals(self, predictions: Array, coverage: float) -> Array:
        """Return lower and upper bounds, shaped (rows, targets, 2)."""
        rank = math.ceil((self.rows + 1) * coverage - 1e-9)
        if rank > self.rows:
            raise ValueError(
                f"coverage={coverage} needs at least {math.ceil(coverage / (1 - coverage) - 1e-9)} "
                f"calibration rows, and the model had {self.rows}: call calibrate with more"
            )
        places = [np.searchsorted(counts.cumsum(), rank - 1e-6) for counts in self.counts]
        pairs = zip(self.misses, places, strict=True)
        margins = np.array([misses.take(place, mode="clip") for misses, place in pairs])
        low, high = _bands(predictions, self.levels)
        middle = (low + high) / 2  # a negative margin may close a band, but not turn it inside out
        if self.positions is not None:
            position = self.positions.take(places[0], mode="clip")
            low, high, middle = _moved(low, position), _moved(high, position), middle[:, -1:]
        ends = np.minimum(low - margins, middle), np.maximum(high + margins, middle)
        bounds = np.stack(ends, axis=-1)
        if self.levels:
            spans = np.subtract(self.levels[::-1], self.levels)[: len(margins)]
            return bounds[:, [np.abs(spans - coverage).argmin()]]
        return bounds


def measure_misses(
    link: Link, data: Dataset, scores: Array, quantiles: Sequence[float]
) -> Calibration | None:
    """Return the calibration that raw scores, (outputs, rows), give on enough new rows."""
    y, predictions = link.of_targets(data.y), _predictions(link, scores.T)
    if link.distribution is not None:
        # A count covers a range of probabilities, and is inside an interval that reaches any.
        cdf = link.distribution.frozen(scores.T).cdf
        y = np.clip(0.5, cdf(np.nextafter(y, -np.inf)) + _TAIL, cdf(y))
    levels = list(quantiles) if len(quantiles) > 1 else []
    if len(np.atleast_2d(y)) != (1 if levels else predictions.shape[1]):
        raise ValueError("y must have the same columns as the y that the model was fitted on")
    if data.total_rows < LEAST_ROWS:
        return None
    if levels:
        (misses, positions), counts = _upper_bounds(data, _places(y, *_bands(predictions, levels)))
        return Calibration(data.total_rows, levels, [misses], [counts], positions)
    each, counts = _upper_bounds(data, np.abs(predictions.T - y))
    return Calibration(data.total_rows, levels, each, [counts] * len(each))


def find_intervals(
    link: Link, scores: Array, calibration: Calibration | None, coverage: float
) -> Array:
    """Return lower and upper bounds, shaped (rows, targets, 2), from raw scores."""
    if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9; got {coverage!r}")
    if calibration is not None:
        bounds = calibration.intervals(_predictions(link, scores), coverage)
    elif link.distribution is not None:
        bounds = np.full((len(scores), 1, 2), [0.5 - coverage / 2, 0.5 + coverage / 2])
    else:
        raise ValueError(
            "predict_interval needs rows that the model never saw: call calibrate(X, y) with some, "
            "or fit with loss='normal', or with quantile=[0.05, 0.5, 0.95] and "
            "n_estimators='auto', but not effort='quick'"
        )
    if link.distribution is not None:
        return link.distribution.frozen(scores).ppf(bounds.T.clip(_TAIL, 1 - _TAIL)).T
    return bounds.clip(min=0) if link.is_positive else bounds


def find_limits(data: Dataset, link: Link, earlier: Array | None) -> Array:
    """Return the least and the most that each target can be, as far as these rows show.

    A target keeps its sign if it always has, a proportion stays below one, and an extreme that many
    rows share is a floor or a cap. Any `earlier` limit stays if these rows keep to it.
    """
    y, parallel = link.of_targets(data.y_by_target), data.parallel
    ends = np.stack([-y.min(axis=1, initial=np.inf), y.max(axis=1, initial=-np.inf)], axis=1)
    ends = parallel.allreduce_max(ends)  # negated at the lower end, as the limits are until last
    limits, signs = np.where(ends <= 0, 0.0, np.inf), np.array([-1.0, 1.0])
    if data.offset is None:  # an offset may be larger on other rows
        limits[(ends[:, 0] <= 0) & (ends[:, 1] > 0) & (ends[:, 1] <= 1), 1] = 1
        tied = parallel.allreduce_sum((y[:, None] == (ends * signs)[..., None]).sum(axis=2))
        is_tied = tied >= max(_LEAST_TIED_ROWS, _LEAST_TIED_SHARE * data.total_rows)
        limits = np.where(is_tied, ends, limits)
    if earlier is not None:
        limits = np.where(ends <= earlier * signs, earlier * signs, limits)
    return limits * signs + 0.0


def _predictions(link: Link, scores: Array) -> Array:
    """Return what the bands lie around. For a distribution, it is its median's probability."""
    if link.distribution is not None:
        return np.full((len(scores), 1), 0.5)
    return link.of_targets(link.inverse(scores).T).T


def _bands(predictions: Array, levels: list[float]) -> tuple[Array, Array]:
    """Return each band's lower and upper predictions, as columns."""
    if not levels:
        return predictions, predictions
    pairs = len(levels) // 2
    return predictions[:, :pairs], predictions[:, ::-1][:, :pairs]


def _places(y: Array, low: Array, high: Array) -> Array:
    """Return the miss and the position of the narrowest band that holds each target, (2, rows).

    The band narrows only at the innermost pair and widens only at the outermost, so the two
    numbers put the rows in the same order.
    """
    below, above = low.T - y, y - high.T
    misses = np.where(below[-1] >= above[-1], below, above)  # of each pair, from the outside in
    gaps = np.diff(misses, axis=0)
    moves = np.divide(misses[1:], gaps, out=1.0 * (misses[1:] > 0), where=gaps > 0).clip(0, 1)
    positions = sum(moves, np.zeros(len(low)))  # in one order, however many rows a shard has
    return np.stack([misses[-1].clip(max=0) + misses[0].clip(min=0), positions])


def _moved(ends: Array, position: float) -> Array:
    """Return one end of the band, from that end of each pair, given from the outside in."""
    moved = ends[:, -1]
    for passed, gap in enumerate(np.diff(ends[:, ::-1]).T):
        moved = moved + gap * np.clip(position - passed, 0, 1)
    return moved[:, None]


def _upper_bounds(data: Dataset, runs: Array) -> tuple[list[Array], Array]:
    """Return bounds on the order statistics of each run, and how many ranks each bound is for.

    An order statistic is one row's value, which a model must not hold. So the sorted values are
    averaged in pairs, and each mean bounds the ranks up to the lower of its two.
    """
    size = min(data.total_rows, _POINTS)
    step, starts = data.total_rows / size, starts_of([len(data)] * len(runs))
    values, counts, starts = data.parallel.summarise(np.sort(runs).ravel(), starts, _POINTS)
    ranks, bounds = np.arange(size % 2, size), []
    for run in itertools.starmap(slice, itertools.pairwise(starts)):
        ordered = values[run][counts[run].cumsum().searchsorted((ranks + 0.5) * step)]
        means = ordered[::2] / 2 + ordered[1::2] / 2
        # The lower of the last pair is at least the mean before it, which bounds the upper.
        bounds.append(np.append(means, 2 * means[-1] - means[-2]))
    return bounds, np.diff(np.append(ranks[::2] + 1, size), prepend=0) * step
