"""From raw scores to the graph's outputs, as `losses.links` and the estimators do it."""

from collections.abc import Callable

import numpy as np

from anyboost.data.values import level_text
from anyboost.formats.onnx.graph import INT64, Graph
from anyboost.runtime.arrays import Array


def _sigmoid(graph: Graph, scores: str) -> str:
    # The runtime's own Sigmoid loses the small values' digits.
    return graph.add(
        "Reciprocal", graph.add("Add", graph.add("Exp", graph.add("Neg", scores)), 1.0)
    )


def _shares(graph: Graph, scores: str, outputs: int) -> str:
    if outputs == 1:
        shares = graph.add("Add", graph.add("Mul", scores, [-0.5, 0.5]), 0.5)
        return graph.add("Clip", shares, 0.0, 1.0)
    voted = graph.add("Greater", graph.add("ReduceMax", graph.add("Abs", scores), [1]), 0.0)
    return graph.add("Where", voted, scores, 1 / outputs)


def _against_rest(graph: Graph, scores: str, _: int) -> str:
    tail = graph.add("Exp", graph.add("Mul", graph.add("Abs", scores), -2.0))
    head = graph.add("Min", graph.add("Mul", scores, 2.0), 0.0)
    return graph.add(
        "Softmax", graph.add("Sub", head, graph.add("Log", graph.add("Add", tail, 1.0)))
    )


_LINKS: dict[str, Callable[[Graph, str, int], str]] = {
    "identity": lambda graph, scores, _: scores,
    "log": lambda graph, scores, _: graph.add("Exp", scores),
    "sigmoid": lambda graph, scores, _: _sigmoid(graph, scores),
    "sorted": lambda graph, scores, size: graph.add("TopK", scores, [size], results=2, largest=0),
    "logit": lambda graph, scores, _: _sigmoid(graph, graph.add("Mul", scores, [-1.0, 1.0])),
    "half_logit": lambda graph, scores, _: _sigmoid(graph, graph.add("Mul", scores, [-2.0, 2.0])),
    "softmax": lambda graph, scores, _: graph.add("Softmax", scores),
    "shares": _shares,
    "against_rest": _against_rest,
}


def add_outputs(graph: Graph, scores: str, outputs: int, link: str, classes: Array | None) -> None:
    if link not in _LINKS:
        raise ValueError(f"to_onnx cannot export a model whose link is {link!r}")
    response = _LINKS[link](graph, scores, outputs)
    if classes is None and outputs == 1:
        graph.output("prediction", graph.flatten(response), float)
    elif classes is None:
        graph.output("prediction", response, float, outputs)
    else:
        if outputs == len(classes):
            chosen = graph.add("ArgMax", scores, axis=1, keepdims=0)
        else:
            chosen = graph.add("Cast", graph.add("Greater", graph.flatten(scores), 0.0), to=INT64)
        labels = _labels(classes)
        graph.output("prediction", graph.add("Gather", labels, chosen), labels.dtype)
        graph.output("probabilities", response, float, len(classes))


def _labels(classes: Array) -> Array:
    """Numbers and truth values stay so, and anything else becomes text."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    if plain.dtype.kind in "biuf":
        return plain.astype(np.float64) if plain.dtype.kind == "f" else plain
    return np.array([level_text(label) for label in classes], object)
