"""A real cluster on loopback, and what its workers must be able to import."""

import contextlib
import logging
import os
import time
from unittest import mock

from distributed import Client, LocalCluster

from support.paths import environment


@contextlib.contextmanager
def local_cluster(workers, **options):
    with (
        mock.patch.dict(os.environ, environment()),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _shards_running(dask_worker):
    from anyboost.dask import links

    return sum(address == dask_worker.address for address, _ in links._open_links)


def wait_until_idle(client):
    """Fails if a shard of some fit is still running after a generous while."""
    deadline = time.monotonic() + 60
    while any(client.run(_shards_running).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
