"""A header is found however little it names, and a row is not taken for one in silence."""

import warnings

import pandas as pd
import pytest
from support.textbook import regressor

import anyboost
from anyboost.cli import main


def read(text, folder):
    """The table, and whether a warning spoke of its header."""
    (folder / "a.csv").write_text(text)
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = anyboost.read_table(folder / "a.csv")
    return table.to_pydict(), any("add a header" in str(one.message) for one in caught)


@pytest.mark.parametrize("values", [[5, 6, 8], ["u", "v", "w"]])
@pytest.mark.parametrize("index", [None, list("xyz"), [[0, 0, 1], list("xyz")]])
@pytest.mark.parametrize("name", ["a", 0])
def test_an_unnamed_index_beside_one_column(values, index, name, tmp_path):
    text = pd.DataFrame({name: values}, index).to_csv(lineterminator="\n")
    assert read(text, tmp_path) == ({str(name): values}, False)


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize("title", ["", "Prices, March\n"])
@pytest.mark.parametrize("others", [{"n": [1, 2, 3]}, {"b": [1.5] * 3, "c": [0.25] * 3}])
def test_decimal_commas_do_not_split_the_rows(separator, title, others, tmp_path):
    columns = others | {"a": [63.7, 8.25, 1.5]}
    text = pd.DataFrame(columns).to_csv(sep=separator, decimal=",", index=False)
    assert read(title + text, tmp_path) == (columns, False)


def test_a_comma_in_every_line_is_still_no_separator(tmp_path):
    text = "Prices, March\nshop;units;price, EUR\na;1;0,5\nb;2;1,5\n"
    assert read(text, tmp_path)[0] == {
        "shop": ["a", "b"],
        "units": [1, 2],
        "price, EUR": [0.5, 1.5],
    }


def test_a_row_split_at_its_decimal_comma_is_no_header(tmp_path):
    text = "price;shop\n1'200,5;a\n3,25;b\n"
    assert read(text, tmp_path) == ({"price": [1200.5, 3.25], "shop": ["a", "b"]}, False)


def test_headings_above_the_header_are_still_skipped(tmp_path):
    assert read("Sales,,\n,,Euros\na,b,c\n1,2,3\n", tmp_path)[0] == {"a": [1], "b": [2], "c": [3]}


@pytest.mark.parametrize(
    "text",
    [
        "0.25,0.5\n0.1,0.7\n",
        "17\n4\n",
        "5.1;setosa\n4.9;virginica\n",
        "NA,3,Ann\n2,4,Bo\n",
        "2024-01-31,Oslo\n2024-02-01,Rome\n",
        "red,small\nblue,large\nred,large\n",
    ],
)
def test_a_missing_header_is_noticed(text, tmp_path):
    assert read(text, tmp_path)[1]


@pytest.mark.parametrize(
    "text",
    ["0,1,2\n4,5,6\n", "town,2023,2024\nOslo,5,6\n", "x,50\n1,2\n", "colour,size\nred,small\n"],
)
def test_numbers_may_be_names(text, tmp_path):
    table, warned = read(text, tmp_path)
    assert list(table) == text.split()[0].split(",") and not warned


@pytest.mark.parametrize("X", [[[1, 2], [3, 4]], {"a": [1, 3], "b": [2, 4]}])
def test_a_model_refuses_a_file_without_a_header(X, tmp_path, capsys):
    regressor().fit(X, [1, 2]).save(tmp_path / "model.abm")
    (tmp_path / "a.csv").write_text("1.5,NA\n3,4\n")
    assert main(["predict", str(tmp_path / "model.abm"), str(tmp_path / "a.csv")]) == 1
    assert "add a header" in capsys.readouterr().err


def test_a_title_in_the_second_column_is_no_header(tmp_path):
    (tmp_path / "a.csv").write_text(",Sales report\nregion,amount\nn,1\ns,2\n")
    table = anyboost.read_table(tmp_path / "a.csv")
    assert table.to_pydict() == {"region": ["n", "s"], "amount": [1, 2]}
