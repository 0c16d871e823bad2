import pytest

from tests.apps import running_apps
from tests.sandbox.bench import bench


@pytest.fixture(scope="module")
def box(way):
    with bench(way=way) as opened:
        yield opened


@pytest.fixture(scope="module")
def unguarded(way):
    """The kernel layer alone."""
    with bench(guarded=False, way=way) as opened:
        yield opened


@pytest.fixture(scope="module")
def apps(way):
    with running_apps(way=way) as opened:
        yield opened


@pytest.fixture(scope="module")
def unguarded_apps(way):
    with running_apps(guarded=False, way=way) as opened:
        yield opened


@pytest.fixture
def _no_attempt_counts_as_slow(monkeypatch):
    """A virtual machine's stall counts as CPU time, and a slow attempt costs its process."""
    monkeypatch.setattr("runner.sandbox.rewinder._PROMPT_CPU_SECONDS", 30)
