"""Stores events and reads them back.

The stream files each one as `events.<partition>.<tenant>.<origin>.<rest>`. The origin is the
first token of the subject that it was published to, so only our own events can name a source.
"""

import json
import secrets
import time
from dataclasses import replace
from hashlib import blake2b

from runner.errors import StoreFull, TooLarge
from runner.model.base import FORMAT
from runner.model.events import MAX_LABEL, PLATFORM, Event, valid_traceparent, without_credentials
from runner.model.names import digest
from runner.model.times import stamp
from runner.store.blobs import CHUNK, Blobs
from runner.store.nats.streams import BODIES, EVENTS, LATER, prefix
from runner.store.nats.wire import Message, Wire

DUE = f"{prefix(LATER)}.due"
MAX_ENVELOPE = 48 << 10
NO_PARTITION = -1
_ENVELOPE = "Hookrunner-Event"
_CARRIED = ("type", "source", "id", "correlation_id", "content_type", "headers", "traceparent")
_CARRIED_IF_SET = ("trace_id", "size", "blob", "lineage", "replay")


def partition_subject(partition: int) -> str:
    return f"events.{partition}.>"


def tenant_subject(tenant: str) -> str:
    return f"events.*.{tenant}.>"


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
        event = _from_envelope(tenant, message)
    else:
        event = _from_platform(tenant, rest, message)
    event.seq, event.stored_at = message.seq, message.time
    return event


def _from_envelope(tenant: str, message: Message) -> Event:
    envelope = json.loads(message.headers[_ENVELOPE])
    fields = {name: envelope[name] for name in _CARRIED + _CARRIED_IF_SET if name in envelope}
    return Event(tenant=tenant, body=message.data, **fields)


def _from_platform(tenant: str, type: str, message: Message) -> Event:
    """What the publisher left out is derived from the stored message, so it never changes."""
    given = {name.lower(): value for name, value in message.headers.items() if name[:5] != "Nats-"}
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


def _envelope(event: Event) -> dict[str, str]:
    fields = {name: getattr(event, name) for name in _CARRIED}
    fields |= {name: value for name in _CARRIED_IF_SET if (value := getattr(event, name))}
    text = json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))
    if len(text) > MAX_ENVELOPE:
        raise TooLarge(f"The event's headers are over the limit of {MAX_ENVELOPE >> 10}KiB.")
    return {_ENVELOPE: text}


def _duplicate_key(event: Event, once: bool | str) -> str:
    """IDs are unique across the whole stream, so each is scoped by its tenant and source."""
    if event.source == PLATFORM and event.id.isascii() and event.id.isprintable():
        return f"{event.tenant}/{event.id}"  # as a direct publisher writes it
    return f"{event.tenant}:{digest(event.source, event.id, once)}"


class Events:
    def __init__(self, wire: Wire, later_limit: int) -> None:
        self._wire = wire
        self._later_limit = later_limit
        self.bodies = Blobs(wire, BODIES)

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
        )
        headers = _envelope(event) | ({"Nats-Msg-Id": _duplicate_key(event, once)} if once else {})
        subject = f"hookrunner.events.{event.tenant}.{digest(event.source)[:8]}"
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
        if duplicate and large:
            await self.bodies.remove(event.blob)
        return (await self.read(event.seq) or event if duplicate else event), duplicate

    async def read(self, seq: int) -> Event | None:
        """Without its body, if that is large."""
        message = await self._wire.read(EVENTS, seq)
        return decode(message) if message else None

    async def fetch_body(self, event: Event) -> Event:
        if event.blob and not event.body:
            return replace(event, body=await self.bodies.get(event.blob))
        return event

    async def schedule(self, event: Event, delay: float) -> None:
        """Have JetStream hand the event back after `delay`. Scheduling it again replaces it."""
        if (await self._wire.state(LATER))["bytes"] + len(event.body) > self._later_limit:
            raise StoreFull("Delayed events fill their share of `store_size`.")
        headers = {
            "Nats-Schedule": f"@at {stamp(time.time() + delay)}",
            "Nats-Schedule-Target": f"{DUE}.{event.tenant}",
            **_envelope(event),
        }
        subject = f"{prefix(LATER)}.waiting.{event.tenant}.{digest(event.id)}"
        await self._wire.append(subject, event.body, headers)

    async def append_due(self, message: Message) -> None:
        await self.append(_from_envelope(message.subject.rpartition(".")[2], message))
