"""A model's trees, node by node, with the user's names for columns and categories."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Column, Schema
from anyboost.explain.parts import values_by_code
from anyboost.explain.wording import number_text, printable, value_text
from anyboost.learners.tree_term import TreeTerm
from anyboost.runtime.arrays import Array
from anyboost.tree.forest import Forest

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


@dataclass
class TreeReader:
    ensemble: Ensemble
    schema: Schema
    _looked_up: dict[int, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._trees: list[tuple[int, Forest, int]] = []
        for number, term in enumerate(self.ensemble.terms):
            if not isinstance(term, TreeTerm):
                raise ValueError("this model has no trees to show: its learner is not 'tree'")
            self._trees += [(number, term.forest, place) for place in range(len(term.forest))]

    def nodes(self, tree: int, listed: int = _LISTED) -> list[Node]:
        """The splits in the order grown, so the root is first, and then the leaves."""
        if not isinstance(tree, Integral) or not -len(self._trees) <= tree < len(self._trees):
            raise ValueError(
                f"tree must be a number below {len(self._trees)}, the model's count of trees; "
                f"got {tree!r}"
            )
        number, forest, place = self._trees[tree]
        forest = forest.part(place, place + 1)
        splits, values = len(forest.splits), forest.values / self.ensemble.divisor
        output = int(forest.outputs[0]) if values.shape[1] == 1 else None
        tree = int(tree) % len(self._trees)
        nodes = [Node(tree, number, output, node) for node in range(2 * splits + 1)]
        for leaf, node in enumerate(nodes[splits:]):
            node.leaf, node.rows, node.value = (
                leaf,
                int(forest.leaf_rows[leaf]),
                values[leaf].tolist(),
            )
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
        if derivation is None or position < len(derivation.kept):
            column = self.schema.columns[
                position if derivation is None else derivation.kept[position]
            ]
            if split["table"] < 0:
                return _describe_number(node, column, threshold, missing_left)
            bits = forest.tables[split["table"] :][: len(column.levels) // 8 + 1]
            sides = np.unpackbits(bits, count=len(column.levels) + 1, bitorder="little")
            return _describe_levels(node, column, np.append(sides > 0, not missing_left), listed)
        width = derivation.lookups.values.shape[1]
        lookup, part = divmod(position - len(derivation.kept), width)
        sources = derivation.lookups.columns(lookup)
        if len(sources) == 1:  # a threshold on one column's statistic is a set of its categories
            if lookup not in self._looked_up:
                self._looked_up[lookup] = values_by_code(derivation, lookup)
            right = self._looked_up[lookup][:, part] > threshold
            return _describe_levels(node, self.schema.columns[sources[0]], right, listed)
        kind = "count" if part == width - 1 else "statistic" + f"_{part}" * (width > 2)
        name = f"{kind}({', '.join(self.schema.names[source] for source in sources)})"
        _describe_number(node, Column(name), threshold, missing_left=False)
        node.missing = None  # the lookup has a value for every row
        return 0

    def table(self) -> Any:
        import pyarrow as pa

        wide = any(forest.values.shape[1] > 1 for _, forest, _ in self._trees)
        types = {
            **dict.fromkeys(("column", "condition"), pa.large_string()),
            **dict.fromkeys(("threshold", "gain"), pa.float64()),
            **dict.fromkeys(("unseen", "missing"), pa.bool_()),
            "categories": pa.large_list(pa.large_string()),
            "value": pa.list_(pa.float64()) if wide else pa.float64(),
        }
        nodes = [node for tree in range(len(self._trees)) for node in self.nodes(tree)]
        cells = {one.name: [getattr(node, one.name) for node in nodes] for one in fields(Node)}
        if not wide:
            cells["value"] = [value and value[0] for value in cells["value"]]
        return pa.table({n: pa.array(own, types.get(n, pa.int64())) for n, own in cells.items()})

    def text(self, tree: int) -> str:
        return "\n".join(_lines(self.nodes(tree)))


def _describe_number(node: Node, column: Column, threshold: float, missing_left: bool) -> int:
    node.column, node.threshold, node.missing = column.name, threshold + column.origin, missing_left
    name = printable(column.name)
    if threshold == np.inf and not missing_left:
        node.condition = f"{name} is not missing"
        return 0
    if column.kind == "boolean" and 0 <= threshold < 1:
        node.condition = f"{name} is False"
    else:
        node.condition = f"{name} <= {value_text(column, threshold, digits=10)}"
    node.condition += " or missing" * missing_left
    return 0


def _describe_levels(node: Node, column: Column, right: Array, listed: int) -> int:
    """`right` has a flag for each level, then for unseen and missing values."""
    yes = int(2 * right[:-2].sum() <= len(column.levels))  # the side with the shorter list
    holds = right == yes
    node.column, node.unseen, node.missing = column.name, bool(holds[-2]), bool(holds[-1])
    node.categories = levels = [column.levels[code] for code in np.flatnonzero(holds[:-2]).tolist()]
    shown = [
        *map(repr, levels[:listed]),
        *[f"{len(levels) - listed:,} more"] * (len(levels) > listed),
    ]
    cases = [f"in {{{', '.join(shown)}}}"] * bool(levels)
    cases += ["unseen"] * node.unseen + ["missing"] * node.missing
    node.condition = f"{printable(column.name)} {'' if levels else 'is '}{' or '.join(cases)}"
    if not cases:
        node.condition = f"{printable(column.name)} in {{}}"
    return yes


def _lines(nodes: list[Node]) -> Iterator[str]:
    pending: list[Node | str] = [nodes[0]]  # not by recursion, as a tree can be thousands deep
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            yield node
            continue
        indent = "    " * node.depth
        if node.yes is None or node.no is None:
            values = ", ".join(number_text(value, 6) for value in node.value or ())
            yield f"{indent}{values}  (leaf {node.leaf}, {node.rows:,} row{'s' * (node.rows != 1)})"
        else:
            yield f"{indent}if {node.condition}:"
            pending += nodes[node.no], f"{indent}else:", nodes[node.yes]
