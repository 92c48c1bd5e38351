"""A cluster made of threads: the real cluster context, with queues in place of the network."""

import copy
import queue
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from anyboost.auto.fit import fit
from anyboost.dask.allreduce import ClusterContext
from anyboost.dask.partitions import Part, assemble, count_rows
from anyboost.model import container
from anyboost.tasks.inputs import Inputs


class _Gone(Exception):
    pass


class _QueueLinks:
    def __init__(self, queues, rank):
        self._queues, self.rank, self.size = queues, rank, len(queues)

    def sendrecv(self, peer, outgoing, incoming):
        self._queues[self.rank][peer].put(bytes(outgoing))
        answer = self._queues[peer][self.rank].get(timeout=600)
        if answer is None:
            raise _Gone(f"shard {peer} ended while shard {self.rank} waited for it")
        incoming[:] = answer


def on_shards(size, work):
    """What `work(parallel)` returns on each shard. Odd shards have two threads."""
    queues = [[queue.SimpleQueue() for _ in range(size)] for _ in range(size)]

    def run(rank):
        try:
            with ClusterContext(1 + rank % 2, _QueueLinks(queues, rank)) as parallel:
                return work(parallel)
        finally:
            for line in queues[rank]:
                line.put(None)

    with ThreadPoolExecutor(size) as threads:
        futures = [threads.submit(run, rank) for rank in range(size)]
    futures_by_blame = sorted(futures, key=lambda future: isinstance(future.exception(), _Gone))
    for future in futures_by_blame:
        future.result()
    return [future.result() for future in futures]


def fit_on_shards(model, owners, eval_set=(), **arguments):
    """Each shard's model. `owners(rows)` gives each row's shard; one more shard has no rows."""

    def own(parallel, given):
        rows = count_rows(given["X"])
        by_row = {n: v for n, v in given.items() if not isinstance(v, str | dict | None)}
        part = Part(by_row, np.arange(rows, dtype=np.uint32))
        mine = np.flatnonzero(owners(rows) == parallel.rank)
        rest = {name: None if name in by_row else value for name, value in given.items()}
        extra = {"qid": rest.pop("qid")} if "qid" in rest else {}
        return assemble(
            parallel, [part.take(mine)] if len(mine) else [], Inputs(**rest, extra=extra)
        )

    def work(parallel):
        sets = [own(parallel, given) for given in (arguments, *eval_set)]
        earlier = model.model_ if hasattr(model, "model_") and model.warm_start else None
        fitted = fit(model.make_config(), sets[0], sets[1:], parallel, earlier)
        return copy.deepcopy(model).adopt_model(fitted)

    return on_shards(owners(count_rows(arguments["X"])).max() + 2, work)


def contents(model):
    """All that a saved model holds, but for its parameters and any notes."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.abm"))
        with container.reading(Path(folder, "model.abm")) as (document, arrays):
            found = {name: array.tobytes() for name, array in arrays.items()}
    fitted = {n: repr(v) for n, v in vars(model).items() if n.endswith("_")}
    fitted["calibration"] = repr(model.model_.calibration)
    return found | fitted | {name: document[name] for name in ("estimator", "schema", "ensemble")}
