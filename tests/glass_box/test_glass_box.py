"""A glass box learns known shapes, keeps its constraints, and works wherever a model does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from support.datasets import labels
from support.frames import mixed, new_rows, small_batches
from support.rating import scores_by_table
from support.shards import contents, fit_on_shards

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRegressor, AnyBoostSurvival
from anyboost.data.binning.bands import round_edges


def known(rows=4000, seed=0):
    """Columns of which `a` and `b` are correlated, and a signal with two pairs."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 5)), columns=list("abcde"))
    X["b"] = 0.6 * X["a"] + 0.8 * X["b"]
    X["kind"] = rng.choice(list("xyz"), rows)
    signal = np.sin(2 * X["a"]) + (X["c"] > 0.5) + X["a"] * X["b"] / 2
    return X, signal + X["d"] * (X["kind"] == "x"), rng.normal(size=rows)


def pairs_of(table):
    return {frozenset(pair) for pair in table[["column", "column_2"]].dropna().to_numpy()}


def main_effect(table, name, values):
    rows = table[(table["column"] == name) & (table["kind"] == "range")]
    rows = rows[rows["column_2"].isna()] if "column_2" in rows else rows
    return rows.iloc[np.searchsorted(rows["high"], values)]


def test_the_true_pairs_are_found_and_the_signal_is_learned():
    (X, signal, noise), (later, truth, _) = known(), known(seed=1)
    model = AnyBoostRegressor(interactions=2).fit(X, signal + noise / 2)
    assert pairs_of(model.rating_table()) == {frozenset("ab"), frozenset(["d", "kind"])}
    assert np.mean((model.predict(later) - truth) ** 2) < 0.03 * truth.var()


def test_a_pair_with_no_main_effect_is_found_and_copies_of_one_do_not_fill_the_list():
    X, _, noise = known()
    X["twin"] = X["c"] + noise[::-1] / 20
    y = 3 * np.sign(X["c"] * X["d"]) + X["a"] * X["e"] + noise / 2
    assert frozenset("ae") in pairs_of(AnyBoostRegressor(interactions=3).fit(X, y).rating_table())


@pytest.mark.filterwarnings("ignore:the model did worse")
def test_the_score_of_pairs_found_in_noise_does_not_flatter():
    rng, gains = np.random.default_rng(0), []
    for _ in range(4):
        X, y = rng.normal(size=(150, 25)), rng.normal(size=150)
        scores = AnyBoostRegressor(interactions=10).fit(X, y).validation_scores_
        gains.append(1 - scores["model"] / scores["baseline"])
    assert np.mean(gains) < 0.02


def test_pairs_are_pure_and_leave_the_main_effects_as_they_were():
    X, signal, noise = known(20_000)
    alone, paired = (
        AnyBoostRegressor(interactions=pairs).fit(X, signal + noise / 4).rating_table()
        for pairs in (0, [("a", "b"), ("kind", "d")])
    )
    for _, pair in paired.groupby(["column", "column_2"]):
        for side in "value", "value_2":
            assert (pair["effect"] * pair["rows"]).groupby(pair[side]).sum().abs().max() < 1e-4
    for name in "abd":
        before, after = (
            main_effect(t, name, X[name])["effect"].to_numpy() for t in (alone, paired)
        )
        assert abs(after.mean()) < 1e-9 and np.std(before - after) < 0.2 * before.std()


def test_the_error_band_is_as_wide_as_refits_vary():
    effects, errors = [], []
    for seed in range(12):
        X, _, noise = known(1000, seed)
        model = AnyBoostRegressor(interactions=0, bands={"a": [-1, 0, 1]})
        table = model.fit(X[["a", "kind"]], np.sign(X["a"]) + noise).rating_table()
        rows = table[(table["column"] == "a") & (table["kind"] == "range")]
        effects.append(rows["effect"]), errors.append(rows["error"])
    ratio = np.sqrt(np.mean(np.square(errors)) / np.var(effects, axis=0, ddof=1).mean())
    assert 0.7 < ratio < 1.4


def test_columns_that_are_alike_share_their_effect_in_either_order():
    X, _, noise = known()
    X = X[["c"]].assign(twin=X["c"] + X["d"] / 20)
    for columns in X, X[["twin", "c"]]:
        model = AnyBoostRegressor(interactions=0).fit(columns, X.sum(axis=1) + noise)
        assert 0.4 < model.feature_importances_[0] < 0.6


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_constraints_hold_exactly_in_pairs_and_in_main_effects(loss):
    X, signal, noise = known(2000)
    y = np.abs(100 * (signal + X["a"] - X["b"] + noise + 6))
    pairs, signs = [("a", "b"), ("c", "a"), ("a", "kind")], {"a": 1, "b": -1}
    model = AnyBoostRegressor(loss=loss, interactions=pairs, monotone_constraints=signs).fit(X, y)
    rows, grid = X[:40].assign(c=X["c"][:40].where(X["e"] > 0)), np.linspace(-4, 4, 200)
    assert model.score(X, y) > 0.45
    for name, sign in signs.items():
        curves = [model.predict(rows.assign(**{name: value})) for value in grid]
        assert (sign * np.diff(curves, axis=0) >= 0).all()
        assert (sign * np.diff(main_effect(model.rating_table(), name, grid)["effect"]) >= 0).all()


def test_special_values_stand_apart_from_the_order_and_its_constraint():
    X, _, noise = known()
    code = np.select([X["e"] > 1, X["e"] < -1], [-9, 0], np.round(X["c"] * 10))
    truth = np.select([code == -9, code == 0], [3, -3], code / 20)
    model = AnyBoostRegressor(interactions=1, monotone_constraints={"code": 1})
    X = X[["a"]].assign(code=code)
    table = (
        model.set_params(special_values={"code": [0, -9]}).fit(X, truth + noise / 4).rating_table()
    )
    assert np.abs(model.predict(X) - truth).mean() < 0.05
    special = table[(table["kind"] == "special") & table["column_2"].isna()]
    assert special["rows"].tolist() == [sum(code == -9), sum(code == 0)]
    np.testing.assert_allclose(scores_by_table(table, X[:99]), model.predict(X[:99]))


def test_the_users_bands_are_kept_even_where_they_are_empty():
    X, signal, _ = known(500)
    model = AnyBoostRegressor(interactions=[("e", "a")], bands={"e": [-np.inf, -1, 0.25, 50, 60]})
    table = model.fit(X, signal).rating_table().query("column == 'e' and kind == 'range'")
    for _, rows in table.groupby(table["column_2"].isna()):
        assert rows["high"].unique().tolist() == [-1, 0.25, 50, 60, np.inf]


@pytest.mark.parametrize("seed", range(20))
def test_edges_are_round_ascending_and_few_enough(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(rng.uniform(-20, 20), rng.uniform(0.1, 3), 3000) * rng.choice([-1, 1])
    values[: 1000 * (seed % 3)] = values[-1] * (seed % 2)
    edges = round_edges(values, most := int(rng.integers(3, 12)))
    assert 0 < len(edges) < most and (np.diff(edges) > 0).all()
    assert np.bincount(np.searchsorted(edges, values)).min() > 0
    assert sum(float(f"{edge:.2e}") != edge for edge in edges) <= 2 * bool(seed % 3)


def test_a_value_has_the_same_band_in_single_precision():
    tenths = np.arange(30).repeat(2) / 10
    for trained in tenths, tenths.astype(np.float32).astype(float):
        for given in tenths, tenths.astype(np.float32):
            assert (np.searchsorted(round_edges(trained, 255), given) == np.arange(60) // 2).all()


def test_the_tallies_are_those_of_the_training_rows():
    X, signal, _ = known()
    rng = np.random.default_rng(1)
    years, weight = rng.uniform(0.1, 1, (2, len(X)))
    claims = rng.poisson(years * np.exp(signal / 3))
    model = AnyBoostRegressor(interactions=[("kind", "d")], bands={"d": [-1, 0, 1]})
    table = model.fit(X, claims, weight, exposure=years).rating_table()
    amounts = {"rows": 1, "exposure": years, "volume": weight * years, "observed": weight * claims}
    sums = pd.DataFrame(amounts | {"fitted": weight * model.predict(X, exposure=years)})
    sums = sums.groupby([X["kind"], np.searchsorted([-1, 0, 1], X["d"])]).sum()
    sums[["observed", "fitted"]] = sums[["observed", "fitted"]].div(sums.pop("volume"), axis=0)
    np.testing.assert_allclose(table.query("column_2 == 'd' and rows > 0")[list(sums)], sums)


@pytest.mark.parametrize("seed", range(4))
def test_no_sum_of_the_tallies_gives_the_target_of_a_row_that_is_alone(seed):
    X, signal, _ = known(300, seed)
    X, edges = X[["a", "b"]].assign(c=np.where(X.index == 5, np.nan, 1)), [-1.5, -1, 0, 1, 1.5]
    model = AnyBoostRegressor(interactions=[("a", "b")], bands={"a": edges, "b": edges})
    table = model.fit(X, signal).rating_table().dropna(subset="observed")

    def holds(name, low, high):
        return True if pd.isna(name) else ((low < X[name]) & (X[name] <= high)).to_numpy()

    bands = table[["column", "low", "high", "column_2", "low_2", "high_2"]].to_numpy()
    sums = np.array([holds(*band[:3]) & holds(*band[3:]) & X["c"].notna() for band in bands], float)
    np.testing.assert_allclose(table["observed"], sums @ signal / sums.sum(axis=1))
    # A row's target follows from these sums only if its leverage is one.
    assert (np.linalg.pinv(sums) @ sums).diagonal().max() < 0.99 and len(table) > 25


def test_an_offset_under_a_log_link_is_tallied_as_an_exposure():
    X, signal, _ = known(500)
    years, model = np.linspace(0.1, 1, 500), AnyBoostRegressor(loss="poisson", interactions=0)
    given = {"exposure": years}, {"offset": np.log(years)}
    tables = [model.fit(X[["kind"]], np.abs(signal), **one).rating_table() for one in given]
    pd.testing.assert_frame_equal(*tables)


def test_a_fraction_keeps_its_band_in_single_precision():
    X = pd.DataFrame({"x": np.arange(400) % 8 / 10, "name": "a"})
    model = AnyBoostRegressor(interactions=0, special_values=[0.1, 0.7], bands={"x": [0.3]})
    single, y = X.astype({"x": np.float32}), X["x"].isin([0.1, 0.7]) * 9.0
    for trained in X, single:
        assert model.fit(trained, y).rating_table()["rows"][1:5].tolist() == [150, 150, 50, 50]
        for given in X, single:
            np.testing.assert_allclose(model.predict(given), y, atol=0.1)


def test_a_pair_joins_many_ordered_levels():
    X, signal, _ = known()
    names = [f"grade {rank}" for rank in range(100)]
    X = X[["b"]].assign(grade=pd.qcut(X["a"], 100, names))
    table = AnyBoostRegressor(interactions=1, max_bins=5).fit(X, signal).rating_table()
    assert table.query("column == 'grade' and kind == 'level'")["value"].tolist() == names
    runs = table["value_2"].dropna().unique()[:-1]
    ends = [[names.index(name) for name in run.split(" to ")] for run in runs]
    assert len(runs) <= 64 and [r for own in ends for r in range(own[0], own[-1] + 1)] == [
        *range(100)
    ]


@pytest.mark.parametrize("metric", [None, "log_loss", "auc"])
def test_a_class_that_one_group_holds_is_still_learned(metric):
    X, signal, _ = known(800)
    y = np.digitize(signal, [0, 2.5])
    model = AnyBoostClassifier(interactions=0, eval_metric=metric)
    with pytest.warns(UserWarning, match="held.out"):
        model.fit(X, y, groups=np.where(y == 2, 0, np.arange(800) % 10))
    assert model.predict_proba(X)[:, 2].mean() == pytest.approx(np.mean(y == 2), rel=0.25)
    assert model.score(X, y) > 0.75


def test_a_fit_that_can_hold_nothing_out_says_so_and_still_learns():
    X, signal, _ = known(800)
    with pytest.warns(UserWarning, match="no rows could be held out"):
        model = AnyBoostRegressor(interactions=2).fit(X, signal, groups=np.zeros(800))
    assert model.score(X, signal) > 0.9


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_a_scorecard_gives_the_odds_to_its_rounding(positive):
    X, signal, _ = known()
    y = np.where(np.random.default_rng(1).random(len(X)) < expit(signal), "bad", "good")
    model = AnyBoostClassifier(interactions=2, pos_label=positive, class_weight={"bad": 3})
    card = model.fit(X, y).scorecard(points=700, odds=20, double=400)
    risk = model.predict_proba(X[:200])[:, model.classes_.tolist().index(positive)]
    exact = 700 + 400 * np.log2((1 - risk) / risk / 20)
    assert card["points"].dtype.kind == "i"
    assert np.abs(scores_by_table(card, X[:200], "points") - exact).max() <= 9 / 2
    shown = card.query("column == 'kind' and value == 'y'").iloc[0]
    assert shown["observed"] == pytest.approx(np.mean(y[X["kind"] == "y"] == positive))


def lifetimes(signal):
    rng = np.random.default_rng(0)
    return {"time": rng.exponential(np.exp(-signal / 2)), "event": rng.random(len(signal)) < 0.8}


KINDS = {
    "huber": (AnyBoostRegressor(loss="huber"), np.asarray),
    "quantiles": (AnyBoostRegressor(quantile=[0.05, 0.95]), np.asarray),
    "gamma": (AnyBoostRegressor(loss="gamma"), np.exp),
    "normal": (AnyBoostRegressor(loss="normal"), np.asarray),
    "targets": (AnyBoostRegressor(), lambda signal: np.c_[signal, -1e6 * signal]),
    "function": (AnyBoostRegressor(loss=lambda y, score: score - y), np.asarray),
    "binary": (AnyBoostClassifier(threshold="f1"), labels),
    "classes": (AnyBoostClassifier(), lambda signal: labels(signal, 3)),
    "ordinal": (AnyBoostClassifier(loss="ordinal"), lambda signal: labels(signal, 4)),
    "cox": (AnyBoostSurvival(), lifetimes),
    "aft": (AnyBoostSurvival(loss="aft"), lifetimes),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_loss_learns_and_its_table_is_the_model(kind, tmp_path):
    (estimator, target), (X, signal), new = KINDS[kind], mixed(1000), new_rows(60)
    estimator.set_params(interactions=2).fit(X, target(signal)).save(tmp_path / "model.abm")
    scores = estimator.validation_scores_
    assert scores["model"] < scores["baseline"] - 0.03 * abs(scores["baseline"])
    for model in anyboost.Model.load(tmp_path / "model.abm"), estimator.model_:
        table, raw = model.rating_table(), model.raw_scores(new)
        parts = [own for _, own in table.groupby("output", sort=False)] if "output" in table else []
        by_table = [scores_by_table(own, new) for own in parts or [table]]
        np.testing.assert_allclose(np.transpose(by_table), raw, rtol=1e-9, atol=1e-9)
        np.testing.assert_array_equal(
            model.predict_row(new.iloc[2].to_dict()), model.predict(new)[2]
        )


def test_a_cox_model_expects_as_many_events_as_it_had():
    X, signal = mixed(1000)
    y = lifetimes(signal)
    rows = AnyBoostSurvival(interactions=0).fit(X, y).rating_table().query("column == 'sale'")
    for name in "observed", "fitted":
        assert (rows[name] * rows["rows"]).sum() == pytest.approx(y["event"].sum())


def test_shap_values_are_the_tables_effects_with_each_pair_halved():
    X, signal = mixed()
    model, new = AnyBoostRegressor(interactions=[("size", "sale")]).fit(X, signal), new_rows()
    table = model.rating_table().assign(effect=lambda t: t["effect"].where(t["kind"] != "base", 0))
    pair = scores_by_table(table[(table["kind"] == "base") | table["column_2"].notna()], new)
    size = scores_by_table(table[table["column"].isin(["(base)", "size"])], new)
    np.testing.assert_allclose(model.shap_values(new)[:, 0], size - pair / 2, atol=1e-12)
    np.testing.assert_allclose(model.shap_interaction_values(new)[:, 0, 4], pair / 2, atol=1e-12)
    values = model.shap_values(new, background=new)
    np.testing.assert_allclose(values[:, :-1].mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(values.sum(axis=1), model.predict(new))


def test_the_model_is_the_same_on_threads_on_shards_in_batches_and_sparse():
    X, signal = mixed(600)
    model = AnyBoostRegressor(interactions=2, monotone_constraints={"size": 1}, n_jobs=1)
    expected = contents(model.fit(X, signal))
    assert contents(pickle.loads(pickle.dumps(model))) == expected
    for shard in fit_on_shards(model, lambda rows: np.arange(rows) % 3, X=X, y=signal):
        assert contents(shard) == expected
    predicted = model.predict(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=3).fit(X, signal).predict(X), predicted)
    with small_batches():
        np.testing.assert_array_equal(model.fit(X, signal).predict(X), predicted)
    dense, model = known(600)[0][list("abc")].clip(0).to_numpy(), AnyBoostRegressor(interactions=1)
    both = [model.fit(one, signal).predict(one) for one in (dense, sparse.csr_array(dense))]
    np.testing.assert_array_equal(*both)


def test_the_users_rows_or_the_latest_choose_the_rounds():
    (X, signal, noise), (later, truth, _) = known(1500), known(500, seed=1)
    model = AnyBoostRegressor(interactions=2).fit(X, signal + noise, X_val=later, y_val=truth)
    error = np.sqrt(np.mean((model.predict(later) - truth) ** 2))
    assert model.validation_scores_["model"] == pytest.approx(error) and error < 0.5
    model.set_params(time_ordered=True).fit(X, signal + noise)
    assert model.validation_scores_["rows"] == "latest" and model.score(later, truth) > 0.8


@pytest.mark.parametrize("rounds", [1, 30, 150, 200, 260])
def test_a_fit_that_is_stopped_anywhere_has_a_table(rounds):
    (X, signal), calls = mixed(), iter(range(1, 10_000))
    model = AnyBoostRegressor(interactions=2, callbacks=[lambda _: next(calls) >= rounds])
    table = model.fit(X, signal).rating_table()
    np.testing.assert_allclose(scores_by_table(table, X[:30]), model.predict(X[:30]))
    assert model.score(X, signal) > (0.3 if rounds > 1 else 0)


@pytest.mark.filterwarnings("ignore:the model did worse")
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 30])
def test_few_rows_and_columns_that_say_nothing(rows):
    X = mixed(rows)[0].assign(same=1, empty=np.nan, huge=np.arange(rows) * 1e306)
    model = AnyBoostRegressor(interactions=40).fit(X, np.full(rows, 7.0))
    np.testing.assert_allclose(model.predict(X), 7)
    assert np.isfinite(model.fit(X, np.arange(rows)).rating_table()["effect"]).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"interactions": -1}, "interactions must be"),
        ({"interactions": ["size", "day"]}, "list of pairs.*'size'"),
        ({"interactions": [("size", "size")]}, "different columns"),
        ({"interactions": [("size", "sise")]}, "interactions.*'sise'"),
        ({"max_depth": 3}, "max_depth=3 cannot work with interactions"),
        ({"learning_rate": 0.02}, "learning_rate=0.02 cannot work"),
        ({"learner": "spline"}, "learner='spline' cannot work"),
        ({"interactions": None, "bands": {"size": [1]}}, "bands needs a glass box"),
        ({"bands": {"size": [2, 1]}}, "'size'.*ascending"),
        ({"bands": {"size": ["one"]}}, "bands has a bad value for 'size'"),
        ({"bands": {"shop": [1]}}, "'shop', each of whose levels"),
        ({"special_values": {"size": [None]}}, "special_values must give 'size'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(params, message):
    with pytest.raises(ValueError, match=message):
        AnyBoostRegressor(**{"interactions": 1} | params).fit(*mixed())


def test_a_scorecard_needs_two_classes_and_sound_settings():
    X, signal = mixed()
    with pytest.raises(ValueError, match="two classes: use rating_table"):
        AnyBoostClassifier(interactions=0).fit(X, labels(signal, 3)).scorecard()
    with pytest.raises(ValueError, match="odds must be a positive number"):
        AnyBoostClassifier(interactions=0).fit(X, labels(signal)).scorecard(odds=0)


def test_few_bands_are_cut_where_the_effect_changes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(0, 80, 4000), "other": rng.normal(size=4000)})
    y = 3 * (X["age"] == 0) + (X["age"] > 73) + rng.normal(size=4000) / 2
    table = AnyBoostRegressor(interactions=1, max_bins=4).fit(X, y).rating_table()
    ranges = table[(table["kind"] == "range") & table["column_2"].isna()]
    assert ranges.groupby("column").size().max() <= 4
    assert {0, 73} <= set(ranges.query("column == 'age'")["high"])


@pytest.mark.parametrize("bands", [None, {"score": [40, 60]}])
def test_segments_keep_special_values_apart_and_follow_few_bands(bands):
    score = np.r_[np.arange(2000) % 100, [-9] * 50]
    X, y = pd.DataFrame({"score": score}), np.sin(score / 5)
    model = AnyBoostRegressor(interactions=0, special_values=[-9], bands=bands).fit(X, y)
    names = anyboost.evaluate(model, X, y, by="score").segments["segment"].tolist()
    fifths = [f"{low} to {low + 19}" for low in range(0, 100, 20)]
    assert names[1:] == [*(["0 to 40", "41 to 60", "61 to 99"] if bands else fifths), "-9"]
