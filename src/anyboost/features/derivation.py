"""From the user's table to the one that a model's terms read."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from anyboost.data.schema import Column, Schema
from anyboost.data.table import Dataset, Table
from anyboost.features.base import FeatureLearner, Features
from anyboost.features.dates import Calendar
from anyboost.features.registry import KINDS
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.lazy import lazy


@dataclass(frozen=True, eq=False)
class Derivation:
    """The derived table has the user's `kept` columns, and then those of each of `features`."""

    source_levels: Array
    kept: Array
    features: tuple[Features, ...]

    @classmethod
    def join(cls, parts: Sequence["Derivation | None"], levels: Array) -> tuple[Self, list[Array]]:
        """Return a derivation with all their columns, and where it has the columns of each.

        None stands for the user's own table, of these `levels`. Equal features are taken once.
        """
        identity = cls(levels, np.arange(len(levels)), ())
        listed = [part or identity for part in parts] or [identity]
        if all(part is listed[0] for part in listed):
            only = listed[0]
            return cls(levels, only.kept, only.features), [np.arange(len(only.levels))] * len(parts)
        objects = {id(one): one for part in listed for one in part.features}
        contents = {key: _content(one) for key, one in objects.items()}
        distinct = {contents[key]: one for key, one in objects.items()}
        kept = np.unique(np.concatenate([part.kept for part in listed]))
        joined = cls(levels, kept, tuple(distinct.values()))
        spans = dict(zip(distinct, map(np.arange, joined._starts, joined._starts[1:]), strict=True))
        places = []
        for part in listed:
            derived = [spans[contents[id(one)]] for one in part.features]
            places.append(np.concatenate([kept.searchsorted(part.kept), *derived]))
        return joined, places

    @lazy
    def is_identity(self) -> bool:
        """Whether the derived table is the user's."""
        return not self.features and np.array_equal(self.kept, np.arange(len(self.source_levels)))

    @lazy
    def origins(self) -> Array:
        """The user's columns behind each derived column, as a row padded with -1."""
        return _stacked([self.kept[:, None], *(one.origins for one in self.features)], -1)

    @lazy
    def is_joint(self) -> Array:
        """Whether each derived column is a joint one; see `Features.is_joint`."""
        flags = [False, *(one.is_joint for one in self.features)]
        return np.repeat(flags, np.diff(self._starts, prepend=0))

    @lazy
    def joint_sources(self) -> Array:
        return np.setdiff1d(self.origins[self.is_joint], [-1])

    def joint_columns(self, table: Table, parallel: ParallelContext) -> Array:
        """Return the joint columns of the user's table, shaped (columns, rows)."""
        return np.vstack([one.filled(table, parallel) for one in self.features if one.is_joint])

    @lazy
    def levels(self) -> Array:
        levels = np.zeros(len(self.origins), np.int64)
        levels[: len(self.kept)] = self.source_levels[self.kept]
        return levels

    @lazy
    def _starts(self) -> Array:
        return len(self.kept) + starts_of([len(one.origins) for one in self.features])

    def locate(self, position: int) -> tuple[Features, int]:
        """Return the features that have a column which is not a kept one, and its place in them."""
        number = int(np.searchsorted(self._starts, position, "right")) - 1
        return self.features[number], position - int(self._starts[number])

    def number_of(self, features: Features) -> int:
        """Return the position in `features` of those that equal these."""
        return [*map(_content, self.features)].index(_content(features))

    def describe(self, position: int, schema: Schema) -> Column:
        """Return a name and a kind for a column of the derived table."""
        if position < len(self.kept):
            return schema.columns[self.kept[position]]
        features, part = self.locate(position)
        return features.describe(part, schema)

    def apply(
        self, table: Table, parallel: ParallelContext, ready: Sequence[Array | None] = ()
    ) -> Table:
        """Return the derived table. `ready` may hold the columns of any of `features` already."""
        added: list[Array] = []
        for one, columns in itertools.zip_longest(self.features, ready):
            added.extend(one.filled(table, parallel) if columns is None else columns)
        return Table(table.with_columns(self.kept.tolist(), added), self.levels, self.origins)

    def bind_row(self, row: Table) -> tuple[list[Callable[[], object]], Table]:
        """Return calls that derive what a table of one row then holds, and the row they fill."""
        out = np.empty((len(self.levels), 1))
        kept, *parts = np.split(out, self._starts[:-1])
        copy = partial(row.matrix.T.take, self.kept, 0, kept, "clip")
        fills = (one.bind_row(row, part) for one, part in zip(self.features, parts, strict=True))
        return [copy, *fills], Table(out.T, self.levels)

    def credit(self, amounts: Array) -> Array:
        """Return an amount for each of the user's columns, shared out from the derived ones."""
        shares = _stacked([np.ones((len(self.kept), 1)), *(f.shares for f in self.features)], 0.0)
        portions = amounts * shares.T / shares.sum(axis=1)
        is_origin = self.origins.T >= 0
        return np.bincount(self.origins.T[is_origin], portions[is_origin], len(self.source_levels))


def are_equal(first: Derivation | None, second: Derivation | None) -> bool:
    """Return whether two derivations give the same table."""
    if first is None or second is None or first is second:
        return first is second
    contents = [[*map(_content, one.features)] for one in (first, second)]
    return np.array_equal(first.kept, second.kept) and contents[0] == contents[1]


def _content(features: Features) -> tuple[object, ...]:
    return features.kind, *(array.tobytes() for array in features.pack().values())


def _stacked(parts: list[Array], padding: float) -> Array:
    """Return tables of different widths one below the other, padded on the right."""
    width = max(part.shape[1] for part in parts)
    padded = [np.c_[part, np.full((len(part), width - part.shape[1]), padding)] for part in parts]
    return np.vstack(padded)


def learn_derivation(
    learners: Sequence[FeatureLearner], data: Dataset, gradient: Array, seed: int
) -> tuple[Derivation | None, Dataset]:
    """Return the derivation for new rows, if there is one, and the derived training rows."""
    learned = [one for learn in learners if (one := learn(data, gradient, seed))]
    if not learned:
        return None, data
    learned.sort(key=lambda one: KINDS.index(type(one.features)))
    levels, replaced = data.table.levels, [column for one in learned for column in one.replaces]
    kept = np.setdiff1d(np.arange(len(levels)), np.array(replaced, np.int64))
    derivation = Derivation(levels, kept, tuple(one.features for one in learned))
    table = derivation.apply(data.table, data.parallel, [one.columns for one in learned])
    return derivation, replace(data, table=table)


def derive_again(derivation: Derivation, data: Dataset, gradient: Array, seed: int) -> Dataset:
    """Return the derived training rows of a warm start, which may be old rows or new ones."""
    ready = [one.out_of_fold(data, gradient, seed) for one in derivation.features]
    return replace(data, table=derivation.apply(data.table, data.parallel, ready))


def without_local_parts(derivation: Derivation | None) -> Derivation | None:
    """Before format version 4, local rounds shared their stage and its columns with the others."""
    for place, features in enumerate(derivation.features if derivation else ()):
        if derivation and isinstance(features, Calendar) and features.parts[-1].name == "outside":
            rest = [Calendar(features.parts[:-2])] if features.parts[:-2] else []
            before, later = derivation.features[:place], derivation.features[place + 1 :]
            return replace(derivation, features=(*before, *rest, *later))
    return derivation
