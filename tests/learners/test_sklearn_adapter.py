import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.ensemble import BaggingRegressor, GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

from anyboost import AdaBoostClassifier, AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor

random = np.random.default_rng(0)
X = random.normal(size=(200, 3))
y, WEIGHT = X[:, 0] + X[:, 1] ** 2 + 0.2 * random.normal(size=200), random.uniform(0.2, 2, 200)


class Spy:
    """Predicts the first column, and keeps what it was fitted to."""

    def fit(self, X, y):
        self.X = X

    def predict(self, X):
        return X[:, 0]


def first_model(model):
    return model.model_.ensemble.terms[0].models[0]


def test_boosting_their_trees_equals_scikit_learns_booster():
    options = {"n_estimators": 15, "learning_rate": 0.2}
    ours = AnyBoostRegressor(learner=DecisionTreeRegressor(max_depth=2), **options)
    theirs = GradientBoostingRegressor(max_depth=2, **options).fit(X, y, WEIGHT)
    np.testing.assert_allclose(ours.fit(X, y, WEIGHT).predict(X), theirs.predict(X), atol=1e-9)
    assert ours.feature_importances_[2] < 0.05


def test_weights_reach_the_last_step_of_a_pipeline():
    learner = make_pipeline(StandardScaler(), LinearRegression())
    model = AnyBoostRegressor(learner=learner, n_estimators=1, learning_rate=1).fit(X, y, WEIGHT)
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X, y, WEIGHT).predict(X))


def scaled(last):
    return make_pipeline(StandardScaler(), last)


@pytest.mark.parametrize(
    ("kind", "learner"),
    [
        (AnyBoostRegressor, scaled(Ridge())),
        (AnyBoostRegressor, scaled(scaled(Ridge()))),
        (AnyBoostRegressor, scaled(KNeighborsRegressor())),
        (AnyBoostRegressor, scaled(BaggingRegressor(Ridge(), 2))),
        (AnyBoostClassifier, scaled(Ridge())),
        (AdaBoostClassifier, scaled(scaled(DecisionTreeClassifier(max_depth=1)))),
    ],
)
def test_metadata_routing_leaves_a_pipeline_as_it_is(kind, learner):
    model, target = kind(learner=learner, n_estimators=3), (y > 1).astype(int)
    expected = model.fit(X, target, WEIGHT).predict(X)
    # From scikit-learn 1.10 on, a step requests weights by itself unless this is turned off.
    unrequested = dict.fromkeys({"enable_metadata_auto_requests"} & get_config().keys(), False)
    with config_context(enable_metadata_routing=True, **unrequested):
        np.testing.assert_array_equal(model.fit(X, target, WEIGHT).predict(X), expected)


def test_steps_that_request_weights_get_them():
    with config_context(enable_metadata_routing=True):
        steps = [step.set_fit_request(sample_weight=True) for step in (StandardScaler(), Ridge())]
        learner = make_pipeline(steps[0], make_pipeline(steps[1]))
        model = AnyBoostRegressor(learner=learner, n_estimators=1).fit(X, y, WEIGHT)
    np.testing.assert_allclose(first_model(model)[0].mean_, np.average(X, 0, WEIGHT))


def test_a_learner_without_weights_gets_a_resample():
    weight = np.where(X[:, 2] > 0, 9, 1)
    model = AnyBoostRegressor(learner=Spy(), n_estimators=1).fit(X, y, weight)
    assert 0.82 < np.mean(first_model(model).X[:, 2] > 0) < 0.97
    np.testing.assert_array_equal(first_model(model.fit(X, y)).X, X)


def test_it_sees_levels_as_marks_and_gaps_filled():
    frame = pd.DataFrame({"size": [1, np.nan, 5, np.inf], "kind": ["b", "a", None, "b"]})
    frame = pd.concat([frame, frame])  # since a level that only one row has is not kept
    model = AnyBoostRegressor(learner=Spy(), n_estimators=1).fit(frame, [1, 2, 3, 4] * 2)
    expected = [[1, 0, 0, 0, 1], [3, 1, 0, 1, 0], [5, 0, 1, 0, 0], [5, 0, 0, 0, 1]]
    np.testing.assert_array_equal(first_model(model).X, expected * 2)


def test_sparse_equals_dense():
    dense = np.where(X > 0, X, 0)
    dense[::9, 0] = np.nan
    forms, learner = (dense, sparse.csr_array(dense)), Ridge(tol=1e-12)
    models = [AnyBoostRegressor(learner=learner, n_estimators=3).fit(form, y) for form in forms]
    for found in [model.predict(form) for model in models for form in forms]:
        np.testing.assert_allclose(found, models[0].predict(dense), atol=1e-7)


def test_copies_take_their_seeds_from_ours():
    def fit(seed):
        learner = ExtraTreeRegressor(max_depth=2)
        return AnyBoostRegressor(learner=learner, n_estimators=4, random_state=seed).fit(X, y)

    np.testing.assert_array_equal(fit(1).predict(X), fit(1).predict(X))
    assert not np.allclose(fit(1).predict(X), fit(2).predict(X))
    assert len({term.models[0].random_state for term in fit(1).model_.ensemble.terms}) == 4


@pytest.mark.parametrize("step", ["line_search", "newton"])
@pytest.mark.parametrize("learner", [KNeighborsRegressor(), DecisionTreeRegressor(max_depth=3)])
def test_classes_and_queries(learner, step):
    options, grades = (
        {"learner": learner, "step": step, "n_estimators": 12},
        np.digitize(y, [0, 1.5]),
    )
    assert AnyBoostClassifier(**options).fit(X, grades).score(X, grades) > 0.85
    qid = np.arange(200) // 10
    assert AnyBoostRanker(**options).fit(X, grades, qid=qid).score(X, grades, qid=qid) > 0.95


def test_save_says_to_pickle(tmp_path):
    model = AnyBoostRegressor(learner=Ridge(), n_estimators=3).fit(X, y)
    with pytest.raises(TypeError, match=r"Ridge .* use pickle"):
        model.save(tmp_path / "model.abm")
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("params", "table", "message"),
    [
        ({"learner": DecisionTreeClassifier()}, X, "is a classifier"),
        ({"learner": Ridge}, X, r"pass Ridge\(\) instead"),
        ({"learner": Spy()}, sparse.csr_array(X), "does not take a sparse X"),
        ({"learner": Ridge(), "checkpoint": "fit.abm"}, X, "checkpoint cannot work"),
    ],
)
def test_what_cannot_work_is_named(params, table, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        AnyBoostRegressor(**params).fit(table, y)
