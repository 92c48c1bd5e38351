"""AdaBoost."""

from dataclasses import dataclass
from typing import Any, ClassVar

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.votes import Confidence, LogOdds
from anyboost.estimators.voting import VotingClassifier
from anyboost.learners.confidence import Confident
from anyboost.learners.voting import BetterThanChance
from anyboost.losses.base import Objective
from anyboost.losses.margin import ExponentialCost, ExponentialCosts


@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostClassifier(VotingClassifier):
    """AdaBoost: each round's classifier concentrates on the rows that the vote so far gets wrong.

    `variant` is "discrete" (SAMME for more than two classes), "real" or "gentle" (each class
    against the rest). The learner is a stump unless `max_leaves`, `max_depth` or `learner` says
    otherwise. Every parameter is described in docs/methods.md.
    """

    variant: str = "discrete"
    learning_rate: float | str = 1.0
    resample: bool = False
    warm_start: bool = False

    _variants: ClassVar[tuple[str, ...]] = ("discrete", "real", "gentle")
    _paper: ClassVar[dict[str, Any]] = VotingClassifier._paper | {"learning_rate": 1.0}

    def _loss(self) -> Objective:
        kind = ExponentialCost if self.variant == "discrete" else ExponentialCosts
        return kind(len(self.classes_))

    def _method(self, params: dict[str, Any], earlier: Ensemble | None) -> Method:
        base, rate = self._base(params), params["learning_rate"]
        if self.variant == "discrete":
            voting = BetterThanChance(len(self.classes_), base, self.resample)
            return Method(self._loss(), voting, LogOdds(rate), Sampler(1), from_zero=True)
        confident = Confident(base, self.resample, log_odds=self.variant == "real")
        return Method(self._loss(), confident, Confidence(rate), Sampler(1), from_zero=True)
