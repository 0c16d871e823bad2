"""Lets runs whose handlers have ended wait, so that they store their results together."""

import asyncio
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

T = TypeVar("T")


class ResultBatch(Generic[T]):
    """No member waits over `seconds`. `on_release` is given the members before they go on."""

    def __init__(self, seconds: float, on_release: Callable[[list[T]], None]) -> None:
        self._seconds = seconds
        self._on_release = on_release
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[T, asyncio.Future[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    @property
    def members(self) -> Collection[T]:
        return self._waiters.keys()

    def join(self, member: T) -> "asyncio.Future[None]":
        if self._timer is None:
            self._timer = self._loop.call_later(self._seconds, self.release)
        waiter = self._waiters[member] = self._loop.create_future()
        return waiter

    def release(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        waiters = {each: waiter for each, waiter in self._waiters.items() if not waiter.cancelled()}
        self._waiters = {}
        self._timer = None
        self._on_release(list(waiters))
        for waiter in waiters.values():
            waiter.set_result(None)
