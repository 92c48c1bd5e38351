"""The ranker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from anyboost.boosting.loop import Method
from anyboost.data import queries, targets
from anyboost.data.source import Source, read
from anyboost.data.table import Dataset, Table
from anyboost.estimators import ranking_inputs
from anyboost.estimators.checkpoint import Checkpoint
from anyboost.estimators.defaults import is_auto
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.inputs import Checked, Inputs
from anyboost.estimators.ranking_defaults import LEAST_PROGRESS, has_extras, ranking_choices
from anyboost.estimators.session import Outcome, Session
from anyboost.losses.base import Objective
from anyboost.losses.lambdamart import LambdaMART
from anyboost.losses.qbrank import QBRank
from anyboost.losses.registry import ranking_loss
from anyboost.metrics.ranking import ndcg_score, pair_accuracy_score
from anyboost.runtime.arrays import Array
from anyboost.runtime.checks import require
from anyboost.runtime.team import Team


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostRanker(AnyBoost):
    """Learning to rank: within a query, a higher prediction belongs higher in the list.

    `loss` is "lambdamart" (the default) or "qbrank" (the default when `pairs` are given).
    docs/ranking.md describes both, and docs/parameters.md the shared parameters.
    """

    truncation: int | None = 30
    gain: str = "exponential"
    normalize: bool | str = "auto"
    pair_weight: float = 0.5
    margin: float | str = "auto"

    _task: ClassVar[str] = "ranking"
    _has_pairs = False
    # With scikit-learn's metadata routing on, searches pass qid along unasked.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"qid": True, "groups": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"qid": True}

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        pairs: Any = None,
        margins: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train on grades `y`, on `pairs` (rows of a winner's and a loser's position), or on both.

        `qid` gives each row's query, or names the column of X that does, which is then no feature.
        `qid_val` does so for `X_val`, and the list `eval_qid` for `eval_set`. `margins` has one
        entry for each pair. `sample_weight` may be a dict by query.
        """
        extra = {"qid": qid, "pairs": pairs, "margins": margins}
        watched = ranking_inputs.validation_with_queries(X_val, y_val, qid_val, eval_set, eval_qid)
        return self._fit(Inputs(X, y, sample_weight, offset, groups, extra), watched)

    def _fit_on(
        self,
        team: Team,
        inputs: Inputs,
        validation: Sequence[Inputs],
        checkpoint: Checkpoint | None = None,
    ) -> None:
        qid, source = inputs.extra.get("qid"), read(inputs.X)
        self._has_pairs = inputs.extra.get("pairs") is not None
        position = name = None
        if ranking_inputs.names_column(qid):
            position = ranking_inputs.column_of(source, qid)
            name = position if source.names is None else str(source.names[position])
            validation = [ranking_inputs.with_qid(given, qid) for given in validation]
        super()._fit_on(team, replace(inputs, X=source), validation, checkpoint)
        self.qid_column_, self._notes["qid_position"] = name, position

    def _dataset(self, inputs: Inputs, team: Team, *, learn: bool) -> Dataset:
        given = ranking_inputs.read_ranking(inputs)
        structure, keys, weight = given.preferences, given.group_keys, given.plain.sample_weight
        if isinstance(self._loss(), LambdaMART):
            self._check_for_lambdamart(structure, weight)
        data = super()._dataset(given.plain, team, learn=learn)
        if weight is not None and not weight.all():
            structure, keys = structure.take(weight > 0), None if keys is None else keys[weight > 0]
        data = replace(data, structure=structure, group_keys=keys)
        if keys is None:
            data = replace(data, group_keys=ranking_inputs.keys_from_pairs(data))
        return data

    def _check_for_lambdamart(self, given: queries.Preferences, weight: Array | None) -> None:
        if self._has_pairs or given.queries is None:
            raise ValueError(
                "loss='lambdamart' learns from qid and grades: for pairs, use loss='qbrank'"
            )
        kept = np.ones(len(given.grades), bool) if weight is None else weight > 0
        advice = "lambdamart needs a grade for every row; drop those rows, or use loss='qbrank'"
        targets.reject(~given.labelled & kept, given.grades, "y", advice)
        if self.gain == "exponential":
            queries.check_grades(np.where(kept, given.grades, 0))
        if weight is not None:
            odd = ranking_inputs.differs_in_query(weight[kept], given.queries[kept])
            advice = "lambdamart weighs whole queries, so give all the rows of one the same weight"
            targets.reject(odd, weight[kept], "sample_weight", advice, np.flatnonzero(kept))

    def _encode_targets(self, checked: Checked, team: Team, learn: bool) -> Checked:
        return checked

    def _loss(self) -> Objective:
        name = ("qbrank" if self._has_pairs else "lambdamart") if is_auto(self.loss) else self.loss
        margin = None if is_auto(self.margin) else float(self.margin)
        normalize = (
            has_extras(self.get_params(deep=False))
            if is_auto(self.normalize)
            else bool(self.normalize)
        )
        losses = (
            LambdaMART(self.truncation, self.gain, normalize),
            QBRank(float(self.pair_weight), margin, self.gain),
        )
        return ranking_loss(name, losses)

    def _resolve(self, given: dict[str, Any], data: Dataset) -> dict[str, Any]:
        loss, structure = self._loss(), data.structure
        if isinstance(loss, QBRank):
            labels = data.team.count(np.count_nonzero(structure.labelled)) * (1 - loss.pair_weight)
            if not labels and not data.team.count(structure.comparisons()) * loss.pair_weight:
                raise ValueError(
                    f"with pair_weight={self.pair_weight} there is nothing to learn from: labels "
                    "count only below 1, and pairs only above 0"
                )
        params = super()._resolve(given | ranking_choices(given, data, loss), data)
        if (
            is_auto(given["min_samples_leaf"])
            and has_extras(given)
            and params["growth"] == "symmetric"
        ):
            params["min_samples_leaf"] = 1  # under QBRank's line search too
        return params

    def _candidates(self, params: dict[str, Any], data: Dataset) -> list[dict[str, Any]]:
        return [params]  # NDCG on held-out queries is too noisy to judge a race

    def _search_and_refit(
        self, session: Session, params: dict[str, Any], data: Dataset, patience: int | None
    ) -> Outcome:
        tuned = has_extras(self.get_params(deep=False)) and self.early_stopping_rounds is None
        if tuned and isinstance(self._loss(), LambdaMART):
            session.least_rounds = math.ceil(LEAST_PROGRESS / params["learning_rate"])
        return super()._search_and_refit(session, params, data, patience)

    def _method(self, params: dict[str, Any], data: Dataset) -> Method:
        method = super()._method(params, data)
        # Whatever the step, QBRank's learner fits the weighted targets of the upper bound.
        method.step.uses_hessian |= isinstance(method.loss, QBRank)
        return method

    def _holdout(self, data: Dataset, fraction: float, seed: int, fold: int = 0) -> Array | None:
        held = super()._holdout(data, fraction, seed, fold)
        if held is None:
            return None
        for part in map(data.structure.take, (held, ~held)):
            useful = part.comparisons()
            if self._loss().metric == "loss" and self.pair_weight < 1 and not self.eval_metric:
                useful += np.count_nonzero(part.labelled)
            if not data.team.count(useful):
                return None
        return held

    def _check_loaded(self) -> None:
        require(self._ensemble.link == "identity" and len(self._ensemble.base) == 1, "link")
        position = self._notes.get("qid_position")
        require(position is None or position in range(self.n_features_in_ + 1), "qid column")

    def _predictions(self, scores: Array) -> Array:
        return scores[:, 0]

    def _qid_position(self, source: Source) -> int | None:
        """Where X has the column that held the queries in training, if it does."""
        if source.names is not None and isinstance(self.qid_column_, str):
            names = list(map(str, source.names))
            return names.index(self.qid_column_) if self.qid_column_ in names else None
        return self._notes.get("qid_position") if source.width == self.n_features_in_ + 1 else None

    def _table(self, X: Any) -> Table:
        self._fitted()
        source = read(X)
        by_name = source.names is not None and self._schema.named
        if not by_name and (position := self._qid_position(source)) is not None:
            source, _ = ranking_inputs.split_column(source, position)
        return super()._table(source)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        pairs: Any = None,
        offset: Any = None,
    ) -> float:
        """NDCG@10; or, given `pairs`, the share of them in the right order.

        `qid` may be left out if X has the column that it named in `fit`.
        """
        self._fitted()
        source = features = read(X)
        qid = self._qid_position(source) if qid is None else qid
        if ranking_inputs.names_column(qid):
            features, qid = ranking_inputs.split_column(
                source, ranking_inputs.column_of(source, qid)
            )
        scores = self.predict(features, offset=offset)
        if pairs is not None:
            return pair_accuracy_score(y, scores, qid=qid, pairs=pairs, sample_weight=sample_weight)
        if qid is None:
            raise ValueError(
                "score needs qid or pairs. In a search or cross-validation, keep the queries in a "
                "column of X and pass its name as qid, or turn on scikit-learn's metadata routing"
            )
        return ndcg_score(y, scores, qid=qid, gain=self.gain, sample_weight=sample_weight)
