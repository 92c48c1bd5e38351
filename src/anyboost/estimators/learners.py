"""From the `learner` parameter to a learner, for all but the trees."""

from typing import Any

from anyboost.data.schema import Schema
from anyboost.learners import protocol
from anyboost.learners.base import Learner
from anyboost.learners.foreign import Regressors
from anyboost.learners.linear import Columns, Linear
from anyboost.learners.spline import Spline, Splines

_LEARNING_RATES = {"linear": 0.5, "spline": 0.3, "columns": 1.0}


def is_tree(learner: Any) -> bool:
    return isinstance(learner, str) and learner == "tree"


def _name(learner: Any) -> str | None:
    return (
        "spline" if isinstance(learner, Spline) else learner if isinstance(learner, str) else None
    )


def learner_choices(learner: Any) -> dict[str, Any]:
    """Where "auto" differs from that of the trees. Naming a growth turns their extras off."""
    if is_tree(learner):
        return {}
    rate = _LEARNING_RATES.get(_name(learner) or "", 0.1)
    return {"step": "line_search", "learning_rate": rate, "subsample": 1.0, "growth": "leafwise"}


def other_learner(params: dict[str, Any], schema: Schema) -> Learner:
    """Constraints that constrain nothing must already be None."""
    learner, name = params["learner"], _name(params["learner"])
    if name not in _LEARNING_RATES and not isinstance(learner, protocol.Learner):
        raise ValueError(
            "learner must be 'tree', 'linear', 'spline', 'columns' or a regressor with fit and "
            f"predict; got {learner!r}"
        )
    # A model of one column a term has no interactions, and can be saved.
    others = () if name else ("interaction_constraints", "checkpoint")
    for parameter in ("monotone_constraints", *others):
        if params[parameter] is not None:
            raise ValueError(
                f"{parameter} cannot work with learner={learner!r}: drop it, or use learner='tree'"
            )
    if name == "spline":
        return Splines(learner if isinstance(learner, Spline) else Spline())
    if name is None:
        return Regressors(learner)
    return Linear(schema.names) if name == "linear" else Columns(schema.names)
