"""Each tick runs once, whatever happens to the workers and the installation."""

from datetime import datetime
from itertools import pairwise

import pytest

from tests.clocks import DAY
from tests.worker.world import HOUR

pytestmark = pytest.mark.quick

HOURLY = [{"name": "digest", "every": "1h"}]


@pytest.fixture
def ticking(world):
    world.deploy(2, schedule=HOURLY)
    world.pass_time(1)
    return world


def pass_hours(world, count):
    for _ in range(count):
        world.jump(HOUR)
        world.pass_time(1)


def gaps(world):
    times = [datetime.fromisoformat(each.scheduled_at).timestamp() for each in world.ticks]
    return [later - each for each, later in pairwise(times)]


def test_each_tick_names_the_one_before(ticking):
    pass_hours(ticking, 3)

    assert gaps(ticking) == [HOUR, HOUR]
    first, second, _ = ticking.ticks
    assert (first.previous_at, second.previous_at) == (None, first.scheduled_at)


def test_downtime_is_followed_by_one_late_run(ticking):
    pass_hours(ticking, 1)
    ticking.kill()
    ticking.jump(10 * HOUR)
    ticking.start()
    ticking.pass_time(20)
    pass_hours(ticking, 1)

    assert gaps(ticking) == [10 * HOUR, HOUR]


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("write", range(1, 7))
def test_a_crash_at_any_write_neither_loses_nor_doubles_a_tick(ticking, write, lands):
    ticking.processes["one"].wire.cut_at_write(write, lands)
    pass_hours(ticking, 1)
    ticking.kill()
    ticking.jump(HOUR / 2)  # past the stream's window for duplicates
    ticking.start()
    ticking.pass_time(20)

    assert len({each.result.run_id for each in ticking.results}) == 1
    assert ticking.results[-1].result.status == "completed"


def test_a_tick_is_skipped_visibly_while_the_last_is_unfinished(ticking):
    ticking.plan_of_a_tick = ["await"]
    pass_hours(ticking, 2)

    first, second = (each.result for each in ticking.results)
    assert (first.status, second.status, second.error.kind) == ("waiting", "terminated", "skipped")
    assert first.run_id in second.error.message

    ticking.send_paid()
    ticking.pass_time(1)
    pass_hours(ticking, 1)
    assert ticking.ticks[-1].previous_at == ticking.ticks[0].scheduled_at


def test_it_rests_during_a_pause_and_ends_at_uninstall(ticking):
    ticking.set_paused(True)
    pass_hours(ticking, 3)
    ticking.set_paused(False)
    ticking.pass_time(5)
    assert ticking.ticks == []

    pass_hours(ticking, 1)
    ticking.uninstall()
    pass_hours(ticking, 2)
    assert len(ticking.ticks) == 1


def test_it_follows_a_deploy(ticking):
    ticking.deploy(3, schedule=[{"name": "digest", "every": "1d"}])
    pass_hours(ticking, 3)
    assert ticking.ticks == []

    ticking.jump(DAY)
    ticking.deploy(4)
    ticking.jump(2 * DAY)
    assert len(ticking.ticks) == 1


def test_it_starts_at_install_and_an_app_with_no_subscription_gets_nothing_else(world):
    world.deploy(2, schedule=HOURLY, on=[])
    world.uninstall()
    world.jump(DAY)
    world.install()
    world.send()
    world.pass_time(5)
    assert world.starts == []

    pass_hours(world, 1)
    assert (len(world.starts), len(world.ticks)) == (1, 1)


def test_a_schedule_that_comes_back_is_owed_nothing_from_when_it_was_gone(ticking):
    pass_hours(ticking, 1)
    ticking.deploy(3)
    ticking.pass_time(1)
    ticking.kill()
    ticking.jump(5 * HOUR)
    ticking.deploy(4, schedule=HOURLY)
    ticking.start()
    ticking.pass_time(20)
    assert len(ticking.ticks) == 1

    pass_hours(ticking, 1)
    assert len(ticking.ticks) == 2
