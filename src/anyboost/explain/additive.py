"""Any model of main effects and pairs as tables, found by asking it about each band in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from anyboost.boosting.ensemble import Ensemble, Part, Round, Stage
from anyboost.data.binning.bands import NONE, Bands
from anyboost.data.schema import Column, Schema
from anyboost.data.table import Table
from anyboost.explain.shapley import Explainer, needs_background
from anyboost.learners.effects import EffectTerm, locate
from anyboost.learners.glass_box.term import FACTS
from anyboost.learners.glass_box.tidying import additive_parts
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing

POWERS = ("effect", "linear", "quadratic", "cubic")
_REMEDY = "fit a glass box with interactions=0, or with a number of pairs"


class Shape(NamedTuple):
    """A main effect or a pair. Each fact, such as "effect", is shaped (outputs, *bands)."""

    columns: Sequence[Column]
    axes: Sequence[Bands]
    facts: dict[str, Array]


def shapes_of(
    ensemble: Ensemble, schema: Schema, parallel: ParallelContext
) -> tuple[Array, list[Shape]]:
    """Return the base and the shapes whose effects add up to the raw scores."""
    parts = ensemble.readable_parts("rating_table")
    if term := ensemble.glass_box:
        facts = {"effect": term.values} | {n: term.facts[n] for n in FACTS if n in term.facts}
        by_table = zip(term.layout.tables, *map(term.layout.split, facts.values()), strict=True)
        return ensemble.base, [
            Shape(
                [schema.columns[b.column] for b in axes], axes, dict(zip(facts, own, strict=True))
            )
            for axes, *own in by_table
        ]
    if not all(type(part.term) is TreeTerm or isinstance(part.term, EffectTerm) for part in parts):
        raise ValueError(
            "rating_table needs lines, splines, or trees with linear_leaves=False, and no other "
            f"learner: {_REMEDY}"
        )
    sections = _sections(ensemble, schema, _borders(parts))
    pairs = _pairs(parts, sections, len(ensemble.derivation.levels))
    # The same terms, as a model whose own columns are the derived ones.
    stages = (Stage((Round(p.term, ensemble.divisor),), outside=p.outside) for p in parts)
    direct = Ensemble(ensemble.base, ensemble.link, ensemble.derivation.levels, tuple(stages))

    def scores(*probed: tuple[_Section, Array]) -> Array:
        """Return the scores, shaped (outputs, rows), with every other column missing."""
        return direct.predict(_probe_table(probed, direct.levels), None, parallel).T

    # SHAP values centre the effects on the training rows.
    blank = _probe_table((), direct.levels)
    usual = blank if needs_background(ensemble) else None
    centres, origin = Explainer(direct, blank, usual, parallel).shap_values()[0], scores()
    alone = [scores((one, one.probes())) - origin for one in sections]
    mains = [
        own + centres[one.positions].sum(axis=0)[:, None]
        for one, own in zip(sections, alone, strict=True)
    ]
    shapes = []
    for pair in pairs:
        both = [sections[number] for number in pair]
        grid = np.meshgrid(*(one.probes() for one in both), indexing="ij")
        joint = scores(*zip(both, map(np.ravel, grid), strict=True)) - origin
        joint = (
            joint.reshape(-1, *grid[0].shape) - alone[pair[0]][..., None] - alone[pair[1]][:, None]
        )
        first, second = additive_parts(joint, np.ones(grid[0].shape))
        mains[pair[0]] += first
        mains[pair[1]] += second
        shapes.append(_merged(both, {"effect": joint - first[..., None] - second[:, None]}))
    curves = [part.term for part in parts if isinstance(part.term, EffectTerm)]
    facts_of = (_with_powers(one, own, curves) for one, own in zip(sections, mains, strict=True))
    return centres[-1], [*map(_merged, ([one] for one in sections), facts_of), *shapes]


@dataclass
class _Section:
    """One of the user's columns, or a part of a date's calendar, as the terms read it."""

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

    @property
    def bands(self) -> Bands:
        """The bands, of which a column without ranges has one for each level."""
        if self.has_ranges:
            return Bands(0, self.borders)
        return Bands(0, NONE, np.arange(len(self.column.levels) if self.column.has_levels else 2.0))

    def probes(self) -> Array:
        """Return a value from each band."""
        probes = self.bands.probes()
        return np.r_[self.column.unseen_code, probes[1:]] if self.column.has_levels else probes


def _probe_table(probed: Sequence[tuple[_Section, Array]], levels: Array) -> Table:
    matrix = np.full((len(probed[0][1]) if probed else 1, len(levels)), np.nan)
    for section, values in probed:
        if section.position is not None:
            matrix[:, section.position] = values
        for position, function in section.derived.items():
            matrix[:, position] = function(values)
    return Table(matrix, levels)


def _with_powers(section: _Section, effects: Array, curves: list[EffectTerm]) -> dict[str, Array]:
    """Return a main effect with the coefficients by which any curves change within each range."""
    polynomials = np.zeros((max((term.powers for term in curves), default=1), *effects.shape))
    polynomials[0], probes = effects, section.probes()[:-1]
    for term in curves if section.has_ranges else ():
        for output in range(len(effects)):
            higher = _higher_powers(term, section.position, output, probes)
            polynomials[1 : term.powers, output, :-1] += higher.T
    if curves:  # with no lower end, a line is measured from zero
        polynomials[0, :, 0] -= polynomials[1, :, 0] * (probes[0] + float(section.column.origin))
    return dict(zip(POWERS, polynomials, strict=False))


def _merged(sections: Sequence[_Section], facts: dict[str, Array]) -> Shape:
    """Return the shape, without the edges at which nothing changes."""
    axes = []
    for axis, section in enumerate(sections, 1):
        bands = section.bands
        effect, *slopes = (
            np.moveaxis(own, axis, 0).reshape(bands.size, -1) for own in facts.values()
        )
        jumps = np.abs(np.diff(effect[: bands.ranges], axis=0)).max(axis=1)
        is_sloped = np.any([0 * effect, *slopes], axis=(0, 2))[: bands.ranges]
        kept = np.flatnonzero(
            (jumps > 1e-12 * np.abs(effect).max()) | is_sloped[1:] | is_sloped[:-1]
        )
        firsts = np.r_[0, kept + 1, bands.ranges : bands.size]
        facts = {name: own.take(firsts, axis) for name, own in facts.items()}
        axes.append(bands._replace(edges=bands.edges[kept]))
    return Shape([section.column for section in sections], axes, facts)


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


def _pairs(parts: list[Part], sections: list[_Section], columns: int) -> list[tuple[int, ...]]:
    """Return the pairs of sections that meet on a path through a tree, and raise if more do."""
    section_of, met = np.zeros(columns, np.intp), set[frozenset[int]]()
    for number, section in enumerate(sections):
        section_of[section.positions] = number
    for part in parts:
        if part.outside is not None:  # a range of dates, on a stage that is not of trees
            raise ValueError(f"rating_table cannot list curves that have a range: {_REMEDY}")
        if not isinstance(term := part.term, TreeTerm):
            continue
        for splits in np.split(term.forest.splits, term.forest.starts[1:-1]):
            paths = [frozenset[int]()]  # to each leaf
            for leaf, column in splits[["leaf", "column"]].tolist():
                paths[leaf] |= {int(section_of[column])}
                paths.append(paths[leaf])
                if len(paths[leaf]) > 2:
                    names = listing(
                        [sections[number].column.name for number in sorted(paths[leaf])]
                    )
                    raise ValueError(
                        f"rating_table lists main effects and pairs, but in this model {names} "
                        f"interact: {_REMEDY}"
                    )
            met.update(paths)
    return sorted(tuple(sorted(path)) for path in met if len(path) == 2)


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
