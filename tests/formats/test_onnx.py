import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier
from support.datasets import labels, numbers
from support.frames import ADDITIVE_MODELS, TREE_MODELS, fitted, mixed, new_rows
from support.paths import ROOT

from anyboost import AdaBoostClassifier, AnyBoostClassifier, AnyBoostRegressor
from anyboost.formats.onnx.outputs import _LINKS
from anyboost.losses.links import INVERSE_LINKS

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

SHARED = ROOT.parent / "shared" / "data"


def run(model, X, **extra):
    proto = model.to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    used = {name for node in proto.graph.node for name in node.input}
    assert {constant.name for constant in proto.graph.initializer} <= used  # or the runtime warns
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    if not isinstance(X, pd.DataFrame):
        return session.run(None, {"X": X.astype(float), **extra})
    feeds = {}
    for (name, column), declared in zip(X.items(), session.get_inputs(), strict=False):
        assert (declared.name, declared.shape) == (name, ["rows", 1])
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        is_text = declared.type == "tensor(string)"
        values = column.fillna("").to_numpy(object) if is_text else column.to_numpy(float)
        feeds[name] = values[:, None]
    return session.run(None, feeds | extra)


def check(model, X):
    found, wanted = run(model, X), model.predict(X)
    assert found[0].shape == wanted.shape
    if hasattr(model, "classes_"):
        assert found[0].tolist() == wanted.tolist()
        np.testing.assert_allclose(found[1], model.predict_proba(X), rtol=1e-9, atol=1e-14)
    else:
        np.testing.assert_allclose(found[0], wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", [*TREE_MODELS, *ADDITIVE_MODELS])
def test_onnxruntime_agrees_with_predict(name):
    X = new_rows(300)
    X = X.drop([4, 5]) if name == "linear" else X  # a line takes no infinity
    for rows in X, X[:1], X[:0]:
        check(fitted(name), rows)


def test_every_link_is_exported():
    assert set(_LINKS) == set(INVERSE_LINKS)


def test_values_on_and_next_to_each_threshold():
    X, y = numbers()
    model = AnyBoostRegressor(n_estimators=8, growth="leafwise").fit(X, y)
    splits = model.tree_table().to_pandas().dropna(subset="threshold")
    columns, cuts = splits["column"].str[1:].astype(int), splits["threshold"].to_numpy()
    rows = np.tile(X[: len(cuts)], (3, 1, 1))
    rows[:, np.arange(len(cuts)), columns] = np.nextafter(cuts, [[-np.inf], [0], [np.inf]])
    rows[1, np.arange(len(cuts)), columns] = cuts
    assert (model.predict(rows[1]) != model.predict(rows[2])).any()
    check(model, rows.reshape(-1, 4))


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_many_tests_on_thousands_of_levels(rng, vector_leaves):
    codes = rng.integers(0, [3000, 40], (12_000, 2))
    X = pd.DataFrame(codes, columns=["wide", "narrow"]).astype(str).radd("level ")
    y = labels(rng.normal(size=3000)[codes].sum(axis=1), 3)
    model = AnyBoostClassifier(n_estimators=25, growth="leafwise", vector_leaves=vector_leaves)
    nodes = model.fit(X, y).to_onnx().graph.node
    assert sum(node.op_type == "TreeEnsemble" for node in nodes) > 1
    check(model, X)


def test_an_array_with_numbered_categories_stays_one_input(rng):
    X = np.column_stack([rng.choice([-3, 0, 0.5, 7, 8, 9, np.nan], 400), rng.normal(size=400)])
    y = np.cos(np.nan_to_num(X[:, 0], nan=3)) + X[:, 1]
    model = AnyBoostRegressor(n_estimators=5, categorical_features=[0]).fit(X, y)
    check(model, np.vstack([X, [[-0.0, 0], [4, 0], [np.inf, 0]]]))


def test_an_offset_is_an_input(rng):
    (X, y), offset = numbers(), rng.normal(size=(300, 1))
    model = AnyBoostRegressor(n_estimators=3, loss="poisson").fit(X, abs(y), offset=offset)
    np.testing.assert_allclose(run(model, X, offset=offset)[0], model.predict(X, offset=offset))


def test_columns_may_have_any_names():
    X, y = mixed()
    X.columns = ["prediction", "constant5", "<é> /:\n", "probabilities", "rows"]
    check(AnyBoostClassifier(n_estimators=3).fit(X, y > 3), X)
    with pytest.raises(ValueError, match="column 4 has an empty name"):
        AnyBoostRegressor(n_estimators=1).fit(X.rename(columns={"rows": ""}), y).to_onnx()


def test_one_class():
    with pytest.warns(UserWarning, match="one class"):
        model = AnyBoostClassifier(n_estimators=2).fit(mixed()[0], ["only"] * 400)
    check(model, new_rows())


def test_integers_beyond_doubles_export_only_if_doubles_tell_them_apart():
    y = np.arange(200) // 50
    far, near = (pd.DataFrame({"id": 2**60 + step * np.arange(200)}) for step in (10**9 + 1, 1))
    check(AnyBoostRegressor(n_estimators=3).fit(far, y), far)
    with pytest.raises(ValueError, match="column 'id' is split by digits"):
        AnyBoostRegressor(n_estimators=3).fit(near, y).to_onnx()


def test_another_library_s_learner_is_refused_by_name():
    X, y = numbers()
    model = AdaBoostClassifier(learner=DecisionTreeClassifier(max_depth=1), n_estimators=2)
    with pytest.raises(ValueError, match="learner is a DecisionTreeClassifier"):
        model.fit(X, y > 0).to_onnx()


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data sets")
@pytest.mark.parametrize(
    ("name", "kind"), [("adult", AnyBoostClassifier), ("flights", AnyBoostRegressor)]
)
def test_real_tables(name, kind):
    X = pd.read_parquet(SHARED / f"{name}.parquet").sample(12_000, random_state=0)
    y, _ = X.pop("target"), X.pop("split")
    check(kind(n_estimators=20).fit(X[:8000], y[:8000]), X[8000:])
