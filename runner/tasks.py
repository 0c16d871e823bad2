"""Keeps background tasks, and ends them for certain."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

_CLEAN_UP_SECONDS = 2


async def cancel(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    """Again if need be: the NATS client, and `wait_for` in Python 3.11, can swallow one."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        done, pending = await asyncio.wait(pending, timeout=_CLEAN_UP_SECONDS)
        for task in done:
            if not task.cancelled():
                task.exception()  # it was being ended anyway


class Tasks(set["asyncio.Task[None]"]):
    """Those that have not ended. The loop alone would not keep them from being collected."""

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
