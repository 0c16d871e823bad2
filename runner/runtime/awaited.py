"""Finds the events that waits ask for, among those that a tenant has stored."""

import asyncio
from bisect import bisect_right, insort
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Protocol

from runner.errors import NotFound
from runner.model.events import Event
from runner.model.places import Place
from runner.model.waits import Wait, fingerprint_at

_EVENTS_REMEMBERED = 100_000
_SEARCHES_REMEMBERED = 1000


class EventHistory(Protocol):
    """The store's events, or a test's."""

    @property
    def generation(self) -> int: ...

    async def newest_of(self, tenant: str) -> Place: ...

    def of_type(self, tenant: str, type: str, after: int, last: int) -> AsyncIterator[Event]: ...

    async def read(self, seq: int) -> Event | None: ...

    async def fetch_body(self, event: Event) -> Event: ...

    async def repeats_among(self, stored: Sequence[Event]) -> set[int]: ...


class _Search:
    """One tenant's events of one type between two places, by their values at one set of paths."""

    def __init__(self, after: int) -> None:
        self.after = after
        self.last = after
        self.seqs: dict[str, list[int]] = {}
        self.turn = asyncio.Lock()


class AwaitedEvents:
    """A backlog of runs would each read the same events, so what has been read is remembered."""

    def __init__(self, history: EventHistory) -> None:
        self._history = history
        self._searches: dict[tuple[object, ...], _Search] = {}
        self._remembered = 0

    async def newest_of(self, tenant: str) -> Place:
        return await self._history.newest_of(tenant)

    async def matching(self, tenant: str, wait: Wait, last: int) -> AsyncGenerator[Event, None]:
        """Those up to `last` that came in time for the wait, in order and with their bodies."""
        if last <= wait.after:
            return
        search = self._search_for(tenant, wait)
        async with search.turn:
            if wait.after < search.after:
                await self._read(search, tenant, wait, wait.after, search.after)
                search.after = wait.after
            if last > search.last:
                await self._read(search, tenant, wait, search.last, last)
                search.last = last
        seqs = search.seqs.get(wait.values, [])
        for seq in seqs[bisect_right(seqs, wait.after) : bisect_right(seqs, last)]:
            event = await self._history.read(seq)
            if event is None or await self._history.repeats_among([event]):
                continue
            if wait.until is not None and event.stored_at > wait.until:
                return
            if whole := await self._with_body(event):
                yield whole

    def _search_for(self, tenant: str, wait: Wait) -> _Search:
        if self._remembered > _EVENTS_REMEMBERED or len(self._searches) > _SEARCHES_REMEMBERED:
            self._searches = {}
            self._remembered = 0
        key = (self._history.generation, tenant, wait.subject, wait.paths)
        search = self._searches.get(key)
        if search is None or search.last < wait.after:  # the events between are of no use
            search = self._searches[key] = _Search(wait.after)
        return search

    async def _read(self, search: _Search, tenant: str, wait: Wait, after: int, last: int) -> None:
        async for event in self._history.of_type(tenant, wait.subject, after, last):
            whole = await self._with_body(event)
            values = fingerprint_at(whole, wait.paths) if whole else None
            if values is None:
                continue
            seqs = search.seqs.setdefault(values, [])
            # A read that was cut short may have noted it already.
            if not (at := bisect_right(seqs, event.seq)) or seqs[at - 1] != event.seq:
                insort(seqs, event.seq)
                self._remembered += 1

    async def _with_body(self, event: Event) -> Event | None:
        try:
            return await self._history.fetch_body(event)
        except NotFound:
            return None
