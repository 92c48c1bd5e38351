"""Ranking metrics: NDCG, MAP, MRR and pairwise accuracy, averaged over the orders of ties."""

import re
from typing import Any

import numpy as np

from anyboost.data import queries, targets
from anyboost.data.queries import Lists, Preferences
from anyboost.data.table import Dataset
from anyboost.jit.intrinsics import larger, smaller
from anyboost.jit.kernel import Task, kernel, span
from anyboost.losses import ranking
from anyboost.metrics.base import ValidationMetric, weighted_rows
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.docstrings import completed_from

_OF_LISTS = ("ndcg", "map", "mrr")
_documented = completed_from("""
Parameters
----------
y : array-like of shape (rows,)
    Relevance grades, from 0 up. A row whose grade is missing is left out.
scores : array-like of shape (rows,)
    Predicted scores, the highest first. Ties get the mean over all their orders.
qid : array-like of shape (rows,)
    The query of each row, of any type and in any order.
k : int or None, default=None
    How many of each query's first rows count. None counts all.
sample_weight : array-like or dict, optional
    A weight for each row, or for each query. A query weighs the mean of its rows.
""")


@kernel
def _score_lists(
    task: Task,
    lists: Lists,
    gains: Array,
    discount: Array,
    top: int,
    scores: Array,
    space: ranking.SortSpace,
    out: Array,
) -> None:
    """NDCG, average precision and reciprocal rank of each query, down to position `top`.

    gains: (listed rows,), in the order of `lists.rows`; above zero for a relevant row.
    discount: (longest query,), the weight of each position.
    scores: (rows,), in the order of the data.
    space: each thread's scratch arrays for sorting.
    out: (4, queries), zeroed. Gets the three metrics, and 1 if the query has a relevant row.
    """
    start, stop = span(task, out.shape[1])
    for query in range(start, stop):
        best = ranking.best_dcg(lists, query, gains, discount)
        if best == 0:
            continue
        ordered, places = ranking.sort_query(lists, query, scores, space, task.worker)
        dcg = precision = reciprocal = 0.0
        first = found = 0
        while first < smaller(top, len(ordered)):
            end = ranking.end_of_tie(ordered, first)
            size, gain, relevant = end - first, 0.0, 0
            for at in range(first, end):
                gain += gains[places[at]]
                relevant += gains[places[at]] > 0
            none_yet = 0.0 if found else 1.0
            for at in range(smaller(end, top) - first):
                dcg += gain / size * discount[first + at]
                others = at * (relevant - 1) / larger(size - 1, 1)
                precision += relevant / size * (found + others + 1) / (first + at + 1)
                reciprocal += none_yet * relevant / (size - at) / (first + at + 1)
                none_yet *= 1 - relevant / (size - at)
            first, found = end, found + relevant
        for at in range(first, len(ordered)):
            found += gains[places[at]] > 0
        out[0, query], out[1, query] = dcg / best, precision / smaller(found, top)
        out[2, query], out[3, query] = reciprocal, 1.0


@kernel
def _count_pairs(task: Task, lists: Lists, scores: Array, out: Array) -> None:
    """Count each query's concordant pairs (a tie is half), and its pairs of unequal grades.

    scores: (listed rows,), in the order of `lists.rows`.
    out: (2, queries). Gets the two counts.
    """
    start, stop = span(task, out.shape[1])
    for query in range(start, stop):
        worse, end = lists.starts[query], lists.starts[query + 1]
        halves = pairs = 0
        for winner in range(worse, end):
            while worse < end and lists.grades[worse] >= lists.grades[winner]:
                worse += 1
            score, losers = scores[winner], scores[worse:end]
            for at in range(len(losers)):
                halves += int(score > losers[at]) + int(score >= losers[at])
            pairs += len(losers)
        out[0, query], out[1, query] = halves / 2, pairs


def _evaluate(name: str, top: int | None, gain: str, data: Dataset, scores: Array) -> float:
    """Return a metric's weighted mean over all shards. `scores` is (1, rows)."""
    preferences, weight, parallel = data.structure, data.weight, data.parallel
    lists, scores = preferences.lists, np.ascontiguousarray(scores[0])
    if name == "pair_accuracy" and preferences.pairs is not None:
        winners, losers = scores[preferences.pairs.T]
        out = np.stack([(np.sign(winners - losers) + 1) / 2, np.ones(len(winners))])
        parts = out * preferences.pair_weights(weight)
    elif name == "pair_accuracy":
        out = np.zeros((2, len(preferences.sizes)))
        job = _count_pairs(lists, scores[lists.rows], out)
        parallel.run_long(job, int(preferences.sizes @ preferences.sizes) // 8)
        parts = out * preferences.query_weights(weight)
    else:
        out, longest = np.zeros((4, len(preferences.sizes))), preferences.longest
        gains = preferences.gains(gain) if name == "ndcg" else (lists.grades > 0).astype(float)
        discount, top = ranking.discounts(longest, top), min(top or longest, longest)
        space = ranking.sort_space(parallel.threads, longest)
        job = _score_lists(lists, gains, discount, top, scores, space, out)
        parallel.run_long(job, 30 * len(scores))
        parts = out[[_OF_LISTS.index(name), -1]] * preferences.query_weights(weight)
    total, count = parallel.sum(parts)
    if not count:
        needs = "a query with a grade above 0"
        if name == "pair_accuracy":
            needs = "pairs, or a query with two different grades"
        raise ValueError(f"{name} needs {needs}, and the rows being scored have none")
    return float(total / count)


def ranking_metric(text: Any) -> ValidationMetric | None:
    """Return the metric with a name such as "ndcg@10", or None if there is none."""
    match = re.fullmatch(r"(ndcg|map|mrr)(?:@([1-9]\d{0,8}))?|pair_accuracy", str(text).lower())
    if match is None:
        return None
    name, top = match[1] or match[0], int(match[2]) if match[2] else None

    def compute(loss: Any, data: Dataset, scores: Array) -> float:
        return _evaluate(name, top, loss.gain, data, scores)

    return ValidationMetric(match[0], compute, higher_is_better=True)


def _score(
    name: str,
    y: Any,
    scores: Any,
    qid: Any,
    weight: Any,
    k: int | None = None,
    gain: str = "exponential",
    pairs: Any = None,
) -> float:
    if k is not None and (not isinstance(k, int | np.integer) or k < 1):
        raise ValueError(f"k must be a whole number from 1 up, or None; got {k!r}")
    if gain not in queries.GAINS:
        raise ValueError(f"gain must be 'exponential' or 'linear'; got {gain!r}")
    if qid is None and pairs is None:
        raise ValueError(f"{name} needs qid, which says what query each row belongs to")
    scores = targets.as_numbers(targets.as_array(scores, "scores", len(scores)), "scores")
    graded, weight = Preferences.read(y, len(scores), qid, pairs, weight)
    rows = weighted_rows(ParallelContext(1), scores[:, None], graded.grades, weight, graded)
    return _evaluate(name, k, gain, *rows)


@_documented
def ndcg_score(
    y: Any,
    scores: Any,
    *,
    qid: Any,
    k: int | None = 10,
    gain: str = "exponential",
    sample_weight: Any = None,
) -> float:
    """Return the normalised discounted cumulative gain (NDCG), averaged over queries.

    Parameters
    ----------
    k : int or None, default=10
        How many of each query's first rows count. None counts all.
    gain : {"exponential", "linear"}, default="exponential"
        What a grade is worth: 2**grade - 1, or the grade itself.

    Returns
    -------
    float
        From 0 to 1. Queries with no grade above 0 are left out.
    """
    return _score("ndcg", y, scores, qid, sample_weight, k, gain)


@_documented
def map_score(
    y: Any, scores: Any, *, qid: Any, k: int | None = None, sample_weight: Any = None
) -> float:
    """Return the mean average precision (MAP), where a grade above 0 is relevant.

    Returns
    -------
    float
        From 0 to 1. Queries with no relevant row are left out.
    """
    return _score("map", y, scores, qid, sample_weight, k)


@_documented
def mrr_score(
    y: Any, scores: Any, *, qid: Any, k: int | None = None, sample_weight: Any = None
) -> float:
    """Return the mean reciprocal rank (MRR) of each query's first row with a grade above 0.

    Returns
    -------
    float
        From 0 to 1. Queries with no such row are left out.
    """
    return _score("mrr", y, scores, qid, sample_weight, k)


@_documented
def pair_accuracy_score(
    y: Any, scores: Any, *, qid: Any = None, pairs: Any = None, sample_weight: Any = None
) -> float:
    """Return the share of pairs of rows that the scores put in the right order.

    Parameters
    ----------
    qid : array-like of shape (rows,), optional
        The query of each row. Needed unless `pairs` is given.
    pairs : array-like of shape (pairs, 2), optional
        The positions of a winner and a loser; `y` may then be None. By default, all pairs of
        unequal grades within a query.

    Returns
    -------
    float
        From 0 to 1. A tied pair counts as half right.
    """
    return _score("pair_accuracy", y, scores, qid, sample_weight, pairs=pairs)
