"""Survival metrics: Harrell's concordance, and the integrated Brier score."""

from typing import Any

import numpy as np

from anyboost.data import outcomes, targets
from anyboost.metrics.base import ValidationMetric
from anyboost.utils.arrays import Array, ratio


def concordance(bounds: Array, risks: Array, weight: Array | None) -> float:
    """Return Harrell's index, in O(n log n). A pair weighs the product of its rows' weights.

    An event is compared with the rows that were at risk then, and outlasted it.
    """
    weight = np.ones(len(risks)) if weight is None else weight
    (lower, upper), ranks = bounds.T[:2], np.unique(risks, return_inverse=True)[1]
    entry = outcomes.entries_of(bounds)
    ended, late = np.flatnonzero(upper < np.inf), np.flatnonzero(entry > 0)
    # From the latest time back, rows join at their lower bounds and leave at their entries. At its
    # upper bound, a row asks twice about those present: how many have a lower risk, and how many
    # no higher.
    times = np.concatenate([lower, entry[late], upper[ended], upper[ended]])
    changes = np.append(weight, -weight[late])
    turns = np.concatenate([2 * (lower == upper), np.zeros(len(late)), np.ones(2 * len(ended))])
    order = np.lexsort((turns, -times))
    entering = np.append(changes, np.zeros(2 * len(ended)))[order]
    asking = np.concatenate([np.zeros(len(changes)), weight[ended], weight[ended]])[order]
    if not np.sign(asking) @ np.sign(entering).cumsum():
        raise ValueError(
            "concordance needs an event that came before another row's time, and the rows being "
            "scored have none"
        )
    asked = np.concatenate([ranks, ranks[late], ranks[ended], ranks[ended] + 1])[order]
    return float(_ascending_pairs(asked, entering, asking) / (asking * entering.cumsum()).sum())


def _ascending_pairs(ranks: Array, first: Array, second: Array) -> float:
    """Sum first[i] * second[j] over i < j with ranks[i] < ranks[j], by a wavelet matrix."""
    total, places = 0.0, np.arange(len(ranks))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        # Ranks that agree above this bit are adjacent, and still in their first order.
        is_set, is_start = ranks >> bit & 1 == 1, np.diff(ranks >> bit + 1, prepend=-1) != 0
        before = np.append(0, (first * ~is_set).cumsum())
        starts = np.maximum.accumulate(places * is_start)
        total += ((before[:-1] - before[starts]) * second * is_set).sum()
        order = np.argsort(is_set, kind="stable")
        ranks, first, second = ranks[order], first[order], second[order]
    return total


def weight_at_risk(bounds: Array, weight: Array, times: Array, *, after: bool = False) -> Array:
    """Return the weight of the rows that are at risk at each time, or just `after` it."""

    def beyond(limits: Array) -> Array:
        order = np.argsort(limits, kind="stable")
        totals = np.append(weight[order][::-1].cumsum()[::-1], 0)
        return totals[np.searchsorted(limits[order], times, "right" if after else "left")]

    return beyond(bounds[:, 0]) - beyond(outcomes.entries_of(bounds))


def kaplan_meier(bounds: Array, weight: Array) -> tuple[Array, Array]:
    """Return right-censored rows' distinct times, and the survival before them and after each."""
    times, places = np.unique(bounds[:, 0], return_inverse=True)
    events = np.bincount(places, weight * (bounds[:, 1] < np.inf))
    at_risk = np.maximum(weight_at_risk(bounds, weight, times), events)
    return times, np.append(1, (1 - ratio(events, at_risk)).cumprod())


def integrated_brier(bounds: Array, curves: Array, times: Array, weight: Array | None) -> float:
    """Return the mean Brier score over time, weighted by the inverse probability of being watched.

    The rows at risk at a time stand for all who lasted until then, whose share is Kaplan-Meier's.
    """
    weight, (lower, upper) = np.ones(len(bounds)) if weight is None else weight, bounds.T[:2]
    steps, lasting = kaplan_meier(bounds, weight)

    def share_of_row(moments: Array, after: bool) -> Array:
        shares = lasting[np.searchsorted(steps, moments, "right" if after else "left")]
        return ratio(shares, weight_at_risk(bounds, weight, moments, after=after))

    of_events, entry = weight * share_of_row(lower, False), outcomes.entries_of(bounds)
    scores = np.empty(len(times))
    for place, share in enumerate(share_of_row(times, True)):
        time, curve = times[place], curves[:, place]
        of_survivors = weight * share * ((entry <= time) & (time < lower))
        errors = of_events * (upper <= time) * curve**2 + of_survivors * (1 - curve) ** 2
        scores[place] = errors.sum()
    return float(scores[0] if len(times) == 1 else np.trapezoid(scores, times) / np.ptp(times))


def concordance_score(y: Any, risks: Any, *, sample_weight: Any = None) -> float:
    """Return Harrell's concordance: how often, of two rows, the riskier had its event first.

    Parameters
    ----------
    y : table or record array
        The outcomes, as `AnyBoostSurvival.fit` takes them.
    risks : array-like of shape (rows,)
        Higher for an earlier event. A tie counts as half right.
    sample_weight : array-like of shape (rows,), optional
        A pair weighs the product of its rows' weights.

    Returns
    -------
    float
        From 0 to 1, and 0.5 by chance. Pairs whose order the censoring hides are left out, as
        are those in which one row entered after the other's event.
    """
    rows = len(risks)
    risks = targets.as_numbers(targets.as_array(risks, "risks", rows), "risks")
    bounds, weight = outcomes.as_intervals(y, rows), targets.as_weights(sample_weight, rows)
    return concordance(bounds, risks, weight)


def integrated_brier_score(y: Any, curves: Any, times: Any, *, sample_weight: Any = None) -> float:
    """Return the mean squared error of survival curves over a span of time (Graf et al. 1999).

    Rows that are censored, or have not yet entered, are made up for by weights from the
    Kaplan-Meier estimate among these rows.

    Parameters
    ----------
    y : table or record array
        The outcomes, as `AnyBoostSurvival.fit` takes them, with no left or interval censoring.
    curves : array-like of shape (rows, times)
        What `predict_survival(X, times)` gives.
    times : array-like of shape (times,)
        Ascending, and before the last time in `y`. Of a single time, it gives the Brier score.
    sample_weight : array-like of shape (rows,), optional

    Returns
    -------
    float
        Lower is better. Predicting one half throughout gives 0.25.
    """
    rows, times = len(curves), outcomes.as_times(times)
    curves = targets.as_numbers(targets.as_array(curves, "curves", rows, table=True), "curves")
    if curves.shape != (rows, len(times)):
        raise ValueError(
            f"curves needs a column for each of {len(times)} times: not {curves.shape}"
        )
    advice = "that is no probability; pass what predict_survival gives"
    targets.reject((curves < 0) | (curves > 1), curves, "curves", advice)
    bounds, weight = outcomes.as_intervals(y, rows), targets.as_weights(sample_weight, rows)
    advice = "the Brier score cannot take left or interval censoring; use concordance_score"
    targets.reject(outcomes.is_bracketed(bounds), bounds[:, 1], "upper", advice)
    targets.reject(np.diff(times, prepend=-1) <= 0, times, "times", "they must ascend")
    last = bounds[:, 0].max(initial=0, where=True if weight is None else weight > 0)
    targets.reject(times >= last, times, "times", f"y follows no row beyond {last:g}; end sooner")
    return integrated_brier(bounds, curves, times, weight)


CONCORDANCE = ValidationMetric(
    "concordance",
    lambda loss, data, scores: concordance(data.y.T, scores[0], data.weight),
    higher_is_better=True,
    from_sums=False,
)
