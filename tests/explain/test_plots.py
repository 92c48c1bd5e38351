import io

import numpy as np
import pandas as pd
import pytest
from support.datasets import labels, numbers
from support.frames import fitted, mixed, new_rows, target_of

from anyboost import AnyBoostClassifier, AnyBoostRegressor

plot = pytest.importorskip("anyboost.plot", exc_type=ImportError)
Figure = pytest.importorskip("matplotlib.figure").Figure


@pytest.fixture
def ax():
    return Figure((7, 6), dpi=40, layout="constrained").add_subplot()


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_importances(ax):
    model = fitted("pairs")
    assert plot.importances(model, top=3, ax=ax) is ax
    order = model.feature_importances_.argsort()[::-1][:3]
    assert names(ax) == model.feature_names_in_[order].tolist()
    assert [bar.get_width() for bar in ax.patches] == model.feature_importances_[order].tolist()


def test_a_new_figure_is_made_if_no_axes_are_given():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    ax = plot.importances(fitted("leafwise"), kind="split")
    assert sum(bar.get_width() for bar in ax.patches) == 6 * 11
    pyplot.close(ax.figure)


def test_learning_curve(ax):
    X, y = numbers()
    model = AnyBoostRegressor(n_estimators=9, eval_metric=["rmse", "mae"])
    with pytest.raises(ValueError, match="eval_set"):
        plot.learning_curve(model.fit(X, y), ax=ax)
    plot.learning_curve(model.fit(X, y, X_val=X[:50], y_val=y[:50]), metric="mae", ax=ax)
    errors = [np.abs(stage - y[:50]).mean() for stage in model.staged_predict(X[:50])]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[1:10, errors])


def test_the_curve_of_a_search_does_not_pass_for_the_model_s(ax):
    X, y = numbers()
    model = AnyBoostRegressor().fit(X, y)
    curve, best = plot.learning_curve(model, ax=ax).lines
    assert best.get_xdata()[0] == curve.get_ydata().argmin() + 1 < model.n_estimators_
    assert ax.get_xlabel() == f"round of the search (the final model has {model.n_estimators_})"
    assert "of the search" in model._repr_html_()
    model.fit(X[50:], y[50:], X_val=X[:50], y_val=y[:50])
    assert plot.learning_curve(model, ax=ax).get_xlabel() == "round"
    assert "of the search" not in model._repr_html_()


def test_partial_dependence(ax):
    model, X = fitted("classes"), mixed()[0]
    plot.partial_dependence(model, X, "day", output=20, ax=ax)
    values, average = model.partial_dependence(X, "day", points=40)
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), values)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), average[:, 2])
    with pytest.raises(ValueError, match="output must be one of 0, 10, 20"):
        plot.partial_dependence(model, X, "day", output=2, ax=ax)


def test_partial_dependence_on_categories(ax):
    model, X = fitted("leafwise"), mixed()[0]
    plot.partial_dependence(model, X, "colour", ax=ax)
    means = [model.predict(X.assign(colour=name)).mean() for name in names(ax)]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), means)
    shares = [f"{(X['colour'] == name).mean():.0%}" for name in names(ax)]
    assert [text.get_text().split()[0] for text in ax.texts] == shares


def test_a_heat_map_has_each_cell_s_mean_and_rows(ax):
    model, X = fitted("pairs"), mixed()[0]
    plot.partial_dependence(model, X, ("sale", "colour"), ax=ax)
    sales = [label.get_text() == "True" for label in ax.get_xticklabels()]
    cells = [[{"sale": sale, "colour": name} for sale in sales] for name in names(ax)]
    means = [[model.predict(X.assign(**cell)).mean() for cell in line] for line in cells]
    np.testing.assert_allclose(ax.images[0].get_array(), means)
    dots, rows = ax.collections[0], X.groupby(["sale", "colour"]).size()
    counts = np.array([rows[sales[int(x)], names(ax)[int(y)]] for x, y in dots.get_offsets()])
    np.testing.assert_allclose(dots.get_sizes() / dots.get_sizes().max(), counts / counts.max())


def test_a_heat_map_of_dates_numbers_and_one_class(ax):
    model, X = fitted("classes"), mixed()[0]
    plot.partial_dependence(model, X, ("size", "day"), output=20, ax=ax)
    (_, days), average = model.partial_dependence(X, ("size", "day"), points=17)
    np.testing.assert_allclose(ax.images[0].get_array(), average[..., 2].T)
    assert names(ax)[0] == str(days[0])[:10]


def test_a_heat_map_of_free_text(ax):
    X = pd.DataFrame({"note": ["all is well here", "it broke at once"] * 30, "size": range(60)})
    model = AnyBoostRegressor(n_estimators=5, text_features=["note"]).fit(X, np.arange(60) % 2)
    plot.partial_dependence(model, X, ("size", "note"), ax=ax)
    assert names(ax) == ["it broke at once", "all is well here"]
    assert set(ax.collections[0].get_offsets()[:, 1]) == {0, 1}


@pytest.mark.parametrize(
    ("draw", "scale"),
    [
        (lambda rng: rng.lognormal(8, 1.5, 500), "asinh"),
        (lambda rng: rng.standard_cauchy(500), "asinh"),
        (lambda rng: rng.normal(size=500), "linear"),
        (lambda rng: 2020 - rng.lognormal(2, 1.2, 500), "linear"),
    ],
)
def test_a_skewed_column_gets_an_axis_that_spreads_it(ax, rng, draw, scale):
    X = draw(rng)[:, None]
    plot.partial_dependence(AnyBoostRegressor(n_estimators=3).fit(X, X[:, 0]), X, 0, ax=ax)
    assert ax.get_xscale() == scale
    assert ("logarithmic" in ax.get_xlabel()) == (scale == "asinh")


@pytest.mark.parametrize(("output", "sign"), [(None, 1), ("yes", 1), ("no", -1)])
def test_shap_summary(ax, output, sign):
    model, X = fitted("binary"), new_rows()
    plot.shap_summary(model, X, output=output, ax=ax)
    values = model.shap_values(X)[:, X.columns.get_indexer(names(ax))]
    dots = ax.collections[0].get_offsets()[:, 0].reshape(5, -1)
    np.testing.assert_array_equal(np.sort(dots), np.sort(sign * values.T))
    assert (np.diff(np.abs(values).mean(axis=0)) <= 0).all()


@pytest.mark.parametrize("name", ["classes", "spline"])
def test_a_breakdown_ends_at_the_predicted_class_s_score(ax, name):
    model, X = fitted(name), new_rows()
    plot.shap_breakdown(model, X, 9, top=2, ax=ax)
    assert names(ax)[-1] == "3 other columns"
    assert ax.get_xlabel().endswith(f"of {model.predict(X)[9]}")
    end = ax.collections[0].get_segments()[-1][0, 0]
    assert end == pytest.approx(model.decision_function(X)[9].max())


def test_a_tree_shows_every_row_once(ax):
    plot.tree(fitted("leafwise"), 1, depth=3, ax=ax)
    ends = [text.get_text().split() for text in ax.texts if text.get_text().endswith("rows")]
    assert sum(int(words[-2]) for words in ends) == 400


@pytest.mark.parametrize("name", ["samme", "classes"])
def test_the_share_of_negative_margins_is_the_error(ax, name):
    model, X, y = fitted(name), mixed()[0], target_of(name)
    plot.margins(model, X, y, rounds=[3, 6], ax=ax)
    stages = list(model.staged_predict(X))
    for line, predicted in zip(ax.lines, [stages[2], stages[5]], strict=False):
        margins, shares = line.get_data()
        assert shares[np.searchsorted(margins, 0) - 1] == pytest.approx((predicted != y).mean())


def test_calibration_agrees_with_scikit_learn(ax):
    from sklearn.calibration import calibration_curve

    model, X, y = fitted("binary"), mixed()[0], target_of("binary")
    plot.calibration(model, X, y, bins=4, ax=ax)
    wanted = calibration_curve(
        y == "yes", model.predict_proba(X)[:, 1], n_bins=4, strategy="quantile"
    )
    np.testing.assert_allclose(ax.lines[1].get_data(), wanted[::-1])
    with pytest.raises(ValueError, match="needs a classifier"):
        plot.calibration(fitted("leafwise"), X, y, ax=ax)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("chart", ["importances", "shap_summary", "shap_breakdown", "tree"])
def test_long_names_and_formulas_stay_text_and_leave_room(ax, chart):
    X, signal = mixed()
    X["shop"] = r"$\broken{$ " + X["shop"]
    X.columns = [rf"$\oops$ {'very long ' * 30}{name}{' too' * 30}" for name in X.columns]
    y = np.array([r"$\frac$", "_hidden"])[labels(signal)]
    model = AnyBoostClassifier(n_estimators=3).fit(X, y)
    getattr(plot, chart)(model, *[X] * chart.startswith("shap"), ax=ax)
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert ax.get_position().width > 0.45
    assert chart == "tree" or len(set(names(ax))) == 5


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01"])
def test_a_placeholder_is_named_and_not_drawn(placeholder, ax):
    days = pd.date_range("2020", periods=300).strftime("%Y-%m-%d")
    X = pd.DataFrame({"ends": [*days, *[placeholder] * 100]})
    model = AnyBoostRegressor(n_estimators=60).fit(X, np.r_[np.zeros(300), np.full(100, 5)])
    plot.partial_dependence(model, X, "ends", ax=ax)
    ax.figure.canvas.draw()
    assert np.ptp(ax.get_xlim()) < 366 and ax.get_xlabel().startswith(f"{placeholder} gives 4.9")


def test_a_shape_is_its_rows_of_the_rating_table(ax):
    X, signal = mixed(2000)
    X["size"] = np.exp(3 * X["size"])
    model = AnyBoostRegressor(loss="poisson", interactions=[("shop", "colour")])
    table = model.fit(X, np.abs(signal)).rating_table()
    rows = table.query("column == 'size'")
    band, steps, *bars = plot.shape(model, "size", ax=ax).patches
    np.testing.assert_allclose(steps.get_data().values, rows["factor"][:-1])
    np.testing.assert_allclose(
        np.log(band.get_data().values / rows["factor"][:-1]), 2 * rows["error"][:-1], 1e-3
    )
    assert len(bars) == len(rows) and ax.get_xlabel() == "size (logarithmic)"
    ax.clear()
    cells = plot.shape(model, ("shop", "colour"), ax=ax).collections[0].get_array()
    effects = table.dropna(subset="column_2").pivot(
        index="value_2", columns="value", values="effect"
    )
    shops = [label.get_text() for label in ax.get_xticklabels()]
    np.testing.assert_allclose(cells, effects.loc[names(ax), shops])
    with pytest.raises(ValueError, match=r"no shape.*its pairs are \[\('shop', 'colour'\)\]"):
        plot.shape(model, ("size", "day"), ax=ax)


def test_the_strongest_shapes_come_first():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    X, signal = mixed()
    model = AnyBoostRegressor(interactions=0).fit(X, signal + 20 * X["sale"])
    drawn = plot.shapes(model, top=9)
    assert len(drawn) == X.shape[1] and drawn[0].get_xlabel() == "sale"
    pyplot.close(drawn[0].figure)
