import itertools

import numpy as np
import pytest
from scipy.special import expit
from support.ranking import all_pairs, dataset, ndcg, orders, searches

from anyboost.losses.ranking import LambdaMART, QBRank
from anyboost.parallel.context import ParallelContext


def derivatives(loss, data, scores):
    found = np.zeros((2, 1, len(scores)))
    loss.prepare(data)
    loss.derivatives(data, scores[None].astype(float), *found)
    return found[:, 0]


def by_swapping(grades, scores, top, gain, normalize):
    found, allowed, total = np.zeros((2, len(grades))), orders(scores), 0
    for order in allowed:
        for a, b in itertools.permutations(range(len(order)), 2):
            i, j = order[a], order[b]
            if grades[i] > grades[j]:
                swapped = order.copy()
                swapped[[a, b]] = j, i
                change = abs(ndcg(grades[swapped], top, gain) - ndcg(grades[order], top, gain))
                change /= 0.01 + abs(scores[j] - scores[i]) if normalize else 1
                q = expit(scores[j] - scores[i])
                total += 2 * change * q / len(allowed)
                found[0, [i, j]] += -change * q, change * q
                found[1, [i, j]] += change * q * (1 - q)
    return found / len(allowed) * (np.log1p(total) / total if normalize and total else 1)


@pytest.mark.parametrize(
    ("gain", "normalize"), [("exponential", False), ("linear", False), ("exponential", True)]
)
@pytest.mark.parametrize("top", [None, 1, 3])
@pytest.mark.parametrize("scores", ["distinct", "tied", "far apart"])
def test_lambdas_equal_brute_force_swaps(scores, top, gain, normalize):
    random = np.random.default_rng(1)
    qid = random.permutation(
        np.repeat(np.arange(6), [1, 2, 4, 5, 6, 5 if scores == "tied" else 21])
    )
    grades, weight = random.integers(0, 4, len(qid)), 1.0 + qid
    F = random.normal(size=len(qid))
    F = {"distinct": F, "tied": F.round(), "far apart": F + 900 * (np.arange(len(F)) % 4)}[scores]
    found = derivatives(LambdaMART(top, gain, normalize), dataset(grades, qid, weight=weight), F)
    for query in range(6):
        rows = qid == query
        expected = (1 + query) * by_swapping(grades[rows], F[rows], top, gain, normalize)
        np.testing.assert_allclose(found[:, rows], expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("size", [127, 128, 129, 300])
def test_lambdas_of_a_long_query_equal_their_formula(size, rng):
    grades, F = rng.integers(0, 4, size), rng.normal(size=size)
    discount = np.where((rank := (-F).argsort().argsort()) < 200, 1 / np.log2(rank + 2), 0)
    best = (np.sort(grades)[::-1] * np.sort(discount)[::-1]).sum()
    change = (grades[:, None] - grades).clip(0) * np.abs(discount[:, None] - discount) / best
    pulls = change * expit(F - F[:, None])
    found = derivatives(LambdaMART(200, "linear"), dataset(grades, np.zeros(size, int)), F)
    np.testing.assert_allclose(found[0], pulls.sum(axis=0) - pulls.sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("loss", [LambdaMART(10), QBRank()])
def test_derivatives_ignore_threads_and_the_order_of_queries(loss):
    X, y, qid = searches(300, 70)
    scores = X[:, 2].round(1)
    expected = derivatives(loss, dataset(y, qid), scores)
    order = np.argsort(np.random.default_rng(0).permutation(300)[qid], kind="stable")
    with ParallelContext(3) as parallel:
        found = derivatives(
            loss, dataset(y[order], 299 - qid[order], parallel=parallel), scores[order]
        )
    np.testing.assert_array_equal(found, expected[:, order])


@pytest.mark.parametrize("kind", ["derived", "derived with a margin", "given", "own margins"])
def test_qbrank_equals_its_definition(kind):
    X, y, qid = searches(4, 9)
    random, w, F = np.random.default_rng(0), 0.3, X[:, 2]
    y = np.where(random.random(len(y)) < 0.2, np.nan, y)
    weight, pairs = random.uniform(0.5, 1.5, len(y)), all_pairs(y, qid)
    winners, losers = pairs.T
    margins = {"derived": y[winners] - y[losers], "own margins": random.random(len(pairs))}
    tau = margins.get(kind, 0.4)
    data = dataset(
        y, qid, None if "derived" in kind else pairs, tau if kind == "own margins" else None, weight
    )
    loss, of_pairs = QBRank(w, None if kind in margins else tau), weight[pairs].mean(axis=1)

    def risk(F):
        hinge = of_pairs @ np.maximum(0, F[losers] - F[winners] + tau) ** 2
        return w / 2 * hinge + (1 - w) / 2 * np.nansum(weight * (y - F) ** 2)

    gradient, curvature = derivatives(loss, data, F)
    assert loss.mean(data, F[None]) == pytest.approx(risk(F) / weight.sum())
    slopes = [(risk(F + step) - risk(F - step)) / 2e-6 for step in 1e-6 * np.eye(len(F))]
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)
    appearances = np.bincount(pairs.ravel(), of_pairs.repeat(2), len(y))
    np.testing.assert_allclose(curvature, w * appearances + (1 - w) * weight * ~np.isnan(y))
    step = loss.line_search(data, F[None], -gradient[None], None)
    assert risk(F - step * gradient) < min(
        risk(F - step * near * gradient) for near in (0.99, 1.01)
    )
