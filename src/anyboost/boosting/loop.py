"""The boosting loop (functional gradient descent), which every method runs with its own parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anyboost.boosting.ensemble import Round
from anyboost.boosting.sampling import EVERY_ROW, Sampler
from anyboost.boosting.steps import RoundState, Step
from anyboost.data.table import Dataset
from anyboost.learners.base import BaseLearner, Targets
from anyboost.losses.base import Objective
from anyboost.parallel.random import derive
from anyboost.utils.arrays import Array


@dataclass(frozen=True)
class Method:
    """A boosting method: a loss, a base learner and a step rule. Each run gets new ones."""

    loss: Objective
    learner: BaseLearner
    step: Step
    sampler: Sampler = EVERY_ROW
    from_zero: bool = False  # start there, not at the constant that minimises the loss


def boost(
    method: Method,
    sets: Sequence[Dataset],
    sums: Sequence[Array],
    numbers: range,
    seed: int,
    divisor: float = 1.0,
) -> Iterator[Round]:
    """Yield the rounds that have these numbers, or fewer if the method can go no further.

    The first set is trained on. Each set's `sums`, shaped (outputs, rows), are its scores so far
    times the `divisor`, and each new term is added to them.
    """
    data, loss, step = sets[0], method.loss, method.step
    gradient, hessian, weights = np.zeros_like(sums[0]), None, None
    if (step.uses_hessian or loss.curvature == "weights") and loss.curvature != "unit":
        hessian = weights = np.zeros_like(gradient)
    elif data.weight is not None:
        weights = np.tile(data.weight, (len(gradient), 1))
    targets = Targets(gradient, weights, method.sampler.new_selection(data))
    fitter = method.learner.start(data, targets)
    updaters = [fitter.add_latest, *map(fitter.updater, sets[1:])]

    for number in numbers:
        scores = sums[0] if divisor == 1 else sums[0] / divisor
        state = RoundState(data, loss, method.learner, fitter, targets, scores, number)
        try:
            loss.refresh(data, scores)
            loss.derivatives(data, scores, gradient, hessian)
            method.sampler.draw(data, targets, derive(seed, "rows", number))
            term = fitter.fit(derive(seed, "term", number))
            if term is not None and loss.score_units is not None:
                term.scale(loss.score_units)
            if term is None or (term := step.take(term, state)) is None:
                return
        except FloatingPointError as error:
            raise ValueError(
                f"the {loss.name} loss failed in round {number + 1}: {error}"
            ) from error
        for add, own in zip(updaters, sums, strict=True):
            add(term, own)
        divisor = step.divisor
        yield Round(term, divisor)
