"""One adapter a library. Each imports its library only when it is used.

With a Recipe, all do the same work, each at its fastest; without one, each runs at its defaults.
Whatever a peer needs done to text columns happens inside `fit` and `predict`, and so is timed.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from tables import Split, text_columns

LEARNING_RATE = 0.1
BINS = 255
ROWS_IN_LEAF = 20


@dataclass(frozen=True)
class Recipe:
    """Leaf-wise trees without sampling, with the constants above."""

    rounds: int
    leaves: int


@dataclass
class Library:
    recipe: Recipe | None = None
    threads: int = 2
    overrides: dict[str, Any] = field(default_factory=dict)  # in the library's own spelling

    ranks: ClassVar[bool] = True
    takes_sparse: ClassVar[bool] = True

    @classmethod
    def can_do(cls, split: Split) -> bool:
        return (cls.ranks or split.task != "ranking") and (
            cls.takes_sparse or not issparse(split.X_train)
        )

    def fit(self, split: Split) -> "Library":
        self.task, self.text = split.task, text_columns(split.X_train)
        self.levels: dict[str, pd.Index] = {}
        X = self.encode(split.X_train)
        settings = self.same_work(self.recipe) if self.recipe else {}
        self.model = self.build(settings | self.overrides)
        self.model.fit(X, split.y_train, **self.fit_arguments(split))
        return self

    def predict(self, X: Any) -> np.ndarray:
        method = self.model.predict_proba if self.task == "classification" else self.model.predict
        return method(self.encode(X))

    def encode(self, X: Any) -> Any:
        """Text as pandas categories, whose levels the first call fixes."""
        columns = {}
        for name in self.text:
            # Factorizing first hashes the column once, and looks up only its distinct values.
            codes, values = pd.factorize(X[name])
            levels = self.levels.setdefault(name, values)
            codes = np.append(levels.get_indexer(values), -1)[codes]
            columns[name] = pd.Categorical.from_codes(codes, levels, validate=False)
        return X.assign(**columns) if columns else X

    def estimator(self, module: Any, prefix: str) -> Any:
        kinds = {"regression": "Regressor", "classification": "Classifier", "ranking": "Ranker"}
        return getattr(module, prefix + kinds[self.task])

    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} runs only at its defaults")

    def build(self, settings: dict[str, Any]) -> Any:
        raise NotImplementedError

    def fit_arguments(self, split: Split) -> dict[str, Any]:
        return {"qid": split.qid_train} if split.task == "ranking" else {}


class AnyBoost(Library):
    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "n_estimators": recipe.rounds,
            "learning_rate": LEARNING_RATE,
            "growth": "leafwise",
            "max_leaves": recipe.leaves,
            "min_samples_leaf": ROWS_IN_LEAF,
            "max_bins": BINS,
        }

    def build(self, settings: dict[str, Any]) -> Any:
        import anyboost

        return self.estimator(anyboost, "AnyBoost")(n_jobs=self.threads, **settings)

    def encode(self, X: Any) -> Any:
        return X


class LightGBM(Library):
    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "n_estimators": recipe.rounds,
            "learning_rate": LEARNING_RATE,
            "num_leaves": recipe.leaves,
            "min_child_samples": ROWS_IN_LEAF,
            "max_bin": BINS,
        }

    def build(self, settings: dict[str, Any]) -> Any:
        import lightgbm

        return self.estimator(lightgbm, "LGBM")(n_jobs=self.threads, verbose=-1, **settings)

    def fit_arguments(self, split: Split) -> dict[str, Any]:
        if split.task != "ranking":
            return {}
        return {"group": np.bincount(pd.factorize(split.qid_train)[0])}


class QuantizedLightGBM(LightGBM):
    def build(self, settings: dict[str, Any]) -> Any:
        return super().build(settings | {"use_quantized_grad": True})


class XGBoost(Library):
    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "n_estimators": recipe.rounds,
            "learning_rate": LEARNING_RATE,
            "grow_policy": "lossguide",
            "max_leaves": recipe.leaves,
            "max_depth": 0,
            "max_bin": BINS,
        }

    def build(self, settings: dict[str, Any]) -> Any:
        import xgboost

        estimator = self.estimator(xgboost, "XGB")
        return estimator(n_jobs=self.threads, enable_categorical=True, **settings)

    def fit_arguments(self, split: Split) -> dict[str, Any]:
        # It wants the queries' numbers in rising order.
        return {"qid": pd.factorize(split.qid_train)[0]} if split.task == "ranking" else {}


class Bonsai(Library):
    ranks = takes_sparse = False

    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "n_iters": recipe.rounds,
            "learning_rate": LEARNING_RATE,
            "grower": "leafwise",
            "max_leaves": recipe.leaves,
            "max_depth": recipe.leaves - 1,  # no limit
            "max_bin": BINS,
            "params": {"tree.min_data_in_leaf": ROWS_IN_LEAF},
        }

    def build(self, settings: dict[str, Any]) -> Any:
        import bonsai

        return self.estimator(bonsai, "Bonsai")(n_threads=self.threads, **settings)

    def encode(self, X: Any) -> Any:
        """It has no categorical splits, so text becomes numbers."""
        X = super().encode(X)
        codes = {name: X[name].cat.codes for name in self.text}
        return np.ascontiguousarray(X.assign(**codes) if codes else X, dtype=np.float32)


class ScikitLearn(Library):
    ranks = takes_sparse = False

    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "max_iter": recipe.rounds,
            "learning_rate": LEARNING_RATE,
            "max_leaf_nodes": recipe.leaves,
            "min_samples_leaf": ROWS_IN_LEAF,
            "max_bins": BINS,
            "early_stopping": False,
        }

    def build(self, settings: dict[str, Any]) -> Any:
        import sklearn.ensemble
        from threadpoolctl import threadpool_limits

        # It has no parameter for threads. The other peers name theirs in every call.
        threadpool_limits(self.threads, user_api="openmp")
        return self.estimator(sklearn.ensemble, "HistGradientBoosting")(**settings)

    def encode(self, X: Any) -> Any:
        """It refuses more levels than bins, so such columns become numbers."""
        X = super().encode(X)
        codes = {name: X[name].cat.codes for name in self.text if len(self.levels[name]) > BINS}
        return X.assign(**codes) if codes else X


class CatBoost(Library):
    def same_work(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "iterations": recipe.rounds,
            "learning_rate": LEARNING_RATE,
            "grow_policy": "Lossguide",
            "max_leaves": recipe.leaves,
            "depth": 16,  # its most
            "min_data_in_leaf": ROWS_IN_LEAF,
            "border_count": BINS - 1,
            "bootstrap_type": "No",
            "random_strength": 0,
            "leaf_estimation_iterations": 1,
            "max_ctr_complexity": 1,
        }

    def build(self, settings: dict[str, Any]) -> Any:
        import catboost

        return self.estimator(catboost, "CatBoost")(
            thread_count=self.threads,
            cat_features=self.text or None,
            verbose=False,
            allow_writing_files=False,
            **settings,
        )

    def encode(self, X: Any) -> Any:
        """It reads categories faster than strings, and refuses gaps in them."""
        columns = {name: X[name].fillna("(missing)").astype("category") for name in self.text}
        return X.assign(**columns) if columns else X

    def fit_arguments(self, split: Split) -> dict[str, Any]:
        return {"group_id": np.asarray(split.qid_train)} if split.task == "ranking" else {}

    def predict(self, X: Any) -> np.ndarray:
        method = self.model.predict_proba if self.task == "classification" else self.model.predict
        return method(self.encode(X), thread_count=self.threads)


class ChimeraBoost(Library):
    ranks = takes_sparse = False

    def build(self, settings: dict[str, Any]) -> Any:
        import chimeraboost

        return self.estimator(chimeraboost, "ChimeraBoost")(
            thread_count=self.threads, cat_features=self.text or None, random_state=0, **settings
        )

    def encode(self, X: Any) -> Any:
        return X


LIBRARIES: dict[str, type[Library]] = {
    "anyboost": AnyBoost,
    "lightgbm": LightGBM,
    "lightgbm-quantized": QuantizedLightGBM,
    "xgboost": XGBoost,
    "bonsai": Bonsai,
    "scikit-learn": ScikitLearn,
    "catboost": CatBoost,
    "chimeraboost": ChimeraBoost,
}
SAME_WORK = [name for name in LIBRARIES if name != "chimeraboost"]
