"""The radix sort against NumPy's."""

import numpy as np
import pytest

from anyboost.data.binning.radix_sort import sort_runs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_run_is_sorted(dtype, rng):
    extremes = [np.inf, -np.inf, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, -1e-30]
    runs = [
        draw(size).astype(dtype)
        for size in (0, 1, 2, 300, 20_000)
        for draw in (
            lambda size: rng.normal(size=size),
            lambda size: -rng.random(size),
            lambda size: rng.choice([-3.0, 3.0], size),
            lambda size: rng.integers(-5, 5000, size),
            lambda size: 1.7e9 + rng.integers(1000, size=size),
            lambda size: rng.choice(extremes, size),
        )
    ]
    values, lengths = np.concatenate(runs), np.array([len(run) for run in runs])
    sort_runs(values, lengths, np.empty(lengths.max(), dtype))
    assert np.array_equal(values, np.concatenate([np.sort(run) for run in runs]))
