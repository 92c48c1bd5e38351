"""The forecaster finds the frequency and the seasons, and goes on as pandas' calendar does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.panels import quick

pytestmark = pytest.mark.filterwarnings("ignore:in the backtest")


def fit(times, values=None, horizon=6):
    values = np.random.default_rng(0).normal(50, 1, len(times)) if values is None else values
    return quick(series=None, time="t", horizon=horizon).fit(
        pd.DataFrame({"t": times, "y": values}), "y"
    )


def instants(times):
    return [pd.Timestamp(time) for time in times]


@pytest.mark.parametrize(
    ("frequency", "periods", "words", "seasons"),
    [
        ("15min", 300, "15 minutes", (96,)),
        ("h", 400, "1 hour", (24, 168)),
        ("bh", 300, "1 hour in business time", (8, 40)),
        ("D", 60, "1 day", (7,)),
        ("D", 800, "1 day", (7, 364)),
        ("B", 63, "1 day in business time", (5,)),
        (
            pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"),
            63,
            "1 day in business time",
            (5,),
        ),
        ("W-FRI", 120, "1 week", (52,)),
        ("2W", 80, "2 weeks", (26,)),
        ("28D", 60, "4 weeks", (13,)),
        ("MS", 60, "1 month", (12,)),
        ("ME", 61, "1 month", (12,)),
        ("BME", 60, "1 month", (12,)),
        ("BMS", 60, "1 month", (12,)),
        ("QE", 40, "3 months", (4,)),
        ("QS-FEB", 40, "3 months", (4,)),
        ("YE", 30, "1 year", ()),
    ],
)
@pytest.mark.parametrize("absent", [0, 0.08])
def test_the_next_times_are_those_of_pandas(frequency, periods, words, seasons, absent):
    times = pd.date_range("1963-01-01", periods=periods + 6, freq=frequency)
    is_kept = np.random.default_rng(1).random(periods) >= absent
    is_kept[[0, -1]] = True
    forecaster = fit(times[:periods][is_kept])
    assert (forecaster.frequency_, forecaster.seasons_) == (words, seasons)
    assert instants(forecaster.forecast()["t"]) == instants(times[periods:])


def test_the_thirtieth_of_each_month_comes_back_after_february():
    times = [pd.Timestamp("2019-01-30") + pd.DateOffset(months=count) for count in range(44)]
    assert instants(fit(times[:38]).forecast()["t"]) == times[38:]


@pytest.mark.parametrize("zone", ["Europe/London", "America/Sao_Paulo", "Australia/Lord_Howe"])
@pytest.mark.parametrize("frequency", ["30min", "D"])
@pytest.mark.parametrize(
    "end", ["2017-03-25", "2017-10-14", "2017-10-28", "2017-11-02", "2018-02-17"]
)
def test_times_go_on_through_a_change_of_the_clocks(zone, frequency, end):
    periods, horizon = (500, 96) if frequency == "30min" else (400, 6)
    start = pd.Timestamp(end) - periods * pd.Timedelta("1D" if frequency == "D" else frequency)
    if frequency == "D":
        times = pd.date_range(start, periods=periods + horizon).tz_localize(
            zone, nonexistent="shift_forward"
        )
    else:
        times = pd.date_range(start, periods=periods + horizon, freq=frequency, tz=zone)
    forecaster = fit(times[:periods], horizon=horizon)
    table = forecaster.forecast()
    assert instants(table["t"]) == instants(times[periods:]) and str(table["t"].dt.tz) == zone
    np.testing.assert_array_equal(forecaster.predict({"t": times[periods:]}), table["prediction"])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("start", ["2023-03-06", "2023-10-09"])
def test_a_daily_pattern_follows_the_clock_on_the_wall(start, as_text):
    times = pd.date_range(start, periods=24 * 23, freq="h", tz="Europe/Paris")
    values = 100.0 + 80 * (times.hour == 18)
    given = np.array([time.isoformat() for time in times]) if as_text else times
    forecaster = fit(given[:-96], values[:-96], horizon=96)
    np.testing.assert_allclose(forecaster.predict({"t": given[-96:]}), values[-96:], rtol=0.02)


def test_steps_that_are_regular_only_in_utc_are_counted_so():
    times = pd.date_range("2023-03-01", periods=306, freq="3h", tz="UTC").tz_convert("Europe/Paris")
    assert instants(fit(times[:300]).forecast()["t"]) == instants(times[300:])


@pytest.mark.parametrize("period", [4, 10, 24, 52])
def test_a_season_is_found_in_numbered_periods(period, rng):
    values = 20 + np.tile(rng.normal(0, 3, period), 12) + rng.normal(0, 0.5, 12 * period)
    forecaster = fit(5 * np.arange(len(values)), values)
    assert forecaster.seasons_ == (period,)
    assert forecaster.forecast()["t"].tolist() == [5 * (len(values) + step) for step in range(6)]


def test_a_season_that_no_calendar_has_is_found_among_dates(rng):
    values = 20 + 5 * np.sin(np.arange(300) * 2 * np.pi / 10) + rng.normal(0, 0.5, 300)
    assert fit(pd.date_range("2024-01-01", periods=300), values).seasons_ == (10, 7)


def test_weeks_of_iso_8601_are_read_as_their_mondays():
    mondays = pd.date_range("2019-12-02", periods=76, freq="7D")  # 2020 has 53 weeks
    assert instants(fit(mondays[:70].strftime("%G-W%V")).forecast()["t"]) == instants(mondays[70:])


def test_dates_stay_dates():
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 3, 1), eager=True)
    table = pl.DataFrame({"day": days, "y": np.arange(len(days)) % 7})
    assert quick(series=None).fit(table, "y").forecast().schema["day"] == pl.Date


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([202301 + month for month in range(12)], "dates written as numbers"),
        ([20230101 + day for day in range(20)], "dates written as numbers"),
        ([0, 1, 2.5, 3], r"2.5 in row 2"),
        (["one", "two", "three"], "must hold dates or whole numbers"),
        ([1, 2, None, 4], "row 2: the time is missing"),
        ([7, 7, 7], "no series has two different times"),
        (
            [*pd.bdate_range("2024-01-01", periods=99), pd.Timestamp("2024-02-03")],
            "2024-02-03 is irregular",
        ),
        ([1, 2], "too few values"),
        ([*range(50), 10**9], "row 50: the time 1000000000 follows a gap"),
    ],
)
def test_times_that_cannot_be_periods_are_refused(times, message):
    with pytest.raises(ValueError, match=message):
        fit(times)
