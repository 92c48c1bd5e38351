"""What is done to a trained model before it is returned, mostly from its held-out predictions.

To add a calibrator, write a function from one `Draft` to another, and list it in `CALIBRATORS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.auto import scales, threshold
from anyboost.auto.config import Config
from anyboost.auto.tallies import with_tallies
from anyboost.boosting.levels import with_stand_ins
from anyboost.data.table import Dataset
from anyboost.losses.distributions import SCALE
from anyboost.losses.survival import LIFETIMES
from anyboost.model.intervals import measure_misses
from anyboost.model.model import Model, reweigh
from anyboost.parallel import portable
from anyboost.tasks.survival import Survival
from anyboost.training.out_of_fold import HeldOut
from anyboost.utils.arrays import Array

_ROWS_FOR_SCALE, _ROWS_FOR_QUANTILES = 1000, 5000  # the tails need more


@dataclass(frozen=True, eq=False)
class Draft:
    """A model, and its held-out predictions, which must change as it does."""

    model: Model
    config: Config
    data: Dataset  # the training rows
    held: HeldOut | None  # None if no rows could be held out
    within: HeldOut | None  # see `Outcome`

    def changed(self, **fields: Any) -> Self:
        """Return the draft with some of its model's fields replaced."""
        return replace(self, model=replace(self.model, **fields))

    def rescored(self, shift: Array | float = 0.0, factor: Array | float = 1.0) -> Self:
        """Return the draft with what its rounds add multiplied, and then with a constant added.

        Each is one number, or has one for each output.
        """
        ensemble, column = self.model.ensemble, np.reshape(factor, (-1, 1))

        def follow(held: HeldOut) -> HeldOut:
            start = held.rows.offsets(len(ensemble.base)) + ensemble.base[:, None]
            scores = held.scores + (column - 1) * (held.scores - start)
            return held.with_scores(scores + np.reshape(shift, (-1, 1)))

        scaled = ensemble if (column == 1).all() else ensemble.scaled(factor)
        draft = self.changed(ensemble=replace(scaled, base=ensemble.base + shift))
        held, within = (own and follow(own) for own in (self.held, self.within))
        return replace(draft, held=held, within=within)


class Calibrator(NamedTuple):
    """`apply` returns its draft as it is if it has nothing to do.

    `wanted_rows` says how many held-out predictions it would like from models like the final one.
    With none, it gets only those that the fit has anyway, which may be from a rougher search.
    """

    apply: Callable[[Draft], Draft]
    wanted_rows: Callable[[Config, Dataset], int] = lambda config, data: 0


def add_stand_ins(draft: Draft) -> Draft:
    """Give the model a way for values that training never met."""
    ensemble, held = with_stand_ins(draft.model.ensemble, draft.data), draft.held
    if ensemble is not draft.model.ensemble and held is not None and held.is_held is None:
        held = held.with_scores(np.ascontiguousarray(ensemble.scores(held.rows)))
    return replace(draft.changed(ensemble=ensemble), held=held)


def match_total(draft: Draft) -> Draft:
    """Under a log link, make the training rows' predictions sum to their targets."""
    if not draft.config.match_total:
        return draft
    data, model = draft.data, draft.model
    predicted = data.mean(portable.exp(model.ensemble.scores(data)))
    observed = data.mean(model.link.of_targets(data.y_by_target))
    is_possible = (observed > 0) & (predicted > 0) & np.isfinite(predicted)
    ratios = np.divide(observed, predicted, out=np.ones(len(observed)), where=is_possible)
    return draft.rescored(shift=portable.log(ratios))


def calibrate_scale(draft: Draft) -> Draft:
    """Make a distribution's scales suit rows that the model did not train on; see `auto.scales`."""
    if draft.model.link.distribution is None:
        return draft
    base, config = draft.model.ensemble.base, draft.config
    is_scale = np.arange(len(base)) == SCALE
    if config.is_auto("scale_factor"):
        held, within = (
            scales.aligned(own, draft.model.ensemble) for own in (draft.held, draft.within)
        )
        draft = replace(draft, held=held, within=within)
    if config.is_auto("scale_power"):
        config = config.fill(scale_power=scales.best_power(draft.held, base))
    if config.scale_power != 1:
        draft = draft.rescored(factor=np.where(is_scale, config.scale_power, 1.0))
    if config.is_auto("scale_factor"):
        config = config.fill(scale_factor=scales.best_factor(draft.held, config.scale_power))
    if config.scale_factor != 1:
        draft = draft.rescored(shift=is_scale * portable.log(config.scale_factor))
    if config.is_auto("local_scale_factor"):
        config = config.fill(
            local_scale_factor=scales.best_factor(draft.within, config.scale_power)
        )
    shift = is_scale * portable.log(config.local_scale_factor)
    draft = draft.changed(ensemble=draft.model.ensemble.shifted_within_range(shift))
    return replace(draft, config=config)


def calibrate_quantiles(draft: Draft) -> Draft:
    """Measure how far held-out targets fall outside several quantiles, for `predict_interval`."""
    model, held = draft.model, draft.held
    if len(model.quantiles) < 2 or held is None:
        return draft
    return draft.changed(
        calibration=measure_misses(model.link, held.rows, held.scores, model.quantiles)
    )


def choose_threshold(draft: Draft) -> Draft:
    """Set the threshold that is given, or the best by the metric that is named."""
    given, earlier = draft.config.threshold, draft.config.task.known_model
    if not isinstance(given, str):
        return draft.changed(threshold=None if given is None else float(given))
    best = threshold.best_threshold(given, draft.held, draft.model.link) if draft.held else None
    if best is None and earlier is not None and earlier.threshold is not None:
        return draft.changed(threshold=earlier.threshold)
    if best is None:
        raise ValueError(
            f"threshold={given!r} needs held-out rows of both classes, and there are too few: "
            "give X_val and y_val that have both, or give the threshold as a number"
        )
    # It was chosen among the weighted probabilities.
    return draft.changed(threshold=reweigh(best, 1 / (draft.model.weight_ratio or 1)))


def calibrate_lifetimes(draft: Draft) -> Draft:
    """Take the AFT scale from the rows that chose the round. On training rows it shrinks."""
    config, task, held, baseline = draft.config, draft.config.task, draft.held, draft.model.baseline
    is_searched = config.is_auto("n_estimators") or config.early_stopping_rounds
    if not (
        isinstance(task, Survival) and task.loss == "aft" and is_searched and held and baseline
    ):
        return draft
    scale = task.scale_of(held.rows, held.scores[0])
    shift = LIFETIMES[task.distribution].mean * (scale - baseline.scale)  # keeps the mean log time
    return draft.changed(baseline=baseline._replace(scale=scale, shift=shift))


def tally_bands(draft: Draft) -> Draft:
    """Record what the training rows show in each band of a glass box."""
    if not draft.config.is_glass_box:
        return draft
    return replace(
        draft, model=with_tallies(draft.model, draft.config.task.objective(), draft.data)
    )


def _rows_for_scale(config: Config, data: Dataset) -> int:
    return _ROWS_FOR_SCALE if config.is_auto("scale_factor") else 0


def _rows_for_quantiles(config: Config, data: Dataset) -> int:
    earlier = config.task.known_model
    is_due = config.is_auto("n_estimators") or (earlier and earlier.calibration)
    return _ROWS_FOR_QUANTILES if is_due and len(config.task.objective().quantiles) > 1 else 0


def _rows_for_threshold(config: Config, data: Dataset) -> int:
    return threshold.wanted_rows(data) if isinstance(config.threshold, str) else 0


#: In the order in which they act. Those that change the scores come before those that read them.
CALIBRATORS = [
    Calibrator(add_stand_ins),
    Calibrator(match_total),
    Calibrator(calibrate_scale, _rows_for_scale),
    Calibrator(calibrate_quantiles, _rows_for_quantiles),
    Calibrator(choose_threshold, _rows_for_threshold),
    Calibrator(calibrate_lifetimes),
    Calibrator(tally_bands),
]
