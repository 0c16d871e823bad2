import pytest

from runner.model.events import run_id_prefix
from runner.model.runs import PendingRun
from runner.store.backlog import Backlog
from runner.worker.timers import Timers
from tests.clocks import DAY, MovableClock

pytestmark = pytest.mark.quick


class Bench:
    def __init__(self):
        self.clock = MovableClock()
        self.backlog = Backlog()
        self.timers = Timers(self.backlog, self.clock)
        self.ready = 0
        self.backlog.watch(self._count)

    def _count(self, lane, change):
        self.ready += change

    def take(self, number, installation="i", key=None, app="app"):
        run = PendingRun(run_id_prefix(number), "acme", app, installation, key)
        self.backlog.add(0, run)
        return self.backlog.take(run.id).id

    def put_aside(self, number, days, **options):
        self.timers.put_back(self.take(number, **options), self.clock.now() + days * DAY)

    def ready_after(self, days):
        self.clock.jump(days * DAY)
        return self.ready


@pytest.fixture
async def bench():
    made = Bench()
    yield made
    made.timers.close()
    made.backlog.close()


async def test_runs_come_back_at_their_times_in_any_order_of_arrival(bench):
    for number, days in enumerate([30, 2, 365, 2]):
        bench.put_aside(number, days)
    assert [bench.ready_after(days) for days in (1, 1.1, 27, 1, 335)] == [0, 2, 2, 3, 4]


async def test_more_runs_than_one_look_releases_all_come_back(bench):
    for number in range(1200):
        bench.put_aside(number, 1)
    assert bench.ready_after(2) < 1200
    assert [bench.ready_after(0) for _ in range(2)][-1] == 1200


async def test_a_run_that_is_woken_while_it_is_taken_comes_back_at_once_but_only_once(bench):
    id = bench.take(1)
    bench.timers.wake(id)
    bench.timers.put_back(id, bench.clock.now() + DAY)
    assert bench.ready_after(0) == 1
    bench.backlog.take(id)
    bench.timers.put_back(id, bench.clock.now() + DAY)
    assert bench.ready_after(0) == 0


async def test_a_removal_wakes_only_that_apps_earlier_installations(bench):
    bench.put_aside(1, 9, installation="old")
    bench.put_aside(2, 9, installation="new")
    bench.put_aside(3, 9, installation="old", app="app-2")
    bench.timers.wake_removed("acme", "app", "new")
    assert bench.ready_after(0) == 1


async def test_a_run_that_was_taken_out_of_its_turn_goes_back_behind_its_key(bench):
    bench.put_aside(1, 9, key="k")
    bench.put_aside(2, 0, key="k")
    assert bench.ready_after(1) == 0
