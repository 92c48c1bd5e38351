"""The bands and pairs of a glass box, from its parameters and its rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from anyboost.auto.config import Config
from anyboost.boosting.ensemble import Ensemble
from anyboost.data.binning.bands import NONE, Bands, in_single, round_edges
from anyboost.data.errors import DataError
from anyboost.data.schema import Column, Schema
from anyboost.data.schema.offsets import DAY
from anyboost.data.table import Dataset
from anyboost.learners.all_rows import AllRows
from anyboost.learners.glass_box import ShapeLearner
from anyboost.learners.glass_box.tidying import fewer_ranges
from anyboost.utils.arrays import Array, commonest, ratio

_FINE_RANGES, _PAIR_RANGES, _PAIR_LEVELS = 255, (8, 64), 32
_EVEN_SPREAD = 0.3  # of the typical main effect, by which edges are drawn to even shares of rows
_SCREENED_RANGES, _SCREENED_COLUMNS = 17, 100
_MOST_GIVEN = 1000  # edges or special values of one column


def find_bands(config: Config, data: Dataset) -> list[Bands]:
    """Return each column's bands in its main effect, which may be more than `max_bins`."""
    schema, rows = config.task.schema, AllRows(data)
    edges = _by_column(config.bands, schema, "bands")
    specials = _by_column(config.special_values, schema, "special_values")
    mains = []
    for position, column in enumerate(schema.columns):
        values = rows.gather(data.table.column(position))
        if schema.levels[position]:
            known = values[values < len(column.levels)].astype(np.intp)
            counts = np.bincount(known, minlength=len(column.levels))
            counts[[*column.codes_by_hash.values()]] = 0  # a table could not name those levels
            mains.append(Bands(position, NONE, np.flatnonzero(counts).astype(float)))
            continue
        apart = specials.get(position, NONE)
        values = values[Bands(position, NONE, apart).locate(values) == 0]
        if (own := edges.get(position)) is None:
            own = _edges(column, values, apart, max(_FINE_RANGES, config.max_bins))
        else:  # a column of float32 may hold an edge such as 0.1 as a number just above it
            own = np.unique(
                np.where(np.isin(in_single(own), values), np.fmax(in_single(own), own), own)
            )
        mains.append(Bands(position, own, apart))
    return mains


def within_max_bins(config: Config, data: Dataset, mains: Ensemble) -> list[Bands]:
    """Return each column's bands with at most `max_bins` ranges, cut where its effect changes.

    Every column also counts as having a slight trend, or a flat one would be cut at random.
    """
    fixed, fewer, tallied = fixed_columns(config), [], _tallied(data, mains)
    typical = math.sqrt(np.mean([variance for *_, variance in tallied])) or 1
    for bands, effects, rows, _ in tallied:
        trend = _EVEN_SPREAD * (rows.cumsum() - rows / 2) / rows.sum()
        both = np.vstack([effects / typical, trend])
        is_fixed = bands.column in fixed
        fewer.append(bands if is_fixed else fewer_ranges(bands, both, rows, config.max_bins))
    return fewer


def _tallied(data: Dataset, mains: Ensemble) -> list[tuple[Bands, Array, Array, float]]:
    """Return each main effect's bands, values and rows, and its variance over those rows."""
    term = mains.glass_box
    assert term is not None
    layout = term.layout
    cells = AllRows(data).gather(layout.locate(data.table, data.parallel))
    return [
        (bands, effects, np.bincount(own, minlength=bands.size), effects[:, own].var(axis=1).sum())
        for (bands,), effects, own in zip(
            layout.tables, layout.split(term.values), cells, strict=True
        )
    ]


def for_pairs(
    learner: ShapeLearner, config: Config, data: Dataset, mains: Ensemble
) -> ShapeLearner:
    """Return the learner with each column's bands in a pair, and with what it needs to find pairs.

    Edges are kept where the rows are many, and where the main effect is steep.
    """
    fixed, given = fixed_columns(config), _by_column(config.bands, config.task.schema, "bands")
    most = int(np.clip(0.75 * math.sqrt(data.total_rows), *_PAIR_RANGES))
    coarse, screened, strengths = [], [], []
    for bands, effects, rows, variance in _tallied(data, mains):
        strengths.append(variance)
        if config.task.schema.levels[bands.column]:
            common = commonest(rows[1:-1], min(_PAIR_LEVELS, config.max_bins))
            bands = bands._replace(apart=bands.apart[np.sort(common)])
        rows, jumps = rows[: bands.ranges], np.abs(np.diff(effects[:, : bands.ranges])).sum(axis=0)
        beside = rows[1:] + rows[:-1]
        reasons = np.ones(len(jumps)), beside, jumps * np.sqrt(beside)
        claims = np.sum([ratio(one, one.sum(keepdims=True)) for one in reasons], axis=0)
        limit = _PAIR_RANGES[1] if bands.column in fixed else most  # of ordered levels
        coarse.append(bands if bands.column in given else bands.thinned(limit, claims))
        screened.append(bands.thinned(min(most, _SCREENED_RANGES), claims))
    strongest = np.argsort(np.negative(strengths), kind="stable")[:_SCREENED_COLUMNS]
    screened = [screened[position] for position in np.sort(strongest)]
    return replace(learner, coarse=coarse, screened=screened, strengths=strengths)


def _edges(column: Column, values: Array, apart: Array, most: int) -> Array:
    if column.has_levels or column.kind == "boolean":  # each has a range of its own
        ranks = np.arange(len(column.levels) if column.has_levels else 2)
        return np.setdiff1d(ranks, apart)[:-1] + 0.5
    if column.kind in ("datetime", "duration") and not column.origin:
        return np.unique(np.round(round_edges(values / DAY, most) * DAY, 6))
    return round_edges(values, most)


def fixed_columns(config: Config) -> set[int]:
    """Return the columns whose ranges are never joined: the user's own, and named levels."""
    schema = config.task.schema
    named = (at for at, own in enumerate(schema.columns) if own.has_levels or own.kind == "boolean")
    return {*named, *_by_column(config.bands, schema, "bands")}


def _by_column(given: Any, schema: Schema, parameter: str) -> dict[int, Array]:
    """Return the encoded values of `bands` or `special_values`, by their columns' positions."""
    if given is not None and not isinstance(given, Mapping):
        given = {column.name: given for column in schema.columns if column.kind == "number"}
    encoded = {}
    for key, values in (given or {}).items():
        column = schema.columns[position := schema.position(key, parameter)]
        has_order = not schema.levels[position] and column.kind != "boolean"
        if not has_order or (column.has_levels and parameter == "bands"):
            raise ValueError(
                f"{parameter} names {column.name!r}, each of whose levels has a band already: "
                "leave it out, or group its levels before fitting"
            )
        values = [values] if np.ndim(values) == 0 else list(values)
        try:
            numbers = np.array([column.encode_value(value) for value in values], float)
        except DataError as error:
            raise ValueError(f"{parameter} has a bad value for {column.name!r}: {error}") from error
        if parameter == "bands":
            numbers = numbers[~np.isinf(numbers)]  # the outer ranges are open anyway
        is_ordered = parameter != "bands" or (np.diff(numbers) > 0).all()
        if not (np.isfinite(numbers).all() and is_ordered and len(numbers) <= _MOST_GIVEN):
            wanted = "ascending edges" if parameter == "bands" else "values that it can hold"
            raise ValueError(
                f"{parameter} must give {column.name!r} up to {_MOST_GIVEN:,} {wanted}, none of "
                f"them missing; got {values!r}"
            )
        encoded[position] = np.unique(numbers) + 0.0
    return encoded


def named_pairs(config: Config) -> int | list[tuple[int, int]]:
    """Return the number of pairs to find, or the positions of those that the user named."""
    given, schema = config.interactions, config.task.schema
    if isinstance(given, Integral):
        return int(given) if len(schema.columns) > 1 else 0
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in given:
        columns = pair if isinstance(pair, list | tuple) else ()
        positions = [schema.position(column, "interactions") for column in columns]
        if len(positions) != 2 or positions[0] == positions[1]:
            raise ValueError(
                "interactions must be a number, or a list of pairs of different columns such as "
                f"[('age', 'region')]; got {pair!r} in it"
            )
        pairs.setdefault(frozenset(positions), (positions[0], positions[1]))
    return list(pairs.values())
