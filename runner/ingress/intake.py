"""Turns deliveries into stored events."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from runner.errors import (
    HookrunnerError,
    InvalidInput,
    LimitReached,
    NotFound,
    Unauthorized,
    Unavailable,
)
from runner.guest.exceptions import EventError
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.schemes import SCHEMES
from runner.model.base import FORMAT
from runner.model.catalog import Source
from runner.model.events import Event, check_labels, valid_traceparent, without_credentials
from runner.model.names import new_id
from runner.model.nesting import check_nesting
from runner.model.times import stamp
from runner.model.views import Accepted
from runner.settings import Settings
from runner.store.collections import REFUSALS
from runner.store.connection import Store
from runner.store.index.follower import Index
from runner.store.retention import Retention
from runner.store.room import quota_reached
from runner.telemetry.context import correlation
from runner.telemetry.spans import messaging, span

log = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_TYPE = "webhook"
_LARGE_BODY = 256 << 10
_REFUSALS_A_SECOND = 10
_REFUSALS_BURST = 5 * _REFUSALS_A_SECOND


class _Bucket:
    """A leaky bucket: each use adds one, it drains by `rate` a second, and it holds `burst`."""

    def __init__(self) -> None:
        self._level = 0.0
        self._drained_at = time.monotonic()

    def take(self, rate: float, burst: float) -> bool:
        now = time.monotonic()
        drained = (now - self._drained_at) * rate
        self._level = max(0.0, self._level - drained)
        self._drained_at = now
        if self._level + 1 > burst:
            return False
        self._level += 1
        return True


class Intake:
    """Verifies what senders deliver, holds it to the rate limits and quotas, and stores it."""

    def __init__(
        self, store: Store, index: Index, retention: Retention, settings: Settings
    ) -> None:
        self._store = store
        self._index = index
        self._retention = retention
        self._settings = settings
        self._buckets: dict[tuple[str, str, str], _Bucket] = {}
        # Large bodies are parsed one at a time, since parsed JSON can take many times its size.
        self._parsing = asyncio.Semaphore(1)

    def _within_rate(self, what: str, source: Source, rate: float, burst: float) -> bool:
        key = (what, source.tenant, source.name)
        return self._buckets.setdefault(key, _Bucket()).take(rate, burst)

    async def _off_loop_if_large(self, body: bytes, work: Callable[[], T]) -> T:
        if len(body) < _LARGE_BODY:
            return work()
        async with self._parsing:
            return await asyncio.to_thread(work)

    async def source(self, tenant: str, name: str) -> Source:
        await self._store.catalog.sync()
        source = self._store.catalog.sources.get(tenant, name)
        if self._store.catalog.sources.is_skipped(tenant, name):
            # Unavailable, unlike NotFound, makes the sender try again.
            raise Unavailable("A later release has set this source up. Upgrade Hookrunner.")
        if source is None:
            raise NotFound("There is no such source. Add it with `hookrunner source add`.")
        return source

    async def deliver(self, source: Source, delivery: Delivery) -> Handshake | list[Accepted]:
        secrets = self._store.keyring.open(source.sealed, source.purpose)
        found = await self._off_loop_if_large(
            delivery.body, lambda: _verify_and_split(source, secrets, delivery)
        )
        if isinstance(found, Handshake):
            return found
        # A delivery counts only once verified, so that a stranger cannot use up a sender's rate.
        rate = source.options.rate_limit or self._settings.source_rate_limit
        if not self._within_rate("deliveries", source, rate, max(rate, 1)):
            raise LimitReached(
                f"This source is over its rate limit of {rate:g} deliveries a second.",
                retry_after=max(1, round(1 / rate)),
            )
        signature_header = (source.options.header or "").lower()
        headers = {
            name: value for name, value in delivery.headers.items() if name != signature_header
        }
        accepted = []
        for item in found:
            event = Event(
                tenant=source.tenant,
                type=item.type or DEFAULT_TYPE,
                source=source.name,
                id=item.id or "",
                correlation_id=delivery.headers.get("x-correlation-id", ""),
                body=delivery.body if item.body is None else item.body,
                content_type=delivery.content_type if item.body is None else "application/json",
                headers=headers,
            )
            accepted.append(await self._store_event(event, item.duplicate_key))
        return accepted

    async def accept(self, event: Event) -> Accepted:
        """Stores an event whose sender has shown a token. An event with no ID is given one."""
        await self._off_loop_if_large(
            event.body, lambda: _check_nesting(event.body, event.content_type)
        )
        return await self._store_event(event, None)

    async def check_quota(self, tenant: str, size: int) -> None:
        """Finished events make way first, so that only waiting ones lead to a refusal."""
        quota = self._settings.tenant_quota
        if self._index.usage[tenant] + size <= quota:
            return
        if size > quota or await self._retention.make_room(tenant, size) + size > quota:
            raise quota_reached(quota)

    async def _store_event(self, event: Event, duplicate_key: str | None) -> Accepted:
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
        return Accepted(
            event_id=stored.id, correlation_id=stored.correlation_id, duplicate=duplicate
        )

    async def note_refusal(self, source: Source, error: HookrunnerError) -> None:
        """Records a refusal for `source refusals`, at a rate that a flood cannot turn into load."""
        if self._within_rate("refusals", source, _REFUSALS_A_SECOND, _REFUSALS_BURST):
            refusal = {
                "format": FORMAT,
                "time": stamp(self._store.clock.now()),
                "tenant": source.tenant,
                "source": source.name,
                "status": error.status,
                "reason": error.message,
            }
            try:
                await self._store.feed(REFUSALS).add(f"{source.tenant}.{source.name}", refusal)
            except HookrunnerError:
                log.debug("A refusal was not recorded.")


def _check_nesting(body: bytes, content_type: str) -> None:
    try:
        check_nesting(body, content_type)
    except EventError as error:
        raise InvalidInput(str(error)) from None


def _verify_and_split(
    source: Source, secrets: list[str], delivery: Delivery
) -> Handshake | list[Item]:
    """Checks the delivery's signature, and gives the events in it or the handshake to answer."""
    scheme = SCHEMES[source.scheme]
    options = source.options
    if scheme.greeting and (handshake := scheme.greeting(delivery, secrets)):
        return handshake
    if delivery.method != "POST":
        raise InvalidInput("Send events with POST.")
    # Some senders sign before they compress, and some after.
    signed = [delivery.body] if delivery.sent is delivery.body else [delivery.body, delivery.sent]
    if not any(
        scheme.verify(delivery, body, secret, options) for secret in secrets for body in signed
    ):
        raise Unauthorized(
            "The signature or credentials do not match any of this source's secrets. Check the "
            "secret, and that nothing on the way changes the body."
        )
    _check_nesting(delivery.body, delivery.content_type)
    if scheme.handshake and (handshake := scheme.handshake(delivery)):
        return handshake
    if scheme.items is not None:
        items = scheme.items(delivery)
    else:
        items = [Item(delivery.find(scheme.type_from), delivery.find(scheme.id_from))]
    if len(items) == 1 and options.type_from:
        items[0].type = delivery.find(options.type_from)
    if len(items) == 1 and options.id_from:
        items[0].id = delivery.find(options.id_from)
        items[0].duplicate_key = None
    # Every item is checked before any is stored, so that a batch is refused whole.
    for item in items:
        check_labels(item.type, item.id)
    # The cached parse can be many times the body's size, and storing does not need it.
    vars(delivery).pop("parsed", None)
    return items
