"""Arc-x4."""

from dataclasses import dataclass
from typing import Any, ClassVar

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.votes import Convex
from anyboost.estimators.voting import VotingClassifier
from anyboost.learners.voting import Voting
from anyboost.losses.base import Objective
from anyboost.losses.margin import ArcingCost

# Small nodes have many splits that are equally good. Always taking the first column's would make
# the trees alike, so this much noise breaks the ties.
_TIE_NOISE = 1e-7


@dataclass(kw_only=True, repr=False, eq=False)
class ArcX4Classifier(VotingClassifier):
    """Breiman's Arc-x4: an unweighted vote of classifiers, each fitted to rows that are drawn
    more often the more of the earlier classifiers missed them.

    The learner is a fully grown tree unless `max_leaves`, `max_depth` or `learner` says otherwise.
    Every parameter is described in docs/methods.md.
    """

    n_estimators: int | str = 50
    resample: bool = True
    warm_start: bool = False

    _averages: ClassVar[bool] = True
    _most_rounds: ClassVar[int] = 500
    _patience: ClassVar[int] = 50
    _paper: ClassVar[dict[str, Any]] = VotingClassifier._paper | {"max_leaves": None}

    def _loss(self) -> Objective:
        return ArcingCost(len(self.classes_))

    def _method(self, params: dict[str, Any], earlier: Ensemble | None) -> Method:
        classes, base = len(self.classes_), self._base(params, split_noise=_TIE_NOISE)
        cost, voting = ArcingCost(classes, len(earlier or ())), Voting(classes, base, self.resample)
        return Method(cost, voting, Convex(1.0), Sampler(1), from_zero=True)
