import numpy as np
import pytest

import anyboost
from anyboost import AnyBoostRegressor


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


@pytest.mark.parametrize("rows", [19, 200])
def test_the_margin_is_the_conformal_order_statistic(rows):
    model = AnyBoostRegressor(n_estimators=10).fit(*spreading(300, 0))
    X, y = spreading(rows, 1)
    margin = np.sort(np.abs(y - model.predict(X)))[-(-(rows + 1) * 9 // 10) - 1]
    expected = model.predict(X)[:, None] + [-margin, margin]
    assert np.allclose(model.calibrate(X, y).predict_interval(X), expected)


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
    model.calibrate(*spreading(10, 1))
    with pytest.raises(ValueError, match="at least 99 calibration rows"):
        model.predict_interval(X, coverage=0.99)
    with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
        model.predict_interval(X, coverage=90)
    with pytest.raises(ValueError, match="call calibrate"):
        model.fit(X, y).predict_interval(X)
