"""What all the runs of one fit share: the metrics, the callbacks, the clock and the checkpoint."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from anyboost.callbacks import Progress
from anyboost.metrics.base import ValidationMetric
from anyboost.model.report import History
from anyboost.parallel.calls import Call, end_if_abandoned
from anyboost.parallel.context import ParallelContext
from anyboost.training.checkpoint import Checkpoint

_TRAINING_SHARE = 0.95  # of a time limit; the rest is for making the model


class Stopped(Exception):
    """A callback or the time limit has ended the fit, so no further run may start."""


@dataclass(frozen=True)
class Clock:
    """A clock starts when it is made."""

    time_limit: float | None = None
    started: float = field(default_factory=lambda: monotonic())

    @property
    def deadline(self) -> float:
        return self.started + self.time_limit * _TRAINING_SHARE if self.time_limit else math.inf


@dataclass
class Session:
    """The first metric, on the last validation set, decides which round is the best."""

    metrics: Sequence[ValidationMetric]
    clock: Clock = field(default_factory=Clock)
    callbacks: Sequence[Callable[[Progress], object]] = ()
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    ends_the_fit: bool = True  # whether a stop raises `Stopped`, or only cuts each run short
    #: Begins some runs on another thread. A plain `Call` leaves them until their result is wanted.
    begin: Callable[[Callable[[], Any]], Call[Any]] = Call

    member: str = ""  # of a blend, which the runs are now for
    runs_left: int = 1  # as the fit expects; it may change its mind
    runs_done: int = 0
    _done: float = 0.0

    @property
    def is_side_by_side(self) -> bool:
        """Whether runs may overlap. Nothing can then stop the fit but an error."""
        return self.begin is not Call

    def aside(self, metrics: Sequence[ValidationMetric] | None = None) -> "Session":
        """Return a session for runs whose models are never kept. It shares only the clock."""
        return Session(metrics or self.metrics, self.clock, ends_the_fit=False)

    def is_told_to_stop(
        self, purpose: str, rounds: int, total: int, history: History, parallel: ParallelContext
    ) -> bool:
        """Tell the callbacks of a round, and return whether one or the clock ends the fit."""
        clock = self.clock
        end_if_abandoned()
        if not (self.callbacks or clock.time_limit):
            return False
        latest = {rows: {name: own[name][-1] for name in own} for rows, own in history.items()}
        seconds = monotonic() - clock.started
        time_used = seconds / (clock.deadline - clock.started or math.ulp(0))
        done = min(1.0, max(time_used, self._share_done(purpose, rounds / total)))
        rises = self.metrics[0].higher_is_better
        progress = Progress(purpose, rounds, total, latest, seconds, done, self.member, rises)
        answers = [call(progress) for call in self.callbacks] + [monotonic() >= clock.deadline]
        return bool(parallel.count(any(isinstance(a, bool | np.bool_) and a for a in answers)))

    def finish_run(self, purpose: str) -> None:
        self._done = self._share_done(purpose, 1.0)
        self.runs_done, self.runs_left = self.runs_done + 1, self.runs_left - 1

    def _share_done(self, purpose: str, share_of_run: float) -> float:
        runs = max(self.runs_left, 2 if purpose == "search" else 1)  # a search is never the last
        return self._done + (1 - self._done) * share_of_run / runs
