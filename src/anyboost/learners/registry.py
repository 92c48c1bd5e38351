"""From the `learner` parameter to a base learner. Trees are made from their settings instead."""

from collections.abc import Callable, Sequence

from anyboost.learners.base import BaseLearner
from anyboost.learners.componentwise import ColumnsLearner, LinearLearner
from anyboost.learners.network import NetworkLearner
from anyboost.learners.sklearn_adapter import Learner, RegressorAdapter
from anyboost.learners.spline import Spline, SplineLearner

#: Each is made from the columns' names, which its errors quote.
LEARNERS: dict[str, Callable[[Sequence[str]], BaseLearner]] = {
    "linear": LinearLearner,
    "spline": SplineLearner,
    "network": lambda names: NetworkLearner(),
    "columns": ColumnsLearner,
}


def find_learner(learner: object, names: Sequence[str] = ()) -> BaseLearner:
    """Return a new learner, for any value of the parameter but "tree"."""
    if isinstance(learner, str) and learner in LEARNERS:
        return LEARNERS[learner](names)
    if isinstance(learner, BaseLearner):
        return learner
    if isinstance(learner, Spline):
        return SplineLearner(names, learner)
    if isinstance(learner, Learner):
        return RegressorAdapter(learner)
    raise ValueError(
        f"learner must be 'tree', {', '.join(map(repr, LEARNERS))} or a regressor with fit and "
        f"predict; got {learner!r}"
    )
