"""Whether a column is a number, a date or a category, and what its cells then mean."""

import csv
import io
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anyboost.cli.fitting import Choices, read_training_data
from anyboost.cli.model_data import read_model_data
from anyboost.data.sources.source import read
from anyboost.io import file
from anyboost.io.options import ReadOptions
from anyboost.io.reader import ColumnChoices


def table(cells, separator=","):
    text = io.StringIO()
    rows = [("x", "y"), *((cell, row) for row, cell in enumerate(cells))]
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def train(name, choices=None, **options):
    choices = Choices({"target": "y"}, ColumnChoices(**(choices or {})))
    return read_training_data(name, ReadOptions(**options), choices)


@pytest.fixture
def column(write):
    def column(cells, separator=",", choices=None, **options):
        return train(write(table(cells, separator)), choices, **options).rows.X["x"].to_pylist()

    return column


@pytest.fixture
def later(write):
    """Read cells as the data of a model that was trained on others."""

    def later(trained, cells, separator=",", **options):
        layout = train(write(table(trained))).layout
        name = write(table(cells, separator), "later.csv")
        rows = read_model_data(layout.without(*layout.roles), name, ReadOptions(**options))
        return read(rows.X).column(0).to_pylist()

    return later


JAN_31, FEB_1 = datetime(2024, 1, 31), datetime(2024, 2, 1)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "NA"], [1.5, 2, None]),
        (["1,200", "1,234.5"], [1200, 1234.5]),
        (["1,200", "1,200,000", "12,34,567"], [1200, 1_200_000, 1_234_567]),
        (["1.200", "1.234,5"], [1200, 1234.5]),
        (["1.200", "3.125"], [1.2, 3.125]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["−3", "(4.5)", "6-", "+7", "-.5", "1e-3"], [-3, -4.5, -6, 7, -0.5, 0.001]),
        (["$1,200.50", "-$3", "($4)", "$-5"], [1200.5, -3, -4, -5]),
        (["$67,349", "$950"], [67349, 950]),
        (["€67,349", "€1,000"], [67349, 1000]),
        (["US$ 1,200", "US$ 3"], [1200, 3]),
        (["$ 1,200.00 ", " $ (1,200.00)", "($ 3.00)", " $   -  "], [1200, -1200, -3, 0]),
        (["(1.200,50) €", "(3,00 €)", "4,00- €", "5,00 €-", "- €"], [-1200.5, -3, -4, -5, 0]),
        (["1.5", "#SPILL!", "#CALC!", "#GETTING_DATA"], [1.5, None, None, None]),
        (["1$2", "(3", "-4-", "$5%"], ["1$2", "(3", "-4-", "$5%"]),
        (["１２３４．５", "－２"], [1234.5, -2]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["50%", "0", "12.5 %"], [0.5, 0, 0.125]),
        (["inf", "-Infinity", "1,5"], [np.inf, -np.inf, 1.5]),
        (["9007199254740993", ""], [2**53 + 1, None]),
        (["0.1", "?", "-", "None", "#N/A"], [0.1, None, None, None, None]),
        (["007", "12"], ["007", "12"]),
        (["1" * 25, "2" * 25], ["1" * 25, "2" * 25]),
        (["0x1F", "0x20"], ["0x1F", "0x20"]),
        (["0", "1", "2", "3+", "3+"], ["0", "1", "2", "3+", "3+"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["red", "None", "NA", "null"], ["red", "None", None, None]),
        (["DE", "NA", ""], ["DE", "NA", None]),
        (["31/01/2024", "01/02/2024"], [JAN_31, FEB_1]),
        (["1/31/24", "2/1/24 1:05 PM"], [JAN_31, datetime(2024, 2, 1, 13, 5)]),
        (["01.02.2024", ""], [FEB_1, None]),
        (["31 Jan 2024", "1 February 2024"], [JAN_31, FEB_1]),
        (["Jan 31, 2024", "Feb 1, 2024"], [JAN_31, FEB_1]),
        (["2024-02-01T00:00 UTC", "2024-02-01 00:00:00Z"], [FEB_1.replace(tzinfo=UTC)] * 2),
        (
            ["1/31/24 12:05 AM", "1/31/24 12:05 pm"],
            [JAN_31.replace(hour=h, minute=5) for h in (0, 12)],
        ),
        (["2024/01/31 19:30:00.5-04:30"], ["2024-01-31T19:30:00.500000-04:30"]),
        (["1:30", "-1 days +23:00:00", "2 days"], [timedelta(hours=h) for h in (1.5, -1, 48)]),
    ],
)
def test_spellings(column, cells, expected):
    assert column(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "about 3"], "row 3: 'about 3' is not a number.*--categorical"),
        (["unknown"] * 50 + [f"{row}.5" for row in range(20)], "'unknown' is not a number"),
        (["1,200", "950"], "row 1: '1,200'.*--decimal"),
        (["1.5", "2.5", "3,5"], "row 3: '3,5'.*decimal mark"),
        (["$1", "€2"], "mixes units"),
        (["12%", "0.5"], "mixes units"),
        (["01/02/2024", "03/04/2024"], "--date-format %d/%m/%Y or --date-format %m/%d/%Y"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], "row 3: '01/31/2024' is not a date"),
        (["2024-01-31", "2024-02-31"], "row 2: '2024-02-31' is not a date"),
        (["2024-01-31", "2024-01-30", "soon"], "row 3: 'soon' is not a date"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00"], "row 2.*no time zone"),
    ],
)
def test_doubt_is_an_error(column, cells, message):
    with pytest.raises(ValueError, match=message):
        column(cells)


def test_flags_settle_doubt(column):
    assert column(["1,200", "950"], decimal=".") == [1200, 950]
    assert column(["1,200", "950"], decimal=",") == [1.2, 950]
    assert column(["01/02/2024"], date_format=["%d/%m/%Y"]) == [FEB_1]
    assert column(["20240131", "20240201"], date_format=["%Y%m%d"]) == [JAN_31, FEB_1]
    assert column(["1.5", "-999", "unknown"], missing=["-999", "unknown"]) == [1.5, None, None]
    assert column(["007", "12"], choices={"numeric": ["x"]}) == [7, 12]
    assert column(["1.10", "1.1"], choices={"categorical": ["x"]}) == ["1.10", "1.1"]
    with pytest.raises(ValueError, match="'01/31/2024' is not a date"):
        column(["01/31/2024", "01/02/2024"], date_format=["%d/%m/%Y"])
    with pytest.raises(ValueError, match="not a valid format"):
        column(["01/02/2024"], date_format=["%Q"])


def test_other_columns_settle_the_decimal_mark(write, column):
    assert column(["1,200", "3,125"], ";") == [1.2, 3.125]
    assert column(["1,459 €", "1,599 €"], ";") == [1.459, 1.599]
    assert column(["$1,200", "$3,125"], ";") == [1200, 3125]
    assert train(write("x;y\n1.200;0,5\n950;1\n")).rows.X["x"].to_pylist() == [1200, 950]
    assert train(write('x,y\n"1,200",0.5\n950,1\n')).rows.X["x"].to_pylist() == [1200, 950]


@pytest.mark.parametrize(("thousands", "decimal"), [("", "."), (",", "."), (".", ","), (" ", ",")])
def test_any_number_survives_any_style(column, thousands, decimal):
    random = np.random.default_rng(0)
    values = np.round(random.normal(size=300) * 10.0 ** random.integers(-2, 9, 300), 2).tolist()
    style = str.maketrans({",": thousands, ".": decimal})
    assert column([f"{value:,.2f}".translate(style) for value in values], ";") == values


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (range(30), "looks like a row id"),
        ([f"user{row}" for row in range(30)], "looks like a row id"),
        (["007", "12"], "read as codes"),
        (["Yes", "yes", "no"], "both 'Yes', 'yes'"),
        ([f"{row % 15} {'kg' if row % 3 else 'lb'}" for row in range(30)], "a number with a unit"),
    ],
)
def test_warnings(column, cells, warning):
    with pytest.warns(UserWarning, match=warning):
        column(cells)


@pytest.mark.filterwarnings("error")
def test_measurements_draw_no_warning(column):
    column(np.random.default_rng(0).normal(size=30))


def test_the_model_decides_how_later_files_are_read(later):
    assert later(["A1", "B2", "007", "12"], ["007", "12.0", "NA"]) == ["007", "12", None]
    assert later(["1.5", "2"], ["007"]) == [7]
    assert later(["DE", "NA", ""], ["NA"]) == ["NA"]
    assert later(["1,234.5"], ["1,200"]) == [1200]
    assert later(["1,234.5"], ["1,200"], ";") == [1.2]
    assert later(["31/01/2024"], ["01/02/2024"]) == [FEB_1]
    assert later(["01/31/2024"], ["02/01/2024"]) == [FEB_1]
    assert later(["01/31/2024"], ["01/02/2024"], date_format=["%d/%m/%Y"]) == [FEB_1]
    assert later(["01/31/2024"], ["2024-02-01", ""]) == [FEB_1, None]
    for trained, cells, message in [
        (["1.5"], ["red"], "'red' is not a number"),
        (["5%"], ["5"], "mixes units with earlier rows or the training file"),
        (["2024-01-31"], ["45322"], "not a date"),
        (["2024-01-31"], ["01/02/2024"], "day or the month first"),
    ]:
        with pytest.raises(ValueError, match=message):
            later(trained, cells)


def test_an_empty_line_of_a_lone_column_is_a_missing_value(write):
    layout = train(write(table(["1.5"]))).layout
    rows = read_model_data(
        layout.without(*layout.roles), write('x\n1\n\n2,5\n""\n\n'), ReadOptions()
    )
    assert rows.X["x"].to_pylist() == [1, None, 2.5, None]


def test_a_later_batch_cannot_overturn_an_earlier_one(later, monkeypatch):
    monkeypatch.setattr(file, "BATCH_CELLS", 1)
    assert later(["1.5"], ["1"] * 250 + ["1,5"])[-1] == 1.5
    with pytest.raises(ValueError, match="row 251: '1,5'"):
        later(["1.5"], ["1.200"] * 250 + ["1,5"])
    with pytest.raises(ValueError, match="row 251: '01/31/2024'"):
        later(["31/01/2024"], ["01/02/2024"] * 250 + ["01/31/2024"])


def test_a_missing_number_or_date_is_known_by_its_value(column, write):
    assert column(["1.5", "-999.0", "-999"], missing=["-999"]) == [1.5, None, None]
    never = datetime(9999, 12, 31)
    typed = {"x": [1, -999], "f": [-999.0, 0.5], "d": [never, JAN_31], "b": [True, False]}
    pq.write_table(pa.table(typed | {"y": [0.5, 1.5]}), "data.parquet")
    found = train("data.parquet", missing=["-999", "9999-12-31", "0", "none"]).rows.X
    expected = {"x": [1, None], "f": [None, 0.5], "d": [None, JAN_31], "b": [True, False]}
    assert found.to_pydict() == expected


def test_two_digit_years_that_may_be_a_century_out(column, recwarn):
    assert [day.year for day in column(["1/31/99", "1/31/05"])] == [1999, 2005]
    with pytest.raises(ValueError, match=r"row 1: '1/31/68' is read as a date in the future"):
        column(["1/31/68", "1/31/70"])
    assert not recwarn
    column(["1/31/68", "1/31/24"])
    assert "four digits" in str(recwarn.pop().message)


def test_durations_with_and_without_hours(column):
    with pytest.raises(ValueError, match=r"row 1: '58:30' could be hours and minutes or"):
        column(["58:30", "1:02:10"])


@pytest.mark.parametrize("date_format", ["%a %d %b %Y", "%A %B %d, %Y", "%a %m/%d/%Y"])
def test_dates_with_a_weekday_are_not_taken_for_text_in_silence(column, date_format):
    days = np.arange("2020-01-01", "2020-02-10", dtype="datetime64[D]").astype("M8[s]").tolist()
    cells = [day.strftime(date_format) for day in days]
    with pytest.warns(UserWarning, match="is a date, give --date-format"):
        assert column(cells) == cells
    assert column(cells, date_format=[date_format]) == days


@pytest.mark.filterwarnings("ignore:.*is read as categories")
@pytest.mark.parametrize("form", ["Tesla Model 3 {}", "1/CIV/{}", "Patient {}"])
def test_other_words_are_no_months(column, form):
    cells = [form.format(year) for year in range(2010, 2020)] * 3
    assert column(cells) == cells


def test_a_format_may_describe_a_clock_before_the_year(column):
    moments = np.arange("2020-01-01", "2020-01-02", dtype="M8[h]").astype("M8[s]").tolist()
    cells = [moment.strftime("%a %b %d %X %Y") for moment in moments]
    assert column(cells, date_format=["%a %b %d %X %Y"]) == moments
