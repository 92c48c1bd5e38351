import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp, softmax

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.losses import Loss, check_derivatives

random = np.random.default_rng(0)
X = random.normal(size=(400, 3))
y = X[:, 0] + np.abs(X[:, 1]) + 0.3 * random.normal(size=400)
WEIGHT, COUNTS = random.uniform(0.5, 2, 400), random.poisson(np.exp(y / 2))
PLAIN = {"n_estimators": 8, "growth": "leafwise", "max_leaves": 4, "learning_rate": 0.3}


def squared(y, score):
    return score - y, np.ones_like(score)


def logistic(y, score):
    return expit(score) - y, expit(score) * expit(-score)


def multinomial(y, score):
    chances = softmax(score, axis=1)
    return chances - np.eye(score.shape[1])[y], chances * (1 - chances)


class Poisson(Loss):
    link = "log"

    def value(self, y, score):
        return np.exp(score) - y * score

    def gradient(self, y, score):
        return np.exp(score) - y

    def hessian(self, y, score):
        return np.exp(score)


class Pinball(Loss):
    def value(self, y, score):
        return (y - score) * (0.8 - (y < score))

    def gradient(self, y, score):
        return (y < score) - 0.8


class LogCosh(Loss):
    def value(self, y, score):
        return np.logaddexp(y - score, score - y)


@pytest.mark.parametrize("step", ["newton", "line_search", "leaf_search", "fixed"])
@pytest.mark.parametrize("targets", [y, np.c_[y, y**2]])
def test_a_function_equals_the_built_in_loss_under_every_step(targets, step):
    found, expected = (
        AnyBoostRegressor(loss=loss, step=step, **PLAIN).fit(X, targets, WEIGHT).predict(X)
        for loss in (squared, "squared_error")
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "function", "targets"),
    [(AnyBoostRegressor, squared, y), (AnyBoostClassifier, logistic, y > 1)],
)
def test_a_class_that_imitates_a_loss_needs_only_derivatives(kind, function, targets):
    class Imitation:
        derivatives = staticmethod(function)

    found, expected = (
        kind(loss=loss, **PLAIN).fit(X, targets).model_.raw_scores(X)
        for loss in (Imitation(), function)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("scale", [1, 10_000])
@pytest.mark.parametrize("step", ["newton", "line_search"])
def test_a_class_with_a_link_equals_the_built_in_loss(step, scale):
    found, expected = (
        AnyBoostRegressor(loss=loss, step=step, **PLAIN)
        .fit(X, scale * COUNTS, offset=X[:, 2] / 9)
        .predict(X, offset=X[:, 2] / 9)
        for loss in (Poisson(), "poisson")
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(("own", "cuts"), [(logistic, [1]), (multinomial, [0.3, 1.5])])
def test_a_classifier_equals_the_built_in_loss(own, cuts):
    labels = np.array(["low", "mid", "top"])[np.digitize(y, cuts)]
    found, expected = (
        AnyBoostClassifier(loss=loss, **PLAIN).fit(X, labels, WEIGHT, X_val=X, y_val=labels)
        for loss in (own, "log_loss")
    )
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    # The function has no value of its own: this one is integrated from its gradient.
    curves = (
        found.evals_result_["validation"]["loss"],
        expected.evals_result_["validation"]["log_loss"],
    )
    np.testing.assert_allclose(*map(np.diff, curves), atol=1e-6)


@pytest.mark.parametrize("loss", [Pinball(), LogCosh()])
def test_the_start_minimises_the_loss_and_no_hessian_is_needed(loss):
    model = AnyBoostRegressor(loss=loss, **PLAIN).fit(X, y + 1000, WEIGHT)
    best = minimize_scalar(lambda F: WEIGHT @ loss.value(y + 1000, F), (990, 1010), tol=1e-12)
    assert model.model_.ensemble.base[0] == pytest.approx(best.x, abs=1e-4)
    assert model.chosen_params_["step"] == "leaf_search"
    assert WEIGHT @ loss.value(y + 1000, model.predict(X)) < 0.85 * best.fun
    with pytest.raises(ValueError, match="needs a Hessian"):
        AnyBoostRegressor(loss=loss, step="newton").fit(X, y)


def test_a_bare_gradient_stops_early_on_its_own_loss():
    options = PLAIN | {"n_estimators": 200, "early_stopping_rounds": 3}
    found, expected = (
        AnyBoostRegressor(loss=loss, **options).fit(X, y)
        for loss in (Pinball().gradient, Pinball())
    )
    assert found.n_estimators_ == expected.n_estimators_ < 200
    assert found.validation_scores_ == pytest.approx(expected.validation_scores_)


def test_a_function_may_apply_its_own_link():
    def poisson(y, score):
        return np.exp(score) - y, np.exp(score)

    found = AnyBoostRegressor(loss=poisson, **PLAIN).fit(X, 1000 * COUNTS).predict(X)
    expected = AnyBoostRegressor(loss="poisson", **PLAIN).fit(X, 1000 * COUNTS).predict(X)
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-6)


def test_a_vanishing_hessian_does_not_explode():
    def log_cosh(y, score):
        return np.tanh(score - y), 1 - np.tanh(score - y) ** 2

    model = AnyBoostRegressor(loss=log_cosh, **PLAIN | {"n_estimators": 40}).fit(X, 1000 * y)
    assert model.score(X, 1000 * y) > 0.85


def test_a_regressor_of_proportions_saves_and_predicts_without_the_code(tmp_path):
    class Shares(Loss):
        link = "logit"

        def gradient(self, y, score):
            return expit(score) - y

    model = AnyBoostRegressor(loss=Shares(), **PLAIN).fit(X, expit(y))
    assert model.score(X, expit(y)) > 0.7
    model.save(tmp_path / "model.abm")
    loaded = anyboost.load(tmp_path / "model.abm")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="loss was code"):
        loaded.fit(X, y)


def test_a_failure_names_the_loss_and_the_round():
    done = []

    def brittle(y, score):
        return (score - y) * (np.nan if len(done) == 2 else 1), 1.0

    with pytest.raises(ValueError, match="brittle loss failed in round 3: its gradient is NaN"):
        AnyBoostRegressor(loss=brittle, callbacks=[done.append], **PLAIN).fit(X, y)


class Strange(Poisson):
    link = "cube"


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, score: (score - y)[:, None], r"round 1: .* shape \(400, 1\), but .* \(400,\)"),
        (lambda y, score: None, "gradient is None"),
        (lambda y, score: y - score, "falls without end"),
        (lambda y, score: (y - score) ** 2, "must be the loss's derivative"),
        (Poisson, r"pass Poisson\(\) instead"),
        (Loss(), "must define value, gradient or both"),
        (Strange(), "link='cube'"),
    ],
)
def test_a_bad_loss_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        AnyBoostRegressor(loss=loss, **PLAIN).fit(X, y)


class Softmax(Loss):
    link = "softmax"

    def value(self, y, score):
        return logsumexp(score, axis=1) - score[np.arange(len(y)), y]

    def gradient(self, y, score):
        return multinomial(y, score)[0]

    def hessian(self, y, score):
        return multinomial(y, score)[1]


@pytest.mark.parametrize("kind", [Poisson, Softmax])
@pytest.mark.parametrize("part", ["gradient", "Hessian"])
def test_the_checker_finds_a_slip_of_one_percent(kind, part):
    loss, right = kind(), getattr(kind(), part.lower())
    check_derivatives(loss, COUNTS % 3)
    setattr(loss, part.lower(), lambda y, score: 1.01 * right(y, score))
    with pytest.raises(ValueError, match=f"the {part} of the loss {kind.__name__} is wrong"):
        check_derivatives(loss, COUNTS % 3)


def test_the_checker_allows_kinks_and_needs_something_to_compare():
    check_derivatives(Pinball(), y, np.where(y > 1, y, 0))
    check_derivatives(logistic, y > 1)
    with pytest.raises(ValueError, match="needs two of"):
        check_derivatives(LogCosh(), y)
