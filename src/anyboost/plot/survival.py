"""Survival curves."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anyboost.data import outcomes
from anyboost.metrics.survival import kaplan_meier
from anyboost.model.model import Fitted, as_model
from anyboost.plot import style

_POINTS, _MOST_AVERAGED = 300, 2000


def survival_curves(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    groups: int = 4,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted survival over time: of each of a few rows, or on average in groups by risk.

    Parameters
    ----------
    model : fitted AnyBoostSurvival, or its anyboost.Model
    X : table
        Rows, in any form that `predict` takes.
    y : table or record array, optional
        Their outcomes. Unless some are left- or interval-censored, each group's Kaplan-Meier curve
        is drawn too, dashed.
    groups : int, default=4
        How many groups of equal size the rows form. If they are no more, each has its own curve.
    offset : array-like, optional
        Added to the risks, as in `predict`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    baseline, risks = model.require_baseline("survival_curves"), model.predict(X, offset=offset)
    style.require_rows(len(risks))
    bounds = None if y is None else outcomes.as_intervals(y, len(risks))
    if not isinstance(groups, Integral) or not 1 <= groups <= len(style.SERIES):
        raise ValueError(f"groups must be from 1 to {len(style.SERIES)}; got {groups!r}")
    members = np.array_split(np.argsort(risks, kind="stable"), min(groups, len(risks)))
    names = [f"risk {k / groups:.0%} to {(k + 1) / groups:.0%}" for k in range(groups)]
    if len(risks) <= groups:
        names, bounds = [f"row {rows[0]}" for rows in members], None
    if bounds is not None and outcomes.is_bracketed(bounds).any():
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
    ax.grid(alpha=0.25)
    return ax
