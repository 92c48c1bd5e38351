"""The sums of a cluster context, against NumPy on the whole data."""

import numpy as np
import pytest
from support.shards import on_shards

from anyboost.dask.partitions import Part, assemble
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import starts_of


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 13])
@pytest.mark.parametrize("shape", [(0,), (2, 3), (3, 50_001)])
def test_every_shard_gets_the_whole(size, shape, rng):
    arrays = rng.integers(-(2**40), 2**40, (size, *shape))

    def work(parallel):
        own = arrays[parallel.rank]
        dealt = parallel.all_to_all(lambda peer: (parallel.rank, peer))
        return (
            parallel.allreduce_sum(own),
            parallel.allreduce_max(own),
            parallel.allgather(parallel.rank),
            dealt,
        )

    for rank, (total, largest, ranks, dealt) in enumerate(on_shards(size, work)):
        assert np.array_equal(total, arrays.sum(axis=0))
        assert np.array_equal(largest, arrays.max(axis=0))
        assert ranks == list(range(size))
        assert dealt == [(peer, rank) for peer in range(size)]


def test_a_large_sum_costs_each_of_many_shards_less_than_twice_its_size():
    array = np.ones(1 << 19)
    sent = on_shards(16, lambda parallel: (parallel.allreduce_sum(array), parallel.bytes_sent)[1])
    assert max(sent) < 2 * array.nbytes


def test_shards_that_are_out_of_step_say_so():
    with pytest.raises(RuntimeError, match="out of step"):
        on_shards(
            2, lambda parallel: parallel.allreduce_sum(np.zeros(2, (float, int)[parallel.rank]))
        )


@pytest.mark.parametrize("seed", range(6))
def test_the_summary_is_that_of_one_machine(seed):
    rng, points = np.random.default_rng(seed), 16
    wild = rng.normal(size=300) * 10.0 ** rng.integers(-300, 300, 300)
    columns = [
        rng.normal(size=rng.integers(500)),
        np.r_[wild, [np.inf, -np.inf] * 30],
        np.r_[np.ones(200), rng.normal(size=40)],
        *(np.arange(100.0) % distinct + 1 for distinct in (1, points, points + 1)),
        np.zeros(0),
    ]
    columns = [np.sort(column) for column in columns]
    owners = [rng.integers(3, size=len(column)) for column in columns]
    owners = [np.sort(own) for own in owners] if seed % 2 else owners

    def runs(parts):
        return np.concatenate(parts), starts_of(list(map(len, parts))), points

    def work(parallel):
        parts = [c[own == parallel.rank] for c, own in zip(columns, owners, strict=True)]
        return parallel.summarise(*runs(parts))

    values, counts, starts = ParallelContext(1).summarise(*runs(columns))
    for found in on_shards(4, work):
        assert np.array_equal(found.starts, starts)
        assert np.array_equal(found.values, values[: starts[-1]])
        assert np.array_equal(found.counts, counts[: starts[-1]])


@pytest.mark.parametrize("run", [1, 7, 100])
def test_rows_are_numbered_as_if_the_dropped_ones_were_never_there(run, rng):
    owners, kept = rng.integers(3, size=300).repeat(run)[:300], rng.random(300) < 0.7

    def work(parallel):
        places = np.flatnonzero(owners == parallel.rank).astype(np.uint32)
        return parallel.number_rows(kept[places], len(places), places)

    for rank, numbers in enumerate(on_shards(4, work)):
        assert np.array_equal(numbers, np.flatnonzero(owners[kept] == rank))


def _queries_on_shards(qid, owners):
    whole = Part({"X": np.zeros((len(qid), 1)), "qid": qid}, np.arange(len(qid), dtype=np.uint32))

    def work(parallel):
        part = whole.take(np.flatnonzero(owners == parallel.rank))
        return assemble(parallel, [part], Inputs(None, None, extra={"qid": None}))

    shards = on_shards(3, work)
    assert sum(len(set(inputs.extra["qid"])) for inputs in shards) == len(set(qid))
    assert sorted(np.concatenate([inputs.layout for inputs in shards])) == list(range(len(qid)))
    return shards


def test_only_the_queries_that_span_shards_move():
    owners = np.arange(3000) // 1000
    shards = _queries_on_shards(np.arange(3000) // 30, owners)
    moved = sum((owners[inputs.layout] != rank).sum() for rank, inputs in enumerate(shards))
    assert 0 < moved <= 40


def test_scattered_queries_are_shared_out_evenly():
    shards = _queries_on_shards(np.arange(3000) % 200, np.arange(3000) // 1000)
    assert max(len(inputs.layout) for inputs in shards) < 1400
