import numpy as np
import pandas as pd
import pytest
from support.datasets import GROWTHS, LOSSES, labels, numbers, target_for
from support.textbook import booster, classifier, raw, regressor

from anyboost import AnyBoostClassifier, AnyBoostRegressor

SIGNS = {0: 1, 1: -1}


def wavy(seed):
    """Data that goes against the constraints in places, with gaps and a column of levels."""
    X, signal = numbers(400, seed=seed)
    rng = np.random.default_rng(seed)
    signal = np.sin(4 * X[:, 0]) - X[:, 1] + signal / 2 + rng.standard_t(3, 400).clip(-4, 4) / 2
    X[:, 2] = np.floor(np.abs(X[:, 2] + signal) * 2)
    X[rng.random(X.shape) < 0.08] = np.nan
    return X, signal


def check_monotone(model, X):
    for column, sign in SIGNS.items():
        grid = np.repeat(X[:40], 120, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 120), 40)
        scores = raw(model, grid)
        steps = sign * np.diff(scores.reshape(40, 120, -1), axis=1)
        assert steps.min() >= -1e-12
        assert steps.max() > 0


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("loss", LOSSES)
def test_monotone_under_every_loss_and_step(loss, growth):
    for seed, step in enumerate(["auto", "leaf_search", "line_search"]):
        X, signal = wavy(seed + 3 * LOSSES.index(loss))
        model = booster(loss, growth=growth, step=step, monotone_constraints=SIGNS)
        model.set_params(max_leaves=32, min_samples_leaf=2, categorical_features=[2])
        model.set_params(subsample=1 - seed / 5, reg_alpha=seed / 10)
        check_monotone(model.fit(X, target_for(loss, signal), np.abs(signal) + 0.1), X)


@pytest.mark.parametrize("params", [{}, {"quantile": [0.1, 0.5, 0.9]}, None], ids=str)
def test_monotone_with_the_defaults(params):
    X, y = wavy(0)
    model = AnyBoostClassifier() if params is None else AnyBoostRegressor(**params)
    model.set_params(monotone_constraints=SIGNS, categorical_features=[2], n_jobs=1)
    check_monotone(model.fit(X, labels(y) if params is None else y), X)


def test_a_constraint_that_the_data_obeys_costs_nothing():
    X, _ = numbers(500)
    free, bound = (regressor(monotone_constraints=given) for given in (None, {0: 1}))
    found = bound.fit(X, X[:, 0] ** 3).score(X, X[:, 0] ** 3)
    assert found > free.fit(X, X[:, 0] ** 3).score(X, X[:, 0] ** 3) - 0.02


def interaction(model, X, first, second):
    """Zero if the model is a sum of parts none of which has both columns."""
    one, other, both = X.copy(), X.copy(), X.copy()
    one[:, first] = both[:, first] = X[::-1, first]
    other[:, second] = both[:, second] = X[::-1, second]
    return np.abs(raw(model, X) + raw(model, both) - raw(model, one) - raw(model, other)).max()


@pytest.mark.parametrize("growth", [*GROWTHS, "auto"])
def test_only_columns_of_one_group_interact(growth):
    X, _ = numbers(600, 5)
    X[:, 1:3] = np.floor(X[:, 1:3].clip(-2, 2))
    y = ((X + 1).sum(axis=1)) ** 2
    model = AnyBoostRegressor() if growth == "auto" else regressor(growth=growth, n_estimators=60)
    model.set_params(interaction_constraints=[[0, 1], [1, 2]], categorical_features=[1, 2])
    model.fit(X, y)
    for first in range(5):
        for second in range(first):
            found = interaction(model, X, first, second)
            if (second, first) not in [(0, 1), (1, 2), (3, 4)]:
                assert found < 1e-9
            elif growth != "auto":
                assert found > 1e-3


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": {"prise": 1}}, "'prise'.*'price'"),
        ({"monotone_constraints": {"price": 2}}, "'price'.*-1, 0 or 1"),
        ({"monotone_constraints": {"shop": 1}}, "'shop'.*no order"),
        ({"monotone_constraints": [1]}, "each of the 2 columns"),
        ({"interaction_constraints": ["price", "shop"]}, "list of groups"),
        ({"interaction_constraints": [["cost"]]}, "'cost'"),
    ],
)
def test_a_bad_constraint_is_named(params, message):
    X = pd.DataFrame({"price": np.arange(30.0), "shop": list("abc") * 10})
    with pytest.raises(ValueError, match=message):
        regressor(**params).fit(X, X["price"])


def test_monotone_is_refused_for_many_classes():
    X, y = numbers()
    with pytest.raises(ValueError, match="two classes"):
        classifier(monotone_constraints=SIGNS).fit(X, labels(y, 3))
