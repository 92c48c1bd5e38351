"""Adapters that give anyboost and its peers one interface. Each imports its library lazily.

With a Recipe, all do the same work, each at its fastest; without one, each runs at its defaults.
Whatever a peer needs done to text columns happens inside `fit` and `predict`, and so is timed.
"""

import copy
import tempfile
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from tables import Split, text_columns, with_calendar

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
    free_text: tuple[str, ...] = ()

    @classmethod
    def can_do(cls, split: Split) -> bool:
        return (cls.ranks or split.task != "ranking") and (
            cls.takes_sparse or not issparse(split.X_train)
        )

    def fit(self, split: Split) -> "Library":
        self.task, self.text = split.task, text_columns(split.X_train)
        self.free_text = split.free_text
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
        X, columns = with_calendar(X), {}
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


class QuickAnyBoost(AnyBoost):
    def build(self, settings: dict[str, Any]) -> Any:
        return super().build(settings | {"effort": "quick"})


class BestAnyBoost(AnyBoost):
    def build(self, settings: dict[str, Any]) -> Any:
        return super().build(settings | {"effort": "best"})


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


class CompiledLightGBM(LightGBM):
    """LightGBM's model, which TL2cgen and GCC turn into machine code at the first prediction."""

    def fit(self, split: Split) -> Library:
        self.predictor = None
        return super().fit(split)

    def predict(self, X: Any) -> np.ndarray:
        import tl2cgen

        self.predictor = self.predictor or self.compile()
        X = self.encode(X)
        if issparse(X):  # in the types that it would otherwise fail to convert to
            X = copy.copy(X)
            X.indices, X.indptr = X.indices.astype(np.uintc), X.indptr.astype(np.uintp)
        elif isinstance(X, pd.DataFrame):
            codes = {name: X[name].cat.codes.replace(-1, np.nan) for name in self.text}
            X = np.ascontiguousarray(X.assign(**codes), float)
        outputs = self.predictor.predict(tl2cgen.DMatrix(X))[:, 0]
        if outputs.shape[1] > 1:
            return outputs
        return np.hstack([1 - outputs, outputs]) if self.task == "classification" else outputs[:, 0]

    def compile(self) -> Any:
        import tl2cgen
        import treelite

        model = treelite.frontend.from_lightgbm(self.model.booster_)
        settings = {"quantize": 1, "parallel_comp": 8}
        with tempfile.TemporaryDirectory() as folder:
            tl2cgen.export_lib(model, "gcc", f"{folder}/model.so", settings, nthread=self.threads)
            return tl2cgen.Predictor(f"{folder}/model.so", nthread=self.threads)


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


class Hessboost(XGBoost):
    def build(self, settings: dict[str, Any]) -> Any:
        import hessboost.sklearn

        return self.estimator(hessboost.sklearn, "Hessboost")(n_jobs=self.threads, **settings)


class QuantizedHessboost(Hessboost):
    def build(self, settings: dict[str, Any]) -> Any:
        return super().build(settings | {"params": {"use_quantized_grad": True}})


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
            cat_features=[name for name in self.text if name not in self.free_text] or None,
            text_features=list(self.free_text) or None,
            verbose=False,
            allow_writing_files=False,
            **settings,
        )

    def encode(self, X: Any) -> Any:
        """It reads categories faster than strings, and refuses gaps in them."""
        X = with_calendar(X)
        columns = {name: X[name].fillna("(missing)").astype("category") for name in self.text}
        columns |= {name: X[name].fillna("") for name in self.free_text}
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


class NGBoost(Library):
    ranks = takes_sparse = False

    def build(self, settings: dict[str, Any]) -> Any:
        from ngboost import NGBRegressor

        return NGBRegressor(verbose=False, random_state=0)

    @classmethod
    def can_do(cls, split: Split) -> bool:
        return split.task == "regression" and super().can_do(split)

    def encode(self, X: Any) -> Any:
        """It takes neither text nor gaps, so they become codes and the training median."""
        X = super().encode(X)
        X = X.assign(**{name: X[name].cat.codes for name in self.text}).astype(float)
        return X.fillna(vars(self).setdefault("medians", X.median())).to_numpy()


LIBRARIES: dict[str, type[Library]] = {
    "anyboost": AnyBoost,
    "anyboost-quick": QuickAnyBoost,
    "anyboost-best": BestAnyBoost,
    "lightgbm": LightGBM,
    "lightgbm-quantized": QuantizedLightGBM,
    "tl2cgen": CompiledLightGBM,
    "xgboost": XGBoost,
    "hessboost": Hessboost,
    "hessboost-quantized": QuantizedHessboost,
    "bonsai": Bonsai,
    "scikit-learn": ScikitLearn,
    "catboost": CatBoost,
    "ngboost": NGBoost,
    "chimeraboost": ChimeraBoost,
}
SAME_WORK = [name for name in LIBRARIES if not name.startswith(("chimera", "ng", "anyboost-"))]
TRAINERS = [name for name in SAME_WORK if name != "tl2cgen"]
