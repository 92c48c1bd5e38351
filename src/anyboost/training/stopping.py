"""Early stopping: when a run should end, and which of its rounds are the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Stage

_NEGLIGIBLE = 2e-4  # of all the improvement so far

#: Lower is better. An entry's position is the number of rounds that the run had then added.
Curve = list[float]


@dataclass(frozen=True)
class Stopping:
    """How many rounds a run adds to its model."""

    rounds: int | tuple[int, ...] = 100  # the most, for all the outputs or for each
    patience: int | None = None  # rounds to wait for a better score; if None, all are kept
    least_rounds: int = 1  # the best round is not before this one
    by_output: bool = False  # whether each output has a curve and a best round of its own

    @property
    def most_rounds(self) -> int:
        return self.rounds if isinstance(self.rounds, int) else max(self.rounds)

    @property
    def has_own_rounds(self) -> bool:
        """Whether each output has a number of rounds of its own."""
        return self.by_output or not isinstance(self.rounds, int)

    def best(self, curve: Curve) -> int:
        places = range(self.least_rounds, len(curve))
        return min(places, key=curve.__getitem__, default=len(curve) - 1)

    def kept(self, curves: Sequence[Curve]) -> int | tuple[int, ...]:
        """Return how many rounds belong in the model of a run that had these curves."""
        if not (self.patience and curves):
            return self.rounds
        return tuple(map(self.best, curves)) if self.by_output else self.best(curves[0])


class EarlyStopping:
    """This follows a run's curves as they grow. A search also ends once they have levelled."""

    def __init__(self, stopping: Stopping, curves: Sequence[Curve], is_search: bool) -> None:
        self._stopping, self._curves, self._is_search = stopping, curves, is_search
        self._best = [stopping.best(curve) for curve in curves]

    def should_stop(self) -> bool:
        """Return whether the round that was just scored should be the last."""
        least, patience = self._stopping.least_rounds, self._stopping.patience
        if not (patience and self._curves):
            return False
        latest, is_improving = len(self._curves[0]) - 1, False
        for place, curve in enumerate(self._curves):
            if latest <= least or curve[-1] < curve[self._best[place]]:
                self._best[place] = latest
                may_level = self._is_search and latest >= patience + max(least, 1)
                is_improving |= not (may_level and _has_levelled(curve, patience))
            else:
                is_improving |= latest - self._best[place] < patience
        return not is_improving


def _has_levelled(curve: Curve, rounds: int) -> bool:
    """On separable data the loss falls for ever, by amounts that no longer matter."""
    return 0 < curve[-rounds - 1] - curve[-1] < _NEGLIGIBLE * (curve[1] - curve[-1])


def mean_curve(curves: Sequence[Curve]) -> Curve:
    """Return the mean of several curves. One that ended early stays level."""
    length = max(map(len, curves))
    curves = [own for own in curves if own or not length]  # a run may have taken no round
    return np.mean([own + own[-1:] * (length - len(own)) for own in curves], axis=0).tolist()


def badness(score: float, higher_is_better: bool) -> float:
    """Return a score turned so that lower is better, and so that NaN is the worst."""
    if math.isnan(score):
        return math.inf
    return -score if higher_is_better else score


def scale_rounds(rounds: int | tuple[int, ...], factor: float) -> int | tuple[int, ...]:
    if isinstance(rounds, int):
        return round(rounds * factor)
    return tuple(round(own * factor) for own in rounds)


def first_rounds(ensemble: Ensemble, rounds: int | tuple[int, ...]) -> Ensemble:
    """Return the first rounds, of which each output may have its own number.

    Each stretch of rounds is then a stage, whose weight is zero for the outputs that have ended.
    """
    if isinstance(rounds, int):
        return ensemble.first(rounds)
    stages, ends = list[Stage](), sorted(set(rounds))
    for start, end in zip([0, *ends], ends, strict=False):
        goes_on = np.array(rounds) >= end
        weight = None if goes_on.all() else goes_on.astype(float)
        for stage in ensemble.first(end).stages:
            skipped = max(0, start - stage.start)
            if own := stage.rounds[skipped:]:
                stages.append(
                    replace(stage, rounds=own, start=stage.start + skipped, weight=weight)
                )
    return replace(ensemble, stages=tuple(stages))
