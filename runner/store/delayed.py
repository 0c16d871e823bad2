"""Events that handlers emit with a delay. JetStream holds each as a schedule until it is due."""

import logging
from dataclasses import replace

from runner.clock import Clock
from runner.errors import StoreFull
from runner.model.events import Event, event_seq_of
from runner.model.names import digest
from runner.model.times import stamp
from runner.store.catalog import Catalog
from runner.store.collections import DELAYED, DELAYED_BY_TENANT, DUE
from runner.store.events import Events, envelope_of, from_envelope
from runner.store.nats.consumers import Consumers
from runner.store.nats.streams import LATER
from runner.store.nats.wire import Message, Wire

log = logging.getLogger(__name__)


class DelayedEvents:
    def __init__(
        self,
        wire: Wire,
        consumers: Consumers,
        events: Events,
        catalog: Catalog,
        clock: Clock,
        max_bytes: int,
    ) -> None:
        self._wire = wire
        self._consumers = consumers
        self._events = events
        self._catalog = catalog
        self._clock = clock
        self._max_bytes = max_bytes

    async def send(self, event: Event, delay: float, installation: str) -> None:
        """Have the event stored after `delay`, or now. Sending it again does not double it."""
        if not delay:
            await self._events.append(event)
            return
        used = (await self._wire.state(LATER))["bytes"]
        if used + len(event.body) > self._max_bytes:
            raise StoreFull("Delayed events fill their share of `store_size`.")
        lineage = {**(event.lineage or {}), "installation": installation}
        headers = {
            "Nats-Schedule": f"@at {stamp(self._clock.now() + delay)}",
            "Nats-Schedule-Target": DUE.prefix + event.tenant,
            **envelope_of(replace(event, lineage=lineage)),
        }
        subject = f"{DELAYED.prefix}{event.tenant}.{installation}.{digest(event.id)}"
        await self._wire.append(subject, event.body, headers)

    async def store_as_they_come_due(self) -> None:
        """Runs until it fails. Workers share this work, and each event goes to one of them."""
        await self._consumers.share(LATER, DUE.prefix + DUE.keys, "due", self._store)

    async def _store(self, message: Message) -> None:
        event = from_envelope(message.subject.removeprefix(DUE.prefix), message)
        await self._catalog.sync()
        if self._is_orphaned(event):
            about = {"tenant": event.tenant, "correlation_id": event.correlation_id}
            log.info("A delayed event is dropped: its installation was removed.", extra=about)
        else:
            await self._events.append(event)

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
