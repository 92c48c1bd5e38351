"""The interface of base learners, and of the terms that they add to the model.

A `BaseLearner` holds settings. Once a fit, it makes a `Fitter`, which prepares the training rows.
Once a round, the fitter makes a `Term`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np

from anyboost.data.schema.levels import StandIn
from anyboost.data.table import Dataset, Table
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

TERM_KINDS: dict[str, type["Term"]] = {}  # by their names in a model file


class Predictor(Protocol):
    """Predicts the sum of some terms."""

    def add_to(self, table: Table, scores: Array, parallel: ParallelContext) -> None:
        """Add to contiguous scores, shaped (rows, outputs)."""


class Term:
    """What one round adds to the model. All the terms of a stage are of one class."""

    kind: ClassVar[str]  # a subclass that sets it enters `TERM_KINDS`

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            TERM_KINDS[cls.kind] = cls

    def scale(self, factor: float | Array) -> None:
        """Multiply what the term adds, by one number or by one for each output."""
        raise NotImplementedError

    def scale_gain(self, factor: float) -> None:
        """Multiply its "gain" importance, if it records one."""

    def can_follow(self, earlier: "Term") -> bool:
        """Return whether both terms can be in one stage."""
        return type(earlier) is type(self)

    def moved(self, places: Array, levels: Array) -> "Term":
        """Copy a joined term, for a table of these `levels` that has its columns at `places`."""
        raise NotImplementedError

    @classmethod
    def join(cls, terms: Sequence[Self]) -> "Term":
        """Return one term that adds what they all do."""
        raise NotImplementedError

    def predictor(self) -> Any:
        """Return a joined term's `Predictor`. By default, it predicts for itself."""
        return self

    @classmethod
    def predictors_in_order(cls, terms: Sequence[Self]) -> list[Predictor]:
        """Return predictors that, one after another, give the same bits as round by round."""
        return [cls.join(terms).predictor()]

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        """Return each column's total "gain", or its number of uses ("split")."""
        raise NotImplementedError

    def columns_read(self, columns: int) -> Array:
        """Return the positions of the columns on which the term may depend."""
        return np.arange(columns)

    def with_levels(self, levels: Array) -> Self:
        """Return the term for a table that has other levels in columns that it does not read."""
        return self

    @classmethod
    def with_stand_ins(cls, terms: Sequence[Self], stand_ins: Sequence[StandIn]) -> Sequence[Self]:
        """Return the terms with these stand-ins, unless they treat new levels as average ones."""
        return terms

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        """Return the terms as plain numeric arrays, for the model file."""
        raise NotImplementedError

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        """Return the packed terms. Kernels trust them, so raise ValueError if anything is amiss."""
        raise NotImplementedError


TermType = TypeVar("TermType", bound=Term)
Updater = Callable[[TermType, Array], None]  # adds the latest term to scores, (outputs, rows)


@dataclass(frozen=True)
class Targets:
    """A round's least-squares problem: fit `-gradient / hessian`, with `hessian` as the weights.

    The loop refills the arrays in place. Without Newton steps, `hessian` is the sample weights.
    """

    gradient: Array  # (outputs, rows)
    hessian: Array | None  # (outputs, rows); None is all ones
    selected: Array | None  # (rows,): the round's sample; None is every row


class Fitter(Generic[TermType]):
    """A base learner that has prepared its training rows."""

    def fit(self, seed: int) -> TermType | None:
        """Return a new term for the current targets, or None if no term can help."""
        raise NotImplementedError

    def add_latest(self, term: TermType, scores: Array) -> None:
        """Add the latest term, as the step has left it, to the training rows' scores."""
        raise NotImplementedError

    def updater(self, data: Dataset) -> Updater[TermType]:
        """Return a function that does the work of `add_latest` for a validation set."""
        return lambda term, scores: add_terms([term], data, scores)

    def candidates(self) -> Iterator[TermType]:
        """Yield every term of a finite learner, each with a gain of one or none."""
        raise NotImplementedError


class BaseLearner:
    """A family of terms, and the settings for fitting one."""

    default_rate = 0.1  # what learning_rate="auto" means; trees have a rule of their own
    most_rounds = 2500  # that a search tries
    patience: int | None = None  # of a search, unless it is to follow from the rate
    grows_trees = False
    holds_code = False  # so it cannot be saved
    is_additive = False  # no column of its terms interacts with another
    is_random = False  # the same targets can give another term
    is_finite = False  # its fitter has `candidates`
    can_resume = True  # its terms are all that a run needs to go on from a checkpoint
    trains_one_model = False  # each term is a change to it; see `steps.Even`

    def start(self, data: Dataset, targets: Targets) -> Fitter:
        raise NotImplementedError

    def monotone(self, signs: Array, earlier: Sequence[Term]) -> "BaseLearner":
        """Return the learner under monotone constraints, for a run that follows these terms."""
        raise ValueError(
            "monotone_constraints cannot work with this learner: drop them, or use learner='tree' "
            "or learner='spline'"
        )


class SimpleLearner(BaseLearner):
    """A base learner that is no more than a fitter's class and its keyword arguments."""

    def __init__(self, fitter: Callable[..., Fitter], **settings: object) -> None:
        self._fitter, self._settings = fitter, settings

    def start(self, data: Dataset, targets: Targets) -> Fitter:
        return self._fitter(data, targets, **self._settings)


def add_in_order(
    predictors: Sequence[Predictor], table: Table, scores: Array, parallel: ParallelContext
) -> None:
    """Add predictions for a table of any size to scores shaped (outputs, rows)."""
    by_rows = np.ascontiguousarray(scores.T)
    for rows, batch in table.batches():
        for predictor in predictors:
            predictor.add_to(batch, by_rows[rows], parallel)
    scores[:] = by_rows.T


def add_terms(terms: Sequence[Term], data: Dataset, scores: Array) -> None:
    """Add terms to scores shaped (outputs, rows), with the same bits as round by round."""
    add_in_order(terms[0].predictors_in_order(terms), data.table, scores, data.parallel)
