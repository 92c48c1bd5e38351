"""A shuffle by query, so that all the rows of a query are on one worker."""

import numpy as np

from anyboost.dask.allreduce import ClusterContext
from anyboost.dask.rows import Part
from anyboost.data import queries, targets
from anyboost.data.sources.source import read
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array


def shuffle_queries(parallel: ClusterContext, part: Part, inputs: Inputs) -> Part:
    """This worker's rows after the shuffle; `inputs` are those of `part`.

    A query that is already whole on one worker stays there.
    """
    qid = inputs.extra["qid"]
    if queries.names_column(qid):
        source = read(inputs.X)
        _, qid = queries.split_column(source, queries.QueryColumn.find(source, qid).position)
    ids, numbers = queries.number_queries(qid, len(part.places))
    # Two queries with the same key merely travel together.
    keys, places = np.unique(targets.group_keys(ids, "qid"), return_inverse=True)
    owners = _owners(parallel, keys)[places][numbers]
    if not parallel.count(np.count_nonzero(owners != parallel.rank)):
        return part
    return Part.join(parallel.all_to_all(lambda peer: part.take(np.flatnonzero(owners == peer))))


def _owners(parallel: ClusterContext, keys: Array) -> Array:
    """For each key, the rank of the one shard, among those that hold it, that gets its rows.

    The keys are hash-partitioned, and each shard decides for its own share of them.
    """
    arbiters = keys % parallel.size
    reports = parallel.all_to_all(lambda peer: keys[arbiters == peer])
    reported = np.concatenate(reports)
    senders = np.arange(parallel.size).repeat(list(map(len, reports)))
    holders = senders[reported.argsort(kind="stable")]
    distinct, counts = np.unique(reported, return_counts=True)
    chosen = holders[counts.cumsum() - counts + distinct // parallel.size % counts]
    owners = np.empty(len(keys), np.int64)
    decisions = parallel.all_to_all(lambda peer: chosen[np.searchsorted(distinct, reports[peer])])
    for arbiter, decision in enumerate(decisions):
        owners[arbiters == arbiter] = decision
    return owners
