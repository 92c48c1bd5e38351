import pytest
from support.cluster import local_cluster, wait_until_idle


@pytest.fixture(scope="package")
def _cluster():
    with local_cluster(3) as client:
        yield client


@pytest.fixture
def client(_cluster):
    _cluster.wait_for_workers(3, timeout=120)
    with _cluster.as_current():
        yield _cluster
    wait_until_idle(_cluster)
