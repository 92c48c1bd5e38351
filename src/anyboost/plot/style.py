"""What the charts share: parameters, colours, new axes, and labels made from users' text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from rich.cells import cell_len

from anyboost.estimators import allowed
from anyboost.utils.arrays import Array
from anyboost.utils.docstrings import completed_from
from anyboost.utils.text import printable

BLUE, ORANGE, GREY, INK = "#2a6fbb", "#d9661f", "#9aa3ad", "#28303a"
SERIES = (BLUE, ORANGE, "#2e9470", "#8a5fbf", "#b8951d", "#c8527f")
HEAT = LinearSegmentedColormap.from_list("heat", [BLUE, "#f4f1ec", ORANGE])

documented = completed_from("""
Parameters
----------
model : fitted estimator or anyboost.Model
X : table
    Rows, in any form that `predict` takes.
y : array-like of shape (rows,)
    Their true labels.
top : int, default=15
    The most columns to show.
offset : array-like, optional
    Added to the raw scores, as in `predict`.
exposure : array-like, optional
    Multiplies the predictions, as in `predict`.
result : Evaluation
    What `anyboost.evaluate` returned.
ax : matplotlib.axes.Axes, optional
    Where to draw. By default, on a new figure.

Returns
-------
matplotlib.axes.Axes
""")


def axes(ax: Axes | None, height: float = 4.0, width: float = 7.0) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    ax.set_prop_cycle(color=SERIES)
    ax.grid(alpha=0.25)
    return ax


def height_for(bars: int) -> float:
    return 1.2 + 0.36 * max(bars, 3)


def label(text: object, width: int = 30, lines: int = 1) -> str:
    """Return plain text that fits. Long names often differ at the end, so their middle goes."""
    whole = printable(str(text))
    width = max(4, width * len(whole) // max(1, cell_len(whole)))
    wrapped = textwrap.wrap(whole, width)
    if len(wrapped) > lines:
        room = width * lines
        if len(whole) > room:
            whole = f"{whole[: room // 2]}…{whole[-((room - 1) // 2) :]}"
        wrapped = [whole[start : start + width] for start in range(0, len(whole), width)]
    return "\n".join(wrapped).replace("$", r"\$")  # or Matplotlib would read it as a formula


def labels(texts: Sequence[str], width: int = 30, lines: int = 1) -> list[str]:
    """Return labels that stay apart. Those that would be alike start near where they differ."""
    short = [label(text, width, lines) for text in texts]
    apart = list(short)
    for place, shortened in enumerate(short):
        alike = [text for text, other in zip(texts, short, strict=True) if other == shortened]
        if len(alike) > 1:
            same = [len(set(chars)) == 1 for chars in zip(*alike, strict=False)]
            start = max(0, [*same, False].index(False) - width // 4)
            apart[place] = label("…" + texts[place][start:], width, lines)
    return apart


def label_y_axis(ax: Axes, names: Sequence[str]) -> None:
    """Label the heights 0, 1, 2 and so on, from the top."""
    ax.set_yticks(range(len(names)), names, fontsize=9, linespacing=0.95)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **placing: Any) -> None:
    # Matplotlib may leave out a label that starts with an underscore.
    texts = [f" {text}" for text in labels(names, 26)]
    ax.legend(handles, texts, fontsize=8, framealpha=0.7, **placing)


def require_rows(rows: int) -> None:
    if not rows:
        raise ValueError("X has no rows: there is nothing to draw")


def largest(amounts: Array, top: int) -> Array:
    allowed.whole(1).check("top", top)
    return np.argsort(-amounts, kind="stable")[:top]
