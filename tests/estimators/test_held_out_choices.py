"""What held-out rows decide beside the rounds of one model: outputs, scales and warm starts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score
from support.textbook import leaf_values

from anyboost import AnyBoostClassifier, AnyBoostRegressor, load
from anyboost.training import checkpoint


def two_targets(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 4))
    small = np.sin(3 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=count)
    return X, np.column_stack([1000 * rng.normal(size=count), small])


def test_a_target_is_fitted_as_well_beside_a_noisy_one_as_alone(tmp_path):
    (X, y), (new, truth) = two_targets(1500, 0), two_targets(3000, 1)
    both, alone = AnyBoostRegressor().fit(X, y), AnyBoostRegressor().fit(X, y[:, 1])
    assert r2_score(truth[:, 1], both.predict(new)[:, 1]) > alone.score(new, truth[:, 1]) - 0.03
    assert r2_score(truth[:, 0], both.predict(new)[:, 0]) > -0.01
    few, many = both.chosen_params_["n_estimators"]
    assert few < many / 10 and many == both.n_estimators_
    assert leaf_values(AnyBoostRegressor(**both.chosen_params_).fit(X, y)) == leaf_values(both)
    both.save(tmp_path / "both.abm")
    np.testing.assert_array_equal(load(tmp_path / "both.abm").predict(new), both.predict(new))


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_target_stops_early_under_a_robust_loss(loss, seed):
    X, y = two_targets(800, seed)
    few, many = AnyBoostRegressor(loss=loss).fit(X, y).chosen_params_["n_estimators"]
    assert few < many / 4


def test_each_output_of_a_list_of_rounds_is_that_of_its_own_fit():
    X, y = two_targets(300, 0)
    model = AnyBoostRegressor(growth="leafwise", n_estimators=[3, 11])
    for column, rounds in enumerate([3, 11]):
        own = clone(model).set_params(n_estimators=rounds).fit(X, y).predict(X)[:, column]
        np.testing.assert_allclose(model.fit(X, y).predict(X)[:, column], own, rtol=1e-12)
    with pytest.raises(ValueError, match="a column for each number"):
        model.fit(X, y[:, 0])


def test_rare_labels_do_not_stop_a_common_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    y = np.column_stack([X[:, 0] * X[:, 1] > 0, rng.random((3000, 20)) < 0.02]).astype(int)
    together = AnyBoostClassifier().fit(X[:1000], y[:1000]).predict_proba(X[1000:])[:, 0]
    alone = AnyBoostClassifier().fit(X[:1000], y[:1000, 0]).predict_proba(X[1000:])[:, 1]
    assert log_loss(y[1000:, 0], together) < log_loss(y[1000:, 0], alone) + 0.03


def covered(model, X, y, coverage):
    low, high = model.predict_interval(X, coverage).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("closed", [0.15, 0.6])
def test_constant_rows_neither_widen_nor_narrow_the_intervals_of_others(closed):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(9000) > closed, rng.normal(size=(9000, 2))])
    y = X[:, 0] * (100 + 10 * X[:, 1] + 5 * rng.normal(size=9000))
    model = AnyBoostRegressor(loss="normal").fit(X[:3000], y[:3000])
    is_open = (X[:, 0] > 0) & (np.arange(9000) >= 3000)
    assert 0.86 < covered(model, X[is_open], y[is_open], 0.9) < 0.94
    assert np.median(np.diff(model.predict_interval(X[is_open]))) < 1.2 * 2 * 1.645 * 5
    again = AnyBoostRegressor(loss="normal", **model.chosen_params_).fit(X[:3000], y[:3000])
    assert 0.86 < covered(again, X[is_open], y[is_open], 0.9) < 0.94


def test_rows_within_a_time_axis_have_a_scale_of_their_own():
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 400, 5000)
    X = pd.DataFrame({"x": rng.normal(size=5000), "when": pd.to_datetime(days, unit="D")})
    level = rng.normal(size=41)[(days // 10).astype(int)]
    y = np.exp(X.x / 2 + level + 0.2 * rng.normal(size=5000)).to_numpy()
    model = AnyBoostRegressor(loss="lognormal").fit(X[:1500], y[:1500])
    assert 0.42 < covered(model, X[1500:], y[1500:], 0.5) < 0.6
    assert model.predict(X[1500:]).mean() == pytest.approx(y.mean(), rel=0.15)
    later = X.assign(when=X.when + pd.Timedelta(days=500))
    widths = [np.diff(np.log(model.predict_interval(own))).mean() for own in (X, later)]
    assert widths[1] > 2 * widths[0]


def month(seed, count=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc"))
    X["shop"] = rng.integers(30, size=count).astype(str)
    return X, X.a + X.b * X.c + X.shop.astype(int) % 3 + rng.normal(size=count)


def test_monthly_warm_starts_add_only_rounds_that_help():
    test, model = month(99, 5000), AnyBoostRegressor(warm_start=True).fit(*month(0, 3000))
    np.testing.assert_array_equal(
        model.predict(test[0]), AnyBoostRegressor().fit(*month(0, 3000)).predict(test[0])
    )
    first = model.score(*test)
    for seed in range(1, 9):
        model.fit(*month(seed))
        assert model.score(*test) > first - 0.01
        assert model.validation_scores_["model"] == pytest.approx(1.07, abs=0.15)
    (X, y), before = month(10), model.n_estimators_
    assert model.fit(X, y + 3).n_estimators_ > before
    assert model.score(test[0], test[1] + 3) > first - 0.1


@pytest.mark.parametrize(("rounds", "rows"), [("auto", 400), ("auto", 450), (5, 400)])
def test_a_warm_start_on_rows_that_the_model_has_seen_leaves_it_as_it_was(rounds, rows):
    X, y = (part[:rows] for part in month(0, 450))
    model = AnyBoostRegressor(warm_start=True, n_estimators=rounds).fit(X[:400], y[:400])
    before, scores = model.predict(X), model.validation_scores_
    for _ in range(2):
        with pytest.warns(UserWarning, match="trained on these rows already"):
            model.set_params(n_estimators="auto").fit(X, y)
        assert model.validation_scores_ == scores
        np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.filterwarnings("ignore:there are too few new rows", "ignore:the model did worse")
@pytest.mark.parametrize("count", [5, 40, 120])
@pytest.mark.parametrize(
    "params", [{"loss": "poisson"}, {"loss": "normal"}, {"quantile": [0.1, 0.9]}], ids=str
)
def test_small_updates_keep_a_model_calibrated(params, count):
    def counts(seed, rows):
        X = np.random.default_rng(seed).normal(size=(rows, 2))
        return X, np.random.default_rng(seed + 99).poisson(np.exp(1 + X[:, 0] / 2))

    model, (new, y) = AnyBoostRegressor(warm_start=True, **params), counts(50, 4000)
    model.fit(*counts(0, 2000))
    for seed in range(1, 6):
        model.fit(*counts(seed, count))
        if params.get("loss") == "poisson":
            assert model.predict(new).sum() == pytest.approx(y.sum(), rel=0.05)
        else:
            assert 0.74 < covered(model, new, y, 0.8) < 0.93


def test_a_month_without_positives_keeps_the_threshold():
    X, y = month(0, 1000)
    model = AnyBoostClassifier(threshold="f1", warm_start=True, n_estimators=20).fit(X, y > 3)
    before, (X, y) = model.model_.threshold, month(1, 200)
    assert model.set_params(n_estimators=21).fit(X, y > 99).model_.threshold == before


def dated(seed, first, last, count):
    rng = np.random.default_rng(seed)
    days = rng.uniform(first, last, count)
    X = pd.DataFrame({"x": rng.normal(size=count), "when": pd.to_datetime(days, unit="D")})
    return X, X.x + 2 * np.sin(days / 15) + 0.3 * rng.normal(size=count)


def test_a_warm_start_of_a_dated_model_is_judged_on_its_latest_rows():
    model = AnyBoostRegressor(warm_start=True).fit(*dated(0, 0, 300, 800))
    assert model.fit(*dated(1, 300, 360, 400)).validation_scores_["rows"] == "latest"
    assert not any("already" in message for message in model.warnings_)


def test_a_blend_has_a_scale_within_its_time_axis_too():
    model = AnyBoostRegressor(loss="normal", effort="best", learning_rate=0.3)
    assert 0.7 < covered(model.fit(*dated(0, 0, 300, 600)), *dated(1, 0, 300, 2000), 0.8) < 0.9


@pytest.mark.filterwarnings("ignore:the model did worse")
def test_a_stopped_search_in_time_is_scored_on_the_rows_that_the_user_gave():
    X_val, y_val = dated(1, 0, 300, 200)
    model = AnyBoostRegressor(callbacks=[lambda progress: progress.round == 9])
    model.fit(*dated(0, 0, 300, 600), X_val=X_val, y_val=y_val + 5)
    error = np.sqrt(np.mean((model.predict(X_val) - y_val - 5) ** 2))
    assert model.validation_scores_["model"] == pytest.approx(error)


def test_a_checkpoint_is_not_resumed_on_another_earlier_model(tmp_path):
    def crash(progress):
        raise KeyboardInterrupt

    first, other = (AnyBoostRegressor(n_estimators=5).fit(*month(seed)) for seed in (0, 1))
    more = {"warm_start": True, "n_estimators": 9, "checkpoint": tmp_path / "fit.checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        first.set_params(callbacks=[crash], **more).fit(*month(2))
    with pytest.raises(ValueError, match="is not from a fit with"):
        other.set_params(**more).fit(*month(2))


@pytest.mark.parametrize("first", [{}, {"effort": "best"}, {"learner": "linear"}])
@pytest.mark.parametrize("then", [{}, {"effort": "best"}, {"learner": "spline"}])
def test_a_warm_start_may_follow_any_model_with_any_other(first, then):
    (X, y), (new, truth) = month(0, 200), month(1, 300)
    model = AnyBoostRegressor(warm_start=True, learning_rate=0.5, **first).fit(X, y)
    rounds, earlier = model.n_estimators_, model.predict(new)
    model.set_params(**{"effort": "standard", "learner": "tree"} | then).fit(new, truth + 4 * new.c)
    np.testing.assert_allclose(list(model.staged_predict(new))[rounds - 1], earlier, atol=1e-9)
    test, expected = month(2, 1000)
    assert model.score(test, expected + 4 * test.c) > 0.75


def test_a_fit_without_a_seed_resumes_with_the_seed_that_it_drew(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda _: True)
    (X, y), path = month(0), tmp_path / "fit.checkpoint"

    def crash(progress):
        if progress.round == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        AnyBoostRegressor(random_state=None, checkpoint=path, callbacks=[crash]).fit(X, y)
    whole = AnyBoostRegressor(random_state=checkpoint.stored_seed(path)).fit(X, y)
    resumed = AnyBoostRegressor(random_state=None, checkpoint=path).fit(X, y)
    assert resumed.validation_scores_ == whole.validation_scores_
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


def test_out_of_fold_predictions_match_the_total_as_the_model_does():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = rng.poisson(0.1 * np.exp(X[:, 0] / 2)) * rng.gamma(0.5, 2000, 1500)
    model = AnyBoostRegressor(loss="tweedie", effort="best").fit(X, y)
    assert model.oof_predictions_.sum() == pytest.approx(y.sum(), rel=0.12)
