"""From the user's table to the one that a model's terms read."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.features.base import FeatureLearner, Features
from anyboost.features.registry import KINDS
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import require, within
from anyboost.utils.lazy import lazy


@dataclass(frozen=True)
class Derivation:
    """The derived table has the user's `kept` columns, and then those of each of `features`."""

    source_levels: Array
    kept: Array
    features: tuple[Features, ...]
    typical: Array | None = None  # (rows, `joint_sources`): a few training rows, to explain from

    @classmethod
    def join(cls, parts: Sequence["Derivation"]) -> tuple[Self, list[Array]]:
        """One that has all their columns, and where it has those of each."""
        kept = np.unique(np.concatenate([part.kept for part in parts]))
        distinct = {_content(one): one for part in parts for one in part.features}
        keys = sorted(distinct, key=lambda key: KINDS.index(type(distinct[key])))
        joined = cls(parts[0].source_levels, kept, tuple(distinct[key] for key in keys))
        spans = dict(zip(keys, map(np.arange, joined._starts, joined._starts[1:]), strict=True))
        return joined, [
            np.concatenate([kept.searchsorted(p.kept), *(spans[_content(f)] for f in p.features)])
            for p in parts
        ]

    @lazy
    def origins(self) -> Array:
        """A row for each derived column: the user's columns behind it, padded with -1."""
        return _stacked([self.kept[:, None], *(one.origins for one in self.features)], -1)

    @lazy
    def is_joint(self) -> Array:
        """For each derived column; see `Features.is_joint`."""
        flags = [False, *(one.is_joint for one in self.features)]
        return np.repeat(flags, np.diff(self._starts, prepend=0))

    @lazy
    def joint_sources(self) -> Array:
        return np.setdiff1d(self.origins[self.is_joint], [-1])

    def joint_columns(self, table: Table, parallel: ParallelContext) -> Array:
        """(columns, rows)."""
        return np.vstack([one.filled(table, parallel) for one in self.features if one.is_joint])

    @lazy
    def levels(self) -> Array:
        levels = np.zeros(len(self.origins), np.int64)
        levels[: len(self.kept)] = self.source_levels[self.kept]
        return levels

    @lazy
    def _starts(self) -> Array:
        return len(self.kept) + starts_of([len(one.origins) for one in self.features])

    def local_columns(self) -> list[int]:
        pairs = zip(self._starts.tolist(), self.features, strict=False)
        return [start + part for start, one in pairs for part in one.local_columns()]

    def locate(self, position: int) -> tuple[int, int]:
        """For a column that is not a kept one, which of `features` has it, and where."""
        number = int(np.searchsorted(self._starts, position, "right")) - 1
        return number, position - int(self._starts[number])

    def apply(
        self, table: Table, parallel: ParallelContext, ready: Sequence[Array | None] = ()
    ) -> Table:
        """`ready` may hold the columns of each of `features`, to use in place of its `fill`."""
        added: list[Array] = []
        for one, columns in itertools.zip_longest(self.features, ready):
            added.extend(one.filled(table, parallel) if columns is None else columns)
        return Table(table.with_columns(self.kept.tolist(), added), self.levels, self.origins)

    def bind_row(self, row: Table) -> tuple[list[Callable[[], object]], Array]:
        """Calls that derive whatever a table of one row then holds, and the row that they fill."""
        out = np.empty((len(self.levels), 1))
        kept, *parts = np.split(out, self._starts[:-1])
        copy = partial(row.matrix.T.take, self.kept, 0, kept, "clip")
        fills = (one.bind_row(row, part) for one, part in zip(self.features, parts, strict=True))
        return [copy, *fills], out.T

    def credit(self, amounts: Array) -> Array:
        """From derived columns (the last axis) to the user's; those behind one share it."""
        credited = np.zeros((len(self.source_levels), *amounts.shape[:-1]))
        shares = _stacked([np.ones((len(self.kept), 1)), *(f.shares for f in self.features)], 0.0)
        for side, own in zip(self.origins.T, shares.T, strict=True):
            parts = np.moveaxis(amounts * own / shares.sum(axis=1), -1, 0)
            np.add.at(credited, side[side >= 0], parts[side >= 0])
        return np.moveaxis(credited, 0, -1)

    def pack(self) -> dict[str, Array]:
        arrays = {"kept_columns": self.kept}
        for kind, alike in itertools.groupby(self.features, lambda one: one.kind):
            for prefix, one in zip(_prefixes(kind), alike, strict=False):
                arrays |= {prefix + name: array for name, array in one.pack().items()}
        return arrays if self.typical is None else arrays | {"typical_rows": self.typical}

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array) -> Self:
        kept, features = arrays["kept_columns"], []
        require(
            kept.dtype == np.int64 and kept.ndim == 1 and within(kept, 0, len(levels)), "columns"
        )
        for kind in KINDS:
            for prefix in _prefixes(kind.kind):
                own = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
                if not own:
                    break
                features.append(kind.unpack(own, levels))
        found = cls(levels, kept, tuple(features), typical := arrays.get("typical_rows"))
        if typical is not None:
            is_sound = typical.dtype == float and typical.shape[1:] == found.joint_sources.shape
            require(is_sound and len(typical), "typical rows")
        return found


def _prefixes(kind: str) -> Iterator[str]:
    """Of the arrays of the first features of a kind, of the second, and so on."""
    yield f"{kind}_"
    yield from (f"{kind}{number}_" for number in itertools.count(2))


def _content(features: Features) -> tuple[object, ...]:
    return features.kind, *(array.tobytes() for array in features.pack().values())


def _stacked(parts: list[Array], padding: float) -> Array:
    """Tables of different widths, one below the other."""
    width = max(part.shape[1] for part in parts)
    gaps = [((0, 0), (0, width - part.shape[1])) for part in parts]
    return np.vstack(
        [np.pad(*pair, constant_values=padding) for pair in zip(parts, gaps, strict=True)]
    )


def learn_derivation(
    learners: Sequence[FeatureLearner], data: Dataset, gradient: Array, seed: int
) -> tuple[Derivation | None, Dataset]:
    """The derivation for new rows, if there is one, and the derived training rows."""
    found = [one for learn in learners if (one := learn(data, gradient, seed))]
    if not found:
        return None, data
    found.sort(key=lambda one: KINDS.index(type(one.features)))
    levels, replaced = data.table.levels, [column for one in found for column in one.replaces]
    kept = np.setdiff1d(np.arange(len(levels)), np.array(replaced, np.int64))
    derivation = Derivation(levels, kept, tuple(one.features for one in found))
    table = derivation.apply(data.table, data.parallel, [one.columns for one in found])
    return derivation, replace(data, table=table)


def derive_again(derivation: Derivation, data: Dataset, gradient: Array, seed: int) -> Dataset:
    """The training rows of a model that goes on, which may or may not be those it began with."""
    ready = [one.out_of_fold(data, gradient, seed) for one in derivation.features]
    return replace(data, table=derivation.apply(data.table, data.parallel, ready))
