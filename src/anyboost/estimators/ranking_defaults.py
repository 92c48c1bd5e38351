"""Where the ranker's "auto" differs from that of the other estimators."""

from typing import Any

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.qbrank import QBRank


def ranking_choices(params: dict[str, Any], data: Dataset, loss: Objective) -> dict[str, Any]:
    choices: dict[str, Any] = {"loss": loss.name}
    if isinstance(loss, QBRank):
        choices["step"] = "line_search"
    return choices
