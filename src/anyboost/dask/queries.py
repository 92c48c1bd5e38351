"""Bringing together the rows of each query. A query that is whole on one worker stays there."""

import numpy as np

from anyboost.dask.rows import Part
from anyboost.dask.team import ShardedTeam
from anyboost.data import queries, targets
from anyboost.data.source import read
from anyboost.estimators import ranking_inputs
from anyboost.estimators.inputs import Inputs
from anyboost.runtime.arrays import Array


def whole_queries(team: ShardedTeam, part: Part, inputs: Inputs) -> Part:
    """`inputs` are those of the part."""
    qid = inputs.extra["qid"]
    if ranking_inputs.names_column(qid):
        source = read(inputs.X)
        _, qid = ranking_inputs.split_column(source, ranking_inputs.column_of(source, qid))
    ids, numbers = queries.number_queries(qid, len(part.places))
    # Two queries with the same key merely travel together.
    keys, places = np.unique(targets.group_keys(ids, "qid"), return_inverse=True)
    homes = _homes(team, keys)[places][numbers]
    if not team.count(np.count_nonzero(homes != team.rank)):
        return part
    return Part.join(team.deal(lambda peer: part.take(np.flatnonzero(homes == peer))))


def _homes(team: ShardedTeam, keys: Array) -> Array:
    """For each key, one of the shards that hold it. Each shard decides for a share of the keys."""
    judges = keys % team.size
    claims = team.deal(lambda peer: keys[judges == peer])
    claimed = np.concatenate(claims)
    holders = np.arange(team.size).repeat(list(map(len, claims)))[claimed.argsort(kind="stable")]
    distinct, counts = np.unique(claimed, return_counts=True)
    chosen = holders[counts.cumsum() - counts + distinct // team.size % counts]
    homes = np.empty(len(keys), np.int64)
    verdicts = team.deal(lambda peer: chosen[np.searchsorted(distinct, claims[peer])])
    for judge, verdict in enumerate(verdicts):
        homes[judges == judge] = verdict
    return homes
