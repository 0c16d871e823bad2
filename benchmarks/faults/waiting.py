"""Waits, and work that goes on meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from runner.errors import HookrunnerError

HEAL_SECONDS = 30
"""Work must resume within this long of a fault's end."""
PATIENCE = 180
"""After this many seconds with no progress, a case gives up."""


async def until(look: Callable[[], Awaitable[Any]], done: Callable[[Any], Any] = bool) -> Any:
    """Look until it satisfies `done`, through elections and reconnections."""
    async with asyncio.timeout(PATIENCE):
        while True:
            with suppress(HookrunnerError):
                if done(value := await look()):
                    return value
            await asyncio.sleep(0.2)


async def answer_of(ask: Callable[[], Awaitable[Any]]) -> Any:
    return await until(ask, lambda _: True)


async def within(seconds: float, holds: Callable[[], Any]) -> bool:
    """Whether it comes to hold in time."""
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True


async def changes(look: Callable[[], Any], seconds: float) -> bool:
    """Whether what it gives is another thing within this time."""
    before = look()
    return await within(seconds, lambda: look() != before)


@asynccontextmanager
async def meanwhile(*works: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run these for the length of the block. An error in one is raised at its end."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        yield
    finally:
        unfinished = set(tasks)
        while unfinished:  # nats-py swallows a cancellation that comes while it flushes
            for task in unfinished:
                task.cancel()
            _, unfinished = await asyncio.wait(unfinished, timeout=1)
        for task in tasks:
            if not task.cancelled():
                task.result()
