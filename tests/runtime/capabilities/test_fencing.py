"""A worker that froze in the middle of a write cannot undo what its successor wrote."""

import asyncio
from dataclasses import replace

import pytest

from runner.model.events import Event
from runner.model.masking import Masker
from runner.runtime.capabilities import state, steps
from runner.runtime.context import Context, Guard
from runner.runtime.memory import in_memory
from runner.sandbox.transcript import Transcript
from runner.store.collections import STATE
from runner.store.table import MemoryTable

pytestmark = pytest.mark.quick


class LeaseLost(Exception):
    pass


class Freezing(MemoryTable):
    """Holds the next write on its way to the store, once told to."""

    armed = False

    def __init__(self):
        super().__init__(STATE)
        self.frozen, self.thawed = asyncio.Event(), asyncio.Event()

    async def _write(self, *arguments):
        if self.armed:
            self.armed = False
            self.frozen.set()
            await self.thawed.wait()
        return await super()._write(*arguments)

    def lock(self, key):
        return asyncio.Lock()  # the two workers are in different processes


def context_on(table, hold=None):
    services = replace(in_memory(None, {}), state=table, steps=table)
    event = Event("acme", "paid", "platform", "evt", "correlation")
    guard = Guard()
    guard.before_write = hold or guard.before_write
    transcript = Transcript(Masker())
    return Context(services, event, "app", "i", "run", {}, [], [], [], transcript, guard, None)


def set_to(context, value):
    setting = state.Setting(key="k", value=value, ttl=None, if_absent=False, secret=False)
    return state.Set().perform(context, setting, b"")


WRITES = {
    "set": lambda context: set_to(context, 29),
    "increment": lambda x: state.Increment().perform(
        x, state.Addition(key="k", by=1, ttl=None), b""
    ),
    "delete": lambda context: state.Delete().perform(context, state.Key(key="k"), b""),
    "step": lambda context: steps.remember(context, "step", "name", 29),
}


@pytest.mark.parametrize("write", WRITES)
async def test_a_write_that_was_frozen_past_its_lease_does_not_land(write):
    table = Freezing()

    async def hold():
        if table.thawed.is_set():
            raise LeaseLost

    successor = context_on(table)
    await set_to(successor, 28)
    table.armed = True
    late = asyncio.create_task(WRITES[write](context_on(table, hold)))
    await table.frozen.wait()
    await set_to(successor, 31)
    await steps.remember(successor, "step", "name", 31)
    table.thawed.set()

    with pytest.raises(LeaseLost):
        await late
    assert await state.Get().perform(successor, state.Key(key="k"), b"") == {"value": 31}
    assert await steps.recall(successor, "step", "name") == 31


async def test_a_successors_step_replaces_one_that_landed_late():
    context = context_on(MemoryTable(STATE))
    await steps.remember(context, "step", "name", 29)
    await steps.remember(context, "step", "name", 31)
    assert await steps.recall(context, "step", "name") == 31
