from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import anyboost


@pytest.fixture
def table(rng, write):
    rows = pd.DataFrame(rng.normal(size=(600, 2)), columns=["age", "debt"])
    rows["amount"] = 2 * rows.age + rows.debt + rng.normal(size=600)
    rows["bad"] = rows.amount > 1
    rows[:400].to_csv("train.csv", index=False)
    rows[400:].to_csv("new.csv", index=False)
    return rows


def test_the_summary_has_auc_or_r2_and_the_top_columns(run, table):
    new, options = table[400:], ("--valid", "new.csv", "--n-estimators", 20)
    out = run("train", "train.csv", "-t", "bad", "--ignore", "amount", *options).out
    auc = roc_auc_score(new.bad, anyboost.load("model.abm").predict_proba(new)[:, 1])
    assert f"AUC on the same rows: {auc:.4f}" in out and "Warning" not in out
    assert out.partition("share of the gain:")[2].split()[::2] == ["age", "debt"]
    out = run("train", "train.csv", "-t", "amount", "--ignore", "bad", *options).out
    r2 = r2_score(new.amount, anyboost.load("model.abm").predict(new))
    assert f"R² on the same rows: {r2:.4f}" in out


def test_a_leak_is_in_the_summary_and_at_the_top_of_the_report(run, table):
    pytest.importorskip("matplotlib")
    out = run("train", "train.csv", "-t", "bad", "--n-estimators", 10).out
    assert out.splitlines()[-1].startswith("Warning: possible leak: column 'amount'")
    table.assign(amount=table.amount * 100).to_csv("new.csv", index=False)
    run("report", "model.abm", "new.csv")
    top, _, rest = Path("report.html").read_text("utf-8").partition("<h2>Scores")
    assert "Possible leak: column &#x27;amount" in top and "unlike those of training" in top
    assert "% in training" in rest


def test_predict_warns_of_unlike_rows(run, table):
    run("train", "train.csv", "-t", "amount", "--ignore", "bad", "--n-estimators", 10)
    assert not run("predict", "model.abm", "new.csv").err
    table.assign(age=table.age + 40).to_csv("new.csv", index=False)
    (line,) = run("predict", "model.abm", "new.csv").err.splitlines()
    assert line.startswith("warning: column 'age'") and "100% of values are above" in line
    replace(anyboost.Model.load("model.abm"), profile=None).save("model.abm")
    assert "no profile" in run("predict", "model.abm", "new.csv").err


def test_drift_names_a_hashed_level_by_its_text(run, table):
    pytest.importorskip("matplotlib")
    senders = np.where(table.bad, "ann@example.org", "bob@example.org")
    table.assign(sender=senders)[["sender", "amount"]].to_csv("train.csv", index=False)
    run("train", "train.csv", "-t", "amount", "--n-estimators", 10)
    table.assign(sender="ann@example.org").to_csv("new.csv", index=False)
    assert "100% of values are 'ann@example.org'" in run("predict", "model.abm", "new.csv").err
    run("report", "model.abm", "new.csv")
    assert "100% of values are &#x27;ann@example.org" in Path("report.html").read_text("utf-8")


def test_cross_validation_and_a_threshold(run, refusal, table):
    train = "train", "train.csv", "-t", "bad", "--ignore", "amount", "--n-estimators", 10
    out = run(*train, "--cv", 3, "--cv-output", "folds.csv", "--threshold", 0.2).out
    folds = pd.read_csv("folds.csv").assign(bad=table.bad).groupby("fold")
    each = [roc_auc_score(own.bad, own.probability_True) for _, own in folds]
    assert ["auc", f"{np.mean(each):.5g}"] in [line.split()[:2] for line in out.splitlines()]
    assert "3 folds" in out and "Threshold: 0.2" in out
    result = run("predict", "model.abm", "new.csv")
    labels = [row["prediction"] == "True" for row in result.rows]
    assert labels == [chance >= 0.2 for chance in result.numbers("probability_True")]
    assert "from 2 up" in refusal(*train, "--cv", 1)
    assert "--warm-start" in refusal(*train, "--cv", 2, "--warm-start", "model.abm")


def test_a_quick_fit_gets_a_score_on_held_out_rows(run, table):
    out = run("train", "train.csv", "-t", "amount", "--ignore", "bad", "--effort", "quick").out
    assert "Validation" in out and "too few rows" not in out


def test_out_of_fold_probabilities_of_many_labels_keep_their_names(run, table):
    table.assign(old=table.age > 0).drop(columns="amount").to_csv("train.csv", index=False)
    flags = "--labels", "bad,old", "--n-estimators", 3, "--cv", 2, "--cv-output", "folds.csv"
    run("train", "train.csv", *flags)
    assert list(pd.read_csv("folds.csv")) == ["fold", "probability_bad", "probability_old"]
