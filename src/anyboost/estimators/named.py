"""What the named methods share: their trees, their number of rounds, and stopping early."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.loop import Method
from anyboost.data import limits
from anyboost.data.table import Dataset
from anyboost.estimators.classifier import Classifier
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.holdout import choose_holdout
from anyboost.estimators.methods import tree_settings
from anyboost.estimators.parameters import check_warm_start
from anyboost.estimators.session import Outcome, Session
from anyboost.runtime.random import derive
from anyboost.tree.settings import TreeSettings


@dataclass(kw_only=True, repr=False, eq=False)
class NamedClassifier(Classifier):
    """There is no `class_weight`: a method that fits every training row soon undoes it."""

    n_estimators: int | str = 100
    max_leaves: int | str | None = "auto"
    max_depth: int | str | None = "auto"
    min_samples_leaf: int | str = 1
    max_bins: int = 255
    early_stopping_rounds: int | None = None
    validation_fraction: float | str = "auto"

    _variants: ClassVar[tuple[str, ...]] = ()
    _most_rounds: ClassVar[int] = 3000  # for n_estimators="auto"
    _patience: ClassVar[int] = 100
    # What "auto" means: the form in the method's paper.
    _paper: ClassVar[dict[str, Any]] = {
        "max_leaves": 2,
        "max_depth": None,
        "min_samples_leaf": 1,
        "validation_fraction": 0.2,
        "subsample": 1.0,
        "colsample": 1.0,
        "reg_lambda": 0.0,
    }

    def _method(self, params: dict[str, Any], earlier: Ensemble | None) -> Method:
        """New parts for one run, which goes on from the rounds in `earlier`."""
        raise NotImplementedError

    def _tune(
        self, session: Session, params: dict[str, Any], data: Dataset, watched: list[Dataset]
    ) -> Outcome | None:
        """Update the `params` that are chosen on validation data, and return the best trial."""
        return None

    def _resolved(self) -> dict[str, Any]:
        params = self.get_params(deep=False)
        variant = params.get("variant")
        if self._variants and not (isinstance(variant, str) and variant in self._variants):
            raise ValueError(
                f"variant must be {', '.join(map(repr, self._variants))}; got {variant!r}"
            )
        paper = dict(self._paper)
        if self.max_depth is not None and not is_auto(self.max_depth):
            paper["max_leaves"] = limits.LEAVES
        return params | {n: v for n, v in paper.items() if is_auto(params.get(n))}

    def _trees(self, params: dict[str, Any], **others: Any) -> TreeSettings:
        return tree_settings(params, self._schema, **others)

    def _rounds(self) -> tuple[int, int | None]:
        """The most rounds to take, and how many to wait for a better validation score."""
        if is_auto(self.n_estimators):
            return self._most_rounds, self.early_stopping_rounds or self._patience
        return int(self.n_estimators), self.early_stopping_rounds

    def _hold_out(
        self, session: Session, params: dict[str, Any], data: Dataset
    ) -> tuple[Dataset, list[Dataset]]:
        """Rows to train on, and rows to watch unless there are too few."""
        seed, classes = derive(session.seed, "holdout"), len(self.classes_)
        held = choose_holdout(data, params["validation_fraction"], seed, classes=classes)
        return (data, []) if held is None else (data.take(~held), [data.take(held)])

    def _run(
        self,
        session: Session,
        params: dict[str, Any],
        data: Dataset,
        watched: list[Dataset],
        total: int,
        **options: Any,
    ) -> Outcome:
        method = self._method(params, session.resumes_from(options.get("earlier")))
        return session.run(method, data, watched, total, **options)

    def _train(self, session: Session, data: Dataset, watched: list[Dataset]) -> Outcome:
        params, (total, patience) = self._resolved(), self._rounds()
        automatic, earlier = is_auto(self.n_estimators), getattr(self, "_ensemble", None)
        check_warm_start(earlier, self.n_estimators, bool(watched))
        if len(self.classes_) == 1:
            return Outcome(Ensemble(np.zeros(1), "softmax", data.table.levels), {}, 0, None)
        trial = self._tune(session, params, data, watched)
        if trial is not None and session.stopped:
            return trial
        training, stage = data, "fit"
        if patience and not watched:
            training, watched = self._hold_out(session, params, data)
            if automatic:
                stage, total = ("search", total) if watched else ("fit", self._patience)
        outcome = self._run(
            session, params, training, watched, total,
            patience=patience, earlier=earlier, stage=stage,
        )  # fmt: skip
        if stage == "search" and not session.stopped:
            final = self._run(session, params, data, [], outcome.best_round)
            outcome = session.refitted(outcome, final)
        return outcome
