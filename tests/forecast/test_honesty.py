"""Nothing reads the future, and the backtest tells what later periods will show."""

import numpy as np
import pandas as pd
import pytest
from support.panels import quick, shops, split

from anyboost.forecast.cases import Sampler
from anyboost.forecast.examples import ExampleMaker
from anyboost.parallel.context import ParallelContext


def with_visitors(table, rng):
    """Add a covariate that gives the same day's target away."""
    return table.assign(visitors=table["units"] * 3, price=rng.uniform(1, 2, len(table)))


@pytest.mark.parametrize("origin", [0, 5, 40, 150])
def test_no_column_changes_when_the_future_does(origin, rng):
    table = with_visitors(shops(4), rng)
    fitted = quick(past_only="visitors").fit(table, "units").fitted
    is_later = table["day"] > table["day"].min() + pd.Timedelta(days=origin)
    is_beyond = table["day"] > table["day"].min() + pd.Timedelta(days=origin + 7)

    def examples(rows):
        panel, origins = fitted.read_history(rows), np.full(4, origin)
        cases = Sampler(panel, 7, 0).draw(
            999, 99, first=origins, stop=origins + 1, end=panel.counts
        )
        assert len(cases) == 4 * 7
        return vars(ExampleMaker(panel, fitted.recipe, ParallelContext(1)).make(cases))

    other = table.copy()
    other.loc[is_later, ["units", "visitors"]] = rng.uniform(-1e6, 1e6, (is_later.sum(), 2))
    other.loc[is_beyond, ["price", "promo"]] = 9
    np.testing.assert_equal(examples(other), examples(table))
    other.loc[origin, "units"] *= 2
    assert not np.array_equal(examples(other)["matrix"], examples(table)["matrix"], equal_nan=True)


def test_a_future_that_has_the_answers_gives_the_same_forecast(rng):
    past, future = split(with_visitors(shops(4), rng), 7)
    forecaster = quick(past_only=["visitors"]).fit(past, "units")
    blind = future.drop(columns=["units", "visitors", "region"])
    np.testing.assert_array_equal(forecaster.predict(future), forecaster.predict(blind))


@pytest.mark.parametrize("loss", ["absolute_error", "squared_error"])
def test_the_backtest_of_noise_shows_its_known_errors(loss, rng):
    shop, day = np.indices((200, 120)).reshape(2, -1)
    table = pd.DataFrame({"shop": shop, "day": day, "units": rng.normal(50, 1, len(day))})
    backtest = quick(loss=loss).fit(table, "units").backtest_
    least = 1 if loss == "squared_error" else np.sqrt(2 / np.pi)
    assert backtest["step"].tolist() == [*range(1, 8)] and (backtest["forecasts"] > 1000).all()
    assert (backtest["error"] / least).between(0.95, 1.12).all()
    assert (backtest["seasonal_naive_error"] / least / np.sqrt(2)).between(0.93, 1.07).all()
    assert backtest["coverage"].between(0.76, 0.84).all()


@pytest.mark.filterwarnings("ignore:in the backtest")
def test_the_backtest_did_not_learn_from_its_periods(rng):
    """All series share shocks in their latest periods, which a model could learn by date."""
    table = shops(60, 70, noise=0.01).drop(columns="promo").assign(units=100.0)
    day = (table["day"] - table["day"].min()).dt.days
    table["units"] += np.where(day >= 47, rng.choice([-30, 30], 70)[day], 0) + rng.normal(
        size=len(day)
    )
    table["day_number"] = day
    assert quick(horizon=3).fit(table, "units").backtest_["error"].min() > 22


def test_losing_to_seasonal_naive_is_a_warning(rng):
    """A pattern that is new in the latest periods repeats exactly."""
    values = np.append(rng.normal(50, 1, 133), np.tile(rng.uniform(10, 90, 7), 11))
    table = {"day": pd.date_range("2024-01-01", periods=210), "units": values}
    with pytest.warns(UserWarning, match="worse than seasonal naive, which repeats the last 7"):
        forecaster = quick(series=None).fit(table, "units")
    assert forecaster.warnings_[0].startswith("in the backtest")


@pytest.mark.filterwarnings("ignore:in the backtest")
def test_a_backtest_of_a_few_forecasts_is_a_warning():
    table = {"day": [1, 2, 3, 4, 5], "units": [3, 1, 4, 1, 5], "visitors": [9, 2, 6, 5, 3]}
    with pytest.warns(UserWarning, match="the backtest has only [1-9] forecasts"):
        quick(series=None, past_only="visitors").fit(table, "units")
