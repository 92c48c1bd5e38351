"""The default fit of a small table: a blend that is more accurate, and is exactly explained."""

import functools
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support.datasets import labels, numbers
from support.shards import contents, fit_on_shards

from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor, AnyBoostSurvival
from anyboost.checks.copies import with_copies
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs


def frame(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    shop = rng.integers(15, size=rows)
    y = 2 * a + np.sin(2 * b) + a * c / 2 + shop % 3 / 2 + rng.normal(0, 0.3, rows)
    c[::11] = np.nan
    return pd.DataFrame({"a": a, "b": b, "c": c, "shop": [f"s{code}" for code in shop]}), y


(X, Y), (NEW, TRUTH) = frame(500), frame(3000, 1)


@functools.cache
def blend():
    return AnyBoostRegressor().fit(X, Y)


def test_it_beats_its_trees_and_says_what_it_is_made_of(capsys):
    trees, weights = AnyBoostRegressor(**blend().chosen_params_).fit(X, Y), blend().member_weights_
    assert np.std(blend().predict(NEW) - TRUTH) < 0.96 * np.std(trees.predict(NEW) - TRUTH)
    assert sum(weights.values()) == pytest.approx(1) and min(weights.values()) > 0
    AnyBoostRegressor(verbose=1).fit(X, Y)
    for text in capsys.readouterr().err, blend().model_._repr_html_():
        assert f"boosted trees ({weights['standard']:.0%})" in text


@pytest.mark.parametrize(
    "named",
    [
        {"effort": "quick"}, {"n_estimators": 30}, {"max_depth": 3}, {"max_leaves": 8},
        {"growth": "symmetric"}, {"learning_rate": 0.5}, {"min_samples_leaf": 30},
        {"early_stopping_rounds": 3}, {"interaction_constraints": [["a", "b"]]},
    ],
    ids=str,
)  # fmt: skip
def test_naming_the_trees_or_the_rounds_gives_one_model(named):
    model = AnyBoostRegressor(**named).fit(X, Y)
    assert len(model.model_.ensemble.stages) == 1 and not hasattr(model, "member_weights_")


def test_shap_values_are_those_of_brute_force():
    """A full grid as the background makes path-dependent values those of intervention."""
    X, y = numbers(600, 3, distinct=4)
    model, grid = (
        AnyBoostRegressor().fit(X, y),
        np.array([*itertools.product(*map(np.unique, X.T))]),
    )
    assert len(model.member_weights_) > 2
    row, expected = X[0], np.zeros(3)
    for order in itertools.permutations(range(3)):
        rows = grid.copy()
        for column in order:
            before, rows[:, column] = model.predict(rows).mean(), row[column]
            expected[column] += (model.predict(rows).mean() - before) / math.factorial(3)
    np.testing.assert_allclose(
        model.shap_values(X[:1], background=grid)[0, :3], expected, atol=0.02
    )


def test_no_member_carries_a_wild_value_beyond_the_targets():
    wild = NEW[:50].assign(a=1e9, c=np.resize([1e9, -np.inf], 50))
    assert np.abs(blend().predict(wild)).max() < 1.5 * np.abs(Y).max()


def test_classes_that_can_be_separated_do_not_explode(rng):
    codes = rng.integers(0, 6, (900, 4))
    y = np.where(rng.random(900) < 0.01, 3, codes[:, 0] % 3)
    model = AnyBoostClassifier(categorical_features=[0, 1, 2, 3]).fit(codes[:600], y[:600])
    assert np.abs(model.decision_function(codes[600:])).max() < 30


@pytest.mark.parametrize("effort", ["standard", "best"])
def test_every_member_keeps_a_monotone_constraint(effort):
    model = AnyBoostRegressor(effort=effort, monotone_constraints={"a": 1, "b": -1}).fit(X, Y)
    assert "splines" in model.member_weights_
    for column, sign in ("a", 1), ("b", -1):
        curves = [model.predict(NEW[:60].assign(**{column: x})) for x in np.linspace(-4, 4, 40)]
        assert (sign * np.diff(curves, axis=0)).min() >= -1e-12


@pytest.mark.parametrize("kind", [AnyBoostRegressor, AnyBoostClassifier, AnyBoostRanker])
def test_a_cluster_fits_the_same_blend(kind):
    y, rows = (Y if kind is AnyBoostRegressor else labels(Y, 3))[:200], X[:200]
    queries = {"qid": np.arange(200) // 10} if kind is AnyBoostRanker else {}
    shards = fit_on_shards(kind(), lambda rows: np.arange(rows) // 10 % 2, X=rows, y=y, **queries)
    alone = kind().fit(rows, y, **queries)
    assert len(alone.member_weights_) > 1 and contents(shards[0]) == contents(alone)


def test_a_warm_start_follows_a_blend():
    model = AnyBoostRegressor(warm_start=True).fit(X, Y).fit(NEW[:500], TRUTH[:500] + 2)
    assert np.mean(model.predict(NEW[500:]) - TRUTH[500:]) == pytest.approx(2, abs=0.3)


def repeating(rows, seed, noise):
    """Rows drawn from one pool, whose classes follow no rule that would carry over to others."""
    pool, rng = np.random.default_rng(0), np.random.default_rng(seed)
    X, y = pool.normal(size=(500, 4)), pool.integers(0, 2, 500)
    drawn = rng.integers(0, 500, rows)
    return X[drawn], y[drawn] ^ (rng.random(rows) < noise)


def copies_of(X, y):
    task = AnyBoostClassifier().make_config().task
    return with_copies(task.learn(Inputs(X, y), ParallelContext(1))[1]).copies


def test_repeats_are_natural_only_if_some_differ_and_no_class_is_favoured():
    X, y = repeating(700, 1, noise=0.06)
    assert copies_of(X, y) is None
    assert copies_of(*repeating(700, 1, noise=0)).recurrence > 0.15
    oversampled = np.r_[np.arange(700), np.flatnonzero(y).repeat(2)]
    assert copies_of(X[oversampled], y[oversampled]).recurrence == 0


@pytest.mark.filterwarnings("ignore:the model did worse")
@pytest.mark.parametrize(("noise", "most"), [(0.06, 0.57), (0, 0.65)])
def test_rows_that_come_again_are_remembered(noise, most):
    model, (new, truth) = (
        AnyBoostClassifier().fit(*repeating(700, 1, noise)),
        repeating(2000, 2, noise),
    )
    assert log_loss(truth, model.predict_proba(new)) < most  # a constant has 0.69


@pytest.mark.filterwarnings("error")
def test_a_loss_that_compares_rows_is_scored_fold_by_fold(rng):
    pairs = rng.integers(0, 500, (2500, 2))
    pairs = pairs[Y[pairs[:, 0]] > Y[pairs[:, 1]]]
    lifetimes = {"time": rng.exponential(np.exp(-Y / 2)), "event": np.ones(500)}
    for model in AnyBoostRanker().fit(X, pairs=pairs), AnyBoostSurvival().fit(X, lifetimes):
        (curve,), scores = model.evals_result_["validation"].values(), model.validation_scores_
        assert 0.5 * min(curve) < scores["model"] < 1.02 * min(curve) < scores["baseline"]


def test_no_spline_bends_for_one_row():
    lone = X.assign(flag=123456.0 * (np.arange(500) == 7))
    model = AnyBoostRegressor().fit(lone, Y + 9 * (np.arange(500) == 7))
    assert "splines" in model.member_weights_
    assert np.array_equal(model.predict(lone.assign(flag=0)), model.predict(lone.assign(flag=1e6)))


def test_a_blend_of_several_targets_is_the_same_when_saved():
    targets = np.column_stack([Y, np.sin(X["a"] + X["b"]), X["b"] % 1])[:150]
    model = AnyBoostRegressor(effort="best", learning_rate=0.3).fit(X[:150], targets)
    assert "network" in model.member_weights_
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(NEW), model.predict(NEW))
