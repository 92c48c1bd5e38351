"""Ranking: queries, pairs and the positions of clicks, beside the ordinary inputs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from anyboost.boosting.ensemble import Ensemble
from anyboost.data import queries, targets
from anyboost.data.queries import Preferences, QueryColumn
from anyboost.data.schema import find_column
from anyboost.data.sources.values import level_text
from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.losses.ranking import LambdaMART, QBRank
from anyboost.losses.registry import ranking_loss
from anyboost.model.model import Model
from anyboost.parallel import portable
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.base import Purpose, Task
from anyboost.tasks.inputs import Checked, Inputs
from anyboost.utils.arrays import Array

_LARGEST_CLUSTER = 0.2  # of the rows; beyond it, linked rows cannot be held out together
_BIAS = "position_bias_"  # among a report's details


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranking(Task):
    """The training rows decide the loss, and may name the columns of queries and positions."""

    name = "ranking"

    truncation: int | None = 30
    gain: str = "exponential"
    normalize: bool = False
    pair_weight: float = 0.5
    margin: float | None = None

    has_pairs: bool = False
    qid_name: str | int | None = None
    query_column: QueryColumn | None = None
    position_name: str | None = None
    positions: Array | None = None  # in which the rows that have a weight were shown
    position_bias: dict[Any, float] | None = None  # see `auto.clicks`

    def objective(self) -> Objective:
        default = "qbrank" if self.has_pairs else "lambdamart"
        losses = (
            LambdaMART(self.truncation, self.gain, self.normalize),
            QBRank(float(self.pair_weight), self.margin, self.gain),
        )
        return ranking_loss(default if self.loss == "auto" else self.loss, losses)

    def further_metrics(self) -> tuple[str, ...]:
        return ("pair_accuracy" if self.has_pairs else "ndcg@10",)

    def choices(self) -> dict[str, Any]:
        return super().choices() | {"loss": self.objective().name, "normalize": self.normalize}

    def can_score(self, data: Dataset, rows: Array) -> bool:
        part = data.structure.take(rows)
        useful = part.comparisons()
        if self.objective().metric == "loss" and self.pair_weight < 1:
            useful += np.count_nonzero(part.labelled)
        return bool(data.parallel.count(useful))

    def for_model(self, model: Model) -> Self:
        return replace(super().for_model(model), position_bias=model.report.details.get(_BIAS))

    def model(self, ensemble: Ensemble, data: Dataset) -> Model:
        model = replace(super().model(ensemble, data), query_column=self.query_column)
        if self.positions is not None:
            model.report.details[_BIAS] = self.position_bias
        return model

    def with_bias(self, data: Dataset) -> Dataset:
        """Return the rows that gave the task its `positions`, with their bias as an offset."""
        if self.positions is None:  # validation rows without any are free of bias
            return data
        return replace(data, offset=data.offsets(1) + self._log_bias(self.positions))

    def as_predicted(self, responses: Array) -> Array:
        shifts = np.zeros(len(responses))
        if self.positions is not None:
            shifts[self.is_trained_on] = self._log_bias(self.positions)
        return responses - shifts

    def _log_bias(self, positions: Array) -> Array:
        """Return the logarithm of each row's position bias. An unseen position gets the least."""
        if (bias := self.position_bias) is None:
            raise ValueError("the validation rows have a position, so give fit position= too")
        (names, numbers), least = number_positions(positions), min(bias.values())
        return portable.log([bias.get(name, least) for name in names])[numbers]

    def read_for(
        self, inputs: Inputs, parallel: ParallelContext, purpose: Purpose
    ) -> tuple[Self, Dataset]:
        task, inputs = self._take_positions(inputs.read())
        extra, source = dict(inputs.extra), inputs.X
        qid, pairs, margins = (extra.pop(name, None) for name in ("qid", "pairs", "margins"))
        qid = self.qid_name if qid is None else qid
        if qid is None and pairs is None:
            raise ValueError(
                "ranking needs qid (each row's query, or the name of that column of X) or pairs. "
                "Validation rows take theirs from qid_val, eval_qid or "
                "eval_set=[dict(X=, y=, qid=)]"
            )
        if inputs.y is None and pairs is None:
            raise ValueError("y is None and there are no pairs: give grades, pairs or both")
        if self.is_trained_on is None:  # these are the first rows that it reads
            task = replace(task, has_pairs=pairs is not None)
        if queries.names_column(qid):
            column = QueryColumn.find(source, qid)
            task = replace(task, qid_name=qid, query_column=column)
            source, qid = queries.split_column(source, column.position)

        rows, weight = source.rows, inputs.sample_weight
        preferences, weight = Preferences.read(inputs.y, rows, qid, pairs, weight, margins)
        keys = _keys_of_groups(inputs.groups, preferences)
        is_listwise = task.objective().is_listwise
        if is_listwise:
            task.check_lists(preferences, weight)

        y = np.nan_to_num(preferences.grades)
        plain = replace(inputs, X=source, y=y, sample_weight=weight, groups=None, extra=extra)
        task, data = Task.read_for(task, plain, parallel, purpose)
        if weight is not None and not weight.all():
            kept = weight > 0
            preferences, keys = preferences.take(kept), None if keys is None else keys[kept]
            task = replace(task, positions=None if task.positions is None else task.positions[kept])
        data = replace(data, structure=preferences)
        if purpose != "score" and not is_listwise:
            task.check_something_counts(data)
        data = replace(data, group_keys=_keys_from_pairs(data) if keys is None else keys)
        return task, task.with_bias(data) if purpose == "score" else data

    def _take_positions(self, inputs: Inputs) -> tuple[Self, Inputs]:
        """Return the task with these rows' positions, and the inputs without them."""
        source, extra, name = inputs.X, dict(inputs.extra), self.position_name
        positions, names = extra.pop("position", None), list(map(str, source.names or ()))
        if positions is None and name in names:
            positions = name
        if isinstance(positions, str):
            name, place = positions, find_column(names, positions, "position")
            if isinstance(qid := extra.get("qid"), int | np.integer):
                extra["qid"] = names[find_column(names, qid, "qid")]
            source, positions = queries.split_column(source, place)
        if positions is not None:
            positions = targets.as_array(positions, "position", source.rows)
        task = replace(self, position_name=name, positions=positions)
        return task, replace(inputs, X=source, extra=extra)

    def encode_targets(self, checked: Checked, parallel: ParallelContext) -> Checked:
        if self.positions is not None:
            if not self.objective().is_listwise:
                raise ValueError("position needs loss='lambdamart', with qid and without pairs")
            y, rows = checked.y, checked.rows
            targets.reject(y < 0, y, "y", "with position, y counts clicks, from 0 up", rows)
            kept = self.positions if rows is None else self.positions[rows]
            advice = "every row needs the position in which it was shown"
            targets.reject(targets.missing_entries(kept), kept, "position", advice, rows)
        return checked

    def check_lists(self, preferences: Preferences, weight: Array | None) -> None:
        if self.has_pairs or preferences.queries is None:
            raise ValueError(
                "loss='lambdamart' learns from qid and grades: for pairs, use loss='qbrank'"
            )
        kept = np.ones(len(preferences.grades), bool) if weight is None else weight > 0
        advice = "lambdamart needs a grade for every row; drop those rows, or use loss='qbrank'"
        targets.reject(~preferences.labelled & kept, preferences.grades, "y", advice)
        if self.gain == "exponential":
            queries.check_grades(np.where(kept, preferences.grades, 0))
        if weight is not None:
            odd = _differs_in_query(weight[kept], preferences.queries[kept])
            advice = "lambdamart weighs whole queries, so give all the rows of one the same weight"
            targets.reject(odd, weight[kept], "sample_weight", advice, np.flatnonzero(kept))

    def check_something_counts(self, data: Dataset) -> None:
        share, count = self.pair_weight, data.parallel.count
        labels = count(np.count_nonzero(data.structure.labelled))
        if not labels * (1 - share) and not count(data.structure.comparisons()) * share:
            raise ValueError(
                f"with pair_weight={share} there is nothing to learn from: labels count only "
                "below 1, and pairs only above 0"
            )


def number_positions(positions: Array) -> tuple[list[Any], Array]:
    """Return the distinct positions in order, and each row's among them. 7, 7.0 and "7" are one."""
    distinct, numbers = queries.number_queries(positions, len(positions))
    texts = [str(level_text(position)) for position in distinct.tolist()]
    names = [int(text) if text.isdecimal() else text for text in texts]
    ordered = sorted(set(names), key=lambda name: (isinstance(name, str), name))
    places = {name: place for place, name in enumerate(ordered)}
    return ordered, np.array([places[name] for name in names])[numbers]


def _keys_of_groups(groups: Any, preferences: Preferences) -> Array | None:
    """Return equal keys for the rows of each of the user's groups, or else of each query."""
    ids, numbers = preferences.ids, preferences.queries
    if groups is None:
        return None if ids is None else targets.group_keys(ids, "qid")[numbers]
    groups = targets.as_array(groups, "groups", len(preferences.grades))
    keys = targets.group_keys(groups, "groups")
    if numbers is not None:
        advice = "another row of its query has another group; keep each query in one group"
        targets.reject(_differs_in_query(keys, numbers), groups, "groups", advice)
    return keys


def _differs_in_query(values: Array, numbers: Array) -> Array:
    """Return where a value is not that of its query's first row."""
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    return values != values[first][places]


def _keys_from_pairs(data: Dataset) -> Array | None:
    """Return equal keys for the rows that pairs link, which stand in for queries."""
    pairs, rows = data.structure.pairs, len(data)
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(rows, rows))
    count, clusters = connected_components(links, directed=False)
    largest = np.bincount(clusters).max(initial=0)
    if data.parallel.count(largest > _LARGEST_CLUSTER * data.total_rows):
        return None
    keys = np.zeros(count, np.uint32)
    np.bitwise_xor.at(keys, clusters, data.keys)
    return keys[clusters]
