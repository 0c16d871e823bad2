"""Keeps background tasks, and ends them for certain."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

_CLEAN_UP_SECONDS = 2


def ignore_failure(task: "asyncio.Task[Any]") -> None:
    """Keep asyncio from logging the error of a finished task that nobody awaits."""
    if not task.cancelled():
        task.exception()


async def cancel(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    """Cancel tasks, and wait until they have ended.

    The NATS client, and `wait_for` in Python 3.11, can swallow a cancellation, so it is repeated.
    """
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        done, pending = await asyncio.wait(pending, timeout=_CLEAN_UP_SECONDS)
        for task in done:
            ignore_failure(task)


async def first_failure(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    """Raise the first error that any of the tasks ends with. A cancellation is none."""
    pending = set(tasks)
    while pending:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            if not task.cancelled():
                task.result()


class Tasks(set["asyncio.Task[None]"]):
    """Running background tasks. The event loop alone would not keep them from being collected."""

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task


def give_up(waiter: "asyncio.Future[Any]") -> None:
    """End a wait with None, unless it has ended. As a timer's callback, it is a cheap timeout."""
    if not waiter.done():
        waiter.set_result(None)
