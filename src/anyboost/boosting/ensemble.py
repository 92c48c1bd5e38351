"""The fitted terms, as a list of stages. An ensemble predicts, and knows nothing of training."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from anyboost.data.binning.bands import Bands
from anyboost.data.ngrams import TextCells
from anyboost.data.table import Dataset, Table
from anyboost.features.derivation import Derivation, are_equal
from anyboost.features.numeric_sample import typical_rows
from anyboost.learners.base import Term, add_in_order
from anyboost.learners.effects import EffectTerm
from anyboost.learners.glass_box.term import TableTerm
from anyboost.learners.sklearn_adapter import AdapterSum
from anyboost.learners.tree_term import TreeTerm
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy
from anyboost.utils.text import counted


class Round(NamedTuple):
    """After a round, the score is the sum of the base and the terms so far, over its divisor."""

    term: Term
    divisor: float = 1.0


@dataclass(frozen=True, eq=False)
class Part:
    """Stages in the form that prediction, explanations and exports read: one joined term.

    The term includes the stages' weights. A term of trees includes their range too.
    """

    term: Term
    outside: int | None = None  # as in `Stage`

    @lazy
    def predictor(self) -> Any:
        return self.term.predictor()

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        """Add the part's predictions to contiguous scores, shaped (rows, outputs)."""
        if self.outside is None:
            self.predictor.add_to(table, scores, parallel)
        elif len(inside := np.flatnonzero(table.column(self.outside) == 0)):
            added = np.zeros((len(inside), scores.shape[1]))
            self.predictor.add_to(table.take(inside), added, parallel)
            scores[inside] += added

    def bind_row(self, row: Table, scores: Array) -> Callable[[], None]:
        """Return a quick call that does `add_to` for whatever this table of one row then holds."""
        if self.outside is None and isinstance(self.term, TreeTerm | EffectTerm | TableTerm):
            return self.predictor.bind_row(row.matrix, scores)
        return partial(self.add_to, row, scores, ParallelContext(1))


def _merge_parts(parts: Iterable[Part]) -> list[Part]:
    """Return fewer parts with the same sum, so that many stages take little longer than one."""
    groups: list[list[Part]] = []
    for part in parts:
        for group in groups:
            if part.outside == group[0].outside and part.term.can_follow(group[0].term):
                group.append(part)
                break
        else:
            groups.append([part])
    return [
        replace(first, term=first.term.join([p.term for p in (first, *rest)])) if rest else first
        for first, *rest in groups
    ]


@dataclass(frozen=True, eq=False)
class Stage:
    """The rounds of one learner, with the columns that they read, a weight and a range."""

    rounds: tuple[Round, ...]  # whose terms are of one class
    derivation: Derivation | None = None  # from the user's table to the one that its terms read
    start: int = 0  # how many of the ensemble's rounds come before its first
    weight: Array | None = None  # (outputs,), which multiplies its terms
    outside: int | None = None  # a derived column that is 1 where it adds nothing, and otherwise 0

    @property
    def terms(self) -> list[Term]:
        return [term for term, _ in self.rounds]

    @property
    def is_plain(self) -> bool:
        """Whether the stage has neither a weight nor a range."""
        return self.weight is None and self.outside is None

    def is_continued_by(self, later: "Stage") -> bool:
        """Return whether a later stage's rounds could have come from the same, longer fit."""
        return (
            self.is_plain
            and later.is_plain
            and later.start == self.start + len(self.rounds)
            and later.rounds[0].term.can_follow(self.rounds[0].term)
            and are_equal(later.derivation, self.derivation)
        )

    def with_terms(self, terms: Sequence[Term]) -> Self:
        divisors = [divisor for _, divisor in self.rounds]
        return replace(self, rounds=tuple(map(Round, terms, divisors)))

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        """Add what the stage gives for its derived table to scores shaped (outputs, rows)."""
        if not self.rounds:
            return
        if self.is_plain:
            predictors = self.rounds[0].term.predictors_in_order(self.terms)
        else:
            predictors = [self.part(self.terms, np.arange(len(table.levels)), table.levels)]
        add_in_order(predictors, table, scores, parallel)

    def part(self, terms: Sequence[Term], places: Array, levels: Array) -> Part:
        """Return some of its terms for a table of these `levels`, with its columns at `places`."""
        term = terms[0].join(terms)
        if self.is_plain and np.array_equal(places, np.arange(len(levels))):
            return Part(term)
        term = term.moved(places, levels)
        if self.weight is not None:
            term.scale(self.weight)
            term.scale_gain(self.gain_weight)
        if self.outside is None:
            return Part(term)
        outside = int(places[self.outside])
        return Part(term.zero_where(outside)) if isinstance(term, TreeTerm) else Part(term, outside)

    @property
    def gain_weight(self) -> float:
        return 1.0 if self.weight is None else float(np.abs(self.weight).mean())

    def importances(self, kind: str, columns: int) -> Array:
        """Return the total "gain" or number of uses ("split") of each of the user's columns."""
        terms, derivation = self.terms, self.derivation
        columns = len(derivation.levels) if derivation else columns
        amounts = terms[0].importances(terms, columns, kind)
        amounts = amounts * self.gain_weight if kind == "gain" else amounts
        return derivation.credit(amounts) if derivation else amounts


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A raw score is the base, plus what every stage adds, over the last round's divisor."""

    base: Array
    link: str
    levels: Array  # of the user's table
    stages: tuple[Stage, ...] = ()  # each has at least one round
    typical: Array | None = None  # (rows, `derivation.joint_sources`); see `explain.shapley`

    def __len__(self) -> int:
        return max((stage.start + len(stage.rounds) for stage in self.stages), default=0)

    @property
    def terms(self) -> list[Term]:
        return [term for stage in self.stages for term in stage.terms]

    @lazy
    def divisor(self) -> float:
        return self.stages[-1].rounds[-1].divisor if self.stages else 1.0

    @property
    def glass_box(self) -> TableTerm | None:
        """The one term of a glass box, or None if the ensemble is not one."""
        term = self.parts[0].term if len(self) == 1 else None
        return term if isinstance(term, TableTerm) else None

    def bands_of(self, column: int) -> Bands:
        """Return a column's bands in a glass box. Any other ensemble has it in one range."""
        return self.glass_box.layout.tables[column][0] if self.glass_box else Bands(column)

    @property
    def size_in_words(self) -> str:
        if self.glass_box is None:
            return counted(len(self), "round")
        pairs = len(self.glass_box.layout.tables) - len(self.levels)
        return f"a glass box with {counted(pairs, 'pair')}"

    # Making other ensembles.

    def first(self, rounds: int) -> Self:
        """Return the ensemble as it was after so many rounds."""
        begun = [stage for stage in self.stages if stage.start < rounds]
        stages = (replace(stage, rounds=stage.rounds[: rounds - stage.start]) for stage in begun)
        return replace(self, stages=tuple(stages))

    def extended(self, stage: Stage) -> Self:
        """Return the ensemble with more rounds, which join its last stage if they continue it."""
        if not stage.rounds:
            return self
        stage = replace(stage, start=len(self))
        if self.stages and (last := self.stages[-1]).is_continued_by(stage):
            longer = replace(last, rounds=last.rounds + stage.rounds)
            return replace(self, stages=(*self.stages[:-1], longer))
        return replace(self, stages=(*self.stages, stage))

    def scaled(self, factors: Array | float) -> Self:
        """Return the ensemble with all but its base multiplied by a factor for each output."""
        factors = np.full(len(self.base), factors, float)
        stages = (
            replace(stage, weight=factors if stage.weight is None else stage.weight * factors)
            for stage in self.stages
        )
        return replace(self, stages=tuple(stages))

    def shifted_within_range(self, shift: Array) -> Self:
        """Return the ensemble with a constant for each output added within its stages' range.

        The constant is one more stage, of bare leaves. Without a ranged stage, nothing is added.
        """
        ranged = [stage for stage in self.stages if stage.outside is not None]
        if not ranged or not shift.any():
            return self
        first = min(ranged, key=lambda stage: stage.start)
        term = TreeTerm.constant(shift, self.levels_of(first))
        stage = replace(first, rounds=(Round(term),), weight=None)
        return replace(self, stages=(*self.stages, stage))

    @classmethod
    def blend(cls, members: Sequence[Self], weights: Sequence[Array], start: Array) -> Self:
        """Return `start` plus each member's weighted distance from it. They advance together."""
        pairs = list(zip(members, weights, strict=True))
        base = sum((weight * (member.base - start) for member, weight in pairs), start)
        weighted = (one if (weight == 1).all() else one.scaled(weight) for one, weight in pairs)
        stages = tuple(stage for member in weighted for stage in member.stages)
        return cls(base, members[0].link, members[0].levels, stages)

    @classmethod
    def mean(cls, members: Sequence[Self]) -> Self:
        return cls.blend(members, [np.ones(1) / len(members)] * len(members), members[0].base)

    def fused(self) -> Self:
        """Return the stages of one run joined in a single round, which takes less room."""
        stages = (Stage((Round(part.term),), self.stages[0].derivation) for part in self.parts)
        return replace(self, stages=tuple(stages))

    def with_typical_rows(self, data: Dataset) -> Self:
        """Return the ensemble with what it needs of its training rows to explain joint columns."""
        sources = self.derivation.joint_sources
        return replace(self, typical=typical_rows(data, sources)) if len(sources) else self

    # All the stages read one table, so that a column that several need is derived once.

    @property
    def derivation(self) -> Derivation:
        """The derivation of a table with the columns of every stage."""
        return self._joined[0]

    @lazy
    def _joined(self) -> tuple[Derivation, list[Array]]:
        return Derivation.join([stage.derivation for stage in self.stages], self.levels)

    def levels_of(self, stage: Stage) -> Array:
        """Return the levels of the table that a stage's own terms read."""
        return stage.derivation.levels if stage.derivation else self.levels

    def derive(self, table: Table, parallel: ParallelContext) -> Table:
        """Return the table that the parts read."""
        return table if self.derivation.is_identity else self.derivation.apply(table, parallel)

    def part_of(self, number: int, rounds: slice = slice(None)) -> Part:
        """Return some rounds of the stage with this number."""
        stage, (derivation, places) = self.stages[number], self._joined
        terms = [term for term, _ in stage.rounds[rounds]]
        return stage.part(terms, places[number], derivation.levels)

    @lazy
    def parts(self) -> list[Part]:
        """All the stages, with those of one class of term merged."""
        return _merge_parts(map(self.part_of, range(len(self.stages))))

    @lazy
    def joint_parts(self) -> list[Part]:
        """Likewise, only the stages that have joint columns."""
        joint = (stage.derivation and stage.derivation.is_joint.any() for stage in self.stages)
        return _merge_parts(self.part_of(number) for number, has in enumerate(joint) if has)

    def readable_parts(self, purpose: str) -> list[Part]:
        """Return the parts, and raise unless all are of anyboost's own learners."""
        for part in self.parts:
            if isinstance(part.term, AdapterSum):
                raise ValueError(
                    f"{purpose} needs one of anyboost's own learners, but this model's learner is "
                    f"a {type(part.term.terms[0].models[0]).__name__}"
                )
        return self.parts

    @lazy
    def tree_parts(self) -> dict[int, Part]:
        """Each stage of trees, by its number."""
        return {
            number: self.parts[0] if len(self.stages) == 1 else self.part_of(number)
            for number, stage in enumerate(self.stages)
            if isinstance(stage.rounds[0].term, TreeTerm)
        }

    # Predicting.

    def predict(self, table: Table, offset: Array | None, parallel: ParallelContext) -> Array:
        """Return the raw scores, shaped (rows, outputs)."""
        scores = self._start(table, offset)
        if self.stages and len(table):
            for rows, batch in table.batches(split=not self.derivation.is_identity):
                derived = self.derive(batch, parallel)
                for part in self.parts:
                    part.add_to(derived, scores[rows], parallel)
        return scores if self.divisor == 1 else scores / self.divisor

    def scores(self, data: Dataset) -> Array:
        """Return the raw scores of a dataset, with its offsets, shaped (outputs, rows)."""
        offset = None if data.offset is None else data.offsets(len(self.base)).T
        return self.predict(data.table, offset, data.parallel).T

    def staged(self, table: Table, offset: Array | None, threads: int) -> Iterator[Array]:
        """Yield what `predict` would give after each round."""
        scores, table = self._start(table, offset), self.derive(table, ParallelContext(1))
        for done in range(len(self)):
            parts, divisor = [], 1.0
            for number, stage in enumerate(self.stages):
                if 0 <= (place := done - stage.start) < len(stage.rounds):
                    parts.append(self.part_of(number, slice(place, place + 1)))
                    divisor = stage.rounds[place].divisor
            # The threads end before each yield, as the generator may be abandoned.
            with ParallelContext(threads) as parallel:
                add_in_order(_merge_parts(parts), table, scores.T, parallel)
            yield scores / divisor

    def apply(self, table: Table, parallel: ParallelContext) -> Array:
        """Return the leaf that each row reaches in each tree, stage after stage."""
        if not self.stages:
            return np.zeros((len(table), 0), np.int64)
        predictors = [part.predictor for part in self.tree_parts.values()]
        if not predictors:
            raise ValueError("apply needs a model of trees, and this one has another learner")
        batches = (self.derive(batch, parallel) for _, batch in table.batches())
        return np.block([[one.apply(batch, parallel) for one in predictors] for batch in batches])

    def importances(self, kind: str) -> Array:
        columns = len(self.levels)
        return sum((stage.importances(kind, columns) for stage in self.stages), np.zeros(columns))

    def predict_row(self, values: Any, texts: dict[int, TextCells] | None = None) -> Array:
        """Do `predict` for one encoded row, with no set-up after a thread's first call."""
        try:
            row, scores, calls = self._per_thread.bound
        except AttributeError:
            row, scores, calls = self._per_thread.bound = self._bind_row()
        row.matrix[...], scores[...] = values, self.base
        if texts:
            row.texts.update(texts)
        for call in calls:
            call()
        return scores / self.divisor

    @lazy
    def _per_thread(self) -> threading.local:
        return threading.local()

    def _bind_row(self) -> tuple[Table, Array, list[Callable[[], object]]]:
        row = Table(np.zeros((1, len(self.levels))), self.levels)
        scores = np.zeros((1, len(self.base)))
        calls, derived = ([], row) if self.derivation.is_identity else self.derivation.bind_row(row)
        return row, scores, [*calls, *(part.bind_row(derived, scores) for part in self.parts)]

    def _start(self, table: Table, offset: Array | None) -> Array:
        scores = np.empty((len(table), len(self.base)))
        scores[:] = self.base if offset is None else offset + self.base
        return scores

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is computed on first use, some of which belongs to a thread."""
        return {name: vars(self)[name] for name in self.__dataclass_fields__}
