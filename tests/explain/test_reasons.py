import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.frames import TREE_MODELS, fitted, mixed, new_rows
from support.texts import reviews

from anyboost import AnyBoostRegressor

SENTENCE = re.compile(r"(?:a missing |an unseen )?(\w+).* (raises|lowers) (.*) by ([\d.e+-]+)(%?)")


def parsed(sentence):
    column, verb, subject, size, percent = SENTENCE.fullmatch(sentence).groups()
    return column, subject, float(size) * (1 if verb == "raises" else -1) / (100 if percent else 1)


@pytest.mark.parametrize("name", [name for name in TREE_MODELS if name != "constant"])
def test_the_reasons_are_the_largest_values_in_order(name):
    model, X = fitted(name), new_rows()
    values = model.shap_values(X, scale="raw" if name == "poisson" else "response")[:, :-1]
    if values.ndim == 3:
        place = {"quantiles": 1, "two targets": 0}.get(name)
        place = model.predict_proba(X).argmax(axis=1) if place is None else place
        values = values[np.arange(len(X)), :, place]
    for own, sentences in zip(values, model.reasons(X, top=2).to_numpy(), strict=True):
        largest = np.sort(np.abs(own))[::-1]
        for rank, (column, _, size) in enumerate(map(parsed, sentences[pd.notna(sentences)])):
            value = own[X.columns.get_loc(column)]
            assert abs(value) == pytest.approx(largest[rank])
            assert size == pytest.approx(np.expm1(value) if name == "poisson" else value, rel=0.01)
        assert pd.notna(sentences).sum() == (largest[:2] > 1e-11).sum()


@pytest.mark.parametrize("name", ["pairs", "poisson", "binary", "classes"])
def test_the_long_table_has_the_numbers_behind_the_sentences(name):
    model, X = fitted(name), new_rows()
    lines = model.reasons(X, top=2, direction="up", long=True)
    sentences = model.reasons(X, top=2, direction="up").to_numpy()
    assert len(lines) == pd.notna(sentences).sum() > 0
    assert lines["reason"].tolist() == sentences[lines["row"], lines["rank"] - 1].tolist()
    values = model.shap_values(X, scale="raw" if name == "poisson" else "response")
    effects = values[lines["row"], X.columns.get_indexer(lines["column"])]
    if name == "classes":
        assert lines["output"].tolist() == model.predict(X)[lines["row"]].astype(str).tolist()
        effects = effects[np.arange(len(lines)), model.predict_proba(X).argmax(1)[lines["row"]]]
    np.testing.assert_allclose(lines["effect"], effects)
    assert ("factor" in lines) == (name == "poisson")
    np.testing.assert_allclose(lines.get("factor", np.exp(effects)), np.exp(effects))
    given = X["colour"].astype(object).fillna("(missing)").replace("new", "(unseen)")
    colours = lines[lines["column"] == "colour"]
    assert colours["value"].tolist() == [*given.iloc[colours["row"]]]


def test_a_long_table_may_have_no_lines():
    lines = fitted("constant").reasons(pl.from_pandas(new_rows()), long=True)
    assert lines.columns == ["row", "rank", "column", "value", "effect", "reason"]
    assert len(lines) == 0


def test_cells_are_worded_as_they_were_given():
    X = new_rows()
    found = fitted("symmetric").reasons(X, top=9)
    assert list(found.columns) == [f"reason_{rank}" for rank in range(1, 6)]
    rows = ["|".join(row.dropna()) for _, row in found.iterrows()]
    assert "an unseen shop " in rows[0] and "a missing shop " in rows[1]
    for cause in (
        f"shop = {X['shop'][9]!r} ",
        f"day = {X['day'][9]:%Y-%m-%d} ",
        f"sale = {X['sale'][9]} ",
    ):
        assert cause in rows[9]
    model = AnyBoostRegressor(n_estimators=9).fit(*reviews(400))
    text = reviews(400)[0][:1].assign(review="A text that is new.")
    assert "review = 'A text that is new.' " in "".join(model.reasons(text).iloc[0].dropna())


def test_a_direction_and_a_class_can_be_chosen():
    model, X = fitted("binary"), new_rows()
    against, against_too = (
        model.reasons(X, direction="up"),
        model.reasons(X, direction="down", output="no"),
    )
    assert against["reason_1"].dropna().str.contains("raises the probability of 'yes'").all()
    assert against["reason_3"].isna().any() and against["reason_1"].notna().any()
    turned = against_too.replace(
        "lowers the probability of 'no'", "raises the probability of 'yes'", regex=True
    )
    pd.testing.assert_frame_equal(against, turned)
    for wrong in {"top": 0}, {"direction": "sideways"}, {"output": "maybe"}:
        with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
            model.reasons(X, **wrong)


def test_the_table_is_like_the_rows():
    model, X = fitted("linear"), mixed()[0][5:9]
    assert list(model.reasons(X).index) == [5, 6, 7, 8]
    assert model.reasons(pl.from_pandas(X)).rows() == list(model.reasons(X).itertuples(False, None))
    assert model.reasons(X[:0]).shape == (0, 3)
    assert fitted("constant").reasons(X).isna().all(axis=None)
