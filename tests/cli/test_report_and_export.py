import base64
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from support.datasets import labels
from support.frames import fitted, mixed, target_of
from support.texts import reviews

import anyboost

pytest.importorskip("matplotlib")

ATTACK = """<script>alert(1)</script>"'&amp; $\\x$ 漢\x07"""
SHOWN = ATTACK.replace("\x07", r"\x07")


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.lines, self.texts, self.links = [], [], {}, []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.lines.append([])
        if tag in ("td", "th"):
            self.lines[-1].append("")

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.tags[-1], []).append(text)
            if self.tags[-1] in ("td", "th", "b"):
                self.lines[-1][-1] += text

    def line(self, heading):
        return next(line[1:] for line in self.lines if line[0] == heading)

    def numbers(self, heading):
        return [float(cell.split()[0]) for cell in self.line(heading)[:2]]

    @property
    def pictures(self):
        prefix = "data:image/svg+xml;base64,"
        assert all(link.startswith(prefix) for link in self.links)
        return [
            ElementTree.fromstring(base64.b64decode(link[len(prefix) :])) for link in self.links
        ]


def report(run, model, table, *flags):
    model.save("model.abm")
    table.to_parquet("data.parquet")
    run("report", "model.abm", "data.parquet", *flags)
    return Page()


def test_regression(run):
    model, (X, y) = fitted("pairs"), mixed()
    X.loc[:2, "shop"] = "new"
    page = report(run, model, X.assign(y=y), "--target", "y")
    assert page.texts["h2"] == [
        "Warnings", "Scores", "Learning curve", "Lift", "Actual and expected",
        "These rows against those of training", "What matters", "How it matters", "Residuals",
        "How each column was read",
    ]  # fmt: skip
    assert "unlike those of training in 'shop':" in " ".join(page.texts["p"])  # 12 of its 40 shops
    wanted = [np.sqrt(np.mean((model.predict(X) - y) ** 2)), y.std()]
    np.testing.assert_allclose(page.numbers("rmse"), wanted, rtol=1e-4)
    about_shop = [line[1:] for line in page.lines if line[0] == "shop"][-1]
    assert about_shop[::3] == ["category, 40 levels", "3"]
    assert page.line("size")[2] == str(X["size"].isna().sum())
    assert len(page.pictures) == 11


def test_classes_whose_names_are_markup(run):
    X, signal = mixed()
    X = pd.DataFrame({ATTACK: X["shop"] + ATTACK})
    y = np.array([f"{ATTACK}{number}" for number in range(3)])[labels(signal, 3)]
    model = anyboost.AnyBoostClassifier(n_estimators=3).fit(X, y, X_val=X, y_val=y)
    page = report(
        run, model, X.assign(**{"</title><i>": y}), "--target", "</title><i>", "--by", ATTACK
    )
    assert not {"script", "i"} & set(page.tags)
    assert page.texts["h1"] == page.texts["title"] == ["Predicting </title><i>"]
    assert SHOWN in page.line(SHOWN)[1] and SHOWN in page.lines[-1][2]
    counts = [page.line(f"#{number + 1} {SHOWN}{number}")[:3] for number in range(3)]
    np.testing.assert_array_equal(np.array(counts, int), confusion_matrix(y, model.predict(X)))
    assert not any("script" in node.tag for picture in page.pictures for node in picture.iter())
    assert any("<script>" in text for picture in page.pictures for text in picture.itertext())


def test_ranking(run):
    X, y, qid = mixed()[0][["size"]], target_of("ranker"), np.arange(400) // 10
    model = anyboost.AnyBoostRanker(n_estimators=3).fit(X, y, qid=qid)
    page = report(run, model, X.assign(y=y, q=qid), "--target", "y", "--qid", "q")
    assert page.numbers("ndcg@10")[0] == pytest.approx(model.score(X, y, qid=qid), rel=1e-4)
    assert "Order within queries" in page.texts["h2"]


def test_a_classifier_by_segment_and_against_another(run):
    X, y = mixed()[0], target_of("binary")
    fitted("doom").save("other.abm")
    flags = "-t", "y", "--by", "sale", "--against", "other.abm"
    page = report(run, fitted("binary"), X.assign(y=y), *flags)
    assert {"Thresholds", "Against the other", "Decisions by segment"} <= {*page.texts["h2"]}
    selected = np.mean(fitted("binary").predict(X[X.sale]) == "yes")
    assert [line for line in page.lines if line[:2] == ["sale", "True"]][-1][2].startswith(
        f"{100 * selected:.3g}% ("
    )
    drawn = {text.strip() for picture in page.pictures for text in picture.itertext()}
    assert {"true positive rate", "precision", "decile of the prediction", "the other"} <= drawn


def test_one_row_and_a_constant_model(run):
    page = report(run, fitted("constant"), mixed()[0][:1].assign(y=1.0), "--target", "y")
    assert any("no better than a constant" in text for text in page.texts["p"])


def test_a_missing_extra_is_named(refusal, monkeypatch):
    for name in [name for name in sys.modules if re.match(r"anyboost\.export\.", name)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    fitted("leafwise").save("model.abm")
    assert '".[onnx]"' in refusal("export", "model.abm")


def test_export(run, refusal):
    onnx = pytest.importorskip("onnx")
    fitted("pairs").save("model.abm")
    assert "seconds since 1970" in run("export", "model.abm", "--output", "out.onnx").out
    assert onnx.load("out.onnx") == fitted("pairs").to_onnx()
    assert "would overwrite" in refusal("export", "model.abm", "--output", "model.abm")


def test_columns_whose_names_are_numbers(run):
    rows = np.random.default_rng(0).normal(size=(100, 3))
    table = pd.DataFrame(rows, columns=["1", "2", "3"]).assign(y=rows[:, 1] + rows[:, 2])
    table.to_parquet("data.parquet")
    run("train", "data.parquet", "--target", "y", "--n-estimators", 5, "--no-validation")
    run("report", "model.abm", "data.parquet", "--target", "y", "--output", "report.html")
    assert "Partial dependence on 2" in Path("report.html").read_text("utf-8")


def test_free_text_is_learned_from_a_file_and_its_words_are_reported(run):
    X, y = reviews(400)
    X.assign(mass=[f"{row % 40} kg" for row in range(400)], y=y).to_csv("rows.csv", index=False)
    _, said, warned = run("train", "rows.csv", "-t", "y", "--n-estimators", 30)
    assert "Learned from the words of 'review'" in said
    assert "in kg" in said
    assert "row id" not in warned
    predicted = run("predict", "model.abm", "rows.csv")
    assert np.corrcoef(predicted.numbers(), y)[0, 1] > 0.95
    assert "rare in training" not in predicted.err
    run("report", "model.abm", "rows.csv")
    (_, _, raised, lowered), described = (line for line in Page().lines if line[0] == "review")
    assert set(raised.split(", ")[:3]) == {"lovely", "perfect", "great"}
    assert set(lowered.split(", ")[:3]) == {"awful", "broken", "poor"}
    assert described[1] == "free text"
    for flags, learns in (["--categorical"], False), (["--growth", "leafwise", "--text"], True):
        said = run("train", "rows.csv", "-t", "y", "--n-estimators", 2, *flags, "review").out
        assert ("Learned from the words" in said) == learns
