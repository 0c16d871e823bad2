import pytest

from tests.sandbox.bench import bench


@pytest.fixture(scope="module")
def box(way):
    with bench(way=way) as opened:
        yield opened
