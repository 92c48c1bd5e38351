"""The boosting loop (functional gradient descent), which every method runs with its own parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round, Stage
from anyboost.boosting.local import LocalColumns
from anyboost.boosting.sampling import EVERY_ROW, Sampler
from anyboost.boosting.steps import RoundState, Step
from anyboost.data.table import Dataset
from anyboost.features.base import FeatureLearner
from anyboost.features.derivation import derive_again, learn_derivation
from anyboost.learners.base import BaseLearner, Targets, add_in_order
from anyboost.losses.base import Objective
from anyboost.parallel.random import derive
from anyboost.utils.arrays import Array
from anyboost.utils.rounding import power_of_ten


@dataclass(frozen=True)
class Method:
    """A boosting method: a loss, a base learner and a step rule. Each run gets new ones."""

    loss: Objective
    learner: BaseLearner
    step: Step
    sampler: Sampler = EVERY_ROW
    from_zero: bool = False  # start there, not at the constant that minimises the loss
    features: tuple[FeatureLearner, ...] = ()  # of the columns to derive
    local_after: int | None = None  # the number of rounds after which they are local


class Booster:
    """One run of the loop, with the current scores of the training and validation rows."""

    def __init__(
        self,
        method: Method,
        data: Dataset,
        validation: Sequence[Dataset],
        seed: int,
        earlier: Ensemble | None = None,
    ) -> None:
        self.method, self.loss, self.data, self._seed = method, method.loss, data, seed
        method.step.check(method.loss, method.learner)
        outputs = self.loss.prepare(data)
        self._sets = [data, *validation]
        self._sums = [rows.offsets(outputs) for rows in self._sets]
        gradient, fresh = np.zeros((outputs, len(data))), earlier is None
        if earlier is None:
            base = np.zeros(outputs) if method.from_zero else self.loss.start(data, self._sums[0])
            base = _off_single_rows(base, data) if self.loss.hides_rows else base
            earlier = Ensemble(base, self.loss.link, data.table.levels)
        elif (len(earlier.base), earlier.link) != (outputs, self.loss.link):
            raise ValueError("warm_start needs the same kind of target and loss as the first fit")
        for sums in self._sums:
            sums += earlier.base[:, None]
        derivation = None if earlier.derivation.is_identity else earlier.derivation
        if derivation is not None or (fresh and method.features):
            gradient = self.loss.gradient_at(data, self._sums[0])
            if derivation is None:
                derivation, data = learn_derivation(method.features, data, gradient, seed)
            else:
                data = derive_again(derivation, data, gradient, seed)
            if derivation is not None:
                apply = derivation.apply
                validation = [replace(v, table=apply(v.table, v.parallel)) for v in validation]
            self.data, self._sets = data, [data, *validation]
        self._earlier, self._derivation = earlier, derivation
        self.rounds = [Round(None, earlier.divisor)] * len(earlier)  # type: ignore[arg-type]
        if earlier.stages:
            method.step.replay(earlier.terms, self.loss, data, self._sums[0])
            for rows, sums in zip(self._sets, self._sums, strict=True):
                if len(earlier.stages) == 1:
                    earlier.stages[0].add_to(rows.table, sums, rows.parallel)
                else:
                    add_in_order(earlier.parts, rows.table, sums, rows.parallel)

        self._hessian = weights = None
        uses_hessian = method.step.uses_hessian or self.loss.curvature == "weights"
        if uses_hessian and self.loss.curvature != "unit":
            self._hessian = weights = np.zeros_like(gradient)
        elif data.weight is not None:
            weights = np.tile(data.weight, (outputs, 1))
        self.targets = Targets(gradient, weights, method.sampler.new_selection(data))
        hidden = derivation.local_columns() if derivation else []
        self._local, self._is_local = LocalColumns(hidden, self._sets) if hidden else None, False
        self._start_fitter()

    def _start_fitter(self) -> None:
        self.fitter = self.method.learner.start(self.data, self.targets)
        self._updaters = [self.fitter.add_latest, *map(self.fitter.updater, self._sets[1:])]

    def _turn_local(self, local: LocalColumns) -> None:
        local.reveal()
        self._start_fitter()
        self._updaters = [local.updater(add, number) for number, add in enumerate(self._updaters)]
        self._is_local = True

    @property
    def scores(self) -> Array:
        return self.scores_of(0)

    def scores_of(self, number: int) -> Array:
        """The scores of the training rows (0) or of a validation set (from 1)."""
        divisor = self.rounds[-1].divisor if self.rounds else 1.0
        return self._sums[number] if divisor == 1 else self._sums[number] / divisor

    def finish(self) -> None:
        """Free what only further rounds would need, such as the binned rows."""
        del self.fitter, self._updaters

    def ensemble(self) -> Ensemble:
        rounds = tuple(self.rounds[len(self._earlier) :])
        return self._earlier.extended(Stage(rounds, self._derivation))

    def run(self, total: int) -> Iterator[int]:
        """Boost up to `total` rounds, yielding their number after each one."""
        data, loss, step, targets = self.data, self.loss, self.method.step, self.targets
        learner, local, first_local = self.method.learner, self._local, self.method.local_after
        while (number := len(self.rounds)) < total:
            if local and first_local is not None and number >= first_local and not self._is_local:
                self._turn_local(local)
            scores = self.scores
            state = RoundState(data, loss, learner, self.fitter, targets, scores, number)
            try:
                loss.refresh(data, scores)
                loss.derivatives(data, scores, targets.gradient, self._hessian)
                self.method.sampler.draw(data, targets, derive(self._seed, "rows", number))
                term = self.fitter.fit(derive(self._seed, "term", number))
                first = [stage.rounds[0].term for stage in self._earlier.stages[:1]]
                if first and term is not None and not term.can_follow(first[0]):
                    raise ValueError(
                        "warm_start needs the same kind of learner as the first fit: keep its "
                        "learner, and its linear_leaves, vector_leaves or variant"
                    )
                if term is not None and loss.score_units is not None:
                    term.scale(loss.score_units)
                if term is None or (term := step.take(term, state)) is None:
                    return
            except FloatingPointError as error:
                raise ValueError(
                    f"the {loss.name} loss failed in round {number + 1}: {error}"
                ) from error
            for add, sums in zip(self._updaters, self._sums, strict=True):
                add(term, sums)
            term = local.confine(term) if local and self._is_local else term
            self.rounds.append(Round(term, step.divisor))
            yield number + 1


def _off_single_rows(base: Array, data: Dataset) -> Array:
    """Return the starting scores, rounded if one is a single row's target, as a median may be."""
    base, y = base.copy(), data.y_by_target
    for output, score in enumerate(base.tolist()):
        if data.parallel.count(np.count_nonzero(y == score)) == 1:
            target = y[output % len(y)]
            step = power_of_ten(data.mean(np.abs(target - score))) / 100
            base[output] = np.round(score / step) * step if step > 1e-300 else score
    return base
