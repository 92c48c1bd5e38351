"""Fits that together need every signature. `support/signature_check.py` compares them to the list.

A kernel's signature follows from a few choices, so each test takes the whole product of those that
meet in the same kernels.
"""

import itertools
import warnings

import numpy as np
import pytest
from scipy import sparse
from support import workout
from support.datasets import LOSSES, labels, numbers, target_for
from support.textbook import booster, classifier, raw, regressor

import anyboost
from anyboost.jit import signatures
from anyboost.jit.signatures import Signature

pytestmark = pytest.mark.usefixtures("only_listed_signatures")

ROWS = 400  # a hold-out leaves enough of them to fill more than 256 bins
X, SIGNAL = numbers(ROWS, 4)
X[::9, 1], X[:, 2], X[:, 3] = np.nan, np.arange(ROWS) % 20, np.arange(ROWS) % 17
WEIGHTS = None, np.linspace(0.5, 2, ROWS)
TWO = {"n_estimators": 2}


def with_long_indices(matrix):
    table = sparse.csr_array(matrix)
    table.indices, table.indptr = table.indices.astype(np.int64), table.indptr.astype(np.int64)
    return table


def each(**choices):
    products = itertools.product(*choices.values())
    return [dict(zip(choices, chosen, strict=True)) for chosen in products]


def use(model, X, y, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # two rounds make poor models
        model.fit(X, y, **arguments)
    scores = raw(model, X[:40])
    np.testing.assert_allclose(raw(model, X[:3]), scores[:3], rtol=1e-9, atol=1e-12)
    assert np.isfinite(workout.explained(model, X)).all()
    if hasattr(model, "predict_proba"):
        model.predict_proba(X[:3])
    if getattr(model, "learner", "tree") == "tree":
        model.apply(X[:3])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array])
def test_blends_and_networks(form, dtype):
    table = form(X[:150].astype(dtype))
    for y in labels(SIGNAL[:150]), labels(SIGNAL[:150], 3):
        use(anyboost.AnyBoostClassifier(), table, y)
        for learner in "network", "spline":
            use(classifier(**TWO, learner=learner), table, y, X_val=table, y_val=y)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, with_long_indices])
def test_forms_of_table(form, dtype):
    table = form(X.astype(dtype))
    for params in each(max_bins=[255, 300], early_stopping_rounds=[None, 1]):
        use(regressor(**TWO, **params), table, SIGNAL)
    for learner in "linear", "spline", "columns":
        use(regressor(**TWO, learner=learner), table, SIGNAL)
    if not sparse.issparse(table):
        derived = {"categorical_features": [2, 3], "target_statistics": True, "column_pairs": 1}
        model = regressor(**TWO, **derived)
        use(model, table, SIGNAL)
        model.predict_row(dict(zip(model.model_.feature_names, X[1], strict=True)))
    # More rows than the binning sample, and more bins than the processor's cache holds.
    tall, y = numbers(101_000, 5)
    for max_bins in [255] if sparse.issparse(table) else [255, 300]:
        use(regressor(**TWO, max_bins=max_bins, n_jobs=2), form(tall.astype(dtype)), y)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("max_bins", [255, 300])
def test_sparse_tables_of_very_many_bins(dtype, max_bins):
    wide, y = numbers(500, 270)
    model = regressor(**TWO, max_bins=max_bins, early_stopping_rounds=1)
    use(model, sparse.csr_array(wide.astype(dtype)), y)


@pytest.mark.parametrize("max_bins", [255, 300])
def test_bundled_columns(max_bins):
    table, y = numbers(3000, 3)
    table[:, 1:] = table[:, 1:] > 0
    use(regressor(**TWO, max_bins=max_bins), table, y)


def test_constraints_and_categories():
    for params in each(
        categorical_features=[None, [2]],
        monotone_constraints=[None, {0: 1}],
        interaction_constraints=[None, [[0, 1]]],
        growth=["leafwise", "symmetric"],
    ):
        use(regressor(**TWO, **params), X, SIGNAL)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("weight", WEIGHTS, ids=["plain", "weighted"])
def test_losses_steps_and_learners(loss, weight):
    targets = [target_for(loss, SIGNAL)]
    if loss == "log_loss":
        targets.append(labels(SIGNAL, 3))
    if loss == "squared_error":
        targets.append(np.column_stack([SIGNAL, -SIGNAL]))
    trees = each(step=["auto", "leaf_search", "line_search", "fixed"], subsample=[1.0, 0.7])
    others = each(learner=["linear", "spline", "columns"], subsample=[1.0, 0.7])
    vectors = each(vector_leaves=[True], subsample=[1.0, 0.7], early_stopping_rounds=[None, 1])
    for y, params in itertools.product(targets, trees + others + vectors):
        use(booster(loss, **TWO, **params), X, y, sample_weight=weight)


@pytest.mark.parametrize("weight", WEIGHTS, ids=["plain", "weighted"])
def test_many_classes_and_quantiles(weight):
    use(classifier(**TWO, vector_leaves=True), X, labels(SIGNAL, 12), sample_weight=weight)
    use(regressor(**TWO, quantile=[0.1, 0.9]), X, SIGNAL, sample_weight=weight)
    many, y = numbers(70_000, 2)  # quantiles of so many rows are found another way
    for subsample in 1.0, 0.7:
        model = regressor(**TWO, loss="absolute_error", subsample=subsample)
        use(model, many, y, sample_weight=None if weight is None else np.resize(weight, len(y)))


@pytest.mark.parametrize("weight", WEIGHTS, ids=["plain", "weighted"])
@pytest.mark.parametrize("classes", [2, 3])
def test_classic_methods(classes, weight):
    either = [False, True]
    models = [
        (
            anyboost.AdaBoostClassifier,
            each(variant=["discrete", "real", "gentle"], resample=either),
        ),
        (anyboost.ArcX4Classifier, each(resample=either)),
        (anyboost.DoomIIClassifier, each(steepness=[4.0], resample=either) * (classes == 2)),
        (
            anyboost.LogitBoostClassifier,
            each(variant=["classic", "robust", "abc", "aoso"], subsample=[1.0, 0.7]),
        ),
    ]
    for estimator, choices in models:
        for params, more in itertools.product(choices, each(categorical_features=[None, [2]])):
            model = estimator(**TWO, **params, **more, early_stopping_rounds=1)
            use(model, X, labels(SIGNAL, classes), sample_weight=weight)


@pytest.mark.parametrize("weight", [None, np.arange(ROWS) // 10 + 1.0], ids=["plain", "weighted"])
def test_rankers(weight):
    metrics = ["ndcg", "map", "mrr", "pair_accuracy"]
    shared = {**TWO, "growth": "leafwise", "early_stopping_rounds": 1, "eval_metric": metrics}
    for params in each(loss=["lambdamart", "qbrank"], subsample=[1.0, 0.7]):
        model = anyboost.AnyBoostRanker(**shared, **params)
        use(model, X, labels(SIGNAL, 3), sample_weight=weight, qid=np.arange(ROWS) // 10)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("weight", WEIGHTS, ids=["plain", "weighted"])
def test_the_defaults(classes, weight):
    estimator = anyboost.AnyBoostClassifier if classes else anyboost.AnyBoostRegressor
    model = estimator(learning_rate=0.7, categorical_features=[2, 3])
    use(model, X, labels(SIGNAL, classes) if classes else SIGNAL, sample_weight=weight)


def test_the_fits_that_reach_every_kernel():
    assert workout.run()


def test_every_line_fits_the_source_and_is_spelt_back_the_same(request):
    lines = signatures.read()
    parsed = signatures.parse(lines)
    if request.config.getoption("update_signatures"):
        lines = list(parsed)
    assert [signatures.spell(signature) for signature in parsed.values()] == lines


def test_a_records_name_means_one_thing():
    signatures.parse(signatures.read())  # imports every module that has kernels
    found = {}
    for name, record in signatures.records():
        assert found.setdefault(name, record) == record, f"rename one {name}"
    assert "SPLIT" in found


@pytest.mark.parametrize(
    "line",
    [
        "anyboost.gone.kernel(int)",
        "anyboost.parallel.context.gone(int)",
        "anyboost.parallel.sums.find_peaks(int)",
        "anyboost.parallel.sums.find_peaks(GONE[::1], int)",
        "anyboost.parallel.sums.find_peaks(Task(int), int)",
    ],
)
def test_a_line_that_no_longer_fits_is_left_out(line):
    good = "anyboost.parallel.sums.find_peaks(float32[:, :], float64[:, ::1])"
    types = (np.dtype("f4"), 2, False), (np.dtype("f8"), 2, True)
    function = anyboost.parallel.sums.find_peaks.function
    assert signatures.parse([line, good]) == {good: Signature(function, types)}
