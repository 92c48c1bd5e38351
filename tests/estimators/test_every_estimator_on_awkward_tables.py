"""The promises about tables hold for every method and learner, not only for the general trees."""

import numpy as np
import pandas as pd
import pytest
from support.awkward import LIBRARIES, shop
from support.datasets import labels
from support.textbook import raw

import anyboost

(FRAME, SIGNAL), NEW = shop(), shop(seed=1)[0]
METHODS = [
    ("AdaBoostClassifier", {}),
    ("AdaBoostClassifier", {"variant": "real"}),
    ("ArcX4Classifier", {}),
    ("DoomIIClassifier", {}),
    ("LogitBoostClassifier", {"variant": "classic"}),
    ("LogitBoostClassifier", {"variant": "abc"}),
    ("LogitBoostClassifier", {"variant": "aoso"}),
    ("AnyBoostRanker", {}),
    ("AnyBoostRegressor", {"learner": "linear"}),
    ("AnyBoostRegressor", {"learner": "spline"}),
    ("AnyBoostRegressor", {"quantile": [0.1, 0.9]}),
]


@pytest.fixture(
    params=METHODS, ids=lambda method: "-".join([method[0], *map(str, method[1].values())])
)
def fit(request):
    name, params = request.param
    y = labels(SIGNAL, 3 if name.startswith(("Logit", "Arc")) else 2)

    def fit(X, rows=slice(None), **options):
        if name == "AnyBoostRanker":
            options["qid"] = (np.arange(len(y)) // 12)[rows]
        model = getattr(anyboost, name)(n_estimators=8, n_jobs=1, **params)
        return model.fit(X, y[rows], **options)

    return fit


def test_library_order_and_saving_change_nothing(fit, tmp_path):
    expected = raw(fit(FRAME), NEW)
    assert np.ptp(expected) > 0
    reordered = NEW.iloc[:, ::-1].astype({"city": "category", "stock": float}).assign(extra="x")
    for form in LIBRARIES.values():
        fit(form(FRAME)).save(tmp_path / "model.abm")
        model = anyboost.load(tmp_path / "model.abm")
        np.testing.assert_allclose(raw(model, form(reordered)), expected, rtol=1e-12)
    rows = [model.predict_row(row) for row in NEW[:20].to_dict("records")]
    np.testing.assert_allclose(rows, model.predict(NEW[:20]), rtol=1e-12)
    assert raw(model, NEW[:0]).shape == (0, *expected.shape[1:])


def test_zero_weights_and_the_scale_of_weights_change_nothing(fit):
    junk = shop(36, seed=2)[0].assign(city="elsewhere", price=1e9)
    rows, weight = np.r_[:36, :240], np.r_[np.zeros(36), 1 + np.arange(240) // 12 % 3]
    model = fit(pd.concat([junk, FRAME]), rows, sample_weight=weight * 2.0**70)
    expected = raw(fit(FRAME, sample_weight=weight[36:]), NEW)
    np.testing.assert_allclose(raw(model, NEW), expected, rtol=1e-12)


def test_unseen_levels_and_empty_columns_give_finite_scores(fit):
    model = fit(FRAME.assign(empty=None, constant=1))
    first, second = (raw(model, NEW.assign(city=c, empty=c, constant=None)) for c in "!z")
    assert np.isfinite(first).all()
    assert np.array_equal(first, second)
