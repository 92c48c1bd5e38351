"""Late entry and start-stop rows, the sense of a flag, and what a saved baseline holds."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize
from support.survival import ERRORS, SCALE, SLOPES, aft, patients

import anyboost
from anyboost import AnyBoostSurvival, metrics
from anyboost.data.outcomes import as_intervals
from anyboost.losses.survival import AcceleratedFailureTime, Cox, cumulative_hazard


def short(**params):
    return AnyBoostSurvival(**{"n_estimators": 10, "n_jobs": 1} | params)


def entering_late(rows, distribution="weibull", seed=0):
    """Only the rows that lasted until their entry are seen. One in four is seen from the start."""
    X, _, times = patients(rows, seed, distribution)
    random = np.random.default_rng(seed + 1)
    entry = random.uniform(0, 10, rows) * (np.arange(rows) % 4 > 0)
    ends = entry + random.exponential(20, rows)
    y = pd.DataFrame({"entry": entry, "time": np.minimum(times, ends), "event": times <= ends})
    return X[times > entry], y[times > entry].reset_index(drop=True)


def tied_rows():
    X, y = entering_late(90)
    y = y.assign(entry=np.floor(y["entry"]), time=np.ceil(y["time"]))
    return X @ SLOPES, y, np.random.default_rng(2).uniform(0.5, 2, len(y))


def slopes_of(function, at):
    steps = 1e-4 * np.eye(len(at))
    above, below = (np.array([function(at + sign * step) for step in steps]) for sign in (1, -1))
    return (above - below) / 2e-4, (above + below - 2 * function(at)) / 1e-8


def test_cox_sums_over_the_rows_that_have_entered():
    risks, y, weight = tied_rows()
    entry, time, event = (y[name].to_numpy() for name in y)

    def by_definition(risks):
        hazards, total = weight * np.exp(risks), 0.0
        for moment in np.unique(time[event]):
            tied, at_risk = event & (time == moment), (entry < moment) & (moment <= time)
            sums = hazards[at_risk].sum() - np.arange(tied.sum()) * hazards[tied].mean()
            total += weight[tied].mean() * np.log(sums).sum() - weight[tied] @ risks[tied]
        return total

    sets = Cox().prepare_targets(as_intervals(y))
    assert Cox().value(sets, risks, weight) == pytest.approx(by_definition(risks))
    expected = slopes_of(by_definition, risks)
    np.testing.assert_allclose(Cox().derivatives(sets, risks, weight), expected, atol=1e-4)


@pytest.mark.parametrize("distribution", ERRORS)
def test_aft_is_conditional_on_lasting_until_entry(distribution):
    risks, y, weight = tied_rows()
    bounds, risks = as_intervals(y), risks - 2
    bounds[::3, 1] += 2  # some events are known only to an interval
    seen = dict(zip(("lower", "upper"), bounds.T, strict=False))
    lasted = {"lower": bounds[:, 2], "upper": np.full(len(y), np.inf)}

    def by_definition(risks, scale):
        whole, given = (aft(part, risks, weight, scale, distribution) for part in (seen, lasted))
        return whole - given

    best = optimize.minimize_scalar(lambda scale: by_definition(risks, scale), bounds=(0.3, 3))
    loss = AcceleratedFailureTime(distribution)
    assert loss.scale(bounds, risks, weight) == pytest.approx(best.x, rel=1e-3)
    assert loss.value(loss.prepare_targets(bounds), risks, weight) == pytest.approx(best.fun)
    expected = slopes_of(lambda risks: by_definition(risks, best.x), risks)
    derivatives = loss.derivatives(loss.prepare_targets(bounds), risks, weight)
    np.testing.assert_allclose(derivatives, expected, atol=2e-3)


@pytest.mark.parametrize("distribution", ["auto", "weibull", "loglogistic"])
def test_curves_are_those_of_everyone_and_not_of_those_who_lasted(distribution):
    family, random = ERRORS[distribution.replace("auto", "weibull")], np.random.default_rng(0)
    X, entry = random.integers(0, 2, (3000, 1)), random.uniform(-2, 15, 3000).clip(0)
    time = np.exp(2 - X[:, 0] + SCALE * family.rvs(size=3000, random_state=random))
    y = pd.DataFrame({"start": entry, "stop": time, "event": 1})[time > entry]
    model = short(distribution=distribution, learning_rate=0.5).fit(X[time > entry], y)
    truth = family.sf((np.log([2, 5, 10]) - [[2], [1]]) / SCALE)
    np.testing.assert_allclose(model.predict_survival([[0], [1]], [2, 5, 10]), truth, atol=0.05)


def test_cutting_rows_into_start_stop_rows_changes_no_likelihood():
    X, y, _ = patients(60)
    cut, risks, ones = y["time"] / 3, np.tile(X @ SLOPES - 2, 2), np.ones(120)
    pieces = {
        "start": np.r_[0 * cut, cut],
        "stop": np.r_[cut, y["time"]],
        "event": np.r_[0 * cut, y["event"]],
    }
    for loss in Cox(), AcceleratedFailureTime("lognormal"):
        whole = loss.value(loss.prepare_targets(as_intervals(y)), risks[:60], ones[:60])
        assert loss.value(loss.prepare_targets(as_intervals(pieces)), risks, ones) == (
            pytest.approx(whole)
        )
    concordance = metrics.concordance_score
    assert concordance(pieces, risks) == pytest.approx(concordance(y, risks[:60]))


def test_concordance_compares_an_event_with_the_rows_at_risk():
    risks, y, weight = tied_rows()
    (entry, time, event), risks = (y[name].to_numpy() for name in y), risks.round(1)
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = np.outer(weight * event, weight) * outlasts * (entry < time[:, None])
    expected = np.average((1 + np.sign(risks[:, None] - risks)) / 2, weights=pairs)
    assert metrics.concordance_score(y, risks, sample_weight=weight) == pytest.approx(expected)


def test_the_brier_score_makes_up_for_rows_that_were_never_seen():
    random = np.random.default_rng(0)
    time, entry = random.exponential(10, 20_000), random.uniform(-5, 20, 20_000).clip(0)
    y = pd.DataFrame({"entry": entry, "time": time, "event": True})[time > entry]
    score = metrics.integrated_brier_score(y, np.full((len(y), 1), 0.8), [10])
    assert score == pytest.approx(np.mean(((time > 10) - 0.8) ** 2), abs=0.01)


def test_validation_rows_and_folds_honour_their_entries():
    X, y = entering_late(300)
    model = short(loss="aft", eval_metric=["concordance", metrics.concordance_score])
    curves = model.fit(X, y[["time", "event"]], X_val=X, y_val=y).evals_result_["validation"]
    assert curves["concordance"] == curves["concordance_score"]
    assert curves["concordance"][-1] == model.score(X, y) != model.score(X, y[["time", "event"]])
    result = anyboost.cross_validate(short(), X, y, cv=2, metrics="concordance")
    held = result.folds == 0
    assert result.fold_scores["concordance"][0].as_py() == result.models[0].score(X[held], y[held])


@pytest.mark.parametrize("name", ["censored", "is_censored", "Alive", "rightCensored", "CNSR"])
@pytest.mark.parametrize("kind", [bool, int])
def test_a_flag_of_no_event_is_read_so(name, kind):
    y = patients(20)[1]
    flagged = pl.DataFrame({name: (~y["event"]).astype(kind), "days": y["time"]})
    np.testing.assert_array_equal(as_intervals(flagged), as_intervals(y))


@pytest.mark.parametrize(
    "name", ["cens", "censor", "event_free", "not_dead", "left_censored", "withdrawn"]
)
def test_a_flag_of_either_sense_is_named(name):
    y = patients(20)[1]
    with pytest.raises(ValueError, match=f"'{name}' may mark"):
        as_intervals({"time": y["time"], name: y["event"]})
    with pytest.warns(UserWarning, match=f"'{name}' .* as in scikit-survival"):
        bounds = as_intervals(np.rec.fromarrays([y["event"], y["time"]], names=[name, "time"]))
    np.testing.assert_array_equal(bounds, as_intervals(y))


def test_further_columns_and_impossible_entries_are_named():
    with pytest.warns(UserWarning, match="further columns 'joined'"):
        as_intervals({"time": [2, 3], "event": [1, 0], "joined": [1, 1]})
    with pytest.raises(ValueError, match=r"start has 2.0 in row 1: a row must enter before"):
        as_intervals({"start": [2, 2], "stop": [2, 2], "event": [0, 1]})


@pytest.mark.parametrize("digits", [1, 9])
def test_a_baseline_holds_no_time_or_step_of_one_row(digits):
    X, y, _ = patients()
    y["time"] = y["time"].round(digits)
    model = short().fit(X, y)
    baseline, (times, counts) = model.model_.baseline, np.unique(y["time"], return_counts=True)
    assert not np.isin(baseline.times, times[counts == 1]).any()
    assert baseline.horizon != times[-1]
    events, exact = cumulative_hazard(as_intervals(y), model.predict(X), np.ones(len(X)))
    ends = events[np.abs(exact - baseline.log_hazards[:, None]).argmin(axis=1)]
    assert np.diff(np.searchsorted(np.sort(y["time"][y["event"]]), ends, "right")).min() >= 2
    unpooled, at = baseline._replace(times=events, log_hazards=exact), np.linspace(0, 30, 200)
    errors = model.predict_survival(X, at) - unpooled.curves(model.predict(X), at)
    assert np.abs(errors).mean() < 0.005


def test_names_are_matched_by_their_words_and_a_stop_is_the_time():
    assert as_intervals({"days": [3, 4], "license_revoked": np.array([True, False])})[0, 1] == 3
    with pytest.warns(UserWarning, match="further columns 'time'"):
        bounds = as_intervals({"start": [1], "stop": [5], "time": [4], "event": [1]})
    assert bounds.tolist() == [[5, 5, 1]]
    with pytest.raises(ValueError, match="'duration' may count from 'start'"):
        as_intervals({"start": [1], "duration": [4], "event": [1]})


def test_an_entry_left_among_the_features_is_pointed_out():
    y = {"time": np.arange(1, 51), "event": np.ones(50)}
    with pytest.warns(UserWarning, match="'entry' is read as a feature"):
        AnyBoostSurvival(n_estimators=1).fit({"entry": np.arange(50)}, y)
