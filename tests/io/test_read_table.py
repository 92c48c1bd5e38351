"""`read_table`, and models that read from Python the raw text of their training file."""

import datetime as dt
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.textbook import regressor

import anyboost
from anyboost.cli import main

LINES = [
    "price;share;day;wait;open;town;y",
    "1.200,50 €;12,5%;31/01/2024;1:30;TRUE;Köln;1",
    "(3,00 €);50%;01/02/2024;2 days;false; Bonn ;2",
    "-999;?;02/01/2024 10:30;0:05;n/a;NA;3",
    "1.300 €;0;31/12/9999;;true;unknown;4",
]
CLEAN = {
    "price": [1200.5, -3, None, 1300],
    "share": [0.125, 0.5, None, 0],
    "day": [
        dt.datetime(2024, 1, 31),
        dt.datetime(2024, 2, 1),
        dt.datetime(2024, 1, 2, 10, 30),
        None,
    ],
    "wait": [dt.timedelta(minutes=90), dt.timedelta(2), dt.timedelta(minutes=5), None],
    "open": [True, False, None, True],
    "town": ["Köln", "Bonn", None, None],
}
MISSING = ["-999", "9999-12-31", "unknown"]
MEMORISE = {"n_estimators": 1, "learning_rate": 1, "min_samples_leaf": 1}


@pytest.fixture
def table(write):
    return anyboost.read_table(Path(write("\n".join(LINES))), missing=MISSING)


def raw_text():
    return pd.read_csv("data.csv", sep=";", dtype=str, keep_default_na=False)


def test_a_file_gives_its_values(table):
    assert table.to_pydict() == CLEAN | {"y": [1, 2, 3, 4]}
    chosen = anyboost.read_table("data.csv", ignore=["day", "price"], categorical="y")
    assert chosen.column_names == ["share", "wait", "open", "town", "y"]
    assert chosen["y"].to_pylist() == ["1", "2", "3", "4"]


def test_empty_ordered_and_sparse_columns(write):
    sizes = pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)
    pq.write_table(pa.table({"size": pa.array(sizes), "none": [None, None]}), "data.parquet")
    found = anyboost.read_table("data.parquet")
    assert found["size"].to_pandas().tolist() == ["low", "high"] and found["none"].null_count == 2
    assert found["size"].to_pandas().dtype == sizes.dtype
    found = anyboost.read_table(write("2 qid:a 1:0.5 2:2\n0 qid:b 2:1\n"), ignore=()).to_pydict()
    assert found.items() >= {"qid": ["a", "b"], "x0": [0.5, 0], "x1": [2, 1]}.items()


@pytest.mark.parametrize("name", CLEAN)
def test_a_model_reads_the_raw_text_of_its_file(table, name):
    y, rows = np.arange(20.0) % 4, np.arange(20) % 4  # a model keeps no value that one row had
    regressor(**MEMORISE).fit(table.select([name]).take(rows), y).save("model.abm")
    model, raw = anyboost.load("model.abm"), raw_text()
    expected = regressor(**MEMORISE).fit({name: CLEAN[name] * 5}, y).predict({name: CLEAN[name]})
    assert len(set(expected)) > 2
    for X in raw, raw.astype(object), pa.table(raw), {name: CLEAN[name]}:
        assert model.predict(X).tolist() == expected.tolist()
    assert [model.predict_row(row) for row in raw.to_dict("records")] == expected.tolist()
    assert [model.predict_row([cell]) for cell in raw[name]] == expected.tolist()


def test_numbers_stay_numbers_and_other_spellings_are_refused(table):
    model = regressor(**MEMORISE).fit(table.select(["price"]), np.arange(4.0))
    assert model.predict({"price": [1.125, "1.300", -999.0]}) == pytest.approx([1, 3, 2])
    assert model.predict({"price": np.array([-999.0])}) == pytest.approx([2])
    for other in "1.5", "$3", "soon":
        for X in {"price": ["3", other]}, pa.table({"price": ["3", other]}):
            with pytest.raises(ValueError, match="'price' held numbers") as caught:
                model.predict(X)
            assert (caught.value.column, caught.value.row) == ("price", 1)
    model = regressor(**MEMORISE).fit(table.select(["day"]), np.arange(4.0))
    assert model.predict(pa.table({"day": ["2024-02-01"]})) == pytest.approx([1])
    assert model.predict_row({"day": "2024-02-01"}) == pytest.approx(1)


def test_spellings_stay_with_their_columns_when_the_queries_are_taken_out(table):
    X = table.select(["price"]).add_column(0, "query", [[1, 1, 2, 2]])
    model = anyboost.AnyBoostRanker(**MEMORISE, growth="leafwise").fit(X, [0, 1, 1, 0], qid="query")
    assert model.predict(raw_text()).tolist() == model.predict(table).tolist()


def test_an_error_counts_the_rows_of_weight_zero():
    with pytest.raises(ValueError, match="row 39 holds 'n/a'") as caught:
        regressor().fit({"a": [*range(39), "n/a"]}, np.arange(40), np.arange(40) > 4)
    assert (caught.value.column, caught.value.row) == ("a", 39)


def test_onnx_knows_what_is_missing(table):
    onnxruntime = pytest.importorskip("onnxruntime")
    for name, cells in ("price", [-999.0, 1300.0]), ("town", ["unknown", "NA", "Bonn"]):
        model = regressor(**MEMORISE).fit(table.select([name]), np.arange(4.0))
        session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
        found = session.run(None, {name: np.array(cells)[:, None]})[0]
        np.testing.assert_allclose(found.ravel(), model.predict({name: cells}))


def test_the_command_saves_the_spellings(table):
    flags = "-t y --task regression --growth leafwise --n-estimators 5 --min-samples-leaf 1 -q"
    missing = [f"--missing={word}" for word in MISSING]
    assert not main(["train", "data.csv", "--no-validation", *flags.split(), *missing])
    assert not main(["predict", "model.abm", "data.csv", "-o", "out.parquet"])
    expected = pq.read_table("out.parquet")["prediction"].to_pylist()
    assert len(set(expected)) == 4
    assert anyboost.load("model.abm").predict(raw_text()).tolist() == expected


def test_a_model_of_the_first_release_reads_its_file_as_it_did(write):
    fixtures = Path(__file__).parents[1] / "fixtures" / "command"
    assert not main(
        ["predict", *(str(fixtures / x) for x in ("model.abm", "later.csv")), "-o", "a.csv"]
    )
    assert Path("a.csv").read_text() == (fixtures / "predictions.csv").read_text()


def test_encoding_a_row_imports_no_large_library():
    script = """
import datetime, sys
from anyboost.data.schema import Column, Schema
from anyboost.data.spelling import Spelling
columns = Column("a", spelling=Spelling(",")), Column("b", "datetime")
schema = Schema((*columns, Column("c", "category", ("x",))), True)
print(schema.encode_row({"a": "1,5", "b": "1970-01-02", "c": "x"}))
print(schema.encode_row([2, datetime.date(1970, 1, 3), "y"]))
print({"pandas", "scipy", "sklearn", "pyarrow", "narwhals", "numba"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.splitlines() == ["[1.5, 86400.0, 0]", "[2.0, 172800.0, 1]", "set()"]


@pytest.mark.parametrize("argument", ["y", "groups"])
def test_a_gap_in_a_named_column_of_labels_is_not_taken_for_a_level(tmp_path, argument):
    lines = (f"{row / 3},{row % 2},{['a', 'b', '', 'b'][row % 4]}" for row in range(40))
    (tmp_path / "a.csv").write_text("x,flag,label\n" + "\n".join(lines))
    table = anyboost.read_table(tmp_path / "a.csv")
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    for X in table, tmp_path / "a.parquet":
        with pytest.raises(ValueError, match=rf"{argument} has NaN \(missing\) in row 2 \(and 9"):
            anyboost.AnyBoostClassifier().fit(X, **{"y": "flag", argument: "label"})


def test_a_gap_in_arrow_labels_is_not_taken_for_a_level():
    labels = pa.chunked_array([pa.array(["a", "b", None, "b"] * 10).dictionary_encode()])
    ordered = labels.cast(pa.dictionary(pa.int32(), pa.string(), ordered=True))
    for y in labels, pa.table({"y": labels}), "y":
        with pytest.raises(ValueError, match=r"y has NaN \(missing\) in row 2"):
            anyboost.AnyBoostClassifier().fit(pa.table({"x": range(40), "y": ordered}), y)
