"""What the loop asks of a learner, and of the terms that it fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from anyboost.data.table import Dataset, Table
from anyboost.runtime.arrays import Array
from anyboost.runtime.team import Team

TERM_KINDS: dict[str, type["Term"]] = {}


class Predictor(Protocol):
    def add_to(self, table: Table, scores: Array, team: Team) -> None:
        """Add to contiguous scores, shaped (rows, outputs)."""


class Term:
    """What one round adds to the model. All the terms of a model are of one class."""

    kind: ClassVar[str]
    packs: ClassVar[bool] = True  # if not, `pack` raises an error that points to pickle
    merges: ClassVar[bool] = False  # its predictor sums the terms first, and so rounds differently

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            TERM_KINDS[cls.kind] = cls

    def scale(self, factor: float) -> None:
        raise NotImplementedError

    def can_follow(self, earlier: "Term") -> bool:
        """Whether both can be in one model."""
        return isinstance(self, type(earlier))

    @classmethod
    def predictor(cls, terms: Sequence[Self]) -> Predictor:
        """Something that predicts the sum of the terms."""
        raise NotImplementedError

    @classmethod
    def importances(cls, terms: Sequence[Self], columns: int, kind: str) -> Array:
        """Each column's total "gain", or its number of uses ("split")."""
        raise NotImplementedError

    @classmethod
    def pack(cls, terms: Sequence[Self]) -> dict[str, Array]:
        """Plain numeric arrays, for the model file."""
        raise NotImplementedError

    @classmethod
    def unpack(cls, arrays: dict[str, Array], levels: Array, outputs: int) -> list[Self]:
        """The terms again. Kernels trust them, so raise ValueError if anything is amiss."""
        raise NotImplementedError


@dataclass(frozen=True)
class Targets:
    """A learner fits `-gradient / curvature` by least squares, with `curvature` as the weights.

    The arrays are shaped (outputs, rows), and the loop refills them in place each round.
    """

    gradient: Array
    curvature: Array | None  # None is all ones
    selected: Array | None  # the round's sample; None is every row


class Fitter:
    """A learner that has prepared its training rows."""

    def fit(self, seed: int) -> Any:
        """A new term, or None if no term can help."""
        raise NotImplementedError

    def add_latest(self, term: Any, scores: Array) -> None:
        """Add the latest term, as the step has left it, to the training rows' scores."""
        raise NotImplementedError

    def follow(self, data: Dataset) -> Callable[[Any, Array], None]:
        """The like of `add_latest` for other rows."""
        return lambda term, scores: add_terms([term], data, scores)


class Learner:
    grows_trees = False
    is_random = False  # whether the same targets can give another term
    is_finite = False  # if so, its fitter's `candidates()` yields every term that there is

    def start(self, data: Dataset, targets: Targets) -> Fitter:
        raise NotImplementedError


def add_terms(terms: Sequence[Term], data: Dataset, scores: Array) -> None:
    """With the same bits as when they were added round by round."""
    by_rows = np.ascontiguousarray(scores.T)
    for part in [[term] for term in terms] if terms[0].merges else [terms]:
        part[0].predictor(part).add_to(data.table, by_rows, data.team)
    scores[:] = by_rows.T
