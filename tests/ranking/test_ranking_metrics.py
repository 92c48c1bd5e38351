import numpy as np
import pytest
from sklearn.metrics import ndcg_score as their_ndcg
from support import ranking

from anyboost import metrics


@pytest.mark.parametrize("k", [None, 1, 3, 50])
@pytest.mark.parametrize(
    ("ours", "definition"),
    [
        (metrics.ndcg_score, ranking.ndcg),
        (metrics.map_score, ranking.average_precision),
        (metrics.mrr_score, ranking.reciprocal_rank),
    ],
)
def test_a_metric_is_its_mean_over_the_orders_of_ties(ours, definition, k):
    random = np.random.default_rng(0)
    qid = random.permutation(np.repeat(np.arange(20), np.arange(20) % 7 + 1))
    y, scores = random.choice([0, 0, 0, 1, 2], len(qid)), random.integers(0, 3, len(qid))
    relevant = np.unique(qid[y > 0])
    assert len(relevant) < 20
    each = [
        np.mean([definition(y[qid == q][o], k) for o in ranking.orders(scores[qid == q])])
        for q in relevant
    ]
    assert ours(y, scores, qid=qid, k=k) == pytest.approx(np.mean(each))
    weighted = ours(y, scores, qid=qid, k=k, sample_weight={q: q for q in range(20)})
    assert weighted == pytest.approx(np.average(each, weights=relevant))


def test_ndcg_agrees_with_scikit_learn():
    X, y, qid = ranking.searches(20, 90)
    scores = X[:, 0].round(1)
    for gain, gains in ("linear", y), ("exponential", 2.0**y - 1):
        expected = their_ndcg(gains.reshape(20, 90), scores.reshape(20, 90), k=10)
        assert metrics.ndcg_score(y, scores, qid=qid, gain=gain) == pytest.approx(expected)


def test_pair_accuracy_counts_a_tie_as_half():
    X, y, qid = ranking.searches(8)
    scores, pairs = X[:, 0].round(), ranking.all_pairs(y, qid)
    winners, losers = scores[pairs.T]
    expected = np.mean((winners > losers) + (winners == losers) / 2)
    assert metrics.pair_accuracy_score(y, scores, qid=qid) == pytest.approx(expected)
    assert metrics.pair_accuracy_score(None, scores, pairs=pairs) == pytest.approx(expected)


def test_unlabelled_rows_are_left_out_and_huge_grades_do_not_overflow():
    assert metrics.ndcg_score([np.nan, 5000, 0], [3, 2, 1], qid=[1, 1, 1]) == 1


def test_a_metric_with_nothing_to_score_says_so():
    with pytest.raises(ValueError, match="needs a query with a grade above 0"):
        metrics.ndcg_score([0, 0], [1, 2], qid=[1, 1])
