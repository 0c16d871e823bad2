"""Lets a quiet tenant's new events pass another tenant's burst in the same partition.

While the consumer is far behind, this watches how many events each tenant has, and reads ahead for
a tenant whose count has grown by only a few. That tenant's own order is kept.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from runner.errors import HookrunnerError
from runner.model.events import Event
from runner.model.names import is_tenant
from runner.store.events import Events

_FAR_BEHIND = 500
_LOOK_SECONDS = 0.02
_FEW = 16
"""The most new events of a quiet tenant, and the most such tenants, in one look."""


class _Read(NamedTuple):
    event: int
    newest_result: int


class ReadAhead:
    """`dispatch` is given the events that it finds past the `cursor`."""

    def __init__(
        self,
        events: Events,
        partition: int,
        cursor: Callable[[], int],
        dispatch: Callable[[list[Event]], Awaitable[None]],
    ) -> None:
        self._events = events
        self._partition = partition
        self._cursor = cursor
        self._dispatch = dispatch
        self._last_read: dict[str, int] = {}
        self._past_cursor: list[_Read] = []
        self._watching: asyncio.Task[None] | None = None

    def set_behind(self, count: int) -> None:
        """Starts to watch when the consumer is far behind, and stops once it has caught up."""
        if self._watching is None and count > _FAR_BEHIND:
            self._watching = asyncio.create_task(self._watch())
        elif self._watching is not None and not count:
            self._watching.cancel()
            self._watching = None

    def last_read(self, tenant: str) -> int:
        return self._last_read.get(tenant, 0)

    def note_read(self, event: Event, newest_result: int) -> None:
        self._last_read[event.tenant] = event.seq
        self.note_past_cursor(event, newest_result)

    def note_past_cursor(self, event: Event, newest_result: int) -> None:
        self._past_cursor.append(_Read(event.seq, newest_result))

    def hold_back(self, results_mark: int) -> int:
        """A takeover reads the events past the cursor again, so it must see their results too."""
        cursor = self._cursor()
        self._past_cursor = [read for read in self._past_cursor if read.event > cursor]
        if not self._past_cursor:
            self._last_read.clear()
        return min([results_mark, *(read.newest_result for read in self._past_cursor)])

    async def _watch(self) -> None:
        before: Counter[str] | None = None
        busy: set[str] = set()
        subjects = 0
        while True:
            try:
                counts, subjects = await self._events.count_by_tenant(self._partition)
                # At the first look, any tenant may have a few events behind the burst.
                grown = Counter(counts.keys()) if before is None else counts - before
                busy |= {tenant for tenant, count in grown.items() if count > _FEW}
                quiet = [tenant for tenant in grown if tenant not in busy and is_tenant(tenant)]
                if len(quiet) <= _FEW:
                    for tenant in quiet:
                        if not await self._read(tenant):
                            busy.add(tenant)
                before = counts
            except HookrunnerError:
                pass  # the consumer reads these events in any case
            await asyncio.sleep(_LOOK_SECONDS * (1 + subjects / 50))  # more take longer to count

    async def _read(self, tenant: str) -> bool:
        """False if the tenant turns out to have a backlog of its own."""
        after = max(self._cursor(), self._last_read.get(tenant, 0))
        page = await self._events.page_of_tenant(self._partition, tenant, after, 2 * _FEW)
        if page:
            await self._dispatch(page)
        return len(page) < 2 * _FEW
