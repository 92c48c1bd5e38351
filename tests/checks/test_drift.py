from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from anyboost import AnyBoostClassifier, AnyBoostRegressor, Model


def findings(model, X):
    table = model.check_data(X)
    pairs = zip(np.asarray(table["column"]), np.asarray(table["finding"]), strict=True)
    return {name: finding for name, finding in pairs if finding}


@pytest.fixture
def model(loans):
    return AnyBoostClassifier(n_estimators=30).fit(*loans(3000))


def test_broken_columns_come_first_by_the_models_reliance(model, loans):
    X = loans(500, seed=1)[0]
    broken = X.assign(age=X.age * 365, job=X.job.str.upper(), income=np.nan)
    table = model.check_data(broken).set_index("column")
    shares = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert list(table.index) == [*shares.drop("noise").sort_values(ascending=False).index, "noise"]
    assert table.reliance.to_dict() == shares.to_dict()
    assert (table.difference[:3] > 0.97).all() and table.impact["noise"] == 0
    np.testing.assert_allclose(table.impact[:3], (table.difference * table.reliance)[:3])
    assert table.finding["income"] == "100% of values are missing, against 0% in training"
    assert table.finding["job"].startswith("100% of values are unseen levels")
    assert table.finding["age"].startswith("100% of values are above 69, against 0%")


@pytest.mark.parametrize("rows", [1, 3, 20, 200, 12_000])
def test_rows_like_those_of_training_have_no_findings(model, loans, rows):
    assert not any(findings(model, loans(rows, seed)[0]) for seed in range(1, 9))


def test_the_difference_is_the_total_variation_distance(rng):
    X = {"kind": ["a"] * 300 + ["b"] * 200, "flag": [True] * 100 + [False] * 400}
    model = AnyBoostRegressor(n_estimators=1).fit(X, rng.normal(size=500))
    new = pl.DataFrame({"kind": ["a"] * 30 + ["b"] * 60 + [None] * 10, "flag": [True] * 100})
    table = model.check_data(new)
    assert dict(table["column", "difference"].rows()) == pytest.approx({"kind": 0.3, "flag": 0.8})


def test_a_value_that_most_rows_have(rng):
    X = np.column_stack([np.full(400, 0.3), rng.random(400) < 0.1]).astype(np.float32)
    model = AnyBoostRegressor(n_estimators=1).fit(X, rng.normal(size=400))
    assert not findings(model, np.column_stack([np.full(400, 0.3), X[:, 1]]))
    assert "below 0.3" in findings(model, X - [1, 0])["x0"]
    assert list(findings(model, X + np.array([0, 1]))) == ["x1"]


def test_later_dates_and_the_usual_newcomers_are_expected(rng):
    def table(start, rows):
        shops = np.char.add("s", rng.integers(1500, size=rows).astype(str))
        return pd.DataFrame({"day": pd.date_range(start, periods=rows, freq="h"), "shop": shops})

    model = AnyBoostRegressor(n_estimators=1).fit(table("2020", 3000), rng.normal(size=3000))
    assert not findings(model, table("2021", 3000))
    wrong = table("1970", 300)
    assert set(findings(model, wrong.assign(shop=wrong.shop.str.upper()))) == {"day", "shop"}


@pytest.mark.parametrize("rows", [3, 8, 50, 3000])
def test_the_profile_holds_no_rows_own_value(rows, rng):
    X = np.column_stack([rng.lognormal(10, 2, rows), rng.normal(size=rows) * 1e-9])
    marks = AnyBoostRegressor(n_estimators=1).fit(X, X[:, 0]).model_.profile.marks
    assert not np.isin(marks, X.astype(np.float32)).any()


def test_a_wide_sparse_table_has_the_columns_that_matter(rng):
    X = sparse.random_array((300, 3000), density=0.01, random_state=rng).tolil()
    X[:, [2999]] = (y := rng.normal(size=(300, 1)))
    model = AnyBoostRegressor(n_estimators=2).fit(X.tocsr(), y[:, 0] + rng.normal(size=300))
    assert len(model.check_data(X)) == 1000
    X[:, [2999]] = 0
    assert list(findings(model, X)) == ["x2999"]


def test_extreme_values_and_empty_columns():
    X = {"huge": [np.inf, -np.inf, 1e300, -1e300] * 20, "empty": [np.nan] * 80}
    model = AnyBoostRegressor(n_estimators=1).fit(X, range(80))
    assert not findings(model, X)
    assert list(findings(model, X | {"huge": [0.0] * 80})) == ["huge"]


def test_the_profile_is_saved_and_checked(model, loans, tmp_path):
    X, path, fitted = loans(100, seed=1)[0].assign(age=5), tmp_path / "model.abm", model.model_
    model.save(path)
    assert Model.load(path).check_data(X).equals(model.check_data(X))
    with pytest.raises(ValueError, match="no rows"):
        model.check_data(X[:0])
    replace(fitted, profile=None).save(path)
    with pytest.raises(ValueError, match=r"no profile.*train it again"):
        Model.load(path).check_data(X)
    replace(fitted, profile=fitted.profile._replace(positions=np.arange(1, 5))).save(path)
    with pytest.raises(ValueError, match="damaged"):
        Model.load(path)


def shops(shares, rows, rng):
    return {"shop": rng.choice([f"s{n}" for n in range(len(shares))], rows, p=shares / sum(shares))}


def test_the_finding_names_the_level_that_moved_most(rng):
    shares = np.r_[12.0, np.full(9, 3), np.ones(20)]
    model = AnyBoostRegressor(n_estimators=1).fit(shops(shares, 3000, rng), rng.normal(size=3000))
    fallen, risen = shops(np.r_[0, shares[1:]], 2000, rng), shops(np.r_[shares[:-1], 60], 2000, rng)
    assert findings(model, fallen)["shop"].startswith("0% of values are 's0', against 2")
    assert "values are 's29', against at most" in findings(model, risen)["shop"]


@pytest.mark.parametrize(("value", "side"), [(999, "above 69"), (-1, "below 20")])
def test_a_few_values_out_of_range_are_noticed(model, loans, value, side):
    X = loans(500, seed=1)[0]
    X.loc[:9, "age"] = value
    assert findings(model, X) == {"age": f"10 of 500 values are out of range, {side}"}


def test_a_long_tail_is_not_out_of_range(rng):
    model = AnyBoostRegressor(n_estimators=1).fit(rng.pareto(1, (500, 30)), rng.normal(size=500))
    assert not findings(model, rng.pareto(1, (5000, 30)))


def test_a_flood_of_one_placeholder_is_noticed(rng):
    days = pd.date_range("2020", periods=600).strftime("%Y-%m-%d")
    X = pd.DataFrame({"ends": np.where(rng.random(600) < 0.3, "9999-12-31", days)})
    model = AnyBoostRegressor(n_estimators=1).fit(X, rng.normal(size=600))
    assert not findings(model, X.replace("^2020", "2024", regex=True))
    assert findings(model, X.assign(ends="9999-12-31"))["ends"].startswith("100% of values")


def test_a_finding_names_a_hashed_level_by_its_text(rng):
    X = {"sender": ["ann@example.org", "bob@example.org"] * 100}
    model = AnyBoostRegressor(n_estimators=1).fit(X, rng.normal(size=200))
    assert "'bob@example.org'" in findings(model, {"sender": ["bob@example.org"] * 99})["sender"]


def test_a_flood_of_a_level_that_the_profile_pools_is_noticed(rng):
    shares = np.ones(200)
    model = AnyBoostRegressor(n_estimators=1).fit(shops(shares, 3000, rng), rng.normal(size=3000))
    for level in range(0, 200, 20):
        flooded = shops(shares + 100 * (np.arange(200) == level), 500, rng)
        assert f"values are 's{level}'" in findings(model, flooded)["shop"]
    assert not any(findings(model, shops(shares, rows, rng)) for rows in (5, 20, 100, 5000))
