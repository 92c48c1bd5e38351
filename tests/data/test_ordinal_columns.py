"""Ordered categoricals are read as their ranks, in every library and wherever a model is used."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.shards import on_shards

import anyboost
from anyboost import AnyBoostRegressor, plot
from anyboost.dask.partitions import join_rows
from anyboost.data.schema.inference import infer_schema
from anyboost.data.sources.source import read

SIZES = ["tiny", "small", "medium", "large", "huge"]
RANKS = np.tile([0, 1, 2, 4, -1], 60)  # no row is large, and -1 is missing
Y = np.array([0.0, 5, 4, np.nan, 9, 12])[RANKS]
TEXT = [[*SIZES, None][rank] for rank in RANKS]
FRAME = pd.DataFrame({"size": pd.Categorical(TEXT, SIZES, ordered=True)})
NEW = [*SIZES, None, "unknown"]


def fit(X, **params):
    return AnyBoostRegressor(n_estimators=30, learning_rate=0.5, **params).fit(X, Y)


def ordered_array(text, levels):
    indices = pa.array([text and levels.index(text) for text in text], pa.int8())
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=True)


@pytest.fixture(scope="module")
def model():
    return fit(FRAME, monotone_constraints={"size": 1})


@pytest.fixture(scope="module")
def expected():
    numeric = fit({"size": np.where(RANKS < 0, np.nan, RANKS)}, monotone_constraints={"size": 1})
    return numeric.predict({"size": [0, 1, 2, 3, 4, np.nan, np.nan]})


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        pa.Table.from_pandas(FRAME),
        pl.DataFrame({"size": TEXT}, {"size": pl.Enum(SIZES)}),
        {
            "size": pa.chunked_array(
                [ordered_array(TEXT[:1], ["tiny", "huge"]), ordered_array(TEXT[1:], SIZES)]
            )
        },
    ],
    ids=["pandas", "arrow", "polars", "chunks"],
)
def test_the_model_is_that_of_the_ranks(X, expected):
    found = fit(X, monotone_constraints={"size": 1}).predict({"size": NEW})
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(found, [0, 4.5, 4.5, 4.5, 9, 12, 12], atol=0.3)


@pytest.mark.parametrize(
    "levels", [pd.interval_range(-3, 12, 5), [10, 2, 30.5, 4, 5], [3, "few", "many", 2.5, "all"]]
)
def test_levels_of_any_type_keep_their_order(levels, expected):
    X = pd.DataFrame({"size": pd.Categorical.from_codes(RANKS, levels, ordered=True)})
    model = fit(X, monotone_constraints={"size": 1})
    assert [model.predict_row({"size": level}) for level in levels] == expected[:5].tolist()


def test_new_rows_are_matched_by_value(model, expected):
    backwards = pd.Categorical(NEW, ["unknown", *SIZES[::-1]], ordered=True)
    np.testing.assert_array_equal(model.predict(pd.DataFrame({"size": backwards})), expected)
    assert [model.predict_row({"size": size}) for size in NEW] == expected.tolist()
    with pytest.warns(UserWarning, match="no value of column 'size' was seen"):
        model.predict({"size": [0, 1, 2]})


def test_a_column_without_an_order_takes_no_constraint():
    unordered = pl.DataFrame({"size": TEXT}, {"size": pl.Categorical})
    for X, declared in (FRAME, ["size"]), (unordered, None):
        with pytest.raises(ValueError, match="no order"):
            fit(X, categorical_features=declared, monotone_constraints={"size": 1})


def test_a_linear_model_keeps_an_effect_for_each_level():
    effects = fit(FRAME, learner="linear").level_effects_["size"]
    assert effects["small"] - effects["medium"] == pytest.approx(1, abs=0.1)


def test_the_file_and_the_onnx_graph_predict_the_same(model, expected, tmp_path):
    model.save(tmp_path / "model.abm")
    loaded = anyboost.load(tmp_path / "model.abm")
    np.testing.assert_array_equal(loaded.predict({"size": NEW}), expected)
    session = pytest.importorskip("onnxruntime").InferenceSession(
        loaded.to_onnx().SerializeToString()
    )
    found = session.run(None, {"size": np.array([[size or ""] for size in NEW], object)})[0]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_explanations_name_the_levels_in_order(model, expected):
    np.testing.assert_allclose(model.shap_values({"size": NEW}).sum(axis=1), expected, atol=1e-9)
    assert "size <= 'tiny'" in model.tree_text(0)
    labels = plot.partial_dependence(model, FRAME, "size").get_yticklabels()
    assert [label.get_text() for label in labels] == ["tiny", "small", "medium", "huge"]


@pytest.mark.parametrize("first", [SIZES, ["tiny", "huge"]])
def test_the_partitions_of_a_worker_keep_their_order(first):
    start = pd.DataFrame({"size": pd.Categorical(["tiny"], first, ordered=True)})
    pd.testing.assert_frame_equal(join_rows([start, FRAME[1:]]).reset_index(drop=True), FRAME)


def test_shards_agree_on_one_order():
    def column(*orders):
        def work(parallel):
            own = orders[parallel.rank]
            return infer_schema(read({"size": ordered_array(2 * own, own)}), None, parallel)

        return on_shards(len(orders), work)[0].columns[0]

    merged = column(["tiny", "huge"], SIZES, [])
    assert (merged.kind, merged.levels) == ("ordinal", tuple(SIZES))
    with pytest.warns(UserWarning, match="read without an order"):
        assert column(SIZES, SIZES[::-1]).kind == "category"
