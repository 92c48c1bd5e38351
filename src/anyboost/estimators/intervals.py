"""Prediction intervals by split conformal prediction."""

import itertools
import math
from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.checks import require

_POINTS = 4096  # misses beyond this many are summarised by their quantiles
_MOST_RESERVED, _RESERVED_SHARE = 10_000, 0.2


def reserved_share(rows: int) -> float:
    return min(_RESERVED_SHARE, _MOST_RESERVED / rows)


def _bands(predictions: Array, levels: list[float]) -> tuple[Array, Array]:
    """Each band's lower and upper predictions, as columns. Quantiles pair from the outside in."""
    if not levels:
        return predictions, predictions
    pairs = len(levels) // 2
    return predictions[:, :pairs], predictions[:, ::-1][:, :pairs]


def measure_misses(data: Dataset, predictions: Array, levels: list[float]) -> dict[str, Any]:
    """How far outside each band the targets fall; negative inside it."""
    low, high = _bands(predictions, levels)
    misses = np.sort(np.maximum(low.T - data.y, data.y - high.T), axis=1)
    starts = starts_of([len(data)] * len(misses))
    values, counts, starts = data.team.summarise(misses.ravel(), starts, _POINTS)
    runs = [slice(*ends) for ends in itertools.pairwise(starts)]
    return {
        "rows": data.total_rows,
        "levels": levels,
        "misses": [values[run].copy() for run in runs],
        "counts": [counts[run].copy() for run in runs],
    }


def check_calibration(calibration: dict[str, Any], outputs: int) -> None:
    levels, runs = calibration["levels"], calibration["misses"] + calibration["counts"]
    require(len(levels) in (0, outputs) and len(levels) != 1, "calibration")
    require(
        len(runs) == 2 * (len(levels) // 2 or outputs) and calibration["rows"] > 0, "calibration"
    )
    require(all(run.dtype == float and run.ndim == 1 and run.size for run in runs), "calibration")
    require(np.isfinite(np.concatenate([levels, *runs])).all(), "calibration")


def intervals(calibration: dict[str, Any], predictions: Array, coverage: float) -> Array:
    """(rows, targets, 2)."""
    if (
        isinstance(coverage, bool)
        or not isinstance(coverage, float | np.floating)
        or not 0 < coverage < 1
    ):
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9; got {coverage!r}")
    rows, levels = calibration["rows"], calibration["levels"]
    rank = math.ceil((rows + 1) * coverage - 1e-9)
    if rank > rows:
        raise ValueError(
            f"coverage={coverage} needs at least {math.ceil(coverage / (1 - coverage) - 1e-9)} "
            f"calibration rows, and the model had {rows}: call calibrate with more"
        )
    margins = np.array(
        [
            misses[min(np.searchsorted(counts.cumsum(), rank - 1e-6), len(misses) - 1)]
            for misses, counts in zip(calibration["misses"], calibration["counts"], strict=True)
        ]
    )
    low, high = _bands(predictions, levels)
    middle = (low + high) / 2  # a negative margin may close a band, but not turn it inside out
    bounds = np.stack([np.minimum(low - margins, middle), np.maximum(high + margins, middle)], -1)
    if levels:
        spans = np.subtract(levels[::-1], levels)[: len(margins)]
        return bounds[:, [np.abs(spans - coverage).argmin()]]
    return bounds
