"""The 95% intervals hold the truth about that often. Each of 100 segments is one simulation."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor, evaluate
from anyboost.evaluation import scores
from anyboost.metrics import ndcg_score

FEW = {"n_estimators": 8, "growth": "leafwise", "max_leaves": 4, "learning_rate": 0.4, "n_jobs": 1}


def policies(rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    years = random.uniform(0.1, 1, rows)
    return X, years, random.poisson(years * np.exp(0.6 * X.a + 0.4 * X.b - 0.8))


def assert_covered(table, truths):
    for name, truth in truths.items():
        covered = (table[f"{name}_low"] <= truth) & (truth <= table[f"{name}_high"])
        assert 0.88 <= covered.mean() < 1, name


def simulations(rows):
    return (np.arange(rows) * 100 // rows).astype(str)


@pytest.mark.parametrize("many_events", [4000, 0])  # by the jackknife, and by each group alone
def test_counts(many_events, monkeypatch):
    monkeypatch.setattr(scores, "_MANY_EVENTS", many_events)
    X, years, y = policies(2000, 0)
    model = AnyBoostRegressor(**FEW).fit(X, y, exposure=years)
    X, years, y = policies(30_000, 1)
    other, ours = 0.5 * years * np.exp(0.5 * X.a), model.predict(X, exposure=years)
    found = evaluate(model, X, y, exposure=years, by=simulations(len(y)), against=other)
    deviance, theirs = (metrics.mean_poisson_deviance(y, one) for one in (ours, other))
    truths = {"poisson_deviance": deviance, "difference": deviance - theirs}
    assert_covered(found.segments[1:], truths | {"actual_over_expected": y.sum() / ours.sum()})


def test_actual_over_expected_with_few_claims_or_none():
    X, years, y = policies(2000, 0)
    model = AnyBoostRegressor(**FEW).fit(X, y, exposure=years)
    X, years, y = policies(900, 1)
    found = evaluate(model, X, y, exposure=years, by=simulations(900)).segments
    assert (found.actual == 0).sum() > 3
    assert_covered(found[1:], {"actual_over_expected": found.actual_over_expected[0]})


def test_a_classifier_on_weighted_rows():
    X, _, y = policies(2000, 0)
    model = AnyBoostClassifier(**FEW, threshold=0.25).fit(X, y > 0)
    X, weight, y = policies(30_000, 1)
    y, chances = y > 0, model.predict_proba(X)[:, 1]
    found = evaluate(model, X, y, sample_weight=weight, by=simulations(len(y))).segments
    wrong = metrics.confusion_matrix(y, chances >= 0.25, sample_weight=weight, normalize="true")
    truths = {
        "log_loss": metrics.log_loss(y, chances, sample_weight=weight),
        "auc": metrics.roc_auc_score(y, chances, sample_weight=weight),
        "selection_rate": np.average(chances >= 0.25, weights=weight),
        "false_positive_rate": wrong[0, 1],
        "false_negative_rate": wrong[1, 0],
    }
    assert_covered(found[1:], truths)


def test_ranking_resamples_queries():
    X, _, y = policies(2000, 0)
    model = AnyBoostRanker(**FEW).fit(X, y, qid=np.arange(2000) // 10)
    X, _, y = policies(30_000, 1)
    qid = np.arange(len(y)) // 10
    found = evaluate(model, X, y, qid=qid, by=simulations(len(y)), against=X.b).segments
    ours, theirs = (ndcg_score(y, one, qid=qid) for one in (model.predict(X), X.b))
    assert_covered(found[1:], {"ndcg@10": ours, "difference": ours - theirs})
