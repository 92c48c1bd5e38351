"""A loss or a learner that is only listed in its registry works, as docs/extending.md says."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor
from support.textbook import regressor

import anyboost
from anyboost.learners.base import BaseLearner
from anyboost.learners.registry import LEARNERS
from anyboost.learners.trees import TreeFitter
from anyboost.losses.base import Objective
from anyboost.losses.registry import REGRESSION
from anyboost.tree.settings import TreeSettings

X = np.random.default_rng(0).normal(size=(300, 3))
Y = X[:, 0] + np.sin(2 * X[:, 1])


class HalfSquare(Objective):
    name = "half_square"

    def values(self, data, scores):
        return (scores - data.y) ** 2 / 2

    def derivatives(self, data, scores, gradient, hessian):
        gradient[:] = data.weigh(scores - data.y)
        if hessian is not None:
            hessian[:] = data.weigh(np.ones(len(data)))


class Stumps(BaseLearner):
    def __init__(self, names):
        self.settings = TreeSettings(max_leaves=2, min_samples_leaf=5)

    def start(self, data, targets):
        return TreeFitter(data, targets, self.settings)


def test_a_new_loss_trains_and_is_saved(monkeypatch, tmp_path):
    monkeypatch.setitem(REGRESSION, HalfSquare.name, HalfSquare)
    regressor(loss="half_square").fit(X, Y).save(tmp_path / "model.abm")
    found = anyboost.load(tmp_path / "model.abm").predict(X)
    np.testing.assert_allclose(found, regressor().fit(X, Y).predict(X), atol=1e-9)


def test_a_new_learner_trains_and_is_saved(monkeypatch, tmp_path):
    monkeypatch.setitem(LEARNERS, "stumps", Stumps)
    regressor(learner="stumps").fit(X, Y).save(tmp_path / "model.abm")
    found = anyboost.load(tmp_path / "model.abm").predict(X)
    np.testing.assert_allclose(found, regressor(max_leaves=2).fit(X, Y).predict(X), atol=1e-9)


@pytest.mark.parametrize(
    "learner", ["tree", "linear", "spline", "columns", DecisionTreeRegressor(max_depth=2)]
)
def test_a_custom_loss_works_with_every_learner(learner):
    custom, built_in = (
        regressor(loss=loss, learner=learner, step="line_search", random_state=0).fit(X, Y)
        for loss in (lambda y, score: score - y, "squared_error")
    )
    np.testing.assert_allclose(custom.predict(X), built_in.predict(X), atol=1e-6)
