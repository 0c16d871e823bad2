import pytest

from runner.store.eviction import choose
from runner.store.index.holdings import Stretch
from runner.store.retention import level_down

pytestmark = pytest.mark.quick


def losses(held, keep):
    stretches = [Stretch("s", tenant, at, at, size) for at, (tenant, size) in enumerate(held)]
    return {tenant: [x.last for x in lost] for tenant, lost in choose(stretches, keep).items()}


def test_the_tenant_that_holds_most_loses_its_oldest_first():
    assert losses([("small", 10)] + [("large", 10)] * 9, keep=70) == {"large": [1, 2, 3]}


def test_tenants_that_hold_alike_lose_alike():
    assert losses([("a", 10), ("b", 10)] * 5, keep=60) == {"a": [0, 2], "b": [1, 3]}


@pytest.mark.parametrize(
    ("excess", "taken"),
    [(30, {"a": 30}), (60, {"a": 50, "b": 10}), (500, {"a": 100, "b": 60, "c": 10})],
)
def test_events_are_taken_from_the_top_down(excess, taken):
    assert level_down({"c": 10, "a": 100, "b": 60, "d": 0}, excess) == taken


def test_nothing_goes_while_there_is_room():
    assert losses([("a", 10)], keep=10) == {}
