"""An ensemble whose stages have different learners is the sum of the models that they came from."""

import functools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from anyboost import AnyBoostClassifier, AnyBoostRegressor, Model
from anyboost.boosting.ensemble import Ensemble

LEARNERS = {
    "trees": {"growth": "leafwise", "max_leaves": 5},
    "statistics": {},
    "stumps": {"growth": "leafwise", "max_depth": 1},
    "linear leaves": {"growth": "leafwise", "max_leaves": 4, "linear_leaves": True},
    "lines": {"learner": "linear"},
    "splines": {"learner": "spline"},
    "estimator": {"learner": DecisionTreeRegressor(max_depth=2)},
}
OWN = [name for name in LEARNERS if name != "estimator"]
LATE = 3  # the position of a column of zeros and ones, which serves as a stage's range


def frame(rows, seed):
    rng = np.random.default_rng(seed)
    (a, b), shop = rng.normal(size=(2, rows)), rng.integers(30, size=rows)
    y = np.sin(2 * a) + b * (1 + (a > 0)) + shop % 3 + rng.normal(0, 0.1, rows)
    b[::11] = np.nan
    return pd.DataFrame({"a": a, "shop": [f"s{n}" for n in shop], "b": b, "late": 0.0}), y


X, Y = frame(500, 0)
NEW = frame(40, 1)[0].assign(late=np.arange(40) % 3 // 2 * 1.0)
NEW.loc[0, "shop"], NEW.loc[1, "shop"] = "unseen", None


@functools.cache
def member(name, classes=0):
    kind, y = (AnyBoostClassifier, Y // 1 % classes) if classes else (AnyBoostRegressor, Y)
    rounds = 4 + list(LEARNERS).index(name)
    return kind(n_estimators=rounds, random_state=0, n_jobs=1, **LEARNERS[name]).fit(X, y).model_


def added(model):
    """What a model's rounds add to its base, shaped (rows, outputs)."""
    return model.raw_scores(NEW) - model.ensemble.base


def blended(names, classes):
    models, weights = [member(name, classes) for name in names], np.linspace(0.7, -0.2, len(names))
    base = models[0].ensemble.base
    ensemble = Ensemble.blend([model.ensemble for model in models], weights, base)
    scores = base + sum(w * added(model) for w, model in zip(weights, models, strict=True))
    return replace(models[0], ensemble=ensemble), scores


def chained(names, classes, outside=None):
    first, *later = (member(name, classes) for name in names)
    ensemble, scores = first.ensemble, first.raw_scores(NEW)
    for model in later:
        (stage,) = model.ensemble.stages
        if outside is not None:
            kept = stage.derivation.kept.tolist() if stage.derivation else [*range(X.shape[1])]
            stage = replace(stage, outside=kept.index(outside))
        ensemble = ensemble.extended(stage)
        scores = scores + added(model) * (1 if outside is None else 1 - NEW[["late"]].to_numpy())
    return replace(first, ensemble=ensemble), scores


BUILDERS = {"blend": blended, "chain": chained, "range": functools.partial(chained, outside=LATE)}
each_builder = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
each_task = pytest.mark.parametrize("classes", [0, 3])


@each_builder
@each_task
def test_every_way_of_predicting_gives_the_sum_of_the_members(build, classes):
    model, scores = build(LEARNERS, classes)
    assert len(model.ensemble.stages) >= len(LEARNERS) - 1
    staged = [*model.staged_decision_function(NEW)]
    assert len(staged) == len(model.ensemble)
    shorter = replace(model, ensemble=model.ensemble.first(6))
    np.testing.assert_allclose(staged[5], shorter.decision_function(NEW), atol=1e-12)
    pickled = pickle.loads(pickle.dumps(model))
    sent = replace(model, ensemble=pickle.loads(pickle.dumps(model.ensemble)))
    for found in staged[-1], *(one.decision_function(NEW) for one in (model, pickled, sent)):
        np.testing.assert_allclose(found, scores.squeeze(), atol=1e-12)
    by_row = model.predict_proba_row if classes else model.predict_row
    whole = model.predict_proba(NEW) if classes else model.predict(NEW)
    np.testing.assert_allclose([*map(by_row, NEW.to_dict("records"))], whole, atol=1e-12)


@each_builder
@each_task
def test_the_file_holds_every_stage(build, classes, tmp_path):
    model, scores = build(OWN, classes)
    model.save(tmp_path / "first.abm")
    loaded = Model.load(tmp_path / "first.abm")
    np.testing.assert_allclose(loaded.raw_scores(NEW), scores, atol=1e-12)
    np.testing.assert_allclose(loaded.shap_values(NEW), model.shap_values(NEW), atol=1e-12)
    np.testing.assert_array_equal(loaded.importances(), model.importances())
    loaded.save(tmp_path / "second.abm")
    assert (tmp_path / "second.abm").read_bytes() == (tmp_path / "first.abm").read_bytes()


@each_builder
@each_task
def test_onnxruntime_gives_the_sum_of_the_members(build, classes):
    onnxruntime, (model, scores) = pytest.importorskip("onnxruntime"), build(OWN, classes)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    feeds = {name: NEW[[name]].to_numpy() for name in NEW}
    feeds["shop"] = NEW[["shop"]].fillna("").to_numpy(object)
    expected = np.exp(scores) / np.exp(scores).sum(axis=1)[:, None] if classes else scores[:, 0]
    np.testing.assert_allclose(session.run(None, feeds)[-1], expected, atol=1e-10)


@each_task
@pytest.mark.parametrize("background", [None, X[:60]], ids=["training", "background"])
def test_shap_values_are_the_sums_of_the_members(classes, background):
    model, members = chained(OWN, classes)[0], [member(name, classes) for name in OWN]
    values = sum(one.shap_values(NEW, background=background) for one in members)
    values[:, -1] -= sum(one.ensemble.base for one in members[1:])
    np.testing.assert_allclose(model.shap_values(NEW, background=background), values, atol=1e-10)
    pairs = sum(one.shap_interaction_values(NEW, background=background) for one in members)
    found = model.shap_interaction_values(NEW, background=background)
    np.testing.assert_allclose(found, pairs, atol=1e-10)


@each_builder
@pytest.mark.parametrize("background", [None, NEW], ids=["training", "background"])
def test_shap_values_add_up_with_weights_and_ranges(build, background):
    model, scores = build(OWN, 0)
    values = model.shap_values(NEW, background=background)
    np.testing.assert_allclose(values.sum(axis=1), scores[:, 0], atol=1e-10)
    pairs = model.shap_interaction_values(NEW, background=background)
    np.testing.assert_allclose(pairs.sum(axis=2), values[:, :-1], atol=1e-10)
    np.testing.assert_allclose(pairs, pairs.swapaxes(1, 2), atol=1e-10)


def test_trees_and_importances_are_listed_stage_by_stage():
    names = ["lines", "trees", "splines", "linear leaves"]
    model, members = chained(names, 0)[0], [*map(member, names)]
    leaves = np.hstack([one.apply(NEW) for one in members[1::2]])
    np.testing.assert_array_equal(model.apply(NEW), leaves)
    assert model.tree_text(len(members[1].ensemble)) == members[3].tree_text(0)
    assert model.tree_table()["round"][0].as_py() == len(members[0].ensemble)
    np.testing.assert_allclose(model.importances(), sum(one.importances() for one in members))


def test_an_additive_mixture_has_a_rating_table():
    model = chained(["stumps", "lines", "splines"], 0)[0]
    table = model.rating_table().query("column == 'shop' and kind == 'level'")
    predictions = model.predict(X.iloc[[1] * len(table)].assign(shop=table["value"].to_numpy()))
    np.testing.assert_allclose(np.diff(predictions), np.diff(table["effect"]), atol=1e-10)


def test_only_a_stage_of_foreign_code_is_refused(tmp_path):
    model = chained(["trees", "estimator"], 0)[0]
    with pytest.raises(TypeError, match=r"DecisionTreeRegressor.*pickle"):
        model.save(tmp_path / "model.abm")
    with pytest.raises(ValueError, match=r"shap_values needs.*DecisionTreeRegressor"):
        model.shap_values(NEW)
