"""A model's shapes as one table to hand on: a rating table, or a scorecard of whole points."""

import itertools
import math
from collections import Counter
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from anyboost.data.binning.bands import Bands
from anyboost.data.schema import Column
from anyboost.explain.additive import POWERS, shapes_of
from anyboost.explain.wording import MISSING, UNSEEN, Outputs, output_names, value_text
from anyboost.losses.links import LINKS
from anyboost.parallel.context import ParallelContext

_END_OF_DAY = " 23:59:59.999000"  # where the steps of a trend end
_LOG_ODDS = {"logit": 1, "half_logit": 2}  # for each unit of a link's score


class Band(NamedTuple):
    """How the table describes a band."""

    column: str
    kind: str
    value: str | None = None
    low: float | None = None
    high: float | None = None


def described(column: Column, bands: Bands) -> dict[int, Band]:
    """Return the bands that a value can have, by their numbers and in the order to show them."""
    name, origin = column.name, float(column.origin)
    if column.has_levels or column.kind == "boolean":
        levels = column.levels if column.has_levels else ("False", "True")
        numbers = bands.locate(np.arange(len(levels), dtype=float)).tolist()
        found = {at: Band(name, "level", text) for at, text in zip(numbers, levels, strict=True)}
        for at, size in Counter(numbers if len(bands.edges) else ()).items():
            if size > 1:  # a pair joins some of many ordered levels
                first = levels[numbers.index(at)]
                found[at] = Band(name, "levels", f"{first} to {found[at].value}")
        if column.kind == "category" or (column.has_levels and 0 not in found):
            # The one range holds whatever has no band of its own.
            rest = ("other", "(other)") if found.pop(0, None) else ("unseen", UNSEEN)
            found[0] = Band(name, *rest)
        return found | {bands.size - 1: Band(name, "missing", MISSING)}

    def word(value: float) -> str:
        return value_text(column, value, 15).removesuffix(_END_OF_DAY)

    ends, rows = [-math.inf, *bands.edges.tolist(), math.inf], []
    for low, high in itertools.pairwise(ends):
        words = [f"over {word(low)}"] * (low > -math.inf) + [f"up to {word(high)}"] * (
            high < math.inf
        )
        rows.append(Band(name, "range", ", ".join(words) or "any", low + origin, high + origin))
    for value in bands.apart.tolist():
        rows.append(Band(name, "special", word(value), value + origin, value + origin))
    return dict(enumerate([*rows, Band(name, "missing", MISSING)]))


def rating_table(model: Outputs, parallel: ParallelContext) -> dict[str, list[Any]]:
    """Return a row for the base and for each band or pair of bands, as columns by name."""
    base, shapes = shapes_of(model.ensemble, model.schema, parallel)
    second = [f"{name}_2" for name in Band._fields]
    rows: list[dict[str, Any]] = []
    for output, name in enumerate(output_names(model, len(base))[-len(base) :]):
        rows.append({"output": name, "column": "(base)", "kind": "base", "effect": base[output]})
        for shape in shapes:
            first, *other = map(described, shape.columns, shape.axes)
            shown = np.ix_([*first], *map(list, other))
            facts = [own[output][shown].ravel().tolist() for own in shape.facts.values()]
            labels: list[Any] = [*first.values()]
            labels = [one + two for one in labels for two in other[0].values()] if other else labels
            keys = [*Band._fields, *second * len(other), *shape.facts]
            for label, *values in zip(labels, *facts, strict=True):
                rows.append(dict(zip(keys, (*label, *values), strict=True), output=name))
    has_pairs = any(len(shape.axes) == 2 for shape in shapes)
    names = [*["output"] * (len(base) > 1), *Band._fields, *second * has_pairs, "effect"]
    table = {name: [row.get(name) for row in rows] for name in names}
    if all(LINKS[part].is_positive for part in model.link.parts or [model.ensemble.link]):
        table["factor"] = np.exp([row["effect"] for row in rows]).tolist()
    for name in [*shapes[0].facts][1:] if shapes else ():
        column = [row.get(name, 0.0 if name in POWERS else math.nan) for row in rows]
        kind = int if name == "rows" else float
        table[name] = [None if math.isnan(value) else kind(value) for value in column]
    return table


def scorecard(
    model: Outputs, parallel: ParallelContext, points: float, odds: float, double: float
) -> dict[str, list[Any]]:
    """Return the rating table with whole points in place of its effects."""
    if model.ensemble.link not in _LOG_ODDS:
        raise ValueError(
            "scorecard needs the log-odds of a classifier of two classes: use rating_table"
        )
    for name, value, least in (
        ("points", points, -math.inf),
        ("odds", odds, 0),
        ("double", double, 0),
    ):
        if not (isinstance(value, Real) and least < value < math.inf):
            raise ValueError(f"{name} must be a {'positive ' * (least == 0)}number; got {value!r}")
    table = rating_table(model, parallel)
    if "linear" in table:
        raise ValueError(
            "scorecard needs an effect that is constant within each band, which a line or a "
            "spline's is not: fit a glass box with interactions=0"
        )
    unit = double / math.log(2) * _LOG_ODDS[model.ensemble.link]
    exact = -unit * np.array(table["effect"])
    exact[0] += points - double * math.log2(odds)
    changed = {"effect": np.rint(exact).astype(int).tolist()}
    if "error" in table:
        changed["error"] = [error and unit * error for error in table["error"]]
    return {"points" if name == "effect" else name: own for name, own in (table | changed).items()}
