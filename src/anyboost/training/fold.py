"""The rows that a run trains and validates on, prepared once for all the runs that use them."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from anyboost.data.binning.edges import bins_of_columns
from anyboost.data.table import Dataset, Table
from anyboost.features.base import FeatureLearner, Features, Learned
from anyboost.features.derivation import Derivation, derive_again, learn_derivation
from anyboost.training.splitters import Split
from anyboost.utils.arrays import Array


class Derived(NamedTuple):
    """A fold's sets, the training rows first, with the tables that a stage's terms read."""

    derivation: Derivation | None
    sets: list[Dataset]


@dataclass(eq=False)
class Fold:
    """A fold remembers its latest derived tables, and with them their bins."""

    training: Dataset
    validation: Sequence[Dataset] = ()
    split: Split | None = None  # if it was cut from a fit's own rows

    _learned: dict[tuple[str, int], Learned | None] = field(default_factory=dict, init=False)
    _latest: Derived | None = field(default=None, init=False)
    _latest_key: object = field(default=None, init=False)
    #: Runs that go side by side hold it while they derive columns.
    lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @classmethod
    def of(cls, data: Dataset, split: Split, validates: bool = True) -> Self:
        """Without `validates`, runs do not score the held-out rows round by round."""
        return cls(data.take(split.training), [data.take(split.held)] if validates else [], split)

    @property
    def sets(self) -> list[Dataset]:
        return [self.training, *self.validation]

    def learn(self, learners: Mapping[str, FeatureLearner], gradient: Array, seed: int) -> Derived:
        """Learn derived columns from the training rows. Learners of one name must be alike."""
        keys = [(name, seed) for name in learners]
        if self._latest is not None and keys == self._latest_key:
            return self._latest
        self._latest = None  # so that two derived tables are never held at once

        def learn_once(name: str, *given: Any) -> Learned | None:
            if (name, seed) not in self._learned:
                self._learned[name, seed] = learners[name](*given)
            return self._learned[name, seed]

        once = [partial(learn_once, name) for name in learners]
        return self._keep(keys, *learn_derivation(once, self.training, gradient, seed))

    def derive(self, derivation: Derivation | None, gradient: Array, seed: int) -> Derived:
        """Derive the columns that an earlier stage reads."""
        if self._latest is not None and self._latest.derivation is derivation:
            return self._latest
        data = self.training
        data = data if derivation is None else derive_again(derivation, data, gradient, seed)
        return self._keep(None, derivation, data)

    def widen(self, derived: Derived, features: Features) -> Derived:
        """Return the derived tables with some further columns after their own."""
        own = derived.derivation
        assert own is not None
        derivation, sets = replace(own, features=(*own.features, features)), []
        for given, rows in zip(self.sets, derived.sets, strict=True):
            added = features.filled(given.table, given.parallel)
            matrix = rows.table.with_columns(range(len(own.levels)), list(added))
            sets.append(replace(rows, table=Table(matrix, derivation.levels, derivation.origins)))
        return Derived(derivation, sets)

    def _keep(self, key: object, derivation: Derivation | None, training: Dataset) -> Derived:
        bins, validation = training.bins, self.validation
        if derivation is not None:
            bins = bins and bins_of_columns(bins, derivation.kept)
            apply = derivation.apply
            validation = [replace(v, table=apply(v.table, v.parallel)) for v in validation]
        # The training set is a copy, so that its binned rows are freed with the fold.
        self._latest = Derived(derivation, [replace(training, bins=bins), *validation])
        self._latest_key = key
        return self._latest
