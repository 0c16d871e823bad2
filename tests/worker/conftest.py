import pytest

from tests.worker.world import World


@pytest.fixture
def world():
    """One worker, and the app installed for `acme`."""
    with World() as made:
        made.install()
        made.start()
        yield made
