"""Chooses the finished events that should go, by age and by size. `removal.py` removes them.

Only the worker that holds a partition knows which events its runs still need. Where no worker
answers, nothing is removed.
"""

import asyncio
import logging
import math
from typing import NamedTuple

from runner.errors import HookrunnerError, Unavailable
from runner.model.names import is_tenant
from runner.settings import Settings
from runner.store import events
from runner.store.connection import Store
from runner.store.index.search import Search
from runner.store.nats import streams
from runner.store.removal import Removal
from runner.store.room import HIGH, LOW
from runner.tasks import cancel

log = logging.getLogger(__name__)

_TENANTS_AT_A_TIME = 50
_PATIENCE_SECONDS = 2
REST_FACTOR = 5
"""After a look that freed nothing, rest this many times as long as it took."""


class _Needed(NamedTuple):
    """What the worker of one partition still needs."""

    first_unread: int
    floors: dict[str, int]
    """For each tenant with unfinished runs, the first of their events."""


def level_down(held: dict[str, int], excess: float) -> dict[str, float]:
    """What to take from those who hold most, so that they are left with the same."""
    largest_first = sorted(held, key=held.__getitem__, reverse=True)
    total = 0
    level = 0.0
    for count, tenant in enumerate(largest_first):
        if count and held[tenant] <= level:
            break
        total += held[tenant]
        level = max(0, (total - excess) / (count + 1))
    return {tenant: size - level for tenant, size in held.items() if size > level}


class Retention:
    """A cut is a place in the event stream, before which finished events should go."""

    def __init__(self, store: Store, search: Search, settings: Settings) -> None:
        self._store = store
        self._wire = store.wire
        self._search = search
        self._settings = settings
        self._removal = Removal(store, search, settings)
        self._trimming: dict[str, asyncio.Task[None]] = {}
        """For each tenant that is being brought under its quota."""
        self._resting_until: dict[str, float] = {}
        self.is_behind = False
        """Whether the last sweep left some tenants for the next."""
        self.fullness = 0.0
        """The share of its limit that the fullest stream of events took at the last sweep."""

    async def sweep(self, by_age: bool = True) -> bool:
        """Says whether it removed any events for the whole store's sake."""
        for tenant, used in list(self._search.index.usage.items()):
            if used > self._settings.tenant_quota * HIGH:
                self._trim_to_quota_soon(tenant)
        self.is_behind = False
        cut = 0
        # A run that has waited is kept for `retention` from its end, unless room is short.
        waited_since = self._store.clock.now() - self._settings.retention
        if by_age:
            cut = await self._search.seq_at(waited_since)
        removed = False
        excess = await self._excess()
        if excess:
            # Who holds the bytes is read from the index. If that lacks a flood that the stream
            # has, other tenants would pay for it.
            await self._search.index.catch_up()
            if self._search.index.rebuilding:
                excess = {}
        for stream, size in excess.items():
            losses = level_down(await self._search.finished_bytes(stream), size)
            if len(losses) > _TENANTS_AT_A_TIME:  # one purge for all is far quicker
                cut = max(cut, await self._search.seq_freeing(size, stream))
                waited_since = math.inf
                continue
            for tenant, loss in losses.items():
                own_cut = await self._search.seq_freeing(loss, stream, tenant)
                removed |= await self.trim_tenant(tenant, own_cut)
        if cut and await self._search.has_events_before(cut):
            removed |= await self._trim(cut, waited_since)
        if removed:
            await self._search.index.catch_up()
        if by_age:
            await self._removal.of_what_no_event_needs()
        return removed

    async def _excess(self) -> dict[str, float]:
        """The bytes that should go from each stream that is nearly full."""
        excess = {}
        shares = []
        for stream in (streams.EVENTS, streams.BODIES):
            used = (await self._wire.state(stream))["bytes"]
            limit = streams.share_of(self._settings, stream)
            shares.append(used / limit)
            if used > limit * HIGH:
                excess[stream] = used - limit * LOW
        self.fullness = max(shares)
        return excess

    async def _trim(self, cut: int, waited_since: float) -> bool:
        """Everyone's at once as far as that goes, and from there each tenant's."""
        needed = [await self._needed(number) for number in range(self._store.layout.partitions)]
        for tenant, seq in (await self._search.first_events_that_waited(waited_since)).items():
            floors = needed[self._store.layout.partition_of(tenant)].floors
            floors[tenant] = min(seq, floors.get(tenant, seq))
        firsts = (min([each.first_unread, *each.floors.values()]) for each in needed)
        cut_for_all = min(cut, *firsts)
        trims = int(await self._removal.all_before(None, cut_for_all))
        tenants = await self._search.tenants_to_trim(cut_for_all, cut, waited_since)
        for tenant in filter(is_tenant, tenants):
            partition = self._store.layout.partition_of(tenant)
            trims += await self._trim_tenant(tenant, cut, needed[partition], waited_since)
            if trims >= _TENANTS_AT_A_TIME:
                self.is_behind = True
                break
        return trims > 0

    async def _needed(self, partition: int) -> _Needed:
        end = self._search.index.last_event + 1
        try:
            cursor, floors = await self._store.partitions.floors(partition)
        except Unavailable:
            return _Needed(0, {})
        subject = events.partition_subject(partition)
        first = await self._wire.first(streams.EVENTS, subject, cursor + 1)
        if first is not None:
            return _Needed(min(first.seq, end), floors)
        # The index is a second witness that nothing is unread.
        first_indexed = await self._search.first_event_after(partition, cursor)
        return _Needed(min(first_indexed or end, end), floors)

    async def trim_tenant(self, tenant: str, cut: int) -> bool:
        """Remove a tenant's finished events before the cut. Says whether there were any."""
        if not is_tenant(tenant):  # it has no runs, and its name could be a wildcard in a purge
            return await self._removal.finished_between(tenant, 0, cut)
        needed = await self._needed(self._store.layout.partition_of(tenant))
        return await self._trim_tenant(tenant, cut, needed)

    async def _trim_tenant(
        self, tenant: str, cut: int, needed: _Needed, waited_since: float = math.inf
    ) -> bool:
        cut = min(cut, needed.first_unread)
        floor = min(cut, needed.floors.get(tenant, cut))
        removed = await self._removal.all_before(tenant, floor)
        if floor < cut:
            try:
                removed |= await self._removal.finished_between(tenant, floor, cut, waited_since)
            except Unavailable as error:  # an older release's worker, say, which holds up no other
                log.debug("Finished events stay behind a waiting one: %s", error)
        return removed

    # Quotas.

    async def make_room(self, tenant: str, size: int) -> int:
        """Remove finished events if this many more bytes call for it. Gives the tenant's usage."""
        await self._search.index.catch_up()
        is_high = self._search.index.usage[tenant] + size > self._settings.tenant_quota * HIGH
        if is_high and (trimming := self._trim_to_quota_soon(tenant, size)):
            await asyncio.wait([trimming], timeout=_PATIENCE_SECONDS)
        return self._search.index.usage[tenant]

    def _trim_to_quota_soon(self, tenant: str, size: int = 0) -> "asyncio.Task[None] | None":
        is_rested = self._store.clock.monotonic() > self._resting_until.get(tenant, 0)
        if tenant not in self._trimming and is_rested:
            self._trimming[tenant] = asyncio.create_task(self._trim_to_quota(tenant, size))
        return self._trimming.get(tenant)

    async def _trim_to_quota(self, tenant: str, size: int) -> None:
        clock = self._store.clock
        began = clock.monotonic()
        self._resting_until.pop(tenant, None)
        try:
            excess = self._search.index.usage[tenant] + size - self._settings.tenant_quota * LOW
            cut = await self._search.seq_freeing(excess, "quota", tenant)
            if await self.trim_tenant(tenant, cut):
                await self._search.index.catch_up()
            else:
                took = clock.monotonic() - began
                self._resting_until[tenant] = clock.monotonic() + took * REST_FACTOR
        except HookrunnerError as error:
            log.debug("A tenant's finished events stay for now: %s", error)
        finally:
            del self._trimming[tenant]

    async def close(self) -> None:
        await cancel(self._trimming.values())
