"""`anyboost train --scheduler` gives the model of one machine and one file of all the rows."""

import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support.datasets import labels, numbers
from support.shards import contents

import anyboost
from anyboost.cli import main

X, Y = numbers(600, 3)
TABLE = pd.DataFrame(
    {
        "a": X[:, 0],
        "town": [f" t{int(value * 3)}" for value in X[:, 1]],
        "late": np.where(np.arange(600) < 300, np.nan, X[:, 2]),
        "code": ["7"] * 100 + ["x", "y"] * 250,  # in the first file it looks like a number
        "nothing": np.nan,
        "amount": Y,
        "grade": labels(np.arange(600) + 100 * Y, 4),  # the first file lacks some grades
        "query": np.arange(600) // 13,
    }
).assign(word=lambda table: np.array(["no", "yes"])[table["grade"] // 2])
QUICK = ["--growth", "leafwise", "--max-leaves", "4", "--n-estimators", "3", "--quiet"]


@pytest.fixture
def train(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    TABLE.to_parquet("whole.parquet", row_group_size=50)
    for name, rows in {2: slice(100), 9: slice(0), 10: slice(100, 600)}.items():
        TABLE[rows].to_parquet(f"data/part-{name}.parquet", row_group_size=50)

    def train(data, *arguments, here=False, status=0):
        where = [] if here else ["--scheduler", client.scheduler.address]
        found = main(["train", data, *QUICK, *where, *arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return train


@pytest.mark.parametrize(
    "arguments",
    [
        "-t amount --weight query --valid whole.parquet",
        "-t grade --ignore word",
        "-t word --ignore grade --no-validation",
        "-t grade --qid query --no-validation",
    ],
)
def test_the_same_model_and_summary(train, arguments):
    near = train("whole.parquet", *arguments.split(), here=True)
    expected = anyboost.load("model.abm")
    far = train("data/*.parquet", *arguments.split())
    found = anyboost.load("model.abm")
    # The AUC needs all the rows in one place, so a cluster's summary does without it.
    if "auc" in (expected.validation_scores_ or {}).get("further", {}):
        del expected.validation_scores_["further"]
    assert contents(found) == contents(expected) and found.model_.notes == expected.model_.notes
    lines = near.out.replace(", in 47 queries", "").splitlines()
    assert far.out.splitlines() == [line for line in lines if not line.startswith("AUC on")]
    assert "'nothing' has no values" in far.err and "'late'" not in far.err


def test_a_warm_start_on_a_folder(train):
    train("whole.parquet", "-t", "amount", "--no-validation", "-o", "first.abm", here=True)
    more = "--warm-start", "first.abm", "--n-estimators", "5"
    train("whole.parquet", *more, "-o", "near.abm", here=True)
    train("data", *more, "-o", "far.abm")
    assert contents(anyboost.load("far.abm")) == contents(anyboost.load("near.abm"))


def test_a_folder_gives_the_model_of_one_machine(train):
    later = TABLE[:50].assign(more=np.arange(50) % 3, query=0.5).drop(columns="a")
    for folder in "data/year=2024", "data/_temporary":
        Path(folder).mkdir()
        later.to_parquet(f"{folder}/000000_0")
    arguments = "-t", "amount", "--no-validation"
    train("data", *arguments, "-o", "near.abm", here=True)
    train("data", *arguments, "-o", "far.abm")
    near, far = anyboost.load("near.abm"), anyboost.load("far.abm")
    assert contents(near) == contents(far) and list(far.feature_names_in_[-2:]) == ["more", "year"]


def test_refusals(train):
    def refusal(data, *arguments):
        return train(data, "-t", "amount", *arguments, status=1).err.splitlines()[-1]

    assert "no file matches" in refusal("other/*.parquet")
    assert "would overwrite" in refusal("data/*.parquet", "-o", "data/part-9.parquet")
    assert "--checkpoint cannot go with --scheduler" in refusal("data", "--checkpoint", "file")
    TABLE.to_csv("table.csv")
    assert "cannot be read as Parquet" in refusal("table.csv")
    TABLE[:20].assign(a=pd.Timestamp(0)).to_parquet("data/part-11.parquet")
    assert re.search(r"'a' is timestamp.* in .*part-11.parquet, but double in", refusal("data"))
    TABLE[:20].assign(amount=[1.0, np.nan] * 10).to_parquet("data/part-11.parquet")
    assert "part-11.parquet, column 'amount', row 2: the target is missing" in refusal("data")


def test_a_folder_as_dask_partitions_it(train):
    table = TABLE[["a", "amount"]].assign(region=np.where(Y > 0, "far east", "west"))
    dd.from_pandas(table, npartitions=2).to_parquet("regions", partition_on=["region"])
    train("regions", "-t", "amount", "--no-validation")
    model = anyboost.load("model.abm")
    assert list(model.feature_names_in_) == ["a", "region"]
    east, west = model.predict({"a": [0.0, 0.0], "region": ["far east", "west"]})
    assert east > west


def test_a_validation_file_gets_the_warnings_of_one_machine(train):
    TABLE.drop(columns="query").assign(town="elsewhere").to_parquet("other.parquet")
    told = train("data", "-t", "amount", "--weight", "query", "--valid", "other.parquet").err
    assert "its rows weigh the same" in told and "'elsewhere'" in told
    assert "text in 'code' in some files only" in told


def test_labels_whose_order_would_be_lost_are_refused(train):
    TABLE.assign(word=pd.Categorical(TABLE["word"], ["yes", "no"], True)).to_parquet("own.parquet")
    printed = train("own.parquet", "-t", "word", "--loss", "ordinal", status=1)
    assert "drop --scheduler" in printed.err
