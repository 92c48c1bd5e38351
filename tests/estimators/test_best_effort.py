"""effort="best": a blend that is more accurate, and is otherwise a model like any other."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.datasets import labels, numbers, target_for
from support.shards import fit_on_shards

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.training import checkpoint

FAST = {"effort": "best", "n_estimators": 8, "learning_rate": 0.4, "n_jobs": 1}
X, Y = numbers(300, 4)


def frame(rows, seed=0):
    """The target follows an oblique direction, a ratio and a category. "noise" tells nothing."""
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, rows))
    shop = rng.integers(15, size=rows)
    y = 2 * np.sin(a + b) + a / (3 + np.abs(c)) + shop % 2 / 2 + rng.normal(0, 0.1, rows)
    c[::9] = np.nan
    return pd.DataFrame({"a": a, "b": b, "shop": shop.astype(str), "c": c, "noise": noise}), y


@functools.cache
def blend():
    return AnyBoostRegressor(**FAST | {"n_estimators": 40, "learning_rate": 0.2}).fit(*frame(600))


def test_the_blend_beats_the_standard_model_and_knows_its_own_error():
    model, (new, truth) = blend(), frame(2000, seed=1)
    standard = AnyBoostRegressor(**model.get_params() | {"effort": "standard"}).fit(*frame(600))
    error, usual = (np.sqrt(np.mean((m.predict(new) - truth) ** 2)) for m in (model, standard))
    assert error < 0.85 * usual
    assert len(model.member_weights_) > 1 and sum(model.member_weights_.values()) == pytest.approx(
        1
    )
    out_of_fold = np.sqrt(np.mean((model.oof_predictions_ - frame(600)[1]) ** 2))
    assert out_of_fold == pytest.approx(model.validation_scores_["model"])
    assert 0.9 * error < out_of_fold < 1.5 * error
    assert not hasattr(standard, "oof_predictions_") and not hasattr(standard, "member_weights_")


def test_every_way_of_predicting_agrees(tmp_path):
    model, new = blend(), frame(30, seed=1)[0]
    new.loc[0, "a"], new.loc[1, "b"], new.loc[2, "shop"] = np.inf, 0.0, "unseen"
    wanted = model.predict(new)
    model.save(tmp_path / "model.abm")
    loaded, unpickled = anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model))
    by_row = [loaded.predict_row(row) for row in new.to_dict("records")]
    for found in loaded.predict(new), unpickled.predict(new), by_row:
        assert np.array_equal(found, wanted)
    np.testing.assert_allclose([*model.staged_predict(new)][-1], wanted, atol=1e-12)
    assert loaded.member_weights_ == model.member_weights_ and not hasattr(
        loaded, "oof_predictions_"
    )
    assert hasattr(model, "oof_predictions_") and not hasattr(unpickled, "oof_predictions_")


def test_explanations_add_up_and_pass_over_noise():
    model, new = blend(), frame(30, seed=1)[0]
    for background in None, frame(100)[0]:
        values = model.shap_values(new, background=background)
        np.testing.assert_allclose(values.sum(axis=1), model.predict(new), atol=1e-9)
        sizes = np.abs(values).mean(axis=0)
        assert sizes[4] < 0.1 * sizes[1]
    assert model.feature_importances_[4] < 0.05
    assert any(" + " in name for name in model.tree_table()["column"].to_pylist() if name)


def test_the_columns_of_a_cross_each_get_their_own_part():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    model = AnyBoostRegressor(**FAST | {"n_estimators": 30}).fit(
        X, X[:, 0] - X[:, 1] + X[:, 1] * X[:, 2]
    )
    assert model.member_weights_.get("standard", 0) < 0.3
    rows = np.array([[1.0, 1, 0], [-1, -1, 0], [0, 1, 1], [0, -1, 1]])
    halves = rows[:, 1] * rows[:, 2] / 2
    values, pairs = model.shap_values(rows)[:, :-1], model.shap_interaction_values(rows)
    np.testing.assert_allclose(values.T, [rows[:, 0], halves - rows[:, 1], halves], atol=0.3)
    np.testing.assert_allclose(pairs[:, 1, 2], halves, atol=0.3)
    np.testing.assert_allclose(pairs[:, 0, 1], 0, atol=0.2)
    np.testing.assert_allclose(pairs.sum(axis=2), values, atol=1e-9)


def test_named_parameters_and_constraints_hold_in_every_member():
    model = AnyBoostRegressor(**FAST, max_depth=2, monotone_constraints={1: -1}).fit(X, Y)
    assert model.n_estimators_ == 8 and max(model.tree_table()["depth"].to_pylist()) == 2
    grid = np.repeat(X[:40, None], 25, axis=1)
    grid[..., 1] = np.linspace(-3, 3, 25)
    steps = np.diff(model.predict(grid.reshape(-1, 4)).reshape(40, 25))
    assert steps.max() <= 1e-12 and steps.min() < 0


@pytest.mark.parametrize("apart", [{"interaction_constraints": [[0, 1]]}, {"max_depth": 1}])
def test_columns_that_may_not_interact_do_not(apart):
    model, corners = (
        AnyBoostRegressor(**FAST, **apart).fit(X, Y),
        np.repeat(X[None, :50], 4, axis=0),
    )
    corners[:2, :, 0], corners[::2, :, 3] = 1.5, -1.5
    both, first, second, neither = map(model.predict, corners)
    np.testing.assert_allclose(both - first, second - neither, atol=1e-9)


@pytest.mark.parametrize("kept_by", ["groups", "copies"])
def test_no_row_is_judged_by_its_group_or_its_copies(kept_by):
    rng, group = np.random.default_rng(0), np.arange(600) // 4
    X, y = rng.normal(size=(150, 4))[group], rng.normal(size=150)[group]
    named = {"groups": group} if kept_by == "groups" else {}
    with pytest.warns(UserWarning, match="constant"):
        model = AnyBoostRegressor(**FAST).fit(
            X + rng.normal(0, 1e-3 * len(named), X.shape), y, **named
        )
    assert np.corrcoef(model.oof_predictions_, y)[0, 1] < 0.25


def test_rows_that_were_never_held_out_have_no_prediction():
    weight = np.arange(300) % 10 > 0
    model = AnyBoostClassifier(**FAST, time_ordered=True).fit(X, labels(Y, 3), weight * 1.0)
    is_held = weight & (np.arange(300) >= 76)
    assert np.array_equal(np.isfinite(model.oof_predictions_).all(axis=1), is_held)
    np.testing.assert_allclose(model.oof_predictions_[is_held].sum(axis=1), 1)
    assert (model.oof_predictions_.argmax(axis=1) == labels(Y, 3))[is_held].mean() > 0.55
    assert model.validation_scores_["rows"] == "latest"


def test_validation_rows_take_the_place_of_folds():
    new, truth = numbers(200, 4, seed=1)
    model = AnyBoostRegressor(**FAST | {"n_estimators": "auto"}).fit(X, Y, X_val=new, y_val=truth)
    error = np.sqrt(np.mean((model.predict(new) - truth) ** 2))
    assert error == pytest.approx(model.validation_scores_["model"])
    assert error < min(model.evals_result_["validation"]["rmse"])
    assert not hasattr(model, "oof_predictions_")


@pytest.mark.parametrize(
    "params",
    [{"loss": "absolute_error"}, {"loss": "huber"}, {"loss": "tweedie"}, {"linear_leaves": True}],
    ids=str,
)
def test_other_methods_blend_too(params):
    y, offset = target_for(params.get("loss"), Y), X[:, 2] / 10
    model = AnyBoostRegressor(**FAST, **params).fit(X, y, offset=offset)
    for found in model.predict(X, offset=offset), model.oof_predictions_:
        assert np.corrcoef(found, y)[0, 1] > 0.6
    values = model.shap_values(X[:3], offset=offset[:3]).sum(axis=1)
    np.testing.assert_allclose(values, model.model_.raw_scores(X[:3], offset[:3])[:, 0], atol=1e-9)


def test_intervals_are_calibrated_out_of_fold():
    model, (new, truth) = AnyBoostRegressor(**FAST, quantile=[0.1, 0.5, 0.9]), numbers(1000, 4, 1)
    low, high = model.fit(X, Y).predict_interval(new, 0.8).T
    assert 0.75 < np.mean((low <= truth) & (truth <= high)) < 0.92


def test_a_ranker_and_a_sparse_table_blend():
    qid = np.arange(300) // 10
    model = AnyBoostRanker(**FAST).fit(sparse.csr_array(X), labels(Y, 3), qid=qid)
    assert np.corrcoef(model.oof_predictions_, Y)[0, 1] > 0.6
    assert model.score(X, labels(Y, 3), qid=qid) > 0.9


def test_shards_and_threads_give_the_same_model():
    X, y = frame(300)
    model = AnyBoostClassifier(**FAST | {"n_estimators": 3}, eval_metric="log_loss")
    sharded = fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=labels(y, 3))
    assert np.array_equal(sharded[0].predict_proba(X), model.fit(X, labels(y, 3)).predict_proba(X))


def test_a_killed_fit_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self: True)
    params, seen = FAST | {"n_estimators": 3, "checkpoint": tmp_path / "fit"}, []
    with pytest.raises(ZeroDivisionError):
        AnyBoostRegressor(**params, callbacks=[lambda now: 1 / (now.member != "pairs")]).fit(X, Y)
    resumed = AnyBoostRegressor(**params, callbacks=[seen.append]).fit(X, Y)
    assert seen[0].member == "pairs"
    whole = AnyBoostRegressor(**params | {"checkpoint": None}).fit(X, Y)
    assert np.array_equal(resumed.predict(X), whole.predict(X))


def test_dates_keep_their_local_rounds_and_their_late_folds():
    rng, days = np.random.default_rng(0), np.arange(900) // 3
    X = pd.DataFrame({"day": pd.Timestamp("2024") + pd.to_timedelta(days, "D")})
    X["a"], X["b"], new = *rng.normal(size=(2, 900)), np.arange(900) % 3 == 0
    y = np.sin(X["a"] + X["b"]) + (days % 7 > 4) + rng.normal(0, 0.5, 30)[days // 10]
    standard, best = (
        AnyBoostRegressor(effort=effort, learning_rate=0.3).fit(X[~new], y[~new])
        for effort in ("standard", "best")
    )
    assert best.chosen_params_["local_after"] and len(best.member_weights_) > 1
    assert best.score(X[new], y[new]) > standard.score(X[new], y[new]) > 0.8
    assert (
        np.isnan(best.oof_predictions_[:140]).all()
        and np.isfinite(best.oof_predictions_[160:]).all()
    )
