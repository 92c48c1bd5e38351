import pytest
from support.panels import quick, shops, split


@pytest.fixture(scope="module")
def tables():
    return split(shops(), 7)


@pytest.fixture(scope="module")
def fitted(tables):
    return quick().fit(tables[0], "units")
