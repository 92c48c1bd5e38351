"""Deciding, from the training table, how each column is read."""

import re
import warnings
import zlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from anyboost.data import limits
from anyboost.data.schema import Column, Schema, find_column
from anyboost.data.source import Source, check_unique
from anyboost.runtime.team import Team

_MANY_LEVELS = 254  # beyond this, levels seen once are pooled: they would only cost time
_QUANTITY = re.compile(r"\s*[-+]?[$€£]?(0|[1-9][\d,. ]*)([.,]\d+)?(e[-+]?\d+)?\s*%?\s*", re.I)
_DATE = re.compile(r"\s*(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d\d(\d\d)?)([ T]\d.*)?\s*")


class _Survey(NamedTuple):
    """What one shard holds in one column."""

    kind: str | None = "number"
    counts: Any = None
    origin: int | None = None
    needs_origin: bool = False
    zoned: bool = False
    is_text: bool = False  # categories by our choice, not the user's
    empty: bool = False


def infer_schema(source: Source, categorical: Any, team: Team) -> Schema:
    named = source.names is not None
    names = [str(name) for name in source.names or map("x{}".format, range(source.width))]
    check_unique(names)
    declared = _declared(categorical, names)
    if declared and sparse.issparse(source.matrix):
        raise ValueError("categorical_features cannot be used with a sparse X: pass a frame")
    plain, maybe_empty = _Survey(), set()
    if named and source.matrix is not None and not sparse.issparse(source.matrix):
        maybe_empty = set(np.flatnonzero(np.isnan(source.matrix[:256]).all(axis=0)).tolist())
    surveys = [
        plain
        if source.matrix is not None and position not in declared and position not in maybe_empty
        else _survey(source.column(position), name, position in declared)
        for position, name in enumerate(names)
    ]
    if team.sharded:
        surveys = _thinned_across_shards(surveys, team)
    shards = zip(*team.gather(surveys), strict=True)
    columns = [
        Column(name) if all(part is plain for part in parts) else _merge(name, parts)
        for name, parts in zip(names, shards, strict=True)
    ]
    return Schema(tuple(columns), named)


def _declared(categorical: Any, names: list[str]) -> set[int]:
    if categorical is None or (isinstance(categorical, str) and categorical == "auto"):
        return set()
    items: Any = [categorical] if np.isscalar(categorical) else list(categorical)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(names):
            raise ValueError(
                f"categorical_features has {len(items)} flags, but X has {len(names)} columns"
            )
        return set(np.flatnonzero(items).tolist())
    return {find_column(names, item, "categorical_features") for item in items}


def _survey(values: Any, name: str, declared: bool) -> _Survey:
    from anyboost.data import columns

    values = columns.to_arrow(values, name, as_levels=declared)
    kind = "category" if declared else columns.kind_of(values)
    if kind != "category":
        zoned, empty = columns.is_zoned(values), columns.is_empty(values)
        return _Survey(kind, None, *columns.extent(values), zoned, empty=empty)
    texts, places = columns.to_levels(values)
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(places).tolist(), strict=False):
        if count and text is not None:
            counts[text] += count
    is_text = not declared and not hasattr(values, "dictionary")
    return _Survey(kind, counts, is_text=is_text, empty=is_text and not counts)


def _thinned_across_shards(surveys: list[_Survey], team: Team) -> list[_Survey]:
    """Surveys that merge to the same columns, without every shard learning every id.

    In a column with many levels, each shard totals a share of them, and drops those that cannot
    be kept.
    """
    sizes = team.add(np.array([len(survey.counts or ()) for survey in surveys]))
    surveys = list(surveys)
    for position in np.flatnonzero(sizes > _MANY_LEVELS * team.size):
        own = surveys[position]
        shares: list[Counter[str]] = [Counter() for _ in range(team.size)]
        for level, count in (own.counts or {}).items():
            shares[zlib.crc32(level.encode()) % team.size][level] = count
        totals: Counter[str] = Counter()
        for share in team.deal(shares.__getitem__):
            totals.update(share)
        is_text = bool(team.count(own.is_text and not own.empty))
        if own.kind == "category" or own.empty:  # any other kind is an error in the merge
            surveys[position] = _Survey("category", _thinned(totals), is_text=is_text)
    return surveys


def _thinned(counts: Counter[str]) -> Counter[str]:
    from anyboost.data import columns

    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    repeated = sum(count > 1 for count in counts.values())
    kept = ranked[: min(repeated + _MANY_LEVELS + 1, limits.LEVELS)]
    if kept and columns.spelt_dates(kept) and not columns.spelt_dates(ranked):
        return counts
    return Counter({level: counts[level] for level in kept})


def _merge(name: str, parts: tuple[_Survey, ...]) -> Column:
    # A partition with no values may have any type.
    filled = tuple(part for part in parts if not part.empty)
    if not filled:
        return Column(name, empty=True)
    parts = filled
    kinds = {part.kind for part in parts}
    if len(kinds) > 1:
        raise ValueError(f"column {name!r} has different types in different partitions of X")
    kind = str(kinds.pop())
    if kind != "category":
        origin = 0
        if any(part.needs_origin for part in parts):
            origin = min(sorted(part.origin for part in parts if part.origin), key=abs, default=0)
        return Column(name, kind, origin=origin, zoned=any(part.zoned for part in parts))
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.counts or {})
    if any(part.is_text for part in parts):
        from anyboost.data import columns

        if _DATE.fullmatch(next(iter(counts))) and (dates := columns.spelt_dates([*counts])):
            return Column(name, "datetime", zoned=columns.is_zoned(dates))
        _warn_if_not_categories(name, counts)
    levels = sorted(counts)
    if len(levels) > _MANY_LEVELS:
        repeated = [level for level in levels if counts[level] > 1]
        levels = sorted(sorted(repeated, key=counts.__getitem__, reverse=True)[: limits.LEVELS])
    return Column(name, kind, tuple(levels))


def _warn_if_not_categories(name: str, counts: Counter[str]) -> None:
    if len(counts) < 50:
        return
    sample = list(counts)[:: len(counts) // 50]
    if sum(bool(_DATE.fullmatch(text)) for text in sample) > 0.9 * len(sample):
        advice = "is text that looks like dates, and is read as categories: convert it"
    elif sum(bool(_QUANTITY.fullmatch(text)) for text in sample) > 0.9 * len(sample):
        advice = "is text that looks like numbers, and is read as categories: convert it"
    elif len(counts) == counts.total():
        advice = "has a different value in every row, like an id, and can teach nothing: drop it"
    else:
        return
    warnings.warn(f"column {name!r} {advice}, or list it in categorical_features", stacklevel=2)
