"""Who is drawn for a canary, and how often the verdict on it is wrong."""

import random

import pytest

from runner.model.canaries import Tally, cut_for, is_clearly_worse, lot_of

pytestmark = pytest.mark.quick

LOOKS = 30
KINDS_OF_TENANT = {
    "all fail now and then": lambda draw: 0.05,
    "a tenth have a wrong key": lambda draw: 1.0 if draw.random() < 0.1 else 0.01,
    "each has a rate of its own": lambda draw: draw.betavariate(0.3, 3),
    "the vendor is half down": lambda draw: 0.5,
}


def is_rolled_back(draw, tenants, drawn, rate_of, harm=0.0, outage_from=LOOKS):
    """One canary's life. As in the service, two looks in a row must agree."""
    rates = [rate_of(draw) for _ in range(tenants)]
    busyness = [min(draw.lognormvariate(0, 1), 10) for _ in range(tenants)]
    tallies = [Tally(0, 0)] * tenants
    was_suspected = False
    for look in range(LOOKS):
        for tenant, old in enumerate(tallies):
            attempts = int(busyness[tenant] + draw.random())
            rate = 1 if look >= outage_from else rates[tenant] + harm * (tenant < drawn)
            failing = sum(draw.random() < rate for _ in range(attempts))
            tallies[tenant] = Tally(old.attempts + attempts, old.failing + failing)
        canary, live = (
            [x for x in side if x.attempts] for side in (tallies[:drawn], tallies[drawn:])
        )
        is_suspected = is_clearly_worse(canary, live, drawn)
        if is_suspected and was_suspected:
            return True
        was_suspected = is_suspected
    return False


def share_rolled_back(lives, *arguments, **options):
    draw = random.Random(1)
    return sum(is_rolled_back(draw, *arguments, **options) for _ in range(lives)) / lives


@pytest.mark.parametrize("kind", KINDS_OF_TENANT)
def test_a_sound_canary_is_rolled_back_less_than_once_in_a_hundred(kind):
    assert share_rolled_back(400, 40, 4, KINDS_OF_TENANT[kind]) < 0.01


def test_an_outage_that_begins_half_way_rolls_nothing_back():
    assert share_rolled_back(200, 40, 4, lambda _: 0.0, outage_from=LOOKS // 2) == 0


@pytest.mark.parametrize(("tenants", "drawn", "harm"), [(40, 4, 1), (5, 1, 1), (40, 4, 0.5)])
def test_a_harmful_canary_is_rolled_back(tenants, drawn, harm):
    """The rest went to tenants that were too quiet to give evidence."""
    assert share_rolled_back(100, tenants, drawn, lambda _: 0.02, harm) > 0.8


def test_one_busy_tenant_with_a_wrong_key_is_no_evidence():
    assert not is_clearly_worse([Tally(5000, 5000), *[Tally(9, 0)] * 3], [Tally(9, 0)] * 36, 4)


@pytest.mark.parametrize(
    ("installations", "percent", "drawn"), [(40, 10, 4), (3, 10, 1), (2, 99, 1), (1000, 0.5, 5)]
)
def test_the_share_is_exact_and_leaves_both_sides_someone(installations, percent, drawn):
    lots = [lot_of("app", f"tenant-{number}") for number in range(installations)]
    assert sum(lot < cut_for(lots, percent) for lot in lots) == drawn
