"""The base learners. Pass a name as `learner=`, a `Spline`, or anything that fits `Learner`."""

from anyboost.learners import registry, tree_term  # noqa: F401  (they fill `TERM_KINDS`)
from anyboost.learners.sklearn_adapter import Learner
from anyboost.learners.spline import Spline

__all__ = ["Learner", "Spline"]
