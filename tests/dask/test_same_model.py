"""However the rows are sharded, every shard ends with the model of one machine, bit for bit."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.datasets import GROWTHS, LOSSES, labels, numbers, target_for
from support.shards import contents, fit_on_shards, on_shards
from support.textbook import PLAIN, booster, classifier, regressor

from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.dask.estimators import check_same_model
from anyboost.data import limits
from anyboost.data.schema.inference import infer_schema
from anyboost.data.sources.source import read

ROWS = 2500
X, SIGNAL = numbers(ROWS, 5)
X[::7, 1], X[:, 2] = np.nan, np.floor(np.abs(X[:, 0] + X[:, 2]) * 9)
WEIGHT = np.random.default_rng(1).lognormal(size=ROWS) * (np.arange(ROWS) % 11 > 0)
RANDOM = {"subsample": 0.7, "colsample": 0.8, "split_noise": 0.2, "n_estimators": 3}
GRADES, QID = labels(SIGNAL, 4), np.arange(ROWS) // 23


def uneven(rows):
    """Three shards: one with two far-apart stretches, and one with a single row."""
    owners = (np.arange(rows) * 5 // rows == 2).astype(int)
    owners[rows // 7] = 2
    return owners


def halves(rows):
    return np.arange(rows) * 2 // rows


def check(model, owners=uneven, **arguments):
    expected = contents(copy.deepcopy(model).fit(**arguments))
    for shard in fit_on_shards(model, owners, **arguments):
        assert contents(shard) == expected


def frame(rows=ROWS):
    rng = np.random.default_rng(2)
    shop, kind = rng.zipf(1.3, rows) % 400, rng.integers(7, size=rows)
    table = pd.DataFrame(
        {
            "x": X[:rows, 0],
            "shop": [f"shop {number}" for number in shop],
            "kind": pd.Categorical(kind),
            "late": pd.Series([None] * (rows // 2) + ["a", "b"] * (rows // 4), dtype=object),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1e15, size=rows)),
            "serial": 2**60 + rng.integers(1000, size=rows),
        }
    )
    return table, SIGNAL[:rows] + np.sin(shop) + (shop % 2) * (kind % 2) * 2


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_losses(loss, weight):
    model = booster(loss, early_stopping_rounds=2, **RANDOM)
    check(model, X=X, y=target_for(loss, SIGNAL), sample_weight=weight)


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("classes", [2, 3])
def test_growths(growth, classes):
    model = classifier(growth=growth, max_leaves=32, categorical_features=[2], **RANDOM)
    check(model, X=X, y=labels(SIGNAL, classes))


@pytest.mark.parametrize(
    "params",
    [
        {"step": "line_search"},
        {"step": "line_search", "loss": "absolute_error"},
        {"step": "leaf_search", "loss": "huber"},
        {"loss": "quantile", "quantile": [0.1, 0.9]},
        {"monotone_constraints": {0: 1}, "interaction_constraints": [[0, 1], [2, 3]]},
        {"min_split_gain": 5.0, "reg_alpha": 1.0, "reg_lambda": 3.0},
        {"max_bins": 7},
        {"max_bins": 1000},
        {"early_stopping_rounds": 1, "time_ordered": True},
    ],
    ids=str,
)
def test_settings(params):
    check(regressor(**RANDOM | params), X=X, y=SIGNAL, offset=X[:, 3], sample_weight=WEIGHT)


@pytest.mark.parametrize("time_ordered", [False, True])
def test_groups(time_ordered):
    model = regressor(early_stopping_rounds=2, time_ordered=time_ordered, **RANDOM)
    check(model, X=X, y=SIGNAL, groups=np.arange(ROWS) % 97)


@pytest.mark.parametrize("learner", ["linear", "spline", "columns"])
def test_other_learners(learner):
    table, y = frame()
    table = table[["x", "kind", "late"]].assign(gaps=X[:, 1])
    table = X[:, [0, 3, 4]] if learner == "columns" else table
    check(regressor(learner=learner, n_estimators=3, subsample=0.7), X=table, y=y)


def test_monotone_splines():
    table, y = frame()
    model = regressor(learner="spline", n_estimators=5, monotone_constraints={"x": -1, "gaps": 1})
    check(model, X=table[["x", "kind"]].assign(gaps=X[:, 1]), y=y)


def _cubic_loss(y, scores):
    return (scores - y) * np.abs(scores - y), 1 + np.abs(scores - y)


def test_a_loss_of_the_users_own():
    check(regressor(loss=_cubic_loss, **RANDOM), X=X, y=SIGNAL, sample_weight=WEIGHT)


def test_several_targets():
    check(regressor(**RANDOM), X=X, y=np.c_[SIGNAL, X[:, 0]])


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 0.0, "b": 2.0}])
def test_shards_that_lack_classes(class_weight):
    order = SIGNAL.argsort()
    y = np.array(["a", "b", "b", "ccc"])[labels(SIGNAL, 4)[order]]
    check(classifier(class_weight=class_weight, early_stopping_rounds=2, **RANDOM), X=X[order], y=y)


def test_a_shard_whose_weights_are_all_zero():
    check(regressor(**RANDOM), halves, X=X, y=SIGNAL, sample_weight=halves(ROWS) * 2.0)


@pytest.mark.parametrize("owners", [uneven, halves])
def test_text_and_dates(owners):
    table, y = frame()
    check(regressor(**RANDOM), owners, X=table, y=y, sample_weight=WEIGHT)


def test_a_shard_where_a_text_column_is_empty():
    cells = np.array([[np.nan, 1.0]] * 50 + [["a", 2.0], ["b", 3.0]] * 25, dtype=object)
    check(regressor(), halves, X=cells, y=np.arange(100.0) % 2)


@pytest.mark.filterwarnings("ignore:column")
@pytest.mark.parametrize("most_levels", [300, limits.LEVELS])
def test_columns_with_a_level_for_nearly_every_row(monkeypatch, most_levels):
    monkeypatch.setattr(limits, "LEVELS", most_levels)
    moments = [str(pd.Timestamp(second, unit="s")) for second in range(ROWS)]
    table = pd.DataFrame(
        {
            "id": [f"row {number}" for number in range(ROWS)],
            "twice": [f"level {number % 1800}" for number in range(ROWS)],
            "moment": moments,
            "nearly": [*moments[1:], "never"],
            "late": [None] * 1500 + [f"level {number % 900}" for number in range(1000)],
        }
    )
    check(regressor(n_estimators=2), X=table, y=SIGNAL)


@pytest.mark.filterwarnings("ignore:column")
def test_no_shard_learns_every_id():
    def work(parallel):
        heard, gather = [], parallel.allgather
        parallel.allgather = lambda item: heard.append(gather(item)) or heard[-1]
        ids = pd.DataFrame({"id": [f"{parallel.rank} {number}" for number in range(5000)]})
        infer_schema(read(ids), None, parallel)
        return sum(len(surveys[0].counts) for surveys in heard[0])

    assert max(on_shards(3, work)) < 1000


def test_sparse():
    matrix = sparse.csr_array(np.where(np.abs(X) < 0.7, 0, X))
    check(regressor(max_bins=30, **RANDOM), X=matrix, y=SIGNAL)


def test_more_rows_than_are_sampled_for_bins():
    tall, y = numbers(210_000, 3)
    check(regressor(n_estimators=1), X=tall.astype(np.float32), y=y)


@pytest.mark.parametrize(
    ("loss", "metrics"),
    [("squared_error", ["rmse", "mae", "mse"]), ("log_loss", ["log_loss", "error"])],
)
def test_validation_sets(loss, metrics):
    y, model = target_for(loss, SIGNAL), booster(loss, eval_metric=metrics, **RANDOM)
    watched = [
        {"X": X[:2], "y": y[:2]},
        {"X": X[:900], "y": y[:900], "sample_weight": WEIGHT[:900]},
    ]
    check(model, X=X[900:], y=y[900:], eval_set=watched)


def test_a_warm_start():
    model = regressor(warm_start=True, **RANDOM).fit(X[:500], SIGNAL[:500])
    check(model.set_params(n_estimators=5), X=X, y=SIGNAL)


@pytest.mark.parametrize("loss", ["lambdamart", "qbrank"])
@pytest.mark.parametrize("qid", [QID, np.arange(ROWS) % 101], ids=["in runs", "scattered"])
def test_ranking(loss, qid):
    metrics = ["ndcg@5", "map", "mrr", "pair_accuracy"] + ["loss"] * (loss == "qbrank")
    params = PLAIN | RANDOM | {"early_stopping_rounds": 2, "eval_metric": metrics}
    check(AnyBoostRanker(loss=loss, **params), X=X, y=GRADES, qid=qid, sample_weight=qid % 3 * 1.0)


def test_ranking_by_a_column_of_text():
    table = frame()[0].assign(query=[f"q{number}" for number in QID])
    watched = [{"X": table[:200], "y": GRADES[:200], "qid": "query"}]
    check(AnyBoostRanker(**PLAIN | RANDOM), X=table, y=GRADES, qid="query", eval_set=watched)


@pytest.mark.parametrize("task", ["regression", "quantiles", "binary", "multiclass", "ranking"])
def test_the_defaults(task):
    table, y = frame(600)
    params = {"learning_rate": 0.7, "early_stopping_rounds": 2}  # so that it stops soon
    model, arguments = {
        "regression": (AnyBoostRegressor(**params), {"y": y}),
        "quantiles": (AnyBoostRegressor(loss="quantile", quantile=[0.1, 0.9], **params), {"y": y}),
        "binary": (AnyBoostClassifier(**params), {"y": labels(y)}),
        "multiclass": (AnyBoostClassifier(**params), {"y": labels(y, 4)}),
        "ranking": (AnyBoostRanker(**params), {"y": labels(y, 4), "qid": QID[:600]}),
    }[task]
    check(model, lambda rows: np.arange(rows) // 400, X=table, **arguments)


def test_shards_whose_models_differ_in_one_bit_raise_an_error():
    model = regressor(n_estimators=2).fit(X, SIGNAL).model_
    other = copy.deepcopy(model)
    other.ensemble.base[:] = np.nextafter(other.ensemble.base, np.inf)
    on_shards(3, lambda parallel: check_same_model(parallel, model))
    with pytest.raises(RuntimeError, match="ended with different models"):
        on_shards(
            3, lambda parallel: check_same_model(parallel, [model, other][parallel.rank // 2])
        )
