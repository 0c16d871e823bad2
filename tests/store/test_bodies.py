"""The large bodies that a process holds."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from runner.errors import Unavailable
from runner.model.events import Event
from runner.store.bodies import MAX_HELD, SharedBodies

pytestmark = pytest.mark.quick


class Blobs:
    def __init__(self):
        self.fetched = []
        self.fails = False

    async def get(self, name):
        self.fetched.append(name)
        await asyncio.sleep(0)
        if self.fails:
            raise Unavailable("Not now.")
        return name.encode()


def event(name, tenant="acme"):
    return Event(tenant, "t", "platform", name, name, size=MAX_HELD // 2, blob=name)


async def use(bodies, wanted):
    async with bodies.held(wanted) as whole:
        return whole.body


async def test_runs_of_one_event_share_a_fetch_unless_it_failed():
    blobs = Blobs()
    bodies = SharedBodies(blobs)
    blobs.fails = True
    with pytest.raises(Unavailable):
        await use(bodies, event("a"))
    blobs.fails = False
    for _ in range(2):
        assert set(await asyncio.gather(*(use(bodies, event("a")) for _ in range(20)))) == {b"a"}
    assert blobs.fetched == ["a", "a"]


async def test_a_tenant_waits_at_the_limit_and_another_does_not():
    blobs = Blobs()
    bodies = SharedBodies(blobs)
    async with AsyncExitStack() as holding:
        for name in "ab":
            await holding.enter_async_context(bodies.held(event(name)))
        waiting = asyncio.create_task(use(bodies, event("c")))
        assert await use(bodies, event("d", "other")) == b"d"
        assert blobs.fetched == ["a", "b", "d"]
    assert await waiting == b"c"
