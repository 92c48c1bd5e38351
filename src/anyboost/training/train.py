"""One run of the loop, with early stopping, callbacks and checkpoints."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeVar

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round, Stage
from anyboost.boosting.loop import boost
from anyboost.checks.fits import check_convergence
from anyboost.data.table import Dataset
from anyboost.features.dates import local_calendar
from anyboost.features.derivation import without_local_parts
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.model.report import History
from anyboost.training.checkpoint import Record
from anyboost.training.fold import Derived, Fold
from anyboost.training.methods import build_method, feature_learners
from anyboost.training.session import Session, Stopped
from anyboost.training.settings import Settings
from anyboost.training.splitters import Split
from anyboost.training.stopping import EarlyStopping, badness, first_rounds
from anyboost.utils.arrays import Array
from anyboost.utils.rounding import power_of_ten

#: A "search" only informs a choice, and a "fit" makes the model.
Purpose = Literal["search", "fit"]
SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass(frozen=True, eq=False)
class Run(Generic[SettingsT]):
    """What one run of the loop gave."""

    settings: SettingsT
    record: Record  # all its rounds, and their scores
    added: Ensemble  # those of its rounds that are kept
    ensemble: Ensemble  # the same, after any earlier rounds
    loss: Objective
    constant: Array  # the scores that are best for the training rows, without any round
    rows: Dataset | None  # the last validation set
    split: Split | None
    notes: dict[str, list[float]]  # what the step noted of each round, by the estimator's attribute
    is_cut_short: bool


def train(
    settings: SettingsT,
    fold: Fold,
    session: Session,
    purpose: Purpose = "fit",
    resumed: Record | None = None,
    offer: Callable[[Run[SettingsT]], None] | None = None,
) -> Run[SettingsT]:
    """Boost on the fold's training rows, and with patience keep the rounds up to the best.

    A run goes on from its record in the checkpoint, or else from a `resumed` one. It is given to
    `offer` even if the fit is stopped, which raises `Stopped`.
    """
    number, session.runs_begun = session.runs_begun, session.runs_begun + 1
    checkpoint, stopping, data = session.checkpoint, settings.stopping, fold.training
    saved = checkpoint.record_of(number)
    state = _State(settings, fold, session, saved or resumed)
    record, is_stopped = state.record, False
    if not (saved and saved.finished):
        early_stopping = EarlyStopping(stopping, record.curves, purpose == "search")
        total = settings.earlier_rounds + stopping.most_rounds
        for done in state.rounds(total):
            is_stopped = session.is_told_to_stop(
                purpose, done, total, record.history, data.parallel
            )
            if is_stopped or early_stopping.should_stop():
                break
            if checkpoint.is_due():
                checkpoint.keep(number, replace(record, ensemble=state.added()))
        if purpose == "fit" and not stopping.patience:  # which would drop the bad rounds
            check_convergence(state.method, data, state.start.base, state.scores(0))
        record = replace(record, ensemble=state.added(), finished=True)
        if not is_stopped:
            checkpoint.keep(number, record)
    session.finish_run(purpose)

    added = first_rounds(record.ensemble, stopping.kept(record.curves))
    ensemble, step = after(settings.earlier, added), state.method.step
    ensemble = ensemble.first(step.rounds_to_keep(ensemble, data))
    rows = fold.validation[-1] if fold.validation else None
    run = Run(
        settings, record, added, ensemble, state.method.loss, state.constant, rows, fold.split,
        step.records(), is_stopped,
    )  # fmt: skip
    if offer is not None:
        offer(run)
    if is_stopped and session.ends_the_fit:
        raise Stopped
    return run


def after(earlier: Ensemble | None, added: Ensemble) -> Ensemble:
    """Return the earlier ensemble, if there is one, with the added stages after its own."""
    if earlier is None:
        return added
    if len(added.stages) == 1:
        return earlier.extended(added.stages[0])
    later = (replace(stage, start=stage.start + len(earlier)) for stage in added.stages)
    return replace(earlier, stages=(*earlier.stages, *later))


def prepare_metric(
    metric: ValidationMetric, loss: Objective, rows: Dataset, outputs: int, decides: bool
) -> None:
    width = 1 if LINKS[loss.link].distribution else outputs  # as `predict` has
    metric.prepare(rows, width, decides=decides)


class _State:
    """A run's stages so far, and the scores that they give each of the fold's sets."""

    def __init__(
        self, settings: Settings, fold: Fold, session: Session, record: Record | None
    ) -> None:
        self.settings, self.fold, self.metrics = settings, fold, session.metrics
        data, earlier = fold.training, settings.earlier
        terms = [*(earlier.terms if earlier else ()), *(record.ensemble.terms if record else ())]
        self.method = method = build_method(settings, data, terms)
        loss = method.loss
        outputs = loss.prepare(data)
        if earlier is not None and (len(earlier.base), earlier.link) != (outputs, loss.link):
            raise ValueError("warm_start needs the same kind of target and loss as the first fit")
        if earlier is not None:
            base = earlier.base
        elif method.from_zero:
            base = np.zeros(outputs)
        else:
            base = loss.start(data, data.offsets(outputs))
            base = _off_single_rows(base, data) if settings.split_noise else base
        self.start = Ensemble(base, loss.link, data.table.levels)
        self.constant = base
        if (method.from_zero or earlier is not None) and (fold.validation or fold.split):
            self.constant = loss.start(data, data.offsets(outputs))

        names = [f"validation_{place}" for place in range(len(fold.validation))]
        names = ["validation"] if len(names) == 1 else names
        history: History = {name: {metric.name: [] for metric in self.metrics} for name in names}
        self.record = Record(self.start, history, [])
        if record is not None:
            self.record = replace(record, history=copy.deepcopy(record.history))
            self.record.curves = copy.deepcopy(record.curves)
        for metric in self.metrics if fold.validation else ():
            prepare_metric(metric, loss, fold.validation[-1], outputs, metric is self.metrics[0])

        self._sums: list[Array] = []
        self._divisor = 1.0
        # Both by whether they are local. A stage holds only the rounds that it was resumed with.
        self._stages = {stage.outside is not None: stage for stage in self.record.ensemble.stages}
        self._rounds: dict[bool, list[Round]] = {}
        self._outside: list[tuple[Array, Array]] = []  # each set's rows there, and their sums

    def added(self) -> Ensemble:
        stages = (
            replace(stage, rounds=(*stage.rounds, *self._rounds.get(is_local, ())))
            for is_local, stage in sorted(self._stages.items())
        )
        return replace(self.start, stages=tuple(stage for stage in stages if stage.rounds))

    def scores(self, place: int) -> Array:
        """Return the scores of the training rows (0), or of a validation set (from 1)."""
        sums = self._sums[place]
        if self._outside:
            sums = np.where(*self._outside[place], sums)
        return sums if self._divisor == 1 else sums / self._divisor

    def rounds(self, total: int) -> Iterator[int]:
        """Boost until the model has so many rounds, and yield their number after each one."""
        settings, fold, loss = self.settings, self.fold, self.method.loss
        base, earlier = self.start.base, settings.earlier.stages if settings.earlier else ()
        self._sums = [rows.offsets(len(base)) + base[:, None] for rows in fold.sets]
        known = [stage for stage in (*earlier, *self._stages.values()) if stage.outside is None]
        learners = {} if known else feature_learners(settings, fold.training)
        derives = learners or any(stage.derivation for stage in known)
        gradient = loss.gradient_at(fold.training, self._sums[0]) if derives else np.empty(0)

        for stage in earlier:
            self._add(stage, fold.derive(stage.derivation, gradient, settings.seed))
        if fold.validation and not self.record.curves:
            self._begin_curves()
        # A model that goes on keeps its derived columns.
        if known:
            derivation = without_local_parts(known[-1].derivation)
            derived = fold.derive(derivation, gradient, settings.seed)
        else:
            derived = fold.learn(learners, gradient, settings.seed)

        first_local, plan = settings.local_after, settings.date_plan or {}
        timed = [name for name, parts in plan.items() if "value" not in parts]
        if first_local is None or not timed or derived.derivation is None:
            first_local = total
        yield from self._stage(derived, min(first_local, total), None)
        if first_local < total and self._length() >= first_local:
            position = settings.task.schema.names.index(timed[0])
            derived = fold.widen(derived, local_calendar(fold.training, position))
            yield from self._stage(derived, total, len(derived.sets[0].table.levels) - 1)

    def _length(self) -> int:
        resumed = sum(len(stage.rounds) for stage in self._stages.values())
        return self.settings.earlier_rounds + resumed + sum(map(len, self._rounds.values()))

    def _stage(self, derived: Derived, total: int, outside: int | None) -> Iterator[int]:
        """Go on with the stage that has this range, up to a total number of rounds."""
        if outside is not None:
            flags = [rows.table.column(outside) > 0 for rows in derived.sets]
            self._outside = [
                (flag, own.copy()) for flag, own in zip(flags, self._sums, strict=True)
            ]
        start = self._length() - self.settings.earlier_rounds
        empty = Stage((), derived.derivation, start, outside=outside)
        stage = self._stages.setdefault(outside is not None, empty)
        self._add(replace(stage, outside=None), derived)
        rounds = self._rounds.setdefault(outside is not None, [])
        numbers = range(self._length(), total)
        if not numbers:
            return
        seed, earlier = self.settings.seed, self.settings.earlier
        for new in boost(self.method, derived.sets, self._sums, numbers, seed, self._divisor):
            is_classic = self.settings.task.method != "gradient"
            if is_classic and earlier and not new.term.can_follow(earlier.stages[0].terms[0]):
                raise ValueError("warm_start needs the same learner and variant as the first fit")
            rounds.append(new)
            self._divisor = new.divisor
            self._score()
            yield numbers[len(rounds) - 1] + 1

    def _add(self, stage: Stage, derived: Derived) -> None:
        """Add the rounds that a stage already has to the sums."""
        if not stage.rounds:
            return
        if stage.is_plain:
            self.method.step.replay(stage.terms, self.method.loss, derived.sets[0], self._sums[0])
        for rows, sums in zip(derived.sets, self._sums, strict=True):
            stage.add_to(rows.table, sums, rows.parallel)
        self._divisor = stage.rounds[-1].divisor

    def _begin_curves(self) -> None:
        stopping, rows, scores = self.settings.stopping, self.fold.validation[-1], self.scores(-1)
        if stopping.by_output:
            first = self.method.loss.output_means(rows, scores).tolist()
        elif stopping.least_rounds:
            first = [math.inf]
        else:
            score = self.metrics[0].compute(self.method.loss, rows, scores)
            first = [badness(float(score), self.metrics[0].higher_is_better)]
        self.record.curves.extend([value] for value in first)

    def _score(self) -> None:
        loss, record, validation = self.method.loss, self.record, self.fold.validation
        if not validation:
            return
        for place, (rows, own) in enumerate(zip(validation, record.history.values(), strict=True)):
            scores = self.scores(place + 1)
            for metric in self.metrics:
                own[metric.name].append(float(metric.compute(loss, rows, scores)))
        if self.settings.stopping.by_output:
            latest = [badness(one, False) for one in loss.output_means(rows, scores).tolist()]
        else:
            latest = [badness(own[self.metrics[0].name][-1], self.metrics[0].higher_is_better)]
        for curve, value in zip(record.curves, latest, strict=True):
            curve.append(value)


def _off_single_rows(base: Array, data: Dataset) -> Array:
    """Return the starting scores, rounded if one is a single row's target, as a median may be."""
    base, y = base.copy(), data.y_by_target
    for output, score in enumerate(base.tolist()):
        if data.parallel.count(np.count_nonzero(y == score)) == 1:
            target = y[output % len(y)]
            step = power_of_ten(data.mean(np.abs(target - score))) / 100
            base[output] = np.round(score / step) * step if step > 1e-300 else score
    return base
