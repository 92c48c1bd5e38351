"""learner="network": its kernels against NumPy, and its models like any other."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.datasets import labels
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.learners import network
from anyboost.learners.knots import Knots
from anyboost.learners.network import kernels
from anyboost.learners.network.term import Committee
from anyboost.parallel.context import ParallelContext
from anyboost.training import checkpoint

NETWORK = {"learner": "network", "n_estimators": 25}


def frame(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    shop = rng.integers(4, size=rows)
    y = 100 + 20 * np.sin(a + b) + 10 * (shop % 2) + rng.normal(size=rows)
    noise[::9] = np.nan
    return pd.DataFrame({"a": a, "b": b, "shop": np.take(list("wxyz"), shop), "noise": noise}), y


(X, Y), (NEW, TRUTH) = frame(600), frame(600, 1)


def plain_outputs(committee, columns, keeps=None):
    """One network, as docs/format.md describes it. `keeps` multiplies each hidden layer."""
    knots, (table, matrices) = committee.knots, committee.parts(0)
    embeddings = []
    for column, values in enumerate(columns):
        own = table[slice(*knots.starts[column : column + 2])]
        if knots.levels[column]:
            embeddings.append(own[np.nan_to_num(values, nan=-1).astype(int)])
        else:
            lines = np.array([np.interp(values, knots.of(column), line) for line in own[:-1].T]).T
            embeddings.append(np.where(np.isnan(values)[:, None], own[-1], lines))
    units = np.hstack(embeddings)
    for layer, matrix in enumerate(matrices):
        if layer:
            units = (
                units * (1 + units / np.sqrt(1 + units**2)) / 2 * (keeps[layer - 1] if keeps else 1)
            )
        count = min(units.shape[1], len(matrix) - 1)
        units = units[:, :count] @ matrix[:count] + matrix[-1]
    return units[:, : len(committee.means)].T


def test_the_kernels_give_a_plain_network_and_its_gradient(rng):
    columns = np.vstack([rng.normal(size=(2, 64)), rng.integers(0, 3, 64)])
    columns[1, ::5], columns[2, ::7] = np.nan, np.nan
    knots, hidden = Knots.find(columns, np.array([0, 0, 4]), 4), np.array([16, 32])
    layout, located = kernels.lay_out(knots, hidden, 2), knots.locate(columns)
    pupils = network._new_pupils(layout, knots, knots.rows_at(located), 0)
    pupils.weights[:] = rng.normal(0, 0.3, pupils.weights.shape)
    weights = pupils.weights[:1].astype(float)

    def committee(own):
        return Committee(knots, hidden, own, np.zeros(2), np.ones(2), columns.T)

    found = committee(weights).predict(columns, ParallelContext(1))
    np.testing.assert_allclose(found, plain_outputs(committee(weights), columns), atol=1e-12)

    gradient, hessian = rng.normal(size=(2, 2, 64)).astype(np.float32)
    orders = np.tile(np.arange(64, dtype=np.uint32), (2, 1))
    kernels.train(layout, kernels.Lesson(located, gradient, hessian, orders, 1, 0, 0), pupils)()
    slopes = pupils.scratch[0, 1].reshape(-1, 64)  # which are zero where a unit was dropped
    keeps = [(slopes[slice(*layout.units[at : at + 2])].T != 0) / 0.9 for at in (1, 2)]
    assert 0.85 < np.mean(keeps[1] > 0) < 0.95

    def cost(own):
        outputs = plain_outputs(committee(own), columns, keeps)
        return (gradient * outputs + hessian * outputs**2 / 2).sum()

    for direction in rng.normal(size=(5, *weights.shape)):
        slope = (cost(weights + 1e-6 * direction) - cost(weights - 1e-6 * direction)) / 2e-6
        assert pupils.moments[0, 2] @ direction[0] == pytest.approx(slope, rel=1e-3)


def test_it_follows_a_smooth_target_better_than_trees():
    errors = [
        np.std(AnyBoostRegressor(**params).fit(X, Y).predict(NEW) - TRUTH)
        for params in ({"learner": "network"}, {"max_depth": 6})
    ]
    assert errors[0] < 0.8 * errors[1]


class Asymmetric(anyboost.losses.Loss):
    def value(self, y, score):
        return np.where(y > score, 2, 1) * (y - score) ** 2


@pytest.mark.parametrize(
    "loss", ["absolute_error", "huber", "poisson", "gamma", "normal", Asymmetric()]
)
def test_any_loss_leaves_one_committee_to_predict(loss):
    model = AnyBoostRegressor(**NETWORK, loss=loss).fit(X, Y)
    assert np.abs(model.predict(NEW) - TRUTH).mean() < 0.35 * np.abs(TRUTH - Y.mean()).mean()
    (part,) = model.model_.ensemble.parts
    assert len(part.term.uses) == 1


def test_it_classifies_and_ranks():
    assert AnyBoostClassifier(**NETWORK).fit(X, labels(Y, 3)).score(NEW, labels(TRUTH, 3)) > 0.85
    qid = np.arange(600) // 20
    ranker = AnyBoostRanker(**NETWORK).fit(X, labels(Y, 4), qid=qid)
    assert ranker.score(NEW, labels(TRUTH, 4), qid=qid) > 0.97


def test_the_cut_points_of_ordered_classes_are_the_same_for_every_row():
    model = AnyBoostClassifier(**NETWORK, loss="ordinal").fit(X, labels(Y, 4))
    assert np.ptp(model.model_.raw_scores(NEW)[:, 1:], axis=0).max() == 0
    assert model.score(NEW, labels(TRUTH, 4)) > 0.75


def test_too_high_a_rate_is_warned_of():
    with pytest.warns(UserWarning, match="Lower learning_rate, which is 50"):
        AnyBoostRegressor(learner="network", n_estimators=5, learning_rate=50).fit(X, Y)


def test_a_constant_target_is_predicted():
    found = AnyBoostRegressor(**NETWORK).fit(X, np.full(len(X), 1e-6)).predict(NEW)
    np.testing.assert_allclose(found, 1e-6, rtol=1e-3)


def test_every_way_of_predicting_agrees(tmp_path):
    model, new = AnyBoostRegressor(**NETWORK).fit(X, Y), NEW[:70].copy()
    new.loc[0, "a"], new.loc[1, "shop"], new.loc[2, "shop"] = np.inf, "unseen", None
    wanted, stages = model.predict(new), list(model.staged_predict(new))
    assert np.isfinite(wanted).all()
    model.save(tmp_path / "model.abm")
    for other in anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(other.predict(new), wanted)
        assert np.array_equal([other.predict_row(row) for row in new.to_dict("records")], wanted)
    shorter = AnyBoostRegressor(**NETWORK | {"n_estimators": 5}).fit(X, Y)
    np.testing.assert_allclose(stages[4][3:], shorter.predict(new)[3:], rtol=1e-12)
    np.testing.assert_allclose(stages[-1], wanted, rtol=1e-12)


def test_explanations_add_up_and_find_the_interaction():
    model = AnyBoostRegressor(**NETWORK).fit(X, Y)
    for background, usual in (None, X), (NEW[:99], NEW[:99]):
        values = model.shap_values(NEW[:40], background=background)
        np.testing.assert_allclose(values.sum(axis=1), model.predict(NEW[:40]))
        assert values[0, -1] == pytest.approx(model.predict(usual).mean())
        is_odd = NEW["shop"][:40].isin(["x", "z"])
        assert np.abs(values[:, 2] - np.where(is_odd, 5, -5)).mean() < 1
    pairs = np.abs(model.shap_interaction_values(NEW[:40])).mean(axis=0)
    assert pairs[0, 1] > 2 * pairs[0, 3] and model.feature_importances_[3] < 0.01


def test_shards_threads_and_sparse_rows_give_the_same_model():
    model = AnyBoostClassifier(learner="network", n_estimators=3, subsample=0.8, n_jobs=1)
    shards = fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=labels(Y, 3))
    assert contents(shards[1]) == contents(model.fit(X, labels(Y, 3)))
    dense = X[["a", "b"]].clip(lower=0).to_numpy()
    found = model.fit(sparse.csr_array(dense), Y > 100).predict_proba(sparse.csr_array(dense))
    assert np.array_equal(found, model.fit(dense, Y > 100).predict_proba(dense))


def test_a_killed_fit_starts_its_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self: True)
    params = {"learner": "network", "n_estimators": 4, "checkpoint": tmp_path / "fit"}
    with pytest.raises(ZeroDivisionError):
        AnyBoostRegressor(**params, callbacks=[lambda now: 1 / (now.round - 3)]).fit(X, Y)
    resumed, whole = (AnyBoostRegressor(**params).fit(X, Y) for _ in range(2))
    assert np.array_equal(resumed.predict(NEW), whole.predict(NEW))


@pytest.mark.parametrize(
    "constraint", [{"monotone_constraints": {"a": 1}}, {"interaction_constraints": [["a"]]}]
)
def test_a_constraint_that_it_cannot_keep_is_refused(constraint):
    with pytest.raises(ValueError, match=f"{next(iter(constraint))} cannot work"):
        AnyBoostRegressor(**NETWORK, **constraint).fit(X, Y)
