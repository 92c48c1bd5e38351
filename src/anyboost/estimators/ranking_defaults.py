"""Where the ranker's "auto" differs from that of the other estimators."""

from typing import Any

from anyboost.data.table import Dataset
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.learners import is_tree
from anyboost.losses.base import Objective
from anyboost.losses.qbrank import QBRank

# Rounds times the learning rate before a search may stop. NDCG on a few held-out queries often
# peaks early by chance, and more rounds seldom hurt it.
LEAST_PROGRESS = 8.0
_FEW_QUERIES = 50  # a sample of fewer could be empty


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
            "reg_lambda": 0.3,
            "subsample": 0.8 if queries >= _FEW_QUERIES else 1.0,
            "colsample": min(1.0, max(0.3, 8 / len(data.table.levels))),
            "split_noise": 0.0,
        }
    return {name: value for name, value in choices.items() if is_auto(params[name])}
