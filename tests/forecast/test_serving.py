"""A forecaster is saved, forecasts from other histories, and is drawn."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.panels import quick, relative_error, shops, split
from support.paths import ROOT, run_python

import anyboost

FIXTURES = ROOT / "tests" / "fixtures" / "forecaster"
RELEASED = "daily.abm", "hourly.abm", "monthly.pickle"


def test_a_file_and_a_pickle_forecast_the_same(tables, fitted, tmp_path):
    fitted.save(tmp_path / "sales.abm")
    for opened in anyboost.load(tmp_path / "sales.abm"), pickle.loads(pickle.dumps(fitted)):
        assert opened.get_params() == fitted.get_params()
        pd.testing.assert_frame_equal(opened.forecast(tables[1]), fitted.forecast(tables[1]))
        pd.testing.assert_frame_equal(opened.explain(tables[1]), fitted.explain(tables[1]))
        pd.testing.assert_frame_equal(opened.backtest_, fitted.backtest_)
    with pytest.raises(ValueError, match=r"holds a forecaster: open it with anyboost\.load"):
        anyboost.Model.load(tmp_path / "sales.abm")


@pytest.mark.parametrize("path", [FIXTURES / name for name in RELEASED], ids=lambda path: path.name)
def test_a_released_forecaster_gives_its_forecasts(path):
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    opened = anyboost.load(path) if path.suffix == ".abm" else pickle.loads(path.read_bytes())
    found = opened.forecast(expected["future"])
    for name, values in expected["forecast"].items():
        np.testing.assert_allclose(found[name], values, rtol=1e-12)


def test_it_forecasts_without_scikit_learn():
    code = (
        "import sys, json, pathlib, anyboost\n"
        "future = json.loads(pathlib.Path(sys.argv[1] + '.json').read_text())['future']\n"
        "anyboost.load(sys.argv[1] + '.abm').forecast(future)\n"
        "print(*sys.modules)"
    )
    modules = run_python(code, FIXTURES / "daily").split()
    assert "anyboost.forecast.fitted" in modules and "sklearn" not in modules


def test_a_file_can_leave_its_history_out(tables, fitted, tmp_path):
    past, future = tables
    fitted.save(tmp_path / "sales.abm", history=False)
    with anyboost.model.container.reading(tmp_path / "sales.abm") as (document, arrays):
        stored = (
            b"".join(array.tobytes() for array in arrays.values()) + json.dumps(document).encode()
        )
    assert not any(
        value.tobytes() in stored or repr(float(value)).encode() in stored
        for value in past["units"].to_numpy()
    )
    opened = anyboost.load(tmp_path / "sales.abm")
    with pytest.raises(ValueError, match="give history="):
        opened.predict(future)
    np.testing.assert_array_equal(opened.predict(future, history=past), fitted.predict(future))


def test_newer_and_other_series_need_no_new_fit(fitted):
    table = shops(days=400, seed=1)
    past, future = split(table.assign(units=table["units"] * 50), 7)
    assert relative_error(fitted.predict(future, history=past), future["units"]) < 0.06
    past, future = (one.assign(shop="other " + one["shop"]) for one in (past, future))
    lower, upper = fitted.predict_interval(future, 0.9, history=past).T
    assert 0.75 < future["units"].between(lower, upper).mean() < 1


def test_a_history_of_only_the_newest_rows_is_pointed_out(fitted):
    past, future = split(shops(days=207), 7)
    with pytest.warns(UserWarning, match="history replaces the rows of training, but has only 7"):
        fitted.predict(future, history=split(past, 7)[1])


def test_the_plot_shows_history_forecast_band_and_outcome(tables, fitted):
    pytest.importorskip("matplotlib").use("Agg")
    past, future = (one[one["shop"] == "s2"] for one in tables)
    ax = anyboost.plot.forecast(fitted, tables[1][::-1], series="s2")
    history, forecast, actual = (line.get_ydata() for line in ax.lines)
    np.testing.assert_array_equal(history, past["units"][-len(history) :])
    np.testing.assert_array_equal(forecast, fitted.predict(future))
    np.testing.assert_array_equal(actual, future["units"])
    assert {*ax.collections[0].get_paths()[0].vertices[:, 1]} == {
        *fitted.predict_interval(future).ravel()
    }
    assert anyboost.plot.forecast(fitted, tables[1]).get_title("left") == "shop='s11'"
    with pytest.raises(ValueError, match="series='s99' is not among"):
        anyboost.plot.forecast(fitted, tables[1], series="s99")


def test_the_plot_runs_a_lazy_future_once(tables, fitted):
    """Another run might give the rows in another order, and so mix up the outcomes."""
    pytest.importorskip("matplotlib").use("Agg")
    runs = []
    future = pl.from_pandas(tables[1]).lazy().map_batches(lambda rows: runs.append(1) or rows)
    ax = anyboost.plot.forecast(fitted, future, series="s2")
    assert len(runs) == 1
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), tables[1].query("shop == 's2'")["units"])


def test_the_plot_reads_ids_and_names_as_the_forecaster_does(tables):
    pytest.importorskip("matplotlib").use("Agg")
    past, future = (one.assign(shop=one["shop"] + " ").set_axis(range(5), axis=1) for one in tables)
    ax = anyboost.plot.forecast(quick(series="0", time="1").fit(past, "4"), future, series="s2 ")
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), future[future[0] == "s2 "][4])


def test_a_lone_series_is_drawn_without_arguments():
    pytest.importorskip("matplotlib").use("Agg")
    forecaster = quick(series=None, horizon=1).fit({"day": range(50), "y": [1, 5] * 25}, "y")
    assert anyboost.plot.forecast(forecaster).lines[1].get_xdata().tolist() == [50]
