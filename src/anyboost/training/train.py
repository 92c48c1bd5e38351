"""One run of the loop, with early stopping, callbacks and checkpoints."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeVar

from anyboost.boosting.ensemble import Ensemble
from anyboost.checks.fits import check_convergence
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.training.booster import Booster
from anyboost.training.checkpoint import Record
from anyboost.training.fold import Fold
from anyboost.training.session import Session, Stopped
from anyboost.training.settings import Settings
from anyboost.training.splitters import Split
from anyboost.training.stopping import EarlyStopping, badness, first_rounds
from anyboost.utils.arrays import Array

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
    saved = session.checkpoint.record_of(session.runs_done)
    start = saved or resumed
    booster, is_stopped = Booster(settings, fold, start.ensemble if start else None), False
    rows = fold.validation[-1] if fold.validation else None
    for metric in session.metrics if rows is not None else ():
        prepare_metric(
            metric,
            booster.loss,
            fold.validation[-1],
            len(booster.base),
            metric is session.metrics[0],
        )
    if saved and saved.finished:
        record = saved
    else:
        record = _record_to_extend(start, booster, fold, session)
        is_stopped = _boost(booster, settings, fold, session, purpose, record)
        record = replace(record, ensemble=booster.added(), finished=not is_stopped)
        if record.finished or booster.method.learner.can_resume:
            session.checkpoint.keep(session.runs_done, record)
    session.finish_run(purpose)

    added = first_rounds(record.ensemble, settings.stopping.kept(record.curves))
    ensemble, step = after(settings.earlier, added), booster.method.step
    ensemble = ensemble.first(step.rounds_to_keep(ensemble, fold.training))
    run = Run(
        settings, record, added, ensemble, booster.loss, booster.constant, rows, fold.split,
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


def _boost(
    booster: Booster,
    settings: Settings,
    fold: Fold,
    session: Session,
    purpose: Purpose,
    record: Record,
) -> bool:
    """Add rounds, and their scores to the `record`. Return whether the fit was told to stop."""
    stopping, data, metrics = settings.stopping, fold.training, session.metrics
    loss, validation = booster.loss, fold.validation

    def deciding(score: float) -> list[float]:
        if not stopping.by_output:
            return [badness(score, metrics[0].higher_is_better)]
        means = loss.output_means(validation[-1], booster.scores(-1)).tolist()
        return [badness(mean, higher_is_better=False) for mean in means]

    with fold.lock:
        derived = booster.prepare()
    if validation and not record.curves:
        # The score before any round matters only if none may be kept.
        may_be_kept = not stopping.least_rounds
        score = (
            metrics[0].compute(loss, validation[-1], booster.scores(-1))
            if may_be_kept
            else math.nan
        )
        record.curves.extend([value] for value in deciding(float(score)))
    early_stopping = EarlyStopping(stopping, record.curves, is_search=purpose == "search")

    for count in booster.run(derived):
        for place, (rows, curves) in enumerate(
            zip(validation, record.history.values(), strict=True), 1
        ):
            for metric in metrics:
                curves[metric.name].append(float(metric.compute(loss, rows, booster.scores(place))))
        if validation:
            for curve, value in zip(
                record.curves, deciding(curves[metrics[0].name][-1]), strict=True
            ):
                curve.append(value)
        done, total = (settings.earlier_rounds + own for own in (count, stopping.most_rounds))
        if session.is_told_to_stop(purpose, done, total, record.history, data.parallel):
            return True
        if early_stopping.should_stop():
            break
        if session.checkpoint.is_due() and booster.method.learner.can_resume:
            session.checkpoint.keep(session.runs_done, replace(record, ensemble=booster.added()))
    if purpose == "fit" and not stopping.patience:  # which would drop the bad rounds
        check_convergence(booster.method, data, booster.base, booster.scores(0))
    return False


def _record_to_extend(
    start: Record | None, booster: Booster, fold: Fold, session: Session
) -> Record:
    if start is not None:
        return Record(start.ensemble, *copy.deepcopy((start.history, start.curves)))
    names = [f"validation_{place}" for place in range(len(fold.validation))]
    names = ["validation"] if len(names) == 1 else names
    return Record(
        booster.added(), {name: {one.name: [] for one in session.metrics} for name in names}, []
    )
