"""Events that handlers emit with a delay. JetStream holds each as a schedule until it is due."""

import logging
import random
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import NamedTuple

from runner.clock import Clock
from runner.errors import LimitReached, StoreFull
from runner.model.events import Event, event_seq_of
from runner.model.names import digest
from runner.model.times import stamp
from runner.store.catalog import Catalog
from runner.store.collections import DELAYED, DELAYED_BY_TENANT, DUE
from runner.store.events import Events, envelope_of, from_envelope
from runner.store.nats.consumers import Consumers
from runner.store.nats.replies import Message, parse_time
from runner.store.nats.streams import LATER
from runner.store.nats.wire import Wire
from runner.store.room import Room

log = logging.getLogger(__name__)

_PUT_OFF_SECONDS = 10
"""How much later a due event is tried again if its tenant is at its quota. It doubles each time."""
_LONGEST_PUT_OFF_SECONDS = 300
_REFUSAL_SECONDS = 5
_OVERHEAD = 1024
_SUBJECTS_IN_A_REPLY = 100_000


def _size_in(subject: str) -> int:
    _, separator, size = subject.rpartition(".")[2].partition("_")
    return _OVERHEAD + (int(size) if separator else 0)


class Delayed(NamedTuple):
    event: Event
    due: float
    subject: str


def _delayed(message: Message) -> Delayed:
    tenant = message.subject.removeprefix(DELAYED.prefix).partition(".")[0]
    due = parse_time(message.headers["Nats-Schedule"].removeprefix("@at "))
    return Delayed(from_envelope(tenant, message), due, message.subject)


class DelayedEvents:
    def __init__(
        self,
        wire: Wire,
        consumers: Consumers,
        events: Events,
        catalog: Catalog,
        room: Room,
        clock: Clock,
        max_bytes: int,
    ) -> None:
        self._wire = wire
        self._consumers = consumers
        self._events = events
        self._catalog = catalog
        self._room = room
        self._clock = clock
        self._max_bytes = max_bytes

    async def send(self, event: Event, delay: float, installation: str) -> None:
        """Have the event stored after `delay`, or now. Sending it again does not double it.

        Raises LimitReached if the tenant has no room for it yet.
        """
        if delay:
            await self._check_share(event)
            await self._schedule(event, delay, installation)
        else:
            await self._room.for_event(event.tenant, len(event.body))
            await self._events.append(event)

    async def _check_share(self, event: Event) -> None:
        """A tenant may hold as much as is still free, so the others always find room."""
        used = (await self._wire.state(LATER))["bytes"]
        free = self._max_bytes - used - len(event.body)
        if free < 0:
            raise StoreFull("Delayed events fill their share of `store_size`.")
        if used <= free:
            return
        subjects = await self._wire.subject_counts(LATER, f"{DELAYED.prefix}{event.tenant}.*.*")
        if sum(map(_size_in, subjects)) > free:
            raise LimitReached(
                "This tenant's delayed events take all that one tenant may of their share of "
                "`store_size`. It takes more as they come due."
            )

    async def _schedule(self, event: Event, delay: float, installation: str) -> None:
        lineage = {**(event.lineage or {}), "installation": installation}
        headers = {
            "Nats-Schedule": f"@at {stamp(self._clock.now() + delay)}",
            "Nats-Schedule-Target": DUE.prefix + event.tenant,
            **envelope_of(replace(event, lineage=lineage)),
        }
        name = f"{digest(event.id)}_{len(event.body)}"  # JetStream counts no bytes by subject
        subject = f"{DELAYED.prefix}{event.tenant}.{installation}.{name}"
        await self._wire.append(subject, event.body, headers)

    async def listed(
        self, tenant: str | None, after: int
    ) -> AsyncGenerator[tuple[int, Delayed], None]:
        """Those that are not yet due, each with its place, in the order that they were emitted."""
        subjects = f"{DELAYED.prefix}{tenant or '*'}.>"
        # This stream has no direct get, so it cannot be read by the page.
        while message := await self._wire.first(LATER, subjects, after + 1):
            after = message.seq
            yield message.seq, _delayed(message)

    async def find(self, tenant: str, event_id: str) -> Delayed | None:
        subjects = await self._wire.subject_counts(LATER, f"{DELAYED.prefix}{tenant}.>")
        name = digest(event_id)
        for subject in subjects:
            is_its = subject.rpartition(".")[2].startswith(name)
            if is_its and (message := await self._wire.last(LATER, subject)):
                return _delayed(message)
        if len(subjects) < _SUBJECTS_IN_A_REPLY:
            return None
        listed = (delayed async for _, delayed in self.listed(tenant, 0))
        return await anext((each async for each in listed if each.event.id == event_id), None)

    async def cancel(self, delayed: Delayed) -> None:
        await self._wire.purge(LATER, delayed.subject)

    async def store_as_they_come_due(self) -> None:
        """Runs until it fails. Workers share this work, and each event goes to one of them."""
        await self._consumers.share(LATER, DUE.prefix + DUE.keys, "due", self._store)

    async def _store(self, message: Message) -> None:
        event = from_envelope(message.subject.removeprefix(DUE.prefix), message)
        await self._catalog.sync()
        if self._is_orphaned(event):
            about = {"tenant": event.tenant, "correlation_id": event.correlation_id}
            log.info("A delayed event is dropped: its installation was removed.", extra=about)
            return
        try:
            await self._room.for_event(event.tenant, len(event.body), _REFUSAL_SECONDS)
        except LimitReached:
            await self._put_off(event)
        else:
            await self._events.append(event)

    async def _put_off(self, event: Event) -> None:
        """Left in the queue, a full tenant's events would hold up the others'."""
        lineage = event.lineage or {}
        delay = min(2 * lineage.get("put_off", _PUT_OFF_SECONDS / 2), _LONGEST_PUT_OFF_SECONDS)
        event = replace(event, lineage=lineage | {"put_off": delay})
        app = event.source.removeprefix("app:")
        if installation := self._catalog.installations.get(event.tenant, app):
            await self._schedule(event, delay * random.uniform(1, 2), installation.id)

    async def remove_orphans(self, tenant: str) -> None:
        """For the events whose key does not name their installation."""
        await self._catalog.sync()
        subject = f"{DELAYED_BY_TENANT.prefix}{tenant}.*"
        message = await self._wire.first(LATER, subject)
        while message is not None:
            if self._is_orphaned(from_envelope(tenant, message)):
                await self._wire.purge(LATER, message.subject)
            message = await self._wire.first(LATER, subject, message.seq + 1)

    def _is_orphaned(self, event: Event) -> bool:
        """Whether the installation that emitted it is gone. The app may be installed again."""
        app = event.source.removeprefix("app:")
        installation = self._catalog.installations.get(event.tenant, app)
        if installation is None:
            return True
        lineage = event.lineage or {}
        if "installation" in lineage:
            return bool(lineage["installation"] != installation.id)
        # The first release named only the run. An installation has no run of an earlier event.
        return event_seq_of(lineage["run"]) <= installation.after
