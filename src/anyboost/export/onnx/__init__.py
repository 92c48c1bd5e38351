"""A model as an ONNX graph that works in double precision throughout."""

from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.unused import forget_unused
from anyboost.data.schema import Schema
from anyboost.explain.parts import readable_parts
from anyboost.export.onnx.columns import GraphColumns, check_resolution
from anyboost.export.onnx.effects import add_effects
from anyboost.export.onnx.graph import DOUBLE, Graph
from anyboost.export.onnx.linear_leaves import add_slopes
from anyboost.export.onnx.outputs import add_outputs
from anyboost.export.onnx.trees import add_trees
from anyboost.learners.effects import EffectTerm
from anyboost.learners.linear_leaves.term import LinearTreeTerm
from anyboost.learners.tree_term import TreeTerm
from anyboost.losses.links import LINKS
from anyboost.utils.arrays import Array


def to_onnx(
    ensemble: Ensemble,
    schema: Schema,
    classes: Array | None,
    has_offset: bool,
    threshold: float | None,
    class_ranks: Array | None = None,
) -> Any:
    schema, ensemble = forget_unused(schema, ensemble)
    parts = readable_parts(ensemble, "to_onnx")
    graph, outputs = Graph(schema.names), len(ensemble.base)
    columns = GraphColumns(graph, schema, ensemble.derivation)
    base = graph.constant(ensemble.base[None])
    if has_offset:
        is_narrow = LINKS[ensemble.link].has_one_target
        offset = graph.input(graph.free_name("offset"), DOUBLE, 1 if is_narrow else outputs)
        offset = graph.add("Mul", offset, np.eye(1, outputs)) if is_narrow else offset
        base = graph.add("Add", offset, base)
    shape = graph.add("Concat", columns.row_count, np.array([outputs]), axis=0)
    scores = graph.add("Expand", base, shape)
    for part in parts:
        term, earlier = part.term, scores
        if isinstance(term, TreeTerm):
            check_resolution(term.forest, schema, ensemble.derivation)
            scores = add_trees(graph, columns, term.forest, scores, outputs)
        if isinstance(term, LinearTreeTerm):
            scores = add_slopes(graph, columns, term, scores, outputs)
        if isinstance(term, EffectTerm):
            scores = add_effects(graph, columns, term, scores, outputs)
        if part.outside is not None:
            scores = graph.add(
                "Where", graph.add("Equal", columns[part.outside], 0.0), scores, earlier
            )
    if ensemble.divisor != 1:
        scores = graph.add("Div", scores, float(ensemble.divisor))
    add_outputs(graph, scores, outputs, ensemble.link, classes, threshold, class_ranks)
    return graph.model()
