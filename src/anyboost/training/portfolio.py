"""effort="best": more members beside the standard model, judged on folds and blended with it.

After each member there is a whole model, so the search can be stopped at any time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.losses.links import LINKS
from anyboost.metrics.distributions import scale_shift
from anyboost.model.intervals import Calibration
from anyboost.model.report import ValidationScores
from anyboost.parallel.random import derive
from anyboost.training.blend import Blend, Blender
from anyboost.training.config import Config, Stopping
from anyboost.training.holdout import classes_among, cut_folds
from anyboost.training.members import STANDARD, members
from anyboost.training.methods import build_method
from anyboost.training.runner import Run
from anyboost.training.selection import ModelSelection
from anyboost.training.tasks import LearningTask
from anyboost.training.time_search import select
from anyboost.utils.arrays import Array

_FOLDS = 3
_MORE_ROUNDS = 4 / 3  # in a refit, as more rows bear more
_USUAL_RUNS = 20  # for the progress bar, until the members are known


class Blended(NamedTuple):
    """The model, and the rows that judged its members, if any did."""

    run: Run
    weights: dict[str, float]
    rows: Dataset | None = None
    responses: Array | None = None  # (those rows, outputs), after the link
    is_held: Array | None = None  # if they are training rows, which

    def calibration(self, quantiles: tuple[float, ...]) -> Calibration | None:
        if len(quantiles) < 2 or self.rows is None or self.responses is None:
            return None
        return Calibration.measure(self.rows, self.responses, quantiles)

    def predictions(self, task: LearningTask) -> Array | None:
        """Out of fold, for each of the user's rows."""
        if self.is_held is None or self.responses is None:
            return None
        found = np.full((len(task.is_trained_on), self.responses.shape[1]), np.nan)
        found[np.flatnonzero(task.is_trained_on)[self.is_held]] = self.responses
        return task.as_predicted(found[:, 0] if found.shape[1] == 1 else found)


def select_and_blend(
    selection: ModelSelection, candidates: list[Config], axis: str | None
) -> tuple[Config, Blended]:
    """As `select`, whose configuration it returns, and then the other members."""
    selection.runner.schedule.runs_left += _USUAL_RUNS
    chosen, run = select(selection, candidates, axis, None)
    return chosen, _Portfolio(selection, chosen, run, axis).search()


class _Trial(NamedTuple):
    scores: Array  # (outputs, rows that judge it)
    rounds: int  # for all the training rows
    ensemble: Ensemble | None = None  # if it was fitted on all of them


class _Portfolio:
    """The user's validation rows, if there are any, judge the members in place of folds."""

    def __init__(
        self, selection: ModelSelection, standard: Config, run: Run, axis: str | None
    ) -> None:
        self._selection, self._standard, self._run = selection, standard, run
        self._data, self._runner = selection.data, selection.runner
        self._for_folds = standard.in_time(axis)
        self._folds = [] if selection.validation else self._cut_folds()
        self._is_held = np.logical_or.reduce([held for _, held in self._folds])

    def search(self) -> Blended:
        """The standard model alone, if there is no time or there are too few rows for more."""
        selection, runner, seed = self._selection, self._runner, self._runner.seed
        alone = Blended(self._run, {STANDARD: 1.0})
        if runner.stopped or not (self._folds or selection.validation):
            return alone
        configs, blender = members(selection.task, self._data, self._standard), self._blender()
        fitted, scores, blend = {STANDARD: self._run.ensemble}, dict[str, Array](), None
        for place, (name, config) in enumerate(configs.items()):
            runner.member, runner.seed = name, derive(seed, name)
            runner.schedule.runs_left = (len(configs) - place) * (len(self._folds) + 1)
            if (trial := self._try(name, config)) is None:
                break
            better = blender.blend(scores | {name: trial.scores})
            if name in better.weights and name not in fitted:
                if (ensemble := trial.ensemble or self._refit(config, trial.rounds)) is None:
                    break
                fitted[name] = ensemble
            if name in better.weights:
                scores[name], blend = trial.scores, better
        return alone if blend is None else self._join(blender, blend, fitted)

    def _cut_folds(self) -> list[tuple[Array, Array]]:
        task, data, config = self._selection.task, self._data, self._for_folds
        folds = cut_folds(task, config, data, _FOLDS, derive(self._runner.seed, "folds"))
        # A metric such as AUC needs every class.
        classes = task.class_count
        needed = max(2, classes) if config.eval_metric else 2
        return [
            sides
            for sides in folds
            if not classes or all(classes_among(data, s, classes).sum() >= needed for s in sides)
        ]

    def _blender(self) -> Blender:
        task, base = self._selection.task, self._run.ensemble.base
        rows = self._data.take(self._is_held) if self._folds else self._selection.validation[-1]
        constant = rows.offsets(len(base)) + base[:, None]
        loss = build_method(self._standard, task, self._data, None).loss
        return Blender(self._runner, loss, rows, constant, task.class_count > 0)

    def _try(self, name: str, config: Config) -> _Trial | None:
        """None if the fit was stopped first."""
        selection, data, runner = self._selection, self._data, self._runner
        if not self._folds:
            ensemble = self._run.ensemble if name == STANDARD else self._fit_validated(config)
            scores = ensemble.scores(selection.validation[-1])
            return None if runner.stopped else _Trial(scores, len(ensemble), ensemble)
        scores, runs = np.empty((len(self._run.ensemble.base), len(data))), []
        for training, held in self._folds:
            rows = data.take(held)
            judges = [rows] if config.stopping.patience else []
            runs.append(
                selection.run(config, data.take(training), judges, config.stopping, stage="search")
            )
            if runner.stopped:
                return None
            scores[:, held] = runs[-1].ensemble.scores(rows)
        rounds = config.stopping.most_rounds
        if scored := [run for run in runs if run.scores]:
            best = runner.average(scored, config.stopping).best_round
            rounds = round(best * _MORE_ROUNDS) if config.is_auto("n_estimators") else best
        return _Trial(scores.compress(self._is_held, axis=1), rounds)

    def _fit_validated(self, config: Config) -> Ensemble:
        selection, local = self._selection, self._standard.local_after
        stopping = replace(config.stopping, least_rounds=local or config.stopping.least_rounds)
        config = replace(config, local_after=local)
        return selection.run(config, self._data, selection.validation, stopping).ensemble

    def _refit(self, config: Config, rounds: int) -> Ensemble | None:
        """On all the rows, and then with as many local rounds as the standard model has."""
        if (local := self._standard.local_after) is not None:
            if config.is_auto("n_estimators") and config.is_auto("local_after"):
                local, rounds = rounds, rounds + max(0, len(self._run.ensemble) - local)
            else:
                rounds = len(self._run.ensemble)
        config = replace(config, local_after=local)
        run = self._selection.run(config, self._data, [], Stopping(rounds))
        return None if self._runner.stopped else run.ensemble

    def _join(self, blender: Blender, blend: Blend, fitted: dict[str, Ensemble]) -> Blended:
        ensemble = Ensemble.blend(
            [fitted[name] for name in blend.weights],
            [weight * blend.scale for weight in blend.weights.values()],
            self._run.ensemble.base,
        ).with_typical_rows(self._data)
        metric, baseline = self._runner.metrics[0].name, blender.score(blender.constant)
        scores = ValidationScores(metric=metric, model=blend.score, baseline=baseline)
        self._runner.add_further(scores, blender.loss, blender.rows, lambda _: blend.scores)
        if self._folds and self._for_folds.time_ordered:
            scores["rows"] = "latest"
        run = replace(self._run, ensemble=ensemble, best_round=len(ensemble), scores=scores)
        if blender.loss.scale_factor is None:
            shift = scale_shift(blender.loss, blender.rows, blend.scores)
            run = replace(run, scale_shifts=((ensemble, shift),))
        responses = LINKS[ensemble.link].inverse(blend.scores.T)
        return Blended(
            run, blend.weights, blender.rows, responses, self._is_held if self._folds else None
        )
