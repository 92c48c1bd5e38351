"""Where the ranker's "auto" differs from that of the other estimators."""

from typing import Any

from anyboost.data.table import Dataset
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.learners import is_tree
from anyboost.losses.base import Objective
from anyboost.losses.qbrank import QBRank

_FEW_QUERIES = 50  # a sample of fewer could be empty
_MANY_ROWS = 50_000
_LEAST_PROGRESS = 12.5  # rounds times the learning rate


def has_extras(params: dict[str, Any]) -> bool:
    return is_auto(params["growth"]) and is_tree(params["learner"])


def ranking_choices(params: dict[str, Any], data: Dataset, loss: Objective) -> dict[str, Any]:
    """For those of the parameters that are "auto"."""
    choices: dict[str, Any] = {"loss": loss.name, "normalize": has_extras(params)}
    if isinstance(loss, QBRank):
        choices["step"] = "line_search"
    if has_extras(params):
        queries = data.team.count(len(data.structure.sizes))
        choices |= {
            "learning_rate": 0.05 if data.total_rows < _MANY_ROWS else 0.1,
            "min_samples_leaf": 1,
            "reg_lambda": 1.0,
            "subsample": 0.8 if queries >= _FEW_QUERIES else 1.0,
            "colsample": min(1.0, max(0.3, 8 / len(data.table.levels))),
            "split_noise": 0.0,
        }
        if is_auto(params["max_leaves"]) and is_auto(params["max_depth"]):
            choices |= {"growth": "symmetric", "max_depth": 6}
    return {name: value for name, value in choices.items() if is_auto(params[name])}


def least_rounds(params: dict[str, Any], data: Dataset, loss: Objective) -> int:
    """NDCG on a few held-out queries often peaks early by chance, and more rounds seldom hurt."""
    if not has_extras(params) or not is_auto(params["n_estimators"]) or isinstance(loss, QBRank):
        return 1
    rate = (params | ranking_choices(params, data, loss))["learning_rate"]
    return max(1, round(_LEAST_PROGRESS / rate))
