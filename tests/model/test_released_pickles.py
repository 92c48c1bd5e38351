"""Pickles that the first release wrote still open, and give the scores that they gave then."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support.paths import ROOT, run_python
from support.textbook import raw

FOLDER = ROOT / "tests" / "fixtures" / "pickles"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
X = pd.DataFrame(EXPECTED["X"])

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def opened(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["scores"])
def test_a_released_pickle_gives_its_scores(name):
    for model in opened(name), pickle.loads(pickle.dumps(opened(name))):
        np.testing.assert_allclose(raw(model, X), EXPECTED["scores"][name], rtol=1e-9, atol=1e-9)
        np.testing.assert_equal(model.predict_row(X.iloc[1].to_dict()), model.predict(X[1:2])[0])
        assert list(model.feature_names_in_) == list(X)
        assert model.n_estimators_ > 0


@pytest.mark.parametrize("name", ["classifier", "regressor_huber", "ridge"])
@pytest.mark.parametrize("version", ["version_2", "version_3", "version_4", "version_5"])
def test_a_pickle_of_a_later_version_gives_its_scores(name, version):
    model = pickle.loads((FOLDER.parent / version / f"{name}.pickle").read_bytes())
    np.testing.assert_allclose(raw(model, X), EXPECTED["scores"][name], rtol=1e-9, atol=1e-9)


def test_a_released_pickle_keeps_its_calibration_and_trains_further():
    model = opened("regressor_huber")
    low, high = model.predict_interval(X).T
    assert (low < model.predict(X)).all() and (model.predict(X) < high).all()
    assert model.set_params(n_estimators=6).fit(X, np.arange(len(X))).n_estimators_ == 6


def test_a_released_pickle_of_an_unfitted_estimator_can_be_fitted():
    model = opened("unfitted").set_params(n_estimators=2)
    assert (model.max_leaves, model.fit(X, np.arange(len(X))).n_estimators_) == (7, 2)


def test_a_released_pickle_opens_before_anyboost_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).n_estimators_)"
    assert run_python(code, FOLDER / "custom_loss_loaded.pickle").strip() == "4"
