"""One tree, from left to right, so that labels have room however many leaves it has."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anyboost.explain.trees import Node, TreeReader
from anyboost.explain.wording import number_text, printable
from anyboost.plot import _style as style


def tree(model: Any, tree: int = 0, *, depth: int = 4, ax: Axes | None = None) -> Axes:
    """The tree with this number, down to `depth` conditions."""
    if not isinstance(depth, Integral) or not 1 <= depth <= 12:
        raise ValueError(f"depth must be from 1 to 12, and tree_text shows any more; got {depth!r}")
    nodes = TreeReader(model._fitted(), model._schema).nodes(tree, listed=3)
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
    root = nodes[0]
    title = f"tree {root.tree}"
    if (outputs := len(model._ensemble.base)) > 1 and root.output is not None:
        title += f", for {style.label(style.output_names(model, outputs)[root.output])}"
    ax.set_title(title, fontsize=10)
    return ax


def _box(node: Node, is_open: bool) -> tuple[str, str]:
    rows = f"{node.rows:,} row{'s' * (node.rows != 1)}"
    if is_open:
        name, condition = printable(node.column or ""), node.condition or ""
        return f"{style.label(name, 26)}\n{style.label(condition[len(name) + 1 :], 26, 2)}", "white"
    if node.value is None:
        return f"more splits…\n{rows}", "#eef0f2"
    values = ", ".join(number_text(value, 3) for value in node.value[:3])
    colour = "#eef0f2" if len(node.value) > 1 else "#fbe3d2" if node.value[0] > 0 else "#d9e8f8"
    return f"{values}{', …' * (len(node.value) > 3)}\n{rows}", colour
