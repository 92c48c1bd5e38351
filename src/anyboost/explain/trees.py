"""A model's trees, node by node, with the user's names for columns and categories."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, cast

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Column, Schema
from anyboost.explain.wording import number_text, value_text
from anyboost.learners.tree_term import LinearTreeTerm, TreeTerm
from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array
from anyboost.utils.text import counted, printable

_LISTED = 8  # categories in one line of text


@dataclass
class Node:
    """A row of `tree_table`. Rows for which the condition holds go to `yes`."""

    tree: int
    round: int
    output: int | None
    node: int
    depth: int = 0
    column: str | None = None
    condition: str | None = None
    threshold: float | None = None
    categories: list[str] | None = None
    unseen: bool | None = None
    missing: bool | None = None
    yes: int | None = None
    no: int | None = None
    gain: float | None = None
    rows: int = 0
    leaf: int | None = None
    value: list[float] | None = None
    slopes: str | None = None  # what a linear leaf adds to its value


class TreeReader:
    """Describes the trees of all the stages, numbered as the columns of `Ensemble.apply`."""

    def __init__(self, ensemble: Ensemble, schema: Schema) -> None:
        self.ensemble, self.schema = ensemble, schema
        self._by_level: dict[int, Array | None] = {}
        self._trees: list[tuple[int, TreeTerm, int]] = []  # each one's round, term and place in it
        for number, part in ensemble.tree_parts.items():
            stage, joined = ensemble.stages[number], cast(TreeTerm, part.term)
            counts = [len(cast(TreeTerm, term).forest) for term in stage.terms]
            rounds = stage.start + np.arange(len(counts)).repeat(counts)
            self._trees += [(done, joined, place) for place, done in enumerate(rounds.tolist())]
        if ensemble.stages and not self._trees:
            raise ValueError("this model has no trees to show: its learner is not 'tree'")

    def nodes(self, tree: int, listed: int = _LISTED) -> list[Node]:
        """Return a tree's splits in the order grown, so the root is first, and then its leaves."""
        if not isinstance(tree, Integral) or not -len(self._trees) <= tree < len(self._trees):
            raise ValueError(
                f"tree must be a number below {len(self._trees)}, the model's count of trees; "
                f"got {tree!r}"
            )
        number, term, place = self._trees[tree]
        forest = term.forest.part(place, place + 1)
        splits, values = len(forest.splits), forest.values / self.ensemble.divisor
        output = int(forest.outputs[0]) if values.shape[1] == 1 else None
        tree = int(tree) % len(self._trees)
        nodes = [Node(tree, number, output, node) for node in range(2 * splits + 1)]
        for leaf, node in enumerate(nodes[splits:]):
            node.leaf, node.rows = leaf, int(forest.leaf_rows[leaf])
            node.value = values[leaf].tolist()
        if isinstance(term, LinearTreeTerm):
            self._describe_slopes(nodes[splits:], term, place)
        below = forest.children()
        below = np.where(below < 0, splits + ~below, below).tolist()
        for node, split, sides in zip(nodes, forest.splits, below, strict=False):
            node.gain = float(split["gain"])
            yes = self._describe(node, split, forest, listed)
            node.yes, node.no = sides[yes], sides[1 - yes]
            for side in sides:
                nodes[side].depth = node.depth + 1
        for split in reversed(range(splits)):
            nodes[split].rows = sum(nodes[side].rows for side in below[split])
        return nodes

    def _describe(self, node: Node, split: Any, forest: Forest, listed: int) -> int:
        """Fill in the condition, and return the side on which it holds: 0 for the left."""
        position, threshold = int(split["column"]), float(split["threshold"])
        derivation, missing_left = self.ensemble.derivation, bool(split["missing_left"])
        column = derivation.describe(position, self.schema)
        if split["table"] >= 0:
            bits = forest.tables[split["table"] :][: len(column.levels) // 8 + 1]
            sides = np.unpackbits(bits, count=len(column.levels) + 1, bitorder="little")
            return _describe_levels(node, column, np.append(sides > 0, not missing_left), listed)
        if position >= len(derivation.kept):
            features, part = derivation.locate(position)
            if position not in self._by_level:
                self._by_level[position] = features.by_level(part)
            if (values := self._by_level[position]) is not None:  # a threshold picks categories
                column = self.schema.columns[features.origins[part, 0]]
                return _describe_levels(node, column, values > threshold, listed)
        _describe_number(node, column, threshold, missing_left)
        return 0

    def _describe_slopes(self, leaves: list[Node], term: LinearTreeTerm, tree: int) -> None:
        derivation, linear = self.ensemble.derivation, term.linear
        for one, position in enumerate(linear.columns[tree, linear.columns[tree] >= 0].tolist()):
            column = derivation.describe(position, self.schema)
            for leaf, node in enumerate(leaves, term.forest.starts[tree] + tree):
                if (slopes := linear.slopes[leaf, one]).any():
                    factors = ", ".join(number_text(slope, 6) for slope in slopes)
                    centre = number_text(linear.centres[leaf, one] + column.origin, 10)
                    line = f"+ [{factors}] * ({printable(column.name)} - {centre})"
                    node.slopes = f"{node.slopes} {line}" if node.slopes else line

    def table(self) -> Any:
        import pyarrow as pa

        wide = any(term.forest.values.shape[1] > 1 for _, term, _ in self._trees)
        types = {
            **dict.fromkeys(("column", "condition", "slopes"), pa.large_string()),
            **dict.fromkeys(("threshold", "gain"), pa.float64()),
            **dict.fromkeys(("unseen", "missing"), pa.bool_()),
            "categories": pa.large_list(pa.large_string()),
            "value": pa.list_(pa.float64()) if wide else pa.float64(),
        }
        nodes = [node for tree in range(len(self._trees)) for node in self.nodes(tree)]
        columns = {one.name: [getattr(node, one.name) for node in nodes] for one in fields(Node)}
        if not any(columns["slopes"]):
            del columns["slopes"]
        if not wide:
            columns["value"] = [value and value[0] for value in columns["value"]]
        return pa.table({n: pa.array(v, types.get(n, pa.int64())) for n, v in columns.items()})

    def text(self, tree: int) -> str:
        nodes, lines = self.nodes(tree), []
        pending = [(nodes[0], False)]  # not by recursion, as a tree can be thousands deep
        while pending:
            node, is_else = pending.pop()
            if is_else:
                lines.append("    " * (node.depth - 1) + "else:")
            if node.yes is None or node.no is None:
                values = ", ".join(number_text(value, 6) for value in node.value or ())
                values += f" {node.slopes}" if node.slopes else ""
                line = f"{values}  (leaf {node.leaf}, {counted(node.rows, 'row')})"
            else:
                line = f"if {node.condition}:"
                pending += (nodes[node.no], True), (nodes[node.yes], False)
            lines.append("    " * node.depth + line)
        return "\n".join(lines)


def _describe_number(node: Node, column: Column, threshold: float, missing_left: bool) -> None:
    node.column, node.threshold, node.missing = column.name, threshold + column.origin, missing_left
    name = printable(column.name)
    if column.kind == "ordinal":
        node.unseen = missing_left
    if threshold == np.inf and not missing_left:
        node.condition = f"{name} is not missing"
    elif column.kind == "boolean" and 0 <= threshold < 1:
        node.condition = f"{name} is False"
    elif column.kind == "ordinal":
        node.categories = [level for rank, level in enumerate(column.levels) if rank <= threshold]
        node.condition = f"{name} <= {(node.categories or [''])[-1]!r}"
    else:
        node.condition = f"{name} <= {value_text(column, threshold, digits=10)}"
    node.condition += " or missing" * missing_left


def _describe_levels(node: Node, column: Column, right: Array, listed: int) -> int:
    """Do `_describe` for a category. `right` flags each level, then unseen and missing values."""
    yes = int(2 * right[:-2].sum() <= len(column.levels))  # the side with the shorter list
    holds = right == yes
    node.column, node.unseen, node.missing = column.name, bool(holds[-2]), bool(holds[-1])
    node.categories = levels = [column.levels[code] for code in np.flatnonzero(holds[:-2]).tolist()]
    shown = [repr(level) for level in levels[:listed]]
    if len(levels) > listed:
        shown.append(f"{len(levels) - listed:,} more")
    name, cases = printable(column.name), ["unseen"] * node.unseen + ["missing"] * node.missing
    if levels or not cases:
        node.condition = " or ".join([f"{name} in {{{', '.join(shown)}}}", *cases])
    else:
        node.condition = f"{name} is {' or '.join(cases)}"
    return yes
