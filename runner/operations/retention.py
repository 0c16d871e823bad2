"""Removes finished history by age and size.

Only the worker that holds a partition knows which events its runs still need. Where no worker
answers, nothing is removed.
"""

import asyncio
import logging
import time

from runner.errors import HookrunnerError, Unavailable
from runner.model.base import FORMAT
from runner.model.names import digest, is_tenant
from runner.model.text import loads
from runner.model.times import stamp
from runner.operations.parts import Operation, Parts
from runner.pulse import until_pulse
from runner.store import events
from runner.store.connection import Store
from runner.store.nats import streams
from runner.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_HIGH, _LOW = 0.8, 0.6  # trimming starts at the first share of a limit, and goes down to the second
_LOOK_SECONDS = 2
_TENANTS_AT_A_TIME = 50
_STEPS_MARGIN = 3600  # a replay's steps are copied just before its event is stored


async def note_trim(store: Store, tenant: str | None, before: int, erased: bool = False) -> None:
    """Tell every API process's index."""
    key = digest(tenant)
    old = loads((await store.trims.get(key))[0] or "{}")
    note = {
        "format": FORMAT,
        "tenant": tenant,
        "before": max(before, old.get("before", 0)),
        "erased": erased,
    }
    await store.trims.put(key, note, ttl=90 * 86400)


class Retention(Operation):
    def __init__(self, parts: Parts, metrics: Metrics) -> None:
        super().__init__(parts)
        self._metrics = metrics

    async def run(self) -> None:
        aged = 0.0
        while True:
            await asyncio.sleep(until_pulse(min(_LOOK_SECONDS, self._settings.retention / 2)))
            try:
                by_age = time.monotonic() - aged > min(60, self._settings.retention / 4)
                await self.sweep(by_age)
                aged = time.monotonic() if by_age else aged
            except HookrunnerError as error:
                log.debug("Retention waits: %s", error)

    async def _excess(self) -> dict[str, float]:
        """The bytes that should go from each stream that is nearly full."""
        wire, excess, fullest = self._store.wire, {}, 0.0
        for stream in (streams.EVENTS, streams.BODIES):
            used = (await wire.state(stream))["bytes"]
            limit = streams.share_of(self._settings, stream)
            fullest = max(fullest, used / limit)
            if used > limit * _HIGH:
                excess[stream] = used - limit * _LOW
        self._metrics.record("store_used_ratio", fullest)
        return excess

    async def _cut_by_age(self) -> int:
        """The place before which every tenant's finished events are too old."""
        wire, since = self._store.wire, time.time() - self._settings.retention
        used = (await wire.state(streams.RESULTS))["bytes"]
        if used > streams.share_of(self._settings, streams.RESULTS) * 0.95:
            oldest = await wire.first(streams.RESULTS, ">")  # an event is no use without results
            since = max(since, oldest.time if oldest else 0)
        return await self._search.seq_at(since)

    async def sweep(self, by_age: bool = True) -> None:
        quota, index = self._settings.tenant_quota, self._search.index
        excess, cut = await self._excess(), await self._cut_by_age() if by_age else 0
        cuts = {
            tenant: await self._search.seq_freeing(used - quota * _LOW, "quota", tenant)
            for tenant, used in list(index.tables.usage.items())
            if used > quota * _HIGH
        }
        aged = "SELECT 1 FROM events WHERE seq < ? LIMIT 1"
        if not (cuts or excess or (cut and await self._search.rows(aged, [cut]))):
            return
        unread, floors = await self._needed()
        for stream, size in excess.items():
            cut = max(cut, await self._search.seq_freeing(size, stream, floors=floors))
        everyone = min(cut, *unread, *floors.values())
        await self._trim(None, everyone)
        sql = "SELECT tenant, min(seq) FROM events WHERE seq >= ? AND seq < ? GROUP BY +tenant"
        behind = {row[0]: row[1] for row in await self._search.rows(sql, [everyone, cut])}
        trims = 0
        for tenant in filter(is_tenant, cuts | behind):
            first_unread = unread[self._store.layout.partition_of(tenant)]
            before = min(
                max(cut, cuts.get(tenant, 0)), first_unread, floors.get(tenant, first_unread)
            )
            if before > behind.get(tenant, 0) and trims < _TENANTS_AT_A_TIME:
                trims += await self._trim(tenant, before)
        await index.catch_up()

    async def _needed(self) -> tuple[list[int], dict[str, int]]:
        """Each partition's first unread event, and each tenant's first that a run still needs."""
        wire, unread, floors = self._store.wire, [], dict[str, int]()
        end = self._search.index.tables.marks.get(streams.EVENTS, 0) + 1
        for number in range(self._store.layout.partitions):
            try:
                answer = await self._store.calls.call(f"partition.{number}", {"do": "floors"})
            except Unavailable:
                unread.append(0)
                continue
            floors |= answer["floors"]
            first = await wire.first(
                streams.EVENTS, events.partition_subject(number), answer["cursor"] + 1
            )
            unread.append(min(first.seq, end) if first else end)
        return unread, floors

    async def _trim(self, tenant: str | None, before: int) -> bool:
        store, subject = self._store, events.tenant_subject(tenant) if tenant else ">"
        whose, values = ("AND tenant = ?", [before, tenant]) if tenant else ("", [before])
        if not await self._search.rows(
            f"SELECT 1 FROM events WHERE seq < ? {whose} LIMIT 1", values
        ):
            return False
        sql = (
            "SELECT blob FROM events INDEXED BY events_blob WHERE blob IS NOT NULL AND seq < ? "
            f"{whose}"
        )
        for (blob,) in await self._search.rows(sql, values):
            await store.events.bodies.remove(blob)
        await store.wire.purge(streams.EVENTS, subject if tenant else None, before)
        await note_trim(store, tenant, before)
        oldest = await store.wire.first(streams.EVENTS, subject)
        since = stamp((oldest.time if oldest else time.time()) - _STEPS_MARGIN)
        for stream in (streams.STEPS, streams.BODIES):  # in the second, what a crash left behind
            end = (await store.wire.state(stream))["last_seq"] + 1
            pattern = f"{streams.prefix(stream)}.{tenant}.>" if tenant else None
            await store.wire.purge(stream, pattern, await store.wire.seq_at(stream, since) or end)
        return True
