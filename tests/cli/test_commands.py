"""The commands from end to end, against the same work done in Python."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.io import file
from anyboost.jit import signatures

FLIGHTS = Path(__file__).parents[2] / "examples" / "flights.csv"
FEW = ("--n-estimators", 8, "--quiet")


@pytest.fixture
def frame(write):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.normal(size=300).round(3),
            "shop": random.choice(["007", "12", "north"], 300),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 90, 300), "D"),
        }
    )
    frame["y"] = (2 * frame["size"] + (frame.shop == "007") + random.normal(size=300)).round(2)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def trained(run, frame):
    run("train", "data.csv", "--target", "y", "--no-validation", *FEW)
    return anyboost.load("model.abm")


def validation(result):
    found = re.search(r"Validation (\S+) .*: (\S+) \(constant baseline: (\S+)\)", result.out)
    return found[1], float(found[2]), float(found[3])


def test_the_example_beats_its_baseline(run):
    result = run("train", FLIGHTS, "--target", "arr_delay", "--output", "flights.abm")
    assert "Task: regression" in result.out
    assert re.search(r"date +datetime\n +carrier +category +15 levels", result.out)
    _, own, baseline = validation(result)
    assert own < baseline / 2
    assert "training" in result.err and "warning" not in result.err


def test_the_command_and_the_library_agree(run, frame, trained):
    X = frame.drop(columns="y")
    expected = AnyBoostRegressor(n_estimators=8).fit(X, frame.y).predict(X).tolist()
    assert trained.predict(X).tolist() == expected
    assert run("predict", "model.abm", "data.csv").numbers() == expected

    retyped = frame.iloc[:, ::-1].rename(columns=lambda name: f" {name.title()} ").assign(more=1)
    retyped.to_csv("other.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    assert run("predict", "model.abm", "other.csv").numbers() == expected


def test_a_fixed_number_of_rounds_is_scored_on_unseen_rows(run, write):
    noise = np.random.default_rng(0).normal(size=(400, 4))
    pd.DataFrame(noise, columns=[*"abcy"]).to_csv("noise.csv", index=False)
    flags = (
        "--growth",
        "leafwise",
        "--n-estimators",
        30,
        "--learning-rate",
        1,
        "--min-samples-leaf",
        1,
    )
    result = run("train", "noise.csv", "-t", "y", *flags)
    _, own, baseline = validation(result)
    assert own > 1.15 * baseline and "than a constant" in result.err
    saved = anyboost.load("model.abm").predict(pd.DataFrame(noise[:, :3], columns=[*"abc"]))
    assert np.abs(saved - noise[:, 3]).max() < 0.5  # so the saved model saw every row


def test_valid_weights_and_offsets(run, frame):
    frame = frame.assign(w=np.arange(300) % 3, start=frame["size"])
    first, rest = frame[:200], frame[200:]
    first.to_csv("first.csv", index=False)
    rest.to_parquet("rest.parquet")
    roles = "--weight", "w", "--offset", "start", "--ignore", "day,shop"
    result = run("train", "first.csv", "-t", "y", "--valid", "rest.parquet", *roles, *FEW)
    model = AnyBoostRegressor(n_estimators=8)
    model.fit(first[["size"]], first.y, first.w, offset=first.start)
    expected = model.predict(rest[["size"]], offset=rest.start)
    assert run("predict", "model.abm", "rest.parquet").numbers() == expected.tolist()
    error = metrics.root_mean_squared_error(rest.y, expected, sample_weight=rest.w)
    assert validation(result)[1] == pytest.approx(error, rel=1e-4)
    scores = json.loads(run("evaluate", "model.abm", "rest.parquet", "--json").out)
    spread = np.sqrt(np.cov(rest.y, aweights=rest.w, bias=True))
    assert scores["metrics"]["rmse"] == pytest.approx({"model": error, "baseline": spread})


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1), (False, True), ("01", "02"), (0.5, 1.5)])
def test_classes_come_back_as_written(run, frame, labels):
    truth = (frame.y > 0).astype(int)
    frame.assign(y=np.array(labels)[truth]).to_csv("data.csv", index=False)
    assert "Task: classification" in run("train", "data.csv", "-t", "y", *FEW).out
    result = run("predict", "model.abm", "data.csv")
    names = [str(label) for label in labels]
    assert list(result.rows[0]) == ["prediction", *(f"probability_{name}" for name in names)]
    chances = np.array(result.numbers(f"probability_{names[1]}"))
    assert [row["prediction"] for row in result.rows] == [names[int(p > 0.5)] for p in chances]
    scores = json.loads(run("evaluate", "model.abm", "data.csv", "--json").out)["metrics"]
    assert scores["log_loss"]["model"] == pytest.approx(metrics.log_loss(truth, chances))
    assert scores["auc"]["model"] == pytest.approx(metrics.roc_auc_score(truth, chances))
    assert scores["accuracy"]["baseline"] == pytest.approx(truth.value_counts(normalize=True).max())


def test_flags_choose_the_task_and_reach_the_estimator(run, frame, refusal):
    frame.assign(y=frame.y.abs().round()).to_csv("data.csv", index=False)
    train = "train", "data.csv", "-t", "y", "--no-validation", *FEW
    assert "Task: classification" in run(*train, "--class-weight", "1=3").out
    assert anyboost.load("model.abm").class_weight == {1: 3}
    assert "Task: regression" in run(*train, "--task", "regression").out
    flags = "--loss poisson --monotone Size=1 --max-depth 3 --reg-lambda 0.5 --time-ordered"
    run(*train, *flags.split(), "--interaction", "size,day", "--set", "split_noise=0")
    assert anyboost.load("model.abm").get_params().items() >= {
        ("loss", "poisson"), ("max_depth", 3), ("reg_lambda", 0.5), ("time_ordered", True),
        ("split_noise", 0),
    }  # fmt: skip
    assert anyboost.load("model.abm").monotone_constraints == {"size": 1}
    assert "cannot go with" in refusal(*train, "--task", "classification", "--quantile", 0.5)
    assert "max_leaves must be" in refusal(*train, "--max-leaves", "many")
    assert "COLUMN=1" in refusal(*train, "--monotone", "size")
    for theirs, ours in [("--num-leaves", "--max-leaves"), ("--cat_features", "--categorical")]:
        assert refusal(*train, theirs, 3, status=2).endswith(f"use {ours}")
    assert "no equivalent" in refusal(*train, "--max-delta-step", 3, status=2)
    assert "--max-depth" in refusal(*train, "--max-dept", 3, status=2)


def test_quantiles(run, frame):
    run("train", "data.csv", "-t", "y", *FEW, *(f"--quantile={q}" for q in (0.9, 0.1, 0.5)))
    result = run("predict", "model.abm", "data.csv")
    assert result.numbers() == result.numbers("quantile_0.5")
    scores = json.loads(run("evaluate", "model.abm", "data.csv", "--json").out)["metrics"]
    expected = metrics.mean_pinball_loss(frame.y, result.numbers("quantile_0.9"), alpha=0.9)
    assert scores["pinball_0.9"]["model"] == pytest.approx(expected)


def test_a_warm_start_refuses_to_ignore_a_column_that_the_model_reads(run, refusal, write):
    write("id,a,b,y\n" + "".join(f"{i},{i % 7},{i % 5},{i / 3}\n" for i in range(40)), "few.csv")
    run("train", "few.csv", "-t", "y", "--ignore", "id", "--n-estimators", 2, "-o", "few.abm")
    more = "train", "few.csv", "--warm-start", "few.abm", "--n-estimators", 3, "--ignore"
    run(*more, "id")
    assert "--ignore names 'b', which few.abm reads" in refusal(*more, "id,B")


def test_categorical_columns_with_commas_between_reach_the_estimator(run, write):
    write("a,b,y\n" + "".join(f"{i % 7},{i % 5},{i / 3}\n" for i in range(40)), "few.csv")
    run("train", "few.csv", "-t", "y", "--categorical", "a,B", "--n-estimators", 2, "-o", "few.abm")
    assert anyboost.load("few.abm").categorical_features == ["a", "b"]


def test_a_model_is_not_saved_under_the_name_of_standard_output(refusal, trained):
    assert "--output must name a file" in refusal("train", "data.csv", "-t", "y", "-o", "-")


def test_a_warm_start_chooses_its_rounds_unless_it_is_given_a_total(run, frame, trained):
    again = run("train", "data.csv", "--warm-start", "model.abm", "-o", "same.abm")
    assert "No round was added" in again.out and "Validation" not in again.out
    frame.assign(y=frame["y"] + 50)[1:].to_csv("drifted.csv", index=False)
    run("train", "drifted.csv", "--warm-start", "model.abm", "-o", "more.abm")
    drift = anyboost.load("more.abm").predict(frame) - trained.predict(frame)
    assert drift.mean() == pytest.approx(50, rel=0.1)


def test_warm_start_continues_a_model(run, frame, trained):
    run("train", "data.csv", "--warm-start", "model.abm", "--n-estimators", 12, "-o", "more.abm")
    more = anyboost.load("more.abm")
    assert more.n_estimators_ == 12
    assert list(more.staged_predict(frame))[7] == pytest.approx(trained.predict(frame))


def test_models_fitted_in_python(run, frame, refusal):
    X = frame.drop(columns="y").assign(
        day=frame.day.dt.tz_localize("Europe/Paris"),
        wait=pd.to_timedelta(frame.y.round(), "h"),
        big=frame.y > 1,
        code=pd.Categorical(frame.y.round().astype(int)),
    )
    model = AnyBoostClassifier(n_estimators=8, colsample=0.3).fit(X, frame.y > 0)
    model.save("python.abm")
    X.assign(code=X.code.astype(float), truth=frame.y > 0).to_csv("later.csv", index=False)
    X.to_parquet("later.parquet")
    for name in ("later.csv", "later.parquet"):
        found = run("predict", "python.abm", name).numbers("probability_true")
        assert found == model.predict_proba(X)[:, 1].tolist()
    assert "--target" in refusal("evaluate", "python.abm", "later.csv")
    scores = json.loads(run("evaluate", "python.abm", "later.csv", "-t", "truth", "--json").out)
    assert scores["metrics"]["accuracy"]["model"] == model.score(X, frame.y > 0)

    array = frame[["size"]].to_numpy()
    model = AnyBoostRegressor(n_estimators=8).fit(array, frame.y)
    model.save("array.abm")
    assert "without column names" in refusal("predict", "array.abm", "data.csv")
    found = run("predict", "array.abm", "data.csv", "--keep", "shop,day,y").numbers()
    assert found == model.predict(array).tolist()


def test_svmlight_columns_line_up_between_files(run, write):
    matrix = np.random.default_rng(0).integers(0, 3, (200, 3))
    lines = [
        f"{row @ [1.5, 2, 3]} " + " ".join(f"{i + 1}:{v}" for i, v in enumerate(row) if v)
        for row in matrix
    ]
    run("train", write("\n".join(lines), "train.svm"), *FEW)
    result = run(
        "predict", "model.abm", write("0 2:1 # b\n0 2:2 9:1\n", "b.svm"), "--keep", "comment"
    )
    expected = anyboost.load("model.abm").predict(np.array([[0.0, 1, 0], [0, 2, 0]]))
    assert result.numbers() == expected.tolist()
    assert result.rows[0]["comment"] == "b" and "past the model's last" in result.err


def test_kept_text_stays_text(run, frame, trained):
    ids = ["007", "=1+1", "@a", "-2+3", "-4.5", 'a,"b"\nc', "ü"]
    frame[:7].assign(**{"=id": ids}).to_csv("later.csv", index=False)
    predict = "predict", "model.abm", "later.csv", "--keep", "=id"
    result = run(*predict)
    safe = ["007", "'=1+1", "'@a", "'-2+3", "-4.5", 'a,"b"\nc', "ü"]
    assert [row["'=id"] for row in result.rows] == safe
    run(*predict, "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["=id"].tolist() == ids
    run(*predict, "-o", "out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == result.out


def test_batches_change_nothing_and_a_late_fault_spares_the_old_output(
    run, refusal, write, trained, monkeypatch
):
    whole = run("predict", "model.abm", "data.csv", "--keep", "shop").out
    monkeypatch.setattr(file, "BATCH_CELLS", 1)
    run("predict", "model.abm", "data.csv", "--keep", "shop", "-o", "out.csv")
    assert Path("out.csv").read_text() == whole
    write(Path("data.csv").read_text() + "large,12,2024-01-01,1\n")
    before = set(os.listdir())
    assert "row 301: 'large'" in refusal("predict", "model.abm", "data.csv", "-o", "out.csv")
    assert Path("out.csv").read_text() == whole and set(os.listdir()) == before


def test_mistakes_get_one_line(refusal, write, trained):
    stored = Path("model.abm").read_bytes()
    for arguments, cause in [
        ("train data.csv", "--target"),
        ("train data.csv -t sizes", "did you mean 'size'"),
        ("train absent.csv -t y", "absent.csv: No such file"),
        ("train . -t y", "holds no Parquet files"),
        ("train data.csv -t y -o data.csv", "would overwrite"),
        ("train data.csv -t y -o no/model.abm", "does not exist"),
        ("train data.csv -t y --ignore colour", "no column 'colour'"),
        ("train data.csv -t y --task classification", "not classes"),
        ("train data.csv -t shop --task regression", "'north' is not a number"),
        (
            "train " + write("x,n\n1,2\n2,-1\n", "n.csv") + " -t n --loss poisson",
            "'n' has -1.0 in row 2",
        ),
        ("train data.csv -t day", "dates"),
        ("train data.csv -t y --weight size", "is negative"),
        (f"train {write('', 'empty.csv')} -t y", "empty"),
        (
            "train " + write("x,y\n1,2.5\n2,NaN\n", "nan.csv") + " -t y",
            "row 2: the target is missing",
        ),
        ("predict model.abm nan.csv", "no column 'size', 'shop', 'day'"),
        (f"predict {write(stored[:-9], 'cut.abm')} data.csv", "cut.abm"),
        ("predict data.csv model.abm", "data.csv"),
    ]:
        assert cause in refusal(*arguments.split())
    assert Path("model.abm").read_bytes() == stored


def test_warmup_compiles_what_is_missing_once(run, monkeypatch, tmp_path):
    lines = [line for line in signatures.read() if ".parallel.random." in line]
    monkeypatch.setattr(signatures, "read", lambda: lines)
    monkeypatch.setenv("ANYBOOST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")  # which no wheel has
    first, second = run("warmup"), run("warmup")
    assert f"Compiled {len(lines)} of {len(lines)}" in first.err
    assert "Ready" in second.out and not second.err


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from anyboost.cli import main; main(['--help']); main(['train', '--help']);"
        "print({'numpy', 'pyarrow', 'numba', 'sklearn'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "--n-estimators" in printed and printed.endswith("set()\n")
