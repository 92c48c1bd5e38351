"""Hashed n-grams against plain sets, and their ridge regression against a direct solution."""

import itertools
import unicodedata

import numpy as np
import pytest
from support.texts import AWKWARD, plain_ngrams, reviews

from anyboost.data import ngrams
from anyboost.data.ngrams import Corpus, TextCells
from anyboost.data.table import Dataset, Table
from anyboost.features.text import model as text_model
from anyboost.features.text.model import UNKNOWN, fit_text_model
from anyboost.parallel.context import ParallelContext
from anyboost.parallel.random import derive, keys_of, uniforms


def sets_of(texts):
    starts, terms, _ = Corpus(list(texts)).ngrams
    return [terms[low:high].tolist() for low, high in itertools.pairwise(starts)]


def test_texts_share_buckets_as_they_share_ngrams(monkeypatch):
    monkeypatch.setattr(ngrams, "_CHARACTERS_AT_ONCE", 100)
    texts = [*AWKWARD, "dog god", "god dog", *reviews(10)[0]["review"]]
    pairs = list(zip(sets_of(texts), map(plain_ngrams, texts), strict=True))
    assert all(len(hashed) == len(plain) for hashed, plain in pairs)
    for (first, plain_first), (second, plain_second) in itertools.combinations(pairs, 2):
        collisions = len({*first} & {*second}) - len(plain_first & plain_second)
        assert collisions in (0, 1)
    hashed, plain = (set().union(*side) for side in zip(*pairs, strict=True))
    assert len(plain) - len(hashed) <= 2 < len(plain) / 100


def test_case_width_and_spacing_do_not_matter():
    text = "Crème brûlée, Straße 5: ΟΔΟΣ 한국 don't"
    same = [text.upper(), f"  {text}\r\n", "crème  brûlée strasse ５： οδος 한국 don’t"]
    first, *others = sets_of([text, unicodedata.normalize("NFD", text), *same])
    assert all(other == first for other in others)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_are_those_of_ridge_regression(monkeypatch, is_weighted):
    monkeypatch.setattr(text_model, "_PENALTIES", (0.5,))
    monkeypatch.setattr(text_model, "_ITERATIONS", 80)
    X, y = reviews(80)
    rng, parallel = np.random.default_rng(0), ParallelContext(1)
    places = rng.integers(80, size=150)  # some texts repeat, and some do not occur
    cells, y = TextCells(Corpus(list(X["review"])), places), (y - X["x"].to_numpy())[places]
    weight = rng.choice([0.5, 1.0, 1.5], 150) if is_weighted else None
    table = Table(np.zeros((150, 1)), np.ones(1, np.int64))
    data = Dataset(parallel, table, y, weight, None, keys_of(np.arange(150)))
    model, out_of_fold = fit_text_model(data, cells, y[None], 0)

    vectors = np.zeros((150, len(model.scales)))
    for vector, buckets in zip(vectors, sets_of(cells.to_list()), strict=True):
        terms = model.terms[buckets]
        vector[terms] = model.scales[terms] / np.linalg.norm(model.scales[terms].astype(float))
    vectors, weight = vectors[:, UNKNOWN:], np.ones(150) if weight is None else weight

    def ridge(rows):
        gram = vectors[rows] @ vectors[rows].T + np.diag(0.5 / weight[rows])
        return vectors @ vectors[rows].T @ np.linalg.solve(gram, y[rows])

    np.testing.assert_allclose(model.scores(cells, parallel)[0], ridge(weight > 0), atol=0.005)
    folds = (uniforms(data.keys, derive(0, "text folds")) * 7).astype(int)
    for fold in range(7):
        own = folds == fold
        np.testing.assert_allclose(out_of_fold[0, own], ridge(~own)[own], atol=1e-5)
