"""One fit: read the rows, resolve the configuration, train, and make the model."""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.stand_ins import with_stand_ins
from anyboost.boosting.unused import for_schema
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.metrics.base import ValidationMetric
from anyboost.metrics.registry import find_metrics
from anyboost.model.intervals import find_limits
from anyboost.model.model import Model, refuse_offset_to_votes, reweigh
from anyboost.model.profile import Profile
from anyboost.model.report import FitReport
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training import defaults, diagnostics
from anyboost.training.calibration import select_and_calibrate
from anyboost.training.checkpoint import Checkpoint, FileCheckpoint
from anyboost.training.class_order import settle_class_order
from anyboost.training.clicks import RankingWithPositions
from anyboost.training.config import Config
from anyboost.training.copies import with_copies, without_copied_levels
from anyboost.training.holdout import time_column
from anyboost.training.leaks import find_leaks
from anyboost.training.members import WEIGHTS, check_effort
from anyboost.training.methods import build_method
from anyboost.training.portfolio import select_and_blend
from anyboost.training.runner import Run, Runner
from anyboost.training.scales import apply_scale_factor
from anyboost.training.schedule import Schedule
from anyboost.training.selection import ModelSelection
from anyboost.training.survival import Survival
from anyboost.training.tasks import Classification, LearningTask, Regression
from anyboost.training.threshold import check_can_threshold, settle_threshold
from anyboost.training.time_search import select, settle_dates
from anyboost.training.unread_dates import warn_of_unread_dates
from anyboost.utils.arrays import Array

TASKS: dict[str, type[LearningTask]] = {
    "regression": Regression,
    "classification": Classification,
    "ranking": RankingWithPositions,
    "survival": Survival,
}


@diagnostics.keeps_warnings
def fit(
    config: Config,
    inputs: Inputs,
    validation: Sequence[Inputs],
    parallel: ParallelContext,
    earlier: Model | None = None,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """Train a model, or go on from an `earlier` one. On a cluster, every shard runs this."""
    schedule = Schedule(config.time_limit)
    check_effort(config, earlier)
    keeps_total = earlier is not None and earlier.report.chosen_params.get("match_total")
    given, config = config, defaults.without_search(config, bool(validation))
    task = TASKS[config.task](config.fill(match_total=True) if keeps_total else config, earlier)
    task.is_resuming = earlier is not None
    seed = parallel.allgather(seed_of(config))[0]
    data = settle_class_order(task, task.read(inputs, parallel), seed)
    validation_sets = [task.read_validation(given, data) for given in validation]
    if earlier is not None:
        _check_warm_start(given, len(earlier.ensemble), bool(validation))
        diagnostics.check_same_offset(earlier.needs_offset, data)
    else:
        warn_of_unread_dates(inputs.X, config, task.schema, data)
    check_can_threshold(task, data, can_hold_out=earlier is None or bool(validation))
    if isinstance(config.time_ordered, str):
        time_column(task.schema, config.time_ordered)
    if checkpoint is None and config.checkpoint is not None:
        checkpoint = FileCheckpoint(config.checkpoint, config, [data, *validation_sets])
    quantiles = task.loss(config).quantiles

    if _splits_rows(config, task.loss(config), data, earlier):
        data = with_copies(data)
    if earlier is None:
        task.schema, data, validation_sets = without_copied_levels(
            task.schema, data, validation_sets
        )
    searching = config.is_auto("n_estimators") and not validation
    candidates = defaults.resolve(task, data, searching)
    loss = build_method(candidates[0], task, data, None).loss
    if any(rows.offset is not None for rows in (data, *validation_sets)):
        refuse_offset_to_votes(loss.link, config.estimator)
    schedule.runs_left += searching * (len(candidates) + candidates[0].stopping.holdouts - 1)
    runner = _runner(task, loss, seed, parallel, checkpoint or Checkpoint(), schedule)
    if config.summary:
        further = find_metrics(task.further_metrics(loss)[:1], config.task, task.classes)
        runner.further = [one for one in further if one.from_sums or not parallel.sharded]
        runner.scores_all_rounds = config.summary == "all"
    selection = ModelSelection(task, runner, data, validation_sets)
    start = for_schema(earlier.ensemble, task.schema) if earlier else None
    axis, calibration, blended = None, None, None
    with contextlib.closing(runner):
        if earlier is None:  # a model that goes on keeps its derived columns
            candidates, axis = settle_dates(selection, candidates)
        if config.effort == "best":
            chosen, blended = select_and_blend(selection, candidates, axis)
            run, calibration = blended.run, blended.calibration(quantiles)
        elif len(quantiles) > 1 and config.is_auto("n_estimators"):
            chosen, run, calibration = select_and_calibrate(selection, candidates, axis, start)
        else:
            chosen, run = select(selection, candidates, axis, start)
    if run.records and task.class_count > 1:
        diagnostics.check_some_vote(len(run.ensemble))
    if (ensemble := with_stand_ins(run.ensemble, data)) is not run.ensemble:
        run = runner.shifted(replace(run, ensemble=ensemble), np.zeros(1), loss, validation_sets)
    if chosen.match_total:
        run = runner.shifted(run, _log_shortfall(run.ensemble, data), loss, validation_sets)
    chosen, run = apply_scale_factor(selection, chosen, run)
    diagnostics.check_beats_constant(run.scores, runner.metrics[0])
    for message in find_leaks(task, task.outcomes_only(data), run):
        diagnostics.warn(message)

    texts = [task.schema.names[position] for position in task.schema.text_positions]
    chosen = chosen.fill(text_features=texts or False)
    model = task.model(run.ensemble, _report(given, chosen, run, earlier), data)
    model.quantiles, model.calibration = quantiles, calibration
    model.threshold = settle_threshold(selection, chosen, axis, run.ensemble, blended)
    if isinstance(config.threshold, str):  # it was chosen among the weighted probabilities
        model.threshold = reweigh(model.threshold, 1 / (model.weight_ratio or 1))
    if config.task == "regression":
        known = earlier.target_limits if earlier else None
        model.target_limits = find_limits(data, model.link, known)
    model.profile = Profile.measure(data, task.schema, run.ensemble)
    if blended is not None:
        model.report.details[WEIGHTS] = blended.weights
        model.oof_predictions = blended.predictions(task)
    runner.checkpoint.clear()
    return model


def seed_of(config: Config) -> int:
    state = config.random_state
    if state is None:
        return secrets.randbits(32)
    return state if isinstance(state, int) else int.from_bytes(state.bytes(4), "little")


def _runner(
    task: LearningTask,
    loss: Objective,
    seed: int,
    parallel: ParallelContext,
    checkpoint: Checkpoint,
    schedule: Schedule,
) -> Runner:
    config, metrics = task.config, usable_metrics(task.config.eval_metric, task, loss, parallel)
    return Runner(seed, metrics, config.callbacks or (), config.verbose > 0, checkpoint, schedule)


def usable_metrics(
    eval_metric: object, task: LearningTask, loss: Objective, parallel: ParallelContext
) -> list[ValidationMetric]:
    """Those given, or else the loss's own. One that cannot work here is an error."""
    metrics = find_metrics(eval_metric or loss.metric, task.config.task, task.classes)
    for one in metrics:
        if parallel.sharded and not one.from_sums:
            raise ValueError(f"eval_metric {one.name!r} needs all the rows on one machine")
        if one.needs_distribution and not LINKS[loss.link].distribution:
            raise ValueError(
                f"eval_metric {one.name!r} needs a distribution, such as loss='normal'"
            )
    return metrics


def _splits_rows(config: Config, loss: Objective, data: Dataset, earlier: Model | None) -> bool:
    """Whether some rows may be judged by others, in a hold-out or in target statistics."""
    searches = config.is_auto("n_estimators") or config.is_auto("steepness")
    searches |= config.effort == "best"
    searches |= config.is_auto("scale_factor") and LINKS[loss.link].distribution is not None
    derives = config.has_extras or config.target_statistics or earlier is not None
    has_statistics = (derives and data.table.levels.any()) or data.table.texts
    return bool(
        searches
        or isinstance(config.threshold, str)
        or config.early_stopping_rounds
        or has_statistics
    )


def _log_shortfall(ensemble: Ensemble, data: Dataset) -> Array:
    """What to add to each output, under a log link, for the predictions to sum to the targets."""
    predicted = data.mean(portable.exp(ensemble.scores(data)))
    observed = data.mean(LINKS[ensemble.link].of_targets(data.y_by_target))
    is_possible = (observed > 0) & (predicted > 0) & np.isfinite(predicted)
    return portable.log(
        np.divide(observed, predicted, out=np.ones(len(observed)), where=is_possible)
    )


def _check_warm_start(config: Config, rounds: int, has_validation: bool) -> None:
    """Rows cannot be held out from a model that has already seen them."""
    is_auto = config.is_auto("n_estimators")
    if not has_validation if is_auto else config.n_estimators < rounds:
        raise ValueError(
            "warm_start needs n_estimators to be the total number of rounds, at least the "
            f"{rounds} that the model has; got {'auto' if is_auto else config.n_estimators!r}"
        )


def _report(given: Config, chosen: Config, run: Run, earlier: Model | None) -> FitReport:
    chosen = chosen.fill(n_estimators=max(1, len(run.ensemble)))
    params = {name: getattr(chosen, name) for name in given.auto if not chosen.is_auto(name)}
    past = earlier.report.details if earlier else {}
    details: dict[str, object] = {
        name: np.append(past.get(name, []), record)[: len(run.ensemble)]
        for name, record in run.records.items()
    }
    if given.method == "doom2":
        details["steepness_"] = float(chosen.steepness)
    return FitReport(run.best_round, run.history, run.scores, params, details=details)
