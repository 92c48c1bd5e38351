"""Fits that could be silently wrong: repeated rows, totals, and the warnings that are due."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from support.shards import contents, fit_on_shards
from support.texts import reviews

from anyboost import (
    AdaBoostClassifier,
    AnyBoostClassifier,
    AnyBoostRanker,
    AnyBoostRegressor,
    LogitBoostClassifier,
)
from anyboost.checks.copies import with_copies
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training.splitters import Splitter

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
QUICK = {"learning_rate": 0.2}


def noisy_classes(rows, columns=5):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(rows, columns))
    return X, (X[:, 0] - X[:, 1] + 1.5 * rng.logistic(size=rows) > 1).astype(int)


def read(X, y):
    task, data = AnyBoostClassifier().make_config().task.learn(Inputs(X, y), ParallelContext(1))
    return task, with_copies(data)


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_copies_are_held_out_together(form, time_ordered, rng):
    X, y = noisy_classes(300)
    source = np.r_[np.arange(300), rng.choice(np.flatnonzero(y), 400)]
    task, data = read(form(X.clip(0)[source] + X[source, :1]), y[source])
    np.testing.assert_array_equal(data.copies.counts, np.bincount(source)[source])
    held = Splitter(task, 0, time_ordered).hold_out(data, 0.2).held
    assert 0.15 < held.mean() < 0.25 and not set(source[held]) & set(source[~held])


@pytest.mark.parametrize("shape", [(200,), (12, 12), (4, 5, 6), (2,) * 12])
@pytest.mark.parametrize("noise", [0, 1])
def test_rows_that_repeat_by_chance_are_not_copies(shape, noise, rng):
    X = rng.integers(0, shape, (20_000, len(shape)))
    assert read(X, np.sin(X.sum(axis=1)) + noise * rng.normal(size=len(X)) > 0)[1].copies is None


@pytest.mark.parametrize("estimator", [AnyBoostClassifier, LogitBoostClassifier])
def test_repeating_every_row_does_not_overfit(estimator):
    X, y = noisy_classes(4000)

    def test_loss(times):
        model = estimator(n_estimators="auto", max_leaves=4, **QUICK)
        model.fit(X[:500].repeat(times, axis=0), y[:500].repeat(times))
        return log_loss(y[500:], model.predict_proba(X[500:]))

    assert test_loss(4) < 1.1 * test_loss(1)


def test_copies_do_not_leak_through_target_statistics(rng):
    X, y = noisy_classes(400)
    source = np.r_[np.arange(400), np.flatnonzero(y).repeat(3)]
    frame = pd.DataFrame(X).assign(noise=rng.integers(0, 200, 400).astype(str)).iloc[source]
    model = AnyBoostClassifier(n_estimators=20, categorical_features=["noise"])
    shares = model.fit(frame, y[source]).feature_importances_
    assert shares[-1] < shares[0]


def test_class_weights_do_not_leak_through_the_counts_of_levels(rng):
    X, y = noisy_classes(800)
    frame = pd.DataFrame(X).assign(noise=rng.integers(0, 300, 800).astype(str))
    model = AnyBoostClassifier(n_estimators=20, categorical_features=["noise"])
    plain = model.fit(frame, y).feature_importances_[-1]
    assert (
        model.set_params(class_weight="balanced").fit(frame, y).feature_importances_[-1]
        < plain + 0.05
    )


def test_shards_find_the_same_copies():
    X, y = (np.concatenate([part] * 2) for part in noisy_classes(200))
    model = AnyBoostClassifier(**QUICK)
    for found in fit_on_shards(model, lambda rows: np.arange(rows) // 150, X=X, y=y):
        assert contents(found) == contents(sklearn.clone(model).fit(X, y))


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_default_fits_under_a_log_link_keep_the_total(loss, has_offset, rng):
    X, weight = rng.normal(size=(1500, 3)), rng.uniform(1, 3, 1500)
    offset = rng.normal(size=1500) / 2 if has_offset else None
    y = rng.lognormal(X[:, 0], 1.2) * ((rng.random(1500) < 0.2) | (loss == "gamma"))
    model = AnyBoostRegressor(loss=loss, **QUICK).fit(X, y, weight, offset=offset)
    assert weight @ model.predict(X, offset=offset) == pytest.approx(weight @ y)
    again = AnyBoostRegressor(loss=loss, **QUICK | model.chosen_params_)
    again.fit(X, y, weight, offset=offset)
    np.testing.assert_array_equal(again.predict(X, offset=0), model.predict(X, offset=0))


def test_match_total_needs_a_log_link():
    with pytest.raises(ValueError, match=r"match_total.*log link"):
        AnyBoostRegressor(match_total=True).fit(*noisy_classes(50))


@pytest.mark.parametrize(
    "model",
    [
        AnyBoostRegressor(learning_rate=3, n_estimators=10),
        AnyBoostRegressor(learning_rate=5, n_estimators=10, loss="absolute_error"),
        AnyBoostRegressor(learning_rate=4, n_estimators=10, learner="linear"),
        AnyBoostClassifier(learning_rate=20, n_estimators=10, max_leaves=2),
        AdaBoostClassifier(learning_rate=4, n_estimators=10),
    ],
)
def test_divergence_is_warned_of(model):
    with pytest.warns(UserWarning, match=r"diverged.*learning_rate"):
        model.fit(*noisy_classes(400))


def test_a_rare_class_is_on_both_sides_of_every_holdout():
    X = noisy_classes(1000)[0]
    task, data = read(X, np.arange(1000) < 2)
    for fold in range(3):
        assert data.y[Splitter(task, seed=0).hold_out(data, 0.2, fold).held].sum() == 1


@pytest.mark.parametrize(("rare", "side"), [(slice(5), "held-out"), (slice(-5, None), "remaining")])
def test_a_holdout_without_a_class_is_warned_of(rare, side):
    X, y = noisy_classes(300)
    y[rare] = 7
    with pytest.warns(UserWarning) as caught:
        AnyBoostClassifier(time_ordered=True, **QUICK).fit(X, y)
    assert f"{side} rows have none of the class 7" in str(caught[0].message)


@pytest.mark.parametrize("estimator", [AnyBoostRegressor, AnyBoostClassifier, AdaBoostClassifier])
def test_losing_to_a_constant_is_warned_of(estimator):
    X = noisy_classes(200)[0]
    y = X[:, 0] + X[:, 1] > 0  # one column alone would be taken for a leak
    with pytest.warns(UserWarning, match="worse on the validation rows than a constant"):
        estimator(n_estimators=5).fit(X, y, X_val=X, y_val=~y)


def test_a_warm_start_warns_of_new_levels_only():
    rare = [f"once {number}" for number in range(300)]
    X = pd.DataFrame({"shop": ["a", "b"] * 50 + rare})
    model = AnyBoostRegressor(n_estimators=2, warm_start=True).fit(X, X.index % 2)
    model.set_params(n_estimators=3).fit(X, X.index % 2)
    with pytest.warns(UserWarning, match=r"'shop'.*'c'"):
        model.set_params(n_estimators=4).fit(X.replace("b", "c"), X.index % 2)


@pytest.mark.parametrize("name", ["y", "qid", "sample_weight"])
def test_a_ranker_warns_of_a_series_in_another_order(name):
    X = pd.DataFrame(noisy_classes(60)[0])
    given = {"y": X.index % 3, "qid": X.index // 6, "sample_weight": np.ones(60)}
    given[name] = pd.Series(given[name])
    with pytest.warns(UserWarning, match=f"{name} has the index of X in another order"):
        AnyBoostRanker(n_estimators=1).fit(X[::-1], **given)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True], object),
        np.array([3, 4], object),
        np.array([0.5, 1.5]),
        np.array([pd.Interval(0, 1), pd.Interval(1, 2)]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
    ],
)
def test_score_takes_the_labels_that_fit_took(labels):
    X, y = noisy_classes(200)
    model = AnyBoostClassifier(n_estimators=5).fit(X, labels[y])
    assert model.score(X, labels[y]) == np.mean(model.predict_proba(X).argmax(axis=1) == y)
    with pytest.raises(ValueError, match="the classes are"):
        model.score(X, y.astype(str))


def test_one_number_serves_as_an_offset():
    X, y = noisy_classes(100)
    one, each = (AnyBoostRegressor(n_estimators=3).fit(X, y, offset=o) for o in (2, [2.0] * 100))
    np.testing.assert_array_equal(one.predict(X, offset=2), each.predict(X, offset=[2] * 100))


def test_cross_validation_routes_offsets_and_groups(rng):
    X, offset, groups = rng.normal(size=(200, 2)), rng.uniform(0, 3, 200), np.arange(200) // 4
    y = rng.poisson(np.exp(X[:, 0] / 2 + offset))
    model, folds = AnyBoostRegressor(loss="poisson", n_estimators=5), GroupKFold(2)
    expected = []
    for a, b in folds.split(X, y, groups):
        model.fit(X[a], y[a], offset=offset[a], groups=groups[a])
        expected.append(r2_score(y[b], model.predict(X[b], offset=offset[b])))
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(model, X, y, cv=folds, params={"offset": offset, "groups": groups})
    np.testing.assert_allclose(found, expected)
    with warnings.catch_warnings(record=True, action="always") as caught:
        cross_val_score(model, X, y, cv=KFold(2), params={"offset": offset})
    assert "enable_metadata_routing" in str(caught[0].message)


def test_a_pipeline_routes_an_offset_to_predictions():
    X, y = noisy_classes(100)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(AnyBoostClassifier(n_estimators=2)).fit(X, y, offset=X[:, 0])
        for name in "predict", "predict_proba", "decision_function":
            found, expected = (getattr(one, name)(X, offset=2) for one in (pipeline, pipeline[0]))
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("estimator", "name"), [(AnyBoostRanker, "qid"), (AnyBoostClassifier, "groups")]
)
def test_groups_that_repeat_under_other_names_are_held_out_together(estimator, name):
    X, y = noisy_classes(400)
    model = estimator(learning_rate=0.5)
    once = model.fit(X, y, **{name: np.arange(400) // 10}).validation_scores_["model"]
    given = {"X": np.tile(X, (3, 1)), "y": np.tile(y, 3), name: np.arange(1200) // 10}
    assert model.fit(**given).validation_scores_["model"] == pytest.approx(once, abs=0.1)
    shard_of = (
        (lambda rows: np.arange(rows) // 500)
        if name == "qid"
        else (lambda rows: np.arange(rows) % 2)
    )
    assert contents(fit_on_shards(model, shard_of, **given)[0]) == contents(model)


def test_a_warm_start_keeps_a_matched_total_and_misses_its_offset(rng):
    X = rng.normal(size=(300, 3))
    y = rng.lognormal(X[:, 0], 1.2) * (rng.random(300) < 0.2)
    model = AnyBoostRegressor(loss="tweedie", n_estimators=10).fit(X, y, offset=1)
    for rounds in 20, 30:
        model.set_params(warm_start=True, n_estimators=rounds).fit(X, y, offset=1)
        assert model.predict(X, offset=1).sum() == pytest.approx(y.sum())
    with pytest.warns(UserWarning, match="this warm start has none"):
        model.set_params(n_estimators=31).fit(X, y)


def test_copies_are_found_in_a_table_of_text_alone(rng):
    X, signal = reviews(200)
    source = rng.integers(0, 200, 300)
    copies = read(X[["review"]].iloc[source], signal[source] > 0)[1].copies
    np.testing.assert_array_equal(copies.counts, np.bincount(source)[source])


def test_a_warning_points_at_the_user_s_own_line():
    with pytest.warns(UserWarning, match="diverged") as caught:
        AnyBoostRegressor(n_estimators=10, learning_rate=3).fit(np.c_[:100], np.arange(100))
    assert {warning.filename for warning in caught} == {__file__}
