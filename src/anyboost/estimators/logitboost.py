"""LogitBoost."""

from dataclasses import dataclass
from typing import Any, ClassVar

from anyboost.boosting.convergence import UntilConverged
from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.boosting.sampling import Sampler
from anyboost.estimators.named import NamedClassifier
from anyboost.learners.base import Learner
from anyboost.learners.base_class import BaseClassTrees
from anyboost.learners.pair_trees import PairTrees
from anyboost.learners.trees import Trees
from anyboost.losses.base import Objective
from anyboost.losses.classification import Logistic, Softmax
from anyboost.losses.logitboost import ClippedResponse
from anyboost.runtime.arrays import Array


@dataclass(kw_only=True, repr=False, eq=False)
class LogitBoostClassifier(NamedClassifier):
    """LogitBoost: Newton steps on the log loss, until the training loss has converged.

    `variant` is "classic", "robust", "abc" or "aoso"; the last three differ only for more than two
    classes. On noisy data, stop early with `n_estimators="auto"`. Every parameter is described in
    docs/methods.md.
    """

    variant: str = "classic"
    n_estimators: int | str = 10_000
    learning_rate: float | str = 0.1
    reg_lambda: float | str = 0.0
    subsample: float | str = 1.0
    colsample: float | str = 1.0
    warm_start: bool = False
    checkpoint: Any = None

    _variants: ClassVar[tuple[str, ...]] = ("classic", "robust", "abc", "aoso")
    _most_rounds: ClassVar[int] = 10_000
    _paper: ClassVar[dict[str, Any]] = NamedClassifier._paper | {
        "max_leaves": 20,
        "learning_rate": 0.1,
    }

    def _loss(self) -> Objective:
        return Logistic() if len(self.classes_) == 2 else Softmax(len(self.classes_))

    def _method(self, params: dict[str, Any], earlier: Ensemble | None) -> Method:
        loss, classes, rate = self._loss(), len(self.classes_), params["learning_rate"]
        in_pairs = classes > 2 and self.variant in ("abc", "aoso")
        if classes > 2 and not in_pairs:
            rate *= (classes - 1) / classes
        learner: Learner
        trees = self._trees(params, leaf_bound=loss.largest_step / rate)
        if self.variant == "classic":
            loss, learner = ClippedResponse(loss), Trees(self._trees(params))
        elif not in_pairs:
            learner = Trees(trees)
        elif self.variant == "abc":
            terms: list[Any] = earlier.terms if earlier else []
            learner = BaseClassTrees(trees, rate, terms)
        else:
            learner = PairTrees(trees)
        step = UntilConverged(rate, uses_hessian=not in_pairs)
        return Method(loss, learner, step, Sampler(params["subsample"]), from_zero=True)

    def _decisions(self, scores: Array) -> Array:
        # Taking the mean off here, not in each leaf, keeps a class's trees to one output.
        if scores.shape[1] > 1:
            scores = scores - scores.mean(axis=1, keepdims=True)
        return super()._decisions(scores)
