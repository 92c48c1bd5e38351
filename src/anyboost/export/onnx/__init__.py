"""A model as an ONNX graph that works in double precision throughout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anyboost.boosting.levels import forget_unused
from anyboost.data.sources.values import level_text
from anyboost.explain.wording import Outputs
from anyboost.export.onnx.columns import GraphColumns
from anyboost.export.onnx.graph import DOUBLE, INT64, Graph
from anyboost.export.onnx.terms import add_part
from anyboost.losses.links import LINKS, link_of_parameters
from anyboost.utils.arrays import Array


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
        scores = add_part(columns, part, scores, outputs)
    if ensemble.divisor != 1:
        scores = graph.add("Div", scores, float(ensemble.divisor))
    _add_outputs(graph, scores, model, threshold)
    return graph.model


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
    if link != link_of_parameters(LINKS[link].parts):
        raise ValueError(f"to_onnx cannot export a model whose link is {link!r}")
    parts = enumerate(LINKS[link].parts)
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
