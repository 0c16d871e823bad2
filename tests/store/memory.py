"""JetStream in memory, beneath the real store. `test_memory.py` compares it with a real server."""

import asyncio
import re
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from functools import cache
from types import SimpleNamespace

from runner.errors import Outdated, Unavailable
from runner.model.places import Place
from runner.settings import Settings
from runner.store.collections import COLLECTIONS
from runner.store.connection import Store
from runner.store.nats import streams
from runner.store.nats.consumers import Batch
from runner.store.nats.replies import Message
from runner.store.nats.wire import Wire

LATENCY = 0.002
_TABLES = {streams.CATALOG, streams.STATE, streams.STEPS, streams.RECORDS, streams.TRIMS}
_STREAMS = {each.stream for each in COLLECTIONS.values()} - {streams.EVENTS}


@cache
def _pattern(subject):
    return re.compile(re.escape(subject).replace(r"\*", "[^.]+").replace(">", ".+"))


@cache
def settings():
    return Settings(secret_keys="k" * 32, partitions=2, drain_timeout=5)


class JetStream:
    """What all connections share."""

    def __init__(self, clock):
        self.clock = clock
        self.layout = streams.Layout("memory", settings().partitions, 1)
        self.messages = defaultdict(list)
        self.last_seqs = Counter()
        self.subscriptions = []
        self.on_store = lambda stream, message, late: None
        self.stored = asyncio.Event()
        self._ids = {}

    async def connect(self):
        wire = MemoryWire(self)
        store = Store(wire, MemoryConsumers(wire), self.layout, settings(), self.clock)
        await store.catalog.follow()
        return store

    def matching(self, stream, subject, start=1):
        fits = _pattern(subject).fullmatch
        return [each for each in self.messages[stream] if each.seq >= start and fits(each.subject)]

    def _file(self, subject):
        if found := re.fullmatch(r"(hooks|hookrunner)\.events\.([^.]+)\.(.+)", subject):
            origin, tenant, rest = found.groups()
            partition = self.layout.partition_of(tenant)
            return streams.EVENTS, f"events.{partition}.{tenant}.{origin}.{rest}"
        [stream] = [name for name in _STREAMS if subject.startswith(streams.subject_prefix(name))]
        return stream, subject

    def append(self, subject, data, headers, late):
        stream, subject = self._file(subject)
        now = self.clock.now()
        id = headers.get("Nats-Msg-Id")
        window = streams.DUPLICATE_WINDOW if stream == streams.EVENTS else streams.RESULT_WINDOW
        if (first := self._ids.get((stream, id))) and now - first.time < window:
            return first.seq, True
        earlier = (each for each in reversed(self.messages[stream]) if each.subject == subject)
        if (expected := headers.get("Nats-Expected-Last-Subject-Sequence")) is not None:
            last = next(earlier, None)
            if int(expected) != (last.seq if last else 0):
                raise Outdated("Another writer got there first.")
        if stream in _TABLES:
            self.purge(stream, subject, None)
        self.last_seqs[stream] += 1
        message = Message(subject, self.last_seqs[stream], now, headers, data)
        self.messages[stream].append(message)
        if id is not None:
            self._ids[stream, id] = message
        self.on_store(stream, message, late)
        if stream == streams.EVENTS:
            self.stored.set()
            self.stored = asyncio.Event()
        return message.seq, False

    def purge(self, stream, subject, before):
        gone = self.matching(stream, subject or ">")
        seqs = {each.seq for each in gone if before is None or each.seq < before}
        self.messages[stream] = [each for each in self.messages[stream] if each.seq not in seqs]

    def lose_after(self, stream, seq):
        """As in a power loss. Every connection must be cut first."""
        self.messages[stream] = [each for each in self.messages[stream] if each.seq <= seq]
        self.last_seqs[stream] = min(seq, self.last_seqs[stream])
        self._ids = {
            key: first for key, first in self._ids.items() if key[0] != stream or first.seq <= seq
        }


class MemoryWire(Wire):
    """One connection. It can be cut at any write, just before that lands or just after."""

    clustered = False
    connected = True
    reconnects = 0

    def __init__(self, jetstream):
        self.jetstream = jetstream
        self._loop = asyncio.get_running_loop()
        self._inbox = f"inbox.{id(self)}."
        self._count = 0
        self._listeners = {}
        self._whole = asyncio.Event()
        self._whole.set()
        self._closed = False
        self._writes_until_cut = None
        self._tasks = set()
        jetstream.subscriptions.append((self, self._inbox + "*", self._route, ""))

    @property
    def is_cut(self):
        return not self._whole.is_set()

    def cut(self):
        """Whatever is on its way, in either direction, is held until `mend`."""
        self._writes_until_cut = None
        self._whole.clear()

    def cut_at_write(self, count, lands):
        self._writes_until_cut = count
        self._last_write_lands = lands

    def mend(self):
        self._writes_until_cut = None
        self.reconnects += 1  # it has missed the signals that were sent meanwhile
        self._whole.set()

    async def close(self):
        self._closed = True
        self._whole.set()

    async def travel(self):
        """Says whether it was held up."""
        await asyncio.sleep(LATENCY)
        was_cut = self.is_cut
        await self._whole.wait()
        if self._closed:
            raise Unavailable("The connection is closed.")
        return was_cut

    async def _write(self, land):
        cuts = False
        if self._writes_until_cut is not None:
            self._writes_until_cut -= 1
            cuts = self._writes_until_cut <= 0
        if cuts and not self._last_write_lands:
            self.cut()
        late = await self.travel()
        try:
            return land(late)
        finally:
            if cuts and self._last_write_lands:
                self.cut()
            await self.travel()

    async def _read(self, look):
        await self.travel()
        found = look()
        await self.travel()
        return found

    async def append(self, subject, data, headers=None, timeout=None):
        return await self._write(
            lambda late: self.jetstream.append(subject, data, headers or {}, late)
        )

    async def purge(self, stream, subject, before=None):
        await self._write(lambda _: self.jetstream.purge(stream, subject, before))

    async def page(self, stream, subject, start, count=200):
        return (await self._read(lambda: self.jetstream.matching(stream, subject, start)))[:count]

    async def first(self, stream, subject, start=1):
        return next(iter(await self.page(stream, subject, start)), None)

    async def last(self, stream, subject):
        return next(reversed(await self.page(stream, subject, 1, None)), None)

    async def read(self, stream, seq):
        message = await self.first(stream, ">", seq)
        return message if message and message.seq == seq else None

    async def count(self, stream, subject):
        return len(await self.page(stream, subject, 1, None))

    async def subject_counts(self, stream, pattern):
        return Counter(each.subject for each in await self.page(stream, pattern, 1, None))

    async def state(self, stream):
        def look():
            count = len(self.jetstream.messages[stream])
            return {"last_seq": self.jetstream.last_seqs[stream], "bytes": 0, "messages": count}

        return await self._read(look)

    async def end(self, stream):
        return Place(await self.last_seq(stream), self.jetstream.clock.now())

    async def first_since(self, stream, subject, time):
        return next((x for x in await self.page(stream, subject, 1, None) if x.time >= time), None)

    async def last_of_each(self, stream, subjects):
        return [last for subject in subjects if (last := await self.last(stream, subject))]

    async def probe(self, stream, timeout=None):
        await self._read(lambda: None)

    async def subscribe(self, subject, receive, queue=""):
        subscription = (self, subject, receive, queue)
        self.jetstream.subscriptions.append(subscription)

        async def unsubscribe():
            self.jetstream.subscriptions.remove(subscription)

        return SimpleNamespace(unsubscribe=unsubscribe)

    async def flush(self):
        await self.travel()

    async def _route(self, reply):
        if listener := self._listeners.get(reply.subject):
            listener(reply)

    async def tell(self, subject, data=b"", headers=None, reply=""):
        if self.is_cut:
            raise Unavailable("NATS cannot be reached.")
        message = SimpleNamespace(subject=subject, data=data, headers=headers, reply=reply)
        for wire, pattern, receive, queue in list(self.jetstream.subscriptions):
            if not wire.is_cut and _pattern(pattern).fullmatch(subject):
                task = asyncio.create_task(receive(message))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                if queue:
                    break


class MemoryConsumers:
    def __init__(self, wire):
        self._wire = wire

    @asynccontextmanager
    async def in_order(self, stream, subject, start, label):
        jetstream = self._wire.jetstream

        async def next_batch():
            nonlocal start
            while not (waiting := jetstream.matching(stream, subject, start)):
                await jetstream.stored.wait()
            await self._wire.travel()
            start = waiting[:64][-1].seq + 1
            return Batch(waiting[:64], len(waiting[64:]))

        yield SimpleNamespace(next_batch=next_batch)

    async def share(self, stream, subject, name, take):
        """Schedules never come due here. The tests of delayed emits use a real server."""
        await asyncio.Future()
