"""Turns deliveries into stored events."""

import asyncio
import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from runner.errors import LimitReached, NotFound, Unavailable
from runner.ingress.buckets import Buckets
from runner.ingress.delivery import Delivery, Handshake
from runner.ingress.schemes import SCHEMES
from runner.ingress.troubles import Troubles
from runner.ingress.verification import DEFAULT_TYPE, Verified, refuse_if_too_deep, verify
from runner.model.catalog import Source
from runner.model.events import Event, check_labels, valid_traceparent, without_credentials
from runner.model.names import new_id
from runner.model.views import Accepted
from runner.settings import Settings
from runner.store.connection import Store
from runner.store.index.follower import Index
from runner.store.retention import Retention
from runner.store.room import quota_reached
from runner.telemetry.context import correlation
from runner.telemetry.spans import messaging, span

if TYPE_CHECKING:
    from runner.ingress.sender_hosts import SenderHosts

log = logging.getLogger(__name__)

T = TypeVar("T")

_LARGE_BODY = 256 << 10


class Taken(NamedTuple):
    """An event that is in the store, without its body. For a duplicate, it is the first copy."""

    event: Event
    is_duplicate: bool

    @property
    def receipt(self) -> Accepted:
        return Accepted(
            event_id=self.event.id,
            correlation_id=self.event.correlation_id,
            duplicate=self.is_duplicate,
        )


class Intake:
    """Verifies what senders deliver, holds it to the rate limits and quotas, and stores it."""

    def __init__(
        self, store: Store, index: Index, retention: Retention, settings: Settings
    ) -> None:
        self._store = store
        self._index = index
        self._retention = retention
        self._settings = settings
        self._buckets = Buckets()
        self.troubles = Troubles(store)
        # Large bodies are parsed one at a time, since parsed JSON can take many times its size.
        self._parsing = asyncio.Semaphore(1)

    @cached_property
    def _sender_hosts(self) -> "SenderHosts":
        from runner.ingress.sender_hosts import SenderHosts  # its libraries are large

        return SenderHosts(self._settings.proxy_url, self._store.clock)

    async def _off_loop_if_large(self, body: bytes, work: Callable[[], T]) -> T:
        if len(body) < _LARGE_BODY:
            return work()
        async with self._parsing:
            return await asyncio.to_thread(work)

    async def source(self, tenant: str, name: str) -> Source:
        await self._store.catalog.sync()
        source = self._store.catalog.sources.get(tenant, name)
        is_unknown = source is not None and source.scheme not in SCHEMES
        if is_unknown or self._store.catalog.sources.is_skipped(tenant, name):
            # Unavailable, unlike NotFound, makes the sender try again.
            raise Unavailable("A later release has set this source up. Upgrade Hookrunner.")
        if source is None:
            raise NotFound("There is no such source. Add it with `hookrunner source add`.")
        return source

    async def deliver(self, source: Source, delivery: Delivery) -> Handshake | list[Taken]:
        secrets = self._store.keyring.open(source.sealed, source.purpose)
        query = delivery.query.without(secrets)
        found = await self._verify(source, secrets, delivery)
        if isinstance(found, Handshake):
            if found.warning is not None:
                await self.troubles.warn(source, found.warning, None)
            return found
        # A delivery counts only once verified, so that a stranger cannot use up a sender's rate.
        rate = source.options.rate_limit or self._settings.source_rate_limit
        if not self._buckets.take((source.tenant, source.name), rate, max(rate, 1)):
            raise LimitReached(
                f"This source is over its rate limit of {rate:g} deliveries a second.",
                retry_after=max(1, round(1 / rate)),
            )
        headers = delivery.query.masked_in(delivery.headers, secrets)
        proof_header = source.options.header or SCHEMES[source.scheme].proof_header or ""
        headers.pop(proof_header.lower(), None)
        taken = []
        for item in found.items:
            event = Event(
                tenant=source.tenant,
                type=item.type or DEFAULT_TYPE,
                source=source.name,
                id=item.id or "",
                correlation_id=delivery.headers.get("x-correlation-id", ""),
                body=delivery.body if item.body is None else item.body,
                content_type=delivery.content_type if item.body is None else "application/json",
                headers=headers,
                query=query.as_dict(),
            )
            taken.append(await self._store_event(event, item.duplicate_key))
        for warning in found.warnings:
            await self.troubles.warn(source, warning, taken[0].event.correlation_id)
        return taken

    async def _verify(
        self, source: Source, secrets: list[str], delivery: Delivery
    ) -> Handshake | Verified:
        """With the calls to the sender's own hosts that some schemes need, before and after."""
        body = delivery.body
        if (url_in := SCHEMES[source.scheme].certificate_url) and delivery.method == "POST":

            def find_url() -> str:
                try:
                    return url_in(delivery, secrets)
                finally:
                    delivery.forget_parsed()

            url = await self._off_loop_if_large(body, find_url)
            delivery.public_key = await self._sender_hosts.public_key(source, url)
        found = await self._off_loop_if_large(body, lambda: verify(source, secrets, delivery))
        if isinstance(found, Handshake) and found.confirm_at is not None:
            await self._sender_hosts.confirm(found.confirm_at)
        return found

    async def accept(self, event: Event, duplicate_key: str | None = None) -> Taken:
        """Stores an event whose sender has shown a token. An event with no ID is given one."""
        await self._off_loop_if_large(
            event.body, lambda: refuse_if_too_deep(event.body, event.content_type)
        )
        return await self._store_event(event, duplicate_key)

    async def check_quota(self, tenant: str, size: int) -> None:
        """Finished events make way first, so that only waiting ones lead to a refusal."""
        quota = self._settings.tenant_quota
        if self._index.usage[tenant] + size <= quota:
            return
        if size > quota or await self._retention.make_room(tenant, size) + size > quota:
            raise quota_reached(quota)

    async def _store_event(self, event: Event, duplicate_key: str | None) -> Taken:
        check_labels(event.type, event.id, event.correlation_id)
        await self.check_quota(event.tenant, len(event.body))
        with (
            correlation(event.correlation_id) as correlation_id,
            span("publish hooks.events", "producer") as sending,
        ):
            once: bool | str
            if event.id:
                once = duplicate_key or True  # True looks for a duplicate by the event's ID
            else:
                once = False
                event.id = new_id("evt")
            event.correlation_id = correlation_id
            event.traceparent = sending.traceparent or valid_traceparent(
                event.headers.get("traceparent")
            )
            event.headers = without_credentials(event.headers.items())
            if sending.traceparent:
                sending.set(messaging("send", "hooks.events.{tenant}.{type}"))
                sending.set({"messaging.message.id": event.id, "hookrunner.tenant": event.tenant})
            stored, duplicate = await self._store.events.append(event, once)
            log.debug("Event %s.", "was a duplicate" if duplicate else "stored")
        stored.body = b""  # a caller may hold on to it while it waits for an answer
        return Taken(stored, duplicate)
