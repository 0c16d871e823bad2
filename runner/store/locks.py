"""Locks that hold across processes. One lapses soon after its holder dies."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from runner.clock import Clock
from runner.errors import Conflict, HookrunnerError, Outdated, Unavailable
from runner.model.base import FORMAT
from runner.model.names import digest
from runner.store.collections import LockRecord
from runner.store.table import Table
from runner.tasks import cancel

LAPSE_SECONDS = 8
_RENEW_SECONDS = 2
_LOOK_SECONDS = 0.05
_KEPT_SECONDS = 60


class Lock:
    """One holder's claim."""

    def __init__(self, table: Table[LockRecord], clock: Clock, key: str) -> None:
        self._table = table
        self._clock = clock
        self._key = key
        self._holder = secrets.token_hex(8)

    def _claim(self, seconds: float = LAPSE_SECONDS) -> LockRecord:
        return LockRecord(format=FORMAT, holder=self._holder, until=self._clock.now() + seconds)

    async def take(self) -> None:
        while True:
            entry = await self._table.read(self._key)
            if entry.record is None or entry.record["until"] <= self._clock.now():
                with suppress(Outdated):
                    return await self._table.replace(entry, self._claim(), _KEPT_SECONDS)
            await asyncio.sleep(_LOOK_SECONDS)

    async def renew(self, seconds: float = LAPSE_SECONDS) -> None:
        """Raises Unavailable if another has taken it. Call it just before what must not overlap."""

        def extend(old: LockRecord | None) -> LockRecord:
            if old is None or old["holder"] != self._holder:
                raise Unavailable("This process was held up for too long. Try again.")
            return self._claim(seconds)

        await self._table.update(self._key, extend, _KEPT_SECONDS)

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(HookrunnerError):  # the holder learns of it from its own `renew`
                await self.renew()


class Locks:
    def __init__(self, table: Table[LockRecord], clock: Clock) -> None:
        self._table = table
        self._clock = clock

    @asynccontextmanager
    async def held(self, name: str, patience: float) -> AsyncIterator[Lock]:
        """`name` says what the lock guards. Raises Conflict if it is not free in time."""
        key = digest(name)
        lock = Lock(self._table, self._clock, key)
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(patience):
                    await stack.enter_async_context(self._table.lock(f"{key} in turn"))
                    await lock.take()
            except TimeoutError:
                raise Conflict(f"Another change of {name} is under way. Try again.") from None
            keeping = asyncio.create_task(lock.keep())
            try:
                yield lock
            finally:
                await cancel([keeping])
                with suppress(HookrunnerError):  # it lapses by itself
                    await lock.renew(-LAPSE_SECONDS)
