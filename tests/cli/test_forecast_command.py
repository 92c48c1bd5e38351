import io

import numpy as np
import pandas as pd
import pytest
from support.panels import quick, shops, split

from anyboost.cli import main

FLAGS = "--target units --time day --series store,item --horizon 7 --effort quick"
NUMBERS = ["prediction", "lower", "upper"]


@pytest.fixture
def tables(write):
    table = shops(6, 100).round({"units": 2})
    number = table.pop("shop").str[1:].astype(int)
    table = table.assign(store=np.array(["NA", "=EU", "007"])[number // 2], item=number % 2)
    past, future = split(table, 7)
    write(past.to_csv(index=False), "sales.csv")
    write(future.drop(columns="units").to_csv(index=False), "plan.csv")
    return past, future


@pytest.fixture
def run(capsys):
    def run(arguments, status=0):
        assert main(["forecast", *arguments.split()]) == status
        out, notes = capsys.readouterr()
        return notes if status else (pd.read_csv(io.StringIO(out), keep_default_na=False), notes)

    return run


def test_it_forecasts_as_python_does_with_covariates_of_the_past(tables, run):
    found, notes = run(f"sales.csv {FLAGS} --quantile 0.95")
    forecaster = quick(series=["store", "item"], past_only="promo").fit(tables[0], "units")
    np.testing.assert_allclose(found[NUMBERS], forecaster.forecast()[NUMBERS])
    assert [*found] == ["store", "item", "day", *NUMBERS, "quantile_0.95"]
    assert {*found["store"]} == {"NA", "'=EU", "007"} and found["day"][0] == "2024-04-03"
    assert (
        "6 series, with periods 1 day apart and a season of 7" in notes
        and "seasonal naive" in notes
    )
    assert "Known only in the past: 'promo'; give any coming values with --future" in notes


def test_the_future_may_be_a_file_or_the_last_rows(tables, run, write):
    past, future = tables
    found, notes = run(f"sales.csv {FLAGS} --future plan.csv")
    expected = quick(series=["store", "item"]).fit(past, "units").predict(future)
    np.testing.assert_allclose(found["prediction"], expected)
    assert "Known ahead: 'promo'" in notes
    whole = pd.concat([past, future.assign(units=np.nan)]).rename(columns=str.title)
    write(whole.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y"), "whole.csv")
    np.testing.assert_allclose(run(f"whole.csv {FLAGS}")[0]["prediction"], expected)


def test_a_saved_forecaster_forecasts_from_a_file(tables, run):
    first, _ = run(f"sales.csv {FLAGS} --future plan.csv --save sales.abm")
    again, notes = run("sales.csv --model sales.abm --future plan.csv")
    assert again.equals(first) and "Backtest" not in notes
    assert "coming values of 'promo'" in run("sales.csv --model sales.abm", 1)
    assert "--horizon is for a new fit" in run("sales.csv --model sales.abm --horizon 3", 1)


def test_faults_are_named(tables, run, write):
    write(pd.concat([tables[0], tables[0][5:6]]).to_csv(index=False), "twice.csv")
    assert "twice.csv (line 560), column 'day', row 559: the time 2024-01-06 of" in run(
        f"twice.csv {FLAGS}", 1
    )
    assert "give --time and --horizon" in run("sales.csv --target units", 1)
    assert "did you mean 'store'" in run(f"sales.csv {FLAGS} --series stor", 1)
    assert "would overwrite sales.csv" in run(f"sales.csv {FLAGS} -o sales.csv", 1)
    notes = run(f"sales.csv {FLAGS} -o next.xlsx", 1)
    assert "workbooks cannot be written" in notes and "Backtest" not in notes


@pytest.mark.parametrize(("written", "day"), [("%G%V", "MON"), ("%Y-W%W", "MON"), ("%Y/%U", "SUN")])
def test_a_format_of_weeks_is_read_as_their_first_days(written, day, run, write):
    weeks = pd.date_range("2021-03-01", periods=71, freq=f"W-{day}")
    write(pd.DataFrame({"week": weeks[:70].strftime(written), "y": 5}).to_csv(index=False))
    found, _ = run(f"data.csv -t y --time week --horizon 1 --date-format {written}")
    assert found["week"].tolist() == [str(weeks[70].date())]
