import numpy as np
import pytest

from anyboost.runtime.team import Team


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def team(request):
    with Team(request.param) as team:
        yield team
