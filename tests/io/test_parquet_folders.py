"""Every way to read a folder of Parquet files gives the same table."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.textbook import regressor

import anyboost
from anyboost.cli import main
from anyboost.data.sources.parquet import list_pattern
from anyboost.data.sources.source import read

DAY, NOON = datetime.date(2024, 5, 1), datetime.datetime(2024, 5, 2, 12)


def in_python(path):
    source = read(path)
    return {name: source.column(at).to_pylist() for at, name in enumerate(source.names)}


def in_pieces(path):
    tables = [table for piece in list_pattern(str(path)).pieces(3) for table in piece.tables(100)]
    return pa.concat_tables(tables).to_pydict()


@pytest.fixture(params=[in_python, in_pieces, lambda path: anyboost.read_table(path).to_pydict()])
def columns(request, tmp_path):
    return lambda files: request.param(written(tmp_path / "_table", files))


def written(folder, files):
    for name, table in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(table, str):
            (folder / name).write_text(table)
        else:
            pq.write_table(pa.table(table), folder / name, row_group_size=1)
    return folder


def test_files_come_in_natural_order_without_hidden_ones(columns):
    names = ["2/part.2.parquet", "2/part.10.parq", "10/000000_0", "a.pq"]
    files = {name: {"x": [place + 0.5] * 2} for place, name in enumerate(names)}
    hidden = {name: {"x": [9]} for name in ("_temporary/0/a.pq", "2/.old/a.pq", "_metadata")}
    assert columns(files | hidden | {"_SUCCESS": ""}) == {"x": sorted([0.5, 1.5, 2.5, 3.5] * 2)}


def test_other_files_are_left_out_aloud_and_a_broken_one_is_refused(columns):
    with pytest.raises(ValueError, match="holds no Parquet files"):
        columns({"b.csv": "x\n2\n"})
    with pytest.warns(UserWarning, match="not Parquet: 'b.csv'"):
        assert columns({"a.parquet": {"x": [1]}}) == {"x": [1]}
    with pytest.raises(ValueError, match=r"c\.parquet cannot be read"), pytest.warns(UserWarning):
        columns({"c.parquet": ""})


def test_the_columns_are_those_of_all_the_files(columns):
    first = {
        "size": pa.array([1], pa.int8()),
        "town": pa.array(["Oslo"]).dictionary_encode(),
        "when": [DAY],
        "note": pa.nulls(1, pa.float64()),
        "gone": [True],
    }
    second = {"new": [3], "note": ["late"], "when": [NOON], "town": ["Rome"], "size": [300.5]}
    assert columns({"a.parquet": first, "b.parquet": second}) == {
        "size": [1, 300.5],
        "town": ["Oslo", "Rome"],
        "when": [datetime.datetime(2024, 5, 1), NOON],
        "note": [None, "late"],
        "gone": [True, None],
        "new": [None, 3],
    }


def test_a_conflict_names_the_files_and_the_column(columns):
    with pytest.raises(ValueError, match=r"'x' is string in .*b\.parquet, but int64 in .*a\.parq"):
        columns({"a.parquet": {"x": [1]}, "b.parquet": {"x": ["one"]}})


def test_folders_give_columns_and_codes_keep_their_zeros(columns):
    folders = ["year=9/zip=02134", "year=10/zip=10001", "year=__HIVE_DEFAULT_PARTITION__/zip=%30"]
    assert columns({f"{folder}/a.parquet": {"x": [1]} for folder in folders}) == {
        "x": [1, 1, 1],
        "year": [9, 10, None],
        "zip": ["02134", "10001", "0"],
    }


def test_a_pattern_and_a_url_list_as_a_folder_does(tmp_path):
    names = ["k=2/a.parquet", "k=10/a.parquet", "_temporary/a.parquet"]
    folder = written(tmp_path, {name: {"x": [place]} for place, name in enumerate(names)})
    for path in f"{folder}/*/*.parquet", f"file://{folder}", f"{folder}/":
        assert in_pieces(path) == {"x": [0, 1], "k": [2, 10]}


def test_the_command_predicts_a_folder_but_not_into_it(tmp_path, capsys):
    folder = written(tmp_path / "rows", {f"{n}.parquet": {"x": [n]} for n in range(12)})
    model = regressor(min_samples_leaf=1).fit({"x": range(12)}, range(12))
    model.save(tmp_path / "model.abm")
    arguments = ["predict", str(tmp_path / "model.abm"), str(folder)]
    assert main(arguments) == 0
    printed = list(map(float, capsys.readouterr().out.split()[1:]))
    assert printed == pytest.approx(model.predict({"x": range(12)}))
    assert main([*arguments, "-o", str(folder / "out.parquet")]) == 1
    assert "would become a part" in capsys.readouterr().err


def test_tensors_are_refused_as_lists_are(tmp_path):
    kind = pa.fixed_shape_tensor(pa.float64(), [2])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([[1, 2]] * 20, kind.storage_type))
    for X in pa.table({"e": tensors}), written(tmp_path, {"a.parquet": {"e": tensors}}):
        with pytest.raises(TypeError, match="'e' holds"):
            regressor().fit(X, range(20))
