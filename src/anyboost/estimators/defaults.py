"""What "auto" means."""

from numbers import Integral
from typing import Any

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective

MOST_ROUNDS = 3000


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def resolve(params: dict[str, Any], data: Dataset, loss: Objective) -> dict[str, Any]:
    """The parameters, with a value for every "auto" but `n_estimators`."""
    choices: dict[str, Any] = {
        "step": "newton" if loss.has_hessian else "leaf_search",
        "learning_rate": 0.1,
        "growth": "leafwise",
        "min_samples_leaf": min(20, max(1, data.total_rows // 10)),
        "reg_lambda": 0.0,
        "subsample": 1.0,
        "colsample": 1.0,
        "split_noise": 0.0,
        "validation_fraction": 0.15,
        "max_leaves": None,
        "max_depth": None,
    }
    growth = choices["growth"] if is_auto(params["growth"]) else params["growth"]
    if is_auto(params["max_leaves"]) and not isinstance(params["max_depth"], Integral):
        choices |= {"max_leaves": 31} if growth == "leafwise" else {"max_leaves": 64}
    return params | {name: value for name, value in choices.items() if is_auto(params[name])}
