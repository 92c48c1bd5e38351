"""Small seeded fits of every kind, whose saved models are compared between platforms.

`python -m support.seeded_fits FOLDER` saves them all. The data comes from uniform numbers by plain
arithmetic, since NumPy's other functions are not the same to the last bit everywhere.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import anyboost
from anyboost.model import container
from support.datasets import GROWTHS, REGRESSION_LOSSES
from support.textbook import classifier, regressor

ROWS = 600
_random = np.random.default_rng(0).random
X = _random((ROWS, 9)) * 4 - 2
_LEVEL, _DAY = (_random(ROWS) * 60).astype(int), np.arange(ROWS) * 2
Y = X[:, 0] + X[:, 1] * X[:, 2] + _LEVEL % 3 + (_DAY % 7 > 4) + _random(ROWS)
WEIGHT, OFFSET = _random(ROWS) + 0.5, _random(ROWS) / 2
X[::7, 3] = np.nan
AMOUNT = Y * Y / 4 + 1
TWO, THREE, TWELVE = (Y.argsort().argsort() * classes // ROWS for classes in (2, 3, 12))
THIN = sparse.csr_array(np.where(np.abs(X) < 1, 0, X))
QUERIES = {"qid": np.arange(ROWS) // 40}
TABLE = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(
    shop=[f"shop {level}" for level in _LEVEL], size=[f"é{level % 4}" for level in _LEVEL]
)
DATED = TABLE.assign(day=np.datetime64("2020-01-01") + _DAY)
_WORDS = ["awful", "poor", "plain", "Größe", "fine", "很好", "great", "lovely"]
_PICKS = (_random((ROWS, 7)) * 5 + THREE[:, None] * 1.5).astype(int)
WORDED = TABLE.assign(review=[" ".join(_WORDS[pick] for pick in row) for row in _PICKS])

_FEW = {"n_estimators": 4, "n_jobs": 2}
_SAMPLED = {**_FEW, "subsample": 0.8, "colsample": 0.8, "split_noise": 0.2}
_STOPPED = {**_SAMPLED, "early_stopping_rounds": 3}
_UNTUNED = {"learning_rate": 0.5, "n_jobs": 2}
_WEIGHED = {"sample_weight": WEIGHT}


def _fits():
    for loss in REGRESSION_LOSSES:
        yield loss, regressor(**_STOPPED, loss=loss), X, AMOUNT, _WEIGHED
    for loss in "log_loss", "exponential":
        yield loss, classifier(**_STOPPED, loss=loss), X, TWO, _WEIGHED
    for growth in GROWTHS:
        yield growth, classifier(**_STOPPED, growth=growth), TABLE, THREE, {}
    for step in "leaf_search", "line_search":
        yield step, regressor(**_FEW, loss="poisson", step=step), X, AMOUNT, {"offset": OFFSET}
    for learner in "linear", "spline":
        yield learner, regressor(**_FEW, learner=learner), TABLE, Y, _WEIGHED
        yield f"{learner}_classes", classifier(**_FEW, learner=learner), THIN, THREE, {}
    yield "columns", regressor(**_FEW, learner="columns"), X, Y, {}
    yield "sparse", regressor(**_SAMPLED), THIN, Y, {}
    yield "quantiles", regressor(**_FEW, quantile=[0.1, 0.9]), X, Y, {}
    yield "monotone", regressor(**_FEW, monotone_constraints={0: 1}), X, Y, {}
    yield "vector_leaves", classifier(**_FEW, vector_leaves=True), X, TWELVE, {}
    yield "linear_leaves", classifier(**_STOPPED, linear_leaves=True), X, THREE, _WEIGHED
    yield "statistics", regressor(**_FEW, target_statistics=True, column_pairs=1), TABLE, Y, {}
    yield "untuned_classes", anyboost.AnyBoostClassifier(**_UNTUNED), TABLE, TWO, {}
    yield "blend", anyboost.AnyBoostRegressor(n_jobs=2), TABLE, Y, _WEIGHED
    glass_box = {"interactions": 2, "monotone_constraints": {"a": 1}, "n_jobs": 2}
    yield "glass_box", anyboost.AnyBoostClassifier(**glass_box), DATED, TWO, _WEIGHED
    yield "glass_box_median", anyboost.AnyBoostRegressor(**glass_box, quantile=0.5), TABLE, Y, {}
    yield "network", classifier(**_FEW, learner="network", step="newton"), TABLE, THREE, {}
    yield "dates", anyboost.AnyBoostRegressor(**_UNTUNED), DATED, Y, {}
    yield "text", classifier(**_FEW, text_features=["review"]), WORDED, THREE, {}
    for loss in "lambdamart", "qbrank":
        yield loss, anyboost.AnyBoostRanker(**_STOPPED, loss=loss), X, TWELVE / 3, QUERIES
    shown = QUERIES | {"position": np.arange(ROWS) % 40}
    yield "clicks", anyboost.AnyBoostRanker(**_FEW), X, TWO, shown
    lifetimes = {"time": AMOUNT.round(1), "event": OFFSET > 0.1}
    for name in "auto", "lognormal", "loglogistic", "weibull":
        model = anyboost.AnyBoostSurvival(**_STOPPED, distribution=name)
        yield f"survival_{name}", model, X, lifetimes, _WEIGHED
    for variant in "discrete", "real", "gentle":
        yield variant, anyboost.AdaBoostClassifier(**_FEW, variant=variant), X, TWO, {}
    for variant in "classic", "abc", "aoso":
        yield variant, anyboost.LogitBoostClassifier(**_FEW, variant=variant), X, THREE, {}
    yield "arc_x4", anyboost.ArcX4Classifier(**_FEW), X, THREE, {}
    yield "doom_ii", anyboost.DoomIIClassifier(**_FEW), X, TWO, {}


FITS = {name: fit for name, *fit in _fits()}


def save(name, folder):
    """Fit a model, and save it with its raw scores."""
    estimator, rows, target, arguments = FITS[name]
    estimator.fit(rows, target, **arguments).save(Path(folder, f"{name}.abm"))
    scores = estimator.model_.raw_scores(rows, arguments.get("offset"))
    np.save(Path(folder, f"{name}.npy"), scores)


def saved(name, folder):
    """The bytes of each array that `save` wrote, and the rest of the model as text."""
    with container.reading(Path(folder, f"{name}.abm")) as (document, arrays):
        found = {key: array.tobytes() for key, array in arrays.items()}
    found |= {key: repr(value) for key, value in document.items()}
    return found | {"raw scores": np.load(Path(folder, f"{name}.npy")).tobytes()}


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name in FITS:
        save(name, sys.argv[1])
