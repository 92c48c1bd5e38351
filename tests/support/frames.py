"""A small frame with every kind of column, and models of every shape fitted on it."""

import contextlib
import functools

import numpy as np
import pandas as pd
import pytest

import anyboost
from anyboost.data.sources import stored
from anyboost.data.table import Table
from support.datasets import labels


def mixed(rows=400, seed=0, shops=12):
    """X and a signal to which every column adds."""
    rng = np.random.default_rng(seed)
    shop, colour = rng.integers(0, shops, rows), rng.integers(0, 6, rows)
    size, day, sale = rng.normal(size=rows), rng.integers(0, 300, rows), rng.random(rows) < 0.4
    no_size, no_colour = rng.random((2, rows)) < 0.15
    signal = np.where(no_size, 2, size) * (1 + sale) + np.sin(shop * 2) + day / 150 + no_colour
    signal += 3 * (shop % 2 == colour % 2) + colour / 3 + rng.normal(0, 0.1, rows)
    X = pd.DataFrame(
        {
            "size": np.where(no_size, np.nan, size),
            "shop": [f"shop {one}" for one in shop],
            "colour": np.where(no_colour, None, np.array(list("rgbéyk"), object)[colour]),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "sale": sale,
        }
    )
    return X, signal


def new_rows(rows=40):
    """With a category that training never saw, infinities, and gaps where training had none."""
    X = mixed(rows, seed=1)[0]
    X.loc[0, "shop"], X.loc[1, "shop"], X.loc[2, "colour"] = "new", None, "new"
    X.loc[3, "day"], X.loc[4, "size"], X.loc[5, "size"] = pd.NaT, np.inf, -np.inf
    return X


@contextlib.contextmanager
def small_batches():
    """Within it, a table of a hundred rows is a large one, and must never be made whole."""

    def matrix(table):
        if not table.is_lazy:
            return table.cells
        kept = table.cells.kept  # a sample of so few rows has them all
        assert kept is not None and kept.all(), "it was made whole"
        return table.cells.whole()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "BATCH_CELLS", 1)
        patch.setattr(stored, "_LEAST_ROWS", 47)
        patch.setattr(stored, "_SPOOL_BYTES", 1000)
        patch.setattr(Table, "matrix", property(matrix))
        yield


def _classes(count):
    return lambda signal: np.array(["no", "yes", "zero", "zoo"])[labels(signal, count)]


def _two_targets(signal):
    return np.column_stack([signal, signal**2])


_PLAIN = {"growth": "leafwise", "max_leaves": 12, "min_samples_leaf": 3, "learning_rate": 0.4}
_DERIVED = _PLAIN | {"target_statistics": True, "column_pairs": 0}
TREE_MODELS = {
    "leafwise": ("AnyBoostRegressor", _PLAIN, None),
    "symmetric": ("AnyBoostRegressor", {"growth": "symmetric", "max_depth": 6}, None),
    "statistics": ("AnyBoostRegressor", _DERIVED, None),
    "pairs": ("AnyBoostRegressor", _DERIVED | {"column_pairs": 2}, None),
    "poisson": ("AnyBoostRegressor", _PLAIN | {"loss": "poisson"}, np.abs),
    "quantiles": (
        "AnyBoostRegressor", _PLAIN | {"loss": "quantile", "quantile": [0.45, 0.5, 0.55]}, None,
    ),
    "two targets": ("AnyBoostRegressor", _PLAIN, _two_targets),
    "constant": ("AnyBoostRegressor", _PLAIN, np.ones_like),
    "binary": ("AnyBoostClassifier", {}, _classes(2)),
    "exponential": ("AnyBoostClassifier", _PLAIN | {"loss": "exponential"}, lambda s: s > 3),
    "classes": ("AnyBoostClassifier", _PLAIN, lambda signal: labels(signal, 3) * 10),
    "vector leaves": ("AnyBoostClassifier", _DERIVED | {"vector_leaves": True}, _classes(4)),
    "linear leaves": ("AnyBoostClassifier", _DERIVED | {"linear_leaves": True}, _classes(3)),
    "linear trees": ("AnyBoostRegressor", _PLAIN | {"linear_leaves": True}, None),
    "samme": ("AdaBoostClassifier", {"max_depth": 2}, _classes(3)),
    "gentle": ("AdaBoostClassifier", {"variant": "gentle"}, _classes(3)),
    "arcing": ("ArcX4Classifier", {"max_depth": 2, "date_features": False}, _classes(3)),
    "doom": ("DoomIIClassifier", {"steepness": 4}, _classes(2)),
    "logitboost": ("LogitBoostClassifier", {"max_leaves": 5}, _classes(3)),
    "aoso": ("LogitBoostClassifier", {"variant": "aoso", "max_leaves": 5}, _classes(3)),
    "abc": ("LogitBoostClassifier", {"variant": "abc", "max_leaves": 5}, _classes(3)),
    "ranker": ("AnyBoostRanker", _PLAIN, lambda signal: labels(signal, 4)),
}  # fmt: skip
ADDITIVE_MODELS = {
    "linear": ("AnyBoostRegressor", {"learner": "linear", "learning_rate": 1.0}, None),
    "spline": ("AnyBoostClassifier", {"learner": "spline", "learning_rate": 1.0}, _classes(3)),
}


def target_of(name):
    signal, make = mixed()[1], (TREE_MODELS | ADDITIVE_MODELS)[name][2]
    return make(signal) if make else signal


@functools.cache
def fitted(name):
    """Shared between tests, so not to be changed."""
    kind, params, _ = (TREE_MODELS | ADDITIVE_MODELS)[name]
    if name == "pairs":  # only pairs with many combinations are looked up
        return getattr(anyboost, kind)(n_estimators=6, **params).fit(*mixed(2000, shops=40))
    X, extra = mixed()[0], {"qid": np.arange(400) // 10} if name == "ranker" else {}
    return getattr(anyboost, kind)(n_estimators=6, **params).fit(X, target_of(name), **extra)
