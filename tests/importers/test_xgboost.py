import contextlib
import json

import numpy as np
import pytest
from scipy import sparse
from support.datasets import labels, numbers
from support.peers import assert_agree, assert_trains_on, coded, frame, response, target

import anyboost

xgboost = pytest.importorskip("xgboost")

VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))
SMALL = {"n_estimators": 8, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
(X, SIGNAL), (LATER, _) = frame(), frame(200, 1)


def fitted(rows=X, y=SIGNAL, kind=xgboost.XGBRegressor, fit=None, **params):
    return kind(**SMALL | params).fit(rows, y, **fit or {})


@pytest.mark.parametrize(
    "params, classes, trains",
    [
        *[
            ({"objective": f"reg:{name}"}, None, True)
            for name in ("squarederror", "absoluteerror", "pseudohubererror", "gamma", "tweedie")
        ],
        ({"objective": "count:poisson"}, None, True),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.8}, None, True),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.5, 0.51]},
            None,
            VERSION >= (3, 4),
        ),
        ({"objective": "reg:squaredlogerror"}, None, False),
        ({"objective": "survival:cox"}, None, False),
        ({"booster": "dart", "rate_drop": 0.3}, None, True),
        ({"num_parallel_tree": 2, "subsample": 0.7}, 3, True),
        ({"gamma": 5}, None, True),
        ({"gamma": 1e9}, None, False),
        ({}, 2, True),
        ({"objective": "multi:softmax"}, 3, True),
        ({"multi_strategy": "multi_output_tree"}, 3, True),
    ],
)
def test_objectives_and_boosters(params, classes, trains, tmp_path):
    y, kind = target(classes, SIGNAL), xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    columns = (X.select_dtypes(exclude="category") if "multi_strategy" in params else X).columns
    peer = fitted(X[columns], y, kind, **params)
    model = anyboost.from_xgboost(peer)
    model.save(tmp_path / "model.abm")
    assert_agree(
        response(anyboost.load(tmp_path / "model.abm"), LATER), response(peer, LATER[columns])
    )
    for path in tmp_path / "model.json", tmp_path / "model.ubj":
        peer.save_model(path)
        np.testing.assert_array_equal(response(anyboost.from_xgboost(path), X), response(model, X))
    if trains:
        assert_trains_on(model, X, y)


@pytest.mark.parametrize(
    "objective", ["reg:logistic", "binary:logitraw", "survival:aft", "rank:ndcg", "rank:pairwise"]
)
def test_boosters_of_other_objectives(objective):
    data = xgboost.DMatrix(X, labels(SIGNAL), enable_categorical=True, nthread=1)
    data.set_info(
        label_lower_bound=np.exp(SIGNAL), label_upper_bound=np.exp(SIGNAL), group=[20] * 30
    )
    peer = xgboost.train({"objective": objective, "nthread": 1, "base_score": 0.3}, data, 5)
    assert_agree(anyboost.from_xgboost(peer).predict(X), peer.predict(data))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_targets(strategy):
    rows, y = numbers()
    peer = fitted(rows, np.column_stack([y, y**2]), multi_strategy=strategy)
    assert_agree(anyboost.from_xgboost(peer).predict(rows), peer.predict(rows))


@pytest.mark.parametrize("kind", [xgboost.XGBClassifier, xgboost.XGBRegressor])
def test_several_labels_or_shares(kind):
    y = np.column_stack([SIGNAL > 1, SIGNAL > 2]).astype(int)
    peer = fitted(
        y=y, kind=kind, **{"objective": "reg:logistic"} if kind is xgboost.XGBRegressor else {}
    )
    model = anyboost.from_xgboost(peer)
    assert_agree(response(model, LATER), response(peer, LATER))
    assert_agree(model.predict(LATER), peer.predict(LATER))
    assert_trains_on(model, X, y)


def test_numbers_are_compared_as_float32():
    rows, y = numbers(500)
    peer = fitted(rows[:, :1], y)
    conditions = peer.get_booster().trees_to_dataframe()["Split"].dropna().to_numpy(np.float32)
    halfway = (conditions.astype(float) + np.nextafter(conditions, np.float32(-9))) / 2
    close = np.hstack([conditions, halfway, np.nextafter(halfway, 9), np.nextafter(halfway, -9)])
    for later in close[:, None], close[:, None].astype(np.float32):
        assert_agree(anyboost.from_xgboost(peer).predict(later), peer.predict(later))


@pytest.mark.parametrize(
    "form, missing", [(sparse.csr_matrix, np.nan), (np.array, 0.0), (np.array, -999)]
)
def test_what_counts_as_missing(form, missing, tmp_path):
    rows, y = numbers(500, 3)
    rows[y > 1, 1], rows[::5, 0] = np.nan_to_num(missing), 0
    peer = fitted(form(rows), y, missing=missing)
    peer.save_model(tmp_path / "model.json")
    anyboost.from_xgboost(tmp_path / "model.json", missing=missing).save(tmp_path / "model.abm")
    for model in anyboost.from_xgboost(peer), anyboost.load(tmp_path / "model.abm"):
        assert_agree(model.predict(form(rows)), peer.predict(form(rows)))


def test_the_best_round_counts_where_it_does_in_xgboost(tmp_path):
    watched = {"eval_set": [(X[300:], SIGNAL[300:])], "verbose": False}
    peer = fitted(
        X[:300],
        SIGNAL[:300],
        fit=watched,
        n_estimators=99,
        early_stopping_rounds=3,
        learning_rate=1,
    )
    peer.save_model(tmp_path / "model.json")
    for given in peer, tmp_path / "model.json":
        assert_agree(anyboost.from_xgboost(given).predict(X), peer.predict(X))
    whole = anyboost.from_xgboost(peer.get_booster())
    assert whole.n_estimators_ == peer.best_iteration + 4
    assert_agree(whole.predict(X), peer.get_booster().inplace_predict(X))


def test_an_offset_replaces_the_base_score():
    offset = np.linspace(-1, 1, len(X))
    peer = fitted(y=np.exp(SIGNAL), fit={"base_margin": offset}, objective="count:poisson")
    model = anyboost.from_xgboost(peer, needs_offset=True)
    assert_agree(model.predict(X, offset=offset), peer.predict(X, base_margin=offset))


def test_categories_that_the_model_lacks_come_from_a_frame(tmp_path):
    peer, path = fitted(), tmp_path / "model.json"
    document = json.loads(peer.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    path.write_text(json.dumps(document))
    assert_agree(anyboost.from_xgboost(path, X=X[:1]).predict(LATER), peer.predict(LATER))
    with pytest.warns(UserWarning, match="only the codes"):
        model = anyboost.from_xgboost(path)
    assert_agree(model.predict(coded(LATER)), peer.predict(LATER))
    path.write_text(json.dumps(document | {"version": [3, 0, 5]}))
    with pytest.raises(ValueError, match=r"only the codes.*X=X_train"):
        anyboost.from_xgboost(path)
    model = anyboost.from_xgboost(path, X=X.iloc[:1, ::-1])
    assert_agree(model.predict(LATER), peer.predict(LATER))
    rows = coded(LATER).to_numpy(float)
    assert_agree(anyboost.from_xgboost(peer).predict(rows), peer.predict(LATER))

    accented = X.assign(size=X["size"].cat.rename_categories(["é", "M", "L"]))
    peer = fitted(accented)
    if VERSION < (3, 4):
        with pytest.raises(ValueError, match=r"'size'.*not ASCII"):
            anyboost.from_xgboost(peer)
    else:
        assert_agree(anyboost.from_xgboost(peer).predict(accented), peer.predict(accented))
    assert_agree(anyboost.from_xgboost(peer, X=accented).predict(accented), peer.predict(accented))


def test_it_explains_as_xgboost_does_and_keeps_its_constraints():
    peer = fitted(y=labels(SIGNAL), kind=xgboost.XGBClassifier, monotone_constraints={"debt": 1})
    model, data = anyboost.from_xgboost(peer), xgboost.DMatrix(LATER, enable_categorical=True)
    assert_agree(model.shap_values(LATER), peer.get_booster().predict(data, pred_contribs=True))
    assert (model.monotone_constraints["debt"], model.learning_rate) == (1, 0.3)


@pytest.mark.parametrize("params", [{"booster": "gblinear"}, {"objective": "binary:hinge"}])
def test_what_is_not_supported_is_named(params):
    peer = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(X[["debt"]], labels(SIGNAL)), 1)
    with pytest.raises(ValueError, match=f"{next(iter(params.values()))}' is not supported"):
        anyboost.from_xgboost(peer)


def rewritten(peer, tmp_path, change):
    """Return the path of the peer's file, after `change` has edited its document and forest."""
    document = json.loads(peer.get_booster().save_raw("json"))
    booster = document["learner"]["gradient_booster"]
    change(document, booster.get("gbtree", booster)["model"])
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    return path


def test_the_newest_format_has_weights_in_the_forest_and_whole_categories(tmp_path):
    peer = fitted(X[["size"]], base_score=0)

    def change(document, forest):
        document["version"], forest["weight_drop"] = [3, 4, 1], [0.5] * 8
        text = np.frombuffer("éM東".encode(), np.int8).tolist()
        forest["cats"]["enc"] = [{"offsets": [0, 2, 3, 6], "values": text}]

    model = anyboost.from_xgboost(rewritten(peer, tmp_path, change))
    renamed = X["size"].cat.rename_categories(["é", "M", "東"]).to_frame()
    assert_agree(model.predict(renamed), peer.predict(X[["size"]]) / 2)


@pytest.mark.parametrize("minor", [3, 4])
def test_quantiles_are_put_in_order_from_version_3_4(minor, tmp_path):
    peer = fitted(objective="reg:quantileerror", quantile_alpha=[0.49, 0.5, 0.51])
    scores = peer.predict(X, output_margin=True)
    assert (np.diff(scores) < -0.01).any()
    path = rewritten(peer, tmp_path, lambda document, _: document.update(version=[3, minor, 0]))
    assert_agree(anyboost.from_xgboost(path).predict(X), np.sort(scores) if minor > 3 else scores)


@pytest.mark.parametrize(
    "change",
    [
        lambda document, forest: document.update(version=[3, 10, 0]),
        lambda document, forest: document["learner"].update(calibration=[]),
        lambda document, forest: forest.update(tree_scales=[]),
        lambda document, forest: forest["trees"][-1].update(slopes=[]),
        lambda document, forest: forest["trees"][-1].update(split_type=[2]),
    ],
)
def test_a_format_that_may_have_changed_is_refused(change, tmp_path):
    with pytest.raises(ValueError, match="format may have changed"):
        anyboost.from_xgboost(rewritten(fitted(n_estimators=2), tmp_path, change))


@pytest.mark.parametrize("missing", [-999.9, np.float32(-999.9)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_missing_is_compared_as_float32(missing, dtype):
    rows, y = numbers(300, 3)
    rows[y > 1, 1] = -999.9
    peer = fitted(rows.astype(dtype), y, missing=missing)
    assert_agree(anyboost.from_xgboost(peer).predict(rows.astype(dtype)), peer.predict(rows))


@pytest.mark.skipif(VERSION < (3, 2), reason="XGBoost refuses these")
@pytest.mark.parametrize("missing", [0, -999])
def test_missing_also_applies_to_the_codes_of_categories(missing):
    rows = X.drop(columns="owner")
    peer = fitted(rows, missing=missing)
    model, codes = anyboost.from_xgboost(peer), coded(rows).fillna(missing).to_numpy(float)
    assert_agree(model.predict(rows), peer.predict(rows))
    assert_agree(model.predict(codes), peer.predict(codes))


@pytest.mark.skipif(VERSION < (3, 2), reason="XGBoost refuses these")
@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson"])
def test_a_target_that_never_varies(objective):
    y = np.column_stack([SIGNAL > 1, np.zeros(len(X)), np.ones(len(X))])
    peer = fitted(y=y, objective=objective)
    found = anyboost.from_xgboost(peer).predict(X)
    np.testing.assert_allclose(found, peer.predict(X), rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("kind", [xgboost.XGBClassifier, xgboost.XGBRegressor])
@pytest.mark.parametrize("objective", ["reg:logistic", "binary:logistic"])
def test_the_kind_of_estimator_decides_between_labels_and_shares(kind, objective, tmp_path):
    peer = fitted(y=labels(SIGNAL), kind=kind, objective=objective)
    peer.save_model(tmp_path / "model.json")
    for given in peer, tmp_path / "model.json":
        assert_agree(anyboost.from_xgboost(given).predict(X), peer.predict(X))


def test_a_classifier_that_gives_no_probabilities_is_refused():
    peer = fitted(y=labels(SIGNAL), kind=xgboost.XGBClassifier, objective="binary:logitraw")
    with pytest.raises(ValueError, match="pass its Booster"):
        anyboost.from_xgboost(peer)


@pytest.mark.skipif(VERSION < (3, 4), reason="XGBoost cannot save these")
@pytest.mark.parametrize("levels", [np.uint16([1, 40000, 50000]), np.uint32([1, 3e9, 4e9])])
def test_unsigned_categories(levels):
    rows = X["plan"].cat.rename_categories(levels).to_frame()
    peer = fitted(rows)
    assert_agree(anyboost.from_xgboost(peer).predict(rows), peer.predict(rows))


def test_the_fraction_of_a_categorys_code_is_dropped():
    rows = coded(X)[["town"]].to_numpy(float) * 1.5
    rows[np.isnan(rows)] = -999
    peer = fitted(rows, feature_types=["c"], missing=-999)
    model = anyboost.from_xgboost(peer)
    assert_agree(model.predict(rows), peer.predict(rows))
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    assert_agree(session.run(None, {"X": rows})[0].ravel(), peer.predict(rows))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_a_damaged_file_is_refused_or_safe(form, tmp_path, rng):
    content, path = fitted(n_estimators=1).get_booster().save_raw(form), tmp_path / "model"
    for size in 0, 1, 500, len(content) - 1:
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="XGBoost"):
            anyboost.from_xgboost(path)
    for place in rng.integers(len(content), size=150):
        path.write_bytes(content[:place] + b"7" + content[place + 1 :])
        with contextlib.suppress(ValueError):
            assert len(anyboost.from_xgboost(path).predict(LATER)) == len(LATER)
