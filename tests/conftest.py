import os

import numpy as np
import pytest

from anyboost.parallel.context import ParallelContext

pytest_plugins = ["support.signature_check"]
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # which MLflow reads as it is imported


def pytest_addoption(parser):
    parser.addoption("--draws", type=int, help="how many random odd fits to run with bounds checks")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def parallel(request):
    with ParallelContext(request.param) as parallel:
        yield parallel


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the test's own working folder."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write
