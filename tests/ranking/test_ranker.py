import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.model_selection import GridSearchCV, GroupKFold
from support.ranking import all_pairs, searches

import anyboost
from anyboost import AnyBoostRanker, metrics
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training.splitters import Splitter

X, y, qid = searches()
X_new, y_new, qid_new = searches(seed=1)
PAIRS = all_pairs(y, qid)
PLAIN = {"n_estimators": 25, "growth": "leafwise", "max_leaves": 6, "learning_rate": 0.2}


def ranker(**params):
    return AnyBoostRanker(**PLAIN | params)


def quality(model):
    return model.score(X_new, y_new, qid=qid_new)


def frame(X, qid):
    table = pd.DataFrame(X, columns=list("abcd"))
    table.insert(1, "search", [f"query {number}" for number in qid])
    return table


@pytest.mark.parametrize("params", [{}, {"loss": "qbrank", "learning_rate": 0.3}])
def test_the_defaults_learn_to_rank(params):
    assert metrics.ndcg_score(y_new, X_new[:, 0], qid=qid_new) < 0.9
    assert quality(AnyBoostRanker(**params).fit(X, y, qid=qid)) > 0.94


@pytest.mark.parametrize("loss", ["lambdamart", "qbrank"])
@pytest.mark.parametrize("step", ["newton", "line_search", "leaf_search", "fixed"])
def test_every_step_learns(loss, step):
    model = ranker(loss=loss, step=step, learning_rate=1.0 if step == "fixed" else 0.2)
    assert quality(model.fit(X, y, qid=qid)) > 0.92


def test_plain_trees_normalise_unless_told_not_to():
    own, named, paper = (
        ranker(normalize=value).fit(X, y, qid=qid).predict(X) for value in ("auto", True, False)
    )
    assert np.array_equal(own, named) and not np.allclose(own, paper)


def test_the_choices_can_be_passed_back_and_an_early_peak_is_passed_over():
    model = AnyBoostRanker(learning_rate=0.25).fit(X, y, qid=qid)
    curve = model.evals_result_["validation"]["ndcg@10"]
    assert model.best_iteration_ == 32 + np.argmax(curve[31:])
    again = AnyBoostRanker(learning_rate=0.25, **model.chosen_params_).fit(X, y, qid=qid)
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.parametrize("weigh", [False, True])
def test_pairs_alone_choose_qbrank(weigh):
    weight = np.arange(len(y)) % 7 if weigh else None
    model = AnyBoostRanker(learning_rate=0.3).fit(X, sample_weight=weight, pairs=PAIRS)
    assert model.chosen_params_["loss"] == "qbrank"
    assert quality(model) > 0.94
    assert model.score(X_new, pairs=all_pairs(y_new, qid_new)) > 0.88


def test_pairs_that_link_all_the_rows_still_leave_some_to_validate_on():
    pairs = np.random.default_rng(0).integers(0, len(y), (8000, 2))
    model = AnyBoostRanker(learning_rate=0.3).fit(X, pairs=pairs[y[pairs[:, 0]] > y[pairs[:, 1]]])
    assert model.validation_scores_["model"] < model.validation_scores_["baseline"] / 2


def test_pairs_help_a_few_labels():
    few = np.where(np.arange(len(y)) % 20 == 0, y, np.nan)
    alone = ranker(loss="qbrank", pair_weight=0, min_samples_leaf=5).fit(X, few, qid=qid)
    assert quality(ranker().fit(X, few, qid=qid, pairs=PAIRS)) > quality(alone) + 0.01


def test_derived_pairs_equal_the_same_pairs_given():
    margins = y[PAIRS[:, 0]] - y[PAIRS[:, 1]]
    derived = ranker(loss="qbrank").fit(X, y, qid=qid)
    given = ranker().fit(X, y, qid=qid, pairs=PAIRS, margins=margins)
    np.testing.assert_allclose(given.predict(X), derived.predict(X), atol=1e-6)


def test_qbrank_without_pairs_is_least_squares_boosting():
    options = PLAIN | {"step": "line_search", "reg_lambda": 0, "min_samples_leaf": 20}
    expected = anyboost.AnyBoostRegressor(**options).fit(X, y).predict(X)
    found = AnyBoostRanker(loss="qbrank", pair_weight=0, **options).fit(X, y, qid=qid).predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_ids_of_any_type_give_one_model():
    expected = ranker().fit(X, y, qid=qid).predict(X)
    dates = np.datetime64("2020-01-01") + qid
    mixed = [str(n) if row % 2 else n for row, n in enumerate(qid.tolist())]
    for ids in -qid / 2, dates, mixed, pd.Categorical(qid.astype(str)), pl.Series(qid + 2**60):
        np.testing.assert_array_equal(ranker().fit(X, y, qid=ids).predict(X), expected)


def test_shuffled_rows_give_the_same_quality():
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = ranker().fit(X[order], y[order], qid=qid[order])
    assert quality(shuffled) == pytest.approx(quality(ranker().fit(X, y, qid=qid)), abs=0.005)


@pytest.mark.parametrize("kind", ["pandas", "polars", "array", "sparse"])
def test_a_column_of_queries_is_no_feature(kind, tmp_path):
    table, name, bare = frame(X, qid), "search", frame(X, qid).drop(columns="search")
    if kind == "polars":
        table = pl.from_pandas(table)
    elif kind != "pandas":
        table, name, bare = np.insert(X, 1, qid, axis=1), 1, X
        table = sparse.csr_array(table) if kind == "sparse" else table
    ranker().fit(table, y, qid=name, X_val=table, y_val=y).save(tmp_path / "ranker.abm")
    model, expected = anyboost.load(tmp_path / "ranker.abm"), ranker().fit(X, y, qid=qid)
    assert (model.n_features_in_, model.qid_column_) == (4, name)
    for given in table, bare:
        np.testing.assert_allclose(model.predict(given), expected.predict(X))
    assert model.score(table, y) == pytest.approx(expected.score(X, y, qid=qid))
    assert model.score(table, y) == pytest.approx(model.evals_result_["validation"]["ndcg@10"][-1])
    assert pickle.loads(pickle.dumps(model)).score(table, y) == model.score(table, y)


@pytest.mark.parametrize("loss", ["lambdamart", "qbrank"])
def test_odd_queries(loss):
    X, y, _ = searches(1, 10_040)
    qid = np.concatenate([np.zeros(10_000), np.arange(1, 21), np.full(20, 21)])
    y[-20:] = 2
    model = ranker(loss=loss, n_estimators=3).fit(X, y, qid=qid)
    assert model.score(X, y, qid=qid) > 0.95
    assert quality(model) > 0.8


def test_one_query_and_nothing_to_compare():
    assert quality(AnyBoostRanker().fit(X, y, qid=np.zeros(len(y)))) > 0.9
    assert np.ptp(AnyBoostRanker().fit(X, 0 * y, qid=qid).predict(X)) == 0


def test_weights_by_row_by_query_and_by_dict_agree():
    weights = np.arange(60) % 3
    expected = ranker().fit(X, y, weights[qid], qid=qid).predict(X)
    for given in weights, dict(enumerate(weights)):
        np.testing.assert_array_equal(ranker().fit(X, y, given, qid=qid).predict(X), expected)
    kept = weights[qid] > 0
    dropped = ranker().fit(X[kept], y[kept], weights[qid][kept], qid=qid[kept])
    np.testing.assert_array_equal(dropped.predict(X), expected)
    assert not np.allclose(ranker().fit(X[kept], y[kept], qid=qid[kept]).predict(X), expected)


@pytest.mark.parametrize("extra", [{"qid": qid}, {"pairs": PAIRS}])
def test_holding_out_keeps_queries_whole(extra):
    task = ranker(loss="qbrank").make_config().task
    task, data = task.learn(Inputs(X, y, extra=extra), ParallelContext(1))
    held = Splitter(task, seed=0).hold_out(data, 0.3).held
    assert 0.2 < held.mean() < 0.4
    assert (held[PAIRS[:, 0]] == held[PAIRS[:, 1]]).all()


def test_sampling_keeps_queries_whole():
    model = ranker(n_estimators=5, subsample=0.5).fit(X, y, qid=qid)
    sampled = [term.forest.leaf_rows.sum() for term in model.model_.ensemble.terms]
    assert all(0 < rows < len(y) and rows % 12 == 0 for rows in sampled)


def test_validation_metrics_match_the_functions():
    names = ["ndcg@3", "map", "mrr@2", "pair_accuracy", metrics.ndcg_score]
    ways = [
        {"X_val": X_new, "y_val": y_new, "qid_val": qid_new},
        {"eval_set": [(X_new, y_new)], "eval_qid": [qid_new]},
        {"eval_set": [{"X": X_new, "y": y_new, "qid": qid_new}]},
    ]
    for way in ways:
        model = ranker(n_estimators=4, eval_metric=names).fit(X, y, qid=qid, **way)
        scores = model.predict(X_new)
        expected = [
            metrics.ndcg_score(y_new, scores, qid=qid_new, k=3),
            metrics.map_score(y_new, scores, qid=qid_new),
            metrics.mrr_score(y_new, scores, qid=qid_new, k=2),
            metrics.pair_accuracy_score(y_new, scores, qid=qid_new),
            quality(model),
        ]
        found = [curve[-1] for curve in model.evals_result_["validation"].values()]
        assert found == pytest.approx(expected)


def test_grid_search_with_a_column_and_with_routing():
    grid, folds = {"n_estimators": [1, 20]}, GroupKFold(3)
    by_column = GridSearchCV(ranker(), grid, cv=folds, error_score="raise")
    by_column.fit(frame(X, qid), y, groups=qid, qid="search")
    with sklearn.config_context(enable_metadata_routing=True):
        routed = GridSearchCV(ranker(), grid, cv=folds).fit(X, y, groups=qid, qid=qid)
    assert by_column.best_params_ == {"n_estimators": 20}
    assert routed.best_score_ == pytest.approx(by_column.best_score_)


def test_an_offset_and_a_warm_start_adapt_a_model_alike():
    first = ranker(warm_start=True).fit(X, y, qid=qid)
    start, other = first.predict(X_new), np.digitize(X_new[:, 0] - X_new[:, 3], [0, 1, 2])
    before = first.score(X_new, other, qid=qid_new)
    added = ranker().fit(X_new, other, qid=qid_new, offset=start)
    first.set_params(n_estimators=50).fit(X_new, other, qid=qid_new)
    after = first.score(X_new, other, qid=qid_new)
    assert after > before + 0.1
    assert added.score(X_new, other, qid=qid_new, offset=start) == pytest.approx(after, abs=0.01)


@pytest.mark.parametrize(
    ("params", "given", "message"),
    [
        ({}, {"qid": None}, "needs qid .* or pairs"),
        ({}, {"y": None}, "y is None and there are no pairs"),
        ({}, {"qid": "search"}, "qid names the column 'search'"),
        ({}, {"qid": [12] * 60}, "qid has 60 entries but there are 720 rows"),
        ({}, {"qid": np.where(qid == 1, np.nan, qid)}, "qid has NaN .* row 12"),
        ({}, {"y": y - 1}, "y has -1.0 in row .*gain='linear'"),
        ({}, {"y": np.where(qid == 1, np.nan, y)}, "row 12 .*loss='qbrank'"),
        ({}, {"pairs": [[0, 1], [2, 720]]}, "720 in row 1: that is out of range"),
        ({}, {"pairs": [[-1, 1]]}, "out of range"),
        ({}, {"pairs": [[0, 1], [3, 3]]}, "row 1: it pairs a row with itself"),
        ({}, {"pairs": [[0, 100]]}, "different queries"),
        ({}, {"pairs": [0, 1]}, "two columns"),
        ({}, {"pairs": [[0, 1]], "margins": [1, 2]}, "one number for each row of pairs"),
        ({}, {"sample_weight": 1 + np.arange(720)}, "weighs whole queries"),
        ({}, {"sample_weight": np.ones(60), "qid": qid[::-1]}, "order is unclear"),
        ({}, {"groups": np.arange(720)}, "keep each query in one group"),
        ({}, {"X_val": X, "y_val": y}, "validation data.*qid_val"),
        ({"loss": "lambdamart"}, {"pairs": [[0, 1]]}, "use loss='qbrank'"),
        ({"loss": "lambdarank"}, {}, "we call it 'lambdamart'"),
        ({"pair_weight": 0}, {"y": None, "pairs": [[0, 1]]}, "nothing to learn from"),
        ({"eval_metric": "rmse"}, {}, "not a metric for ranking"),
    ],
)
def test_bad_input_is_named(params, given, message):
    with pytest.raises(ValueError, match=message):
        ranker(**params).fit(**{"X": X, "y": y, "qid": qid} | given)


def test_a_checkpoint_is_not_taken_up_with_other_pairs(tmp_path):
    model = ranker(checkpoint=tmp_path / "fit.abm", callbacks=[lambda progress: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        model.fit(X, pairs=PAIRS)
    with pytest.raises(ValueError, match="not from a fit with this data"):
        model.fit(X, pairs=PAIRS[:, ::-1])


def test_negative_grades_under_linear_gain():
    assert quality(ranker(gain="linear").fit(X, y - 2, qid=qid)) > 0.93
