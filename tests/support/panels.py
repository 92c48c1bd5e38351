"""Simulated series for the forecaster's tests."""

import numpy as np
import pandas as pd

from anyboost import AnyBoostForecaster

WEEK = np.array([0.8, 0.9, 0.9, 1.0, 1.2, 1.5, 0.7])


def shops(series=12, days=200, seed=0, noise=0.05):
    """Daily sales of very different sizes, with a week, promotions that add 50%, and a region."""
    rng, day = np.random.default_rng(seed), np.tile(np.arange(days), series)
    shop = np.repeat(np.arange(series), days)
    promo = rng.random(len(day)) < 0.15
    expected = np.geomspace(10, 10_000, series)[shop] * WEEK[day % 7] * (1 + 0.5 * promo)
    return pd.DataFrame(
        {
            "shop": [f"s{number}" for number in shop],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "promo": promo.astype(int),
            "region": np.where(shop < series // 2, "small", "large"),
            "units": expected * np.exp(noise * rng.standard_normal(len(day))),
        }
    )


def split(table, periods, time="day"):
    is_later = table[time].isin(np.sort(table[time].unique())[-periods:])
    return table[~is_later], table[is_later]


def quick(**parameters):
    usual = {"horizon": 7, "time": "day", "series": "shop", "effort": "quick"}
    return AnyBoostForecaster(**usual | parameters)


def relative_error(forecasts, actual):
    return np.mean(np.abs(np.asarray(forecasts) / np.asarray(actual) - 1))
