"""The estimators as plain boosters, with nothing left to "auto"."""

from anyboost import AnyBoostClassifier, AnyBoostRegressor

PLAIN = {
    "growth": "leafwise",
    "n_estimators": 10,
    "learning_rate": 0.3,
    "max_leaves": 8,
    "max_depth": None,
    "min_samples_leaf": 5,
    "reg_lambda": 0.0,
    "subsample": 1.0,
    "colsample": 1.0,
    "n_jobs": 1,
}


def regressor(**params):
    return AnyBoostRegressor(**PLAIN | params)


def classifier(**params):
    return AnyBoostClassifier(**PLAIN | params)


def booster(loss, **params):
    return (classifier if loss in ("log_loss", "exponential") else regressor)(loss=loss, **params)


def raw(model, X, **options):
    return getattr(model, "decision_function", model.predict)(X, **options)


def leaf_values(model):
    """The leaves of a model's first stage, which in a blend is the standard member, unweighted."""
    return [term.forest.values.tolist() for term in model.model_.ensemble.stages[0].terms]
