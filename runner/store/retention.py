"""Removes finished history by age and size.

Only the worker that holds a partition knows which events its runs still need. Where no worker
answers, nothing is removed.
"""

from typing import NamedTuple

from runner.errors import Unavailable
from runner.model.names import is_tenant
from runner.model.times import stamp
from runner.settings import Settings
from runner.store import events
from runner.store.connection import Store
from runner.store.index.search import Search
from runner.store.nats import streams
from runner.store.trims import note_trim

# Trimming starts at the first share of a limit, and goes down to the second.
_HIGH = 0.8
_LOW = 0.6
_RESULTS_FULL = 0.95
_TENANTS_AT_A_TIME = 50
_STEPS_MARGIN = 3600  # a replay's steps are copied just before its event is stored


class _Needed(NamedTuple):
    """What the workers still need."""

    first_unread: list[int]
    """For each partition."""
    floors: dict[str, int]
    """For each tenant with unfinished runs, the first of their events."""


class Retention:
    """A cut is a place in the event stream, before which finished events should go."""

    def __init__(self, store: Store, search: Search, settings: Settings) -> None:
        self._store = store
        self._wire = store.wire
        self._search = search
        self._settings = settings
        self.fullness = 0.0
        """The share of its limit that the fullest stream of events took at the last sweep."""

    async def sweep(self, by_age: bool = True) -> None:
        excess = await self._excess()
        cut = await self._cut_by_age() if by_age else 0
        quota_cuts = await self._cuts_by_quota()
        if not (quota_cuts or excess or (cut and await self._search.has_events_before(cut))):
            return
        needed = await self._needed()
        for stream, size in excess.items():
            cut = max(cut, await self._search.seq_freeing(size, stream, floors=needed.floors))
        cut_for_all = min(cut, *needed.first_unread, *needed.floors.values())
        await self._trim(None, cut_for_all)
        first_events = await self._search.first_events_between(cut_for_all, cut)
        trims = 0
        for tenant in filter(is_tenant, quota_cuts | first_events):
            first_unread = needed.first_unread[self._store.layout.partition_of(tenant)]
            wanted = max(cut, quota_cuts.get(tenant, 0))
            before = min(wanted, first_unread, needed.floors.get(tenant, first_unread))
            if before > first_events.get(tenant, 0) and await self._trim(tenant, before):
                trims += 1
            if trims == _TENANTS_AT_A_TIME:
                break
        await self._search.index.catch_up()

    async def _excess(self) -> dict[str, float]:
        """The bytes that should go from each stream that is nearly full."""
        excess = {}
        shares = []
        for stream in (streams.EVENTS, streams.BODIES):
            used = (await self._wire.state(stream))["bytes"]
            limit = streams.share_of(self._settings, stream)
            shares.append(used / limit)
            if used > limit * _HIGH:
                excess[stream] = used - limit * _LOW
        self.fullness = max(shares)
        return excess

    async def _cut_by_age(self) -> int:
        since = self._store.clock.now() - self._settings.retention
        used = (await self._wire.state(streams.RESULTS))["bytes"]
        if used > streams.share_of(self._settings, streams.RESULTS) * _RESULTS_FULL:
            # JetStream is dropping the oldest results, and an event is no use without its results.
            oldest = await self._wire.first(streams.RESULTS, ">")
            since = max(since, oldest.time if oldest else 0)
        return await self._search.seq_at(since)

    async def _cuts_by_quota(self) -> dict[str, int]:
        quota = self._settings.tenant_quota
        return {
            tenant: await self._search.seq_freeing(used - quota * _LOW, "quota", tenant)
            for tenant, used in list(self._search.index.usage.items())
            if used > quota * _HIGH
        }

    async def _needed(self) -> _Needed:
        needed = _Needed([], {})
        end = self._search.index.last_event + 1
        for number in range(self._store.layout.partitions):
            try:
                cursor, floors = await self._store.partitions.floors(number)
            except Unavailable:
                needed.first_unread.append(0)
                continue
            needed.floors.update(floors)
            subject = events.partition_subject(number)
            first = await self._wire.first(streams.EVENTS, subject, cursor + 1)
            needed.first_unread.append(min(first.seq, end) if first else end)
        return needed

    async def _trim(self, tenant: str | None, before: int) -> bool:
        """Remove one tenant's events, or everyone's. Says whether there were any."""
        if not await self._search.has_events_before(before, tenant):
            return False
        for blob in await self._search.blobs_before(before, tenant):
            await self._store.events.bodies.remove(blob)
        subject = events.tenant_subject(tenant) if tenant else None
        await self._wire.purge(streams.EVENTS, subject, before)
        await note_trim(self._store, tenant, before)
        oldest = await self._wire.first(streams.EVENTS, subject or ">")
        oldest_time = oldest.time if oldest else self._store.clock.now()
        since = stamp(oldest_time - _STEPS_MARGIN)
        # The bodies that are left by now are those whose event a crash kept from being stored.
        for stream in (streams.STEPS, streams.BODIES):
            end = await self._wire.last_seq(stream) + 1
            pattern = f"{streams.subject_prefix(stream)}{tenant}.>" if tenant else None
            await self._wire.purge(stream, pattern, await self._wire.seq_at(stream, since) or end)
        return True
