"""Columns derived from dates, and what the defaults make of time."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AdaBoostClassifier, AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.metrics import Metric

QUICK = {"learning_rate": 0.3}
CYCLES = ["time_of_day", "weekday", "day_of_month", "time_of_year", "season"]


def series(effect, rows=1500, step="3h"):
    """A daily and a weekly pattern, a column that matters, and `effect(time from 0 to 1)`."""
    rng = np.random.default_rng(1)
    when = pd.date_range("2023-02-01", periods=rows, freq=step)
    X = pd.DataFrame({"when": when, "size": rng.normal(size=rows)})
    y = (
        2 * np.sin(when.hour / 4)
        + 2 * (when.day_of_week > 4)
        + X["size"]
        + rng.normal(size=rows) / 4
    )
    return X, y.to_numpy() + effect(np.linspace(0, 1, rows))


def passing_noise(time):
    return lfilter([0.5], [1, -0.9], np.random.default_rng(2).normal(size=len(time)))


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def derived(model, X):
    fitted = model.model_
    return fitted.ensemble.derive(fitted.encode(X), fitted.threads()).matrix


@pytest.fixture(scope="module")
def local():
    """A default model with local rounds, its training rows, and rows within and beyond them."""
    X, y = series(passing_noise)
    training = (X.index < 1200) & (X.index % 5 > 0)
    X = X.assign(when=X["when"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"))
    X.loc[1450, "when"] = pd.NaT
    model = AnyBoostRegressor(**QUICK).fit(X[training], y[training])
    assert model.n_estimators_ > model.chosen_params_["local_after"] + 10
    return model, X, y, training


@pytest.mark.parametrize("unit", ["s", "ns"])
@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe", "+05:30"])
def test_the_calendar_is_that_of_pandas_in_local_time(zone, unit, rng):
    ticks = rng.integers(0 if zone else -3e9, 2e9, 3000) * 10**9 + rng.integers(0, 10**9, 3000)
    when = pd.Series(pd.to_datetime(ticks, utc=bool(zone))).dt.as_unit(unit)
    when = when.dt.tz_convert(zone) if zone else when
    X = when.to_frame("when")
    model = AnyBoostRegressor(n_estimators=1, date_features={"when": CYCLES}).fit(X, ticks / 1e18)
    hours, weekday, day, of_year, season = derived(model, X).T
    own = when.dt
    np.testing.assert_allclose(hours, own.hour + own.minute / 60 + own.second / 3600)
    np.testing.assert_array_equal([weekday, day], [own.day_of_week + 1, own.day])
    np.testing.assert_array_equal(of_year, own.day_of_year + (~own.is_leap_year & (own.month > 2)))
    from_january = (own.day_of_year - 20) % 365
    np.testing.assert_allclose(season, np.minimum(from_january, 365 - from_january), atol=2)


@pytest.mark.parametrize(
    ("step", "rows", "parts"),
    [
        ("min", 600, []),
        ("h", 200, CYCLES[:1]),
        ("D", 360, CYCLES[1:3]),
        ("D", 800, CYCLES[1:4]),
        ("W", 200, CYCLES[2:4]),
        ("MS", 60, CYCLES[3:4]),
    ],
)
def test_only_cycles_that_came_round_are_derived(step, rows, parts):
    model = AnyBoostRegressor(n_estimators=1, growth="leafwise", date_features=["when"])
    fitted = model.fit(*series(np.zeros_like, rows, step)).model_
    calendar = fitted.ensemble.derivation.features[0].parts if parts else ()
    assert [part.name for part in calendar] == parts
    assert fitted.ensemble.derivation.is_identity == (not parts)


def test_later_rows_do_not_inherit_the_last_noise_and_rows_between_gain_from_it(local):
    model, X, y, training = local
    later, between = (X.index >= 1200) & X["when"].notna(), (X.index < 1200) & ~training
    noise = passing_noise(y)
    assert rmse(model, X[later], y[later]) < 1.25 * np.sqrt(np.mean(noise[later] ** 2))
    assert rmse(model, X[between], y[between]) < 0.8 * noise.std()
    general = list(model.staged_predict(X[1200:]))[model.chosen_params_["local_after"] - 1]
    np.testing.assert_array_equal(model.predict(X[1200:]), general)
    # The score that is reported is that of later rows, not the better one of rows between.
    assert model.validation_scores_["model"] > 0.8 * noise.std()
    assert model.validation_scores_["rows"] == "latest"


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("rounds", ["auto", 60])
@pytest.mark.parametrize("effect", [lambda time: 5.0 * (time > 0.7), lambda time: 5 * time])
def test_a_level_that_has_moved_is_kept(effect, rounds, shuffled, rng):
    X, y = series(effect)
    rows = rng.permutation(1200) if shuffled else np.arange(1200)
    model = AnyBoostRegressor(n_estimators=rounds, **QUICK).fit(X.iloc[rows], y[rows])
    assert rmse(model, X[1200:], y[1200:]) < 1


def test_autumn_is_foreseen_from_spring():
    X, y = series(lambda time: -6 * np.cos(2 * np.pi * (time + 0.03)), 1460, "6h")
    model = AnyBoostRegressor(**QUICK).fit(X[:1100], y[:1100])
    assert rmse(model, X[1100:], y[1100:]) < 0.5 * np.sqrt(np.mean((y[1100:] - y[1000]) ** 2))


def test_a_long_gap_and_a_far_date_are_outside_the_training_range():
    X, y = series(passing_noise)
    X.loc[0, "when"] = pd.Timestamp("1900-01-01")
    training = (X.index < 500) | (X.index > 800)
    model = AnyBoostRegressor(n_estimators=9, local_after=4, date_features={"when": []})
    outside = derived(model.fit(X[training], y[training]), X)[:, -1]
    assert outside[~training].all() and outside[0]
    inner = np.abs(X.index.to_numpy()[:, None] - [0, 500, 800, 1500]).min(axis=1) > 6
    assert not outside[training & inner].any()


def test_gaps_between_dates_and_dates_that_describe_a_row(rng):
    ordered = pd.Timestamp("2024") + pd.to_timedelta(rng.uniform(0, 300, 1500), "D")
    wait, age = rng.uniform(0, 9, 1500), rng.uniform(20, 70, 1500)
    X = pd.DataFrame(
        {
            "born": ordered - pd.to_timedelta(age * 365, "D"),
            "ordered": ordered,
            "shipped": ordered + pd.to_timedelta(wait, "D"),
        }
    )
    y, later = wait + age / 10 + (ordered > "2024-04"), ordered > "2024-09"
    model = AnyBoostRegressor(**QUICK).fit(X[~later], y[~later])
    plan = model.chosen_params_["date_features"]
    assert [name for name in plan if "value" in plan[name]] == ["born"]
    assert model.score(X[later], y[later]) > 0.99


@pytest.mark.parametrize(("years", "effect"), [(3, 0), (50, 2)])
def test_an_idle_date_and_a_birth_are_no_time_axis(years, effect, rng):
    age, size = rng.random(2000), rng.normal(size=2000)
    when = pd.Timestamp("2020") - pd.to_timedelta(age * years * 365, "D")
    X, y = pd.DataFrame({"when": when, "size": size}), size + effect * age + rng.normal(size=2000)
    model, plain = (AnyBoostRegressor(date_features=d, **QUICK).fit(X, y) for d in ("auto", False))
    assert "value" in model.chosen_params_["date_features"]["when"]
    assert model.validation_scores_["model"] < 1.02 * plain.validation_scores_["model"]


@pytest.mark.parametrize("spelt", ["%m/%d/%Y %H:%M", "%d/%m/%Y %I:%M %p", "%d %b %Y %H:%M:%S"])
def test_dates_as_text_in_one_clear_format_are_dates(spelt):
    X, y = series(np.zeros_like, 400)
    text = X.assign(when=X["when"].dt.strftime(spelt))
    found, expected = (AnyBoostRegressor(n_estimators=9).fit(rows, y) for rows in (text, X))
    for rows in text, X:
        np.testing.assert_array_equal(found.predict(rows), expected.predict(X))
    with pytest.warns(UserWarning, match="looks like dates"):  # the day or the month first?
        AnyBoostRegressor(n_estimators=1).fit(
            X.assign(when=[f"03/02/{1600 + n}" for n in range(400)]), y
        )


def test_chosen_parameters_give_the_same_model(local):
    model, X, y, training = local
    again = AnyBoostRegressor(**QUICK | model.chosen_params_).fit(X[training], y[training])
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


def test_every_way_to_predict_agrees(local, tmp_path):
    model, X, *_ = local
    expected = model.predict(X)
    model.save(tmp_path / "model.abm")
    for same in anyboost.Model.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(same.predict(X), expected)
    in_utc = X.assign(when=X["when"].dt.tz_convert("UTC"))
    np.testing.assert_array_equal(model.predict(in_utc), expected)
    rows = [model.predict_row(row) for row in X[::10].to_dict("records")]
    np.testing.assert_array_equal(rows, expected[::10])
    values = model.shap_values(X[::10])
    assert values.shape[1] == 3 and len(model.feature_importances_) == 2
    np.testing.assert_allclose(values.sum(axis=1), expected[::10], atol=1e-9)
    assert model.tree_text(-1).startswith("if outside_training(when) is False")


@pytest.mark.parametrize("parts", [None, [*CYCLES, "trend", "value", "since start"]])
def test_onnx_computes_the_same_columns(local, parts):
    runtime = pytest.importorskip("onnxruntime")
    model, X, y, _ = local
    if parts:
        X = X.assign(start=X["when"].to_numpy()[::-1])
        model = AnyBoostRegressor(n_estimators=60, date_features={"when": parts, "start": []})
        model.fit(X, y)
    dates = X.select_dtypes("datetimetz")
    seconds = (dates - pd.Timestamp(0, tz="UTC")).apply(lambda gaps: gaps.dt.total_seconds())
    inputs = {name: own.to_numpy()[:, None] for name, own in X.assign(**seconds).items()}
    found = runtime.InferenceSession(model.to_onnx().SerializeToString()).run(None, inputs)[0]
    np.testing.assert_allclose(found, model.predict(X), atol=1e-9)


def test_a_warm_start_learns_from_later_rows(local):
    model, X, y, _ = local
    model = pickle.loads(pickle.dumps(model))
    before = rmse(model, X[1200:], y[1200:] + 3)
    model.set_params(warm_start=True, n_estimators=model.n_estimators_ + 20)
    assert rmse(model.fit(X[1200:], y[1200:] + 3), X[1200:], y[1200:] + 3) < before / 2


@pytest.mark.parametrize("first", [100, 1200])
def test_validation_rows_are_scored_as_the_model_predicts_them(first):
    X, y = series(passing_noise)
    held = (X.index >= first) & ((X.index % 5 == 0) | (X.index >= 1400))
    training = ~held & (X.index < 1400)
    model = AnyBoostRegressor(**QUICK).fit(X[training], y[training], X_val=X[held], y_val=y[held])
    assert model.validation_scores_["model"] == pytest.approx(rmse(model, X[held], y[held]))


def test_shards_make_the_same_model():
    X, y = series(passing_noise, 600)
    model = AnyBoostRegressor(learning_rate=0.6, max_depth=2)
    found = fit_on_shards(model, lambda rows: np.arange(rows) // 250, X=X, y=y)
    assert all(contents(one) == contents(model.fit(X, y)) for one in found[:1])


@pytest.mark.parametrize(
    "model",
    [
        AnyBoostClassifier(**QUICK),
        AdaBoostClassifier(n_estimators=20, max_depth=3),
        AnyBoostClassifier(learner="spline", date_features=["when"]),
    ],
)
def test_classifiers_read_the_calendar(model):
    X = series(np.zeros_like)[0]
    y = np.minimum(X["when"].dt.day_of_week // 3, 2)
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.98


@pytest.mark.parametrize("estimator", [anyboost.ArcX4Classifier, anyboost.DoomIIClassifier])
def test_deriving_columns_leaves_a_classic_method_as_it_is(estimator):
    X, y = series(np.zeros_like, 300)
    by_hand, options = X[["size"]].assign(hour=X["when"].dt.hour), {"n_estimators": 30}
    model = estimator(date_features={"when": ["time_of_day"]}, **options).fit(X, y > 1)
    expected = estimator(**options).fit(by_hand, y > 1).decision_function(by_hand)
    np.testing.assert_array_equal(model.decision_function(X), expected)


def test_a_ranker_reads_the_calendar():
    X = series(np.zeros_like)[0]
    y, qid = X["when"].dt.hour // 12, X.index // 10
    model = AnyBoostRanker(n_estimators=10).fit(X[:1000], y[:1000], qid=qid[:1000])
    assert model.score(X[1000:], y[1000:], qid=qid[1000:]) == 1


def test_constraints_hold_on_the_date_itself(rng):
    X, y = series(passing_noise, 600)
    rising = AnyBoostRegressor(monotone_constraints={"when": 1}, **QUICK).fit(X, y)
    assert (np.diff(rising.predict(X.assign(size=0.0))) >= 0).all()
    apart = AnyBoostRegressor(interaction_constraints=[["when"]], **QUICK).fit(X, y)
    X = series(np.zeros_like)[0]
    assert np.ptp(apart.predict(X.assign(size=1.0)) - apart.predict(X.assign(size=0.0))) < 1e-9


def test_time_ordered_takes_a_column(rng):
    X, y = series(lambda time: 3 * time, 500)
    X, rows = X.assign(when=X.index), rng.permutation(500)
    options = {"growth": "leafwise", **QUICK}
    in_order = AnyBoostRegressor(time_ordered=True, **options).fit(X, y)
    by_name = AnyBoostRegressor(time_ordered="when", **options).fit(X.iloc[rows], y[rows])
    assert by_name.validation_scores_["baseline"] == in_order.validation_scores_["baseline"]


@pytest.mark.parametrize("time_ordered", [False, True])
def test_quantiles_keep_the_newest_rows(time_ordered):
    X, y = series(lambda time: 6.0 * (time > 0.7))
    model = AnyBoostRegressor(quantile=[0.1, 0.5, 0.9], time_ordered=time_ordered, **QUICK)
    medians = model.fit(X[:1200], y[:1200]).predict(X[1200:])[:, 1]
    assert np.abs(medians - y[1200:]).mean() < 1.5


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"date_features": ["size"]}, "'size', which is read as a number"),
        ({"date_features": {"when": ["hour"]}}, "part 'hour'.*time_of_day"),
        ({"date_features": ["when"], "monotone_constraints": {"when": 1}}, "monotone"),
        ({"time_ordered": "day"}, "time_ordered names the column 'day'"),
        ({"local_after": 3, "learner": "linear"}, "local_after needs trees"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        AnyBoostRegressor(**params).fit(*series(np.zeros_like, 100))


@pytest.mark.parametrize("params", [{"growth": "leafwise"}, {"date_features": False}])
def test_nothing_is_derived_on_request(params):
    model = AnyBoostRegressor(n_estimators=2, **params).fit(*series(np.zeros_like, 100))
    assert model.model_.ensemble.derivation.is_identity


def test_callbacks_always_find_the_validation_score():
    X, y = series(passing_noise, 400)
    scores = []
    model = AnyBoostRegressor(n_estimators=5, callbacks=[lambda now: scores.append(now.scores)])
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert all("rmse" in one["validation"] for one in scores)


def test_a_class_that_ended_is_no_concern_where_the_rounds_are_given():
    X = series(np.zeros_like, 300)[0]
    y = np.where(X.index < 50, 2, X["size"] > 0)
    with warnings.catch_warnings(action="error"):
        model = AnyBoostClassifier(n_estimators=10, **QUICK).fit(X, y)
    assert "value" not in model.chosen_params_["date_features"]["when"]


def test_time_ordered_does_not_make_a_birth_the_time_axis(rng):
    age = rng.random(1000)
    X = pd.DataFrame({"born": pd.Timestamp("2020") - pd.to_timedelta(age * 20_000, "D")})
    model = AnyBoostRegressor(time_ordered=True, **QUICK).fit(X, age + rng.normal(size=1000))
    assert "value" in model.chosen_params_["date_features"]["born"]


def test_one_part_needs_no_list():
    model = AnyBoostRegressor(n_estimators=1, date_features={"when": "weekday"})
    X, y = series(np.zeros_like, 100)
    np.testing.assert_array_equal(derived(model.fit(X, y), X)[:, 1], X["when"].dt.day_of_week + 1)


@pytest.mark.parametrize("params", [{}, {"n_estimators": 5, "eval_metric": "auc"}])
def test_latest_rows_of_one_class_do_not_stop_a_fit(params):
    X = series(np.zeros_like, 300)[0]
    y = (X["size"] > 0) & (X.index < 150)
    with warnings.catch_warnings(action="error"):
        model = AnyBoostClassifier(**QUICK | params).fit(X, y)
    assert model.score(X, y) > 0.95


def test_a_metric_may_be_made_for_the_validation_rows(rng):
    X, y = series(passing_noise, 400)
    weights = rng.random(100)
    metric = Metric(lambda y, found: weights @ (y - found) ** 2, higher_is_better=False)
    model = AnyBoostRegressor(n_estimators=5, eval_metric=metric)
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    expected = weights @ (y[300:] - model.predict(X[300:])) ** 2
    assert model.validation_scores_["model"] == pytest.approx(expected)


@pytest.mark.parametrize("season", [0, 1])
def test_a_trend_is_not_taken_for_a_season(season, rng):
    weeks = pd.date_range("2022", periods=62, freq="W").repeat(15)
    X = pd.DataFrame({"week": weeks, "store": list("abcdefghijklmno") * 62})
    y = X.index / 130 + X.index % 15 / 3 + season * (weeks.month == 2) * 3 + rng.normal(size=930)
    parts = AnyBoostRegressor(n_estimators=2).fit(X, y).chosen_params_["date_features"]["week"]
    assert ("time_of_year" in parts) == bool(season)


def test_a_date_that_moves_with_the_axis_does_not_stand_in_for_the_trend():
    rng, ordered = np.random.default_rng(0), pd.date_range("2020", periods=800)
    shipped = ordered + pd.to_timedelta(rng.integers(0, 9, 800), "D")
    X, y = pd.DataFrame({"ordered": ordered, "shipped": shipped}), np.arange(800) / 10
    model = AnyBoostRegressor().fit(X[:600], y[:600] + rng.normal(size=600))
    assert model.predict(X[700:]).mean() == pytest.approx(y[600], abs=3)
