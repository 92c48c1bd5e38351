"""However a table was saved, it gives the clean file's values or a message naming the cause."""

import datetime
import gzip
import io
import pickle
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anyboost.cli.fitting import Choices, read_training_data
from anyboost.io import file
from anyboost.io.options import ReadOptions
from anyboost.io.table import open_file

CLEAN = "city,size,day,y\nKöln,1.5,2024-01-31,1.5\n#2,,2024-02-01,2.5\nO'Hare,1200,2024-02-02,4\n"
DAYS = [
    datetime.datetime(2024, 1, 31),
    datetime.datetime(2024, 2, 1),
    datetime.datetime(2024, 2, 2),
]
VALUES = {"city": ["Köln", "#2", "O'Hare"], "size": [1.5, None, 1200], "day": DAYS}
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(name, **options):
    return read_training_data(name, ReadOptions(**options), Choices({"target": "y"})).rows


def assert_clean(rows):
    assert rows.X.to_pydict() == VALUES
    assert rows.y.tolist() == [1.5, 2.5, 4]


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200,0"),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "spaces": CLEAN.replace(",", " , "),
    "titles": "Sales\nMade on,Monday\n\n" + CLEAN,
    "padded titles": "Sales,,,\n,,,\n" + CLEAN,
    "commas in a title": "Sales, by city, day, size, and more\n" + GERMAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": "\n".join([*LINES[:2], "", "  ", ",,,", *LINES[2:], ",,,", ""]),
    "ruler": CLEAN.replace("y\n", "y\n,-,---,-\n"),
    "totals": CLEAN + "Total,1201.5,,8\n",
    "open rows": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "open header": CLEAN.replace("y\n", "y,\n"),
    "several trailing separators": LINES[0] + "\n" + ",,,\n".join(LINES[1:]) + ",, ,\n",
    "trailing separators throughout": CLEAN.replace("\n", ",,\n"),
    "a very open header": CLEAN.replace("y\n", "y,,,\n"),
    "spaces before quotes": "\n".join('"' + line.replace(",", '",   "') + '"' for line in LINES),
    "pandas index": "\n".join(f"{i or ''},{line}" for i, line in enumerate(LINES)),
    "n/a": CLEAN.replace(",,", ",n/a,"),
    "spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
    "separate accents": CLEAN.replace("ö", "o\u0308"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("form", SAME)
def test_saved_forms_give_the_clean_values(write, form):
    assert_clean(read(write(SAME[form])))


@pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "a?.csv", "it's; --.csv", "x=1.CSV"])
def test_a_file_name_is_only_a_name(write, name):
    if sys.platform == "win32" and set(name) & set("*?"):
        pytest.skip("Windows has no such file names")
    write("y,other\n1,2\n", "a1.csv")
    assert_clean(read(write(CLEAN, name)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_naming(write, encoding):
    name = write(CLEAN.encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read(name)
    assert_clean(read(name, encoding=encoding))


def test_a_bad_byte_far_down_names_the_encoding(write):
    name = write(b"x,y\n" + b"a,1\n" * 20_000 + b"\xe9,2\n")
    with pytest.raises(ValueError, match="--encoding"):
        read(name)


def test_parquet_and_standard_input(write, monkeypatch):
    pq.write_table(pa.table(VALUES | {"y": [1.5, 2.5, 4]}), "data.parquet")
    assert_clean(read("data.parquet"))
    with open("data.parquet", "rb") as file:
        stored = file.read()
    for content in (CLEAN.encode(), SAME["gzip"], stored):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert_clean(read("-"))
    with pytest.raises(ValueError, match=r"cut\.parquet cannot be read"):
        read(write(stored[:-20], "cut.parquet"))


def test_an_empty_pipe_is_called_empty(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    with pytest.raises(ValueError, match="standard input is empty"):
        read("-")


def test_parquet_columns_of_one_name_keep_their_own_values(write):
    table = pa.table([[1, 2], [3, 4], ["a", "b"]], ["x", "y", "x"])
    pq.write_table(table, "data.parquet")
    with open_file("data.parquet", ReadOptions()) as opened:
        assert opened.whole().table.equals(table)
    with pytest.raises(ValueError, match="2 columns named 'x'"):
        read("data.parquet")


def test_workbook(write):
    book = openpyxl.Workbook()
    for row in (["Sales"], [], [*VALUES, "y"], *zip(*VALUES.values(), [1.5, 2.5, 4], strict=True)):
        book.active.append(row)
    fine = book.create_sheet("fine")
    for row in (["x", "code", "y"], [1 / 3, "007", 1], [1.5e-12, 12, 2], ["n/a", "007", 3]):
        fine.append(row)
    typed = book.create_sheet("typed")
    for row in ([], ["stored", "text", "y"], [1.125, "1.125", "1,5"], [2.375, "950", "2,5"]):
        typed.append(row)
    book.save("data.xlsx")
    assert_clean(read("data.xlsx"))
    assert read("data.xlsx", sheet="fine").X.to_pydict() == {
        "x": [1 / 3, 1.5e-12, None],
        "code": ["007", "12", "007"],
    }
    found = read("data.xlsx", sheet="typed").X.to_pydict()
    assert found == {"stored": [1.125, 2.375], "text": [1125, 950]}
    with pytest.raises(ValueError, match=r"no sheet 'other'.*'fine'"):
        read("data.xlsx", sheet="other")


def test_a_workbook_keeps_long_durations_and_skips_error_cells(write):
    book, hours = openpyxl.Workbook(), [2, 26, 50.5, -3, 24]
    errors = ["#SPILL!", "#CALC!", "#DIV/0!", "#BLOCKED!", 1.5]
    book.active.append(["took", "at", "x", "y"])
    for hour, error in zip(hours, errors, strict=True):
        book.active.append([datetime.timedelta(hours=hour), datetime.time(9, 30), error, hour])
    for cell in book.active["C"][1:-1]:
        cell.data_type = "e"
    book.save("data.xlsx")
    assert read("data.xlsx").X.to_pydict() == {
        "took": [datetime.timedelta(hours=hour) for hour in hours],
        "at": [datetime.timedelta(hours=9.5)] * 5,
        "x": [None] * 4 + [1.5],
    }


def test_text_among_the_numbers_of_a_workbook_is_in_doubt(write):
    book = openpyxl.Workbook()
    for row in ["x", "y"], [3, 1], ["1.500", 2], [7, 3]:
        book.active.append(row)
    book.save("data.xlsx")
    with pytest.raises(ValueError, match=r"\(line 3\).*'1.500' could hold a decimal mark"):
        read("data.xlsx")
    assert read("data.xlsx", decimal=",").X["x"].to_pylist() == [3, 1500, 7]


def test_int96_timestamps_do_not_wrap(write):
    ends = [datetime.datetime(1, 1, 1), datetime.datetime(9999, 12, 31, 23, 59, 59, 999_999)]
    table = pa.table({"end": ends, "y": [0.5, 1]})
    pq.write_table(table, "data.parquet", use_deprecated_int96_timestamps=True)
    assert read("data.parquet").X["end"].to_pylist() == ends


def test_text_after_a_closing_quote_is_kept(write):
    rows = read(write('x,y\n"5" pipe,1\n  "a, b" ,2\n'))
    assert rows.X["x"].to_pylist() == ["5 pipe", "a, b"]


@pytest.mark.parametrize("start", ["", "x,y\n" + "a,1\n" * 200, 'x,y\na,1\n"', "1 1:2\n"])
def test_an_overlong_line_is_called_long(write, monkeypatch, start):
    monkeypatch.setattr(file, "LONGEST_LINE", 1000)
    with pytest.raises(ValueError, match=f"line {start.count(chr(10)) + 1} is too long"):
        read(write(start + "1.5," * 1000))


def test_an_error_has_the_place_of_its_cell_as_fields(write, monkeypatch):
    monkeypatch.setattr(file, "BATCH_CELLS", 1)
    text = "Title\n\nnote,x,y\n" + '"two\nlines",1.5,1\n\n' * 150 + "a,soon,2\n"
    with pytest.raises(ValueError, match=r"data.csv \(line 454\), column 'x', row 151") as caught:
        read(write(text))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.column, error.row, error.line, error.value) == ("x", 150, 454, "soon")
    assert str(error) == str(caught.value)


def test_quoted_cells_keep_separators_quotes_and_lines(write):
    rows = read(write('"a ""b"", c",y\n"one,\ntwo",1\n5" nail,2\n"x\\",3\n'))
    assert rows.X.to_pydict() == {'a "b", c': ["one,\ntwo", '5" nail', "x\\"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "row 3 .* has 3 cells but the header has 2"),
        ("x,y\n1,2\n3,4,\n", "row 2 .* has 3 cells"),
        ("x,z,y\n1,2,3\n4,5\n6,7,8\n", "row 2 .* has 2 cells"),
        ('y,x\n1,a\n2,"b\n3,c\n4,d\n', "line 3: a quote"),
        ('y,x\n1,a\n2,"b', "line 3: a quote"),
        ("x,y\n1,2,,\n3,4,,\n5,6,\n", "row 3 .* trailing separators"),
        ("x,y\n1,2,,\n3,4,5,\n", "row 2 .* put quotes"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("1,2,3\n4,5,6\n", "first row must hold the column names"),
        ("x y\n1 2\n", "--separator"),
        (b"PK\x03\x04junk", "not a workbook"),
        (SAME["gzip"][:-12], "cannot be read"),
    ],
)
def test_broken_files_name_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read(write(content))


def test_a_cut_gzip_file_is_refused_however_long(write):
    content = gzip.compress(("x,y\n" + "".join(f"{i},{i}\n" for i in range(200_000))).encode(), 1)
    for cut in range(5000, 5006):
        with pytest.raises(ValueError, match="cannot be read"):
            read(write(content[:-cut]))


def test_rows_are_counted_across_batches(write, monkeypatch):
    monkeypatch.setattr(file, "BATCH_CELLS", 1)
    lines = [f"{row},{row}" for row in range(1, 351)]
    assert read(write("x,y\n" + "\n,\n".join(lines))).y.tolist() == list(range(1, 351))
    with pytest.raises(ValueError, match="row 351 "):
        read(write("x,y\n" + "\n".join(lines) + "\n1,2,3\n"))


@pytest.mark.parametrize("rows", [99, 100, 101, 200])
def test_totals_are_told_from_a_level_wherever_a_batch_ends(write, monkeypatch, rows):
    monkeypatch.setattr(file, "BATCH_CELLS", 1)
    text = "x,y\n" + "a,1\n" * (rows - 10) + "{},1\n" + "a,1\n" * 9 + "Total,1\n"
    with pytest.warns(UserWarning, match="skipped the last row"):
        assert read(write(text.format("a"))).count == rows
    assert read(write(text.format("Total"))).count == rows + 1


def test_svmlight_with_ids_or_a_query_file(write):
    choices = Choices({})
    name = write("# made by hand\n2 qid:a 1:0.5 3:2 # first\n\n0 qid:a\n1 qid:b 2:-1\n", "a.txt")
    data = read_training_data(name, ReadOptions(), choices)
    assert data.layout.task == "ranking"
    assert data.rows.X.toarray().tolist() == [[0.5, 0, 2], [0, 0, 0], [0, -1, 0]]
    assert (data.rows.y.tolist(), data.rows.qid.tolist()) == ([2, 0, 1], ["a", "a", "b"])

    name = write("2 0:0.5\n0 1:1\n1 1:-1\n", "b.txt")
    assert read_training_data(name, ReadOptions(), choices).layout.task == "regression"
    write("1\n2\n", "b.txt.query")
    rows = read_training_data(name, ReadOptions(), choices).rows
    assert (rows.X.shape, rows.qid.tolist()) == ((3, 2), ["1", "2", "2"])
    write("1\n3\n", "b.txt.query")
    with pytest.raises(ValueError, match=r"add up to 4, but b\.txt has 3 rows"):
        read_training_data(name, ReadOptions(), choices)
    with pytest.raises(ValueError, match="line 3: '2:x'"):
        read_training_data(write("1 1:1\n2 1:2\n3 2:x\n4 1:1\n", "c.txt"), ReadOptions(), choices)
