import pytest

from tests.sandbox.bench import bench


@pytest.fixture(scope="module")
def box():
    with bench() as opened:
        yield opened
