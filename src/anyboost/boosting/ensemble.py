"""The fitted terms. An ensemble predicts, and knows nothing of training."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.data.derivation import Derivation
from anyboost.data.table import Table
from anyboost.learners.base import Predictor, Term
from anyboost.runtime.arrays import Array
from anyboost.runtime.lazy import lazy
from anyboost.runtime.team import Team


class Round(NamedTuple):
    """After a round, the score is the sum of the base and the terms so far, over its divisor."""

    term: Term
    divisor: float = 1.0


@dataclass(frozen=True)
class Ensemble:
    base: Array
    link: str
    levels: Array  # of the table that the terms read
    rounds: tuple[Round, ...] = ()
    derivation: Derivation | None = None  # from the user's columns to that table

    def __len__(self) -> int:
        return len(self.rounds)

    def __getstate__(self) -> dict[str, Any]:
        state, terms = {name: vars(self)[name] for name in self.__dataclass_fields__}, self.terms
        if terms and terms[0].packs:
            # A few large arrays pickle far faster than thousands of small ones.
            divisors = [divisor for _, divisor in self.rounds]
            state["packed"] = type(terms[0]), terms[0].pack(terms), divisors
            state["rounds"] = ()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "packed" in state:
            kind, arrays, divisors = self.__dict__.pop("packed")
            arrays = {name: np.array(array) for name, array in arrays.items()}
            terms = kind.unpack(arrays, self.levels, len(self.base))
            self.__dict__["rounds"] = tuple(map(Round, terms, divisors))

    @property
    def terms(self) -> list[Term]:
        return [term for term, _ in self.rounds]

    @property
    def divisor(self) -> float:
        return self.rounds[-1].divisor if self.rounds else 1.0

    @lazy
    def predictor(self) -> Predictor | None:
        return self.rounds[0].term.predictor(self.terms) if self.rounds else None

    def first(self, rounds: int) -> Self:
        return replace(self, rounds=self.rounds[:rounds])

    def derive(self, table: Table, team: Team) -> Table:
        """The table that the terms read."""
        return table if self.derivation is None else self.derivation.apply(table, team)

    def predict(self, table: Table, offset: Array | None, team: Team) -> Array:
        """Raw scores, shaped (rows, outputs)."""
        scores = self._start(table, offset)
        if self.predictor is not None and len(table):
            self.predictor.add_to(self.derive(table, team), scores, team)
        return scores if self.divisor == 1 else scores / self.divisor

    def stages(self, table: Table, offset: Array | None, threads: int) -> Iterator[Array]:
        scores = self._start(table, offset)
        table = self.derive(table, Team(1))
        for term, divisor in self.rounds:
            with Team(threads) as team:  # an abandoned generator must leave no threads behind
                term.predictor([term]).add_to(table, scores, team)
            yield scores / divisor

    def apply(self, table: Table, team: Team) -> Array:
        if self.predictor is None:
            return np.zeros((len(table), 0), np.int64)
        if not hasattr(self.predictor, "apply"):
            raise ValueError("apply needs a model of trees, and this one has another learner")
        return self.predictor.apply(self.derive(table, team), team)

    def importances(self, kind: str) -> Array:
        terms, columns = self.terms, len(self.levels)
        amounts = terms[0].importances(terms, columns, kind) if terms else np.zeros(columns)
        return amounts if self.derivation is None else self.derivation.credit(amounts)

    def predict_row(self, values: Any) -> Array:
        """Like `predict` for one encoded row, with no set-up after a thread's first call."""
        try:
            row, scores, calls = self._per_thread.bound
        except AttributeError:
            row, scores, calls = self._per_thread.bound = self._bind_row()
        row[...], scores[...] = values, self.base
        for call in calls:
            call()
        return scores / self.divisor

    @lazy
    def _per_thread(self) -> threading.local:
        return threading.local()

    def _bind_row(self) -> tuple[Array, Array, list[Any]]:
        row = derived = np.zeros((1, len(self.levels)))
        scores, calls = np.zeros((1, len(self.base))), list[Any]()
        if self.derivation is not None:
            row = np.zeros((1, len(self.derivation.source_levels)))
            job, derived = self.derivation.bind(row)
            calls.append(job)
        predictor: Any = self.predictor
        if hasattr(predictor, "bind_row"):
            calls.append(predictor.bind_row(derived, scores))
        elif predictor is not None:
            calls.append(partial(predictor.add_to, Table(derived, self.levels), scores, Team(1)))
        return row, scores, calls

    def _start(self, table: Table, offset: Array | None) -> Array:
        scores = np.empty((len(table), len(self.base)))
        scores[:] = self.base if offset is None else offset + self.base
        return scores
