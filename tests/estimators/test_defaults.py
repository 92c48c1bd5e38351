"""What "auto" does: target statistics, vector leaves, hold-outs, and passing its choices back."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support.textbook import leaf_values

from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.auto import defaults


def shops(rows, levels, seed, effect=1.0):
    random = np.random.default_rng(seed)
    shop, x = random.integers(levels, size=rows), random.normal(size=rows)
    y = x + effect * np.random.default_rng(0).normal(size=levels)[shop] + random.normal(size=rows)
    return pd.DataFrame({"shop": [f"s{code}" for code in shop], "x": x}), y


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_choices_passed_back_give_the_standard_member(classes):
    X, y = shops(600, 30, 1)
    kind = AnyBoostClassifier if classes else AnyBoostRegressor
    y = pd.qcut(y, classes).codes if classes else y
    model = kind().fit(X, y)
    again = kind(**model.chosen_params_).fit(X, y)
    assert len(model.member_weights_) > 1 and not hasattr(again, "member_weights_")
    assert leaf_values(again) == leaf_values(model)


def test_the_winner_of_a_race_is_reported(monkeypatch):
    monkeypatch.setattr(defaults, "_MANY_ROWS", 1000)
    random = np.random.default_rng(0)
    X = random.integers(2, size=(3000, 12)).astype(float)
    y = np.cumprod(1 - X[:, :8], axis=1).sum(axis=1) ** 2  # one path, deeper than six
    model = AnyBoostRegressor(learning_rate=0.5).fit(X, y)
    assert model.chosen_params_["growth"] == "leafwise"
    again = AnyBoostRegressor(learning_rate=0.5, **model.chosen_params_).fit(X, y)
    assert np.array_equal(model.predict(X), again.predict(X))


def test_a_statistic_is_the_shrunken_mean_residual():
    X, y = shops(2000, 200, 1)
    model = AnyBoostRegressor(n_estimators=1).fit(X, y)
    residual = pd.Series(y - y.mean())
    by_shop = (residual / residual.abs().mean()).groupby(X["shop"])
    count = by_shop.transform("size")
    derived = model.model_.ensemble.derive(model.model_.encode(X), model.model_.threads()).matrix
    assert np.allclose(derived.T, [X["x"], by_shop.transform("sum") / (count + 4), count])


def test_statistics_do_not_leak_the_target():
    X, y = shops(3000, 1000, 1, effect=0)
    model = AnyBoostRegressor(n_estimators=100, learning_rate=0.1, max_depth=3).fit(X, y)
    # With a leak, three rows a level would explain a third of the noise, and cost it on new rows.
    assert rmse(model, *shops(3000, 1000, 2, effect=0)) < 1.04
    assert model.feature_importances_[0] < 0.15


def test_statistics_learn_many_levels():
    (X, y), test = shops(6000, 600, 1), shops(3000, 600, 2)
    assert rmse(AnyBoostRegressor(n_estimators=100).fit(X, y), *test) < 1.12  # 1.41 without shops


def test_a_pair_finds_what_neither_column_shows():
    random = np.random.default_rng(0)
    codes = random.integers(25, size=(9000, 3))
    y = random.choice([-1, 1], size=(25, 25))[codes[:, 0], codes[:, 2]]
    X = pd.DataFrame(codes, columns=list("abc")).astype("category")
    errors = [
        rmse(
            AnyBoostRegressor(n_estimators=30, max_depth=2, column_pairs=pairs).fit(
                X[:7000], y[:7000]
            ),
            X[7000:],
            y[7000:],
        )
        for pairs in (0, 1)
    ]
    assert errors[1] < 0.4 < 0.7 < errors[0]


def test_a_warm_start_on_the_same_rows_keeps_their_ordered_statistics():
    X, y = shops(1000, 100, 1)
    whole = AnyBoostRegressor(n_estimators=20, learning_rate=0.1).fit(X, y)
    parts = AnyBoostRegressor(n_estimators=10, learning_rate=0.1).fit(X, y)
    parts.set_params(n_estimators=20, warm_start=True).fit(X, y)
    assert np.array_equal(whole.predict(X), parts.predict(X))


def test_vector_leaves_take_a_newton_step_for_each_class():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(500, 3)), random.integers(4, size=500)
    settings = {"growth": "leafwise", "max_leaves": 5, "init": "zero", "reg_lambda": 2.0}
    model = AnyBoostClassifier(n_estimators=1, vector_leaves=True, **settings).fit(X, y)
    (leaves,) = model.apply(X).T
    residuals = pd.DataFrame(np.eye(4)[y] - 1 / 4).groupby(leaves).transform("sum")
    expected = 0.1 * 3 / 4 * residuals / (np.bincount(leaves)[leaves, None] * 3 / 16 + 2)
    assert np.allclose(model.decision_function(X), expected)


def test_rare_classes_do_not_diverge():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 4))
    y = (X[:, 0] + random.normal(size=4000) > 0).astype(int)
    y[:12] = 2 + np.arange(12) // 2
    y[12] = 8
    model = AnyBoostClassifier().fit(X[:3000], y[:3000])
    assert log_loss(y[3000:], model.predict_proba(X[3000:]), labels=model.classes_) < 0.55


def test_tiny_tables_and_constant_targets():
    X = np.arange(20.0)[:, None]
    assert AnyBoostRegressor().fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9
    assert AnyBoostClassifier().fit(X, X[:, 0] > 9).score(X, X[:, 0] > 9) == 1
    assert np.allclose(AnyBoostRegressor().fit(X, np.full(20, 7.5)).predict(X), 7.5)
    assert AnyBoostRegressor().fit([[1.0]], [3.0]).predict([[2.0]]) == 3


def test_several_targets_of_different_scales():
    X = np.random.default_rng(0).normal(size=(800, 2))
    Y = X * [1e6, 1e-3]
    predictions = AnyBoostRegressor(n_estimators=60).fit(X, Y).predict(X)
    assert (np.abs(predictions - Y).mean(axis=0) < 0.1 * Y.std(axis=0)).all()


def test_a_stop_early_in_the_refit_keeps_the_search():
    X, y = shops(600, 5, 1)
    model = AnyBoostRegressor(callbacks=[lambda progress: progress.stage == "fit"]).fit(X, y)
    assert model.n_estimators_ == model.best_iteration_ > 1 and model.score(X, y) > 0.4


def test_a_longer_fit_extends_a_shorter_one():
    X, y = shops(600, 30, 1)
    stages = list(AnyBoostRegressor(n_estimators=20).fit(X, y).staged_predict(X))
    assert np.array_equal(stages[9], AnyBoostRegressor(n_estimators=10).fit(X, y).predict(X))


def test_the_pilot_searchs_curve_is_in_its_own_rounds():
    X, y = shops(600, 5, 1)
    seen = []
    model = AnyBoostRegressor(callbacks=[seen.append]).fit(X, y)
    (curve,) = model.evals_result_["validation"].values()
    assert model.chosen_params_["learning_rate"] < 0.3
    assert sum(now.stage == "fit" and not now.member for now in seen) == model.n_estimators_
    assert curve[model.best_iteration_ - 1] == min(curve) >= model.validation_scores_["model"]
    assert model.best_iteration_ < len(curve) < model.n_estimators_


def test_quick_effort_is_one_fit_that_keeps_named_parameters():
    X, y = shops(600, 5, 1)
    seen = []
    watch = [lambda progress: seen.append(progress.stage)]
    model = AnyBoostRegressor(effort="quick", max_depth=3, callbacks=watch).fit(X, y)
    assert seen == ["fit"] * model.n_estimators_ and model.score(X, y) > 0.4
    again = AnyBoostRegressor(max_depth=3, **model.chosen_params_).fit(X, y)
    assert np.array_equal(again.predict(X), model.predict(X))


def test_deep_trees_win_their_trial_only_where_columns_interact_deeply():
    rng = np.random.default_rng(0)
    X, noise = rng.integers(2, size=(3000, 7)), rng.normal(size=3000)
    by_cell = rng.normal(size=128)[X @ 2 ** np.arange(7)]
    assert AnyBoostRegressor().fit(X, by_cell + noise / 20).chosen_params_["max_depth"] == 8
    assert AnyBoostRegressor().fit(X, X[:, 0] + noise).chosen_params_["max_depth"] == 6


@pytest.mark.parametrize("strength", [0, 1])
def test_a_pair_of_columns_with_many_levels_is_found_only_if_it_acts(strength):
    rng = np.random.default_rng(0)
    pair = rng.integers(3000, size=9000)
    first, second = pair // 3, rng.integers(150, size=3000)[pair]
    y = rng.normal(0, 0.4, 1000)[first] + rng.normal(0, 0.4, 150)[second] + rng.normal(size=9000)
    y += strength * 0.6 * rng.normal(size=3000)[pair]
    model = AnyBoostRegressor(n_estimators=1, categorical_features=[0, 1])
    model.fit(np.column_stack([first, second]), y)
    origins = model.model_.ensemble.derivation.origins
    assert ((origins >= 0).sum(axis=1) == 2).any() == bool(strength)


@pytest.mark.parametrize("growth", ["leafwise", "depthwise", "symmetric"])
def test_a_growth_may_be_named_by_itself(growth):
    X, y = shops(300, 5, 1)
    chosen = AnyBoostRegressor(growth=growth).fit(X, y).chosen_params_
    expected = (31, None) if growth == "leafwise" else (None, 6)
    assert (chosen["max_leaves"], chosen["max_depth"], chosen["max_bins"]) == (*expected, 255)
