import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import cross_val_score
from support.paths import ROOT
from support.survival import ERRORS, SCALE, SLOPES, patients, visited
from support.textbook import leaf_values

import anyboost
from anyboost import AnyBoostSurvival, metrics, plot

X, y, TIMES = patients()
X_new, y_new, _ = patients(seed=1)
ROWS, AT = np.arange(len(X)), [1, 4, 10]
both_losses = pytest.mark.parametrize("loss", ["cox", "aft"])


def short(**params):
    return AnyBoostSurvival(**{"n_estimators": 15, "n_jobs": 1} | params)


@pytest.mark.parametrize(
    ("params", "given", "loss"),
    [({}, y, "cox"), ({"distribution": "weibull"}, y, "aft"), ({}, visited(TIMES), "aft")],
)
def test_the_defaults_come_near_the_true_risks_and_curves(params, given, loss):
    model, risks = AnyBoostSurvival(**params).fit(X, given), X_new @ SLOPES
    assert model.chosen_params_["loss"] == loss
    assert model.score(X_new, y_new) > metrics.concordance_score(y_new, risks) - 0.03
    truth = ERRORS["weibull"].sf((np.log(AT) - 2 + risks[:, None]) / SCALE)
    assert np.abs(model.predict_survival(X_new, AT) - truth).mean() < 0.07
    again = AnyBoostSurvival(**params | model.chosen_params_).fit(X, given)
    assert leaf_values(again) == leaf_values(model)


def test_the_scale_comes_from_rows_that_the_trees_have_not_seen():
    overfit = {"loss": "aft", "learning_rate": 0.5, "max_depth": 8}
    model = short(**overfit, early_stopping_rounds=15).fit(X, y, X_val=X_new, y_val=y_new)
    scale = model.model_.baseline.scale
    unwatched = short(**overfit, n_estimators=model.n_estimators_).fit(X, y)
    assert scale > 1.1 * unwatched.model_.baseline.scale


@both_losses
def test_every_form_of_y_gives_one_model(loss):
    time, event = y.values()
    forms = [
        pd.DataFrame({"event": event.astype(int), "time": time}),
        pd.DataFrame(y).convert_dtypes(),
        pl.DataFrame(y),
        pa.table(y),
        np.column_stack([time, event]),
        np.rec.fromarrays([event, time], names=["Status", "Survival_in_days"]),
        {"lower": time, "upper": np.where(event, time, np.inf)},
        pl.DataFrame({"lower": time, "upper": np.where(event, time, None).tolist()}),
    ]
    expected = short(loss=loss, n_estimators=3).fit(X, y)
    for form in forms:
        model = short(loss=loss, n_estimators=3).fit(X, form)
        np.testing.assert_array_equal(model.predict(X), expected.predict(X))
        assert model.score(X, form) == expected.score(X, y)


@both_losses
def test_the_unit_of_time_and_the_threads_do_not_matter(loss):
    expected = short(loss=loss).fit(X, y).predict_survival(X_new, AT)
    in_seconds = short(loss=loss).fit(X, y | {"time": y["time"] * 86400})
    found = in_seconds.predict_survival(X_new, np.multiply(AT, 86400))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    found = short(loss=loss, n_jobs=2).fit(X, y).predict_survival(X_new, AT)
    np.testing.assert_array_equal(found, expected)


@both_losses
def test_curves_fall_from_one_and_follow_the_risk(loss):
    model = short(loss=loss).fit(X, y)
    curves = model.predict_survival(X_new[model.predict(X_new).argsort()], [0, 1, 5, 1e3, 1e30])
    assert (curves[:, 0] == 1).all() and (curves >= 0).all()
    assert (np.diff(curves, axis=0) <= 1e-12).all() and (np.diff(curves, axis=1) <= 0).all()


@both_losses
def test_a_row_of_no_weight_is_not_read(loss):
    kept, plain = ROWS % 4 > 0, short(loss=loss, growth="leafwise")
    spoilt = y | {"time": np.where(kept, y["time"], np.nan)}
    found = plain.fit(X, spoilt, kept).predict_survival(X_new, AT)
    plain.fit(X[kept], {name: own[kept] for name, own in y.items()})
    np.testing.assert_allclose(found, plain.predict_survival(X_new, AT), atol=1e-9)


@both_losses
def test_an_offset_adds_to_the_risk(loss):
    known, rest = X[:, 0] * SLOPES[0], X[:, 1:]
    model = short(loss=loss).fit(rest, y, offset=known)
    assert model.score(rest, y, offset=known) > short(loss=loss).fit(rest, y).score(rest, y) + 0.05
    low, high = (model.predict_survival(rest, 4, offset=known + more) for more in (0, 1))
    assert (high < low).all()


@both_losses
def test_a_model_is_saved_explained_and_exported(loss, tmp_path):
    model = short(loss=loss, monotone_constraints={0: 1}).fit(X, y)
    model.save(tmp_path / "model.abm")
    opened = anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model))
    for other in *opened, anyboost.Model.load(tmp_path / "model.abm"):
        np.testing.assert_array_equal(other.predict_survival(X, AT), model.predict_survival(X, AT))
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), atol=1e-9)
    assert (np.diff(model.partial_dependence(X, 0).average) >= 0).all()
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    found = session.run(None, {session.get_inputs()[0].name: X})[0]
    np.testing.assert_allclose(found.ravel(), model.predict(X), atol=1e-5)


def test_serving_curves_needs_no_scipy(tmp_path):
    short(loss="aft").fit(X, y).save(tmp_path / "model.abm")
    code = (
        "import sys, anyboost, numpy; anyboost.Model.load('model.abm').predict_survival("
        "numpy.zeros((1, 3)), [1]); print({'scipy', 'sklearn', 'pandas'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"set()"


@pytest.mark.parametrize(
    "damage", [{"scale": -1.0}, {"distribution": "gamma"}, {"times": np.zeros(2)}, {"times": None}]
)
def test_a_damaged_baseline_is_refused(damage, tmp_path):
    model = short(n_estimators=1).fit(X, y).model_
    model.baseline = model.baseline._replace(**damage)
    model.save(tmp_path / "model.abm")
    with pytest.raises(ValueError, match="baseline"):
        anyboost.load(tmp_path / "model.abm")


@both_losses
def test_a_warm_start_keeps_the_loss(loss):
    model = short(loss=loss, growth="leafwise", n_estimators=5, warm_start=True).fit(X, y)
    model.set_params(loss="auto", n_estimators=15).fit(X, y)
    expected = short(loss=loss, growth="leafwise").fit(X, y).predict_survival(X, AT)
    np.testing.assert_allclose(model.predict_survival(X, AT), expected)
    with pytest.raises(ValueError, match="same loss"):
        model.set_params(loss={"cox": "aft", "aft": "cox"}[loss]).fit(X, y)


def test_validation_by_concordance_and_cross_validation():
    model = short(eval_metric=["concordance", metrics.concordance_score])
    curves = model.fit(X, y, X_val=X_new, y_val=y_new).evals_result_["validation"]
    assert curves["concordance"] == curves["concordance_score"]
    assert curves["concordance"][-1] == pytest.approx(model.score(X_new, y_new))
    assert cross_val_score(short(), X, pd.DataFrame(y), cv=2, error_score="raise").min() > 0.7


@pytest.mark.filterwarnings("ignore:the model did worse")
@both_losses
@pytest.mark.parametrize(
    ("time", "event"), [([3], [1]), ([3] * 30, [1] * 30), (range(1, 31), [1] + [0] * 29)]
)
def test_degenerate_outcomes_still_give_curves(loss, time, event):
    model = AnyBoostSurvival(loss=loss, learning_rate=0.5)
    curves = model.fit(X[: len(time)], {"time": time, "event": event}).predict_survival(X, [0, 40])
    assert (curves[:, 0] == 1).all() and (curves[:, 1] < 1).any() and (curves >= 0).all()


def spoilt(given, name, value):
    return given | {name: np.where(ROWS == 3, value, given[name])}


@pytest.mark.parametrize(
    ("params", "given", "message"),
    [
        ({}, y["time"], "columns 'time' and 'event'"),
        ({}, {"days": TIMES, "died": 1 + 0 * ROWS}, "it has 'days'.* 'died'"),
        ({}, {"time": TIMES[:9], "event": y["event"][:9]}, "y has 9 rows"),
        ({}, y | {"time": ROWS.astype("m8[D]")}, "convert them to numbers"),
        ({}, y | {"event": 0 * ROWS}, "no event"),
        ({}, spoilt(y, "time", -1), "time has -1.0 in row 3"),
        ({}, spoilt(y, "time", np.nan), "time has NaN .* row 3"),
        ({}, spoilt(y, "time", np.inf), "time has inf in row 3"),
        ({}, spoilt(y, "event", 2), "event has 2.0 in row 3"),
        ({}, spoilt(y, "event", "dead"), "event has .* in row"),
        ({}, spoilt(visited(TIMES), "upper", 1e-9), "row 3: that is below the lower"),
        ({}, spoilt(spoilt(visited(TIMES), "upper", None), "lower", None), "row 3: the lower"),
        ({"loss": "aft"}, spoilt(spoilt(y, "time", 0), "event", 1), "row 3: .* after time zero"),
        ({"loss": "cox"}, visited(TIMES), "row 1 .*use loss='aft'"),
        ({"loss": "cox", "distribution": "weibull"}, y, "assumes no distribution"),
        ({"loss": "survival:cox"}, y, "we call it 'cox'"),
        ({"distribution": "normal"}, y, "distribution must be"),
        ({"eval_metric": "rmse"}, y, "not a metric for survival"),
    ],
)
def test_bad_input_is_named(params, given, message):
    with pytest.raises(ValueError, match=message):
        short(**params).fit(X, given)


def test_rows_on_a_cluster_are_refused():
    import dask.array

    with pytest.raises(TypeError, match="one machine"):
        short().fit(dask.array.from_array(X), y)


def test_y_may_name_columns_of_x():
    table, names = pd.DataFrame(X, columns=list("abc")).assign(**y), ["time", "event"]
    assert short().fit(table, names).score(table, names) == short().fit(X, y).score(X, y)


@both_losses
def test_a_saved_fixture_gives_its_curves(loss):
    path = ROOT / "tests" / "fixtures" / f"survival_{loss}"
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    curves = anyboost.Model.load(path.with_suffix(".abm")).predict_survival(expected["X"], AT)
    np.testing.assert_allclose(curves, expected["curves"], rtol=1e-12)


def test_bad_times_and_other_models_are_refused():
    with pytest.raises(ValueError, match=r"times has -1.0 in row 1"):
        short(n_estimators=1).fit(X, y).predict_survival(X, [1, -1])
    with pytest.raises(ValueError, match="needs a survival model"):
        anyboost.AnyBoostRegressor(n_estimators=1).fit(X, TIMES).model_.predict_survival(X, 1)


def test_the_plot_has_each_rows_curve_or_each_groups_beside_what_happened():
    from matplotlib.figure import Figure

    model = short().fit(X, y)
    (line,) = plot.survival_curves(model, X[:1], ax=Figure().subplots()).lines
    np.testing.assert_allclose(line.get_ydata(), model.predict_survival(X[:1], line.get_xdata())[0])
    lines = plot.survival_curves(model, X, y, groups=2, ax=Figure().subplots()).lines
    low, low_seen, high, high_seen = (np.interp(5, *line.get_data()) for line in lines[:4])
    assert low_seen > low - 0.1 > high + 0.1 > high_seen
