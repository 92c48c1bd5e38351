"""Calibrating a distribution's scales on rows that the model did not train on.

A model's errors on its training rows are smaller than on new ones, so the scales that it fits are
too narrow, and often too different from row to row. A factor mends their level, and a power their
variation.
"""

from dataclasses import replace

import numpy as np

from anyboost.auto.config import Config
from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.distributions import SCALE
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.parallel import portable
from anyboost.training.out_of_fold import HeldOut
from anyboost.utils.arrays import Array

_POWERS = 0.5, 0.625, 0.75, 0.875, 1.125, 1.25
_LEAST_GAIN = 2.0  # in the log-likelihood of all the rows, for a power other than one
_NEGLIGIBLE = 0.2  # of a large scale


def aligned(held: HeldOut | None, ensemble: Ensemble) -> HeldOut | None:
    """Return the predictions with their scales moved to the level of those of the final model.

    Its errors on new rows are like those of the folds' models. Its scales may be far from theirs,
    as they shrink with how closely a model fits its own training rows.
    """
    if held is None or held.is_held is None:
        return held
    if held.is_latest:  # such rows get no local rounds
        ensemble = replace(ensemble, stages=tuple(s for s in ensemble.stages if s.outside is None))
    scores = held.scores.copy()
    scores[SCALE] += _counted(held).mean(ensemble.scores(held.rows)[SCALE] - scores[SCALE])
    return held.with_scores(scores)


def best_factor(held: HeldOut | None, power: float) -> float:
    """Return what the scales should be multiplied by, once they have been raised to the `power`."""
    if held is None:
        return 1.0
    return float(portable.exp(_best_shift(held.loss, _counted(held, power), held.scores)))


def _counted(held: HeldOut, power: float = 1.0) -> Dataset:
    """Return the rows, with hardly any weight on those whose scale, before the `power`, is tiny.

    Their targets may be constant, as on the days when a shop is closed, and would then decide the
    intervals of all the others.
    """
    rows, logs = held.rows, held.scores[SCALE]
    large = rows.parallel.quantiles(logs, 0.9)[0]
    ratios = _NEGLIGIBLE * portable.exp(np.minimum((large - logs) / power, 50))
    return replace(rows, weight=rows.weigh(1 / (1 + (ratios * ratios) ** 2)))


def best_power(held: HeldOut | None, base: Array) -> float:
    """Return the power of each scale's ratio to the `base` scale that suits the rows best."""
    if held is None:
        return 1.0
    rows, loss = _counted(held), held.loss
    start = rows.offsets(len(base))[SCALE] + base[SCALE]

    def total_loss(power: float) -> float:
        scores = held.scores.copy()
        scores[SCALE] = start + power * (scores[SCALE] - start)
        scores[SCALE] += _best_shift(loss, rows, scores)
        return loss.mean(rows, scores) * rows.total_weight - _LEAST_GAIN * (power == 1)

    return min((1.0, *_POWERS), key=total_loss)


def as_calibrated(metric: ValidationMetric, config: Config) -> ValidationMetric:
    """Return the metric of a model whose scales will yet be multiplied by `scale_factor`."""
    is_auto = config.is_auto("scale_factor")
    if not metric.needs_distribution or not (is_auto or config.scale_factor != 1):
        return metric

    def compute(loss: Objective, rows: Dataset, scores: Array) -> float:
        moved = scores.copy()
        moved[SCALE] += (
            _best_shift(loss, rows, scores) if is_auto else portable.log(config.scale_factor)
        )
        return metric.compute(loss, rows, moved)

    return replace(metric, compute=compute)


def _best_shift(loss: Objective, rows: Dataset, scores: Array) -> float:
    family = LINKS[loss.link].distribution
    assert family is not None
    return family.best_scale_shift(family.prepare_targets(rows.y_by_target[0]), scores.T, rows.mean)
