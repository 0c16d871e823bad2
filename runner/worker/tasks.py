"""Ends tasks for certain."""

import asyncio
from collections.abc import Iterable

_CLEAN_UP_SECONDS = 2


async def cancel(tasks: Iterable["asyncio.Task[None]"]) -> None:
    """Again if need be: the NATS client, and `wait_for` in Python 3.11, can swallow one."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        done, pending = await asyncio.wait(pending, timeout=_CLEAN_UP_SECONDS)
        for task in done:
            if not task.cancelled():
                task.exception()  # it was being ended anyway
