"""Sends the numbered events a little ahead of the workers, and follows their records."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from benchmarks.faults import guarantees, history
from benchmarks.faults.guarantees import Cut
from benchmarks.faults.history import EVERY_RECORD, Record
from benchmarks.faults.report import Report
from benchmarks.faults.senders import Sender
from benchmarks.faults.waiting import HEAL_SECONDS, PATIENCE, answer_of, changes, meanwhile, within
from benchmarks.faults.workload import PROBE, STEP, TENANTS, Sent, step
from runner.errors import HookrunnerError, Unavailable
from runner.store.nats.streams import RESULTS
from runner.store.nats.wire import Wire

Run = tuple[Sent, str]
"""An event, and an app that subscribes to it."""
_TICK = 0.1


class Load:
    """Sends the events that are numbered from `first` to below `limit`."""

    def __init__(self, wire: Wire, send: Sender, limit: int, lead: int, first: int = 0) -> None:
        self.wire = wire
        self.limit = limit
        self.lead = lead
        """How many events are kept waiting for the workers."""
        self.trickle = 0.0
        """Events a second that are sent even while none finishes."""
        self.acknowledged: set[Sent] = set()
        self.records: list[Record] = []
        self.cuts: list[Cut] = []
        self._send = send
        self._allowed = float(first)
        self._first = first
        self._next = {step(number).tenant: number for number in range(first, first + len(TENANTS))}
        self._to_send_again: dict[str, list[Sent]] = {tenant: [] for tenant in TENANTS}
        self._finals: Counter[Run] = Counter()
        self._awaited: set[Sent] = set()
        self._paused_tenant: str | None = None
        self._cut_runs: set[str] = set()
        self._reading = asyncio.Lock()
        self._read_on_connection = wire.reconnects
        self._probes = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Load"]:
        async with meanwhile(self._pace(), self._follow(), *map(self._send_for, TENANTS)):
            yield self

    # Sending.

    @property
    def sent(self) -> int:
        """How many numbers the senders have passed, counting those before `first`."""
        counts = [(number - self._first) // len(TENANTS) for number in self._next.values()]
        return self._first + sum(counts)

    async def _pace(self) -> None:
        while True:
            wanted = max(self._allowed + self.trickle * _TICK, self.done + self.lead)
            self._allowed = min(wanted, self.limit)
            await asyncio.sleep(_TICK)

    def burst(self, count: int) -> None:
        self._allowed = min(self._allowed + count, self.limit)

    async def _send_for(self, tenant: str) -> None:
        while True:
            if self._to_send_again[tenant]:
                event = self._to_send_again[tenant][0]
                if await self.offer(event):
                    self._to_send_again[tenant].remove(event)
            elif self._next[tenant] >= self._allowed:
                await asyncio.sleep(_TICK / 2)
            elif await self.offer(step(self._next[tenant])):
                self._next[tenant] += len(TENANTS)

    async def offer(self, event: Sent, send: Sender | None = None) -> bool:
        cuts_before = len(self.cuts)
        is_acknowledged = await (send or self._send)(event)
        if is_acknowledged and len(self.cuts) == cuts_before:
            self.expect([event])
            return True
        await asyncio.sleep(0.2)
        return False

    def expect(self, events: Iterable[Sent]) -> None:
        for event in events:
            self.acknowledged.add(event)
            self._review(event)

    def leave_out(self, paused_tenant: str | None) -> None:
        """Wait for all events but this tenant's."""
        self._paused_tenant = paused_tenant
        for event in self.acknowledged:
            self._review(event)

    def _review(self, event: Sent) -> None:
        is_due = event in self.acknowledged and event.tenant != self._paused_tenant
        if is_due and not all(self._finals[event, app] for app in event.apps):
            self._awaited.add(event)
        else:
            self._awaited.discard(event)

    def note_cut(self, cut: Cut) -> None:
        """The events that were cut off are sent again, before any new one."""
        self.cuts.append(cut)
        for stored in cut.events:
            event = stored.sent
            self._cut_runs.update(stored.run_ids)
            self.acknowledged.discard(event)
            self._awaited.discard(event)
            for app in event.apps:
                self._finals.pop((event, app), None)
            if event.type == STEP:
                self._to_send_again[event.tenant].append(event)

    # Following.

    async def _follow(self) -> None:
        while True:
            with suppress(HookrunnerError):
                await self.read()
            await asyncio.sleep(_TICK)

    async def read(self) -> None:
        async with self._reading:
            connection = self.wire.reconnects
            if connection != self._read_on_connection:
                await self._drop_lost_records()
                self._read_on_connection = connection
            start = self.records[-1].seq + 1 if self.records else 1
            async for message in self.wire.scan(RESULTS, EVERY_RECORD, start):
                if self.wire.reconnects != connection:
                    raise Unavailable("The stream may have lost its tail during the read.")
                self.records.append(Record.of(message))
                self._count(self.records[-1], 1)

    async def _drop_lost_records(self) -> None:
        """A server that has restarted may give their sequence numbers out again."""
        while self.records:
            last = self.records[-1]
            message = await self.wire.first(RESULTS, EVERY_RECORD, last.seq)
            if message is not None and message.time == last.time:
                return
            self._count(self.records.pop(), -1)

    def _count(self, record: Record, change: int) -> None:
        if not record.is_final or record.run_id in self._cut_runs:
            return
        self._finals[record.sent, record.app] += change
        self._review(record.sent)

    # Waiting.

    @property
    def done(self) -> int:
        """`sent`, less the events that are still waited for."""
        return self.sent - len(self._awaited) - sum(map(len, self._to_send_again.values()))

    async def reach(self, count: float, patience: float = PATIENCE) -> None:
        """Wait until this many events are done. Raises TimeoutError if they stop short of it."""
        while self.done < count:
            if not await changes(lambda: self.done, patience):
                raise TimeoutError(f"Work stopped at {self.done} of {count:.0f} events.")

    async def catch_up(self) -> int:
        """Wait for the events that are unfinished now. Gives how many stood still, and are left."""
        await answer_of(self.read)
        events = set(self._awaited)
        moved_at = time.monotonic()
        while events and time.monotonic() - moved_at < HEAL_SECONDS:
            await asyncio.sleep(3 * _TICK)
            if not events <= self._awaited:
                events &= self._awaited
                moved_at = time.monotonic()
        self._awaited -= events
        return len(events)

    async def probe(self, send: Sender, seconds: float) -> bool:
        """Whether a new event for each tenant is accepted, and run to its end, in this time."""
        self._probes += 1
        id = f"probe-{self._first}-{self._probes}"

        async def probe_one(event: Sent) -> None:
            while not await self.offer(event, send):
                pass

        events = [Sent(tenant, PROBE, id) for tenant in TENANTS]
        async with meanwhile(*map(probe_one, events)):
            return await within(seconds, lambda: all(self._finals[x, PROBE] for x in events))

    async def check(self) -> Report:
        """Reads both streams anew, so that nothing rests on what was followed."""
        events = await history.stored_events(self.wire)
        records = await history.records(self.wire)
        return guarantees.check(self.acknowledged, events, records, self.cuts)
