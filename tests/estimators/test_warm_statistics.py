"""A warm start must not let old rows see their own targets in the statistics that it keeps."""

import numpy as np
import pytest

from anyboost import AnyBoostRegressor


@pytest.mark.filterwarnings("ignore:column .x0. has the new levels")
@pytest.mark.parametrize("rows", [slice(0, 5500), slice(3500, 5500), slice(5000, 10_000)])
def test_going_on_with_old_and_new_rows_does_not_overfit(rows):
    rng = np.random.default_rng(0)
    shops, x = rng.integers(0, 1500, 15_000), rng.normal(size=15_000)
    X, y = np.c_[shops, x], 0.7 * rng.normal(size=1500)[shops] + x + rng.normal(size=15_000)
    model = AnyBoostRegressor(n_estimators=30, categorical_features=[0]).fit(X[:5000], y[:5000])
    before = model.score(X[10_000:], y[10_000:])
    model.set_params(warm_start=True, n_estimators=60).fit(X[rows], y[rows])
    assert model.score(X[10_000:], y[10_000:]) > before - 0.015
