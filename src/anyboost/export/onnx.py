"""A model as an ONNX graph that works in double precision throughout."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Part
from anyboost.boosting.levels import forget_unused
from anyboost.data.binning.bands import Bands, in_single
from anyboost.data.sources.values import level_text
from anyboost.explain.wording import Outputs
from anyboost.export.graph import DOUBLE, INT64, Graph, GraphColumns
from anyboost.learners.effects import Effect, EffectTerm
from anyboost.learners.glass_box.term import TableTerm
from anyboost.learners.network.term import NetworkTerm, Use
from anyboost.learners.tree_term import REGRESSORS, LinearTreeTerm, TreeTerm, numbered
from anyboost.losses.links import LINKS
from anyboost.tree.forest import Forest
from anyboost.utils.arrays import Array

_GROUP_COLUMNS = 256  # doubles that a group of trees needs for each row, roughly
_GROUP_VALUES = 64  # linear trees times the width of their leaves, which sets a row's memory
_BITS_OF_BYTES = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float64)


def to_onnx(model: Outputs, has_offset: bool, threshold: float | None) -> Any:
    schema, ensemble = forget_unused(model.schema, model.ensemble)
    parts = ensemble.readable_parts("to_onnx")
    graph, outputs = Graph(schema.names), len(ensemble.base)
    columns = GraphColumns(graph, schema, ensemble.derivation)
    base = graph.constant(ensemble.base[None])
    if has_offset:
        is_narrow = model.link.has_one_target
        offset = graph.input(graph.free_name("offset"), DOUBLE, 1 if is_narrow else outputs)
        offset = graph.add("Mul", offset, np.eye(1, outputs)) if is_narrow else offset
        base = graph.add("Add", offset, base)
    shape = graph.add("Concat", columns.row_count, np.array([outputs]), axis=0)
    scores = graph.add("Expand", base, shape)
    for part in parts:
        scores = _add_part(columns, part, scores, outputs, ensemble.derivation.levels)
    if ensemble.divisor != 1:
        scores = graph.add("Div", scores, float(ensemble.divisor))
    _add_outputs(graph, scores, model, threshold)
    return graph.model


def _add_part(columns: GraphColumns, part: Part, before: str, outputs: int, levels: Array) -> str:
    """Return the scores, shaped (rows, outputs), with what a part adds to those `before`."""
    graph, term, scores = columns.graph, part.term, before
    if isinstance(term, TreeTerm):
        columns.check_resolution(term.forest)
        scores = _add_trees(columns, term.forest, scores, outputs)
    if isinstance(term, LinearTreeTerm):
        scores = _add_slopes(columns, term, scores, outputs)
    if isinstance(term, EffectTerm):
        totals = [graph.column(scores, output) for output in range(outputs)]
        for effect in term.effects:
            value = _evaluate(graph, effect, columns[effect.column], term.clips)
            totals[effect.output] = graph.add("Add", totals[effect.output], value)
        scores = graph.side_by_side(totals)
    if isinstance(term, TableTerm):
        scores = graph.add("Add", scores, _tables(columns, term, levels))
    if isinstance(term, NetworkTerm):
        for use in term.uses:
            scores = graph.add("Add", scores, _networks(columns, use))
    if part.outside is None:
        return scores
    return graph.add("Where", graph.add("Equal", columns[part.outside], 0.0), scores, before)


def _add_trees(columns: GraphColumns, forest: Forest, scores: str, outputs: int) -> str:
    """Add the trees as TreeEnsemble nodes.

    That operator's own test of membership walks a list, which is slow for thousands of levels. So
    each categorical test is looked up in a table of bits beforehand, and the trees read it as a 0/1
    column. A group of trees at a time keeps those columns few.
    """
    graph, splits = columns.graph, forest.splits
    numeric = np.unique(splits["column"][splits["table"] < 0])
    numbers = [columns.numbers(numeric)] if len(numeric) else []
    bits = graph.constant(_BITS_OF_BYTES) if (splits["table"] >= 0).any() else ""
    for group in _groups(forest, max(_GROUP_COLUMNS, len(numeric))):
        is_bare = np.diff(group.starts) == 0
        if is_bare.any():
            constant, values = np.zeros(outputs), group.values[group.leaf_starts[:-1][is_bare]]
            np.add.at(constant, group.outputs[is_bare, None] + np.arange(values.shape[1]), values)
            scores = graph.add("Add", scores, constant)
        if is_bare.all():
            continue
        features, parts = np.searchsorted(numeric, group.splits["column"]), numbers
        if (is_test := group.splits["table"] >= 0).any():
            tests, places = _tests(columns, group, bits)
            features[is_test], parts = len(numeric) + places[is_test], [*numbers, tests]
        total = _sum(graph, group, graph.side_by_side(parts), features, outputs)
        scores = graph.add("Add", scores, total)
    return scores


def _groups(forest: Forest, budget: int) -> Iterator[Forest]:
    width, tests = forest.values.shape[1], np.append(0, np.cumsum(forest.splits["table"] >= 0))
    needs = np.diff(tests[forest.starts]) + width * (width > 1)
    ends = np.flatnonzero(np.diff(needs.cumsum() // budget)) + 1
    return map(forest.part, [0, *ends], [*ends, len(forest)])


def _tests(columns: GraphColumns, forest: Forest, bits: str) -> tuple[str, Array]:
    """Return a matrix with 1 where a row goes right, and each categorical split's column in it."""
    graph, splits, places = columns.graph, forest.splits, np.zeros(len(forest.splits), np.int64)
    packed, width = [], 0
    for column in np.unique(splits["column"][splits["table"] >= 0]).tolist():
        at, levels = np.flatnonzero(splits["column"] == column), forest.levels[column]
        tables = forest.tables[splits["table"][at, None] + np.arange(levels // 8 + 1)]
        right = np.unpackbits(tables, axis=1, count=levels + 1, bitorder="little")
        right[:, -1] = splits["missing_left"][at] == 0
        distinct: dict[bytes, int] = {}
        places[at] = [width + distinct.setdefault(test.tobytes(), len(distinct)) for test in right]
        right = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
        table = np.packbits(right.T, axis=1, bitorder="little")
        packed.append(graph.add("Gather", table, graph.flatten(columns[column])))
        width += 8 * table.shape[1]
    spread = graph.add("Gather", bits, graph.add("Cast", graph.side_by_side(packed), to=INT64))
    return graph.add("Flatten", spread), places


def _number_leaves(forest: Forest, below: Array) -> tuple[Array, Array]:
    """Return the leaves in the graph's order, and the ids of each split's children, (splits, 2).

    The operator numbers leaves and branches apart, but onnxruntime 1.21 to 1.23 take a root whose
    children have the same id for a leaf. So such a root's leaf swaps ids with another of its tree.
    """
    places = np.where(below < 0, ~below, below)
    trees = np.flatnonzero(np.diff(forest.starts))
    left, right = places[forest.starts[trees]].T
    clashing, first = left[left == right], forest.leaf_starts[trees[left == right]]
    others = np.where(clashing == first, first + 1, first)
    leaves = np.arange(len(forest.values))
    leaves[clashing], leaves[others] = others, clashing
    places[below < 0] = leaves[places[below < 0]]  # a swap is its own inverse
    return leaves, places


def _sum(graph: Graph, forest: Forest, matrix: str, features: Array, outputs: int) -> str:
    """Return the sum of the trees that have splits."""
    splits, below, counts = forest.splits, forest.children(), np.diff(forest.starts)
    grown, width = counts > 0, forest.values.shape[1]
    # The operator's leaves have one value. So a tree with more gives a leaf's number, to look up.
    targets = forest.outputs if width == 1 else (grown.cumsum() - 1).clip(0)
    leaves, places = _number_leaves(forest, below)
    is_test = splits["table"] >= 0
    total = graph.add(
        "TreeEnsemble",
        matrix,
        n_targets=outputs if width == 1 else int(grown.sum()),
        tree_roots=forest.starts[:-1][grown].tolist(),
        nodes_modes=np.zeros(len(splits), np.uint8),  # true if at most the threshold
        nodes_featureids=features.tolist(),
        nodes_splits=np.where(is_test, 0.5, splits["threshold"]),
        nodes_missing_value_tracks_true=splits["missing_left"].tolist(),
        nodes_truenodeids=places[:, 0].tolist(),
        nodes_trueleafs=(below[:, 0] < 0).astype(int).tolist(),
        nodes_falsenodeids=places[:, 1].tolist(),
        nodes_falseleafs=(below[:, 1] < 0).astype(int).tolist(),
        leaf_targetids=targets.repeat(counts + 1).tolist(),
        leaf_weights=forest.values[leaves, 0] if width == 1 else leaves.astype(np.float64),
    )
    if width == 1:
        return total
    table = np.zeros((len(forest.values), outputs))
    starts = forest.outputs.repeat(counts + 1)
    np.put_along_axis(table, starts[:, None] + np.arange(width), forest.values, axis=1)
    values = graph.add("Gather", table, graph.add("Cast", total, to=INT64))
    return graph.add("ReduceSum", values, [1], keepdims=0)


def _add_slopes(columns: GraphColumns, term: LinearTreeTerm, scores: str, outputs: int) -> str:
    """Add the slopes of linear leaves. Trees give each row's leaf, whose slopes are looked up."""
    graph, width = columns.graph, term.forest.values.shape[1]
    for group in term.parts(max(1, _GROUP_VALUES // width)):
        forest, linear = group.forest, group.linear
        if not len(used := np.unique(linear.columns[linear.columns >= 0])):
            continue
        firsts = graph.constant(forest.leaf_starts[:-1].astype(float))
        leaves = _add_trees(columns, numbered(forest), firsts, len(forest))
        leaves = graph.add("Cast", leaves, to=INT64)
        # These are shaped (rows, trees, regressors).
        x = graph.add("Gather", columns.numbers(used), used.searchsorted(linear.columns), axis=1)
        low, high = np.moveaxis(linear.bounds, -1, 0)
        clipped = graph.add("Min", graph.add("Max", x, low), high)
        deviations = graph.add("Sub", clipped, graph.add("Gather", linear.centres, leaves))
        deviations = graph.add("Where", graph.add("IsNaN", x), 0.0, deviations)
        slopes = graph.add("Gather", linear.slopes, leaves)
        parts = graph.add("Mul", graph.add("Unsqueeze", deviations, [3]), slopes)
        # A matrix of zeros and ones sends each part to its output.
        targets = forest.outputs.repeat(REGRESSORS)[:, None] + np.arange(width)
        total = graph.add("MatMul", graph.add("Flatten", parts), np.eye(outputs)[targets.ravel()])
        scores = graph.add("Add", scores, total)
    return scores


def _evaluate(graph: Graph, effect: Effect, values: str, clips: bool) -> str:
    """Return an effect at a column's values, as `EffectTerm` evaluates it."""
    edges, polynomials = effect.edges, effect.polynomials
    if not len(edges):
        return graph.add("Gather", polynomials[:, 0], values)
    missing = graph.add("IsNaN", values)
    if clips:
        values = graph.add("Clip", values, edges[0], edges[-1])
    is_above = graph.add("Greater", values, np.append(edges[1:-1], np.inf))
    bins = graph.add("ReduceSum", graph.add("Cast", is_above, to=INT64), [1])
    widths = np.where(np.diff(edges) > 0, np.diff(edges), 1)
    shifted = graph.add("Sub", values, graph.add("Gather", edges, bins))
    positions = graph.add("Div", shifted, graph.add("Gather", widths, bins))
    total = graph.add("Gather", polynomials[:, -1], bins)
    for coefficients in polynomials.T[-2::-1]:
        total = graph.add("Mul", total, positions)
        total = graph.add("Add", total, graph.add("Gather", coefficients, bins))
    return graph.add("Where", missing, polynomials[-1, 0], total)


def _tables(columns: GraphColumns, term: TableTerm, levels: Array) -> str:
    """Return the sum of a glass box's tables."""
    graph, cells = columns.graph, []
    for table, start in zip(term.layout.tables, term.layout.starts.tolist(), strict=False):
        *first, cell = (_band(graph, own, columns[own.column], levels[own.column]) for own in table)
        if first:
            cell = graph.add("Add", graph.add("Mul", first[0], table[1].size), cell)
        cells.append(graph.add("Add", cell, start))
    values = graph.add("Gather", np.ascontiguousarray(term.values.T), graph.side_by_side(cells))
    return graph.add("ReduceSum", values, [1], keepdims=0)


def _band(graph: Graph, bands: Bands, values: str, levels: int) -> str:
    """Do as `Bands.locate` does, for a column of numbers or of so many codes."""
    if levels:
        return graph.add("Gather", bands.locate(np.r_[:levels, np.nan]), values)
    is_above = graph.add("Greater", values, np.append(bands.edges, np.inf))
    band = graph.add("ReduceSum", graph.add("Cast", is_above, to=INT64), [1])
    matched = np.union1d(bands.apart, in_single(bands.apart))
    for value, place in zip(matched.tolist(), bands.locate(matched).tolist(), strict=True):
        band = graph.add("Where", graph.add("Equal", values, value), place, band)
    return graph.add("Where", graph.add("IsNaN", values), bands.size - 1, band)


def _networks(columns: GraphColumns, use: Use) -> str:
    """Return what a committee adds, as `learners.network.kernels` computes it."""
    graph, knots, outputs = columns.graph, use.committee.knots, len(use.factors)
    parts = [use.committee.parts(network) for network in range(len(use.committee.weights))]
    tables, total = np.hstack([table for table, _ in parts]), ""
    embeddings = [
        _embed(
            graph, columns[position], knots.of(column), tables[slice(*knots.starts[column:][:2])]
        )
        for column, position in enumerate(use.columns.tolist())
    ]
    # Its columns are by the table's column, then by network, then by channel.
    inputs, places = graph.side_by_side(embeddings), np.arange(len(embeddings) * tables.shape[1])
    for network, (_, (first, *others)) in enumerate(parts):
        own = places.reshape(len(embeddings), len(parts), -1)[:, network].ravel()
        units = graph.add("MatMul", graph.add("Gather", inputs, own, axis=1), first[: len(own)])
        units = graph.add("Add", units, first[-1])
        for matrix in others:
            lengths = graph.add("Sqrt", graph.add("Add", graph.add("Mul", units, units), 1.0))
            units = graph.add("Mul", units, graph.add("Add", graph.add("Div", units, lengths), 1.0))
            halves = np.vstack([matrix[:-1] / 2, 0 * matrix[-1]])  # the last input is a constant
            units = graph.add("Add", graph.add("MatMul", units, halves), matrix[-1])
        total = graph.add("Add", total, units) if total else units
    return graph.add("Mul", graph.add("Gather", total, np.arange(outputs), axis=1), use.factors)


def _embed(graph: Graph, values: str, knots: Array, table: Array) -> str:
    """Return a column's rows of a table, which has one for each slot; see `Knots`."""
    if not len(knots):
        return graph.add("Gather", table, graph.flatten(values))
    widths, clipped = np.diff(knots), graph.add("Clip", values, knots[0], knots[-1])
    ramps = graph.add("Div", graph.add("Sub", clipped, knots[:-1]), np.where(widths > 0, widths, 1))
    rises = graph.add("MatMul", graph.add("Clip", ramps, 0.0, 1.0), np.diff(table[:-1], axis=0))
    return graph.add(
        "Where", graph.add("IsNaN", values), table[-1], graph.add("Add", rises, table[0])
    )


def _add_outputs(graph: Graph, scores: str, model: Outputs, threshold: float | None) -> None:
    """Add the prediction, and then any probabilities or the scores of a distribution."""
    outputs, link, classes = len(model.ensemble.base), model.link, model.ranked_classes
    response = _response(graph, scores, outputs, model.ensemble.link)
    if link.distribution is not None:
        graph.output("prediction", graph.flatten(response), float)
        graph.output("scores", scores, float, outputs)
    elif link.is_multilabel:
        present = graph.add("Cast", graph.add("Greater", scores, 0.0), to=INT64)
        graph.output("prediction", present, np.int64, outputs)
        graph.output("probabilities", response, float, outputs)
    elif classes is None and outputs == 1:
        graph.output("prediction", graph.flatten(response), float)
    elif classes is None:
        graph.output("prediction", response, float, outputs)
    else:
        if threshold is not None:
            second = graph.flatten(graph.column(response, 1))
            chosen = graph.add("Cast", graph.add("GreaterOrEqual", second, threshold), to=INT64)
        elif outputs == len(classes) or link.is_ordinal:
            ranked = response if link.is_ordinal else scores
            chosen = graph.add("ArgMax", ranked, axis=1, keepdims=0)
        else:
            chosen = graph.add("Cast", graph.add("Greater", graph.flatten(scores), 0.0), to=INT64)
        labels = _labels(classes)
        graph.output("prediction", graph.add("Gather", labels, chosen), labels.dtype)
        if model.class_ranks is not None:
            response = graph.add("Gather", response, model.class_ranks, axis=1)
        graph.output("probabilities", response, float, len(classes))


def _labels(classes: Array) -> Array:
    """Return the labels in a type that ONNX has: numbers, truth values, or else text."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    if plain.dtype.kind in "biuf":
        return plain.astype(np.float64) if plain.dtype.kind == "f" else plain
    return np.array([level_text(label) for label in classes], object)


def _response(graph: Graph, scores: str, outputs: int, link: str) -> str:
    if link in _LINKS:
        return _LINKS[link](graph, scores, outputs)
    parts = enumerate(LINKS[link].parts)  # any other link has one for each parameter
    columns = [_LINKS[part](graph, graph.column(scores, place), 1) for place, part in parts]
    return graph.side_by_side(columns)


# The inverse links, as `losses.links` computes them.


def _sigmoid(graph: Graph, scores: str, _: int = 0) -> str:
    # The runtime's own Sigmoid loses the small values' digits.
    odds_against = graph.add("Exp", graph.add("Neg", scores))
    return graph.add("Reciprocal", graph.add("Add", odds_against, 1.0))


def _sorted(graph: Graph, scores: str, outputs: int) -> str:
    # A spare row, as TopK in older onnxruntimes divides by zero when there are none.
    padded = graph.add("Concat", np.zeros((1, outputs)), scores, axis=0)
    ascending = graph.add("TopK", padded, [outputs], results=2, largest=0)
    return graph.add("Slice", ascending, [1], [np.iinfo(np.int64).max], [0])


def _shares(graph: Graph, scores: str, outputs: int) -> str:
    if outputs == 1:
        shares = graph.add("Add", graph.add("Mul", scores, [-0.5, 0.5]), 0.5)
        return graph.add("Clip", shares, 0.0, 1.0)
    voted = graph.add("Greater", graph.add("ReduceMax", graph.add("Abs", scores), [1]), 0.0)
    return graph.add("Where", voted, scores, 1 / outputs)


def _against_rest(graph: Graph, scores: str, _: int) -> str:
    tail = graph.add("Exp", graph.add("Mul", graph.add("Abs", scores), -2.0))
    head = graph.add("Min", graph.add("Mul", scores, 2.0), 0.0)
    log_sigmoids = graph.add("Sub", head, graph.add("Log", graph.add("Add", tail, 1.0)))
    return graph.add("Softmax", log_sigmoids)


def _lognormal_mean(graph: Graph, scores: str, _: int) -> str:
    variance = graph.add("Exp", graph.add("Mul", graph.column(scores, 1), 2.0))
    logarithm = graph.add("Add", graph.column(scores, 0), graph.add("Mul", variance, 0.5))
    return graph.add("Exp", logarithm)


def _ordered_classes(graph: Graph, scores: str, outputs: int) -> str:
    widths = graph.add("Exp", graph.add("Gather", scores, np.arange(1, outputs), axis=1))
    cuts = graph.add("MatMul", widths, np.triu(np.ones((outputs - 1, outputs)), 1))
    above = _sigmoid(graph, graph.add("Sub", graph.column(scores, 0), cuts))
    differences = np.eye(outputs, outputs + 1, 1) - np.eye(outputs, outputs + 1)
    return graph.add("Add", graph.add("MatMul", above, differences), np.eye(1, outputs + 1))


_LINKS: dict[str, Callable[[Graph, str, int], str]] = {
    "identity": lambda graph, scores, _: scores,
    "log": lambda graph, scores, _: graph.add("Exp", scores),
    **dict.fromkeys(("sigmoid", "each_logit", "multi_logit"), _sigmoid),
    "sorted": _sorted,
    "logit": lambda graph, scores, _: _sigmoid(graph, graph.add("Mul", scores, [-1.0, 1.0])),
    "half_logit": lambda graph, scores, _: _sigmoid(graph, graph.add("Mul", scores, [-2.0, 2.0])),
    "softmax": lambda graph, scores, _: graph.add("Softmax", scores),
    "shares": _shares,
    "against_rest": _against_rest,
    "ordinal": _ordered_classes,
    **dict.fromkeys(("normal", "student_t"), lambda graph, scores, _: graph.column(scores, 0)),
    "lognormal": _lognormal_mean,
    "negative_binomial": lambda graph, scores, _: graph.add("Exp", graph.column(scores, 0)),
}
