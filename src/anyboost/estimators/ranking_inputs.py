"""The ranker's arguments, read into ordinary inputs and the preferences beside them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from anyboost.data import queries, targets
from anyboost.data.queries import Preferences
from anyboost.data.schema import find_column
from anyboost.data.source import Source, read
from anyboost.data.table import Dataset
from anyboost.estimators.inputs import Inputs, validation_inputs
from anyboost.runtime.arrays import Array

_LARGEST_CLUSTER = 0.2  # of the rows; beyond it, linked rows cannot be held out together


@dataclass(frozen=True)
class RankingInputs:
    plain: Inputs  # without the column of queries, and with zero for a missing label
    preferences: Preferences
    group_keys: Array | None


def names_column(qid: Any) -> bool:
    return isinstance(qid, str | int | np.integer)


def column_of(source: Source, qid: Any) -> int:
    names = [str(name) for name in source.names or map("x{}".format, range(source.width))]
    return find_column(names, qid, "qid")


def split_column(source: Source, position: int) -> tuple[Source, Array]:
    """The other columns, and the values of this one."""
    if source.width == 1:
        raise ValueError("X holds nothing but the qid column: add some features")
    values, others = source.column(position), np.delete(np.arange(source.width), position)
    values = values.toarray().ravel() if sparse.issparse(values) else np.asarray(values)
    names = source.names and [source.names[place] for place in others.tolist()]
    if source.matrix is not None:
        return replace(read(source.matrix[:, others]), names=names), values
    rest = replace(source, width=len(others), names=names)
    return replace(rest, column=lambda place: source.column(int(others[place]))), values


def read_ranking(inputs: Inputs) -> RankingInputs:
    extra, source = dict(inputs.extra), read(inputs.X)
    qid, pairs, margins = (extra.pop(name, None) for name in ("qid", "pairs", "margins"))
    if qid is None and pairs is None:
        raise ValueError(
            "ranking needs qid (each row's query, or the name of that column of X) or pairs. "
            "Validation rows take theirs from qid_val, eval_qid or eval_set=[dict(X=, y=, qid=)]"
        )
    if inputs.y is None and pairs is None:
        raise ValueError("y is None and there are no pairs: give grades, pairs or both")
    if names_column(qid):
        source, qid = split_column(source, column_of(source, qid))
    rows, numbers, keys, weight = source.rows, None, None, inputs.sample_weight
    if qid is not None:
        ids, numbers = queries.number_queries(qid, rows)
        weight = queries.as_query_weights(weight, ids, numbers)
        keys = targets.group_keys(ids, "qid")[numbers]
    pairs = None if pairs is None else queries.as_pairs(pairs, rows, numbers)
    if inputs.groups is not None:
        groups = targets.as_array(inputs.groups, "groups", rows)
        keys = targets.group_keys(groups, "groups")
        if numbers is not None:
            advice = "another row of its query has another group; keep each query in one group"
            targets.reject(differs_in_query(keys, numbers), groups, "groups", advice)
    grades = queries.as_grades(inputs.y, rows)
    plain = replace(
        inputs,
        X=source,
        y=np.nan_to_num(grades),
        sample_weight=targets.as_weights(weight, rows),
        groups=None,
        extra=extra,
    )
    given = Preferences(grades, numbers, pairs, queries.as_margins(margins, pairs))
    return RankingInputs(plain, given, keys)


def differs_in_query(values: Array, numbers: Array) -> Array:
    """Where a value is not that of its query's first row."""
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    return values != values[first][places]


def keys_from_pairs(data: Dataset) -> Array | None:
    """Equal keys for the rows that pairs link, which stand in for queries."""
    pairs, rows = data.structure.pairs, len(data)
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(rows, rows))
    count, clusters = connected_components(links, directed=False)
    if data.team.count(np.bincount(clusters).max(initial=0) > _LARGEST_CLUSTER * data.total_rows):
        return None
    keys = np.zeros(count, np.uint32)
    np.bitwise_xor.at(keys, clusters, data.keys)
    return keys[clusters]


def validation_with_queries(
    X_val: Any, y_val: Any, qid_val: Any, eval_set: Any, eval_qid: Any
) -> list[Inputs]:
    listed, single = validation_inputs(None, None, eval_set), validation_inputs(X_val, y_val, None)
    if qid_val is not None and not single:
        raise ValueError("qid_val goes with X_val and y_val: give them too")
    if eval_qid is not None and (
        not isinstance(eval_qid, list | tuple) or len(eval_qid) != len(listed)
    ):
        raise ValueError("eval_qid must be a list with one qid for each entry of eval_set")
    qids = [*(eval_qid or [None] * len(listed)), qid_val]
    return [with_qid(*pair) for pair in zip(listed + single, qids, strict=False)]


def with_qid(inputs: Inputs, qid: Any) -> Inputs:
    """The inputs with this qid, unless they have their own."""
    if inputs.extra.get("qid") is not None:
        return inputs
    return replace(inputs, extra=inputs.extra | {"qid": qid})
