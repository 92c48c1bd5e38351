"""Dates, offsets, multipliers and durations that arrive as text or as Python objects."""

import datetime as dt
import pickle
import warnings
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AnyBoostRegressor

DAYS = pd.date_range("2020-01-01", periods=400)
ZONES = ["Europe/London", "America/St_Johns", "Asia/Kathmandu", "Pacific/Honolulu"]
CLOCKS = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=31 * row) for row in range(200)]
MIXED = [clock.replace(tzinfo=ZoneInfo(ZONES[row % 4])) for row, clock in enumerate(CLOCKS)]
HOURS = np.array([clock.hour for clock in CLOCKS])


@pytest.fixture(autouse=True)
def no_other_warnings():
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*row id")
        yield


def fit(cells, **params):
    X = cells if hasattr(cells, "shape") else {"a": cells}
    return AnyBoostRegressor(n_estimators=1, growth="leafwise", **params).fit(X, range(len(cells)))


def encoded(model, cells):
    return model.model_.encode({"a": cells}).matrix[:, 0]


def kind_of(model):
    return model.model_.schema.columns[0].kind


def through_a_file(cells, folder):
    pd.DataFrame({"a": cells, "row": 0}).to_csv(folder / "rows.csv", index=False)
    return anyboost.read_table(folder / "rows.csv", ignore="row")


def hour_model(X):
    options = {"learning_rate": 1, "min_samples_leaf": 1, "growth": "leafwise"}
    model = AnyBoostRegressor(n_estimators=12, date_features={"a": "time_of_day"}, **options)
    return model.fit(X, HOURS)


def fixed(moment):
    return moment.replace(tzinfo=dt.timezone(moment.utcoffset()))


SPELT_TIMES = {
    "iso": [moment.isoformat() for moment in MIXED],
    "mail": [moment.strftime("%a, %d %b %Y %H:%M:%S %z") for moment in MIXED],
    "named": [f"{moment:%m/%d/%Y %I:%M %p} {moment.tzinfo}" for moment in MIXED],
    "both": [f"{moment.isoformat()}[{moment.tzinfo}]" for moment in MIXED],
    "short": [f"{clock} {('EDT', 'CET', 'PST')[row % 3]}" for row, clock in enumerate(CLOCKS)],
    "mixed zones": MIXED,
    "fixed offsets": list(map(fixed, MIXED)),
    "one zone": [clock.replace(tzinfo=ZoneInfo("Europe/Oslo")) for clock in CLOCKS],
}


@pytest.mark.parametrize("form", SPELT_TIMES)
def test_times_keep_their_local_hour(form, tmp_path):
    cells = SPELT_TIMES[form]
    model = hour_model({"a": cells})
    model.save(tmp_path / "model.abm")
    for same in model, anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(same.predict({"a": cells}), HOURS, atol=0.01)
        rows = [same.predict_row({"a": cell}) for cell in cells[::9]]
        np.testing.assert_allclose(rows, HOURS[::9], atol=0.01)
    fitted = model.model_
    derived = fitted.ensemble.derive(fitted.encode({"a": cells}), fitted.threads())
    np.testing.assert_array_equal(derived.matrix[:, 0], HOURS)


@pytest.mark.parametrize("form", ["iso", "mail", "named"])
def test_a_file_keeps_the_local_hour(form, tmp_path):
    table = through_a_file(SPELT_TIMES[form], tmp_path)
    model = hour_model(table)
    for rows in table, table.to_pandas(), {"a": SPELT_TIMES[form]}, {"a": MIXED}:
        np.testing.assert_allclose(model.predict(rows), HOURS, atol=0.01)


def test_a_column_with_a_zone_gives_its_offsets_and_one_in_utc_is_pointed_out():
    model = hour_model({"a": SPELT_TIMES["iso"]})
    zoned = pd.Series(CLOCKS).dt.tz_localize("America/Chicago")
    np.testing.assert_allclose(model.predict({"a": zoned}), HOURS, atol=0.01)
    with pytest.warns(UserWarning, match="'a' had local times .* now in UTC"):
        model.predict({"a": zoned.dt.tz_convert("UTC")})


def test_times_written_in_utc_have_the_calendar_of_utc():
    model = hour_model({"a": [f"{clock.isoformat()}Z" for clock in CLOCKS]})
    tokyo = [clock.replace(tzinfo=dt.UTC).astimezone(ZoneInfo("Asia/Tokyo")) for clock in CLOCKS]
    np.testing.assert_allclose(model.predict({"a": list(map(str, tokyo))}), HOURS, atol=0.01)


def test_a_gap_between_two_offsets_is_the_time_that_passed():
    landed = [moment.astimezone(dt.UTC) + dt.timedelta(hours=6) for moment in MIXED]
    X = pd.DataFrame({"a": SPELT_TIMES["iso"]})
    X["b"] = [moment.astimezone(ZoneInfo("Asia/Tokyo")).isoformat() for moment in landed]
    fitted = fit(X, date_features={"a": [], "b": ["since a"]}).model_
    gaps = fitted.ensemble.derive(fitted.encode(X), fitted.threads()).matrix
    np.testing.assert_allclose(gaps, 0.25, atol=1e-7)


def test_an_export_takes_the_offsets_beside_the_moments():
    runtime = pytest.importorskip("onnxruntime")
    graph = hour_model({"a": SPELT_TIMES["mail"]}).to_onnx().SerializeToString()
    inputs = {
        "a": np.array([[moment.timestamp() + 0.123456] for moment in MIXED]),
        "a_offset": np.array([[moment.utcoffset().total_seconds()] for moment in MIXED]),
    }
    hours = runtime.InferenceSession(graph).run(None, inputs)[0]
    np.testing.assert_allclose(hours, HOURS, atol=0.01)


def test_shards_read_offsets_alike():
    X, model = pd.DataFrame({"a": SPELT_TIMES["iso"]}), hour_model({"a": SPELT_TIMES["iso"]})
    shard = fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=HOURS)[0]
    assert contents(shard) == contents(model)


def test_a_date_is_read_alike_in_any_batch(rng):
    warnings.filterwarnings("ignore", ".*taken as missing")
    model = fit(list(DAYS.strftime("%d/%m/%Y")))
    cells = ["01/03/2020", "2020-01-05", "2020-01-05 10", " 2020-01-05T10:30", "n/a", "TBD", None]
    days = ["2020-03-01", "2020-01-05", "2020-01-05T10", "2020-01-05T10:30"]
    wanted = np.append(np.array(days, "M8[s]").astype(float), [np.nan] * 3)
    for size in [1, 2, 3, 7] * 6:
        chosen = rng.permutation(7)[:size]
        np.testing.assert_array_equal(encoded(model, [cells[at] for at in chosen]), wanted[chosen])


@pytest.mark.parametrize("count", [4, 400])
@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (DAYS.strftime("%Y-%m-%d"), "datetime"),
        (DAYS[::-1].strftime("%d %b %Y 10:00+02:00"), "datetime"),
        ([f"{value} kg" for value in range(1, 401)], "number"),
        ([f"{value}h 5m" for value in range(400)], "duration"),
    ],
)
def test_a_stray_word_is_missing_whichever_it_is(cells, kind, count):
    warnings.filterwarnings("ignore", ".*taken as missing")
    for word in "unknown", "TBD", "n/a", "?", "see notes":
        column = [word, *cells[:count]]
        model = fit(column)
        assert kind_of(model) == kind
        assert np.isnan(encoded(model, column)).tolist() == [True] + [False] * count


def test_a_stray_among_dates_gets_advice_about_dates():
    advice = "'soon' is not a date .* write every date like the others"
    with pytest.warns(UserWarning, match=f"row 400: {advice}"):
        model = fit([*DAYS.strftime("%Y-%m-%d"), "soon"])
    with pytest.warns(UserWarning, match=advice):
        model.predict_row({"a": "soon"})


@pytest.mark.parametrize(
    "amounts",
    [
        {"473": 473, "8.9k": 8900, "120.0k": 120_000, "12": 12},
        {"950": 950, "1.2K": 1200, "880K": 880_000, "3.4M": 3_400_000, "1.1B": 1.1e9, "2M": 2e6},
        {"$950": 950, "$5m": 5e6, "$1.25bn": 1.25e9, "-$4K": -4000, "$1,200": 1200},
        {"€1,5M": 1.5e6, "€800K": 8e5, "€0": 0},
        {"1.2m": 1.2e6, "850,000": 850_000, "3m": 3e6, "990000": 990_000},
        {"12k miles": 12_000, "900 miles": 900, "1.5k miles": 1500},
        {"USD 2 million": 2e6, "USD 40k": 40_000, "USD 700": 700},
        {"4.5 Lakh": 450_000, "1.2 Crore": 12_000_000, "80 Lakh": 8_000_000},
        {"50K": 50_000, "65K": 65_000, "7.5K": 7500},
        {"5m": 5, "12m": 12, "7": 7, "1500m": 1500},
        {"300 K": 300, "280 K": 280, "310 K": 310, "295": 295},
        {"2h 50m": 10_200, "45m": 2700, "3h": 10_800, "1d 2h 3m 4s": 93_784, "1h05": 3900},
        {"1 hr 5 min": 3900, "2 hours and 1 minute": 7260, "PT1H30S": 3630, "0:20:00": 1200},
        {"3 days": 259_200, "2 weeks": 1_209_600, "36 hours": 129_600},
    ],
    ids=lambda amounts: next(iter(amounts)),
)
def test_multipliers_units_and_durations_give_their_values(amounts, tmp_path):
    cells = list(amounts) * 3
    for training in cells, through_a_file(cells, tmp_path):
        fit(training).save(tmp_path / "model.abm")
        model = anyboost.load(tmp_path / "model.abm")
        assert encoded(model, list(amounts)).tolist() == list(amounts.values())
        rows = [model.model_.schema.encode_row([cell])[0] for cell in amounts]
        assert rows == list(amounts.values())


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2021", "01/03/2021", "01/04/2021"], "dates.*the day or the month"),
        (["13/02/21", "14/02/21"], "dates.*century"),
        (["13/02/2021", "02/14/2021"], "dates.*not all written alike"),
        (["2021-02-13 10:00Z", "2021-02-13 11:00"], "dates.*time zone"),
        (["2y 3m", "1y 11m", "7m"], "durations"),
        (["58:30", "1:02:10", "59:01"], "durations"),
        (["100m", "400m", "5k", "10k"], "multiplier or a unit"),
        (["512B", "900B", "1.2K", "880K", "3.4M", "700M"], "multiplier or a unit"),
        (["300K", "295", "310K", "280K"], "multiplier or a unit"),
        (["1.5 M", "2.5 M", "3 M", "320"], "multiplier or a unit"),
    ],
)
def test_a_column_in_doubt_is_read_as_categories_and_says_why(cells, cause):
    with pytest.warns(UserWarning, match=f"column 'a' .*{cause}"):
        assert kind_of(fit(cells * 3)) == "category"


@pytest.mark.parametrize(
    "cells",
    [["32B", "34B", "36B"], ["2D", "3D", "5S"], ["12A", "12B", "14K", "3F"], ["3M", "BASF"]],
)
def test_codes_that_look_like_amounts_are_quietly_categories(cells):
    assert kind_of(fit(cells * 3)) == "category"


def warnings_of(X, **params):
    with warnings.catch_warnings(action="ignore"):
        model = AnyBoostRegressor(n_estimators=1, effort="quick", **params).fit(X, range(len(X)))
    return " ".join(text for text in model.warnings_ if "leak" not in text)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("name", ["created_at", "x"])
def test_unix_times_are_pointed_out(unit, name):
    X = pd.DataFrame({name: np.append(DAYS.as_unit(unit).asi8, [0] * 50)})
    assert f"column {name!r} looks like Unix times" in warnings_of(X)
    assert f"unit={unit!r}" in warnings_of(X)
    assert not warnings_of(X, time_ordered=name)


def test_other_large_numbers_are_not_taken_for_unix_times(rng):
    columns = {
        "revenue": np.exp(rng.normal(21, 1, 400)),
        "provider": rng.integers(1e9, 2e9, 400),
        "order_id": 1_600_000_000 + np.arange(400),
        "time_taken": rng.integers(0, 2e9, 400),
    }
    assert not warnings_of(pd.DataFrame(columns))


@pytest.mark.parametrize(
    "index",
    [
        *(DAYS, DAYS.to_period(), DAYS.date, DAYS.astype(str)),
        pd.MultiIndex.from_arrays([range(400), DAYS]),
    ],
)
def test_dates_in_the_index_are_pointed_out(index):
    X = pd.DataFrame({"price": np.arange(400.0) % 7}, index=index)
    assert "dates in its index" in warnings_of(X)
    assert not warnings_of(X.assign(day=X.index.get_level_values(-1)))
    assert not warnings_of(X.reset_index(drop=True))


def test_a_multiplier_that_two_rows_in_a_thousand_have_is_read():
    cells = [*map(str, range(1, 1000)), "8.9k", "12k"]
    model = AnyBoostRegressor(n_estimators=1).fit({"followers": cells}, np.arange(1001))
    assert model.model_.encode({"followers": cells[-3:]}).column(0).tolist() == [999, 8900, 12_000]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %Y %H:%M:%S GMT%z (%Z)"),
        *("%Y-%m-%d %H:%M:%S,000", "%A, %B %d, %Y %H:%M", "%B %d, %Y at %I:%M %p", "%c"),
    ],
)
def test_the_timestamps_of_logs_are_read(spelling):
    moments = MIXED if "%z" in spelling else CLOCKS
    cells, iso = [one.strftime(spelling) for one in moments], [one.isoformat() for one in moments]
    assert kind_of(fit(cells)) == "datetime"
    np.testing.assert_array_equal(encoded(fit(cells), cells), encoded(fit(iso), iso))


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [
        (DAYS.strftime("%d %bo %Y").tolist(), "looks like dates"),
        (pd.Categorical(DAYS.astype(str)), "looks like dates"),
        ([f"{n}" if n < 200 else f"{n / 10}kg" for n in range(100, 250)], "mixed units"),
    ],
)
def test_dates_and_amounts_that_stay_categories_are_pointed_out(cells, doubt):
    with pytest.warns(UserWarning, match=doubt):
        fit(pd.DataFrame({"a": cells}), text_features=True)


@pytest.mark.parametrize("dtype", ["category", object])
def test_a_second_spelling_in_training_is_pointed_out_after_many_single_values(dtype):
    cells = ["7"] * 20 + [f"0-{number}" for number in range(300)] + ["7.0"]
    with pytest.warns(UserWarning, match="'7.0', which counts as unseen.* '7'"):
        fit(pd.DataFrame({"a": pd.Series(cells, dtype=dtype)}), categorical_features=["a"])


def test_a_code_that_has_been_a_float_is_pointed_out():
    with pytest.warns(UserWarning, match="'2134.0', which counts as unseen.* '02134'"):
        fit(["02134", "10001"] * 50).predict({"a": ["2134.0"]})
