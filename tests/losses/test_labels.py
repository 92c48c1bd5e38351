"""Proportions, many labels and ordered classes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import optimize, sparse
from scipy.special import expit
from sklearn import metrics
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.losses import check_derivatives
from anyboost.losses.labels import CrossEntropy, Ordinal

random = np.random.default_rng(0)
X, WEIGHT = random.normal(size=(900, 3)), random.uniform(0.5, 2, 900)
LABELS = (2 * X + random.logistic(size=X.shape) > [0, 1, 2]).astype(int)
SHARES = random.binomial(5, expit(X[:, 0] - X[:, 1])) / 5
GRADES = np.digitize(2 * X[:, 0] + X[:, 1] + random.logistic(size=900), [-2, -1, 1, 3])
WORDS = ["poor", "fair", "good", "fine", "best"]
PLAIN = {"n_estimators": 8, "growth": "leafwise", "max_leaves": 4, "learning_rate": 0.3}
LINEAR = {"learner": "linear", "n_estimators": 150, "learning_rate": 1}


def test_the_derivatives_are_the_slopes():
    check_derivatives(CrossEntropy(), SHARES)
    check_derivatives(CrossEntropy(), LABELS)
    ordinal = Ordinal(5)
    ordinal.gradient, ordinal.derivatives = lambda *given: Ordinal(5).derivatives(*given)[0], None
    check_derivatives(ordinal, GRADES)  # whose Hessian leaves a term out


def test_a_proportion_counts_as_two_weighted_classes():
    found = AnyBoostRegressor(loss="cross_entropy", **LINEAR).fit(X, SHARES, WEIGHT)
    design = np.c_[X, np.ones(900)]
    best = optimize.root(lambda at: (WEIGHT * (expit(design @ at) - SHARES)) @ design, np.zeros(4))
    np.testing.assert_allclose(found.predict(X), expit(design @ best.x), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_each_label_gets_the_model_of_its_own_classifier(form):
    model = AnyBoostClassifier(**PLAIN).fit(X, form(LABELS), WEIGHT)
    alone = [AnyBoostClassifier(**PLAIN).fit(X, own, WEIGHT) for own in LABELS.T]
    expected = np.transpose([one.predict_proba(X)[:, 1] for one in alone])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    np.testing.assert_array_equal(model.predict(X), expected > 0.5)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.score(X, form(LABELS)) == metrics.accuracy_score(LABELS, model.predict(X))


@pytest.mark.parametrize("y", [LABELS, LABELS[:, :2]])
def test_the_metrics_of_many_labels_are_scikit_learns(y):
    names = ["log_loss", "accuracy", "auc", "f1", "roc_auc", metrics.hamming_loss]
    model = AnyBoostClassifier(eval_metric=names, **PLAIN).fit(X, y, X_val=X, y_val=y)
    chances, chosen = model.predict_proba(X), model.predict(X)
    expected = [
        sum(map(metrics.log_loss, y.T, chances.T)),
        metrics.accuracy_score(y, chosen),
        metrics.roc_auc_score(y, chances),
        metrics.f1_score(y, chosen, average="macro"),
        metrics.roc_auc_score(y, chances),
        metrics.hamming_loss(y, chosen),
    ]
    assert [own[-1] for own in model.evals_result_["validation"].values()] == pytest.approx(
        expected
    )


def test_linear_terms_reach_the_proportional_odds_model():
    def chances(at):
        above = expit((X @ at[:3] + X[:, 2])[:, None] - np.r_[-np.inf, at[3:], np.inf])
        return -np.diff(above, axis=1)

    def total(at):
        return -WEIGHT @ np.log(chances(at)[np.arange(900), GRADES].clip(1e-12)) / 900

    best = optimize.minimize(total, [0, 0, 0, -2, -1, 1, 2], tol=1e-9).x
    model = AnyBoostClassifier(loss="ordinal", **LINEAR).fit(X, GRADES, WEIGHT, offset=X[:, 2])
    np.testing.assert_allclose(model.predict_proba(X, offset=X[:, 2]), chances(best), atol=2e-3)


def test_the_order_helps_and_the_classes_share_one_score():
    ordinal, plain = (
        AnyBoostClassifier(loss=loss).fit(X[:400], GRADES[:400]) for loss in ("ordinal", "log_loss")
    )
    losses = [metrics.log_loss(GRADES[400:], m.predict_proba(X[400:])) for m in (ordinal, plain)]
    assert losses[0] < losses[1]
    score, chances = ordinal.model_.decision_function(X), ordinal.predict_proba(X)
    assert (np.diff(chances.cumsum(axis=1)[score.argsort()], axis=0) <= 1e-12).all()
    np.testing.assert_array_equal(ordinal.predict(X), chances.argmax(axis=1))


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(pd.Categorical.from_codes(GRADES, [*WORDS, "unused"], ordered=True)),
        pd.Categorical.from_codes(GRADES, [5, 4, 3, 2, 1], ordered=True),
        pl.Series(np.take(WORDS, GRADES), dtype=pl.Enum(WORDS)),
        ORDERED := pa.DictionaryArray.from_arrays(GRADES, WORDS, ordered=True),
        pd.Series(ORDERED, dtype=pd.ArrowDtype(ORDERED.type)),
        pa.table({"y": ORDERED}),
        pa.table({"y": ORDERED}).to_pandas(),
        pl.DataFrame({"y": np.take(WORDS, GRADES)}, schema={"y": pl.Enum(WORDS)}),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_classes_take_their_declared_order(y):
    expected = AnyBoostClassifier(loss="ordinal", **PLAIN).fit(X, GRADES)
    found = AnyBoostClassifier(loss="ordinal", **PLAIN).fit(X, y)
    order = np.array(WORDS if "best" in found.classes_.tolist() else [5, 4, 3, 2, 1])
    np.testing.assert_array_equal(found.predict(X), order[expected.predict(X)])


def test_a_named_column_keeps_its_order_and_plain_text_is_warned_of():
    frame = pd.DataFrame({"x": X[:, 0], "y": pd.Categorical.from_codes(GRADES, WORDS, True)})
    model = AnyBoostClassifier(loss="ordinal", **PLAIN)
    assert model.fit(frame, "y").model_.ranked_classes.tolist() == WORDS
    with pytest.warns(UserWarning, match="lowest to highest as 'best', 'fair'"):
        model.fit(X, np.take(WORDS, GRADES))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (AnyBoostRegressor(loss="cross_entropy"), SHARES),
        (AnyBoostClassifier(), LABELS),
        (
            AnyBoostClassifier(loss="ordinal"),
            pd.Series(pd.Categorical.from_codes(GRADES, WORDS, True)),
        ),
    ],
)
def test_each_saves_is_explained_and_is_the_same_on_shards(model, y, tmp_path):
    model.set_params(n_estimators=6, early_stopping_rounds=6)
    (shard, *_) = fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=y)
    assert contents(shard) == contents(model.fit(X, y))
    model.save(tmp_path / "model.abm")
    loaded = anyboost.Model.load(tmp_path / "model.abm")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_allclose(loaded.shap_values(X).sum(axis=1), loaded.decision_function(X))
    responses = getattr(model, "predict_proba", model.predict)(X)
    np.testing.assert_allclose(loaded.shap_values(X, scale="response").sum(axis=1), responses)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (AnyBoostRegressor(loss="cross_entropy"), np.r_[SHARES[1:], 1.5], "1.5 in row 899"),
        (AnyBoostClassifier(), np.r_[LABELS[1:], [[0, 2, 0]]], "2 in row 899"),
        (AnyBoostClassifier(loss="ordinal"), LABELS, "not for a y of many labels"),
        (AnyBoostClassifier(class_weight="balanced"), LABELS, "class_weight cannot"),
    ],
)
def test_what_cannot_work_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
