"""Tables that are read in batches, from memory or from disk, give the models of whole ones."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from support.frames import mixed, small_batches

from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.data.binning import edges
from anyboost.data.sources import stored

ROWS = 700
PLAIN = {"growth": "leafwise", "n_estimators": 4, "n_jobs": 1}


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    monkeypatch.setattr(edges, "_SAMPLE_ROWS", 200)


@pytest.fixture(scope="module")
def frame():
    (X, signal), rng = mixed(ROWS, shops=30), np.random.default_rng(0)
    count = rng.integers(0, 9, ROWS)
    return X.assign(
        count=pd.Series(count, dtype="Int16").where(np.arange(ROWS) % 11 > 0),
        rare=(np.arange(ROWS) % 170 == 5).astype(np.uint8),
        narrow=rng.normal(size=ROWS).astype(np.float32),
        grade=pd.Categorical.from_codes(count % 3, ["low", "mid", "high"], ordered=True),
        huge=2**60 + count,
        target=signal + count / 4,
    )


def same(model, expected):
    own, theirs = model.model_, expected.model_
    assert own.schema == theirs.schema
    assert own.tree_table().to_pandas().equals(theirs.tree_table().to_pandas())


def written(frame, folder):
    frame.set_axis(np.arange(len(frame)) ** 2).to_parquet(folder / "a.pq", row_group_size=260)
    return folder / "a.pq"


def in_parts(frame, folder):
    for number, first in enumerate(range(0, ROWS, 300)):
        frame[first : first + 300].to_parquet(folder / f"{number}.parquet")
    return folder


FORMS = {
    "pandas": lambda frame, folder: frame,
    "polars": lambda frame, folder: pl.from_pandas(frame).cast(
        {"grade": pl.Enum(["low", "mid", "high"])}
    ),
    "arrow": lambda frame, folder: pq.read_table(in_parts(frame, folder)),
    "path": lambda frame, folder: str(written(frame, folder)),
    "folder": in_parts,
    "dataset": lambda frame, folder: ds.dataset(written(frame, folder)),
    "dataset in memory": lambda frame, folder: ds.dataset(pa.table(frame)),
    "lazy": lambda frame, folder: FORMS["polars"](frame, folder).lazy(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_model_from_memory(frame, form, tmp_path):
    X, y, given = frame.drop(columns="target"), frame["target"], FORMS[form](frame, tmp_path)
    for params in PLAIN, {"learning_rate": 0.9, "n_jobs": 1}:
        expected = AnyBoostRegressor(**params).fit(X, y)
        with small_batches():
            model = AnyBoostRegressor(**params).fit(given, "target")
            predictions, leaves = model.predict(given), model.apply(given)
            score = model.score(given, "target")
        same(model, expected)
        assert np.array_equal(predictions, expected.predict(X))
        assert np.array_equal(leaves, expected.apply(X))
        assert score == expected.score(X, y)


@pytest.mark.parametrize("form", ["pandas", "path", "lazy"])
def test_weights_offsets_groups_and_validation_rows_by_name(frame, form, tmp_path):
    roles = {"w": np.arange(ROWS) % 5, "o": np.arange(ROWS) / ROWS, "g": np.arange(ROWS) // 7}
    X, y = frame.drop(columns="target"), np.where(frame["target"] > 4, "high", "low")
    given = FORMS[form](X.assign(y=y, **roles), tmp_path)
    params = {"n_estimators": 5, "subsample": 0.7, "local_after": 2, "n_jobs": 1}
    expected = AnyBoostClassifier(**params).fit(
        X, y, roles["w"], offset=roles["o"], groups=roles["g"],
        eval_set=[{"X": X, "y": y, "offset": roles["o"]}],
    )  # fmt: skip
    with small_batches():
        held = [{"X": given, "y": "y", "offset": "o"}]
        model = AnyBoostClassifier(**params)
        model.fit(given, "y", "w", offset="o", groups="g", eval_set=held)
        predictions = model.predict_proba(given, offset="o")
    same(model, expected)
    assert model.evals_result_ == expected.evals_result_
    assert np.array_equal(predictions, expected.predict_proba(X, offset=roles["o"]))


def test_queries_and_several_targets_by_name(frame, tmp_path):
    X, qid, y = frame[["size", "shop"]], np.arange(ROWS) // 10, frame["rare"] + frame["sale"]
    path = written(X.assign(search=qid, y=y), tmp_path)
    with small_batches():
        ranker = AnyBoostRanker(**PLAIN).fit(path, "y", qid="search", groups="search")
        both = AnyBoostRegressor(**PLAIN).fit(path, ["y", "search"])
    same(ranker, AnyBoostRanker(**PLAIN).fit(X, y, qid=qid))
    assert ranker.score(path, "y") == ranker.score(X, y, qid=qid)
    same(both, AnyBoostRegressor(**PLAIN).fit(X, np.column_stack([y, qid])))


def test_folders_give_columns_and_a_filter_is_kept(frame, tmp_path):
    frame = frame[["size", "shop", "rare", "target"]].sort_values("rare", kind="stable")
    pq.write_to_dataset(pa.table(frame.reset_index(drop=True)), tmp_path, partition_cols=["rare"])
    filtered = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("size") > -1)
    for given, rows in (tmp_path, frame), (filtered, frame[frame["size"] > -1]):
        params = PLAIN | {"min_samples_leaf": 1}
        with small_batches():
            model = AnyBoostRegressor(**params).fit(given, "target")
        same(model, AnyBoostRegressor(**params).fit(rows, "target"))


def test_a_lazy_query_runs_once(frame):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": np.arange(ROWS) % 2, "y": np.arange(ROWS) % 2 * 10.0})
    shuffled = rows.lazy().map_batches(lambda part: part[rng.permutation(len(part))])
    with small_batches():
        model = AnyBoostRegressor(**PLAIN, learning_rate=1).fit(shuffled, "y")
    assert model.predict({"x": [0, 1]}) == pytest.approx([0, 10])


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", ">f8"])
@pytest.mark.parametrize("learner", ["tree", "linear"])
def test_arrays_of_any_type(dtype, learner, monkeypatch):
    X = np.random.default_rng(0).integers(0, 200, (ROWS, 5))
    y, params = X[:, 0] + X[:, 3] ** 2, {"early_stopping_rounds": 2, "n_estimators": 4}
    expected = AnyBoostRegressor(**params, learner=learner).fit(X.astype(float), y)
    predictions = expected.predict(X.astype(float))
    monkeypatch.setattr(stored, "BATCH_CELLS", 1)
    monkeypatch.setattr(stored, "_LEAST_ROWS", 47)
    model = AnyBoostRegressor(**params, learner=learner).fit(X.astype(dtype), y)
    assert model.evals_result_ == expected.evals_result_
    assert np.array_equal(model.predict(X.astype(dtype)), predictions)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame, "categories"])
def test_prediction_does_not_widen_the_table(form):
    X = np.random.default_rng(0).integers(0, 40, (200_000, 40), np.uint8)
    model = AnyBoostRegressor(n_estimators=2, categorical_features=[0, 1] * (form == "categories"))
    given = X if form == "categories" else form(X)
    model.fit(given[:2000], X[:2000, 0] % 3 + X[:2000, 2]).predict(given[:50_000])
    tracemalloc.start()
    try:
        model.predict(given)
        assert tracemalloc.get_traced_memory()[1] < 2.2 * X.size  # against 8 as float64
    finally:
        tracemalloc.stop()


def test_what_is_amiss_is_named(frame, tmp_path):
    path, fit = written(frame, tmp_path), AnyBoostRegressor(**PLAIN).fit
    with pytest.raises(ValueError, match="y names the column 'price', but X has 'size'"):
        fit(path, "price")
    with pytest.raises(ValueError, match=r"y has NaN .* in row 0"):
        fit(path, "count")
    with pytest.raises(ValueError, match="sample_weight is 'w', but X has no names"):
        fit(np.eye(3), [1, 2, 3], "w")
    with pytest.raises(ValueError, match="nothing but 'target'"):
        fit(frame[["target"]], "target")
    with pytest.raises(ValueError, match="no rows"):
        fit(pl.scan_parquet(path).head(0), "target")
    with pytest.raises(FileNotFoundError, match=r"absent\.parquet"):
        fit(tmp_path / "absent.parquet", "target")


def test_a_file_that_changes_during_the_fit_is_refused(frame, tmp_path):
    def overwrite(progress):
        written(frame[::-1][:-1], tmp_path)

    model = AnyBoostRegressor(learning_rate=0.9, callbacks=[overwrite])
    with (
        small_batches(),
        pytest.raises(ValueError, match="has changed since it was first read"),
    ):
        model.fit(written(frame, tmp_path), "target")
