import httpx
import pytest

from tests.worker.gate import Gate


@pytest.fixture
def gate():
    with Gate() as running:
        yield running


@pytest.fixture(scope="module")
def web():
    """A sender's HTTP client, which has no token."""
    with httpx.Client(timeout=120, trust_env=False, verify=False) as client:
        yield client
