"""How well a model does: by round, by margin, and in its probabilities."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anyboost.data import targets
from anyboost.data.source import listing
from anyboost.plot import _style as style
from anyboost.runtime.arrays import Array


def learning_curve(model: Any, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """The score after each round, on each set of rows that `fit` watched."""
    model._fitted()
    history = {name: own for name, own in model.evals_result_.items() if any(own.values())}
    if not history:
        raise ValueError(
            "the fit watched no rows, so it has no learning curve: give fit an eval_set, or leave "
            "n_estimators at 'auto'"
        )
    known = list(next(iter(history.values())))
    if metric is not None and metric not in known:
        raise ValueError(f"the fit recorded {listing(known)}: add {metric!r} to eval_metric")
    metric, ax = metric or known[0], style.axes(ax)
    lines, names = [], list(history)
    for place, own in enumerate(history.values()):
        curve, colour = own[metric], style.SERIES[place % len(style.SERIES)]
        lines += ax.plot(
            range(1, len(curve) + 1), curve, color=colour, marker="o" * (len(curve) < 9)
        )
    resumed = getattr(model, "warm_start", False)
    if not resumed:
        lines.append(ax.axvline(model.best_iteration_, color=style.GREY, linestyle="--"))
        names.append(f"best round: {model.best_iteration_:,}")
    style.legend(ax, lines, names)
    ax.set(xlabel="round of the latest fit" if resumed else "round", ylabel=style.label(metric))
    ax.locator_params(axis="x", integer=True, nbins=7)
    ax.grid(alpha=0.25)
    return ax


def _labels(model: Any, y: Any, rows: int) -> Array:
    if not rows:
        raise ValueError("X has no rows: there is nothing to draw")
    return targets.number_labels(targets.as_array(y, "y", rows), model.classes_, "y").astype(
        np.intp
    )


def _check_classifier(model: Any, chart: str) -> None:
    model._fitted()
    if not hasattr(model, "classes_"):
        raise ValueError(f"{chart} needs a classifier, but this is an {type(model).__name__}")


def margins(
    model: Any, X: Any, y: Any, *, rounds: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """The share of rows at or below each margin, for the whole model or after each of `rounds`.

    A margin is the true class's lead over the best other: in the vote, or else in probability.
    """
    _check_classifier(model, "margins")
    total, votes = model.n_estimators_, hasattr(model, "margins")

    def leads(chances: Array) -> Array:
        is_true = _labels(model, y, len(chances))[:, None] == np.arange(chances.shape[1])
        return chances[is_true] - np.where(is_true, 0, chances).max(axis=1)

    if rounds is None:
        curves = {total: model.margins(X, y) if votes else leads(model.predict_proba(X))}
    else:
        wanted = np.atleast_1d(rounds).tolist()
        if not wanted or any(one not in range(1, total + 1) for one in wanted):
            raise ValueError(f"rounds must be numbers from 1 to {total}; got {rounds!r}")
        stages = model.staged_margins(X, y) if votes else model.staged_predict_proba(X)
        numbered = zip(range(1, int(max(wanted)) + 1), stages, strict=False)
        curves = {n: stage if votes else leads(stage) for n, stage in numbered if n in wanted}
    ax, lines = style.axes(ax), []
    for place, values in enumerate(curves.values()):
        steps, counts = np.unique(values, return_counts=True)
        shares, colour = counts.cumsum() / len(values), style.SERIES[place % len(style.SERIES)]
        lines += ax.step([-1, *steps, 1], [0, *shares, 1], where="post", color=colour)
    ax.axvline(0, color=style.INK, linewidth=0.6)
    style.legend(ax, lines, [f"{number:,} round{'s' * (number != 1)}" for number in curves])
    ax.set(xlabel="margin (below 0 is a mistake)", ylabel="share of rows at or below it")
    ax.grid(alpha=0.25)
    return ax


def calibration(
    model: Any,
    X: Any,
    y: Any,
    *,
    bins: int = 10,
    output: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How often a class occurs against its predicted probability, with 95% intervals.

    The class is `output`; or the second of two; or, of more, whichever each row's prediction is.
    """
    _check_classifier(model, "calibration")
    chances = model.predict_proba(X, offset=offset)
    return draw_calibration(model, chances, _labels(model, y, len(chances)), bins, output, ax)


def draw_calibration(
    model: Any, chances: Array, labels: Array, bins: int, output: Any, ax: Axes | None
) -> Axes:
    if not isinstance(bins, Integral) or bins < 1:
        raise ValueError(f"bins must be a whole number of at least 1; got {bins!r}")
    if output is None and chances.shape[1] != 2:
        stated, happened, name = (
            chances.max(axis=1),
            chances.argmax(axis=1) == labels,
            "the top class",
        )
    else:
        place = 1 if output is None else style.find_output(model, output, chances.shape[1])
        stated, happened = chances[:, place], labels == place
        name = style.label(model.classes_[place], 22)
    edges = np.quantile(stated, np.arange(1, bins) / bins)
    groups = np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]
    rows = np.bincount(groups)
    means, shares = np.bincount(groups, stated) / rows, np.bincount(groups, happened) / rows
    pull = 1.96**2 / rows  # Wilson's interval, which stays within 0 and 1
    centres = (shares + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    ax = style.axes(ax, 4.5, 5.0)
    (ideal,) = ax.plot([0, 1], [0, 1], color=style.GREY, linestyle="--", linewidth=1)
    ax.vlines(means, centres - reach, centres + reach, style.BLUE, linewidth=1, alpha=0.6)
    (own,) = ax.plot(means, shares, "o-", color=style.BLUE, markersize=4)
    style.legend(ax, [own, ideal], ["the model", "perfect calibration"])
    ax.set(xlabel=f"predicted probability of {name}", ylabel="how often it occurs")
    ax.grid(alpha=0.25)
    return ax
