import pytest

from tests.sandbox.bench import bench


@pytest.fixture(scope="module")
def box():
    with bench() as opened:
        yield opened


@pytest.fixture(scope="module")
def unguarded():
    """The kernel layer alone."""
    with bench(guarded=False) as opened:
        yield opened
