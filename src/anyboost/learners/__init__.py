"""The base learners. Pass a name as `learner=`, a `Spline`, or anything that fits `Learner`."""

from anyboost.learners.protocol import Learner
from anyboost.learners.spline import Spline

__all__ = ["Learner", "Spline"]
