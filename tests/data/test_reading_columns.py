"""How each kind of column is read, and the message when it cannot be."""

import datetime as dt
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.awkward import LIBRARIES, NAMED_FORMS, shop
from support.textbook import regressor

import anyboost

STEPS = np.tile(np.arange(8), 5)
Y = STEPS % 2 + STEPS / 10
NOON = dt.datetime(2024, 3, 30, 12)


def memoriser(X, y=Y, **params):
    """One tree with a leaf for every value that it can tell apart."""
    settings = {"n_estimators": 1, "learning_rate": 1, "max_leaves": 64, "min_samples_leaf": 1}
    return regressor(**settings, **params).fit(X, y)


def objects(cells):
    return pd.DataFrame({"a": pd.Series(list(cells), dtype=object)})


def each(function):
    return [function(step) for step in STEPS.tolist()]


def in_pandas(values):
    return pd.DataFrame({"a": values})


FINE_COLUMNS = {
    "float64": in_pandas(1 + STEPS * 2.0**-52),
    "infinities": in_pandas(np.array([-np.inf, -1e308, -1, 0, 5e-324, 1, 1e308, np.inf])[STEPS]),
    "float16": in_pandas(STEPS.astype("f2")),
    "int64": in_pandas(2**62 + STEPS),
    "negative int64": in_pandas(-(2**62) - STEPS),
    "uint64": in_pandas(np.uint64(2**64 - 9) + STEPS.astype("u8")),
    "nullable int64": in_pandas(pd.array(each(lambda n: 2**62 + n if n else None), "Int64")),
    "a huge stand-in": in_pandas(np.where(STEPS == 0, -(2**63), STEPS)),
    "a zero stand-in": in_pandas(np.where(STEPS == 0, 0, 2**62 + STEPS)),
    "numpy int64": (2**62 + STEPS)[:, None],
    "big-endian int64": (2**62 + STEPS)[:, None].astype(">i8"),
    "python integers": objects(each(lambda n: 10**30 + n if n else None)),
    "polars int128": pl.DataFrame({"a": pl.Series(each(lambda n: 2**99 + n), dtype=pl.Int128)}),
    "polars objects": pl.DataFrame({"a": pl.Series(each(Decimal), dtype=pl.Object)}),
    "decimals": objects(each(lambda n: Decimal(f"123456789.000000{n}") * 10)),
    "long decimals": pa.table({"a": each(lambda n: Decimal(10**20) + Decimal(n) / 100)}),
    "short decimals": pa.table({"a": pa.array(each(Decimal), pa.decimal128(3, 1))}),
    "mixed numbers": objects(each([0, True, 1.5, Decimal(2), np.int8(3), pd.NA, 5, 6].__getitem__)),
    "nanoseconds": in_pandas(pd.Timestamp(NOON) + STEPS * pd.Timedelta(1)),
    "pandas timestamps": objects(each(lambda n: pd.Timestamp(NOON) + pd.Timedelta(n))),
    "microseconds": objects(each(lambda n: NOON.replace(microsecond=n))),
    "dates and times": objects(each(lambda n: NOON.replace(hour=n) if n else NOON.date())),
    "far dates": pl.DataFrame({"a": each(lambda n: dt.date(1 + 1400 * n, 1, 1))}),
    "zoned": in_pandas(pd.date_range(NOON, periods=8, freq="6h", tz="Europe/Oslo")[STEPS]),
    "dates as text": in_pandas(each(lambda n: f"2024-01-0{n + 1}")),
    "zoned text": in_pandas(each(lambda n: f"2024-01-01T12:00:00+0{n}:00")),
    "numpy hours": STEPS.astype("datetime64[h]")[:, None],
    "numpy days": STEPS.astype("timedelta64[D]")[:, None],
    "periods": in_pandas(pd.period_range("2020-01", periods=8, freq="M")[STEPS]),
    "durations": objects(each(lambda n: dt.timedelta(3, 0, n) if n else pd.NaT)),
    "times of day": pl.DataFrame({"a": each(lambda n: dt.time(9, 0, 0, n))}),
    "pandas sparse": in_pandas(pd.arrays.SparseArray(STEPS)),
}


@pytest.mark.parametrize("name", FINE_COLUMNS)
def test_close_values_stay_apart_and_in_order(name, tmp_path):
    X = FINE_COLUMNS[name]
    # A monotone constraint is refused for categories, and this one binds nowhere.
    memoriser(X, monotone_constraints=[1])
    memoriser(X).save(tmp_path / "model.abm")
    model = anyboost.load(tmp_path / "model.abm")
    np.testing.assert_allclose(model.predict(X), Y, atol=1e-12)
    if isinstance(X, pd.DataFrame):
        found = [model.predict_row({"a": value}) for value in X["a"][:8]]
        np.testing.assert_allclose(found, Y[:8], atol=1e-12)
    np.testing.assert_allclose(model.fit(X, Y, np.arange(40) > 0).predict(X), Y, atol=1e-12)


def test_targets_keep_their_digits():
    y = 1e12 + Y
    np.testing.assert_allclose(memoriser(in_pandas(STEPS), y).predict(in_pandas(STEPS)), y, 1e-15)


def test_a_moment_is_the_same_in_any_unit_zone_or_type():
    days = pd.Series(pd.date_range("2024-03-28", periods=8)[STEPS])
    model, zoned = memoriser(in_pandas(days)), memoriser(in_pandas(days.dt.tz_localize("UTC")))
    for same in days.dt.as_unit("s"), days.dt.as_unit("ns"), days.dt.date, days.astype(str):
        for form in LIBRARIES.values():
            np.testing.assert_allclose(model.predict(form(in_pandas(same))), Y, atol=1e-12)
    elsewhere = in_pandas(days.dt.tz_localize("UTC").dt.tz_convert("Pacific/Honolulu"))
    np.testing.assert_allclose(zoned.predict(elsewhere), Y, atol=1e-12)
    with pytest.raises(ValueError, match="'a' had no time zone"):
        model.predict(elsewhere)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_a_level_is_the_same_in_any_type(unit):
    codes = (STEPS * unit).round(1)
    model = memoriser(in_pandas(codes), categorical_features=["a"])
    as_text = [f"{code:g}" for code in codes]
    for same in codes.astype("f4"), pd.Categorical(codes), as_text, [*map(Decimal, as_text)]:
        for form in LIBRARIES.values():
            np.testing.assert_allclose(model.predict(form(in_pandas(same))), Y, atol=1e-12)
    np.testing.assert_allclose(model.predict(codes[:, None] + 0.0), Y, atol=1e-12)


def test_intervals_are_levels_spelt_as_pandas_spells_them():
    cut = pd.Series(pd.cut(STEPS, 8))
    model = memoriser(in_pandas(cut))
    for same in cut, cut.astype(str), cut.astype(object):
        np.testing.assert_allclose(model.predict(in_pandas(same)), Y, atol=1e-12)
    assert model.predict_row({"a": cut[3]}) == pytest.approx(Y[3])


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT, ""], ids=repr)
def test_missing_is_a_level_however_spelt(gap):
    model = memoriser(objects(each(lambda n: f"level {n}" if n != 3 else None)))
    found = [*model.predict(objects([gap])), *model.predict(objects([gap, "level 1"]))[:1]]
    assert [*found, model.predict_row({"a": gap})] == pytest.approx([Y[3]] * 3)


@pytest.mark.parametrize("cut", [2, 6])
@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("growth", ["leafwise", "symmetric"])
def test_what_training_never_met_goes_with_most_rows(cut, as_text, growth):
    X = in_pandas(STEPS.astype(str) if as_text else STEPS)
    model = memoriser(X, 1.0 * (cut > STEPS), growth=growth)
    found = model.predict(objects([None, "new" if as_text else None]))
    assert found == pytest.approx([float(cut > 4)] * 2)


@pytest.mark.parametrize("form", LIBRARIES)
@pytest.mark.parametrize("nothing", [np.nan, None, pd.NaT])
def test_a_column_that_was_empty_takes_anything(form, nothing, tmp_path):
    X = pd.DataFrame({"a": STEPS * 1.0, "empty": nothing, "constant": 1.0})
    memoriser(LIBRARIES[form](X)).save(tmp_path / "model.abm")
    model = anyboost.load(tmp_path / "model.abm")
    assert model.feature_importances_.tolist() == [1, 0, 0]
    for value in "text", 3.5, NOON, None:
        found = model.predict(LIBRARIES[form](X.assign(empty=value, constant=-7)))
        np.testing.assert_allclose(found, Y, atol=1e-12)


def test_a_column_that_is_now_empty_is_missing_whatever_its_type():
    frame, y = shop()
    model = regressor().fit(frame, y)
    expected = model.predict(frame[:3].mask(np.ones((3, 6), bool)))
    for dtype in pl.Null, pl.Float64, pl.String, pl.Date:
        empty = pl.DataFrame({name: pl.Series([None] * 3, dtype=dtype) for name in frame})
        assert np.array_equal(model.predict(empty), expected)
    assert np.array_equal(model.predict(np.full((3, 6), np.nan)), expected)


def test_any_text_is_a_name(tmp_path):
    frame, y = shop()
    expected = regressor().fit(frame, y).predict(frame)
    names = ["", " ", '"a", [b] <c>\n', "^.*$", "*", "価格\U0001f642"]
    for given in names, [5, 4, 3, 2, 1, 0], pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]]):
        renamed = frame.set_axis(given, axis=1)
        regressor().fit(renamed, y).save(tmp_path / "model.abm")
        model = anyboost.load(tmp_path / "model.abm")
        assert np.array_equal(model.predict(renamed.iloc[:, ::-1]), expected)
        assert model.predict_row(renamed.to_dict("records")[0]) == expected[0]
    for form in LIBRARIES.values():
        renamed = form(frame.set_axis(["x", *names[1:]], axis=1))
        assert np.array_equal(regressor().fit(renamed, y).predict(renamed), expected)


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_missing_columns_are_named(form):
    frame, y = shop()
    with pytest.raises(ValueError, match="lacks the columns 'city', 'wait'"):
        regressor().fit(frame, y).predict(NAMED_FORMS[form](frame.drop(columns=["wait", "city"])))


@pytest.mark.parametrize(
    "twice", [pd.DataFrame({0: STEPS, 1: STEPS}).set_axis(["a", "a"], axis=1),
              pa.table([STEPS, STEPS], names=["a", "a"])], ids=["pandas", "arrow"],
)  # fmt: skip
def test_repeated_columns_are_named(twice):
    for use in memoriser, memoriser(in_pandas(STEPS)).predict:
        with pytest.raises(ValueError, match="more than one column named 'a'"):
            use(twice)


def test_a_number_that_may_be_a_name_or_a_position_is_refused():
    X = pd.DataFrame({1: STEPS, 2: STEPS})
    with pytest.raises(ValueError, match="name or a position"):
        memoriser(X, categorical_features=[1])
    for given in ["1"], [0], [2], [True, False]:
        memoriser(X, categorical_features=given, monotone_constraints=[0, 0])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (objects([*range(39), "n/a"]), "'a' holds numbers, but row 39 holds 'n/a'"),
        (objects([*pd.date_range(NOON, periods=39), 0]), "'a' holds dates, but row 39 holds 0"),
        (objects([NOON, NOON.replace(tzinfo=dt.UTC)] * 20), "'a' has a time zone in only some"),
        (objects([[1, 2]] * 40), "'a' holds list"),
        (objects([1, {}] * 20), "'a', row 1 holds a dict"),
        (in_pandas(STEPS.astype("c8")), "'a', row 0 holds a complex"),
        (pl.DataFrame({"a": [{"b": 1}] * 40}), "'a' holds struct"),
        ({"a": STEPS, "b": STEPS[1:]}, "fewer in the column 'b'"),
        ({"a": 1}, "predict_row"),
        ([[1, 2], [3]] * 20, "differ in length"),
        (STEPS, "Reshape"),
        (__file__, "cannot be read as Parquet; other files need anyboost.read_table"),
    ],
)
def test_what_cannot_be_read_is_named(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        memoriser(X)


@pytest.mark.parametrize("form", LIBRARIES)
@pytest.mark.parametrize(
    ("column", "value"), [("price", "1,5"), ("price", NOON), ("day", 3), ("day", "01/02/2024")]
)
def test_a_column_that_changed_its_kind_is_named(form, column, value):
    frame, y = shop()
    with pytest.raises(ValueError, match=f"'{column}' held"):
        regressor().fit(frame, y).predict(LIBRARIES[form](frame.assign(**{column: value})))


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("{},5", "like numbers"),
        ("{}.5", "like numbers"),
        ("1/2/1{:03}", "like dates"),
        ("id{}", "id"),
    ],
)
def test_text_that_is_unlikely_to_be_categories_gets_a_warning(spelling, message):
    X = in_pandas([spelling.format(row) for row in range(80)])
    with pytest.warns(UserWarning, match=f"'a' .*{message}"):
        memoriser(X, np.arange(80))
    with warnings.catch_warnings(action="error"):
        memoriser(X, np.arange(80), categorical_features="a")


@pytest.mark.parametrize("codes", [STEPS, pd.Categorical(STEPS)])
def test_codes_in_place_of_their_text_get_a_warning(codes):
    with pytest.warns(UserWarning, match="no value of column 'a' was seen"):
        memoriser(in_pandas(each("level {}".format))).predict(in_pandas(codes))
