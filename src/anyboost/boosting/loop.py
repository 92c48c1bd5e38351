"""The boosting loop. There is no other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round
from anyboost.boosting.sampling import Sampler
from anyboost.boosting.statistics import with_statistics
from anyboost.boosting.steps import Step
from anyboost.data.table import Dataset
from anyboost.learners.base import Learner, Targets, add_terms
from anyboost.losses.base import Objective
from anyboost.runtime.arrays import Array
from anyboost.runtime.random import derive


@dataclass(frozen=True)
class Method:
    """A boosting method is a choice of these parts. Each run gets new ones."""

    loss: Objective
    learner: Learner
    step: Step
    sampler: Sampler
    from_zero: bool = False
    statistics: int | None = None  # derive target statistics, with this many pairs of columns


class Booster:
    """Keeps the scores of the training rows, and of any watched rows, as terms are added."""

    def __init__(
        self,
        method: Method,
        data: Dataset,
        watched: Sequence[Dataset],
        seed: int,
        earlier: Ensemble | None = None,
    ) -> None:
        self.method, self.loss, self.data, self._seed = method, method.loss, data, seed
        method.step.check(method.loss, method.learner)
        outputs = self.loss.prepare(data)
        self._sets = [data, *watched]
        self._sums = [rows.offsets(outputs) for rows in self._sets]
        gradient, fresh = np.zeros((outputs, len(data))), earlier is None
        if earlier is None:
            base = np.zeros(outputs) if method.from_zero else self.loss.start(data, self._sums[0])
            earlier = Ensemble(base, self.loss.link, data.table.levels)
        elif (len(earlier.base), earlier.link) != (outputs, self.loss.link):
            raise ValueError("warm_start needs the same kind of target and loss as the first fit")
        for sums in self._sums:
            sums += earlier.base[:, None]
        if earlier.derivation is not None or (fresh and method.statistics is not None):
            self.loss.refresh(data, self._sums[0])
            self.loss.derivatives(data, self._sums[0], gradient, None)
            pairs, known = method.statistics or 0, earlier.derivation
            derivation, self._sets = with_statistics(self._sets, gradient, pairs, seed, known)
            self.data, *watched = self._sets
            data = self.data
            earlier = replace(earlier, levels=data.table.levels, derivation=derivation)
        self._start, self.rounds = earlier.first(0), list(earlier.rounds)
        for rows, sums in zip(self._sets, self._sums, strict=True):
            if earlier.rounds:
                add_terms(earlier.terms, rows, sums)

        self._hessian = curvature = None
        if method.step.uses_hessian and not self.loss.unit_hessian:
            self._hessian = curvature = np.zeros_like(gradient)
        elif data.weight is not None:
            curvature = np.tile(data.weight, (outputs, 1))
        self.targets = Targets(gradient, curvature, method.sampler.new_selection(data))
        self.fitter = method.learner.start(data, self.targets)
        self._adders = [self.fitter.add_latest, *map(self.fitter.follow, watched)]

    @property
    def is_random(self) -> bool:
        return self.targets.selected is not None or self.method.learner.is_random

    @property
    def scores(self) -> Array:
        return self.scores_of(0)

    def scores_of(self, number: int) -> Array:
        """Of the training rows (0) or of a watched set (from 1)."""
        divisor = self.rounds[-1].divisor if self.rounds else 1.0
        return self._sums[number] if divisor == 1 else self._sums[number] / divisor

    def ensemble(self) -> Ensemble:
        return replace(self._start, rounds=tuple(self.rounds))

    def run(self, total: int) -> Iterator[int]:
        """Yields the number of rounds after each one, up to `total`."""
        data, loss, step, targets = self.data, self.loss, self.method.step, self.targets
        while (number := len(self.rounds)) < total:
            try:
                loss.refresh(data, self.scores)
                loss.derivatives(data, self.scores, targets.gradient, self._hessian)
                self.method.sampler.draw(data, targets, derive(self._seed, "rows", number))
                term = self.fitter.fit(derive(self._seed, "term", number))
                if self.rounds and term is not None and not term.can_follow(self.rounds[0].term):
                    raise ValueError(
                        "warm_start needs the same kind of learner as the first fit: keep its "
                        "learner, and its vector_leaves or variant"
                    )
                if term is None or not step.take(term, self):
                    return
            except FloatingPointError as error:
                raise ValueError(
                    f"the {loss.name} loss failed in round {number + 1}: {error}"
                ) from error
            for add, sums in zip(self._adders, self._sums, strict=True):
                add(term, sums)
            self.rounds.append(Round(term, step.divisor))
            yield number + 1
