"""Plots of a model's quality: learning curves, margins and calibration."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anyboost.explain.outputs import find_output, output_names
from anyboost.model.model import Fitted, as_model
from anyboost.plot import style
from anyboost.utils.text import counted, listing


def learning_curve(model: Fitted, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Learning curve: a metric after each round, on each validation set of the fit.

    Parameters
    ----------
    model : fitted estimator or anyboost.Model
    metric : str, optional
        A name in `evals_result_`. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    history = {name: own for name, own in model.report.evals_result.items() if any(own.values())}
    if not history:
        raise ValueError(
            "the fit had no validation rows, so it has no learning curve: give fit an eval_set, or "
            "leave n_estimators at 'auto'"
        )
    known = list(next(iter(history.values())))
    if metric is not None and metric not in known:
        raise ValueError(f"the fit recorded {listing(known)}: add {metric!r} to eval_metric")
    metric, ax = metric or known[0], style.axes(ax)
    lines, names = [], list(history)
    for place, own in enumerate(history.values()):
        curve, colour = own[metric], style.SERIES[place % len(style.SERIES)]
        marker = "o" if len(curve) < 9 else ""
        lines += ax.plot(range(1, len(curve) + 1), curve, color=colour, marker=marker)
    resumed = model.parameters.get("warm_start")
    if not resumed:
        lines.append(ax.axvline(model.report.best_iteration, color=style.GREY, linestyle="--"))
        names.append(f"best round: {model.report.best_iteration:,}")
    style.legend(ax, lines, names)
    ax.set(xlabel="round of the latest fit" if resumed else "round", ylabel=style.label(metric))
    ax.locator_params(axis="x", integer=True, nbins=7)
    ax.grid(alpha=0.25)
    return ax


def margins(
    model: Fitted, X: Any, y: Any, *, rounds: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Cumulative distribution of a classifier's margins.

    A margin is the true class's lead over the best other: in the vote, or else in probability.

    Parameters
    ----------
    model : fitted classifier, or its anyboost.Model
    X : table
        Rows, in any form that `predict` takes.
    y : array-like of shape (rows,)
        Their true labels.
    rounds : sequence of int, optional
        Draw a curve after each of these rounds. By default, one for the whole model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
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
    for place, values in enumerate(curves.values()):
        steps, counts = np.unique(values, return_counts=True)
        shares, colour = counts.cumsum() / len(values), style.SERIES[place % len(style.SERIES)]
        lines += ax.step([-1, *steps, 1], [0, *shares, 1], where="post", color=colour)
    ax.axvline(0, color=style.INK, linewidth=0.6)
    style.legend(ax, lines, [counted(number, "round") for number in curves])
    ax.set(xlabel="margin (below 0 is a mistake)", ylabel="share of rows at or below it")
    ax.grid(alpha=0.25)
    return ax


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
    """Calibration curve (reliability diagram), with 95% Wilson intervals.

    Parameters
    ----------
    model : fitted classifier, or its anyboost.Model
    X : table
        Rows, in any form that `predict` takes.
    y : array-like of shape (rows,)
        Their true labels.
    bins : int, default=10
        How many groups of about equal size the rows form, by predicted probability.
    output : label, optional
        The class. By default the positive one of two or, of more, each row's predicted class.
    offset : array-like, optional
        Added to the raw scores, as in `predict`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    model.require_classes("calibration")
    probabilities = model.predict_proba(X, offset=offset)
    style.require_rows(len(probabilities))
    labels = model.class_numbers(y, len(probabilities))
    if not isinstance(bins, Integral) or bins < 1:
        raise ValueError(f"bins must be a whole number of at least 1; got {bins!r}")
    if output is None and probabilities.shape[1] != 2:
        predicted, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
        name = "the top class"
    else:
        count = probabilities.shape[1]
        place = model.positive if output is None else find_output(model, output, count)
        predicted, happened = probabilities[:, place], labels == place
        name = style.label(output_names(model, count)[place], 22)
    edges = np.quantile(predicted, np.arange(1, bins) / bins)
    groups = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    rows = np.bincount(groups)
    means, shares = np.bincount(groups, predicted) / rows, np.bincount(groups, happened) / rows
    correction = 1.96**2 / rows  # Wilson's interval, which stays within 0 and 1
    centres = (shares + correction / 2) / (1 + correction)
    half_widths = np.sqrt(correction * shares * (1 - shares) + correction**2 / 4) / (1 + correction)
    ax = style.axes(ax, 4.5, 5.0)
    (ideal,) = ax.plot([0, 1], [0, 1], color=style.GREY, linestyle="--", linewidth=1)
    lows, highs = centres - half_widths, centres + half_widths
    ax.vlines(means, lows, highs, style.BLUE, linewidth=1, alpha=0.6)
    (own,) = ax.plot(means, shares, "o-", color=style.BLUE, markersize=4)
    style.legend(ax, [own, ideal], ["the model", "perfect calibration"])
    ax.set(xlabel=f"predicted probability of {name}", ylabel="how often it occurs")
    ax.grid(alpha=0.25)
    return ax
