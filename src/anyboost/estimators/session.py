"""Runs of the loop, and what consumes them: early stopping, progress, callbacks, checkpoints."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Booster, Method
from anyboost.callbacks import Progress
from anyboost.data.table import Dataset
from anyboost.estimators.checkpoint import Checkpoint, History, Record
from anyboost.estimators.progress import progress_bar
from anyboost.metrics.base import Measure

_NEGLIGIBLE = 2e-4  # of all the improvement so far


@dataclass(frozen=True)
class Outcome:
    ensemble: Ensemble
    history: History
    best_round: int  # on the last watched set, by the first metric; without one, the last round
    best_score: float | None


class Session:
    """One call of `fit`, which may take several runs."""

    def __init__(
        self,
        seed: int,
        measures: list[Measure],
        callbacks: Sequence[Callable[[Progress], Any]],
        verbose: bool,
        checkpoint: Checkpoint,
    ) -> None:
        self.seed, self.measures, self.checkpoint = seed, measures, checkpoint
        self.stopped = False  # by a callback, so no more runs should start
        self.least_rounds = 1  # early stopping passes over the rounds before this one
        self._callbacks, self._verbose = callbacks, verbose
        self._started, self._runs = time.monotonic(), 0

    def resumes_from(self, earlier: Ensemble | None) -> Ensemble | None:
        """The rounds that the next run will start with: a checkpoint's, or else `earlier`."""
        records = self.checkpoint.records
        return records[self._runs].ensemble if self._runs < len(records) else earlier

    def run(
        self,
        method: Method,
        data: Dataset,
        watched: Sequence[Dataset],
        total: int,
        *,
        patience: int | None = None,
        earlier: Ensemble | None = None,
        stage: str = "fit",
    ) -> Outcome:
        """Boost up to `total` rounds. With `patience`, stop early and keep the best of them."""
        number, self._runs = self._runs, self._runs + 1
        names = [f"validation_{place}" for place in range(len(watched))]
        names = ["validation"] if len(watched) == 1 else names
        history: History = {name: {m.name: [] for m in self.measures} for name in names}
        if number < len(self.checkpoint.records):
            record = self.checkpoint.records[number]
            if record.finished:
                return self._outcome(record, patience)
            earlier, history = record.ensemble, record.history
        booster = Booster(method, data, watched, self.seed, earlier)
        curve = history[names[-1]][self.measures[0].name] if watched else []
        best = self._best(curve)
        with contextlib.ExitStack() as stack:
            listeners = list(self._callbacks)
            if self._verbose:
                listeners.append(
                    stack.enter_context(progress_bar(stage, len(booster.rounds), total))
                )
            for done in booster.run(total):
                for place, (name, rows) in enumerate(zip(names, watched, strict=True), 1):
                    for measure in self.measures:
                        score = measure.compute(booster.loss, rows, booster.scores_of(place))
                        history[name][measure.name].append(float(score))
                is_early = len(curve) <= self.least_rounds
                if curve and (is_early or self.badness(curve[-1]) < self.badness(curve[best])):
                    best = len(curve) - 1
                if listeners:
                    self._tell(listeners, data, stage, done, total, history)
                if self.stopped or (patience and len(curve) - 1 - best >= patience):
                    break
                if stage == "search" and patience and self._has_levelled(curve, best, patience):
                    break
                if self.checkpoint.is_due():
                    self.checkpoint.keep(number, Record(booster.ensemble(), history))
        record = Record(booster.ensemble(), history, finished=True)
        self.checkpoint.keep(number, record)
        return self._outcome(record, patience)

    def average(self, outcomes: list[Outcome]) -> Outcome:
        """The first outcome, with the mean of their curves; one that ended early stays level."""
        history: History = {}
        for name, curves in outcomes[0].history.items():
            history[name] = {}
            for metric in curves:
                own = [outcome.history[name][metric] for outcome in outcomes]
                length = max(map(len, own))
                padded = [curve + curve[-1:] * (length - len(curve)) for curve in own]
                history[name][metric] = np.mean(padded, axis=0).tolist()
        curve = history[name][self.measures[0].name]
        best = self._best(curve)
        return Outcome(outcomes[0].ensemble, history, best + 1, curve[best])

    def refitted(self, search: Outcome, final: Outcome) -> Outcome:
        """The refit's model with the search's scores, unless a callback has cut the refit short."""
        if self.stopped and len(final.ensemble) < len(search.ensemble):
            return search
        return replace(search, ensemble=final.ensemble)

    def _tell(
        self, listeners: list[Any], data: Dataset, stage: str, done: int, total: int, past: History
    ) -> None:
        scores = {name: {m: curve[-1] for m, curve in own.items()} for name, own in past.items()}
        progress = Progress(stage, done, total, scores, time.monotonic() - self._started)
        answers = [listener(progress) for listener in listeners]
        if self._callbacks:
            stop = any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
            self.stopped = bool(data.team.count(stop))

    def badness(self, score: float | None) -> float:
        """Lower is better, and NaN is worst."""
        if score is None or math.isnan(score):
            return math.inf
        return -score if self.measures[0].higher_is_better else score

    def _has_levelled(self, curve: list[float], best: int, rounds: int) -> bool:
        """On separable data the loss falls for ever, by amounts that no longer matter."""
        if len(curve) < rounds + self.least_rounds:
            return False
        first, lately, least = (self.badness(curve[place]) for place in (0, -rounds - 1, best))
        return 0 < lately - least < _NEGLIGIBLE * (first - least) and best == len(curve) - 1

    def _best(self, curve: list[float]) -> int:
        places = range(self.least_rounds - 1, len(curve))
        return min(
            places, key=lambda place: self.badness(curve[place]), default=max(0, len(curve) - 1)
        )

    def _outcome(self, record: Record, patience: int | None) -> Outcome:
        ensemble, history = record.ensemble, record.history
        curve = next(reversed(history.values()), {}).get(self.measures[0].name)
        if not curve:
            return Outcome(ensemble, history, len(ensemble), None)
        best = self._best(curve)
        best_round = len(ensemble) - len(curve) + best + 1
        kept = ensemble.first(best_round) if patience else ensemble
        return Outcome(kept, history, best_round, curve[best if patience else -1])
