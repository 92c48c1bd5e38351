"""Short fits that together reach every kernel of the package, with few signatures to compile."""

import importlib
import json
import pkgutil

import numpy as np
from scipy import sparse

import anyboost
from anyboost.jit.kernel import Kernel
from support.datasets import labels, numbers
from support.paths import ROOT
from support.textbook import classifier, raw, regressor
from support.texts import AWKWARD, reviews


def fits():
    """By name: an estimator, X, y, and further arguments of `fit`."""
    X, signal = numbers(9001, 35)
    X[::5, 1] = np.nan
    coded = X.copy()
    coded[:, 2], coded[:, 3] = np.floor(signal * 10) % 100, np.floor(np.abs(X[:, 4]) * 30)
    thin = sparse.csr_array(np.where(np.abs(X) < 1, 0, X))
    tall, tall_signal = numbers(101_000, 2, distinct=4)  # more rows than the binning sample
    small, y, qid = X[:400].copy(), signal[:400], {"qid": np.arange(400) // 10}
    two, three, pairs = labels(y), labels(y, 3), np.argsort(y).reshape(2, -1)[::-1].T
    few = {"n_estimators": 3, "n_jobs": 2}
    shared = {**few, "subsample": 0.8, "early_stopping_rounds": 2}
    levels = {**shared, "categorical_features": [2], "colsample": 0.9, "split_noise": 0.1}
    limits = {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1, 2]]}
    derived = {"categorical_features": [2, 3], "target_statistics": True, "column_pairs": 1}
    reviewed, stars = reviews(400)
    texts = np.array([*AWKWARD, *reviewed["review"][len(AWKWARD) :]], object)[:, None]
    texts[-9:] = texts[-18:-9]  # a text that recurs is hashed
    return {
        "leafwise": (classifier(**levels, max_leaves=300), coded, labels(signal), {}),
        "symmetric": (classifier(**levels, growth="symmetric"), coded, labels(signal, 5), {}),
        "constrained": (
            regressor(**levels, **limits, growth="depthwise", loss="absolute_error"),
            coded,
            signal,
            {},
        ),
        "sparse": (regressor(**shared, loss="tweedie"), thin, np.floor(np.abs(signal)), {}),
        "tall": (regressor(**few, loss="absolute_error"), tall, tall_signal, {}),
        "tall sparse": (regressor(**few), sparse.csr_array(tall), tall_signal, {}),
        "derived": (regressor(**few, **derived), coded, signal, {}),
        "text": (regressor(**few, text_features=[0]), texts, stars, {}),
        "vector leaves": (classifier(**few, vector_leaves=True), small, labels(y, 12), {}),
        "linear leaves": (classifier(**shared, linear_leaves=True), small, three, {}),
        "best": (regressor(**few, effort="best"), small, y, {}),
        "blend": (
            anyboost.AnyBoostClassifier(categorical_features=[2]),
            coded[:200, :18],
            three[:200],
            {},
        ),
        "glass box": (
            anyboost.AnyBoostClassifier(
                interactions=3, monotone_constraints={0: 1}, categorical_features=[2], max_bins=9
            ),
            coded[:400, :4],
            two,
            {},
        ),
        "network": (classifier(**shared, learner="network", step="newton"), small, three, {}),
        "spline": (regressor(**few, learner="spline", step="line_search"), small, y, {}),
        "lambdamart": (anyboost.AnyBoostRanker(**shared, growth="leafwise"), small, three, qid),
        "qbrank": (
            anyboost.AnyBoostRanker(
                **shared, growth="leafwise", loss="qbrank", eval_metric="pair_accuracy"
            ),
            small,
            three,
            qid,
        ),
        "pairs": (anyboost.AnyBoostRanker(**few, growth="leafwise"), small, y, {"pairs": pairs}),
        "arc-x4": (anyboost.ArcX4Classifier(**few), small, two, {}),
        "abc": (anyboost.LogitBoostClassifier(**shared, variant="abc"), small, three, {}),
        "aoso": (anyboost.LogitBoostClassifier(**few, variant="aoso"), small, three, {}),
    }


def explained(model, X):
    """SHAP values of the first rows. Only trees can do without background rows."""
    is_tree = getattr(model, "learner", "tree") == "tree"
    return model.shap_values(X[:3], background=None if is_tree else X[:9])


def run():
    """Each model's scores and SHAP values, in one list."""
    results = {}
    for name, (model, X, y, options) in fits().items():
        model.fit(X, y, **options)
        found = raw(model, X), raw(model, X[:3]), explained(model, X)
        if hasattr(model, "predict_proba"):
            model.predict_proba(X[:3])  # for its kernels; its last digits are the platform's
        results[name] = np.concatenate(found, axis=None).tolist()
    saved = anyboost.load(ROOT / "tests" / "fixtures" / "regressor_blend.abm")  # has neighbours
    rows = json.loads((ROOT / "tests" / "fixtures" / "regressor_blend.json").read_text("utf-8"))
    return results | {"saved": saved.predict(rows["X"]).tolist()}


def unreached_kernels():
    """The package's kernels that this process has not used."""
    kernels = set()
    for found in pkgutil.walk_packages(anyboost.__path__, "anyboost."):
        if "@kernel" in found.module_finder.find_spec(found.name).loader.get_source(found.name):
            values = vars(importlib.import_module(found.name)).values()
            kernels |= {value for value in values if isinstance(value, Kernel)}
    assert kernels
    return sorted(
        f"{k.function.__module__}.{k.function.__name__}" for k in kernels if not k._entries
    )
