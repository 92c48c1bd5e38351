"""The parameters and the training plan of the regressor, the classifier and the ranker."""

from dataclasses import dataclass, replace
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
        loss.prepare(data)
        return build_method(params, loss, self._schema)

    def _holdout(self, data: Dataset, fraction: float, seed: int) -> Array | None:
        classes = len(getattr(self, "classes_", ()))
        return choose_holdout(data, fraction, seed, classes=classes, time_ordered=self.time_ordered)

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        given = self.get_params(deep=False)
        params = self._resolve(given, data)
        automatic, earlier = is_auto(self.n_estimators), getattr(self, "_ensemble", None)
        total = defaults.MOST_ROUNDS if automatic else int(self.n_estimators)
        patience = self.early_stopping_rounds or (50 if automatic else None)
        if earlier is not None and ((automatic and not watched) or total < len(earlier)):
            raise ValueError(
                f"warm_start needs n_estimators to be the total number of rounds, at least the "
                f"{len(earlier)} that the model has; got {self.n_estimators!r}"
            )
        training, stage = data, "fit"
        if patience and not watched:
            held = self._holdout(
                data, params["validation_fraction"], derive(session.seed, "holdout")
            )
            if held is None:
                total, patience = 100 if automatic else total, None
            else:
                training, watched = data.take(~held), [data.take(held)]
                stage = "search" if automatic else "fit"
        method = self._method(params, training)
        outcome = session.run(
            method, training, watched, total, patience=patience, earlier=earlier, stage=stage
        )
        self.validation_scores_ = _beside_baseline(session, method, outcome, training, watched)
        if stage == "search" and not session.stopped:
            final = session.run(self._method(params, data), data, [], outcome.best_round)
            outcome = replace(outcome, ensemble=final.ensemble)
        self.chosen_params_ = {
            n: v for n, v in params.items() if is_auto(given[n]) and not is_auto(v)
        }
        if automatic:
            self.chosen_params_["n_estimators"] = max(1, len(outcome.ensemble))
        return outcome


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
