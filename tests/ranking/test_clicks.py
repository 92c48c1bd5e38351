"""Position bias, on simulated clicks whose bias and relevance are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import anyboost
from anyboost import AnyBoostRanker
from anyboost.losses.ranking import PositionBased
from anyboost.metrics import ndcg_score

BIAS = 1 / np.arange(1, 9)


def log(queries, seed=0):
    """Rows, clicks and relevance. The old ranking half followed merit, and favoured `fame`."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(queries * 8, 3)), columns=["match", "price", "fame"])
    rows["search"] = np.arange(len(rows)) // 8
    old = 0.5 * rows.match + rows.fame + 0.6 * random.normal(size=len(rows))
    rows.insert(0, "place", old.groupby(rows.search).rank(ascending=False).astype(int))
    relevance = expit(1.5 * rows.match - rows.price.abs())
    return rows, random.random(len(rows)) < relevance * BIAS[rows.place - 1], relevance


ROWS, CLICKS, _ = log(150)
NAMED = {"qid": "search", "position": "place"}


def ranker(**params):
    return AnyBoostRanker(**{"n_estimators": 10, "n_jobs": 1} | params)


def test_the_bias_is_found_and_the_old_ranking_is_not_copied():
    (rows, clicks, _), (new, _, relevance) = log(3000), log(300, seed=1)
    model = ranker(n_estimators=60).fit(rows, clicks, **NAMED)
    naive = ranker(n_estimators=60).fit(rows.drop(columns="place"), clicks, qid="search")
    assert naive.position_bias_ is None and list(model.position_bias_) == [*range(1, 9)]
    np.testing.assert_allclose([*model.position_bias_.values()], BIAS, rtol=0.2)
    rates = clicks.groupby(rows.place).mean()
    assert rates[8] / rates[1] < 0.6 * BIAS[-1]  # so the click rates would not have passed
    own, other = (ndcg_score(relevance, m.predict(new), qid=new.search) for m in (model, naive))
    assert 1 - own < (1 - other) / 2


def test_the_gradient_is_that_of_the_likelihood():
    rows, clicks = ROWS[:80], CLICKS[:80]
    y, scores = np.column_stack([clicks, rows.place, rows.search]), 0.3 * rows.match.to_numpy()
    loss, weight = PositionBased(), 1.0 + rows.search.to_numpy() % 2
    moved = [[loss.value(y, scores + one, weight) for one in s * np.eye(80)] for s in (1e-5, -1e-5)]
    gradient = loss.derivatives(y, scores, weight)[0]
    np.testing.assert_allclose(gradient, np.subtract(*moved) / 2e-5, atol=1e-3)


@pytest.mark.filterwarnings("error:.*offset")
def test_positions_of_any_form_give_one_model_that_needs_none(tmp_path):
    ranker().fit(ROWS, CLICKS, **NAMED).save(tmp_path / "model.abm")
    model, bare = anyboost.load(tmp_path / "model.abm"), ROWS[["match", "price", "fame"]]
    for place in ROWS.place / 1, ROWS.place.astype(str).tolist():
        other = ranker(n_jobs=2).fit(bare.to_numpy(), CLICKS, qid=ROWS.search, position=place)
        np.testing.assert_array_equal(other.predict(bare.to_numpy()), model.predict(ROWS))
        assert other.position_bias_ == model.position_bias_
    np.testing.assert_allclose(model.shap_values(bare).sum(axis=1), model.predict(bare), atol=1e-9)


def test_queries_of_no_weight_are_not_read():
    kept = ROWS.search % 3 > 0
    weighted = ranker().fit(ROWS.assign(place=ROWS.place.where(kept)), CLICKS, kept, **NAMED)
    assert weighted.position_bias_ == ranker().fit(ROWS[kept], CLICKS[kept], **NAMED).position_bias_


def test_validation_rows_are_scored_with_their_bias_if_they_have_positions():
    new, clicks, relevance = log(50, seed=1)
    sets = [(new, clicks), (new.drop(columns="place"), relevance)]
    model = ranker().fit(ROWS, CLICKS, **NAMED, eval_set=sets)
    shown = np.log(new.place.map(model.position_bias_))
    expected = model.score(new, clicks, offset=shown), model.score(new, relevance)
    assert [own["ndcg@10"][-1] for own in model.evals_result_.values()] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("params", "given", "message"),
    [
        ({}, {"position": "rank"}, "position names the column 'rank'"),
        ({}, {"position": [1, 2]}, "position has 2 rows"),
        ({}, {"position": ROWS.place.where(ROWS.index != 5)}, "position has NaN .* row 5"),
        ({}, {"y": 0 * CLICKS}, "no click"),
        ({"gain": "linear"}, {"y": CLICKS - 1.0}, "y counts clicks"),
        ({"loss": "qbrank"}, {}, "position needs loss='lambdamart'"),
        ({}, {"offset": ROWS.fame, "X_val": ROWS, "y_val": CLICKS}, "validation rows need theirs"),
        (
            {},
            {"position": None, "eval_set": {"X": ROWS, "y": CLICKS, "position": ROWS.place}},
            "give fit position= too",
        ),
    ],
)
def test_bad_input_is_named(params, given, message):
    with pytest.raises(ValueError, match=message):
        ranker(**params).fit(**{"X": ROWS, "y": CLICKS} | NAMED | given)


def test_a_cluster_refuses_positions_before_it_is_needed():
    import dask.dataframe

    rows = dask.dataframe.from_pandas(ROWS.assign(click=CLICKS), 2)
    with pytest.raises(ValueError, match="position cannot work on a cluster"):
        anyboost.dask.AnyBoostRanker().fit(rows[[*ROWS]], rows.click, **NAMED)
