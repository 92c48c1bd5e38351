"""What a fit reports for its validation rows, against scikit-learn on the staged predictions."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from support.datasets import labels, numbers, target_for
from support.textbook import classifier, regressor

from anyboost.metrics import Metric

X, SIGNAL = numbers(500)
weighted_or_not = pytest.mark.parametrize("weight", [None, np.linspace(0, 3, 200)], ids=["", "w"])


def check(model, y, weight, expected, staged):
    model.set_params(eval_metric=list(expected), n_estimators=3)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:], weight)])
    for name, score in expected.items():
        curve = [score(y[300:], stage, sample_weight=weight) for stage in staged(X[300:])]
        np.testing.assert_allclose(model.evals_result_["validation"][name], curve, err_msg=name)


@weighted_or_not
@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
@pytest.mark.parametrize("targets", [1, 2])
def test_regression_metrics(loss, targets, weight):
    y, model = target_for(loss, SIGNAL), regressor(loss=loss)
    expected = {
        "rmse": lambda *given, **options: metrics.mean_squared_error(*given, **options) ** 0.5,
        "mse": metrics.mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "mape": metrics.mean_absolute_percentage_error,
        "r2": metrics.r2_score,
    }
    y = y if targets == 1 else np.column_stack([y, 3 * y**2])
    check(model, y, weight, expected, model.staged_predict)


@weighted_or_not
@pytest.mark.parametrize(("loss", "classes"), [("log_loss", 2), ("exponential", 2), ("auto", 4)])
def test_classification_metrics(loss, classes, weight):
    def accuracy(y, chances, sample_weight):
        return metrics.accuracy_score(y, chances.argmax(axis=1), sample_weight=sample_weight)

    def ranking(score, y, chances, sample_weight):
        first = int(classes == 2)
        return score(np.eye(classes)[y, first:], chances[:, first:], sample_weight=sample_weight)

    expected = {
        "log_loss": metrics.log_loss,
        "accuracy": accuracy,
        "error": lambda *given, **options: 1 - accuracy(*given, **options),
        "brier": metrics.brier_score_loss,
        "auc": partial(ranking, metrics.roc_auc_score),
        "average_precision": partial(ranking, metrics.average_precision_score),
    }
    model = classifier(loss=loss)
    check(model, labels(SIGNAL, classes), weight, expected, model.staged_predict_proba)


@pytest.mark.parametrize(
    ("custom", "name"),
    [
        (metrics.r2_score, "r2"),
        (metrics.mean_absolute_error, "mae"),
        (Metric(lambda y, p: -np.abs(y - p).mean(), higher_is_better=True), "mae"),
    ],
)
def test_a_custom_metric_stops_where_the_built_in_one_does(custom, name):
    found = [
        regressor(eval_metric=metric, n_estimators=200, early_stopping_rounds=4)
        .fit(X, SIGNAL)
        .n_estimators_
        for metric in (custom, name)
    ]
    assert 3 < found[0] == found[1] < 200


def test_a_peers_name_for_a_metric_gets_ours():
    with pytest.raises(ValueError, match="we call it 'log_loss'"):
        classifier(eval_metric="logloss").fit(X, labels(SIGNAL))
