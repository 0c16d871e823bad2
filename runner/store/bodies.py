"""The large bodies that a process has in memory. Runs of one event share one copy."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from runner.model.events import Event
from runner.store.blobs import Blobs
from runner.tasks import ignore_failure

MAX_HELD = 128 << 20
"""Past this, only a tenant that holds no body gets one. The others wait."""
_LINGER_SECONDS = 3
"""How long an unused body stays, for the event's next runs."""


@dataclass(slots=True)
class _Body:
    event: Event
    fetching: "asyncio.Task[bytes]"
    users: int = 0
    lingering: asyncio.TimerHandle | None = None


class SharedBodies:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._bodies: dict[str, _Body] = {}
        self._bytes_by_tenant = Counter[str]()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def held(self, event: Event, in_turn: bool = True) -> AsyncIterator[Event]:
        """The event with its body. Raises NotFound if the store lacks that.

        A caller that needs it only for a moment need not wait `in_turn` for room.
        """
        while event.blob not in self._bodies and not self._make_room(event) and in_turn:
            self._released.clear()
            await self._released.wait()
        body = self._bodies.get(event.blob) or self._fetch(event)
        body.users += 1
        if body.lingering is not None:
            body.lingering.cancel()
        try:
            yield replace(event, body=await asyncio.shield(body.fetching))
        finally:
            body.users -= 1
            if not body.users:
                self._release(body)

    def _make_room(self, event: Event) -> bool:
        for body in list(self._bodies.values()):
            if not body.users and not self._fits(event):
                self._drop(body)
        return self._fits(event) or not self._bytes_by_tenant[event.tenant]

    def _fits(self, event: Event) -> bool:
        return self._bytes_by_tenant.total() + event.size <= MAX_HELD

    def _fetch(self, event: Event) -> _Body:
        fetching = asyncio.create_task(self._blobs.get(event.blob))
        fetching.add_done_callback(ignore_failure)
        body = self._bodies[event.blob] = _Body(event, fetching)
        self._bytes_by_tenant[event.tenant] += event.size
        return body

    def _release(self, body: _Body) -> None:
        fetching = body.fetching
        if fetching.done() and not fetching.cancelled() and fetching.exception() is None:
            loop = asyncio.get_running_loop()
            body.lingering = loop.call_later(_LINGER_SECONDS, self._drop, body)
        else:
            self._drop(body)
        self._released.set()

    def _drop(self, body: _Body) -> None:
        body.fetching.cancel()
        if body.lingering is not None:
            body.lingering.cancel()
        del self._bodies[body.event.blob]
        self._bytes_by_tenant -= Counter({body.event.tenant: body.event.size})
