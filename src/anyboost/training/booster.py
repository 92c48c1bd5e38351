"""The stages of one run: where its scores start, which columns it reads, and its local rounds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Stage
from anyboost.boosting.loop import boost
from anyboost.data.table import Dataset
from anyboost.features.dates import local_calendar
from anyboost.features.derivation import without_local_parts
from anyboost.training.fold import Derived, Fold
from anyboost.training.methods import build_method, feature_learners
from anyboost.training.settings import Settings
from anyboost.utils.arrays import Array
from anyboost.utils.rounding import power_of_ten


class Booster:
    """A booster goes on from any earlier model, and then from any rounds that are `resumed`."""

    def __init__(self, settings: Settings, fold: Fold, resumed: Ensemble | None) -> None:
        self._settings, self._fold = settings, fold
        data, earlier = fold.training, settings.earlier
        self._known = [*(earlier.stages if earlier else ()), *(resumed.stages if resumed else ())]
        self.method = build_method(settings, data, [t for s in self._known for t in s.terms])
        self.loss = loss = self.method.loss
        outputs = loss.prepare(data)
        if earlier is not None and (len(earlier.base), earlier.link) != (outputs, loss.link):
            raise ValueError("warm_start needs the same kind of target and loss as the first fit")
        if earlier is not None or self.method.from_zero:
            self.base = self.constant = np.zeros(outputs) if earlier is None else earlier.base
            if fold.validation or fold.split:  # whose scores are compared with the best constant's
                self.constant = loss.start(data, data.offsets(outputs))
        else:
            best = loss.start(data, data.offsets(outputs))
            self.base = self.constant = (
                _off_single_rows(best, data) if settings.split_noise else best
            )

        self._rounds = [one for stage in resumed.stages for one in stage.rounds] if resumed else []
        self._stages: list[Stage] = []  # that have begun, without their rounds
        self._sums = [rows.offsets(outputs) + self.base[:, None] for rows in fold.sets]
        self._divisor = 1.0
        self._outside: list[tuple[Array, Array]] = []  # a mask of each set's rows, and their sums

    def added(self) -> Ensemble:
        """Return this run's rounds, without those of the earlier model."""
        ends = [stage.start for stage in self._stages[1:]] + [len(self._rounds)]
        stages = (
            replace(stage, rounds=tuple(self._rounds[stage.start : end]))
            for stage, end in zip(self._stages, ends, strict=False)
            if end > stage.start
        )
        return Ensemble(self.base, self.loss.link, self._fold.training.table.levels, tuple(stages))

    def scores(self, place: int) -> Array:
        """Return the scores of the training rows (0), or of a validation set (from 1)."""
        sums = self._sums[place]
        if self._outside:
            sums = np.where(*self._outside[place], sums)
        return sums if self._divisor == 1 else sums / self._divisor

    def prepare(self) -> Derived:
        """Add the earlier model to the scores, and return the tables that new rounds read."""
        settings, fold, seed = self._settings, self._fold, self._settings.seed
        known = [stage.derivation for stage in self._known if stage.outside is None]
        learners = {} if known else feature_learners(settings, fold.training)
        derives = learners or any(known)
        gradient = self.loss.gradient_at(fold.training, self._sums[0]) if derives else np.empty(0)
        for stage in settings.earlier.stages if settings.earlier else ():
            self._add(stage, fold.derive(stage.derivation, gradient, seed))
        if known:  # a model that goes on keeps its derived columns
            return fold.derive(without_local_parts(known[-1]), gradient, seed)
        return fold.learn(learners, gradient, seed)

    def run(self, derived: Derived) -> Iterator[int]:
        """Add rounds up to the most that the settings allow, and yield their count after each."""
        settings, total = self._settings, self._settings.stopping.most_rounds
        timed = [name for name, parts in (settings.date_plan or {}).items() if "value" not in parts]
        first_local = total
        if settings.local_after is not None and timed and derived.derivation is not None:
            first_local = min(total, max(0, settings.local_after - settings.earlier_rounds))
        yield from self._grow(Stage((), derived.derivation), derived, first_local)
        if first_local == total or len(self._rounds) < first_local:
            return
        position = settings.task.schema.names.index(timed[0])
        derived = self._fold.widen(derived, local_calendar(self._fold.training, position))
        outside = len(derived.sets[0].table.levels) - 1
        self._outside = [
            (rows.table.column(outside) > 0, sums.copy())
            for rows, sums in zip(derived.sets, self._sums, strict=True)
        ]
        local = Stage((), derived.derivation, first_local, outside=outside)
        yield from self._grow(local, derived, total)

    def _grow(self, stage: Stage, derived: Derived, end: int) -> Iterator[int]:
        settings, earlier = self._settings, self._settings.earlier
        self._stages.append(stage)
        self._add(Stage(tuple(self._rounds[stage.start : end])), derived)
        numbers = range(settings.earlier_rounds + len(self._rounds), settings.earlier_rounds + end)
        if not numbers:
            return
        is_classic = settings.task.method != "gradient"
        for new in boost(
            self.method, derived.sets, self._sums, numbers, settings.seed, self._divisor
        ):
            if is_classic and earlier and not new.term.can_follow(earlier.stages[0].rounds[0].term):
                raise ValueError("warm_start needs the same learner and variant as the first fit")
            self._rounds.append(new)
            self._divisor = new.divisor
            yield len(self._rounds)

    def _add(self, stage: Stage, derived: Derived) -> None:
        """Add rounds that were fitted before to the sums."""
        if not stage.rounds:
            return
        if stage.is_plain:
            self.method.step.replay(stage.terms, self.loss, derived.sets[0], self._sums[0])
        for rows, sums in zip(derived.sets, self._sums, strict=True):
            stage.add_to(rows.table, sums, rows.parallel)
        self._divisor = stage.rounds[-1].divisor


def _off_single_rows(base: Array, data: Dataset) -> Array:
    """Return the starting scores, rounded if one is a single row's target, as a median may be."""
    base, y = base.copy(), data.y_by_target
    for output, score in enumerate(base.tolist()):
        if data.parallel.count(np.count_nonzero(y == score)) == 1:
            target = y[output % len(y)]
            step = power_of_ten(data.mean(np.abs(target - score))) / 100
            base[output] = np.round(score / step) * step if step > 1e-300 else score
    return base
