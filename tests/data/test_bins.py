import numpy as np
import pytest
from scipy import sparse
from support.datasets import dataset

from anyboost.data.binning import bin_table
from anyboost.data.edges import find_bins


def edges_of(bins, column):
    return bins.edges[bins.starts[column] : bins.starts[column + 1] - 2]


def plain_bins(bins, X):
    lines = []
    for column, values in enumerate(X.T.astype(float)):
        found = values if bins.levels[column] else np.searchsorted(edges_of(bins, column), values)
        lines.append(np.where(np.isnan(values), np.diff(bins.starts)[column] - 1, found))
    return np.array(lines, int)


def varied(rng, rows):
    huge = np.finfo(np.float32).max
    columns = [
        rng.normal(size=rows),
        rng.integers(-3, 4, rows),
        rng.lognormal(0, 8, rows) * (rng.random(rows) < 0.3),
        rng.choice([-np.inf, -huge, -0.0, 0.0, 1e-45, huge, np.inf], rows),
        np.where(rng.random(rows) < 0.5, np.nan, rng.integers(60, size=rows)),
        np.full(rows, np.nan),
        np.full(rows, 7.0),
        np.zeros(rows),
    ]
    return np.column_stack(columns)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "max_bins"), [(1, 255), (777, 2), (777, 255), (30_001, 600)])
def test_binning_equals_searchsorted(rows, max_bins, dtype, team, rng):
    X = np.column_stack([varied(rng, rows), rng.choice([0, 1, 4, np.nan], rows)]).astype(dtype)
    data = dataset(team, X, levels=[0] * 8 + [6])
    bins = find_bins(data, max_bins)
    assert np.array_equal(bin_table(data.table, bins, team).dense.columns, plain_bins(bins, X))
    for column in range(8):
        edges = edges_of(bins, column)
        assert len(edges) < max_bins
        assert (edges[1:] > edges[:-1]).all()


@pytest.mark.parametrize(
    "values",
    [
        np.arange(255.0),
        1 + np.arange(200) * 2.0**-52,
        np.arange(-3, 4) * 5e-324,
        np.array([-np.inf, -1.7e308, 0, 1.6e308, 1.7e308, np.inf]),
    ],
)
def test_few_distinct_values_get_a_bin_each(values, team, rng):
    column = rng.permutation(np.repeat(values, rng.geometric(0.3, len(values)) ** 2))
    bins = find_bins(dataset(team, column[:, None]), 255)
    assert plain_bins(bins, values[:, None])[0].tolist() == list(range(len(values)))


@pytest.mark.parametrize("rows", [5000, 300_000])
def test_bins_hold_about_equal_counts_beside_a_common_value(rows, team, rng):
    values = np.sort(rng.lognormal(0, 3, rows))  # in order, so that a sample must be spread out
    X = np.column_stack([values, np.where(rng.random(rows) < 0.6, 1.0, values)])
    for line in plain_bins(find_bins(dataset(team, X), 32), X):
        counts = np.sort(np.bincount(line))
        assert len(counts) >= 31
        assert counts[-2] < 1.5 * np.median(counts)


@pytest.mark.parametrize("rows", [900, 210_000])
def test_sparse_and_dense_get_the_same_edges(rows, team, rng):
    X = varied(rng, rows)
    stored = sparse.csr_array(X)
    stored.data[stored.data == 2] = X[X == 2] = 0  # zeros that are stored
    dense, found = (find_bins(dataset(team, matrix), 40) for matrix in (X, stored))
    assert np.array_equal(found.starts, dense.starts)
    assert np.array_equal(found.edges, dense.edges)
