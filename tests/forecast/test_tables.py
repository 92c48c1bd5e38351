"""A long table is taken as it comes, and its faults are named."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support.panels import quick, relative_error, shops

from anyboost import AnyBoostForecaster, AnyBoostRegressor

FORMS = {
    "shuffled": lambda table, path: table.sample(frac=1, random_state=0),
    "polars": lambda table, path: pl.from_pandas(table),
    "lazy": lambda table, path: pl.from_pandas(table).lazy(),
    "arrow": lambda table, path: pa.Table.from_pandas(table, preserve_index=False),
    "parquet": lambda table, path: table.to_parquet(path, index=False) or path,
    "dict": lambda table, path: table.to_dict("list"),
    "text dates": lambda table, path: table.assign(day=table["day"].dt.strftime("%d/%m/%Y")),
    "periods": lambda table, path: table.assign(day=table["day"].dt.to_period("D")),
    "categorical": lambda table, path: table.astype(
        {"shop": pd.CategoricalDtype(["gone", *table["shop"].unique()[::-1]])}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_forecasts(form, tables, fitted, tmp_path):
    past, future = tables
    forecaster = quick(n_jobs=3).fit(FORMS[form](past, tmp_path / "past.parquet"), "units")
    np.testing.assert_array_equal(forecaster.predict(future), fitted.predict(future))


def test_a_row_does_not_depend_on_the_others(tables, fitted):
    some = tables[1].reset_index(drop=True).sample(20, random_state=0, replace=True)
    np.testing.assert_array_equal(fitted.predict(some), fitted.predict(tables[1])[some.index])
    assert fitted.forecast(some).index.equals(some.index)


def test_forecasts_follow_the_unit_of_the_target(tables, fitted):
    past, future = tables
    scaled = quick().fit(past.assign(units=past["units"] * 2.0**-40), "units")
    np.testing.assert_allclose(scaled.predict(future) * 2.0**40, fitted.predict(future), rtol=0.01)


def test_each_series_goes_on_from_its_own_last_row(rng):
    lengths = {(1, "a"): 60, (10, "a"): 45, (2, "b"): 3, (2, "a"): 1}
    rows = [(*key, day, 10 + rng.normal()) for key, days in lengths.items() for day in range(days)]
    table = pl.DataFrame(rows, ["store", "item", "day", "y"], orient="row")
    with pytest.warns(UserWarning, match="3 series, such as store=2, item='a', ended before"):
        found = quick(series=["store", "item"], horizon=2).fit(table, "y").forecast()
    assert found.columns == ["store", "item", "day", "prediction", "lower", "upper"]
    expected = [(*key, lengths[key] + step) for key in sorted(lengths) for step in (0, 1)]
    assert found[:, :3].rows() == expected
    assert relative_error(found["prediction"], 10) < 0.15


def test_absent_periods_and_missing_targets_are_both_unknown(tables, rng):
    past, future = tables
    past, is_gap = past.drop(columns="promo"), rng.random(len(past)) < 0.2
    is_gap &= past["day"].between("2024-01-02", "2024-07-09").to_numpy()
    absent = quick().fit(past[~is_gap], "units").predict(future)
    missing = quick().fit(past.assign(units=past["units"].mask(is_gap)), "units").predict(future)
    np.testing.assert_array_equal(absent, missing)
    assert relative_error(absent, future["units"]) < 0.15


@pytest.mark.filterwarnings("ignore:the series shop=.s3. has had no value for long")
def test_a_series_that_lacks_its_last_values_keeps_its_season(tables):
    past, future = tables
    is_late = (past["shop"] == "s3") & (past["day"] > "2024-06-30")
    for history in past[~is_late], past.assign(units=past["units"].mask(is_late)):
        own = future[future["shop"] == "s3"]
        assert relative_error(quick().fit(history, "units").predict(own), own["units"]) < 0.1


@pytest.mark.parametrize("gap", [slice(0, 280), slice(40, 300), slice(340, 393), slice(395, 400)])
def test_a_long_run_of_missing_values_leaves_the_rest_to_learn_from(gap, rng):
    values = rng.normal(20, 1, 400)
    values[gap] = np.nan
    found = quick(series=None).fit({"day": range(400), "y": values}, "y").forecast()
    assert found["day"][0].as_py() == np.flatnonzero(values == values)[-1] + 1
    assert relative_error(found["prediction"], 20) < 0.05


@pytest.mark.parametrize(
    ("last_day", "message"), [("2023-12-31", "has no history"), ("2024-05-31", "has had no value")]
)
def test_a_series_without_recent_values_is_named_without_a_future_too(last_day, message, tables):
    past = tables[0].drop(columns="promo")
    is_unknown = (past["shop"] == "s3") & (past["day"] > last_day)
    forecaster = quick().fit(past.assign(units=past["units"].mask(is_unknown)), "units")
    with pytest.warns(UserWarning, match=f"the series shop='s3' {message}"):
        forecaster.forecast()


def test_no_column_of_an_explanation_is_lost_to_a_name(tables, fitted):
    names = {"promo": "level", "region": "level_"}
    past, future = (one.rename(columns=names) for one in tables)
    expected = fitted.explain(tables[1]).rename(columns=names | {"level": "level__"})
    pd.testing.assert_frame_equal(quick().fit(past, "units").explain(future), expected)


def test_a_fixed_covariate_may_have_a_few_gaps_but_a_flag_may_not(tables):
    past = tables[0].assign(promo=np.where(tables[0]["promo"], 1, np.nan), currency="EUR")
    forecaster = quick().fit(changed(past, 192, region=None), "units")
    assert forecaster.covariates_ == {"promo": "known", "region": "fixed", "currency": "unused"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"promo": None}, "'promo' is missing"),
        ({"promo": "Yes"}, "'promo' has a new value"),
        ({"region": "large"}, "'region' differs from the series' own value"),
    ],
)
def test_a_coming_value_unlike_those_of_training_is_pointed_out(cells, message, tables):
    past, future = (one.assign(promo=np.where(one["promo"], "yes", "no")) for one in tables)
    with pytest.warns(UserWarning, match=rf"{message} in row 3 of the future \(1 in all"):
        quick().fit(past, "units").predict(changed(future, 3, **cells))


@pytest.mark.parametrize("parameter", [{"horizon": 9}, {"loss": "squared_error"}])
def test_a_parameter_that_needs_a_new_fit_says_so(parameter, tables, fitted):
    with pytest.raises(ValueError, match="call fit again"):
        copy.copy(fitted).set_params(**parameter).predict(tables[1])


def changed(table, row, **cells):
    table = table.reset_index(drop=True).astype(dict.fromkeys(cells.keys() - {"day"}, object))
    for name, value in cells.items():
        table.loc[row, name] = value
    return table


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            {"day": pd.Timestamp("2024-01-02")},
            "row 200: the time 2024-01-02 of the series shop='s1' is repeated",
        ),
        (
            {"day": pd.Timestamp("2024-01-08 13:00")},
            "row 200: the time 2024-01-08 13:00:00 of the series shop='s1' is irregular",
        ),
        ({"shop": None}, "column 'shop', row 200: the series is missing"),
        ({"units": np.inf}, "column 'units' has inf in row 200"),
        ({"units": "lots"}, "'units'.* row 200 holds 'lots'"),
    ],
)
def test_a_bad_row_is_named(cells, message, tables):
    with pytest.raises(ValueError, match=message):
        quick().fit(changed(tables[0], 200, **cells), "units")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"series": None}, "is repeated: name in series"),
        ({"time": "date"}, "no column 'date'"),
        ({"past_only": "visitors"}, r"no column 'visitors' \(past_only\)"),
        ({"series": ["shop", "units"]}, "'units' is named more than once"),
        ({"horizon": None}, "needs horizon"),
        ({"horizon": 0}, "horizon must be"),
        ({"loss": "poisson"}, "loss must be"),
        ({"quantile": [0.9, 0.1]}, "ascending"),
        ({"quantile": 1}, "between 0 and 1"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message, tables):
    with pytest.raises(ValueError, match=message):
        quick(**parameters).fit(tables[0], "units")


@pytest.mark.parametrize(
    ("day", "message"),
    [
        ("2024-07-11", "is not after that series' last value"),
        ("2024-07-19", "more than the horizon of 7"),
    ],
)
def test_a_time_outside_the_horizon_is_named(day, message, tables, fitted):
    with pytest.raises(
        ValueError, match=f"row 8: the time {day} of the series shop='s1' .*{message}"
    ):
        fitted.predict(changed(tables[1], 8, day=pd.Timestamp(day)))


def test_counts_without_their_zeros_are_pointed_out(rng):
    table = pd.DataFrame({"day": range(300), "units": rng.poisson(1.0, 300)})
    with pytest.warns(UserWarning, match="if it means zero, add its row"):
        quick(series=None).fit(table[table["units"] > 0], "units")


def test_a_covariate_like_an_id_gets_only_advice_that_a_forecaster_can_take(tables):
    past = tables[0].assign(note=[f"n{row}x" for row in range(len(tables[0]))])
    with pytest.warns(UserWarning, match="'note'.* drop it, or list it in categorical_features"):
        assert quick().fit(past, "units").covariates_["note"] == "unused"


def test_it_keeps_to_scikit_learns_parameters(fitted):
    other = clone(fitted).set_params(horizon=3)
    assert repr(other) == "AnyBoostForecaster(horizon=3, time='day', series='shop', effort='quick')"
    with pytest.raises(NotFittedError):
        other.forecast()
    with pytest.raises(ValueError, match="no parameter 'horizn'"):
        AnyBoostForecaster().set_params(horizn=3)


@pytest.mark.parametrize("as_numbers", [False, True])
def test_a_regressor_that_meets_series_points_to_the_forecaster(as_numbers):
    table = shops().drop(columns="region")
    number = table.pop("shop").str[1:].astype(int)
    table = table.assign(store=number // 3, item=number % 3).astype(
        {"item": int if as_numbers else str}
    )
    with pytest.warns(UserWarning, match=r"AnyBoostForecaster.*'day', series=\['store', 'item'\]"):
        AnyBoostRegressor(n_estimators=2).fit(table, "units")


@pytest.mark.parametrize("kind", ["events", "hours"])
def test_a_regressor_of_other_dated_rows_does_not(kind, rng):
    table = shops(24, 60).drop(columns="region")
    hours = table["shop"].str[1:].astype(int)
    table["shop"] = hours if kind == "hours" else rng.permutation(table["shop"].to_numpy())
    warnings = AnyBoostRegressor(n_estimators=2).fit(table, "units").warnings_
    assert not [message for message in warnings if "Forecaster" in message]
