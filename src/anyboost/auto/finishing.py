"""From the best outcome of a fit to its model: the calibrators, the report and the warnings."""

import contextlib
from dataclasses import replace

import numpy as np

from anyboost.auto import warm_start
from anyboost.auto.calibrators import CALIBRATORS, Draft, calibrate_scale, choose_threshold
from anyboost.auto.config import Config
from anyboost.auto.fitting import Fitting, Outcome
from anyboost.auto.members import STANDARD
from anyboost.checks.fits import check_beats_constant, check_some_vote
from anyboost.checks.leaks import find_leaks
from anyboost.data.table import Dataset
from anyboost.metrics.base import ValidationMetric
from anyboost.metrics.registry import find_metrics
from anyboost.model.model import Model
from anyboost.model.profile import Profile
from anyboost.model.report import WEIGHTS, FitReport, ValidationScores
from anyboost.tasks.base import Task
from anyboost.training.out_of_fold import HeldOut
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn


def finish(fitting: Fitting, metric: ValidationMetric) -> Model:
    outcome, data = fitting.best, fitting.data
    assert outcome is not None  # every run that can be stopped offers its model first
    config, task, ensemble = outcome.config, outcome.config.task, outcome.ensemble
    if outcome.run.notes and task.class_count > 1:
        check_some_vote(len(ensemble))
    if fitting.validation and outcome.held and outcome.held.is_held is not None:
        outcome = _on_rows(outcome, fitting.validation[-1])
    held = warm_start.trusted(outcome.held, config, metric)
    if held is not None:
        held.prepare(metric)

    earlier, calibrators = task.known_model, [one.apply for one in CALIBRATORS]
    if earlier is not None and not outcome.run.added.stages:  # it stays as it was
        model = replace(earlier, schema=task.schema, ensemble=ensemble, oof_predictions=None)
        is_chosen = isinstance(config.threshold, str) and earlier.threshold is not None
        calibrators = [] if is_chosen else [choose_threshold]
    else:
        model = task.model(ensemble.with_typical_rows(data) if outcome.weights else ensemble, data)
        model.profile = Profile.measure(data, task.schema, ensemble)
    draft = Draft(model, config, data, held, outcome.within)
    for calibrate in calibrators:
        draft = calibrate(draft)

    if outcome.weights and outcome.held and config.has_distribution:
        # The choices that are reported are the standard member's, so they need its own scales.
        alone = task.model(outcome.run.ensemble, data), config, data
        own = replace(outcome.held, changed_scores=None)
        draft = replace(draft, config=calibrate_scale(Draft(*alone, own, outcome.within)).config)
    model = replace(draft.model, report=_report(draft, outcome, metric))
    if config.effort == "best" and draft.held is not None and draft.held.is_held is not None:
        responses = model.link.inverse(draft.held.scores.T)
        model.oof_predictions = _for_every_row(task, responses, draft.held.is_held)
    check_beats_constant(model.report.validation_scores, metric)
    for message in find_leaks(model, task.outcomes_only(data), config.time_ordered):
        warn(message)
    return model


def _on_rows(outcome: Outcome, rows: Dataset) -> Outcome:
    """Return the outcome of a stopped search on the latest rows, judged on the user's instead."""
    held = HeldOut(rows, [replace(outcome.run, rows=rows, split=None)])
    scores = np.ascontiguousarray(outcome.ensemble.scores(rows))
    return replace(outcome, search=None, held=held.with_scores(scores))


def _for_every_row(task: Task, responses: Array, is_held: Array) -> Array:
    """Return the held-out responses in the places of the user's rows, with NaN in the others."""
    assert task.is_trained_on is not None
    found = np.full((len(task.is_trained_on), responses.shape[1]), np.nan)
    found[np.flatnonzero(task.is_trained_on)[is_held]] = responses
    return task.as_predicted(found[:, 0] if found.shape[1] == 1 else found)


def _report(draft: Draft, outcome: Outcome, metric: ValidationMetric) -> FitReport:
    config, rounds, search = draft.config, len(draft.model.ensemble), outcome.search
    earlier = config.task.known_model
    past = earlier.report.details if earlier else {}
    details = draft.model.report.details | {
        name: np.append(past.get(name, []), noted)[:rounds]
        for name, noted in outcome.run.notes.items()
    }
    if config.task.method == "doom2":
        details["steepness_"] = float(config.steepness)
    if outcome.weights or (config.effort == "best" and not config.is_glass_box):
        details[WEIGHTS] = outcome.weights or {STANDARD: 1.0}
    elif WEIGHTS in past:  # a warm start leaves the blend in the model
        details[WEIGHTS] = past[WEIGHTS]
    history = search.history if search else {}
    best_round = config.earlier_rounds + search.best_round if search and history else rounds
    scores = _scores(draft.held, config, metric) if draft.held else None
    if scores is None and earlier is not None and not outcome.run.added.stages:
        scores = earlier.report.validation_scores
    chosen = config.chosen(rounds, outcome.run.settings.stopping.kept(outcome.run.record.curves))
    return FitReport(best_round, history, scores, chosen, details=details)


def _scores(held: HeldOut, config: Config, metric: ValidationMetric) -> ValidationScores:
    baseline = held.baseline(metric)
    scores = ValidationScores(metric=metric.name, model=held.score(metric), baseline=baseline)
    task, names = config.task, config.task.further_metrics() if config.summary else ()
    for further in find_metrics(names, task.name, task.classes):
        if further.from_sums or not held.data.parallel.sharded:
            with contextlib.suppress(ValueError):  # rows of one class have no AUC
                scores["further"] = {further.name: held.score(further)}
    if held.is_latest:
        scores["rows"] = "latest"
    return scores
