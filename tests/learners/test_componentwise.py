import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.optimize import brentq, minimize_scalar
from sklearn.linear_model import LogisticRegression

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.learners import Spline
from anyboost.learners.effects import SplineTerm

random = np.random.default_rng(0)
X = random.normal(size=(300, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 3]
y = 2 * X[:, 0] - 0.1 * X[:, 1] + 5 * X[:, 2] + random.normal(size=300)
WEIGHT = random.uniform(0.2, 2, 300)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=random.choice(list("pqrstu"), 300), one=1)
FRAME.loc[::7, "a"], FRAME.loc[::11, "kind"] = np.nan, None
MIXED = y + 3 * (FRAME["kind"] == "q").to_numpy()
LEARNERS = ["linear", "spline", "columns"]


def least_squares(X, y, weight):
    design, root = np.c_[np.ones(len(X)), X], np.sqrt(weight)
    solution = np.linalg.lstsq(design * root[:, None], y * root)[0]
    return solution, design @ solution


def test_each_linear_round_is_the_best_single_regression():
    model = AnyBoostRegressor(learner="linear", n_estimators=12, learning_rate=0.4)
    F = np.full(len(y), np.average(y, weights=WEIGHT))
    for found in model.fit(X, y, WEIGHT).staged_predict(X):
        fits = [least_squares(column, y - F, WEIGHT)[1] for column in X.T]
        F = F + 0.4 * min(fits, key=lambda fit: WEIGHT @ (y - F - fit) ** 2)
        np.testing.assert_allclose(found, F, atol=1e-9)


@pytest.mark.parametrize("init", ["auto", "zero"])
@pytest.mark.parametrize(
    ("learner", "step"), [("linear", "auto"), ("columns", "auto"), ("columns", "stagewise")]
)
def test_lines_converge_to_least_squares(learner, step, init):
    model = AnyBoostRegressor(learner=learner, step=step, init=init, n_estimators=200)
    model.fit(X, y, WEIGHT)
    expected = least_squares(X, y, WEIGHT)[0]
    np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], expected, atol=1e-5)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("step", ["line_search", "newton"])
@pytest.mark.parametrize("cuts", [[-5], [-6, -4]])
def test_a_linear_classifier_converges_to_logistic_regression(cuts, step):
    labels = np.digitize(y + 2 * X[::-1, 0], cuts)
    model = AnyBoostClassifier(learner="linear", step=step, n_estimators=120).fit(X, labels)
    expected = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-10).fit(X, labels)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=2e-3)
    assert model.coef_.shape == expected.coef_.shape
    scores = np.squeeze(X @ model.coef_.T + model.intercept_)
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-9)


def test_levels_and_gaps_get_their_own_effects():
    model = AnyBoostRegressor(learner="linear", n_estimators=400).fit(FRAME, MIXED)
    numbers = FRAME.drop(columns="kind")
    plain = np.c_[numbers.fillna(0), FRAME["a"].isna(), pd.get_dummies(FRAME["kind"])]
    expected = least_squares(plain.astype(float), MIXED, np.ones(300))[1]
    np.testing.assert_allclose(model.predict(FRAME), expected, atol=1e-4)
    effects = model.level_effects_
    by_hand = model.intercept_ + numbers.fillna(0) @ np.delete(model.coef_, 4)
    by_hand += effects["a"][None] * FRAME["a"].isna()
    by_hand += [effects["kind"][None if pd.isna(kind) else kind] for kind in FRAME["kind"]]
    np.testing.assert_allclose(by_hand, model.predict(FRAME))


@pytest.mark.parametrize("loss", ["absolute_error", "gamma"])
def test_stagewise_takes_the_best_of_all_line_searches(loss):
    targets = np.exp(y / 4)
    if loss == "gamma":
        value, link = (lambda F: np.mean(targets * np.exp(-F) + F)), np.log
    else:
        value, link = (lambda F: np.abs(targets - F).mean()), np.asarray
    model = AnyBoostRegressor(learner="columns", step="stagewise", loss=loss, n_estimators=5)
    stages = [link(stage) for stage in model.fit(X, targets).staged_predict(X)]
    assert len(stages) == 5
    for before, after in zip(stages, stages[1:], strict=False):  # noqa: RUF007
        best = min(
            minimize_scalar(lambda rho: value(before + rho * h), (0, 0.01), tol=1e-12).fun  # noqa: B023
            for h in [*(X - X.mean(axis=0)).T, 1]
        )
        assert value(after) == pytest.approx(best, abs=1e-9)


def test_a_spline_round_is_a_penalised_fit_with_its_degrees_of_freedom():
    x, targets = np.exp(X[:, 0]), np.sin(2 * X[:, 0]) + y / 9
    learner = Spline(degrees_of_freedom=5, pieces=8)
    model = AnyBoostRegressor(learner=learner, step="fixed", learning_rate=1, n_estimators=1)
    edges = model.fit(x[:, None], targets, WEIGHT).model_.ensemble.terms[0].effects[0].edges
    np.testing.assert_allclose(np.histogram(x, edges)[0], [300 / 8] * 8, rtol=0.15)
    first, last = np.diff(edges)[[0, -1]]
    knots = np.r_[edges[0] - first * np.r_[3, 2, 1], edges, edges[-1] + last * np.r_[1, 2, 3]]
    basis, second = BSpline.design_matrix(x, knots, 3).toarray(), np.diff(np.eye(11), 2, axis=0)

    def hat(penalty):
        weighted = basis.T * WEIGHT
        return basis @ np.linalg.solve(weighted @ basis + penalty * second.T @ second, weighted)

    expected = hat(brentq(lambda penalty: np.trace(hat(penalty)) - 5, 1e-3, 1e6)) @ targets
    np.testing.assert_allclose(model.predict(x[:, None]), expected, atol=1e-5)
    np.testing.assert_array_equal(*model.predict([[x.max()], [np.inf]]))


def test_splines_find_an_additive_function_untuned():
    X = np.random.default_rng(1).uniform(-2, 2, (1600, 3))
    truth = np.sin(3 * X[:, 0]) + X[:, 1] ** 2
    noisy = truth[:1000] + 0.3 * np.random.default_rng(2).normal(size=1000)
    model = AnyBoostRegressor(learner="spline").fit(X[:1000], noisy)
    assert np.std(model.predict(X[1000:]) - truth[1000:]) < 0.08
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("learner", LEARNERS)
def test_sparse_equals_dense(learner):
    dense = np.where(np.random.default_rng(1).random(X.shape) < 0.6, 0, X)
    dense[::9, 0] = np.nan
    forms = dense, sparse.csr_array(dense)
    options = {"learner": learner, "n_estimators": 10, "subsample": 0.7}
    models = [AnyBoostRegressor(**options).fit(form, y, WEIGHT) for form in forms]
    for found in [model.predict(form) for model in models for form in forms]:
        np.testing.assert_allclose(found, models[0].predict(dense), atol=1e-7)


@pytest.mark.parametrize("learner", LEARNERS)
def test_threads_and_row_order_change_no_bit(learner):
    X = np.random.default_rng(1).normal(size=(20_000, 6))
    y, order = np.sin(X).sum(axis=1), np.argsort(X[:, 0])
    one = AnyBoostRegressor(learner=learner, n_estimators=4, n_jobs=1).fit(X, y)
    many = AnyBoostRegressor(learner=learner, n_estimators=4, n_jobs=3).fit(X[order], y[order])
    np.testing.assert_array_equal(one.predict(X), many.predict(X))


@pytest.mark.parametrize("learner", LEARNERS)
def test_awkward_columns(learner):
    rows = np.arange(300)
    awkward = np.c_[np.full(300, np.nan), np.ones(300), rows % 2, 1.7e18 + 1e9 * rows, 1e-30 * y]
    targets = rows % 2 + rows / 100
    model = AnyBoostRegressor(learner=learner, n_estimators=40).fit(awkward, targets)
    np.testing.assert_allclose(model.predict(awkward), targets, atol=0.01)
    constant = AnyBoostRegressor(learner=learner).fit(awkward, np.ones(300))
    np.testing.assert_allclose(constant.predict(awkward), 1)
    assert AnyBoostRegressor(learner=learner).fit([[1.0]], [2.0]).predict([[3.0]]) == [2]


@pytest.mark.parametrize("learner", [*LEARNERS, Spline(pieces=5)])
def test_saving_pickling_and_single_rows(learner, tmp_path):
    table = FRAME.drop(columns="kind") if learner == "columns" else FRAME
    model = AnyBoostRegressor(learner=learner, n_estimators=15).fit(table, np.c_[MIXED, y**2])
    model.save(tmp_path / "model.abm")
    for again in anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        assert again.learner == learner
        np.testing.assert_array_equal(again.predict(table), model.predict(table))
    np.testing.assert_allclose(model.predict_row(dict(table.iloc[0])), model.predict(table)[0])


def test_damaged_terms_are_refused():
    ensemble = AnyBoostRegressor(learner="spline", n_estimators=9).fit(FRAME, MIXED).model_.ensemble
    good = SplineTerm.pack(ensemble.terms)
    for name, array in good.items():
        worse = [array[1:], array.astype(np.float32), array[None]]
        worse += [array + 9, -1 - array] if array.dtype.kind == "i" else [array * np.nan]
        for damaged in worse:
            with pytest.raises(ValueError, match="it has bad"):
                SplineTerm.unpack(good | {name: damaged}, ensemble.levels, 1)


@pytest.mark.parametrize(
    ("params", "table", "message"),
    [
        ({"learner": "columns"}, FRAME, "categories in 'kind'"),
        ({"learner": "linear"}, FRAME.assign(b=np.inf), "infinity in 'b'"),
        ({"learner": "linear", "step": "leaf_search"}, X, "needs the tree learner"),
        ({"step": "stagewise"}, X, "needs learner='columns'"),
        ({"learner": "linear", "monotone_constraints": {0: 1}}, X, "monotone_constraints cannot"),
        ({"learner": Spline(pieces=1)}, X, "from 2 to 100 pieces"),
        ({"learner": "forest"}, X, "learner must be"),
    ],
)
def test_what_cannot_work_is_named(params, table, message):
    with pytest.raises(ValueError, match=message):
        AnyBoostRegressor(**params).fit(table, y)


def test_a_warm_start_continues_with_the_same_learner_or_another():
    model = AnyBoostRegressor(learner="spline", n_estimators=3, warm_start=True).fit(X, y)
    whole = AnyBoostRegressor(learner="spline", n_estimators=6).fit(X, y)
    np.testing.assert_allclose(
        model.set_params(n_estimators=6).fit(X, y).predict(X), whole.predict(X)
    )
    model.set_params(learner="linear", n_estimators=9).fit(X, y)
    np.testing.assert_allclose(list(model.staged_predict(X))[5], whole.predict(X))
    assert model.score(X, y) > whole.score(X, y)
