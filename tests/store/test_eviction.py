import pytest

from runner.store.eviction import choose
from runner.store.index.holdings import Stretch

pytestmark = pytest.mark.quick


def losses(held, keep):
    stretches = [Stretch("s", tenant, at, at, size) for at, (tenant, size) in enumerate(held)]
    return {tenant: [x.last for x in lost] for tenant, lost in choose(stretches, keep).items()}


def test_the_tenant_that_holds_most_loses_its_oldest_first():
    assert losses([("small", 10)] + [("large", 10)] * 9, keep=70) == {"large": [1, 2, 3]}


def test_tenants_that_hold_alike_lose_alike():
    assert losses([("a", 10), ("b", 10)] * 5, keep=60) == {"a": [0, 2], "b": [1, 3]}


def test_nothing_goes_while_there_is_room():
    assert losses([("a", 10)], keep=10) == {}
