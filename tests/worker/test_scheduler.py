"""Whose turn it is, with runs that end only when a test says so."""

import asyncio
from types import SimpleNamespace

import pytest

from runner.clock import SYSTEM_CLOCK
from runner.model.events import run_id_prefix
from runner.model.runs import PendingRun
from runner.store.backlog import Backlog
from runner.worker import admission
from runner.worker.memory import MemoryBudget
from runner.worker.scheduler import Scheduler
from runner.worker.slot import Slot

pytestmark = pytest.mark.quick


class Bench:
    def __init__(self, slots, cores=100, clock=SYSTEM_CLOCK):
        self.started = []
        self.paused = set()
        self._count = 0
        self._ends = asyncio.Semaphore(0)
        self.backlog = Backlog()
        room = admission.Admission(slots, cores, clock)
        memory = MemoryBudget(1 << 40, clock, lambda _: 1)
        self.scheduler = Scheduler(
            self.backlog, room, memory, clock, self._concurrency_of, self._work
        )

    def close(self):
        self.scheduler.close()
        self.backlog.close()

    def _concurrency_of(self, lane):
        return 0 if lane.app in self.paused else 1000

    async def _work(self, slot):
        self.started.append(f"{slot.run.tenant}/{slot.run.app}")
        await self._ends.acquire()
        self.backlog.remove(slot.run)

    async def add(self, tenant, app, count=1):
        for _ in range(count):
            self._count += 1
            self.backlog.add(0, PendingRun(run_id_prefix(self._count), tenant, app, "i"))
        await self.end(0)

    async def end(self, count):
        for _ in range(count):
            self._ends.release()
        for _ in range(10 * (count + 1)):
            await asyncio.sleep(0)


@pytest.fixture
async def bench():
    made = Bench(slots=16)
    yield made
    await made.end(2000)
    made.close()


async def test_a_quiet_tenant_starts_at_once_behind_more_busy_tenants_than_slots(bench):
    for number in range(30):
        await bench.add(f"busy{number}", "app", 20)
    await bench.add("quiet", "app")
    assert bench.started[-1] == "quiet/app"
    assert len(bench.scheduler.slots) <= 16


async def test_a_tenant_that_comes_late_gets_its_share_of_the_idle_slots():
    bench = Bench(slots=256)
    for number in range(5):
        await bench.add(f"slow{number}", "app", 32)
    await bench.add("slow0", "app", 100)
    assert len(bench.started) == 160
    await bench.add("sixth", "app", 40)
    assert bench.started.count("sixth/app") == 27
    await bench.end(400)
    bench.close()


@pytest.mark.parametrize(("tenants", "each"), [(64, 4), (85, 3), (128, 2), (30, 50)])
async def test_tenants_whose_runs_hang_leave_a_slot_for_a_quiet_one(tenants, each):
    bench = Bench(slots=256)
    for number in range(tenants):
        await bench.add(f"hung{number}", "app", each)
    await bench.add("quiet", "app")
    assert bench.started[-1] == "quiet/app"
    await bench.end(2000)
    bench.close()


async def test_tenants_take_turns_however_many_installations_they_have(bench):
    for app in "abcd":
        await bench.add("many", app, 100)
    await bench.add("one", "a", 400)
    bench.started.clear()
    await bench.end(200)
    assert 90 <= bench.started.count("one/a") <= 110
    assert all(20 <= bench.started.count(f"many/{app}") <= 30 for app in "abcd")


async def test_a_tenant_that_left_with_a_paused_backlog_is_served_when_it_comes_back(bench):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    bench.paused.add("held")
    await bench.add("acme", "held")
    bench.backlog.drop(0)
    await bench.add("acme", "other")
    await bench.end(1)
    bench.paused.clear()
    await bench.add("acme", "held")
    await bench.end(1)
    assert (bench.started, errors) == (["acme/other", "acme/held"], [])


@pytest.mark.parametrize(("tenants", "waits"), [(8, False), (100, True)])
async def test_a_quiet_tenants_result_waits_for_others_only_in_a_crowd(tenants, waits):
    bench = Bench(slots=256, cores=1)
    for number in range(tenants):
        await bench.add(f"tenant{number}", "app")
    finishing = bench.scheduler.finish_together(bench.scheduler.slots[0])
    assert (next(finishing.__await__(), None) is not None) == waits
    finishing.close()
    await bench.end(200)
    bench.close()


async def test_a_busy_tenants_brisk_runs_do_not_keep_waiting_quiet_ones_in_the_gate(monkeypatch):
    monkeypatch.setattr(admission, "LOOK_SECONDS", 100)  # the test takes each look itself
    monkeypatch.setattr(admission, "_STARTING_SECONDS", 2500)
    monkeypatch.setattr(Slot, "wants_cpu", lambda _: False)
    clock = 0
    bench = Bench(slots=256, cores=1, clock=SimpleNamespace(monotonic=lambda: clock))
    await bench.add("busy", "app", 100)
    for number in range(12):
        await bench.add(f"quiet{number}", "app")
    await bench.end(4)  # the oldest, which are the busy tenant's
    assert "quiet11/app" not in bench.started
    clock = 300
    bench.scheduler._look_for_room()
    await bench.end(0)
    assert "quiet11/app" in bench.started
    await bench.end(200)
    bench.close()


class SlowStore(Bench):
    """Handlers end when a test says so, and their results are stored once `stored` is set."""

    def __init__(self, concurrency):
        self.concurrency, self.stored = concurrency, asyncio.Event()
        self.executing = self.most_executing = 0
        super().__init__(slots=256, cores=2)

    def _concurrency_of(self, lane):
        return self.concurrency

    async def _work(self, slot):
        self.started.append(slot.run.id)
        self.executing += 1
        self.most_executing = max(self.most_executing, self.executing)
        await self._ends.acquire()
        self.executing -= 1
        await self.scheduler.finish_together(slot)
        await self.stored.wait()
        self.backlog.remove(slot.run)


@pytest.mark.parametrize(("concurrency", "ahead"), [(1, 1), (4, 4), (5, 10), (16, 32)])
async def test_handlers_run_ahead_of_their_results_by_one_round_at_most(concurrency, ahead):
    bench = SlowStore(concurrency)
    await bench.add("acme", "app", 100)
    await bench.end(100)
    assert len(bench.started) == ahead

    bench.stored.set()
    await bench.end(200)
    assert (len(set(bench.started)), bench.most_executing) == (100, concurrency)
    assert bench.scheduler.slots == []
    bench.close()


async def test_an_error_in_the_backlog_does_not_cost_a_tenant_its_turn(bench, monkeypatch):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    with monkeypatch.context() as patch:
        patch.setattr(bench.backlog, "take_next", lambda _: 1 / 0)
        await bench.add("acme", "app")
    await bench.add("other", "app")
    assert (sorted(bench.started), len(errors)) == (["acme/app", "other/app"], 1)
