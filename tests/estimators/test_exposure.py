"""`exposure` multiplies the prediction, which is what an offset of its logarithm does."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import KFold, cross_val_predict

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor, AnyBoostSurvival
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"age": RANDOM.normal(size=400), "area": RANDOM.choice(list("abc"), 400)})
YEARS = RANDOM.uniform(0.2, 3, 400)
CLAIMS = RANDOM.poisson(YEARS * np.exp(X["age"] / 2))
POLICIES = X.assign(years=YEARS, claims=CLAIMS)


def regressor(**parameters):
    return AnyBoostRegressor(**{"n_estimators": 15, "growth": "depthwise"} | parameters)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(POLICIES, "claims", exposure="years")


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma", "lognormal", "negative_binomial"])
def test_an_exposure_is_an_offset_of_its_logarithm(loss):
    y = CLAIMS + (loss in ("gamma", "lognormal"))
    fitted = regressor(loss=loss).fit(X, y, exposure=YEARS)
    expected = regressor(loss=loss).fit(X, y, offset=np.log(YEARS)).predict(X, offset=np.log(YEARS))
    np.testing.assert_allclose(fitted.predict(X, exposure=YEARS), expected, rtol=1e-6)
    np.testing.assert_allclose(fitted.predict(X, exposure=1) * YEARS, expected, rtol=1e-6)


def test_counts_get_the_poisson_loss_and_a_named_column_is_no_feature(model):
    assert model.chosen_params_["loss"] == "poisson"
    assert model.feature_names_in_.tolist() == ["age", "area"]
    default = AnyBoostRegressor().fit(X, CLAIMS, exposure=YEARS)
    assert default.warnings_ == []
    assert default.predict(X, exposure=YEARS).sum() == pytest.approx(CLAIMS.sum())


def test_every_method_takes_an_exposure(model):
    expected = model.predict(X, exposure=1) * YEARS
    for exposure in YEARS, "years":
        given = {"X": POLICIES, "exposure": exposure}
        np.testing.assert_allclose(model.predict(**given), expected)
        np.testing.assert_allclose([*model.staged_predict(**given)][-1], expected)
        np.testing.assert_allclose(model.model_.decision_function(**given), np.log(expected))
        np.testing.assert_allclose(model.shap_values(**given, scale="response").sum(1), expected)
        np.testing.assert_allclose(model.explain(**given).sum(1).values, _shap_sums(model))
        dependence = model.partial_dependence(column="area", **given)
        each = [model.predict(X.assign(area=a), exposure=YEARS).mean() for a in dependence.values]
        np.testing.assert_allclose(dependence.average, each)
    row = POLICIES.iloc[0].to_dict()
    for exposure in YEARS[0], "years":
        assert model.predict_row(row, exposure=exposure) == pytest.approx(expected[0])


def _shap_sums(model):
    return model.shap_values(X, exposure=1)[:, :-1].sum(axis=1)


def test_a_distribution_moves_only_its_mean():
    fitted = regressor(loss="negative_binomial").fit(X, CLAIMS, exposure=YEARS)
    one, more = (fitted.predict_distribution(X, exposure=years) for years in (1, YEARS))
    np.testing.assert_allclose(more.mean(), one.mean() * YEARS)
    np.testing.assert_allclose(more.kwds["n"], one.kwds["n"])
    np.testing.assert_array_equal(fitted.predict_interval(X, exposure=YEARS).T, more.interval(0.9))


def test_a_missing_exposure_warns_even_after_saving(model, tmp_path):
    model.save(tmp_path / "model.abm")
    for one in model, anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        with pytest.warns(UserWarning, match="fitted with exposure=.*rate for one unit"):
            rates = one.predict(POLICIES)
        np.testing.assert_array_equal(rates, model.predict(X, exposure=1))
    with pytest.warns(UserWarning, match="fitted with exposure="):
        model.predict_row({"age": 0, "area": "a"})
    with pytest.raises(ValueError, match="fitted with exposure=, so calibrate"):
        model.calibrate(X, CLAIMS)


def test_an_offset_and_an_exposure_add_and_both_are_needed():
    known = np.cos(np.arange(400)) / 3
    both = regressor().fit(X, CLAIMS, offset=known, exposure=YEARS)
    total = known + np.log(YEARS)
    expected = regressor(loss="poisson").fit(X, CLAIMS, offset=total).predict(X, offset=total)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(both.predict(X, offset=known, exposure=YEARS), expected)
        both.explain(X, offset=known, exposure=YEARS)
        anyboost.cross_validate(both, X, CLAIMS, offset=known, exposure=YEARS, cv=2)
    with pytest.warns(UserWarning, match="fitted with offset="):
        both.predict(X, exposure=YEARS)
    with pytest.warns(UserWarning, match="fitted with exposure="):
        both.predict(X, offset=known)


def test_validation_rows_need_their_exposure_and_a_named_column_serves():
    training, later = POLICIES[:300], POLICIES[300:]
    named = regressor().fit(training, "claims", exposure="years", X_val=later, y_val="claims")
    given = {"X": X[300:], "y": CLAIMS[300:], "exposure": YEARS[300:]}
    listed = regressor().fit(X[:300], CLAIMS[:300], exposure=YEARS[:300], eval_set=[given])
    assert named.evals_result_ == listed.evals_result_
    with pytest.raises(ValueError, match=r"validation rows need theirs.*exposure=\.\.\."):
        regressor().fit(X, CLAIMS, exposure=YEARS, X_val=X, y_val=CLAIMS)


def test_cross_validation_and_routing_pass_it_on():
    folds, expected = KFold(2), np.empty(400)
    for training, held in folds.split(X):
        fitted = regressor().fit(X.iloc[training], CLAIMS[training], exposure=YEARS[training])
        expected[held] = fitted.predict(X.iloc[held], exposure=YEARS[held])
    result = anyboost.cross_validate(regressor(), POLICIES, "claims", exposure="years", cv=folds)
    np.testing.assert_allclose(result.predictions, expected, rtol=0.05)
    with sklearn.config_context(enable_metadata_routing=True):
        routing = regressor().get_metadata_routing()
        assert all(routing.consumes(name, ["exposure"]) for name in ("fit", "score", "predict"))
        with pytest.warns(UserWarning, match="rate for one unit"):
            rates = cross_val_predict(regressor(), X, CLAIMS, cv=folds, params={"exposure": YEARS})
    np.testing.assert_allclose(rates * YEARS, expected)


def test_intervals_are_calibrated_with_it():
    fitted = regressor().fit(X, CLAIMS, exposure=YEARS)
    bounds = fitted.calibrate(X, CLAIMS, exposure=YEARS).predict_interval(X, exposure=YEARS)
    assert ((bounds[:, 0] <= CLAIMS) & (bounds[:, 1] >= CLAIMS)).mean() == pytest.approx(0.9, 0.02)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_bad_exposure_names_its_row(model, value):
    years = np.where(np.arange(400) == 7, value, YEARS)
    with pytest.raises(ValueError, match=r"exposure has .* in row 7\b"):
        regressor().fit(X, CLAIMS, exposure=years)
    with pytest.raises(ValueError, match=r"exposure has .* in row 7\b"):
        model.predict(X, exposure=years)


@pytest.mark.parametrize(
    ("estimator", "y", "others"),
    [
        (AnyBoostRegressor(), CLAIMS + 0.5, {}),
        (AnyBoostRegressor(loss="normal"), CLAIMS, {}),
        (AnyBoostRegressor(quantile=0.5), CLAIMS, {}),
        (AnyBoostClassifier(), CLAIMS > 0, {}),
        (anyboost.AdaBoostClassifier(), CLAIMS > 0, {}),
        (AnyBoostRanker(), CLAIMS, {"qid": np.arange(400) // 10}),
        (AnyBoostSurvival(), {"time": YEARS, "event": CLAIMS > 0}, {}),
    ],
)
def test_other_links_refuse_it(estimator, y, others):
    with pytest.raises(ValueError, match='log link: "poisson" for counts, "tweedie"'):
        estimator.fit(X, y, exposure=YEARS, **others)


def test_a_model_without_a_log_link_refuses_it_in_predictions():
    with pytest.raises(ValueError, match="log link"):
        regressor().fit(X, CLAIMS).predict(X, exposure=YEARS)


def test_a_dataset_keeps_the_exposure_of_its_rows():
    weight = np.arange(400) % 4
    inputs = Inputs(X, CLAIMS, weight, exposure=YEARS)
    data = regressor().make_config().task.learn(inputs, ParallelContext(1))[1]
    part = data.take(data.y > 0)
    np.testing.assert_array_equal(part.exposure, YEARS[(weight > 0) & (CLAIMS > 0)])
    np.testing.assert_allclose(part.offset[0], np.log(part.exposure))
