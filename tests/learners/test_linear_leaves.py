import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.datasets import GROWTHS, LOSSES, labels, numbers, target_for
from support.frames import mixed, new_rows
from support.seeded_fits import DATED, Y
from support.shards import contents, fit_on_shards
from support.textbook import booster, classifier, raw, regressor

import anyboost
from anyboost.model import container
from anyboost.parallel.context import ParallelContext

LINEAR = {"linear_leaves": True}


def plane(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 3))
    return X, X @ [3, -2, 0] + rng.normal(0, 0.05, rows)


def by_the_format(model, X):
    """Raw scores, as docs/format.md defines them."""
    ensemble = model.model_.ensemble
    table = model.model_.encode(X)
    scores, found = np.tile(ensemble.base, (len(X), 1)), iter(model.apply(X).T)
    for stage in ensemble.stages:
        own = stage.derivation.apply(table, ParallelContext(1)) if stage.derivation else table
        terms = [
            one if stage.outside is None else one.zero_where(stage.outside) for one in stage.terms
        ]
        for tree in (part for term in terms for part in term.parts(1)):
            leaves, (columns, bounds, centres, slopes) = next(found), tree.linear
            deviations = own.matrix[:, columns[0]].clip(*bounds[0].T) - centres[leaves]
            lines = (np.nan_to_num(deviations)[..., None] * slopes[leaves]).sum(axis=1)
            added = tree.forest.values[leaves] + lines
            scores[:, tree.forest.outputs[0] :][:, : lines.shape[1]] += added
    return scores


def test_a_tree_is_its_penalised_least_squares_fit(rng):
    """With little noise and many rows, the penalties vanish beside each leaf's own regression."""
    X, weight = rng.uniform(size=(40_000, 2)), rng.uniform(0.5, 2, 40_000)
    y = np.abs(X[:, 0] - 0.3) * 4 + X[:, 0] * X[:, 1] * 3
    model = regressor(**LINEAR, n_estimators=1, learning_rate=1, growth="symmetric", max_depth=2)
    leaves, found = model.fit(X, y, weight).apply(X)[:, 0], model.predict(X)
    assert set(model.tree_table()["column"].drop_null().to_pylist()) == {"x0", "x1"}
    for rows in (leaves == leaf for leaf in range(4)):
        design, root = np.column_stack([np.ones(rows.sum()), X[rows]]), np.sqrt(weight[rows])
        line = np.linalg.lstsq(design * root[:, None], y[rows] * root)[0]
        np.testing.assert_allclose(found[rows], design @ line, atol=0.02)


@pytest.mark.parametrize("growth", GROWTHS)
def test_a_plane_is_extrapolated(growth):
    X, y = plane(1000)
    beyond = plane(100, 1)[0] + [1, 0, 0]
    errors = [
        np.abs(model.fit(X, y).predict(beyond) - beyond @ [3, -2, 0]).mean()
        for model in (
            regressor(n_estimators=30, growth=growth, linear_leaves=f) for f in (False, True)
        )
    ]
    assert errors[0] > 1.4 and errors[1] < 0.15


def test_lines_turn_level_far_away():
    model = regressor(**LINEAR).fit(*plane(500))
    near, far, farther, infinite = model.predict([[x, 0.5, 0.5] for x in (3, 5, 1e300, np.inf)])
    assert near < far == farther == infinite


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("step", ["auto", "leaf_search", "line_search"])
def test_every_loss_gains_on_a_smooth_target(loss, step):
    X, signal = plane(1200)
    y = target_for("gamma" if loss in ("poisson", "tweedie") else loss, signal)
    fits = (
        booster(loss, linear_leaves=flag, step=step, max_leaves=4, subsample=0.8, n_estimators=20)
        for flag in (False, True)
    )
    constant, linear = (
        model.fit(X[:800], y[:800], X_val=X[800:], y_val=y[800:]).validation_scores_["model"]
        for model in fits
    )
    assert linear < constant


@pytest.mark.parametrize("params", [{}, {"vector_leaves": True}, {"step": "leaf_search"}])
def test_every_way_to_predict_agrees(params, tmp_path):
    (X, signal), rows = mixed(), new_rows(40)
    y = labels(signal, 3)
    model = classifier(**LINEAR, **params, n_estimators=25, target_statistics=True)
    model.fit(X, y, X_val=X[:50], y_val=y[:50]).save(tmp_path / "model.abm")
    scores = raw(model, rows)
    np.testing.assert_allclose(scores, by_the_format(model, rows), atol=1e-12)
    np.testing.assert_array_equal(list(model.staged_decision_function(rows))[-1], scores)
    np.testing.assert_array_equal(raw(model, rows[:3]), scores[:3])
    for copy in anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(raw(copy, rows), scores)
    for row, own in zip(rows.to_dict("records"), scores, strict=True):
        found = model.model_.ensemble.predict_row(model.model_.schema.encode_row(row))
        np.testing.assert_array_equal(found[0], own)
    chosen = model.predict_proba(X[:50])[np.arange(50), y[:50]]
    assert model.validation_scores_["model"] == pytest.approx(-np.log(chosen).mean())


def test_the_scale_and_form_of_the_columns_do_not_matter():
    X, y = numbers(500, 4, distinct=64)
    X[::6, 0], X[::5, 1] = np.nan, 0
    wanted = regressor(**LINEAR).fit(X, y).predict(X)
    for other in X * [1e-60, 1e60, 1, 3] + [0, 0, 0, 1e9], sparse.csr_array(X), X.astype("f4"):
        np.testing.assert_allclose(
            regressor(**LINEAR).fit(other, y).predict(other), wanted, atol=1e-5
        )


def test_wild_values_do_no_harm():
    (X, y), (later, wanted) = plane(2000), plane(500, 1)
    X[:4, 0] = 1e12, -1e300, np.inf, -np.inf
    X = np.column_stack([X, X[:, 1]])  # collinear
    model = regressor(**LINEAR, n_estimators=30).fit(X, y)
    assert np.abs(model.predict(np.column_stack([later, later[:, 1]])) - wanted).mean() < 0.08


@pytest.mark.parametrize("loss", ["poisson", "gamma", "lognormal", "negative_binomial"])
def test_a_skewed_column_does_not_explode_under_a_log_link(loss, rng):
    logs = rng.normal(size=(3000, 2))
    X, mean = np.exp(2 * logs), 20 * np.exp(logs[:, 0] / 2)
    y = rng.poisson(mean[:300]) + 1
    model = regressor(**LINEAR, loss=loss, n_estimators=30).fit(X[:300], y)
    assert any(term.linear.slopes.any() for term in model.model_.ensemble.terms)
    assert model.predict(X).max() < 1.5 * y.max()


def test_growth_is_extended_under_a_log_link(rng):
    x = np.linspace(0, 1, 500)[:, None]
    model = regressor(**LINEAR, loss="poisson", n_estimators=30, max_leaves=3)
    model.fit(x, rng.poisson(np.exp(5 + x[:, 0])))
    assert model.predict([[2.0]])[0] == pytest.approx(np.exp(7), rel=0.2)


@pytest.mark.parametrize("effort", [{}, {"effort": "quick"}])
def test_a_trend_is_extended_along_a_date(effort, rng):
    X = pd.DataFrame({"when": pd.date_range("2021-03-01", periods=300, freq="7h")})
    y = 0.5 * np.arange(300) + rng.normal(0, 0.3, 300)
    model = anyboost.AnyBoostRegressor(**LINEAR, **effort, learning_rate=0.3, n_jobs=1)
    np.testing.assert_allclose(model.fit(X[:200], y[:200]).predict(X[200:]), y[200:], atol=10)


def test_a_cycle_takes_no_share_of_the_trend(rng):
    days = np.append(rng.integers(0, 1000, 400), 1100)
    X = pd.DataFrame({"day": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
    model = regressor(**LINEAR, n_estimators=30, date_features={"day": ["time_of_year", "value"]})
    assert model.fit(X[:-1], days[:-1]).predict(X)[-1] == pytest.approx(1100, abs=10)


def test_no_bound_or_centre_comes_from_one_row(rng):
    X, y = plane(60)
    X[::2, 1] = np.nan
    model = regressor(**LINEAR, min_samples_leaf=1, max_leaves=30).fit(X, y)
    for term in model.model_.ensemble.terms:
        assert not np.isclose(term.linear.centres[..., None], X.ravel(), 0, 1e-9).any()

    def bounds(largest):
        column = np.append(np.arange(59.0), largest)[:, None]
        model = regressor(**LINEAR, n_estimators=1).fit(column, np.arange(60))
        return model.model_.ensemble.terms[0].linear.bounds.tolist()

    assert bounds(59) == bounds(7654321)


def test_constraints_hold():
    X, y = numbers(800, 4)
    limits = {"monotone_constraints": {1: 1}, "interaction_constraints": [[0, 1], [2, 3]]}
    model = regressor(**LINEAR, **limits, n_estimators=30).fit(X, y)
    assert any(term.linear.slopes.any() for term in model.model_.ensemble.terms)
    grid = np.repeat(X[:50] * 2, 40, axis=0)
    grid[:, 1] = np.tile(np.linspace(-6, 6, 40), 50)
    assert (np.diff(model.predict(grid).reshape(50, 40)) >= -1e-12).all()
    one, other = X[:400], X[400:]
    swapped = np.hstack([one[:, :2], other[:, 2:]]), np.hstack([other[:, :2], one[:, 2:]])
    np.testing.assert_allclose(*(sum(map(model.predict, p)) for p in ((one, other), swapped)))


@pytest.mark.parametrize("loss", ["poisson", "absolute_error"])
def test_threads_shards_and_resuming_give_the_same_model(loss):
    X, signal = numbers(9000, 4)
    X[::7, 0], y = np.nan, target_for(loss, signal)
    model = regressor(**LINEAR, loss=loss, subsample=0.8, n_estimators=4)
    shards = fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=y)
    assert contents(shards[0]) == contents(model.fit(X, y))
    resumed = regressor(**LINEAR, loss=loss, subsample=0.8, n_estimators=2, n_jobs=2).fit(X, y)
    resumed.set_params(n_estimators=4, warm_start=True).fit(X, y)
    np.testing.assert_array_equal(resumed.predict(X), model.predict(X))


def test_local_rounds_are_confined_with_their_slopes():
    X, y = DATED[:500], Y[:500]
    model = regressor(**LINEAR, date_features={"day": []}, local_after=4).fit(X, y)
    np.testing.assert_allclose(model.predict(DATED), by_the_format(model, DATED)[:, 0])
    stages = np.array(list(model.staged_predict(DATED)))
    assert np.ptp(stages[3:, 20:480], axis=0).all() and not np.ptp(stages[3:, 550:], axis=0).any()


def test_a_leaf_is_shown_with_its_slopes():
    X, y = plane(500)
    model = regressor(**LINEAR, max_leaves=2, n_estimators=1).fit(X, y)
    shown = model.tree_text().splitlines()[1].partition("  (leaf")[0]
    found = eval(shown.replace("[", "").replace("]", ""), {"x0": 0.1}) + y.mean()
    assert found == pytest.approx(model.predict([[0.1, 0, 0]])[0], rel=1e-5)
    assert model.tree_table()["slopes"].null_count == 1


def test_what_cannot_work_is_refused():
    X, y = numbers()
    with pytest.raises(ValueError, match="linear_leaves"):
        regressor(**LINEAR, learner="spline").fit(X, y)


@pytest.mark.parametrize(
    "name, spoil",
    [
        ("linear_columns", lambda columns: columns + 4),
        ("linear_columns", lambda columns: columns[:, ::-1]),
        ("linear_bounds", lambda bounds: bounds[..., ::-1]),
        ("linear_centres", lambda centres: centres[1:]),
        ("linear_slopes", lambda slopes: slopes * np.nan),
    ],
)
def test_a_damaged_file_is_refused(name, spoil, tmp_path):
    regressor(**LINEAR).fit(*numbers()).save(path := tmp_path / "model.abm")
    with container.reading(path) as (document, arrays):
        arrays = arrays | {f"stage0/{name}": spoil(arrays[f"stage0/{name}"])}
    container.write(path, document, arrays)
    with pytest.raises(ValueError, match=name):
        anyboost.load(path)
