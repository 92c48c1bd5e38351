"""One fit, from the user's rows to the model."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from anyboost.auto import defaults
from anyboost.auto.blend import add_members
from anyboost.auto.calibrators import CALIBRATORS
from anyboost.auto.config import Config
from anyboost.auto.finishing import finish
from anyboost.auto.fitting import Fitting, Outcome
from anyboost.auto.reading import read_rows
from anyboost.auto.scales import as_calibrated
from anyboost.auto.search import Choice, Search, k_folds
from anyboost.auto.time_search import choose_in_time, settle_dates
from anyboost.data.binning.edges import find_bins
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training.checkpoint import Checkpoint, FileCheckpoint
from anyboost.training.fold import Fold
from anyboost.training.out_of_fold import HeldOut, out_of_fold
from anyboost.training.progress import with_progress_bar
from anyboost.training.session import Clock, Session, Stopped
from anyboost.training.stopping import Stopping, scale_rounds
from anyboost.training.train import Run, train
from anyboost.utils.noting import noting_warnings

_FOLDS, _FOLDS_IN_TIME = 5, 2  # the most that calibrators get; earlier folds have too few rows


def fit(
    config: Config,
    inputs: Inputs,
    validation: Sequence[Inputs],
    parallel: ParallelContext,
    earlier: Model | None = None,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """Train a model, or go on from an `earlier` one. On a cluster, every shard runs this."""
    clock = Clock(config.time_limit)
    with noting_warnings() as warnings:
        config, data, judges = read_rows(config, inputs, validation, parallel, earlier, clock)
        metrics = config.metrics(parallel)
        candidates = defaults.resolve(config, data, has_validation=bool(judges))
        if checkpoint is None and (path := config.checkpoint) is not None:
            checkpoint = FileCheckpoint(path, config.parameters, config.seed, [data, *judges])

        watched = [as_calibrated(metric, candidates[0]) for metric in metrics]
        with with_progress_bar(config.callbacks or (), config.verbose > 0) as callbacks:
            session = Session(watched, clock, callbacks, checkpoint or Checkpoint())
            fitting = Fitting(config, data, judges, session)
            with contextlib.suppress(Stopped):
                _train(fitting, candidates)

        model = finish(fitting, metrics[0])
    model.report.warnings.extend(warnings)
    session.checkpoint.clear()
    return model


def _train(fitting: Fitting, candidates: list[Config]) -> None:
    """Choose a configuration, fit it to all the rows, and under effort="best" blend others in."""
    given, session = fitting.config, fitting.session
    session.runs_left += defaults.BLEND_RUNS * (given.effort == "best")
    if given.is_auto("n_estimators") and not fitting.validation:
        session.runs_left += len(candidates) + candidates[0].plan.holdouts - 1
        if given.has_extras:  # the plain booster's hold-outs find their own bins
            fitting.data = replace(
                fitting.data, bins=find_bins(fitting.data, candidates[0].max_bins)
            )

    candidates, axis = settle_dates(fitting, candidates)
    if axis is None:
        choice = Search(fitting, given.time_ordered, fitting.offer_search).choose(candidates)
    else:
        choice = choose_in_time(fitting, candidates, axis)
    order = given.time_ordered or axis or False
    _fit_choice(fitting, choice, order)
    if given.effort == "best":
        add_members(fitting, order)


def _fit_choice(fitting: Fitting, choice: Choice, order: bool | str) -> None:
    """Predict held-out rows first, so that the final model has them whenever it is stopped."""
    (config, search), data = choice, fitting.data
    fold, held, within = Fold(data, fitting.validation), None, None
    if config.stopping.patience and not fitting.validation:  # the model keeps its hold-out
        fold = Search(fitting, config.time_ordered).fold(config, 0) or fold
    if not fold.validation and not (search and config.effort == "best"):  # whose blend has its own
        held, within = _predict_held_out(fitting, choice, order)

    def offer(run: Run[Config]) -> None:
        own = HeldOut(data, [run]) if fold.validation else None
        judged = own if fitting.validation else search or own
        fitting.offer_fit(Outcome(run.settings, run.ensemble, run, judged, held or judged, within))

    train(config, fold, fitting.session, offer=offer)


def _predict_held_out(
    fitting: Fitting, choice: Choice, order: bool | str
) -> tuple[HeldOut | None, HeldOut | None]:
    """Return as many predictions as the calibrators want, and those within a time axis's range."""
    (config, search), data = choice, fitting.data
    wanted = max(calibrator.wanted_rows(config, data) for calibrator in CALIBRATORS)
    wanted = max(wanted, config.summary == "always" and search is None and config.earlier is None)

    def predict(config: Config, order: bool | str) -> HeldOut | None:
        count = min(-(-wanted * _FOLDS // data.total_rows), _FOLDS_IN_TIME if order else _FOLDS)
        splits = k_folds(fitting, config, order, _FOLDS)[::-1][:count]
        fitting.session.runs_left += len(splits)
        folds = (Fold.of(data, split, validates=False) for split in splits)
        offer = fitting.offer_search if fitting.best is None else None
        return out_of_fold(config, data, folds, fitting.session, offer=offer)

    if not wanted:
        return None, None
    # A pilot's large steps make it unlike the final model.
    is_like = search and search.runs[0].settings.learning_rate == config.learning_rate
    held = search if search and is_like and search.rows.total_rows >= wanted else None
    share = 1 - config.is_auto("n_estimators") / _FOLDS  # as the search found for fewer rows
    rounds, local = scale_rounds(config.stopping.rounds, share), config.local_after
    config = replace(config, stopping=Stopping(rounds), local_after=local and round(local * share))
    if config.local_after is None:
        return held or predict(config, order), None
    rounds = min(config.local_after - config.earlier_rounds, config.stopping.most_rounds)
    held = held or predict(replace(config, local_after=None, stopping=Stopping(rounds)), order)
    return held, predict(config, False) if config.is_auto("local_scale_factor") else None
