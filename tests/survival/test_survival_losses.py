"""The survival losses and metrics against their definitions, and against SciPy's fits."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats
from support.survival import ERRORS, aft, efron, patients, visited

from anyboost import AnyBoostSurvival, metrics
from anyboost.data.outcomes import as_intervals
from anyboost.losses.survival import LIFETIMES, AcceleratedFailureTime, Cox

X, EXACT, TIMES = patients(60)
TIED, VISITED = EXACT | {"time": np.ceil(EXACT["time"] / 2)}, visited(TIMES)
WEIGHT, RISKS = np.random.default_rng(1).uniform(0.2, 3, 60), 0.5 * X[:, 0] - 2
LINEAR = {"learner": "linear", "n_estimators": 150, "learning_rate": 1.0}


def differences(function, step=1e-3):
    """The first and second derivative by each risk."""
    up, down = ([function(RISKS + move) for move in s * np.eye(60)] for s in (step, -step))
    return np.subtract(up, down) / (2 * step), (np.add(up, down) - 2 * function(RISKS)) / step**2


@pytest.mark.parametrize("y", [EXACT, TIED])
def test_cox_has_the_value_and_derivatives_of_efrons_likelihood(y):
    loss = Cox()
    given = loss.prepare_targets(as_intervals(y)), RISKS, WEIGHT
    assert loss.value(*given) == pytest.approx(efron(y, RISKS, WEIGHT), rel=1e-12)
    expected = differences(lambda risks: efron(y, risks, WEIGHT))
    np.testing.assert_allclose(loss.derivatives(*given), expected, atol=1e-5)


@pytest.mark.parametrize("distribution", ERRORS)
def test_aft_has_the_value_and_derivatives_of_its_likelihood_at_the_best_scale(distribution):
    loss, bounds = AcceleratedFailureTime(distribution), as_intervals(VISITED)
    best = optimize.minimize_scalar(
        lambda scale: aft(VISITED, RISKS, WEIGHT, scale, distribution), bounds=(0.5, 3)
    )
    scale, given = loss.scale(bounds, RISKS, WEIGHT), (loss.prepare_targets(bounds), RISKS, WEIGHT)
    assert (scale, loss.value(*given)) == pytest.approx((best.x, best.fun), rel=1e-4)
    expected = differences(lambda risks: aft(VISITED, risks, WEIGHT, scale, distribution))
    np.testing.assert_allclose(loss.derivatives(*given), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("distribution", ERRORS)
def test_lifetimes_are_accurate_far_into_both_tails(distribution):
    z = np.linspace(-30, 30, 601)
    found = LIFETIMES[distribution].log_survival(z)
    np.testing.assert_allclose(found, ERRORS[distribution].logsf(z), rtol=1e-10)


@pytest.mark.parametrize("loss", [Cox(), *map(AcceleratedFailureTime, ERRORS)])
def test_wild_scores_leave_the_losses_finite(loss):
    y = loss.prepare_targets(as_intervals(TIED if isinstance(loss, Cox) else VISITED))
    for risks in 1e4 * RISKS, np.where(np.arange(60) % 20 == 1, 1e3 * X[:, 1], RISKS):
        assert np.isfinite(
            [loss.value(y, risks, WEIGHT), *np.ravel(loss.derivatives(y, risks, WEIGHT))]
        ).all()


def test_linear_cox_reaches_the_maximum_partial_likelihood():
    best = optimize.minimize(lambda slopes: efron(TIED, X @ slopes, WEIGHT), np.zeros(3))
    model = AnyBoostSurvival(**LINEAR).fit(X, TIED, WEIGHT)
    np.testing.assert_allclose(model.coef_, best.x, atol=1e-3)


@pytest.mark.parametrize("distribution", ERRORS)
def test_linear_aft_reaches_the_maximum_likelihood(distribution):
    best = optimize.minimize(
        lambda p: aft(VISITED, X @ p[:3] + p[3], WEIGHT, np.exp(p[4]), distribution),
        [0.8, -0.5, 0, -2, -0.4],
    ).x
    model = AnyBoostSurvival(distribution=distribution, **LINEAR | {"n_estimators": 30})
    found = model.fit(X, VISITED, WEIGHT).predict_survival(X, [1, 8])
    errors = ERRORS[distribution](-(X @ best[:3] + best[3])[:, None], np.exp(best[4]))
    np.testing.assert_allclose(found, errors.sf(np.log([1, 8])), atol=1e-3)


def test_a_cox_model_of_nothing_has_the_nelson_aalen_curve_with_ties_taken_in_turn():
    twice = {name: np.tile(TIED[name], 2) for name in TIED}  # as a lone event would be pooled
    model = AnyBoostSurvival(n_estimators=1).fit(np.zeros((120, 1)), twice)
    time, event, hazard = twice["time"], twice["event"], {0.0: 0.0}
    for moment in np.unique(time):
        at_risk = (time >= moment).sum() - np.arange((event & (time == moment)).sum())
        hazard[moment] = max(hazard.values()) + (1 / at_risk).sum()
    expected = np.exp(-np.array([*hazard.values()]))
    for later in 0, 0.5:
        found = model.predict_survival(np.zeros((1, 1)), np.array([*hazard]) + later)
        np.testing.assert_allclose(found[0], expected)


@pytest.mark.parametrize("y", [EXACT, TIED, VISITED])
@pytest.mark.parametrize("risks", [RISKS, RISKS.round(), 0 * RISKS])
def test_concordance_counts_every_comparable_pair(y, risks):
    (lower, upper), right, total = as_intervals(y).T, 0, 0
    for i, j in itertools.permutations(range(60), 2):
        if upper[i] < lower[j] or upper[i] == lower[j] < upper[j]:
            total += WEIGHT[i] * WEIGHT[j]
            right += WEIGHT[i] * WEIGHT[j] * (1 + np.sign(risks[i] - risks[j])) / 2
    assert metrics.concordance_score(y, risks, sample_weight=WEIGHT) == pytest.approx(right / total)


def test_the_brier_score_follows_grafs_formula():
    time, event, times = EXACT["time"], EXACT["event"], np.array([1.0, 2.5, 7.0])
    curves = np.exp(-np.exp(RISKS)[:, None] * times)
    uncensored = stats.ecdf(stats.CensoredData.right_censored(time, event)).sf.evaluate
    ended = curves**2 * (event & (time <= times[:, None])).T / uncensored(time)[:, None].clip(1e-9)
    scores = (ended + (1 - curves) ** 2 * (time[:, None] > times) / uncensored(times)).mean(axis=0)
    expected = np.trapezoid(scores, times) / 6
    assert metrics.integrated_brier_score(EXACT, curves, times) == pytest.approx(expected)
    assert metrics.integrated_brier_score(EXACT, curves[:, :1], 1) == pytest.approx(scores[0])


def test_the_brier_score_of_one_half_is_a_quarter_and_weights_are_copies():
    times, copies = [1, 2, 4], np.arange(60) % 3
    half = metrics.integrated_brier_score(TIED, np.full((60, 3), 0.5), times)
    assert half == pytest.approx(0.25)
    curves, repeated = np.exp(-np.exp(RISKS)[:, None] * times), np.arange(60).repeat(copies)
    y = {name: own[repeated] for name, own in TIED.items()}
    weighted = metrics.integrated_brier_score(TIED, curves, times, sample_weight=copies)
    assert weighted == pytest.approx(metrics.integrated_brier_score(y, curves[repeated], times))


@pytest.mark.parametrize(
    ("y", "curves", "times", "message"),
    [
        (VISITED, np.zeros((60, 2)), [1, 2], "row 1 .* cannot take left or interval"),
        (EXACT, np.zeros((60, 2)), [2, 1], "must ascend"),
        (EXACT, np.zeros((60, 2)), [1, 1e6], "follows no row beyond"),
        (EXACT, np.zeros((60, 3)), [1, 2], "a column for each of 2 times"),
        (EXACT, np.full((60, 2), 7), [1, 2], "no probability"),
        (EXACT, np.zeros((50, 2)), [1, 2], "y has 60 rows"),
    ],
)
def test_the_brier_score_names_bad_input(y, curves, times, message):
    with pytest.raises(ValueError, match=message):
        metrics.integrated_brier_score(y, curves, times)
