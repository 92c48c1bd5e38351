"""One fit, from the user's rows to the model."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from anyboost.auto import defaults
from anyboost.auto.blend import add_members, begin_members
from anyboost.auto.calibrators import CALIBRATORS
from anyboost.auto.config import Config
from anyboost.auto.finishing import finish
from anyboost.auto.fitting import Fitting, Outcome
from anyboost.auto.glass_box import fit_glass_box
from anyboost.auto.reading import read_rows
from anyboost.auto.scales import as_calibrated
from anyboost.auto.search import Choice, Search, k_folds
from anyboost.auto.time_search import choose_in_time, settle_dates
from anyboost.data.binning.edges import find_bins
from anyboost.data.table import Dataset
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.side_by_side import side_by_side
from anyboost.tasks.inputs import Inputs
from anyboost.training.checkpoint import Checkpoint, FileCheckpoint
from anyboost.training.out_of_fold import HeldOut, out_of_fold
from anyboost.training.progress import with_progress_bar
from anyboost.training.session import Clock, Session, Stopped
from anyboost.training.stopping import Stopping
from anyboost.training.train import Run, train
from anyboost.utils.noting import noting_warnings

_FOLDS, _FOLDS_IN_TIME = 5, 2  # the most that calibrators get; earlier folds have too few rows
_CELLS_SIDE_BY_SIDE, _CELLS_IN_TEXT = 1_500_000, 30
_BEST_FOLDS, _FEW_BEST_FOLDS, _ROWS_FOR_FEW_FOLDS = 8, 3, 200_000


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
            checkpoint = FileCheckpoint(path, config, config.parameters, [data, *judges])

        watched = [as_calibrated(metric, candidates[0]) for metric in metrics]
        with with_progress_bar(config.callbacks or (), config.verbose > 0) as callbacks:
            session = Session(watched, clock, callbacks, checkpoint or Checkpoint())
            fitting = Fitting(config, data, judges, session)
            with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
                if _may_go_side_by_side(config, data, session):
                    session.begin = stack.enter_context(side_by_side(parallel))
                (fit_glass_box if config.is_glass_box else _train)(fitting, candidates)

        model = finish(fitting, metrics[0])
    model.report.warnings.extend(warnings)
    session.checkpoint.clear()
    return model


def _may_go_side_by_side(config: Config, data: Dataset, session: Session) -> bool:
    """Return whether runs may overlap, and are too small to fill the threads one at a time.

    They must not be watched, nor call the user's functions or scikit-learn's from another thread.
    """
    is_saved = type(session.checkpoint) is not Checkpoint
    is_watched = is_saved or session.callbacks or config.time_limit
    is_ours = isinstance(config.task.loss, str) and isinstance(config.learner, str)
    is_ours = is_ours and all(metric.from_sums for metric in session.metrics)
    cells = data.total_rows * (len(data.table.levels) + _CELLS_IN_TEXT * len(data.table.texts))
    has_workers = data.parallel.threads > 1 and not data.parallel.sharded
    is_small = cells <= _CELLS_SIDE_BY_SIDE or config.is_glass_box  # whose runs use one thread
    return is_ours and has_workers and is_small and not is_watched


def _train(fitting: Fitting, candidates: list[Config]) -> None:
    """Choose a configuration, fit it to all the rows, and perhaps blend others in."""
    given, session = fitting.config, fitting.session
    blends = defaults.blends(given, fitting.data, bool(fitting.validation))
    fitting.keeps_folds = blends and defaults.may_keep_folds(fitting.data)
    session.runs_left += defaults.BLEND_RUNS[given.effort] if blends else 0
    if given.is_auto("n_estimators") and not fitting.validation:
        session.runs_left += len(candidates) + candidates[0].plan.holdouts - 1
        if given.has_extras:  # the plain booster's hold-outs find their own bins
            fitting.data = replace(
                fitting.data, bins=find_bins(fitting.data, candidates[0].max_bins)
            )

    candidates, axis = settle_dates(fitting, candidates)
    order = given.time_ordered or axis or False
    if axis is not None and given.earlier is None:
        choice = choose_in_time(fitting, candidates, axis)
    else:
        choice = Search(fitting, order, fitting.offer_search).choose(candidates)
    _fit_choice(fitting, choice, order, blends and (axis is None or given.effort == "best"))


def _fit_choice(fitting: Fitting, choice: Choice, order: bool | str, blends: bool) -> None:
    """Predict held-out rows first, so that the final model has them whenever it is stopped."""
    (config, search), data = choice, fitting.data
    fold, held, within = fitting.fold(None), None, None
    if config.stopping.patience and not fitting.validation:  # the model keeps its hold-out
        fold = Search(fitting, config.time_ordered).fold(config, 0) or fold
    wanted = 0 if fold.validation else _wanted_rows(choice, data)
    if wanted:
        held = _predict_held_out(fitting, _without_local_rounds(config), order, wanted)
    if wanted and config.local_after is not None and config.is_auto("local_scale_factor"):
        within = _predict_held_out(fitting, config, False, wanted)

    def offer(run: Run[Config]) -> None:
        # A search on the latest rows stands for the model, unless the user gave rows to score.
        is_own = fitting.validation or (fold.validation and search is None)
        judged = HeldOut(data, [run]) if is_own else search
        fitting.offer_fit(Outcome(config, run.ensemble, run, judged, held or judged, within))

    begun = None
    if blends and not fold.validation and (known := held or search):
        begun = begin_members(fitting, config, known, config.stopping.most_rounds)
    train(config, fold, fitting.session, offer=offer)
    if blends:
        add_members(fitting, begun)


def _wanted_rows(choice: Choice, data: Dataset) -> int:
    """Return how many held-out predictions are wanted, which is one if only a score is."""
    config = choice.config
    if config.effort == "best":
        return data.total_rows
    wants_score = config.summary == "always" and choice.search is None and config.earlier is None
    return max(int(wants_score), *(one.wanted_rows(config, data) for one in CALIBRATORS))


def _without_local_rounds(config: Config) -> Config:
    if config.local_after is None:
        return config
    rounds = min(max(0, config.local_after - config.earlier_rounds), config.stopping.most_rounds)
    return replace(config, local_after=None, stopping=Stopping(rounds))


def _predict_held_out(
    fitting: Fitting, config: Config, order: bool | str, rows: int
) -> HeldOut | None:
    """Train like the final model on enough folds to predict so many rows, the latest first."""
    data, most = fitting.data, _FOLDS_IN_TIME if order else _FOLDS
    if config.effort == "best":
        is_few = order or data.total_rows > _ROWS_FOR_FEW_FOLDS
        splits = k_folds(fitting, config, order, _FEW_BEST_FOLDS if is_few else _BEST_FOLDS)[::-1]
    else:
        count = min(most, math.ceil(_FOLDS * rows / data.total_rows))
        splits = k_folds(fitting, config, order, _FOLDS)[::-1][:count]
    fitting.session.runs_left += len(splits)
    folds = (fitting.fold(split, validates=False) for split in splits)
    offer = fitting.offer_search if fitting.best is None else None
    return out_of_fold(config, data, folds, fitting.session, offer=offer)
