import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import inspection
from sklearn.exceptions import NotFittedError
from support.datasets import numbers
from support.frames import fitted, mixed, new_rows

from anyboost import AnyBoostRegressor


@pytest.mark.parametrize("name", ["pairs", "poisson", "classes", "ranker", "spline"])
@pytest.mark.parametrize("column", ["size", "colour", "day", "sale"])
def test_partial_dependence_is_the_mean_prediction(name, column):
    model, X = fitted(name), mixed(60)[0]
    values, average = model.partial_dependence(X, column, points=4)
    predict = getattr(model, "predict_proba", model.predict)
    assert 2 <= len(values) <= 4
    assert pd.Series(values).isin(X[column]).all()
    wanted = [predict(X.assign(**{column: value})).mean(axis=0) for value in values]
    np.testing.assert_allclose(average, wanted)


@pytest.mark.parametrize("column", [0, 1, 3])
def test_partial_dependence_on_sparse_rows(column):
    X, y = numbers()
    X[X < 0] = 0
    model, matrix = AnyBoostRegressor(n_estimators=5).fit(X, y), sparse.csr_array(X)
    found = model.partial_dependence(matrix, column)
    np.testing.assert_array_equal(found, model.partial_dependence(X, column))
    np.testing.assert_array_equal(matrix.toarray(), X)


@pytest.mark.parametrize("name", ["pairs", "classes", "spline"])
@pytest.mark.parametrize("pair", [("size", "colour"), ("day", "size"), ["sale", "day"]])
def test_two_way_dependence_is_the_mean_prediction(name, pair):
    model, X = fitted(name), mixed(60)[0]
    (firsts, seconds), average = model.partial_dependence(X, pair, points=3)
    predict = getattr(model, "predict_proba", model.predict)
    wanted = [
        [predict(X.assign(**{pair[0]: first, pair[1]: second})).mean(axis=0) for second in seconds]
        for first in firsts
    ]
    np.testing.assert_allclose(average, wanted)


def test_two_way_dependence_on_sparse_rows():
    X, y = numbers()
    X[X < 0] = 0
    model = AnyBoostRegressor(n_estimators=5).fit(X, y)
    dense, stored = (
        model.partial_dependence(M, (1, 0), points=4) for M in (X, sparse.csr_array(X))
    )
    np.testing.assert_array_equal(stored.average, dense.average)
    assert np.ptp(dense.average, axis=0).any() and np.ptp(dense.average, axis=1).any()


def test_partial_dependence_names_what_is_wrong():
    model, X = fitted("leafwise"), new_rows()
    with pytest.raises(ValueError, match="names the column 'sise'"):
        model.partial_dependence(X, "sise")
    with pytest.raises(ValueError, match="'size' of X has only missing"):
        model.partial_dependence(X.assign(size=np.nan), "size")
    for columns in ("size", "size"), ("size", "day", "sale"), ():
        with pytest.raises(ValueError, match="one column, or two that differ"):
            model.partial_dependence(X, columns)


def test_scikit_learn_s_tools_take_raw_frames():
    model, (X, y) = fitted("pairs"), mixed()
    values, average = model.partial_dependence(X, "shop")
    theirs = inspection.partial_dependence(model, X, ["shop"], categorical_features=["shop"])
    np.testing.assert_array_equal(theirs["grid_values"][0], np.sort(values))
    np.testing.assert_allclose(theirs["average"][0], average[values.argsort()])
    values, average = model.partial_dependence(X, "size")
    theirs = inspection.partial_dependence(model, X, ["size"], custom_values={"size": values})
    np.testing.assert_allclose(theirs["average"][0], average)
    drops = inspection.permutation_importance(model, X, y, n_repeats=1, random_state=0)
    assert drops.importances_mean[0] > 0.1


def walk(nodes, row, levels):
    """The leaf that a row reaches by the table alone."""
    node = nodes[0]
    while node["leaf"] is None:
        value = row[node["column"]]
        if pd.isna(value):
            holds = node["missing"]
        elif node["categories"] is None:
            number = value.timestamp() if isinstance(value, pd.Timestamp) else value
            holds = number <= node["threshold"]
        else:
            holds = value in node["categories"] if value in levels else node["unseen"]
        node = nodes[node["yes"] if holds else node["no"]]
    return node


@pytest.mark.parametrize(
    "name", ["leafwise", "symmetric", "statistics", "classes", "vector leaves", "arcing"]
)
def test_the_table_alone_gives_the_predictions(name):
    model, X = fitted(name), new_rows()
    table, leaves = model.tree_table().to_pylist(), model.apply(X)
    levels = {*mixed()[0]["shop"], *mixed()[0]["colour"]}
    scores = np.tile(model.model_.ensemble.base / model.model_.ensemble.divisor, (len(X), 1))
    for tree in range(leaves.shape[1]):
        nodes = [node for node in table if node["tree"] == tree]
        for place, row in enumerate(X.to_dict("records")):
            leaf = walk(nodes, row, levels)
            assert leaf["leaf"] == leaves[place, tree]
            scores[place, slice(None) if leaf["output"] is None else leaf["output"]] += leaf[
                "value"
            ]
    np.testing.assert_allclose(scores, model.model_.raw_scores(X), atol=1e-12)


def test_importances_are_the_table_s_totals():
    model = fitted("statistics")
    gains = model.tree_table().to_pandas().groupby("column")["gain"]
    for kind, totals in ("gain", gains.sum()), ("split", gains.count()):
        wanted = totals.reindex(model.feature_names_in_, fill_value=0)
        np.testing.assert_allclose(model.importances(kind), wanted)


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (["b\n", "a", "c"], r"x in {'b\n'}"),
        ([None, "a", "c"], "x is missing"),
        ([np.nan, 1.0, 2.0], "x is not missing"),
        ([False, True, True], "x is False"),
        ([1.0, 2.0, 3.0], "x <= 1"),
        (pd.to_datetime(["2024-03-01", "2024-03-03", "2024-03-09"]), "x <= 2024-03-0"),
    ],
)
def test_a_tree_as_text(values, condition):
    X, y = pd.DataFrame({"x": values}).iloc[[0, 1, 2] * 100], [3.0, 0, 0] * 100
    model = AnyBoostRegressor(
        n_estimators=1, growth="leafwise", max_leaves=2, learning_rate=1, reg_lambda=0
    ).fit(X, y)
    first, yes, otherwise, no = model.tree_text().splitlines()
    assert first.startswith(f"if {condition}")
    assert otherwise == "else:"
    alone, others = (no, yes) if "not" in condition else (yes, no)
    assert alone.startswith("    2  (leaf") and alone.endswith("100 rows)")
    assert others.startswith("    -1  (leaf") and others.endswith("200 rows)")


def test_trees_that_are_not_there():
    with pytest.raises(ValueError, match="below 6"):
        fitted("leafwise").tree_text(6)
    with pytest.raises(ValueError, match="no trees"):
        fitted("linear").tree_table()
    with pytest.raises(NotFittedError):
        AnyBoostRegressor().tree_text()
