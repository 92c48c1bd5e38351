"""Fitting a glass box: bagged main effects, and then bagged pairs.

Each *bag* trains on all the folds but one. Pairs that are chosen on all the rows would flatter
every hold-out, so their rounds and the reported score come from folds that each choose their own.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from anyboost.auto.banding import find_bands, fixed_columns, for_pairs, named_pairs, within_max_bins
from anyboost.auto.config import Config
from anyboost.auto.fitting import Fitting, Outcome
from anyboost.auto.search import k_folds
from anyboost.auto.tallies import exposure_of
from anyboost.boosting.ensemble import Ensemble, Round, Stage
from anyboost.checks.fits import check_classes_on_both_sides
from anyboost.data.table import Dataset
from anyboost.learners.all_rows import AllRows
from anyboost.learners.glass_box import ShapeLearner
from anyboost.learners.glass_box.term import Layout, TableTerm, sum_of
from anyboost.learners.glass_box.tidying import tidy
from anyboost.losses.base import Objective
from anyboost.losses.links import LINKS
from anyboost.parallel.random import derive
from anyboost.training.fold import Fold
from anyboost.training.methods import monotone_signs
from anyboost.training.out_of_fold import HeldOut
from anyboost.training.session import Stopped
from anyboost.training.splitters import Split, Splitter, classes_among
from anyboost.training.stopping import Curve, Stopping
from anyboost.training.train import Run, train
from anyboost.utils.arrays import Array, ratio
from anyboost.utils.noting import warn

_BAGS = {"quick": 3, "standard": 5, "best": 12}
_FOLDS_IN_TIME, _BLIND_ROUNDS, _ROWS_TO_WARN = 4, 12, 20
_JUDGING_ROWS = 4000  # held-out ones, which are enough to choose the pairs' rounds
# A merge of ranges may cost as much as the noise of this share of the rows, divided among the
# tables. The limits are numbers of rows.
_TOLERANCE, _TOLERANCE_LIMITS = 2e-4, (0.015, 1.0)


def fit_glass_box(fitting: Fitting, candidates: list[Config]) -> None:
    (config,), data = candidates, fitting.data
    loss = config.task.objective()
    loss.prepare(data)
    pairs = named_pairs(config)
    learner = ShapeLearner(find_bands(config, data), loss.largest_step)
    judges = [Fold(data, fitting.validation)] if fitting.validation else []
    if config.time_ordered and not judges:
        splits = k_folds(fitting, config, config.time_ordered, _FOLDS_IN_TIME)
        judges = [Fold.of(data, split) for split in splits[::-1][:2]]
    bags = _bags(fitting, config, validates=not judges)
    if not (judges or bags[0].validation) and data.total_rows >= _ROWS_TO_WARN:
        warn(
            "no rows could be held out to choose how smooth the glass box is, so it may fit too "
            "closely or too little: give X_val and y_val, more groups, or no eval_metric"
        )
    bagging = _Bagging(fitting, config, bags, judges or bags, learner.layout(()))
    with contextlib.suppress(Stopped):
        bagging.train(learner, pairs)
    fitting.best = bagging.outcome(loss)


def _bags(fitting: Fitting, config: Config, validates: bool) -> list[Fold]:
    """Return the folds to train on. None holds out all the rows of a class."""
    data, classes = fitting.data, config.task.class_count
    splitter = Splitter(config.task, derive(config.seed, "folds"))
    splits = scored = splitter.k_fold(data, _BAGS[config.effort])
    if classes and splits:
        labels, splits, held = data.y.astype(np.intp), [], []
        for split in scored:
            is_held = split.held & classes_among(data, split.training, classes)[labels]
            if (among := classes_among(data, is_held, classes)).any():
                splits.append(Split(~is_held, is_held))
                held.append(among)
        if validates and splits and config.task.classes is not None:
            trained = classes_among(data, np.ones(len(data), bool), classes)
            check_classes_on_both_sides(trained, np.any(held, axis=0), config.task.classes)
        needs_all = not all(metric.from_sums for metric in fitting.session.metrics)  # such as AUC
        scored = [one for one, own in zip(splits, held, strict=True) if own.all() or not needs_all]
    if validates and len(scored) > 1:
        return [Fold.of(data, split) for split in scored]
    return [Fold.of(data, split, validates=False) for split in splits] or [Fold(data)]


@dataclass
class _Bagging:
    """The runs of a glass box's fit. Its `outcome` is a whole model even if they are stopped."""

    fitting: Fitting
    config: Config
    bags: list[Fold]
    judges: list[Fold]  # that choose the rounds: the bags, unless the user named other rows
    layout: Layout
    latest: dict[Fold, Run[Config]] = field(default_factory=dict)
    held: HeldOut | None = None

    def train(self, learner: ShapeLearner, pairs: int | list[tuple[int, int]]) -> None:
        data, has_judges = self.fitting.data, self.judges is not self.bags
        wanted = math.ceil(_JUDGING_ROWS * len(self.bags) / data.total_rows)
        judges = self.judges if has_judges else self.judges[:wanted]
        runs = len(self.bags) + has_judges * len(judges)
        self.fitting.session.runs_left = runs + bool(pairs) * (len(self.bags) + len(judges) + 1)

        rounds = self._add_rounds(learner)
        fixed = fixed_columns(self.config)
        if any(
            one.ranges > self.config.max_bins for one in learner.mains if one.column not in fixed
        ):
            learner = replace(learner, mains=within_max_bins(self.config, data, self._mean()))
            self.layout, self.latest, self.held = learner.layout(()), {}, None
            self.fitting.session.runs_left += runs
            rounds = self._add_rounds(learner)
        if not pairs:
            return
        mean, session = self._mean(), self.fitting.session
        learner = for_pairs(learner, self.config, data, mean)
        learner = replace(learner, pairs=pairs, main_rounds=rounds)
        if not isinstance(pairs, int):
            self.layout = learner.layout(pairs)
            self._add_rounds(learner)
            return
        first = replace(self.config, learner=learner, earlier=mean, stopping=Stopping(1))
        finding = session.begin(partial(train, first, Fold(data), session, "search"))
        held = self._search(learner, judges, keeps=False)
        for term in finding.result().added.terms:  # unless there is nothing left to learn
            assert isinstance(term, TableTerm)
            self.layout, tables = term.layout, term.layout.tables[len(learner.mains) :]
            found = [(one.column, other.column) for one, other in tables]
            stopping = Stopping(held.rounds if held else _BLIND_ROUNDS)
            self._run(replace(learner, pairs=found), self.bags, stopping)
            self.held = held

    def _add_rounds(self, learner: ShapeLearner) -> int:
        held = self._search(learner, self.judges, keeps=True)
        rounds = held.rounds if held else _BLIND_ROUNDS
        if held is None or self.judges is not self.bags:
            self._run(learner, self.bags, Stopping(rounds))
        self.held = held
        return rounds

    def _search(self, learner: ShapeLearner, folds: list[Fold], keeps: bool) -> HeldOut | None:
        """Go on with each fold, and return their runs as they were at the best round of all."""
        if not folds[0].validation:  # as the rows are too few
            return None
        runs = self._run(learner, folds, self.config.stopping, keeps)
        rounds = _best_round([run.record.curves[0] for run in runs], bool(learner.pairs))
        held = HeldOut(self.fitting.data, runs).with_rounds(rounds)
        if keeps:
            self.latest.update(zip(folds, held.runs, strict=True))
        return held

    def _run(
        self, learner: ShapeLearner, folds: list[Fold], stopping: Stopping, keeps: bool = True
    ) -> list[Run[Config]]:
        session, calls = self.fitting.session, []
        for fold in folds:
            earlier = self.latest[fold].ensemble if fold in self.latest else None
            settings = replace(self.config, learner=learner, stopping=stopping, earlier=earlier)
            offer: Callable[..., None] | None = partial(self.latest.__setitem__, fold)
            own = partial(train, settings, fold, session, "search", offer=offer if keeps else None)
            calls.append(session.begin(own))
        return [call.result() for call in calls]

    def _runs(self) -> list[Run[Config]]:
        """Return the bags' runs, or before there are any, those of the judges."""
        bags, judges = ([self.latest.get(f) for f in folds] for folds in (self.bags, self.judges))
        return [*filter(None, bags)] or [*filter(None, judges)]

    def _values(self) -> Array:
        """Return each run's tables, shaped (runs, outputs, cells)."""
        runs, cells = self._runs(), self.layout.starts[-1]
        return np.array([sum_of(run.ensemble.terms, len(run.constant), cells) for run in runs])

    def _mean(self) -> Ensemble:
        runs = self._runs()
        base = np.mean([run.ensemble.base for run in runs], axis=0)
        stage = Stage((Round(TableTerm(self.layout, self._values().mean(axis=0))),))
        return replace(runs[0].ensemble, base=base, stages=(stage,))

    def outcome(self, loss: Objective) -> Outcome:
        config, data, mean, runs = self.config, self.fitting.data, self._mean(), self._runs()
        rows, schema = AllRows(data), config.task.schema
        exposure = exposure_of(data, LINKS[loss.link])
        weights = rows.gather(data.row_weights * (1 if exposure is None else exposure))
        signs = monotone_signs(config.monotone_constraints, schema)
        share = np.clip(_TOLERANCE * data.total_rows / len(self.layout.tables), *_TOLERANCE_LIMITS)
        term, constant = tidy(
            self.layout,
            self._values(),
            rows.gather(self.layout.locate(data.table, data.parallel)),
            weights / weights.mean(),
            np.zeros(len(schema.columns)) if signs is None else signs,
            fixed_columns(config),
            share * _noise(loss, data, mean) + 1e-300,
        )
        ensemble = replace(mean, base=mean.base + constant, stages=(Stage((Round(term),)),))
        held = self.held or (HeldOut(data, runs) if runs[0].record.curves else None)
        if held and held.is_held is None:  # the user's rows can judge the model itself
            held = held.with_scores(np.ascontiguousarray(ensemble.scores(held.rows)))
        elif held:  # whose curves leave out a run that took no round
            held = held.with_scores(held.scores)
        # The model has one round, which is not a number that would give it again.
        named = {name: own for name, own in config.parameters.items() if name != "n_estimators"}
        return Outcome(replace(config, parameters=named), ensemble, runs[0], held, held)


def _best_round(curves: Sequence[Curve], is_wary: bool) -> int:
    """Return the best round of the curves' mean. One that ended early goes on rising as it did.

    A wary choice is the first round that is within half a standard error of that one.
    """
    table = np.zeros((len(curves), max(map(len, curves))))
    for curve, line in zip(curves, table, strict=True):
        rise = max(0.0, curve[-1] - curve[max(0, len(curve) - 2)])
        line[:] = np.r_[curve, curve[-1] + rise * np.arange(1, len(line) - len(curve) + 1)]
    best = int(table.mean(axis=0).argmin())
    if not is_wary or len(curves) < 3 or not np.isfinite(table).all():
        return best
    gaps = table - table[:, [best]]
    return int((gaps.mean(axis=0) <= gaps.std(axis=0) / math.sqrt(4 * len(curves))).argmax())


def _noise(loss: Objective, data: Dataset, model: Ensemble) -> Array:
    """Return the variance of a row's residual in units of each score, under any loss.

    The curvature is how fast the gradient changed between the constant and the model.
    """
    scores, start = np.ascontiguousarray(model.scores(data)), model.first(0).scores(data)
    moved, gradient = scores - start, loss.gradient_at(data, scores)
    change = gradient - loss.gradient_at(data, np.ascontiguousarray(start))
    total = data.parallel.sum
    spread = np.sqrt(total(gradient * gradient) / data.total_rows)
    deviation = spread * ratio(total(moved * moved), np.abs(total(change * moved)))
    return deviation * deviation
