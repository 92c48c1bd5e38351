"""What "auto" means. The constants come from the development sets of `benchmarks/accuracy.py`."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.classification import Logistic

MOST_ROUNDS = 2500
LONG_SEARCH = 600  # a best round beyond this lies on so flat a curve that one hold-out will do
BLIND_ROUNDS = 100  # where there are too few rows to hold any out

_PLAIN = {
    "reg_lambda": 0.0,
    "subsample": 1.0,
    "colsample": 1.0,
    "split_noise": 0.0,
    "target_statistics": False,
    "column_pairs": 0,
    "vector_leaves": False,
}
_WIDEST_SYMMETRIC = 1000  # columns; such tables need trees that can ask different questions
_DEEPEST_SYMMETRIC = 10
_MANY_ROWS, _VERY_MANY_ROWS = 20_000, 100_000


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def resolve(params: dict[str, Any], data: Dataset, loss: Objective) -> dict[str, Any]:
    """The parameters, with a value for every "auto" but `n_estimators`, `loss` and `init`."""

    def fill(choices: dict[str, Any]) -> dict[str, Any]:
        return params | {name: value for name, value in choices.items() if is_auto(params[name])}

    rows, tuned = data.total_rows, is_auto(params["growth"])
    # On few rows of two classes, splits by least squares overfit less than Newton splits.
    by_leaves = not loss.has_hessian or (tuned and rows < _MANY_ROWS and isinstance(loss, Logistic))
    params = fill({"step": "leaf_search" if by_leaves else "newton"})
    params = fill({"growth": _growth(params, data)})
    if tuned:
        params = fill(_extras(params, data, loss))
    limited = any(isinstance(params[name], Integral) for name in ("max_leaves", "max_depth"))
    shape = {"max_leaves": 31} if params["growth"] == "leafwise" else {"max_depth": 6}
    params = fill({} if limited else shape)
    return fill(
        {
            **_PLAIN,
            "max_leaves": None,
            "max_depth": None,
            "learning_rate": 0.1,
            "min_samples_leaf": min(20, max(1, rows // 10)),
            "validation_fraction": min(0.2, max(0.1, 8000 / rows), 100_000 / rows),
        }
    )


def is_worth_a_race(given: dict[str, Any], params: dict[str, Any], data: Dataset) -> bool:
    """Whether leaf-wise trees may beat symmetric ones, with enough rows to tell."""
    free = all(is_auto(given[name]) for name in ("growth", "max_leaves", "max_depth"))
    symmetric = params["growth"] == "symmetric" and not params["vector_leaves"]
    return free and symmetric and data.total_rows >= _MANY_ROWS


def folds(rows: int, fraction: float) -> int:
    """How many hold-outs choose the number of rounds: on few rows, one is too noisy."""
    return max(1, min(3, 30_000 // rows, int(1 / fraction)))


def patience(learning_rate: float) -> int:
    return min(300, max(30, math.ceil(4 / learning_rate)))


def _growth(params: dict[str, Any], data: Dataset) -> str:
    leaves, depth = params["max_leaves"], params["max_depth"]
    if isinstance(leaves, Integral) or depth is None:
        return "leafwise"
    # Ranking files are sparse by their format, however full they are.
    wide = data.table.is_sparse and data.structure is None
    wide = wide or len(data.table.levels) > _WIDEST_SYMMETRIC
    if isinstance(depth, Integral):
        return "depthwise" if wide or int(depth) > _DEEPEST_SYMMETRIC else "symmetric"
    return "leafwise" if wide else "symmetric"


def _extras(params: dict[str, Any], data: Dataset, loss: Objective) -> dict[str, Any]:
    rows, many_classes = data.total_rows, loss.link == "softmax"
    rate = 0.15 if many_classes else 0.1
    # A given number of rounds does not change the rate, so a longer fit extends a shorter one.
    if is_auto(params["n_estimators"]):
        rate = min(rate, max(0.03, 0.04 * (rows / 3000) ** 0.3) * (3 if many_classes else 1))
    choices = {
        "learning_rate": round(rate, 3),
        "reg_lambda": (3.0 if loss.unit_hessian else 1.5) * _hessian_unit(params, data, loss),
        "subsample": 0.8 if 100 <= rows < _MANY_ROWS and not many_classes else 1.0,
        "split_noise": 0.9 if rows < _MANY_ROWS or many_classes else 0.6,
        # Statistics made from the first rows would leak their targets into a later fit on them.
        "target_statistics": not params["warm_start"],
        "column_pairs": 3,
        "vector_leaves": many_classes,
    }
    if params["growth"] == "symmetric":
        choices["max_depth"] = 6 if rows >= _MANY_ROWS or many_classes else 5
        if loss.has_hessian:
            choices["min_samples_leaf"] = 2
    elif params["growth"] == "leafwise" and not isinstance(params["max_depth"], Integral):
        choices["max_leaves"] = 127 if rows >= _VERY_MANY_ROWS else 31
    return choices


def _hessian_unit(params: dict[str, Any], data: Dataset, loss: Objective) -> float:
    """Where the Hessian has the target's unit, so must the penalty."""
    if params["step"] != "newton" or loss.unit_hessian or loss.link not in ("identity", "log"):
        return 1.0
    if not loss.has_hessian:
        return 1.0  # the step rule will refuse it
    scores = data.offsets(loss.prepare(data))
    scores += loss.start(data, scores)[:, None]
    gradient, hessian = np.empty((2, *scores.shape))
    loss.refresh(data, scores)
    loss.derivatives(data, scores, gradient, hessian)
    return float(data.team.sum(hessian).min() / data.total_weight)
