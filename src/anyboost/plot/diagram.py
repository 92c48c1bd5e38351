"""A tree's diagram, drawn from left to right so that its labels have room."""

from numbers import Integral

import numpy as np
from matplotlib.axes import Axes

from anyboost.explain.trees import Node, TreeReader
from anyboost.explain.wording import number_text, output_names
from anyboost.model.model import Fitted, as_model
from anyboost.plot import style
from anyboost.utils.text import counted, printable


@style.documented
def tree(model: Fitted, tree: int = 0, *, depth: int = 4, ax: Axes | None = None) -> Axes:
    """Draw a diagram of one tree, with its conditions and leaf values.

    Parameters
    ----------
    tree : int, default=0
        The tree's number, as in `tree_table`.
    depth : int, default=4
        How many levels of conditions to draw, from 1 to 12.
    """
    model = as_model(model)
    if not isinstance(depth, Integral) or not 1 <= depth <= 12:
        raise ValueError(f"depth must be from 1 to 12, and tree_text shows any more; got {depth!r}")
    nodes = TreeReader(model.ensemble, model.schema).nodes(tree, listed=3)
    heights: dict[int, float] = {}
    ends: list[Node] = []

    def sides(node: Node) -> list[Node]:
        is_end = node.depth == depth or node.yes is None or node.no is None
        return [] if is_end else [nodes[node.yes or 0], nodes[node.no or 0]]

    def place(node: Node) -> float:
        if not sides(node):
            ends.append(node)
        heights[node.node] = float(np.mean([*map(place, sides(node))] or len(ends) - 1))
        return heights[node.node]

    place(nodes[0])
    levels = max(node.depth for node in ends) + 1
    ax = style.axes(ax, 0.7 + 0.55 * len(ends), 0.4 + 2.3 * levels)
    for node in (nodes[number] for number in heights):
        x, y = node.depth, heights[node.node]
        for child, answer in zip(sides(node), ("yes", "no"), strict=False):
            to = heights[child.node]
            ax.plot([x, x, x + 1], [y, to, to], color=style.GREY, linewidth=0.9)
            ax.text(x + 0.5, to, answer, fontsize=7, ha="center", va="bottom", color=style.INK)
        text, colour = _box(node, bool(sides(node)))
        frame = {"boxstyle": "round,pad=0.3", "facecolor": colour, "edgecolor": style.GREY}
        ax.text(x, y, text, fontsize=8, ha="center", va="center", bbox=frame, linespacing=1)
    ax.set(xlim=(-0.5, levels - 0.5), ylim=(len(ends) - 0.4, -0.6))
    ax.set_axis_off()
    title, output = f"tree {nodes[0].tree}", nodes[0].output
    if (outputs := len(model.ensemble.base)) > 1 and output is not None:
        title += f", for {style.label(output_names(model, outputs)[output])}"
    ax.set_title(title, fontsize=10)
    return ax


def _box(node: Node, is_open: bool) -> tuple[str, str]:
    rows = counted(node.rows, "row")
    if is_open:
        name, condition = printable(node.column or ""), node.condition or ""
        return f"{style.label(name, 26)}\n{style.label(condition[len(name) + 1 :], 26, 2)}", "white"
    if node.value is None:
        return f"more splits…\n{rows}", "#eef0f2"
    values = ", ".join(number_text(value, 3) for value in node.value[:3])
    colour = "#eef0f2" if len(node.value) > 1 else "#fbe3d2" if node.value[0] > 0 else "#d9e8f8"
    return f"{values}{', …' * (len(node.value) > 3)}\n{rows}", colour
