import json

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier
from support.datasets import labels, numbers
from support.frames import ADDITIVE_MODELS, TREE_MODELS, fitted, mixed, new_rows
from support.paths import ROOT
from support.texts import AWKWARD, reviews

from anyboost import AdaBoostClassifier, AnyBoostClassifier, AnyBoostRegressor, load, read_table
from anyboost.export.onnx import _LINKS
from anyboost.losses.links import LINKS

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


@pytest.mark.parametrize("params", [{}, {"learner": "network", "n_estimators": 5}])
@pytest.mark.parametrize("classes", [0, 3])
def test_the_default_blend_and_a_network_are_exported(params, classes):
    X, y = mixed()
    model = (AnyBoostClassifier if classes else AnyBoostRegressor)(**params, date_features=False)
    model.fit(X, labels(y, classes) if classes else y)
    for rows in (X := new_rows()), X[:1], X[:0]:
        check(model, rows)


def test_a_saved_blend_is_exported_with_its_neighbours():
    model = load(ROOT / "tests" / "fixtures" / "regressor_blend.abm")
    rows = json.loads((ROOT / "tests" / "fixtures" / "regressor_blend.json").read_text("utf-8"))
    assert "neighbours" in model.member_weights_
    check(model, pd.DataFrame(rows["X"]))


@pytest.mark.parametrize(("classes", "noise"), [(0, 0), (3, 1)])
def test_a_blend_is_exported_with_its_crosses_and_networks(classes, noise):
    X, y = numbers(400, 4, distinct=12 if noise else None)  # few values make ties
    y = y if noise else np.sin(X[:, 0] + X[:, 1]) + np.hypot(X[:, 2], X[:, 3])
    model = (AnyBoostClassifier if classes else AnyBoostRegressor)(effort="best")
    model.fit(X, labels(y, classes) if classes else y)
    members = set(model.member_weights_)
    assert "network" in members and members & {"pairs", "directions"}
    X[:3, 0], X[3:6, 1] = (np.nan, np.inf, 0), (np.nan, -np.inf, 0)
    for rows in X, X[:1], X[:0]:
        check(model, rows)


def test_every_link_is_exported():
    assert set(_LINKS) == set(LINKS)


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
    with pytest.raises(ValueError, match="column 'id' is split by digits"):
        AnyBoostRegressor(n_estimators=3).fit(
            2**60 + 10**9 + near % 2, y % 2 + near["id"] % 2
        ).to_onnx()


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


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_a_root_with_a_leaf_and_a_branch_gives_them_different_ids(vector_leaves):
    """onnxruntime 1.21 to 1.23 would take the root for a leaf."""
    X = np.arange(90.0)[:, None]
    for steps in [0.0, 1, 10], [10.0, 1, 0]:
        y = np.repeat(steps, 30)
        model = AnyBoostRegressor(
            n_estimators=6, growth="leafwise", max_leaves=3, vector_leaves=vector_leaves
        ).fit(X, np.c_[y, -y])
        proto = model.to_onnx()
        (trees,) = (node for node in proto.graph.node if node.op_type == "TreeEnsemble")
        ids = {one.name: np.array(one.ints) for one in trees.attribute}
        assert (ids["nodes_truenodeids"] != ids["nodes_falsenodeids"])[ids["tree_roots"]].all()
        found = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"X": X})[0]
        np.testing.assert_allclose(found, model.predict(X), atol=1e-12)
        names = [node.name for node in proto.graph.node]
        assert all(names) and len(set(names)) == len(names)


@pytest.mark.parametrize("classes", [0, 3])
def test_free_text_exports_exactly(classes):
    X, y = reviews(400)
    X.loc[: 3 * len(AWKWARD) - 1, "review"] = AWKWARD * 3
    X["title"] = reviews(400, "chinese")[0]["review"]
    # A line passes on every change in the scores and lengths, where a tree would hide small ones.
    estimator = AnyBoostClassifier if classes else AnyBoostRegressor
    model = estimator(n_estimators=20, learner="linear", text_features=["review", "title"])
    model.fit(X, labels(y, classes) if classes else y)
    new = X.assign(review=X["review"].str.upper() + X["title"].str[:3])
    for rows in X, new, X[:1], X[3:4], X[:3].assign(title=None):
        check(model, rows)


@pytest.mark.parametrize(
    "loss", ["normal", "lognormal", "student_t", "negative_binomial", "cross_entropy", "ordinal"]
)
def test_a_loss_of_several_outputs_takes_one_offset(loss):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.digitize(X.sum(axis=1), [-1, 0, 1]) + 1
    kind = AnyBoostClassifier if loss == "ordinal" else AnyBoostRegressor
    model = kind(loss=loss, n_estimators=5)
    model.fit(X, y / 4 if loss == "cross_entropy" else y, offset=X[:, 0])
    prediction, *others = run(model, X, offset=X[:, :1])
    np.testing.assert_allclose(prediction, model.predict(X, offset=X[:, 0]))
    second = model.predict_proba if loss == "ordinal" else model.model_.decision_function
    for other in others:
        np.testing.assert_allclose(other, second(X, offset=X[:, 0]))


def test_many_labels():
    X = np.random.default_rng(0).normal(size=(200, 2))
    check(AnyBoostClassifier(n_estimators=5).fit(X, X + X[::-1] > 0), X)


def test_a_graph_reads_a_files_levels_as_predict_does(tmp_path):
    rng = np.random.default_rng(0)
    names = ["dark red", "green", "007", "7.5", "true", "Zoë", *(f"N{n}X" for n in range(30))]
    picks = np.r_[rng.integers(6, size=300), np.arange(6, 36).repeat(3)]
    frame = pd.DataFrame(
        {"colour": np.take(names, picks), "y": picks % 6 + picks // 6 + rng.random(len(picks))}
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = AnyBoostRegressor(n_estimators=30).fit(read_table(tmp_path / "rows.csv"), "y")
    assert model.model_.schema.columns[0].codes_by_hash
    cells = [*names, "7", "TRUE", "Zoe\u0308", "NA", "", "dark\tred", "dark  red", "new"]
    padded = [form.format(cell) for form in ("{}", "  {} ", "\t {}\xa0\r\n") for cell in cells]
    for rows in padded, ["", " "], []:
        check(model, pd.DataFrame({"colour": pd.Series(rows, dtype=object)}))


def test_a_graph_folds_text_as_a_saved_model_of_version_2_does():
    folder = ROOT / "tests" / "fixtures"
    X = pd.DataFrame(json.loads((folder / "regressor_text.json").read_text("utf-8"))["X"])
    model = load(folder / "regressor_text.abm")
    text = X.columns[model.model_.schema.text_positions[0]]
    accented = X.assign(**{text: X[text].str.replace("e", "é") + " :("})
    plain = X.assign(**{text: X[text] + " ."})  # which is no known level either
    np.testing.assert_array_equal(model.predict(accented), model.predict(plain))
    weights = np.arange(len(X)) * 50.0
    with pytest.warns(UserWarning, match="does not read units"):
        check(model, accented.assign(mass=weights))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_glass_box(classes):
    (X, signal), new = mixed(), new_rows(300)
    X.loc[::9, "size"] = new.loc[9::9, "size"] = -9
    pairs = [("shop", "colour"), ("size", "sale"), ("day", "shop")]
    model = AnyBoostClassifier(interactions=pairs, special_values=[-9])
    for rows in new, new[:0]:
        check(model.fit(X, labels(signal, classes)), rows)
