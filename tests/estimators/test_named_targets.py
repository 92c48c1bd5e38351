"""Several targets and their offsets are matched by name, and a logarithmic offset is noticed."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import anyboost

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
Classifier = partial(anyboost.AnyBoostClassifier, n_estimators=4, n_jobs=1)
Regressor = partial(anyboost.AnyBoostRegressor, n_estimators=4, n_jobs=1)
random = np.random.default_rng(0)
X = random.normal(size=(300, 3))
TARGETS = pd.DataFrame(3 * X + random.normal(size=X.shape), columns=["red", "green", "blue"])
SHUFFLED = ["blue", "red", "green"]
both_tasks = pytest.mark.parametrize(
    ("kind", "y"), [(Regressor, TARGETS), (Classifier, TARGETS > 0)]
)


@both_tasks
def test_columns_in_another_order_are_matched(kind, y, tmp_path):
    model = kind().fit(X, y, X_val=X, y_val=y)
    model.save(tmp_path / "model.abm")
    columns = {name: y[name].to_numpy() for name in SHUFFLED}
    for other in y[SHUFFLED], columns, pl.DataFrame(columns), pa.table(columns), y.to_numpy():
        assert kind().fit(X, y, eval_set=[(X, other)]).evals_result_ == model.evals_result_
        for copy in anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
            assert copy.score(X, other) == model.score(X, y)
    resumed = [
        kind(warm_start=True).fit(X, y).set_params(n_estimators=8).fit(X, again).predict(X)
        for again in (y, y[SHUFFLED])
    ]
    np.testing.assert_array_equal(*resumed)


@both_tasks
def test_other_names_are_refused(kind, y):
    other, message = y.rename(columns={"red": "pink"}), "lacks 'red' and has 'pink'"
    with pytest.raises(ValueError, match=message):
        kind().fit(X, y, X_val=X, y_val=other)
    with pytest.raises(ValueError, match=message):
        kind().fit(X, y).score(X, other)


@pytest.mark.parametrize(
    ("kind", "y"), [(Regressor, TARGETS), (Classifier, TARGETS.idxmax(axis=1))]
)
def test_an_offset_with_the_outputs_names_is_matched(kind, y):
    offset = TARGETS / 2 if kind is Regressor else TARGETS[sorted(TARGETS)] / 2
    expected = kind().fit(X, y, offset=offset.to_numpy()).model_.raw_scores(X, offset.to_numpy())
    model = kind().fit(X, y, offset=offset[SHUFFLED])
    np.testing.assert_array_equal(model.model_.raw_scores(X, offset[SHUFFLED[::-1]]), expected)
    row = dict(zip(model.model_.feature_names, X[0], strict=True))
    first = model.predict_row(row, offset=offset[SHUFFLED].iloc[0].to_dict())
    np.testing.assert_array_equal(first, model.predict_row(row, offset=offset.to_numpy()[0]))
    by_name, by_place = (
        anyboost.cross_validate(kind(), X, y, offset=one, cv=2).predictions
        for one in (offset[SHUFFLED], offset.to_numpy())
    )
    np.testing.assert_array_equal(by_name, by_place)
    with pytest.raises(ValueError, match=r"offset .* lacks 'red'"):
        model.predict(X, offset=offset.rename(columns={"red": "pink"}))


EXPOSURE = np.log(random.uniform(0.05, 1, 300))
COUNTS = random.poisson(np.exp(EXPOSURE + X[:, 0] / 2))


def test_counts_with_a_logarithmic_offset_get_the_poisson_loss():
    expected = Regressor(loss="poisson", warm_start=True).fit(X, COUNTS, offset=EXPOSURE)
    with pytest.warns(UserWarning, match='get loss="poisson"'):
        model = Regressor(warm_start=True).fit(X, COUNTS, offset=EXPOSURE)
    for one in model, expected:
        one.set_params(n_estimators=8).fit(X, COUNTS, offset=EXPOSURE)
    np.testing.assert_array_equal(model.predict(X, offset=0), expected.predict(X, offset=0))


@pytest.mark.parametrize(
    ("loss", "y"), [("squared_error", COUNTS), ("normal", COUNTS), ("auto", COUNTS * 99.5)]
)
def test_other_logarithmic_offsets_are_warned_of(loss, y):
    with pytest.warns(UserWarning, match='such as loss="poisson"'):
        Regressor(loss=loss).fit(X, y, offset=EXPOSURE)


def test_an_offset_on_the_targets_scale_is_left_alone():
    for offset in np.exp(EXPOSURE + X[:, 0] / 2), -0.7:
        assert Regressor().fit(X, COUNTS, offset=offset).model_.link.is_identity


def test_a_saved_warning_quotes_no_cell():
    model = Regressor(warm_start=True).fit({"town": ["Bath", "York"] * 20}, [0, 1] * 20)
    with pytest.warns(UserWarning, match="Ely"):
        model.set_params(n_estimators=6).fit({"town": ["Bath", "Ely"] * 20}, [0, 1] * 20)
    assert model.warnings_ and b"Ely" not in pickle.dumps(model)


def test_an_earlier_forecast_as_the_offset_keeps_the_loss():
    forecast = np.random.default_rng(0).uniform(1, 4, len(X))
    counts = np.random.default_rng(1).poisson(forecast**2 / 2.5)
    model = Regressor().fit(X, counts, offset=forecast)
    assert model.model_.link.is_identity and not model.warnings_
