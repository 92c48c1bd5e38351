"""What the voting methods share: the learner, each round's record, and margins."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.boosting.votes import VoteStep
from anyboost.data import targets
from anyboost.data.table import Dataset
from anyboost.estimators.checkpoint import Checkpoint
from anyboost.estimators.named import NamedClassifier
from anyboost.estimators.session import Outcome, Session
from anyboost.runtime.arrays import Array
from anyboost.runtime.checks import require
from anyboost.runtime.team import thread_count


@dataclass(kw_only=True, repr=False, eq=False)
class VotingClassifier(NamedClassifier):
    learner: Any = "tree"

    _averages: ClassVar[bool] = False  # scores are means of votes, not sums

    def _base(self, params: dict[str, Any], **others: Any) -> Any:
        """Tree settings, or the user's estimator."""
        if isinstance(self.learner, str) and self.learner == "tree":
            return self._trees(params, **others)
        if not (hasattr(self.learner, "fit") and hasattr(self.learner, "predict")):
            raise ValueError(
                f"learner must be 'tree' or a scikit-learn classifier; got {self.learner!r}"
            )
        return self.learner

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        for rows in data, *watched:
            self._check_offset(rows.offset)
        # A checkpoint does not hold the rounds' errors, so an interrupted fit starts again.
        session.checkpoint = Checkpoint()
        self._past = getattr(self, "errors_", []), getattr(self, "coefficients_", [])
        self.errors_, self.coefficients_ = np.zeros((2, 0))
        outcome = super()._train(session, data, watched)
        del self._past
        if len(self.classes_) > 1 and not len(outcome.ensemble):
            warnings.warn(
                "no classifier did better than chance, so the model is empty: "
                "try a larger max_depth or another learner",
                stacklevel=2,
            )
        return outcome

    def _run(
        self,
        session: Session,
        params: dict[str, Any],
        data: Dataset,
        watched: list[Dataset],
        total: int,
        **options: Any,
    ) -> Outcome:
        method = self._method(params, options.get("earlier"))
        outcome, step = session.run(method, data, watched, total, **options), method.step
        assert isinstance(step, VoteStep)
        outcome = self._review(outcome, method, data)
        self.errors_ = np.append(self._past[0], step.errors)[: len(outcome.ensemble)]
        self.coefficients_ = np.append(self._past[1], step.coefficients)[: len(outcome.ensemble)]
        return outcome

    def _review(self, outcome: Outcome, method: Method, data: Dataset) -> Outcome:
        """A chance to drop a run's later rounds."""
        return outcome

    def _check_offset(self, offset: Any) -> None:
        if self._averages and offset is not None:
            raise ValueError(
                f"{type(self).__name__} takes a mean of votes, to which an offset cannot be added: "
                "leave offset out, or use AdaBoostClassifier"
            )

    def _offset(self, offset: Any, rows: int) -> Array | None:
        self._check_offset(offset)
        return super()._offset(offset, rows)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        for record in self.errors_, self.coefficients_:
            require(np.shape(record) == (len(self._ensemble),), "errors or coefficients")

    def margins(self, X: Any, y: Any) -> Array:
        """For each row, the true class's share of the vote less the largest other share.

        It lies between -1 and 1, and is positive where the row is classified correctly.
        """
        table = self._table(X)
        labels = self._labels(y, len(table))
        with self._team() as team:
            scores = self._ensemble.predict(table, None, team)
        return self._margins(scores, labels, self.coefficients_.sum())

    def staged_margins(self, X: Any, y: Any) -> Iterator[Array]:
        """What `margins` would give after each round."""
        table = self._table(X)
        labels = self._labels(y, len(table))
        stages = self._ensemble.stages(table, None, thread_count(self.n_jobs))
        totals = self.coefficients_.cumsum()
        return (self._margins(s, labels, total) for s, total in zip(stages, totals, strict=True))

    def margin_distribution(self, X: Any, y: Any) -> tuple[Array, Array]:
        """The distinct margins in ascending order, and the share of rows at or below each."""
        margins, counts = np.unique(self.margins(X, y), return_counts=True)
        return margins, counts.cumsum() / counts.sum()

    def _labels(self, y: Any, rows: int) -> Array:
        labels = targets.number_labels(targets.as_array(y, "y", rows), self.classes_, "y")
        return labels.astype(np.intp)

    def _margins(self, scores: Array, labels: Array, total: float) -> Array:
        if len(self.classes_) == 1:
            return np.ones(len(labels))
        if scores.shape[1] == 1:
            leads = scores[:, 0] * (2 * labels - 1)
        else:
            is_true = labels[:, None] == np.arange(scores.shape[1])
            leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
            if self._ensemble.link == "against_rest":
                leads /= 2  # a round can raise one class and also lower another
        return (leads if self._averages else leads / (total or 1)).clip(-1, 1)
