import secrets

import pytest

from tests.harness import Server, StandIn


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One service with default settings for the tests that can share it, each in its own tenant."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def name():
    """Unused, and valid for a tenant, an app or a source."""
    return f"t{secrets.token_hex(5)}"


@pytest.fixture
def stand_in():
    with StandIn() as running:
        yield running
