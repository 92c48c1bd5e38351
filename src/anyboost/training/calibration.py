"""Calibrating prediction intervals, on rows that a model did not train on."""

from dataclasses import replace

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.losses.links import LINKS
from anyboost.model.intervals import LEAST_ROWS, Calibration, compared, find_limits
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive
from anyboost.tasks.inputs import Inputs
from anyboost.training.config import Config, Stopping
from anyboost.training.holdout import split_rows
from anyboost.training.runner import Run
from anyboost.training.selection import ModelSelection
from anyboost.training.tasks import Regression
from anyboost.training.time_search import select
from anyboost.utils.arrays import Array

_MOST_RESERVED, _RESERVED_SHARE = 10_000, 0.2  # of the rows, in a fit of several quantiles


def calibrate(
    config: Config, model: Model, parallel: ParallelContext, inputs: Inputs
) -> tuple[Calibration, Array]:
    """The model's errors on rows that it did not train on, and limits that those rows keep to."""
    if model.needs_offset and inputs.offset is None:
        raise ValueError("the model was fitted with offset=, so calibrate needs one too")
    data = Regression(config, model).read(inputs, parallel)
    calibration = _calibration(model.ensemble, data, model.quantiles)
    if calibration is None:
        raise ValueError(f"calibrate needs at least {LEAST_ROWS} rows; got {data.total_rows}")
    return calibration, find_limits(data, model.link, model.target_limits)


def select_and_calibrate(
    selection: ModelSelection,
    candidates: list[Config],
    axis: str | None,
    earlier: Ensemble | None,
) -> tuple[Config, Run, Calibration | None]:
    """As `select`, for several quantiles: some rows are kept out of a fit, to calibrate on."""
    data, first = selection.data, candidates[0]
    quantiles = selection.task.loss(first).quantiles
    in_time = first.in_time(axis)
    share = min(_RESERVED_SHARE, _MOST_RESERVED / data.total_rows)
    seed = derive(selection.runner.seed, "calibration")
    split = split_rows(selection.task, in_time, data, share, seed)
    if split is None:
        return *select(selection, candidates, axis, earlier), None
    training, reserved = map(data.take, split)
    if not in_time.time_ordered or earlier is not None:
        chosen, run = select(replace(selection, data=training), candidates, axis, earlier)
        return chosen, run, _calibration(run.ensemble, reserved, quantiles)
    # The newest rows are worth too much to lose, so a second model stands in, as of before them.
    chosen, run = select(selection, candidates, axis, None)
    if selection.runner.stopped:
        return chosen, run, None
    rounds = min(len(run.ensemble), chosen.local_after or len(run.ensemble))
    past = selection.run(chosen, training, [], Stopping(rounds))
    return chosen, run, _calibration(past.ensemble, reserved, quantiles)


def _calibration(
    ensemble: Ensemble, data: Dataset, quantiles: tuple[float, ...]
) -> Calibration | None:
    y, predictions = compared(LINKS[ensemble.link], data.y, ensemble.scores(data).T)
    return Calibration.measure(replace(data, y=y), predictions, quantiles)
