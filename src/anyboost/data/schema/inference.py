"""Deciding, from the training table, how each column is read."""

import zlib
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyboost.data import limits
from anyboost.data.errors import check_unique
from anyboost.data.schema import Column, Schema, find_column, levels
from anyboost.data.sources.source import Source, is_sparse
from anyboost.data.sources.stored import is_small
from anyboost.parallel.context import ParallelContext
from anyboost.utils.lazy import LazyModule
from anyboost.utils.noting import warn_only

# These load Arrow, which a matrix of numbers does not need.
arrow = LazyModule("anyboost.data.sources.arrow")
guessing = LazyModule("anyboost.data.schema.guessing")

_MANY_LEVELS = 254  # beyond about so many, shards do not share values of a single row
_LEAST_IDS = 50
_ORIGIN_STEPS = {"number": 2**32, "datetime": 2**20}  # an origin is round, and so no row's value


class _Survey(NamedTuple):
    """What one shard holds in one column."""

    kind: str | None = "number"
    counts: Any = None
    origin: int | None = None
    needs_origin: bool = False
    zone: str = ""
    is_text: bool = False  # categories by our choice, not the user's
    empty: bool = False
    order: tuple[str, ...] = ()  # the levels of an ordered categorical
    sample: tuple[str, ...] = ()  # of its distinct texts, unless it is known to hold categories
    rows: int = 0  # that have a level


def infer_schema(
    source: Source,
    categorical: Any,
    parallel: ParallelContext,
    *,
    ordinal: bool = True,
    text: Any = False,
) -> Schema:
    """Decide how each column is read. Without `ordinal`, categories lose their order.

    `text` is the columns of free text, or True to recognise them.
    """
    named = source.names is not None
    names = [str(name) for name in source.names or map("x{}".format, range(source.width))]
    check_unique(names)
    declared = _declared(categorical, names, "categorical_features")
    is_flag = isinstance(text, bool | np.bool_)
    listed = set() if is_flag else _declared(text, names, "text_features")
    if declared and is_sparse(source.matrix):
        raise ValueError("categorical_features cannot be used with a sparse X: pass a frame")
    plain, maybe_empty = _Survey(), set()
    if named and source.matrix is not None:  # a frame's, and so dense
        maybe_empty = set(np.flatnonzero(np.isnan(source.matrix[:256]).all(axis=0)).tolist())
    # If any shard has integers too large for floats, all must agree on an origin for them.
    is_floats = not parallel.count(source.matrix is None)
    surveys = [
        plain
        if is_floats and position not in declared and position not in maybe_empty
        else _survey_column(source, position, name, position in declared, ordinal)
        for position, name in enumerate(names)
    ]
    shards = _of_all_shards(surveys, parallel)
    columns = [
        Column(name)
        if all(part is plain for part in parts)
        else _merge(name, parts, position in listed, is_flag and bool(text))
        for position, (name, parts) in enumerate(zip(names, shards, strict=True))
    ]
    for column in (columns[position] for position in sorted(listed)):
        if not (column.is_free_text or column.empty):
            raise ValueError(
                f"text_features names {column.name!r}, which holds {column.kind}s: leave it out, "
                "or convert it to strings"
            )
    if source.spellings:
        columns = [
            replace(column, spelling=column.spelling or source.spellings.get(column.name))
            for column in columns
        ]
    return Schema(tuple(columns), named)


def find_levels(values: Any, name: str, parallel: ParallelContext) -> tuple[str, ...]:
    """Return the levels that a column would have if it were named in `categorical_features`."""
    survey = _survey_levels(arrow.to_arrow(values, name, as_levels=True), True, False)
    return _merge(name, _of_all_shards([survey], parallel)[0]).levels


def relearn_levels(schema: Schema, source: Source, parallel: ParallelContext) -> Schema:
    """Return the schema with levels from these rows in its unused columns, for a warm start."""
    columns = list(schema.columns)
    for place, position in enumerate(schema.match(source)):
        if (column := columns[place]).is_unused:
            values = arrow.to_arrow(source.column(position), column.name, as_levels=True)
            is_declared = arrow.kind_of(values) != "category"
            survey = _survey_levels(values, is_declared, column.kind == "ordinal")
            [parts] = _of_all_shards([survey._replace(empty=not survey.counts)], parallel)
            if (new := _merge(column.name, parts, column.is_free_text)).has_levels:
                columns[place] = replace(column, kind=new.kind, levels=new.levels, is_unused=False)
    return replace(schema, columns=tuple(columns))


def _declared(columns: Any, names: list[str], parameter: str) -> set[int]:
    if columns is None or (isinstance(columns, str) and columns == "auto"):
        return set()
    items: Any = [columns] if np.isscalar(columns) else list(columns)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(names):
            raise ValueError(f"{parameter} has {len(items)} flags, but X has {len(names)} columns")
        return set(np.flatnonzero(items).tolist())
    return {find_column(names, item, parameter) for item in items}


def _survey_column(
    source: Source, position: int, name: str, is_declared: bool, ordinal: bool
) -> _Survey:
    values = arrow.to_arrow(source.column(position), name, as_levels=is_declared)
    if not is_declared and (kind := arrow.kind_of(values)) != "category":
        origin, needs_origin = arrow.extent(values)
        zone = getattr(values.type, "tz", None) or ""
        return _Survey(kind, None, origin, needs_origin, zone, empty=arrow.is_empty(values))
    is_text = not (is_declared or hasattr(values, "dictionary"))
    hashed = values.dictionary_encode()
    if is_small(source.rows, source.width):
        source.dictionaries[position] = hashed
    survey = _survey_levels(hashed, is_declared, ordinal)
    return survey._replace(is_text=is_text, empty=is_text and not survey.counts)


def _survey_levels(values: Any, is_declared: bool, ordinal: bool) -> _Survey:
    texts, places = arrow.to_levels(values)
    counts: Counter[str] = Counter()
    for text, size in zip(texts, np.bincount(places).tolist(), strict=False):
        if size and text is not None:  # several values may have the same text
            counts[text] = counts.get(text, 0) + size
    if is_declared:
        return _Survey("category", counts, rows=counts.total())
    order = arrow.level_order(values) if ordinal else ()
    sample = guessing.sample_of(counts) + guessing.scaled_examples(counts)
    return _Survey("category", counts, order=order, sample=sample, rows=counts.total())


def _of_all_shards(surveys: list[_Survey], parallel: ParallelContext) -> list[tuple[_Survey, ...]]:
    """Return every shard's survey of each column, without every shard learning every id.

    In a column with many levels, each shard totals a share of them, and drops those that cannot
    be kept.
    """
    sizes = parallel.allreduce_sum(np.array([len(survey.counts or ()) for survey in surveys]))
    surveys = list(surveys)
    for position in np.flatnonzero(parallel.sharded & (sizes > _MANY_LEVELS * parallel.size)):
        local = surveys[position]
        shares: list[Counter[str]] = [Counter() for _ in range(parallel.size)]
        for level, count in (local.counts or {}).items():
            shares[zlib.crc32(level.encode()) % parallel.size][level] = count
        totals: Counter[str] = Counter()
        for share in parallel.all_to_all(shares.__getitem__):
            totals.update(share)
        is_text = bool(parallel.count(local.is_text and not local.empty))
        is_ordered = parallel.count(bool(local.order))
        if local.kind == "category" or local.empty:  # any other kind is an error in the merge
            counts = totals if is_ordered else _thinned(totals)
            surveys[position] = local._replace(
                kind="category", counts=counts, is_text=is_text, empty=False
            )
    return list(zip(*parallel.allgather(surveys), strict=True))


def _thinned(counts: Counter[str]) -> Counter[str]:
    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    repeated = sum(count > 1 for count in counts.values())
    kept = ranked[: min(repeated + _MANY_LEVELS + 1, limits.LEVELS)]
    if kept and arrow.spelt_dates(kept) and not arrow.spelt_dates(ranked):
        return counts
    return Counter({level: counts[level] for level in kept})


def _merge(
    name: str, parts: tuple[_Survey, ...], is_listed: bool = False, finds_text: bool = False
) -> Column:
    # A partition with no values may have any type.
    parts = tuple(part for part in parts if not part.empty)
    if not parts:
        return Column(name, empty=True)
    kinds = {part.kind for part in parts}
    if len(kinds) > 1:
        raise ValueError(f"column {name!r} has different types in different partitions of X")
    kind = str(kinds.pop())
    if kind != "category":
        origin = 0
        if any(part.needs_origin for part in parts):
            origin = min(sorted(part.origin for part in parts if part.origin), key=abs, default=0)
            origin -= origin % _ORIGIN_STEPS[kind]
        zone = max(part.zone for part in parts)
        return Column(name, kind, origin=origin, zoned=bool(zone), zone=zone)
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.counts or {})
    sampled = sorted({text for part in parts for text in part.sample})
    sample, scaled = guessing.sample_of(sampled), guessing.scaled_examples(sampled)
    rows = sum(part.rows for part in parts)
    if not is_listed and (order := _merged_order(name, parts)):
        ranked = levels.ordinal_levels(order, counts, guessing.is_prose(counts, sample, rows))
        return Column(name, "ordinal", ranked, has_aliases=True)
    is_open = not is_listed and any(part.is_text for part in parts)
    if is_open and (column := guessing.spelt_column(name, counts, sample, scaled)):
        return column
    is_prose = is_listed or bool(sample and guessing.is_prose(counts, sample, rows))
    is_free_text = is_listed
    if finds_text and sample and not is_listed:
        is_free_text = is_prose or guessing.has_shared_parts(counts, sample, rows)
    if is_open and not (is_free_text and is_prose):
        advice = guessing.doubt_about(sample)
        if not (advice or is_free_text) and _LEAST_IDS <= len(counts) == counts.total():
            advice = "has a different value in every row, like an id, and can teach nothing: "
            advice += "drop it" + ", list it in text_features if it has words" * finds_text
    else:  # phrases and a categorical type are taken as they are, but dates lose too much by it
        advice = None if is_listed else guessing.doubt_about_dates(sample)
    if advice:
        warn_only(f"column {name!r} {advice}, or list it in categorical_features")
    kept = levels.category_levels(counts, is_prose=is_prose, is_declared=not (sample or is_prose))
    return Column(name, kind, kept, is_free_text=is_free_text, has_aliases=True)


def _merged_order(name: str, parts: tuple[_Survey, ...]) -> tuple[str, ...]:
    """Return the levels of an ordinal column; none if the column is to be read without an order."""
    if not any(part.order for part in parts):
        return ()
    order = arrow.common_order([part.order for part in parts])
    if order is None or not set().union(*(part.counts or () for part in parts)) <= set(order):
        warn_only(
            f"column {name!r} has different ordered categories in different partitions of X, and "
            "is read without an order: give every partition the same categories"
        )
        return ()
    return order if len(order) <= limits.LEVELS else ()
