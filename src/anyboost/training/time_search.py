"""Choosing, on the latest rows, how a model uses the time at which its rows happened.

Trees that read the exact time memorise the noise of each moment. That helps a row that falls
between the training rows, and ruins one that comes later. So the first rounds read only the
calendar and at most a coarse trend, and are stopped on the latest rows. The rounds after them are
local: they read the exact time too, and count only within the training range.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.features.dates import TRENDS, DateSummary
from anyboost.features.dates.placeholders import real_times
from anyboost.metrics.registry import find_metrics
from anyboost.training.config import Config, Stopping
from anyboost.training.date_plan import LEAST_DAYS, check_plan, cycles_of, date_columns, plan_dates
from anyboost.training.defaults import patience_for, rounds_scale
from anyboost.training.runner import Run
from anyboost.training.selection import ModelSelection
from anyboost.utils.arrays import Array

_PILOT_RATE, _PILOT_ROUNDS = 0.25, 16
# Rounds times the rate. Later rounds piece the trend together from columns that only go with it.
_EARLY_PROGRESS = 4.0
_RACE_ROUNDS = 100
_TWO_HOLDOUTS = 30_000  # rows, below which one late hold-out is too noisy
_LEAST_SEASON = 200  # days
_SURE_REPEATS = 2  # times its least span, from which an untested cycle is no stand-in for a trend
_CLEAR_GAIN = 0.9  # a trend that cuts the backtest's error to this share need not beat having none
# Shares of the loss. A level lasts more often than it reverts, so a trend wins a near tie; the more
# so where the backtest found that even short periods foretell the next ones.
_HANDICAPS = {"trend": -0.005, "fine_trend": -0.06, "season": 0.01, "value": -0.06}
_HANDICAPS |= dict.fromkeys(LEAST_DAYS, 0.005)


def settle_dates(
    selection: ModelSelection, candidates: list[Config]
) -> tuple[list[Config], str | None]:
    """The candidates with a plan for their dates, and the name of the time axis if there is one."""
    config, schema = selection.task.config, selection.task.schema
    config = config.fill(date_features=config.has_extras or config.method != "gradient")
    plan, axis = {}, None
    if isinstance(config.date_features, Mapping):
        plan = check_plan(config.date_features, config, schema)
    elif columns := date_columns(config, schema):
        without = replace(candidates[0], date_features={schema.names[at]: [] for at in columns})
        plan, axis = plan_dates(config, schema, selection.data, _residuals(selection, without))
    settled = (
        replace(one.fill(date_features=False), date_features=plan or False) for one in candidates
    )
    return [one if axis else one.fill(local_after=None) for one in settled], axis


def _residuals(selection: ModelSelection, config: Config) -> Array | None:
    """The gradient that a quick model leaves; for a classic method, that a constant leaves."""
    given, data, loss = selection.task.config, selection.data, selection.task.loss(config)
    if given.task == "ranking" or not (given.has_extras or given.method != "gradient"):
        return None  # a ranker's sums to zero in each query, and so hides what acts on queries
    if given.method == "gradient":
        pilot = replace(config, learning_rate=_PILOT_RATE, local_after=None, split_noise=0.0)
        run = _unwatched(selection).run(pilot, data, [], Stopping(_PILOT_ROUNDS), stage="search")
        scores = np.ascontiguousarray(run.ensemble.scores(data))
    else:
        scores = data.offsets(loss.prepare(data))
        scores += loss.start(data, scores)[:, None]
    return loss.gradient_at(data, scores)


def _unwatched(selection: ModelSelection) -> ModelSelection:
    """The same, but with the loss's own metric and none of the user's callbacks."""
    task = selection.task
    metrics = find_metrics(task.loss(task.config).metric, task.config.task, task.classes)
    return replace(selection, runner=selection.runner.unwatched(metrics))


def select(
    selection: ModelSelection, candidates: list[Config], axis: str | None, earlier: Ensemble | None
) -> tuple[Config, Run]:
    """The configuration that wins, and its model."""
    if axis is None:
        return selection.fit(candidates, earlier)
    if candidates[0].effort == "quick":
        parts = ["value" if candidates[0].linear_leaves else "trend"]
        parts += _untried_cycles(selection, candidates[0], axis, _SURE_REPEATS)
        return selection.fit([_with_parts(candidates[0], axis, parts).fill(local_after=None)], None)
    return _fit_in_time(selection, candidates, axis)


def _fit_in_time(
    selection: ModelSelection, candidates: list[Config], axis: str
) -> tuple[Config, Run]:
    """As `ModelSelection.fit`, with the scores of the latest rows unless the user gave others."""
    late = replace(selection, validation=[], warns=selection.refits(candidates[0]))
    if selection.validation and not isinstance(candidates[0].eval_metric, str | None):
        late = _unwatched(late)  # the user's function may be made for just the user's rows
    trials = [_on_late_rows(candidate, axis, selection.data) for candidate in candidates]
    trial, search = late.race(trials)
    config = candidates[trials.index(trial)]
    if search is None:
        parts = [*_untried_cycles(selection, config, axis, _SURE_REPEATS), "value"]
        return selection.fit([_with_parts(config, axis, parts).fill(local_after=None)], None)

    position = selection.task.schema.names.index(axis)
    race = _race_parts_finely if trial.stopping.least_refit_rate else _race_parts
    parts, search = race(late, trial, search, axis)
    config = _with_parts(config, axis, parts)
    if selection.runner.stopped:
        return config.fill(local_after=None), search

    rounds = round(search.best_round / trial.stopping.searched_share)
    is_local = "value" not in parts and _may_be_local(selection, config, position)
    config = config.fill(local_after=rounds if is_local else None)
    if selection.refits(config) and config.local_after is None:
        return selection.refit(config, search)
    if config.local_after is not None and config.stopping.patience:
        most = config.stopping.most_rounds + config.local_after * config.is_auto("n_estimators")
        stopping = replace(config.stopping, most_rounds=most, least_rounds=config.local_after)
        config = replace(config, stopping=replace(stopping, holdouts=1))
    config, run = selection.fit([config], None)
    if not selection.validation and config.local_after is not None:
        scale = rounds_scale(trial.learning_rate, config.learning_rate)
        run = replace(search.stretched(scale), ensemble=run.ensemble)
    return config, run


def _on_late_rows(config: Config, axis: str, data: Dataset) -> Config:
    has_two = config.is_auto("n_estimators") and data.total_rows < _TWO_HOLDOUTS
    stopping = replace(
        config.stopping,
        patience=config.stopping.patience or patience_for(config.learning_rate),
        holdouts=2 if has_two and config.validation_fraction < 1 / 3 else 1,
    )
    return replace(config.in_time(axis), local_after=None, stopping=stopping)


def _race_parts(
    selection: ModelSelection, config: Config, plain: Run, axis: str
) -> tuple[list[str], Run]:
    """Choose what to add to the model of the `plain` run: a trend, a season, and more cycles."""
    position = selection.task.schema.names.index(axis)
    trend, error = _backtest(selection, config, plain, position)
    choices = [[trend]]
    # Until a year has come round, its seasons show only as a symmetry, which the race must prove.
    if _LEAST_SEASON < DateSummary.of(selection.data, position).days < LEAST_DAYS["time_of_year"]:
        choices += [["season"], ["season", trend]]
    if config.linear_leaves:  # whose lines can go on only along the date itself
        choices += [[*parts[:-1], "value"] for parts in choices if trend in parts]
    searches = [(parts, selection.search(_with_parts(config, axis, parts))) for parts in choices]
    found = [(parts, run) for parts, run in searches if run is not None]
    if error >= _CLEAR_GAIN or not found:
        found.append(([], plain))

    def handicapped(entry: tuple[list[str], Run]) -> float:
        badness = selection.badness(entry[1])[1]
        # Where higher is better, the loss is the distance to the best score, which is 0 or 1.
        loss = 1 + badness if badness < 0 else badness
        loss = 1 if selection.runner.metrics[0].is_logarithmic else loss
        return badness + abs(loss) * sum(_HANDICAPS[part] for part in entry[0])

    parts, run = min(found, key=handicapped)
    # A cycle that does not show in all the rows together may still differ from series to series.
    cycles, entries = _untried_cycles(selection, config, axis), [(parts, run)]
    for more in ([*cycles[: count + 1], *parts] for count in range(len(cycles))):
        if search := selection.search(_with_parts(config, axis, more)):
            entries.append((more, search))
    return min(entries, key=handicapped)


def _untried_cycles(
    selection: ModelSelection, config: Config, axis: str, repeats: int = 1
) -> list[str]:
    """Return the cycles that the plan lacks, though the axis has so many times their least span."""
    assert isinstance(config.date_features, dict)
    schema, planned = selection.task.schema, config.date_features[axis]
    position = schema.names.index(axis)
    days = DateSummary.of(selection.data, position).days
    cycles = cycles_of(selection.data, schema, position)
    return [
        cycle for cycle in cycles if cycle not in planned and days >= repeats * LEAST_DAYS[cycle]
    ]


def _race_parts_finely(
    selection: ModelSelection, pilot: Config, plain: Run, axis: str
) -> tuple[list[str], Run]:
    """`_race_parts` at half a pilot's rate, whose large steps are too erratic on later rows."""
    rate = pilot.learning_rate / 2
    stopping = replace(pilot.stopping, most_rounds=_RACE_ROUNDS, patience=patience_for(rate))
    finer = replace(pilot, learning_rate=rate, stopping=stopping)
    parts, _ = _race_parts(selection, finer, selection.search(finer) or plain, axis)
    search = selection.search(_with_parts(pilot, axis, parts)) if parts else None
    return (parts, search) if search else ([], plain)


def _with_parts(config: Config, axis: str, parts: list[str]) -> Config:
    assert isinstance(config.date_features, dict)
    plan = config.date_features
    return replace(config, date_features=plan | {axis: [*plan[axis], *parts]})


def _backtest(
    selection: ModelSelection, config: Config, run: Run, position: int
) -> tuple[str, float]:
    """The trend whose last step best forecasts the pseudo-residuals of a model without one.

    The forecasts are of the next quarter of the rows, from many origins. Their squared error is
    given as a share of that of the mean of all the earlier rows.
    """
    data, loss, finest = selection.data, selection.task.loss(config), max(TRENDS.values())
    early = run.ensemble.first(math.ceil(_EARLY_PROGRESS / config.learning_rate))
    gradient = loss.gradient_at(data, np.ascontiguousarray(early.scores(data)))
    times = real_times(data, position)
    starts = DateSummary.of(data, position).steps(finest)
    steps = np.where(times == times, np.searchsorted(starts, times, "right"), 0).astype(np.uint16)
    amounts = np.vstack([gradient, data.weigh(np.ones(len(data)))])
    sums = data.parallel.sum(amounts, steps, len(starts) + 1)[:, 1:]
    means, count = sums[:-1] / np.maximum(sums[-1], 1e-300), len(starts)

    def error(window: int) -> float:
        total = 0.0
        for origin in range(max(1, count // 4), count):
            level = means[:, max(0, origin - window) : origin].mean(axis=1, keepdims=True)
            total += np.mean((means[:, origin : origin + max(1, count // 4)] - level) ** 2)
        return total

    errors = {name: error(max(1, count // size)) for name, size in TRENDS.items()}
    best = "trend" if errors["trend"] < _CLEAR_GAIN * errors["fine_trend"] else "fine_trend"
    return best, errors[best] / (error(count) or 1)


def _may_be_local(selection: ModelSelection, config: Config, position: int) -> bool:
    """Not if only later rows matter, or if the date may not meet every other column."""
    is_confined = config.interaction_constraints is not None or config.has_stumps
    if config.time_ordered or config.warm_start or is_confined:
        return False
    if not selection.validation:
        return True
    rows, last = selection.validation[-1], DateSummary.of(selection.data, position).values[-1]
    later = rows.parallel.count(np.count_nonzero(real_times(rows, position) > last))
    return later < rows.total_rows / 2
