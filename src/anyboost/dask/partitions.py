"""The rows of a cluster: aligned with the partitions of X, and then joined on each worker."""

import functools
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr._expr import Expr, Projection
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed
from dask.utils import parse_timedelta
from distributed import Client, Future, wait
from scipy import sparse

from anyboost.data import limits, queries, targets
from anyboost.data.sources.arrow import common_order
from anyboost.data.sources.source import concatenate, read
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import BY_ROW, Inputs, rows_numbered_by
from anyboost.utils.arrays import Array, starts_of


@dataclass(frozen=True)
class Pieces:
    """Partitions of consecutive rows, as tasks with no Dask collection around them."""

    tasks: Sequence[Delayed | Future]


@dataclass(frozen=True)
class Part:
    """Some rows of one data set. `places`, (rows,), has their ascending global positions."""

    arguments: dict[str, Any]
    places: Array

    def take(self, rows: Array) -> Self:
        arguments = {name: _take(values, rows) for name, values in self.arguments.items()}
        return type(self)(arguments, self.places[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = sorted(parts, key=lambda part: part.places[:1].tolist())
        names = parts[0].arguments
        arguments = {name: join_rows([part.arguments[name] for part in parts]) for name in names}
        whole = cls(arguments, np.concatenate([part.places for part in parts]))
        in_order = (whole.places[1:] > whole.places[:-1]).all()
        return whole if in_order else whole.take(whole.places.argsort())

    def within(self, rest: Inputs) -> Inputs:
        """These rows as `Inputs`. `rest` holds the arguments that are not per row."""
        extra = {name: values for name, values in self.arguments.items() if name in rest.extra}
        plain = {name: values for name, values in self.arguments.items() if name not in extra}
        return replace(rest, **plain, extra=rest.extra | extra, layout=self.places)


class PartitionedData(NamedTuple):
    """One data set on the cluster: a future of a `Part` for each partition of X."""

    parts: list[Future]
    sizes: list[int]
    rest: Inputs  # the arguments that do not go row by row


def is_lazy(values: Any) -> bool:
    return isinstance(values, Pieces) or dask.is_dask_collection(values)


def partitions_of(values: Any, name: str) -> list[Any]:
    """Return a task for each partition of a Dask collection, in the order of the rows."""
    if isinstance(values, Pieces):
        return list(values.tasks)
    if not hasattr(values, "to_delayed") or not getattr(values, "ndim", 0):
        kind = type(values).__name__
        raise TypeError(f"{name} must be a Dask array, frame or series; got {kind}")
    if isinstance(values, da.Array):
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    return list(np.ravel(values.to_delayed(optimize_graph=False)))  # see `narrowed`


def align(client: Client, inputs: Inputs) -> PartitionedData:
    """Repartition every argument like X. Rows are matched by position, as on one machine."""
    by_row = {name: getattr(inputs, name) for name in BY_ROW}
    by_row = {"X": _as_table(inputs.X), **by_row, "qid": inputs.extra.get("qid")}
    by_row = narrowed({name: values for name, values in by_row.items() if is_per_row(values)})
    if "X" not in by_row:
        raise TypeError(f"X must be a table of rows and columns; got {type(inputs.X).__name__}")
    if not is_lazy(by_row["X"]):  # a small validation set
        by_row["X"] = Pieces([dask.delayed(by_row["X"], traverse=False)])
    lazy = {name: partitions_of(values, name) for name, values in by_row.items() if is_lazy(values)}
    computed = iter(client.compute([task for tasks in lazy.values() for task in tasks]))
    futures = {name: [next(computed) for _ in tasks] for name, tasks in lazy.items()}
    counts = {name: [client.submit(count_rows, piece) for piece in futures[name]] for name in lazy}
    wait_in_memory(client, [count for name in lazy for count in counts[name]])
    starts = {name: starts_of(client.gather(counts[name])) for name in lazy}
    in_memory = {name: _sliceable(by_row[name]) for name in by_row if name not in lazy}
    totals = {name: edges[-1] for name, edges in starts.items()}
    _check_totals(totals | {name: len(values) for name, values in in_memory.items()})

    parts, sizes = [], []
    for start, stop in zip(starts["X"][:-1].tolist(), starts["X"][1:].tolist(), strict=True):
        if start == stop:
            continue
        slices, sources = [], []
        for name, edges in starts.items():
            overlaps = np.maximum(edges[:-1], start) < np.minimum(edges[1:], stop)
            for piece in np.flatnonzero(overlaps):
                first, end = edges[piece : piece + 2].tolist()
                slices.append((name, end - first, slice(max(start - first, 0), stop - first)))
                sources.append(futures[name][piece])
        ready = {name: _take(values, slice(start, stop)) for name, values in in_memory.items()}
        make = functools.partial(_make_part, slices, ready, start, stop)
        parts.append(client.submit(make, *sources, pure=False))
        sizes.append(stop - start)
    extra = {name: None if name in by_row else value for name, value in inputs.extra.items()}
    rest = replace(inputs, **dict.fromkeys(by_row.keys() - {"qid"}), extra=extra)
    return PartitionedData(parts, sizes, rest)


def _as_table(X: Any) -> Any:
    """Convert a dict or a list to a table whose rows can be sliced."""
    is_list = isinstance(X, list | tuple)
    if isinstance(X, Mapping) or (is_list and X and isinstance(X[0], Mapping)):
        return pd.DataFrame(X)
    return np.array(X, object) if is_list else X


def is_per_row(values: Any) -> bool:
    return not (values is None or np.isscalar(values) or isinstance(values, Mapping))


def _check_totals(totals: dict[str, Any]) -> None:
    if not (wanted := totals["X"]):
        raise ValueError("X has no rows (0 samples): there is nothing to learn from")
    if wanted > limits.ROWS:
        raise ValueError(f"X has {wanted:,} rows; the limit is {limits.ROWS:,}")
    for name, total in totals.items():
        if total != wanted:
            raise ValueError(f"{name} has {total:,} rows but X has {wanted:,}: they must match")


def _make_part(
    slices: list[tuple[str, int, slice]], ready: dict[str, Any], start: int, stop: int, *pieces: Any
) -> Part:
    taken: dict[str, list[Any]] = {}
    for (name, size, span), piece in zip(slices, pieces, strict=True):
        if count_rows(piece) != size:
            raise RuntimeError(
                f"a lost partition of {name} was computed again, and now has "
                f"{count_rows(piece):,} rows instead of {size:,}: save the data to files first"
            )
        taken.setdefault(name, []).append(_take(piece, span))
    arguments = ready | {name: join_rows(group) for name, group in taken.items()}
    return Part(arguments, np.arange(start, stop, dtype=np.uint32))


def assemble(parallel: ParallelContext, parts: Sequence[Part], rest: Inputs) -> Inputs:
    """Return this shard's inputs for one data set, of which it may hold no rows at all."""
    held = Part.join(parts) if parts else None
    blanks = parallel.allgather(held and held.take(np.arange(0)))
    part = held or next(blank for blank in blanks if blank)
    if (inputs := part.within(rest)).extra.get("qid") is None:
        return inputs
    with rows_numbered_by(part.places):
        return _shuffle_queries(parallel, part, inputs).within(rest)


def _shuffle_queries(parallel: ParallelContext, part: Part, inputs: Inputs) -> Part:
    """Return this worker's rows once each query lies on one worker. `inputs` are of `part`.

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


def _owners(parallel: ParallelContext, keys: Array) -> Array:
    """Return the rank that gets each key's rows, which is one of the shards that hold some.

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


def count_rows(values: Any) -> int:
    return values.shape[0] if sparse.issparse(values) else len(values)


def _sliceable(values: Any) -> Any:
    """Return an argument in memory as one that `_take` suits, with its names and its order."""
    if not (targets.column_names(values) or targets.declared_order(values)):
        return np.asanyarray(values)
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    return values if hasattr(values, "iloc") else pd.Series(values)


def _take(values: Any, rows: Array | slice) -> Any:
    if isinstance(values, pa.Table) and not isinstance(rows, slice):
        return values.take(rows)
    if sparse.issparse(values):
        values = values.tocsr()
    return getattr(values, "iloc", values)[rows]


def join_rows(pieces: Sequence[Any]) -> Any:
    # The types of an empty piece are often only a guess.
    pieces = [piece for piece in pieces if count_rows(piece)] or pieces[:1]
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if isinstance(first, pd.DataFrame | pd.Series):
        # Unlike pandas', Dask's concat keeps categories whose levels differ.
        whole = concat([piece.reset_index(drop=True) for piece in pieces], ignore_order=True)
        if isinstance(first, pd.DataFrame):
            return _restore_order(whole, pieces)
        return _restore_order(whole.to_frame(), [piece.to_frame() for piece in pieces]).iloc[:, 0]
    return concatenate(pieces)


def _restore_order(whole: pd.DataFrame, pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Make the columns ordered again that are ordered alike in every piece."""
    for position, dtypes in enumerate(zip(*(piece.dtypes for piece in pieces), strict=False)):
        if all(getattr(dtype, "ordered", False) for dtype in dtypes):
            orders = [tuple(dtype.categories) for dtype in dtypes]
            if order := common_order(orders):
                levels = dtypes[orders.index(order)].categories
                column = whole.iloc[:, position].astype("category")
                whole.isetitem(position, column.cat.set_categories(levels, ordered=True))
    return whole


def wait_in_memory(client: Client, futures: list[Future]) -> None:
    """Wait until the futures are all in memory, or it is clear that they will not be."""
    patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    last_busy = time.monotonic()
    while True:
        for future in futures:
            if future.status == "error":
                future.result()
            if future.status == "cancelled":
                raise RuntimeError(
                    "some rows were lost with a worker, or cancelled, and Dask cannot compute "
                    "them again: load the data anew, from files rather than with Client.scatter"
                )
        if all(future.status == "finished" for future in futures):
            return
        try:
            wait(futures, timeout=1)
        except TimeoutError:
            if any(client.processing().values()):
                last_busy = time.monotonic()
        except CancelledError:
            pass
        if time.monotonic() > last_busy + patience:
            raise RuntimeError(
                f"for {patience:g} s no worker has been able to compute the rows: start workers "
                "(Client.wait_for_workers waits for them), and tie no data to one that has gone"
            )


class _Together(Expr):
    """Several expressions as one. Dask's own such class is newer than the oldest that we allow."""

    @property
    def columns(self) -> list[Any]:
        """The columns that this expression needs of its operands, which is all of them."""
        return [name for operand in self.operands for name in operand.columns]


def narrowed(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments, with each frame's choice of columns pushed down to its reader.

    The frames are simplified together. Apart, X and y would each get a run of a shuffle, in an
    order of its own; so they stay as they are if Dask would repeat any step.
    """
    frames = {n: one for n, one in arguments.items() if isinstance(one, dd.DataFrame | dd.Series)}
    before = _Together(*(frame.expr for frame in frames.values()))
    after = before.simplify()
    steps, later_steps = (Counter(map(type, one.walk())) for one in (before, after))
    if any(later_steps[kind] > count for kind, count in steps.items() if kind is not Projection):
        return arguments
    pairs = zip(frames.items(), after.operands, strict=True)
    return arguments | {name: type(frame)(expression) for (name, frame), expression in pairs}
