"""Which class is the positive one, and ordered classes among scikit-learn's tools."""

import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

import anyboost

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
Classifier = partial(anyboost.AnyBoostClassifier, n_estimators=12, learning_rate=0.4, n_jobs=1)
random = np.random.default_rng(0)
X = random.normal(size=(600, 2))
IS_BAD = 2 * X[:, 0] + random.logistic(size=600) > 1
LOANS = np.where(IS_BAD, "bad", "good")
NAMES = np.array(["poor", "fair", "good", "best"])
CODES = np.digitize(3 * X[:, 0] + random.logistic(size=600) / 2, [-2, 0, 2])
GRADES = pd.Series(pd.Categorical.from_codes(CODES, NAMES, ordered=True))


def copies(model, folder):
    model.save(folder / "model.abm")
    return model, anyboost.Model.load(folder / "model.abm"), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("threshold", [None, 0.2, "f2"])
def test_pos_label_gives_the_model_of_that_class_as_true(threshold, tmp_path):
    params = {"threshold": threshold, "monotone_constraints": {0: 1}}
    flagged = Classifier(**params).fit(X, IS_BAD, offset=X[:, 1])
    named = Classifier(**params, pos_label="bad").fit(X, LOANS, offset=X[:, 1])
    assert named.classes_.tolist() == ["bad", "good"]
    for model in copies(named, tmp_path):
        for method, change in [
            ("predict", lambda labels: labels == "bad"),
            ("predict_proba", np.fliplr),
            ("decision_function", np.negative),
            ("raw_scores", np.asarray),
            ("shap_values", np.asarray),
        ]:
            values, expected = (getattr(one, method)(X, offset=0.5) for one in (model, flagged))
            np.testing.assert_array_equal(change(values), expected)


def test_explanations_and_margins_speak_of_the_positive_class():
    model, flagged = Classifier(pos_label="bad").fit(X, LOANS), Classifier().fit(X, IS_BAD)
    (reason,) = np.asarray(model.reasons(np.array([[3.0, 0]]), 1)["reason_1"])
    assert "raises the probability of 'bad'" in reason
    totals = model.shap_values(X, scale="response").sum(axis=1)
    np.testing.assert_allclose(totals, model.predict_proba(X)[:, 0])
    np.testing.assert_allclose(model.model_.margins(X, LOANS), flagged.model_.margins(X, IS_BAD))


@pytest.mark.parametrize("kind", [anyboost.AdaBoostClassifier, anyboost.AnyBoostClassifier])
def test_scikit_learn_scores_and_calibrates_whichever_class_is_positive(kind):
    model = kind(n_estimators=10, pos_label="bad", n_jobs=1).fit(X, LOANS)
    expected = metrics.roc_auc_score(IS_BAD, model.predict_proba(X)[:, 0])
    assert metrics.get_scorer("roc_auc")(model, X, LOANS) == pytest.approx(expected, abs=1e-3)
    assert (
        expected > 0.8 and CalibratedClassifierCV(model, cv=2).fit(X, LOANS).score(X, LOANS) > 0.7
    )


def test_metrics_speak_of_the_positive_class():
    good = metrics.make_scorer(metrics.recall_score, pos_label="good")
    brier = partial(metrics.brier_score_loss, pos_label="good")
    model = Classifier(pos_label="bad", eval_metric=["roc_auc", "f1", good, brier])
    curves = model.fit(X, LOANS, X_val=X, y_val=LOANS).evals_result_["validation"]
    chances, flags = model.predict_proba(X)[:, 0], model.predict(X) == "bad"
    expected = metrics.roc_auc_score(IS_BAD, chances), metrics.f1_score(IS_BAD, flags)
    expected += metrics.recall_score(~IS_BAD, ~flags), np.mean((chances - IS_BAD) ** 2)
    assert [curve[-1] for curve in curves.values()] == pytest.approx(expected)
    named, flagged = (
        anyboost.cross_validate(
            Classifier(threshold=0.2, pos_label=label), X, y, cv=2, metrics="f1"
        )
        for label, y in [("bad", LOANS), (None, IS_BAD)]
    )
    assert named.classes.tolist() == ["bad", "good"] and repr(named) == repr(flagged)
    np.testing.assert_array_equal(named.predictions[:, ::-1], flagged.predictions)


@pytest.mark.parametrize(
    "params", [{"threshold": 0.2}, {"threshold": "f1"}, {"monotone_constraints": {0: -1}}]
)
def test_a_positive_class_that_is_not_evident_is_named(params):
    with pytest.warns(UserWarning, match="'good' is taken .* pos_label='bad'"):
        Classifier(**params).fit(X, LOANS)
    for evident in np.where(IS_BAD, "No", "Yes"), 1.0 - IS_BAD:
        Classifier(**params).fit(X, evident)


@pytest.mark.parametrize("metric", ["recall", metrics.f1_score, metrics.get_scorer("jaccard")])
def test_a_metric_of_one_class_names_it_in_any_form(metric):
    with pytest.warns(UserWarning, match="'good' is taken"):
        anyboost.cross_validate(Classifier(), X, LOANS, cv=2, metrics=metric)
    for told in "f1_macro", partial(metrics.f1_score, pos_label="bad"):
        anyboost.cross_validate(Classifier(), X, LOANS, cv=2, metrics=told)


def test_a_pos_label_that_cannot_hold_is_told():
    for label, y in ("poor", LOANS), ("poor", GRADES), (2, IS_BAD * 1):
        with pytest.raises(ValueError, match="pos_label"):
            Classifier(pos_label=label).fit(X, y)
    model = Classifier(warm_start=True).fit(X, LOANS)
    with pytest.warns(UserWarning, match="'good' is taken"):
        model.set_params(threshold=0.2)
    with pytest.warns(UserWarning, match="needs a new fit"):
        model.set_params(pos_label="bad", threshold=0.2)
    with pytest.raises(ValueError, match="pos_label of the first fit"):
        model.fit(X, LOANS)


def test_a_cost_threshold_is_as_cheap_under_class_weights(tmp_path):
    levels = np.repeat(np.linspace(-4, 1, 11), 400)[:, None]
    y = np.tile(np.arange(400) / 400, 11) < expit(levels[:, 0])
    model = Classifier(class_weight="balanced", threshold=0.15, n_estimators=30).fit(levels, y)
    for copy in copies(model, tmp_path):
        np.testing.assert_array_equal(copy.predict(levels), expit(levels[:, 0]) > 0.15)
    flags = model.set_params(threshold=0.44).predict(levels)
    np.testing.assert_array_equal(flags, expit(levels[:, 0]) > 0.44)
    np.testing.assert_array_equal(flags, model.predict_proba(levels)[:, 1] >= model.threshold_)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"loss": "ordinal"}, GRADES),
        ({"pos_label": "bad", "threshold": 0.2, "class_weight": {"bad": 3}}, LOANS),
    ],
)
def test_onnx_keeps_the_order_of_the_classes(params, y):
    runtime, model = pytest.importorskip("onnxruntime"), Classifier(**params).fit(X, y)
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    labels, chances = session.run(None, {session.get_inputs()[0].name: X})
    np.testing.assert_array_equal(labels, model.predict(X))
    np.testing.assert_allclose(chances, model.predict_proba(X), atol=1e-6)


def test_named_grades_score_as_numbered_ones_do(tmp_path):
    kappa = metrics.make_scorer(metrics.cohen_kappa_score, weights="quadratic")
    names = ["neg_log_loss", "roc_auc_ovr", "top_k_accuracy"]
    named, numbered = (
        Classifier(loss="ordinal", eval_metric=[*names, kappa]).fit(X, y, X_val=X, y_val=y)
        for y in (GRADES, CODES)
    )
    assert named.evals_result_ == numbered.evals_result_
    for scorer in map(metrics.get_scorer, names):
        assert scorer(named, X, GRADES) == pytest.approx(scorer(numbered, X, CODES))
    for scores in named.decision_function(X), [*named.staged_decision_function(X)][-1]:
        np.testing.assert_allclose(np.exp(scores), named.predict_proba(X))
    for model in copies(named, tmp_path):
        expected = numbered.predict_proba(X)[:, NAMES.argsort()]
        np.testing.assert_array_equal(model.predict_proba(X), expected)
        np.testing.assert_array_equal(model.predict(X), NAMES[numbered.predict(X)])


@pytest.mark.parametrize("y", [GRADES, CODES], ids=["named", "numbered"])
def test_grades_survive_cross_val_predict_and_calibration(y):
    warnings.filterwarnings("ignore", "held-out rows fit the classes")
    model = Classifier(loss="ordinal")
    least = np.mean(cross_val_predict(model, X, CODES, cv=2) == CODES) - 0.05
    chances = cross_val_predict(model, X, y, cv=2, method="predict_proba")
    assert np.mean(np.unique(y)[chances.argmax(axis=1)] == y) > least
    for ensemble in True, False:
        assert CalibratedClassifierCV(model, cv=2, ensemble=ensemble).fit(X, y).score(X, y) > least


def test_held_out_rows_restore_an_order_that_was_lost_and_leave_one_that_noise_hides():
    alphabetical = np.unique(NAMES[CODES], return_inverse=True)[1]
    with pytest.warns(UserWarning, match="order (3, 1, 2,? (and )?0|0, 2, 1,? (and )?3), so"):
        Classifier(loss="ordinal").fit(X, alphabetical)
    assert Classifier(loss="ordinal").fit(X[:, 1:], CODES).model_.class_ranks.tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_a_failed_set_params_changes_nothing():
    model = Classifier(learner=Ridge(), n_estimators=2).fit(X, IS_BAD)
    for wrong in {"bogus": 1}, {"learner__alpha": 5, "learner__bogus": 1}:
        with pytest.raises(ValueError, match="bogus"):
            model.set_params(threshold=0.2, n_estimators=9, **wrong)
        assert (model.threshold_, model.n_estimators, model.learner.alpha) == (None, 2, 1)
