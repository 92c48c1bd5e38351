import math
import os
import sys
import threading
import time
import traceback

import numpy as np
import pytest

from anyboost.parallel.context import ParallelContext, thread_count
from anyboost.parallel.random import keys_of, numbers_of, uniforms


@pytest.mark.parametrize("rows", [0, 1, 1000, 50_001])
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_sums_are_accurate_and_ignore_order_and_threads(rows, unit, parallel, rng):
    values = rng.normal(size=rows) * rng.lognormal(0, 4, rows) * unit
    total = parallel.sum(values)
    assert total == pytest.approx(math.fsum(values), rel=1e-14, abs=0)
    assert total == ParallelContext(1).sum(rng.permutation(values))


def test_sums_by_group_and_output(parallel, rng):
    values, groups = rng.normal(size=(3, 20_000)), rng.integers(9, size=20_000).astype(np.uint16)
    expected = [[math.fsum(line[groups == group]) for group in range(10)] for line in values]
    np.testing.assert_allclose(parallel.sum(values, groups, 10), expected, rtol=1e-14)


def test_peaks_are_magnitudes_and_notice_nan(parallel, rng):
    values = rng.normal(size=(3, 20_000))
    values[1, 17_000], values[2, 3] = np.nan, -np.inf
    np.testing.assert_array_equal(parallel.peaks(values), np.abs(values).max(axis=1))


@pytest.mark.parametrize("level", [0.01, 0.5, 0.9, 1.0])
@pytest.mark.parametrize(("rows", "size"), [(1, 1), (500, 1), (500, 40), (20_000, 5), (60_000, 5)])
@pytest.mark.parametrize("weighting", [None, "mask", "numbers"])
def test_quantiles_equal_numpys(level, rows, size, weighting, parallel, rng):
    values = np.round(rng.normal(size=rows) * rng.lognormal(0, 5, rows), 1)
    groups = rng.integers(size, size=rows).astype(np.uint16)
    weights = {"mask": rng.random(rows) < 0.7, "numbers": rng.random(rows)}.get(weighting)
    found = parallel.quantiles(values, level, weights, groups, size + 1)
    for group, value in enumerate(found):
        own = (groups == group) & (True if weights is None else weights > 0)
        options = {"weights": weights[own]} if weighting == "numbers" else {}
        if own.any():
            assert value == np.quantile(values[own], level, method="inverted_cdf", **options)
        else:
            assert value == 0


def test_draws_are_uniform_and_independent_between_seeds():
    numbers = np.arange(100_000)
    keys = keys_of(numbers)
    assert np.array_equal(numbers_of(keys), numbers)
    first, second = uniforms(keys, 1), uniforms(keys, 2)
    cells = np.histogram2d(first, second, 10, [[0, 1], [0, 1]])[0]
    assert np.abs(cells - 1000).max() < 5 * 1000**0.5
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02


def test_a_closed_context_leaves_no_threads():
    def workers():
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        return sum(any(f.f_locals.get("self") is parallel for f, _ in stack) for stack in stacks)

    with ParallelContext(4) as parallel:
        barrier = threading.Barrier(4, timeout=60)
        parallel.map(lambda _: barrier.wait(), range(4))
        assert workers() == 3
    deadline = time.monotonic() + 60  # each has only to return
    while workers() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert not workers()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_count_follows_affinity():
    allowed = os.sched_getaffinity(0)
    assert 1 <= thread_count(None) == thread_count(-1) <= len(allowed)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert [thread_count(n_jobs) for n_jobs in (None, -1, -5, 3)] == [1, 1, 1, 3]
    finally:
        os.sched_setaffinity(0, allowed)
