"""An additive model in full: a linear one's coefficients, and any one's rating table."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from anyboost.boosting.ensemble import Ensemble, Part, Round, Stage
from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.explain.shapley import Explainer, needs_background
from anyboost.explain.wording import MISSING, UNSEEN, Outputs, output_names, value_text
from anyboost.learners.effects import EffectTerm, LineTerm, locate
from anyboost.learners.network.term import NetworkTerm
from anyboost.learners.tree_term import LinearTreeTerm, TreeTerm
from anyboost.losses.links import LINKS
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

_POWERS = ("effect", "linear", "quadratic", "cubic")
_END_OF_DAY = " 23:59:59.999000"  # where the steps of a trend end


class Coefficients(NamedTuple):
    intercept: Array  # (outputs,)
    slopes: Array  # (outputs, columns)
    tables: dict[int, Array]  # by column, (outputs, codes): what each level adds, and last a gap


def coefficients_of(ensemble: Ensemble, learner: Any) -> Coefficients:
    terms = [part.term for part in ensemble.parts if isinstance(part.term, LineTerm)]
    if len(terms) < len(ensemble.parts) or not (terms or learner in ("linear", "columns")):
        raise AttributeError("only learner='linear' and learner='columns' give coefficients")
    if not ensemble.derivation.is_identity:
        raise AttributeError("a model with derived columns has no coefficients for the user's")
    intercept = ensemble.base.copy()
    slopes = np.zeros((len(intercept), len(ensemble.levels)))
    tables: dict[int, Array] = {}
    for effect in (effect for term in terms for effect in term.effects):
        # A constant is the value at zero, or that of a level that training never saw.
        values, constant = effect.polynomials[:, 0], effect.polynomials[-2, 0]
        if len(effect.edges):
            slope = effect.polynomials[0, 1] / (np.ptp(effect.edges) or 1)
            slopes[effect.output, effect.column] += slope
            constant = constant - slope * effect.edges[0]
        intercept[effect.output] += constant
        table = tables.setdefault(effect.column, np.zeros((len(intercept), len(values))))
        table[effect.output] += values - constant
    return Coefficients(intercept, slopes, tables)


@dataclass
class _Section:
    """One column's rows of the table. Each is worked out at one value of the column, its probe."""

    column: Column
    position: int | None = None  # in the table that the terms read, if it is there
    derived: dict[int, Callable[[Array], Array]] = field(default_factory=dict)  # step functions
    borders: Array = field(default_factory=lambda: np.empty(0))  # a range includes its upper one

    @property
    def positions(self) -> list[int]:
        return [*self.derived] if self.position is None else [self.position, *self.derived]

    @property
    def has_ranges(self) -> bool:
        return not self.column.has_levels and self.column.kind != "boolean"

    def probes(self) -> Array:
        """Return each level, or the least value of each range that has one. NaN comes last."""
        if self.has_ranges:
            first = self.borders[:1] if len(self.borders) else 0
            return np.r_[first, np.nextafter(self.borders, np.inf), np.nan]
        if self.column.has_levels:
            return np.r_[: len(self.column.levels), self.column.unseen_code, np.nan]
        return np.array([0, 1, np.nan])

    def rows(self, polynomials: Array) -> Iterator[dict[str, Any]]:
        """Yield the section's rows, from the polynomial at each probe, shaped (probes, powers)."""
        column, effects = self.column, polynomials[:, 0].tolist()
        if self.has_ranges:
            yield from self._ranges(polynomials[:-1])
        else:
            levels = column.levels if column.has_levels else ("False", "True")
            for level, effect in zip(levels, effects, strict=False):
                yield {"kind": "level", "value": level, "effect": effect}
        if column.has_levels:
            yield {"kind": "unseen", "value": UNSEEN, "effect": effects[-2]}
        yield {"kind": "missing", "value": MISSING, "effect": effects[-1]}

    def _word(self, border: float) -> str:
        return value_text(self.column, border, 8).removesuffix(_END_OF_DAY)

    def _ranges(self, polynomials: Array) -> Iterator[dict[str, Any]]:
        origin, polynomials = float(self.column.origin), polynomials.copy()
        if slope := polynomials[0, 1:2].sum():  # with no lower end, a line is measured from zero
            polynomials[0, 0] -= slope * (self.probes()[0] + origin)
        differs = np.diff(polynomials, axis=0).any(axis=1) | polynomials[1:, 1:].any(axis=1)
        ends = np.r_[-np.inf, self.borders[differs], np.inf].tolist()
        pieces = polynomials[np.r_[True, differs]]
        for low, high, piece in zip(ends, ends[1:], pieces, strict=False):
            words = [f"over {self._word(low)}"] * math.isfinite(low)
            words += [f"up to {self._word(high)}"] * (high < math.inf)
            row = {"kind": "range", "value": ", ".join(words) or "any"}
            row |= dict(zip(_POWERS, piece, strict=False))
            yield row | {"low": low + origin, "high": high + origin}


def rating_table(model: Outputs, parallel: ParallelContext) -> dict[str, list[Any]]:
    """Return a table of each column's ranges or levels and what each adds, as columns by name."""
    ensemble, count = model.ensemble, len(model.ensemble.base)
    outputs = output_names(model, count)[-count:]
    parts = ensemble.readable_parts("rating_table")
    if any(isinstance(part.term, LinearTreeTerm | NetworkTerm) for part in parts):
        raise ValueError(
            "rating_table needs an additive model with constant leaves: fit trees with max_depth=1 "
            "and linear_leaves=False"
        )
    sections = _sections(ensemble, model.schema, _borders(parts))
    _require_additive(parts, sections, len(ensemble.derivation.levels))
    probes = [section.probes() for section in sections]
    values = _values_at(ensemble, sections, probes, parallel)
    curves = [part.term for part in parts if isinstance(part.term, EffectTerm)]
    powers = max((term.powers for term in curves), default=1)
    rows: list[dict[str, Any]] = []
    for output, name in enumerate(outputs):
        base = values[0, -1, output]
        rows.append({"output": name, "column": "(base)", "kind": "base", "effect": base})
        for section, points in zip(sections, probes, strict=True):
            polynomials = np.zeros((len(points), powers))
            polynomials[:, 0] = values[: len(points), section.positions, output].sum(axis=1)
            for term in curves if section.has_ranges else ():
                higher = _higher_powers(term, section.position, output, points[:-1])
                polynomials[:-1, 1 : term.powers] += higher
            shared = {"output": name, "column": section.column.name}
            rows += [shared | row for row in section.rows(polynomials)]
    names = ["output"] * (len(outputs) > 1) + ["column", "kind", "value", "low", "high", "effect"]
    table = {name: [row.get(name) for row in rows] for name in names}
    if all(LINKS[part].is_positive for part in LINKS[ensemble.link].parts or [ensemble.link]):
        table["factor"] = np.exp([row["effect"] for row in rows]).tolist()
    return table | {name: [row.get(name, 0.0) for row in rows] for name in _POWERS[1:powers]}


def _borders(parts: list[Part]) -> dict[int, list[float]]:
    """Return for each column that the terms read the values at which their formula changes."""
    borders: dict[int, list[float]] = {}
    for part in parts:
        if part.outside is not None:
            borders.setdefault(part.outside, []).append(0.5)
        if isinstance(term := part.term, TreeTerm):
            for column, threshold in term.forest.splits[["column", "threshold"]].tolist():
                borders.setdefault(column, []).extend([threshold] * (threshold < np.inf))
        elif isinstance(term, EffectTerm):
            for effect in term.effects:
                borders.setdefault(effect.column, []).extend(effect.edges if term.clips else ())
    return borders


def _sections(
    ensemble: Ensemble, schema: Schema, borders: dict[int, list[float]]
) -> list[_Section]:
    """Return a section for each of the user's columns, and for the calendar parts of a date."""
    derivation, sections = ensemble.derivation, [[_Section(column)] for column in schema.columns]
    kept = derivation.kept.tolist()
    for position, source in enumerate(kept):
        sections[source][0].position = position
        sections[source][0].borders = np.unique(borders.get(position, []))
    for position in sorted(borders.keys() - range(len(kept))):
        features, part = derivation.locate(position)
        section = (group := sections[features.origins[part, 0]])[0]
        if (by_level := features.by_level(part)) is not None:
            section.derived[position] = _step_function(np.arange(1, len(by_level) - 1), by_level)
        elif (by_range := features.by_range(part)) is not None:
            section.derived[position] = _step_function(*by_range)
            section.borders = np.union1d(section.borders, np.nextafter(by_range[0], -np.inf))
        elif section.column.kind == "datetime":
            column = features.describe(part, schema)
            group.append(_Section(column, position, borders=np.unique(borders[position])))
        else:
            remedy = "effort='standard'" if features.is_joint else "column_pairs=0"
            if (column := section.column).is_free_text:
                remedy = f"{column.name!r} in categorical_features, or with text_features=False"
            raise ValueError(
                f"rating_table cannot list {features.describe(part, schema).name!r}, which is not "
                f"a function of one column's ranges or levels: fit with {remedy}"
            )
    return [section for group in sections for section in group if section.positions]


def _step_function(edges: Array, values: Array) -> Callable[[Array], Array]:
    return lambda x: values[np.where(np.isnan(x), -1, np.searchsorted(edges, x, "right"))]


def _require_additive(parts: list[Part], sections: list[_Section], columns: int) -> None:
    """Raise if two sections interact.

    A tree's root is on all its paths, so every split must read the root's section. A stage's range
    is like a root above all its effects.
    """
    section_of = np.zeros(columns, np.intp)
    for number, section in enumerate(sections):
        section_of[section.positions] = number
    pairs = [np.zeros((0, 2), np.intp)]
    for part in parts:
        if isinstance(term := part.term, TreeTerm):
            read, starts = term.forest.splits["column"], term.forest.starts
            pairs.append(np.c_[read[starts[:-1].repeat(np.diff(starts))], read])
        elif isinstance(term, EffectTerm) and part.outside is not None:
            pairs.append(np.array([[part.outside, effect.column] for effect in term.effects]))
    numbers = section_of[np.concatenate(pairs)]
    for pair in numbers[numbers[:, 0] != numbers[:, 1]][:1]:
        first, second = (sections[number].column.name for number in pair)
        raise ValueError(
            f"rating_table needs an additive model, but in this one {first!r} interacts with "
            f"{second!r}: fit with learner='spline', or with max_depth=1"
        )


def _values_at(
    ensemble: Ensemble, sections: list[_Section], probes: list[Array], parallel: ParallelContext
) -> Array:
    """Return SHAP values at the probes, which are an additive model's effects less their means."""
    levels = ensemble.derivation.levels
    table = Table(np.full((max(map(len, probes), default=1), len(levels)), np.nan), levels)
    for section, points in zip(sections, probes, strict=True):
        if section.position is not None:
            table.matrix[: len(points), section.position] = points
        for position, function in section.derived.items():
            table.matrix[: len(points), position] = function(points)
    # The same terms, as a model whose own columns are the derived ones.
    stages = (Stage((Round(p.term, ensemble.divisor),), outside=p.outside) for p in ensemble.parts)
    direct = Ensemble(ensemble.base, ensemble.link, levels, tuple(stages))
    background = table if needs_background(ensemble) else None
    return Explainer(direct, table, background, parallel).shap_values()


def _higher_powers(term: EffectTerm, column: int | None, output: int, values: Array) -> Array:
    """Return the Taylor coefficients of a column's effects at each value, without the constant."""
    total = np.zeros((len(values), term.powers))
    for effect in (one for one in term.effects if (one.column, one.output) == (column, output)):
        edges = effect.edges
        bins, positions = locate(values, edges, len(effect.polynomials), term.clips)
        bends = ((edges[0] < values) & (values <= edges[-1])) | (not term.clips)
        widths = np.diff(edges)[bins]
        coefficients = effect.polynomials[bins].T * bends
        for power in range(1, term.powers):
            coefficients = polyder(coefficients) / power
            coefficients /= np.where(widths > 0, widths, 1)
            total[:, power] += polyval(positions, coefficients, tensor=False)
    return total[:, 1:]
