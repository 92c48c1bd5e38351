"""`evaluate` against scikit-learn, SciPy and the definitions, for each kind of model."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special, stats
from sklearn import metrics
from support.frames import ADDITIVE_MODELS, TREE_MODELS, fitted, mixed, target_of

import anyboost
from anyboost import (
    AnyBoostClassifier,
    AnyBoostRanker,
    AnyBoostRegressor,
    AnyBoostSurvival,
    evaluate,
)
from anyboost.losses import Huber, Loss, Tweedie
from anyboost.metrics import concordance_score, ndcg_score

random, ROWS = np.random.default_rng(0), 1500
X = pd.DataFrame(
    {"age": random.uniform(18, 80, ROWS), "region": random.choice(["N", "S", "E", None], ROWS)}
)
YEARS, WEIGHT = random.uniform(0.05, 1, ROWS), random.integers(0, 4, ROWS)
RATE = np.exp((40 - X.age) / 30 + 0.4 * (X.region == "S")).to_numpy()
CLAIMS = random.poisson(RATE * YEARS)
BAD = CLAIMS > 0
LABELS = np.where(BAD, "bad", "good")
FEW = {"n_estimators": 6, "growth": "leafwise", "max_leaves": 3, "learning_rate": 0.5}


def scores(result):
    return result.scores.set_index("metric")


@pytest.fixture(scope="module")
def tariff():
    return AnyBoostRegressor(**FEW).fit(X, CLAIMS, exposure=YEARS)


@pytest.fixture(scope="module")
def card():
    return AnyBoostClassifier(**FEW, pos_label="bad", threshold=0.3).fit(X, LABELS)


@pytest.mark.parametrize(
    ("loss", "power"), [("poisson", 1), ("gamma", 2), ("tweedie", 1.5), (Tweedie(1.2), 1.2)]
)
def test_the_deviance_comes_first_and_survives_a_file(loss, power, tmp_path):
    y = CLAIMS + 0.5 * (power == 2)
    model = AnyBoostRegressor(**FEW, loss=loss).fit(X, y, exposure=YEARS)
    model.save(tmp_path / "model.abm")
    loaded = anyboost.Model.load(tmp_path / "model.abm")
    first = evaluate(loaded, X, y, exposure=YEARS, sample_weight=WEIGHT).scores.iloc[0]

    def deviance(predicted):
        return metrics.mean_tweedie_deviance(y, predicted, power=power, sample_weight=WEIGHT)

    best_rate = np.average(y / YEARS, weights=WEIGHT * YEARS ** (2 - power))
    assert first["metric"].endswith("_deviance")
    assert first["model"] == pytest.approx(deviance(model.predict(X, exposure=YEARS)))
    assert first["baseline"] == pytest.approx(deviance(best_rate * YEARS))


def test_gini_is_the_mean_difference_by_predicted_rate(tariff):
    found = scores(evaluate(tariff, X, CLAIMS, exposure=YEARS))
    rate = tariff.predict(X, exposure=1)
    assert len(set(rate)) < 50
    by_pairs = CLAIMS @ np.sign(rate[:, None] - rate) @ YEARS / (CLAIMS.sum() * YEARS.sum())
    assert found.model["gini"] == pytest.approx(by_pairs)
    assert found.baseline["gini"] == pytest.approx(0, abs=1e-12)
    assert found.model["mae"] < found.baseline["mae"]


def test_deciles_share_the_exposure_by_predicted_rate(tariff):
    smooth = AnyBoostRegressor(learner="linear", n_estimators=5).fit(X, CLAIMS, exposure=YEARS)
    lift = evaluate(smooth, X, CLAIMS, exposure=YEARS).lift
    assert lift.exposure.tolist() == pytest.approx([YEARS.sum() / 10] * 10, abs=1)
    top = np.argsort(smooth.predict(X, exposure=1))[-lift.rows.iloc[-1] :]
    assert lift.actual.iloc[-1] == pytest.approx(CLAIMS[top].sum() / YEARS[top].sum())
    assert lift.lift.iloc[-1] == pytest.approx(lift.actual.iloc[-1] * YEARS.sum() / CLAIMS.sum())


def test_nothing_depends_on_the_order_of_rows_or_on_how_columns_are_given(tariff):
    table = X.assign(y=CLAIMS, years=YEARS, old=YEARS * np.where(X.age < 40, 1.5, 0.5))
    first = evaluate(tariff, table, "y", exposure="years", by=["region", "age"], against="old")
    rows = table.sort_values("y")
    by = {"region": rows.region, "age": rows.age.to_numpy()}
    second = evaluate(tariff, rows, rows.y, offset=np.log(rows.years), by=by, against=rows.old)
    for name in "scores", "segments", "lift", "double_lift":
        ours, theirs = getattr(first, name), getattr(second, name)
        estimates = [column for column in ours if not column.endswith(("_low", "_high"))]
        pd.testing.assert_frame_equal(ours[estimates], theirs[estimates])
    third = evaluate(tariff, rows, "y", exposure="years", by=rows[[*by]], against="old")
    pd.testing.assert_frame_equal(first.segments, third.segments)


def test_segments_match_a_group_by(tariff):
    table = X.assign(y=CLAIMS, e=YEARS, w=WEIGHT, p=tariff.predict(X, exposure=YEARS))
    found = evaluate(tariff, table, "y", exposure="e", sample_weight="w", by="region").segments
    assert found.segment.tolist() == ["(all)", "E", "N", "S", "(missing)"]
    table = table[table.w > 0]
    groups = [table, *(rows for _, rows in table.groupby("region", dropna=False))]
    for line, rows in zip(found.itertuples(), groups, strict=True):
        assert line.rows == len(rows)
        assert line.actual_over_expected == pytest.approx(rows.w @ rows.y / (rows.w @ rows.p))
        deviance = metrics.mean_poisson_deviance(rows.y, rows.p, sample_weight=rows.w)
        assert line.poisson_deviance == pytest.approx(deviance)


def test_how_columns_are_cut(card):
    def cut(values):
        found = evaluate(card, X, LABELS, by=values).segments[1:]
        return dict(zip(found.segment, found.rows, strict=True))

    numbers = np.arange(ROWS)
    assert cut(np.where(numbers < 1000, numbers, np.nan)) == {
        **{f"{low} to {low + 199}": 200 for low in range(0, 1000, 200)}, "(missing)": 500,
    }  # fmt: skip
    assert list(cut((numbers % 3 * 5).tolist())) == ["0", "5", "10"]
    assert next(iter(cut(pd.date_range("2020", periods=ROWS)))) == "2020-01-01 to 2020-10-26"
    grades = pd.Categorical.from_codes(numbers % 2, ["low", "high", "never"], ordered=True)
    assert list(cut(pd.Series(grades))) == ["low", "high"]
    assert cut(np.minimum(numbers, 119).astype(str))["(others)"] == 20
    assert cut([None] * ROWS) == {"(missing)": ROWS}


def test_a_classifier_speaks_of_its_positive_class_and_threshold(card):
    result = evaluate(card, X, LABELS, sample_weight=WEIGHT, by="region")
    chances, found = card.predict_proba(X)[:, 0], scores(result).model
    auc = metrics.roc_auc_score(BAD, chances, sample_weight=WEIGHT)
    ks = stats.ks_2samp(*(chances[side].repeat(WEIGHT[side]) for side in (BAD, ~BAD))).statistic
    assert found[["auc", "gini", "ks"]].tolist() == pytest.approx([auc, 2 * auc - 1, ks])
    assert found["accuracy"] == pytest.approx(card.score(X, LABELS, WEIGHT))
    south, line = (X.region == "S").to_numpy(), result.segments.set_index("segment").loc["S"]
    chosen, weight = card.predict(X)[south] == "bad", WEIGHT[south]
    wrong = metrics.confusion_matrix(BAD[south], chosen, sample_weight=weight, normalize="true")
    assert line.selection_rate == pytest.approx(np.average(chosen, weights=weight))
    assert [line.false_positive_rate, line.false_negative_rate] == pytest.approx(wrong.flat[1:3])
    line = evaluate(card, X, LABELS).segments.iloc[0]
    wilson = stats.binomtest((chances >= 0.3).sum(), ROWS).proportion_ci(method="wilson")
    assert (line.selection_rate_low, line.selection_rate_high) == pytest.approx(wilson)


@pytest.mark.parametrize("class_weight", [None, {"bad": 3}])
def test_the_cheapest_threshold_can_be_given_to_the_model(class_weight):
    model = AnyBoostClassifier(n_estimators=20, pos_label="bad", class_weight=class_weight)
    table = evaluate(model.fit(X, LABELS), X, LABELS, false_negative_cost=2.5).thresholds

    def cost(chosen):
        return np.mean((chosen & ~BAD) + 2.5 * (~chosen & BAD))

    chances, best = model.predict_proba(X)[:, 0], table.loc[table.cost.idxmin()]
    assert best.cost == pytest.approx(min(cost(chances >= one) for one in chances))
    model.set_params(threshold=best.threshold)
    assert cost(model.predict(X) == "bad") == pytest.approx(best.cost)


def test_against_a_model_or_its_probabilities_in_any_form(card):
    other = AnyBoostClassifier(learner="linear", n_estimators=5).fit(X, LABELS)
    chances = other.predict_proba(X)
    for against in other, other.model_, chances, chances[:, 0]:
        found = scores(evaluate(card, X, LABELS, against=against))
        assert found.against["log_loss"] == pytest.approx(metrics.log_loss(BAD, chances[:, 0]))
        assert found.difference["auc"] == pytest.approx(found.model["auc"] - found.against["auc"])
    found = scores(evaluate(other, X, LABELS, against=card))
    assert found.against["accuracy"] == pytest.approx(card.score(X, LABELS))


def test_the_other_model_gets_the_exposure_only_if_it_was_fitted_with_one(tariff):
    table = X.assign(years=YEARS)
    other = AnyBoostRegressor(**FEW, loss="poisson").fit(table, CLAIMS)
    result = evaluate(tariff, table, CLAIMS, exposure="years", against=other)
    theirs, ours = other.predict(table), tariff.predict(X, exposure=YEARS)
    assert result.scores.against[0] == pytest.approx(metrics.mean_poisson_deviance(CLAIMS, theirs))
    line = result.double_lift.iloc[0]
    lowest = np.argsort(ours / theirs)[: int(line.rows)]
    means = [values[lowest].sum() / YEARS[lowest].sum() for values in (CLAIMS, ours, theirs)]
    assert line[["actual", "expected", "expected_against"]].tolist() == pytest.approx(means)


@pytest.mark.parametrize("name", [*TREE_MODELS, *ADDITIVE_MODELS])
def test_every_model_ties_with_itself_and_with_its_predictions(name):
    model, rows, y = fitted(name), mixed()[0], target_of(name)
    qid = np.arange(400) // 10 if name == "ranker" else None
    for against in model, getattr(model, "predict_proba", model.predict)(rows):
        if name != "doom" or against is model:  # whose probabilities are all 0 or 1
            found = evaluate(model, rows, y, qid=qid, against=against).scores
            assert found.against.tolist() == pytest.approx(found.model.tolist())


def test_many_classes_and_labels_have_rows_for_each():
    grades = pd.Series(pd.Categorical.from_codes(CLAIMS.clip(0, 2), ["no", "few", "lots"], True))
    model = AnyBoostClassifier(**FEW, loss="ordinal").fit(X, grades)
    found = evaluate(model, X, grades, against=model.predict_proba(X)).segments.set_index("output")
    expected = dict(zip(model.classes_, model.predict_proba(X).mean(axis=0), strict=True))
    assert found.expected.to_dict() == pytest.approx(expected)
    assert found.expected_against.to_dict() == pytest.approx(expected)
    assert found.selection_rate["no"] == np.mean(model.predict(X) == "no")
    labels = pd.DataFrame({"bad": BAD, "old": X.age + 20 * WEIGHT > 80})
    model = AnyBoostClassifier(**FEW).fit(X, labels)
    found = evaluate(model, X, labels[["old", "bad"]], against=model).segments.set_index("output")
    assert found.actual.to_dict() == pytest.approx(labels.mean().to_dict())
    recall = metrics.recall_score(BAD, model.predict(X)[:, 0])
    assert found.false_negative_rate["bad"] == pytest.approx(1 - recall)


def test_quantiles_promise_a_share_and_signed_targets_have_no_ratio():
    y = np.log(RATE) + np.sin(np.arange(ROWS))
    model = AnyBoostRegressor(**FEW, quantile=[0.1, 0.9]).fit(X, y)
    found = evaluate(model, X, y).segments
    assert found.actual.tolist() == pytest.approx((y[:, None] <= model.predict(X)).mean(axis=0))
    assert found.expected.tolist() == pytest.approx([0.1, 0.9])
    model = AnyBoostRegressor(**FEW, loss=Huber(0.5)).fit(X, y)
    line, errors = evaluate(model, X, y).segments.iloc[0], y - model.predict(X)
    interval = stats.ttest_1samp(errors, 0).confidence_interval()
    assert (line.actual_less_expected_low, line.actual_less_expected_high) == pytest.approx(
        interval
    )
    assert line.huber_loss == pytest.approx(special.huber(0.5, errors).mean())


def test_a_distribution_is_compared_with_a_point_forecast_where_it_can_be(tariff):
    model = AnyBoostRegressor(**FEW, loss="negative_binomial").fit(X, CLAIMS, exposure=YEARS)
    found = scores(evaluate(model, X, CLAIMS, exposure=YEARS, against=tariff))
    nll = -model.predict_distribution(X, exposure=YEARS).logpmf(CLAIMS).mean()
    assert found.index[0] == "nll" and found.model["nll"] == pytest.approx(nll, rel=1e-5)
    assert found.model["nll"] < found.baseline["nll"] and abs(found.baseline["gini"]) < 1e-9
    assert np.isnan(found.against["nll"]) and found.against["rmse"] > 0


class Quartic(Loss):
    def value(self, y, score):
        return (score - y) ** 4


def test_a_custom_loss_comes_first_unless_a_file_has_dropped_it(tmp_path):
    model = AnyBoostRegressor(**FEW, loss=Quartic()).fit(X, RATE)
    first = evaluate(model, X, RATE).scores.iloc[0]
    assert first["model"] == pytest.approx(np.mean((model.predict(X) - RATE) ** 4))
    model.save(tmp_path / "model.abm")
    result = evaluate(anyboost.load(tmp_path / "model.abm"), X, RATE)
    assert result.scores.metric[0] == "rmse" and "does not hold its loss, 'Quartic'" in repr(result)


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival_compares_events_with_the_hazard(loss):
    times = np.random.default_rng(1).exponential(1 / RATE) + 0.01
    y = pd.DataFrame({"time": np.minimum(times, 2 * YEARS), "event": times <= 2 * YEARS})
    model = AnyBoostSurvival(**FEW, loss=loss).fit(X, y)
    result = evaluate(model, X, y, by="region", against=RATE)
    found, line = scores(result), result.segments.iloc[0]
    assert found.index.tolist() == [f"{loss}_loss", "concordance", "integrated_brier"]
    assert (found.model < found.baseline).tolist() == [True, False, True]
    assert found.against.dropna().to_dict() == {"concordance": concordance_score(y, RATE)}
    hazards = -np.log(model.predict_survival(X, y.time).diagonal())
    assert line.actual_over_expected == pytest.approx(y.event.sum() / hazards.sum())
    assert evaluate(model, X, y, against=model).scores.difference.tolist() == [0, 0, 0]


def test_ranking_goes_by_whole_queries():
    table = X.assign(query=np.arange(ROWS) // 10, y=CLAIMS)
    model, late = AnyBoostRanker(**FEW).fit(table, "y", qid="query"), table["query"] >= 100
    result = evaluate(model, table, "y", by=late, against=RATE)
    ours, theirs = (
        ndcg_score(CLAIMS[late], values[late], qid=table["query"][late])
        for values in (model.predict(X), RATE)
    )
    line = result.segments.iloc[-1]
    assert [line["ndcg@10"], line.difference] == pytest.approx([ours, ours - theirs])
    assert result.lift.lift.iloc[-1] > 1.5 > 0.7 > result.lift.lift.iloc[0]
    with pytest.raises(ValueError, match="whole queries, but 'region' varies"):
        evaluate(model, table, "y", by="region")


def test_tables_come_in_the_kind_of_frame_given_and_text_stays_text(card):
    polars = pytest.importorskip("polars")
    table = pa.table(X).append_column("<b>", [["<i>\n"] * 700 + ["b"] * 800])
    result = evaluate(card, table, LABELS, by="<b>")
    assert isinstance(result.lift, pa.Table) and result.double_lift is None
    assert "<i>" not in result._repr_html_() and r"<b>    <i>\n " in repr(result)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    frame = evaluate(card, polars.from_arrow(table), LABELS, by="<b>").segments
    assert frame.equals(polars.from_arrow(result.segments))


def test_few_rows_give_what_they_can(card, tariff):
    assert evaluate(card, X[~BAD], LABELS[~BAD]).scores.metric.tolist() == ["log_loss", "accuracy"]
    found = evaluate(tariff, X[:1], [0], exposure=1.0, by="age").scores
    assert found.model[0] > 0 and found.model_low.isna().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "sex"}, "by names the column 'sex'"),
        ({"by": np.zeros(3)}, "by has 3 rows"),
        ({"against": BAD}, "give probabilities"),
        ({"against": np.full((ROWS, 3), 0.3)}, "3 columns, but needs 2"),
        ({"against": np.where(BAD, np.nan, 0.5)}, "against has NaN"),
        ({"false_negative_cost": -1}, "0 or more"),
        ({"exposure": YEARS}, "log link"),
        ({"y": np.where(BAD, "ugly", "good")}, "'ugly' in row"),
    ],
)
def test_bad_input_is_named(card, arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(card, X, **{"y": LABELS} | arguments)


def test_what_cannot_be_evaluated_is_refused(card, tariff):
    with pytest.raises(ValueError, match="must predict the classes 'bad', 'good'"):
        evaluate(card, X, LABELS, against=AnyBoostRegressor(**FEW).fit(X, RATE))
    with pytest.raises(ValueError, match=r"-1.0 in row 2.*zero or more"):
        evaluate(tariff, X[:3], [1, 1, -1], exposure=1.0, sample_weight=[0, 1, 1])
    with pytest.raises(TypeError, match="backtest_"):
        evaluate(anyboost.AnyBoostForecaster(horizon=1, time="t"), X, CLAIMS)
    with pytest.warns(UserWarning, match="region has the index of X in another order"):
        evaluate(card, X, LABELS, by=X.region[::-1])


def test_the_charts_draw_the_tables(card, tariff):
    figure = pytest.importorskip("matplotlib.figure")

    def line(name, result):
        return getattr(anyboost.plot, name)(result, ax=figure.Figure().add_subplot()).lines[0]

    result, chances = evaluate(card, X, LABELS), card.predict_proba(X)[:, 0]
    area = metrics.auc(*line("roc", result).get_data())
    assert area == pytest.approx(metrics.roc_auc_score(BAD, chances))
    precision, recall, _ = metrics.precision_recall_curve(BAD, chances)
    drawn = line("precision_recall", result).get_xydata()[:-1]
    np.testing.assert_allclose(drawn, np.c_[recall, precision][:-1])
    assert line("lift", result).get_ydata().tolist() == result.lift.actual.tolist()
    with pytest.raises(ValueError, match="only a classifier"):
        line("cost", evaluate(tariff, X, CLAIMS, exposure=YEARS))
