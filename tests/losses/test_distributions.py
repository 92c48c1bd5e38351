"""Losses that fit a whole distribution, against SciPy."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AnyBoostRegressor, plot
from anyboost.losses import check_derivatives
from anyboost.losses.distributions import DISTRIBUTIONS
from anyboost.metrics import crps, negative_log_likelihood
from anyboost.parallel.portable import digamma, log_gamma

FAMILIES = {
    "normal": lambda a, b: stats.norm(a, np.exp(b)),
    "lognormal": lambda a, b: stats.lognorm(np.exp(b), scale=np.exp(a)),
    "student_t": lambda a, b, c=1.0: stats.t(1 + np.exp(c), a, np.exp(b)),
    "negative_binomial": lambda a, b: stats.nbinom(np.exp(-b), special.expit(-a - b)),
}
each_family = pytest.mark.parametrize("name", FAMILIES)


def drawn(name, rows, seed=0):
    """Columns, targets, and the distributions that those came from."""
    X = np.random.default_rng(seed).normal(size=(rows, 2))
    truth = FAMILIES[name](2 + X[:, 0] / 2, X[:, 1] / 2 - 1)
    return X, truth.rvs(random_state=seed).astype(float), truth


def log_density(frozen, y):
    return frozen.logpdf(y) if hasattr(frozen, "logpdf") else frozen.logpmf(y)


@pytest.fixture(scope="module", params=FAMILIES)
def fitted(request):
    return AnyBoostRegressor(loss=request.param).fit(*drawn(request.param, 1500)[:2])


def test_the_gamma_functions_equal_scipys():
    x = np.geomspace(1e-9, 1e12, 300)
    np.testing.assert_allclose(log_gamma(x), special.gammaln(x), rtol=1e-12, atol=1e-11)
    np.testing.assert_allclose(digamma(x), special.digamma(x), rtol=1e-12, atol=1e-11)


@each_family
def test_the_value_is_the_likelihood_and_the_gradient_its_slope(name):
    loss, y = DISTRIBUTIONS[name](), drawn(name, 200)[1]
    score = np.random.default_rng(1).normal(size=(200, len(loss.output_links)))
    expected = -log_density(FAMILIES[name](*score.T), y)
    np.testing.assert_allclose(loss.value(loss.prepare_targets(y), score), expected, rtol=1e-4)
    check_derivatives(loss, y)


@each_family
def test_linear_terms_reach_the_weighted_maximum_likelihood(name):
    X, y, _ = drawn(name, 500)
    weight, offset, design = (
        np.random.default_rng(1).uniform(0.5, 2, 500),
        X[:, 0] / 3,
        np.c_[X, X[:, 0] ** 0],
    )
    outputs = len(DISTRIBUTIONS[name].output_links)

    def total(flat):
        first, *others = flat.reshape(outputs, 3) @ design.T
        return -np.average(log_density(FAMILIES[name](first + offset, *others), y), weights=weight)

    best = optimize.minimize(total, np.r_[0, 0, 2, np.zeros(3 * outputs - 3)])
    model = AnyBoostRegressor(loss=name, learner="linear", n_estimators=80, learning_rate=1)
    found = model.fit(X, y, weight, offset=offset).predict_distribution(X, offset=offset)
    assert negative_log_likelihood(y, found, sample_weight=weight) == pytest.approx(
        best.fun, abs=1e-4
    )


def test_an_untuned_fit_is_near_the_truth_and_its_intervals_hold(fitted):
    X, y, truth = drawn(fitted.loss, 5000, seed=1)
    found = fitted.predict_distribution(X)
    assert negative_log_likelihood(y, found) < negative_log_likelihood(y, truth) + 0.09
    np.testing.assert_allclose(fitted.predict(X), found.mean())
    bounds = fitted.predict_interval(X, 0.8)
    np.testing.assert_allclose(bounds.T, found.interval(0.8))
    inside = (bounds[:, 0] <= y) & (y <= bounds[:, 1])
    assert 0.76 < inside.mean() < (0.9 if fitted.loss == "negative_binomial" else 0.84)


def test_it_saves_and_is_explained(fitted, tmp_path):
    X = drawn(fitted.loss, 20)[0]
    fitted.save(tmp_path / "model.abm")
    model = anyboost.Model.load(tmp_path / "model.abm")
    np.testing.assert_array_equal(model.predict_interval(X), fitted.predict_interval(X))
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), model.decision_function(X))
    np.testing.assert_allclose(model.shap_values(X, scale="response").sum(axis=1), model.predict(X))
    assert list(np.abs(model.shap_values(X)[:, :2, :2]).mean(axis=0).argmax(axis=0)) == [0, 1]


def test_the_histogram_is_flat_only_for_the_right_scale(fitted):
    X, y, _ = drawn(fitted.loss, 5000, seed=1)
    right, shuffled = (
        [bar.get_height() for bar in plot.calibration_histogram(fitted, X, own).containers[0]]
        for own in (y, y[::-1])
    )
    assert right == pytest.approx([0.1] * 10, abs=0.03) and sum(right) == pytest.approx(1)
    assert min(shuffled[0], shuffled[-1]) > 0.14


@pytest.mark.parametrize("rounds", ["auto", 400])
def test_scales_do_not_collapse_on_the_training_rows(rounds):
    def coverage(seed, **options):
        random = np.random.default_rng(seed)
        X = random.normal(size=(2500, 8))
        y = np.sin(2 * X).sum(axis=1) + random.normal(size=2500) / 2
        model = AnyBoostRegressor(loss="normal", n_estimators=rounds, **options)
        low, high = model.fit(X[:500], y[:500]).predict_interval(X[500:]).T
        return np.mean((low <= y[500:]) & (y[500:] <= high))

    # Several draws, as a hundred held-out rows give a noisy factor.
    assert np.mean([coverage(seed) for seed in range(3)]) == pytest.approx(0.9, abs=0.05)
    assert coverage(0, scale_factor=1.0, max_depth=6) < 0.75


@pytest.mark.parametrize("name", ["normal", "lognormal", "student_t"])
def test_the_targets_unit_does_not_matter(name):
    X, y, _ = drawn(name, 300)
    small, large = (
        AnyBoostRegressor(loss=name, n_estimators=20).fit(X, y * unit) for unit in (1e-9, 1e9)
    )
    found = small.predict_distribution(X).ppf(0.9) * 1e9
    np.testing.assert_allclose(found, large.predict_distribution(X).ppf(0.9) / 1e9, rtol=1e-6)
    np.testing.assert_allclose(small.feature_importances_, large.feature_importances_, rtol=1e-4)


@each_family
@pytest.mark.parametrize("tied", [0.7, 1.0])
def test_tied_targets_leave_finite_distributions(name, tied):
    X, y, _ = drawn(name, 300)
    y = np.where(X[:, 0] <= np.quantile(X[:, 0], tied), 3.0, y)
    model = AnyBoostRegressor(loss=name, n_estimators=60, learning_rate=0.5).fit(X, y)
    assert np.isfinite(negative_log_likelihood(y, model.predict_distribution(X)))
    assert np.median(model.predict(X)[y == 3]) == pytest.approx(3, rel=0.1)


@each_family
def test_shards_give_the_same_model(name):
    X, y, _ = drawn(name, 200)
    model = AnyBoostRegressor(loss=name, n_estimators=4)
    (shard, *_) = fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=y, offset=X[:, 0])
    assert contents(shard) == contents(model.fit(X, y, offset=X[:, 0]))


@each_family
@pytest.mark.parametrize(
    ("location", "scale", "y"), [(1.0, -0.5, 4.0), (3.0, -9.0, 20.0), (0.0, 0.5, 0.0)]
)
def test_crps_equals_its_definition(name, location, scale, y):
    frozen = FAMILIES[name](location, scale if name == "negative_binomial" else max(scale, -2))
    if name == "negative_binomial":
        counts = np.arange(2000)
        expected = np.sum((frozen.cdf(counts) - (counts >= y)) ** 2)
    else:
        expected = integrate.quad(lambda x: frozen.cdf(x) ** 2, -np.inf, y)[0]
        expected += integrate.quad(lambda x: frozen.sf(x) ** 2, y, np.inf)[0]
    assert crps([y], frozen) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("factor", ["auto", 1.5])
def test_validation_scores_are_those_of_the_finished_model(factor):
    X, y, _ = drawn("lognormal", 600)
    model = AnyBoostRegressor(loss="lognormal", eval_metric=["nll", "crps"], scale_factor=factor)
    model.set_params(n_estimators=15).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    found, curves = model.predict_distribution(X[400:]), model.evals_result_["validation"]
    nll, tolerance = negative_log_likelihood(y[400:], found), 0.01 if factor == "auto" else 1e-9
    assert model.validation_scores_["model"] == pytest.approx(nll)
    assert curves["nll"][-1] == pytest.approx(nll, rel=tolerance)  # it knows no `scale_power`
    assert curves["crps"][-1] == pytest.approx(crps(y[400:], found), rel=tolerance)


@pytest.mark.parametrize("name", ["normal", "negative_binomial"])
def test_calibrate_mends_the_wrong_scale(name):
    X, y, _ = drawn(name, 6000)
    model = AnyBoostRegressor(loss=name, n_estimators=40, scale_factor=0.4).fit(X[:999], y[:999])

    def covered():
        low, high = model.predict_interval(X[3000:]).T
        return np.mean((low <= y[3000:]) & (y[3000:] <= high))

    assert covered() < 0.87
    model.calibrate(X[999:3000], y[999:3000])
    assert covered() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("options", [{"loss": "normal"}, {"quantile": [0.05, 0.95]}, {}])
@pytest.mark.parametrize(
    ("squeeze", "limits"),
    [
        (np.exp, (0, np.inf)),
        (lambda y: special.expit(3 * y), (0, 1)),
        (lambda y: y.clip(-1, 1), (-1, 1)),
    ],
)
def test_intervals_stay_within_what_the_target_can_be(options, squeeze, limits):
    X = drawn("normal", 800)[0]
    X, y = X[:, :1], squeeze(X.sum(axis=1))
    model = AnyBoostRegressor(n_estimators=10, **options).fit(X[:400], y[:400])
    bounds = model.calibrate(X[400:], y[400:]).predict_interval(X, 0.99)
    assert bounds.min() == limits[0] and bounds.max() <= limits[1]
    assert model.calibrate(X[400:], y[400:] - 3).predict_interval(X).min() < limits[0]


@pytest.mark.parametrize(
    ("options", "bad", "message"),
    [
        ({"loss": "lognormal"}, 0, r"0.0 in row 7.*positive"),
        ({"loss": "negative_binomial"}, 0.5, r"0.5 in row 7.*counts"),
        ({"eval_metric": "crps"}, 1, "needs a distribution"),
        ({"scale_factor": 2.0}, 1, "needs a distribution"),
    ],
)
def test_what_cannot_work_is_refused(options, bad, message):
    X, y = drawn("normal", 50)[0], np.where(np.arange(50) == 7, bad, 2)
    with pytest.raises(ValueError, match=message):
        AnyBoostRegressor(**options).fit(X, y)


def test_a_blend_has_its_scale_calibrated_too():
    X, y, _ = drawn("normal", 3200)
    model = AnyBoostRegressor(loss="normal", effort="best", n_estimators=25, learning_rate=0.5)
    low, high = model.fit(X[:200], y[:200]).predict_interval(X[200:]).T
    assert np.mean((low <= y[200:]) & (y[200:] <= high)) == pytest.approx(0.9, abs=0.06)
