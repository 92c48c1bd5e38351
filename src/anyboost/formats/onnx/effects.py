"""Lines, splines and tables of levels, as `EffectTerm` evaluates them."""

import numpy as np

from anyboost.formats.onnx.columns import Columns
from anyboost.formats.onnx.graph import INT64, Graph
from anyboost.learners.effects import Effect, EffectTerm


def add_effects(graph: Graph, columns: Columns, term: EffectTerm, scores: str, outputs: int) -> str:
    totals = [graph.add("Gather", scores, [output], axis=1) for output in range(outputs)]
    for effect in term.effects:
        value = _evaluate(graph, effect, columns[effect.column], term.clips)
        totals[effect.output] = graph.add("Add", totals[effect.output], value)
    return graph.side_by_side(totals)


def _evaluate(graph: Graph, effect: Effect, values: str, clips: bool) -> str:
    edges, polynomials = effect.edges, effect.polynomials
    if not len(edges):
        return graph.add("Gather", polynomials[:, 0], values)
    missing = graph.add("IsNaN", values)
    if clips:
        values = graph.add("Clip", values, edges[0], edges[-1])
    passed = graph.add(
        "Cast", graph.add("Greater", values, np.append(edges[1:-1], np.inf)), to=INT64
    )
    cells, widths = graph.add("ReduceSum", passed, [1]), np.diff(edges)
    positions = graph.add("Sub", values, graph.add("Gather", edges, cells))
    positions = graph.add(
        "Div", positions, graph.add("Gather", np.where(widths > 0, widths, 1), cells)
    )
    total = graph.add("Gather", polynomials[:, -1], cells)
    for coefficients in polynomials.T[-2::-1]:
        total = graph.add("Mul", total, positions)
        total = graph.add("Add", total, graph.add("Gather", coefficients, cells))
    return graph.add("Where", missing, polynomials[-1, 0], total)
