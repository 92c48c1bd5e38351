"""Short fits that reach every kernel of the engine, with few signatures to compile."""

import hashlib

import numpy as np
from scipy import sparse

from support.datasets import labels, numbers
from support.textbook import classifier, raw, regressor


def run():
    """A digest of each model's scores."""
    X, signal = numbers(9001, 35)
    X[::5, 1] = np.nan
    coded = X.copy()
    coded[:, 2] = np.floor(np.abs(X[:, 0]) * 30)
    thin = sparse.csr_array(np.where(np.abs(X) < 1, 0, X))
    shared = {"n_estimators": 3, "n_jobs": 2, "subsample": 0.8, "early_stopping_rounds": 2}
    levels = {**shared, "categorical_features": [2], "colsample": 0.9, "split_noise": 0.1}
    limits = {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1, 2]]}
    fits = {
        "leafwise": (classifier(**levels, max_leaves=300), coded, labels(signal)),
        "symmetric": (classifier(**levels, growth="symmetric"), coded, labels(signal, 5)),
        "constrained": (
            regressor(**levels, **limits, growth="depthwise", loss="absolute_error"),
            coded,
            signal,
        ),
        "sparse": (regressor(**shared, loss="tweedie"), thin, np.floor(np.abs(signal))),
    }
    digests = {}
    for name, (model, table, y) in fits.items():
        model.fit(table, y)
        scores = np.concatenate([raw(model, table), raw(model, table[:3])])
        digests[name] = hashlib.sha256(scores.tobytes()).hexdigest()
    return digests
