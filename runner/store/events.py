"""Stores events and reads them back.

The stream files each one as `events.<partition>.<tenant>.<origin>.<rest>`. The origin is the
first token of the subject that it was published to, so only our own events can name a source.
The rest is a publisher's type, or for our own events a hash of the source and one of the type.
"""

import asyncio
import json
import logging
import re
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace
from hashlib import blake2b

from runner.clock import Clock
from runner.errors import StoreFull, TooLarge
from runner.model.base import FORMAT
from runner.model.events import (
    MAX_LABEL,
    PLATFORM,
    Event,
    event_seq_of,
    valid_traceparent,
    without_credentials,
)
from runner.model.names import digest
from runner.model.places import Place
from runner.store import collections, seen
from runner.store.blobs import CHUNK, Blobs
from runner.store.bodies import SharedBodies
from runner.store.nats.consumers import Consumers, OrderedConsumer
from runner.store.nats.replies import Message
from runner.store.nats.streams import EVENTS, Layout
from runner.store.nats.wire import Wire

log = logging.getLogger(__name__)

MAX_ENVELOPE = 48 << 10
NO_PARTITION = -1
_TIME_STEP = 0.001
NOBODY = "_"
"""The tenant of the messages that only use up a number. No real one can have this name."""
_FILLERS_AT_ONCE = 64
_ENVELOPE = "Hookrunner-Event"
_CARRIED = ("type", "source", "id", "correlation_id", "content_type", "headers", "traceparent")
_CARRIED_IF_SET = ("trace_id", "size", "blob", "lineage", "replay", "tick", "query", "invocation")
_ONE_TYPE = re.compile(r"[^\s.*>]+(\.[^\s.*>]+)*")
"""A type that a direct publisher can write in a subject."""


def partition_subject(partition: int) -> str:
    return f"events.{partition}.>"


def tenant_subject(tenant: str) -> str:
    return f"events.*.{tenant}.>"


def _bucket_of(type: str) -> str:
    """Senders choose types, so there may be any number, and each subject costs NATS memory."""
    return digest(type)[:2]


def partition_in(subject: str) -> int:
    """The stream takes a subject with a wildcard in it, but leaves it as it is, in no partition."""
    first, second, _ = subject.split(".", 2)
    return int(second) if first == "events" else NO_PARTITION


def decode(message: Message) -> Event:
    if message.subject.startswith("events."):
        _, _, tenant, origin, rest = message.subject.split(".", 4)
    else:
        origin, _, tenant, rest = message.subject.split(".", 3)
    if origin == "hookrunner" and _ENVELOPE in message.headers:
        event = from_envelope(tenant, message)
    else:
        event = _from_platform(tenant, rest, message)
    event.seq = message.seq
    event.stored_at = message.time
    event.duplicate_key = message.headers.get("Nats-Msg-Id", "")
    return event


def from_envelope(tenant: str, message: Message) -> Event:
    envelope = collections.EVENTS.fields(message.headers[_ENVELOPE])
    fields = {name: envelope[name] for name in _CARRIED + _CARRIED_IF_SET if name in envelope}
    return Event(tenant=tenant, body=message.data, **fields)


def _from_platform(tenant: str, type: str, message: Message) -> Event:
    """What the publisher left out is derived from the stored message, so it never changes."""
    given = {
        name.lower(): value
        for name, value in message.headers.items()
        if not name.startswith("Nats-")
    }
    derived = blake2b(f"{message.seq}/{message.time}".encode(), digest_size=16).hexdigest()
    sender_id = message.headers.get("Nats-Msg-Id", "").removeprefix(f"{tenant}/")
    traceparent = valid_traceparent(given.get("traceparent"))
    return Event(
        tenant=tenant,
        type=type,
        source=PLATFORM,
        id=(given.get("event_id") or sender_id or f"evt_{derived[:24]}")[:MAX_LABEL],
        correlation_id=(given.get("correlation_id") or derived)[:MAX_LABEL],
        body=message.data,
        content_type=given.get("content-type", ""),
        headers=without_credentials(given.items()),
        traceparent=traceparent,
        trace_id=traceparent[3:35] or derived,
        size=len(message.data),
    )


def envelope_of(event: Event) -> dict[str, str]:
    """The header that carries all of our own event but its tenant and its body."""
    fields = {name: getattr(event, name) for name in _CARRIED}
    fields |= {name: value for name in _CARRIED_IF_SET if (value := getattr(event, name))}
    text = json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))
    if len(text) > MAX_ENVELOPE:
        raise TooLarge(
            f"The event's headers and query are over the limit of {MAX_ENVELOPE >> 10}KiB."
        )
    return {_ENVELOPE: text}


def _duplicate_key(event: Event, once: bool | str) -> str:
    """IDs are unique across the whole stream, so each is scoped by its tenant and source."""
    is_plain = event.id.isascii() and event.id.isprintable()
    is_for_all = event.invocation is None and not event.replay
    if event.source == PLATFORM and is_plain and is_for_all:
        return f"{event.tenant}/{event.id}"  # as a direct publisher writes it
    return f"{event.tenant}:{digest(event.source, event.id, once)}"


class Events:
    def __init__(self, wire: Wire, consumers: Consumers, layout: Layout, clock: Clock) -> None:
        self._layout = layout
        self._wire = wire
        self._clock = clock
        self._consumers = consumers
        self.bodies = Blobs(wire, collections.BODIES)
        self.shared_bodies = SharedBodies(self.bodies)
        self._mending = asyncio.Lock()
        self.seen = seen.Seen(wire, clock)

    async def append(self, event: Event, once: bool | str = True) -> tuple[Event, bool]:
        """The event as stored, and whether it was there already, in which case it is the first.

        `once` says whether to look for a duplicate: by the event's ID, or by the text given.
        """
        large = len(event.body) > CHUNK
        event = replace(
            event,
            size=len(event.body),
            blob=f"{event.tenant}.{secrets.token_hex(12)}" if large else "",
            trace_id=event.traceparent[3:35] or event.trace_id or secrets.token_hex(16),
            duplicate_key=_duplicate_key(event, once) if once else "",
        )
        headers = envelope_of(event)
        if once:
            headers["Nats-Msg-Id"] = event.duplicate_key
            if await self.seen.may_be_forgotten() and (first := await self._removed_copy(event)):
                return first, True
        subject = f"hookrunner.events.{event.tenant}.{digest(event.source)[:8]}"
        subject += f".{_bucket_of(event.type)}"
        try:
            if large:
                await self.bodies.put(event.blob, event.body)
            event.seq, duplicate = await self._wire.append(
                subject, b"" if large else event.body, headers
            )
        except StoreFull:
            if large:
                await self.bodies.remove(event.blob)
            raise
        if not duplicate:
            return event, False
        if large:
            await self.bodies.remove(event.blob)
        first = await self.read(event.seq) or await self._removed_copy(event) or event
        if large and first.blob != event.blob and first.size == event.size:
            await self._mend_body(first, event.body)
        return first, True

    async def _removed_copy(self, event: Event) -> Event | None:
        key = seen.key_of(event)
        found = await self.seen.find([key], self._clock.now()) if key else {}
        if key is None or key not in found:
            return None
        return replace(event, id=found[key]["id"], correlation_id=found[key]["correlation_id"])

    async def _mend_body(self, first: Event, body: bytes) -> None:
        """A copy is dropped only if the first is whole, which a power loss may have changed."""
        async with self._mending:
            if first.blob and not await self.bodies.is_whole(first.blob):
                about = {"tenant": first.tenant, "correlation_id": first.correlation_id}
                log.warning("An event's lost body is stored again, from its copy.", extra=about)
                await self.bodies.remove(first.blob)
                await self.bodies.put(first.blob, body)

    async def repeats_among(self, stored: Sequence[Event]) -> set[int]:
        """The numbers of the duplicates that JetStream took, having forgotten the first copy."""
        keyed = [event for event in stored if event.duplicate_key and event.source == PLATFORM]
        if not keyed or not await self.seen.may_be_forgotten():
            return set()
        return await self.seen.repeats_among(
            [(event.seq, seen.key_of(event), event.stored_at) for event in keyed]
        )

    async def read(self, seq: int) -> Event | None:
        """Without its body, if that is large."""
        message = await self._wire.read(EVENTS, seq)
        return decode(message) if message else None

    async def of_run(self, run_id: str, app: str) -> Event | None:
        """None also if the event was lost, and a later one has been given its number."""
        event = await self.read(event_seq_of(run_id))
        return event if event is not None and event.run_id(app) == run_id else None

    async def fetch_body(self, event: Event) -> Event:
        if not event.blob or event.body:
            return event
        async with self.shared_bodies.held(event, in_turn=False) as whole:
            return whole

    async def last_seq(self) -> int:
        return await self._wire.last_seq(EVENTS)

    async def end(self) -> Place:
        """Every event that is stored from now on has a higher number, or a later time."""
        return await self._wire.end(EVENTS)

    async def use_up_to(self, seq: int) -> None:
        """Give no later event the number of a lost one.

        A sender that sends a lost event again could otherwise be given the IDs of its old runs.
        """
        while (missing := seq - await self.last_seq()) > 0:
            names = (secrets.token_hex(8) for _ in range(min(missing, _FILLERS_AT_ONCE)))
            subjects = (f"hookrunner.events.{NOBODY}.{name}" for name in names)
            await asyncio.gather(*(self._wire.append(subject, b"") for subject in subjects))
            await self._wire.purge(EVENTS, f"events.*.{NOBODY}.hookrunner.*")

    async def last_kept(self, partition: int, lost: Place) -> int:
        """After a loss: the number before the partition's first event that came after `lost`."""
        last_seq = await self.last_seq()
        if lost.time is None:
            return last_seq
        subject = partition_subject(partition)
        later = await self._wire.first_since(EVENTS, subject, lost.time + _TIME_STEP)
        return later.seq - 1 if later else last_seq

    def consumer(self, partition: int, after: int) -> AbstractAsyncContextManager[OrderedConsumer]:
        """Follows a partition. Its messages are for `decode`."""
        subject = partition_subject(partition)
        return self._consumers.in_order(EVENTS, subject, after + 1, f"worker-{partition}")

    async def of_partition(self, partition: int, after: int) -> AsyncIterator[Event]:
        """Those that are stored now."""
        async for message in self._wire.scan(EVENTS, partition_subject(partition), after + 1):
            yield decode(message)

    @property
    def generation(self) -> int:
        """Changes whenever events may have been lost, and their numbers given out again."""
        return self._wire.reconnects

    def _subjects_of(self, tenant: str) -> str:
        return f"events.{self._layout.partition_of(tenant)}.{tenant}"

    async def newest_of(self, tenant: str) -> Place:
        message = await self._wire.last(EVENTS, f"{self._subjects_of(tenant)}.>")
        return message.place if message else Place()

    async def next_of(self, tenant: str, after: int) -> Place | None:
        message = await self._wire.first(EVENTS, f"{self._subjects_of(tenant)}.>", after + 1)
        return message.place if message else None

    async def of_type(self, tenant: str, type: str, after: int, last: int) -> AsyncIterator[Event]:
        """A tenant's events between two places, in no set order."""
        # The first release left the type out of its own events' subjects.
        endings = [f"hookrunner.*.{_bucket_of(type)}", "hookrunner.*"]
        if _ONE_TYPE.fullmatch(type) and type.isprintable():
            endings.append(f"hooks.{type}")
        for ending in endings:
            subject = f"{self._subjects_of(tenant)}.{ending}"
            async with aclosing(self._wire.scan(EVENTS, subject, after + 1)) as messages:
                async for message in messages:
                    if message.seq > last:
                        break
                    if (event := decode(message)).type == type:
                        yield event

    async def page_of_tenant(
        self, partition: int, tenant: str, after: int, count: int
    ) -> list[Event]:
        page = await self._wire.page(EVENTS, f"events.{partition}.{tenant}.>", after + 1, count)
        return [decode(message) for message in page]

    async def count_by_tenant(self, partition: int) -> tuple[Counter[str], int]:
        """How many events each tenant has, and how many subjects had to be counted for that."""
        subjects = await self._wire.subject_counts(EVENTS, partition_subject(partition))
        counts = Counter[str]()
        for subject, count in subjects.items():
            counts[subject.split(".")[2]] += count
        return counts, len(subjects)
