import numpy as np
import pytest
from scipy import sparse
from support.datasets import dataset
from support.shards import on_shards

from anyboost.data.binning import Bins, bin_table, edges
from anyboost.data.binning.edges import find_bins
from anyboost.data.table import Table


def edges_of(bins, column):
    return bins.edges[bins.starts[column] : bins.starts[column + 1] - 2]


def plain_bins(bins, X):
    columns = []
    for column, values in enumerate(X.T.astype(float)):
        found = values if bins.levels[column] else np.searchsorted(edges_of(bins, column), values)
        columns.append(np.where(np.isnan(values), np.diff(bins.starts)[column] - 1, found))
    return np.array(columns, int)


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
def test_binning_equals_searchsorted(rows, max_bins, dtype, parallel, rng):
    X = np.column_stack([varied(rng, rows), rng.choice([0, 1, 4, np.nan], rows)]).astype(dtype)
    data = dataset(parallel, X, levels=[0] * 8 + [6])
    bins = find_bins(data, max_bins)
    assert np.array_equal(bin_table(data.table, bins, parallel).dense.columns, plain_bins(bins, X))
    for column in range(8):
        found = edges_of(bins, column)
        assert len(found) < max_bins
        assert (found[1:] > found[:-1]).all()


@pytest.mark.parametrize(
    "values",
    [
        np.arange(255.0),
        1 + np.arange(200) * 2.0**-52,
        np.arange(-3, 4) * 5e-324,
        np.array([-np.inf, -1.7e308, 0, 1.6e308, 1.7e308, np.inf]),
    ],
)
def test_few_distinct_values_get_a_bin_each(values, parallel, rng):
    column = rng.permutation(np.repeat(values, rng.geometric(0.3, len(values)) ** 2))
    bins = find_bins(dataset(parallel, column[:, None]), 255)
    assert plain_bins(bins, values[:, None])[0].tolist() == list(range(len(values)))


@pytest.mark.parametrize("rows", [5000, 300_000])
def test_bins_hold_about_equal_counts_beside_a_common_value(rows, parallel, rng):
    values = np.sort(rng.lognormal(0, 3, rows))  # in order, so that a sample must be spread out
    X = np.column_stack([values, np.where(rng.random(rows) < 0.6, 1.0, values)])
    for found in plain_bins(find_bins(dataset(parallel, X), 32), X):
        counts = np.sort(np.bincount(found))
        assert len(counts) >= 31
        assert counts[-2] < 1.5 * np.median(counts)


@pytest.mark.parametrize("rows", [900, 210_000])
def test_sparse_and_dense_get_the_same_edges(rows, parallel, rng):
    X = varied(rng, rows)
    stored = sparse.csr_array(X)
    stored.data[stored.data == 2] = X[X == 2] = 0  # zeros that are stored
    dense, found = (find_bins(dataset(parallel, matrix), 40) for matrix in (X, stored))
    assert np.array_equal(found.starts, dense.starts)
    assert np.array_equal(found.edges, dense.edges)


def with_rare_values(rng, rows):
    """Columns whose first four rows hold values that no other row does."""
    normal, few = rng.normal(size=rows), rng.integers(4, size=rows)
    usual_and_rare = [
        (0, 1),
        (1, 0),
        (few, 1.5),
        (few > 1, [-7, -7, 9, 9]),
        (few + 1, -0.0),
        (10 * few, [1, 2, 11, 12]),
        (rng.geometric(0.2, rows), 7.5),
        (0, [0.1, 0.2, 0.3, 0.4]),
        (np.nan, [1, 1, 2, 2]),
        (3, np.nan),
        (np.where(few > 0, 5, np.nan), np.inf),
        (normal.clip(0), [-1, -2, -3, -4]),
        (normal.clip(max=1), 99),
    ]
    X = np.empty((rows, len(usual_and_rare)))
    for column, (usual, rare) in enumerate(usual_and_rare):
        X[:, column], X[:4, column] = usual, rare
    return X


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(edges, "_SAMPLE_ROWS", 2000)
    monkeypatch.setattr(edges, "_FIRST_ROOM", 8)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.usefixtures("small_sample")
def test_values_that_the_sample_misses_share_no_bin_with_the_usual_ones(form, parallel, rng):
    X = with_rare_values(rng, 60_000)
    data = dataset(parallel, form(X))
    assert (data.keys[:4] > 2**32 / 30).all(), "the rare rows must be outside the sample"
    found = plain_bins(find_bins(data, 255), X)
    for column in found:
        assert not np.isin(column[:4], column[4:]).any()
    assert len(set(found[8, :4])) == 2


@pytest.mark.usefixtures("small_sample")
def test_rare_values_give_the_same_edges_on_shards_and_when_sparse(parallel, rng):
    X, owners = with_rare_values(rng, 60_000), np.arange(60_000) % 3
    whole = dataset(parallel, X)

    def own_bins(form, shard):
        return find_bins(dataset(shard, form(X)).take(owners == shard.rank), 255)

    expected = find_bins(whole, 255).edges
    for form in np.asarray, sparse.csr_array:
        for bins in on_shards(4, lambda shard, form=form: own_bins(form, shard)):
            assert np.array_equal(bins.edges, expected)


@pytest.mark.usefixtures("small_sample")
def test_a_sparse_continuous_column_gains_only_the_value_next_to_zero(parallel, rng):
    column = rng.random(60_000) * (rng.random(60_000) < 0.01)
    data = dataset(parallel, column[:, None])
    sampled = np.unique(column[data.keys <= 2**32 // 30])
    assert len(edges_of(find_bins(data, 255), 0)) == len(sampled)


LAYOUTS = {
    "by rows": np.ascontiguousarray,
    "by columns": np.asfortranarray,
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "backwards": lambda X: X[::-1].copy()[::-1],
    "every other": lambda X: X.repeat(2, axis=1)[:, ::2],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rows", "width"), [(7, 9), (9, 8), (263, 7), (515, 19)])
def test_values_a_hair_from_an_edge_are_binned_exactly(rows, width, layout, dtype, parallel, rng):
    counts = rng.permutation([0, 1, 2, 6, 7, 15, 16, 31, 32, 63, 64, 127, 128, 254, 255, 256] * 2)
    scales = rng.choice([1e-60, 1.0, 1.0, 1e9, 1e60], width)
    lists = [np.sort(rng.normal(size=n)) * scale for n, scale in zip(counts, scales, strict=False)]
    X = rng.normal(size=(rows, width)) * scales
    for column, own in enumerate(lists):
        near = np.r_[own, np.nextafter(own, np.inf), np.nextafter(own, -np.inf), np.inf, np.nan]
        X[rng.integers(rows, size=1 + rows // 20), column] = rng.choice(near, 1 + rows // 20)
    with np.errstate(over="ignore"):
        X = LAYOUTS[layout](X.astype(dtype))
    padded, levels = [np.r_[own, np.inf, np.inf] for own in lists], np.zeros(width, np.int64)
    bins = Bins(np.concatenate(padded), np.cumsum([0, *map(len, padded)]), levels)
    binned = bin_table(Table(X, levels), bins, parallel, by_rows=False)
    assert np.array_equal(binned.dense.columns, plain_bins(bins, X))
