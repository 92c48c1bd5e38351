"""The parameters and the training plan of the regressor, the classifier and the ranker."""

import statistics
from dataclasses import dataclass
from typing import Any

from anyboost.boosting.loop import Method
from anyboost.data.table import Dataset
from anyboost.estimators import defaults
from anyboost.estimators.base import Estimator
from anyboost.estimators.coefficients import Coefficients
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.holdout import choose_holdout
from anyboost.estimators.learners import learner_choices
from anyboost.estimators.methods import build_method
from anyboost.estimators.parameters import check_warm_start
from anyboost.estimators.session import Outcome, Session
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import derive


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoost(Coefficients, Estimator):
    loss: Any = "auto"
    learner: Any = "tree"
    step: str = "auto"
    init: str = "auto"
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    growth: str = "auto"
    max_leaves: int | str | None = "auto"
    max_depth: int | str | None = "auto"
    min_samples_leaf: int | str = "auto"
    min_split_gain: float = 0.0
    reg_lambda: float | str = "auto"
    reg_alpha: float = 0.0
    max_bins: int = 255
    subsample: float | str = "auto"
    colsample: float | str = "auto"
    split_noise: float | str = "auto"
    target_statistics: bool | str = "auto"
    column_pairs: int | str = "auto"
    vector_leaves: bool | str = "auto"
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    early_stopping_rounds: int | None = None
    validation_fraction: float | str = "auto"
    time_ordered: bool = False
    warm_start: bool = False
    checkpoint: Any = None

    def _resolve(self, given: dict[str, Any], data: Dataset) -> dict[str, Any]:
        loss = self._loss()
        loss.prepare(data)  # only now does a user's function show whether it has a Hessian
        choices = learner_choices(self.learner)
        chosen = {name: value for name, value in choices.items() if is_auto(given[name])}
        return defaults.resolve(given | chosen, data, loss)

    def _method(self, params: dict[str, Any], data: Dataset) -> Method:
        loss = self._loss()
        return build_method(params, loss, loss.prepare(data), self._schema)

    def _holdout(self, data: Dataset, fraction: float, seed: int, fold: int = 0) -> Array | None:
        classes = len(getattr(self, "classes_", ()))
        return choose_holdout(
            data, fraction, seed, classes=classes, time_ordered=self.time_ordered, fold=fold
        )

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        given = self.get_params(deep=False)
        params = self._resolve(given, data)
        automatic, earlier = is_auto(self.n_estimators), getattr(self, "_ensemble", None)
        total = defaults.MOST_ROUNDS if automatic else int(self.n_estimators)
        check_warm_start(earlier, self.n_estimators, bool(watched))
        patience = self.early_stopping_rounds
        if automatic and not patience:
            patience = defaults.patience(params["learning_rate"])
        if automatic and not watched:
            outcome = self._search_and_refit(session, params, data, patience)
        else:
            if patience and not watched:
                held = self._holdout(
                    data, params["validation_fraction"], derive(session.seed, "holdout")
                )
                if held is not None:
                    data, watched = data.take(~held), [data.take(held)]
            method = self._method(params, data)
            outcome = session.run(method, data, watched, total, patience=patience, earlier=earlier)
            self.validation_scores_ = _beside_baseline(session, method, outcome, data, watched)
        params["n_estimators"] = max(1, len(outcome.ensemble))
        self.chosen_params_ = {
            name: value
            for name, value in params.items()
            if is_auto(given[name]) and not is_auto(value)
        }
        return outcome

    def _candidates(self, params: dict[str, Any], data: Dataset) -> list[dict[str, Any]]:
        """The sets of parameters to race on held-out rows."""
        given = self.get_params(deep=False)
        if not defaults.is_worth_a_race(given, params, data):
            return [params]
        return [params, self._resolve(given | {"max_depth": None}, data)]

    def _search_and_refit(
        self, session: Session, params: dict[str, Any], data: Dataset, patience: int | None
    ) -> Outcome:
        """Choose the rounds, and update `params`, on held-out rows; then train on all the rows."""
        tried = [
            (self._search(session, p, data, patience), p) for p in self._candidates(params, data)
        ]
        found = [(search, candidate) for search, candidate in tried if search is not None]
        if not found:
            self.validation_scores_ = None
            return session.run(self._method(params, data), data, [], defaults.BLIND_ROUNDS)
        (search, self.validation_scores_), winner = min(
            found, key=lambda entry: session.badness(entry[0][0].best_score)
        )
        params.update(winner)
        if session.stopped:
            return search
        # More rows bear more rounds.
        rounds = round(search.best_round / (1 - min(params["validation_fraction"], 0.2)))
        final = session.run(self._method(params, data), data, [], rounds)
        return session.refitted(search, final)

    def _search(
        self, session: Session, params: dict[str, Any], data: Dataset, patience: int | None
    ) -> tuple[Outcome, dict[str, Any] | None] | None:
        """The mean outcome over the hold-outs, and its scores; None if no search could run."""
        fraction, searches, scores = params["validation_fraction"], list[Outcome](), []
        for fold in range(1 if self.time_ordered else defaults.folds(data.total_rows, fraction)):
            if session.stopped or (searches and searches[0].best_round > defaults.LONG_SEARCH):
                break
            held = self._holdout(data, fraction, derive(session.seed, "holdout"), fold)
            if held is None:
                continue
            training, watched = data.take(~held), [data.take(held)]
            method, most = self._method(params, training), defaults.MOST_ROUNDS
            search = session.run(method, training, watched, most, patience=patience, stage="search")
            if score := _beside_baseline(session, method, search, training, watched):
                searches.append(search)
                scores.append(score)
            del training, watched
        if not searches:
            return None
        if session.stopped:
            return searches[0], scores[0]
        search = session.average(searches)
        baseline = statistics.fmean(score["baseline"] for score in scores)
        return search, {**scores[0], "model": search.best_score, "baseline": baseline}


def _beside_baseline(
    session: Session, method: Method, outcome: Outcome, training: Dataset, watched: list[Dataset]
) -> dict[str, Any] | None:
    """The model's validation score, and that of the best constant."""
    if outcome.best_score is None:
        return None
    rows, measure, base = watched[-1], session.measures[0], outcome.ensemble.base
    if method.from_zero:
        base = method.loss.start(training, training.offsets(len(base)))
    baseline = measure.compute(method.loss, rows, rows.offsets(len(base)) + base[:, None])
    return {"metric": measure.name, "model": outcome.best_score, "baseline": float(baseline)}
