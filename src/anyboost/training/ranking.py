"""Ranking as a task: queries and pairs, beside the ordinary inputs."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import queries, targets
from anyboost.data.queries import Preferences, QueryColumn
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.lambdamart import LambdaMART
from anyboost.losses.qbrank import QBRank
from anyboost.losses.registry import ranking_loss
from anyboost.model.model import Model
from anyboost.model.report import FitReport
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training.config import Config
from anyboost.training.tasks import LearningTask
from anyboost.utils.arrays import Array

_LARGEST_CLUSTER = 0.2  # of the rows; beyond it, linked rows cannot be held out together


class Ranking(LearningTask):
    """The first rows that it reads also decide the loss, and may name a column of queries."""

    _is_first, _has_pairs = True, False
    _qid_name: str | int | None = None
    _query_column: QueryColumn | None = None

    def loss(self, config: Config) -> Objective:
        default = "qbrank" if self._has_pairs else "lambdamart"
        losses = (
            LambdaMART(config.truncation, config.gain, config.normalize),
            QBRank(float(config.pair_weight), config.margin, config.gain),
        )
        return ranking_loss(default if config.is_auto("loss") else config.loss, losses)

    def further_metrics(self, loss: Objective) -> tuple[str, ...]:
        return ("pair_accuracy",) if self._has_pairs else ("ndcg@10", "map", "mrr")

    def can_score(self, data: Dataset, rows: Array) -> bool:
        part, config = data.structure.take(rows), self.config
        useful = part.comparisons()
        is_scored_by_loss = self.loss(config).metric == "loss" and not config.eval_metric
        if is_scored_by_loss and config.pair_weight < 1:
            useful += np.count_nonzero(part.labelled)
        return bool(data.parallel.count(useful))

    def model(self, ensemble: Ensemble, report: FitReport, data: Dataset) -> Model:
        return replace(super().model(ensemble, report, data), query_column=self._query_column)

    def _dataset(self, inputs: Inputs, parallel: ParallelContext) -> Dataset:
        inputs = inputs.read()
        extra, source = dict(inputs.extra), inputs.X
        qid, pairs, margins = (extra.pop(name, None) for name in ("qid", "pairs", "margins"))
        is_first, self._is_first = self._is_first, False
        qid = self._qid_name if qid is None else qid
        if qid is None and pairs is None:
            raise ValueError(
                "ranking needs qid (each row's query, or the name of that column of X) or pairs. "
                "Validation rows take theirs from qid_val, eval_qid or "
                "eval_set=[dict(X=, y=, qid=)]"
            )
        if inputs.y is None and pairs is None:
            raise ValueError("y is None and there are no pairs: give grades, pairs or both")
        self._has_pairs |= is_first and pairs is not None
        if queries.names_column(qid):
            column = QueryColumn.find(source, qid)
            if is_first:
                self._qid_name, self._query_column = qid, column
            source, qid = queries.split_column(source, column.position)

        rows, numbers, keys, weight = source.rows, None, None, inputs.sample_weight
        if qid is not None:
            ids, numbers = queries.number_queries(qid, rows)
            weight = queries.as_query_weights(weight, ids, numbers)
            keys = targets.group_keys(ids, "qid")[numbers]
        pairs = None if pairs is None else queries.as_pairs(pairs, rows, numbers)
        if inputs.groups is not None:
            keys = _keys_of_groups(targets.as_array(inputs.groups, "groups", rows), numbers)
        grades, weight = queries.as_grades(inputs.y, rows), targets.as_weights(weight, rows)
        given = Preferences(grades, numbers, pairs, queries.as_margins(margins, pairs))
        is_listwise = self.loss(self.config).is_listwise
        if is_listwise:
            self._check_lists(given, weight)

        plain = Inputs(
            source, np.nan_to_num(grades), weight, inputs.offset, None, extra, inputs.layout
        )
        data = super()._dataset(plain, parallel)
        if weight is not None and not weight.all():
            given, keys = given.take(weight > 0), None if keys is None else keys[weight > 0]
        data = replace(data, structure=given)
        if is_first and not is_listwise:
            self._check_something_counts(data)
        return replace(data, group_keys=_keys_from_pairs(data) if keys is None else keys)

    def _check_lists(self, given: Preferences, weight: Array | None) -> None:
        if self._has_pairs or given.queries is None:
            raise ValueError(
                "loss='lambdamart' learns from qid and grades: for pairs, use loss='qbrank'"
            )
        kept = np.ones(len(given.grades), bool) if weight is None else weight > 0
        advice = "lambdamart needs a grade for every row; drop those rows, or use loss='qbrank'"
        targets.reject(~given.labelled & kept, given.grades, "y", advice)
        if self.config.gain == "exponential":
            queries.check_grades(np.where(kept, given.grades, 0))
        if weight is not None:
            odd = _differs_in_query(weight[kept], given.queries[kept])
            advice = "lambdamart weighs whole queries, so give all the rows of one the same weight"
            targets.reject(odd, weight[kept], "sample_weight", advice, np.flatnonzero(kept))

    def _check_something_counts(self, data: Dataset) -> None:
        share, count = self.config.pair_weight, data.parallel.count
        labels = count(np.count_nonzero(data.structure.labelled))
        if not labels * (1 - share) and not count(data.structure.comparisons()) * share:
            raise ValueError(
                f"with pair_weight={share} there is nothing to learn from: labels count only "
                "below 1, and pairs only above 0"
            )


def _keys_of_groups(groups: Array, numbers: Array | None) -> Array:
    keys = targets.group_keys(groups, "groups")
    if numbers is not None:
        advice = "another row of its query has another group; keep each query in one group"
        targets.reject(_differs_in_query(keys, numbers), groups, "groups", advice)
    return keys


def _differs_in_query(values: Array, numbers: Array) -> Array:
    """Where a value is not that of its query's first row."""
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    return values != values[first][places]


def _keys_from_pairs(data: Dataset) -> Array | None:
    """Equal keys for the rows that pairs link, which stand in for queries."""
    pairs, rows = data.structure.pairs, len(data)
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(rows, rows))
    count, clusters = connected_components(links, directed=False)
    largest = np.bincount(clusters).max(initial=0)
    if data.parallel.count(largest > _LARGEST_CLUSTER * data.total_rows):
        return None
    keys = np.zeros(count, np.uint32)
    np.bitwise_xor.at(keys, clusters, data.keys)
    return keys[clusters]
