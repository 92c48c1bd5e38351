import numpy as np
import pytest

import anyboost
from anyboost import AnyBoostRegressor
from anyboost.model.intervals import Calibration


def spreading(rows, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(size=(rows, 3))
    return X, 3 * X[:, 0] + (0.1 + X[:, 1]) * random.normal(size=rows)


@pytest.fixture(scope="module")
def quantiles():
    model = AnyBoostRegressor(quantile=[0.05, 0.5, 0.95], learning_rate=0.3)
    return model.fit(*spreading(10_000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.97])
def test_intervals_cover_new_rows(quantiles, coverage):
    X, y = spreading(20_000, 1)
    low, high = quantiles.predict_interval(X, coverage=coverage).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.025)
    assert np.corrcoef(high - low, X[:, 1])[0, 1] > 0.8


def test_quantiles_never_cross():
    X, y = spreading(300, 0)
    model = AnyBoostRegressor(quantile=[0.49, 0.5, 0.51], n_estimators=30, learning_rate=1)
    model.fit(X, y)
    new = spreading(2000, 1)[0]
    for predictions in model.predict(new), *model.staged_predict(new):
        assert (np.diff(predictions, axis=1) >= 0).all()


@pytest.mark.parametrize("rows", [4, 9, 19, 200])
def test_the_margin_bounds_the_conformal_order_statistic_closely(rows):
    model = AnyBoostRegressor(n_estimators=10).fit(*spreading(300, 0))
    X, y = spreading(rows, 1)
    errors = np.sort(np.abs(y - model.calibrate(X, y).predict(X)))
    errors = np.append(errors, [2 * errors[-1]] * 2)
    for rank in range(1, rows + 1):
        margin = np.diff(model.predict_interval(X[:1], rank / (rows + 1))).item() / 2
        assert errors[rank - 1] < margin < errors[rank + 1]


@pytest.mark.parametrize("rows", [7, 200, 9000])
@pytest.mark.parametrize("params", [{}, {"quantile": [0.1, 0.9]}])
def test_no_row_is_kept_in_the_calibration_or_the_limits(rows, params):
    model = AnyBoostRegressor(n_estimators=3, **params).fit(*spreading(300, 0))
    X, y = spreading(rows, 1)
    errors = np.abs(model.calibrate(X, y).predict(X).reshape(rows, -1) - y[:, None])
    kept = np.abs(model.model_.calibration.misses[0])
    assert not np.isin(kept.round(12), errors.round(12)).any()
    assert model.model_.target_limits.tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize(
    "params",
    [
        {"quantile": [0.05, 0.25, 0.5, 0.75, 0.95]},
        {"quantile": [0.01, 0.1, 0.3, 0.4, 0.8, 0.9]},
        {"quantile": [0.2, 0.8]},
        {"loss": "normal"},
        {},
    ],
)
def test_intervals_are_nested_and_each_covers_its_share(params):
    model = AnyBoostRegressor(n_estimators=30, learning_rate=0.3, **params)
    model.fit(*spreading(1000, 0)).calibrate(*spreading(5000, 1))
    (X, y), coverages = spreading(4000, 2), np.linspace(0.02, 0.99, 40)
    low, high = np.array([model.predict_interval(X, share).T for share in coverages]).swapaxes(0, 1)
    assert (np.diff(low, axis=0) <= 0).all() and (np.diff(high, axis=0) >= 0).all()
    np.testing.assert_allclose(((low <= y) & (y <= high)).mean(axis=1), coverages, atol=0.03)


def test_an_earlier_calibration_takes_the_pair_of_the_nearest_span():
    misses, counts = [np.array([10.0]), np.array([20.0])], [np.array([99.0])] * 2
    earlier = Calibration(99, [0.05, 0.25, 0.75, 0.95], misses, counts)
    earlier.check(4)
    quantiles = np.array([[1.0, 2, 3, 4]])
    assert earlier.intervals(quantiles, 0.8).tolist() == [[[-9, 14]]]
    assert earlier.intervals(quantiles, 0.6).tolist() == [[[-18, 23]]]


def test_calibration_is_saved(quantiles, tmp_path):
    X = spreading(50, 1)[0]
    quantiles.save(tmp_path / "model")
    loaded = anyboost.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_interval(X), quantiles.predict_interval(X))


def test_intervals_are_refused_without_enough_unseen_rows():
    X, y = spreading(100, 0)
    model = AnyBoostRegressor(quantile=[0.1, 0.9], n_estimators=5).fit(X, y)
    with pytest.raises(ValueError, match="call calibrate"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="at least 4 rows"):
        model.calibrate(*spreading(3, 1))
    model.calibrate(*spreading(10, 1))
    with pytest.raises(ValueError, match="at least 99 calibration rows"):
        model.predict_interval(X, coverage=0.99)
    with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
        model.predict_interval(X, coverage=90)
    with pytest.raises(ValueError, match="call calibrate"):
        model.fit(X, y).predict_interval(X)
