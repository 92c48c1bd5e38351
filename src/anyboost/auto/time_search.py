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

from anyboost.auto import defaults
from anyboost.auto.config import Config
from anyboost.auto.date_plan import LEAST_DAYS, check_plan, date_columns, plan_dates, untried_cycles
from anyboost.auto.fitting import Fitting
from anyboost.auto.search import Choice, Search
from anyboost.auto.warm_start import earlier_dates
from anyboost.data.table import Dataset
from anyboost.features.dates import TRENDS, DateSummary, real_times
from anyboost.training.fold import Fold
from anyboost.training.out_of_fold import HeldOut
from anyboost.training.stopping import Stopping
from anyboost.training.train import train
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


def settle_dates(fitting: Fitting, candidates: list[Config]) -> tuple[list[Config], str | None]:
    """Return the candidates with a plan for their dates, and the name of any time axis."""
    config, schema = fitting.config, fitting.config.task.schema
    config = config.fill(date_features=config.reads_dates)
    plan, axis = {}, None
    if isinstance(config.date_features, Mapping):
        plan = check_plan(config.date_features, config, schema)
    elif (earlier := config.task.known_model) is not None:  # which keeps its derived columns
        plan, axis = earlier_dates(earlier)
    elif columns := date_columns(config, schema):
        without = replace(candidates[0], date_plan={schema.names[at]: [] for at in columns})
        plan, axis = plan_dates(config, schema, fitting.data, _residuals(fitting, without))
    settled = (replace(one, date_plan=plan) for one in candidates)
    may_be_local = axis and config.earlier is None
    return [one if may_be_local else one.fill(local_after=None) for one in settled], axis


def _residuals(fitting: Fitting, config: Config) -> Array | None:
    """Return the gradient that a quick model leaves, or for a classic method a constant."""
    data, loss, is_classic = fitting.data, config.task.objective(), config.task.method != "gradient"
    if config.task.name == "ranking" or not (config.has_extras or is_classic):
        return None  # a ranker's sums to zero in each query, and so hides what acts on queries
    if is_classic:
        scores = data.offsets(loss.prepare(data))
        scores += loss.start(data, scores)[:, None]
    else:
        pilot = replace(config, learning_rate=_PILOT_RATE, local_after=None, split_noise=0.0)
        pilot = replace(pilot, stopping=Stopping(_PILOT_ROUNDS))
        run = train(pilot, Fold(data), fitting.session.aside(), "search")
        scores = np.ascontiguousarray(run.ensemble.scores(data))
    return loss.gradient_at(data, scores)


def choose_in_time(fitting: Fitting, candidates: list[Config], axis: str) -> Choice:
    """Do as `Search.choose`, and also settle what the model reads of its time axis."""
    given, data = fitting.config, fitting.data
    usual = Search(fitting, given.time_ordered, fitting.offer_search)
    if given.effort == "quick":
        parts = ["value" if given.linear_leaves else "trend"]
        parts += untried_cycles(data, candidates[0], axis, _SURE_REPEATS)
        return usual.choose([_with_parts(candidates[0], axis, parts).fill(local_after=None)])

    late = _late_search(fitting, axis, warns=usual.refits(candidates[0]))
    trials = [_on_late_rows(candidate, data) for candidate in candidates]
    trial, search = late.race(trials)
    config = candidates[trials.index(trial)]
    if search is None:
        parts = [*untried_cycles(data, config, axis, _SURE_REPEATS), "value"]
        return usual.choose([_with_parts(config, axis, parts).fill(local_after=None)])

    race = _race_parts_finely if trial.plan.least_refit_rate else _race_parts
    parts, search = race(late, trial, search, axis)
    is_local = "value" not in parts and _may_be_local(fitting, config, axis)
    rounds = round(search.rounds / trial.plan.searched_share)
    config = _with_parts(config, axis, parts).fill(local_after=rounds if is_local else None)
    if (local := config.local_after) is None:
        refits = usual.refits(config)
        return Choice(defaults.for_refit(config, search.kept), search) if refits else Choice(config)
    if config.stopping.patience:
        most = config.stopping.most_rounds + local * config.is_auto("n_estimators")
        # The scale within the range needs a local round to go with.
        least = local + config.is_auto("local_scale_factor")
        stopping = replace(config.stopping, rounds=most, least_rounds=least)
        config = replace(config, stopping=stopping, plan=replace(config.plan, holdouts=1))
    # Local rounds do not reach later rows, so the late search still stands for the model there.
    return Choice(Search(fitting, given.time_ordered).choose([config]).config, search)


def _late_search(fitting: Fitting, axis: str, warns: bool) -> Search:
    """Return a search on the latest training rows, whatever validation rows the user gave."""
    config, late = fitting.config, replace(fitting, validation=[])
    if fitting.validation and not isinstance(config.eval_metric, str | None):
        # The user's function may be made for just the user's rows.
        metrics = replace(config, eval_metric=None).metrics(fitting.data.parallel)
        late.session = fitting.session.aside(metrics)
        return Search(late, config.time_ordered or axis, warns=warns)
    return Search(late, config.time_ordered or axis, fitting.offer_search, warns)


def _on_late_rows(config: Config, data: Dataset) -> Config:
    has_two = config.is_auto("n_estimators") and data.total_rows < _TWO_HOLDOUTS
    patience = config.stopping.patience or defaults.patience_for(config.learning_rate)
    holdouts = 2 if has_two and config.validation_fraction < 1 / 3 else 1
    return replace(
        config,
        local_after=None,
        stopping=replace(config.stopping, patience=patience),
        plan=replace(config.plan, holdouts=holdouts),
    )


def _race_parts(
    late: Search, config: Config, plain: HeldOut, axis: str
) -> tuple[list[str], HeldOut]:
    """Choose what to add to the `plain` model: a trend, a season, and more cycles."""
    data, position = late.fitting.data, config.task.schema.names.index(axis)
    trend, error = _backtest(data, config, plain, position)
    choices = [[trend]]
    # Until a year has come round, its seasons show only as a symmetry, which the race must prove.
    if _LEAST_SEASON < DateSummary.of(data, position).days < LEAST_DAYS["time_of_year"]:
        choices += [["season"], ["season", trend]]
    if config.linear_leaves:  # whose lines can go on only along the date itself
        choices += [[*parts[:-1], "value"] for parts in choices if trend in parts]
    searches = [(parts, late.held_out(_with_parts(config, axis, parts))) for parts in choices]
    found = [(parts, run) for parts, run in searches if run is not None]
    if error >= _CLEAR_GAIN or not found:
        found.append(([], plain))

    def handicapped(entry: tuple[list[str], HeldOut]) -> float:
        badness = entry[1].badness
        size = late.fitting.session.metrics[0].size_of(badness)
        return badness + size * sum(_HANDICAPS[part] for part in entry[0])

    parts, run = min(found, key=handicapped)
    # A cycle that does not show in all the rows together may still differ from series to series.
    cycles, entries = untried_cycles(data, config, axis), [(parts, run)]
    for more in ([*cycles[: count + 1], *parts] for count in range(len(cycles))):
        if search := late.held_out(_with_parts(config, axis, more)):
            entries.append((more, search))
    return min(entries, key=handicapped)


def _race_parts_finely(
    late: Search, pilot: Config, plain: HeldOut, axis: str
) -> tuple[list[str], HeldOut]:
    """Race the parts at half a pilot's rate, whose large steps are too erratic on later rows."""
    rate = pilot.learning_rate / 2
    stopping = replace(pilot.stopping, rounds=_RACE_ROUNDS, patience=defaults.patience_for(rate))
    finer = replace(pilot, learning_rate=rate, stopping=stopping)
    parts, _ = _race_parts(late, finer, late.held_out(finer) or plain, axis)
    search = late.held_out(_with_parts(pilot, axis, parts)) if parts else None
    return (parts, search) if search else ([], plain)


def _with_parts(config: Config, axis: str, parts: list[str]) -> Config:
    plan = dict(config.date_plan or {})
    return replace(config, date_plan=plan | {axis: [*plan[axis], *parts]})


def _backtest(data: Dataset, config: Config, plain: HeldOut, position: int) -> tuple[str, float]:
    """Return the trend whose last step best forecasts the residuals of a model without one.

    The forecasts are of the next quarter of the rows, from many origins. Their squared error is
    given as a share of that of the mean of all the earlier rows.
    """
    loss, finest = config.task.objective(), max(TRENDS.values())
    early = plain.runs[0].ensemble.first(math.ceil(_EARLY_PROGRESS / config.learning_rate))
    gradient = loss.gradient_at(data, np.ascontiguousarray(early.scores(data)))
    times = real_times(data, position)
    starts = DateSummary.of(data, position).steps(finest)
    steps = np.where(times == times, np.searchsorted(starts, times, "right"), 0).astype(np.uint16)
    amounts = np.vstack([gradient, data.row_weights])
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


def _may_be_local(fitting: Fitting, config: Config, axis: str) -> bool:
    """Return False if only later rows matter, or if the date may not meet every other column."""
    if config.time_ordered or config.interaction_constraints is not None or config.has_stumps:
        return False
    if not fitting.validation:
        return True
    position, rows = config.task.schema.names.index(axis), fitting.validation[-1]
    last = DateSummary.of(fitting.data, position).values[-1]
    later = rows.parallel.count(np.count_nonzero(real_times(rows, position) > last))
    return later < rows.total_rows / 2
