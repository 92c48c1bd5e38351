"""A model as an ONNX graph that works in double precision throughout."""

from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Schema
from anyboost.explain.parts import forest_or_effects
from anyboost.formats.onnx.columns import Columns, check_resolution
from anyboost.formats.onnx.effects import add_effects
from anyboost.formats.onnx.graph import DOUBLE, Graph
from anyboost.formats.onnx.outputs import add_outputs
from anyboost.formats.onnx.trees import add_trees
from anyboost.runtime.arrays import Array
from anyboost.tree.forest import Forest


def to_onnx(ensemble: Ensemble, schema: Schema, classes: Array | None, has_offset: bool) -> Any:
    model, outputs = forest_or_effects(ensemble, "to_onnx"), len(ensemble.base)
    graph = Graph(schema.names)
    columns = Columns(graph, schema, ensemble.derivation)
    base = graph.constant(ensemble.base[None])
    if has_offset:
        base = graph.add("Add", graph.input(graph.free_name("offset"), DOUBLE, outputs), base)
    shape = graph.add("Concat", columns.row_count, np.array([outputs]), axis=0)
    scores = graph.add("Expand", base, shape)
    if isinstance(model, Forest):
        check_resolution(model, schema, ensemble.derivation)
        scores = add_trees(graph, columns, model, scores, outputs)
    elif model is not None:
        scores = add_effects(graph, columns, model, scores, outputs)
    if ensemble.divisor != 1:
        scores = graph.add("Div", scores, float(ensemble.divisor))
    add_outputs(graph, scores, outputs, ensemble.link, classes)
    return graph.model()
