import pytest

from tests.apps import running_apps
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


@pytest.fixture(scope="module")
def apps():
    with running_apps() as opened:
        yield opened


@pytest.fixture(scope="module")
def unguarded_apps():
    with running_apps(guarded=False) as opened:
        yield opened
