"""Choosing among configurations, and a number of rounds, on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from anyboost.auto import defaults, warm_start
from anyboost.auto.config import Config
from anyboost.auto.fitting import Fitting
from anyboost.checks.fits import check_classes_on_both_sides
from anyboost.parallel.random import derive
from anyboost.training.fold import Fold
from anyboost.training.out_of_fold import HeldOut, out_of_fold
from anyboost.training.splitters import Split, Splitter, classes_among
from anyboost.training.train import Run, train

_SETTLED = 0.8  # a trial whose best round is within this share of its rounds has stopped improving


class Choice(NamedTuple):
    """The configuration of the final fit, and the search that stands for it, if one does."""

    config: Config
    search: HeldOut | None = None


@dataclass
class Search:
    """The user's validation rows, if there are any, are its one fold."""

    fitting: Fitting
    time_ordered: bool | str
    offer: Callable[[Run[Config]], None] | None = None  # is given each run on the first fold
    warns: bool = True  # of a hold-out that lacks a class
    _folds: dict[int, Fold | None] = field(default_factory=dict)

    def refits(self, config: Config) -> bool:
        return config.is_auto("n_estimators") and not self.fitting.validation

    def choose(self, candidates: list[Config]) -> Choice:
        if len(candidates) == 1 and not self.refits(candidates[0]):
            return Choice(candidates[0])
        config, search = self.race(candidates)
        if not self.refits(config):
            return Choice(config)
        if config.earlier is not None:
            search = warm_start.confirmed(search, config, self.fitting.session.metrics[0])
        return Choice(defaults.for_refit(config, search.kept if search else None), search)

    def race(self, candidates: list[Config]) -> tuple[Config, HeldOut | None]:
        """Return the best candidate and its search.

        With `trial_rounds`, the candidates go from small trees to large, and each has a short
        trial. Once one has stopped improving by then, larger ones are not tried.
        """
        rounds = candidates[0].plan.trial_rounds
        if rounds is None or len(candidates) == 1:
            searches = [(config, self.held_out(config)) for config in candidates]
            return min(searches, key=lambda pair: pair[1].badness if pair[1] else 0.0)
        if (fold := self.fold(candidates[0], 0)) is None:
            return candidates[0], self.held_out(candidates[0])
        trials, session = list[tuple[Config, HeldOut]](), self.fitting.session
        shorts = (replace(one, stopping=replace(one.stopping, rounds=rounds)) for one in candidates)
        # Side by side, nothing can stop the fit, and an unwanted trial must leave no trace.
        offer = None if session.is_side_by_side else self.offer
        trial_of = partial(train, fold=fold, session=session, purpose="search", offer=offer)
        calls = [session.begin(partial(trial_of, short)) for short in shorts]
        for config, call in zip(candidates, calls, strict=True):
            trials.append((config, HeldOut(self.fitting.data, [call.result()])))
            if trials[-1][1].rounds < _SETTLED * rounds:
                break
        for call in calls:
            call.is_abandoned = True
        config, trial = min(trials, key=lambda pair: pair[1].badness)
        run = trial.runs[0]
        if trial.rounds >= _SETTLED * rounds:
            run = train(config, fold, session, "search", run.record, self.offer)
        return config, self.held_out(config, [run])

    def held_out(self, config: Config, done: Sequence[Run[Config]] = ()) -> HeldOut | None:
        """Train on the plan's hold-outs, of which the first may be `done`."""
        data, session, plan = self.fitting.data, self.fitting.session, config.plan
        if not done and (first := self.fold(config, 0)):
            done = [train(config, first, session, "search", offer=self.offer)]
        is_long = done and HeldOut(data, done).rounds > plan.long_search
        further = () if is_long or self.fitting.validation else range(1, plan.holdouts)
        folds = filter(None, (self.fold(config, number) for number in further))
        return out_of_fold(config, data, folds, session, done)

    def fold(self, config: Config, number: int) -> Fold | None:
        """Return a hold-out, which every candidate shares, or None if the rows are too few."""
        if number not in self._folds:
            self._folds[number] = self._cut(config, number)
        return self._folds[number]

    def _cut(self, config: Config, number: int) -> Fold | None:
        data, task = self.fitting.data, config.task
        if self.fitting.validation:
            return Fold(data, self.fitting.validation[-1:])
        splitter = Splitter(task, derive(config.seed, "holdout"), self.time_ordered)
        split = splitter.hold_out(data, config.validation_fraction, number)
        if split is not None and task.classes is not None:
            trained, validated = (
                classes_among(data, side, task.class_count) for side in split.sides
            )
            # Rows that the user did not ask to hold out by time must at least be fit to score.
            needed = task.class_count if config.eval_metric else 2
            is_unasked = self.time_ordered != config.time_ordered
            if is_unasked and min(trained.sum(), validated.sum()) < needed:
                return None
            if self.warns and not number:
                check_classes_on_both_sides(trained, validated, task.classes)
        return split and self.fitting.fold(split)


def k_folds(fitting: Fitting, config: Config, order: bool | str, count: int) -> list[Split]:
    """Return the folds that can be scored. A metric such as AUC needs every class."""
    data, classes = fitting.data, config.task.class_count
    splits = Splitter(config.task, derive(config.seed, "folds"), order).k_fold(data, count)
    needed = max(2, classes) if config.eval_metric else 2
    return [
        split
        for split in splits
        if not classes
        or all(classes_among(data, side, classes).sum() >= needed for side in split.sides)
    ]
