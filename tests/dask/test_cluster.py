"""The estimators on a cluster of real processes."""

import pickle
import shutil
import subprocess

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Security
from scipy import sparse
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from support.cluster import local_cluster
from support.datasets import labels, numbers
from support.shards import contents
from support.textbook import PLAIN
from support.texts import reviews

import anyboost
from anyboost.dask import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor

X, Y = numbers(1200, 4)
WEIGHT = np.arange(1200) % 5 / 2
SMALL = PLAIN | {"n_estimators": 3, "subsample": 0.8}
FRAME = pd.DataFrame(
    {"a": X[:, 0], "b": X[:, 1], "town": [f"t{int(v * 3)}" for v in X[:, 3]], "y": Y}
).assign(label=np.array(["low", "mid", "top"])[labels(Y, 3)], query=np.arange(1200) // 17)


def lazy(array, rows=200):
    return da.from_array(array, (rows, *[3] * (array.ndim - 1)))


def local(model, *given, **more):
    return getattr(anyboost, type(model).__name__)(**model.get_params()).fit(*given, **more)


def test_arguments_may_be_partitioned_in_any_way(client):
    model = AnyBoostRegressor(**SMALL | {"loss": "absolute_error"})
    rows = lazy(X, (0, 500, 1, 0, 299, 400))
    model.fit(rows, lazy(Y, 170), WEIGHT, offset=dd.from_pandas(FRAME["a"], npartitions=2))
    expected = local(model, X, Y, WEIGHT, offset=X[:, 0])
    assert contents(model) == contents(expected)
    assert model._traffic["round_trips"] > 0
    predictions = model.predict(rows, offset=lazy(X[:, 0], 333))
    assert predictions.chunks == ((500, 1, 299, 400),)
    assert np.array_equal(predictions.compute(), expected.predict(X, offset=X[:, 0]))


def test_an_exposure_may_be_a_column_or_lie_apart(client):
    table = FRAME[["a", "town"]].assign(years=WEIGHT + 0.5, claims=np.round(np.abs(Y)))
    frame, model = dd.from_pandas(table, npartitions=3), AnyBoostRegressor(**SMALL)
    expected = local(model, table, "claims", exposure="years")
    wanted = expected.predict(table, exposure="years")
    for rows, exposure in (frame, "years"), (frame.drop(columns="years"), frame["years"]):
        assert contents(model.fit(rows, "claims", exposure=exposure)) == contents(expected)
        np.testing.assert_array_equal(model.predict(rows, exposure=exposure).compute(), wanted)


def test_free_text_and_units_give_the_local_model(client):
    rows, y = reviews(600)
    rows["mass"] = [f"{row * 7:,} kg" for row in range(600)]
    frame, model = dd.from_pandas(rows, npartitions=5), AnyBoostRegressor(n_estimators=5)
    expected = local(model.fit(frame, y), rows, y)
    assert model.chosen_params_["text_features"] == ["review"]
    assert contents(model) == contents(expected)
    assert np.array_equal(model.predict(frame).compute(), expected.predict(rows))


def test_a_frame_with_text_validation_and_early_stopping(client, tmp_path):
    frame = dd.from_pandas(FRAME, npartitions=6)
    training, held = frame[frame["query"] < 50], frame[frame["query"] >= 50]  # some are empty
    names, ours = ["a", "b", "town"], FRAME["query"] < 50
    params = SMALL | {"n_estimators": 50, "early_stopping_rounds": 1, "learning_rate": 0.9}
    model = AnyBoostClassifier(**params)
    model.fit(training[names], training["label"], X_val=held[names], y_val=held["label"])
    near, labelled = FRAME[names], FRAME["label"]
    expected = local(model, near[ours], labelled[ours], X_val=near[~ours], y_val=labelled[~ours])
    assert contents(model) == contents(expected) and model.n_estimators_ < 50

    for method in "predict", "predict_proba", "decision_function":
        wanted = getattr(expected, method)(near[~ours])
        assert np.array_equal(getattr(model, method)(held).compute(), wanted)
        assert np.array_equal(getattr(model, method)(near[~ours]), wanted)
    assert frame.assign(p=model.predict(frame)).compute()["p"].tolist() == [*expected.predict(near)]
    assert model.score(frame, frame["label"]) == pytest.approx(expected.score(near, labelled))

    model.save(tmp_path / "model.abm")
    for ordinary in model.to_local(), anyboost.load(tmp_path / "model.abm"):
        assert type(ordinary) is anyboost.AnyBoostClassifier
        assert np.array_equal(ordinary.predict_proba(near), expected.predict_proba(near))
    assert b"dask" not in pickle.dumps(model.to_local())
    assert type(clone(model)) is AnyBoostClassifier


def test_categories_whose_levels_differ_between_partitions(client):
    whole = FRAME[["a"]].assign(kind=np.arange(1200) // 100)
    frame = dd.from_pandas(whole, npartitions=12).astype({"kind": "category"})
    model = AnyBoostRegressor(**SMALL).fit(frame, Y)
    assert contents(model) == contents(local(model, whole.astype({"kind": "category"}), Y))
    assert model.score(frame, Y, WEIGHT) == pytest.approx(model.score(whole, Y, WEIGHT))


def test_an_ordered_categorical_keeps_its_order(client):
    whole = pd.DataFrame({"band": pd.cut(FRAME["a"], 12)})
    frame = dd.from_pandas(whole, npartitions=6)
    model = AnyBoostRegressor(monotone_constraints={"band": 1}, **SMALL).fit(frame, Y)
    expected = local(model, whole, Y)
    assert contents(model) == contents(expected)
    assert np.array_equal(model.predict(frame).compute(), expected.predict(whole))


def test_calibration_and_intervals(client):
    model = AnyBoostRegressor(**SMALL).fit(lazy(X[:600]), Y[:600])
    expected = model.to_local().calibrate(X[600:], Y[600:]).predict_interval(X, 0.8)
    model.calibrate(lazy(X[600:]), lazy(Y[600:]))
    assert np.array_equal(model.predict_interval(lazy(X), 0.8).compute(), expected)


def test_a_partition_in_which_a_text_column_is_empty_and_so_has_floats(client):
    first, second = FRAME[["a"]][:600].assign(town=np.nan), FRAME[["a", "town"]][600:]
    whole = pd.concat([first, second])
    expected = contents(local(AnyBoostRegressor(**SMALL), whole, Y))
    workers = sorted(client.nthreads())
    for where in (0, 1), (0, 0):
        parts = zip((first, second), where, strict=True)
        futures = [client.scatter(part, workers[place], hash=False) for part, place in parts]
        frame = dd.from_delayed(futures, meta=second, verify_meta=False)
        assert contents(AnyBoostRegressor(**SMALL).fit(frame, Y)) == expected


def test_a_sparse_array(client):
    thin = np.where(np.abs(X) < 0.8, 0, X)
    blocks = da.from_array(thin, (200, -1)).map_blocks(sparse.csr_matrix)
    model = AnyBoostRegressor(**SMALL).fit(blocks, Y)
    assert contents(model) == contents(local(model, sparse.csr_matrix(thin), Y))
    assert np.array_equal(model.predict(blocks).compute(), model.predict(thin))


def test_queries_that_span_partitions(client):
    near = FRAME[["a", "town", "query"]]
    frame, grades = dd.from_pandas(near, npartitions=7), labels(Y, 4)
    model = AnyBoostRanker(**SMALL).fit(frame, lazy(grades), qid="query")
    expected = local(model, near, grades, qid="query")
    assert contents(model) == contents(expected)
    assert model.score(frame, grades) == expected.score(near, grades)
    model.fit(lazy(X), grades, qid=lazy(np.arange(1200) % 40))
    assert contents(model) == contents(local(model, X, grades, qid=np.arange(1200) % 40))


def test_workers_with_one_class_or_only_validation_rows(client):
    order, workers = Y.argsort(), sorted(client.nthreads())
    rows, y = X[order], labels(Y)[order]

    def placed(array, *where):
        parts = zip(np.split(array, len(where)), where, strict=True)
        futures = [(client.scatter(part, workers[w], hash=False), part) for part, w in parts]
        return da.concatenate([da.from_delayed(f, part.shape, part.dtype) for f, part in futures])

    model = AnyBoostClassifier(**SMALL)
    model.fit(placed(rows, 0, 1), placed(y, 0, 1), eval_set=[(placed(rows, 2), placed(y, 2))])
    assert contents(model) == contents(local(model, rows, y, eval_set=[(rows, y)]))


def test_rows_of_a_shuffled_frame_keep_their_targets(client):
    frame = dd.from_pandas(FRAME.assign(sign=FRAME["a"] > 0), npartitions=6).shuffle("town")
    model = AnyBoostClassifier(**SMALL).fit(frame[["a", "b"]], frame["sign"])
    assert (model.predict(FRAME) == (FRAME["a"] > 0)).mean() > 0.99


def test_callbacks_the_bar_and_warnings_reach_the_client(client, capsys):
    seen = []

    def stop_at_two(progress):
        seen.append((progress.round, progress.scores["validation"]["rmse"]))
        return progress.round == 2

    near = FRAME[["a"]].assign(id=[f"row-{number}" for number in range(1200)])
    model = AnyBoostRegressor(**SMALL, callbacks=[stop_at_two], verbose=1, eval_metric="rmse")
    with pytest.warns(UserWarning, match="like an id"):
        model.fit(dd.from_pandas(near, npartitions=4), Y, X_val=near[:100], y_val=Y[:100])
    assert seen == list(enumerate(model.evals_result_["validation"]["rmse"], 1)) and len(seen) == 2
    assert "2/2" in capsys.readouterr().err
    assert model.callbacks == [stop_at_two]


def test_prediction_is_lazy(client):
    model = AnyBoostRegressor(**SMALL).fit(lazy(X), Y)
    broken = da.from_delayed(dask.delayed(int)("no rows"), (10, 4), float)
    predictions = model.predict(broken)
    with pytest.raises(ValueError, match="no rows"):
        predictions.compute()
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.predict(broken[:, :3])
    with pytest.raises(TypeError, match="all the rows to the client"):
        model.apply(lazy(X))


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"learner": DecisionTreeRegressor()}, {}, "one machine|cluster"),
        ({"eval_metric": lambda y, p: 0.0}, {}, "one machine"),
        ({"checkpoint": "file"}, {}, "checkpoint cannot work on a cluster"),
        ({"max_leaves": 0}, {}, "max_leaves"),
        ({}, {"X": X}, "use anyboost.AnyBoostRegressor"),
        ({}, {"y": lazy(Y[1:])}, "y has 1,199 rows but X has 1,200"),
        ({}, {"X": lazy(X)[:0], "y": Y[:0]}, "no rows"),
        ({}, {"eval_set": [(lazy(X), Y[1:])]}, "in the validation data, y has 1,199 rows"),
    ],
)
def test_refusals(client, params, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AnyBoostRegressor(**SMALL | params).fit(**{"X": lazy(X), "y": lazy(Y)} | arguments)


def test_pairs_are_refused(client):
    with pytest.raises(ValueError, match="pairs cannot work on a cluster"):
        AnyBoostRanker().fit(lazy(X), pairs=[[0, 1]])


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_large_histograms_over_tls(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
    paths = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *paths], check=True, capture_output=True)
    files = {
        f"tls_{role}_{kind}": path
        for role in ("client", "scheduler", "worker")
        for kind, path in (("key", key), ("cert", certificate))
    }
    # With this, Dask refuses to open or accept any connection that is not encrypted.
    security = Security(require_encryption=True, tls_ca_file=certificate, **files)
    wide, y = numbers(600, 1500)
    with local_cluster(2, security=security, protocol="tls://", processes=False):
        model = AnyBoostRegressor(**SMALL | {"n_estimators": 1, "max_leaves": 3})
        model.fit(da.from_array(wide, (100, -1)), y)
    assert contents(model) == contents(local(model, wide, y))
    assert model._traffic["bytes_sent"] > 10_000_000


def test_plain_python_validation_rows_and_masks(client):
    frame = dd.from_pandas(FRAME, npartitions=4)
    names, held = ["a", "town"], FRAME[:50]
    expected = local(AnyBoostRegressor(**SMALL), FRAME[names], Y, X_val=held[names], y_val=Y[:50])
    for rows in held[names].to_dict("records"), held[names].to_dict("list"):
        model = AnyBoostRegressor(**SMALL).fit(frame[names], Y, X_val=rows, y_val=Y[:50].tolist())
        assert model.evals_result_ == expected.evals_result_
    with pytest.raises(ValueError, match="row 700"):
        model.fit(frame[names], np.ma.masked_where(np.arange(1200) == 700, Y))


def test_arguments_in_memory_keep_their_names_and_their_order(client):
    targets = pd.DataFrame({"u": Y, "v": 100 - Y})
    model, swapped = AnyBoostRegressor(**SMALL).fit(lazy(X), targets), targets[["v", "u"]]
    expected = local(model, X, targets)
    assert model.score(lazy(X), swapped) == pytest.approx(expected.score(X, targets))
    found = model.predict(lazy(X), offset=swapped).compute()
    np.testing.assert_array_equal(found, expected.predict(X, offset=targets))
    grades = pd.Categorical(FRAME["label"], ["top", "low", "mid"], ordered=True)
    model = AnyBoostClassifier(loss="ordinal", **SMALL).fit(lazy(X), grades)
    assert model.model_.ranked_classes.tolist() == ["top", "low", "mid"]
