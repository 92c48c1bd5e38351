"""A model as an ONNX graph that works in double precision throughout."""

from typing import Any

import numpy as np

from anyboost.boosting.levels import forget_unused
from anyboost.data.schema import Schema
from anyboost.explain.outputs import Outputs
from anyboost.export.onnx.columns import GraphColumns
from anyboost.export.onnx.graph import DOUBLE, Graph
from anyboost.export.onnx.outputs import add_outputs
from anyboost.export.onnx.terms import add_part


def to_onnx(model: Outputs, schema: Schema, has_offset: bool, threshold: float | None) -> Any:
    schema, ensemble = forget_unused(schema, model.ensemble)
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
    add_outputs(graph, scores, model, threshold)
    return graph.model
