import pytest

from tests.harness import Server


@pytest.fixture(scope="session")
def priced(tmp_path_factory):
    """A service with prices, whose rules a test may replace."""
    prices = {"price_per_run": "0.01", "price_per_cpu_second": "2", "price_per_http_call": "0.25"}
    with Server(tmp_path_factory.mktemp("priced"), **prices) as running:
        yield running


@pytest.fixture
def governed(priced):
    yield priced
    priced.client.put_rules("")
