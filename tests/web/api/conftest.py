import pytest

from tests.harness import Server


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """For tests that change what every tenant shares, such as the rules and the key."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running
