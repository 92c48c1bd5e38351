"""Plots of a model's quality: learning curves, margins, calibration and survival curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.stats import binom, binomtest

from anyboost.data import outcomes, targets
from anyboost.estimators import allowed
from anyboost.explain.wording import find_output, output_names
from anyboost.metrics.survival import kaplan_meier
from anyboost.model.model import Fitted
from anyboost.plot import style
from anyboost.utils.text import counted, listing

_POINTS, _MOST_AVERAGED = 300, 2000


@style.documented
def learning_curve(model: Fitted, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the learning curve: a metric after each round, on each validation set of the fit.

    If the fit searched for its number of rounds, the curve is that of the search.

    Parameters
    ----------
    metric : str, optional
        A name in `evals_result_`. By default, the first.
    """
    model = model.model_
    report, history = model.report, model.report.evals_result
    if not report.has_curves:
        raise ValueError(
            "the fit scored no rows after each round, so it has no learning curve: give fit an "
            "eval_set, or leave n_estimators at 'auto'"
        )
    known = list(next(iter(history.values())))
    if metric is not None and metric not in known:
        raise ValueError(f"the fit recorded {listing(known)}: add {metric!r} to eval_metric")
    metric, ax = metric or known[0], style.axes(ax)
    curves, names = np.transpose([own[metric] for own in history.values()]), list(history)
    lines = ax.plot(range(1, len(curves) + 1), curves, marker="o" if len(curves) < 9 else "")
    rounds = "round"
    if model.parameters.get("warm_start"):
        rounds += " of the latest fit"
    else:
        lines.append(ax.axvline(report.best_iteration, color=style.GREY, linestyle="--"))
        names.append(f"best round: {report.best_iteration:,}")
    if report.is_of_search(fitted := len(model.ensemble)) and not model.ensemble.glass_box:
        rounds = f"round of the search (the final model has {fitted:,})"
    style.legend(ax, lines, names)
    ax.set(xlabel=rounds, ylabel=style.label(metric))
    ax.locator_params(axis="x", integer=True, nbins=7)
    return ax


@style.documented
def margins(
    model: Fitted, X: Any, y: Any, *, rounds: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the cumulative distribution of a classifier's margins.

    A margin is the true class's lead over the best other: in the vote, or else in probability.

    Parameters
    ----------
    model : fitted classifier, or its anyboost.Model
    rounds : sequence of int, optional
        Draw a curve after each of these rounds. By default, one for the whole model.
    """
    model = model.model_
    total = len(model.ensemble)
    if rounds is None:
        curves = {total: model.margins(X, y)}
    else:
        wanted = np.atleast_1d(rounds).tolist()
        if not wanted or any(one not in range(1, total + 1) for one in wanted):
            raise ValueError(f"rounds must be numbers from 1 to {total}; got {rounds!r}")
        stages = zip(range(1, int(max(wanted)) + 1), model.staged_margins(X, y), strict=False)
        curves = {number: stage for number, stage in stages if number in wanted}
    style.require_rows(len(next(iter(curves.values()))))
    ax, lines = style.axes(ax), []
    for values in curves.values():
        steps, counts = np.unique(values, return_counts=True)
        lines += ax.step([-1, *steps, 1], [0, *counts.cumsum() / len(values), 1], where="post")
    ax.axvline(0, color=style.INK, linewidth=0.6)
    style.legend(ax, lines, [counted(number, "round") for number in curves])
    ax.set(xlabel="margin (below 0 is a mistake)", ylabel="share of rows at or below it")
    return ax


@style.documented
def calibration(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    bins: int = 10,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the calibration curve (reliability diagram), with 95% Wilson intervals.

    Parameters
    ----------
    model : fitted classifier, or its anyboost.Model
    bins : int, default=10
        How many groups of about equal size the rows form, by predicted probability.
    output : label, optional
        The class. By default the positive one of two or, of more, each row's predicted class.
    """
    model = model.model_
    count = len(model.require_classes("calibration"))
    probabilities = model.predict_proba(X, offset=offset)
    style.require_rows(len(probabilities))
    labels = model.class_numbers(y, len(probabilities))
    allowed.whole(1).check("bins", bins)
    if output is None and count != 2:
        predicted, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
        name = "the top class"
    else:
        place = model.positive if output is None else find_output(model, output, count)
        predicted, happened = probabilities[:, place], labels == place
        name = style.label(output_names(model, count)[place], 22)
    edges = np.quantile(predicted, np.arange(1, bins) / bins)
    groups = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    rows, hits = np.bincount(groups), np.bincount(groups[happened], minlength=groups.max() + 1)
    means, tests = np.bincount(groups, predicted) / rows, map(binomtest, hits, rows)
    lows, highs = np.transpose([test.proportion_ci(method="wilson") for test in tests])
    ax = style.axes(ax, 4.5, 5.0)
    (ideal,) = ax.plot([0, 1], [0, 1], color=style.GREY, linestyle="--", linewidth=1)
    ax.vlines(means, lows, highs, style.BLUE, linewidth=1, alpha=0.6)
    (observed,) = ax.plot(means, hits / rows, "o-", markersize=4)
    style.legend(ax, [observed, ideal], ["the model", "perfect calibration"])
    ax.set(xlabel=f"predicted probability of {name}", ylabel="how often it occurs")
    return ax


@style.documented
def calibration_histogram(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    bins: int = 10,
    offset: Any = None,
    exposure: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw where each target falls in its predicted distribution (the PIT histogram).

    It is flat if the distributions are right, high at both ends if they are too narrow, and high in
    the middle if they are too wide. A count is spread evenly over the probabilities that it covers.

    Parameters
    ----------
    model : fitted regressor whose loss is a distribution, or its anyboost.Model
    X : table
        Rows that it did not train on, in any form that `predict` takes.
    y : array-like of shape (rows,)
        Their true targets.
    bins : int, default=10
        The number of bars.
    """
    allowed.whole(1).check("bins", bins)
    model = model.model_
    family = model.require_distribution("calibration_histogram")
    scores = model.raw_scores(X, offset, exposure)
    style.require_rows(rows := len(scores))
    frozen, y = family.frozen(scores), targets.as_numbers(targets.as_array(y, "y", rows), "y")
    low, high = frozen.cdf(np.nextafter(y, -np.inf)), frozen.cdf(y)
    edges, spans = np.linspace(0, 1, bins + 1), np.maximum(high - low, 1e-300)
    below = [((edge - low) / spans).clip(0, 1).mean() for edge in edges[1:-1]]
    ax = style.axes(ax)
    shares = np.diff([0, *below, 1])
    ax.bar(edges[:-1], shares, 1 / bins, align="edge", color=style.BLUE, edgecolor="white")
    least, most = np.divide(binom.interval(0.95, rows, 1 / bins), rows)
    band = ax.axhspan(least, most, color=style.GREY, alpha=0.45, linewidth=0)
    ideal = ax.axhline(1 / bins, color=style.INK, linestyle="--", linewidth=1)
    names = ["perfect calibration", "95% range by chance"]
    style.legend(ax, [ideal, band], names, loc="upper center", ncols=2)
    ax.set(xlabel="predicted probability of a value below the target", ylabel="share of rows")
    ax.set(xlim=(0, 1), ylim=(0, 1.15 * ax.get_ylim()[1]))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


@style.documented
def survival_curves(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    groups: int = 4,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw predicted survival over time: of each of a few rows, or the mean of groups by risk.

    Parameters
    ----------
    model : fitted AnyBoostSurvival, or its anyboost.Model
    y : table or record array, optional
        Their outcomes. Unless some are left- or interval-censored, each group's Kaplan-Meier curve
        is drawn too, dashed.
    groups : int, default=4
        How many groups of equal size the rows form. If they are no more, each has its own curve.
    offset : array-like, optional
        Added to the risks, as in `predict`.
    """
    model = model.model_
    baseline, risks = model.require_baseline("survival_curves"), model.predict(X, offset=offset)
    style.require_rows(len(risks))
    bounds = None if y is None else outcomes.as_intervals(y, len(risks))
    allowed.whole(1, len(style.SERIES)).check("groups", groups)
    members = np.array_split(np.argsort(risks, kind="stable"), min(groups, len(risks)))
    names = [f"risk {k / groups:.0%} to {(k + 1) / groups:.0%}" for k in range(groups)]
    if len(risks) <= groups:
        names, bounds = [f"row {rows[0]}" for rows in members], None
    elif bounds is not None and outcomes.is_bracketed(bounds).any():
        bounds = None
    ax, times, lines = style.axes(ax), np.linspace(0, baseline.horizon, _POINTS), []
    for rows, colour in zip(members, style.SERIES, strict=False):
        spread = rows[:: 1 + len(rows) // _MOST_AVERAGED]
        lines += ax.plot(times, baseline.curves(risks[spread], times).mean(axis=0), color=colour)
        if bounds is not None:
            steps, observed = kaplan_meier(bounds[rows], np.ones(len(rows)))
            ax.step([0, *steps], observed, "--", where="post", color=colour, linewidth=1)
    if bounds is not None:
        lines += ax.plot([], [], "--", color=style.INK, linewidth=1)
        names.append("observed (Kaplan-Meier)")
    style.legend(ax, lines, names)
    ax.set(xlabel="time", ylabel="chance of no event so far", ylim=(0, 1.02))
    return ax
