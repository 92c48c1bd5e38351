import pickle
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn import metrics
from support.paths import ROOT

import anyboost
from anyboost import AdaBoostClassifier, AnyBoostClassifier, AnyBoostRegressor, Model


@pytest.mark.parametrize("classes", [2, 3])
def test_a_rows_probabilities_are_those_of_the_batch(classes, loans):
    X, y = loans(300)
    model = AnyBoostClassifier(n_estimators=5).fit(X, (y * 1 + (X.age > 50)) % classes, offset=0.0)
    rows = [model.predict_proba_row(row, offset=0.5) for row in X[:20].to_dict("records")]
    np.testing.assert_allclose(rows, model.predict_proba(X[:20], offset=0.5), rtol=1e-14)
    model.fit(X, y)
    rows = list(map(model.predict_proba_row, X.to_dict("records")))
    assert np.array_equal(rows, model.predict_proba(X))
    with pytest.raises(ValueError, match="needs a classifier"):
        AnyBoostRegressor(n_estimators=1).fit(X, y).model_.predict_proba_row({})


@pytest.mark.parametrize("name", ["age", "job"])
def test_absent_keys_count_as_missing_on_request(name, loans):
    X, y = loans(300)
    model, lacking = AnyBoostClassifier(n_estimators=5).fit(X, y), X[:9].drop(columns=name)
    expected, rows = model.predict_proba(lacking.assign(**{name: None})), lacking.to_dict("records")
    assert np.array_equal([model.predict_proba_row(r, absent="missing") for r in rows], expected)
    for table in rows, lacking:
        assert np.array_equal(model.predict_proba(table, absent="missing"), expected)
        with pytest.raises(ValueError, match=f"lacks the column '{name}'.*absent='missing'"):
            model.predict(table)
    assert model.predict([{}], absent="missing")[0] == model.predict_row({}, absent="missing")
    with pytest.raises(ValueError, match="absent must be"):
        model.predict_row({}, absent=True)


@pytest.mark.parametrize("kind", [AnyBoostClassifier, AdaBoostClassifier])
def test_a_given_threshold_decides_everywhere(kind, loans, tmp_path):
    X, y = loans(400)
    model = kind(n_estimators=15, threshold=0.3).fit(X, np.where(y, "yes", "no"))
    expected = np.where(model.predict_proba(X)[:, 1] >= 0.3, "yes", "no")
    model.save(tmp_path / "model.abm")
    for same in model, Model.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(same.predict(X), expected)
    assert [model.predict_row(row) for row in X.to_dict("records")] == expected.tolist()
    assert np.array_equal([*model.staged_predict(X)][-1], expected)
    assert model.score(X, expected) == 1 > model.set_params(threshold=None).score(X, expected)


def test_the_export_has_the_threshold(loans):
    runtime = pytest.importorskip("onnxruntime")
    X, y = loans(300)
    X = X[["age", "income"]].to_numpy()
    model = AnyBoostClassifier(n_estimators=15, threshold=0.3).fit(X, y)
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    labels, probabilities = session.run(None, {session.get_inputs()[0].name: X})
    assert np.array_equal(labels, model.predict(X)) and (probabilities[labels, 1] < 0.5).any()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("f1", metrics.f1_score),
        ("f2", lambda *given: metrics.fbeta_score(*given, beta=2)),
        ("accuracy", metrics.accuracy_score),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("matthews_corrcoef", metrics.matthews_corrcoef),
    ],
)
def test_a_chosen_threshold_is_the_best_on_the_validation_rows(name, function, loans):
    (X, y), (X_val, y_val) = loans(600, rarity=2.5), loans(120, seed=1, rarity=2.5)
    model = AnyBoostClassifier(n_estimators=20, threshold=name, class_weight="balanced")
    probabilities = model.fit(X, y, X_val=X_val, y_val=y_val).predict_proba(X_val)[:, 1]
    best = max(
        function(y_val, probabilities >= cut) for cut in probabilities[y_val] // 0.001 / 1000
    )
    assert function(y_val, model.predict(X_val)) >= best - 1e-12


def test_without_validation_rows_a_threshold_is_chosen_out_of_fold(loans, tmp_path):
    (X, y), (X_new, y_new) = loans(rarity=3), loans(5000, seed=1, rarity=3)
    model = AnyBoostClassifier(n_estimators=30, threshold="balanced_accuracy").fit(X, y)
    plain = AnyBoostClassifier(n_estimators=30).fit(X, y)
    assert np.array_equal(model.predict_proba(X), plain.predict_proba(X))
    own, usual = (metrics.balanced_accuracy_score(y_new, m.predict(X_new)) for m in (model, plain))
    assert own > usual + 0.1 and abs(model.threshold_ - y.mean()) < 0.06
    model.save(tmp_path / "model.abm")
    assert anyboost.load(tmp_path / "model.abm").threshold_ == model.threshold_


def test_a_saved_fixture_keeps_its_threshold_profile_and_warning():
    model = anyboost.load(ROOT / "tests" / "fixtures" / "classifier_threshold.abm")
    assert model.threshold_ == 0.25 and "'refund'" in model.warnings_[0]
    table = model.check_data({"refund": [0.0] * 7 + [1.0] * 3, "town": [None] * 10})
    assert table.set_index("column").finding["town"].startswith("100% of values are missing")


def test_a_blend_chooses_on_its_own_folds(loans):
    X, y = loans(300)
    model = AnyBoostClassifier(effort="best", n_estimators=5, threshold="accuracy").fit(X, y)
    chances = model.oof_predictions_[:, 1]
    best = max(np.mean((chances >= cut) == y) for cut in np.arange(1, 1000) / 1000)
    assert np.mean((chances >= model.threshold_) == y) == best


def test_thresholds_that_cannot_work(loans):
    X, y = loans(100)
    with pytest.raises(ValueError, match="two classes"):
        AnyBoostClassifier(threshold=0.3).fit(X, X.job)
    with pytest.raises(ValueError, match=r"threshold must be .*'f1'"):
        AnyBoostClassifier(threshold="precision").fit(X, y)
    model = AnyBoostClassifier(n_estimators=2, threshold="f1").fit(X, y)
    model.model_.threshold = 30
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict(X)


class _Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def test_a_notebook_shows_the_fit_with_names_as_text(loans):
    X, y = loans(300)
    name = '"><script onload=alert(1)>'
    model = AnyBoostClassifier(learning_rate=0.5, categorical_features=[name])
    assert "Learning curve" not in model._repr_html_()
    with pytest.warns(UserWarning, match="possible leak"):
        model.fit(X.assign(**{name: y}), y)
    for html in model._repr_mimebundle_()["text/html"], model.model_._repr_html_():
        page = _Page(html)
        assert "svg" in page.tags and not page.tags & {"script", "onload"}
        assert model.warnings_[0] in page.text and name in page.text.partition("Top columns")[2]
        assert f"(a constant: {model.validation_scores_['baseline']:.4g})" in page.text
    assert "No validation score" in AnyBoostRegressor(n_estimators=2).fit(X, y)._repr_html_()
