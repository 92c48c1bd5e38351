"""DOOM II."""

from dataclasses import dataclass
from typing import Any, ClassVar

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.votes import Convex
from anyboost.data.table import Dataset
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.session import Outcome, Session
from anyboost.estimators.voting import VotingClassifier
from anyboost.learners.voting import WithoutFirst
from anyboost.losses.base import Objective
from anyboost.losses.margin import SigmoidCost

_STEEPNESSES = (4.0, 7.0, 2.0, 12.0, 20.0)  # the earliest wins a tie


@dataclass(kw_only=True, repr=False, eq=False)
class DoomIIClassifier(VotingClassifier):
    """DOOM II, for two classes: a vote that gives up on rows far on the wrong side, and so stands
    up to wrong labels.

    `steepness` is chosen on validation data unless it is given. The learner is a stump unless
    `max_leaves`, `max_depth` or `learner` says otherwise. Every parameter is described in
    docs/methods.md.
    """

    n_estimators: int | str = 500
    steepness: float | str = "auto"
    learning_rate: float | str = 0.05
    resample: bool = False

    _averages: ClassVar[bool] = True
    _patience: ClassVar[int] = 300  # the first classifier outvotes the next twenty
    _paper: ClassVar[dict[str, Any]] = VotingClassifier._paper | {"learning_rate": 0.05}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _loss(self) -> Objective:
        return SigmoidCost(2)

    def _method(self, params: dict[str, Any], earlier: Ensemble | None) -> Method:
        cost = SigmoidCost(2, params["steepness"])
        voting = WithoutFirst(2, self._base(params), self.resample, cost)
        return Method(cost, voting, Convex(params["learning_rate"]), Sampler(1), from_zero=True)

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported by DOOM II, but y has "
                f"{len(self.classes_)} classes: wrap it in scikit-learn's OneVsRestClassifier, "
                "or use another method"
            )
        self.steepness_ = _STEEPNESSES[0] if is_auto(self.steepness) else float(self.steepness)
        return super()._train(session, data, watched)

    def _review(self, outcome: Outcome, method: Method, data: Dataset) -> Outcome:
        """If the first classifier was the true minimum, keeping it out has only drowned it."""
        ensemble, first = outcome.ensemble, outcome.ensemble.first(1)
        assert isinstance(method.loss, SigmoidCost)
        if method.loss.beat_first_round or _error(ensemble, data) <= _error(first, data):
            return outcome
        curves = next(reversed(outcome.history.values()), {}).values()
        return Outcome(first, outcome.history, 1, next((curve[0] for curve in curves), None))

    def _tune(
        self, session: Session, params: dict[str, Any], data: Dataset, watched: list[Dataset]
    ) -> Outcome | None:
        params["steepness"] = self.steepness_
        if is_auto(self.steepness) and not watched:
            data, watched = self._hold_out(session, params, data)
        if not (is_auto(self.steepness) and watched):
            return None
        (total, patience), trials = self._rounds(), []
        for steepness in _STEEPNESSES:
            own = params | {"steepness": steepness}
            outcome = self._run(
                session, own, data, watched[-1:], total, patience=patience, stage="search"
            )
            trials.append((outcome, steepness, self.errors_, self.coefficients_))
            if session.stopped:
                break
        best, self.steepness_, self.errors_, self.coefficients_ = min(
            trials, key=lambda trial: session.badness(trial[0].best_score)
        )
        params["steepness"] = self.steepness_
        return best


def _error(ensemble: Ensemble, data: Dataset) -> float:
    return data.mean((ensemble.predict(data.table, None, data.team)[:, 0] > 0) != data.y)
