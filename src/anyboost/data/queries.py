"""What ranking needs beside the grades: queries, pairs, and which rows have a label."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np

from anyboost.data import targets
from anyboost.data.schema import Schema, find_column
from anyboost.data.sources.source import Source
from anyboost.data.sources.values import level_text
from anyboost.parallel import portable
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.lazy import lazy
from anyboost.utils.text import listing

GAINS = ("exponential", "linear")


class QueryColumn(NamedTuple):
    """The column of X that held the queries in training, and so is no feature."""

    name: str | int  # the position again, if X had no names
    position: int

    @classmethod
    def find(cls, source: Source, qid: str | int) -> Self:
        names = [str(name) for name in source.names or map("x{}".format, range(source.width))]
        position = find_column(names, qid, "qid")
        return cls(position if source.names is None else names[position], position)

    def position_in(self, source: Source, schema: Schema) -> int | None:
        """Return the column's position in new rows, if they have it."""
        if source.names is not None and isinstance(self.name, str):
            names = list(map(str, source.names))
            return names.index(self.name) if self.name in names else None
        return self.position if source.width == len(schema.columns) + 1 else None

    def drop_from(self, source: Source, schema: Schema) -> Source:
        """Return the source without the column, unless its columns are matched by name."""
        by_name = source.names is not None and schema.named
        position = None if by_name else self.position_in(source, schema)
        return source if position is None else split_column(source, position)[0]


def names_column(qid: object) -> TypeGuard[str | int]:
    return isinstance(qid, str | int | np.integer)


def split_column(source: Source, position: int) -> tuple[Source, Array]:
    """Return the other columns, and the values of this one."""
    if source.width == 1:
        raise ValueError("X holds nothing but the qid column: add some features")
    others = [place for place in range(source.width) if place != position]
    return source.select(others), source.values(position)


class Lists(NamedTuple):
    """The labelled rows, query by query, each query's best grades first."""

    starts: Array  # where each query begins in the arrays below, and where the last one ends
    rows: Array
    grades: Array


@dataclass(frozen=True, eq=False)
class Preferences:
    """One shard's `Dataset.structure`. Queries and pairs never cross shards."""

    grades: Array  # NaN for a row without a label
    queries: Array | None  # each row's query, numbered within this shard
    pairs: Array | None = None  # (pairs, 2): the positions of a winner and of a loser
    margins: Array | None = None  # one for each pair
    ids: Array | None = None  # the user's id of each query, until rows are taken
    _gains: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def read(
        cls, y: Any, rows: int, qid: Any, pairs: Any, weight: Any, margins: Any = None
    ) -> tuple[Self, Array | None]:
        """Check a user's grades, queries and pairs, and return them with each row's weight."""
        ids = numbers = None
        if qid is not None:
            ids, numbers = number_queries(qid, rows)
            weight = as_query_weights(weight, ids, numbers)
        pairs = None if pairs is None else _as_pairs(pairs, rows, numbers)
        grades, weight = _as_grades(y, rows), targets.as_weights(weight, rows)
        return cls(grades, numbers, pairs, _as_margins(margins, pairs), ids), weight

    def take(self, kept: Array) -> Self:
        """Keep the rows of a mask. A pair goes if either of its rows does."""
        pairs, margins = self.pairs, self.margins
        if pairs is not None:
            whole = kept[pairs].all(axis=1)
            pairs = (np.cumsum(kept) - 1)[pairs[whole]]
            margins = None if margins is None else margins[whole]
        queries = None if self.queries is None else self.queries[kept]
        return type(self)(self.grades[kept], queries, pairs, margins)

    def arrays(self) -> tuple[Array | None, ...]:
        return self.grades, self.queries, self.pairs, self.margins

    @lazy
    def labelled(self) -> Array:
        return ~np.isnan(self.grades)

    @lazy
    def lists(self) -> Lists:
        rows = np.flatnonzero(self.labelled & (self.queries is not None))
        queries = rows if self.queries is None else self.queries[rows]
        rows = rows[np.lexsort((-self.grades[rows], queries))]
        sizes = np.bincount(queries)
        return Lists(starts_of(sizes[sizes > 0]), rows, self.grades[rows])

    @lazy
    def sizes(self) -> Array:
        return np.diff(self.lists.starts)

    @lazy
    def longest(self) -> int:
        return int(self.sizes.max(initial=1))

    def query_weights(self, weight: Array | None) -> Array:
        """Return the mean weight of each list's rows."""
        starts, rows, _ = self.lists
        if weight is None or not len(rows):
            return np.ones(len(self.sizes))
        return np.add.reduceat(weight[rows], starts[:-1]) / self.sizes

    def pair_weights(self, weight: Array | None) -> Array:
        """Return the mean weight of each given pair's two rows."""
        assert self.pairs is not None
        return np.ones(len(self.pairs)) if weight is None else weight[self.pairs].mean(axis=1)

    def gains(self, kind: str) -> Array:
        """Return the gains in the order of `lists`, on a scale for each query that NDCG drops."""
        if kind not in self._gains:
            starts, _, grades = self.lists
            if kind == "linear":
                gains = grades - np.minimum(grades[starts[1:] - 1], 0).repeat(self.sizes)
            else:
                check_grades(self.grades)
                gains = portable.exp2(grades - grades[starts[:-1]].repeat(self.sizes))
                gains *= -portable.expm1(-portable.LN2 * grades)
            self._gains[kind] = gains
        return self._gains[kind]

    def comparisons(self) -> int:
        """Count the user's pairs or, without any, the queries that hold two different grades."""
        if self.pairs is not None:
            return len(self.pairs)
        starts, _, grades = self.lists
        return int(np.count_nonzero(grades[starts[:-1]] > grades[starts[1:] - 1]))


def check_grades(grades: Array) -> None:
    advice = "gain='exponential' needs grades from 0 up; shift them, or use gain='linear'"
    targets.reject(grades < 0, grades, "y", advice)


def _as_grades(y: Any, rows: int) -> Array:
    if y is None:
        return np.full(rows, np.nan)
    values = targets.as_array(y, "y", rows)
    missing, grades = targets.missing_entries(values), np.full(rows, np.nan)
    grades[~missing] = targets.as_numbers(values[~missing], "y", np.flatnonzero(~missing))
    return grades


def number_queries(qid: Any, rows: int) -> tuple[Array, Array]:
    """Return the distinct ids, and each row's place among them. 7, 7.0 and "7" are one query."""
    if np.ndim(qid) == 1 and len(qid) != rows:
        raise ValueError(
            f"qid has {len(qid):,} entries but there are {rows:,} rows: give each row's query "
            "(from the queries' sizes, np.repeat(np.arange(len(sizes)), sizes))"
        )
    values = targets.as_array(qid, "qid", rows)
    targets.reject(targets.missing_entries(values), values, "qid", "every row needs a query")
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)
    places: dict[str | None, int] = {}
    numbers = [places.setdefault(level_text(value), len(places)) for value in values.tolist()]
    return np.array(list(places), object), np.array(numbers, np.int64)


def as_query_weights(weights: Any, ids: Array, queries: Array) -> Array | None:
    """Return each row's weight, from weights by row, a dict by query, or weights by query."""
    if isinstance(weights, Mapping):
        known = {level_text(name): weight for name, weight in weights.items()}
        names = [level_text(name) for name in ids]
        if missing := [name for name in names if name not in known]:
            raise ValueError(f"sample_weight lacks the queries {listing(missing)}: add them")
        weights = np.array([known[name] for name in names])[queries]
    elif np.ndim(weights) == 1 and len(weights) == len(ids) != len(queries):
        if (np.diff(queries) < 0).any():
            raise ValueError(
                "sample_weight has one entry for each query, but qid is not sorted, so their "
                "order is unclear: give a dict by query, or a weight for each row"
            )
        weights = np.asarray(weights)[queries]
    return targets.as_weights(weights, len(queries))


def _as_pairs(pairs: Any, rows: int, queries: Array | None) -> Array:
    cells = np.asarray(pairs)
    cells = cells if cells.size else np.zeros((0, 2))
    if cells.ndim != 2 or cells.shape[1] != 2:
        raise ValueError(
            "pairs must have two columns, the positions in X of a winner and of a loser; its "
            f"shape is {cells.shape}"
        )
    numbers = targets.as_numbers(cells, "pairs")
    outside = (numbers < 0) | (numbers >= rows) | (numbers % 1 != 0)
    advice = f"that is out of range; a pair holds positions in X, from 0 to {rows - 1:,}"
    targets.reject(outside, cells, "pairs", advice)
    positions = numbers.astype(np.int64, order="C")
    winners, losers = positions.T
    targets.reject(winners == losers, winners, "pairs", "it pairs a row with itself; drop it")
    if queries is not None:
        advice = "its two rows are in different queries; drop it, or give no qid"
        targets.reject(queries[winners] != queries[losers], winners, "pairs", advice)
    return positions


def _as_margins(margins: Any, pairs: Array | None) -> Array | None:
    if margins is None:
        return None
    if pairs is None or np.shape(margins) != (len(pairs),):
        raise ValueError("margins must hold one number for each row of pairs")
    numbers = targets.as_numbers(np.asarray(margins), "margins")
    targets.reject(numbers < 0, numbers, "margins", "a margin cannot be negative")
    return numbers
