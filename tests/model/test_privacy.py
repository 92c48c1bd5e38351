"""What a model file, a pickle and an ONNX graph must not hold of the training rows."""

import pickle
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.utils import murmurhash3_32
from support.shards import fit_on_shards
from support.texts import AWKWARD, reviews

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.data.schema.levels import hash_texts
from anyboost.features.statistics import TargetStatistics


def artefacts(model, folder):
    """The bytes of the model's file, uncompressed, and of its pickle and graph."""
    model.save(folder / "model.abm")
    body = zlib.decompress((folder / "model.abm").read_bytes()[28:-32])
    return b"\n".join([body, pickle.dumps(model), model.to_onnx().SerializeToString()])


def leaked(values, content):
    return [value for value in dict.fromkeys(values) if value.encode() in content]


def people(rows, visits=1):
    """Each person has so many rows, an address, a note and an effect of their own."""
    rng, (X, y) = np.random.default_rng(0), reviews(rows)
    X["email"] = [f"person{row:05d}@example.org" for row in range(rows)]
    y = np.tile(y + rng.normal(size=rows), visits) + rng.normal(size=rows * visits) / 10
    X = pd.concat([X] * visits, ignore_index=True)
    return X.assign(x=X["x"] + rng.normal(size=len(X)) / 10), y


def test_the_hash_is_murmurhash3():
    texts = [*AWKWARD, *("abcdefgh"[:size] for size in range(9))]
    assert hash_texts(texts) == [murmurhash3_32(text, positive=True) for text in texts]


@pytest.mark.filterwarnings("ignore:column 'email'")
@pytest.mark.parametrize(
    ("rows", "visits", "dtype", "params"),
    [
        (12, 1, object, {}),
        (200, 1, "category", {}),
        (200, 1, pd.CategoricalDtype(ordered=True), {}),
        (100, 2, object, {}),
        (400, 2, object, {}),
        (100, 3, object, {"growth": "leafwise", "min_samples_leaf": 3}),
        (100, 2, object, {"learner": "linear"}),
    ],
)
def test_no_address_or_note_is_kept(rows, visits, dtype, params, tmp_path):
    X, y = people(rows, visits)
    X = X.astype({"email": dtype, "review": dtype})
    model = AnyBoostRegressor(n_estimators=20, **params).fit(X, y)
    assert not leaked([*X["email"], *X["review"]], artefacts(model, tmp_path))
    np.testing.assert_array_equal(
        anyboost.load(tmp_path / "model.abm").predict(X), model.predict(X)
    )


def test_a_text_that_many_rows_share_is_not_kept_either(tmp_path):
    X, y = reviews(300)
    X.loc[:99, "review"] = "the dress was quite lovely"
    content = artefacts(AnyBoostRegressor(n_estimators=20).fit(X, y), tmp_path)
    assert not leaked(X["review"], content)


def test_a_hashed_level_is_known_again_by_every_way_of_predicting():
    X, y = people(300, 4)
    X, new = X[["email"]][:900], X[["email"]][900:]
    model = AnyBoostRegressor().fit(X, y[:900])
    assert model.score(new, y[900:]) > 0.8
    rows = [model.predict_row(row) for row in new[:5].to_dict("records")]
    np.testing.assert_array_equal(rows, model.predict(new[:5]))
    np.testing.assert_array_equal(model.predict(new.astype("category")), model.predict(new))


def test_a_value_of_one_row_is_no_level_even_in_a_declared_category(tmp_path):
    X = pd.DataFrame({"illness": ["cold", "gout"] * 50 + ["kuru"]})
    y = 1.0 * (X["illness"] == "gout") + 100.0 * (X["illness"] == "kuru")
    model = AnyBoostRegressor(categorical_features=["illness"]).fit(X, y)
    assert leaked(X["illness"], artefacts(model, tmp_path)) == ["cold", "gout"]
    assert model.predict_row(["kuru"]) in model.predict(X[:2])


def test_no_statistic_or_leaf_is_that_of_one_row():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, (3000, 2))
    y = rng.normal(size=(40, 40))[*codes.T] + rng.normal(size=3000) / 5
    model = AnyBoostRegressor(n_estimators=30, categorical_features=[0, 1]).fit(codes, y).model_
    (statistics,) = model.ensemble.derivation.features
    assert isinstance(statistics, TargetStatistics) and statistics.lookups.columns(2) == [0, 1]
    rows = pd.DataFrame(codes).value_counts()
    keys, values = statistics.lookups.tables()[2]
    is_known = (np.array(np.divmod(keys, 42)) < 40).all(axis=0)  # the rest are stand-ins
    assert sorted(values[is_known, -1]) == sorted(rows[rows > 1])
    assert not any((term.forest.leaf_rows == 1).any() for term in model.ensemble.terms)


@pytest.mark.parametrize(("rows", "effort"), [(10, "standard"), (300, "standard"), (200, "best")])
@pytest.mark.parametrize("kind", [AnyBoostRegressor, AnyBoostClassifier, AnyBoostRanker])
def test_no_number_of_a_row_is_kept(kind, rows, effort, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(rows, 3))
    y = X[:, 0] + rng.lognormal(size=rows)
    queries = {"qid": np.arange(rows) // 5} if kind is AnyBoostRanker else {}
    model = kind(effort=effort)
    model.fit(X, y if kind is AnyBoostRegressor else y > np.median(y), **queries)
    content = artefacts(model, tmp_path)
    for value in [*X.ravel().tolist(), *y.tolist()]:
        forms = struct.pack("<d", value), struct.pack(">d", value), repr(value).encode()
        assert not any(form in content for form in forms)
    forests = [term.forest for term in model.model_.ensemble.terms if hasattr(term, "forest")]
    assert not any((forest.leaf_rows == 1).any() for forest in forests)


@pytest.fixture
def patients():
    """Only `dose` matters at first, and `ward` once that is learned."""
    rng, rows = np.random.default_rng(0), 1200
    X, _ = reviews(rows)
    X["dose"] = rng.integers(0, 2, rows)
    X["ward"] = rng.choice(["oncology", "maternity"], rows)
    X["doctor"] = rng.choice([f"doctor {number}" for number in range(30)], rows)
    X["stage"] = pd.Categorical(rng.choice(["incipient", "terminal"], rows), ordered=True)
    return X, 10.0 * X["dose"] + (X["ward"] == "oncology")


@pytest.mark.filterwarnings("ignore:possible leak")
def test_the_levels_of_an_unused_column_are_not_kept(patients, tmp_path):
    X, y = patients
    model = AnyBoostRegressor(n_estimators=3, max_depth=1).fit(X, y)
    assert not leaked([*X["ward"], *X["doctor"], *X["stage"]], artefacts(model, tmp_path))
    loaded = anyboost.load(tmp_path / "model.abm")
    statistics, text = loaded.model_.ensemble.derivation.features
    assert not len(statistics.lookups.keys) and not len(text.models[0].buckets)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.shap_values(X[:5]), model.shap_values(X[:5]))
    assert not any(loaded.check_data(X)["finding"])
    assert set(loaded.partial_dependence(X, "ward").values) == {"oncology", "maternity"}


@pytest.mark.filterwarnings("ignore:possible leak")
def test_a_warm_start_learns_a_column_whose_levels_were_not_kept(patients):
    X, y = patients
    model = AnyBoostRegressor(n_estimators=3, max_depth=1).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.model_.schema.columns[3].levels == ()
    for one in model, loaded:
        one.set_params(warm_start=True, n_estimators=100).fit(X, y)
    assert np.abs(loaded.predict(X) - y).max() < 0.1
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=0.02)


def test_shards_hash_the_same_levels():
    X, y = people(600, 2)
    X = X[: 600 + 300]
    model = AnyBoostRegressor(n_estimators=3)
    alone = model.fit(X, y[:900]).model_
    for shard in fit_on_shards(model, lambda rows: np.arange(rows) % 2, X=X, y=y[:900]):
        assert shard.model_.schema == alone.schema
        np.testing.assert_array_equal(shard.predict(X), alone.predict(X))


@pytest.mark.filterwarnings("ignore:column 'id'")
def test_an_id_does_not_tell_which_rows_were_oversampled():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x")
    X["id"] = [f"customer_{row}" for row in range(300)]
    y = (X["x0"] + rng.normal(size=300) > 1).to_numpy()
    rows = np.r_[:300, np.flatnonzero(y).repeat(5)]
    model = AnyBoostClassifier().fit(X.iloc[rows], y[rows], X_val=X, y_val=y)
    assert model.model_.schema.columns[-1].levels == ()
    assert model.validation_scores_["model"] == pytest.approx(log_loss(y, model.predict_proba(X)))


def test_reasons_name_a_hashed_level_by_the_rows_own_cell():
    X, y = people(300, 3)
    model = AnyBoostRegressor(n_estimators=20).fit(X[["email"]], y)
    assert X["email"][0] in model.reasons(X[:1]).iloc[0, 0]


def test_a_few_notes_and_addresses_among_ordinary_levels_are_not_kept(tmp_path):
    secrets = [
        "has HIV and lives with her sister in Leeds",
        "患者は妹と一緒に東京に住んでいます",
        "jo@example.org",
    ]
    X = pd.DataFrame({"note": ["fine", "none"] * 50 + secrets * 6})
    model = AnyBoostRegressor(n_estimators=5).fit(X, X["note"].str.len())
    assert leaked(X["note"], artefacts(model, tmp_path)) == ["fine", "none"]


def test_an_ordered_column_keeps_no_names_of_the_rows_that_were_left_out(tmp_path):
    X = pd.DataFrame({"name": pd.Categorical([f"name{row}x" for row in range(90)], ordered=True)})
    model = AnyBoostRegressor(n_estimators=5).fit(X[:60], np.arange(60))
    assert not leaked(X["name"], artefacts(model, tmp_path))


@pytest.mark.parametrize("params", [{"quantile": [0.1, 0.5, 0.9]}, {"loss": "absolute_error"}])
def test_a_fit_does_not_start_from_one_rows_target(params):
    X = np.random.default_rng(0).normal(size=(41, 2))
    model = AnyBoostRegressor(n_estimators=2, **params).fit(X[:, :1], X[:, 1])
    start = model.model_.ensemble.base
    assert not np.isin(start, X).any()
    np.testing.assert_allclose(start, np.quantile(X[:, 1], params.get("quantile", 0.5)), atol=0.01)


def test_a_hashed_code_that_lost_its_zeros_finds_its_level():
    codes = np.arange(1, 61).repeat(4) * 1_234_567
    X = pd.DataFrame({"account": [f"{code:09d}" for code in codes]})
    model = AnyBoostRegressor(n_estimators=20).fit(X, codes % 5 + np.arange(240) % 2)
    assert model.model_.schema.columns[0].codes_by_hash
    np.testing.assert_array_equal(model.predict({"account": codes}), model.predict(X))


@pytest.mark.parametrize("params", [{"loss": "absolute_error"}, {"quantile": 0.99}])
@pytest.mark.parametrize("rows", [201, 20_001])
def test_a_leafs_quantile_is_no_rows_target(params, rows, rng):
    X = rng.normal(size=(rows, 2))
    y = np.exp(10 + X[:, 0] + rng.normal(size=rows))
    model = AnyBoostRegressor(n_estimators=1, learning_rate=1, **params).fit(X, y)
    leaves = np.unique(model.predict(X))
    assert len(leaves) > 1 and np.abs(leaves[:, None] - y).min() > 1e-6


def test_ordered_phrases_are_hashed_too(tmp_path):
    notes = [
        f"{ache} {side} {part} since{day}"
        for ache in ("pain", "rash", "itch")
        for side in ("left", "right")
        for part in ("arm", "leg")
        for day in range(25)
    ]
    X = pd.DataFrame({"note": pd.Categorical(notes * 5, notes, ordered=True)})
    y = X["note"].cat.codes
    model = AnyBoostRegressor(n_estimators=50).fit(X, y)
    assert not leaked(notes, artefacts(model, tmp_path)) and model.score(X, y) > 0.9
