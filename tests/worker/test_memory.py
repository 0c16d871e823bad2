"""Which runs `memory_budget` lets in."""

import asyncio

import pytest

from runner.model.runs import Lane
from runner.worker.memory import MemoryBudget
from tests.clocks import MovableClock, VirtualLoop

pytestmark = pytest.mark.quick

MIB = 1 << 20


class Run:
    has_sandbox = True

    def __init__(self, size, began):
        self.began = began
        self.memory = lambda: size
        self.wants_cpu = lambda: False


class Machine:
    """A budget of 400 MiB, and apps whose limit is 256 MiB."""

    def __init__(self):
        self.loop = VirtualLoop()
        self.clock = MovableClock(self.loop)
        self.budget = MemoryBudget(400 * MIB, self.clock, lambda _: 256 * MIB)
        self.running = []

    def offer(self, tenant, size, count=100, seconds=2):
        """How many of a tenant's runs are let in, if none of them ends."""
        lane = Lane(tenant, f"{tenant}-app", "i")

        async def keep_offering():
            own = 0
            for _ in range(int(seconds * 20)):
                while own < count and self.budget.has_room(lane, is_first=not own):
                    self.running.append(Run(size, self.clock.monotonic()))
                    self.budget.admit(self.running[-1], lane, is_first=not own)
                    own += 1
                await asyncio.sleep(0.05)
            return own

        return self.loop.run_until_complete(keep_offering())

    def end_all(self):
        while self.running:
            self.budget.release(self.running.pop())


@pytest.fixture
def machine():
    made = Machine()
    yield made
    made.loop.close()


def test_a_small_machine_runs_many_small_handlers(machine):
    assert machine.offer("small", 1 * MIB) == 100


def test_large_handlers_stay_within_the_budget_and_leave_room_for_another_tenant(machine):
    assert machine.offer("large", 95 * MIB) == 3
    assert machine.offer("quiet", 1 * MIB, count=1, seconds=0.05) == 1
    assert machine.offer("busy", 1 * MIB) == 18
    machine.end_all()
    assert machine.budget.used == 0


def test_a_run_that_is_larger_than_the_budget_runs_alone(machine):
    machine.offer("huge", 500 * MIB, count=1)
    machine.end_all()
    assert machine.offer("huge", 500 * MIB) == 1


def test_room_that_comes_free_is_kept_for_a_tenant_that_has_no_run(machine):
    machine.offer("large", 130 * MIB, count=1)
    machine.end_all()
    machine.offer("busy", 8 * MIB)
    large = Lane("large", "large-app", "i")
    for _ in range(4):
        assert not machine.budget.has_room(large, is_first=True)
        machine.budget.release(machine.running.pop())
        assert not machine.budget.has_room(Lane("busy", "busy-app", "i"), is_first=False)
    assert machine.budget.has_room(large, is_first=True)


def test_an_estimate_comes_down_again(machine):
    machine.offer("acme", 200 * MIB, count=1)
    for _ in range(50):
        machine.end_all()
        machine.offer("acme", 1 * MIB, count=1, seconds=0.2)
    assert machine.offer("acme", 1 * MIB, count=90) == 90
