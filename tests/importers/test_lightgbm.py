import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from support.datasets import labels, numbers
from support.peers import assert_agree, assert_trains_on, coded, frame, response, target

import anyboost

lightgbm = pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

SMALL = {
    "n_estimators": 8,
    "min_child_samples": 5,
    "min_data_per_group": 5,
    "verbose": -1,
    "n_jobs": 1,
}
(X, SIGNAL), (LATER, _) = frame(), frame(200, 1)


def fitted(rows=X, y=SIGNAL, kind=lightgbm.LGBMRegressor, fit=None, **params):
    return kind(**SMALL | params).fit(rows, y, **fit or {})


@pytest.mark.parametrize(
    "objective, classes, trains",
    [
        *[
            (name, None, True)
            for name in ("l2", "l1", "huber", "quantile", "poisson", "gamma", "tweedie")
        ],
        ("fair", None, False),
        ("mape", None, False),
        ("binary", 2, True),
        ("multiclass", 3, True),
        ("multiclassova", 3, False),
    ],
)
def test_objectives(objective, classes, trains, tmp_path):
    y, kind = (
        target(classes, SIGNAL),
        lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor,
    )
    y = np.array(["a", "b", "c"])[y] if classes else y
    peer = fitted(y=y, kind=kind, objective=objective, sigmoid=0.7)
    peer.booster_.save_model(tmp_path / "model.txt")
    model = anyboost.from_lightgbm(peer)
    model.save(tmp_path / "model.abm")
    for own in (
        anyboost.from_lightgbm(tmp_path / "model.txt"),
        anyboost.load(tmp_path / "model.abm"),
    ):
        np.testing.assert_allclose(response(own, LATER), response(peer, LATER), rtol=1e-12)
    assert model.predict_row(LATER.iloc[0].to_dict()) == pytest.approx(peer.predict(LATER)[0])
    if trains:
        assert_trains_on(model, X, y)
    else:
        with pytest.raises(ValueError, match="loss"):
            assert_trains_on(model, X, y)


@pytest.mark.parametrize(
    "params",
    [
        {"boosting_type": "dart"},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"objective": "cross_entropy"},
        {"objective": lambda y, scores: (scores - y, np.ones(len(y)))},
        {"min_child_samples": 1000},
        {"num_leaves": 400, "min_child_samples": 1, "min_data_in_bin": 1, "max_bin": 1000},
    ],
)
def test_settings(params):
    plain = ["net pay", "town", "debt", "plan", "owner"]
    peer = fitted(X[plain], 1 / (1 + np.exp(-SIGNAL)), **params)
    later = LATER[plain].assign(debt=LATER["debt"].mask(LATER.index % 5 == 0))
    later.loc[::3, "net pay"] = 0
    assert_agree(anyboost.from_lightgbm(peer, X=X[plain]).predict(later), peer.predict(later))


def test_categories_go_by_value_and_columns_by_name():
    peer = fitted()
    later = LATER.assign(town=LATER["town"].cat.rename_categories({"town 3": "new"}))
    as_text = later.astype({"town": object, "plan": int, "size": str}).iloc[:, ::-1]
    assert_agree(anyboost.from_lightgbm(peer).predict(as_text), peer.predict(later))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, lambda X: X.astype(np.float32)])
@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}])
@pytest.mark.parametrize("categories", [[], [1]])
def test_arrays(form, params, categories):
    rows, y = numbers(800, 3)
    rows[:, 1], rows[::4, 0], rows[::7, 0] = np.floor(np.abs(rows[:, 1]) * 9) * 7, 0, np.nan
    peer = fitted(form(rows[:600]), y[:600], fit={"categorical_feature": categories}, **params)
    rows[-3:, 1] = -1, 5, np.nan
    assert_agree(anyboost.from_lightgbm(peer).predict(form(rows)), peer.predict(form(rows)))


def test_an_array_holds_the_codes_of_a_frames_categories(tmp_path):
    peer, rows = fitted(), coded(LATER).to_numpy(float)
    anyboost.from_lightgbm(peer).save(tmp_path / "model.abm")
    assert_agree(anyboost.load(tmp_path / "model.abm").predict(rows), peer.predict(rows))


def test_a_file_of_rows_is_read_as_the_frame_was(tmp_path):
    rows = X.assign(
        rare=X.index == 0, share=np.linspace(0, 1, len(X)), idle=np.resize([0, 0.5, 1], len(X))
    )
    peer = fitted(rows)
    anyboost.from_lightgbm(peer, X=rows).save(tmp_path / "model.abm")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model.abm", "rows.csv", "out.csv")]
    subprocess.run(
        [sys.executable, "-m", "anyboost", "predict", *paths[:2], "-o", paths[2]], check=True
    )
    assert_agree(np.loadtxt(paths[2], skiprows=1), peer.predict(rows))


def test_categoricals_that_the_file_cannot_place_need_a_frame():
    rows = X[["plan", "size"]].assign(plan=X["plan"].cat.codes)
    peer = fitted(rows)
    with pytest.raises(ValueError, match="X=X_train"):
        anyboost.from_lightgbm(peer)
    assert_agree(anyboost.from_lightgbm(peer, X=rows[:1]).predict(rows), peer.predict(rows))


@pytest.mark.parametrize("levels", [[1, 2, 3], ["1", "2", "3"], ["a", "b", "c"]])
def test_categories_never_go_to_a_declared_column_of_integers(levels):
    rows = X[["owner", "size"]].astype({"owner": int})
    rows["size"] = rows["size"].cat.rename_categories(levels)
    peer = fitted(rows, fit={"categorical_feature": ["owner"]})
    with pytest.raises(ValueError, match="X=X_train"):
        anyboost.from_lightgbm(peer)
    model = anyboost.from_lightgbm(peer, X=rows.iloc[:1, ::-1].assign(target=0))
    assert_agree(model.predict(rows), peer.predict(rows))


def test_words_that_were_not_where_lightgbm_puts_them_are_an_error():
    rows = coded(X[["plan"]]).assign(rare=X["size"].where(X.index < 0))
    model = anyboost.from_lightgbm(fitted(rows, fit={"categorical_feature": ["plan"]}))
    with pytest.raises(ValueError, match="'rare'"):
        model.predict_row({"plan": 1, "rare": "S"})


def test_a_name_with_a_space_is_not_taken_for_absent():
    peer = fitted()
    model, row = anyboost.from_lightgbm(peer), LATER.dropna()[:1]
    assert_agree(model.predict(LATER, absent="missing"), peer.predict(LATER))
    assert_agree(model.predict_row(row.to_dict("records")[0], absent="missing"), peer.predict(row))


@pytest.mark.parametrize("name", ["plan", "size"])
def test_float32_categories_match_in_either_width(name, tmp_path):
    rows = X[name].cat.rename_categories(np.float32([0.1, 0.2, 0.7])).to_frame()
    peer = fitted(rows)
    anyboost.from_lightgbm(peer).save(tmp_path / "model.abm")
    for later in rows, rows.astype(np.float32), rows.astype(np.float32).astype(float):
        assert_agree(anyboost.load(tmp_path / "model.abm").predict(later), peer.predict(rows))


def test_the_fraction_of_a_categorys_code_is_dropped(tmp_path):
    rows = coded(X)[["town"]] * 1.5
    peer = fitted(rows, fit={"categorical_feature": ["town"]})
    anyboost.from_lightgbm(peer).save(tmp_path / "model.abm")
    model, later = anyboost.load(tmp_path / "model.abm"), rows - 0.9
    assert_agree(model.predict(later), peer.predict(later))
    assert_agree(model.predict_row({"town": 4.5}), peer.predict(rows[:1] * 0 + 4.5))


@pytest.mark.parametrize(
    "kind, objective",
    [(lightgbm.LGBMClassifier, "cross_entropy"), (lightgbm.LGBMRegressor, "binary")],
)
def test_the_kind_of_estimator_decides_between_labels_and_shares(kind, objective):
    peer = fitted(y=labels(SIGNAL), kind=kind, objective=objective)
    assert_agree(anyboost.from_lightgbm(peer).predict(X), peer.predict(X))


@pytest.mark.parametrize(
    "old, new",
    [
        ("version=v4", "version=v5"),
        ("label_index=", "base_score=3\nlabel_index="),
        ("shrinkage=", "weight=2\nshrinkage="),
        ("objective=regression", "objective=regression scale:2"),
        ("decision_type=", "decision_type=16 "),
    ],
)
def test_a_format_that_may_have_changed_is_refused(old, new, tmp_path):
    text = fitted(n_estimators=2).booster_.model_to_string()
    (tmp_path / "model.txt").write_text(text.replace(old, new), "utf-8")
    with pytest.raises(ValueError, match="format may have changed"):
        anyboost.from_lightgbm(tmp_path / "model.txt")


def test_an_early_stopped_model_ends_at_its_best_round():
    data = lightgbm.Dataset(X[:300], SIGNAL[:300])
    peer = lightgbm.train(
        {"learning_rate": 0.9, "verbose": -1, "num_threads": 1},
        data,
        valid_sets=[data.create_valid(X[300:], SIGNAL[300:])],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    model = anyboost.from_lightgbm(peer)
    assert model.n_estimators_ == peer.best_iteration < peer.num_trees()
    assert_agree(model.predict(LATER), peer.predict(LATER))


def test_a_ranker():
    grades = labels(SIGNAL, 4)
    peer = fitted(y=grades, kind=lightgbm.LGBMRanker, fit={"group": [20] * 30})
    model = anyboost.from_lightgbm(peer)
    assert_agree(model.predict(LATER), peer.predict(LATER))
    assert_trains_on(model, X, grades, qid=np.arange(600) // 20)


def test_it_explains_as_lightgbm_does_and_keeps_its_constraints():
    peer = fitted(
        monotone_constraints=[0, 0, 1, 0, 0, 0], interaction_constraints=[[0, 1], [2, 3, 4]]
    )
    model = anyboost.from_lightgbm(peer)
    assert_agree(model.shap_values(LATER), peer.predict(LATER, pred_contrib=True))
    np.testing.assert_array_equal(model.importances("split"), peer.feature_importances_)
    assert (model.monotone_constraints[2], model.interaction_constraints[0]) == (1, [0, 1])
    assert_trains_on(model, X, SIGNAL)


@pytest.mark.parametrize(
    "params",
    [{"linear_tree": True}, {"reg_sqrt": True}, {"objective": "cross_entropy_lambda"}],
)
def test_what_is_not_supported_is_named(params):
    ((name, value),) = params.items()
    with pytest.raises(ValueError, match=f"{name if value is True else value}.* is not supported"):
        anyboost.from_lightgbm(fitted(y=labels(SIGNAL), **params))


def test_a_damaged_file_is_refused(tmp_path):
    text, path = fitted().booster_.model_to_string(), tmp_path / "model.txt"
    changes = [
        ("left_child=1 ", "left_child=0 "),
        ("left_child=", "left_child=99 "),
        ("e_names=net_pay ", "e_names="),
    ]
    for damaged in ["", text[:2000], text[:-900], *[text.replace(*change) for change in changes]]:
        path.write_text(damaged, "utf-8")
        with pytest.raises(ValueError, match="not a whole LightGBM model"):
            anyboost.from_lightgbm(path)


def test_a_file_is_read_without_either_library(tmp_path):
    fitted().booster_.save_model(tmp_path / "model.txt")
    code = (
        "import sys, anyboost; sys.modules.update(lightgbm=None, xgboost=None);"
        "anyboost.from_xgboost; assert anyboost.from_lightgbm(sys.argv[1]).n_estimators_ == 8"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.txt"], check=True)


def test_truth_values_as_a_category():
    rows = X.assign(member=SIGNAL.mean() < SIGNAL).select_dtypes(["number", "bool"])
    peer = fitted(rows, fit={"categorical_feature": ["member"]})
    np.testing.assert_allclose(anyboost.from_lightgbm(peer).predict(rows), peer.predict(rows))
