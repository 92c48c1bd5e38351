"""Predictions of rows by models that did not train on them, from which all else is judged."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.metrics.base import ValidationMetric
from anyboost.model.report import History
from anyboost.parallel.calls import Call
from anyboost.parallel.random import derive
from anyboost.training.fold import Fold
from anyboost.training.session import Session
from anyboost.training.stopping import Curve, Stopping, first_rounds, mean_curve
from anyboost.training.train import Run, SettingsT, after, prepare_metric, train
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The runs of one setting on some folds. Their curves are averaged, to find one best round."""

    data: Dataset  # of which the folds were cut
    runs: Sequence[Run[Any]]
    changed_scores: Array | None = None  # if a blend or a calibrator has changed them

    @property
    def loss(self) -> Objective:
        return self.runs[0].loss

    @lazy
    def history(self) -> History:
        return {
            rows: {
                metric: mean_curve([run.record.history[rows][metric] for run in self.runs])
                for metric in curves
            }
            for rows, curves in self.runs[0].record.history.items()
        }

    @lazy
    def kept(self) -> int | tuple[int, ...]:
        """The number of each run's rounds that count, for all the outputs or for each."""
        first = self.runs[0]
        kept = first.settings.stopping.kept(self._curves)
        if not isinstance(kept, int):
            return kept
        if len(self.runs) == 1:  # whose method may have dropped some rounds
            return max(0, len(first.ensemble) - first.settings.earlier_rounds)
        return min(kept, max(len(run.record.ensemble) for run in self.runs))

    @property
    def rounds(self) -> int:
        """The number of rounds that count, for the output that has the most."""
        return self.kept if isinstance(self.kept, int) else max(self.kept)

    @property
    def best_round(self) -> int:
        """The round with the best score, also where later ones are kept."""
        stopping = self.runs[0].settings.stopping
        return min(self.rounds, max(map(stopping.best, self._curves), default=self.rounds))

    @property
    def is_latest(self) -> bool:
        """Whether the rows are later than those that their models trained on."""
        return any(run.split and run.split.is_in_time for run in self.runs)

    @lazy
    def badness(self) -> float:
        """Lower is better. Outputs that stop by themselves each count relative to their start."""
        if not self._curves:
            return math.inf
        if isinstance(self.kept, int) or len(self._curves) == 1:
            return self._curves[0][min(self.rounds, len(self._curves[0]) - 1)]
        pairs = zip(self._curves, self.kept, strict=True)
        return math.fsum(own[min(at, len(own) - 1)] / (abs(own[0]) or 1) for own, at in pairs)

    @lazy
    def is_held(self) -> Array | None:
        """A mask of the rows that were held out, or None if the user gave validation rows."""
        masks = [run.split.held for run in self.runs if run.split]
        return np.logical_or.reduce(masks) if masks else None

    @lazy
    def rows(self) -> Dataset:
        if self.is_held is None or len(self.runs) == 1:
            return self._own_rows[0]
        return self.data.take(self.is_held)

    @lazy
    def _own_rows(self) -> list[Any]:
        return [
            self.data.take(run.split.held) if run.rows is None and run.split else run.rows
            for run in self.runs
        ]

    @lazy
    def scores(self) -> Array:
        """The raw scores of the `rows`, shaped (outputs, rows)."""
        if self.changed_scores is not None:
            return self.changed_scores
        if len(self.runs) == 1 and isinstance(self.kept, int):
            return np.ascontiguousarray(self.runs[0].ensemble.scores(self.rows))
        scores = np.empty((len(self.runs[0].constant), len(self.rows)))
        folds = zip(self.runs, self.models(self.kept), self._own_rows, self._places, strict=True)
        for run, model, rows, places in folds:
            scores[:, places] = after(run.settings.earlier, model).scores(rows)
        return scores

    def models(self, rounds: int | tuple[int, ...]) -> list[Ensemble]:
        """Return each run's first rounds, without those of an earlier model."""
        return [first_rounds(run.record.ensemble, rounds) for run in self.runs]

    def with_rounds(self, rounds: int) -> Self:
        """Return the same search, with so many of each run's rounds kept."""
        runs = []
        for run, added in zip(self.runs, self.models(rounds), strict=True):
            settings = replace(run.settings, stopping=Stopping(rounds))
            ensemble = after(settings.earlier, added)
            runs.append(replace(run, settings=settings, ensemble=ensemble))
        return replace(self, runs=runs)

    def with_scores(self, scores: Array) -> Self:
        changed = replace(self, changed_scores=scores)
        vars(changed)["rows"] = self.rows  # so that they are not cut out again
        return changed

    def prepare(self, metric: ValidationMetric) -> None:
        """Ready the metric that decides for these rows, if no run has scored them."""
        if len(self.runs) > 1 or not self._curves:
            prepare_metric(metric, self.loss, self.rows, len(self.runs[0].constant), decides=True)

    def score(self, metric: ValidationMetric) -> float:
        """Return the predictions' score, which the curve has unless they have changed since."""
        curve = next(reversed(self.history.values()), {}).get(metric.name)
        is_measured = self.changed_scores is None and isinstance(self.kept, int)
        if curve and self.rounds and is_measured and not metric.needs_distribution:
            return curve[self.rounds - 1]
        return self.measure(metric, self.scores)

    def measure(self, metric: ValidationMetric, scores: Array) -> float:
        """Return the metric of any scores for the `rows`."""
        if len(self.runs) == 1 or not self.loss.couples_rows:
            return float(metric.compute(self.loss, self.rows, scores))
        folds = zip(self.runs, self._own_rows, self._places, strict=True)
        values = [metric.compute(run.loss, rows, scores.compress(at, 1)) for run, rows, at in folds]
        return math.fsum(values) / len(values)

    @lazy
    def _places(self) -> list[Any]:
        """Each run's own among the `rows`."""
        return [run.split.held[self.is_held] if run.split else slice(None) for run in self.runs]

    def baseline(self, metric: ValidationMetric) -> float:
        """Return the score of the constant that is best for the training rows."""
        scores = []
        for run, rows in zip(self.runs, self._own_rows, strict=True):
            constant = rows.offsets(len(run.constant)) + run.constant[:, None]
            scores.append(metric.compute(run.loss, rows, constant))
        return math.fsum(scores) / len(scores)

    @lazy
    def _curves(self) -> list[Curve]:
        return [*map(mean_curve, zip(*(run.record.curves for run in self.runs), strict=True))]


def out_of_fold(
    settings: SettingsT,
    data: Dataset,
    folds: Iterable[Fold],
    session: Session,
    done: Sequence[Run[SettingsT]] = (),
    offer: Callable[[Run[SettingsT]], None] | None = None,
) -> HeldOut | None:
    """Train on each fold of the `data`, besides those that are `done`. Without any, return None.

    Only the first run is offered, as the others' scores are of other rows. Each later one has a
    seed of its own, so that their mean gains more.
    """

    def begin(number: int, fold: Fold) -> Call[Run[SettingsT]]:
        own = replace(settings, seed=derive(settings.seed, number)) if number else settings
        own_offer = None if number else offer
        return session.begin(partial(train, own, fold, session, "search", offer=own_offer))

    # Runs that take turns hold only one fold at a time.
    calls = itertools.starmap(begin, enumerate(folds, len(done)))
    runs = [*done, *(call.result() for call in (list(calls) if session.is_side_by_side else calls))]
    return HeldOut(data, runs) if runs else None


def is_clearly_positive(rows: Dataset, gains: Array, standard_errors: float) -> bool:
    mean = rows.mean(gains)
    return bool(mean > standard_errors * np.sqrt(rows.mean((gains - mean) ** 2) / rows.total_rows))
